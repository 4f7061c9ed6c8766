"""High availability: grow to three controllers, and recover from one when the quorum is lost for good.

The wanted members are stored first, so that running enable-ha again finishes what was cut short.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence

from charmwire import names
from charmwire.client.connection import Connection
from charmwire.errors import InvalidInput, NotFound, Refused, TimedOut, Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails, EnableHaRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_cli import advice, terminal
from charmwire_cli.admin import lifecycle, systemd
from charmwire_cli.admin.lifecycle import local_controllers
from charmwire_cli.render.controller_views import status
from charmwire_cli.session import Session
from charmwire_host import join_secrets, processes
from charmwire_host.home import ControllerDir, Home

_POLL = 0.1
# A problem that is on record may be from before its cause was put right, and the agent tries again this soon.
_PROBLEM_GRACE = 5.0
# Longer than an election.
_QUORUM_WAIT = 4.0
_CANNOT_RECOVER = "cannot recover the quorum"


def enable_ha(session: Session, machines: Sequence[str], replace: Sequence[str], timeout: float) -> ControllerDetails:
    home, began = session.home, time.monotonic()
    at_home = bool(local_controllers(home))
    if not all(processes.holder(each.lock) or each.name in replace for each in local_controllers(home)):
        lifecycle.start_controllers(home, timeout, leave_out=replace)
    request = EnableHaRequest(
        machines=machines, machines_model=session.model if machines else "", replace=replace, at_home=at_home
    )
    if at_home:
        request.replace.extend(_vanished(home, lifecycle.show(session.connection)))
        _check_etcd(home, lifecycle.show(session.connection), request)
    reply = session.stub(ControllersStub).EnableHa(request)
    for member in reply.retiring:
        terminal.note(f"Removing controller {member.name}")
    for member in reply.added:
        terminal.note(
            f"Adding controller {member.name} {f'on machine {member.machine}' if member.machine else 'on this host'}"
        )
    while True:
        details = lifecycle.show(session.connection)
        if at_home and _reconcile_home(home, details):
            lifecycle.start_controllers(home, timeout, leave_out=replace)
        waited, waiting = time.monotonic() - began, list(_unfinished(details))
        if not waiting:
            return details
        for member in details.seats if waited > _PROBLEM_GRACE else ():
            if member.problem and not member.retiring and status(details, member) != "running":
                raise Refused(
                    f"cannot start controller {member.name} on machine {member.machine}: {member.problem}; "
                    f"then run this again, or choose another machine with --replace {member.name}"
                )
        if waited > timeout:
            raise TimedOut(
                f"not ready after {timeout:g}s: {'; '.join([*waiting, *_etcd_errors(home)])}; "
                "run this again to go on waiting, or give --replace N for a controller that is gone for good"
            )
        time.sleep(_POLL)


def _delete_removed_members(home: Home, details: ControllerDetails) -> None:
    """End and delete the home's controllers that the others have given up."""
    members = {member.name for member in details.seats}
    for directory in home.controllers():
        if members and directory.name not in members:
            systemd.remove(directory)
            directory.take_down()


def _check_etcd(home: Home, details: ControllerDetails, request: EnableHaRequest) -> None:
    """Refuse before anything changes if a member is to start in the home, and no etcd here can run it."""
    source = _source(home)
    staying = [member for member in details.seats if not member.retiring and member.name not in request.replace]
    # The first member restarts when it gets its member.
    starts_one = not details.seats or (len(staying) < 3 and not request.machines)
    if starts_one and source.config().has_private_etcd:
        source.choose_etcd()


def _source(home: Home) -> ControllerDir:
    """The controller that new ones in the home are made from."""
    return max(local_controllers(home), key=lambda each: bool(processes.holder(each.lock)))


def _etcd_errors(home: Home) -> Iterator[str]:
    """The errors with which the logs of the home's etcd members end."""
    for directory in local_controllers(home):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry = json.loads(processes.last_line(log := directory.etcd / "etcd.log"))
            yield f"{log} ends with {names.quote(entry['msg'])}: {names.printable(entry['error'])}"


