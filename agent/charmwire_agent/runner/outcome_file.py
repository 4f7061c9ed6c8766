"""A unit's last outcome, kept on disk until the controller has acknowledged it."""

import asyncio
import contextlib
import os
import struct
import zlib
from pathlib import Path
from typing import IO

from charmwire.client import private_files
from charmwire.v1.agent_pb2 import FinishStepRequest

# The length and the checksum of what follows.
_HEADER = struct.Struct("!II")
_BLANK = bytes(4096)


class OutcomeFile:
    """Overwritten in place, so that saving most outcomes syncs one block and no metadata. A torn write is ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> None:
        if not self._path.exists():
            private_files.write_private(self._path, _BLANK)

    async def save(self, finish: FinishStepRequest) -> None:
        data = finish.SerializeToString()
        with self._open() as file:
            file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)
            file.flush()
            await asyncio.to_thread(os.fdatasync, file.fileno())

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
        with contextlib.suppress(OSError), self._open() as file:
            file.write(_BLANK)
            if os.fstat(file.fileno()).st_size > len(_BLANK):
                file.truncate()

    def _open(self) -> IO[bytes]:
        return open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")
