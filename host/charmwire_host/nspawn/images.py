"""Container images: the host's cache of root file systems, which all homes share, and building or importing one.

    <base>/current          a link to the image that new machines get
    <base>/<id>/root/       never changed once it is linked, since it is the lower layer of machines' overlays
    <base>/<id>/image.json  ImageDetails; written last
    <base>/<id>/users/      a link to each machine that uses it

A build that fails or is cancelled leaves nothing.
"""

import asyncio
import collections
import contextlib
import dataclasses
import fcntl
import hashlib
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from charmwire import names
from charmwire.charm import directives
from charmwire.client import private_files
from charmwire.errors import InvalidInput, Refused
from charmwire_host import files, system
from charmwire_host.nspawn import mirrors

# What debootstrap calls the bases that it can build.
SUITES = {
    "debian@11": "bullseye",
    "debian@12": "bookworm",
    "debian@13": "trixie",
    **{
        base: series
        for series, base in directives.SERIES.items()
        if base.startswith("ubuntu@") and base >= "ubuntu@20.04"
    },
}
_FALLBACK = "debian@12"

Report = Callable[[str], Awaitable[None]]

# What charms take for granted on a server.
_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "python3", "python3-yaml", "ca-certificates", "curl"),
    *("iproute2", "procps", "sudo", "netbase", "lsb-release"),
)
_KEYRINGS = {"debian": "debian-archive-keyring", "ubuntu": "ubuntu-archive-keyring"}
_STAGE = re.compile(r"(?:I: )?(Retrieving|Get:|Extracting|Unpacking|Configuring|Setting up)")
_STAGE_NAMES = {"Retrieving": "downloading", "Get:": "downloading", "Setting up": "configuring"}
_REPORT_EVERY = 3.0
# Whatever a step mounts or leaves running goes with it, even if it is killed.
_CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
_INSTALL = """
mount --bind /dev "$0/dev" && mount -t proc proc "$0/proc" &&
chroot "$0" apt-get update --error-on=any &&
chroot "$0" apt-get install --yes --no-install-recommends -o DPkg::Options::=--force-unsafe-io "$@" &&
chroot "$0" apt-get clean
"""


@dataclasses.dataclass(frozen=True)
class ImageDetails:
    base: str
    # "debootstrap", or the name of a tarball.
    source: str
    packages: list[str]
    created: float


@dataclasses.dataclass(frozen=True)
class Image:
    path: Path

    @property
    def root(self) -> Path:
        return self.path / "root"

    def details(self) -> ImageDetails:
        return files.load_settings(self.path / "image.json", ImageDetails)

    def add_user(self, machine: Path) -> None:
        with contextlib.suppress(FileExistsError):
            self._user_link(machine).symlink_to(machine)

    def drop_user(self, machine: Path) -> None:
        self._user_link(machine).unlink(missing_ok=True)

    def users(self) -> list[Path]:
        return [link.resolve() for link in self.path.glob("users/*") if link.exists()]

    def _user_link(self, machine: Path) -> Path:
        return self.path / "users" / hashlib.sha256(os.fsencode(machine)).hexdigest()[:16]


def cache() -> Path:
    return Path(os.environ.get("CHARMWIRE_IMAGES") or "/var/cache/charmwire/images").absolute()


def default_base() -> str:
    """A container's base by default: the host's, since charms are packed for it, or the only one cached, or Debian."""
    host, cached = system.base(), bases()
    if host in cached:
        return host
    return cached[0] if len(cached) == 1 else host if host in SUITES else _FALLBACK


def bases() -> list[str]:
    return sorted(link.parent.name for link in cache().glob("*/current") if link.exists())


def buildable() -> list[str]:
    """The bases that have no image, and of which this host can build one."""
    if not system.exists("debootstrap"):
        return []
    return [base for base in SUITES if not find(base) and _keyring(base).exists()]


def find(base: str) -> Image | None:
    link = cache() / base / "current"
    return Image(link.resolve()) if link.exists() else None


