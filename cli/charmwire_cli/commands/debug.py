"""The debugger, and taking a unit's hooks onto one's own terminal."""

import click

from charmwire.v1.terminals_pb2 import OpenTerminalRequest
from charmwire_cli import completion, options
from charmwire_cli.debug import remote_terminal
from charmwire_cli.session import Session, pass_session


@click.command(epilog=options.examples("ctl debug", "ctl debug -m staging"))
@pass_session
def debug(session: Session) -> None:
    """Attach a debugger to the model: watch its events, set breakpoints, step, and look at or edit relation data.

    Type `help` in it for its commands. They may also be piped in, one a line; the first that fails then ends it. Its
    breakpoints go when it does, however it ends.
    """
    from charmwire_cli.debug import prompt

    raise click.exceptions.Exit(prompt.run(session))


@click.command(epilog=options.examples("ctl debug-hooks compute/0", "ctl debug-hooks compute/leader 'auth-*' start"))
@click.argument("unit", shell_complete=completion.units)
@click.argument("hooks", nargs=-1, metavar="[HOOK]...")
@pass_session
def debug_hooks(session: Session, unit: str, hooks: tuple[str, ...]) -> None:
    """Get a shell in place of each of the unit's hooks and actions, or of those named. Names may be globs.

    The shell has the hook's environment, and its exit status is the hook's. Ctrl-C between hooks detaches. A hook
    whose terminal goes away runs again by itself.
    """
    request = OpenTerminalRequest(model=session.model, unit=unit, mode=OpenTerminalRequest.HOOKS, hooks=hooks)
    raise click.exceptions.Exit(remote_terminal.attend(session.home, request))


@click.command(epilog=options.examples("ctl debug-code compute/0", "ctl debug-code compute/0 config-changed --at hook"))
@click.argument("unit", shell_complete=completion.units)
@click.argument("hooks", nargs=-1, metavar="[HOOK]...")
@click.option(
    "--at",
    default="all",
    show_default=True,
    metavar="WHERE",
    help="The value of JUJU_DEBUG_AT. For ops: hook, all, or names given to framework.breakpoint(), with commas.",
)
@pass_session
def debug_code(session: Session, unit: str, hooks: tuple[str, ...], at: str) -> None:
    """Run the unit's hooks and actions, or those named, on this terminal, so that pdb works in an ops charm.

    Ctrl-C between hooks detaches. A hook whose terminal goes away runs again by itself.
    """
    request = OpenTerminalRequest(
        model=session.model, unit=unit, mode=OpenTerminalRequest.CODE, hooks=hooks, debug_at=at
    )
    raise click.exceptions.Exit(remote_terminal.attend(session.home, request))
