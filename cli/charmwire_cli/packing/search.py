"""Finding the charm that a name or a path stands for."""

import os
from pathlib import Path

from charmwire import names
from charmwire.charm import archive, directives
from charmwire.errors import CharmwireError, InvalidInput, NotFound
from charmwire_cli.bundles import references
from charmwire_host import system

VARIABLE = "CHARMWIRE_CHARM_PATH"


def locate(name_or_path: str | Path) -> Path:
    """The folder or archive of a charm. A name is looked for in the folders of $CHARMWIRE_CHARM_PATH."""
    text = str(name_or_path)
    try:
        name = references.parse(text).name if isinstance(name_or_path, str) else None
    except InvalidInput:
        name = None
    if name:
        return _search(name)
    path = os.path.expanduser(text)
    if not os.path.exists(path):
        raise NotFound(f"no charm was found at {names.quote(text, 500)}; check the path")
    return Path(path).absolute()


def _search(name: str) -> Path:
    folders = [
        Path(os.path.expanduser(part)).absolute() for part in os.environ.get(VARIABLE, "").split(os.pathsep) if part
    ]
    for folder in folders:
        if _is_charm_folder(folder / name):
            return folder / name
        if archives := [path for path in _listing(folder) if _is_archive_of(name, path)]:
            return max(archives, key=_suitability)
    if folders:
        places = ", ".join(names.printable(str(folder)) for folder in folders)
        looked = f"there is no {name}/ or {name}*.charm in {places} (${VARIABLE})"
    else:
        looked = f"there is no charm store, and ${VARIABLE} names no folder to look in"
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
    """charmcraft puts the platform in the file's name. Among equals, the newest is the one that was meant."""
    built_for = [architecture for architecture in directives.ARCHITECTURES if architecture in path.stem]
    return (
        not built_for or system.architecture() in built_for,
        system.base().replace("@", "-") in path.stem.replace("@", "-"),
        path.stat().st_mtime,
    )
