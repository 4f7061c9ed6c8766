"""Size limits that the controller enforces, and that agents and ctl check early."""

from collections.abc import Mapping

from charmwire.errors import TooLarge

_MIB = 2**20
MAX_ARCHIVE_BYTES = 256 * _MIB
# For a databag, the leader settings, a unit's state or an action's results.
MAX_MAP_BYTES = 16 * _MIB


def check_archive_size(size: int, attempt: str = "") -> None:
    """Refuse a charm or a resource that is too large. `attempt` starts the error, as in "cannot upload"."""
    if size > MAX_ARCHIVE_BYTES:
        raise TooLarge(
            f"{f'{attempt}: ' if attempt else ''}it has {size:,} bytes, and a charm or resource may have "
            f"{MAX_ARCHIVE_BYTES // _MIB} MiB; split it into resources, or have the charm fetch it"
        )


def check_map_size(what: str, pairs: Mapping[str, str]) -> None:
    total = 0
    for key, value in pairs.items():
        total += len(key.encode()) + len(value.encode())
        if total > MAX_MAP_BYTES:
            raise map_too_large(what)


def map_too_large(what: str) -> TooLarge:
    return TooLarge(f"cannot store {what}: the limit is {MAX_MAP_BYTES // _MIB} MiB; pass a reference instead")
