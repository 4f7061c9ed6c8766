"""Paths to an Application's fields, as an Undo lists them: "charm", or "config.port" for one key of a map."""

from collections.abc import Iterable

from charmwire.v1.records_pb2 import Application

MAPS = ("config", "constraints", "annotations", "exposed_endpoints", "storage", "storage_sizes")


def copy_fields(source: Application, target: Application, fields: Iterable[str]) -> None:
    for path in fields:
        field, dot, key = path.partition(".")
        if field == "charm":
            target.charm.CopyFrom(source.charm)
        elif not dot:
            setattr(target, field, getattr(source, field))
        elif key not in getattr(source, field):
            getattr(target, field).pop(key, None)
        elif field in ("config", "exposed_endpoints"):
            getattr(target, field)[key].CopyFrom(getattr(source, field)[key])
        else:
            getattr(target, field)[key] = getattr(source, field)[key]
