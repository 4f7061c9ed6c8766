"""A confined machine's first process, which lives for as long as the machine is on.

Only a process in a Landlock domain can put another there, and only those in it can signal the workloads. So the first
agent forks this one before any hook runs, and it starts every later agent. It keeps running the code that it began
with through upgrades, so its protocol must stay as it is:

    init to caller    a message with the descriptors of the sandbox's namespaces
    caller to init    optionally, JSON of a command and its environment, with three descriptors: the agent's lock,
                      the same file open for writing, and the agent's output
    init to caller    end of file, once the lock names the agent

Its socket is outside the sandbox, and nothing in there can trace it.
"""

import contextlib
import json
import os
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_host import processes
from charmwire_host.confinement import sandbox, views
from charmwire_host.confinement.views import Mount
from charmwire_host.machine_dir import MachineDir

_SOCKET = "init.sock"
_LONGEST_REQUEST = 1 << 17
_PATIENCE = 20.0


def prepare_boot(machine: MachineDir, view: Sequence[Mount]) -> None:
    """Say what a machine that is off will see when its agent next starts."""
    (machine.sandbox / _SOCKET).unlink(missing_ok=True)
    machine.temporary.mkdir(exist_ok=True)
    machine.temporary.chmod(0o1777)
    private_files.write_private(machine.view, views.encode(view))


def wait_for_boot(machine: MachineDir) -> None:
    """Return once the machine's first agent has read its view, or has ended."""
    deadline = time.monotonic() + _PATIENCE
    while not (machine.sandbox / _SOCKET).exists() and processes.holder(machine.lock) and time.monotonic() < deadline:
        time.sleep(0.01)


def boot(machine: MachineDir) -> None:
    """Confine this process, which is to be the machine's agent, and fork its init."""
    view = views.decode(machine.view.read_text())
    lock, running = processes.acquire(machine.init_lock)
    if running:
        raise Refused(f"cannot confine {machine.path} again: it is on already; `ctl start` starts its agent")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, contextlib.ExitStack() as stack:
        stack.callback(os.close, lock)
        (machine.sandbox / _SOCKET).unlink(missing_ok=True)
        with _address(machine.sandbox) as address:
            listener.bind(address)
        listener.listen()
        namespaces = sandbox.enter(view, label=str(machine.path))
        for namespace in namespaces:
            stack.callback(os.close, namespace)
        with open(os.devnull, "r+b") as null:  # Ours is the host's own, which a hook could reach through /proc.
            os.dup2(null.fileno(), 0)
        if (pid := os.fork()) == 0:
            _serve(listener, lock, namespaces)
        os.write(lock, f"{pid}\n".encode())


def start_agent(machine: MachineDir, command: Sequence[str], environment: Mapping[str, str]) -> None:
    """Have init start an agent, unless one is running."""
    # Not writable, or whoever took the agent over could name a process of the host's as the one to stop.
    lock, running = processes.acquire(machine.lock, os.O_RDONLY)
    if running:
        return
    with (
        open(lock, "rb"),
        machine.lock.open("ab") as name,
        processes.open_output(machine.output) as output,
        _connected(machine) as (connection, _),
    ):
        request = json.dumps([command, environment]).encode()
        socket.send_fds(connection, [request], [lock, name.fileno(), output.fileno()])
        connection.recv(1)


def change_view(machine: MachineDir, old: Sequence[Mount], new: Sequence[Mount]) -> None:
    with _connected(machine) as (connection, namespaces):
        connection.close()
        sandbox.change(namespaces, old, new)


@contextlib.contextmanager
def _connected(machine: MachineDir) -> Iterator[tuple[socket.socket, list[int]]]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection, contextlib.ExitStack() as stack:
        connection.settimeout(_PATIENCE)
        with _address(machine.sandbox) as address:
            connection.connect(address)
        _, namespaces, _, _ = socket.recv_fds(connection, 1, 2)
        for namespace in namespaces:
            os.set_inheritable(namespace, False)
            stack.callback(os.close, namespace)
        if not namespaces:
            raise ConnectionResetError("the machine's init has ended")
        yield connection, namespaces


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A name for the socket that fits an address, however long its path is."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{_SOCKET}"
    finally:
        os.close(descriptor)


def _serve(listener: socket.socket, lock: int, namespaces: Sequence[int]) -> NoReturn:
    try:
        os.setsid()
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, listener.fileno(), lock, *namespaces}:
            with contextlib.suppress(OSError):  # The listing's own is closed already.
                os.close(descriptor)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the agents.
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                socket.send_fds(connection, [b"\0"], namespaces)
                request, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_REQUEST, 3)
                try:
                    if request and os.fork() == 0:
                        _become_agent(request, *descriptors)
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
    finally:
        os._exit(1)


def _become_agent(request: bytes, lock: int, name: int, output: int) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.write(name, f"{os.getpid()}\n".encode())
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(name)
        os.close(output)
        os.set_inheritable(lock, True)
        command, environment = json.loads(request)
        os.execve(command[0], command, environment | {processes.LOCK_VARIABLE: str(lock)})
    except OSError as error:
        os.write(2, f"ERROR cannot run the agent: {error}\n".encode())
    finally:
        os._exit(1)
