"""Waiting on a model, with live progress and a time-out that says who is still doing what."""

import functools
import sys
import time
from collections.abc import Iterable

from charmwire import durations, names
from charmwire.client.connection import BackgroundStream
from charmwire.errors import Refused, TimedOut
from charmwire.v1.reports_pb2 import Activity, DataCondition, WaitProgress, WaitRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import terminal
from charmwire_cli.render.screen import Screen
from charmwire_cli.session import Session

_TICK = 0.5
_MOST_DRAWN = 12
# However short the time-out, the controller gets this long to give its first answer.
FIRST_ANSWER = 5.0


def wait_until_gone(session: Session, model_uuid: str, timeout: float | None = None) -> None:
    wait(session, WaitRequest(model=model_uuid, gone=True), timeout)


def wait(session: Session, request: WaitRequest, timeout: float | None) -> None:
    """Return when the wait is over. Raises TimedOut, or Refused if it fails on an error."""
    screen = Screen(sys.stderr)
    with BackgroundStream[WaitProgress](functools.partial(session.stub(ReportsStub).Wait, request)) as feed:
        try:
            progress = _follow(feed, screen, _goal(request), timeout)
        finally:
            screen.clear()
    if progress.outcome == WaitProgress.FAILED:
        units = [each.subject for each in progress.activities]
        problem = f"{names.listing(units)} {'is' if len(units) == 1 else 'are'} in error"
        raise Refused(_report(f"{problem}; `ctl why {units[0]}` shows the hook's output", _lines(progress, 0)))


def _follow(feed: BackgroundStream[WaitProgress], screen: Screen, goal: str, timeout: float | None) -> WaitProgress:
    began = heard = time.monotonic()
    progress = feed.get(max(timeout, FIRST_ANSWER) if timeout else None)
    if progress is None:
        raise TimedOut(f"timed out waiting for {goal}: the controller did not answer")
    is_held = bool(timeout and progress.holding_clock and progress.outcome == WaitProgress.PENDING)
    if is_held:
        paused = names.listing(progress.holding_clock)
        terminal.note(f"paused at a breakpoint: {paused}; the time-out's clock starts once released")
    while progress.outcome == WaitProgress.PENDING:
        now = time.monotonic()
        if is_held and not progress.holding_clock:
            is_held, began = False, now
            screen.clear()
            terminal.note("no longer paused; the time-out's clock has started")
        lines = [str(feed.outage)] if feed.outage else _lines(progress, now - heard)
        left = began + timeout - now if timeout and not is_held else _TICK
        if timeout and left <= 0:
            headline = f"timed out after {durations.describe(timeout)} waiting for {goal}"
            raise TimedOut(_report(headline, [*lines, *_other_pauses(progress)]))
        hidden = [f"and {len(lines) - _MOST_DRAWN} more"] if len(lines) > _MOST_DRAWN else []
        screen.draw(_report(f"Waiting for {goal} ({int(now - began)}s)", lines[:_MOST_DRAWN] + hidden).split("\n"))
        if newer := feed.get(min(left, _TICK)):
            progress, heard = newer, time.monotonic()
    return progress


def _goal(request: WaitRequest) -> str:
    if request.gone:
        return "the model to go"
    goals = [_condition(condition) for condition in request.data]
    if request.applications or request.status or not goals:
        subject = names.listing(request.applications, 4) or "the model"
        goals.insert(0, f"{subject} to settle" + (f" as {request.status}" if request.status else ""))
    return " and ".join(goals)


def _condition(condition: DataCondition) -> str:
    value = f"={condition.value}" if condition.HasField("value") else ""
    return f"{condition.key}{value} on {condition.application}:{condition.endpoint}"


def _lines(progress: WaitProgress, age: float) -> list[str]:
    def line(activity: Activity) -> str:
        is_timed = activity.since and activity.kind != Activity.UNMET
        span = f" ({durations.describe(max(round(progress.now + age - activity.since), 1))})" if is_timed else ""
        return f"{activity.subject}: {activity.text}{span}"

    lines = []
    for tally in progress.tallies:
        wanted = max(tally.condition.count, 1)
        lines.append(f"{tally.published} of {wanted} units have published {_condition(tally.condition)}")
        lines.extend(f"  {line(activity)}" for activity in tally.missing)
    lines.extend(map(line, progress.activities))
    if progress.total > len(progress.activities):
        lines.append(f"and {progress.total - len(progress.activities)} more")
    return lines


def _other_pauses(progress: WaitProgress) -> list[str]:
    listed = [*progress.activities, *(each for tally in progress.tallies for each in tally.missing)]
    others = set(progress.paused) - {each.subject for each in listed if each.kind == Activity.PAUSED}
    return [f"paused at a breakpoint: {names.listing(others, 50)}"] if others else []


def _report(headline: str, lines: Iterable[str]) -> str:
    return "\n".join(map(names.printable, (headline, *(f"  {line}" for line in lines))))
