"""ctl pack."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli import options, terminal
from charmwire_host import system

if TYPE_CHECKING:
    from charmwire_cli.packing import PackedCharm


@click.command(epilog=options.examples("ctl pack .", "ctl pack charms/web -o web.charm"))
@click.argument("directory", metavar="DIR", default=".", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The archive to write, or a folder for it. [default: ./NAME_ARCH.charm]",
)
def pack(directory: Path, output: Path | None) -> None:
    """Pack a charm's folder or source tree into a .charm archive, and print its path.

    Installs the dependencies of requirements.txt, pyproject.toml or uv.lock, and needs neither charmcraft nor a
    controller. deploy, refresh and apply do the same by themselves.
    """
    packed = build(directory)
    if output is None or os.path.isdir(output):
        output = (output or Path()) / f"{packed.charm.name}_{system.architecture()}.charm"
    save(packed, output)
    click.echo(names.printable(str(output)))


def build(directory: Path) -> "PackedCharm":
    """Pack the charm into the cache, and print its warnings."""
    from charmwire_cli import packing

    if not os.path.isdir(directory):
        raise InvalidInput(f"cannot pack {names.printable(str(directory))}: it is not a folder; name a charm's folder")
    packed = packing.prepare(directory, terminal.note)
    for warning in packed.warnings:
        terminal.warn(warning)
    return packed


def save(packed: "PackedCharm", output: Path) -> None:
    partial = output.with_name(f".{output.name}.{os.getpid()}.charm")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() and not output.is_file():  # A pipe or a device, which must not be replaced.
            with packed.path.open("rb") as source, output.open("wb") as target:
                shutil.copyfileobj(source, target)
            return
        try:
            shutil.copyfile(packed.path, partial)
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        reason = str(error.strerror).lower()
        raise InvalidInput(
            f"cannot write {names.printable(str(output))}: {reason}; choose another place with -o"
        ) from None
