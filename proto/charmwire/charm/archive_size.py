"""How large a charm or a resource may be."""

from charmwire.errors import TooLarge

_MIB = 2**20
MAX_SIZE = 256 * _MIB


def check(size: int, attempt: str = "") -> None:
    """`attempt` starts the error, as in "cannot upload"."""
    if size > MAX_SIZE:
        raise TooLarge(
            f"{f'{attempt}: ' if attempt else ''}it has {size:,} bytes, and a charm or resource may have "
            f"{MAX_SIZE // _MIB} MiB; split it into resources, or have the charm fetch it"
        )
