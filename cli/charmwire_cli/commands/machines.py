"""Adding and removing machines."""

import click

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.formats import directives
from charmwire.v1.operator_pb2 import AddMachinesRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.deploying import placement
from charmwire_cli.session import Session, pass_session

_LOCAL = "machines run on this host"


@click.command(epilog=options.examples("ctl add-machine", "ctl add-machine -n 3"))
@click.argument("target", required=False, metavar="")
@click.option("-n", "count", type=options.POSITIVE, default=1, metavar="N", help="How many to add.")
@options.base_option
@options.constraints_option
@options.ineffective("--disks", why="local machines share this host's disks", takes_value=True)
@options.unsupported("--private-key", why=_LOCAL, takes_value=True)
@options.unsupported("--public-key", why=_LOCAL, takes_value=True)
@pass_session
def add_machine(session: Session, target: str | None, count: int, base: str, constraints: tuple[str, ...]) -> None:
    """Add machines for later units to use with --to. They stay until they are removed."""
    if target and placement.is_container(target):
        placement.without_containers([target])
    elif target:
        raise InvalidInput(f"adding a machine at {names.quote(target)} is not supported: {_LOCAL}")
    request = AddMachinesRequest(
        model=session.model,
        count=count,
        base=base and directives.parse_base(base),
        constraints=directives.parse_constraints(constraints),
    )
    terminal.note(*(f"created machine {name}" for name in session.stub(MachinesStub).Add(request).names))


@click.command(epilog=options.examples("ctl remove-machine 3", "ctl remove-machine 1 2 --force"))
@click.argument("machines", nargs=-1, required=True, shell_complete=completion.machines)
@options.unsupported("--keep-instance", why="a local machine is nothing but its agent and its directory")
@options.removal_options
@pass_session
def remove_machine(session: Session, machines: tuple[str, ...], force: bool) -> None:
    """Remove machines. One that has units needs --force, which removes them too."""
    request = RemoveRequest(model=session.model, names=machines, force=force)
    terminal.note(*session.stub(MachinesStub).Remove(request).notes)
