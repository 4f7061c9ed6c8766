"""Making a home's builds from this installation, with the bytecode that its earlier builds compiled."""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire_cli import cache
from charmwire_host import builds
from charmwire_host.home import Home


def install(home: Home) -> builds.Build:
    return builds.install(home, _bytecode())


def keep_bytecode(home: Home) -> None:
    """uv installs none, and nothing runs the daemons' modules where they are installed."""
    with contextlib.suppress(CharmwireError, OSError):
        if (build := builds.chosen(home)) and (bytecode := _bytecode()):
            builds.keep_bytecode(build, bytecode)


def _bytecode() -> Path | None:
    try:
        return cache.folder("bytecode") / hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:16]
    except CharmwireError:
        return None
