"""The copies of charmwire that daemons run from, so that upgrading or deleting the installation changes nothing.

    <home>/builds/<version>-<content>/   a virtualenv of the base Python, with charmwire and what its daemons import
    <home>/builds/current                a link to the one that controllers start from

A build never changes once it has its name, apart from the bytecode that Python adds.
"""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire.version import __version__
from charmwire_host import files
from charmwire_host.home import Home

_CURRENT = "current"
_MANIFEST = "build.json"


@dataclasses.dataclass(frozen=True)
class Manifest:
    name: str
    version: str
    # Its compiled libraries need this Python, such as "3.11", on this platform, such as "linux-x86_64".
    python: str
    platform: str


@dataclasses.dataclass(frozen=True)
class Build:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def interpreter(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def packages(self) -> Path:
        """All of its code. Nothing in there names this host, so it can be copied to one that suits the manifest."""
        return self.path / "lib" / f"python{self.manifest().python}" / "site-packages"

    def manifest(self) -> Manifest:
        return files.load_settings(self.path / _MANIFEST, Manifest)

    def command(self, module: str, *arguments: str | Path) -> list[str]:
        """The command that runs one of its packages, whatever PYTHONPATH says."""
        return [str(self.interpreter), "-I", "-m", module, *map(str, arguments)]


def running() -> Build | None:
    """The build that this process runs from. `ctl` runs from none."""
    return Build(Path(sys.prefix).resolve()) if Path(sys.prefix, _MANIFEST).exists() else None


def running_name() -> str:
    build = running()
    return build.manifest().name if build else __version__


def pin() -> None:
    """If this process was started through the link `current`, start it again from the build itself.

    Python would go on importing through the link, and so from another build once an upgrade has moved it.
    """
    if (build := running()) and os.path.islink(sys.prefix):
        os.execv(build.interpreter, [str(build.interpreter), *sys.orig_argv[1:]])


def current(home: Home) -> Build:
    """The build that the home's controllers start from. A home that has none gets one of this installation."""
    link = home.builds_root / _CURRENT
    if not link.exists():
        make_current(home, install(home))
    build = Build(link.resolve())
    if not build.interpreter.exists():
        python = os.readlink(build.interpreter)
        raise Refused(f"cannot run build {build.name}: its Python, {python}, is gone; `ctl upgrade` makes a new build")
    return build


def chosen(home: Home) -> Build | None:
    """The current build, if there is one, whether it can run or not."""
    link = home.builds_root / _CURRENT
    return Build(link.resolve()) if link.exists() else None


def current_link(home: Home) -> Build:
    """Whichever build is current when a command is run: for commands that are written down, as in a systemd unit."""
    return Build(home.builds_root / _CURRENT)


def make_current(home: Home, build: Build) -> None:
    draft = home.builds_root / f".{_CURRENT}.{os.urandom(4).hex()}"
    draft.symlink_to(build.name)
    draft.replace(home.builds_root / _CURRENT)


def install(home: Home, bytecode: Path | None = None) -> Build:
    """Copy this installation into the home, unless it is there already. `bytecode` is what `keep_bytecode` filled."""
    from charmwire_host import installation

    found = installation.survey()
    build = Build(home.builds_root / f"{__version__}-{found.digest[:12]}")
    if (build.path / _MANIFEST).exists():
        return build
    draft = home.builds_root / f".draft-{os.urandom(4).hex()}"
    try:
        private_files.make_private_directory(draft)
        _make_virtualenv(draft, found.interpreter)
        files.save_settings(draft / _MANIFEST, Manifest(build.name, __version__, found.python, found.platform))
        found.copy_to(Build(draft).packages, bytecode)
        files.remove_tree(build.path)
        draft.replace(build.path)
    except OSError as error:
        files.remove_tree(draft)
        raise Refused(f"cannot copy charmwire to {home.builds_root}: {error.strerror}") from None
    return build


def keep_bytecode(build: Build, bytecode: Path) -> None:
    """Save what the daemons had to compile, for the next build of this installation. Python checks that it fits."""
    packages = str(build.packages)
    for path in _compiled_here(packages):
        kept = Path(bytecode, os.path.relpath(path, packages))
        with contextlib.suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.unlink(missing_ok=True)
            os.link(path, kept)


def prune(home: Home, keep: Collection[str]) -> None:
    """Remove every build but the current one and those named."""
    spared = {_CURRENT, os.readlink(home.builds_root / _CURRENT), *keep}
    for path in home.builds_root.iterdir():
        if path.name not in spared:
            (path / _MANIFEST).unlink(missing_ok=True)  # First, so that what a crash leaves never passes for a build.
            files.remove_tree(path)


def _make_virtualenv(path: Path, interpreter: str) -> None:
    (path / "pyvenv.cfg").write_text(f"home = {os.path.dirname(interpreter)}\ninclude-system-site-packages = false\n")
    (path / "bin").mkdir()
    (path / "bin" / "python").symlink_to(interpreter)


def _compiled_here(packages: str) -> Iterator[str]:
    for folder, _, names in os.walk(packages):
        if folder.endswith("__pycache__"):
            paths = (os.path.join(folder, name) for name in names if name.endswith(".pyc"))
            yield from (path for path in paths if os.stat(path).st_nlink == 1)
