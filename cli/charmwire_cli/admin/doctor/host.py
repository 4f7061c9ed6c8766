"""The checks of this host: disk, clock, certificates, build, and the controllers' and agents' processes."""

import contextlib
import dataclasses
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from grpc_health.v1 import health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

from charmwire import durations, names
from charmwire.client import compatibility, tls, wire
from charmwire.errors import CharmwireError, Unauthenticated
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire.v1.operator_pb2 import ListModelsRequest, ModelSummary
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.version import __version__
from charmwire_cli import terminal
from charmwire_cli.admin.doctor.findings import Finding, ok, problem, warning
from charmwire_cli.output import timestamp
from charmwire_host import builds, files, processes
from charmwire_host.home import ControllerDir, Home
from charmwire_host.nspawn import containers

_MIB = 1 << 20
# etcd sets its log aside 64 MiB at a time, and needs as much again as its data to defragment.
_LOW_DISK = 512 * _MIB
_EXPIRING = 14 * 24 * 3600
# Leadership and deadlines go by the controllers' clocks, with margins of a few seconds.
_MAX_SKEW = 2.0
_SET_CLOCK = "set the clock and keep it synchronised, as with `timedatectl set-ntp true`"
# The first count of a large controller's units takes a while.
_MODELS_TIMEOUT = 20.0
_TIMEOUT = 3.0


def disk(home: Home) -> Iterator[Finding]:
    places = [home.path, *(each.path for each in home.controllers()), home.machines_root, home.storage_root]
    disks = {path.stat().st_dev: path for path in reversed(places) if path.exists()}
    for path in sorted(disks.values()):
        free = shutil.disk_usage(path).free
        text = f"{free // _MIB:,} MiB are free for {path}"
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            yield problem("disk", f"the disk of {path} is read-only", "repair it and mount it again, then `ctl start`")
        elif files.is_disk_full(path):
            yield problem("disk", f"the disk of {path} is full", "free some space there, then run `ctl start`")
        elif free < _LOW_DISK:
            yield warning("disk", f"only {text}", "free some space there")
        else:
            yield ok("disk", text)


def clock(home: Home, now: float, skew: float | None) -> Iterator[Finding]:
    """The finding about the clock. `skew` is the least that a controller's differs from ours, if one answers."""
    written = [path for each in home.controllers() for path in (each.log, each.lock) if path.exists()]
    latest = max((path.stat().st_mtime for path in written), default=0.0)
    if latest > now + 60:
        yield problem("clock", f"it says {timestamp(now)}, but the controller ran at {timestamp(latest)}", _SET_CLOCK)
    elif skew is not None and skew > _MAX_SKEW:
        yield problem("clock", f"it differs from the controller's by {durations.describe(round(skew))}", _SET_CLOCK)
    elif len(home.client.addresses()) > len(home.controllers()) and _is_synchronised() is False:
        yield warning("clock", "it is not synchronised, and there are controllers on other hosts", _SET_CLOCK)
    else:
        yield ok("clock", timestamp(now) + ("" if skew is None else ", and the controller agrees"))


def _is_synchronised() -> bool | None:
    command = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return {b"yes": True, b"no": False}.get(subprocess.run(command, capture_output=True, timeout=2).stdout.strip())
    return None


def certificates(home: Home, now: float) -> Iterator[Finding]:
    restore = "put the files back, or run `ctl stop` and `ctl bootstrap --restore FILE`, which issues new ones"
    register = "ask for a new token, and run `ctl unregister` and `ctl register TOKEN`"
    holders = {home.client.path: restore if home.controllers() else register}
    for each in home.controllers():
        holders |= dict.fromkeys((each.authority, each.server_tls), restore)
        if tls.Credentials.paths(each.store_tls)[1].exists():
            holders[each.store_tls] = restore if each.config().has_private_etcd else "replace them with etcd's present"
    for machine in home.machines():
        if machine.exists():
            model, number = machine.path.parts[-2:]
            holders[machine.access.path] = f"replace the machine: `ctl remove-machine -m {model} --force {number}`"
    ends, troubled = [], False
    for directory, remedy in holders.items():
        try:
            start, end = _validity(directory)
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
            reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else "they are damaged"
            finding = problem("certificates", f"cannot use those in {directory}: {reason}", remedy)
        else:
            ends.append(end)
            if now < start:
                finding = problem("certificates", f"{directory} is valid only from {timestamp(start)}", _SET_CLOCK)
            elif end <= now:
                finding = problem("certificates", f"{directory} expired at {timestamp(end)}", remedy)
            elif end - now < min(_EXPIRING, (end - start) / 4):
                finding = warning("certificates", f"{directory} expires at {timestamp(end)}", "`ctl start` renews it")
            else:
                continue
        troubled = True
        yield finding
    if not troubled:
        yield ok(
            "certificates", f"{terminal.count(len(ends), 'certificate')}; the first to expire: {timestamp(min(ends))}"
        )


def _validity(directory: Path) -> tuple[float, float]:
    _, certificate_file, key_file = tls.Credentials.paths(directory)
    certificate = x509.load_pem_x509_certificate(files.read_untrusted(certificate_file))
    if (
        serialization.load_pem_private_key(files.read_untrusted(key_file), None).public_key()
        != certificate.public_key()
    ):
        raise ValueError("the key is another certificate's")
    return certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()


