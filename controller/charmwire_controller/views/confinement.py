"""Telling from a failed hook's output that it needs more than a confined machine gives."""

import re

from charmwire import machine_kinds, names
from charmwire.errors import Reason
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.records_pb2 import Machine, Unit

_SYSTEM_PATH = r"/(?:etc|usr|var|opt|srv|run|root|home|lib|snap)\b"
_SYSTEM_TOOL = r"(?:apt|apt-get|add-apt-repository|dpkg|snap|systemctl|useradd|adduser|groupadd|sudo|mount|sysctl)"
# The first that matches is what the hook lacked.
_LACKS = {
    "a service manager": r"not been booted with systemd|Failed to connect to [\w ]{0,20}bus|snapd\.socket",
    "a writable system": (
        rf"Read-only file system|cannot lock /etc/|{_SYSTEM_PATH}.{{0,200}}Permission denied"
        rf"|Permission denied.{{0,10}}{_SYSTEM_PATH}|(?:open|acquire) .{{0,30}}lock.{{0,20}}/var/"
    ),
    "root": (
        r"are you root|(?:must|need to|needs to) (?:be |be run as |run as )root|(?:superuser|root) privilege|Only root"
        r"|Operation not permitted|no new privileges|^sudo: "
    ),
    "a system of its own": rf"Command .{{0,40}}\b{_SYSTEM_TOOL}'|\b(?:snap|systemctl|sudo): (?:command )?not found",
}


def lack(output: str) -> str:
    """What the output says that a hook lacked, such as "root"; or nothing."""
    return next((what for what, sign in _LACKS.items() if re.search(sign, output, re.IGNORECASE | re.MULTILINE)), "")


def hints(state: State, unit: Unit) -> list[Hint]:
    """The remedy for the unit's failed hook, if its machine's confinement looks like the cause."""
    output = queries.progress(state, unit).failure.stderr
    if not output or (state.get(Machine, unit.machine) or Machine()).provider != machine_kinds.LOCAL:
        return []
    if not (what := lack(output)):
        return []
    principal = unit.principal or unit.name
    text = f"{unit.name} seems to need {what}, which a local machine does not give"
    facts = {"unit": principal, "application": names.application_of(principal)}
    return [Hint(text=text, reason=Reason.NEEDS_REAL_MACHINE, facts=facts)]
