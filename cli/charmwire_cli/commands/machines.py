"""Adding and removing machines."""

import os

import click

from charmwire import names, settings
from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire.v1.hosts_pb2 import InviteRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.operator_pb2 import AddMachinesRequest, ModelRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub, ModelsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.charms import placement
from charmwire_cli.output import timestamp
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
    if target not in ("", "local") and not placement.is_container(target):
        raise InvalidInput(f"cannot add a machine at {names.quote(target)}: give local, container or ssh:USER@HOST")
    request = AddMachinesRequest(model=session.model, count=count, base=base, constraints=wanted)
    request.placement = placement.canonical(target)
    if placement.is_container(target or _default_machine(session)):
        _build_image(session, base)
    terminal.note(*(f"created machine {name}" for name in session.stub(MachinesStub).Add(request).names))
    return None


def _default_machine(session: Session) -> str:
    return settings.text(session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model, "default-machine")


def _build_image(session: Session, base: str) -> None:
    """Here, where its progress shows. A controller on another host builds it, or says why it cannot."""
    import asyncio

    from charmwire_cli.commands.images import report
    from charmwire_host.nspawn import images, support

    base = base or images.default_base()
    if session.home.controllers() and not support.problem() and not images.find(base):
        _default_machine(session)  # A wrong model or a stopped controller should not cost a build.
        asyncio.run(images.ensure(base, report))


def _add_over_ssh(session: Session, request: InviteRequest, target: str, private_key: str | None) -> None:
    from charmwire_cli.ssh import joining, openssh

    request.ssh.CopyFrom(openssh.parse_destination(target.removeprefix("ssh:")))
    if private_key and not os.path.isfile(private_key):
        raise InvalidInput(f"cannot read the private key {private_key}: there is no such file")
    request.ssh.private_key = os.path.abspath(private_key) if private_key else ""
    terminal.note(f"created machine {joining.over_ssh(session, request)}")


def _print_join_command(session: Session, request: InviteRequest) -> None:
    from charmwire_cli.ssh import joining
    from charmwire_host import interfaces

    invitation = session.stub(HostsStub).Invite(request)
    if all(interfaces.is_loopback(interfaces.split(each)[0]) for each in invitation.addresses):
        terminal.warn(
            "the controller listens on loopback only; move it to an address with `ctl create-backup --filename F`, "
            "`ctl stop`, then `ctl bootstrap --restore F --listen ADDRESS`"
        )
    terminal.note(f"created machine {invitation.machine}")
    terminal.note(f"Run this on its host, as root. It works once, until {timestamp(invitation.expires)}:")
    click.echo(joining.join_command(invitation))


@click.command(epilog=options.examples("ctl remove-machine 3", "ctl remove-machine 1 2 --force"))
@click.argument("machines", nargs=-1, required=True, shell_complete=completion.machines)
@options.unsupported(
    "--keep-instance", why="another host always stays, and any other machine is nothing without its agent"
)
@options.removal_options
@pass_session
def remove_machine(session: Session, machines: tuple[str, ...], force: bool, dry_run: bool) -> None:
    """Remove machines. One that has units needs --force, which removes them too."""
    request = RemoveRequest(model=session.model, names=machines, force=force, dry_run=dry_run)
    options.report_removal(session.stub(MachinesStub).Remove(request).notes, dry_run)
