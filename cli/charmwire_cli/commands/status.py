"""Commands that show a model as it is, and a thing's past statuses."""

import datetime
import re
import sys
import time
from collections.abc import Callable

import click

from charmwire import durations, names
from charmwire.errors import NotFound, Unavailable
from charmwire.v1.operator_pb2 import UnitRequest
from charmwire.v1.reports_pb2 import ModelStatus, ShowRelationRequest, StatusLogRequest, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, invocation, options, terminal
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import status_text, times
from charmwire_cli.render.status_document import StatusDocument
from charmwire_cli.session import Session, pass_session

# Nobody reads faster than this.
_REDRAW = 0.1
# What `--type` may say, and the entries that it stands for.
_LOG_TYPES = {
    "unit": ("workload", "juju-unit"),
    "workload": ("workload",),
    "juju-unit": ("juju-unit",),
    "application": ("application",),
    "machine": ("machine",),
    "juju-machine": ("juju-machine",),
    "container": ("machine",),
    "juju-container": ("juju-machine",),
}


@click.command(
    epilog=options.examples(
        "ctl status --relations", "ctl status error", "ctl status 'data*' --format json", "ctl status --watch"
    )
)
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=completion.applications_or_units)
@click.option("--relations", "--integrations", is_flag=True, help="Add a table of relations.")
@click.option("--storage", is_flag=True, help="Add a table of storage.")
@click.option(
    "--watch",
    is_flag=False,
    flag_value="0s",
    metavar="[INTERVAL]",
    help="Show each change as it happens, at most once an interval.",
)
@options.utc_option
@click.option("--retry-count", type=options.COUNT, default=0, help="Ask again so often if the controller is down.")
@click.option("--retry-delay", type=options.DURATION, default=0.1, help="The pause before each of those.")
@options.no_color_option
@pass_output("tabular", "summary", "oneline", "line", "short")
@pass_session
def status(
    session: Session,
    patterns: tuple[str, ...],
    relations: bool,
    storage: bool,
    watch: str | None,
    retry_count: int,
    retry_delay: float,
    utc: bool,
    output: Output,
) -> None:
    """Show the model's applications, units and machines.

    Each PATTERN is a glob for an application, a unit or a machine; a state such as error, active, idle or down;
    exposed or "not exposed"; an open port such as 80/tcp; or an address or a subnet. A name that matches nothing is
    an error.
    """
    if watch is not None and not re.fullmatch(r"[0-9.][0-9.a-z]*[a-z]", watch):
        patterns, watch = (*patterns, watch), "0s"  # It was `--watch PATTERN`.
    request = StatusRequest(model=session.model, patterns=patterns)
    controller = session.client_home.controller_name()

    def text(found: ModelStatus, width: int | None = None) -> str:
        if output.format == "tabular":
            return status_text.tabular(found, controller, relations=relations, storage=storage, utc=utc, width=width)
        return status_text.summary(found) if output.format == "summary" else status_text.oneline(found)

    def show(found: ModelStatus) -> None:
        document = StatusDocument(found, controller, utc, session.home).build() if output.structured else None
        output.show(document, lambda: text(found))

    if watch is not None:
        _watch(session, request, durations.parse(watch), output, text, show)
        return
    found = _ask(session, request, retry_count, retry_delay)
    show(found)
    if patterns and not invocation.as_juju():
        status_text.require_names(found, patterns)
    if not (output.structured or found.applications or found.machines or found.saas):
        wanted = names.listing(map(names.quote, patterns))
        terminal.note("", f"Nothing matches {wanted}." if patterns else f"Model {names.quote(found.name)} is empty.")


def _ask(session: Session, request: StatusRequest, retries: int, delay: float) -> ModelStatus:
    ask: Callable[[StatusRequest], ModelStatus] = session.stub(ReportsStub).GetStatus
    for _ in range(retries):
        try:
            return ask(request)
        except Unavailable:
            time.sleep(delay)
    return ask(request)


def _to_file() -> bool:
    return click.get_current_context().params["output"] is not None


