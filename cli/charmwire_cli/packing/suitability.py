"""Whether packed dependencies suit this machine's Python. A misfit is a warning: they may be bound for another."""

import re
from collections.abc import Iterable

from charmwire import names
from charmwire.v1.charm_pb2 import Charm
from charmwire_cli.packing import interpreters

_EXTENSION = re.compile(r"venv/(?:lib/python[0-9.]+/site-packages/)?([^/.]+).*\.cpython-3([0-9]+)[a-z]*-[^/]*\.so")
# These fall back on plain Python when their compiled part does not load.
_SPEEDUPS = (
    "yaml",
    "_yaml",
    "markupsafe",
    "charset_normalizer",
    "simplejson",
    "wrapt",
    "websockets",
    "tomli",
    "msgpack",
)


def native_packages(paths: Iterable[str]) -> dict[str, str]:
    """The packages that load in only one version of Python, each with that version."""
    matches = filter(None, map(_EXTENSION.fullmatch, paths))
    return {match[1]: f"3.{match[2]}" for match in matches if match[1] not in _SPEEDUPS and "__mypyc" not in match[1]}


def python_warnings(charm: Charm, paths: Iterable[str]) -> list[str]:
    """For a charm whose dependencies somebody else installed."""
    native = native_packages(paths)
    if not (needed := charm.python or next(iter(native.values()), "")):
        return []
    # Only for the second layout does the agent look beyond python3.
    if interpreters.find(f"=={needed}.*" if charm.python else "").version == needed:
        return []
    present = interpreters.find().version
    subject = "its dependencies" if charm.python else names.listing(native)
    return [
        f"charm {charm.name} needs Python {needed} for {subject}, but this machine's python3 is {present}; "
        f"deploy its source tree instead, or a build for Python {present}"
    ]
