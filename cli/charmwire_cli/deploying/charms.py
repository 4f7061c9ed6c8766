"""What deploy, refresh and apply share: finding a charm, packing it, and the flags that go with it."""

from pathlib import Path

import click

from charmwire import names
from charmwire.charm import directives
from charmwire.v1.charm_pb2 import Charm
from charmwire_cli import options, packing, terminal
from charmwire_cli.deploying.uploads import Uploads
from charmwire_host import system

config_option = click.option("--config", multiple=True, metavar="KEY=VALUE|FILE", help="Set options.")
resource_option = click.option("--resource", multiple=True, metavar="NAME=FILE", help="Attach a file as a resource.")
storage_option = click.option("--storage", multiple=True, metavar="NAME=[COUNT][,SIZE]", help="Storage for each unit.")
channel_option = click.option("--channel", default="", help="A label that status shows.")
revision_option = click.option("--revision", type=options.COUNT, metavar="N", help="A label that status shows.")
series_option = click.option("--series", default="", hidden=True)
bind_option = options.ineffective("--bind", why="a machine has one address and there are no spaces", takes_value=True)


def stage(path: Path, uploads: Uploads, *, check_base: bool = True) -> tuple[str, Charm]:
    """Pack the charm if it needs it, and return its digest and what it declares."""
    packed = packing.prepare(path, terminal.note)
    for warning in packed.warnings:
        terminal.warn(warning)
    if check_base and (mismatch := base_mismatch(packed.charm, system.base())):
        terminal.warn(mismatch)
    return uploads.add_charm(packed.path, packed.digest), packed.charm


def base_mismatch(charm: Charm, machine_base: str) -> str | None:
    if not charm.bases or machine_base in charm.bases:
        return None
    return f"charm {charm.name} is made for {names.listing(charm.bases)}, but machines here run {machine_base}"


def base_label(base: str, series: str) -> str:
    if base and series:
        raise click.UsageError("give --base or --series, not both")
    return directives.parse_base(base) if base else directives.base_of_series(series) if series else ""
