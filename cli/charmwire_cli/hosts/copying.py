"""`ctl scp` for a machine with no SSH server. Files travel as a tar archive, through a shell on each side."""

import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from charmwire import names
from charmwire.errors import Refused
from charmwire_cli.hosts import shell
from charmwire_cli.hosts.shell import Target

# As scp does, it follows links, and takes folders only with -r ($0).
_PACK = """
[ -e "$1" ] || { echo "there is no such file" >&2; exit 1; }
[ ! -d "$1" ] || [ "$0" = r ] || { echo "it is a folder; pass -r" >&2; exit 1; }
if [ -d "$1" ]; then cd -- "$1" && set -- "$PWD"; fi
cd -- "$(dirname -- "$1")" && exec tar -chf - "./$(basename -- "$1")"
"""
# $0 is tar's flag for the files' times, $1 the archive's one entry and $2 the destination.
_UNPACK = """
if [ -d "$2" ]; then cd -- "$2" && exec tar -x"$0"of -; exit; fi
case $2 in */) echo "there is no such folder" >&2; exit 1 ;; esac
draft=$(mktemp -d "$(dirname -- "$2")/.charmwire-XXXXXX" 2>/dev/null) || {
    echo "its folder is missing, or cannot be written" >&2; exit 1; }
trap 'rm -rf -- "$draft"' EXIT
tar -x"$0"of - -C "$draft" || exit
if [ -e "$2" ]; then cat -- "$draft/$1" >"$2"; else mv -- "$draft/$1" "$2"; fi
"""


class Place:
    """A path here, or on a machine."""

    def __init__(self, text: str, target: Target | None, path: str) -> None:
        self.text = text
        self.target = target
        # A machine's shell starts in its home folder.
        self.path = ("." if path in ("", "~") else path.removeprefix("~/") or ".") if target else path

    def run(self, script: str, words: Sequence[str], stdin: IO[bytes] | None, stdout: IO[bytes] | None) -> str:
        """Returns why it failed, or nothing."""
        command = ["sh", "-c", script, *words]
        if self.target:
            errors = bytearray()
            given = shell.chunks_of(stdin.fileno()) if stdin else ()
            code = self.target.run(shlex.join(command), given, stdout.write if stdout else len, errors.extend)
            said = bytes(errors)
        else:
            done = subprocess.run(command, stdin=stdin or subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE)
            code, said = done.returncode, done.stderr
        return (said.decode(errors="replace").strip().partition("\n")[0] or f"exit status {code}") if code else ""


def copy(sources: Sequence[Place], destination: Place, *, recursive: bool, keep_times: bool) -> None:
    into = destination.path + "/" * (len(sources) > 1)
    for source in sources:
        for path in _expand(source):
            with tempfile.TemporaryFile() as archive:
                if problem := source.run(_PACK, ["r" * recursive, path], None, archive):
                    raise Refused(f"cannot copy {source.text}: {problem}")
                entry = _only_entry(archive, source, path)
                os.lseek(archive.fileno(), 0, os.SEEK_SET)
                words = ["p" if keep_times else "m", entry, into + "/" * (path != source.path)]
                if problem := destination.run(_UNPACK, words, archive, None):
                    raise Refused(f"cannot copy to {destination.text}: {problem}")


def _expand(source: Place) -> list[str]:
    """A pattern in a machine's path. Here, the user's own shell has done that."""
    if not source.target or not set(source.path) & set("*?["):
        return [source.path]
    with tempfile.TemporaryFile() as listing:
        source.run('IFS=; [ -e "$0" ] && printf "%s\\0" "$0" || printf "%s\\0" $0', [source.path], None, listing)
        listing.seek(0)
        return [os.fsdecode(each) for each in listing.read().split(b"\0") if each] or [source.path]


def _only_entry(archive: IO[bytes], source: Place, path: str) -> str:
    """A machine is not trusted with our files: it may send only what was asked for."""
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive, mode="r:") as opened:
            members = opened.getmembers()
    except tarfile.TarError:
        raise Refused(f"cannot copy {source.text}: its shell printed something besides the file") from None
    entry = PurePosixPath(members[0].name).name if members else ""
    asked = Path(path).name
    for member in members:
        for name in (member.name, *([member.linkname] if member.islnk() else [])):
            parts = PurePosixPath(name).parts
            is_inside = (
                parts[:1] == (entry,) and ".." not in parts and (asked in (entry, "", "..") or not source.target)
            )
            if not is_inside or not (member.isfile() or member.isdir() or member.islnk()):
                raise Refused(f"cannot copy {source.text}: {names.quote(name)} is not a plain file or folder in it")
    return entry
