"""Installing the agent in a running instance. It enrols by token, so its key never leaves the instance."""

import asyncio
import time
from collections.abc import Sequence

from charmwire import machine_kinds
from charmwire.errors import Refused
from charmwire_controller.providers.base import MachineSpec
from charmwire_controller.providers.lxd import plans
from charmwire_controller.providers.lxd.client import ApiError, Client
from charmwire_host import agent_runtime, machine_dir
from charmwire_host.home import Home

_TIME_TO_BOOT = 180.0
_INSTALLER, _TICKET = "/root/charmwire-installer.sh", "/root/charmwire-ticket"
# An installation that a dead controller began goes on, and the lock makes the next controller wait for it.
_LOCKED_SHELL = ("flock", "/run/charmwire-install.lock", "sh", "-ec")
# cloud-init adds the `ubuntu` user and apt's sources, and would hold apt's lock against the first hook.
_AWAIT_BOOT = """
[ -d /run/systemd/system ]
systemctl show --property=Version >/dev/null
if command -v cloud-init; then timeout 600 cloud-init status --wait || true; fi
"""
# $0 is the agent's folder, and $1 its service. The rest are the controllers' addresses.
_RESUME = """
service=$1; shift
[ -e "$0/machine.json" ]
for address; do grep -qxF "$address" "$0/access/controllers" || echo "$address" >>"$0/access/controllers"; done
systemctl enable --now "$service"
"""
_INSTALL = f"""
trap 'rm -f {_INSTALLER} {_TICKET}' EXIT
grep -qsF "/${{0##*/}}" /proc/self/mountinfo || rm -rf "$0"
[ ! -e "$0" ] || {{ echo "ERROR cannot install the agent afresh: unmount what is mounted in $0" >&2; exit 1; }}
sh {_INSTALLER} --provider {machine_kinds.LXD} {_TICKET} "$@"
"""


async def installer(home: Home) -> bytes:
    return await asyncio.to_thread(lambda: agent_runtime.installer(agent_runtime.ensure(home)))


async def ensure(client: Client, home: Home, spec: MachineSpec, addresses: Sequence[str]) -> None:
    """Make sure that the agent runs, and knows of these addresses: a controller may have moved to another port."""
    instance, folder = plans.name_for(spec.model, spec.name), machine_dir.installed_path(spec.model, spec.name)
    await _await_boot(client, instance, spec)
    resume = (_RESUME, str(folder), machine_dir.service_name(folder), *addresses)
    status, errors = await client.execute(instance, *_LOCKED_SHELL, *resume)
    if status and not spec.instance_id:  # An agent that has once run has units, and is never installed afresh.
        await spec.report("installing the agent")
        await client.push(instance, _INSTALLER, await installer(home))
        await client.push(instance, _TICKET, (await spec.invite()).ticket)
        status, errors = await client.execute(instance, *_LOCKED_SHELL, _INSTALL, str(folder), *addresses)
    if status:
        why = errors.strip().rpartition("\n")[2].removeprefix("ERROR ")
        raise Refused(why or f"the agent's files in {folder} of {instance} are gone; remove the machine by force")


async def _await_boot(client: Client, instance: str, spec: MachineSpec) -> None:
    deadline = time.monotonic() + _TIME_TO_BOOT
    if not spec.instance_id:
        await spec.report("waiting for it to boot and get an address")
    while not plans.address_of(await client.get(f"/1.0/instances/{instance}/state")):
        if time.monotonic() > deadline:
            raise Refused(
                f"{instance} has no IPv4 address; the default profile needs a network with DHCP that the host's "
                "firewall lets through, and the image must ask for one"
            )
        await asyncio.sleep(0.25)
    while why := await _why_not_booted(client, instance):
        if time.monotonic() > deadline:
            raise Refused(f"{instance} does not boot with systemd: {why}")
        await asyncio.sleep(0.5)


async def _why_not_booted(client: Client, instance: str) -> str:
    try:
        status, errors = await client.execute(instance, "sh", "-ec", _AWAIT_BOOT)
    except ApiError as error:  # A virtual machine runs commands only once LXD's own agent is up in it.
        return str(error)
    return (errors.strip() or "it is not running there") if status else ""
