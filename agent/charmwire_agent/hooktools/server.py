"""The socket that a machine's tools call, and which hook, if any, each call belongs to."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor
from charmwire_agent.connection.link import Link
from charmwire_agent.hooktools import foreground, launchers
from charmwire_agent.hooktools.bags import Relations
from charmwire_agent.hooktools.context import HookContext
from charmwire_agent.hooktools.dispatch import dispatch, report
from charmwire_agent.hooktools.registry import TOOLS
from charmwire_agent.hooktools.tool import Origin, OutOfBand
from charmwire_agent.hooktools.wire import Conversation
from charmwire_host import files

logger = logging.getLogger(__name__)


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
