"""Commands that print or follow a model's streams: debug-log and events."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

import click

from charmwire import globs, names
from charmwire.client.connection import resumed
from charmwire.errors import CursorExpired, Unavailable
from charmwire.v1.records_pb2 import LogLine
from charmwire.v1.reports_pb2 import EventsRequest, LogsRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.commands import filter_names
from charmwire_cli.output import to_json
from charmwire_cli.render import event_views, times
from charmwire_cli.session import Session, pass_session

_BACKLOG = 10
_COLORS = {"INFO": "blue", "WARNING": "yellow", "ERROR": "red", "CRITICAL": "bright_red"}


@click.command(
    epilog=options.examples(
        "ctl debug-log --include database/0 --level WARNING",
        "ctl debug-log --replay --no-tail",
        "ctl debug-log --limit 50",
    )
)
@click.option("--tail/--no-tail", default=None, help="Wait for new lines. Default: only on a terminal.")
@click.option("-n", "--lines", type=options.COUNT, help="Start with the newest so many lines.")
@click.option("--limit", type=options.COUNT, help="Print the newest so many lines and exit; 0 for all.")
@click.option("--replay", is_flag=True, help="Start with the oldest line that is kept.")
@click.option(
    "-l", "--level", default="", metavar="LEVEL", help="The lowest level: TRACE, DEBUG, INFO, WARNING, ERROR."
)
@click.option(
    "-i",
    "--include",
    multiple=True,
    metavar="ENTITY",
    help="Only this unit, application, machine or tag; a glob.",
    shell_complete=completion.applications_or_units,
)
@click.option("-x", "--exclude", multiple=True, metavar="ENTITY", help="Leave this one out.")
@click.option("--include-module", multiple=True, metavar="MODULE", help="Only this module and those below it.")
@click.option("--exclude-module", multiple=True, metavar="MODULE", help="Leave this one out.")
@click.option("--date", is_flag=True, help="Show dates too.")
@click.option("--ms", is_flag=True, help="Show milliseconds.")
@options.utc_option
@click.option("--color/--no-color", default=None, help="Color the levels. Default: only on a terminal.")
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("-o", "--output", type=click.File("w", encoding="utf-8"), help="Write to this file.")
@options.ineffective("--location", why="the log holds no source locations")
@click.option("--retry", is_flag=True, hidden=True, expose_value=False)  # It always reconnects.
@pass_session
def debug_log(
    session: Session,
    tail: bool | None,
    lines: int | None,
    limit: int | None,
    replay: bool,
    level: str,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    include_module: tuple[str, ...],
    exclude_module: tuple[str, ...],
    date: bool,
    ms: bool,
    utc: bool,
    color: bool | None,
    format_: str,
    output: TextIO | None,
) -> None:
    """Show what hooks and agents have logged.

    On a terminal it shows the last 10 lines and waits for more. Otherwise it prints all that is kept and exits.
    """
    if tail and limit is not None:
        raise click.UsageError("--limit exits after so many lines and --tail never does; use -n with --tail")
    if lines is not None and (replay or limit):
        raise click.UsageError(f"--lines and {'--replay' if replay else '--limit'} both say where to start; give one")
    follow = limit is None and output is None and sys.stdout.isatty() if tail is None else tail
    request = LogsRequest(
        model=session.model,
        follow=follow,
        last=None if replay else lines if lines is not None else limit or (_BACKLOG if follow else None),
        level=level,
        include=options.split_commas(include),
        exclude=options.split_commas(exclude),
        include_modules=options.split_commas(include_module),
        exclude_modules=options.split_commas(exclude_module),
    )
    filter_names.check(session, itertools.filterfalse(globs.is_glob, request.include), may_come=follow)
    left = limit or None
    for page in _pages(session, request):
        shown = list(itertools.islice(page, left))
        texts = map(_json, shown) if format_ == "json" else (_text(line, date, ms, utc) for line in shown)
        click.echo("".join(f"{text}\n" for text in texts), output, nl=False, color=color)
        if left is not None and not (left := left - len(shown)):
            return


def _pages(session: Session, request: LogsRequest) -> Iterator[Sequence[LogLine]]:
    stub = session.stub(ReportsStub)
    while True:
        try:
            for page in resumed(lambda: stub.Logs(request)) if request.follow else stub.Logs(request):
                if isinstance(page, Unavailable):
                    terminal.warn(f"{page}; reconnecting")
                    continue
                request.cursor = page.cursor
                request.ClearField("last")
                yield page.lines
            return
        except CursorExpired:
            terminal.warn("some lines were dropped from the log before they could be shown")
            request.cursor, request.last = "", 0


def _text(line: LogLine, date: bool, ms: bool, utc: bool) -> str:
    stamp = times.moment(line.time, utc).replace(tzinfo=None).isoformat(" ", "milliseconds" if ms else "seconds")
    level = click.style(names.printable(line.level), fg=_COLORS.get(line.level))
    # Indented, a message's later lines cannot pass for entries of their own.
    message = "\n  ".join(names.printable(part.expandtabs()) for part in line.message.splitlines())
    entity, module = names.printable(line.entity), names.printable(line.module)
    return f"{entity}: {stamp if date else stamp.partition(' ')[2]} {level} {module} {message}"


def _json(line: LogLine) -> str:
    fields = {"tag": line.entity, "level": line.level, "module": line.module, "message": line.message}
    return to_json({"timestamp": times.iso(line.time), **fields})


@click.command(epilog=options.examples("ctl events", "ctl events --follow --format json --from CURSOR"))
@click.option("-f", "--follow", is_flag=True, help="Go on with new events, until interrupted or the model is gone.")
@click.option("--from", "cursor", metavar="CURSOR", default="", help="Start after the event that has this cursor.")
@click.option("--new", is_flag=True, help="Follow only what happens from now on.")
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text", show_default=True)
@options.utc_option
@pass_session
def events(session: Session, follow: bool, cursor: str, new: bool, format_: str, utc: bool) -> None:
    """Show the model's kept events, oldest first: when, by whom, to what, and what happened.

    JSON is one object a line, each with its cursor.
    """
    if new and cursor:
        raise click.UsageError("--new and --from both say where to start; give one")
    request = EventsRequest(model=session.model, cursor=cursor, follow=follow or new, from_now=new)
    stub = session.stub(ReportsStub)
    for page in resumed(lambda: stub.Events(request)) if request.follow else stub.Events(request):
        if isinstance(page, Unavailable):
            terminal.warn(f"{page}; reconnecting")
            continue
        request.cursor, request.from_now = page.cursor, False
        if format_ == "json":
            lines = [to_json(event_views.document(event)) for event in page.events]
        else:
            lines = [event_views.line(event, utc, with_actor=True) for event in page.events]
        click.echo("".join(f"{line}\n" for line in lines), nl=False)
