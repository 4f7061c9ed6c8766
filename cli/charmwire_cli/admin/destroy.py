"""Destroy a controller's models and remote agents, and say what will be lost. teardown.py then removes the rest."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from charmwire import names
from charmwire.client.connection import Connection
from charmwire.errors import CharmwireError, Refused, TimedOut, Unauthenticated, Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire.v1.operator_pb2 import DestroyModelRequest, ListModelsRequest, ModelSummary, RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub, ModelsStub
from charmwire.v1.records_pb2 import Machine, Model
from charmwire_cli import advice, terminal
from charmwire_cli.admin import lifecycle, teardown
from charmwire_cli.render.waiting import wait_until_gone
from charmwire_cli.session import Session
from charmwire_host.home import Home

_NO_ANSWER = (Unavailable, TimedOut, Unauthenticated)
_UNINSTALL_WAIT = 5.0
# Controllers on machines leave the quorum one by one, with an election each.
_UNINSTALL_WAIT_WITH_CONTROLLERS = 30.0
_LXD_WAIT = 120.0
_ON_LXD = "their names begin with charmwire- in `lxc list` and `lxc storage volume list POOL`"
_BY_HAND = "run /var/lib/charmwire/*/uninstall"


def require_no_storage(home: Home) -> None:
    """Refuse if there is storage, of a model or released, since the operator has not said what becomes of it."""
    found = {f"{path.parent.name}/{path.name}" for path in _storage(home)}
    if not found and not home.is_stopped():  # Only the controller knows of storage on other hosts.
        with contextlib.suppress(*_NO_ANSWER):
            found = {name for summary in _models(home) for name in summary.storage}
    if found:
        raise Refused(
            f"cannot destroy the controller: it has storage ({names.listing(found)}), counting what models released; "
            "pass --destroy-storage to delete it, or --release-storage to leave its files"
        )


def losses(home: Home, *, keep_storage: bool) -> Iterator[str]:
    try:
        for each in _models(home):
            parts = [terminal.count(each.units, "unit"), terminal.count(len(each.machines), "machine")]
            applications = f" ({names.listing(each.applications)})" if each.applications else ""
            yield f"model {names.quote(each.model.name)}: {' and '.join(parts)}{applications}"
    except _NO_ANSWER:
        machines = terminal.count(len(home.machines()), "local machine")
        yield f"every model, with {machines} (the controller does not answer, so it cannot list them)"
    yield "every process that a hook started on a local machine"
    if count := lifecycle.containers(home):
        yield f"{terminal.count(count, 'container')}, with every file inside"
    if not keep_storage and (instances := _storage(home)):
        yield f"{terminal.count(len(instances), 'storage instance')} in {home.storage_root}, released ones included"
    if not keep_storage and home.backups_root.exists():
        yield f"the backups in {home.backups_root}"
    yield f"the controller's records, secrets and keys in {home.path}"


def remains(home: Home) -> Iterator[str]:
    """What the operator should know is still there afterwards."""
    if _storage(home):
        yield f"Its storage stays in {home.storage_root}"
    if home.backups_root.exists():
        yield f"The backups that its upgrades made stay in {home.backups_root}"
    for path in teardown.mounts(home):
        yield f"{path} is a mount point, and stays with all that it holds"


def _storage(home: Home) -> list[Path]:
    return list(home.storage_root.glob("*/*/*/"))


def _models(home: Home) -> Sequence[ModelSummary]:
    if not home.client.exists():
        return []
    with advice.attach(Connection.open(home)) as connection:
        return list(ModelsStub(connection).List(ListModelsRequest(), timeout=5).models)


def destroy_models(session: Session, *, keep_storage: bool, timeout: float | None) -> None:
    """Destroy every model, and return when none is left."""
    stub = ModelsStub(session.connection)
    deadline = None if timeout is None else time.monotonic() + timeout
    while models := [each.model for each in stub.List(ListModelsRequest()).models]:
        for model in models:
            terminal.note(f"Destroying model {names.quote(model.name)}")
            stub.Destroy(
                DestroyModelRequest(model=model.uuid, destroy_storage=not keep_storage, release_storage=keep_storage)
            )
        for model in models:
            try:
                wait_until_gone(session, model.uuid, deadline and max(deadline - time.monotonic(), 0.1))
            except TimedOut as error:
                raise TimedOut(f"{error}\nthe same command with --force skips the hooks") from None


def clear_other_hosts(home: Home, *, keep_storage: bool) -> None:
    """Delete what LXD has and uninstall remote agents, as far as that can be done, and name what is left."""
    if not any(home.runtimes_root.glob("*.sh")) and len(home.client.addresses()) <= 1:
        return  # No host has ever been given an installer.
    patience = (
        _UNINSTALL_WAIT_WITH_CONTROLLERS if len(home.client.addresses()) > len(home.controllers()) else _UNINSTALL_WAIT
    )
    try:
        with advice.attach(Connection.open(home)) as connection:
            _destroy_models_on_lxd(connection, keep_storage=keep_storage)
            agents = _remote_agents(connection)
            for agent in agents:
                request = RemoveRequest(model=agent.model_uuid, names=[agent.machine], force=True)
                with contextlib.suppress(CharmwireError):
                    MachinesStub(connection).Remove(request, timeout=2)
                if not agent.pid:
                    terminal.warn(
                        f"machine {agent.model}:{agent.machine} is out of reach; if it joined, {_BY_HAND} there"
                    )
            deadline = time.monotonic() + patience
            while agents and time.monotonic() < deadline:
                time.sleep(0.05)
                agents = _remote_agents(connection, patience)
            for agent in (agent for agent in agents if agent.pid):
                terminal.warn(f"machine {agent.model}:{agent.machine} has not left yet; if it stays, {_BY_HAND} there")
    except CharmwireError:
        terminal.warn(f"the controller does not answer, so any other hosts keep their agents; {_BY_HAND} on each")
        terminal.warn(f"any instances and volumes that it has on LXD stay too; {_ON_LXD}")


def _destroy_models_on_lxd(connection: Connection, *, keep_storage: bool) -> None:
    stub = ModelsStub(connection)

    def left() -> list[Model]:
        listed = stub.List(ListModelsRequest(), timeout=_UNINSTALL_WAIT).models
        return [each.model for each in listed if each.model.uses_lxd]

    for model in (models := left()):
        terminal.note(f"Deleting what LXD has of model {names.quote(model.name)}")
        request = DestroyModelRequest(model=model.uuid, force=True)
        request.destroy_storage, request.release_storage = not keep_storage, keep_storage
        stub.Destroy(request, timeout=_UNINSTALL_WAIT)
    deadline = time.monotonic() + _LXD_WAIT
    while models and time.monotonic() < deadline:
        time.sleep(0.2)
        models = left()
    for model in models:
        terminal.warn(f"LXD may still have instances and volumes of model {names.quote(model.name)}; {_ON_LXD}")


def _remote_agents(connection: Connection, timeout: float = _UNINSTALL_WAIT) -> list[ControllerDetails.Agent]:
    details = ControllersStub(connection).Show(ShowControllerRequest(), timeout=timeout)
    return [agent for agent in details.agents if agent.kind == Machine.REMOTE]
