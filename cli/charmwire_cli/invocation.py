"""What main.py and the running command both need to know about one command line."""

from collections.abc import Callable, Sequence

import click

COMPLETE_VARIABLE = "_CTL_COMPLETE"

# Runs one command line of ctl in this process, and returns its exit code.
Runner = Callable[[Sequence[str]], int]


class Invocation:
    def __init__(self, *, as_juju: bool = False, run: Runner | None = None) -> None:
        self.run = run
        self.as_juju = as_juju
        # JSON or YAML was asked for and none is printed yet. If the command fails now, Juju prints {}.
        self.owes_document = False
        # What -m said, which the commands that an error advises need too.
        self.model: str | None = None


def current() -> Invocation:
    ctx = click.get_current_context(silent=True)
    return ctx.ensure_object(Invocation) if ctx else Invocation()


def as_juju() -> bool:
    """Whether the command came through the `juju` shim."""
    return current().as_juju


def runner() -> Runner:
    """The function with which a command, such as the debugger, runs other commands of ctl."""
    run = current().run
    assert run, "only main.run starts commands"
    return run
