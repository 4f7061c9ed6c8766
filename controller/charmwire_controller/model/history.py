"""The history of applies, refreshes, changes of config and rollbacks, each with its differences and its undo.

Both are read from the transaction's own writes, so they cost what it changed.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from charmwire import names, values
from charmwire.charm import options
from charmwire.errors import NotFound, Reason, Refused
from charmwire.state import field_paths, queries
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.access_pb2 import AccessGrant
from charmwire.v1.bundles_pb2 import Difference, ModelChange, Undo
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.records_pb2 import Application, Archive, Machine, Offer, Relation, RemoteApplication, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import archives, counters, exposure, links, rights

CHANGES_KEPT = 20
DIFFERENCES_KEPT = 200
# Of the charms and resources that the changes keep in the store. The last change is kept whatever it holds.
ARCHIVE_BYTES_KEPT = 512 * 2**20

_IN_STATE = Index(ModelChange, lambda change: [change.state])
_OF_WHOLE_MODEL = (ModelChange.APPLY, ModelChange.ROLLBACK)


def listing(state: State) -> list[ModelChange]:
    return sorted(state.all(ModelChange), key=lambda change: change.number)


def running(state: State) -> list[int]:
    return sorted(change.number for change in state.find(_IN_STATE, ModelChange.RUNNING))


def record(txn: Txn, kind: ModelChange.Kind.ValueType, source: str = "", rollback_of: int = 0) -> int:
    """List what the transaction has done as a change. Returns its number, or 0 if there is nothing to list."""
    found = differences(txn)
    # The charms that a change remembers would keep a dying model from ending.
    if not found or queries.is_dying(queries.model(txn)):
        return 0
    change = ModelChange(
        number=counters.next_number(txn, "change", first=1),
        kind=kind,
        time=txn.now,
        source=source[:200],
        rollback_of=rollback_of,
        undo=_undo(txn),
        differences=found[:DIFFERENCES_KEPT],
        cause=txn.cause,
    )
    # Every reader of the model can list its changes, and only an offer's admins may know its users.
    for difference in change.differences:
        if difference.entity == "access":
            difference.ClearField("detail")
    for earlier in txn.find(_IN_STATE, ModelChange.RUNNING):
        if _supersedes(change, earlier):
            with txn.edit(earlier) as draft:
                draft.state = ModelChange.SUPERSEDED
    txn.put(change)
    _trim(txn)
    return change.number


def mark_done(txn: Txn, numbers: Iterable[int]) -> None:
    for number in numbers:
        if (change := txn.get(ModelChange, number)) and change.state == ModelChange.RUNNING:
            with txn.edit(change) as draft:
                draft.state = ModelChange.DONE


def to_undo(state: State, number: int) -> list[ModelChange]:
    """That change and all after it, oldest first. For 0, the last change."""
    kept = listing(state)
    if not kept:
        raise NotFound("cannot roll back: no apply, refresh or change of config is on record in this model")
    if number and not kept[0].number <= number <= kept[-1].number:
        raise NotFound(f"change {number} not found; those from {kept[0].number} to {kept[-1].number} are kept")
    found = [change for change in kept if change.number >= (number or kept[-1].number)]
    for change in found:
        if not change.HasField("undo"):
            raise Refused(
                f"cannot roll back change {change.number}: charmwire 0.1 recorded only part of it",
                Reason.CHANGE_NOT_UNDOABLE,
                change=change.number,
            )
    return found


def earlier_charms(state: State, application: Application) -> list[CharmRef]:
    """What the application ran before each of the listed changes to its charm, newest first."""
    return [
        edit.before.charm
        for change in reversed(listing(state))
        for edit in change.undo.applications
        if edit.before.id == application.id and edit.before.charm.digest
    ]


def forget_application(txn: Txn, application: Application) -> None:
    """Let go of the earlier charms and options of an application that has gone, unless a rollback can revive it."""
    touching = [
        (change, index)
        for change in txn.all(ModelChange)
        for index, edit in enumerate(change.undo.applications)
        if edit.before.id == application.id
    ]
    if any(change.undo.applications[index].kind == Difference.REMOVE for change, index in touching):
        return
    for change, index in touching:
        with txn.edit(change) as draft:
            edit = draft.undo.applications[index]
            edit.before.CopyFrom(Application(id=application.id, name=application.name))
            edit.ClearField("fields")


def _trim(txn: Txn) -> None:
    held: set[str] = set()
    size = 0
    for age, change in enumerate(reversed(listing(txn))):
        for digest in set(archives.remembered(change)) - held:
            held.add(digest)
            size += (txn.get(Archive, digest) or Archive()).size
        if age >= CHANGES_KEPT or (age and size > ARCHIVE_BYTES_KEPT):
            txn.delete(ModelChange, change.number)


def _supersedes(later: ModelChange, earlier: ModelChange) -> bool:
    if later.kind in _OF_WHOLE_MODEL and earlier.kind in _OF_WHOLE_MODEL:
        return True
    return not _touched(later).isdisjoint(_touched(earlier))


def _touched(change: ModelChange) -> set[tuple[int, str]]:
    return {(edit.before.id, field) for edit in change.undo.applications for field in edit.fields}


R = TypeVar("R", Application, Unit, Relation, RemoteApplication)

# The fields of an Application that the operator sets, besides its charm.
SCALARS = ("exposed", "trusted", "channel", "base", "machine_kind")


def _undo(txn: Txn) -> Undo:
    found = Undo()
    added, removed = _units_by_application(txn)
    for old, new in _written(txn, Application, also={*added, *removed}):
        edit = Undo.OfApplication(kind=_kind(old, new), before=Application(id=new.id, name=new.name))
        if old is not None:
            is_removed = edit.kind == Difference.REMOVE
            fields = changed_fields(old, Application() if is_removed else new)
            field_paths.copy_fields(old, edit.before, fields)
            edit.fields.extend([] if is_removed else fields)
            edit.added_units.extend(unit.name for unit in added[new.id])
            edit.removed_units.update({unit.name: unit.machine for unit in removed[new.id]})
        if edit.kind != Difference.CHANGE or edit.fields or edit.added_units or edit.removed_units:
            found.applications.append(edit)
    for kind, relation in _relations(txn):
        ids = [end.application_id for end in reversed(relation.ends)]
        name = queries.relation_name(relation)
        found.relations.add(kind=kind, id=relation.id, name=name, application_ids=ids, via=relation.link.via)
    for kind, saas in _saas(txn):
        kept = RemoteApplication(
            id=saas.id, name=saas.name, url=saas.url, model=saas.model, offer=saas.offer, offer_uuid=saas.offer_uuid
        )
        found.saas.add(kind=kind, application=kept)
    for kind, before, _, access in _offers(txn):
        found.offers.add(kind=kind, before=before, acl={user: was for user, (was, _) in access.items()})
    for name in sorted({unit.machine for units in removed.values() for unit in units}, key=int):
        machine = queries.need(txn, Machine, name)
        provider = "" if machine.traits.manual else machine.provider  # Another host cannot be made again.
        found.machines.add(name=name, provider=provider, base=machine.base, constraints=machine.constraints)
    return found


def differences(txn: Txn) -> list[Difference]:
    """Removals, then each application's changes, then new units, offers and relations."""
    added, removed = _units_by_application(txn)
    applications = _written(txn, Application, also={*added, *removed})
    relations = [
        Difference(kind=kind, entity="relation", name=queries.relation_name(each)) for kind, each in _relations(txn)
    ]
    found = [
        Difference(kind=Difference.REMOVE, entity="application", name=new.name)
        for old, new in applications
        if _kind(old, new) == Difference.REMOVE
    ]
    crossing = _crossing_differences(txn)
    found += [each for each in (*crossing, *relations) if each.kind == Difference.REMOVE]
    for old, new in applications:
        if old is None:
            detail = f"charm {new.charm.name}"
            found.append(Difference(kind=Difference.ADD, entity="application", name=new.name, detail=detail))
        elif _kind(old, new) == Difference.CHANGE:
            found += _changes(txn, old, new)
            found += [Difference(kind=Difference.REMOVE, entity="unit", name=unit.name) for unit in removed[new.id]]
    found += [
        Difference(kind=Difference.ADD, entity="unit", name=unit.name, detail=f"on machine {unit.machine}")
        for _, new in applications
        for unit in added[new.id]
    ]
    return found + [each for each in (*crossing, *relations) if each.kind != Difference.REMOVE]


