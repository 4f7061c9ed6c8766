"""Growing to three controllers. The wish is stored first, so that running this again finishes what was cut short."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence

from charmwire import names
from charmwire.errors import Refused, TimedOut
from charmwire.v1.controller_pb2 import ControllerDetails, EnableHaRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_cli import terminal
from charmwire_cli.admin import running, service
from charmwire_cli.render.controller_views import status
from charmwire_cli.session import Session
from charmwire_host import controller_kits, processes
from charmwire_host.home import ControllerDir, Home

_POLL = 0.1
# A problem that is on record may be from before its cause was put right, and the agent tries again this soon.
_PROBLEM_GRACE = 5.0


def enable_ha(session: Session, machines: Sequence[str], replace: Sequence[str], timeout: float) -> ControllerDetails:
    home, began = session.home, time.monotonic()
    at_home = bool(_local(home))
    if not all(processes.holder(each.lock) or each.name in replace for each in _local(home)):
        running.start_controllers(home, timeout, leave_out=replace)
    request = EnableHaRequest(
        machines=machines, machines_model=session.model if machines else "", replace=replace, at_home=at_home
    )
    if at_home:
        request.replace.extend(_vanished(home, running.show(session.connection)))
        _check_etcd(home, running.show(session.connection), request)
    reply = session.stub(ControllersStub).EnableHa(request)
    for seat in reply.retiring:
        terminal.note(f"Removing controller {seat.name}")
    for seat in reply.added:
        terminal.note(
            f"Adding controller {seat.name} {f'on machine {seat.machine}' if seat.machine else 'on this host'}"
        )
    while True:
        details = running.show(session.connection)
        if at_home and _tend_home(home, details):
            running.start_controllers(home, timeout, leave_out=replace)
        waited, waiting = time.monotonic() - began, list(_unfinished(details))
        if not waiting:
            return details
        for seat in details.seats if waited > _PROBLEM_GRACE else ():
            if seat.problem and not seat.retiring and status(details, seat) != "running":
                raise Refused(
                    f"cannot start controller {seat.name} on machine {seat.machine}: {seat.problem}; "
                    f"then run this again, or choose another machine with --replace {seat.name}"
                )
        if waited > timeout:
            raise TimedOut(
                f"not ready after {timeout:g}s: {'; '.join([*waiting, *_etcd_errors(home)])}; "
                "run this again to go on waiting, or give --replace N for a controller that is gone for good"
            )
        time.sleep(_POLL)


def remove_unseated(home: Home, details: ControllerDetails) -> None:
    """End and delete the home's controllers that the others have given up."""
    seated = {seat.name for seat in details.seats}
    for directory in home.controllers():
        if seated and directory.name not in seated:
            service.remove(directory)
            directory.take_down()


def _local(home: Home) -> list[ControllerDir]:
    return [each for each in home.controllers() if each.exists()]


def _check_etcd(home: Home, details: ControllerDetails, request: EnableHaRequest) -> None:
    """Refuse before anything changes if a member is to start in the home, and no etcd here can run it."""
    source = _source(home)
    staying = [seat for seat in details.seats if not seat.retiring and seat.name not in request.replace]
    # The first member restarts when it gets its seat.
    starts_one = not details.seats or (len(staying) < 3 and not request.machines)
    if starts_one and source.config().has_private_etcd:
        source.choose_etcd()


def _source(home: Home) -> ControllerDir:
    """The controller that new ones in the home are made from."""
    return max(_local(home), key=lambda each: bool(processes.holder(each.lock)))


def _etcd_errors(home: Home) -> Iterator[str]:
    """The errors with which the logs of the home's etcd members end."""
    for directory in _local(home):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry = json.loads(processes.last_words(log := directory.etcd / "etcd.log"))
            yield f"{log} ends with {names.quote(entry['msg'])}: {names.printable(entry['error'])}"


def _vanished(home: Home, details: ControllerDetails) -> list[str]:
    """The home's controllers whose files are gone, and which so can only be replaced."""
    registered = {run.controller for run in details.controllers}
    return [
        seat.name
        for seat in details.seats
        if not seat.machine and seat.name in registered and not home.controller(seat.name).exists()
    ]


def _tend_home(home: Home, details: ControllerDetails) -> bool:
    """Make the home's folders match the seats. Returns whether there is a new controller to start."""
    wanted = [home.controller(seat.name) for seat in details.seats if not seat.machine and not seat.retiring]
    if missing := [each for each in wanted if not each.exists()]:
        # The first controller's endpoint is final only once it has joined.
        if not any(seat.joined for seat in details.seats):
            return False
        source = _source(home)
        kit, config = controller_kits.pack(source), source.config()
        for directory in missing:
            controller_kits.install(kit, directory, config.host, sibling=config)
    remove_unseated(home, details)
    return bool(missing)


def _unfinished(details: ControllerDetails) -> Iterator[str]:
    for seat in details.seats:
        if (state := status(details, seat)) != "running":
            yield f"controller {seat.name} is {state}"
        elif seat.store_url and seat.store_url not in details.store.healthy:
            yield f"the etcd member of controller {seat.name} does not serve"
