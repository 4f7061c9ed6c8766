"""Commands that add, remove and draw relations."""

import click

from charmwire import names, offer_urls
from charmwire.v1.offers_pb2 import IntegrateRequest
from charmwire.v1.offers_pb2_grpc import OffersStub
from charmwire.v1.operator_pb2 import RelationRequest
from charmwire.v1.operator_pb2_grpc import RelationsStub
from charmwire.v1.reports_pb2 import StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.render import graphs, status_text
from charmwire_cli.session import Session, pass_session

_FORMATS = {"text": graphs.text, "mermaid": graphs.mermaid, "dot": graphs.dot}


@click.command(
    epilog=options.examples(
        "ctl add-relation compute identity", "ctl integrate identity:db database:db", "ctl integrate web prod.database"
    )
)
@click.argument(
    "endpoints", nargs=-1, metavar="APP[:ENDPOINT] APP|URL[:ENDPOINT]", shell_complete=completion.endpoints_or_urls
)
@click.option(
    "--via",
    multiple=True,
    metavar="CIDR[,...]",
    help="Tell an offer that the units' traffic comes from these networks.",
)
@pass_session
def add_relation(session: Session, endpoints: tuple[str, ...], via: tuple[str, ...]) -> None:
    """Relate two applications. The endpoints may be left out if only one pair shares an interface.

    Relations can be added in any order, also before the units have started. One side may be another model's offer,
    named by its URL, [OWNER/]MODEL.OFFER, which is then consumed under the offer's name.
    """
    if len(endpoints) != 2:
        raise click.UsageError("a relation needs two applications, each perhaps with :ENDPOINT")
    if via or any(map(offer_urls.is_url, endpoints)):
        request = IntegrateRequest(
            model=session.model,
            endpoints=endpoints,
            via=options.split_commas(via),
            controller=session.home.controller_name(),
        )
        reply = session.stub(OffersStub).Integrate(request)
    else:
        reply = session.stub(RelationsStub).Add(RelationRequest(model=session.model, endpoints=endpoints))
    ends = " and ".join(f"{end.application}:{end.endpoint.name}" for end in reply.relation.ends)
    terminal.note(f"Related {ends}", *reply.notes)


@click.command(epilog=options.examples("ctl remove-relation compute identity", "ctl remove-relation 4 --force"))
@click.argument(
    "endpoints", nargs=-1, metavar="APP[:ENDPOINT] APP[:ENDPOINT] | ID", shell_complete=completion.endpoints
)
@options.removal_options
@pass_session
def remove_relation(session: Session, endpoints: tuple[str, ...], force: bool, dry_run: bool) -> None:
    """Remove a relation. It can be added again straight away."""
    if len(endpoints) != 2 and not (len(endpoints) == 1 and endpoints[0].isdecimal()):
        raise click.UsageError("name the relation by its two applications, or by its id")
    request = RelationRequest(model=session.model, endpoints=endpoints, force=force, dry_run=dry_run)
    options.report_removal(session.stub(RelationsStub).Remove(request).notes, dry_run)


@click.command(epilog=options.examples("ctl graph", "ctl graph --format dot | dot -Tsvg > model.svg"))
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=completion.applications)
@click.option("--format", "format_", type=click.Choice(list(_FORMATS)), default="text", show_default=True)
@pass_session
def graph(session: Session, patterns: tuple[str, ...], format_: str) -> None:
    """Draw the applications and their relations, with their status. Arrows point at providers."""
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model, patterns=patterns))
    status_text.require_names(status, patterns)
    if picture := _FORMATS[format_](status):
        click.echo(picture)
    else:
        terminal.note(f"Model {names.quote(status.name)} has no {'such ' if patterns else ''}applications.")
