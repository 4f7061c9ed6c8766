"""Which etcd programs can run a private member. Every call blocks."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

from charmwire.errors import Refused

_TIMEOUT = 20.0


class Version(NamedTuple):
    """An etcd release. Patch releases can replace each other freely, so only these two parts matter."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


# The first with learners, and with the flags that keep machines' certificates out of the store.
OLDEST = Version(3, 4)


def parse(text: str) -> Version | None:
    found = re.match(r"(\d+)\.(\d+)", text)
    return Version(int(found[1]), int(found[2])) if found else None


def environment(base: dict[str, str]) -> dict[str, str]:
    """The environment for etcd, which takes any ETCD_* variable for a flag and refuses one that is given both ways."""
    kept = {name: value for name, value in base.items() if not name.startswith("ETCD_")}
    if os.uname().machine in ("aarch64", "arm64"):
        kept["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 asks for it.
    return kept


def mismatch(program: Version, data: Version | None) -> str:
    """Why that etcd cannot serve the data, or join a cluster, of that version, and the remedy. Empty if it can."""
    if data is None:
        return f"it is etcd {program}; install etcd {OLDEST} or later" if program < OLDEST else ""
    if program < data:
        return f"it is etcd {program}, and the store's data is for {data}; install etcd {data}"
    if program > (following := Version(data.major, data.minor + 1)):
        return (
            f"it is etcd {program}, and the store's data is for {data}; "
            f"etcd moves one minor version at a time, so install etcd {data} or {following}"
        )
    return ""


def check(program: str, data: Version | None = None) -> Version:
    """The program's version. Raises Refused unless it suits data of that version, or a new store."""
    version = _ask(program)
    if problem := mismatch(version, data):
        raise Refused(f"cannot use {program}: {problem}")
    return version


def choose(preferred: str, data: Version | None) -> str:
    """The path of the preferred program if it suits, or else of the etcd on PATH."""
    found = [os.path.abspath(path) for name in (preferred, "etcd") if name and (path := shutil.which(name))]
    refusals = []
    for program in dict.fromkeys(found):
        try:
            check(program, data)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return program
    if refusals:
        raise refusals[0]
    gone = f"{preferred} is gone and " if preferred else ""
    raise Refused(f"cannot start etcd: {gone}there is no etcd on PATH; install it (Debian: etcd-server)")


def _ask(program: str) -> Version:
    try:
        said = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment(dict(os.environ)),
            timeout=_TIMEOUT,
        ).stdout
    except OSError as error:
        raise Refused(f"cannot run {program}: {error.strerror}; install etcd {OLDEST} or later") from None
    except subprocess.TimeoutExpired:
        said = ""
    if version := parse(said.partition("etcd Version: ")[2]):
        return version
    raise Refused(f"cannot use {program}: its --version names no etcd release; install etcd {OLDEST} or later")
