"""Making this host a machine. It runs from a runtime that the installer has unpacked in a draft folder."""

import concurrent.futures
import os
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from charmwire import machine_kinds, names
from charmwire.client import enrolment, private_files
from charmwire.client.tls import Credentials
from charmwire.errors import InvalidInput, Refused
from charmwire.v1.records_pb2 import Identity
from charmwire_agent.install.uninstall import SERVICES, remove_files
from charmwire_host import files, interfaces, machine_dir, system
from charmwire_host.machine_dir import MachineConfig, MachineDir

_CONNECT_TIMEOUT = 4.0
# Stands in for systemd. $0 is the machine's settings, which go first when it is uninstalled.
_LOOP = f'while [ -e "$0" ]; do "$@"; [ $? = {machine_dir.EXIT_RETIRED} ] && break; sleep 0.5; done'


def install(root: Path, ticket: bytes, addresses: Sequence[str], kind: str = machine_kinds.REMOTE) -> list[str]:
    """Returns what to tell the person. The token is spent last of all that is likely to fail."""
    runtime = Path(sys.prefix)
    reachable = _reachable(addresses)
    token = enrolment.decode(enrolment.encode(_credentials(ticket), reachable, Identity.MACHINE))
    credentials, enrolled = enrolment.enrol(token, runtime.parent / "access")
    identity, is_root = enrolled.identity, os.geteuid() == 0
    if identity.kind != Identity.MACHINE:
        raise Refused("cannot join: the token is a user's; `ctl add-machine --join` makes one for a machine")
    machine = MachineDir(machine_dir.installed_path(identity.model, identity.name, root))
    is_manual = machine_kinds.traits(kind).manual
    config = MachineConfig(
        identity.model,
        identity.name,
        identity.id,
        address=interfaces.source_towards(reachable[0]) if is_manual else interfaces.own_addresses()[0],
        storage_root=str(machine.path / "storage" if is_manual else machine_dir.GUEST_STORAGE),
        provider=kind,
        owned=is_root,
        service=is_root and system.has_systemd(),
    )
    if machine.exists():
        raise Refused(f"cannot join: {machine.path} holds an agent already; run {machine.path}/uninstall first")
    try:
        _write(machine, config, credentials, enrolled.addresses if is_manual else reachable, runtime)
        _start(machine, config)
    except BaseException:
        remove_files(machine)
        raise
    notes = [f"This host is machine {config.name}, at {config.address}; its agent is in {machine.path}"]
    if not is_root:
        notes.append(
            "WARNING sudo needs a password or is missing, so hooks run as this user and cannot install packages"
        )
    if not config.service:
        notes.append(f"WARNING the agent is not a systemd service; after a reboot, run {machine.path}/start")
    return notes


def _credentials(ticket: bytes) -> Credentials:
    blocks = re.findall(rb"-----BEGIN .*?-----END [A-Z ]+-----\n", ticket, re.DOTALL)
    if len(blocks) != 3:
        raise InvalidInput("cannot read the token: it is cut short or changed; paste the whole command")
    return Credentials(ca=blocks[2], certificate=blocks[0], key=blocks[1])


def _reachable(addresses: Sequence[str]) -> list[str]:
    def answers(address: str) -> bool:
        try:
            socket.create_connection(interfaces.split(address), _CONNECT_TIMEOUT).close()
        except OSError:
            return False
        return True

    with concurrent.futures.ThreadPoolExecutor(len(addresses)) as pool:
        if found := [each for each, is_open in zip(addresses, pool.map(answers, addresses), strict=True) if is_open]:
            return found
    remedy = "open the way there"
    if all(interfaces.is_loopback(interfaces.split(each)[0]) for each in addresses):
        remedy = (
            "it listens on loopback only; on its host, move it to an address with `ctl create-backup --filename F`, "
            "`ctl stop`, then `ctl bootstrap --restore F --listen ADDRESS`"
        )
    raise Refused(f"cannot reach the controller at {names.listing(addresses)} from this host; {remedy}")


def _write(
    machine: MachineDir, config: MachineConfig, credentials: Credentials, addresses: Sequence[str], runtime: Path
) -> None:
    # Workloads have users of their own, and must get through to their storage.
    for path in (machine.path, Path(config.storage_root)):
        private_files.make_private_directory(path).chmod(0o711 if config.owned else 0o700)
    machine.use_runtime(runtime.name)
    python = machine.runtime / "bin/python"
    scripts = {"uninstall": f"exec {shlex.quote(str(python))} -I -m charmwire_agent.install uninstall"}
    scripts["uninstall"] += f" {shlex.quote(str(machine.path))}"
    if not config.service:
        loop = shlex.join(["/bin/sh", "-c", _LOOP, str(machine.settings), *machine_dir.agent_command(machine.path)])
        scripts["start"] = f"cd /\nsetsid {loop} </dev/null >>{shlex.quote(str(machine.output))} 2>&1 &"
    for name, text in scripts.items():
        files.write_public(machine.path / name, f"#!/bin/sh\n{text}\n", executable=True)
    machine.create(config, credentials, addresses)
    runtime.replace(
        private_files.make_private_directory(machine.runtimes) / runtime.name
    )  # From here on we can import nothing more.


def _start(machine: MachineDir, config: MachineConfig) -> None:
    if config.service:
        unit = machine_dir.service_name(machine.path)
        files.write_public(SERVICES / unit, machine_dir.service_unit(machine.path))
        system.run("systemctl", "daemon-reload")
        system.run("systemctl", "enable", "--now", unit)
    else:
        variables = {"PATH": system.environment()["PATH"], "HOME": os.path.expanduser("~")}
        subprocess.run([machine.path / "start"], env=variables, start_new_session=True, check=True)
