"""Commands that add, list and remove machines, and this host's images for container machines."""

import os
from pathlib import Path

import click

from charmwire import names, settings
from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire.v1.hosts_pb2 import InviteRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.operator_pb2 import AddMachinesRequest, ModelRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub, ModelsStub
from charmwire.v1.reports_pb2 import ModelStatus, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.charms import placement
from charmwire_cli.output import Output, pass_output, timestamp
from charmwire_cli.render import status_document, status_text
from charmwire_cli.session import Session, pass_session


@click.command(
    epilog=options.examples(
        "ctl add-machine -n 3",
        "ctl add-machine container --base debian@12",
        "ctl add-machine ssh:ubuntu@10.0.0.7 --private-key ~/.ssh/id_ed25519",
        "ctl add-machine --join --expires 1h",
    )
)
@click.argument("target", default="", metavar="[local|container|ssh:[USER@]HOST[:PORT]]")
@click.option("-n", "count", type=options.POSITIVE, default=1, metavar="N", help="How many to add.")
@options.base_option
@options.constraints_option
@click.option("--join", is_flag=True, help="Print a command that makes the host that runs it the machine.")
@click.option("--expires", type=options.DURATION, help="How long that command is good for. Default: 24h.")
@click.option("--private-key", type=click.Path(dir_okay=False), help="The key to log in with, for ssh:.")
@options.ineffective("--disks", why="a machine has the disks of its host", takes_value=True)
@options.ineffective("--public-key", why="no account is made, and ctl ssh logs in as you did", takes_value=True)
@pass_session
def add_machine(
    session: Session,
    target: str,
    count: int,
    base: str,
    constraints: tuple[str, ...],
    join: bool,
    expires: float | None,
    private_key: str | None,
) -> None:
    """Add machines for later units to use with --to. They stay until they are removed.

    Without a target they are of the model's default-machine. A container runs systemd on the controller's host, and
    --base chooses its image. Another host needs a controller that was bootstrapped with --listen.
    """
    is_ssh = target.startswith("ssh:")
    for is_wrong, why in (
        (join and target, "--join takes no target: the host that runs its command is the machine"),
        (expires is not None and not join, "--expires is only for --join"),
        (expires == 0, "--expires must be more than 0"),
        (private_key and not is_ssh, "--private-key is only for ssh:HOST"),
        ((join or is_ssh) and count > 1, "-n is only for local and container machines; add hosts one at a time"),
    ):
        if is_wrong:
            raise click.UsageError(why)
    base, wanted = base and directives.parse_base(base), directives.parse_constraints(constraints)
    if join or is_ssh:
        if base:
            terminal.warn("--base has no effect: a host has the base that it has")
        invite = InviteRequest(model=session.model, constraints=wanted, lifetime=expires or 0)
        return _print_join_command(session, invite) if join else _add_over_ssh(session, invite, target, private_key)
    if target and not placement.is_kind(target):
        raise InvalidInput(f"cannot add a machine at {names.quote(target)}: give {placement.KINDS} or ssh:USER@HOST")
    request = AddMachinesRequest(model=session.model, count=count, base=base, constraints=wanted)
    request.placement = placement.canonical(target)
    if (target or _default_machine(session)) == "container":
        _build_image(session, base)
    added = session.stub(MachinesStub).Add(request)
    terminal.note(*(f"created machine {name}" for name in added.names), *added.notes)
    return None


def _default_machine(session: Session) -> str:
    return settings.text(session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model, "default-machine")


def _build_image(session: Session, base: str) -> None:
    """Build a missing image here, where its progress shows. A controller on another host builds its own."""
    import asyncio

    from charmwire_host.nspawn import containers, images

    base = base or images.default_base()
    if session.home.controllers() and not containers.host_problem() and not images.find(base):
        _default_machine(session)  # A wrong model or a stopped controller should not cost a build.
        asyncio.run(images.ensure(base, _show_progress))


def _add_over_ssh(session: Session, request: InviteRequest, target: str, private_key: str | None) -> None:
    from charmwire_cli.ssh import openssh, provisioning

    request.ssh.CopyFrom(openssh.parse_destination(target.removeprefix("ssh:")))
    if private_key and not os.path.isfile(private_key):
        raise InvalidInput(f"cannot read the private key {private_key}: there is no such file")
    request.ssh.private_key = os.path.abspath(private_key) if private_key else ""
    terminal.note(f"created machine {provisioning.over_ssh(session, request)}")


def _print_join_command(session: Session, request: InviteRequest) -> None:
    from charmwire_cli.ssh import provisioning
    from charmwire_host import interfaces

    invitation = session.stub(HostsStub).Invite(request)
    if all(interfaces.is_loopback(interfaces.split(each)[0]) for each in invitation.addresses):
        terminal.warn(
            "the controller listens on loopback only; move it to an address with `ctl create-backup --filename F`, "
            "`ctl stop`, then `ctl bootstrap --restore F --listen ADDRESS`"
        )
    terminal.note(f"created machine {invitation.machine}")
    terminal.note(f"Run this on its host, as root. It works once, until {timestamp(invitation.expires)}:")
    click.echo(provisioning.join_command(invitation))


