"""The Unix socket that a machine's tools call, and which hook, if any, each call belongs to.

A frame is a letter, a four-byte big-endian length and a payload. The client (client.c or client.py) begins with Q,
whose NUL-ended fields are the request id, the seconds spent so far, $JUJU_CONTEXT_ID, the launcher's unit and kind, and
the command line, and with B, its bookmark. Then it only obeys:

    A  The agent has the call.               O  Send later output to this file.
    R  Send this file, or stdin, in an I.    B  Keep this bookmark.
    1  Print this. 2 is for stderr.          X  Exit with this byte.

If the connection breaks before X, the client connects and begins again.

The machine's socket is for the agent's own user. A unit that has had a workload user has a socket of its own as well,
where the kernel says who is calling and nothing that the client claims is believed.
"""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import os
import socket
import struct
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from charmwire.errors import CharmwireError, PermissionDenied, Refused
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor
from charmwire_agent.connection.link import Link
from charmwire_agent.hooktools import launchers, users
from charmwire_agent.hooktools.context import HookContext, Origin, OutOfBand
from charmwire_agent.hooktools.dispatch import TOOLS, dispatch, report
from charmwire_agent.hooktools.relations import own_side
from charmwire_host import files, public_tools
from charmwire_host.hookargs import pairs

logger = logging.getLogger(__name__)
_HEADER = struct.Struct("!cI")
_CREDENTIALS = struct.Struct("iII")
# How long a running hook's own processes may wait out of band. Nothing tells a call that blocks the hook from one in
# its background, so this is long enough for most hooks to end first.
WAIT_IN_HOOK_SECONDS = 300.0


@dataclasses.dataclass
class _UnitTools:
    """A unit's installed tools, and who else may call them."""

    unit: Unit
    directory: Path
    # The directory that holds $CHARMWIRE_TOOLS, and the client and the socket of a workload user.
    shared: Path
    user: str = ""
    server: asyncio.Server | None = None
    # The open calls of the workload user.
    callers: set["_SocketCaller"] = dataclasses.field(default_factory=set)

    def launcher(self, kind: str) -> str:
        return f"{self.unit.name}:{self.unit.id}:{kind}"


