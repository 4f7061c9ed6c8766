"""The names of hooks, which all derive from Step.Kind."""

import functools
from collections.abc import Sequence

from charmwire.v1.steps_pb2 import Step

_NOT_HOOKS = (Step.KIND_UNSPECIFIED, Step.TASK, Step.ENTER_RELATIONS)


@functools.lru_cache(maxsize=1024)
def hook_name(kind: Step.Kind.ValueType, prefix: str = "") -> str:
    """Such as "db-relation-joined", for RELATION_JOINED and "db"."""
    name = Step.Kind.Name(kind).lower().replace("_", "-")
    return f"{prefix}-{name}" if prefix else name


def every_name(endpoints: Sequence[str], storage: Sequence[str] = ()) -> list[str]:
    """Every hook of a charm that has these endpoints and this storage."""
    prefixes = {"RELATION": endpoints, "STORAGE": storage}
    return [
        hook_name(kind, prefix)
        for name, kind in Step.Kind.items()
        if kind not in _NOT_HOOKS
        for prefix in prefixes.get(name.partition("_")[0], [""])
    ]
