"""Starting a controller's private etcd, and keeping it alive. This imports no gRPC, so that it can run first."""

import concurrent.futures
import contextlib
import dataclasses
import logging
import urllib.parse
from collections.abc import Mapping
from typing import NoReturn

from charmwire.client import tls
from charmwire.errors import CharmwireError, Unavailable
from charmwire_controller.store.private_etcd import PrivateEtcd
from charmwire_host import etcd_versions, files, ports, processes
from charmwire_host.home import USUAL_ETCD_QUOTA, ControllerConfig, ControllerDir

logger = logging.getLogger(__name__)

# Between two questions about the version, doubling from the first to the last.
_VERSION_PAUSES = (0.1, 5.0)


def start_in_background(directory: ControllerDir) -> concurrent.futures.Future[None]:
    """Start or adopt the private etcd, if there is one. Read the settings only afterwards: its ports may move."""
    threads = concurrent.futures.ThreadPoolExecutor(1)
    starting = threads.submit(_start, directory)
    threads.shutdown(wait=False)
    return starting


class OwnMember:
    """A running controller's etcd. Whatever starts or stops it takes its turn here."""

    def __init__(self, directory: ControllerDir) -> None:
        import asyncio

        self._directory = directory
        self._turn = asyncio.Lock()
        self._is_wanted = True

    def settings(self) -> PrivateEtcd:
        return _member(self._directory, self._directory.config())

    def exists(self) -> bool:
        """False before it first joins its cluster, and after its data has been lost."""
        return bool((member := self.settings()).pid()) or member.has_data()

    async def keep_alive(self) -> NoReturn:
        import asyncio

        while True:
            async with asyncio.TaskGroup() as tasks:
                noting = tasks.create_task(self._note_version(), name="etcd version")
                await processes.exited(self._directory.etcd_lock)
                noting.cancel()
            try:
                async with self._turn:
                    if self._is_wanted and not (member := self.settings()).pid():
                        await asyncio.to_thread(_restart, member)
            except (CharmwireError, OSError) as error:
                logger.error("%s", error)
                await asyncio.sleep(2)
            else:
                await asyncio.sleep(0.5)  # So that one that dies at once does not spin.

    async def _note_version(self) -> None:
        """Keep the cluster's version on disk, until it is the member's own and so can rise no further."""
        import asyncio

        pause, longest = _VERSION_PAUSES
        while True:
            with contextlib.suppress(CharmwireError, OSError):
                own, cluster = await asyncio.to_thread(self.settings().versions)
                # A new cluster has version 3.0 until its members have compared theirs.
                if cluster and cluster >= (self._directory.etcd_version() or etcd_versions.OLDEST):
                    self._directory.save_etcd_version(cluster)
                if own and own == cluster:
                    return
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)

    def check_program(self) -> None:
        """Raises Refused if its etcd could not join the cluster."""
        etcd_versions.check(self._directory.config().etcd_program, self._directory.etcd_version())

    async def open_up(self) -> None:
        """Restart the lone member so that others can join: with a cluster's timings, on the controller's address."""
        import asyncio

        async with self._turn:
            await asyncio.to_thread(_open_up, self._directory)

    async def join(self, members: Mapping[str, str]) -> None:
        """Start afresh as the member that etcd has been told to expect. `members` are peer URLs by name."""
        async with self._turn:
            member = self.settings()
            files.remove_tree(member.data_dir)
            named = {member.name if url == member.peer_url else name: url for name, url in members.items()}
            dataclasses.replace(member, joins=named).launch()

    async def stop(self) -> None:
        import asyncio

        async with self._turn:
            self._is_wanted = False
            await asyncio.to_thread(self.settings().stop)


