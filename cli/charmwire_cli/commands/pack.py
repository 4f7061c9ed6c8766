"""`ctl pack`: build a charm's archive from its source."""

import os
from pathlib import Path

import click

from charmwire import names
from charmwire.charm import directives
from charmwire_cli import options
from charmwire_host import system


@click.command(epilog=options.examples("ctl pack .", "ctl pack charms/web --base ubuntu@24.04 -o web.charm"))
@click.argument("directory", metavar="DIR", default=".", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The archive to write, or a folder for it. [default: ./NAME_ARCH.charm]",
)
@click.option("--base", default="", metavar="BASE", help="Pack for machines of this base, such as ubuntu@24.04.")
@click.option("--arch", type=click.Choice(directives.ARCHITECTURES), help="With --base. [default: this host's]")
def pack(directory: Path, output: Path | None, base: str, arch: str | None) -> None:
    """Pack a charm's folder or source tree into a .charm archive, and print its path.

    Follows charmcraft.yaml, and needs neither charmcraft nor a controller. Without --base, dependencies are for this
    host's Python, if the charm accepts that. deploy, refresh and apply pack by themselves, for the charm's machine.
    """
    from charmwire_cli.charms.packing import packer, targets

    if arch and not base:
        raise click.UsageError("--arch needs --base")
    target = targets.Target(base and directives.parse_base(base), arch or "", is_open=True)
    packed = packer.pack_folder(directory, lambda _: target)
    if output is None or os.path.isdir(output):
        output = (output or Path()) / f"{packed.charm.name}_{arch or system.architecture()}.charm"
    packer.save(packed, output)
    click.echo(names.printable(str(output)))
