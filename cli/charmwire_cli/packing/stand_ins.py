"""Charmhub's empty charms, which test suites deploy by name only to have a machine or a principal."""

import hashlib
import io
from pathlib import Path

from charmwire.errors import InvalidInput
from charmwire.formats import archive, references, trees
from charmwire.formats.trees import Entry
from charmwire_cli import cache, terminal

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
    entries = {"metadata.yaml": Entry.file(_METADATA.format(name=name)), "hooks/start": Entry.file(_START, 0o755)}
    stream = io.BytesIO()
    trees.write(archive.with_revision(entries), stream)
    path = cache.folder("archives") / f"{hashlib.sha256(stream.getvalue()).hexdigest()}.charm"
    with cache.scratch() as scratch:
        (scratch / "charm").write_bytes(stream.getvalue())
        cache.keep(scratch / "charm", path)
    return path
