"""Talking to the person: remarks and questions on stderr, and plain tables."""

import re
import sys
from collections.abc import Iterable, Sequence

import click

from charmwire import names
from charmwire.errors import Refused

# Control characters but for tabs and line ends, and those that reorder a line's text.
_CONTROLS = r"\r(?!\n)|[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def note(*lines: str) -> None:
    """Remarks go to stderr, since stdout carries only the result."""
    for line in lines:
        click.echo(names.printable(line), err=True)


def warn(text: str) -> None:
    note(f"WARNING {text}")


def error(text: str) -> None:
    note(*f"ERROR {text}".split("\n"))


def relay(content: str | bytes, *, err: bool = False) -> None:
    """Print a charm's or a machine's text: exactly for a program, and with controls spelled out on a terminal."""
    stream = sys.stderr if err else sys.stdout
    if stream and stream.isatty():
        text = content if isinstance(content, str) else content.decode(errors="backslashreplace")
        content = re.sub(_CONTROLS, lambda match: names.printable(match[0]), text)
    click.echo(content, nl=False, err=err, color=True)  # Or click would strip escape codes out of users' data.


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


def ask(question: str) -> bool:
    """Put a question to the person at the terminal. Anything but yes is no."""
    click.echo(f"{question} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline()
    if not answer.endswith("\n"):
        click.echo(err=True)
    return answer.strip().lower() in ("y", "yes")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns two spaces apart, as Juju prints them."""
    cells = [[names.printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}" if amount == 1 else f"{amount} {noun}s"
