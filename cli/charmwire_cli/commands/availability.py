"""More than one controller: enable-ha and recover-quorum."""

import math

import click

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli import options, terminal
from charmwire_cli.admin import lifecycle
from charmwire_cli.session import Session, pass_session
from charmwire_host.home import Home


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
    if sum(not seat.machine for seat in details.seats) > 1:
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
