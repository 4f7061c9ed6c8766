"""The life of a recipe's parts, as in charmcraft: each is built, organized, staged and primed."""

import fnmatch
import functools
import posixpath
import re
import stat
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing.recipe import Part
from charmwire_cli.charms.packing.steps import Builder, Tree
from charmwire_host import charm_trees
from charmwire_host.charm_trees import Entry

# What a source tree gathers and no charm runs. With .python-version, pyenv would look for that Python in every hook.
_DEVELOPMENT = (
    *("/tests/", "/unit_tests/", "/.github/", "/.idea/", "/.vscode/", "/.coverage*", "/.python-version", "/.env"),
    *("/parts/", "/stage/", "/prime/", "/.craft/", "*.egg-info/", ".nox/", ".terraform/", "*.charm"),
)
# What charmcraft 2 primed from the charm plugin, besides the paths in `prime`.
_ALWAYS_PRIMED = ("src", "lib", "venv", "hooks", "templates", "actions", "dispatch", "version", "LICENSE", "icon.svg")


def prime(root: Path, parts: list[Part], builder: Builder, packages: Mapping[str, Tree], warnings: list[str]) -> Tree:
    """The charm's files. `packages` has a Python part's dependencies, where build steps need to see them."""
    staged: Tree = {}
    primed: Tree = {}
    own: dict[str, Tree] = {}
    for part in parts:
        built, written = _build(root, part, builder, packages.get(part.name, {}), staged, warnings)
        organized = organize(part, built)
        _check_named(part, organized)
        own[part.name] = select(part, "stage", organized)
        if "stage" in part.scripts_to_run(root):
            staged = builder.migrate(part, "stage", own[part.name], {"stage": staged})
        else:
            staged = merge(staged, own[part.name], part)
        primed |= written
    for part in parts:
        chosen = select(part, "prime", {path: staged[path] for path in own[part.name] if path in staged})
        if "prime" in part.scripts_to_run(root):
            primed = builder.migrate(part, "prime", chosen, {"stage": staged, "prime": primed})
        else:
            primed |= chosen
    return primed


def _build(
    root: Path, part: Part, builder: Builder, packages: Tree, staged: Tree, warnings: list[str]
) -> tuple[Tree, Tree]:
    """What the part installs, and what its script wrote straight into the charm."""
    folder = part.folder(root)
    kept: Tree = {}
    if folder and part.plugin in ("charm", "dump", ""):
        kept = scan(folder, warnings, named=[*part.settings["organize"].entries(), *part.included])
    elif folder and part.is_python:
        kept = scan(folder, warnings, only=("src", "lib"))
    if folder and part.settings["source-type"].text() == "git":
        kept = _tracked(folder, kept)
    if not part.scripts_to_run(root):
        return kept | packages | builder.stamps(part, "INSTALL"), builder.stamps(part, "PRIME")
    installed, written = builder.build(part, packages, staged)
    if folder and part.plugin in ("charm", "dump"):  # The script saw files that are not to be packed.
        for path in builder.sources(folder).keys() - kept.keys():
            installed.pop(path, None)
    return {path: entry for path, entry in installed.items() if "__pycache__" not in path or path in packages}, written


def _tracked(folder: Path, tree: Tree) -> Tree:
    """The files that a clone would have, as they are now. A download of a repository has no others."""
    try:
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
        tracked = set(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL).decode().split("\0"))
    except (OSError, subprocess.CalledProcessError):
        return tree
    return {path: entry for path, entry in tree.items() if tracked & {path, *map(str, Path(path).parents)}}


def scan(
    root: Path, warnings: list[str], *, named: Iterable[str] = (), only: tuple[str, ...] = (), is_source: bool = True
) -> Tree:
    """A folder's files, without those that are ignored and not `named`. `only` limits it to these top folders."""
    patterns = [*charm_trees.virtualenvs(root), *(_DEVELOPMENT if is_source else ())]
    # A virtualenv's dispatch makes this link on the machine where it runs.
    by_rule = charm_trees.ignore_rules(root, [*patterns, "/venv/bin/python"])
    wanted = [f"{path}/" for path in map(posixpath.normpath, named) if "*" not in path and by_rule(f"{path}/")]

    def is_ignored(path: str) -> bool:
        whole = path.removesuffix("/") + "/"
        is_named = any(whole.startswith(name) or name.startswith(whole) for name in wanted)
        return (by_rule(path) and not is_named) or bool(only and path.partition("/")[0] not in only)

    entries = charm_trees.scan(root, is_ignored)
    return charm_trees.with_outside_links_copied(root, entries, warnings, only) if is_source else entries


def organize(part: Part, tree: Tree) -> Tree:
    for old, node in part.settings["organize"].entries().items():
        new, moved = node.text(), {}
        if {"", ".."} & {posixpath.normpath(old).split("/")[0], posixpath.normpath(new).split("/")[0]}:
            raise node.error("organize cannot reach outside the part; write relative paths")
        for path in [path for path in tree if _matching(path, old)]:
            matched = _matching(path, old)
            is_file = matched == path and not stat.S_ISDIR(tree[path].mode)
            name = posixpath.basename(matched) if "*" in old or (is_file and new.endswith("/")) else ""
            moved[posixpath.normpath(f"./{new}/{name}/{path[len(matched) :]}")] = tree[path]
        tree = {path: entry for path, entry in tree.items() if not _matching(path, old)} | moved
    return {path: entry for path, entry in tree.items() if path != "."}


def select(part: Part, step: str, tree: Tree) -> Tree:
    """What `stage` or `prime` lets through, with the modes that `permissions` gives it."""
    patterns = part.settings[step].texts()
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("-")]
    included = [pattern for pattern in patterns if not pattern.startswith("-")]
    if included and part.plugin == "charm" and not any(_matching(part.entrypoint, each) for each in included):
        included += [*_ALWAYS_PRIMED, part.entrypoint]
    chosen = {
        path: entry
        for path, entry in tree.items()
        if (not included or any(_matching(path, pattern) for pattern in included))
        and not any(_matching(path, pattern) for pattern in excluded)
    }
    for rule in part.settings["permissions"].elements():
        if not re.fullmatch(r"(0o?)?[0-7]{3,4}|", mode := rule["mode"].text()):
            raise rule["mode"].error('write the mode in octal, such as "755"')
        for path in fnmatch.filter(chosen, rule["path"].text("*")) if mode else ():
            chosen[path] = Entry(stat.S_IFMT(chosen[path].mode) | int(mode, 8) & 0o777, chosen[path].content)
    return chosen


def merge(tree: Tree, more: Tree, part: Part) -> Tree:
    for path in sorted(tree.keys() & more.keys()):
        if tree[path] != more[path] and tree[path].read() != more[path].read() and ".dist-info/" not in path:
            raise InvalidInput(
                f"part {names.quote(part.name)} and an earlier one have different files at {names.quote(path)}; "
                f"leave one out with `stage: [-{names.printable(path)}]`"
            )
    return tree | more


def _check_named(part: Part, tree: Tree) -> None:
    """A Python part may name what is added later, and a skipped one what its script would have made."""
    for pattern in () if part.is_python or part.is_skipped else part.included:
        if "*" not in pattern and not any(_matching(path, pattern) for path in tree):
            raise InvalidInput(
                f"part {names.quote(part.name)} has no {names.quote(pattern)}; add it, or take it out of the list"
            )


def _matching(path: str, pattern: str) -> str:
    """The path, or the folder above it, that the pattern names. It is empty if there is none."""
    match = _glob(pattern).match(f"{path}/")
    return (match[0].removesuffix("/") or ".") if match else ""


@functools.cache
def _glob(pattern: str) -> re.Pattern[str]:
    # Unlike charmcraft's, a wildcard also stands for a leading dot: `-*.pem` must not let `.key.pem` through.
    wildcards = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]", "[!": "[^", "[": "[", "]": "]", "-": "-"}
    tokens = re.findall(r"\*\*/|\[!|.", f"{posixpath.normpath(pattern)}/".removeprefix("./"))
    try:
        return re.compile("".join(wildcards.get(token) or re.escape(token) for token in tokens))
    except re.error:
        return re.compile(re.escape(f"{pattern}/"))
