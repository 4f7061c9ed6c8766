"""Storage: directories that can outlive their unit."""

from typing import Any

import click

from charmwire import names
from charmwire.v1.operator_pb2 import AddStorageRequest, AttachStorageRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import StoragesStub
from charmwire.v1.reports_pb2 import ModelStatus, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, inputs, options, terminal
from charmwire_cli.output import Output, pass_output
from charmwire_cli.render.status_document import StatusDocument
from charmwire_cli.render.status_text import storage_message
from charmwire_cli.session import Session, pass_session

_unit = click.argument("unit", shell_complete=completion.units)
_instances = click.argument(
    "instances", nargs=-1, required=True, metavar="STORAGE...", shell_complete=completion.storage
)


@click.command(epilog=options.examples("ctl storage", "ctl storage --format json"))
@click.option("--filesystem", is_flag=True, hidden=True, expose_value=False)  # There is no other kind.
@options.unsupported("--volume", why="storage is always a file system")
@pass_output("tabular")
@pass_session
def storage(session: Session, output: Output) -> None:
    """List the model's storage, attached or not."""
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    if not status.storage and not output.structured:
        terminal.note("No storage to display.")
        return
    rows = [
        (
            each.unit,
            each.name,
            "filesystem",
            f"{each.size_mib} MiB" if each.size_mib else "",
            each.status.current,
            storage_message(each),
        )
        for each in status.storage
    ]
    output.show(
        {"storage": _described(session, status)} if status.storage else {},
        lambda: terminal.table(("Unit", "Storage ID", "Type", "Size", "Status", "Message"), rows),
    )


@click.command(epilog=options.examples("ctl show-storage data/0"))
@_instances
@pass_output("yaml")
@pass_session
def show_storage(session: Session, instances: tuple[str, ...], output: Output) -> None:
    """Show the state of storage, and the unit and the path where it is attached."""
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    known = _described(session, status)
    if unknown := [name for name in instances if name not in known]:
        raise names.not_found("storage", unknown[0], known)
    output.show({name: known[name] for name in instances})


def _described(session: Session, status: ModelStatus) -> dict[str, Any]:
    home = session.home
    return StatusDocument(status, home.controller_name(), home=home).storage()


@click.command(epilog=options.examples("ctl add-storage database/0 data", "ctl add-storage database/0 logs=2,1G"))
@_unit
@click.argument("wishes", nargs=-1, required=True, metavar="NAME[=COUNT,SIZE]...")
@pass_session
def add_storage(session: Session, unit: str, wishes: tuple[str, ...]) -> None:
    """Give a unit more of a storage that its charm declares."""
    request = AddStorageRequest(model=session.model, unit=unit, storage=inputs.storage_wishes(wishes))
    terminal.note(f"added storage {names.listing(session.stub(StoragesStub).Add(request).names)} to {unit}")


@click.command(epilog=options.examples("ctl attach-storage database/1 data/0"))
@_unit
@_instances
@pass_session
def attach_storage(session: Session, unit: str, instances: tuple[str, ...]) -> None:
    """Attach detached storage, with its files, to a unit."""
    request = AttachStorageRequest(model=session.model, unit=unit, names=instances)
    terminal.note(*session.stub(StoragesStub).Attach(request).notes)


@click.command(epilog=options.examples("ctl detach-storage data/0"))
@_instances
@click.option("--force", is_flag=True, help="Detach it even if the charm requires it. Its hook still runs.")
@pass_session
def detach_storage(session: Session, instances: tuple[str, ...], force: bool) -> None:
    """Take storage away from its unit, and keep its files for another."""
    request = RemoveRequest(model=session.model, names=instances, force=force)
    terminal.note(*session.stub(StoragesStub).Detach(request).notes)


@click.command(epilog=options.examples("ctl remove-storage data/0"))
@_instances
@click.option("--force", is_flag=True, help="Remove it even if it is attached.")
@options.unsupported("--no-destroy", why="detach-storage keeps the files")
@options.abandon_option
@options.no_prompt_option
@pass_session
def remove_storage(session: Session, instances: tuple[str, ...], force: bool, abandon: bool, no_prompt: bool) -> None:
    """Remove storage and delete its files. On a terminal it asks first."""
    if not (no_prompt or abandon) and terminal.is_interactive():
        _confirm_removal(session, instances, force)
    request = RemoveRequest(model=session.model, names=instances, force=force, destroy_storage=True, abandon=abandon)
    terminal.note(*session.stub(StoragesStub).Remove(request).notes)


def _confirm_removal(session: Session, instances: tuple[str, ...], force: bool) -> None:
    """Ask, unless the controller would refuse anyway or there is nothing left to lose."""
    request = RemoveRequest(model=session.model, names=instances, force=force, destroy_storage=True, dry_run=True)
    if losses := session.stub(StoragesStub).Remove(request).notes:
        terminal.confirm("delete storage with its files", losses)
