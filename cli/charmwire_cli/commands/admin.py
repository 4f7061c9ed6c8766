"""Commands that administer a controller: backups, upgrades, doctor, settings, systemd and high availability."""

import math
import os
import time
from pathlib import Path

import click

from charmwire import names
from charmwire.errors import InvalidInput, Refused
from charmwire_cli import options, terminal
from charmwire_cli.admin import lifecycle, systemd
from charmwire_cli.output import Output, pass_output, to_json
from charmwire_cli.session import Session, open_session, pass_session
from charmwire_host import processes
from charmwire_host.home import ControllerDir, Home

_encrypt_option = click.option("--encrypt", is_flag=True, help="Ask for a passphrase to encrypt the backup with.")


@click.command(epilog=options.examples("ctl create-backup --filename prod.backup", "ctl create-backup --encrypt"))
@click.option("--filename", type=click.Path(path_type=Path), help="Default: one with the name and the time.")
@_encrypt_option
@options.passphrase_option
@options.unsupported("--no-download", why="the controller keeps no backups")
@options.ineffective("-m", "--model", why="a backup holds every model", takes_value=True)
def create_backup(filename: Path | None, encrypt: bool, passphrase_file: Path | None) -> None:
    """Save the whole controller as it is at one moment, while it runs, and print the file's name.

    The file holds the CA's key and every secret, so only you can read it. It is encrypted if you give a passphrase,
    which may also be in $CHARMWIRE_BACKUP_PASSPHRASE. `ctl bootstrap --restore FILE` brings it back.
    """
    from charmwire_cli.admin import backups

    session = open_session()
    path = filename or Path(f"{session.home.controller_name()}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.backup")
    passphrase = backups.wanted_passphrase(encrypt, passphrase_file)
    backups.create(session.connection, path, passphrase)
    click.echo(path)
    if not passphrase:
        terminal.note("It holds the controller's keys and is not encrypted; keep it private, or use --encrypt")


@click.command(epilog=options.examples("ctl show-drift", "ctl show-drift --format json"))
@pass_output("text")
def show_drift(output: Output) -> None:
    """Show how the machines differ from the backup, in every model that a restore holds."""
    from charmwire_cli.admin import backups

    found = backups.read_drift(open_session().connection)
    output.show(backups.drift_document(found), lambda: "\n".join(backups.drift_lines(found)))
    if not found.models and not output.structured:
        terminal.note("No model is held by a restore")


@click.command(epilog=options.examples("pip install -U . && ctl upgrade"))
@click.option("--no-backup", is_flag=True, help="Take none first, as when the old build cannot start.")
@_encrypt_option
@options.passphrase_option
@click.option(
    "--hook-wait",
    type=options.DURATION,
    default="60s",
    show_default=True,
    help="How long a local agent's running hook may hold up its restart.",
)
def upgrade(no_backup: bool, encrypt: bool, passphrase_file: Path | None, hook_wait: float) -> None:
    """Move the controllers, then the agents, to the charmwire that this ctl belongs to.

    It takes a backup first. Workloads keep running. If it is interrupted, run it again.
    """
    from charmwire_cli.admin import backups
    from charmwire_cli.admin.upgrade import UpgradeOptions, upgrade

    if no_backup and (encrypt or passphrase_file):
        raise click.UsageError("there is nothing to encrypt with --no-backup")
    passphrase = None if no_backup else backups.wanted_passphrase(encrypt, passphrase_file)
    upgrade(Home(), UpgradeOptions(passphrase, hook_wait))


@click.command(epilog=options.examples("ctl doctor", "ctl doctor --format json"))
@pass_output("text")
@click.pass_context
def doctor(ctx: click.Context, output: Output) -> None:
    """Check this home's processes, disk, store, certificates and clock, and say what to do next.

    It needs no running controller and changes nothing. It exits 1 if it finds a problem, and 0 for warnings alone.
    """
    from charmwire_cli.admin.doctor import report

    found = report.examine(Home())
    output.show(found.document(), found.text)
    ctx.exit(0 if found.is_healthy else 1)


@click.command(epilog=options.examples("ctl controller-config", "ctl controller-config metrics=0.0.0.0:9480"))
@click.argument("arguments", nargs=-1, metavar="[KEY | KEY=VALUE ...]")
@pass_output("yaml")
def controller_config(arguments: tuple[str, ...], output: Output) -> None:
    """Show or change the settings of this home's controllers. Most take effect at their next start.

    \b
    allow-host          false to refuse host machines and shared folders, at once and in every model
    metrics             PORT, HOST:PORT, off or default; further controllers take the following ports
    etcd-quota          the size limit of a private etcd, such as 16G, or default
    etcd-program        the path of a private etcd's program
    etcd-maintenance    true to compact and defragment an existing cluster, for all its users
    etcd-user           the user to log in to an existing cluster as, or nothing
    etcd-password-file  a file to copy that user's password from
    """
    from charmwire_cli.admin.controller_config import ALLOW_HOST, change, change_stored, describe, describe_stored

    home = Home()
    with lifecycle.lock_home(home):
        local = _own_controllers(home)
        present = describe(local[0])
        if arguments in ((), (ALLOW_HOST,)):
            present |= describe_stored(home, required=bool(arguments))
        if not arguments:
            output.show(present)
        elif len(arguments) == 1 and "=" not in arguments[0]:
            if arguments[0] not in present:
                raise InvalidInput(
                    f"unknown setting {names.quote(arguments[0])}: this controller has {names.listing(present)}"
                )
            output.write(to_json(present[arguments[0]]) if output.format == "json" else present[arguments[0]])
        elif ALLOW_HOST in (changes := dict(map(options.pair, arguments))):
            if len(changes) > 1:
                raise InvalidInput(f"cannot set {ALLOW_HOST} together with other settings; set it alone")
            terminal.note(*change_stored(changes[ALLOW_HOST]))
        else:
            change(local, changes)
            terminal.note("Saved; `ctl stop` and `ctl start` put it into effect, and leave workloads running")


