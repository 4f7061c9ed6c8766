"""A unit's last outcome, kept on disk until the controller has acknowledged it."""

import asyncio
import contextlib
import os
import zlib
from pathlib import Path

from charmwire import files
from charmwire.v1.agent_pb2 import FinishStepRequest

_CHECKSUM_BYTES = 4


class OutcomeFile:
    """Written in place, which takes one sync where a rename takes two. A torn write fails its checksum."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> None:
        if not self._path.exists():
            files.write_private(self._path, b"")

    async def save(self, finish: FinishStepRequest) -> None:
        data = finish.SerializeToString()
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(_checksum(data) + data)
            file.flush()
            await asyncio.to_thread(getattr(os, "fdatasync", os.fsync), file.fileno())

    def load(self) -> FinishStepRequest | None:
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        data = content[_CHECKSUM_BYTES:]
        return FinishStepRequest.FromString(data) if content[:_CHECKSUM_BYTES] == _checksum(data) else None

    def clear(self) -> None:
        """An old outcome is harmless, since it names its attempt, but it may hold secrets."""
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
