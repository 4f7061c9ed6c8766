"""The machine's end of `ctl port-forward`: one TCP connection to a port of this machine, on an exec stream."""

import asyncio
import contextlib
import errno
import ipaddress
import os
from pathlib import Path

import psutil

from charmwire.errors import Refused
from charmwire.v1.terminals_pb2 import TerminalOutput
from charmwire_agent.exec.stream import ExecStream, cancel
from charmwire_host.workloads import Workloads

_CHUNK = 256 << 10
_TIME_TO_CONNECT = 10.0
_LOOPBACK = ("127.0.0.1", "::1")


async def forward(stream: ExecStream, port: int, address: str, shared: Path | None) -> None:
    """Returns when the controller ends the stream. `shared` is the machine's folder, if it has the host's network."""
    try:
        hosts = await asyncio.to_thread(_own_listeners, port, address, shared) if shared else [address, *_LOOPBACK]
        reader, writer = await _connect(hosts, port)
    except Refused as error:
        stream.report_exit(TerminalOutput.Exited(problem=str(error), refused=True))
        await stream.receive()
        return
    copying = [asyncio.create_task(_copy_input(stream, writer)), asyncio.create_task(_copy_output(reader, stream))]
    try:
        await stream.receive()
    finally:
        writer.transport.abort()
        await cancel(*copying)


def _own_listeners(port: int, address: str, machine: Path) -> list[str]:
    """Where the machine's own processes listen on the port. The host's services may answer at its address too."""
    listeners = [
        (ipaddress.ip_address(each.laddr.ip), each.pid)
        for each in psutil.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
    ]
    if address not in _LOOPBACK and any(str(host) == address for host, _ in listeners):
        return [address]
    own = Workloads(machine, ancestors=[os.getpid()]).find() if listeners else []
    return [
        str(host) if not host.is_unspecified else address if host.version == 4 else "::1"
        for host, pid in listeners
        if pid in own
    ]


async def _connect(hosts: list[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    problem = "nothing of the machine's listens there"
    for host in hosts:
        try:
            return await asyncio.wait_for(asyncio.open_connection(host, port, limit=_CHUNK), _TIME_TO_CONNECT)
        except OSError as error:
            if error.errno not in (errno.ECONNREFUSED, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                problem = os.strerror(error.errno) if error.errno else "it does not answer"
    raise Refused(problem)


async def _copy_input(stream: ExecStream, writer: asyncio.StreamWriter) -> None:
    while True:
        given = await stream.inputs.get()
        with contextlib.suppress(OSError, RuntimeError):  # The server need not read it all.
            if given.end_of_input:
                writer.write_eof()
            elif not writer.is_closing():
                writer.write(given.data)
                await writer.drain()


async def _copy_output(reader: asyncio.StreamReader, stream: ExecStream) -> None:
    status = 0
    try:
        while data := await reader.read(_CHUNK):
            await stream.send(TerminalOutput(data=data))
    except OSError:
        status = 1
    stream.report_exit(TerminalOutput.Exited(status=status))
