"""Which units a machine has files of. Its agent reports them, and a restore reads those that no agent can."""

import os
from pathlib import Path

from charmwire import names
from charmwire.v1.backups_pb2 import Inventory
from charmwire_host import files

# In a machine's directory.
UNITS = "units"
# In a unit's: its id, and the digest of its unpacked charm followed by a space.
UNIT_ID = "id"
CHARM_DIGEST = "charm.digest"


def unit_names(machine: Path) -> list[str]:
    units = machine / UNITS
    tags = sorted(os.listdir(units)) if os.access(units, os.R_OK) and units.is_dir() and not units.is_symlink() else []
    found = ("/".join(tag.removeprefix("unit-").rsplit("-", 1)) for tag in tags)
    return [name for name in found if names.is_valid("unit", name)]


def take(machine: Path) -> Inventory:
    found = Inventory()
    for name in unit_names(machine):
        directory = machine / UNITS / names.unit_tag(name)
        number = _first_word(directory / UNIT_ID)
        is_id = number.isascii() and number.isdigit() and len(number) < 20
        found.units.add(name=name, id=int(number) if is_id else 0, charm=_first_word(directory / CHARM_DIGEST))
    return found


def _first_word(path: Path) -> str:
    try:
        return files.read_untrusted(path).decode(errors="replace").partition(" ")[0]
    except OSError:
        return ""
