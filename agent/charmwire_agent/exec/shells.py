"""The agent's end of `ctl ssh` and `ctl scp`. A shell is no hook: it has no tools and takes no lock."""

import asyncio
import contextlib
import logging
import os
import pwd
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NoReturn

from charmwire import names
from charmwire.errors import CharmwireError, Refused
from charmwire.v1.hosts_pb2 import ShellInput, ShellOutput
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.records_pb2 import Presence
from charmwire.v1.terminals_pb2 import Window
from charmwire_agent import concerns
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View
from charmwire_agent.exec.pty import PseudoTerminal
from charmwire_agent.runner import groups
from charmwire_agent.runner.proxies import MachineProxies
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_CHUNK = 256 << 10
_BUFFER = 4
# Juju's own account, which scripts name out of habit.
_USUAL_USER = "ubuntu"


class Shells:
    def __init__(
        self, link: Link, view: View, commands: Path, search_path: str, proxies: MachineProxies, *, is_local: bool
    ) -> None:
        """On a local machine, `commands` stands in for the home folder."""
        self._link = link
        self._view = view
        self._commands = commands
        self._search_path = search_path
        self._proxies = proxies
        self._is_local = is_local

    async def run(self) -> NoReturn:
        wake, answered = asyncio.Event(), set[str]()
        with self._view.watching(concerns.MACHINE, wake):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    presence = self._view.state.get(Presence, self._view.machine) or Presence()
                    for offer in presence.shells:
                        if offer.id not in answered:
                            address = "" if offer.run == presence.run else offer.address
                            tasks.create_task(self._answer(offer.id, address), name="shell")
                    answered = {offer.id for offer in presence.shells}
                    await wait_for_event(wake, None)
        raise AssertionError("this runs until it is cancelled")

    async def _answer(self, offer: str, address: str) -> None:
        outputs: asyncio.Queue[ShellOutput | None] = asyncio.Queue(_BUFFER)
        outputs.put_nowait(ShellOutput(offer=offer))

        async def sent() -> AsyncIterator[ShellOutput]:
            while output := await outputs.get():
                yield output

        try:
            async with contextlib.aclosing(self._link.stub(HostsStub).ServeShell(sent(), address=address)) as inputs:
                if first := await anext(inputs, None):
                    await self._serve(first.start, inputs, outputs.put)
        except (CharmwireError, OSError) as error:
            logger.info("a shell has ended: %s", error)
        finally:
            while not outputs.empty():
                outputs.get_nowait()
            outputs.put_nowait(None)  # gRPC goes on reading `sent` after the call has ended.

    async def _serve(
        self, start: ShellInput.Start, inputs: AsyncIterator[ShellInput], send: Callable[[ShellOutput], Awaitable[None]]
    ) -> None:
        terminal = PseudoTerminal(interactive=True) if start.HasField("terminal") else None
        try:
            process = await self._spawn(start, terminal)
        except (Refused, OSError, ValueError) as error:
            if terminal:
                terminal.hang_up()
            await send(ShellOutput(refusal=str(error)))
            async for _ in inputs:  # Until the controller has it.
                pass
            return
        reporting = asyncio.create_task(_report(process, terminal, send))
        feeding = asyncio.create_task(_feed(process, terminal, inputs))
        try:
            await feeding
        finally:
            reporting.cancel()
            if process.returncode is None:
                groups.send(process.pid, signal.SIGHUP)
            if terminal:
                terminal.close() if process.returncode is not None else terminal.hang_up()

    async def _spawn(self, start: ShellInput.Start, terminal: PseudoTerminal | None) -> asyncio.subprocess.Process:
        account = self._account(start.user)
        home = str(self._commands) if self._is_local else account.pw_dir
        shell = account.pw_shell if Path(account.pw_shell).name not in ("", "nologin", "false") else "/bin/sh"
        command = [shell, "-c", start.command] if start.command else [shell, "-l"]
        variables = {
            **dict.fromkeys(("USER", "LOGNAME"), account.pw_name),
            **await self._proxies.prepare(),
            "HOME": home,
            "SHELL": shell,
            "PATH": self._search_path,
            "LANG": "C.UTF-8",
            "CHARMWIRE_TOOLS": str(self._commands),  # Which is how the machine's processes are recognised.
        }
        stream = asyncio.subprocess.DEVNULL if terminal else asyncio.subprocess.PIPE
        options: dict[str, Any] = {"stdin": stream, "stdout": stream, "stderr": stream, "limit": _CHUNK}
        if account.pw_uid != os.geteuid():
            command = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups", *command]
        if terminal:
            terminal.resize(_window(start.terminal))
            command = terminal.wrap(command, ignore_hangup=False)
            variables["TERM"] = start.terminal.kind or "dumb"
        directory = home if os.path.isdir(home) else "/"
        return await asyncio.create_subprocess_exec(
            *command, cwd=directory, env=variables, start_new_session=True, **options
        )

    def _account(self, user: str) -> pwd.struct_passwd:
        try:
            own = pwd.getpwuid(os.geteuid())
        except KeyError:
            own = pwd.struct_passwd((str(os.geteuid()), "", os.geteuid(), os.getegid(), "", "/", "/bin/sh"))
        if user in ("", own.pw_name):
            return own
        may_switch = own.pw_uid == 0 and not self._is_local
        with contextlib.suppress(KeyError):
            if may_switch:
                return pwd.getpwnam(user)
        if user == _USUAL_USER:
            return own
        why = "it has no user" if may_switch else f"it runs everything as {own.pw_name}, and not as"
        raise Refused(f"{why} {names.quote(user)}; leave the user out")


async def _feed(
    process: asyncio.subprocess.Process, terminal: PseudoTerminal | None, inputs: AsyncIterator[ShellInput]
) -> None:
    """Until the controller ends the stream, which it does when it has the exit code or has lost the caller."""
    async for given in inputs:
        if terminal and given.HasField("resize"):
            terminal.resize(_window(given.resize))
        elif terminal:
            await terminal.write(given.stdin or b"\x04")
        elif process.stdin and given.HasField("stdin") and not process.stdin.is_closing():
            with contextlib.suppress(ConnectionError):  # The command need not read it all.
                process.stdin.write(given.stdin) if given.stdin else process.stdin.close()
                await process.stdin.drain()


async def _report(
    process: asyncio.subprocess.Process,
    terminal: PseudoTerminal | None,
    send: Callable[[ShellOutput], Awaitable[None]],
) -> None:
    async def copy(stream: asyncio.StreamReader | None, name: str) -> None:
        while stream and (data := await stream.read(_CHUNK)):
            await send(ShellOutput(stdout=data) if name == "stdout" else ShellOutput(stderr=data))

    if terminal:
        exited = asyncio.ensure_future(process.wait())
        while not exited.done():
            reading = asyncio.ensure_future(terminal.read())
            try:
                await asyncio.wait([exited, reading], return_when=asyncio.FIRST_COMPLETED)
            finally:
                has_read = not reading.cancel()
            if has_read:
                await send(ShellOutput(stdout=reading.result()))
        while data := terminal.read_now():
            await send(ShellOutput(stdout=data))
    else:
        await asyncio.gather(copy(process.stdout, "stdout"), copy(process.stderr, "stderr"))
    code = await process.wait()
    await send(ShellOutput(exit_code=code if code >= 0 else 128 - code))


def _window(terminal: ShellInput.Terminal) -> Window:
    return Window(rows=terminal.rows, columns=terminal.columns)