def _crossing_differences(txn: Txn) -> list[Difference]:
    found = [Difference(kind=kind, entity="saas", name=each.name, detail=each.url) for kind, each in _saas(txn)]
    for kind, before, after, access in _offers(txn):
        was, now = (f"{each.application}:{','.join(end.name for end in each.endpoints)}" for each in (before, after))
        if kind != Difference.CHANGE or was != now:
            found.append(
                Difference(kind=kind, entity="offer", name=after.name, detail=was if was == now else f"{was} -> {now}")
            )
        found += [
            Difference(kind=Difference.CHANGE, entity="access", name=after.name, detail=f"{user} {old} -> {new}")
            for user, (old, new) in access.items()
            if kind == Difference.CHANGE or (kind == Difference.ADD and user != after.creator)
        ]
    return found


def changed_fields(old: Application, new: Application) -> list[str]:
    """Such as "charm", or "config.port" for one key of a map."""
    fields = [field for field in ("charm", *SCALARS) if getattr(old, field) != getattr(new, field)]
    for field in field_paths.MAPS:
        before, after = getattr(old, field), getattr(new, field)
        fields += [f"{field}.{key}" for key in sorted({*before, *after}) if before.get(key) != after.get(key)]
    return fields


def _written(txn: Txn, table: type[R], also: Iterable[int] = ()) -> list[tuple[R | None, R]]:
    """The records that the transaction wrote, each after its earlier form. `also` adds unwritten ones by id."""
    written = {key: record for (_, key), record in txn.changes.items() if isinstance(record, table)}
    if ids := set(also):
        written |= {key: record for key, record in txn.rows(table) if record.id in ids}
    ordered = sorted(written, key=names.natural)
    return [(txn.base.get(table, key), written[key]) for key in ordered]


