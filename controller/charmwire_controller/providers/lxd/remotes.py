"""The servers that the user's own `lxc` or `incus` knows: the local daemon's socket, and the configured remotes."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from charmwire import names
from charmwire.errors import Refused

LOCAL = "local"

_SOCKETS = (
    "/var/snap/lxd/common/lxd/unix.socket",
    "/var/lib/lxd/unix.socket",
    "/run/incus/unix.socket",
    "/var/lib/incus/unix.socket",
)
_CLIENT_FOLDERS = ("snap/lxd/common/config", ".config/lxc", ".config/incus")
# The image servers that each client knows without being told.
_IMAGE_SERVERS = {
    "lxd": {
        "ubuntu": "https://cloud-images.ubuntu.com/releases",
        "ubuntu-daily": "https://cloud-images.ubuntu.com/daily",
        "ubuntu-minimal": "https://cloud-images.ubuntu.com/minimal/releases",
        "images": "https://images.lxd.canonical.com",
    },
    "incus": {"images": "https://images.linuxcontainers.org"},
}
# Older clients wrote Incus's image server into their configuration. It no longer serves LXD.
_CLOSED_TO_LXD = _IMAGE_SERVERS["incus"]["images"]


@dataclasses.dataclass(frozen=True)
class Remote:
    name: str
    # An https URL, or "unix:" and a socket's path.
    address: str
    protocol: str = "lxd"
    project: str = ""
    # The client's folder that configures it, and holds the certificates.
    folder: Path | None = None

    @property
    def socket(self) -> str:
        return "/" + self.address.removeprefix("unix:").lstrip("/") if self.address.startswith("unix:") else ""

    @property
    def certificate(self) -> Path | None:
        """The server's own, if the user accepted it when adding the remote."""
        path = self.folder and self.folder / "servercerts" / f"{self.name}.crt"
        return path if path and path.exists() else None


def local_socket(environment: Mapping[str, str] = os.environ) -> str:
    """The local daemon's socket, whether it is there or not. Where a variable names one, no other is tried."""
    for prefix in ("LXD", "INCUS"):
        if path := environment.get(f"{prefix}_SOCKET"):
            return path
        if folder := environment.get(f"{prefix}_DIR"):
            return os.path.join(folder, "unix.socket")
    return next(filter(os.path.exists, _SOCKETS), _SOCKETS[0])


def local_problem(environment: Mapping[str, str] = os.environ) -> str:
    """Why this user cannot call the local daemon, and the remedy. It connects to nothing."""
    path = local_socket(environment)
    try:
        os.stat(path)
    except PermissionError:
        pass
    except OSError:
        return (
            "neither LXD nor Incus runs on the controller's host; install one and run `lxd init --auto` or "
            "`incus admin init --auto`, or name a remote in the model setting lxd-remote"
        )
    if os.access(path, os.W_OK):
        return ""
    group = "incus-admin" if "incus" in path else "lxd"
    return f"the controller may not use {path}; join the group {group}, log in again and restart the controller"


def server(name: str, environment: Mapping[str, str] = os.environ) -> Remote:
    """The server of that name that runs instances."""
    known = _configured(environment)
    remote = known.get(name) or (Remote(LOCAL, "unix:") if name == LOCAL else None)
    if remote is None:
        raise Refused(
            f"the controller's user has no LXD remote {names.quote(name)}{names.suggestion(name, known)}; "
            "add it with `lxc remote add` or `incus remote add`"
        )
    if remote.protocol not in ("lxd", "incus"):
        raise Refused(f"the remote {name} serves only images; set lxd-remote to a server that runs instances")
    return dataclasses.replace(remote, address=f"unix:{local_socket(environment)}") if remote.socket == "/" else remote


def image_servers(flavour: str, environment: Mapping[str, str] = os.environ) -> dict[str, Remote]:
    """Where a daemon of the flavour "lxd" or "incus" can fetch images, by name."""
    found = {name: Remote(name, url, "simplestreams") for name, url in _IMAGE_SERVERS.get(flavour, {}).items()}
    for name, remote in _configured(environment).items():
        if not remote.socket and (flavour, remote.address.rstrip("/")) != ("lxd", _CLOSED_TO_LXD):
            found[name] = remote
    return found


def _configured(environment: Mapping[str, str]) -> dict[str, Remote]:
    """Of two remotes with one name, LXD's counts before Incus's."""
    named = [Path(environment[name]) for name in ("LXD_CONF", "INCUS_CONF") if environment.get(name)]
    home = Path(environment.get("HOME") or Path.home())
    found: dict[str, Remote] = {}
    for folder in named or [home / each for each in _CLIENT_FOLDERS]:
        found = _read(folder) | found
    return found


def _read(folder: Path) -> dict[str, Remote]:
    path = folder / "config.yml"
    try:
        document: Any = yaml.safe_load(path.read_bytes()) or {}
        return {
            str(name): Remote(
                str(name), str(each["addr"]), str(each.get("protocol") or "lxd"), str(each.get("project") or ""), folder
            )
            for name, each in (document.get("remotes") or {}).items()
        }
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        raise Refused(
            f"cannot read {path}: it is not YAML with an `addr` for each of its `remotes`; repair it"
        ) from None
