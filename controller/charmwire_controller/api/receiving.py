"""Taking in an upload and checking it, with little memory and no long work on the event loop."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, NamedTuple

from charmwire.errors import InvalidInput, Refused, TimedOut
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import UploadRequest
from charmwire_controller.store.base import MIB

# Of each size. Small ones have turns of their own, so that an everyday charm does not wait for large resources.
AT_ONCE = 4
_SMALL = 16 * MIB
# A sender that takes longer than this for a MiB loses its turn.
PATIENCE = 60.0


class Received(NamedTuple):
    file: IO[bytes]
    charm: Charm | None


class Receiver:
    def __init__(self, spool: Path | None = None) -> None:
        self._spool = spool
        self._small, self._large = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(AT_ONCE)

    @contextlib.asynccontextmanager
    async def receive(self, first: UploadRequest, rest: AsyncIterator[UploadRequest]) -> AsyncIterator[Received]:
        """Wait for a turn, which lasts until the block ends, and give the bytes once they match the first message."""
        async with self._small if first.size <= _SMALL else self._large:
            with tempfile.SpooledTemporaryFile(MIB, dir=str(self._spool) if self._spool else None) as file:
                try:
                    await _copy(first, rest, file)
                except TimeoutError:
                    raise TimedOut(f"cannot upload: less than 1 MiB came in {PATIENCE:g}s; upload it again") from None
                except OSError as error:
                    with contextlib.suppress(OSError):  # It would try again to write what it holds.
                        file.close()
                    raise Refused(
                        f"cannot upload: the controller cannot save it: {error.strerror}; free some space on its disk"
                    ) from None
                yield Received(file, await asyncio.to_thread(_read_charm, file) if first.charm else None)


async def _copy(first: UploadRequest, rest: AsyncIterator[UploadRequest], file: IO[bytes]) -> None:
    now = asyncio.get_running_loop().time
    digest, size, deadline = hashlib.sha256(), 0, now() + PATIENCE

    def save(data: bytes) -> None:
        digest.update(data)
        file.write(data)
        file.flush()

    message: UploadRequest | None = first
    while message is not None:
        data = message.data
        before, size = size, size + len(data)
        if size > first.size:
            raise InvalidInput(f"cannot upload: more than the announced {first.size} bytes arrived; upload it again")
        if data:
            await asyncio.to_thread(save, data)
        if size // MIB > before // MIB:
            deadline = now() + PATIENCE
        async with asyncio.timeout_at(deadline):
            message = await anext(rest, None)
    if size < first.size:
        raise InvalidInput(f"cannot upload: only {size} of {first.size} bytes arrived; upload it again")
    if digest.hexdigest() != first.digest:
        raise InvalidInput("cannot upload: the data does not match its digest; upload it again")


def _read_charm(file: IO[bytes]) -> Charm:
    from charmwire.charm.archive import read_charm  # Only uploads need YAML and JSON Schema.

    return read_charm(file)
