"""The entry point of ctl: find the command, run it, and turn whatever goes wrong into one line and an exit code."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from charmwire import names
from charmwire.errors import CharmwireError
from charmwire.version import __version__
from charmwire_cli import catalog, juju, terminal
from charmwire_cli.invocation import COMPLETE_VARIABLE, Invocation

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_INTERRUPTED = 130
_BROKEN_PIPE = 141


class Commands(click.Group):
    """Imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(catalog.COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = catalog.ALIASES.get(cmd_name, cmd_name)
        if entry := catalog.COMMANDS.get(name):
            module = importlib.import_module(f"charmwire_cli.commands.{entry.module}")
            command: click.Command = getattr(module, entry.attribute or name.replace("-", "_"))
            juju.add_unused_flags(command, name)
            return command
        return None

    def find(self, ctx: click.Context, name: str) -> click.Command:
        if command := self.get_command(ctx, name):
            return command
        if name in catalog.UNSUPPORTED:
            raise CharmwireError(f"{name} is not supported: {catalog.UNSUPPORTED[name]}")
        import difflib

        near = difflib.get_close_matches(name[: names.MAX_LENGTH], [*catalog.COMMANDS, *catalog.ALIASES], n=1)
        advice = f"did you mean {names.quote(near[0])}?" if near else f"`{ctx.find_root().info_name} help` lists them"
        raise click.UsageError(f"unknown command {names.quote(name)}; {advice}")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, juju.command_first(args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in juju.SKIPPED_COMMANDS and ctx.ensure_object(Invocation).as_juju:
            return args[0], juju.skipped_command(args[0]), args[1:]
        command = self.get_command(ctx, args[0]) if ctx.resilient_parsing else self.find(ctx, args[0])
        return args[0], command, juju.respell(command, args[1:], warn=not ctx.resilient_parsing) if command else []

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, catalog.COMMANDS))
        for title, group in catalog.GROUPS.items():
            with formatter.section(title):
                for name, entry in group.items():
                    formatter.write(f"  {name:{width}}  {entry.summary}\n")

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        known = {name: name for name in catalog.COMMANDS} | (catalog.ALIASES if incomplete else {})
        commands = [
            CompletionItem(spelling, help=catalog.COMMANDS[name].summary)
            for spelling, name in sorted(known.items())
            if spelling.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


def _show_version(ctx: click.Context, parameter: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        click.echo(juju.version() if ctx.obj.as_juju else f"charmwire {__version__}")
        ctx.exit()


@click.group(
    cls=Commands,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `ctl demo` or `ctl bootstrap`. `ctl help COMMAND` has details and examples.",
)
@click.option("--version", is_flag=True, expose_value=False, callback=_show_version, help="Show the version.")
@click.pass_context
def ctl(ctx: click.Context) -> None:
    """Deploy charms and wire them together."""
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())


def run(arguments: Sequence[str], program: str = "ctl", root: click.Group = ctl) -> int:
    """Run one command line of ctl or of a shim, and return its exit code."""
    invocation = Invocation(as_juju=program == "juju", run=run)
    try:
        with root.make_context(program, list(arguments), obj=invocation) as ctx:
            root.invoke(ctx)
        return 0
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except (KeyboardInterrupt, click.Abort):
        terminal.error("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("CHARMWIRE_TRACEBACK"):
            raise
        if invocation.owes_document:
            click.echo("{}")
        text = _describe(error)
        terminal.error(advice_for_model(text, invocation.model) if invocation.model else text)
        return error.exit_code if isinstance(error, click.ClickException) else 1


def advice_for_model(text: str, model: str) -> str:
    """Name the model in each advised command that takes one, which would otherwise act on the current model."""
    import shlex

    ctx = click.Context(ctl)

    def with_model(advice: re.Match[str]) -> str:
        name, arguments = advice.groups()
        command = ctl.get_command(ctx, name)
        takes_model = command is not None and any("--model" in each.opts for each in command.params)
        if not takes_model or name == "switch" or "-m" in arguments.split():
            return advice[0]
        return f"`ctl {name} -m {shlex.quote(model)}{arguments}`"

    return re.sub(r"`ctl ([a-z-]+)((?: [^`]*)?)`", with_model, text)


def _describe(error: Exception) -> str:
    match error:
        case click.UsageError(ctx=click.Context() as ctx) if not error.format_message().endswith(("?", "?)")):
            text = error.format_message().rstrip(".")
            return f"{' '.join((text[:1].lower() + text[1:]).split())}; see `{ctx.command_path} --help`"
        case click.ClickException():
            return error.format_message()
        case CharmwireError():
            return str(error)
        case OSError(strerror=str(reason), filename=filename):
            return f"{filename}: {reason}" if filename else reason
        case UnicodeError():
            return "an argument or file is not UTF-8 text; encode binary data, with base64 for instance"
    return f"unexpected {type(error).__name__}: {error}; this is a bug, and CHARMWIRE_TRACEBACK=1 shows where"


def main(program: str = "ctl", root: click.Group = ctl) -> NoReturn:
    """Run this process's command line, and exit. A shim gives its own name, and perhaps its own commands."""
    codes: list[int] = []
    atexit.register(_exit_at_once, codes)
    # Some commands spawn processes beside a live channel, and gRPC's own log lines are not for users.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Most of a command's time goes into imports, which make no garbage to look for.
    gc.set_threshold(100_000)
    gc.enable()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if os.environ.get(COMPLETE_VARIABLE):
        from charmwire_cli import completion_scripts

        completion_scripts.answer(ctl)
        sys.exit(0)
    try:
        code = run(sys.argv[1:], program, root)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out, and would report the same thing.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _BROKEN_PIPE
    codes.append(code)
    sys.exit(code)


def _exit_at_once(codes: list[int]) -> None:
    """Skip taking the interpreter apart, which is a tenth of a command's time.

    This runs after threads have ended, and after the exit handlers of every library that a command imports.
    """
    if codes and not (sys.gettrace() or sys.getprofile()):
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(codes[0])
