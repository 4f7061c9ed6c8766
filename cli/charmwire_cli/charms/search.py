"""Find the charm that a path or a name such as cs:~user/trusty/mysql-12 stands for on this host.

Charmhub's empty charms, which test suites deploy only to have a machine or a principal, have stand-ins for when the
store cannot be reached.
"""

import dataclasses
import os
import re
from pathlib import Path

from charmwire import names
from charmwire.charm import archive, directives
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Unavailable
from charmwire_cli import cache, terminal
from charmwire_cli.charms.packing import packer
from charmwire_host import system

VARIABLE = "CHARMWIRE_CHARM_PATH"
_REFERENCE = re.compile(
    r"(?P<store>cs:|ch:|local:)?(?P<folders>(?:[^/]+/)*)(?P<name>[^/]+?)(?:-(?P<revision>[0-9]{1,9}))?"
)
_STAND_INS = ("ubuntu", "ubuntu-lite")
_STAND_IN_METADATA = """\
name: {name}
summary: Nothing but a machine.
description: charmwire's stand-in for the charm of this name. It changes nothing on its machine.
storage:
  files: {{type: filesystem, multiple: {{range: 0-}}}}
"""
_STAND_IN_START = """\
#!/bin/sh
[ -r /etc/os-release ] && . /etc/os-release
application-version-set -- "${VERSION_ID:-}"
status-set active ready
"""


@dataclasses.dataclass(frozen=True)
class Reference:
    name: str
    revision: int | None = None
    base: str = ""


def locate(name_or_path: str | Path) -> Path:
    """The folder or archive of a charm. A name is looked for in the folders of $CHARMWIRE_CHARM_PATH."""
    text = str(name_or_path)
    try:
        name = parse_reference(text).name if isinstance(name_or_path, str) else None
    except InvalidInput:
        name = None
    if name:
        return _search(name)
    path = os.path.expanduser(text)
    if not os.path.exists(path):
        raise NotFound(f"no charm was found at {names.quote(text, 500)}; check the path")
    return Path(path).absolute()


def charm_path() -> list[Path]:
    parts = os.environ.get(VARIABLE, "").split(os.pathsep)
    return [Path(os.path.expanduser(part)).absolute() for part in parts if part]


def _search(name: str) -> Path:
    folders = charm_path()
    for folder in folders:
        if _is_charm_folder(folder / name):
            return folder / name
        if archives := [path for path in _listing(folder) if _is_archive_of(name, path)]:
            return max(archives, key=_suitability)
    if folders:
        places = ", ".join(names.printable(str(folder)) for folder in folders)
        looked = f"there is no {name}/ or {name}*.charm in {places} (${VARIABLE})"
    else:
        looked = f"${VARIABLE} names no folder to look in"
    known = {path.stem.partition("_")[0] for folder in folders for path in _listing(folder) if _is_charm(path)}
    if _is_charm_folder(Path(name)):
        remedy = f"; write ./{name} for the folder here"
    else:
        remedy = names.suggestion(name, known) if known else "; give a path, or add its folder to that variable"
    raise NotFound(f"charm {names.quote(name)} not found: {looked}{remedy}")


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []  # As in PATH, a folder need not exist.


def _is_charm_folder(path: Path) -> bool:
    return any(os.path.isfile(path / file) for file in ("metadata.yaml", "charmcraft.yaml"))


def _is_charm(path: Path) -> bool:
    return path.suffix == ".charm" or _is_charm_folder(path)


def _is_archive_of(name: str, path: Path) -> bool:
    if not (path.name.startswith(name) and path.suffix == ".charm" and path.is_file()):
        return False
    if path.stem.partition("_")[0] == name:
        return True
    try:  # mysql-2.charm may be mysql, but mysql-router.charm is not.
        return archive.declared_in(path).name == name
    except CharmwireError:
        return False


def _suitability(path: Path) -> tuple[bool, bool, float]:
    """A key that ranks archives: by the architecture and base in the file's name, then the newest."""
    built_for = [architecture for architecture in directives.ARCHITECTURES if architecture in path.stem]
    return (
        not built_for or system.architecture() in built_for,
        system.base().replace("@", "-") in path.stem.replace("@", "-"),
        path.stat().st_mtime,
    )


def parse_reference(text: str) -> Reference:
    match = _REFERENCE.fullmatch(text) if len(text) < 1000 else None
    folders = match["folders"].split("/")[:-1] if match else []
    # Without a store in front, charms/web is far more likely to be a path.
    is_path = any(folder not in directives.SERIES and not folder.startswith("~") for folder in folders)
    if not match or not names.is_valid("application", match["name"]) or (is_path and not match["store"]):
        raise InvalidInput(f"invalid charm name {names.quote(text)}: use a-z, 0-9 and hyphens, or start a path with ./")
    return Reference(
        name=match["name"],
        revision=int(match["revision"]) if match["revision"] else None,
        base=next((directives.SERIES[folder] for folder in folders if folder in directives.SERIES), ""),
    )


def is_store_name(text: str) -> bool:
    """Whether a store may be asked for it. For local:NAME or cs:~user/NAME it would give somebody else's charm."""
    try:
        parse_reference(text)
    except InvalidInput:
        return False
    return not text.startswith("local:") and "~" not in text


def is_ambiguous(text: str) -> bool:
    """Whether a bare name is also a charm's folder here, which is more likely meant than the store's charm."""
    return _is_charm_folder(Path(text))


def stand_in(name: str, outage: Unavailable) -> Path | None:
    """An archive for a charm that the store could not be asked for, if we have one. It comes with a warning."""
    if name not in _STAND_INS:
        return None
    terminal.warn(f"{outage}; {name} is a stand-in that only turns active")
    with cache.scratch() as root:
        (root / "hooks").mkdir()
        for path, text, mode in (
            ("metadata.yaml", _STAND_IN_METADATA.format(name=name), 0o644),
            ("hooks/start", _STAND_IN_START, 0o755),
        ):
            (root / path).write_text(text)
            (root / path).chmod(mode)
        return packer.prepare(root, terminal.note).path
