"""One open page, on its WebSocket. Browsers allow six plain connections to a host, but hundreds of these.

The page sends `{"watch": [TOPIC, ...], "visible": BOOL}`, where a topic is a list of strings, and
`{"id": N, "control": NAME, "model": NAME, "arguments": {...}}`. It is sent `{"updates": [...]}`, with the rows that
have changed, and for each control `{"id": N, "reply": {...}}` or `{"id": N, "error": TEXT}`.
"""

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import Callable

from aiohttp import WSCloseCode, WSMsgType, web

from charmwire.errors import CharmwireError, InvalidInput, TimedOut, Unavailable
from charmwire_cli.dashboard import controls
from charmwire_cli.dashboard.feeds import Feed, Row
from charmwire_cli.dashboard.topics import REDRAW, SETTLE, Topics

_MOST_TOPICS = 16
# So many updates in a row go out promptly, which is enough for a wake-up's steps. Then the pages share one budget.
_BURST = 5


class _Subscription:
    """What a page has yet to be told of one feed. Only keys are noted, so a slow page skips ahead."""

    def __init__(self, topics: Topics, topic: tuple[str, ...], on_change: Callable[[bool], None]) -> None:
        self._topic, self._on_change = topic, on_change
        self._stack = contextlib.ExitStack()
        self._feed: Feed = self._stack.enter_context(topics.reading(topic))
        self._feed.listeners.add(self._notice)
        # In the order of the changes, which for a log is that of its lines.
        self._changed: dict[tuple[str, str], None] = {("", ""): None}
        self._has_snapshot = False

    def close(self) -> None:
        self._feed.listeners.discard(self._notice)
        self._stack.close()

    def take_update(self) -> Row | None:
        feed, changed, self._changed = self._feed, self._changed, {}
        if not changed or not (feed.is_loaded or feed.problem):
            return None
        update: Row = {"topic": self._topic, "problem": feed.problem, "isSnapshot": False, "tables": {}}
        if self._has_snapshot:
            for table, key in changed:
                if table:
                    update["tables"].setdefault(table, {})[key] = feed.rows(table).get(key)
        elif feed.is_loaded:
            self._has_snapshot = True
            update |= {"isSnapshot": True, "tables": feed.tables}
        return update

    def _notice(self, table: str, key: str) -> None:
        self._changed[table, key] = None
        self._on_change(not table)


class Page:
    def __init__(self, topics: Topics, socket: web.WebSocketResponse, on_next: Callable[[], None]) -> None:
        """`on_next` is called when the page asks for the story's next caption."""
        self._topics, self._socket, self._on_next = topics, socket, on_next
        self._subscriptions: dict[tuple[str, ...], _Subscription] = {}
        self._changed, self._urgent = asyncio.Event(), asyncio.Event()

    async def serve(self) -> None:
        """Return when the page goes."""
        try:
            async with asyncio.TaskGroup() as tasks:
                sender = tasks.create_task(self._send_updates())
                async for message in self._socket:
                    try:
                        self._receive(json.loads(message.data) if message.type == WSMsgType.TEXT else None, tasks)
                    except (ValueError, RecursionError, InvalidInput) as error:
                        await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, message=ascii(error)[:120].encode())
                sender.cancel()
        finally:
            self._watch([], is_visible=False)

    def _receive(self, message: object, tasks: asyncio.TaskGroup) -> None:
        match message:
            case {"watch": list(topics), "visible": bool(is_visible)} if _are_topics(topics):
                self._watch([tuple(topic) for topic in topics], is_visible=is_visible)
            case {"id": int(number), "control": str(name), "model": str(model), "arguments": dict(arguments)}:
                tasks.create_task(self._perform(number, name, model, arguments))
            case {"story": "next"}:
                self._on_next()
            case _:
                raise InvalidInput("not a message of the dashboard's page")

    def _watch(self, topics: list[tuple[str, ...]], *, is_visible: bool) -> None:
        (self._topics.visible_pages.add if is_visible else self._topics.visible_pages.discard)(self)
        for topic in topics:
            if topic not in self._subscriptions:
                self._subscriptions[topic] = _Subscription(self._topics, topic, self._wake)
                self._wake(True)
        for topic in self._subscriptions.keys() - set(topics):
            self._subscriptions.pop(topic).close()

    def _wake(self, is_urgent: bool) -> None:
        self._changed.set()
        if is_urgent:
            self._urgent.set()

    async def _send_updates(self) -> None:
        credit, then = float(_BURST), time.monotonic()
        while True:
            await self._changed.wait()
            interval, now = self._topics.redraw_interval, time.monotonic()
            credit, then = min(_BURST, credit + (now - then) / interval) - 1, now
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(SETTLE, -credit * interval)):
                    await self._urgent.wait()
                credit += 1  # Somebody is waiting for this one.
            self._changed.clear()
            self._urgent.clear()
            if updates := [update for each in self._subscriptions.values() if (update := each.take_update())]:
                await self._send({"updates": updates})
                await asyncio.sleep(REDRAW / 4)

    async def _perform(self, number: int, name: str, model: str, arguments: Row) -> None:
        try:
            answer: Row = {"reply": await controls.perform(self._topics, name, model, arguments)}
        except (Unavailable, TimedOut):
            answer = {"error": "the controller did not answer, so this may or may not have been done"}
        except CharmwireError as error:
            answer = {"error": str(error)}
        except (TypeError, ValueError, AttributeError) as error:  # As protobuf refuses a value of the wrong type.
            answer = {"error": f"invalid arguments for {name}: {error}"}
        await self._send({"id": number, **answer})

    async def _send(self, message: Row) -> None:
        with contextlib.suppress(ConnectionError):  # The reading side notices that too.
            await self._socket.send_json(message, dumps=functools.partial(json.dumps, separators=(",", ":")))


def _are_topics(topics: list[object]) -> bool:
    return len(topics) <= _MOST_TOPICS and all(
        isinstance(topic, list) and all(isinstance(word, str) for word in topic) for topic in topics
    )
