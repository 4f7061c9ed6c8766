"""Commands that add and remove units, resolve or cancel their hooks, and choose a leader."""

import click

from charmwire import names
from charmwire.v1.operator_pb2 import AddUnitsRequest, RemoveRequest, ResolveRequest, UnitRequest
from charmwire.v1.operator_pb2_grpc import UnitsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.charms import placement
from charmwire_cli.session import Session, pass_session

_unit = click.argument("unit", shell_complete=completion.units)


@click.command(epilog=options.examples("ctl add-unit compute", "ctl add-unit compute -n 3 --to 0,1"))
@click.argument("application", shell_complete=completion.applications)
@click.option("-n", "--num-units", type=options.POSITIVE, default=1, metavar="N", help="How many to add.")
@placement.to_option
@placement.attach_storage_option
@placement.reuse_storage_option
@options.no_prompt_option
@pass_session
def add_unit(
    session: Session,
    application: str,
    num_units: int,
    to: tuple[str, ...],
    attach_storage: tuple[str, ...],
    reuse_storage: bool,
    no_prompt: bool,
) -> None:
    """Add units to an application, each on a new machine unless --to says otherwise.

    If removed units of the application left storage, it asks on a terminal whether the new ones should take it.
    """
    request = AddUnitsRequest(
        model=session.model,
        application=application,
        count=num_units,
        placements=placement.read(to),
        attach_storage=options.split_commas(attach_storage),
        reuse_storage=reuse_storage,
    )
    if not (no_prompt or reuse_storage or attach_storage) and terminal.is_interactive():
        request.dry_run = True
        request.reuse_storage = placement.wants_left_storage(session.stub(UnitsStub).Add(request).hints)
        request.dry_run = False
    added = session.stub(UnitsStub).Add(request)
    terminal.note(f"Added {names.listing(added.names)}", *added.notes)


@click.command(epilog=options.examples("ctl remove-unit compute/1 compute/2", "ctl remove-unit database/0 --force"))
@click.argument("units", nargs=-1, required=True, shell_complete=completion.units)
@click.option("--destroy-storage", is_flag=True, help="Delete their storage instead of keeping it.")
@options.unsupported("--num-units", why="it is for Kubernetes; name the units to remove", takes_value=True)
@options.removal_options
@pass_session
def remove_unit(session: Session, units: tuple[str, ...], destroy_storage: bool, force: bool, dry_run: bool) -> None:
    """Remove units. A machine that was made for a unit goes with its last one."""
    request = RemoveRequest(
        model=session.model, names=units, force=force, destroy_storage=destroy_storage, dry_run=dry_run
    )
    options.report_removal(session.stub(UnitsStub).Remove(request).notes, dry_run)


@click.command(epilog=options.examples("ctl resolved database/0", "ctl resolved --all --no-retry"))
@click.argument("units", nargs=-1, shell_complete=completion.units)
@click.option("--all", "all_", is_flag=True, help="Every unit in error.")
@click.option("--no-retry", is_flag=True, help="Count the failed hook as done instead of running it again.")
@pass_session
def resolved(session: Session, units: tuple[str, ...], all_: bool, no_retry: bool) -> None:
    """Run a unit's failed hook again now, or skip it."""
    options.require_names_or_all(units, all_, "units")
    request = ResolveRequest(model=session.model, units=units, all=all_, no_retry=no_retry)
    terminal.note(*session.stub(UnitsStub).Resolve(request).notes)


@click.command(epilog=options.examples("ctl cancel-hook database/0"))
@_unit
@pass_session
def cancel_hook(session: Session, unit: str) -> None:
    """End a unit's running hook and its process group. Its writes are dropped, and it counts as failed."""
    terminal.note(*session.stub(UnitsStub).CancelHook(UnitRequest(model=session.model, unit=unit)).notes)


@click.command(epilog=options.examples("ctl elect database/2"))
@_unit
@pass_session
def elect(session: Session, unit: str) -> None:
    """Hand an application's leadership to one of its units."""
    terminal.note(*session.stub(UnitsStub).Elect(UnitRequest(model=session.model, unit=unit)).notes)
