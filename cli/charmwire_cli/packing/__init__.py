"""From what a user names to an archive that can be deployed, without charmcraft."""

from charmwire_cli.packing.packer import PackedCharm, prepare
from charmwire_cli.packing.search import locate

__all__ = ["PackedCharm", "locate", "prepare"]
