"""This host's images for container machines."""

import asyncio
from pathlib import Path

import click

from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire_cli import options, terminal
from charmwire_cli.output import Output, pass_output, timestamp
from charmwire_host.nspawn import images


async def report(progress: str) -> None:
    terminal.note(progress[:1].upper() + progress[1:])


@click.command(
    epilog=options.examples(
        "ctl add-image", "ctl add-image debian@12 --package postgresql", "ctl add-image --from noble-root.tar.xz"
    )
)
@click.argument("base", default="")
@click.option(
    "--from",
    "tarball",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Import this tarball of a root file system, which must hold systemd.",
)
@click.option("--package", "packages", multiple=True, metavar="NAME,...", help="Install these in it too.")
def add_image(base: str, tarball: Path | None, packages: tuple[str, ...]) -> None:
    """Build the image of a base with debootstrap, or import one. It needs root, and no controller.

    BASE is by default this host's, or the tarball's own. New containers of that base get the new image, and those
    that exist keep theirs. Images are kept in $CHARMWIRE_IMAGES, by default /var/cache/charmwire/images.
    """
    base, wanted = base and directives.parse_base(base), options.split_commas(packages)
    if tarball and not tarball.exists():
        raise InvalidInput(f"cannot import {tarball}: there is no such file")
    if tarball:
        image = asyncio.run(images.unpack(tarball, base, wanted, report))
    else:
        image = asyncio.run(images.build(base or images.default_base(), wanted, report))
    terminal.note(f"The image of {image.details().base} is ready")


@click.command("images", epilog=options.examples("ctl images"))
@pass_output("tabular")
def list_images(output: Output) -> None:
    """List this host's images for container machines."""
    found = {
        base: {
            "source": details.source,
            "packages": details.packages,
            "created": timestamp(details.created),
            "machines": len(image.users()),
        }
        for base in images.bases()
        if (image := images.find(base)) and (details := image.details())
    }
    rows = [(base, each["source"], each["created"], each["machines"]) for base, each in found.items()]
    output.show(found, lambda: terminal.table(("Base", "Source", "Created", "Machines"), rows))


@click.command(epilog=options.examples("ctl remove-image debian@12"))
@click.argument("base")
def remove_image(base: str) -> None:
    """Delete a base's image, if no container lies on it."""
    if not images.remove(directives.parse_base(base)):
        terminal.note(f"There is no image of {base}; `ctl images` lists them")
