"""The controllers as `ctl show-controller` lists them."""

from typing import Any

from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun
from charmwire.version import JUJU_VERSION
from charmwire_cli.juju import CLOUD
from charmwire_cli.output import timestamp, without_empty
from charmwire_host import processes
from charmwire_host.home import Home


def listing(details: ControllerDetails, home: Home) -> list[dict[str, Any]]:
    members = details.seats or [ControllerMember(name=run.controller, joined=True) for run in details.controllers]
    return [_describe(details, member, home) for member in members]


def juju_details(details: ControllerDetails) -> dict[str, Any]:
    return {
        "uuid": details.uuid,
        "controller-uuid": details.uuid,
        "api-endpoints": [run.address for run in details.controllers if not run.lost],
        "cloud": CLOUD,
        "region": CLOUD,
        "agent-version": JUJU_VERSION,
    }


def status(details: ControllerDetails, member: ControllerMember) -> str:
    run = _run_of(details, member)
    if member.retiring:
        return "leaving"
    if run.lost:
        return "lost"
    return "running" if run.run and member.joined else "joining"


def _run_of(details: ControllerDetails, member: ControllerMember) -> ControllerRun:
    return next((run for run in details.controllers if run.controller == member.name), ControllerRun())


def _describe(details: ControllerDetails, member: ControllerMember, home: Home) -> dict[str, Any]:
    run, state = _run_of(details, member), status(details, member)
    model = next((each.name for each in details.models if each.uuid == member.model), member.model)
    return without_empty(
        {
            "id": member.name,
            "status": state,
            "message": member.problem if state != "running" else "",
            "machine": f"{model}:{member.machine}" if member.machine else "",
            "address": run.address,
            "pid": None if run.lost else run.pid or None,
            "version": run.version,
            "build": run.build,
            "metrics": run.metrics and f"http://{run.metrics}/metrics",
            "started": timestamp(run.started) if run.started else "",
            "runs-machines": (bool(details.seats) and details.keeper == member.name) or None,
            "etcd": _etcd_member(details.store, member, home) if member.store_url else None,
        }
    )


def _etcd_member(store: ControllerDetails.Store, member: ControllerMember, home: Home) -> dict[str, Any]:
    role = "leader" if member.store_url == store.leader or len(store.endpoints) == 1 else "follower"
    return without_empty(
        {
            "endpoint": member.store_url,
            "status": role if member.store_url in store.healthy else "down",
            "pid": None if member.machine else processes.holder(home.controller(member.name).etcd_lock),
        }
    )
