"""The settings of a model, as `ctl model-config` shows them."""

import dataclasses
import ipaddress
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from charmwire import cidrs, durations, names, values
from charmwire.errors import InvalidInput
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import Model, Relation

LOG_LEVELS = ("TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
MAX_SHARED_FOLDERS = 32
CHARMHUB = "https://api.charmhub.io"


@dataclasses.dataclass(frozen=True)
class Setting:
    default: str | bool
    description: str
    check: Callable[[str], object] = str


def _check_interval(text: str) -> None:
    if durations.parse(text) < 1:
        raise InvalidInput(f"{text} is too short; use at least 1s")


def check_machine_kind(text: str) -> str:
    """Only the form: the controller knows which kinds it has."""
    if not names.is_valid("application", text):
        raise InvalidInput(f"{names.quote(text)} is not a kind of machine; use local, host, container or lxd")
    return text


def shared_folders(text: str) -> dict[str, bool]:
    """Each folder and whether it is writable, from "/srv/data,/home/me/src:ro"."""
    folders = {}
    for part in filter(None, map(str.strip, text.split(","))):
        path = PurePosixPath(part.removesuffix(":ro"))
        if path.root != "/" or ".." in path.parts:
            raise InvalidInput(f"{names.quote(part)} is not a full path; write it like /srv/data,/home/me/src:ro")
        if path.parts[1:2] in ((), ("dev",), ("proc",), ("sys",)):
            raise InvalidInput(f"{path} cannot be shared; use a host machine instead")
        folders[str(path)] = not part.endswith(":ro")
    if len(folders) > MAX_SHARED_FOLDERS:
        raise InvalidInput(f"it names more than {MAX_SHARED_FOLDERS} folders; share one that holds them")
    # A charm could swap a folder inside a writable one for a link to anywhere.
    for folder, writable in list(folders.items()):
        if outer := [str(each) for each in PurePosixPath(folder).parents if folders.get(str(each))]:
            if not writable:
                raise InvalidInput(f"{folder} cannot be read-only inside {outer[0]}, which is writable; move it")
            del folders[folder]
    return folders


def _check_interval_or_never(text: str) -> None:
    if durations.parse(text):
        _check_interval(text)


def store_address(text: str) -> str:
    """The address that charmhub-url names, if any. It is stored and shown, so it may hold no password."""
    if text and not re.fullmatch(r"https?://[\w.:\[\]-]{1,300}(/[\w./~%-]{0,300})?", text, re.ASCII):
        raise InvalidInput("that is not a store's address; write it like https://HOST[:PORT][/PATH], with no login")
    return text.rstrip("/")


def _check_remote(text: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,100}", text):
        raise InvalidInput(f"{names.quote(text)} is not a remote's name; give local, or one from `lxc remote list`")


def base_of(text: str) -> str:
    """The base that default-base names, if any."""
    from charmwire.charm import directives

    return text and directives.parse_base(text)


def _subnets(text: str) -> list[str]:
    return cidrs.parse_egress(filter(str.strip, text.split(",")))


def log_levels(config: str) -> dict[str, str]:
    """Module to level, from "<root>=INFO;unit=DEBUG". A bare level is the root's."""
    levels = {}
    for part in filter(str.strip, config.replace(",", ";").split(";")):
        module, _, level = part.rpartition("=")
        level = {"WARN": "WARNING"}.get(level.strip().upper(), level.strip().upper())
        if level not in LOG_LEVELS:
            raise InvalidInput(f"{names.quote(part)} has no level; write it like <root>=INFO;unit=DEBUG")
        levels[module.strip() or "<root>"] = level
    return levels


SETTINGS = {
    "automatically-retry-hooks": Setting(True, "Run a failed hook again without `ctl resolved`."),
    "charmhub-check-interval": Setting(
        "6h", "How often the controller asks for newer revisions of charms; 0 for never.", _check_interval_or_never
    ),
    "charmhub-url": Setting("", "The store of charms. Default: $CHARMWIRE_CHARMHUB_URL, else Charmhub.", store_address),
    "default-base": Setting("", "The base of each new machine that is given none.", base_of),
    "default-machine": Setting("local", "The kind of each new machine, such as container.", check_machine_kind),
    "egress-subnets": Setting(
        "", "The networks that units' traffic comes from. Default: each one's address.", _subnets
    ),
    "shared-folders": Setting("", "The host's folders that local machines see: PATH or PATH:ro, ...", shared_folders),
    "lxd-remote": Setting("local", "The remote of `lxc` or `incus` that runs the lxd machines.", _check_remote),
    "hook-timeout": Setting("0", "End a hook that runs for longer than this; 0 for never.", durations.parse),
    "warm-starts": Setting(True, "Fork a Python charm's hooks from a process that has already imported ops."),
    "update-status-hook-interval": Setting("5m", "How often update-status runs.", _check_interval),
    "logging-config": Setting("<root>=DEBUG", "The lowest level that the log keeps, by module.", log_levels),
    "http-proxy": Setting("", "Given to hooks, commands and shells as http_proxy and HTTP_PROXY."),
    "https-proxy": Setting("", "Given to hooks, commands and shells as https_proxy and HTTPS_PROXY."),
    "ftp-proxy": Setting("", "Given to hooks, commands and shells as ftp_proxy and FTP_PROXY."),
    "no-proxy": Setting("127.0.0.1,localhost,::1", "Given to hooks, commands and shells as no_proxy and NO_PROXY."),
    "apt-http-proxy": Setting("", "apt's proxy for HTTP. Default: juju-http-proxy, else http-proxy."),
    "apt-https-proxy": Setting("", "apt's proxy for HTTPS. Default: juju-https-proxy, else https-proxy."),
    "apt-ftp-proxy": Setting("", "apt's proxy for FTP. Default: juju-ftp-proxy, else ftp-proxy."),
    "apt-no-proxy": Setting("", "The hosts that apt calls directly. Default: juju-no-proxy and no-proxy."),
    "snap-http-proxy": Setting("", "snapd's proxy for HTTP, on containers and other hosts."),
    "snap-https-proxy": Setting("", "snapd's proxy for HTTPS, on containers and other hosts."),
    "juju-http-proxy": Setting("", "Given to hooks as JUJU_CHARM_HTTP_PROXY."),
    "juju-https-proxy": Setting("", "Given to hooks as JUJU_CHARM_HTTPS_PROXY."),
    "juju-ftp-proxy": Setting("", "Given to hooks as JUJU_CHARM_FTP_PROXY."),
    "juju-no-proxy": Setting("127.0.0.1,localhost,::1", "Given to hooks as JUJU_CHARM_NO_PROXY."),
}


def convert(name: str, value: Value) -> Value:
    """The value to store for a setting that the operator gave."""
    if name not in SETTINGS:
        raise names.not_found("model setting", name, SETTINGS)
    given = values.decode(value)
    spelled = "" if given is None else str(given)
    try:
        if "\0" in spelled:
            raise InvalidInput("it holds a NUL character; leave that out")
        if not isinstance(SETTINGS[name].default, bool):
            SETTINGS[name].check(spelled)
            return Value(text=spelled)
        if spelled.lower() not in ("true", "false"):
            raise InvalidInput(f"{names.quote(spelled)} is neither true nor false")
        return Value(boolean=spelled.lower() == "true")
    except InvalidInput as error:
        raise InvalidInput(f"cannot set {name}: {error}") from None


def text(model: Model, name: str) -> str:
    return model.settings[name].text if name in model.settings else str(SETTINGS[name].default)


def enabled(model: Model, name: str) -> bool:
    return model.settings[name].boolean if name in model.settings else bool(SETTINGS[name].default)


def egress_subnets(model: Model, relation: Relation | None, address: str) -> list[str]:
    """Where a unit's traffic comes from: the relation's `--via`, else the model's setting, else its own address."""
    if relation and relation.link.consuming and relation.link.via:
        return list(relation.link.via)
    try:
        return _subnets(text(model, "egress-subnets")) or [str(ipaddress.ip_network(address))]
    except ValueError:
        return []


def seconds(model: Model, name: str) -> float:
    return durations.parse(text(model, name))