def publish(draft: Path, details: ImageDetails) -> Image:
    """Make a finished draft the base's image. Machines that use an earlier one keep it."""
    folder = private_files.make_private_directory(cache() / details.base)
    (draft / "users").mkdir()
    files.save_settings(draft / "image.json", details)
    image = Image(draft.replace(folder / os.urandom(6).hex()))
    files.replace_link(folder / "current", image.path.name)
    for path in folder.iterdir():
        if path.name not in ("current", image.path.name) and not Image(path).users():
            files.remove_tree(path)
    return image


def remove(base: str) -> bool:
    """Remove the base's image, unless a container uses it. Returns whether there was one."""
    folder = cache() / base
    if not find(base):
        return False
    if users := [user for path in folder.iterdir() for user in Image(path).users()]:
        raise Refused(f"cannot remove the image of {base}: the container in {users[0]} lies on it; remove that first")
    (folder / "current").unlink()
    files.remove_tree(folder)
    return True


async def ensure(base: str, report: Report) -> Image:
    """The base's image, which is built if there is none."""
    if image := find(base):
        return image
    check_buildable(base)
    async with _draft(report) as draft:
        return find(base) or await _build(draft, base, (), report)


async def build(base: str, packages: Sequence[str], report: Report) -> Image:
    """Build a new image of the base with debootstrap, with those packages added."""
    check_buildable(base)
    _check_packages(packages)
    async with _draft(report) as draft:
        return await _build(draft, base, packages, report)


async def unpack(tarball: Path, base: str, packages: Sequence[str], report: Report) -> Image:
    """Import a root tarball as the base's image. Without a base, it is the one that its os-release names."""
    _check_packages(packages)
    async with _draft(report) as draft:
        root, progress = draft / "root", _Progress(f"importing {tarball.name}", report)
        flags = ("--extract", "--numeric-owner", "--same-permissions", "--xattrs", "--xattrs-include=*")
        await progress.run("tar", *flags, "--file", tarball.absolute(), "--directory", root)
        if not any(os.path.lexists(root / each / "systemd/systemd") for each in ("usr/lib", "lib")):
            raise InvalidInput(f"cannot import {tarball}: it has no /usr/lib/systemd/systemd; give a root with systemd")
        base = base or _base_of(root, tarball)
        if packages:
            await _install(root, packages, progress)
        return _publish(draft, ImageDetails(base, tarball.name, list(packages), time.time()))


def check_buildable(base: str) -> None:
    instead = f"import a root tarball with `ctl add-image {base} --from FILE`"
    if base not in SUITES:
        cached = f", or choose {names.listing(bases())}" if bases() else ""
        raise Refused(f"there is no image of {base}, and debootstrap cannot build one; {instead}{cached}")
    if not system.exists("debootstrap"):
        raise Refused(f"cannot build an image of {base}: install the package debootstrap, or {instead}")
    if not (keyring := _keyring(base)).exists():
        raise Refused(f"cannot verify the packages of {base}: install the package {keyring.stem}, or {instead}")


def _keyring(base: str) -> Path:
    return Path(f"/usr/share/keyrings/{_KEYRINGS[base.partition('@')[0]]}.gpg")


def _check_packages(packages: Sequence[str]) -> None:
    for package in packages:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", package):
            raise InvalidInput(f"invalid package name {names.quote(package)}: use only a-z, 0-9 and + . -")


async def _build(draft: Path, base: str, packages: Sequence[str], report: Report) -> Image:
    root, suite = draft / "root", SUITES[base]
    progress = _Progress(f"building the image of {base}", report)
    sources = await asyncio.to_thread(mirrors.of_suite, suite)
    flags = ["--variant=minbase", "--force-check-gpg", f"--keyring={_keyring(base)}"]
    if base.startswith("ubuntu"):
        flags.append("--components=main,universe")
    mirror = [sources[suite].uri] if suite in sources else []
    if mirror and mirror[0].startswith("https:"):
        flags.append("--include=ca-certificates")
    # A draft that a crash cuts short is thrown away, so dpkg need not sync each file.
    unsafe = root / "etc/dpkg/dpkg.cfg.d/charmwire-build"
    files.write_public(unsafe, "force-unsafe-io\n")
    await progress.run("debootstrap", *flags, suite, root, *mirror)
    unsafe.unlink()
    if mirror:
        files.write_public(root / "etc/apt/sources.list", "".join(each.line() for each in sources.values()))
    await _install(root, [*_PACKAGES, *packages], progress)
    return _publish(draft, ImageDetails(base, "debootstrap", list(packages), time.time()))


