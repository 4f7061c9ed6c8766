"""The Reports service: calls that only look at a model."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence

from charmwire import names
from charmwire.errors import InvalidInput, NotFound
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1 import reports_pb2 as pb
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.operator_pb2 import UnitRequest
from charmwire.v1.records_pb2 import Application, Machine, Model, Unit
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import links, lookup
from charmwire_controller.views import bags, redaction, streams, timeline
from charmwire_controller.views.pacing import Pace, Slices
from charmwire_controller.views.projection import Projections
from charmwire_controller.views.waits import Wait
from charmwire_controller.views.why import Why

# Nobody reads faster than this.
_REDRAW = 0.2
_LONGEST_INTERVAL = 10
# A wait's details are only for show, and take the processor from the very hooks that it waits for.
_DETAILS_REST_FACTOR = 40
# Short, since another model's call may meet a slice in each of its turns of the event loop.
_DETAILS_SLICE = 0.0005


def routes(projections: Projections) -> Routes:
    return {
        "Reports.GetStatus": Handler(functools.partial(_get_status, projections)),
        "Reports.WatchStatus": Handler(functools.partial(_watch_status, projections)),
        "Reports.WatchStatusDeltas": Handler(functools.partial(_watch_status_deltas, projections)),
        "Reports.Wait": Handler(_wait),
        "Reports.Events": Handler(_read_events),
        "Reports.Logs": Handler(_read_logs),
        "Reports.GetStatusLog": Handler(_get_status_log),
        "Reports.GetHistory": Handler(_get_history),
        "Reports.Why": Handler(_why),
        "Reports.ShowUnit": Handler(_show_unit),
        "Reports.ShowRelation": Handler(_show_relation),
    }


async def _get_status(projections: Projections, call: ApiCall, request: pb.StatusRequest) -> pb.ModelStatus:
    await call.read()
    return await projections.status(_uuid(call), request.patterns)


async def _watch_status(
    projections: Projections, call: ApiCall, request: pb.StatusRequest
) -> AsyncIterator[pb.ModelStatus]:
    await call.read()
    with projections.open(_uuid(call), request.patterns) as projection:
        async with contextlib.aclosing(projection.wholes(max(_REDRAW / 2, _interval(request)))) as statuses:
            async for current in statuses:
                call.current()
                yield current


async def _watch_status_deltas(
    projections: Projections, call: ApiCall, request: pb.StatusRequest
) -> AsyncIterator[pb.StatusDelta]:
    interval = _interval(request)
    await call.read()
    with projections.open(_uuid(call), request.patterns) as projection:
        async with contextlib.aclosing(projection.deltas()) as deltas:
            async for delta in deltas:
                call.current()
                yield delta
                await asyncio.sleep(interval)


async def _wait(call: ApiCall, request: pb.WaitRequest) -> AsyncIterator[pb.WaitProgress]:
    changed = asyncio.Event()
    # The other models that the wait has had to look at. Only a change in one of them, or in its own, can end it.
    looked_at: set[str] = set()

    def models(uuid: str) -> State:
        looked_at.add(uuid)
        return call.database.partition(uuid)

    def notice(changes: Sequence[RecordChange]) -> None:
        if any(each.partition == call.model or each.partition in looked_at for each in changes):
            changed.set()

    try:
        await call.read()
        with call.database.subscribed(notice):
            async for progress in _progress(call, request, changed, models):
                yield progress
    except NotFound:
        if not request.gone or request.applications or request.data:
            raise
        yield pb.WaitProgress(outcome=pb.WaitProgress.DONE, now=call.database.now())


async def _progress(
    call: ApiCall, request: pb.WaitRequest, changed: asyncio.Event, models: links.Models
) -> AsyncIterator[pb.WaitProgress]:
    """Every change brings a quick look for the outcome. The details cost more, so they keep a slower pace."""
    quick, detailed = Pace(), Pace(_REDRAW, _DETAILS_REST_FACTOR)
    sent, is_first = pb.WaitProgress(), True

    def present() -> Wait:
        wait = Wait(call.current(), call.database.partition(tables.SHARED), call.database.now(), request, models)
        wait.check()
        return wait

    def conclusion() -> pb.WaitProgress | None:
        with quick.look():
            standing = present()
            outcome = standing.outcome()
        if outcome == pb.WaitProgress.DONE:  # Finding that out again would mean looking at every unit.
            return pb.WaitProgress(outcome=outcome, now=standing.now)
        return None if outcome == pb.WaitProgress.PENDING else standing.progress()

    while True:
        changed.clear()
        if last := conclusion():
            yield last
            return
        owes_details = detailed.remaining > 0
        if not owes_details:
            slices, surveyed = Slices(_DETAILS_SLICE), {}
            for unit, activity in present().survey():
                surveyed[unit] = activity
                await slices.pause()
                if changed.is_set() and not quick.remaining and (last := conclusion()):
                    yield last
                    return
            progress = present().progress(surveyed)
            detailed.spent(slices.worked)
            if progress.outcome != pb.WaitProgress.PENDING:
                yield progress
                return
            sent.now = progress.now
            if progress != sent or is_first:
                sent.CopyFrom(progress)
                is_first = False
                yield progress
        await quick.rest()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(detailed.remaining if owes_details else None):
                await changed.wait()


async def _read_events(call: ApiCall, request: pb.EventsRequest) -> AsyncIterator[pb.EventPage]:
    _interval(request)
    await call.read()
    async for page in streams.read_events(call.database, _uuid(call), request):
        yield page


async def _read_logs(call: ApiCall, request: pb.LogsRequest) -> AsyncIterator[pb.LogPage]:
    await call.read()
    async for page in streams.read_logs(call.database, _uuid(call), request, with_output=call.may_write):
        yield page


async def _get_status_log(call: ApiCall, request: pb.StatusLogRequest) -> pb.StatusLog:
    journal = await _journal(call)
    with call.current().pinned() as state:
        target = _target(state, request.entity)
        return await timeline.read_status_log(journal, state, target, request, call.database.now())


async def _get_history(call: ApiCall, request: pb.HistoryRequest) -> pb.HookHistory:
    journal, name = await _journal(call), request.target
    # What has gone still has a history, for as long as the journal holds it.
    if (found := await timeline.hook_history(journal, name, request)) is None:
        target = _target(call.current(), name)
        if isinstance(target, Machine):
            raise InvalidInput(f"machine {target.name} runs no hooks of its own; name a unit or an application")
        name = target.name
        found = await timeline.hook_history(journal, name, request) or pb.HookHistory()
    others = _other_journals(call)
    await timeline.follow_triggers(found.runs, others)
    found.loops.extend(await timeline.read_loops(journal, call.current(), {name}, call.database.now(), others))
    return found


async def _why(call: ApiCall, request: pb.WhyRequest) -> pb.Explanation:
    journal = await _journal(call)
    state, now = call.current(), call.database.now()
    target = links.saas(state, request.target) or _target(state, request.target)
    shared, readable = call.database.partition(tables.SHARED), functools.partial(_readable, call)
    parts = Why(state, shared, now, call.may_write and not request.redact_conditions, readable).parts(target)
    units = {part.subject for part in parts if names.is_unit(part.subject)}
    loops = await timeline.read_loops(journal, state, units, now, _other_journals(call))
    found = pb.Explanation(parts=parts, loops=loops)
    return found if call.may_write else redaction.explanation(found)


async def _show_unit(call: ApiCall, request: UnitRequest) -> pb.UnitDetails:
    state = await call.read()
    return bags.of_unit(state, lookup.unit(state, request.unit), call.database.now(), private=call.may_write)


async def _show_relation(call: ApiCall, request: pb.ShowRelationRequest) -> pb.RelationDetails:
    state = await call.read()
    private = call.may_write and not request.redact_conditions
    return bags.of_relation(state, bags.find(state, request.endpoints), call.database.now(), private=private)


def _interval(request: pb.StatusRequest | pb.EventsRequest) -> float:
    if not 0 <= request.interval <= _LONGEST_INTERVAL:
        raise InvalidInput(f"invalid interval {request.interval:g}: give 0 to {_LONGEST_INTERVAL} seconds")
    return request.interval


def _uuid(call: ApiCall) -> str:
    assert call.model, "reading a model resolves its name"
    return call.model


async def _journal(call: ApiCall) -> timeline.Journal:
    await call.read()
    return await call.database.history.open(_uuid(call), JournalEntry)


def _readable(call: ApiCall, model: str) -> State | None:
    """The records of the model with that UUID, if it is there and the caller may read it."""
    state = call.database.partition(model)
    return state if call.level_on(model) and state.get(Model, "model") else None


def _other_journals(call: ApiCall) -> timeline.OtherJournals:
    opened: dict[str, timeline.Journal] = {}

    async def journal_of(model: str) -> tuple[str, timeline.Journal] | None:
        if (state := _readable(call, model)) is None:
            return None
        name = queries.model(state).name
        if model not in opened:
            opened[model] = await call.database.history.open(model, JournalEntry)
        return name, opened[model]

    return journal_of


def _target(state: State, name: str) -> Unit | Application | Machine:
    if names.is_unit(name):
        return lookup.unit(state, name)
    return lookup.machine(state, name) if name[:1].isdigit() else lookup.application(state, name)
