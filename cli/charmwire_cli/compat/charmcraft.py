"""As much of charmcraft's command line as test suites and Makefiles use to pack a charm."""

import contextlib
import dataclasses
import functools
import json
import re
from pathlib import Path

import click

from charmwire import names
from charmwire.errors import CharmwireError, InvalidInput, Refused
from charmwire.v1.charm_pb2 import Charm
from charmwire.version import __version__
from charmwire_cli import options, terminal
from charmwire_cli.charms.destinations import Destination
from charmwire_cli.charms.packing.targets import Target
from charmwire_cli.session import Session, open_session
from charmwire_host import system

_HERE = "the charm is packed for the current model's machines"
_ANSWER_SECONDS = 2
_project_dir = click.option(
    "-p", "--project-dir", type=click.Path(path_type=Path), default=".", help="The charm's source tree."
)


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
@_project_dir
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="The folder to write to."
)
@click.option("--platform", help="Write only this platform's archive.")
@click.option("--bases-index", multiple=True, type=options.COUNT, help="Write only this entry of `bases`, from 0.")
@click.option("--format", "format_", type=click.Choice(["json"]), help="Also print the file's name on stdout.")
@click.option("-q", "--quiet", is_flag=True, help="Do not print the file's name.")
@click.option("--destructive-mode", is_flag=True, hidden=True, expose_value=False)  # Steps always run confined.
@options.ineffective("--use-lxd", why=_HERE)
@options.ineffective("--build-for", why=_HERE, takes_value=True)
@options.ineffective("--force", why="nothing is linted")
@_logging_flags
def pack(
    project_dir: Path,
    output: Path,
    platform: str | None,
    bases_index: tuple[int, ...],
    format_: str | None,
    quiet: bool,
) -> None:
    """Build a source tree, and save it as NAME_PLATFORM.charm for each platform that builds on this host."""
    from charmwire_cli.charms.packing import packer, recipe
    from charmwire_cli.charms.packing.recipe import Recipe

    labels = recipe.platforms(Recipe.read(project_dir).document, system.architecture(), bases_index)
    if not labels:
        raise InvalidInput("cannot pack: --bases-index names no entry of `bases` that builds on this host")
    if platform:
        if recipe.in_file_name(platform) not in labels:
            raise InvalidInput(f"cannot pack for {names.quote(platform)}: this host builds {names.listing(labels)}")
        labels = [recipe.in_file_name(platform)]
    paths, session = [], open_session()
    for label in labels:
        bases = [f"{name}@{version}" for name, version in re.findall(r"([a-z]+)[@-]([0-9][0-9.]*)", label)]
        packed = packer.pack_folder(project_dir, functools.partial(_target, session, bases))
        paths.append(path := output / f"{packed.charm.name}_{label}.charm")
        packer.save(packed, path)
        if not quiet:
            # Test helpers read the name from this line of stderr.
            terminal.note(f"Packed {path}")
    if format_:
        click.echo(json.dumps({"charms": list(map(str, paths))}))


def _target(session: Session, bases: list[str], charm: Charm) -> Target:
    """A suite deploys what it packs, so the archive is for the current model's machines, if there is such a model."""
    target = Target()
    with contextlib.suppress(CharmwireError):
        session.connection.patience = _ANSWER_SECONDS
        target = Destination(session).target(Charm(bases=bases or charm.bases))
    return dataclasses.replace(target, is_open=True, declared_bases=bases)


@charmcraft.command("fetch-libs")
@_project_dir
@_logging_flags
def fetch_libs(project_dir: Path) -> None:
    """Fetch the libraries of `charm-libs` from the store into lib/."""
    from charmwire_cli.charms import libraries
    from charmwire_cli.charms.packing.recipe import Recipe

    libraries.update(project_dir, Recipe.read(project_dir).document)


@charmcraft.command()
def version() -> None:
    """Show the version."""
    click.echo(f"charmcraft shim of charmwire {__version__}")


@charmcraft.command()
@click.option("-p", "--project-dir", expose_value=False)
@_logging_flags
def clean() -> None:
    """Nothing needs cleaning: packing leaves no build files in the source tree."""
