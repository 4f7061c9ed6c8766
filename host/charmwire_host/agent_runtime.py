"""Agent runtimes: a build that runs on any Linux of the same architecture, whatever Python or C library that has.

    kits/<name>/bin/python, build.json, lib/   as in a build
    kits/<name>/runtime/                       this host's Python, with every shared library that it loads
    kits/<name>.sh                             its installer: a shell script that unpacks the archive after it

Every call blocks.
"""

import compileall
import fcntl
import fnmatch
import io
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_host import builds, files, system
from charmwire_host.home import Home

_END = b"\nexit\n"
_lock = threading.Lock()
_UNNEEDED = (
    *("test", "tests", "idlelib", "tkinter", "turtledemo", "lib2to3", "ensurepip", "pydoc_data", "distutils"),
    *("site-packages", "dist-packages", "config-*", "*.opt-?.pyc", "sitecustomize.*"),
    *("_tkinter.*", "_test*", "xx*", "_xx*", "_curses*", "_dbm.*", "_gdbm.*", "nis.*", "readline.*"),
)
_IS_UNNEEDED = re.compile("|".join(map(fnmatch.translate, _UNNEEDED))).match
_LAUNCHER = """\
#!/bin/sh
here=$(readlink -f "$0")
runtime=${{here%/*/*}}/runtime
exec "$runtime/lib/{loader}" --library-path "$runtime/lib" "$runtime/bin/python" {flags} "$@"
"""
# Python would call itself by the bare binary, which does not run without our loader.
_SITE = """\
import os
import sys

root = os.path.dirname(sys.base_prefix)
sys.executable = sys._base_executable = f"{root}/runtime/python"
if "charmwire" in sys._xoptions:
    sys.executable, sys.prefix = f"{root}/bin/python", root
    sys.path.append("%s/lib/python%d.%d/site-packages" % (root, *sys.version_info[:2]))
"""


def ensure(home: Home) -> Path:
    """The folder of the running build's agent runtime, which is made if the home has none."""
    build = builds.running() or builds.current(home)
    runtime = private_files.make_private_directory(home.runtimes_root) / build.manifest().name
    with open(home.runtimes_root / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not runtime.exists():
            files.remove_tree(draft := home.runtimes_root / ".draft")
            _assemble(build, private_files.make_private_directory(draft))
            draft.replace(runtime)
    return runtime


def prune(runtimes: Path, keep: Collection[str]) -> None:
    """Remove the runtimes and installers in the folder, but for those named."""
    for path in runtimes.glob("[!.]*"):
        if path.name.removesuffix(".sh") not in keep:
            files.remove_tree(path)


def _assemble(build: builds.Build, runtime: Path) -> None:
    if (build.path / "runtime").exists():  # This controller runs from a runtime itself.
        _share_tree(build.path, runtime)
        return
    packages = runtime / build.packages.relative_to(build.path)
    for package in ("charmwire", "charmwire_host", "charmwire_agent"):  # In a container it is read-only.
        compileall.compile_dir(build.packages / package, quiet=2)
    _share_tree(build.packages, packages)
    _share(build.path / "build.json", runtime / "build.json")

    python, interpreter = runtime / "runtime", Path(system.base_interpreter())
    library = python / sys.platlibdir / f"python{build.manifest().python}"
    _share_tree(Path(sysconfig.get_path("stdlib")), library, pruned=True)
    if not (library / "lib-dynload").exists():
        (library / "lib-dynload").mkdir()  # Python finds its prefix by it.
    _share(interpreter, private_files.make_private_directory(python / "bin") / "python")
    (library / "sitecustomize.py").write_text(_SITE)

    originals = [Path(sysconfig.get_path("stdlib"), each.relative_to(library)) for each in library.rglob("*.so")]
    listed = _list_libraries(interpreter, [str(each) for each in (*originals, *build.packages.rglob("*.so"))])
    if not (loader := re.search(r"^\s*(/\S*/ld[-.6][^/\s]*) ", listed, re.MULTILINE)):
        raise Refused(
            f"cannot copy {interpreter} for other machines: ldd finds no loader; use a dynamically linked one"
        )
    for name, path in dict([*_libraries(listed), (Path(loader[1]).name, loader[1])]).items():
        if not path.startswith(str(build.packages)):
            _share(Path(path), private_files.make_private_directory(python / "lib") / name)
    for path, flags in ((python / "python", ""), (runtime / "bin/python", "-X charmwire")):
        files.write_public(path, _LAUNCHER.format(loader=Path(loader[1]).name, flags=flags), executable=True)


def _list_libraries(interpreter: Path, modules: list[str]) -> str:
    """As ldd does. That starts several processes for each file, where glibc's loader can list them all in one."""
    if platform.libc_ver()[0] != "glibc" or re.search(r"[\s:]", "".join(modules)) or "=" in str(interpreter):
        return system.run("ldd", interpreter, *modules, check=False)
    return system.run("env", "LD_TRACE_LOADED_OBJECTS=1", f"LD_PRELOAD={':'.join(modules)}", interpreter, check=False)


def _libraries(listed: str) -> Iterator[tuple[str, str]]:
    for name, path in re.findall(r"^\s*(\S+) => (/.*) \(0x", listed, re.MULTILINE):
        yield os.path.basename(name), path


def _share_tree(source: Path, target: Path, *, pruned: bool = False) -> None:
    for folder, folders, names in os.walk(source):
        if pruned:
            folders[:] = [each for each in folders if not _IS_UNNEEDED(each)]
            names = [each for each in names if not _IS_UNNEEDED(each)]
        os.makedirs(inside := os.path.join(target, os.path.relpath(folder, source)), exist_ok=True)
        for name in names:
            _share(os.path.join(folder, name), os.path.join(inside, name))


def _share(source: Path | str, target: Path | str) -> None:
    """By a hard link where that can be: package managers replace a file, and never write into it."""
    real = os.path.realpath(source) if os.path.islink(source) else source
    try:
        os.link(real, target)
    except FileNotFoundError:
        pass  # A dangling link, or bytecode that Python was just replacing.
    except OSError:
        shutil.copy2(real, target)


def installer(runtime: Path) -> bytes:
    """The runtime as one file, which makes the host that runs it a machine."""
    saved = runtime.with_name(f"{runtime.name}.sh")
    with _lock:
        if not saved.exists():
            script = Path(__file__).with_name("installer.sh").read_text().replace("@PLATFORM@", _platform())
            content = io.BytesIO()
            content.write(script.replace("@RUNTIME@", runtime.name).encode().rstrip() + _END)
            with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1, dereference=True) as archive:
                archive.add(runtime, runtime.name, filter=_without_owner)
            private_files.write_private(saved, content.getvalue())
    return saved.read_bytes()


def unpack(content: bytes, runtimes: Path) -> None:
    """Put an installer's runtime in the folder, whole or not at all."""
    files.remove_tree(draft := runtimes / ".draft")
    command = ["tar", "-xzf", "-", "-C", str(private_files.make_private_directory(draft))]
    result = subprocess.run(command, input=content.partition(_END)[2], capture_output=True)
    try:
        if result.returncode:
            raise OSError(result.stderr.decode(errors="replace").strip().partition("\n")[0])
        for runtime in draft.iterdir():
            if not (runtimes / runtime.name).exists():
                runtime.replace(runtimes / runtime.name)
    finally:
        files.remove_tree(draft)


def _platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mtime = int(entry.mtime)  # A fraction would cost each file a header of its own.
    return entry
