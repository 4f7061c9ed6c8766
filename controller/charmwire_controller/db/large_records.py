"""How a large record is stored, so that a write costs what it changes.

Its layers have keys of their own: a whole version, and then patches, each on the one below and under half its size.
The record's key holds one more patch, a small one. Every write puts that key, so guards need not know about layers,
and most writes put no other. A patch that outgrows its place is merged downwards, as in a log-structured merge tree.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

from google.protobuf.message import Message

from charmwire.state import patches
from charmwire.v1.secrets_pb2 import SecretContent
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import Delete, Limits, Put

# Starts a record's value if that is a patch. No protobuf message starts so, since fields are numbered from 1.
_PATCHED = b"\0"
_LARGEST_TOP = 512
# They are never rewritten, so layers would gain nothing.
_WRITTEN_ONCE = (SecretContent,)
# What a request needs beside a record.
_MARGIN = 4096


def keys(layout: Layout, record_key: str) -> Iterator[str]:
    """Where the record's layers would be, from the bottom up. Those that it has come first."""
    place = record_key.removeprefix(layout.records)
    return (f"{layout.layers}{depth}/{place}" for depth in itertools.count())


def is_patched(value: bytes) -> bool:
    return value.startswith(_PATCHED)


def assemble(layers: Sequence[bytes], value: bytes) -> bytes:
    """The serialized record, from its layers and the value of its own key."""
    if not is_patched(value):
        return value
    return functools.reduce(patches.apply, [*layers, value.removeprefix(_PATCHED)])


def writes(
    layout: Layout, key: str, stored: Sequence[bytes], record: Message | None, limits: Limits
) -> list[Put | Delete]:
    """What replaces or, with None, deletes the record whose layers are `stored`."""
    layers: Sequence[bytes] = ()
    own: Put | Delete = Delete(key)
    if record is not None:
        value = record.SerializeToString(deterministic=True)
        if _is_layered(type(record), value):
            layers, top = _restack(stored if _may_build_on(stored, value, limits) else (), value)
            value = _PATCHED + top
        own = Put(key, value)
    if not (stored or layers):
        return [own]
    pairs = zip(itertools.zip_longest(stored, layers), keys(layout, key), strict=False)
    return [own, *(Delete(at) if new is None else Put(at, new) for (old, new), at in pairs if old != new)]


def first_writes(layout: Layout, key: str, value: bytes) -> list[Put]:
    """What stores a serialized record in an unused prefix, so that its first change is as cheap as any other."""
    place = layout.parse(key)
    if place is None or not _is_layered(place[1], value):
        return [Put(key, value)]
    return [Put(next(keys(layout, key)), value), Put(key, _PATCHED + patches.make(value, value))]


def _is_layered(table: type[Message], value: bytes) -> bool:
    return len(value) >= patches.LARGE_RECORD and table not in _WRITTEN_ONCE


def _may_build_on(stored: Sequence[bytes], new: bytes, limits: Limits) -> bool:
    """False if most of the bottom layer is dead, or if the store has yet to show that it takes a record this large.

    A record must fit in one request all the same, for the next merge and for a restore.
    """
    if not stored:
        return False
    bottom = len(stored[0])
    # A bottom layer over the limit shows that the operator has raised it, though not how far.
    ceiling = bottom + bottom // 16 if bottom > limits.size else max(bottom, limits.size - _MARGIN)
    return bottom // 2 <= len(new) <= ceiling


def _restack(stored: Sequence[bytes], new: bytes) -> tuple[Sequence[bytes], bytes]:
    """The layers and the top patch that hold `new`, keeping as many of the stored layers as it can."""
    versions = list(itertools.accumulate(stored, patches.apply))
    for depth in range(len(stored), 0, -1):
        patch = patches.make(versions[depth - 1], new)
        if len(patch) <= _LARGEST_TOP:
            return stored[:depth], patch
        if 2 * len(patch) < len(stored[depth - 1]):
            return [*stored[:depth], patch], patches.make(new, new)
        if 2 * len(patch) >= len(stored[0]):
            break
    return [new], patches.make(new, new)
