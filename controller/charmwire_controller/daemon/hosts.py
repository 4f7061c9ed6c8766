"""What every controller does for containers and other hosts, whether or not it runs the providers."""

import asyncio
import contextlib
import logging
import os
from typing import NoReturn

import grpc

from charmwire.client.tls import Credentials
from charmwire.errors import TooLarge, Unavailable
from charmwire_controller import certificates
from charmwire_controller.api import hosts, shells
from charmwire_controller.api.router import Route
from charmwire_controller.core import Core
from charmwire_host import files, interfaces
from charmwire_host.home import ControllerConfig, ControllerDir
from charmwire_host.nspawn import support

logger = logging.getLogger(__name__)

_DAY = 24 * 3600.0
_LOOK_AGAIN = 2.0


def listen(
    server: grpc.aio.Server, credentials: grpc.ServerCredentials, directory: ControllerDir, config: ControllerConfig
) -> None:
    """On our port, and on a socket that containers are given, so that they need no listener outside loopback."""
    server.add_secure_port(f"{config.listen}:{config.port}" if config.listen else config.address, credentials)
    if os.geteuid() == 0 and os.path.isdir("/proc/self/fd"):
        # The whole path may be too long for a socket's address. gRPC uses this one again when it stops.
        folder = os.open(files.make_private_directory(directory.home.container_sockets), os.O_RDONLY)
        with contextlib.suppress(RuntimeError):  # A file system without sockets cannot hold an overlay either.
            server.add_secure_port(f"unix:/proc/self/fd/{folder}/{config.address}", credentials)


def routes(directory: ControllerDir, config: ControllerConfig) -> dict[str, Route]:
    def other_addresses() -> list[str]:
        return [f"{host}:{config.port}" for host in interfaces.own_addresses()] if config.listen else []

    return hosts.routes(Credentials.load(directory.authority), directory.home, other_addresses) | shells.routes()


def renew_certificates(directory: ControllerDir) -> None:
    """They last ten years and are renewed after five, and a process takes the new ones when it next starts."""
    for path in (directory.authority, directory.server_tls, directory.store_tls, directory.home.client.path):
        if certificates.renew_in_place(Credentials.load(directory.authority), path):
            logger.info("renewed the certificate in %s", path)


async def run(core: Core, directory: ControllerDir) -> NoReturn:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_notice_container_support(core), name="container support")
        while True:
            await asyncio.sleep(_DAY)
            try:
                await asyncio.to_thread(renew_certificates, directory)
            except OSError as error:
                logger.warning("cannot renew the certificates today: %s", error)
    raise AssertionError("this runs until it is cancelled")


async def _notice_container_support(core: Core) -> None:
    """Installing the package that an error names should be enough. Nothing makes us root later."""
    while core.this.container_problem and os.geteuid() == 0:
        await asyncio.sleep(_LOOK_AGAIN)
        if (problem := support.problem()) != core.this.container_problem:
            run = type(core.this)()
            run.CopyFrom(core.this)
            run.container_problem = problem
            with contextlib.suppress(Unavailable, TooLarge):
                await core.database.change(lambda change: change.shared.put(run))  # noqa: B023
                core.this = run