async def _install(root: Path, packages: Sequence[str], progress: "_Progress") -> None:
    borrowed = {
        "etc/resolv.conf": Path("/etc/resolv.conf").read_text(errors="replace"),
        "usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",  # Start no service on the host's network.
    }
    if authorities := mirrors.authorities():
        borrowed["etc/apt/charmwire-host.pem"] = authorities
        borrowed["etc/apt/apt.conf.d/90charmwire-build"] = 'Acquire::https::CaInfo "/etc/apt/charmwire-host.pem";\n'
    for path, text in borrowed.items():
        files.write_public(root / path, text, executable=text.startswith("#!"))
    await progress.run("sh", "-c", _INSTALL, root, *packages)
    for path in borrowed:
        (root / path).unlink()


def _publish(draft: Path, details: ImageDetails) -> Image:
    system.run("sync", "--file-system", draft)
    return publish(draft, details)


def _base_of(root: Path, tarball: Path) -> str:
    for path in (root / "etc/os-release", root / "usr/lib/os-release"):
        if path.is_file() and not path.is_symlink():
            fields = dict(re.findall(r"^(\w+)=[\"']?([^\"'\n]*)", path.read_text(errors="replace"), re.MULTILINE))
            with contextlib.suppress(KeyError, InvalidInput):
                return directives.parse_base(f"{fields['ID']}@{fields.get('VERSION_ID', 'rolling')}")
    raise InvalidInput(f"cannot tell the base of {tarball}: name it, as in `ctl add-image debian@12 --from FILE`")


@contextlib.asynccontextmanager
async def _draft(report: Report) -> AsyncIterator[Path]:
    """A folder with an empty root/. One image is made at a time on a host."""
    if os.geteuid() != 0:
        raise Refused("cannot make an image: only root can give its files their owners; run this as root")
    draft = private_files.make_private_directory(cache()) / ".draft"
    with open(cache() / ".lock", "w") as lock:
        if not _try_lock(lock.fileno()):
            await report("waiting for another image to be finished")
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(0.25)
        try:
            await asyncio.to_thread(files.remove_tree, draft)
            (draft / "root").mkdir(parents=True)
            (draft / "root").chmod(0o755)
            yield draft
        finally:
            await asyncio.to_thread(files.remove_tree, draft)


def _try_lock(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class _Progress:
    def __init__(self, title: str, report: Report) -> None:
        self._title = title
        self._report = report
        self._counts: collections.Counter[str] = collections.Counter()
        self._reported = 0.0

    async def run(self, *command: str | Path) -> None:
        if not self._reported:
            await self._tell(self._title)
        proxies = await asyncio.to_thread(mirrors.proxies)
        process = await asyncio.create_subprocess_exec(
            *_CONTAINED,
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={**proxies, "PATH": system.hook_path(""), "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"},
            umask=0o022,
        )
        assert process.stdout
        complaint = last = ""
        try:
            async for raw in process.stdout:
                last = raw.decode(errors="replace").strip() or last
                if not complaint and last.startswith(("E: ", "tar: ")):
                    complaint = last
                await self._count(last)
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise Refused(f"{self._title} failed: {(complaint or last).removeprefix('E: ')}")

    async def _count(self, line: str) -> None:
        if match := _STAGE.match(line):
            stage = _STAGE_NAMES.get(match[1], match[1].lower())
            self._counts[stage] += 1
            if time.monotonic() - self._reported > _REPORT_EVERY:
                await self._tell(f"{self._title}: {stage} package {self._counts[stage]}")

    async def _tell(self, text: str) -> None:
        self._reported = time.monotonic()
        await self._report(text)
