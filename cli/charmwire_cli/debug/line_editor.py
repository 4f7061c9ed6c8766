"""Reading a person's commands, with history and completion, while events scroll by above."""

import contextlib
import os
from collections.abc import Iterable, Iterator

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.shortcuts import CompleteStyle

from charmwire import names
from charmwire.charm.hooks import every_name
from charmwire.errors import CharmwireError
from charmwire.v1.reports_pb2 import ModelStatus
from charmwire_cli import catalog
from charmwire_cli.debug import verbs
from charmwire_cli.debug.debugger import Debugger

PROMPT = "(debug) "


class LineEditor:
    def __init__(self, debugger: Debugger) -> None:
        # Only menus need the cursor's position, and a terminal that does not tell it would earn a warning.
        os.environ["PROMPT_TOOLKIT_NO_CPR"] = "1"
        self._debugger = debugger
        self._session = PromptSession[str](
            PROMPT, completer=_Completer(debugger), complete_style=CompleteStyle.READLINE_LIKE
        )

    def lines(self) -> Iterator[str]:
        """The lines that are typed until Ctrl-D. Ctrl-C only drops the current one."""
        with contextlib.suppress(EOFError):
            while True:
                with contextlib.suppress(KeyboardInterrupt):
                    yield self._read()

    def _read(self) -> str:
        above_prompt = contextlib.ExitStack()
        with self._debugger.screen:
            above_prompt.enter_context(patch_stdout())
        try:
            return self._session.prompt()
        finally:
            with self._debugger.screen:
                above_prompt.close()


class _Completer(Completer):
    def __init__(self, debugger: Debugger) -> None:
        self._debugger = debugger

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *before, typed = f"{document.text_before_cursor}_".split()
        typed = typed.removesuffix("_")
        with contextlib.suppress(CharmwireError):
            found = {word for word in choices(self._debugger.client.status(), before, typed) if word.startswith(typed)}
            for word in sorted(found, key=names.natural):
                yield Completion(f"{word} ", -len(typed), display=word)


def choices(status: ModelStatus, before: list[str], typed: str) -> Iterable[str]:
    """The words that may follow those `before`."""
    if before in ([], ["help"]):
        return verbs.VERBS
    if before == ["ctl"]:
        return catalog.COMMANDS
    verb = verbs.find(before[0])
    if typed.startswith("-"):
        return [flag for param in verb.params if isinstance(param, click.Option) for flag in param.opts]
    units = [unit.name for application in status.applications for unit in application.units]
    ends = [end for relation in status.relations for end in relation.ends]
    if before[-1] in ("-r", "--relation"):
        return [end.endpoint.name for end in ends]
    match verb.name, [word for word in before[1:] if not word.startswith("-")]:
        case "break", [target]:
            own = [each for each in status.applications if each.name == names.application_of(target)]
            endpoints = [name for each in own or status.applications for name in each.bindings]
            return every_name(endpoints)
        case "bags", _:
            return [f"{end.application}:{end.endpoint.name}" for end in ends]
        case ("break" | "why" | "history", []) | ("watch" | "ctl", _):
            return [*(application.name for application in status.applications), *units]
        case "await" | "step" | "continue" | "diff" | "set" | "shell", []:
            return units
    return []
