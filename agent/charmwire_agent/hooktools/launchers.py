"""A unit's two directories of tools. Each holds one small script under every tool's name."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import files

# On a hook's PATH: these share the hook's fate while it runs.
IN_HOOK = "hook"
# $CHARMWIRE_TOOLS.
OUT_OF_BAND = "out-of-band"

COMPILED_CLIENT = Path(__file__).with_name("tool-client")
PYTHON_CLIENT = (sys.executable, "-SI", str(Path(__file__).with_name("client.py")))

_SCRIPT, _DRAFT, _SPARE = ".launcher", ".launcher.new", ".spare"
_USAGE_EXIT_CODE = 64


@functools.cache
def best_client(compiled: Path = COMPILED_CLIENT) -> Sequence[str]:
    """The command that runs the compiled client, unless that is missing or was built for another system."""
    try:
        runs = subprocess.run([compiled], env={}, capture_output=True, timeout=5).returncode == _USAGE_EXIT_CODE
    except (OSError, subprocess.TimeoutExpired):
        runs = False
    return (str(compiled),) if runs else PYTHON_CLIENT


def copy_client(client: Sequence[str], directory: Path) -> list[str]:
    """Put the client in the directory, and return a command that runs it for a user who cannot read our own files."""
    *interpreter, program = client
    if interpreter:
        if not (python := shutil.which("python3", path=os.defpath)):
            raise Refused("cannot serve another user: this build has no compiled tool client; install python3 here")
        interpreter[0] = python
    draft = Path(shutil.copyfile(program, directory / ".client"))
    files.set_mode(draft, 0o755)
    return [*interpreter, str(draft.replace(directory / Path(program).name))]


def write(directory: Path, command: Sequence[str], tools: Collection[str]) -> None:
    """Make each tool run the command, with the tool's name and arguments after it. No tool is missing meanwhile."""
    text = _direct(command) or os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "${{0##*/}}" "$@"\n')
    script, fresh = directory / _SCRIPT, directory / _DRAFT
    directory.mkdir(parents=True, exist_ok=True)
    present = set(os.listdir(directory))
    if present == {_SCRIPT, *tools} and script.read_bytes() == text:
        return
    for name in present - set(tools):
        (directory / name).unlink()
    fresh.write_bytes(text)
    files.set_mode(fresh, 0o755)
    folder = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)  # Or each link would walk two long paths.
    try:
        for name in tools:
            # Hard links take no room, and keep their names when a caller resolves its path.
            os.link(_DRAFT, _SPARE if name in present else name, src_dir_fd=folder, dst_dir_fd=folder)
            if name in present:
                os.replace(_SPARE, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(folder)
    fresh.replace(script)


def _direct(command: Sequence[str]) -> bytes | None:
    """A launcher that starts no shell, which would cost as much as the rest of a call. client.c reads it.

    There is none unless the compiled client's path fits a "#!" line, which allows no spaces and only so many bytes.
    """
    client, *arguments = map(os.fsencode, command)
    line = b"#!%s --launcher\n" % client
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    fits = len(line.split()) == 2 and len(line) < (256 if kernel >= (5, 1) else 128)
    is_compiled = Path(command[0]).name == COMPILED_CLIENT.name
    return line + b"".join(word + b"\0" for word in arguments) if is_compiled and fits else None
