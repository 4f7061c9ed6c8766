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
    seats = details.seats or [ControllerMember(name=run.controller, joined=True) for run in details.controllers]
    return [_describe(details, seat, home) for seat in seats]


def in_jujus_words(details: ControllerDetails) -> dict[str, Any]:
    return {
        "uuid": details.uuid,
        "controller-uuid": details.uuid,
        "api-endpoints": [run.address for run in details.controllers if not run.lost],
        "cloud": CLOUD,
        "region": CLOUD,
        "agent-version": JUJU_VERSION,
    }


def status(details: ControllerDetails, seat: ControllerMember) -> str:
    run = _run_of(details, seat)
    if seat.retiring:
        return "leaving"
    if run.lost:
        return "lost"
    return "running" if run.run and seat.joined else "joining"


def _run_of(details: ControllerDetails, seat: ControllerMember) -> ControllerRun:
    return next((run for run in details.controllers if run.controller == seat.name), ControllerRun())


def _describe(details: ControllerDetails, seat: ControllerMember, home: Home) -> dict[str, Any]:
    run, state = _run_of(details, seat), status(details, seat)
    model = next((each.name for each in details.models if each.uuid == seat.model), seat.model)
    return without_empty(
        {
            "id": seat.name,
            "status": state,
            "message": seat.problem if state != "running" else "",
            "machine": f"{model}:{seat.machine}" if seat.machine else "",
            "address": run.address,
            "pid": None if run.lost else run.pid or None,
            "version": run.version,
            "build": run.build,
            "metrics": run.metrics and f"http://{run.metrics}/metrics",
            "started": timestamp(run.started) if run.started else "",
            "runs-machines": (bool(details.seats) and details.keeper == seat.name) or None,
            "etcd": _member(details.store, seat, home) if seat.store_url else None,
        }
    )


def _member(store: ControllerDetails.Store, seat: ControllerMember, home: Home) -> dict[str, Any]:
    role = "leader" if seat.store_url == store.leader or len(store.endpoints) == 1 else "follower"
    return without_empty(
        {
            "endpoint": seat.store_url,
            "status": role if seat.store_url in store.healthy else "down",
            "pid": None if seat.machine else processes.holder(home.controller(seat.name).etcd_lock),
        }
    )
