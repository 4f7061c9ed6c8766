"""Write the `juju` and `charmcraft` scripts that run compat/shims.py. They exist only where someone asks for them."""

import os
import shlex
import sys
from pathlib import Path

from charmwire.errors import Refused

PROGRAMS = ("juju", "charmcraft")
_HEADER = b"#!/bin/sh\n# Written by `ctl shim`.\n"


def write(directory: Path) -> None:
    for program in PROGRAMS:
        path = directory / program
        if os.path.lexists(path) and not _is_ours(path):
            raise Refused(f"cannot write {path}: it exists and is not one of our shims; choose another folder")
    directory.mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS:
        # -P keeps a charm's own modules in the working directory from standing in for ours.
        command = shlex.join([sys.executable, "-P", "-m", "charmwire_cli.compat.shims", program])
        draft = directory / f".{program}.{os.getpid()}"
        draft.write_bytes(_HEADER + os.fsencode(f'exec {command} "$@"\n'))
        draft.chmod(0o755)
        draft.replace(directory / program)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER
