"""Commands that say why something is as it is."""

import collections
import math
from collections.abc import Iterable, Iterator

import click

from charmwire import durations, names
from charmwire.v1.reports_pb2 import Explanation, FeedbackLoop, HistoryRequest, HookHistory, HookRun, WhyRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.output import Output, pass_output
from charmwire_cli.render import event_views, times
from charmwire_cli.session import Session, pass_session

_STDERR_LINES = 30
_RESULTS = {
    HookRun.RUNNING: "running",
    HookRun.SUCCEEDED: "ok",
    HookRun.FAILED: "failed",
    HookRun.INTERRUPTED: "interrupted",
    HookRun.SKIPPED: "skipped",
    HookRun.HELD: "held",
    HookRun.DISCARDED: "discarded",
}


@click.command(epilog=options.examples("ctl why compute/0", "ctl why compute", "ctl why 0"))
@click.argument("target", metavar="UNIT|APP|MACHINE", shell_complete=completion.applications_or_units)
@pass_output("text")
@pass_session
def why(session: Session, target: str, output: Output) -> None:
    """Say what a unit, an application or a machine is doing or waiting for."""
    explanation = session.stub(ReportsStub).Why(WhyRequest(model=session.model, target=target))
    output.show(event_views.plain(explanation), lambda: _text(_explanation_lines(explanation)))


@click.command(epilog=options.examples("ctl history compute/0", "ctl history identity -n 10 --format json"))
@click.argument("target", metavar="UNIT|APP", shell_complete=completion.applications_or_units)
@click.option("-n", "last", type=options.COUNT, default=0, help="The newest so many hooks. Default: all that are kept.")
@click.option("--all", "skipped", is_flag=True, help="Include skipped hooks, such as those that the charm lacks.")
@options.utc_option
@pass_output("text")
@pass_session
def history(session: Session, target: str, last: int, skipped: bool, utc: bool, output: Output) -> None:
    """List the hooks that ran, each with its cause and what it wrote, and when tied values came and went."""
    found = session.stub(ReportsStub).GetHistory(
        HistoryRequest(model=session.model, target=target, last=last, skipped=skipped)
    )
    data = {"runs": [], **event_views.plain(found)}
    output.show(data, lambda: _text(_history_lines(found, not names.is_unit(target), utc)))
    if not (found.runs or output.structured):
        terminal.note(f"No hook of {target} is in the kept history.")


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(names.printable, lines))


def _explanation_lines(explanation: Explanation) -> Iterator[str]:
    for part in explanation.parts:
        yield f"{part.subject}: {part.summary}"
        yield from (f"  {detail}" for detail in part.details)
        if lines := part.stderr.splitlines()[-_STDERR_LINES:]:
            yield "  the end of the hook's stderr:"
            yield from (f"    {line.expandtabs()}" for line in lines)
    yield from _loop_lines(explanation.loops)


def _history_lines(found: HookHistory, with_units: bool, utc: bool) -> Iterator[str]:
    changes = collections.deque(found.tie_changes)

    def changes_until(time: float) -> Iterator[str]:
        while changes and changes[0].time <= time:
            change = changes.popleft()
            unit = f"{change.unit} " if with_units else ""
            yield f"{times.precise_clock(change.time, utc)}  {unit}{event_views.describe(change)}"

    for run in found.runs:
        yield from changes_until(run.started)
        hook = (f"{run.unit} {run.hook}" if with_units else run.hook) + (
            f" ({run.remote_unit})" if run.remote_unit else ""
        )
        preposition = "in" if run.result == HookRun.SUCCEEDED else "after"
        took = f" {preposition} {durations.describe(run.duration)}" if run.duration else ""
        reason = f": {run.reason}" if run.reason else ""
        yield f"{times.precise_clock(run.started, utc)}  {hook}  {_RESULTS[run.result]}{took}{reason}"
        details = (
            [f"cause: {event_views.describe_trigger(run)}"] if run.trigger.actor or run.HasField("trigger_tie") else []
        )
        yield from (f"{'':16}{detail}" for detail in (*details, *map(event_views.describe, run.effects)))
    yield from changes_until(math.inf)
    yield from _loop_lines(found.loops)


def _loop_lines(loops: Iterable[FeedbackLoop]) -> Iterator[str]:
    for loop in loops:
        yield from ("", *event_views.describe_loop(loop))
