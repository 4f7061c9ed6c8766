"""Keeping the controller's host, and so its keys, from users who are not superusers.

The check reads what a change has written, not which command made it, so it holds for every route to the same records.
"""

from collections.abc import Iterator

from google.protobuf.message import Message

from charmwire import machine_kinds, settings
from charmwire.errors import PermissionDenied, Reason
from charmwire.state import secret_queries, tables
from charmwire.state.snapshot import State, copy
from charmwire.v1.records_pb2 import Application, Machine, Model, Presence, Relation, Storage, Task, Unit
from charmwire.v1.secrets_pb2 import SecretGrant, SecretRevision
from charmwire.v1.terminals_pb2 import Terminal
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.db.txn import Change

# Each hands out the host's files, its place on the network, or its owner's credentials for LXD.
_SUPERUSERS_SETTINGS = ("shared-folders", "charmhub-url", "lxd-remote")
_ON_HOST = "which runs on a controller's host"


def check(change: Change) -> None:
    """Refuse a change that would put its author's code or data on a controller's host. Removals are not such."""
    for txn in list(change.partitions.values()):
        for (table, key), new in txn.changes.items():
            if new is not None and (attempt := next(_attempts(txn, txn.base.get(table, key), new), None)):
                raise PermissionDenied(f"permission denied: only a superuser may {attempt}", Reason.SUPERUSER_ONLY)


def _attempts(state: State, old: Message | None, new: Message) -> Iterator[str]:
    """What the write does that is for superusers."""
    match old, new:
        case None, Machine(provider=machine_kinds.HOST):
            yield "make a host machine"
        case Machine() as before, Machine() if before.controller:
            yield f"change machine {before.name}, which runs a controller"
        case None, Unit() as unit if _is_host(state, unit.machine):
            yield f"place a unit on machine {unit.machine}, {_ON_HOST}"
        case None, Task() as task if _is_host(state, task.machine) or _unit_is_on_host(state, task.unit):
            yield f"run anything on {task.unit or f'machine {task.machine}'}, {_ON_HOST}"
        case None, (Terminal() | Tie()) as record if _unit_is_on_host(state, record.unit):
            yield f"run anything on {record.unit}, {_ON_HOST}"
        case Presence() as was, Presence() as now if now.shells != was.shells and _is_host(state, now.machine):
            yield f"connect to machine {now.machine}, {_ON_HOST}"
        case Storage() as kept, Storage() as moved if moved.unit != kept.unit and _unit_is_on_host(state, moved.unit):
            yield f"attach storage to {moved.unit}, {_ON_HOST}"
        case None, Relation(container_scope=True) as relation:
            for end in relation.ends:
                if _reaches_host(state, end.application_id):
                    yield f"put a subordinate beside {end.application}, {_ON_HOST}"
        case None, (SecretRevision() | SecretGrant()) as part:
            grants = (
                [part] if isinstance(part, SecretGrant) else state.find(secret_queries.GRANTS_OF_SECRET, part.secret)
            )
            for grant in grants:
                # A grant over a relation is a charm's, which a user commits only by letting its hook go on.
                if not grant.HasField("relation") and _reaches_host(state, grant.application_id):
                    yield f"change a secret of an application {_ON_HOST}"
        case (None | Application()) as earlier, Application() as application:
            if _wish(earlier or Application()) != _wish(application) and _reaches_host(state, application.id):
                yield f"{'change' if earlier else 'deploy'} {application.name}, {_ON_HOST}"
        case Model() as previous, Model() as model:
            yield from _settings_attempts(state, previous, model)


def _settings_attempts(state: State, old: Model, new: Model) -> Iterator[str]:
    for name in settings.SETTINGS:
        if (value := settings.text(new, name)) == settings.text(old, name):
            continue
        if name in _SUPERUSERS_SETTINGS:
            yield f"change {name}"
        elif (name, value) == ("default-machine", machine_kinds.HOST):
            yield f"set {name} to {value}"
        # Whoever chooses a hook's proxy chooses what it downloads.
        elif name.endswith("-proxy") and any(_is_host(state, each.name) for each in state.all(Machine)):
            yield f"change {name} in a model with a machine {_ON_HOST}"


def _wish(application: Application) -> Application:
    """Without what no charm is told."""
    wish = copy(application)
    for field in ("removal", "waiting", "annotations"):
        wish.ClearField(field)
    return wish


def _is_host(state: State, name: str) -> bool:
    machine = state.get(Machine, name) if name else None
    return machine is not None and (machine.provider == machine_kinds.HOST or bool(machine.controller))


def _unit_is_on_host(state: State, name: str) -> bool:
    unit = state.get(Unit, name) if name else None
    return unit is not None and _is_host(state, unit.machine)


def _reaches_host(state: State, application_id: int) -> bool:
    """Whether it has a unit there or is to get one: by its kind of machine, or as a subordinate."""
    meant_for_host = {each.id for each in state.all(Application) if each.machine_kind == machine_kinds.HOST}
    pending, seen = [application_id], {application_id}
    while pending:
        current = pending.pop()
        units = state.find(tables.UNITS_OF_APPLICATION, current)
        if current in meant_for_host or any(_is_host(state, unit.machine) for unit in units):
            return True
        for relation in state.find(tables.RELATIONS_OF_APPLICATION, current):
            follows = any(end.subordinate and end.application_id == current for end in relation.ends)
            if relation.container_scope and follows:
                principals = {end.application_id for end in relation.ends} - seen
                seen |= principals
                pending += principals
    return False
