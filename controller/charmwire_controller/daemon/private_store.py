"""Starting a controller's private etcd, and keeping it alive. This imports no gRPC, so that it can run first."""

import concurrent.futures
import contextlib
import dataclasses
import logging
import os
import shutil
from typing import NoReturn

from charmwire import files, ports, processes
from charmwire.errors import CharmwireError, Refused, Unavailable
from charmwire.home import ControllerConfig, ControllerDir
from charmwire.tls import Credentials
from charmwire_controller.store.private_etcd import PrivateEtcd

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"


def start_in_background(directory: ControllerDir) -> concurrent.futures.Future[None]:
    """Start or adopt the private etcd, if there is one. Read the settings only afterwards: its ports may move."""
    threads = concurrent.futures.ThreadPoolExecutor(1)
    starting = threads.submit(_start, directory)
    threads.shutdown(wait=False)
    return starting


async def keep_alive(directory: ControllerDir, config: ControllerConfig) -> NoReturn:
    import asyncio

    while True:
        await processes.exited(directory.etcd_lock)
        logger.warning("etcd has stopped; starting it again")
        try:
            await asyncio.to_thread(_member(directory, config).start)
        except (CharmwireError, OSError) as error:
            logger.error("%s", error)
            await asyncio.sleep(2)
        else:
            await asyncio.sleep(0.2)  # So that one that dies at once does not spin.


def _start(directory: ControllerDir) -> None:
    config = directory.config()
    if not config.has_private_etcd:
        return
    files.make_private_directory(directory.etcd)
    if processes.holder(directory.etcd_lock):
        with contextlib.suppress(Unavailable):  # It may be on its way out.
            _member(directory, config).start()
            return
    if not processes.holder(directory.etcd_lock) and (moved := _relocated(config)) != config:
        logger.warning("etcd moves to %s, run by %s", moved.etcd_endpoints[0], moved.etcd_program)
        directory.save_config(config := moved)
    _member(directory, config).start()


def _relocated(config: ControllerConfig) -> ControllerConfig:
    """The settings with whatever has been taken or removed since the last start replaced."""
    program = config.etcd_program if os.access(config.etcd_program, os.X_OK) else shutil.which("etcd")
    if not program:
        raise Refused(f"cannot start etcd: {config.etcd_program} is gone and none is on PATH; install it again")
    client, peer = _client_port(config), config.etcd_peer_port
    if not ports.is_free(_HOST, client):
        client = ports.pick(_HOST, avoid=(config.port, peer))
    if not ports.is_free(_HOST, peer):
        peer = ports.pick(_HOST, avoid=(config.port, client))
    endpoints = [f"https://{_HOST}:{client}"]
    return dataclasses.replace(config, etcd_program=program, etcd_endpoints=endpoints, etcd_peer_port=peer)


def _client_port(config: ControllerConfig) -> int:
    return int(config.etcd_endpoints[0].rpartition(":")[2])


def _member(directory: ControllerDir, config: ControllerConfig) -> PrivateEtcd:
    ca, certificate, key = Credentials.paths(directory.store_tls)
    return PrivateEtcd(
        data_dir=directory.etcd / "data",
        log_file=directory.etcd / "etcd.log",
        pid_file=directory.etcd_lock,
        client_port=_client_port(config),
        peer_port=config.etcd_peer_port,
        ca_file=ca,
        certificate_file=certificate,
        key_file=key,
        binary=config.etcd_program,
    )
