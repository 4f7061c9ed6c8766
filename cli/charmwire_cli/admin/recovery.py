"""Carrying on from one etcd member when most are gone for good."""

from collections.abc import Iterator

from charmwire import names
from charmwire.client.connection import Connection
from charmwire.errors import InvalidInput, NotFound, Refused, TimedOut, Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_cli.admin import growing, running
from charmwire_host.home import ControllerDir, Home

# Longer than an election.
_PATIENCE = 4.0
_ATTEMPT = "cannot recover the quorum"


def choose_survivor(home: Home, name: str | None) -> ControllerDir:
    """Refuses whenever something milder would do."""
    home.require_controller()
    local = [each for each in home.controllers() if each.exists()]
    if unfinished := [each for each in local if each.recovering.exists() and name in (None, each.name)]:
        return unfinished[0]
    if not local:
        raise Refused(f"{_ATTEMPT} from {home.path}: it has no controller of its own; run this where one survives")
    config = local[0].config()
    if config.has_external_etcd:
        raise Refused(f"{_ATTEMPT}: the etcd cluster is not charmwire's; recover it with etcd's own tools")
    if not config.seated:
        raise Refused(f"{_ATTEMPT}: there is only one controller; `ctl start` starts it")
    if _has_quorum(home):
        raise Refused(f"{_ATTEMPT}: it is not lost; `ctl enable-ha --replace N` replaces a controller that is gone")
    intact = [each for each in local if each.has_etcd_data()]
    for each in intact if name is None else ():
        each.choose_etcd()  # With the right etcd, nothing need be lost.
    listed = names.listing(each.name for each in intact)
    if not intact:
        raise Refused(f"{_ATTEMPT}: no etcd data is left in {home.path}; run `ctl bootstrap --restore FILE`")
    if name is None and len(intact) > 1:
        raise InvalidInput(
            f"{_ATTEMPT}: controllers {listed} still have their data, so try `ctl start`; "
            "if that fails, choose the one to keep with --from"
        )
    for each in intact:
        if name in (None, each.name):
            each.choose_etcd()
            return each
    raise NotFound(f"{_ATTEMPT} from controller {names.quote(name or '')}: it has no data here; choose from {listed}")


def losses(survivor: ControllerDir) -> Iterator[str]:
    yield f"every controller but {survivor.name}, with its etcd data; make sure that none of them is running"
    yield f"any change that had not reached controller {survivor.name} when the quorum was lost"


def recover(home: Home, survivor: ControllerDir, timeout: float) -> ControllerDetails:
    """The others' files go last, so that if this fails it can be tried from one of them."""
    others = [each for each in home.controllers() if each.name != survivor.name]
    running.stop_controllers(others)
    for each in others:
        each.recovering.unlink(missing_ok=True)
    survivor.begin_recovery()
    details = running.start_controllers(home, timeout, leave_out=[each.name for each in others])
    growing.remove_unseated(home, details)
    home.client.set_addresses([survivor.config().address])
    return details


def _has_quorum(home: Home) -> bool:
    try:
        with Connection.open(home, patience=_PATIENCE) as connection:
            running.show(connection)
    except (Unavailable, TimedOut):
        return False
    return True
