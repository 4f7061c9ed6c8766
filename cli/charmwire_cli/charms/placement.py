"""The --to and --attach-storage flags: where new units go."""

from collections.abc import Iterable

import click

from charmwire import names
from charmwire_cli import completion, options

_CONTAINER_TYPES = ("container", "lxd", "lxc", "kvm")

to_option = click.option(
    "--to",
    multiple=True,
    metavar="MACHINE,...",
    help="A machine, `new`, `local` or `container`, for each of the first units.",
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
    """The placements of `--to`, each a machine, "new", "local" or a container."""
    placements = options.split_commas(given)
    for each in placements:
        if each not in ("new", "local") and not is_container(each) and not names.is_valid("machine", each):
            raise click.UsageError(
                f"invalid placement {names.quote(each)}: give a machine's number, new, container or lxd:MACHINE"
            )
    return [canonical(each) for each in placements]


def is_container(placement: str) -> bool:
    return placement.partition(":")[0] in _CONTAINER_TYPES


def canonical(placement: str) -> str:
    """The placement with every kind of container spelled lxd, as in a bundle."""
    if placement == "container" or not is_container(placement):
        return placement
    return f"lxd:{placement.partition(':')[2] or 'new'}"
