"""Where new units go."""

from collections.abc import Iterable, Sequence

import click

from charmwire import names
from charmwire_cli import completion, options, terminal

_CONTAINER_TYPES = ("lxd", "lxc", "kvm")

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
    placements = without_containers(options.split_commas(given))
    for placement in placements:
        if placement != "new" and not names.is_valid("machine", placement):
            raise click.UsageError(f"invalid placement {names.quote(placement)}: give a machine's number, or new")
    return placements


def without_containers(placements: Sequence[str]) -> list[str]:
    """A local machine of its own is the nearest thing to a container: it has its own address and directory."""
    if containers := set(filter(is_container, placements)):
        terminal.warn(f"machines hold no containers, so a new machine stands in for {names.listing(containers)}")
    return ["new" if is_container(placement) else placement for placement in placements]


def is_container(placement: str) -> bool:
    return placement.partition(":")[0] in _CONTAINER_TYPES
