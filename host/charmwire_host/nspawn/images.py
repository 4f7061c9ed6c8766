"""The host's cache of root file systems, which all homes share.

<base>/current          a link to the image that new machines get
<base>/<id>/root/       never changed once it is linked, since machines' overlays lie on it
<base>/<id>/image.json  Details; written last
<base>/<id>/users/      a link to each machine that lies on it
"""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path

from charmwire.charm import directives
from charmwire.errors import Refused
from charmwire_host import files, this_machine

# What debootstrap calls the bases that it can build.
SUITES = {
    "debian@11": "bullseye",
    "debian@12": "bookworm",
    "debian@13": "trixie",
    **{base: series for series, base in directives.SERIES.items() if "ubuntu@20.04" <= base < "ubuntv"},
}
_FALLBACK = "debian@12"


@dataclasses.dataclass(frozen=True)
class Details:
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

    def details(self) -> Details:
        return files.load_settings(self.path / "image.json", Details)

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
    """The host's own, since charms are packed for it. Else the only one that is cached, or else Debian."""
    host, cached = this_machine.base(), bases()
    if host in cached:
        return host
    return cached[0] if len(cached) == 1 else host if host in SUITES else _FALLBACK


def bases() -> list[str]:
    return sorted(link.parent.name for link in cache().glob("*/current") if link.exists())


def find(base: str) -> Image | None:
    link = cache() / base / "current"
    return Image(link.resolve()) if link.exists() else None


def publish(draft: Path, details: Details) -> Image:
    """Make a finished draft the base's image. Machines that lie on an earlier one keep it."""
    folder = files.make_private_directory(cache() / details.base)
    (draft / "users").mkdir()
    files.save_settings(draft / "image.json", details)
    image = Image(draft.replace(folder / os.urandom(6).hex()))
    files.replace_link(folder / "current", image.path.name)
    for path in folder.iterdir():
        if path.name not in ("current", image.path.name) and not Image(path).users():
            files.remove_tree(path)
    return image


def remove(base: str) -> bool:
    """Returns whether there was such an image."""
    folder = cache() / base
    if not find(base):
        return False
    if users := [user for path in folder.iterdir() for user in Image(path).users()]:
        raise Refused(f"cannot remove the image of {base}: the container in {users[0]} lies on it; remove that first")
    (folder / "current").unlink()
    files.remove_tree(folder)
    return True
