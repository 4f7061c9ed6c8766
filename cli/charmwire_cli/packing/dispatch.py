"""The dispatch script of a charm that we pack."""

import os
import shlex

from charmwire_cli.packing.interpreters import Interpreter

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


def for_hooks(packages: str) -> str:
    """A script that runs the charm's own hooks and actions with the packages in reach."""
    return (_START + _HOOKS).format(packages=shlex.quote(packages))


def script(
    entrypoint: str, first_line: bytes, packages: str, python: Interpreter, *, installed: bool, native: bool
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
        known = [_KNOWN_PYTHON] if os.path.basename(python.executable) == f"python{python.version}" else []
        steps = [*known, _SAME_VERSION, _GIVE_UP if native else _ANY_PYTHON]
    link = [_LINK] if installed and packages != "venv" else []
    return "".join([_START, *link, *steps]).format(
        entrypoint=shlex.quote(entrypoint),
        packages=shlex.quote(packages),
        executable=shlex.quote(python.executable),
        version=python.version,
    )
