"""Binary patches: always exact, and about as large as the change."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from charmwire.state import patches
from charmwire.v1.records_pb2 import Bag

pieces = st.lists(st.builds(bytes.__mul__, st.binary(min_size=1, max_size=40), st.sampled_from([1, 3, 200])))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


@settings(derandomize=True, deadline=None)
@given(pieces, pieces, st.randoms(use_true_random=False))
def test_a_patch_gives_exactly_the_new_bytes(before, added, rng):
    after = [piece for piece in before if rng.random() < 0.8]
    for piece in added:
        after.insert(rng.randint(0, len(after)), piece)
    old, new = b"".join(before), b"".join(after)
    assert patches.apply(old, patches.make(old, new)) == new


def test_a_patch_for_other_bytes_is_refused():
    with pytest.raises(ValueError, match="another version"):
        patches.apply(b"b" * 100, patches.make(b"a" * 100, b"a" * 101))


MANY = {f"key-{n}": noise(50, n) for n in range(10_000)}
CHANGES = {
    "beside one large value": ({"m": noise(2**20)}, {"a": "1", "z": "2"}),
    "beside one repeated character": ({"m": "x" * 2**20}, {"a": "1", "z": "2"}),
    "inside a large value": ({"m": "1".join([noise(2**19)] * 2)}, {"m": "2".join([noise(2**19)] * 2)}),
    "one of many keys": (MANY, {"key-5000": "new"}),
    "one of many equal values": (dict.fromkeys(MANY, "v" * 100), {"key-5000": "new"}),
    "scattered keys": (MANY, {f"key-{n}": "new" for n in range(0, 10_000, 100)}),
    "a large value goes": (MANY | {"key-5x": noise(2**18)}, {"key-5x": ""}),
}


@pytest.mark.parametrize(("values", "change"), CHANGES.values(), ids=CHANGES)
def test_a_patch_costs_the_keys_that_changed(values, change):
    old = Bag(owner="db/0", values=values, version=1).SerializeToString(deterministic=True)
    new = Bag(owner="db/0", values=values | change, version=2).SerializeToString(deterministic=True)
    patch = patches.make(old, new)
    assert patches.apply(old, patch) == new
    assert len(patch) < 100 + 40 * len(change)
