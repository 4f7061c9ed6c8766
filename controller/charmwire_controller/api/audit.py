"""The Audit service: reading the audit trail, as far as the caller may."""

import heapq
from collections.abc import AsyncIterator, Sequence

from charmwire import names
from charmwire.errors import PermissionDenied, Reason
from charmwire.state import queries
from charmwire.state.snapshot import copy
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.audit_pb2 import AuditEntry, AuditPage, AuditRequest
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.db import ledgers
from charmwire_controller.model import audit_details

_PAGE = 500


def routes() -> Routes:
    return {"Audit.List": Handler(_list)}


async def _list(call: ApiCall, request: AuditRequest) -> AsyncIterator[AuditPage]:
    await call.read()
    history, about = call.database.history, _subjects(call, request)
    wanted = {ledgers.audit_caller(user) for user in request.users}
    lanes = [
        (await history.open(SHARED, AuditEntry, lane)).pages(about=about, since=request.since, newest_first=True)
        for lane in await history.lanes(SHARED, AuditEntry)
        if not wanted or lane.partition(":")[0] in wanted
    ]
    found: list[AuditEntry] = []
    count = 0
    async for entry in _newest_first(lanes):
        if _matches(entry, request):
            found.append(entry)
            if (count := count + 1) == request.limit:
                break
            if len(found) == _PAGE:
                yield _page(call, found)
                found = []
    yield _page(call, found)


def _subjects(call: ApiCall, request: AuditRequest) -> set[str] | None:
    """The UUIDs or names of the models whose entries to read. None for every entry."""
    if not request.model and call.is_superuser:
        return None
    if call.is_superuser:
        return {names.check("model", request.model.rpartition("/")[2])}
    if request.model:
        return {call.resolve(call.database.partition, request.model, Access.ADMIN)}
    readable = (queries.model(state).uuid for state in call.readable_models())
    if not (own := {uuid for uuid in readable if call.level_on(uuid) == Access.ADMIN}):
        problem = "permission denied: the audit trail is for a model's admins, or a superuser"
        raise PermissionDenied(problem, Reason.SUPERUSER_ONLY)
    return own


def _matches(entry: AuditEntry, request: AuditRequest) -> bool:
    return (
        (not request.users or entry.user in request.users)
        and (not request.commands or entry.command in request.commands or entry.method in request.commands)
        and (not request.results or entry.result in request.results)
        and (not request.until or entry.time <= request.until)
    )


def _page(call: ApiCall, entries: Sequence[AuditEntry]) -> AuditPage:
    """By the caller's rights as they are now, which may be less than when the reading began."""
    call.current()
    if call.is_superuser:
        return AuditPage(entries=entries)
    own = [each for each in entries if any(call.level_on(model.uuid) == Access.ADMIN for model in each.models)]
    return AuditPage(entries=(_without_hidden_models(call, entry) for entry in own))


def _without_hidden_models(call: ApiCall, entry: AuditEntry) -> AuditEntry:
    shown = copy(entry)
    for model in entry.models:
        if not call.level_on(model.uuid):
            shown.models.remove(model)
            if model.named:
                shown.ClearField("details")
    readable = {word for model in shown.models for word in (model.name, model.uuid)}
    for key in audit_details.ACROSS_MODELS:
        if kept := [each for each in shown.details.pop(key, "").split(",") if audit_details.model_in(each) in readable]:
            shown.details[key] = ",".join(kept)
    return shown


async def _newest_first(lanes: Sequence[AsyncIterator[list[AuditEntry]]]) -> AsyncIterator[AuditEntry]:
    """Merge the lanes' pages, holding one page of each."""
    heads: list[tuple[float, int, int, list[AuditEntry]]] = []

    async def advance(lane: int, place: int, page: list[AuditEntry]) -> None:
        if place == len(page):
            place, page = 0, await anext(lanes[lane], [])
        if page:
            heapq.heappush(heads, (-page[place].time, lane, place, page))

    for lane in range(len(lanes)):
        await advance(lane, 0, [])
    while heads:
        _, lane, place, page = heapq.heappop(heads)
        yield page[place]
        await advance(lane, place + 1, page)
