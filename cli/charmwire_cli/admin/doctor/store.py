"""The checks of the store. etcd's members are asked themselves, with the controller's credentials."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
from aetcd import rpc  # type: ignore[import-untyped]

from charmwire import names
from charmwire.client import tls
from charmwire.errors import Refused
from charmwire_cli.admin.doctor.findings import Finding, Verdict, ok, problem, warning
from charmwire_host import etcd_versions, processes
from charmwire_host.home import USUAL_ETCD_QUOTA, ControllerConfig, ControllerDir

RESTORE = "run `ctl stop`, then `ctl bootstrap --restore FILE` with the latest backup"

_OPT_IN = "run `ctl controller-config etcd-maintenance=true`, `ctl stop` and `ctl start`"
_TIMEOUT = 2.0
_LOGIN_TIMEOUT = 10.0
# More revisions than etcd's usual schedules of compaction leave.
_LONG_HISTORY = 100_000
_NEARLY_FULL = 0.8
_SQLITE_MAGIC = b"SQLite format 3\0"


@dataclasses.dataclass(frozen=True)
class EtcdMember:
    endpoint: str
    # It is one of this home's, so `ctl start` would start it, and it has its data.
    can_start: bool = False
    answers: bool = False
    has_leader: bool = False
    size: int = 0
    alarms: Sequence[str] = ()
    # Unknown, like the size, where Status is for root only.
    version: str = ""
    # Why it does not let our user read our keys.
    refusal: str = ""
    # It keeps at least this many revisions. 0 if it has been compacted, and its history is not long.
    uncompacted: int = 0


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
        if unusable := [finding for each in local for finding in _program(each)]:
            yield from dict.fromkeys(unusable)
            if any(each.verdict == Verdict.PROBLEM for each in unusable) and not any(m.has_leader for m in members):
                return  # The quorum is not lost, and no advice about it would help before that is put right.
        has_data = any((each.etcd / "data" / "member").exists() for each in local)
        finding = quorum(members, is_private=config.has_private_etcd, has_data=has_data)
        yield dataclasses.replace(
            finding, log=first.etcd / "etcd.log" if config.has_private_etcd and finding.remedy else None
        )
        yield from _contents(members, config)
        if config.has_external_etcd:
            yield from tenancy(members, config)


def _program(directory: ControllerDir) -> Iterator[Finding]:
    """Whether its private etcd can start, or could start again."""
    if not directory.config().has_private_etcd:
        return
    is_running, log = processes.holder(directory.etcd_lock), directory.etcd / "etcd.log"
    start = "before it next starts" if is_running else "and run `ctl start`"
    try:
        program = directory.choose_etcd()
    except Refused as refusal:
        cause, _, remedy = str(refusal).rpartition("; ")
        yield (warning if is_running else problem)("etcd", cause, f"{remedy} {start}")
        return
    # Without a version on record, only etcd itself can tell.
    if not is_running and not directory.etcd_version() and "downgrade" in processes.last_line(log):
        yield problem("etcd", f"{program} was older than the store's data", f"install the newer etcd again {start}")


def tenancy(members: Sequence[EtcdMember], config: ControllerConfig) -> Iterator[Finding]:
    """What can be wrong only with a cluster that somebody else runs."""
    for each in [each for each in members if each.refusal][:1]:
        remedy = (
            f"have its operator let our user read and write {config.prefix}/, "
            "or run `ctl controller-config etcd-user=NAME etcd-password-file=FILE`, `ctl stop` and `ctl start`"
        )
        yield problem("etcd", f"{each.endpoint} refuses us: {each.refusal}", remedy)
    for each in members:
        if (version := etcd_versions.parse(each.version)) and version < etcd_versions.OLDEST:
            yield problem(
                "etcd", f"{each.endpoint} is etcd {version}", f"upgrade it to {etcd_versions.OLDEST} or later"
            )
    if (kept := max(each.uncompacted for each in members)) and not config.etcd_maintenance:
        history = f"keeps over {kept:,} revisions" if kept >= _LONG_HISTORY else "has never been compacted"
        remedy = f"run it with --auto-compaction-retention=1h or, if it is yours alone, {_OPT_IN}"
        yield warning("compaction", f"etcd {history}; if nobody compacts it, it fills up", remedy)


def quorum(members: Sequence[EtcdMember], *, is_private: bool, has_data: bool) -> Finding:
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


def _contents(members: Sequence[EtcdMember], config: ControllerConfig) -> Iterator[Finding]:
    """The quota of another's cluster is not known. Its alarm may be off for a moment, since controllers clear it."""
    quota = (config.etcd_quota or USUAL_ETCD_QUOTA) if config.has_private_etcd else None
    alarms = " ".join(alarm for each in members for alarm in each.alarms)
    largest = max(each.size for each in members)
    size, fullness = f"{largest / 2**20:,.1f} MiB", largest / quota if quota else 0
    raise_quota = "run `ctl controller-config etcd-quota=SIZE`, `ctl stop` and `ctl start`"
    full = f"etcd is full, at {size}" if largest else "etcd is full"
    if "NOSPACE" in alarms and not (quota or config.etcd_maintenance):
        yield problem("store", full, f"have its operator compact and defragment it and disarm its alarm, or {_OPT_IN}")
    elif "NOSPACE" in alarms or fullness >= 1:
        remedy = raise_quota if quota else "raise its --quota-backend-bytes"
        yield problem("store", full, f"a running controller compacts it; if that fails, {remedy}")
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


