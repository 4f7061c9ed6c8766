"""Breakpoints: pausing units around hooks, and letting them go on."""

import time
from typing import Any

import click

from charmwire import durations, names
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest, GateList, PausedUnit, UnbreakRequest
from charmwire.v1.gates_pb2_grpc import GatesStub
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import Gate
from charmwire_cli import completion, options, terminal
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.session import Session, pass_session

_WHEN = {Gate.BEFORE: "before", Gate.AFTER: "after", Gate.ON_ERROR: "on-error"}
_LONGEST_VALUE = 200


@click.command(
    "break",
    epilog=options.examples(
        "ctl break database install",
        "ctl break identity/0 'auth-relation-*' --after --once",
        "ctl break '*' '*' --on-error",
    ),
)
@click.argument("target", shell_complete=completion.applications_or_units)
@click.argument("hook")
@click.option("--before", is_flag=True, help="Pause before the hook runs. This is the default.")
@click.option("--after", is_flag=True, help="Pause after it succeeds, with its writes unpublished.")
@click.option("--on-error", is_flag=True, help="Pause after it fails, instead of retrying.")
@click.option("--once", is_flag=True, help="Remove the breakpoint after its first hit.")
@pass_output("plain")
@pass_session
def break_(
    session: Session, target: str, hook: str, before: bool, after: bool, on_error: bool, once: bool, output: Output
) -> None:
    """Pause the units of TARGET, an application or a unit, at HOOK. Both may be globs.

    The application need not exist yet. A paused unit frees its machine's lock, keeps its leadership and still takes
    out-of-band calls.
    """
    if before + after + on_error > 1:
        raise click.UsageError("give only one of --before, --after and --on-error")
    when = Gate.AFTER if after else Gate.ON_ERROR if on_error else Gate.BEFORE
    gate = session.stub(GatesStub).Break(
        BreakRequest(model=session.model, target=target, hook=hook, when=when, once=once)
    )
    summary = f"Breakpoint {gate.id}: {gate.target} {_WHEN[gate.when]} {gate.hook}{', once' * gate.once}"
    output.show(_describe_gate(gate), lambda: names.printable(summary))


@click.command(epilog=options.examples("ctl breakpoints", "ctl breakpoints --format json"))
@pass_output("tabular")
@pass_session
def breakpoints(session: Session, output: Output) -> None:
    """List the breakpoints and the paused units. Writes that are held after a hook appear as a diff."""
    listed = session.stub(GatesStub).List(ModelRequest(model=session.model))
    if not (listed.gates or listed.paused or output.structured):
        terminal.note("There are no breakpoints.")
        return
    output.show(
        {"breakpoints": [*map(_describe_gate, listed.gates)], "paused": [*map(_describe_pause, listed.paused)]},
        lambda: render(listed, time.time()),
    )


@click.command(epilog=options.examples("ctl unbreak 1", "ctl unbreak --all"))
@click.argument("ids", nargs=-1, type=options.ID, metavar="[ID]...")
@click.option("--all", "all_", is_flag=True, help="Every breakpoint.")
@pass_session
def unbreak(session: Session, ids: tuple[int, ...], all_: bool) -> None:
    """Remove breakpoints, and release the units that they hold."""
    options.require_names_or_all(ids, all_, "breakpoints")
    terminal.note(*session.stub(GatesStub).Unbreak(UnbreakRequest(model=session.model, ids=ids, all=all_)).notes)


@click.command("continue", epilog=options.examples("ctl continue identity/0", "ctl continue --all --rerun"))
@click.argument("units", nargs=-1, shell_complete=completion.units)
@click.option("--all", "all_", is_flag=True, help="Every paused unit.")
@click.option("--rerun", is_flag=True, help="Discard the held writes and run the hook again.")
@pass_session
def continue_(session: Session, units: tuple[str, ...], all_: bool, rerun: bool) -> None:
    """Let paused units go on. Writes that were held after a hook are published."""
    options.require_names_or_all(units, all_, "units")
    request = ContinueRequest(model=session.model, units=units, all=all_, rerun=rerun)
    terminal.note(*session.stub(GatesStub).Continue(request).notes)


@click.command(epilog=options.examples("ctl step identity/0"))
@click.argument("unit", shell_complete=completion.units)
@pass_session
def step(session: Session, unit: str) -> None:
    """Let a paused unit go on, and pause it again before its next hook."""
    terminal.note(
        *session.stub(GatesStub).Continue(ContinueRequest(model=session.model, units=[unit], step=True)).notes
    )


def render(listed: GateList, now: float) -> str:
    def row(gate: Gate) -> list[object]:
        held = names.listing(pause.unit for pause in listed.paused if pause.gate == gate.id)
        return [gate.id, gate.target, gate.hook, _WHEN[gate.when], _remark(gate), held]

    header = ("ID", "Target", "Hook", "When", "Notes", "Holding")
    sections = [terminal.table(header, map(row, listed.gates))] if listed.gates else []
    sections += ["\n".join(map(names.printable, _pause_lines(pause, now))) for pause in listed.paused]
    return "\n\n".join(sections)


def _remark(gate: Gate) -> str:
    if gate.HasField("rollout"):
        return f"rolling refresh, {gate.rollout.batch} at a time"
    return ", ".join(["once"] * gate.once + ["goes with its client"] * bool(gate.attachment))


def _pause_lines(pause: PausedUnit, now: float) -> list[str]:
    place = "after a failure of" if pause.when == Gate.ON_ERROR else _WHEN[pause.when]
    remote = f" for {pause.step.remote_unit}" if pause.step.remote_unit else ""
    lines = [f"{pause.unit} is paused {place} {pause.step.hook}{remote} ({durations.describe(now - pause.since)})"]
    shown = None
    for change in pause.changes:
        relation = f":{change.relation}" if change.HasField("relation") else " (future relations)"
        if (bag := f"{change.endpoint}{relation}, data of {change.owner}") != shown:
            lines.append(f"  {bag}")
            shown = bag
        for sign, value in (("-", change.old), ("+", change.new)):
            if value:
                lines.append(f"    {sign} {change.key}={value[:_LONGEST_VALUE]}{'...' * (len(value) > _LONGEST_VALUE)}")
    lines += [f"  {other}" for other in pause.other_changes]
    if pause.when == Gate.AFTER and len(lines) == 1:
        lines.append("  no writes are held")
    return lines


def _describe_gate(gate: Gate) -> dict[str, Any]:
    described = {"id": gate.id, "target": gate.target, "hook": gate.hook, "when": _WHEN[gate.when], "once": gate.once}
    rollout = {"batch": gate.rollout.batch, "pause": gate.rollout.pause} if gate.HasField("rollout") else None
    return described | without_empty({"attachment": gate.attachment, "rolling-refresh": rollout})


def _describe_pause(pause: PausedUnit) -> dict[str, Any]:
    changes = [
        without_empty({"relation": change.relation if change.HasField("relation") else None})
        | {"endpoint": change.endpoint, "owner": change.owner, "key": change.key, "old": change.old, "new": change.new}
        for change in pause.changes
    ]
    return without_empty(
        {
            "unit": pause.unit,
            "hook": pause.step.hook,
            "when": _WHEN[pause.when],
            "breakpoint": pause.gate or None,
            "remote-unit": pause.step.remote_unit,
            "since": timestamp(pause.since),
            "changes": changes,
            "other-changes": list(pause.other_changes),
        }
    )
