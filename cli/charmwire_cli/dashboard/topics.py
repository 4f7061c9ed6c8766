"""What a page may subscribe to, and how each such feed is kept current."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import cast

from charmwire import names
from charmwire.charm import hooks
from charmwire.errors import InvalidInput, NotFound
from charmwire.v1 import reports_pb2 as reports
from charmwire.v1.access_pb2 import Access
from charmwire.v1.enrolment_pb2 import ListUsersRequest
from charmwire.v1.operator_pb2 import ApplicationRequest, ListModelsRequest, ModelRequest, TasksRequest
from charmwire_cli.dashboard import critical_path, documents, forms, layout
from charmwire_cli.dashboard.api import Api, call, stream
from charmwire_cli.dashboard.feeds import Feed, SharedFeeds
from charmwire_cli.dashboard.journal import Kind, Span
from charmwire_cli.dashboard.model_feed import ModelFeed

MOST_LOG_LINES = 1000
MOST_PERIODS = 50
# Under steady change, one page is redrawn no more often than this. Many pages together are redrawn half as often.
REDRAW = 0.1
# A wake-up is over by then, so showing it takes the processor from none of its steps.
SETTLE = 0.02
_POLL = 1.0
# A controller that has hung, or whose network has gone, is away once it has not listed the models for this long.
_SILENT = 4.0
# A query rests for this many times as long as it took, within a bound, since it may only have sat out a restart.
_REST_FACTOR = 5
_LONGEST_REST = 2.0
_MOST_WOKEN = 30


class Topics:
    """The feeds of one dashboard."""

    def __init__(self, api: Api, controller: str) -> None:
        self.api = api
        self.shared = SharedFeeds()
        self.visible_pages: set[object] = set()
        # The captions of `ctl demo`.
        self.story = Feed()
        self.story.mark_current()
        # The tasks that were started from here, by their model's UUID. Others' results may not be for the page.
        self.tasks: dict[str, Feed] = {}
        self._controller = controller
        self._layouts: dict[str, dict[str, layout.Cell]] = {}
        self._fillers: dict[str, Callable[..., Awaitable[None]]] = {
            "models": self._models,
            "why": self._why,
            "charm": self._charm,
            "log": self._log,
            "tasks": self._tasks,
            "relation": self._relation,
            "gates": self._gates,
            "timeline": self._timeline,
            "span": self._span,
        }

    @property
    def redraw_interval(self) -> float:
        return REDRAW * max(2 * len(self.visible_pages) - 1, 1)

    def reading(self, topic: Sequence[str]) -> contextlib.AbstractContextManager[Feed]:
        """The feed of a topic, which is a name and its arguments."""
        match topic:
            case ["story"]:
                return contextlib.nullcontext(self.story)
            case ["model", model]:
                return self.model(model)
            case [name, *arguments] if filler := self._fillers.get(name):
                feed = Feed()
                if len(arguments) + 1 == len(inspect.signature(filler).parameters):
                    return self.shared.reading(tuple(topic), feed, lambda: filler(feed, *arguments))
        raise InvalidInput(f"there is no topic {names.quote(' '.join(topic))}")

    @contextlib.contextmanager
    def model(self, name: str) -> Iterator[ModelFeed]:
        feed = ModelFeed(self.api, name, self._layouts)
        with self.shared.reading(("model", name), feed, feed.fill) as shared:
            yield cast(ModelFeed, shared)

    async def _refresh(self, model: str, query: Callable[[ModelFeed], Awaitable[None]], every: float = _POLL) -> None:
        """Run a query now, after each change of the model, and `every` so often, for changes that have no event."""
        changed = asyncio.Event()
        with self.model(model) as live:
            live.watchers.add(changed)
            try:
                async for _ in self._paced(changed, every):
                    await query(live)
            finally:
                live.watchers.discard(changed)

    async def _paced(self, changed: asyncio.Event, every: float) -> AsyncIterator[None]:
        while True:
            changed.clear()
            began = time.monotonic()
            yield
            rest = min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST)
            await asyncio.sleep(max(self.redraw_interval / 2, rest))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(every):
                    await changed.wait()
                await asyncio.sleep(SETTLE)

    async def _models(self, feed: Feed) -> None:
        next_look = 0.0
        async for _ in self._paced(asyncio.Event(), _POLL):
            if time.monotonic() >= next_look:
                users = (await call(self.api.users.List, ListUsersRequest(), _SILENT)).users
                for user in (each for each in users if each.is_caller):
                    about = {"user": user.name, "isSuperuser": user.access == Access.SUPERUSER}
                    feed.put("about", "session", about | {"controller": self._controller})
                next_look = time.monotonic() + 5 * _POLL
            listed = await call(self.api.models.List, ListModelsRequest(), _SILENT)
            feed.replace("models", {each.model.name: documents.model(each) for each in listed.models})
            feed.mark_current()

    async def _why(self, feed: Feed, model: str, target: str) -> None:
        async def query(_: ModelFeed) -> None:
            request = reports.WhyRequest(model=model, target=target, redact_conditions=True)
            found = await call(self.api.reports.Why, request)
            feed.put("about", "why", documents.explanation(found))
            feed.mark_current()

        await self._refresh(model, query, every=2 * _POLL)

    async def _charm(self, feed: Feed, model: str, application: str) -> None:
        async def query(_: ModelFeed) -> None:
            reply = await call(self.api.applications.Get, ApplicationRequest(model=model, application=application))
            charm = reply.charm
            every_hook = hooks.every_name([each.name for each in charm.endpoints], list(charm.storage))
            feed.put("about", "charm", {"summary": charm.summary, "hooks": every_hook})
            feed.replace("options", forms.option_rows(reply))
            feed.replace("actions", {name: forms.action_row(name, each) for name, each in charm.actions.items()})
            feed.mark_current()

        await self._refresh(model, query, every=5 * _POLL)

    async def _log(self, feed: Feed, model: str, target: str, level: str, _access: str) -> None:
        """A stream keeps the rights that it was opened with, so the page names another feed when those change."""
        request = reports.LogsRequest(model=model, include=[target], level=level, last=MOST_LOG_LINES, follow=True)
        await self._read_log(feed, request, lambda _: True)

    async def _read_log(self, feed: Feed, request: reports.LogsRequest, is_wanted: Callable[[float], bool]) -> None:
        async with stream(self.api.reports.Logs, request) as pages:
            is_first = True
            async for page in pages:
                if is_first:
                    feed.replace("lines", {})
                    is_first = False
                for line in [each for each in page.lines if is_wanted(each.time)][-MOST_LOG_LINES:]:
                    feed.append("lines", documents.log_line(line), MOST_LOG_LINES)
                feed.mark_current()

    async def _tasks(self, feed: Feed, model: str) -> None:
        async def query(live: ModelFeed) -> None:
            if not (uuid := live.uuid):
                return
            started = self.tasks.get(uuid, Feed())
            for key, task in list(started.rows("tasks").items()):
                if task["state"] in ("pending", "running"):
                    try:
                        (found,) = (await call(self.api.tasks.List, TasksRequest(model=uuid, ids=[task["id"]]))).tasks
                        started.put("tasks", key, documents.task(found))
                    except NotFound:
                        started.put("tasks", key, None)
            feed.replace("tasks", started.rows("tasks"))
            feed.mark_current()

        await self._refresh(model, query, every=_POLL / 2)

    async def _relation(self, feed: Feed, model: str, number: str) -> None:
        async def query(live: ModelFeed) -> None:
            request = reports.ShowRelationRequest(model=model, endpoints=[number], redact_conditions=True)
            details = await call(self.api.reports.ShowRelation, request)
            authors, bags = live.journal.authors.get(details.status.id, {}), {}
            for index, side in enumerate(details.sides):
                ties: dict[str, list[reports.TieStatus]] = {}
                for tie in side.ties:
                    ties.setdefault(tie.unit, []).append(tie)
                for bag in (side.application, *side.units):
                    bags[bag.owner] = documents.bag(bag, index, authors.get(bag.owner, {}), ties.get(bag.owner, []))
            feed.put("about", "relation", documents.relation(details.status))
            feed.replace("bags", bags)
            feed.mark_current()

        await self._refresh(model, query, every=5 * _POLL)

    async def _gates(self, feed: Feed, model: str) -> None:
        async def query(_: ModelFeed) -> None:
            listed = await call(self.api.gates.List, ModelRequest(model=model))
            feed.replace("gates", {str(each.id): documents.gate(each) for each in listed.gates})
            feed.replace("pauses", {each.unit: documents.pause(each) for each in listed.paused})
            feed.mark_current()

        await self._refresh(model, query)

    async def _timeline(self, feed: Feed, model: str, at: str) -> None:
        """The period that has the span `at`, or else the latest."""
        drawn = None

        async def query(live: ModelFeed) -> None:
            nonlocal drawn
            if not live.has_journal or (drawn == live.journal.latest and not live.journal.is_running):
                return
            drawn = live.journal.latest
            spans, now = live.journal.spans, live.now()
            periods = critical_path.periods(spans, now)
            wanted = spans.get(at)
            chosen = [each for each in periods if wanted and each.start <= wanted.start <= each.end] or periods[-1:]
            listed = {each.spans[0].id: each for each in (*periods[-MOST_PERIODS:], *chosen)}
            feed.replace("periods", {key: documents.period(each) for key, each in listed.items()})
            for period in chosen:
                path = critical_path.critical_path(period, spans, now)
                shown = (each for each in spans.values() if _overlaps(each, period))
                feed.replace("spans", {each.id: documents.span(each) for each in shown})
                feed.put("about", "path", documents.path(period, path))
            if not chosen:
                feed.put("about", "path", None)
            feed.mark_current()

        await self._refresh(model, query)

    async def _span(self, feed: Feed, model: str, key: str, _access: str) -> None:
        """One span's cause, effects and log. `_access` is as for a log."""
        async with asyncio.TaskGroup() as tasks:
            log: list[asyncio.Task[None]] = []

            async def query(live: ModelFeed) -> None:
                if not live.has_journal:
                    return
                if (span := live.journal.spans.get(key)) is None:
                    raise NotFound("that is no longer in the kept history")
                woken = [each for each in live.journal.spans.values() if each.trigger == key]
                feed.put("about", "span", documents.span_details(span, woken[:_MOST_WOKEN], len(woken)))
                feed.mark_current()
                if span.kind in (Kind.HOOK, Kind.TASK) and not log:
                    request = reports.LogsRequest(model=model, include=[span.lane], follow=True)
                    reading = self._read_log(feed, request, lambda time: _is_during(span, time))
                    log.append(tasks.create_task(reading))

            await self._refresh(model, query, every=5 * _POLL)


def _is_during(span: Span, moment: float) -> bool:
    return span.start <= moment and (span.end is None or moment <= span.released)


def _overlaps(span: Span, period: critical_path.Period) -> bool:
    return span.start <= period.end and (span.end is None or span.end >= period.start)
