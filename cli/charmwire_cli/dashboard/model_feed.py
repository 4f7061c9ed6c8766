"""One model's status and journal, from one stream each, however many pages show it."""

import asyncio
import collections
import time
from collections.abc import AsyncIterator, Sequence

from charmwire import conditions, names
from charmwire.errors import CursorExpired, NotFound
from charmwire.v1.events_pb2 import Event
from charmwire.v1.reports_pb2 import EventsRequest, StatusDelta, StatusRequest, StatusValue
from charmwire_cli.dashboard import documents, layout
from charmwire_cli.dashboard.api import Api, stream
from charmwire_cli.dashboard.feeds import Feed, Row
from charmwire_cli.dashboard.journal import Journal, own_keys

# Of the journal, when a model is first looked at. A deploy of 1,000 units fits.
MOST_ENTRIES = 30_000
_MOST_ACTIVITY = 50
# Between two messages of a stream. Each costs the controller time that a busy model's hooks could have had.
_INTERVAL = 0.1
_SHAPED = ("nodes", "relations")


def add_activity(feed: Feed, row: Row) -> None:
    """A subject that repeats itself keeps one row, with a count, so that it does not push out all the others."""
    earlier = (each for each in reversed(feed.rows("activity").items()) if each[1]["subject"] == row["subject"])
    key, latest = next(earlier, ("", row))
    is_repeat = bool(key) and latest["text"] == row["text"]
    if is_repeat:
        feed.put("activity", key, None)
    feed.append("activity", row | {"times": latest["times"] + 1 if is_repeat else 1}, _MOST_ACTIVITY)


