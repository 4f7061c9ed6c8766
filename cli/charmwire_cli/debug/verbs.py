"""The debugger's commands. Those that ctl has already are passed on to it."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from charmwire import durations, names
from charmwire.errors import InvalidInput, Refused, TimedOut, Unavailable
from charmwire.v1.gates_pb2 import PausedUnit
from charmwire.v1.reports_pb2 import ModelStatus, UnitStatus
from charmwire.v1.terminals_pb2 import OpenTerminalRequest
from charmwire_cli import options, terminal
from charmwire_cli.debug import keyboard, remote_terminal
from charmwire_cli.debug.debugger import Debugger, find_unit
from charmwire_cli.render import pause_views, screen
from charmwire_cli.render.status_text import endpoint_names

# Events wake a wait at once. This is for the changes that have none, such as the end of a silent step.
_POLL_INTERVAL = 0.5
_HISTORY_SHOWN = "8"

VERBS: dict[str, click.Command] = {}
ALIASES = {"b": "break", "c": "continue", "s": "step", "ls": "model", "q": "quit", "exit": "quit", "detach": "quit"}


class Quit(Exception):
    """The person wants to detach."""


def _verb(name: str, *, verbatim: bool = False) -> Callable[[Callable[..., Any]], click.Command]:
    """Register a debugger command. With `verbatim`, all after its first word is left alone, options included."""
    settings = {"ignore_unknown_options": True, "allow_interspersed_args": False} if verbatim else {}

    def register(function: Callable[..., Any]) -> click.Command:
        VERBS[name] = click.command(name, context_settings=settings)(click.pass_obj(function))
        return VERBS[name]

    return register


def find(name: str) -> click.Command:
    if verb := VERBS.get(ALIASES.get(name, name)):
        return verb
    raise InvalidInput(f"unknown command {names.quote(name)}{names.suggestion(name, VERBS) or '; `help` lists them'}")


_unit = click.argument("unit", required=False)
_timeout = click.option("--timeout", type=options.DURATION, help="Give up waiting after this long.")


@_verb("model")
def model(debugger: Debugger) -> None:
    """Show the applications, units and relations."""
    for line in _overview(debugger.client.status()):
        click.echo(screen.cut(line, shutil.get_terminal_size().columns) if sys.stdout.isatty() else line)


@_verb("watch")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
def watch(debugger: Debugger, targets: tuple[str, ...]) -> None:
    """Show only these targets' events.

    Targets are globs for applications or units. With none, all are shown again; `watch none` leaves only pauses.
    """
    debugger.watched = () if targets == ("none",) else targets or ("*",)


@_verb("break")
@click.argument("target")
@click.argument("hook")
@pause_views.moment_options
def break_(debugger: Debugger, target: str, hook: str, before: bool, after: bool, on_error: bool, once: bool) -> None:
    """Pause at a hook, until we detach.

    TARGET is an application or a unit. It and HOOK may be globs.
    """
    when = pause_views.moment(before, after, on_error)
    try:
        gate = debugger.client.add_breakpoint(target, hook, when, once=once)
    except Unavailable:
        debugger.attach()
        terminal.warn("the connection was lost for so long that earlier breakpoints have gone")
        gate = debugger.client.add_breakpoint(target, hook, when, once=once)
    click.echo(pause_views.summary(gate))


@_verb("breakpoints")
def breakpoints(debugger: Debugger) -> None:
    """List breakpoints and pauses."""
    _ctl(debugger, "breakpoints")


@_verb("unbreak", verbatim=True)
@click.argument("words", nargs=-1, metavar="ID...|--all")
def unbreak(debugger: Debugger, words: tuple[str, ...]) -> None:
    """Remove breakpoints, releasing their units."""
    _ctl(debugger, "unbreak", *words)


@_verb("await")
@_unit
@_timeout
def await_(debugger: Debugger, unit: str | None, timeout: float | None) -> None:
    """Wait until a unit pauses. It need not exist yet."""
    if unit and unit.endswith("/leader"):
        unit = debugger.unit(unit)
    elif unit:
        names.check("unit", unit)
    _wait(debugger, lambda: debugger.pause_of(unit), timeout, f"{unit or 'a unit'} to pause")
    if pause := debugger.pause_of(unit):
        debugger.unit(pause.unit)
        _show(pause)


@_verb("step")
@_unit
@_timeout
def step(debugger: Debugger, unit: str | None, timeout: float | None) -> None:
    """Go on, and pause before the next hook."""
    name = debugger.unit(unit)
    debugger.client.resume(name, step=True)

    def has_stopped() -> bool:
        return find_unit(debugger.client.status(name), name).agent.current != "executing"

    _wait(debugger, has_stopped, timeout, f"{name} to reach its next hook")
    if pause := debugger.pause_of(name):
        _show(pause)
    else:
        _ctl(debugger, "why", name)
        click.echo("It will pause before its next hook.")


@_verb("continue")
@_unit
@click.option("--all", "all_", is_flag=True, help="Every paused unit.")
@click.option("--rerun", is_flag=True, help="Discard the held writes and run the hook again.")
def continue_(debugger: Debugger, unit: str | None, all_: bool, rerun: bool) -> None:
    """Publish and go on, or --rerun the hook."""
    if all_:
        _ctl(debugger, "continue", "--all", *filter(None, [unit, "--rerun" if rerun else None]))
    else:
        debugger.client.resume(debugger.unit(unit), rerun=rerun)


@_verb("diff")
@_unit
def diff(debugger: Debugger, unit: str | None) -> None:
    """Show the writes that a pause holds."""
    name = debugger.unit(unit)
    if (pause := debugger.pause_of(name)) is None:
        raise Refused(f"{name} is not paused; `why` says what it is doing")
    _show(pause)


@_verb("why")
@click.argument("target", required=False)
def why(debugger: Debugger, target: str | None) -> None:
    """Say what it is doing or waiting for."""
    _ctl(debugger, "why", target or debugger.unit(None))


@_verb("history")
@click.argument("target", required=False)
@click.option("-n", "last", default=_HISTORY_SHOWN, show_default=True, help="The newest so many hooks; 0 for all.")
def history(debugger: Debugger, target: str | None, last: str) -> None:
    """List the latest hooks and their causes."""
    _ctl(debugger, "history", target or debugger.unit(None), "-n", last)


@_verb("bags")
@click.argument("ends", nargs=-1, metavar="[END]...")
def bags(debugger: Debugger, ends: tuple[str, ...]) -> None:
    """Show a relation's published data.

    Name the relation by its id, or by one or both of its ends as APP[:ENDPOINT]. By default it is the paused hook's.
    """
    _ctl(debugger, "show-relation", *(ends or [_paused_relation(debugger, debugger.unit(None))]))


@_verb("set")
@click.argument("words", nargs=-1, required=True, metavar="[UNIT] KEY=VALUE...")
@click.option("-r", "--relation", help="An id or an endpoint. Default: the paused hook's, or the unit's only one.")
@click.option("--app", is_flag=True, help="The application's data, which only its leader may write.")
def set_(debugger: Debugger, words: tuple[str, ...], relation: str | None, app: bool) -> None:
    """Edit a unit's relation data, now.

    An empty value deletes its key. What is set here wins over a held write of the same key.
    """
    named = None if "=" in words[0] else words[0]
    pairs = [word.partition("=") for word in words[bool(named) :]]
    if not pairs or not all(key and sign for key, sign, _ in pairs):
        raise InvalidInput("give the data as KEY=VALUE, or as KEY= to delete")
    unit = debugger.unit(named)
    if relation is None and (pause := debugger.pause_of(unit)) and pause.step.HasField("relation"):
        relation = str(pause.step.relation)
    if not debugger.client.relation_set(unit, relation or "", {key: value for key, _, value in pairs}, app=app):
        click.echo("The published data was so already.")


@_verb("shell", verbatim=True)
@click.argument("words", nargs=-1, metavar="[UNIT] [COMMAND]")
def shell(debugger: Debugger, words: tuple[str, ...]) -> None:
    """Open a shell in the paused hook's context.

    It has the hook's environment and reads the relation data that the hook holds. What it writes is published when it
    exits with 0. A COMMAND is run instead of an interactive shell, exactly as it is typed.
    """
    named = words[0] if words and is_unit(words[0]) else None
    command = " ".join(words[bool(named) :])
    if not (command or keyboard.is_terminal()):
        raise InvalidInput("cannot open a shell with no terminal; give it a command, as in `shell relation-get -`")
    request = OpenTerminalRequest(
        model=debugger.model, unit=debugger.unit(named), mode=OpenTerminalRequest.SHELL, command=command
    )
    if status := remote_terminal.shell(debugger.session.connection, request):
        raise Refused(f"the shell exited with status {status}, so whatever it wrote is dropped")


@_verb("ctl", verbatim=True)
@click.argument("words", nargs=-1, required=True, metavar="COMMAND...")
def ctl(debugger: Debugger, words: tuple[str, ...]) -> None:
    """Run any command of ctl in this model."""
    _ctl(debugger, *words)


@_verb("help")
@click.argument("command", required=False)
def help_(debugger: Debugger, command: str | None) -> None:
    """List the commands, or describe one."""
    if command:
        verb = find(command)
        click.echo(verb.get_help(click.Context(verb, info_name=verb.name)))
        return
    for name, verb in VERBS.items():
        operands = [piece for piece in verb.collect_usage_pieces(click.Context(verb)) if piece != "[OPTIONS]"]
        click.echo(f"  {' '.join([name, *operands]):26}{verb.get_short_help_str(52)}")
    click.echo("UNIT defaults to the paused unit. b, c, s and q are short for break, continue,\nstep and quit.")


@_verb("quit")
def quit_(debugger: Debugger) -> None:
    """Detach, removing our breakpoints."""
    raise Quit


def is_unit(word: str) -> bool:
    application, _, number = word.partition("/")
    return names.is_valid("application", application) and (number.isdigit() or number == "leader")


def _ctl(debugger: Debugger, *words: str) -> None:
    """Run a command of ctl. The model is in our environment, since not every command takes -m."""
    if code := debugger.run_ctl(words):
        raise click.exceptions.Exit(code)


def _paused_relation(debugger: Debugger, unit: str) -> str:
    pause = debugger.pause_of(unit)
    return str(pause.step.relation) if pause and pause.step.HasField("relation") else names.application_of(unit)


def _wait(debugger: Debugger, condition: Callable[[], object], timeout: float | None, what: str) -> None:
    began = time.monotonic()
    with debugger.showing_events():
        while not condition():
            if timeout and time.monotonic() - began >= timeout:
                raise TimedOut(f"timed out after {durations.describe(timeout)} waiting for {what}")
            debugger.changed.wait(_POLL_INTERVAL)
            debugger.changed.clear()


def _show(pause: PausedUnit) -> None:
    click.echo("\n".join(map(names.printable, pause_views.lines(pause, time.time()))))


def _overview(status: ModelStatus) -> list[str]:
    """The applications with their units, then the relations."""
    return [*map(names.printable, _overview_lines(status))] or ["The model is empty."]


def _overview_lines(status: ModelStatus) -> Iterator[str]:
    width = max((len(unit.name) + 1 for application in status.applications for unit in application.units), default=0)
    for application in status.applications:
        dying = ", dying" if application.dying else ""
        yield f"{application.name}  (charm {application.charm}, revision {application.revision}{dying})"
        for unit in application.units:
            name = f"{unit.name}*" if unit.leader else unit.name
            yield f"  {name:{width}}  {unit.workload.current:11}  {_doing(unit)}".rstrip()
    for relation in status.relations:
        ends = endpoint_names(relation)
        joined = f"{ends[1]} -> {ends[0]}" if len(ends) > 1 else f"{ends[0]} (peers)"
        yield f"relation {relation.id}  {joined}{'' if relation.status == 'joined' else f'  {relation.status}'}"


def _doing(unit: UnitStatus) -> str:
    match unit.agent.current:
        case "idle" | "error":
            return unit.workload.message
        case "paused":
            return f"PAUSED {unit.agent.message}"
    return unit.agent.message or unit.agent.current
