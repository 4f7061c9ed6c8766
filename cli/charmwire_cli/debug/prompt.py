"""The debugger's loop: a prompt with live events above it, or commands piped in."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator

import click

from charmwire import names
from charmwire.errors import CharmwireError, InvalidInput
from charmwire_cli import invocation, terminal
from charmwire_cli.debug import keyboard, verbs
from charmwire_cli.debug.debugger import Debugger
from charmwire_cli.session import Session


def run(session: Session) -> int:
    """Attach a debugger, run its commands until it detaches, and return the exit code for ctl."""
    is_interactive = keyboard.is_terminal() and sys.stdout.isatty()
    with Debugger(session, invocation.runner()) as debugger, contextlib.suppress(verbs.Quit):
        os.environ["CHARMWIRE_MODEL"] = debugger.model
        return _run_interactively(debugger) if is_interactive else _run_script(debugger)
    return 0


def _run_interactively(debugger: Debugger) -> int:
    from charmwire_cli.debug.line_editor import LineEditor

    editor = LineEditor(debugger)
    _execute(debugger, "model")
    terminal.note("Attached. `help` lists the commands, Tab completes, and Ctrl-D detaches.")
    for line in editor.lines():
        try:
            _execute(debugger, line)
        except KeyboardInterrupt:
            click.echo()
    return 0


def _run_script(debugger: Debugger) -> int:
    for line in _script():
        if code := _execute(debugger, line):
            return code
    return 0


def _script() -> Iterator[str]:
    for line in sys.stdin or ():
        yield line.removeprefix("\ufeff").strip()


def _execute(debugger: Debugger, line: str) -> int:
    with debugger.screen:
        try:
            if words := split(line):
                verb = verbs.find(words[0])
                with verb.make_context(words[0], words[1:], obj=debugger) as context:
                    verb.invoke(context)
            return 0
        except click.exceptions.Exit as stop:
            return stop.exit_code
        except click.ClickException as error:
            text = error.format_message().rstrip(".")
            terminal.error(f"{text[:1].lower()}{text[1:]}; see `help {words[0]}`")
            return error.exit_code
        except CharmwireError as error:
            terminal.error(str(error))
            return 1


def split(line: str) -> list[str]:
    """Words as a shell sees them, except that the command of `shell` stays as it was typed."""
    if line.lstrip().startswith("#"):
        return []
    if (words := line.split(maxsplit=2))[:1] == ["shell"]:
        return words if len(words) > 1 and verbs.is_unit(words[1]) else line.split(maxsplit=1)
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InvalidInput(f"cannot read {names.quote(line)}: {str(error).lower()}") from None