def _ask(directory: ControllerDir, endpoint: str) -> EtcdMember:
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
            return _query_member(channel, directory, endpoint)
        except grpc.RpcError as failure:
            if failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                return EtcdMember(endpoint, answers=failure.details() == "etcdserver: no leader")
            refusal = (failure.details() or "").removeprefix("etcdserver: ")
            return EtcdMember(endpoint, answers=True, has_leader=True, refusal=refusal)


def _query_member(channel: grpc.Channel, directory: ControllerDir, endpoint: str) -> EtcdMember:
    maintenance, config = rpc.MaintenanceStub(channel), directory.config()
    if config.has_private_etcd:
        return _described(endpoint, maintenance.Status(rpc.StatusRequest(), timeout=_TIMEOUT))
    options = {"timeout": _TIMEOUT, "metadata": _log_in(channel, directory)}

    def revision(at: int = 0) -> int:
        request = rpc.RangeRequest(key=f"{config.prefix}/format".encode(), revision=at, serializable=True)
        return int(rpc.KVStub(channel).Range(request, **options).header.revision)

    latest, member = revision(), EtcdMember(endpoint, answers=True, has_leader=True)
    try:
        member = _described(endpoint, maintenance.Status(rpc.StatusRequest(), **options))
    except grpc.RpcError:  # Some releases keep Status for root, and a few of those the alarms too.
        with contextlib.suppress(grpc.RpcError):
            raised = maintenance.Alarm(rpc.AlarmRequest(action="GET"), **options).alarms
            member = dataclasses.replace(member, alarms=[rpc.AlarmType.Name(each.alarm) for each in raised])
    with contextlib.suppress(grpc.RpcError):  # It has been compacted.
        revision(oldest := max(1, latest - _LONG_HISTORY))
        member = dataclasses.replace(member, uncompacted=latest - oldest)
    return member


def _log_in(channel: grpc.Channel, directory: ControllerDir) -> list[tuple[str, str]]:
    """The metadata for other calls. With it, a member that has no leader says so instead of answering."""
    metadata = [("hasleader", "true")]
    if login := directory.etcd_login():
        request = rpc.AuthenticateRequest(name=login.user, password=login.password)
        try:
            reply = rpc.AuthStub(channel).Authenticate(request, timeout=_LOGIN_TIMEOUT, metadata=metadata)
            return [*metadata, ("token", reply.token)]
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.FAILED_PRECONDITION:  # Authentication is not enabled.
                raise
    return metadata


def _described(endpoint: str, status: Any) -> EtcdMember:
    return EtcdMember(
        endpoint,
        answers=True,
        has_leader=bool(status.leader),
        size=status.dbSize,
        alarms=list(status.errors),
        version=status.version,
    )