@click.command(epilog=options.examples("ctl install-service", "ctl install-service --system --print"))
@click.option("--user/--system", "user", default=None, help="Whose systemd. Default: the system's for root.")
@click.option("--print", "print_", is_flag=True, help="Only print the unit.")
def install_service(user: bool | None, print_: bool) -> None:
    """Have systemd start this home's controllers at boot and after a crash.

    They restart under it now. Restarting or stopping the service leaves etcd, agents and workloads running.
    """
    user = os.geteuid() != 0 if user is None else user
    home = Home()
    with lifecycle.lock_home(home):
        for directory in _own_controllers(home):
            planned = systemd.plan(directory, user=user)
            if print_:
                click.echo(f"# {planned.path}\n{systemd.unit_text(directory, planned)}", nl=False)
                continue
            systemd.install(directory, planned)
            processes.stop([directory.lock])
            lifecycle.start_controllers(home)
            terminal.note(f"Installed and started {planned.path}")
    if user and not print_:
        terminal.note("For it to start at boot and outlast your login, run `loginctl enable-linger` once")


@click.command(epilog=options.examples("ctl uninstall-service"))
def uninstall_service() -> None:
    """Remove what install-service installed. The controllers keep running."""
    home = Home()
    with lifecycle.lock_home(home):
        removed = sum(systemd.remove(each) for each in _own_controllers(home))
    terminal.note(f"Removed {terminal.count(removed, 'service')}" if removed else "No service is installed")


def _own_controllers(home: Home) -> list[ControllerDir]:
    home.require_controller()
    if local := lifecycle.local_controllers(home):
        return local
    raise Refused(f"{home.path} has no controller of its own; run this in the controller's home")


@click.command(epilog=options.examples("ctl enable-ha", "ctl enable-ha --to 1,2", "ctl enable-ha --replace 2 --to 5"))
@click.option("--to", "machines", multiple=True, metavar="M[,M]", help="Remote machines for the new controllers.")
@click.option("--replace", multiple=True, metavar="N[,N]", help="Give up this controller, dead or not, for a new one.")
@click.option("-n", "count", type=int, default=3, help="As in Juju; the only number is 3.")
@click.option("--timeout", type=options.DURATION, default="2m", show_default=True, help="0 for no limit.")
@options.unsupported("--constraints", why="choose the machines with --to", takes_value=True)
@pass_session
def enable_ha(
    session: Session, machines: tuple[str, ...], replace: tuple[str, ...], count: int, timeout: float
) -> None:
    """Grow to three controllers, so that losing one loses nothing, and return when all three serve.

    Each has an etcd member of its own, unless bootstrap was given a cluster. Without --to they run on this host.
    It is safe to interrupt, and running it again finishes the job.
    """
    from charmwire_cli.admin import ha

    if count not in (0, 3):
        raise InvalidInput(f"cannot run {count} controllers: there is one, or there are three; leave -n out")
    for flag, given in (("--to", machines), ("--replace", replace)):
        if given and not options.split_commas(given):
            raise InvalidInput(f"{flag} names nothing; write it like {flag} 1,2")
    session.home.require_controller()
    with lifecycle.lock_home(session.home):
        details = ha.enable_ha(
            session, options.split_commas(machines), options.split_commas(replace), timeout or math.inf
        )
    terminal.note(f"Three controllers serve, at {names.listing(run.address for run in details.controllers)}")
    if sum(not member.machine for member in details.seats) > 1:
        terminal.note("They survive the loss of a process, but not of this host; --to puts them on other hosts")


@click.command(epilog=options.examples("ctl recover-quorum", "ctl recover-quorum --from 1 --no-prompt"))
@click.option("--from", "name", metavar="N", help="The controller to keep, if several here still have their data.")
@click.option("--timeout", type=options.DURATION, default="2m", show_default=True, help="0 for no limit.")
@options.no_prompt_option
def recover_quorum(name: str | None, timeout: float, no_prompt: bool) -> None:
    """Carry on from one controller in this home, when the other two are gone for good.

    It says what may be lost and asks first. If the others are only stopped, use `ctl start` instead.
    """
    from charmwire_cli.admin import ha

    home = Home()
    survivor = ha.choose_survivor(home, name)
    if not no_prompt:
        terminal.confirm("recover the quorum", ha.recovery_losses(survivor))
    with lifecycle.lock_home(home):
        ha.recover_quorum(home, survivor, timeout or math.inf)
    terminal.note(f"Controller {survivor.name} serves alone; `ctl enable-ha` grows to three again")
