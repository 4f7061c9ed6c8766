"""Adding and removing relations."""

import click

from charmwire.v1.operator_pb2 import RelationRequest
from charmwire.v1.operator_pb2_grpc import RelationsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.session import Session, pass_session


@click.command(epilog=options.examples("ctl add-relation compute identity", "ctl integrate identity:db database:db"))
@click.argument("endpoints", nargs=-1, metavar="APP[:ENDPOINT] APP[:ENDPOINT]", shell_complete=completion.endpoints)
@options.ineffective("--via", why="it is for relations across models", takes_value=True)
@pass_session
def add_relation(session: Session, endpoints: tuple[str, ...]) -> None:
    """Relate two applications. The endpoints may be left out if only one pair shares an interface.

    Relations can be added in any order, also before the units have started.
    """
    if len(endpoints) != 2:
        raise click.UsageError("a relation needs two applications, each perhaps with :ENDPOINT")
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