class ModelFeed(Feed):
    """Its tables: nodes, units, machines, relations and offers; cells and channels, the layout; activity and writes."""

    def __init__(self, api: Api, name: str, layouts: dict[str, dict[str, layout.Cell]]) -> None:
        """`layouts` keeps each model's layout by its UUID, for when it is looked at again."""
        super().__init__()
        self._api, self._name, self._layouts = api, name, layouts
        # Empty until the model has been found. A name can pass to a new model.
        self.uuid = ""
        self._cursor = ""
        self._shape: object = None
        self._clock_offset = 0.0
        self._unlisted: collections.deque[Event] = collections.deque(maxlen=_MOST_ACTIVITY)
        self.journal = Journal()
        self.has_journal = False
        # Each is set whenever anything happens in the model.
        self.watchers: set[asyncio.Event] = set()

    def now(self) -> float:
        """By the controller's clock."""
        return time.time() + self._clock_offset

    async def fill(self) -> None:
        async with (
            asyncio.TaskGroup() as tasks,
            stream(self._api.reports.WatchStatusDeltas, StatusRequest(model=self._name, interval=_INTERVAL)) as deltas,
        ):
            reader = None
            async for delta in deltas:
                self._apply(delta)
                self.mark_current()
                self.notify()
                # Only now, so that a long journal does not delay the first picture.
                reader = reader or tasks.create_task(self._read_journal())
            raise NotFound(f"model {names.quote(self._name)} has been destroyed")

    def notify(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    def rearrange(self) -> None:
        self._layouts.pop(self.uuid, None)
        self._shape = None
        self._lay_out()

    def _apply(self, delta: StatusDelta) -> None:
        changed = delta.changed
        if delta.full:
            self._clock_offset = changed.now - time.time()
            if changed.uuid != self.uuid:
                self.uuid, self._shape = changed.uuid, None
                self._forget_journal()
        if delta.full or changed.HasField("status"):
            about = {"uuid": self.uuid, "state": changed.status.current, "message": changed.status.message}
            self.put("about", "model", about | {"clockOffset": round(self._clock_offset, 1)})
        units = [*delta.units, *(unit for each in changed.applications for unit in each.units)]
        found = {
            "units": {each.name: documents.unit(each) for each in units},
            "relations": {str(each.id): documents.relation(each) for each in changed.relations},
            "offers": {each.name: documents.offer(each) for each in changed.offers},
            "machines": {each.name: documents.machine(each) for each in changed.machines},
            "nodes": {each.name: documents.application(each) for each in changed.applications}
            | {
                each.name: documents.remote_application(each.name, "saas", each.url, each.status, each.dying)
                for each in changed.saas
            },
        }
        removed = delta.removed
        gone = {
            "units": delta.removed_units,
            "relations": [str(each.id) for each in removed.relations],
            "offers": [each.name for each in removed.offers],
            "machines": [each.name for each in removed.machines],
            "nodes": [each.name for entries in (removed.applications, removed.saas) for each in entries],
        }
        for table, rows in found.items():
            for key in self.rows(table).keys() - rows.keys() if delta.full else gone[table]:
                self.put(table, key, None)
            for key, row in rows.items():
                self.put(table, key, row)
        if delta.full or any(found[table] or gone[table] for table in _SHAPED):
            self._add_consumers()
            self._lay_out()

    def _add_consumers(self) -> None:
        """An application that consumes one of our offers is named only by its relations."""
        nodes = self.rows("nodes")
        through = {
            end["application"]: relation
            for relation in self.rows("relations").values()
            for end in relation["ends"]
            if end["remote"] and relation["offer"]
        }
        for name in [name for name, node in nodes.items() if node["kind"] == "consumer" and name not in through]:
            self.put("nodes", name, None)
        for name, relation in through.items():
            status = StatusValue(current=relation["status"], message=relation["message"])
            self.put(
                "nodes", name, documents.remote_application(name, "consumer", f"offer {relation['offer']}", status)
            )

    def _lay_out(self) -> None:
        nodes = set(self.rows("nodes"))
        pairs = {
            key: (relation["ends"][-1]["application"], relation["ends"][0]["application"])
            for key, relation in self.rows("relations").items()
        }
        edges = {key: pair for key, pair in pairs.items() if nodes.issuperset(pair)}
        if (nodes, edges) == self._shape:
            return
        self._shape = nodes, edges
        cells = self._layouts[self.uuid] = layout.extend(self._layouts.get(self.uuid, {}), nodes, edges.values())
        self.replace("cells", {name: cell._asdict() for name, cell in cells.items()})
        self.replace("channels", {key: {"row": layout.channel(cells, *pair)} for key, pair in edges.items()})

    async def _read_journal(self) -> None:
        """The newest of what is kept, then what is new. After an outage it goes on from its cursor."""
        while True:
            try:
                async for events in self._pages(follow=False):
                    self._unlisted.extend(documents.news(events))
                self.has_journal = True
                self._list_activity()
                async for events in self._pages(follow=True):
                    self._unlisted.extend(documents.news(events))
                    self._note_writes(events)
                    self._list_activity()
                return
            except CursorExpired:
                self._forget_journal()

    async def _pages(self, *, follow: bool) -> AsyncIterator[Sequence[Event]]:
        request = EventsRequest(
            model=self.uuid, cursor=self._cursor, follow=follow, last=MOST_ENTRIES, interval=_INTERVAL
        )
        async with stream(self._api.reports.Events, request) as pages:
            async for page in pages:
                self.journal.add(page.events)
                self._cursor = page.cursor
                yield page.events

    def _forget_journal(self) -> None:
        self.journal, self.has_journal, self._cursor = Journal(), False, ""
        self._unlisted.clear()
        self.replace("activity", {})
        self.replace("writes", {})

    def _list_activity(self) -> None:
        while self._unlisted:
            add_activity(self, documents.activity(self._unlisted.popleft()))
        self.notify()

    def _note_writes(self, events: Sequence[Event]) -> None:
        """The latest write of each side of each relation, with a count that tells the page when there is another."""
        withdrawals = {
            each.cause.entry
            for each in events
            if each.HasField("tie_changed") and conditions.is_withdrawn(each.tie_changed)
        }
        for event in events:
            if keys := own_keys(event):
                key = f"{event.relation}/{event.application}"
                write = {
                    "relation": event.relation,
                    "application": event.application,
                    "keys": names.listing(keys, 2)[:60],
                    "isWithdrawal": event.cause.entry in withdrawals,
                    "count": self.rows("writes").get(key, {}).get("count", 0) + 1,
                }
                self.put("writes", key, write)
            elif (event.life_changed.entity, event.life_changed.life) == ("relation", "gone"):
                for key in [key for key, write in self.rows("writes").items() if write["relation"] == event.relation]:
                    self.put("writes", key, None)
