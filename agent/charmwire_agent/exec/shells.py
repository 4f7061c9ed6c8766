"""An exec stream with no hook's context: `ctl ssh`, `scp` and `port-forward`. It has no tools and takes no lock."""

import asyncio
import contextlib
import logging
import os
import pwd
import signal
from pathlib import Path
from typing import Any, NoReturn

from charmwire import names
from charmwire.errors import CharmwireError, Refused
from charmwire.v1.records_pb2 import Presence
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, TerminalOutput
from charmwire_agent.connection import wakeups
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View
from charmwire_agent.exec import forwarding, groups
from charmwire_agent.exec.pty import END_OF_FILE, PseudoTerminal
from charmwire_agent.exec.stream import ExecStream, cancel
from charmwire_agent.install import guest
from charmwire_agent.install.proxies import MachineProxies
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_CHUNK = 256 << 10
_BUFFER = 4


class Shells:
    """Runs a shell for each offer in the machine's Presence."""

    def __init__(
        self,
        link: Link,
        view: View,
        commands: Path,
        search_path: str,
        proxies: MachineProxies,
        *,
        is_local: bool,
        is_guest: bool = False,
    ) -> None:
        """On a local machine, `commands` stands in for the home folder. On a guest, the default user is Juju's."""
        self._link = link
        self._view = view
        self._commands = commands
        self._search_path = search_path
        self._proxies = proxies
        self._is_local = is_local
        self._default_user = guest.USER if is_guest else ""

    async def run(self) -> NoReturn:
        wake, answered = asyncio.Event(), set[str]()
        with self._view.watching(wakeups.MACHINE, wake):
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
        stream = ExecStream(self._link, address, TerminalOutput.Started(terminal=offer), buffered_inputs=_BUFFER)
        try:
            async with contextlib.aclosing(stream):
                if (first := await stream.connect()) and first.open.port:
                    shared = self._commands.parent if self._is_local else None
                    await forwarding.forward(stream, first.open.port, self._view.facts.address, shared)
                elif first:
                    await self._serve(first.open, stream)
        except (CharmwireError, OSError) as error:
            logger.info("a shell has ended: %s", error)

    async def _serve(self, request: OpenTerminalRequest, stream: ExecStream) -> None:
        """Returns when the controller ends the stream, once it has the exit status or has lost the client."""
        terminal = PseudoTerminal(interactive=True) if request.term else None
        try:
            process = await self._spawn(request, terminal)
        except (Refused, OSError, ValueError) as error:
            if terminal:
                terminal.hang_up()
            stream.report_exit(TerminalOutput.Exited(problem=str(error), refused=True))
            await stream.receive()
            return
        relaying = asyncio.create_task(_relay(process, terminal, stream))
        try:
            await stream.receive()
        finally:
            await cancel(relaying)
            if process.returncode is None:
                groups.send(process.pid, signal.SIGHUP)
                if terminal:
                    terminal.hang_up()
            elif terminal:
                terminal.close()

    async def _spawn(self, request: OpenTerminalRequest, terminal: PseudoTerminal | None) -> asyncio.subprocess.Process:
        account = self._account(request.user or self._default_user)
        home = str(self._commands) if self._is_local else account.pw_dir
        shell = account.pw_shell if Path(account.pw_shell).name not in ("", "nologin", "false") else "/bin/sh"
        command = [shell, "-c", request.command] if request.command else [shell, "-l"]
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
                terminal.give_to(account.pw_uid)
        if terminal:
            terminal.resize(request.window)
            command = terminal.wrap(command, ignore_hangup=False)
            variables["TERM"] = request.term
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
        if user == guest.USER:  # Which scripts name out of habit.
            return own
        why = "it has no user" if may_switch else f"it runs everything as {own.pw_name}, and not as"
        raise Refused(f"{why} {names.quote(user)}; leave the user out")


async def _relay(process: asyncio.subprocess.Process, terminal: PseudoTerminal | None, stream: ExecStream) -> None:
    """Copy input and output until the process ends, and report that."""
    async with asyncio.TaskGroup() as tasks:
        copying = [tasks.create_task(_copy_input(process, terminal, stream))]
        if terminal:
            copying.append(tasks.create_task(stream.send_from(terminal)))
        else:
            await asyncio.gather(
                _copy_pipe(process.stdout, "data", stream), _copy_pipe(process.stderr, "stderr", stream)
            )
        status = await process.wait()
        for task in copying:
            task.cancel()
    stream.report_exit(TerminalOutput.Exited(status=status if status >= 0 else 128 - status), terminal)


async def _copy_input(process: asyncio.subprocess.Process, terminal: PseudoTerminal | None, stream: ExecStream) -> None:
    while True:
        given = await stream.inputs.get()
        if terminal and given.HasField("window"):
            terminal.resize(given.window)
        elif terminal:
            await terminal.write(END_OF_FILE if given.end_of_input else given.data)
        elif process.stdin and given.end_of_input:
            process.stdin.close()
        elif process.stdin and not process.stdin.is_closing():
            with contextlib.suppress(ConnectionError):  # The command need not read it all.
                process.stdin.write(given.data)
                await process.stdin.drain()


async def _copy_pipe(pipe: asyncio.StreamReader | None, field: str, stream: ExecStream) -> None:
    while pipe and (data := await pipe.read(_CHUNK)):
        await stream.send(TerminalOutput(stderr=data) if field == "stderr" else TerminalOutput(data=data))
