"""`ctl scp` for a machine with no SSH server. Files travel as a tar archive, through a shell on each side."""

import fnmatch
import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import IO

from charmwire import names
from charmwire.errors import Refused
from charmwire_cli.ssh import shell
from charmwire_cli.ssh.shell import Target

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
trap 'grep -qsF "/${draft##*/}" /proc/self/mountinfo || rm -rf -- "$draft"' EXIT
tar -x"$0"of - -C "$draft" || exit
if [ -e "$2" ]; then cat -- "$draft/$1" >"$2"; else mv -- "$draft/$1" "$2"; fi
"""
# The shell's character classes, which fnmatch lacks.
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9"}


class Place:
    """A path here, or on a machine."""

    def __init__(self, text: str, target: Target | None, path: str) -> None:
        self.text = text
        self.target = target
        # A machine's shell starts in its home folder.
        self.path = ("." if path in ("", "~") else path.removeprefix("~/") or ".") if target else path

    def run(self, script: str, words: Sequence[str], stdin: IO[bytes] | None, stdout: IO[bytes] | None) -> str:
        """Run a shell script where this place is, and return why it failed, or ""."""
        command = ["sh", "-c", script, *words]
        if self.target:
            errors = bytearray()
            given = shell.chunks_of(stdin.fileno()) if stdin else ()
            sink = stdout.write if stdout else len
            code = self.target.run(shlex.join(command), given, sink, errors.extend, copy=self.path)
            said = bytes(errors)
        else:
            done = subprocess.run(command, stdin=stdin or subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE)
            code, said = done.returncode, done.stderr
        return (said.decode(errors="replace").strip().partition("\n")[0] or f"exit status {code}") if code else ""


def copy(sources: Sequence[Place], destination: Place, *, recursive: bool, keep_times: bool) -> None:
    into = f"{destination.path}/" if len(sources) > 1 else destination.path
    for source in sources:
        for path in _expand(source):
            # Only the machine knows what its "." is called, and it must not choose a name in a folder of ours.
            is_nameless = bool(source.target) and PurePosixPath(path).name in ("", "..")
            if is_nameless and not destination.run('[ -d "$0" ]', [destination.path], None, None):
                raise Refused(
                    f"cannot copy {source.text} into {destination.text}: it has no name of its own; "
                    "give a destination that does not exist yet"
                )
            with tempfile.TemporaryFile() as sent, tempfile.TemporaryFile() as checked:
                if problem := source.run(_PACK, ["r" if recursive else "", path], None, sent):
                    raise Refused(f"cannot copy {source.text}: {problem}")
                name = PurePosixPath(path).name if source.target and not is_nameless else None
                mask = 0 if keep_times or not source.target else _umask()
                try:
                    entry = repack(sent, checked, name, recursive=recursive, mask=mask)
                except Refused as error:
                    raise Refused(f"cannot copy {source.text}: {error}") from None
                words = ["p" if keep_times else "m", entry, into if path == source.path else f"{into}/"]
                if problem := destination.run(_UNPACK, words, checked, None):
                    raise Refused(f"cannot copy to {destination.text}: {problem}")


def _expand(source: Place) -> list[str]:
    """The paths that a pattern on a machine matches. The user's own shell has expanded a local one."""
    if not source.target or not set(source.path) & set("*?["):
        return [source.path]
    with tempfile.TemporaryFile() as listing:
        source.run('IFS=; [ -e "$0" ] && printf "%s\\0" "$0" || printf "%s\\0" $0', [source.path], None, listing)
        listing.seek(0)
        paths = [os.fsdecode(each) for each in listing.read().split(b"\0") if each]
    paths = [path for path in paths if os.path.basename(path) not in (".", "..") or source.path.endswith(".")]
    for path in paths:
        if not matches(path, source.path):
            raise Refused(f"cannot copy {source.text}: the machine listed {names.quote(path)}, which does not match")
    return paths or [source.path]


def matches(path: str, pattern: str) -> bool:
    """Whether a shell could expand the pattern to the path. No wildcard stands for a slash or a leading dot."""
    parts, patterns = PurePosixPath(path).parts, PurePosixPath(pattern).parts
    return len(parts) == len(patterns) and all(
        part == wanted
        or (fnmatch.fnmatchcase(part, _for_fnmatch(wanted)) and (wanted.startswith(".") or not part.startswith(".")))
        for part, wanted in zip(parts, patterns, strict=True)
    )


def _for_fnmatch(pattern: str) -> str:
    for name, characters in _CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", characters)
    return pattern.replace("[^", "[!")


def repack(sent: IO[bytes], checked: IO[bytes], name: str | None, *, recursive: bool, mask: int) -> str:
    """Copy a tar archive that holds one file or folder, called `name` if that is given, and return its name.

    A machine is not trusted with our files. It may send only what was asked for, and tar gets headers of our own
    making: no owners, no attributes, no set-id bits, and none of the permissions in `mask`.
    """
    sent.seek(0)
    try:
        with tarfile.open(fileobj=sent, mode="r:") as source, tarfile.open(fileobj=checked, mode="w") as result:
            members = source.getmembers()
            if not members:
                raise Refused("it sent no file")
            entry = name or PurePosixPath(members[0].name).name
            for member in members:
                _check(member, entry, recursive)
                header = tarfile.TarInfo(str(PurePosixPath(member.name)))
                header.mode, header.mtime = member.mode & 0o777 & ~mask, int(member.mtime)
                if member.isfile():
                    header.size = member.size
                else:
                    header.type, header.linkname = member.type, member.linkname if member.islnk() else ""
                result.addfile(header, source.extractfile(member) if member.isfile() else None)
    except (tarfile.TarError, ValueError, OverflowError):
        raise Refused("its shell printed something besides the file") from None
    checked.seek(0)
    os.lseek(checked.fileno(), 0, os.SEEK_SET)  # A process reads it, and not through our buffer.
    return entry


def _check(member: tarfile.TarInfo, entry: str, recursive: bool) -> None:
    is_plain = member.isfile() or (recursive and (member.isdir() or member.islnk()))
    for name in (member.name, *([member.linkname] if member.islnk() else [])):
        parts = PurePosixPath(name).parts
        if not is_plain or parts[:1] != (entry,) or ".." in parts or "\0" in name or (parts[1:] and not recursive):
            raise Refused(f"{names.quote(name)} is not a plain file or folder in it")


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
