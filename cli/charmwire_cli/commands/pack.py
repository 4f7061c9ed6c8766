"""`ctl pack`: build a charm's archive from its source."""

import os
from pathlib import Path

import click

from charmwire import names
from charmwire_cli import options
from charmwire_host import system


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
    from charmwire_cli.charms.packing import packer

    packed = packer.pack_folder(directory)
    if output is None or os.path.isdir(output):
        output = (output or Path()) / f"{packed.charm.name}_{system.architecture()}.charm"
    packer.save(packed, output)
    click.echo(names.printable(str(output)))
