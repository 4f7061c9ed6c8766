"""One run of a controller, from binding its port to SIGTERM. A failure in any part ends them all."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import signal
import time
from typing import NoReturn

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from charmwire.client import private_files, wire
from charmwire.client.tls import Credentials
from charmwire.v1.records_pb2 import ControllerRun
from charmwire.version import __version__
from charmwire_controller import certificates, migration
from charmwire_controller.api.dispatcher import Dispatcher
from charmwire_controller.core import Core, Host
from charmwire_controller.daemon import garbage, handlers, stores
from charmwire_controller.db.database import Database
from charmwire_controller.providers import registry
from charmwire_controller.workers import metrics
from charmwire_host import builds, processes
from charmwire_host.home import ControllerConfig, ControllerDir

logger = logging.getLogger(__name__)

_SERVER_OPTIONS = (
    *wire.COMMON_OPTIONS,
    # Or two homes that chose one port would share its callers.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 200),
    ("grpc.keepalive_permit_without_calls", 1),
    # Every agent comes back at once after a restart.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
)
# Ending a machine's processes blocks a thread for seconds, and must not hold up starting others.
_THREADS = 64


async def serve(directory: ControllerDir) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(_THREADS))
    running = asyncio.create_task(_run(directory), name="controller")
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, running.cancel)
    with garbage.paced():
        await asyncio.wait([running])
    if not running.cancelled():
        running.result()
    logger.info("stopped")


async def _run(directory: ControllerDir) -> None:
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    config = _bind(server, directory)
    async with stores.opened(directory, config) as store:
        await stores.check_at_start(store, directory)
        registry = prometheus_client.CollectorRegistry()
        this = _this_run(directory, config, metrics.listen(directory, registry))
        database = Database(store, config.prefix, convert=migration.convert)
        core = Core(database, this, directory.secrets_key.read_bytes(), Host(directory, config, store, registry))
        probes = health.aio.HealthServicer()
        services = _add_services(server, core.api, core.serving, probes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(core.run(), name="core")
            tasks.create_task(processes.keep_rotating(directory.output, directory.etcd / "etcd.log"), name="logs")
            await _set_health(probes, services, serving=False)
            await server.start()
            try:
                await core.serving.wait()
                logger.info("charmwire %s serves %s on the %s store", __version__, config.address, config.store)
                await _report_health(database, probes, services)
            finally:
                core.connections.begin_shutdown()
                await server.stop(None)  # Callers retry with their request ids, so there is nothing to drain.


def _bind(server: grpc.aio.Server, directory: ControllerDir) -> ControllerConfig:
    """Take our port, and tell this home's clients and agents if it has moved."""
    config = directory.move_if_port_taken()
    certificates.renew_certificates(directory)
    tls = Credentials.load(directory.server_tls)
    credentials = grpc.ssl_server_credentials([(tls.key, tls.certificate)], tls.ca, require_client_auth=True)
    _listen(server, credentials, directory, config)
    if config.on_machine:
        return config
    home = directory.home
    siblings = [each.config().address for each in home.controllers() if each.exists()]
    addresses = list(dict.fromkeys([config.address, *siblings, *config.other_controllers]))
    for access in (home.client, *(machine.access for machine in home.machines() if machine.exists())):
        access.set_addresses(addresses)
    return config


def _listen(
    server: grpc.aio.Server, credentials: grpc.ServerCredentials, directory: ControllerDir, config: ControllerConfig
) -> None:
    """Listen on our port, and on a socket that containers are given, so that they need no port outside loopback."""
    server.add_secure_port(f"{config.listen}:{config.port}" if config.listen else config.address, credentials)
    if os.geteuid() == 0 and os.path.isdir("/proc/self/fd"):
        # The whole path may be too long for a socket's address. gRPC uses this one again when it stops.
        folder = os.open(private_files.make_private_directory(directory.home.container_sockets), os.O_RDONLY)
        with contextlib.suppress(RuntimeError):  # A file system without sockets cannot hold an overlay either.
            server.add_secure_port(f"unix:/proc/self/fd/{folder}/{config.address}", credentials)


def _add_services(
    server: grpc.aio.Server, api: Dispatcher, started: asyncio.Event, probes: health.aio.HealthServicer
) -> list[str]:
    services = handlers.by_service(api, started)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*each) for each in services.items()])
    health_pb2_grpc.add_HealthServicer_to_server(probes, server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return list(services)


async def _report_health(database: Database, probes: health.aio.HealthServicer, services: list[str]) -> NoReturn:
    reported = None
    while True:
        if (serving := database.available_since is not None) != reported:
            await _set_health(probes, services, serving=(reported := serving))
        await asyncio.sleep(0.5)


async def _set_health(probes: health.aio.HealthServicer, services: list[str], *, serving: bool) -> None:
    answers = health_pb2.HealthCheckResponse
    for service in (health.OVERALL_HEALTH, *services):
        await probes.set(service, answers.SERVING if serving else answers.NOT_SERVING)


def _this_run(directory: ControllerDir, config: ControllerConfig, metrics_address: str) -> ControllerRun:
    return ControllerRun(
        controller=directory.name,
        run=os.urandom(8).hex(),
        address=config.address,
        pid=os.getpid(),
        version=__version__,
        build=builds.running_name(),
        metrics=metrics_address,
        started=time.time(),
        providers=registry.describe(),
    )
