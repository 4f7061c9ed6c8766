"""The completion scripts of bash, zsh and fish, and their calls: click's, corrected for names that hold a colon."""

import os
import sys

import click
from click.shell_completion import BashComplete, CompletionItem, ShellComplete, get_completion_class

from charmwire_cli.invocation import COMPLETE_VARIABLE, Invocation


class _Bash(BashComplete):
    """Bash splits `database:db` into three words, and replaces only the last."""

    def get_completion_args(self) -> tuple[list[str], str]:
        before, incomplete = super().get_completion_args()
        words: list[str] = []
        for word in (*before, incomplete):
            if words and (word == ":" or words[-1].endswith(":")):
                words[-1] += word
            else:
                words.append(word)
        return words[:-1], words[-1]

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        items = super().get_completions(args, incomplete)
        kept = incomplete[: incomplete.rfind(":") + 1]
        return [CompletionItem(item.value.removeprefix(kept), item.type) for item in items]


def completer(shell: str, command: click.Command) -> ShellComplete:
    kind = _Bash if shell == "bash" else get_completion_class(shell)
    if kind is None:
        sys.exit(f"ERROR ${COMPLETE_VARIABLE} names no shell that ctl can complete; see `ctl completion --help`")
    return kind(command, {"obj": Invocation()}, "ctl", COMPLETE_VARIABLE)


def answer(command: click.Command) -> None:
    """Do what the completion script asks for."""
    shell, _, instruction = os.environ[COMPLETE_VARIABLE].partition("_")
    asked = completer(shell, command)
    click.echo(asked.source() if instruction == "source" else asked.complete())
