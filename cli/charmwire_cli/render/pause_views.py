"""Breakpoints and pauses in words, for ctl's commands and for the debugger."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import click

from charmwire import durations, names
from charmwire.v1.gates_pb2 import PausedUnit
from charmwire.v1.records_pb2 import Gate

F = TypeVar("F", bound=Callable[..., Any])

WHEN = {Gate.BEFORE: "before", Gate.AFTER: "after", Gate.ON_ERROR: "on-error"}
_LONGEST_VALUE = 200
_MOMENT_FLAGS = {
    "--before": "Pause before the hook runs. This is the default.",
    "--after": "Pause after it succeeds, with its writes unpublished.",
    "--on-error": "Pause after it fails, instead of retrying.",
    "--once": "Remove the breakpoint after its first hit.",
}


def moment_options(function: F) -> F:
    for flag, text in reversed(_MOMENT_FLAGS.items()):
        function = click.option(flag, is_flag=True, help=text)(function)
    return function


def moment(before: bool, after: bool, on_error: bool) -> Literal["before", "after", "on-error"]:
    if before + after + on_error > 1:
        raise click.UsageError("give only one of --before, --after and --on-error")
    return "after" if after else "on-error" if on_error else "before"


def summary(gate: Gate) -> str:
    once = ", once" if gate.once else ""
    return names.printable(f"Breakpoint {gate.id}: {gate.target} {WHEN[gate.when]} {gate.hook}{once}")


def lines(pause: PausedUnit, now: float) -> list[str]:
    place = "after a failure of" if pause.when == Gate.ON_ERROR else WHEN[pause.when]
    remote = f" for {pause.step.remote_unit}" if pause.step.remote_unit else ""
    found = [f"{pause.unit} is paused {place} {pause.step.hook}{remote} ({durations.describe(now - pause.since)})"]
    shown = None
    for change in pause.changes:
        relation = f":{change.relation}" if change.HasField("relation") else " (future relations)"
        if (bag := f"{change.endpoint}{relation}, data of {change.owner}") != shown:
            found.append(f"  {bag}")
            shown = bag
        for sign, value in (("-", change.old), ("+", change.new)):
            if value:
                text = f"{value[:_LONGEST_VALUE]}..." if len(value) > _LONGEST_VALUE else value
                found.append(f"    {sign} {change.key}={text}")
    found += [f"  {other}" for other in pause.other_changes]
    if pause.when == Gate.AFTER and len(found) == 1:
        found.append("  no writes are held")
    return found
