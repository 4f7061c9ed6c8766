"""What main.py and the running command both need to know about one command line."""

import click

COMPLETE_VARIABLE = "_CTL_COMPLETE"


class Invocation:
    def __init__(self, *, as_juju: bool = False) -> None:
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
