"""Storage instances as custom volumes, each attached to at most one of the model's instances."""

import functools
from urllib.parse import quote, urlsplit

from charmwire.errors import Refused
from charmwire_controller.providers.lxd import plans
from charmwire_controller.providers.lxd.client import Client, Json
from charmwire_host.machine_dir import GUEST_STORAGE


async def find(client: Client, model: str, name: str) -> Json | None:
    """The volume, with its `pool`. Every pool is searched, since the default one may have changed."""
    for pool in await client.get("/1.0/storage-pools", recursion="1"):
        volume: Json | None = await client.find(_path(pool["name"], plans.name_for(model, name)))
        if volume and plans.owner(volume, model) == name:
            return volume | {"pool": pool["name"]}
    return None


def member_of(record: Json) -> str:
    """The cluster member that has a volume or an instance. Empty outside a cluster, and for a shared pool's volume."""
    return "" if record["location"] == "none" else str(record["location"])


async def attach(client: Client, model: str, name: str, size_mib: int, instance: Json) -> None:
    if (volume := await find(client, model, name)) is None:
        volume = await _create(client, model, name, size_mib, instance)
    elif member_of(volume) not in ("", member_of(instance)):
        raise Refused(
            f"its volume is on {member_of(volume)} and the machine on {member_of(instance)}; "
            f"use a unit on a new machine, or one on {member_of(volume)}"
        )
    await _detach(client, model, volume, keep=instance["name"])
    device = {"type": "disk", "pool": volume["pool"], "source": volume["name"], "path": str(GUEST_STORAGE / name)}
    await client.edit(f"/1.0/instances/{instance['name']}", functools.partial(_set_device, volume["name"], device))


async def detach(client: Client, model: str, name: str) -> None:
    if volume := await find(client, model, name):
        await _detach(client, model, volume)


async def delete(client: Client, model: str, name: str) -> None:
    if volume := await find(client, model, name):
        await _detach(client, model, volume)
        await client.change("DELETE", _path(volume["pool"], volume["name"]), target=member_of(volume))


async def _create(client: Client, model: str, name: str, size_mib: int, instance: Json) -> Json:
    """In the pool of the instance's root disk."""
    pool = plans.root_disk({"devices": instance["expanded_devices"]})[1]["pool"]
    config = plans.tags(model, name) | ({"size": f"{size_mib}MiB"} if size_mib else {})
    volume = {"name": plans.name_for(model, name), "content_type": "filesystem", "config": config}
    await client.change("POST", _path(pool, "").rstrip("/"), volume, target=member_of(instance))
    return volume | {"pool": pool, "used_by": []}


async def _detach(client: Client, model: str, volume: Json, keep: str = "") -> None:
    """From the model's own instances. If somebody has attached it to another, it stays there."""

    def remove(instance: Json) -> bool:
        return bool(plans.owner(instance, model)) and _set_device(volume["name"], None, instance)

    for path in (urlsplit(each).path for each in volume["used_by"] or ()):
        if path.startswith("/1.0/instances/") and path.count("/") == 3 and path != f"/1.0/instances/{keep}":
            await client.edit(path, remove)


def _set_device(name: str, device: dict[str, str] | None, instance: Json) -> bool:
    """Returns whether that changed anything."""
    before = instance["devices"].pop(name, None)
    if device:
        instance["devices"][name] = device
    return bool(before != device)


def _path(pool: str, volume: str) -> str:
    return f"/1.0/storage-pools/{quote(pool)}/volumes/custom/{volume}"
