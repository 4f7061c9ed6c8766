"""The flags that `deploy` and `refresh` share."""

import click

from charmwire_cli import options

config_option = click.option("--config", multiple=True, metavar="KEY=VALUE|FILE", help="Set options.")
resource_option = click.option(
    "--resource", multiple=True, metavar="NAME=FILE|REVISION", help="Attach a file, or a revision from the store."
)
storage_option = click.option("--storage", multiple=True, metavar="NAME=[COUNT][,SIZE]", help="Storage for each unit.")
channel_option = click.option(
    "--channel", default="", help="The store's channel to follow. For a local charm, a label."
)
series_option = click.option("--series", default="", hidden=True)
bind_option = options.ineffective("--bind", why="a machine has one address and there are no spaces", takes_value=True)