def build(home: Home) -> Iterator[Finding]:
    if (chosen := builds.chosen(home)) is None:
        return
    try:
        version = chosen.manifest().version
    except CharmwireError as error:
        yield problem("build", str(error), f"remove {home.builds_root}, and run `ctl start`")
        return
    if not chosen.interpreter.exists():
        yield problem("build", f"the Python of {chosen.name} is gone", "run `ctl upgrade --no-backup`")
    elif version == __version__:
        yield ok("build", chosen.name)
    else:
        is_older = compatibility.release(version) <= compatibility.release(__version__)
        remedy = "run `ctl upgrade`" if is_older else f"install charmwire {version}"
        yield warning("build", f"the daemons run {chosen.name}, and this ctl is {__version__}", remedy)


def privileged_containers(home: Home) -> Iterator[Finding]:
    if found := [each.hostname for each in containers.all_of(home) if each.is_privileged()]:
        yield warning(
            "containers",
            f"root is the host's root in containers that an older charmwire booted: {names.listing(found)}",
            "run `ctl stop --workloads` and `ctl start` to boot them with a user namespace",
        )


@dataclasses.dataclass(frozen=True)
class Probe:
    """What a call to one controller showed."""

    # Why it does not serve us, if it does not.
    trouble: str = ""
    knows_us: bool = True
    details: ControllerDetails | None = None
    # How far its clock is from ours at the least, given how long the call took.
    skew: float | None = None


def probe_controller(home: Home, address: str) -> Probe:
    credentials = wire.channel_credentials(home.client.credentials())
    with grpc.secure_channel(address, credentials, wire.CHANNEL_OPTIONS) as channel:
        try:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT)
            if health.status != health_pb2.HealthCheckResponse.SERVING:
                return Probe("it cannot use its store")
            before = time.time()
            details = ControllersStub(channel).Show(ShowControllerRequest(), timeout=_TIMEOUT)
        except grpc.RpcError as failure:
            error = wire.error_of(failure, address)
            return Probe(str(error).rpartition(f"{address}: ")[2], not isinstance(error, Unauthenticated))
    return Probe(details=details, skew=max(before - details.now, details.now - time.time(), 0) if details.now else None)


def controller(address: str, directory: ControllerDir | None, answer: Probe) -> Finding:
    """The finding about one controller. `directory` is None for one on another host."""
    pid = directory and processes.holder(directory.lock)
    name = f"{directory.name} at {address}" if directory else address
    log = directory.log if directory else None
    if not answer.trouble:
        return ok("controller", f"{name} is serving" + (f" (process {pid})" if pid else ""))
    if not answer.knows_us:
        remedy = "ask for a token, and run `ctl unregister` and `ctl register TOKEN`"
        return problem("controller", f"{name} does not know this home's user", remedy)
    if directory is None:
        return problem("controller", f"{name} does not serve: {answer.trouble}", "look at its host")
    if directory.restoring.exists():
        return problem("controller", f"the restore of {name} was interrupted", "run `ctl bootstrap --restore FILE`")
    if not pid:
        said = processes.last_line(directory.output)
        text = f"{name} is not running; it once said: {said}" if said else f"{name} is not running"
        return problem("controller", text, "run `ctl start`", log)
    text = f"{name} runs (process {pid}) but does not serve: {answer.trouble}"
    return problem("controller", text, "run `ctl stop` and `ctl start`", log)


def agents(home: Home, details: ControllerDetails | None) -> Iterator[Finding]:
    """The findings about the agents. With no controller to ask, only the local processes can be seen."""
    if details is None:
        machines = [each for each in home.machines() if each.exists()]
        if stopped := [each for each in machines if not processes.holder(each.lock)]:
            text = f"{len(stopped)} of {terminal.count(len(machines), 'local agent')} not running"
            yield problem("agents", text, "run `ctl start`", stopped[0].log)
        elif machines:
            yield ok("agents", f"{terminal.count(len(machines), 'local agent')} running")
        return
    lost = [each for each in details.agents if not each.pid]
    for agent in lost:
        local = home.machine(agent.model_uuid, agent.machine)
        text = f"machine {agent.model}:{agent.machine} is not connected"
        if agent.problem:
            text += f": {agent.problem}"
        remedy = f"see `ctl why -m {agent.model} {agent.machine}`"
        yield problem("agents", text, remedy, local.log if local.exists() else None)
    runs = {run.build for run in details.controllers if not run.lost}
    if behind := [f"{each.model}:{each.machine}" for each in details.agents if each.pid and each.build not in runs]:
        yield warning(
            "agents", f"another build than the controller's runs on {names.listing(behind)}", "run `ctl upgrade`"
        )
    if not lost:
        yield ok("agents", f"{terminal.count(len(details.agents), 'agent')} connected")


def list_models(home: Home, address: str) -> Sequence[ModelSummary]:
    credentials = wire.channel_credentials(home.client.credentials())
    with grpc.secure_channel(address, credentials, wire.CHANNEL_OPTIONS) as channel:
        try:
            return ModelsStub(channel).List(ListModelsRequest(), timeout=_MODELS_TIMEOUT).models
        except grpc.RpcError as failure:
            raise wire.error_of(failure, address) from None


def units(models: Sequence[ModelSummary]) -> Iterator[Finding]:
    """A failed hook is its charm's trouble and not the controller's, so it is a warning."""
    failing = [each for each in models if each.health.units_in_error]
    for summary in failing:
        model, named = summary.model.name, summary.health.units_in_error
        count = summary.health.units["error"]
        more = f" and {count - len(named)} more" if count > len(named) else ""
        text = f"model {model} has {terminal.count(count, 'unit')} in error: {', '.join(named)}{more}"
        yield warning("units", text, f"see `ctl why -m {model} {named[0]}`")
    if not failing and (total := sum(each.units for each in models)):
        yield ok("units", f"{terminal.count(total, 'unit')}, none in error")