def _kind(old: R | None, new: R) -> Difference.Kind.ValueType:
    if old is None:
        return Difference.ADD
    return Difference.REMOVE if queries.is_dying(new) and not queries.is_dying(old) else Difference.CHANGE


def _units_by_application(txn: Txn) -> tuple[dict[int, list[Unit]], dict[int, list[Unit]]]:
    """The units added and those removed. Subordinates are left out: they follow their relations."""
    by_kind: dict[int, dict[int, list[Unit]]] = defaultdict(lambda: defaultdict(list))
    for old, new in _written(txn, Unit):
        if not new.principal:
            by_kind[_kind(old, new)][new.application_id].append(new)
    return by_kind[Difference.ADD], by_kind[Difference.REMOVE]


def _relations(txn: Txn) -> list[tuple[Difference.Kind.ValueType, Relation]]:
    """Those added or removed. Peer relations are left out, as they follow their charms, and so are consumers'."""
    found = [(_kind(old, new), new) for old, new in _written(txn, Relation) if len(new.ends) == 2]
    return [(kind, each) for kind, each in found if kind != Difference.CHANGE and not links.is_offered(each)]


def _saas(txn: Txn) -> list[tuple[Difference.Kind.ValueType, RemoteApplication]]:
    """Those added or removed."""
    found = [(_kind(old, new), new) for old, new in _written(txn, RemoteApplication)]
    # One that has no relations is deleted at once.
    deleted = sorted(key for (table, key), new in txn.changes.items() if table is RemoteApplication and new is None)
    found += [(Difference.REMOVE, old) for key in deleted if (old := txn.base.get(RemoteApplication, key))]
    return [(kind, each) for kind, each in found if kind != Difference.CHANGE and not each.proxy]


