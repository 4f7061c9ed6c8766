"""Where new units go."""

from collections.abc import Iterable

import click

from charmwire import names
from charmwire_cli import completion, options, terminal

CONTAINER_TYPES = ("lxd", "lxc", "kvm")

to_option = click.option(
    "--to",
    multiple=True,
    metavar="MACHINE,...",
    help="A machine, or `new`, for each of the first units.",
    shell_complete=completion.machines,
)
attach_storage_option = click.option(
    "--attach-storage",
    multiple=True,
    metavar="STORAGE,...",
    help="Give the unit this detached storage.",
    shell_complete=completion.storage,
)


def read(given: Iterable[str]) -> list[str]:
    """The placements of `--to`, each a machine or "new"."""
    return [_read_one(each) for each in options.split_commas(given)]


def is_container(placement: str) -> bool:
    return placement.partition(":")[0] in CONTAINER_TYPES


def _read_one(placement: str) -> str:
    if is_container(placement):
        terminal.warn(f"machines hold no containers, so {names.quote(placement)} means a new machine")
        return "new"
    if placement != "new" and not names.is_valid("machine", placement):
        raise click.UsageError(f"invalid placement {names.quote(placement)}: give a machine's number, or new")
    return placement
