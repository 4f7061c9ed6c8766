"""`ctl demo`: deploy, relate and break the example charms in a throwaway home, showing each command."""

import contextlib
import functools
import http.client
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from charmwire import names
from charmwire.errors import AlreadyExists, Refused
from charmwire.v1.reports_pb2 import EventsRequest, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire.v1.ties_pb2 import Tie
from charmwire_cli.invocation import Runner
from charmwire_cli.render import event_views
from charmwire_cli.session import Session
from charmwire_host import files, processes
from charmwire_host.confinement import sandbox
from charmwire_host.home import Home

# The default in charms/compute/config.yaml.
_COMPUTE_PORT = 8103
_RECOVERY_TIMEOUT = 60.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_HERE = Path(__file__).resolve().parent


def tell(run: Runner) -> None:
    """compute needs identity, identity needs database, and they are related in the wrong order."""
    type_in = functools.partial(ctl, run)
    began = time.monotonic()
    with throwaway_home():
        bootstrap(run)
        for charm in ("compute", "identity", "database"):
            type_in(f"deploy ./{charm}")

        say('Relate them in the "wrong" order: compute meets identity before identity has a database.')
        type_in("add-relation compute identity")
        type_in("wait")
        type_in("status")

        say("compute is waiting, and nothing has failed. Now give identity its database.")
        type_in("add-relation identity database")
        type_in("wait --status active --fail-on-error")
        settled = time.monotonic() - began

        say("identity ran `relation-set --while tcp:8102 ready=true`, which holds for as long as its server answers.")
        type_in("show-relation compute identity")

        say("That woke compute.")
        type_in("status")

        say("One request through all three servers.")
        _request(_address_of("compute"), "/admin")

        say("Now kill identity's server.")
        cursor = _latest_event()
        type_in("exec --unit identity/0 'kill -9 $(head -1 server.lock)'")
        say(
            "No command follows. `ready` is withdrawn, compute waits, and identity's update-status restarts the server."
        )
        _show_recovery(cursor)
        type_in("wait --status active")
        _request(_address_of("compute"), "/admin")

        say(f"From nothing to settled took {settled:.1f} s. Clean up.")
        type_in("destroy-controller --no-prompt")


def bootstrap(run: Runner) -> None:
    say("A throwaway controller and three charms: compute needs identity, and identity needs database.")
    if problem := sandbox.problem():
        say(f"This host cannot confine charms: {problem}. These three are our own, so they run unconfined.")
    ctl(run, "bootstrap --default-machine host" if problem else "bootstrap")


def _latest_event() -> str:
    with contextlib.closing(Session()) as session:
        (page,) = session.stub(ReportsStub).Events(EventsRequest(model=session.model, from_now=True))
    return str(page.cursor)


def _show_recovery(cursor: str) -> None:
    """Print the changes of tied values and of statuses as they come, until compute has heard that identity is back."""
    is_back = has_heard = False
    with contextlib.closing(Session()) as session:
        request = EventsRequest(model=session.model, cursor=cursor, follow=True)
        for page in session.stub(ReportsStub).Events(request, timeout=_RECOVERY_TIMEOUT):
            for event in page.events:
                if event.HasField("tie_changed") or event.HasField("status_changed"):
                    click.echo(event_views.line(event))
                is_back |= event.tie_changed.state == Tie.HOLDING
                if is_back and event.application == "compute":
                    has_heard |= event.HasField("hook_started")
                    if has_heard and event.HasField("hook_finished"):
                        return


def _address_of(application: str) -> str:
    with contextlib.closing(Session()) as session:
        status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    return next(str(unit.address) for each in status.applications if each.name == application for unit in each.units)


def _request(host: str, path: str) -> None:
    _show(f"curl http://{host}:{_COMPUTE_PORT}{path}")
    connection = http.client.HTTPConnection(host, _COMPUTE_PORT, timeout=20)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise Refused(f"compute answered {response.status} {response.reason}")
        click.echo(response.read(), nl=False)
    except (OSError, http.client.HTTPException) as error:
        raise Refused(f"cannot reach compute at {host}:{_COMPUTE_PORT}: {error}") from None
    finally:
        connection.close()


def say(text: str) -> None:
    click.secho(f"\n# {text}", fg="cyan")


def _show(command: str) -> None:
    click.secho(f"$ {command}", bold=True)


def ctl(run: Runner, line: str) -> None:
    """Run a command as a person would type it, but in this process, which saves starting Python each time."""
    _show(f"ctl {line}")
    if code := run(shlex.split(line)):
        raise click.exceptions.Exit(code)


@contextlib.contextmanager
def throwaway_home() -> Iterator[None]:
    """Work in a new folder that has the example charms and a home of its own, and leave nothing of it behind."""
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    environment = dict(os.environ)
    folder = Path(tempfile.mkdtemp(prefix="charmwire-demo-"))
    try:
        for name in ("CHARMWIRE_MODEL", "JUJU_MODEL"):
            os.environ.pop(name, None)
        os.environ.update(CHARMWIRE_HOME=str(folder / "home"), CHARMWIRE_CACHE=str(folder / "cache"))
        copy_charms(folder / "charms")
        with contextlib.chdir(folder / "charms"):
            yield
    finally:
        try:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not leave servers running.
            _clear_away(folder)
        finally:
            os.environ.clear()
            os.environ.update(environment)
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _clear_away(folder: Path) -> None:
    if Home(folder / "home").controllers():
        # In a process of its own, with its output kept, so that it also works when ours has nowhere to go.
        command = processes.python_module(
            "charmwire_cli", "destroy-controller", "--force", "--no-prompt", "--destroy-storage"
        )
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True)
        if done.returncode:
            raise Refused(
                f"cannot clean up after the demo: {done.stderr.decode(errors='replace').strip()}; "
                f"run `ctl destroy-controller --force` with CHARMWIRE_HOME={folder / 'home'}"
            )
    files.remove_tree(folder)


def _charms_folder() -> Path:
    """The example charms. In a wheel they are beside this file; in a checkout, at its top."""
    packaged = _HERE / "charms"
    return packaged if packaged.is_dir() else _HERE.parents[2] / "charms"


def copy_charms(directory: Path) -> None:
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        raise AlreadyExists(f"cannot save the charms in {names.quote(str(directory))}: it is in use; name a new folder")
    # File by file, because an installer may have dropped exec bits or made everything read-only.
    for file in _charms_folder().rglob("*"):
        if file.is_file() and file.suffix != ".pyc":
            target = directory / file.relative_to(_charms_folder())
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
            if target.name == "dispatch":
                target.chmod(0o755)
