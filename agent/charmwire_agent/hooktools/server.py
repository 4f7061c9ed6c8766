"""The socket that a machine's tools call, and which hook, if any, each call belongs to."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import struct
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor
from charmwire_agent.connection.link import Link
from charmwire_agent.hooktools import foreground, launchers
from charmwire_agent.hooktools.context import HookContext, Origin, OutOfBand
from charmwire_agent.hooktools.dispatch import TOOLS, dispatch, report
from charmwire_agent.hooktools.relations import Relations
from charmwire_host import files
from charmwire_host.hookargs import pairs

logger = logging.getLogger(__name__)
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


class ToolServer:
    def __init__(
        self,
        socket_path: Path,
        link: Link,
        view: State,
        log: Callable[[str, str, str], None],
        client: Sequence[str] = (),
    ) -> None:
        """`log` takes a unit, a level and a message. `client` is the command to use instead of the best one."""
        self._socket_path, self._link, self._view, self._log = socket_path.absolute(), link, view, log
        self._client = client or launchers.best_client()
        self._hooks: dict[str, HookContext] = {}
        self._calls: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Calls that are cut off at the end come back by themselves to the next server."""
        self._socket_path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with contextlib.chdir(self._socket_path.parent):  # The whole path may be too long for a socket's address.
            listener.bind(self._socket_path.name)
        self._socket_path.chmod(0o600)
        server = await asyncio.start_unix_server(self._accept, sock=listener, backlog=1024)
        try:
            yield
        finally:
            server.close()
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    def install(self, unit: Unit, directory: Path) -> None:
        for kind in (launchers.IN_HOOK, launchers.OUT_OF_BAND):
            command = [*self._client, str(self._socket_path), f"{unit.name}:{unit.id}:{kind}"]
            launchers.write(directory / kind, command, TOOLS)

    def remove(self, directory: Path) -> None:
        with contextlib.suppress(OSError):
            files.remove_tree(directory)

    def admit(self, hook: HookContext, directory: Path, search_path: str) -> dict[str, str]:
        """Take calls for the hook until it is closed. Returns the variables that its process needs."""
        # The id spells out the hook's relation, so that even a later agent knows the default of a process it left.
        side = hook.part(Relations).own
        origin = (side.id, side.endpoint, hook.remote_unit) if side else ("", "", "")
        context_id = ":".join(map(str, (hook.unit.name, hook.unit.id, hook.attempt.attempt, *origin)))
        self._hooks[context_id] = hook
        hook.on_close.append(functools.partial(self._hooks.pop, context_id, None))
        return {
            "PATH": os.pathsep.join([str(directory / launchers.IN_HOOK), search_path]),
            "CHARMWIRE_TOOLS": str(directory / launchers.OUT_OF_BAND),
            "JUJU_CONTEXT_ID": context_id,
            "JUJU_AGENT_SOCKET_ADDRESS": str(self._socket_path),
            "JUJU_AGENT_SOCKET_NETWORK": "unix",
        }

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = asyncio.create_task(self._converse(Conversation(reader, writer, self._awaited)), name="tool call")
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    def _awaited(self, pid: int) -> bool | None:
        hooks = {hook.pid for hook in self._hooks.values() if hook.pid}
        if any(hook.pid is None for hook in self._hooks.values()):
            return bool(foreground.awaited_by(pid, hooks))  # Look again: its first call may beat the news of its pid.
        return foreground.awaited_by(pid, hooks) if hooks else None

    async def _converse(self, conversation: Conversation) -> None:
        # A client that goes away or talks nonsense concerns nobody else.
        with contextlib.closing(conversation), contextlib.suppress(ConnectionError, EOFError, ValueError):
            await conversation.begin()
            work, listening = asyncio.create_task(self._run(conversation)), asyncio.create_task(conversation.listen())
            try:
                await asyncio.wait((work, listening, conversation.refusal), return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                listening.cancel()
                await asyncio.gather(work, listening, return_exceptions=True)
            if not work.cancelled():
                await conversation.end(work.result())
            elif conversation.refusal.done():
                await conversation.end(await report(conversation, conversation.refusal.result()))

    async def _run(self, conversation: Conversation) -> int:
        unit, unit_id, kind = conversation.caller.split(":")
        hook, origin = None, Origin()
        if kind == launchers.IN_HOOK and conversation.context_id.startswith(f"{unit}:{unit_id}:"):
            hook, origin = self._hooks.get(conversation.context_id), Origin(*conversation.context_id.split(":")[3:6])
        actor, log = Actor(unit=unit, unit_id=int(unit_id)), functools.partial(self._log, unit)
        outside = OutOfBand(actor, origin, self._link, self._view, log)
        try:
            return await dispatch(conversation.argv, conversation, hook, outside)
        except ConnectionError:
            raise
        except Exception as error:
            # The caller must be told, or it would take the silence for a restart and try again.
            logger.exception("%s failed for %s", conversation.argv[0], unit)
            problem = f"unexpected {type(error).__name__} in the agent; its log has the details"
            return await report(conversation, CharmwireError(problem))


def _frame(kind: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload
