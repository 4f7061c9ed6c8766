"""Running a part's scripts in a throwaway machine. Files travel as tar archives, and results are cached."""

import contextlib
import functools
import io
import os
import re
import shlex
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import zips
from charmwire.errors import CharmwireError, Refused
from charmwire_cli import cache
from charmwire_cli.charms.packing import installer, recipe, sandboxes, targets
from charmwire_cli.charms.packing.recipe import Part, Recipe
from charmwire_host import charm_trees, system
from charmwire_host.charm_trees import Entry
from charmwire_host.confinement import sandbox

Tree = dict[str, Entry]

# An earlier part's folder is set aside, since its script may have mounted something there. It goes with the machine.
_FRAME = """\
set -e; export WORK="${TMPDIR:-/tmp}/charmwire-build"
[ ! -d "$WORK" ] || mv "$WORK" "$(mktemp -d "$WORK.XXXXXX")"; mkdir -p "$WORK"; cd "$WORK"; tar -xf -
mkdir -p source project src build install stage prime default
bash -euo pipefail script </dev/null >&2
tar --hard-dereference -cf - install stage prime
"""
_FOLDERS = {
    "PROJECT_DIR": "project",
    "STAGE": "stage",
    "PRIME": "prime",
    "PART_SRC": "src",
    "PART_BUILD": "build",
    "PART_INSTALL": "install",
}
_START = """\
export LANG=C.UTF-8 UV_PYTHON_DOWNLOADS=never DEBIAN_FRONTEND=noninteractive CRAFT_PARALLEL_BUILD_COUNT=$(nproc)
export PATH="$WORK/stage/usr/bin:$WORK/stage/bin:$HOME/.local/bin:$PATH:$WORK/bin"
step() { (cd "$WORK/$1"; DEFAULT=$2 bash -euo pipefail -c "$3"); }
"""
_CRAFTCTL = '#!/bin/sh\n[ "$1" != default ] || exec bash -euo pipefail -c "$DEFAULT"\n'
# Recipes set up Rust to compile their dependencies, for which we install wheels.
_RUST = re.compile(r"(?m)^\s*(rustup |(apt|apt-get|snap) install (-\S+ )*rustup\b)[^;&|\n]*$")
_DOWNLOAD = """\
import hashlib, os, shutil, sys, urllib.request
source, kind, checksum = sys.argv[1:]
file = os.path.join(os.environ["WORK"], "source", os.path.basename(source))
if "://" in source:
    urllib.request.urlretrieve(source, file)
algorithm, _, digest = checksum.partition("/")
if checksum and hashlib.new(algorithm, open(file, "rb").read()).hexdigest() != digest:
    sys.exit("the source does not match its source-checksum")
if kind == "file":
    shutil.copy(file, ".")
else:
    shutil.unpack_archive(file, file + ".d", kind)
    top = [os.path.join(file + ".d", name) for name in os.listdir(file + ".d")]
    is_wrapped = kind == "tar" and len(top) == 1 and os.path.isdir(top[0])
    shutil.copytree(top[0] if is_wrapped else file + ".d", ".", symlinks=True, dirs_exist_ok=True)
"""
_STAGE_PACKAGES = """\
mkdir "$WORK/debs"; cd "$WORK/debs"
apt-get download {0} $(apt-get install -s --no-install-recommends {0} | awk '/^Inst/ {{print $2}}')
for deb in *.deb; do dpkg-deb -x "$deb" "$CRAFT_PART_INSTALL"; done"""


class Builder(contextlib.ExitStack):
    """The machine is made for the first step whose result is not in the cache, and goes when this is closed."""

    def __init__(self, root: Path, recipe: Recipe, target: targets.Target, report: Callable[[str], None]) -> None:
        super().__init__()
        self._root, self._recipe, self._target, self._report = root, recipe, target, report
        self._prepared: set[str] = set()
        # By part. The poetry plugin leaves them in requirements.txt, which scripts go on to use.
        self.requirements: dict[str, list[str]] = {}

    def stamps(self, part: Part, folder: str) -> Tree:
        """The files that lines such as `git describe > $CRAFT_PART_INSTALL/version` write. They need no machine."""
        matches = (each for each in recipe.STAMP.finditer("\n".join(part.scripts.values())) if each["to"] == folder)
        return {match["file"]: Entry.file(self._git(match["git"]) + "\n") for match in matches}

    def sources(self, folder: Path) -> Tree:
        """What a script sees. That includes what .jujuignore leaves out of the charm, such as a Makefile."""
        rules = charm_trees.ignore_rules(None, charm_trees.virtualenvs(folder))
        return charm_trees.with_outside_links_copied(folder, charm_trees.scan(folder, rules), [])

    def build(self, part: Part, packages: Tree, staged: Tree) -> tuple[Tree, Tree]:
        """Pull and build the part. Returns what it installed, and what it wrote into $CRAFT_PRIME."""
        source, settings = self._root / part.source, part.settings
        inputs = {"default": packages, "stage": staged if settings["after"].texts() else {}}
        if part.source and source.is_file():
            inputs["source"] = {source.name: Entry(stat.S_IFREG | 0o644, source)}
        elif part.folder(self._root):
            inputs["source"] = self.sources(source)
        install = 'cp -a . "$CRAFT_PART_INSTALL"' if part.plugin in ("charm", "dump") else ":"
        if part.is_python and not part.is_flat:
            install = 'for each in src lib; do [ ! -e $each ] || cp -a $each "$CRAFT_PART_INSTALL"; done'
        if part.plugin == "poetry":
            inputs["build"] = {"requirements.txt": Entry.file("\n".join(self.requirements.get(part.name, [])))}
        lines = [self._step(part, "pull", "src", self._pull(part)), 'cp -a "$WORK/src/." "$WORK/build"']
        if debs := settings["stage-packages"].texts():
            lines.append(f"({_STAGE_PACKAGES.format(shlex.join(debs))})")
        default = f'cd "$CRAFT_PART_BUILD_WORK"; {install}; cp -a "$WORK/default/." "$CRAFT_PART_INSTALL"'
        made = self._run(part, [*lines, self._step(part, "build", f"build/{part.subdir}", default)], inputs)
        return under(made, "install"), under(made, "prime")

    def migrate(self, part: Part, step: str, files: Tree, folders: dict[str, Tree]) -> Tree:
        """The whole of stage or prime after the part's script for that step."""
        line = self._step(part, step, step, f'cp -a "$WORK/default/." "$WORK/{step}"')
        return under(self._run(part, [line], {**folders, "default": files}), step)

    def _pull(self, part: Part) -> str:
        settings, kind = part.settings, part.source_type(self._root)
        if kind == "local":
            return 'cp -a "$WORK/source/." "$CRAFT_PART_SRC"'
        if kind != "git":
            return shlex.join(["python3", "-c", _DOWNLOAD, part.source, kind, settings["source-checksum"].text()])
        branch, commit = settings["source-tag"].text(settings["source-branch"].text()), settings["source-commit"].text()
        flags = [f"--branch={branch}"] if branch else []
        flags += [f"--depth={depth}"] if (depth := settings["source-depth"].count()) and not commit else []
        commands = [["git", "clone", *flags, "--", part.source, "."], ["git", "checkout", "-q", commit or "HEAD", "--"]]
        if (submodules := settings["source-submodules"].texts()) or "source-submodules" not in settings:
            commands.append(["git", "submodule", "update", "--init", "--recursive", "--", *submodules])
        return "\n".join(map(shlex.join, [*commands, ["rm", "-rf", ".git"]] if not part.scripts else commands))

    def _step(self, part: Part, step: str, folder: str, default: str) -> str:
        script = part.scripts.get(step, "craftctl default")
        script = _RUST.sub(":", script) if part.is_python else script
        if part.source_type(self._root) == "local":  # The repository itself stays here.
            script = recipe.GIT_VERSION.sub(lambda match: f"echo {shlex.quote(self._git(match[0]))}", script)
        return shlex.join(["step", folder, default, script])

    def _git(self, command: str) -> str:
        # --dirty would rewrite the index, and start any filter that the repository's settings name.
        words = [word for word in command.split() if word != "--dirty"]
        try:
            return subprocess.check_output(words, cwd=self._root, stderr=subprocess.DEVNULL, text=True).strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"  # A download is no repository, and the charm may still read the file.

    def _preamble(self, part: Part) -> list[str]:
        architecture = self._target.architecture or system.architecture()
        triplet = f"{targets.MACHINES.get(architecture, architecture)}-linux-gnu"
        values = {"PART_NAME": part.name, "PROJECT_NAME": self._recipe.document["name"].text()}
        values |= {"TARGET_ARCH": architecture, "ARCH_TRIPLET": triplet}
        values["PLATFORM"] = f"{self._target.base or system.base()}:{architecture}"
        for side in ("ON", "FOR"):
            values |= {f"ARCH_BUILD_{side}": architecture, f"ARCH_TRIPLET_BUILD_{side}": triplet}
        folders = {**_FOLDERS, "PART_SRC_WORK": f"src/{part.subdir}", "PART_BUILD_WORK": f"build/{part.subdir}"}
        return [
            _START,
            *(f"export CRAFT_{name}={shlex.quote(value)}" for name, value in values.items()),
            *(f'export CRAFT_{name}="$WORK"/{shlex.quote(folder)}' for name, folder in folders.items()),
            *(f'export {name}="{value}"' for name, value in part.environment),  # Values may name other variables.
        ]

    def _run(self, part: Part, lines: list[str], folders: Mapping[str, Tree]) -> Tree:
        if any("PROJECT_DIR" in line for line in lines) or "PROJECT_DIR" in repr(part.environment):
            folders = {**folders, "project": self.sources(self._root)}
        work = {f"{folder}/{path}": entry for folder, tree in folders.items() for path, entry in tree.items()}
        work["script"] = Entry.file("\n".join([*self._preamble(part), *lines]))
        setup = self._setup(part)
        about = [_FRAME, setup, self._target.base, self._target.machine is None and system.base()]
        path = cache.folder("builds") / f"{charm_trees.digest(work, repr(about))}.tar"
        with cache.locked(path):
            if not path.exists():
                self._report(f"Building part {names.quote(part.name)} in a throwaway machine")
                with cache.scratch() as scratch, (scratch / "made").open("wb") as made:
                    self._execute(part, setup, work, made)
                    made.flush()
                    cache.keep(scratch / "made", path)
            path.touch()
            return _read_tar(path)

    def _setup(self, part: Part) -> str:
        """Installs what the part and those before it ask for. A script fails by itself if it needed what is missing."""
        lines = []
        for each in [*self._recipe.before(part), part]:
            debs = each.settings["build-packages"].texts()
            debs += ["git"] if each.source_type(self._root) == "git" else []
            wishes = [f"apt-get update -q; apt-get install -qy {shlex.join(debs)}"] if debs else []
            wishes += ["apt-get update -q"] if each.settings["stage-packages"].texts() else []
            for name, _, channel in (snap.partition("/") for snap in each.settings["build-snaps"].texts()):
                wishes.append(shlex.join(["snap", "install", "--classic", f"--channel={channel or 'stable'}", name]))
            lines += [f"[ $(id -u) != 0 ] || [ ! -w /usr ] || {{ {wish}; }} || true" for wish in wishes]
            if each.only_installs_tools and "build" in each.scripts:
                lines.append(
                    f"({chr(10).join(self._preamble(each))}\n{self._step(each, 'build', 'build', ':')}) || true"
                )
        return "\n".join([_START, *lines]) if lines else ""

    def _execute(self, part: Part, setup: str, work: Tree, made: IO[bytes]) -> None:
        indexes = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in installer.pip_variables().items())
        script = (indexes + ("" if setup in self._prepared else f"({setup}\n:)\n")).encode() + work["script"].read()
        self._prepared.add(setup)
        with tempfile.TemporaryFile() as said, tempfile.TemporaryFile() as sent:
            _write_tar(work | {"script": Entry.file(script), "bin/craftctl": Entry.file(_CRAFTCTL, 0o755)}, sent)
            sent.flush()
            sent.seek(0)
            try:
                if not self._shell(_FRAME, sent, made, said):
                    return
                said.seek(0)
                output = said.read()
                last = output.decode(errors="replace").strip().rpartition("\n")[2].strip()[:300] or "its script failed"
                problem = f"{names.printable(last)} (all its output is in {names.printable(str(cache.log(output)))})"
            except CharmwireError as error:
                problem = str(error)
        raise Refused(f"cannot build part {names.quote(part.name)}: {problem}; {part.how_to_skip}")

    @functools.cached_property
    def _shell(self) -> targets.Shell:
        if self._target.machine:
            return self.enter_context(self._target.machine())
        if self._target.base not in ("", system.base()) or self._target.architecture not in ("", system.architecture()):
            raise Refused(f"it needs a machine of {self._target.base}, which only a model can make; use `ctl deploy`")
        return functools.partial(_in_sandbox, self.enter_context(cache.scratch()))


def _in_sandbox(folder: Path, script: str, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]) -> int:
    if problem := sandbox.problem():
        raise Refused(f"this host cannot confine its script ({problem})")
    environment, uv = sandboxes.environment(), sandboxes.uv_path()
    command = sandbox.command(
        ["/bin/sh", "-c", script], writable=[folder], readable=[uv], search_path=environment["PATH"]
    )
    # Our uv stands in for the snap that recipes ask for.
    environment |= {"PATH": f"{environment['PATH']}:{folder}", "HOME": str(folder), "TMPDIR": str(folder)}
    if not os.path.lexists(folder / "uv"):
        (folder / "uv").symlink_to(uv)
    return subprocess.run(command, cwd=folder, env=environment, stdin=stdin, stdout=stdout, stderr=stderr).returncode


def _write_tar(tree: Tree, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, entry in sorted(tree.items()):
            member, content = tarfile.TarInfo(path), entry.read()
            member.mode, member.mtime = stat.S_IMODE(entry.mode), 10**9  # Zip, and so a wheel, has no date before 1980.
            if stat.S_ISREG(entry.mode):
                member.size = len(content)
            else:
                member.type, member.linkname = tarfile.SYMTYPE if content else tarfile.DIRTYPE, os.fsdecode(content)
            archive.addfile(member, io.BytesIO(content))


def _read_tar(path: Path) -> Tree:
    """Nothing is unpacked on this host, and the paths are checked with the rest of the charm."""
    tree: Tree = {}
    size = 0
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            size += member.size
            zips.check_limits(len(tree) // 3, size // 3)  # A file may be in install, stage and prime.
            if member.issym():
                tree[member.name] = Entry.link(member.linkname)
            elif member.isdir():
                tree[member.name] = Entry(stat.S_IFDIR | 0o755)
            elif member.isfile() and (file := archive.extractfile(member)):
                tree[member.name] = Entry.file(file.read(), member.mode & 0o777)
    return tree


def under(tree: Tree, folder: str) -> Tree:
    return {path.removeprefix(f"{folder}/"): entry for path, entry in tree.items() if path.startswith(f"{folder}/")}
