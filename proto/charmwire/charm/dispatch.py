"""The `dispatch` scripts of Python charms: writing ours, and recognising those that only start the entry point."""

import functools
import os
import re
import shlex
from typing import NamedTuple

_START = """\
#!/bin/sh
# Written by `ctl pack`.
charm=$(cd "${{0%/*}}" && pwd) || exit 1
export PYTHONPATH="$charm/lib:$charm/src:$charm"/{packages}
"""
_ANY_PYTHON = """\
command -v python3 >/dev/null && exec python3 "$charm"/{entrypoint}
exec {executable} "$charm"/{entrypoint}
"""
_KNOWN_PYTHON = """\
[ -x {executable} ] && exec {executable} "$charm"/{entrypoint}
"""
_SAME_VERSION = """\
for python in python3 python{version} {executable}; do
    if "$python" -Sc 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "{version}")' 2>/dev/null; then
        exec "$python" "$charm"/{entrypoint}
    fi
done
"""
_GIVE_UP = """\
echo "this charm's dependencies were built for Python {version}, which this machine lacks; install it" >&2
exit 1
"""
# Workers and services name the virtualenv's interpreter, which charmcraft's dispatch links too.
_LINK = """\
[ -e "$charm/venv/bin/python" ] || for python in {executable} python{version} python3; do
    found=$(command -v "$python") && ln -sf "$found" "$charm/venv/bin/python" && break
done
"""
_NOT_PYTHON = """\
exec "$charm"/{entrypoint}
"""
_HOOKS = """\
[ -e "$charm/$JUJU_DISPATCH_PATH" ] && exec "$charm/$JUJU_DISPATCH_PATH"
case $JUJU_DISPATCH_PATH in
    actions/*) echo "the charm has no $JUJU_DISPATCH_PATH" >&2; exit 1 ;;
esac
"""
_OURS = [
    _START + link + steps
    for link in ("", _LINK)
    for last in (_ANY_PYTHON, _GIVE_UP)
    for steps in (_ANY_PYTHON, _SAME_VERSION + last, _KNOWN_PYTHON + _SAME_VERSION + last)
]

# The commands that charmcraft writes for its `charm` plugin. Its first versions had no `exec`. There the shell is the
# hook's process and Python its child, so that form is left unrecognised.
_CHARMCRAFT_FLAT = """\
#!/bin/sh
JUJU_DISPATCH_PATH="${{JUJU_DISPATCH_PATH:-$0}}" PYTHONPATH=lib:venv \\
  exec ./{entrypoint}
"""
# Those for its `python`, `poetry` and `uv` plugins. The link has been made in two ways.
_CHARMCRAFT_LINKS = (
    """\
python_path="${{dispatch_path}}/venv/bin/python"
if [ ! -e "${{python_path}}" ]; then
""",
    """\
venv_bin_path="${{dispatch_path}}/venv/bin"
python_path="${{venv_bin_path}}/python"
if [ ! -e "${{python_path}}" ]; then
    mkdir -p "${{venv_bin_path}}"
""",
)
_CHARMCRAFT_VIRTUALENVS = [
    '#!/bin/sh\ndispatch_path="$(dirname $(realpath $0))"\n'
    + link
    + """\
    ln -s $(which python3) "${{python_path}}"
fi
export PYTHONPATH="${{dispatch_path}}/lib:${{dispatch_path}}/src"
export LD_LIBRARY_PATH="${{dispatch_path}}/usr/lib:${{dispatch_path}}/lib:\
${{dispatch_path}}/usr/lib/$(uname -m)-linux-gnu"
exec "${{python_path}}" "${{dispatch_path}}/{entrypoint}"
"""
    for link in _CHARMCRAFT_LINKS
]

# A word that means nothing to the shell.
_WORD = r"[\w./@+-]+"
# A comment or an empty line, unless it is the first or continues the one before.
_NO_COMMAND = re.compile(r"(?<=[^\\]\n)(#.*)?\n")


class PythonStart(NamedTuple):
    """What a recognised script runs."""

    # Such as "src/charm.py".
    entrypoint: str
    # The entry point is run as a program, so its own first line chooses the interpreter.
    uses_shebang: bool


def for_hooks(packages: str) -> str:
    """A script that runs a charm's own hooks and actions, with the packages on their PYTHONPATH."""
    return (_START + _HOOKS).format(packages=shlex.quote(packages))


def for_entrypoint(
    entrypoint: str, first_line: bytes, packages: str, executable: str, version: str, *, installed: bool, native: bool
) -> str:
    """A script that runs the entry point with a Python that suits the packages.

    `installed` says that we chose packages for this interpreter, and `native` that they work with no other version.
    """
    if first_line.startswith(b"#!") and b"python" not in first_line:
        steps = [_NOT_PYTHON]
    elif not installed:
        steps = [_ANY_PYTHON]
    else:
        # Asking an interpreter for its version would add its start-up time to every hook.
        known = [_KNOWN_PYTHON] if os.path.basename(executable) == f"python{version}" else []
        steps = [*known, _SAME_VERSION, _GIVE_UP if native else _ANY_PYTHON]
    link = [_LINK] if installed and packages != "venv" else []
    return "".join([_START, *link, *steps]).format(
        entrypoint=shlex.quote(entrypoint),
        packages=shlex.quote(packages),
        executable=shlex.quote(executable),
        version=version,
    )


@functools.lru_cache(maxsize=64)
def recognise(script: str) -> PythonStart | None:
    """What the script runs, if its commands are exactly those that we or charmcraft write for a Python charm.

    Such a script does the same for every hook: it sets PYTHONPATH once, and replaces itself with the interpreter.
    """
    commands = _NO_COMMAND.sub("", script)
    found = re.search(rf'(?:exec \./|"\$charm"/|"\$\{{dispatch_path\}}/)({_WORD})"?\n(?!.*PYTHONPATH)', commands, re.S)
    if not found:
        return None
    words = {"entrypoint": found[1]}
    for name, pattern in (
        ("packages", rf':\$charm"/({_WORD})\n'),
        ("executable", rf"exec (/{_WORD}) |python[\d.]+ (/{_WORD}); do"),
        ("version", r"python(\d+\.\d+) (?:/|python3;)"),
    ):
        match = re.search(pattern, commands)
        words[name] = match[match.lastindex or 0] if match else ""
    for template in (*_OURS, _CHARMCRAFT_FLAT, *_CHARMCRAFT_VIRTUALENVS):
        if _NO_COMMAND.sub("", template.format_map(words)) == commands:
            return PythonStart(words["entrypoint"], uses_shebang=template == _CHARMCRAFT_FLAT)
    return None


def with_python_path(script: str, folder: str) -> str:
    """A recognised script that puts the folder first on its PYTHONPATH."""
    return re.sub(r"(?m)^[^#\n]*?PYTHONPATH=", lambda start: f"{start[0]}{shlex.quote(folder)}:", script, count=1)
