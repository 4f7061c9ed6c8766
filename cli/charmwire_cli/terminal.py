"""Talking to the person: remarks and questions on stderr, and plain tables."""

import sys
from collections.abc import Iterable, Sequence

import click

from charmwire import names
from charmwire.errors import Refused


def note(*lines: str) -> None:
    """Remarks go to stderr, since stdout carries only the result."""
    for line in lines:
        click.echo(names.printable(line), err=True)


def warn(text: str) -> None:
    note(f"WARNING {text}")


def error(text: str) -> None:
    note(*f"ERROR {text}".split("\n"))


def is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr and sys.stderr.isatty())


def confirm(action: str, losses: Iterable[str] = ()) -> None:
    """List what `action` ("destroy model x") will lose, and return only if the person agrees."""
    note(f"This will {action}.", *(f"  - {loss}" for loss in losses))
    click.echo("Continue? [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer.endswith("\n") and is_interactive()):
        click.echo(err=True)
    if not answer:
        raise Refused(f"cannot {action}: nobody answered; pass --no-prompt to go ahead without asking")
    if answer.strip().lower() not in ("y", "yes"):
        raise Refused(f"did not {action}: the answer was not yes")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns two spaces apart, as Juju prints them."""
    cells = [[names.printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'s' * (amount != 1)}"