@click.command(epilog=options.examples("ctl remove-machine 3", "ctl remove-machine 1 2 --force"))
@click.argument("machines", nargs=-1, required=True, shell_complete=completion.machines)
@options.unsupported(
    "--keep-instance", why="another host always stays, and any other machine is nothing without its agent"
)
@options.removal_options
@options.abandon_option
@pass_session
def remove_machine(session: Session, machines: tuple[str, ...], force: bool, dry_run: bool, abandon: bool) -> None:
    """Remove machines. One that has units needs --force, which removes them too."""
    request = RemoveRequest(model=session.model, names=machines, force=force, dry_run=dry_run, abandon=abandon)
    options.report_removal(session.stub(MachinesStub).Remove(request).notes, dry_run)


@click.command(epilog=options.examples("ctl machines", "ctl machines --format json"))
@options.utc_option
@pass_output("tabular")
@pass_session
def machines(session: Session, utc: bool, output: Output) -> None:
    """List the model's machines."""
    _show_machines(session, (), utc, output)


@click.command(epilog=options.examples("ctl show-machine 0", "ctl show-machine 1 2 --format json"))
@click.argument("wanted", metavar="[MACHINE]...", nargs=-1, shell_complete=completion.machines)
@options.utc_option
@pass_output("yaml", "tabular")
@pass_session
def show_machine(session: Session, wanted: tuple[str, ...], utc: bool, output: Output) -> None:
    """Show the details of machines, by default of all."""
    _show_machines(session, wanted, utc, output)


def _show_machines(session: Session, wanted: tuple[str, ...], utc: bool, output: Output) -> None:
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    known = {machine.name: machine for machine in status.machines}
    if unknown := [name for name in wanted if name not in known]:
        raise names.not_found("machine", unknown[0], known)
    chosen = ModelStatus(machines=[known[name] for name in dict.fromkeys(wanted or known)])
    if not chosen.machines and not output.structured:
        terminal.note("No machines to display.")
        return
    described = status_document.StatusDocument(chosen, session.home.controller_name(), utc).build()["machines"]
    output.show({"model": status.name, "machines": described}, lambda: status_text.machines(chosen))


async def _show_progress(progress: str) -> None:
    terminal.note(progress[:1].upper() + progress[1:])


@click.command(
    epilog=options.examples(
        "ctl add-image", "ctl add-image debian@12 --package postgresql", "ctl add-image --from noble-root.tar.xz"
    )
)
@click.argument("base", default="")
@click.option(
    "--from",
    "tarball",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Import this tarball of a root file system, which must hold systemd.",
)
@click.option("--package", "packages", multiple=True, metavar="NAME,...", help="Install these in it too.")
def add_image(base: str, tarball: Path | None, packages: tuple[str, ...]) -> None:
    """Build the image of a base with debootstrap, or import one. It needs root, and no controller.

    BASE is by default this host's, or the tarball's own. New containers of that base get the new image, and those
    that exist keep theirs. Images are kept in $CHARMWIRE_IMAGES, by default /var/cache/charmwire/images.
    """
    import asyncio

    from charmwire_host.nspawn import images

    base, wanted = base and directives.parse_base(base), options.split_commas(packages)
    if tarball and not tarball.exists():
        raise InvalidInput(f"cannot import {tarball}: there is no such file")
    if tarball:
        image = asyncio.run(images.unpack(tarball, base, wanted, _show_progress))
    else:
        image = asyncio.run(images.build(base or images.default_base(), wanted, _show_progress))
    terminal.note(f"The image of {image.details().base} is ready")


@click.command("images", epilog=options.examples("ctl images"))
@pass_output("tabular")
def list_images(output: Output) -> None:
    """List this host's images for container machines."""
    from charmwire_host.nspawn import images

    found = {
        base: {
            "source": details.source,
            "packages": details.packages,
            "created": timestamp(details.created),
            "machines": len(image.users()),
        }
        for base in images.bases()
        if (image := images.find(base)) and (details := image.details())
    }
    rows = [(base, each["source"], each["created"], each["machines"]) for base, each in found.items()]
    output.show(found, lambda: terminal.table(("Base", "Source", "Created", "Machines"), rows))


@click.command(epilog=options.examples("ctl remove-image debian@12"))
@click.argument("base")
def remove_image(base: str) -> None:
    """Delete a base's image, if no container lies on it."""
    from charmwire_host.nspawn import images

    if not images.remove(directives.parse_base(base)):
        terminal.note(f"There is no image of {base}; `ctl images` lists them")