class ToolServer:
    """Serves the tools of all the machine's units. Start it only once an earlier agent's hooks have been killed."""

    def __init__(
        self,
        socket_path: Path,
        link: Link,
        view: State,
        log: Callable[[str, str, str], None],
        boot_id: str,
        client: Sequence[str] = (),
    ) -> None:
        """`log` takes a unit, a level and a message. `client` is the command to use instead of the best one."""
        self._socket_path, self._link, self._view, self._log = socket_path.absolute(), link, view, log
        self._boot_id = boot_id
        self._client = client or launchers.best_client()
        self._hooks: dict[str, HookContext] = {}
        self._units: dict[Path, _UnitTools] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._has_warned_of_root = False

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Listen while the block runs. Calls that are cut off at its end retry with the next server."""
        server = await self._listen(self._socket_path, None)
        try:
            yield
        finally:
            for each in filter(None, (server, *(tools.server for tools in self._units.values()))):
                each.close()
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def install(self, unit: Unit, directory: Path, *, public: bool = False) -> None:
        """Write the unit's launchers, unless they are current. With `public`, see `public_tools`."""
        if (earlier := self._units.get(directory)) and earlier.server:
            earlier.server.close()
        tools = self._units[directory] = _UnitTools(unit, directory, directory)
        self._write_launchers(tools, directory, launchers.IN_HOOK)
        if public:
            # What was set up with the private path goes on working.
            self._write_launchers(tools, directory, launchers.OUT_OF_BAND)
            try:
                tools.shared = public_tools.create(directory)
            except OSError as error:
                if not self._has_warned_of_root:  # It is the same for every unit.
                    logger.warning("cannot write %s, which workload users need: %s", public_tools.ROOT, error.strerror)
                self._has_warned_of_root = True
        if (user := users.stored(directory)) is not None:
            try:
                await self.allow_user(directory, user)
            except CharmwireError as error:
                logger.warning("%s: %s", unit.name, error)
        if tools.server is None:
            self._write_launchers(tools, tools.shared, launchers.OUT_OF_BAND)

    def uninstall(self, directory: Path) -> None:
        """Stop serving a unit's workload user, and remove what of its tools lies outside the directory."""
        if (tools := self._units.pop(directory, None)) and tools.server:
            tools.server.close()
            _cut_off(tools)
        public_tools.remove(directory)

    async def allow_user(self, directory: Path, user: str) -> None:
        """Make this system user the unit's workload user, or with "" nobody. It is stored when this returns."""
        tools = self._units[directory]
        if not user and users.stored(directory) is None:
            return
        path = tools.shared / self._socket_path.name
        try:
            if tools.server is None:
                # From now on all the unit's out-of-band calls come this way, since they share its launchers.
                users.open_way(self._socket_path.parent, directory, tools.shared)
                command = [*launchers.copy_client(self._client, tools.shared), str(path)]
                tools.server = await self._listen(path, tools)
                folder = tools.shared / launchers.OUT_OF_BAND
                launchers.write(folder, [*command, tools.launcher(launchers.OUT_OF_BAND)], TOOLS)
            os.chown(path, users.uid_of(user) if user else os.geteuid(), -1, follow_symlinks=False)
            files.set_mode(path, 0o600)
            users.store(directory, user)
        except OSError as error:
            raise Refused(f"cannot change the workload user: {error.filename}: {error.strerror}") from None
        if user != tools.user:
            _cut_off(tools)
            tools.user = user

    def _write_launchers(self, tools: _UnitTools, parent: Path, kind: str) -> None:
        launchers.write(parent / kind, [*self._client, str(self._socket_path), tools.launcher(kind)], TOOLS)

    def register(self, hook: HookContext, directory: Path, search_path: str) -> dict[str, str]:
        """Take calls for the hook until it is closed. Returns the variables that its process needs."""
        # The id spells out the hook's relation, so that even a later agent knows the default of a process it left.
        side = own_side(hook)
        origin = (side.id, side.endpoint, hook.remote_unit) if side else ("", "", "")
        context_id = ":".join(map(str, (hook.unit.name, hook.unit.id, hook.attempt.attempt, *origin)))
        self._hooks[context_id] = hook
        hook.on_close.append(functools.partial(self._hooks.pop, context_id, None))
        return {
            "PATH": f"{directory}/{launchers.IN_HOOK}{os.pathsep}{search_path}",
            "CHARMWIRE_TOOLS": f"{self._units[directory].shared}/{launchers.OUT_OF_BAND}",
            "JUJU_CONTEXT_ID": context_id,
            "JUJU_AGENT_SOCKET_ADDRESS": str(self._socket_path),
            "JUJU_AGENT_SOCKET_NETWORK": "unix",
        }

    async def _listen(self, path: Path, tools: _UnitTools | None) -> asyncio.Server:
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with contextlib.chdir(path.parent):  # The whole path may be too long for a socket's address.
            listener.bind(path.name)
        files.set_mode(path, 0o600)
        return await asyncio.start_unix_server(functools.partial(self._accept, tools), sock=listener, backlog=1024)

    def _accept(self, tools: _UnitTools | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = _SocketCaller(reader, writer, self._is_hook_session)
        is_limited = client.uid not in (0, os.geteuid())
        if is_limited and (tools is None or len(tools.callers) >= users.MAX_CALLS):
            client.close()  # It tries again until its time-out.
            return
        call = asyncio.create_task(self._serve(client, tools if is_limited else None), name="tool call")
        if is_limited and tools:
            tools.callers.add(client)
            call.add_done_callback(lambda _: tools.callers.discard(client))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    def _is_hook_session(self, session: int) -> bool:
        return any(hook.pid == session for hook in self._hooks.values())

    async def _serve(self, client: "_SocketCaller", limited_to: _UnitTools | None) -> None:
        # A client that goes away or talks nonsense concerns nobody else.
        with contextlib.closing(client), contextlib.suppress(ConnectionError, EOFError, ValueError):
            await client.begin()
            work, listening = asyncio.create_task(self._run(client, limited_to)), asyncio.create_task(client.listen())
            try:
                await asyncio.wait((work, listening, client.refusal), return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                listening.cancel()
                await asyncio.gather(work, listening, return_exceptions=True)
            if not work.cancelled():
                await client.end(work.result())
            elif client.refusal.done():
                await client.end(await report(client, client.refusal.result()))

    async def _run(self, client: "_SocketCaller", limited_to: _UnitTools | None) -> int:
        launcher, user = client.launcher, ""
        if limited_to:
            launcher, user = limited_to.launcher(launchers.OUT_OF_BAND), limited_to.user
            if launcher != client.launcher or not users.has_uid(user, client.uid):
                return await report(client, _not_allowed(client))
        unit, unit_id, kind = launcher.split(":")
        hook, origin = None, Origin()
        if kind == launchers.IN_HOOK and client.context_id.startswith(f"{unit}:{unit_id}:"):
            hook, origin = self._hooks.get(client.context_id), Origin(*client.context_id.split(":")[3:6])
        actor, log = Actor(unit=unit, unit_id=int(unit_id)), functools.partial(self._log, unit)
        outside = OutOfBand(actor, origin, self._link, self._view, log, user, self._boot_id)
        try:
            return await dispatch(client.argv, client, hook, outside)
        except ConnectionError:
            raise
        except Exception as error:
            # The caller must be told, or it would take the silence for a restart and try again.
            logger.exception("%s failed for %s", client.argv[0], unit)
            problem = f"unexpected {type(error).__name__} in the agent; its log has the details"
            return await report(client, CharmwireError(problem))


def _cut_off(tools: _UnitTools) -> None:
    """End the workload user's open calls, such as a `relation-get --follow`."""
    for client in tools.callers:
        client.refuse(_not_allowed(client))


def _not_allowed(client: "_SocketCaller") -> PermissionDenied:
    return PermissionDenied(f"user {client.uid} may not call this unit's tools; a hook can allow it with unit-allow")


class _SocketCaller:
    """A Caller at the other end of a socket."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_hook_session: Callable[[int], bool]
    ) -> None:
        """`is_hook_session` says whether a session id is that of a running hook."""
        self._reader, self._writer, self._is_hook_session = reader, writer, is_hook_session
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self._pid, self.uid, _ = _CREDENTIALS.unpack(peer)
        self._inputs: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._wait_limit: asyncio.TimerHandle | None = None
        self.refusal: asyncio.Future[CharmwireError] = asyncio.get_running_loop().create_future()
        self.request_id = self.context_id = self.launcher = ""
        self.argv: list[str] = []
        self.bookmark = b""
        self.waited = 0.0

    async def begin(self) -> None:
        fields = (await self._receive(b"Q")).decode(errors="surrogateescape").split("\0")[:-1]
        self.request_id, waited, self.context_id, self.launcher, tool, *arguments = fields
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
        if self._wait_limit:
            self._wait_limit.cancel()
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

    def refuse(self, error: CharmwireError) -> None:
        """End the call with the error, whatever it is doing."""
        if not self.refusal.done():
            self.refusal.set_result(error)

    def limit_wait_in_hook(self, error: CharmwireError) -> None:
        def refuse_in_hook() -> None:
            with contextlib.suppress(OSError):  # The caller has just exited.
                if self._is_hook_session(os.getsid(self._pid)):
                    self.refuse(error)

        self._wait_limit = asyncio.get_running_loop().call_later(WAIT_IN_HOOK_SECONDS, refuse_in_hook)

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
