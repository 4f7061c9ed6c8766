"""The model's event stream."""

import click

from charmwire.client.connection import resumed
from charmwire.errors import Unavailable
from charmwire.v1.reports_pb2 import EventsRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import options, terminal
from charmwire_cli.output import to_json
from charmwire_cli.render import event_views
from charmwire_cli.session import Session, pass_session


@click.command(epilog=options.examples("ctl events", "ctl events --follow --format json --from CURSOR"))
@click.option("-f", "--follow", is_flag=True, help="Go on with new events, until interrupted or the model is gone.")
@click.option("--from", "cursor", metavar="CURSOR", default="", help="Start after the event that has this cursor.")
@click.option("--new", is_flag=True, help="Follow only what happens from now on.")
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text", show_default=True)
@options.utc_option
@pass_session
def events(session: Session, follow: bool, cursor: str, new: bool, format_: str, utc: bool) -> None:
    """Show the model's kept events, oldest first. JSON is one object a line, each with its cursor."""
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
            lines = [event_views.line(event, utc) for event in page.events]
        click.echo("".join(f"{line}\n" for line in lines), nl=False)
