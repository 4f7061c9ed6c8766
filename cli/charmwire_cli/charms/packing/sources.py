"""Which of a folder's files go into its archive."""

import fnmatch
import os
import posixpath
import stat
from pathlib import Path

from charmwire import names
from charmwire.charm import zips
from charmwire_cli.charms.packing.recipe import PYTHON_PLUGINS, Part, Recipe, version_files
from charmwire_host import charm_trees
from charmwire_host.charm_trees import Entry

# What a source tree gathers and no charm runs. With .python-version, pyenv would look for that Python in every hook.
_DEVELOPMENT = (
    *("/tests/", "/unit_tests/", "/.github/", "/.idea/", "/.vscode/", "/.coverage*", "/.python-version", "/.env"),
    *("/parts/", "/stage/", "/prime/", "/.craft/", "*.egg-info/", ".nox/", ".terraform/", "*.charm"),
)


def collect(root: Path, recipe: Recipe, *, is_source: bool, warnings: list[str]) -> dict[str, Entry]:
    """All but what is ignored. That is more than charmcraft takes, and never less than a hook reads."""
    ignored = [f"/{name}/" for name in os.listdir(root) if is_virtualenv(root / name)]
    if is_source:
        named = {
            path.split("/")[0]
            for part in recipe.parts
            for key in ("prime", "stage")
            for path in part.settings[key].texts()
        }
        ignored += [pattern for pattern in _DEVELOPMENT if pattern.strip("/") not in named]
    # The second layout's dispatch makes this link on the machine where it runs.
    entries = charm_trees.scan(root, charm_trees.ignore_rules(root, [*ignored, "/venv/bin/python"]))
    if is_source or recipe.document.content:
        _copy_in_links(root, entries, warnings)
    for part in recipe.parts:
        if not part.is_local(root):
            continue
        if part.plugin in (*PYTHON_PLUGINS, "dump"):
            entries |= _moved(root, part, entries)
        entries = version_files(root, part.scripts) | entries
    return entries


def is_virtualenv(path: Path) -> bool:
    """Whether it is a developer's virtualenv, as opposed to the dependencies of an unpacked charm."""
    unpacked = path.name == "venv" and path.with_name("manifest.yaml").exists()
    return os.path.isfile(path / "pyvenv.cfg") and os.path.lexists(path / "bin/python") and not unpacked


def _copy_in_links(root: Path, entries: dict[str, Entry], warnings: list[str]) -> None:
    """Replace each link that leaves the tree with what it leads to, as repositories of several charms share code so."""
    top = root.resolve()
    links = [path for path, entry in entries.items() if stat.S_ISLNK(entry.mode)]
    while links:
        path = links.pop()
        written = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(entries[path].read())))
        target = Path(os.path.realpath(root / path))
        if not written.startswith(("/", "../")) and written != "..":
            continue
        del entries[path]
        if target.is_file():
            entries[path] = Entry(stat.S_IFREG | target.stat().st_mode & 0o777, target)
        elif target.is_dir() and not top.is_relative_to(target) and len(path) < zips.MAX_PATH_BYTES:
            inner = {
                f"{path}/{name}": entry
                for name, entry in charm_trees.scan(target, charm_trees.ignore_rules(target)).items()
            }
            entries |= inner
            links += [name for name, entry in inner.items() if stat.S_ISLNK(entry.mode)]
            zips.check_limits(len(entries), 0)
        else:
            warnings.append(f"the link {names.quote(path)} is left out: it leads to nothing that can be packed")


def _moved(root: Path, part: Part, packed: dict[str, Entry]) -> dict[str, Entry]:
    """The part's files where it puts them, if that is not where they lie."""
    renames = {old: new.text() for old, new in part.settings["organize"].entries().items()}
    if part.source == "." and not renames:
        return {}
    source = root / part.source
    entries = packed if part.source == "." else charm_trees.scan(source, charm_trees.ignore_rules(source, _DEVELOPMENT))
    wanted = [path for key in ("stage", "prime") for path in part.settings[key].texts() if not path.startswith("-")]
    moved = {_organized(path, renames): entry for path, entry in entries.items() if not stat.S_ISDIR(entry.mode)}
    return {
        path: entry
        for path, entry in moved.items()
        if part.plugin != "dump" or not wanted or any(_matching(path, pattern) for pattern in wanted)
    }


def _organized(path: str, renames: dict[str, str]) -> str:
    for old, new in renames.items():
        if matched := _matching(path, old):
            into_folder = "*" in old or (new.endswith("/") and matched == path)
            rest = path[len(matched) :]
            name = posixpath.basename(matched) if into_folder else ""
            return posixpath.normpath(f"./{new}/{name}{rest}")
    return path


def _matching(path: str, pattern: str) -> str | None:
    """The path or the folder above it that the pattern names."""
    wanted, parts = posixpath.normpath(pattern).split("/"), path.split("/")
    matches = len(wanted) <= len(parts) and all(map(fnmatch.fnmatchcase, parts, wanted))
    return "/".join(parts[: len(wanted)]) if matches else None
