"""Periods of activity on the timeline, and the chain of spans that set a period's length."""

import dataclasses
from collections.abc import Mapping

from charmwire_cli.dashboard.journal import Kind, Span

# So long with nothing running, and nothing waited for, ends a period.
_SILENCE = 2.0
_SHARES = {
    Kind.HOOK: "hooks",
    Kind.TASK: "hooks",
    Kind.PAUSE: "paused",
    Kind.MACHINE: "machines",
    Kind.WORKLOAD: "workloads",
}


@dataclasses.dataclass
class Period:
    """Spans with no long silence between them, such as all that follows from one deploy."""

    start: float
    end: float
    spans: list[Span]

    @property
    def title(self) -> str:
        commands = [span for span in self.spans if span.kind == Kind.COMMAND]
        if not commands:
            return f"{self.spans[0].lane} {self.spans[0].label}".strip()
        more = f" and {len(commands) - 1} more" if len(commands) > 1 else ""
        return f"{commands[0].label} {commands[0].detail}".strip() + more


@dataclasses.dataclass(frozen=True)
class Link:
    span: Span
    # How much of the period's length is this span's, and how much passed between the link before and this one.
    seconds: float
    gap: float
    # What it waited for in that gap: "" for the link before it, "lock" if that held the lock, "idle" for nothing.
    waited: str


def periods(spans: Mapping[str, Span], now: float) -> list[Period]:
    """Oldest first. A periodic update-status that changed nothing belongs to none, or no period would ever end."""

    def reach(span: Span) -> float:
        return min(span.start, spans[span.after].start) if span.after in spans else span.start

    found: list[Period] = []
    for start, _, span in sorted((reach(span), index, span) for index, span in enumerate(spans.values())):
        if _is_routine(span):
            continue
        # A pause may stay for days. It joins what came before it to what comes after only once it has ended.
        end = now if span.end is None and span.kind != Kind.PAUSE else span.until
        if found and start - found[-1].end < _SILENCE:
            found[-1].end = max(found[-1].end, end)
            found[-1].spans.append(span)
        else:
            found.append(Period(start, max(start, end), [span]))
    return [period for period in found if any(span.kind != Kind.COMMAND for span in period.spans)]


def critical_path(period: Period, spans: Mapping[str, Span], now: float) -> list[Link]:
    """The chain that ends with the period's last span, each link being what the next one waited for last.

    Where a link waited for nothing, as with an operator's next command, the chain goes on from what had ended last.
    """

    def end_of(span: Span) -> float:
        return min(now, period.end) if span.end is None else span.end

    earlier = sorted(period.spans, key=lambda span: (end_of(span), span.start))
    chain: list[tuple[Span, str]] = []
    seen: set[str] = set()
    span: Span | None = earlier[-1]
    while span and span.id not in seen:
        seen.add(span.id)
        before = spans.get(span.after)
        chain.append((span, "lock" if span.lock_wait else "" if before else "idle"))
        while not before and earlier:
            if end_of(last := earlier.pop()) <= span.start and last.id not in seen:
                before = last
        span = before
    links, clock = [], period.start
    for span, waited in reversed(chain):
        start = max(clock, span.start)
        end = max(start, end_of(span))
        links.append(Link(span, end - start, start - clock, waited))
        clock = end
    return links


def shares(path: list[Link]) -> dict[str, float]:
    """The path's seconds by what they went on. They add up to its period's length."""
    total = dict.fromkeys(("hooks", "lock", "machines", "workloads", "paused", "idle", "between"), 0.0)
    for link, following in zip(path, [*path[1:], None], strict=True):
        is_in_the_way = following is not None and following.waited == "lock"
        total["lock" if is_in_the_way else _SHARES.get(link.span.kind, "between")] += link.seconds
        total["idle" if link.waited == "idle" else "between"] += link.gap
    return total


def _is_routine(span: Span) -> bool:
    return span.label == "update-status" and not (span.cause or span.wrote) and span.result in ("", "ok")
