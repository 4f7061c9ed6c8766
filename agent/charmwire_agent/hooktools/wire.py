"""The agent's end of a conversation with client.c or client.py.

A frame is a letter, a four-byte big-endian length and a payload. The client begins with Q, whose NUL-ended fields are
the request id, the seconds spent so far, $JUJU_CONTEXT_ID, the caller and the command line, and with B, its bookmark.
After that it only obeys:

    A  The agent has the call.               O  Send later output to this file.
    R  Send this file, or stdin, in an I.    B  Keep this bookmark.
    1  Print this. 2 is for stderr.          X  Exit with this byte.

If the connection breaks before X, the client connects and begins again.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable

from charmwire.errors import CharmwireError
from charmwire_host.hookargs import pairs

_HEADER = struct.Struct("!cI")
_CREDENTIALS = struct.Struct("3i")
_LOOK_AGAIN_SECONDS = 0.1


class Conversation:
    """A Caller at the other end of a socket."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        awaited_by_hook: Callable[[int], bool | None],
    ) -> None:
        """`awaited_by_hook` takes a process id, and gives None if no hook can ever come to wait for that process."""
        self._reader, self._writer, self._awaited_by_hook = reader, writer, awaited_by_hook
        self._inputs: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._next_look: asyncio.TimerHandle | None = None
        self.refusal: asyncio.Future[CharmwireError] = asyncio.get_running_loop().create_future()
        self.request_id = self.context_id = self.caller = ""
        self.argv: list[str] = []
        self.bookmark = b""
        self.waited = 0.0

    async def begin(self) -> None:
        fields = (await self._receive(b"Q")).decode(errors="surrogateescape").split("\0")[:-1]
        self.request_id, waited, self.context_id, self.caller, tool, *arguments = fields
        self.waited, self.argv = float(waited), [tool, *arguments]
        self.bookmark = await self._receive(b"B")
        # This fails if the client has gone, so nothing is done for one that was killed or gave up before now.
        await self._send(b"A", b"")

    async def listen(self) -> None:
        """Take in what the client sends, and return when it has gone."""
        with contextlib.suppress(ConnectionError, EOFError, ValueError):
            while True:
                await self._inputs.put(await self._receive(b"I"))

    async def end(self, exit_code: int) -> None:
        await self._send(b"X", bytes([exit_code % 256]))

    def close(self) -> None:
        if self._next_look:
            self._next_look.cancel()
        self._writer.close()

    async def read(self, path: str) -> bytes:
        await self._send(b"R", path.encode(errors="surrogateescape"))
        return await self._inputs.get()

    async def redirect(self, path: str) -> None:
        await self._send(b"O", path.encode(errors="surrogateescape"))

    async def print(self, data: bytes, bookmark: bytes = b"") -> None:
        await self._send(b"1", data, _frame(b"B", bookmark) if bookmark else b"")

    async def print_error(self, data: bytes) -> None:
        await self._send(b"2", data)

    def refuse_if_awaited(self, error: CharmwireError) -> None:
        if not hasattr(socket, "SO_PEERCRED"):
            return
        if self._next_look:
            self._next_look.cancel()
        peer = self._writer.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        pid = _CREDENTIALS.unpack(peer)[0]

        def look() -> None:
            awaited = self._awaited_by_hook(pid)
            if awaited:
                self.refusal.set_result(error)
            elif awaited is not None:
                self._next_look = asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, look)

        if not self.refusal.done():
            look()
        if self.refusal.done():
            raise error

    async def _send(self, kind: bytes, payload: bytes, more: bytes = b"") -> None:
        self._writer.write(_frame(kind, payload) + more)
        await self._writer.drain()

    async def _receive(self, expected: bytes) -> bytes:
        kind, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
        if kind != expected or size > pairs.MAX_FILE_BYTES + 1:
            raise ValueError("not a hook tool's client")
        return await self._reader.readexactly(size)


def _frame(kind: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload
