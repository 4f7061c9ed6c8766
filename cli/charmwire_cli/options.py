"""Kinds of arguments and flags that several commands take."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from charmwire import durations, names
from charmwire.errors import InvalidInput
from charmwire_cli import terminal

F = TypeVar("F", bound=Callable[..., Any])


def examples(*lines: str) -> str:
    """A command's epilog."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if isinstance(value, float):  # A default, which need not cost every run the compiling of patterns.
            return value
        try:
            return durations.parse(str(value))
        except InvalidInput as error:
            raise click.UsageError(str(error), ctx) from None


class Whole(click.ParamType):  # type: ignore[type-arg]
    """A number that a message's field can hold. click's IntRange would print that bound in every help text."""

    name = "n"

    def __init__(self, least: int, bits: int) -> None:
        self._range = range(least, 2**bits)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value)
        if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) not in self._range:
            self.fail(
                f"{names.quote(text)} is not a whole number from {self._range[0]} to {self._range[-1]}", param, ctx
            )
        return int(text)


DURATION = Duration()
COUNT = Whole(0, 32)
POSITIVE = Whole(1, 32)
ID = Whole(0, 64)

no_prompt_option = click.option("--no-prompt", "-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
passphrase_option = click.option(
    "--passphrase-file",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The backup's passphrase is this file's first line; - for stdin.",
)
utc_option = click.option("--utc", is_flag=True, help="Show times in UTC.")
no_color_option = click.option("--no-color", is_flag=True, hidden=True, expose_value=False)  # There is none anyway.
base_option = click.option("--base", default="", metavar="BASE", help="A label such as ubuntu@24.04.")
constraints_option = click.option(
    "--constraints", multiple=True, metavar="'KEY=VALUE ...'", help="For new machines. Only LXD's enforce them."
)
abandon_option = click.option(
    "--abandon", is_flag=True, help="Give up on a removal that its provider cannot finish, and leave what that has."
)


def split_commas(values: Iterable[str]) -> list[str]:
    """The items of a flag that may repeat and may hold a list."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def pair(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    if not key or not equals:
        raise click.UsageError(f"expected KEY=VALUE, got {names.quote(argument)}")
    return key, value


def _juju_flag(spellings: tuple[str, ...], takes_value: bool, react: Callable[[], None]) -> Callable[[F], F]:
    def callback(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value and not ctx.resilient_parsing:
            react()

    kind: dict[str, Any] = {"multiple": True} if takes_value else {"is_flag": True}
    return click.option(*spellings, hidden=True, expose_value=False, callback=callback, **kind)


def ineffective(*spellings: str, why: str, takes_value: bool = False) -> Callable[[F], F]:
    """A flag of Juju's that changes nothing here: the command warns and goes on."""
    return _juju_flag(spellings, takes_value, lambda: terminal.warn(f"{spellings[0]} has no effect: {why}"))


def unsupported(*spellings: str, why: str, takes_value: bool = False) -> Callable[[F], F]:
    """A flag of Juju's that we cannot honour: the command refuses."""

    def refuse() -> None:
        raise InvalidInput(f"{spellings[0]} is not supported: {why}")

    return _juju_flag(spellings, takes_value, refuse)


def removal_options(function: F) -> F:
    """The flags of every remove-* command. Only `force` and `dry_run` reach it."""
    flags = (
        click.option("--force", is_flag=True, help="Skip the teardown hooks, and need no healthy agent."),
        # These commands neither ask nor wait, so Juju's flags against both hold already.
        click.option("--no-prompt", "-y", is_flag=True, hidden=True, expose_value=False),
        click.option("--no-wait", is_flag=True, hidden=True, expose_value=False),
        click.option("--dry-run", is_flag=True, help="List what would go, and change nothing."),
    )
    for flag in flags:
        function = flag(function)
    return function


def batch_options(function: F) -> F:
    """The flags of a rollout. The command is given `batch` and `pause`, each 0 if it is left out."""

    @click.option("--batch", type=POSITIVE, metavar="N", help="Change N units at a time, the leader last.")
    @click.option("--pause", type=DURATION, help="Wait this long between batches.")
    @functools.wraps(function)
    def wrapper(*args: Any, batch: int | None, pause: float | None, **kwargs: Any) -> Any:
        if pause is not None and batch is None:
            raise click.UsageError("--pause needs --batch")
        return function(*args, batch=batch or 0, pause=pause or 0, **kwargs)

    return cast(F, wrapper)


def report_removal(notes: Iterable[str], dry_run: bool) -> None:
    """What a dry run says is its result, so that goes to stdout."""
    if not dry_run:
        terminal.note(*notes)
        return
    for line in notes:
        click.echo(names.printable(line))
    terminal.note("This was a dry run: nothing has changed.")


def require_names_or_all(given: Collection[object], everything: bool, noun: str) -> None:
    if bool(given) == everything:
        raise click.UsageError(f"name some {noun} or give --all{', not both' if everything else ''}")