def _watch(
    session: Session,
    request: StatusRequest,
    interval: float,
    output: Output,
    text: Callable[[ModelStatus, int], str],
    show: Callable[[ModelStatus], None],
) -> None:
    from charmwire_cli.render import screen
    from charmwire_cli.render.status_feed import StatusFeed

    display = screen.Screen(sys.stdout)
    redraws = display.is_live and not output.structured and not _to_file()
    shown = None
    with StatusFeed(session, request) as feed:
        while True:
            found = feed.newest()
            if redraws and (latest := found or shown):
                outage = [names.printable(f"{feed.outage}; reconnecting")] if feed.outage else []
                display.draw([*outage, *text(latest, screen.size(sys.stdout).columns).split("\n")])
            elif found:
                if shown and output.format != "json":
                    output.write("---" if output.format == "yaml" else "\n")
                show(found)
            shown = found or shown
            time.sleep(max(interval, _REDRAW))


@click.command(epilog=options.examples("ctl show-unit database/0", "ctl show-unit identity/leader --endpoint auth"))
@click.argument("units", metavar="UNIT...", nargs=-1, required=True, shell_complete=completion.units)
@click.option("--endpoint", help="Only this endpoint's relations.")
@click.option("--related-unit", metavar="UNIT", help="Only this remote unit's data.")
@click.option("--app", is_flag=True, help="Only application data.")
@pass_output("yaml")
@pass_session
def show_unit(
    session: Session, units: tuple[str, ...], endpoint: str | None, related_unit: str | None, app: bool, output: Output
) -> None:
    """Show units and the relation data that they see."""
    from charmwire_cli.render import relation_views

    documents = {}
    for unit in units:
        details = session.stub(ReportsStub).ShowUnit(UnitRequest(model=session.model, unit=unit))
        documents[details.status.name] = relation_views.unit_document(details, endpoint, related_unit, app)
    output.show(documents)


@click.command(epilog=options.examples("ctl show-relation compute identity", "ctl show-relation cluster:peers"))
@click.argument(
    "endpoints", metavar="APP[:ENDPOINT] [APP[:ENDPOINT]]", nargs=-1, required=True, shell_complete=completion.endpoints
)
@pass_output("tabular")
@pass_session
def show_relation(session: Session, endpoints: tuple[str, ...], output: Output) -> None:
    """Show both sides' application and unit data, side by side.

    One end will do for a peer relation or if it has no other relation, and so will a relation's id.
    """
    from charmwire_cli.render import relation_views, screen

    if len(endpoints) > 2:
        raise click.UsageError("a relation has at most two ends")
    details = session.stub(ReportsStub).ShowRelation(ShowRelationRequest(model=session.model, endpoints=endpoints))
    width = screen.size(sys.stdout).columns if sys.stdout.isatty() and not _to_file() else None
    output.show(relation_views.relation_document(details), lambda: relation_views.side_by_side(details, width))


@click.command(epilog=options.examples("ctl show-status-log database/0", "ctl show-status-log 0 --type juju-machine"))
@click.argument("entity", shell_complete=completion.applications_or_units)
@click.option("--type", "kind", type=click.Choice(list(_LOG_TYPES)), help="Default: all that the entity has.")
@click.option("-n", "last", type=options.COUNT, help="The newest so many entries. Default: 20.")
@click.option("--days", type=click.IntRange(1, 36500), help="The entries of the last so many days.")
@click.option("--from-date", type=click.DateTime(["%Y-%m-%d"]), help="The entries since this day.")
@options.utc_option
@pass_output("tabular")
@pass_session
def show_status_log(
    session: Session,
    entity: str,
    kind: str | None,
    last: int | None,
    days: int | None,
    from_date: datetime.datetime | None,
    utc: bool,
    output: Output,
) -> None:
    """Show the past statuses of a unit, an application or a machine."""
    if days and from_date:
        raise click.UsageError("--days and --from-date both say where to start; give one")
    since = (
        time.time() - days * 86400 if days else from_date.replace(tzinfo=datetime.UTC).timestamp() if from_date else 0
    )
    last = last if last is not None else 0 if since else 20
    request = StatusLogRequest(
        model=session.model, entity=entity, types=_LOG_TYPES.get(kind or ""), last=last, since=since
    )
    entries = session.stub(ReportsStub).GetStatusLog(request).entries
    if not entries:
        raise NotFound(f"{names.quote(entity)} has no status history of that type and time")
    rows = [(times.since(e.status.since, utc), e.type, e.status.current, e.status.message) for e in entries]
    documents = [without_empty(dict(zip(("since", "type", "status", "message"), row, strict=True))) for row in rows]
    output.show(documents, lambda: terminal.table(("Time", "Type", "Status", "Message"), rows))
