"""The settings of a home's controllers that can change after bootstrap."""

import dataclasses
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.v1.controller_pb2 import ConfigureControllerRequest, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_cli.admin import bootstrap
from charmwire_cli.session import open_session
from charmwire_host import etcd_versions
from charmwire_host.home import METRICS_OFF, ControllerConfig, ControllerDir, EtcdLogin, Home

ALLOW_HOST = "allow-host"
_MIB = 1 << 20
_QUOTAS = range(16, 100 * 1024 + 1)
# What each kind of store adds to "metrics".
_PRIVATE_KEYS = ("etcd-quota", "etcd-program")
_EXTERNAL_KEYS = ("etcd-maintenance", "etcd-user", "etcd-password-file")


def describe(directory: ControllerDir) -> dict[str, str]:
    config = directory.config()
    shown = {"metrics": config.metrics or "default"}
    if config.has_private_etcd:
        shown["etcd-quota"] = f"{config.etcd_quota // _MIB}M" if config.etcd_quota else "default"
        shown["etcd-program"] = config.etcd_program
    elif config.has_external_etcd:
        shown["etcd-maintenance"] = str(config.etcd_maintenance).lower()
        shown["etcd-user"] = login.user if (login := directory.etcd_login()) else ""
    return shown


def describe_stored(home: Home, *, required: bool) -> dict[str, str]:
    """The setting that is in the store, which only a running controller can tell."""
    if not required and home.is_stopped():
        return {}
    stored = open_session().stub(ControllersStub).GetSettings(ShowControllerRequest())
    return {ALLOW_HOST: str(not stored.forbid_host).lower()}


def change_stored(allow_host: str) -> Sequence[str]:
    """Returns the controller's notes."""
    request = ConfigureControllerRequest(allow_host=_boolean(ALLOW_HOST, allow_host))
    return list(open_session().stub(ControllersStub).Configure(request).notes)


def _boolean(key: str, value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise InvalidInput(f"invalid {key} {names.quote(value)}: give true or false")
    return value.lower() == "true"


def change(local: Sequence[ControllerDir], changes: Mapping[str, str]) -> None:
    """Save the changes for all of the home's controllers, or for none if one is refused."""
    configs = [changed(each.config(), changes, place) for place, each in enumerate(local)]
    login = _login(local[0].etcd_login(), changes)
    for directory, config in zip(local, configs, strict=True) if "etcd-program" in changes else ():
        etcd_versions.check(config.etcd_program, directory.etcd_version())
    for directory, config in zip(local, configs, strict=True):
        directory.save_etcd_login(login)
        directory.save_config(config)


def changed(config: ControllerConfig, changes: Mapping[str, str], place: int = 0) -> ControllerConfig:
    """The config after the changes. `place` is the controller's index in its home, which offsets its port."""
    for key, value in changes.items():
        if key in _PRIVATE_KEYS and not config.has_private_etcd:
            raise InvalidInput(f"cannot set {key}: it is for a private etcd, and this controller has none")
        if key in _EXTERNAL_KEYS and not config.has_external_etcd:
            raise InvalidInput(f"cannot set {key}: it is for a cluster that was named with `ctl bootstrap --etcd URL`")
        if key == "metrics":
            config = dataclasses.replace(config, metrics=metrics_address(value, place))
        elif key == "etcd-quota":
            config = dataclasses.replace(config, etcd_quota=_quota(value))
        elif key == "etcd-program":
            if not (program := shutil.which(os.path.expanduser(value))):
                raise InvalidInput(f"invalid etcd-program {names.quote(value)}: give the path of an etcd")
            config = dataclasses.replace(config, etcd_program=os.path.abspath(program))
        elif key == "etcd-maintenance":
            config = dataclasses.replace(config, etcd_maintenance=_boolean(key, value))
        elif key not in _EXTERNAL_KEYS:
            known = names.listing([ALLOW_HOST, "metrics", *_PRIVATE_KEYS, *_EXTERNAL_KEYS])
            raise InvalidInput(f"unknown setting {names.quote(key)}: there are {known}")
    return config


def _login(present: EtcdLogin | None, changes: Mapping[str, str]) -> EtcdLogin | None:
    file = changes.get("etcd-password-file")
    if file is None and "etcd-user" not in changes:
        return present
    if user := changes.get("etcd-user", present.user if present else ""):
        return bootstrap.read_login(user, Path(os.path.expanduser(file)) if file else None)
    if file is not None:
        raise InvalidInput("etcd-password-file is for a user; name one with etcd-user=NAME")
    return None


def metrics_address(text: str, place: int = 0) -> str:
    if text in ("", "default", METRICS_OFF):
        return text if text == METRICS_OFF else ""
    found = re.fullmatch(r"(?:([A-Za-z0-9.-]{1,253}|\[[0-9a-fA-F:]+\]):)?([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 65536 - place:
        raise InvalidInput(f"invalid metrics address {names.quote(text)}: give PORT, HOST:PORT, off or default")
    return f"{found[1] or '127.0.0.1'}:{int(found[2]) + place}"


def _quota(text: str) -> int:
    from charmwire.charm.directives import parse_size

    if text in ("", "default"):
        return 0
    if (size := parse_size(text)) not in _QUOTAS:
        raise InvalidInput(f"invalid etcd-quota {names.quote(text)}: give a size from 16M to 100G")
    return size * _MIB