class _OfferEdit(NamedTuple):
    kind: Difference.Kind.ValueType
    # Both are the same record if it was added or removed.
    before: Offer
    after: Offer
    # By user, their level before and after.
    access: dict[str, tuple[str, str]]


def _offers(txn: Txn) -> list[_OfferEdit]:
    access: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for key in sorted(key for table, key in txn.shared.changes if table is AccessGrant):
        old, new = (state.get(AccessGrant, key) or AccessGrant() for state in (txn.shared.base, txn.shared))
        if old.level != new.level:
            access[old.offer or new.offer][old.user or new.user] = rights.name_of(old.level), rights.name_of(new.level)
    touched = {key for table, key in txn.changes if table is Offer}
    touched |= {offer.name for offer in txn.all(Offer) if offer.uuid in access} if access else set()
    found = []
    for name in sorted(touched):
        before, after = txn.base.get(Offer, name), txn.get(Offer, name)
        if before and after and before.uuid == after.uuid:
            if before.endpoints != after.endpoints or after.uuid in access:
                found.append(_OfferEdit(Difference.CHANGE, before, after, access[after.uuid]))
            continue
        for kind, offer in ((Difference.REMOVE, before), (Difference.ADD, after)):
            if offer:
                found.append(_OfferEdit(kind, offer, offer, access[offer.uuid]))
    return found


def _changes(state: State, old: Application, new: Application) -> list[Difference]:
    found = []

    def note(entity: str, name: str, detail: str) -> None:
        found.append(Difference(kind=Difference.CHANGE, entity=entity, name=name, detail=detail))

    was, now = old.charm, new.charm
    if was != now:
        is_same_code = (was.digest, was.revision) == (now.digest, now.revision)
        code = [] if is_same_code else [f"{was.name}-{was.revision} -> {now.name}-{now.revision}"]
        files = sorted({name for name, _ in set(was.resources.items()) ^ set(now.resources.items())})
        note("charm", new.name, ", ".join(code + [f"resource {name}" for name in files]))
    before, after = (options.effective(queries.charm(state, each.charm), each.config) for each in (old, new))
    for name in sorted({*old.config, *new.config}):
        if old.config.get(name) != new.config.get(name):
            note("option", f"{new.name} {name}", f"{_shown(before.get(name))} -> {_shown(after.get(name))}")
    for field in (*SCALARS, "constraints", "annotations", "storage", "storage_sizes"):
        if getattr(old, field) != getattr(new, field):
            note(
                "setting",
                f"{new.name} {field.replace('_', '-')}",
                f"{_shown(getattr(old, field))} -> {_shown(getattr(new, field))}",
            )
    is_plain = old.exposed != new.exposed and not (exposure.narrowed(old) or exposure.narrowed(new))
    if old.exposed_endpoints != new.exposed_endpoints and not is_plain:
        note("setting", f"{new.name} exposed-endpoints", f"{_shown(_sources(old))} -> {_shown(_sources(new))}")
    return found


def _sources(application: Application) -> dict[str, str]:
    return {name or "*": ",".join(each.cidrs) for name, each in application.exposed_endpoints.items()}


def _shown(value: object) -> str:
    match value:
        case None:
            return "unset"
        case str():
            return names.quote(value, 40)
        case bool() | int() | float():
            return str(value).lower()
    pairs = values.decode(values.encode(value))
    return names.quote(" ".join(f"{key}={item}" for key, item in sorted(pairs.items())), 60)
