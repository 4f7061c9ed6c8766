"""Breakpoints: pausing units around hooks, and letting them go on."""

import time
from typing import Any

import click

from charmwire import names
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest, GateList, PausedUnit, UnbreakRequest
from charmwire.v1.gates_pb2_grpc import GatesStub
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import Gate
from charmwire_cli import completion, options, terminal
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.render import pause_views
from charmwire_cli.render.pause_views import WHEN
from charmwire_cli.session import Session, pass_session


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
@pause_views.moment_options
@pass_output("plain")
@pass_session
def break_(
    session: Session, target: str, hook: str, before: bool, after: bool, on_error: bool, once: bool, output: Output
) -> None:
    """Pause the units of TARGET, an application or a unit, at HOOK. Both may be globs.

    The application need not exist yet. A paused unit frees its machine's lock, keeps its leadership and still takes
    out-of-band calls.
    """
    when = {name: each for each, name in WHEN.items()}[pause_views.moment(before, after, on_error)]
    gate = session.stub(GatesStub).Break(
        BreakRequest(model=session.model, target=target, hook=hook, when=when, once=once)
    )
    output.show(_describe_gate(gate), lambda: pause_views.summary(gate))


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
@click.option("--all", "all_", is_flag=True, help="Every paused unit. It also ends the hold after a restore.")
@click.option("--rerun", is_flag=True, help="Discard the held writes and run the hook again.")
@click.option(
    "--delete-newer",
    is_flag=True,
    help="With --all, after a restore: delete the units and machines that are newer than the backup.",
)
@pass_session
def continue_(session: Session, units: tuple[str, ...], all_: bool, rerun: bool, delete_newer: bool) -> None:
    """Let paused units go on. Writes that were held after a hook are published."""
    options.require_names_or_all(units, all_, "units")
    request = ContinueRequest(model=session.model, units=units, all=all_, rerun=rerun, delete_newer=delete_newer)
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
        return [gate.id, gate.target, gate.hook, WHEN[gate.when], _remark(gate), held]

    header = ("ID", "Target", "Hook", "When", "Notes", "Holding")
    sections = [terminal.table(header, map(row, listed.gates))] if listed.gates else []
    sections += ["\n".join(map(names.printable, pause_views.lines(pause, now))) for pause in listed.paused]
    return "\n\n".join(sections)


def _remark(gate: Gate) -> str:
    if gate.HasField("rollout"):
        what = "refresh" if gate.hook == "upgrade-charm" else "change of config"
        return f"rolling {what}, {gate.rollout.batch} at a time"
    if gate.HasField("restore"):
        return "after a restore; see `ctl show-drift`, then `ctl continue --all`"
    remarks = {"once": gate.once, "goes with its client": gate.attachment}
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def _describe_gate(gate: Gate) -> dict[str, Any]:
    described = {"id": gate.id, "target": gate.target, "hook": gate.hook, "when": WHEN[gate.when], "once": gate.once}
    rollout = {"batch": gate.rollout.batch, "pause": gate.rollout.pause} if gate.HasField("rollout") else None
    return described | without_empty(
        {"attachment": gate.attachment, "rolling-refresh": rollout, "restore": gate.HasField("restore") or None}
    )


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
            "when": WHEN[pause.when],
            "breakpoint": pause.gate or None,
            "remote-unit": pause.step.remote_unit,
            "since": timestamp(pause.since),
            "changes": changes,
            "other-changes": list(pause.other_changes),
        }
    )
