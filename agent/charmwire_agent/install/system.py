"""Preparing and rebooting a container or a remote host, and the programs that charms look for there at fixed paths.

Those of a real Juju on the same host are left alone.
"""

import contextlib
import dataclasses
import json
import logging
import time
from pathlib import Path

from charmwire import machine_kinds
from charmwire.errors import Refused
from charmwire.v1.records_pb2 import MachineTraits
from charmwire.version import JUJU_VERSION
from charmwire_host import files, interfaces, system
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)

# After this we take it that the reboot is not coming, and restart only ourselves.
_TIME_TO_REBOOT = 600.0
_TIME_FOR_DHCP = 30.0
_MARK = "#!/bin/sh\n# Written by charmwire.\n"
_MACHINES = Path("/var/lib/charmwire")
_EXEC_PATHS = (Path("/usr/bin/juju-exec"), Path("/usr/bin/juju-run"))
_JUJU_TOOLS = Path("/var/lib/juju/tools")
_EXEC = f"""\
if [ "${{1-}}" = --no-context ]; then
    shift
    exec /bin/sh -c "$*"
fi
# Hand over to the tool of the unit that is named, or else of the only one here.
for word in "$@" ""; do
    word=${{word#--unit=}}
    case $word in
        "") tag='unit-*' ;;
        *[!a-z0-9/-]*) continue ;;
        */*) tag=unit-${{word%/*}}-${{word##*/}} ;;
        unit-*) tag=$word ;;
        *) continue ;;
    esac
    count=0
    for tool in {_MACHINES}/*/units/$tag/tools/out-of-band/juju-exec; do
        [ -x "$tool" ] && count=$((count + 1)) && found=$tool
    done
    [ $count = 1 ] && exec "$found" "$@"
done
echo "ERROR cannot tell which unit of this machine to run as; as root, write juju-exec UNIT COMMANDS" >&2
exit 1
"""
_JUJUD = """\
[ "${{1-}}" = version ] && exec echo {version}
echo "ERROR this stands in for Juju's agent, and knows only the command version" >&2
exit 2
"""


def traits(config: MachineConfig) -> MachineTraits:
    return machine_kinds.traits(config.provider)


def prepare(machine: MachineDir) -> MachineConfig:
    """Install the programs that charms expect, and return the machine's settings with its present address."""
    config = machine.config()
    if config.owned:
        try:
            _install_programs(config.name)
        except OSError as error:
            logger.warning("cannot write %s, which some charms need: %s", error.filename, error.strerror)
    if traits(config).manual:
        sources = map(interfaces.source_towards, machine.access.addresses())
        config = dataclasses.replace(config, address=next(filter(None, sources), config.address))
    elif traits(config).outside_home:
        config = dataclasses.replace(config, address=_leased_address(config.address))
    return config


def _leased_address(last: str) -> str:
    """The machine's own address, which DHCP may have yet to give. Its way to the controller may be a proxy."""
    deadline = time.monotonic() + _TIME_FOR_DHCP
    while last not in (own := interfaces.own_addresses()) and time.monotonic() < deadline:
        if own and interfaces.uplinks():
            return own[0]
        time.sleep(0.2)
    return last


def reboot() -> None:
    """Reboot the host, for an agent that systemd will start again. Blocks, so that it is not started too early."""
    try:
        system.run("systemctl", "reboot")
    except Refused as error:
        logger.error("cannot reboot, so only the agent restarts: %s", error)
    else:
        time.sleep(_TIME_TO_REBOOT)


def _install_programs(machine: str) -> None:
    version = f"{JUJU_VERSION}-{system.base().partition('@')[0]}-{system.architecture()}"
    wanted = {**dict.fromkeys(_EXEC_PATHS, _EXEC), _jujud(machine): _JUJUD.format(version=version)}
    for path, text in wanted.items():
        if not path.exists() or (_is_ours(path) and path.read_text() != _MARK + text):
            files.write_public(path, _MARK + text, executable=True)


def remove_programs(machine: str) -> None:
    """Delete the programs at fixed paths, except those that another machine on this host uses."""
    others = [json.loads(path.read_bytes())["name"] for path in _MACHINES.glob("*/machine.json")]
    for path in (*(() if others else _EXEC_PATHS), *(() if machine in others else [_jujud(machine)])):
        if _is_ours(path):
            path.unlink()
    for folder in (_jujud(machine).parent, _JUJU_TOOLS, _JUJU_TOOLS.parent):
        files.remove_if_empty(folder)


def _jujud(machine: str) -> Path:
    return _JUJU_TOOLS / f"machine-{machine}" / "jujud"


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK.encode()
    return False
