"""`refresh --watch`: refreshing an application whenever its charm is saved, and showing the hooks that follow."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from charmwire.client.connection import BackgroundStream
from charmwire.errors import CharmwireError, NotFound
from charmwire.v1.events_pb2 import Event
from charmwire.v1.reports_pb2 import EventPage, EventsRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import terminal
from charmwire_cli.render import event_views
from charmwire_cli.session import Session
from charmwire_host import charm_trees

# Polling also works on shared and network folders, which send no notifications.
_INTERVAL = 0.3
_SHOWN = ("hook_started", "hook_finished", "hook_failed", "paused", "status_changed")

_Stamps = dict[str, tuple[int, ...]]


def watch(session: Session, application: str, path: Path, refresh: Callable[[], None]) -> NoReturn:
    """Call `refresh` now and after each change of the files. Only the first call's failure ends the watch."""
    stub = session.stub(ReportsStub)
    request = EventsRequest(model=session.model, follow=True, from_now=True)
    with BackgroundStream(lambda: stub.Events(request)) as stream:

        def show(page: EventPage | None) -> None:
            if page is not None:
                request.cursor, request.from_now = page.cursor, False
                for event in page.events:
                    _show(event, application)

        show(stream.get(None))  # The first page marks where the events start.
        seen = sent = _stamps(path)
        refresh()
        terminal.note(f"Watching {path}; Ctrl-C stops.")
        while True:
            deadline = time.monotonic() + _INTERVAL
            while (remaining := deadline - time.monotonic()) > 0:
                show(stream.get(remaining))
            before, seen = seen, _stamps(path)
            # An editor or a checkout writes in several steps, so we wait until a look finds nothing new.
            if seen and seen == before and seen != sent:
                sent = seen
                try:
                    refresh()
                except CharmwireError as error:
                    terminal.error(str(error))


def _show(event: Event, application: str) -> None:
    life = event.life_changed
    if (life.entity, life.name, life.life) == ("application", application, "gone"):
        raise NotFound(f"{application} has been removed, so there is nothing left to refresh")
    if event.unit.partition("/")[0] == application and event.WhichOneof("kind") in _SHOWN:
        click.echo(event_views.line(event))


def _stamps(path: Path) -> _Stamps:
    """What changes when a file is saved, for all that could be packed. Empty while the files cannot be listed."""
    try:
        if not path.is_dir():
            return {"": _stamp(path)}
        is_ignored = charm_trees.ignore_rules(path)
        stamps = {}
        for folder, subfolders, names in os.walk(path):
            prefix = "" if folder == str(path) else f"{os.path.relpath(folder, path)}/"
            subfolders[:] = [name for name in subfolders if not is_ignored(f"{prefix}{name}/")]
            for name in names:
                if name == ".jujuignore" or not (is_ignored(prefix + name) or name.endswith((".swp", "~"))):
                    stamps[prefix + name] = _stamp(Path(folder, name))
    except (OSError, CharmwireError):
        return {}
    return stamps


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
