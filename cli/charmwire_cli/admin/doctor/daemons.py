"""The checks of the controllers' and the agents' processes."""

import dataclasses
import time
from collections.abc import Iterator

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

from charmwire import names
from charmwire.client import wire
from charmwire.errors import Unauthenticated
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_cli import terminal
from charmwire_cli.admin.doctor.findings import Finding, ok, problem, warning
from charmwire_host import processes
from charmwire_host.home import ControllerDir, Home

_TIMEOUT = 3.0


@dataclasses.dataclass(frozen=True)
class Answer:
    # Why it does not serve us, if it does not.
    trouble: str = ""
    knows_us: bool = True
    details: ControllerDetails | None = None
    # How far its clock is from ours at the least, given how long the call took.
    skew: float | None = None


def ask(home: Home, address: str) -> Answer:
    credentials = wire.channel_credentials(home.client.credentials())
    with grpc.secure_channel(address, credentials, wire.CHANNEL_OPTIONS) as channel:
        try:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT)
            if health.status != health_pb2.HealthCheckResponse.SERVING:
                return Answer("it cannot use its store")
            before = time.time()
            details = ControllersStub(channel).Show(ShowControllerRequest(), timeout=_TIMEOUT)
        except grpc.RpcError as failure:
            error = wire.error_of(failure, address)
            return Answer(str(error).rpartition(f"{address}: ")[2], not isinstance(error, Unauthenticated))
    return Answer(
        details=details, skew=max(before - details.now, details.now - time.time(), 0) if details.now else None
    )


def controller(address: str, directory: ControllerDir | None, answer: Answer) -> Finding:
    """`directory` is None for one on another host."""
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
        said = processes.last_words(directory.output)
        return problem(
            "controller", f"{name} is not running" + f"; it once said: {said}" * bool(said), "run `ctl start`", log
        )
    text = f"{name} runs (process {pid}) but does not serve: {answer.trouble}"
    return problem("controller", text, "run `ctl stop` and `ctl start`", log)


def agents(home: Home, details: ControllerDetails | None) -> Iterator[Finding]:
    """With no controller to ask, only the local processes can be seen."""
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
        text = f"machine {agent.model}:{agent.machine} is not connected" + f": {agent.problem}" * bool(agent.problem)
        remedy = f"see `ctl why -m {agent.model} {agent.machine}`"
        yield problem("agents", text, remedy, local.log if local.exists() else None)
    runs = {run.build for run in details.controllers if not run.lost}
    if behind := [f"{each.model}:{each.machine}" for each in details.agents if each.pid and each.build not in runs]:
        yield warning(
            "agents", f"another build than the controller's runs on {names.listing(behind)}", "run `ctl upgrade`"
        )
    if not lost:
        yield ok("agents", f"{terminal.count(len(details.agents), 'agent')} connected")
