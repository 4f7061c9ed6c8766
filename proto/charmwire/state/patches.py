"""Binary patches, so that a small change to a large record is stored and sent as the difference.

A patch is the CRC-32 of its result and then a list of steps. Each step inserts some bytes and copies a run of the old
ones. Patches are stored, so their encoding is part of the store's format; how `make` finds the runs is not.
"""

import struct
import zlib
from collections.abc import Iterator

# A smaller record is always stored and sent whole.
LARGE_RECORD = 4096

_CHECKSUM = struct.Struct(">I")
# How many bytes to insert, which follow it, and the start and length of the run to copy after them.
_STEP = struct.Struct(">III")
# The shortest run worth a step.
_PROBE = 32
# A run this long shows that the two versions are in line again, and is not just a value that occurs twice.
_ALIGNED = 1024
# How far from its expected place a run is sought: this much, and more for each byte inserted since they were in line.
_REACH, _REACH_A_BYTE = 1024, 32
# Bound the time that `make` takes. Once either is spent, what remains is inserted.
_MOST_STEPS, _MOST_PASSES = 4000, 8


def make(old: bytes, new: bytes) -> bytes:
    """A patch that turns `old` into `new`. Its size follows that of the changes, wherever they are."""
    parts, done = [_CHECKSUM.pack(zlib.crc32(new))], 0
    for position, source, length in _common_runs(old, new):
        parts += [_STEP.pack(position - done, source, length), new[done:position]]
        done = position + length
    if done < len(new):
        parts += [_STEP.pack(len(new) - done, 0, 0), new[done:]]
    return b"".join(parts)


def apply(old: bytes, patch: bytes) -> bytes:
    """Raises ValueError if the patch was made from other bytes."""
    source = memoryview(old)
    parts: list[bytes | memoryview] = []
    at = _CHECKSUM.size
    while at < len(patch):
        inserted, start, length = _STEP.unpack_from(patch, at)
        at += _STEP.size
        parts += [patch[at : at + inserted], source[start : start + length]]
        at += inserted
    new = b"".join(parts)
    if _CHECKSUM.pack(zlib.crc32(new)) != patch[: _CHECKSUM.size]:
        raise ValueError("the patch is for another version of the record")
    return new


def _common_runs(old: bytes, new: bytes) -> Iterator[tuple[int, int, int]]:
    """Runs that both have, in the order of `new`: where each is in `new`, where in `old`, and its length.

    After a difference it probes ever further ahead, and extends a hit backwards, so only `find` and comparisons of
    slices ever look at single bytes.
    """
    done = expected = inserted = skip = steps = 0
    budget = _MOST_PASSES * len(old) + _MOST_STEPS * _REACH
    while done + skip + _PROBE <= len(new) and steps < _MOST_STEPS and budget > 0:
        position, reach = done + skip, _REACH + _REACH_A_BYTE * (inserted + skip)
        probe = new[position : position + _PROBE]
        first, last = max(expected - reach, 0), min(expected + reach, len(old))
        source = old.find(probe, expected, last)
        if source < 0:
            source = old.find(probe, first, expected + _PROBE)
        budget -= last - first
        if source < 0:
            skip = 2 * skip + 8
            continue
        before = _common_length(old[max(source - skip, 0) : source][::-1], 0, new[done:position][::-1], 0)
        length = before + _common_length(old, source, new, position)
        yield position - before, source - before, length
        inserted = 0 if length >= _ALIGNED else inserted + skip - before + _STEP.size
        done, expected = position - before + length, source - before + length
        skip, steps = 0, steps + 1


def _common_length(old: bytes, source: int, new: bytes, position: int) -> int:
    """How many bytes are the same from these two places on. The stride doubles until they differ, and then halves."""
    most = min(len(old) - source, len(new) - position)
    view, length, stride, growing = memoryview(new), 0, _PROBE, True
    while stride:
        start = position + length
        if length + stride <= most and old.startswith(view[start : start + stride], source + length):
            length += stride
        else:
            growing = False
        stride = stride * 2 if growing else stride // 2
    return length
