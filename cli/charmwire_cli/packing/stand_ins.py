"""Charmhub's empty charms, which test suites deploy by name only to have a machine or a principal."""

from pathlib import Path

from charmwire.errors import InvalidInput
from charmwire_cli import cache, terminal
from charmwire_cli.bundles import references
from charmwire_cli.packing import packer

_NAMES = ("ubuntu", "ubuntu-lite")

_METADATA = """\
name: {name}
summary: Nothing but a machine.
description: charmwire's stand-in for the charm of this name. It changes nothing on its machine.
storage:
  files: {{type: filesystem, multiple: {{range: 0-}}}}
"""
_START = """\
#!/bin/sh
[ -r /etc/os-release ] && . /etc/os-release
application-version-set -- "${VERSION_ID:-}"
status-set active ready
"""


def find(reference: str) -> Path | None:
    """An archive for a charm that is nowhere to be found, if we have one. It comes with a warning."""
    try:
        name = references.parse(reference).name
    except InvalidInput:
        return None
    if name not in _NAMES or Path(name).exists():  # Whoever has ./ubuntu more likely meant that.
        return None
    terminal.warn(f"there is no charm store, so {name} is a stand-in that only turns active")
    with cache.scratch() as root:
        (root / "hooks").mkdir()
        for path, text, mode in (("metadata.yaml", _METADATA.format(name=name), 0o644), ("hooks/start", _START, 0o755)):
            (root / path).write_text(text)
            (root / path).chmod(mode)
        return packer.prepare(root, terminal.note).path
