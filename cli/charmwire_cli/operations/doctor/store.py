"""The checks of the store. etcd's members are asked themselves, with the controller's credentials."""

import concurrent.futures
import dataclasses
import functools
import urllib.parse
from collections.abc import Iterator, Sequence

import grpc
from aetcd import rpc  # type: ignore[import-untyped]

from charmwire import names
from charmwire.disk.home import USUAL_ETCD_QUOTA, ControllerDir
from charmwire.system import processes
from charmwire.trust import tls
from charmwire_cli.operations.doctor.findings import Finding, ok, problem, warning

RESTORE = "run `ctl stop`, then `ctl bootstrap --restore FILE` with the latest backup"

_TIMEOUT = 2.0
_NEARLY_FULL = 0.8
_SQLITE_MAGIC = b"SQLite format 3\0"


@dataclasses.dataclass(frozen=True)
class Member:
    endpoint: str
    # It is one of this home's, so `ctl start` would start it, and it has its data.
    can_start: bool = False
    answers: bool = False
    has_leader: bool = False
    size: int = 0
    alarms: Sequence[str] = ()


def examine(local: Sequence[ControllerDir]) -> Iterator[Finding]:
    first, config = local[0], local[0].config()
    if first.has_lost_its_store():
        yield problem("store", f"its files are gone from {first.path}", RESTORE)
    elif config.store == "embedded":
        yield _embedded(first)
    else:
        endpoints = list(dict.fromkeys(endpoint for each in local for endpoint in each.config().etcd_endpoints))
        startable = {each.config().etcd_endpoints[0] for each in local if _can_start(each)}
        with concurrent.futures.ThreadPoolExecutor(len(endpoints)) as threads:
            asked = threads.map(functools.partial(_ask, first), endpoints)
            members = [dataclasses.replace(each, can_start=each.endpoint in startable) for each in asked]
        has_data = any((each.etcd / "data" / "member").exists() for each in local)
        finding = quorum(members, is_private=config.has_private_etcd, has_data=has_data)
        yield dataclasses.replace(
            finding, log=first.etcd / "etcd.log" if config.has_private_etcd and finding.remedy else None
        )
        yield from _contents(members, (config.etcd_quota or USUAL_ETCD_QUOTA) if config.has_private_etcd else None)


def quorum(members: Sequence[Member], *, is_private: bool, has_data: bool) -> Finding:
    silent = [each for each in members if not each.answers]
    tally = f"{len(members) - len(silent)} of {len(members)} etcd members answer"
    down = f"{tally}; not {names.listing(each.endpoint for each in silent)}" if silent else tally
    if any(each.has_leader for each in members):
        if not silent:
            return ok("quorum", f"{tally}, and there is a leader")
        if not is_private:
            return warning("quorum", down, "bring the others back")
        if all(each.can_start for each in silent):
            return warning("quorum", down, "run `ctl start`")
        return warning("quorum", down, "bring it back or, if it is gone for good, run `ctl enable-ha --replace N`")
    text = f"there is none: {down}"
    if not is_private:
        return problem("quorum", text, f"bring that cluster back or, if it is lost for good, {RESTORE}")
    if sum(each.answers or each.can_start for each in members) > len(members) / 2 and any(e.can_start for e in silent):
        return problem("quorum", text, "run `ctl start`")
    if len(members) == 1:
        return problem("quorum", text, "run `ctl stop` and `ctl start`")
    last_resort = "run `ctl recover-quorum`, and then `ctl enable-ha`" if has_data else RESTORE
    return problem("quorum", text, f"bring the other members back or, if they are lost for good, {last_resort}")


def _contents(members: Sequence[Member], quota: int | None) -> Iterator[Finding]:
    """The quota of another's cluster is not known. Its alarm may be off for a moment, since controllers clear it."""
    alarms = " ".join(alarm for each in members for alarm in each.alarms)
    largest = max(each.size for each in members)
    size, fullness = f"{largest / 2**20:,.1f} MiB", largest / quota if quota else 0
    raise_quota = "run `ctl controller-config etcd-quota=SIZE`, `ctl stop` and `ctl start`"
    if "NOSPACE" in alarms or fullness >= 1:
        remedy = raise_quota if quota else "raise its --quota-backend-bytes"
        yield problem("store", f"etcd is full, at {size}", f"a running controller compacts it; if that fails, {remedy}")
    elif "CORRUPT" in alarms:
        yield problem("store", "etcd reports that its data is corrupt", RESTORE)
    elif fullness > _NEARLY_FULL:
        yield warning("store", f"etcd has {size}, which is {fullness:.0%} of its quota", raise_quota)
    elif largest:
        yield ok("store", f"etcd, {size}")


def _embedded(directory: ControllerDir) -> Finding:
    """SQLite is not asked, since a running controller has the file to itself."""
    path = directory.embedded_store
    if not path.exists():
        return problem("store", f"{path} has not been made", "run `ctl start`")
    with path.open("rb") as file:
        if file.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC:
            return problem("store", f"{path} is damaged", RESTORE)
    return ok("store", f"embedded, {path.stat().st_size / 2**20:,.1f} MiB")


def _can_start(directory: ControllerDir) -> bool:
    has_data = (directory.etcd / "data" / "member").exists()
    return directory.config().has_private_etcd and has_data and not processes.holder(directory.etcd_lock)


def _ask(directory: ControllerDir, endpoint: str) -> Member:
    url = urllib.parse.urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
    target = url.netloc if url.port else f"{url.netloc}:2379"
    ca, certificate, key = (p.read_bytes() if p.exists() else None for p in tls.Credentials.paths(directory.store_tls))
    options = [("grpc.enable_http_proxy", 0)]
    if url.scheme == "https" or ca or certificate:
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(ca, key, certificate), options)
    else:
        channel = grpc.insecure_channel(target, options)
    with channel:
        try:
            status = rpc.MaintenanceStub(channel).Status(rpc.StatusRequest(), timeout=_TIMEOUT)
        except grpc.RpcError as failure:
            # A cluster with users may refuse this call and still take all the others.
            refuses = failure.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED)
            return Member(endpoint, answers=refuses, has_leader=refuses)
    return Member(
        endpoint, answers=True, has_leader=bool(status.leader), size=status.dbSize, alarms=list(status.errors)
    )
