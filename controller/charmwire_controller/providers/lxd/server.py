"""One LXD or Incus server, or cluster: making, starting, finding and deleting the instances of machines."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from urllib.parse import quote

from charmwire import names
from charmwire.errors import Refused
from charmwire_controller.providers.base import MachineSpec
from charmwire_controller.providers.lxd import plans, remotes, volumes
from charmwire_controller.providers.lxd.client import Client, Json
from charmwire_host import interfaces, system


class Server:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def find(self, model: str, name: str) -> Json | None:
        """The machine's instance. One that has its name without its tags is somebody else's."""
        instance: Json | None = await self.client.find(_path(model, name))
        return instance if instance and plans.owner(instance, model) == name else None

    async def need(self, model: str, name: str) -> Json:
        if instance := await self.find(model, name):
            return instance
        raise Refused(f"its instance {plans.name_for(model, name)} has been deleted; remove the machine by force")

    async def machines(self, model: str) -> list[str]:
        listed = await self.client.get("/1.0/instances", recursion="1")
        return [name for each in listed if (name := plans.owner(each, model))]

    async def addresses_for(self, constraints: Mapping[str, str], addresses: Sequence[str]) -> list[str]:
        """Those of the controllers' addresses that such an instance can call. Loopback is for containers here."""
        is_here = self.client.remote.socket and not (await self.client.environment())["server_clustered"]
        if is_here and plans.instance_type(constraints) != plans.VIRTUAL_MACHINE:
            return list(addresses)
        if public := [each for each in addresses if not interfaces.is_loopback(interfaces.split(each)[0])]:
            return public
        raise Refused(
            "a virtual machine, a cluster or a remote server must call the controller over the network, and it listens "
            "only on loopback; bootstrap it, or restore its backup, with --listen ADDRESS"
        )

    async def create(self, spec: MachineSpec, host: Mapping[str, str], begin: Callable[[], Awaitable[None]]) -> None:
        """Make the instance unless it exists. `host` has the member that it must be on, if any, by the reason.

        `begin` is called before anything is made or adopted.
        """
        name = plans.name_for(spec.model, spec.name)
        await self.client.wait_for_operations(name, spec.report)
        if await self.find(spec.model, spec.name):
            await begin()  # A restored backup may be older than the model's first launch.
            return
        if await self.client.find(_path(spec.model, spec.name)):
            raise Refused(f"LXD has an instance {name} that is not this machine's; rename it with `lxc move`")
        environment = await self.client.environment()
        _check_architecture(spec.constraints, environment)
        request = plans.instance(
            spec.model, spec.name, spec.constraints, await self.client.get("/1.0/profiles/default")
        )
        target = await self._choose_member(spec, host, environment)
        request["source"], image = await self._choose_image(spec, environment)
        await begin()
        await spec.report(f"making {name} from the image {image}")

        async def report(progress: str) -> None:
            await spec.report(f"image {image}: {progress}")

        await self.client.change("POST", "/1.0/instances", request, target=target, report=report)

    async def boot(self, model: str, name: str, controllers: Sequence[str]) -> None:
        """Start the instance, with a way to those controllers that are on loopback."""
        devices = plans.controller_devices(controllers)
        instance = await self.need(model, name)
        await self.client.edit(
            _path(model, name), lambda record: plans.replace_devices(record, plans.CONTROLLER_DEVICE, devices)
        )
        if instance["status"] == "Stopped":
            # It would not start if a program had taken one of its ports meanwhile. They are published again afterwards.
            await self.client.edit(_path(model, name), lambda each: plans.replace_devices(each, plans.PORT_DEVICE, {}))
        if instance["status"] != "Running":
            action = "unfreeze" if instance["status"] == "Frozen" else "start"
            await self.client.change("PUT", f"{_path(model, name)}/state", {"action": action, "timeout": -1})

    async def delete(self, model: str, name: str) -> None:
        await self.client.wait_for_operations(plans.name_for(model, name))
        if instance := await self.find(model, name):
            if instance["status"] != "Stopped":
                await self.client.change("PUT", f"{_path(model, name)}/state", {"action": "stop", "force": True})
            await self.client.change("DELETE", _path(model, name))

    async def _choose_image(self, spec: MachineSpec, environment: Json) -> tuple[Json, str]:
        """The request's `source`, and the image's name as `lxc` would spell it."""
        base, wanted = spec.base or plans.DEFAULT_BASE, spec.constraints.get("image-id", "")
        for alias in plans.local_aliases(base, spec.constraints, system.architecture()):
            if await self.client.find(f"/1.0/images/aliases/{quote(alias, safe='')}"):
                return {"type": "image", "alias": alias}, alias
        if wanted and ":" not in wanted:
            if not await self.client.find(f"/1.0/images/{quote(wanted, safe='')}"):
                raise Refused(f"LXD has no image {names.quote(wanted)}; give an alias, a fingerprint or REMOTE:ALIAS")
            return {"type": "image", "fingerprint": wanted}, wanted
        servers = await asyncio.to_thread(remotes.image_servers, environment["server"])
        remote, alias = plans.remote_source(base, spec.constraints, servers)
        source = {
            "type": "image",
            "mode": "pull",
            "server": remote.address,
            "protocol": remote.protocol,
            "alias": alias,
        }
        if remote.certificate:
            source["certificate"] = remote.certificate.read_text()
        return source, f"{remote.name}:{alias}"

    async def _choose_member(self, spec: MachineSpec, host: Mapping[str, str], environment: Json) -> str:
        zones = spec.constraints.get("zones", "")
        if not environment["server_clustered"]:
            plans.member(zones, host, [environment["server_name"]], {})  # As in Juju, a lone server is one zone.
            return ""
        required = dict(host)
        for name in spec.storage:
            if (volume := await volumes.find(self.client, spec.model, name)) and volumes.member_of(volume):
                required[f"storage {name}"] = volumes.member_of(volume)
        if not (zones or required):
            return ""
        members = await self.client.get("/1.0/cluster/members", recursion="1")
        load = Counter(each["location"] for each in await self.client.get("/1.0/instances", recursion="1"))
        return plans.member(
            zones, required, [each["server_name"] for each in members if each["status"] == "Online"], load
        )


def _check_architecture(constraints: Mapping[str, str], environment: Json) -> None:
    """The agent is a copy of the controller's own Python."""
    ours, theirs = system.architecture(), environment["kernel_architecture"]
    for what, found in (("the constraint arch", constraints.get("arch") or ours), ("the LXD server", theirs)):
        if names.ARCHITECTURE_NAMES.get(found, found) != ours:
            raise Refused(f"{what} is {found}, but the agent runs only on the controller's architecture, {ours}")


def _path(model: str, name: str) -> str:
    return f"/1.0/instances/{plans.name_for(model, name)}"
