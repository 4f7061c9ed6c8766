"""As much of charmcraft's command line as test suites and Makefiles use to pack a charm."""

import json
from pathlib import Path

import click

from charmwire.errors import Refused
from charmwire.version import __version__
from charmwire_cli import options, terminal

_HERE = "the charm is packed for this host"


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            raise Refused(f"charmcraft {cmd_name} is not supported: this is charmwire's shim, which only packs")
        return self.commands[cmd_name]


def _logging_flags(function: options.F) -> options.F:
    function = click.option("-v", "--verbose", "--trace", is_flag=True, hidden=True, expose_value=False)(function)
    return click.option("--verbosity", hidden=True, expose_value=False)(function)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="charmcraft shim of charmwire %(version)s")
@_logging_flags
def charmcraft() -> None:
    """Pack charms with charmwire."""


@charmcraft.command(epilog=options.examples("charmcraft pack", "charmcraft pack -p ./charms/database"))
@click.option("-p", "--project-dir", type=click.Path(path_type=Path), default=".", help="The charm's source tree.")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="The folder to write to.")
@click.option("--format", "format_", type=click.Choice(["json"]), help="Also print the file's name on stdout.")
@click.option("-q", "--quiet", is_flag=True, help="Do not print the file's name.")
@click.option("--destructive-mode", is_flag=True, hidden=True, expose_value=False)  # We always build on the host.
@options.ineffective("--use-lxd", why=_HERE)
@options.ineffective("--platform", "--build-for", "--bases-index", why=_HERE, takes_value=True)
@options.ineffective("--force", why="nothing is linted")
@_logging_flags
def pack(project_dir: Path, output: Path | None, format_: str | None, quiet: bool) -> None:
    """Build NAME_ARCH.charm from a source tree."""
    from charmwire_cli.commands.pack import pack_to

    if output:
        output.mkdir(parents=True, exist_ok=True)
    packed = pack_to(project_dir, output)
    if format_:
        click.echo(json.dumps({"charms": [str(packed)]}))
    if not quiet:
        # Test helpers read the name from this line of stderr.
        terminal.note(f"Packed {packed}")


@charmcraft.command()
def version() -> None:
    """Show the version."""
    click.echo(f"charmcraft shim of charmwire {__version__}")


@charmcraft.command()
@click.option("-p", "--project-dir", expose_value=False)
@_logging_flags
def clean() -> None:
    """Nothing needs cleaning: packing leaves no build files in the source tree."""
