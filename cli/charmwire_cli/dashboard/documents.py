"""The API's messages as the rows that the page draws. static/types.js has their shapes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from charmwire import conditions, machine_kinds, names, values
from charmwire.v1 import reports_pb2 as reports
from charmwire.v1.access_pb2 import Access
from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.events_pb2 import Event
from charmwire.v1.gates_pb2 import PausedUnit
from charmwire.v1.operator_pb2 import ModelHealth, ModelSummary
from charmwire.v1.records_pb2 import Bag, Gate, LogLine, Relation, Task
from charmwire_cli.dashboard import critical_path
from charmwire_cli.dashboard.feeds import Row
from charmwire_cli.dashboard.journal import ENTERING, Author, Kind, Span, own_keys
from charmwire_cli.render import event_views, pause_views

LONGEST_VALUE = 20_000
MOST_KEYS = 500
_DEEPEST_JSON = 12


def model(summary: ModelSummary) -> Row:
    health = summary.health
    return {
        "name": summary.model.name,
        "owner": summary.model.owner,
        "dying": summary.model.HasField("removal"),
        "mayWrite": summary.access >= Access.WRITE,
        "health": ModelHealth.Level.Name(health.level or ModelHealth.HEALTHY).lower(),
        "severity": health.level,
        "message": health.message,
        "states": dict(health.units),
        "paused": health.paused_units,
        "applications": len(summary.applications),
        "units": summary.units,
        "machines": len(summary.machines),
    }


def _status(value: reports.StatusValue) -> Row:
    return {"state": value.current, "message": value.message, "since": value.since}


def application(status: reports.ApplicationStatus) -> Row:
    return {
        "name": status.name,
        "kind": "subordinate" if status.subordinate else "principal",
        "origin": f"{status.charm} rev {status.revision}",
        "version": status.workload_version,
        "exposed": status.exposed,
        "dying": status.dying,
        "status": _status(status.status),
    }


def remote_application(name: str, kind: str, origin: str, status: reports.StatusValue, dying: bool = False) -> Row:
    """An offer that the model consumes ("saas"), or another model's application that consumes ours ("consumer")."""
    facts = {"version": "", "exposed": False, "dying": dying}
    return {"name": name, "kind": kind, "origin": origin, **facts, "status": _status(status)}


def offer(status: reports.OfferStatus) -> Row:
    endpoints = [each.name for each in status.endpoints]
    return {"application": status.application, "url": status.url, "endpoints": endpoints, "connected": status.connected}


def machine(status: reports.MachineStatus) -> Row:
    return {"isForSuperusers": status.provider == machine_kinds.HOST or status.runs_controller}


def unit(status: reports.UnitStatus) -> Row:
    return {
        "name": status.name,
        "workload": _status(status.workload),
        "agent": _status(status.agent),
        "leader": status.leader,
        "machine": status.machine,
        "address": status.address,
        "ports": list(status.ports),
        "principal": status.principal,
        "dying": status.dying,
        "withdrawn": [tie(each) for each in status.ties if conditions.is_withdrawn(each)],
    }


def tie(status: reports.TieStatus) -> Row:
    return {
        "unit": status.unit,
        "condition": status.condition,
        "keys": list(status.keys),
        "relations": list(status.relations),
        "isWithdrawn": conditions.is_withdrawn(status),
        "reason": status.reason,
        "since": status.since,
    }


def _end(end: Relation.End) -> Row:
    role = Endpoint.Role.Name(end.endpoint.role).lower()
    return {"application": end.application, "endpoint": end.endpoint.name, "role": role, "remote": end.remote}


def relation(status: reports.RelationStatus) -> Row:
    return {
        "id": status.id,
        "ends": [_end(end) for end in status.ends],
        "interface": status.ends[0].endpoint.interface,
        "containerScope": status.container_scope,
        "status": status.status,
        "message": status.message or status.waiting_for,
        "offer": status.offer,
    }


def bag(stored: Bag, side: int, authors: Mapping[str, Author], ties: list[reports.TieStatus]) -> Row:
    """Its keys in order, among them those that a tie has withdrawn.

    The bag knows who wrote its keys for as long as they stay. `authors`, from the journal, also knows in which span.
    """
    tied = {key: tie(each) for each in ties for key in each.keys}
    keys = sorted({*stored.values, *(key for key, each in tied.items() if each["isWithdrawn"])})
    recorded = {
        key: Author(each.cause.actor, each.cause.action, each.cause.out_of_band, each.time, "")
        for each in stored.writes
        for key in each.keys
    }
    entries = []
    for key in keys[:MOST_KEYS]:
        value, known = stored.values.get(key), filter(None, (authors.get(key), recorded.get(key)))
        author = max(known, key=lambda each: each.time, default=None)
        entries.append(
            {
                "key": cut(key),
                "value": value and cut(value),
                "tree": unfold(value) if value and len(value) <= LONGEST_VALUE else None,
                "author": author and _author(author),
                "tie": tied.get(key),
            }
        )
    return {
        "owner": stored.owner,
        "side": side,
        "isAbsent": names.is_unit(stored.owner) and not stored.present,
        "entries": entries,
        "omitted": len(keys) - len(entries),
    }


def _author(author: Author) -> Row:
    how = "on entering" if author.action == ENTERING else f"in {author.action}"
    how = "out of band" if author.out_of_band else how
    return {"writer": author.writer, "how": how, "time": author.time, "span": author.span}


def cut(text: str) -> str:
    extra = len(text) - LONGEST_VALUE
    return f"{text[:LONGEST_VALUE]}… ({extra:,} more characters)" if extra > 0 else text


class _Number(str):
    """A JSON number as it was spelled."""


