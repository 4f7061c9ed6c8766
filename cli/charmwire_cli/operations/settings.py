"""The settings of a home's controllers that can change after bootstrap."""

import dataclasses
import re
from collections.abc import Mapping

from charmwire import names
from charmwire.disk.home import METRICS_OFF, ControllerConfig
from charmwire.errors import InvalidInput

_MIB = 1 << 20
_QUOTAS = range(16, 100 * 1024 + 1)


def describe(config: ControllerConfig) -> dict[str, str]:
    quota = {"etcd-quota": f"{config.etcd_quota // _MIB}M" if config.etcd_quota else "default"}
    return {"metrics": config.metrics or "default", **(quota if config.has_private_etcd else {})}


def changed(config: ControllerConfig, wishes: Mapping[str, str], place: int = 0) -> ControllerConfig:
    """`place` is the controller's among those of its home, which cannot share a port."""
    for key, value in wishes.items():
        if key == "metrics":
            config = dataclasses.replace(config, metrics=metrics_address(value, place))
        elif key != "etcd-quota":
            raise InvalidInput(f"unknown setting {names.quote(key)}: there are metrics and etcd-quota")
        elif not config.has_private_etcd:
            raise InvalidInput("cannot set etcd-quota: it is for a private etcd, and this controller has none")
        else:
            config = dataclasses.replace(config, etcd_quota=_quota(value))
    return config


def metrics_address(text: str, place: int = 0) -> str:
    if text in ("", "default", METRICS_OFF):
        return text if text == METRICS_OFF else ""
    found = re.fullmatch(r"(?:([A-Za-z0-9.-]{1,253}|\[[0-9a-fA-F:]+\]):)?([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 65536 - place:
        raise InvalidInput(f"invalid metrics address {names.quote(text)}: give PORT, HOST:PORT, off or default")
    return f"{found[1] or '127.0.0.1'}:{int(found[2]) + place}"


def _quota(text: str) -> int:
    from charmwire.formats.directives import parse_size

    if text in ("", "default"):
        return 0
    if (size := parse_size(text)) not in _QUOTAS:
        raise InvalidInput(f"invalid etcd-quota {names.quote(text)}: give a size from 16M to 100G")
    return size * _MIB
