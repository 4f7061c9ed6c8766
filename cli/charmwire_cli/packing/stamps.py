"""The one build step that most charms share: writing `git describe` or `git rev-parse` to a file such as `version`."""

import re
import subprocess
from pathlib import Path

from charmwire.charm.trees import Entry

_LINE = re.compile(
    r"""(?mx) ^[ \t]* git [ ]+
    (?P<words> describe (?:[ ]+--(?:always|dirty|tags|long))* | rev-parse (?:[ ]+--short)? [ ]+HEAD )
    [ ]*>[ ]* "? \$\{? CRAFT_(?:PART_INSTALL|PRIME) \}? "? / (?P<file>\w[\w.-]*) "? [ \t]*$"""
)
_NOTHING = re.compile(r"(?m)^\s*(craftctl default|set -\w+( pipefail)?)?\s*(#.*)?$")


def files(root: Path, script: str) -> dict[str, Entry]:
    """What those lines of a build script would write. The script itself never runs."""
    return {match["file"]: Entry.file(_git(root, match["words"].split())) for match in _LINE.finditer(script)}


def does_more(script: str) -> bool:
    """Whether it has any step beyond those lines and the plugin's own."""
    return bool(_NOTHING.sub("", _LINE.sub("", script)).strip())


def _git(root: Path, words: list[str]) -> bytes:
    # --dirty would rewrite the index, and start any filter that the repository's settings name.
    command = ["git", *(word for word in words if word != "--dirty")]
    try:
        return subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b"unknown\n"  # A download is no repository, and the charm may still read the file.
