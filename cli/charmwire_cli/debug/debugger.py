"""A debugger's hold on a model: its attachment, the live events, and the unit that commands mean by default."""

import contextlib
import shutil
import sys
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Self

from charmwire import names
from charmwire.client.client import Client
from charmwire.errors import CharmwireError, CursorExpired, InvalidInput
from charmwire.v1.events_pb2 import Event
from charmwire.v1.gates_pb2 import PausedUnit
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.reports_pb2 import ModelStatus, UnitStatus
from charmwire_cli import advice
from charmwire_cli.invocation import Runner
from charmwire_cli.render import event_views, screen
from charmwire_cli.session import Session

# A person is waiting, and can type the command again.
_PATIENCE = 10.0


class Debugger:
    def __init__(self, session: Session, run_ctl: Runner) -> None:
        self.session = session
        self.run_ctl = run_ctl
        # By UUID, so that a new model of the same name is not taken for it. This also fails fast with no controller.
        self.model = session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model.uuid
        self.client = Client(self.model, home=session.home.path, patience=_PATIENCE)
        advice.attach(self.client.connection)
        # Globs for the applications and units whose events are shown. Pauses always are.
        self.watched: tuple[str, ...] = ("*",)
        # Set after every event.
        self.changed = threading.Event()
        # Whoever holds it may print, so that no event lands in a table or a shell.
        self.screen = threading.Lock()
        self._last_unit = ""
        self._attachment = contextlib.ExitStack()
        self._reader: threading.Thread

    def __enter__(self) -> Self:
        self.attach()
        events = self.client.events(from_now=True)
        self._reader = threading.Thread(target=self._show_events, args=[events], name="events", daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.closing(self.client):
            self._attachment.close()
        # A thread that is still inside gRPC when Python exits can crash it.
        self._reader.join(timeout=1)

    def attach(self) -> None:
        self._attachment.close()
        self._attachment.enter_context(self.client.attach())

    @contextlib.contextmanager
    def showing_events(self) -> Iterator[None]:
        """Let events be printed while a command waits."""
        self.screen.release()
        try:
            yield
        finally:
            self.screen.acquire()

    def unit(self, given: str | None) -> str:
        """The named unit; else the one last meant if it is paused; else the only paused one; else the last meant."""
        if given:
            self._last_unit = find_unit(self.client.status(), given).name
            return self._last_unit
        paused = [pause.unit for pause in self.client.paused()]
        if paused and self._last_unit not in paused:
            if len(paused) > 1:
                raise InvalidInput(f"several units are paused; name one of {names.listing(paused)}")
            self._last_unit = paused[0]
        if not self._last_unit:
            raise InvalidInput("no unit is paused; name a unit")
        return self._last_unit

    def pause_of(self, unit: str | None) -> PausedUnit | None:
        """The unit's pause, if it is paused. For None, any unit's."""
        return next((pause for pause in self.client.paused() if unit in (None, pause.unit)), None)

    def _show_events(self, events: Iterator[Event]) -> None:
        # It ends when the client is closed or the model goes, and the next command says the latter.
        with contextlib.suppress(CharmwireError):
            while True:
                try:
                    for event in events:
                        self.changed.set()
                        if self._shows(event):
                            self._print(event_views.line(event))
                    return self._print("The model has been destroyed.")
                except CursorExpired:
                    self._print("Some events are no longer kept, and are left out here.")
                    events = self.client.events(from_now=True)

    def _shows(self, event: Event) -> bool:
        if event.hook_finished.skipped:
            return False
        subjects = (event.unit, event.application)
        return event.HasField("paused") or any(fnmatchcase(name, glob) for glob in self.watched for name in subjects)

    def _print(self, line: str) -> None:
        with self.screen, contextlib.suppress(BrokenPipeError):
            print(screen.cut(line, shutil.get_terminal_size().columns) if sys.stdout.isatty() else line, flush=True)


def find_unit(status: ModelStatus, name: str) -> UnitStatus:
    units = {unit.name: unit for application in status.applications for unit in application.units}
    leaders = {f"{names.application_of(unit.name)}/leader": unit for unit in units.values() if unit.leader}
    if found := units.get(name) or leaders.get(name):
        return found
    raise names.not_found("unit", name, units)