def unfold(text: str, depth: int = 0) -> Row | None:
    """A JSON object or array as a tree, with JSON inside its strings unfolded too. None for any other text."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return _tree(json.loads(text, parse_int=_Number, parse_float=_Number, parse_constant=_Number), depth)
    except (ValueError, RecursionError):
        return None


def _tree(data: Any, depth: int) -> Row:
    if isinstance(data, dict | list) and data and depth < _DEEPEST_JSON:
        items = data.items() if isinstance(data, dict) else enumerate(data)
        children = [{"key": str(key), **_tree(item, depth + 1)} for key, item in items]
        return {"type": "object" if isinstance(data, dict) else "array", "children": children}
    if isinstance(data, _Number):
        return {"type": "literal", "text": str(data)}
    if isinstance(data, str):
        return (depth < _DEEPEST_JSON and unfold(data, depth)) or {"type": "string", "text": data}
    return {"type": "literal", "text": json.dumps(data)}


def explanation(found: reports.Explanation) -> Row:
    parts = [
        {"subject": part.subject, "summary": part.summary, "details": list(part.details), "stderr": part.stderr}
        for part in found.parts
    ]
    return {"parts": parts, "loops": [event_views.describe_loop(loop) for loop in found.loops]}


def gate(stored: Gate) -> Row:
    kind = "rollout" if stored.HasField("rollout") else "restore" if stored.HasField("restore") else "breakpoint"
    return {
        "id": stored.id,
        "kind": kind,
        "target": stored.target,
        "hook": stored.hook,
        "when": pause_views.WHEN[stored.when],
        "once": stored.once,
        "author": stored.cause.actor,
    }


def pause(paused: PausedUnit) -> Row:
    changes = [
        {
            "bag": f"{each.owner} on {each.endpoint}"
            + (f":{each.relation}" if each.HasField("relation") else ", for future relations"),
            "key": cut(each.key),
            "old": cut(each.old) or None,
            "new": cut(each.new) or None,
        }
        for each in paused.changes[:MOST_KEYS]
    ]
    omitted = len(paused.changes) - len(changes)
    return {
        "unit": paused.unit,
        "gate": paused.gate,
        "when": pause_views.WHEN[paused.when],
        "hook": paused.step.hook,
        "remoteUnit": paused.step.remote_unit,
        "since": paused.since,
        "changes": changes,
        "otherChanges": [*paused.other_changes, *([f"{omitted:,} more keys"] if omitted else [])],
    }


def log_line(line: LogLine) -> Row:
    kind, _, name = line.entity.partition("-")
    source = "/".join(name.rsplit("-", 1)) if kind == "unit" else line.entity
    return {"time": line.time, "source": source, "level": line.level, "module": line.module, "message": line.message}


def task(stored: Task) -> Row:
    result = stored.result
    return {
        "id": stored.id,
        "unit": stored.unit,
        "action": stored.action,
        "state": Task.State.Name(stored.state).lower(),
        "enqueued": stored.enqueued,
        "log": [line.text for line in stored.log],
        "results": _tree(found, 0) if (found := values.decode(result.values)) else None,
        "message": result.message or (f"exit status {result.return_code}" if result.return_code else ""),
        "output": cut((result.stdout + result.stderr).decode(errors="replace")),
    }


def news(events: Sequence[Event]) -> list[Event]:
    """What the list of recent activity shows. Hooks that ran are for the timeline, and a tie tells its writes."""
    tied = {each.cause.entry for each in events if each.HasField("tie_changed") and each.cause.out_of_band}
    return [
        each
        for each in events
        if each.WhichOneof("kind") not in ("hook_started", "hook_finished", "leader_changed", "task_changed")
        and (each.cause.action != ENTERING or own_keys(each))
        and each.life_changed.entity not in ("machine", "storage")
        and not (each.HasField("bag_changed") and each.cause.entry in tied)
    ]


def activity(event: Event) -> Row:
    tone = {"hook_failed": "error", "paused": "paused", "bag_changed": "write"}.get(event.WhichOneof("kind") or "", "")
    if event.HasField("status_changed"):
        tone = event.status_changed.state
    elif event.HasField("tie_changed"):
        tone = "withdrawn" if conditions.is_withdrawn(event.tie_changed) else "write"
    text = event_views.describe(event)
    if event.cause.action == ENTERING:
        text = f"entered {event.bag_changed.endpoint}:{event.relation} with {names.listing(own_keys(event))}"
    return {"time": event.time, "subject": event_views.subject(event), "text": text[:400], "tone": tone}


def span(found: Span) -> Row:
    return {
        "id": found.id,
        "kind": found.kind,
        "lane": found.lane,
        "label": found.label,
        "detail": found.detail,
        "start": found.start,
        "end": found.end,
        "result": found.result,
        "trigger": found.trigger,
        "triggered": found.triggered,
        "lockWait": found.lock_wait,
    }


def span_details(found: Span, woken: list[Span], woken_total: int) -> Row:
    return span(found) | {
        "cause": found.cause,
        "relation": found.relation,
        "effects": list(found.effects),
        "woken": [span(each) for each in woken],
        "wokenTotal": woken_total,
    }


def period(found: critical_path.Period) -> Row:
    hooks = sum(each.kind == Kind.HOOK for each in found.spans)
    return {"id": found.spans[0].id, "title": found.title, "start": found.start, "end": found.end, "hooks": hooks}


def path(found: critical_path.Period, links: list[critical_path.Link]) -> Row:
    return {
        "period": period(found),
        "links": [{"span": each.span.id, "seconds": each.seconds, "waited": each.waited} for each in links],
        "shares": critical_path.shares(links),
    }
