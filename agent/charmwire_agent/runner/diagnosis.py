"""Why a script did not run, in its author's terms. The kernel says "no such file" for half of these."""

import codecs
import errno
import os
import signal
from pathlib import Path

from charmwire import names


def of_exit(status: int, script: Path | None = None, name: str = "") -> str:
    if status < 0:
        return f"signal: {(signal.strsignal(-status) or str(-status)).lower()}"
    # `#!/usr/bin/env bash\r` does start, and fails with a message that hides the reason.
    if script and _has_crlf(_first_line(script)):
        return f"exit status {status}: {_crlf(name)}"
    return f"exit status {status}"


def of_start(error: OSError, script: Path, name: str) -> str:
    first_line = _first_line(script)
    if script.is_symlink() and not script.exists():
        return f"{name} is a link to {names.quote(os.readlink(script))}, which does not exist"
    if script.is_dir():
        return f"{name} is a directory, not a program"
    if error.errno == errno.EACCES and script.exists() and not script.stat().st_mode & 0o111:
        return f"{name} is not executable; run `chmod +x {name}` in the charm and refresh it"
    if first_line.startswith(codecs.BOM_UTF8):
        return f"{name} starts with a byte order mark; run `dos2unix {name}` in the charm and refresh it"
    if _has_crlf(first_line):
        return _crlf(name)
    if error.errno == errno.ENOEXEC and not first_line.startswith(b"\x7fELF"):
        return f"{name} does not say how to run it; start it with a line such as #!/bin/sh"
    if error.errno in (errno.ENOENT, errno.EACCES) and (words := first_line.removeprefix(b"#!").split()):
        interpreter = os.fsdecode(words[0])
        if first_line.startswith(b"#!") and not os.access(interpreter, os.X_OK):
            return f"{name} needs the interpreter {names.quote(interpreter)}, which this machine does not have"
    return f"cannot run {name}: {(error.strerror or str(error)).lower()}"


def _has_crlf(first_line: bytes) -> bool:
    return first_line.startswith(b"#!") and first_line.endswith(b"\r")


def _crlf(name: str) -> str:
    return f"{name} has Windows (CRLF) line ends; run `dos2unix {name}` in the charm and refresh it"


def _first_line(script: Path) -> bytes:
    try:
        if not script.is_file():
            return b""
        with script.open("rb") as file:
            return file.read(512).partition(b"\n")[0]
    except OSError:
        return b""
