"""Applying the deltas of `Reports.WatchStatusDeltas`, and working one out from two statuses."""

import bisect
from collections.abc import Iterable, Iterator
from typing import Any

from charmwire import names
from charmwire.v1.reports_pb2 import ModelStatus, StatusDelta, UnitStatus

# The lists of a ModelStatus, each with the field that identifies its entries.
LISTS = {
    field.name: "name" if "name" in field.message_type.fields_by_name else "id"
    for field in ModelStatus.DESCRIPTOR.fields
    if field.message_type and hasattr(getattr(ModelStatus(), field.name), "add")
}


def apply(status: ModelStatus, delta: StatusDelta) -> None:
    """Bring `status` up to date, in place. Start with an empty ModelStatus, and apply every delta in order.

    A message keeps the memory of what is replaced in it, so copy a long-lived one now and then, or use `applied`.
    """
    if delta.full:
        status.CopyFrom(delta.changed)
        return
    for field, value in delta.changed.ListFields():
        if field.name not in LISTS:
            status.ClearField(field.name)  # type: ignore[arg-type]
            status.MergeFrom(ModelStatus(**{field.name: value}))
    for name, key in LISTS.items():
        entries = getattr(status, name)
        for gone in getattr(delta.removed, name):
            _discard(entries, key, getattr(gone, key))
        for entry in getattr(delta.changed, name):
            _put(entries, key, entry)
    for unit_name in delta.removed_units:
        at, found = _find(status.applications, "name", names.application_of(unit_name))
        if found:
            _discard(status.applications[at].units, "name", unit_name)
    for unit in delta.units:
        at, _ = _find(status.applications, "name", names.application_of(unit.name))
        _put(status.applications[at].units, "name", unit)


def applied(status: ModelStatus, deltas: Iterable[StatusDelta]) -> ModelStatus:
    """A new message with the status after the deltas."""
    after = ModelStatus()
    after.CopyFrom(status)
    for delta in deltas:
        apply(after, delta)
    return after


def statuses(deltas: Iterable[StatusDelta]) -> Iterator[ModelStatus]:
    """The status after each delta, each a message of its own."""
    status = ModelStatus()
    for delta in deltas:
        status = applied(status, [delta])
        yield status


def between(old: ModelStatus, new: ModelStatus) -> StatusDelta:
    """The delta that turns `old` into `new`."""
    delta = StatusDelta(changed=header(new))
    for name, key in LISTS.items():
        before = {getattr(entry, key): _without_units(entry) for entry in getattr(old, name)}
        for entry in map(_without_units, getattr(new, name)):
            if before.pop(getattr(entry, key), None) != entry:
                getattr(delta.changed, name).append(entry)
        for gone in before:
            getattr(delta.removed, name).add(**{key: gone})
    units = {unit.name: unit for unit in _units(old)}
    delta.units.extend(unit for unit in _units(new) if units.pop(unit.name, None) != unit)
    delta.removed_units.extend(units)
    return delta


def header(status: ModelStatus) -> ModelStatus:
    """A status without its lists."""
    return ModelStatus(**{field.name: value for field, value in status.ListFields() if field.name not in LISTS})


def order(key: str | int) -> Any:
    """What the entries of a list are sorted by."""
    return names.natural(key) if isinstance(key, str) else key


def _units(status: ModelStatus) -> Iterator[UnitStatus]:
    return (unit for application in status.applications for unit in application.units)


def _without_units(entry: Any) -> Any:
    if entry.DESCRIPTOR.name != "ApplicationStatus":
        return entry
    return type(entry)(**{field.name: value for field, value in entry.ListFields() if field.name != "units"})


def _find(entries: Any, key: str, value: str | int) -> tuple[int, bool]:
    """Where the entry is or belongs, and whether it is there."""
    at = bisect.bisect_left(entries, order(value), key=lambda entry: order(getattr(entry, key)))
    return at, at < len(entries) and getattr(entries[at], key) == value


def _discard(entries: Any, key: str, value: str | int) -> None:
    at, found = _find(entries, key, value)
    if found:
        del entries[at]


def _put(entries: Any, key: str, entry: Any) -> None:
    at, found = _find(entries, key, getattr(entry, key))
    if not found:
        entries.insert(at, entry)
    elif entry.DESCRIPTOR.name == "ApplicationStatus":  # It keeps its units.
        for field, _ in entries[at].ListFields():
            if field.name != "units":
                entries[at].ClearField(field.name)
        entries[at].MergeFrom(entry)
    else:
        entries[at].CopyFrom(entry)
