"""Juju's one-line notations: constraints, storage directives, sizes and bases."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.v1.operator_pb2 import StorageWish

MAX_STORAGE_COUNT = 100

SERIES = {
    "precise": "ubuntu@12.04",
    "trusty": "ubuntu@14.04",
    "utopic": "ubuntu@14.10",
    "vivid": "ubuntu@15.04",
    "wily": "ubuntu@15.10",
    "xenial": "ubuntu@16.04",
    "yakkety": "ubuntu@16.10",
    "zesty": "ubuntu@17.04",
    "artful": "ubuntu@17.10",
    "bionic": "ubuntu@18.04",
    "cosmic": "ubuntu@18.10",
    "disco": "ubuntu@19.04",
    "eoan": "ubuntu@19.10",
    "focal": "ubuntu@20.04",
    "groovy": "ubuntu@20.10",
    "hirsute": "ubuntu@21.04",
    "impish": "ubuntu@21.10",
    "jammy": "ubuntu@22.04",
    "kinetic": "ubuntu@22.10",
    "lunar": "ubuntu@23.04",
    "mantic": "ubuntu@23.10",
    "noble": "ubuntu@24.04",
    "oracular": "ubuntu@24.10",
    "plucky": "ubuntu@25.04",
    "questing": "ubuntu@25.10",
    "resolute": "ubuntu@26.04",
    "bullseye": "debian@11",
    "bookworm": "debian@12",
    "trixie": "debian@13",
    "centos7": "centos@7",
    "centos9": "centos@9",
}

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?(?:([MGTPE])(?:i?B)?)?", re.IGNORECASE)
ARCHITECTURES = ("amd64", "arm64", "armhf", "i386", "ppc64el", "riscv64", "s390x")


def parse_size(text: str) -> int:
    """MiB, rounded up, from 512, 512M or 1.5G."""
    match = _SIZE.fullmatch(text.strip())
    size = math.ceil(Fraction(match[1]) * 1024 ** "MGTPE".index((match[2] or "M").upper())) if match else -1
    if not 0 <= size < 2**63:
        raise InvalidInput(f"{names.quote(text)} is not a size; write it like 512M or 4G")
    return size


def parse_base(text: str) -> str:
    """A base such as ubuntu@24.04, without the risk that may follow it."""
    match = re.fullmatch(r"([a-z][a-z0-9-]*)[@:]([0-9a-z][0-9a-z.]*)(?:/[a-z]+)?", text.strip().lower())
    if not match:
        remedy = f"write {SERIES[text]}" if text in SERIES else "write it like ubuntu@24.04"
        raise InvalidInput(f"invalid base {names.quote(text)}: {remedy}")
    return f"{match[1]}@{match[2]}"


def base_of_series(series: str) -> str:
    if base := SERIES.get(series.strip().lower()):
        return base
    raise InvalidInput(f"unknown series {names.quote(series)}: use a base such as ubuntu@24.04")


def parse_storage(text: str, warnings: list[str] | None = None) -> StorageWish:
    """A directive of pool, count and size, in any order and each optional, such as "ebs,2,10G"."""
    found: dict[str, str] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        kind = "count" if re.fullmatch(r"[0-9]+", part) else "size" if _SIZE.fullmatch(part) else "pool"
        if kind in found or (kind == "pool" and not re.fullmatch(r"[a-zA-Z][\w-]*", part)):
            found.clear()
            break
        found[kind] = part
    if not found:
        raise InvalidInput(f"invalid storage directive {names.quote(text)}: write [POOL,][COUNT,][SIZE], like 2,10G")
    wish = StorageWish(size_mib=parse_size(found.get("size", "0")))
    if "count" in found:
        if len(found["count"]) > 9 or int(found["count"]) > MAX_STORAGE_COUNT:
            raise InvalidInput(
                f"invalid storage directive {names.quote(text)}: the count can be at most {MAX_STORAGE_COUNT}; "
                "give a size a unit, like 2048M"
            )
        wish.count = int(found["count"])
    else:
        wish.count = 1
    if "pool" in found and warnings is not None:
        warnings.append(f"the storage pool {names.quote(found['pool'])} is ignored: storage goes where its machine is")
    return wish


def parse_storage_flags(flags: Iterable[str], warnings: list[str] | None = None) -> dict[str, StorageWish]:
    """The wishes of repeated NAME[=DIRECTIVE] arguments."""
    wishes = {}
    for flag in flags:
        name, equals, directive = flag.partition("=")
        if names.check("storage", name) in wishes:
            raise InvalidInput(f"storage {names.quote(name)} is given twice; remove one")
        wishes[name] = parse_storage(directive, warnings) if equals else StorageWish(count=1)
    return wishes


def format_storage(wish: StorageWish) -> str:
    count = wish.count if wish.HasField("count") else 1
    return f"{count},{wish.size_mib}M" if wish.size_mib else str(count)


def _whole_number(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise InvalidInput(f"{names.quote(text)} is not a whole number")
    return str(int(text))


def _size(text: str) -> str:
    return f"{parse_size(text)}M"


def _flag(text: str) -> str:
    if text.lower() not in ("true", "false"):
        raise InvalidInput(f"{names.quote(text)} is neither true nor false")
    return text.lower()


def _architecture(text: str) -> str:
    text = names.ARCHITECTURE_NAMES.get(text, text)
    if text not in ARCHITECTURES:
        raise InvalidInput(f"{names.quote(text)} is not an architecture{names.suggestion(text, ARCHITECTURES)}")
    return text


# In the order in which Juju prints them.
_CONSTRAINTS: dict[str, Callable[[str], str]] = {
    "arch": _architecture,
    "container": str,
    "cores": _whole_number,
    "cpu-power": _whole_number,
    "instance-role": str,
    "instance-type": str,
    "mem": _size,
    "root-disk": _size,
    "root-disk-source": str,
    "tags": str,
    "spaces": str,
    "virt-type": str,
    "zones": str,
    "allocate-public-ip": _flag,
    "image-id": str,
}


def parse_constraints(texts: str | Iterable[str]) -> dict[str, str]:
    """Constraints from one or more strings like "mem=4G cores=2", with sizes in MiB ("4096M")."""
    constraints = {}
    joined = texts if isinstance(texts, str) else " ".join(texts)
    # Old bundles put commas between constraints, and a backslash keeps a space in a value.
    for word in filter(None, re.split(r"(?<!\\)\s+|,\s*(?=[a-z-]+=)", joined)):
        key, equals, value = word.replace("\\ ", " ").partition("=")
        key = "cores" if key == "cpu-cores" else key
        if not equals:
            raise InvalidInput(f"malformed constraint {names.quote(word)}: write it like mem=4G")
        if key not in _CONSTRAINTS:
            raise InvalidInput(f"unknown constraint {names.quote(key)}{names.suggestion(key, _CONSTRAINTS)}")
        if key in constraints:
            raise InvalidInput(f"bad {names.quote(key)} constraint: it is given twice; remove one")
        if not value.isprintable():
            raise InvalidInput(f"bad {names.quote(key)} constraint: {names.quote(value)} is not plain text")
        try:
            constraints[key] = value and _CONSTRAINTS[key](value)
        except InvalidInput as error:
            raise InvalidInput(f"bad {names.quote(key)} constraint: {error}") from None
    return constraints


def format_constraints(constraints: Mapping[str, str]) -> str:
    return " ".join(key + "=" + constraints[key].replace(" ", "\\ ") for key in _CONSTRAINTS if key in constraints)


def constraints_data(constraints: Mapping[str, str]) -> dict[str, object]:
    """Constraints as JSON and YAML output has them: numbers (sizes in MiB), lists and booleans."""
    data: dict[str, object] = {}
    for key in filter(constraints.__contains__, _CONSTRAINTS):
        value, kind = constraints[key], _CONSTRAINTS[key]
        if kind in (_size, _whole_number):
            data[key] = parse_size(value or "0")
        elif kind is _flag:
            data[key] = value == "true"
        elif key in ("tags", "spaces", "zones"):
            data[key] = list(filter(None, value.split(",")))
        else:
            data[key] = value
    return data