def _start(directory: ControllerDir) -> None:
    config = directory.config()
    if not config.has_private_etcd:
        return
    files.make_private_directory(directory.etcd)
    if directory.recovering.exists():
        _start_alone(directory, config)
        return
    if processes.holder(directory.etcd_lock):
        with contextlib.suppress(Unavailable):  # It may be on its way out.
            _bring_up(_member(directory, config))
            return
    if not processes.holder(directory.etcd_lock) and (moved := _relocated(directory, config)) != config:
        logger.warning("etcd moves to %s, run by %s", moved.etcd_endpoints[0], moved.etcd_program)
        directory.save_config(config := moved)
    _bring_up(member := _member(directory, config))
    if not member.clustered:  # It has no other member to wait for, so the data is now for its version.
        directory.save_etcd_version(member.versions()[0])


def _bring_up(member: PrivateEtcd) -> None:
    if not member.clustered:
        member.start()
    elif member.has_data() and not member.pid():  # Without data, it would found an empty cluster of its own.
        member.launch()


def _restart(member: PrivateEtcd) -> None:
    if member.has_data() or not member.clustered:
        logger.warning("etcd has stopped; starting it again")
        _bring_up(member)


def _start_alone(directory: ControllerDir, config: ControllerConfig) -> None:
    logger.warning("recovering the quorum: etcd drops every member but this one")
    config = dataclasses.replace(config, etcd_program=directory.choose_etcd())
    member = dataclasses.replace(_member(directory, config), alone=True)
    member.stop()
    directory.save_config(dataclasses.replace(config, etcd_endpoints=[member.endpoint], other_controllers=[]))
    member.start()


def _open_up(directory: ControllerDir) -> None:
    config = directory.config()
    member = _member(directory, config)
    directory.choose_etcd()  # Before we stop the one that works.
    processes.stop([member.pid_file], grace=0.2)  # It would wait 2 s for our own watch to end.
    # The certificate first and for both addresses, so that after a crash it suits whichever the settings name.
    _reissue(directory, [tls.STORE_NAME, *dict.fromkeys([member.host, config.host])])
    config = _relocated(
        directory, dataclasses.replace(config, etcd_endpoints=[f"https://{config.host}:{member.client_port}"])
    )
    directory.save_config(config := dataclasses.replace(config, seated=True))
    _member(directory, config).start()


def _reissue(directory: ControllerDir, hosts: list[str]) -> None:
    """With the same key, so that only one file changes."""
    key = tls.load_key(tls.Credentials.load(directory.store_tls).key).public_key()
    certificate = tls.certify(tls.Credentials.load(directory.authority), "store", key, hosts)
    files.write_private(tls.Credentials.paths(directory.store_tls)[1], certificate)


def _relocated(directory: ControllerDir, config: ControllerConfig) -> ControllerConfig:
    """The settings with whatever has been taken or removed since the last start replaced."""
    program = directory.choose_etcd()
    if config.seated:  # The other members know its ports.
        return dataclasses.replace(config, etcd_program=program)
    (host, client), peer = _own_address(config), config.etcd_peer_port
    if not ports.is_free(host, client):
        client = ports.pick(host, avoid=(config.port, peer))
    if not ports.is_free(host, peer):
        peer = ports.pick(host, avoid=(config.port, client))
    endpoints = [f"https://{host}:{client}"]
    return dataclasses.replace(config, etcd_program=program, etcd_endpoints=endpoints, etcd_peer_port=peer)


def _own_address(config: ControllerConfig) -> tuple[str, int]:
    url = urllib.parse.urlsplit(config.etcd_endpoints[0])
    return url.hostname or "", url.port or 0


def _member(directory: ControllerDir, config: ControllerConfig) -> PrivateEtcd:
    ca, certificate, key = tls.Credentials.paths(directory.store_tls)
    host, client_port = _own_address(config)
    return PrivateEtcd(
        data_dir=directory.etcd / "data",
        log_file=directory.etcd / "etcd.log",
        pid_file=directory.etcd_lock,
        client_port=client_port,
        peer_port=config.etcd_peer_port,
        ca_file=ca,
        certificate_file=certificate,
        key_file=key,
        binary=config.etcd_program,
        host=host,
        name=f"charmwire-{directory.name}",
        clustered=config.seated,
        data_version=directory.etcd_version(),
        quota=config.etcd_quota or USUAL_ETCD_QUOTA,
    )
