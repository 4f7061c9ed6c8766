"""A picture of the model."""

import click

from charmwire import names
from charmwire.v1.reports_pb2 import StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.render import graphs, matching
from charmwire_cli.session import Session, pass_session

_FORMATS = {"text": graphs.text, "mermaid": graphs.mermaid, "dot": graphs.dot}


@click.command(epilog=options.examples("ctl graph", "ctl graph --format dot | dot -Tsvg > model.svg"))
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=completion.applications)
@click.option("--format", "format_", type=click.Choice(list(_FORMATS)), default="text", show_default=True)
@pass_session
def graph(session: Session, patterns: tuple[str, ...], format_: str) -> None:
    """Draw the applications and their relations, with their status. Arrows point at providers."""
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model, patterns=patterns))
    matching.require_names(status, patterns)
    if picture := _FORMATS[format_](status):
        click.echo(picture)
    else:
        terminal.note(f"Model {names.quote(status.name)} has no {'such ' * bool(patterns)}applications.")
