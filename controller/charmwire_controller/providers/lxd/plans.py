"""What to ask LXD for: names and tags, an image, limits, devices and a cluster member. It does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import Refused
from charmwire_controller.providers.lxd.remotes import Remote
from charmwire_host import interfaces

Json = dict[str, Any]
Devices = dict[str, dict[str, str]]

DEFAULT_BASE = "ubuntu@24.04"
VIRTUAL_MACHINE = "virtual-machine"
# The beginnings of the names of the devices that we add. An instance's other devices are left alone.
CONTROLLER_DEVICE = "charmwire-controller-"
PORT_DEVICE = "charmwire-port-"

_MODEL_TAG = "user.charmwire.model"
_NAME_TAG = "user.charmwire.name"


def name_for(model: str, name: str) -> str:
    """LXD's name for a machine's instance or a storage instance's volume. Being fixed, it is never made twice."""
    return f"charmwire-{model[-8:]}-{name.replace('/', '-')}"


def tags(model: str, name: str) -> dict[str, str]:
    return {_MODEL_TAG: model, _NAME_TAG: name}


def owner(record: Json, model: str) -> str:
    """The model's machine or storage instance that an instance or a volume is, if any. A copy of one is not ours."""
    config = record["config"] or {}
    name: str = config.get(_NAME_TAG, "")
    return name if config.get(_MODEL_TAG) == model and record["name"] == name_for(model, name) else ""


def instance_type(constraints: Mapping[str, str]) -> str:
    wanted = constraints.get("virt-type") or "container"
    if wanted not in ("container", VIRTUAL_MACHINE):
        raise Refused(f"LXD has no virt-type {names.quote(wanted)}; use container or {VIRTUAL_MACHINE}")
    return wanted


def local_aliases(base: str, constraints: Mapping[str, str], architecture: str) -> list[str]:
    """The aliases on the server itself that may name the image, the best first. One is Juju's."""
    if wanted := constraints.get("image-id"):
        return [] if ":" in wanted else [wanted]
    vm = "/vm" if instance_type(constraints) == VIRTUAL_MACHINE else ""
    return [f"{base}{vm}", f"juju/{base}/{architecture}{vm}", f"{base.replace('@', '/')}{vm}"]


def remote_source(base: str, constraints: Mapping[str, str], servers: Mapping[str, Remote]) -> tuple[Remote, str]:
    """The image server and its alias, for an image that is not on the server itself."""
    system, _, release = base.partition("@")
    if wanted := constraints.get("image-id"):
        server, _, alias = wanted.partition(":")
    elif system == "ubuntu" and "ubuntu" in servers:
        server, alias = "ubuntu", release
    else:
        # Only the cloud variant has cloud-init, which Ubuntu's own images have and charms count on.
        server, alias = "images", f"{system}/{release}" + ("/cloud" if system == "ubuntu" else "")
    if server not in servers:
        raise Refused(
            f"there is no image remote {names.quote(server)} to fetch {alias} from; add it with `lxc remote add`, "
            f"or give an image of the server the alias {base}"
        )
    return servers[server], alias


def root_disk(profile: Json) -> tuple[str, dict[str, str]]:
    """The name and the settings of the profile's root device."""
    for name, device in profile["devices"].items():
        if device.get("type") == "disk" and device.get("path") == "/":
            return name, dict(device)
    raise Refused("LXD's default profile has no root disk; run `lxd init --auto` or `incus admin init --auto`")


def instance(model: str, name: str, constraints: Mapping[str, str], profile: Json) -> Json:
    """The request that makes the machine, apart from its image."""
    kind, (root_name, root) = instance_type(constraints), root_disk(profile)
    config = tags(model, name) | {"boot.autostart": "true"}
    if kind != VIRTUAL_MACHINE:
        config["security.nesting"] = "true"  # As Juju sets it: snaps and systemd's sandboxes need it.
    if cores := int(constraints.get("cores") or 0):
        config["limits.cpu"] = str(cores)
    if memory := directives.parse_size(constraints.get("mem") or "0"):
        config["limits.memory"] = f"{memory}MiB"
    if size := directives.parse_size(constraints.get("root-disk") or "0"):
        root["size"] = f"{size}MiB"
    if pool := constraints.get("root-disk-source"):
        root["pool"] = pool
    request = {"name": name_for(model, name), "type": kind, "config": config, "devices": {root_name: root}}
    return request | ({"instance_type": wanted} if (wanted := constraints.get("instance-type")) else {})


def member(zones: str, required: Mapping[str, str], online: Collection[str], load: Mapping[str, int]) -> str:
    """The cluster member to make an instance on, or "" to let LXD choose.

    `required` has members that it must be on, by the reason. `load` counts the instances on each member.
    """
    allowed = [each for each in zones.split(",") if each]
    for reason, wanted in required.items():
        if allowed and wanted not in allowed:
            raise Refused(f"{reason} is on {wanted}, but the machine must be on {' or '.join(allowed)}")
        allowed = [wanted]
    if not allowed:
        return ""
    if not (usable := [each for each in allowed if each in online]):
        raise Refused(f"LXD has no member {' or '.join(allowed)} online; it has {names.listing(online)}")
    return min(usable, key=lambda each: load.get(each, 0))


def controller_devices(addresses: Sequence[str]) -> Devices:
    """Proxies by which a container reaches controllers that listen only on its host's loopback, at the same address."""
    return {
        f"{CONTROLLER_DEVICE}{interfaces.split(each)[1]}": {
            "type": "proxy",
            "bind": "instance",
            "listen": f"tcp:{each}",
            "connect": f"tcp:{each}",
        }
        for each in addresses
        if interfaces.is_loopback(interfaces.split(each)[0])
    }


def replace_devices(record: Json, prefix: str, wanted: Devices) -> bool:
    """Make `wanted` the instance's only devices whose names begin so. Returns whether that changed anything."""
    before = record["devices"]
    record["devices"] = {name: each for name, each in before.items() if not name.startswith(prefix)} | wanted
    return bool(record["devices"] != before)


def address_of(state: Json) -> str:
    """A running instance's IPv4 address, if it has one yet."""
    addresses = (each for link in (state["network"] or {}).values() for each in link["addresses"])
    return next((each["address"] for each in addresses if (each["family"], each["scope"]) == ("inet", "global")), "")
