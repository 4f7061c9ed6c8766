"""A unit's last outcome, kept on disk until the controller has acknowledged it."""

import asyncio
import contextlib
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from charmwire.v1.agent_pb2 import FinishStepRequest

# The length and the checksum of what follows.
_HEADER = struct.Struct("!II")
_BLANK = bytes(4096)


class OutcomeFile:
    """Overwritten in place, so that saving most outcomes syncs one block and no metadata. A torn write is ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Its name has been synced too.
        self._is_durable = False

    def create(self) -> None:
        """Take its room on the disk beforehand."""
        if not self._path.exists():
            with self._open() as descriptor:
                _write(descriptor, _BLANK)

    async def save(self, finish: FinishStepRequest, *, sync: bool = False) -> None:
        data = finish.SerializeToString()
        with self._open() as descriptor:
            _write(descriptor, _HEADER.pack(len(data), zlib.crc32(data)) + data)
            if sync:
                await asyncio.to_thread(self._sync, descriptor)

    def _sync(self, descriptor: int) -> None:
        os.fdatasync(descriptor)
        if not self._is_durable:
            directory = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
            self._is_durable = True

    def load(self) -> FinishStepRequest | None:
        try:
            content = self._path.read_bytes()
            length, checksum = _HEADER.unpack_from(content)
        except (OSError, struct.error):
            return None
        data = content[_HEADER.size : _HEADER.size + length]
        return FinishStepRequest.FromString(data) if data and zlib.crc32(data) == checksum else None

    def clear(self) -> None:
        """An old outcome is harmless, since it names its attempt, but it may hold passwords."""
        with contextlib.suppress(OSError), self._open() as descriptor:
            _write(descriptor, _BLANK)
            if os.lseek(descriptor, 0, os.SEEK_END) > len(_BLANK):
                os.ftruncate(descriptor, len(_BLANK))

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
