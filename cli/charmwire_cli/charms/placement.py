"""The flags that say where new units go, and what storage they take."""

from collections.abc import Iterable

import click

from charmwire import names
from charmwire.errors import Reason
from charmwire.v1.common_pb2 import Hint
from charmwire_cli import completion, options, terminal

KINDS = "local, host, container, lxd"
_CONTAINER_TYPES = ("container", "lxd", "lxc", "kvm")

to_option = click.option(
    "--to",
    multiple=True,
    metavar="MACHINE,...",
    help="A machine, `new` or a kind such as `container`, for each of the first units.",
    shell_complete=completion.machines,
)
attach_storage_option = click.option(
    "--attach-storage",
    multiple=True,
    metavar="STORAGE,...",
    help="Give the unit this detached storage.",
    shell_complete=completion.storage,
)
reuse_storage_option = click.option(
    "--reuse-storage", is_flag=True, help="Give new units the storage that removed units of their application left."
)


def wants_left_storage(hints: Iterable[Hint]) -> bool:
    """If a dry run's hints say that removed units left storage, ask whether the new ones should take it."""
    left = [hint.text for hint in hints if hint.reason == Reason.STORAGE_LEFT_BEHIND]
    terminal.note(*(f"{text[0].upper()}{text[1:]}." for text in left))
    return bool(left) and terminal.ask("Give it, with its files, to the new units? Otherwise they start empty.")


def read(given: Iterable[str]) -> list[str]:
    """The placements of `--to`, each a machine, "new" or a kind of machine."""
    placements = options.split_commas(given)
    for each in placements:
        if each != "new" and not is_kind(each) and not names.is_valid("machine", each):
            raise click.UsageError(
                f"invalid placement {names.quote(each)}: give a machine's number, new, {KINDS} or lxd:MACHINE"
            )
    return [canonical(each) for each in placements]


def is_kind(placement: str) -> bool:
    """Whether it has the form of a kind of machine. Only the controller knows which kinds it has."""
    return is_container(placement) or (placement != "new" and names.is_valid("application", placement))


def is_container(placement: str) -> bool:
    return placement.partition(":")[0] in _CONTAINER_TYPES


def canonical(placement: str) -> str:
    """The placement with every kind of container spelled lxd:, as in a bundle. Our own kinds stay as they are."""
    if placement in ("container", "lxd") or not is_container(placement):
        return placement
    return f"lxd:{placement.partition(':')[2] or 'new'}"