def _vanished(home: Home, details: ControllerDetails) -> list[str]:
    """The home's controllers whose files are gone, and which so can only be replaced."""
    registered = {run.controller for run in details.controllers}
    return [
        member.name
        for member in details.seats
        if not member.machine and member.name in registered and not home.controller(member.name).exists()
    ]


def _reconcile_home(home: Home, details: ControllerDetails) -> bool:
    """Make the home's folders match the members. Returns whether there is a new controller to start."""
    wanted = [home.controller(member.name) for member in details.seats if not member.machine and not member.retiring]
    if missing := [each for each in wanted if not each.exists()]:
        # The first controller's endpoint is final only once it has joined.
        if not any(member.joined for member in details.seats):
            return False
        source = _source(home)
        secrets, config = join_secrets.pack(source), source.config()
        for directory in missing:
            join_secrets.install(secrets, directory, config.host, sibling=config)
    _delete_removed_members(home, details)
    return bool(missing)


def _unfinished(details: ControllerDetails) -> Iterator[str]:
    for member in details.seats:
        if (state := status(details, member)) != "running":
            yield f"controller {member.name} is {state}"
        elif member.store_url and member.store_url not in details.store.healthy:
            yield f"the etcd member of controller {member.name} does not serve"


def choose_survivor(home: Home, name: str | None) -> ControllerDir:
    """The local controller to recover the quorum from. Refuses whenever something milder would do."""
    home.require_controller()
    local = local_controllers(home)
    if unfinished := [each for each in local if each.recovering.exists() and name in (None, each.name)]:
        return unfinished[0]
    if not local:
        raise Refused(
            f"{_CANNOT_RECOVER} from {home.path}: it has no controller of its own; run this where one survives"
        )
    config = local[0].config()
    if config.has_external_etcd:
        raise Refused(f"{_CANNOT_RECOVER}: the etcd cluster is not charmwire's; recover it with etcd's own tools")
    if not config.seated:
        raise Refused(f"{_CANNOT_RECOVER}: there is only one controller; `ctl start` starts it")
    if _has_quorum(home):
        raise Refused(
            f"{_CANNOT_RECOVER}: it is not lost; `ctl enable-ha --replace N` replaces a controller that is gone"
        )
    intact = [each for each in local if each.has_etcd_data()]
    for each in intact if name is None else ():
        each.choose_etcd()  # With the right etcd, nothing need be lost.
    listed = names.listing(each.name for each in intact)
    if not intact:
        raise Refused(f"{_CANNOT_RECOVER}: no etcd data is left in {home.path}; run `ctl bootstrap --restore FILE`")
    if name is None and len(intact) > 1:
        raise InvalidInput(
            f"{_CANNOT_RECOVER}: controllers {listed} still have their data, so try `ctl start`; "
            "if that fails, choose the one to keep with --from"
        )
    for each in intact:
        if name in (None, each.name):
            each.choose_etcd()
            return each
    raise NotFound(
        f"{_CANNOT_RECOVER} from controller {names.quote(name or '')}: it has no data here; choose from {listed}"
    )


def recovery_losses(survivor: ControllerDir) -> Iterator[str]:
    yield f"every controller but {survivor.name}, with its etcd data; make sure that none of them is running"
    yield f"any change that had not reached controller {survivor.name} when the quorum was lost"


def recover_quorum(home: Home, survivor: ControllerDir, timeout: float) -> ControllerDetails:
    """Restart the survivor as a cluster of one. The others' files go last, so a failure can be retried from those."""
    others = [each for each in home.controllers() if each.name != survivor.name]
    lifecycle.stop_controllers(others)
    for each in others:
        each.recovering.unlink(missing_ok=True)
    survivor.begin_recovery()
    details = lifecycle.start_controllers(home, timeout, leave_out=[each.name for each in others])
    _delete_removed_members(home, details)
    home.client.set_addresses([survivor.config().address])
    return details


def _has_quorum(home: Home) -> bool:
    try:
        with advice.attach(Connection.open(home, patience=_QUORUM_WAIT)) as connection:
            lifecycle.show(connection)
    except (Unavailable, TimedOut):
        return False
    return True
