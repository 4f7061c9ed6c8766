"""How an OutOfBandWrites record names the keys that were written out of band."""

import hashlib


def slot(place: int | str, application: bool, key: str) -> int:
    """The `OutOfBandWrites.orders` key for a key of a relation or an endpoint. It is stored, so it must not change."""
    text = f"{place}/{'application' if application else 'unit'}/{key}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
