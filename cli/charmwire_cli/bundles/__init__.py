"""Bundle files: reading them with their overlays, and writing them."""

from charmwire_cli.bundles.reading import read_bundle
from charmwire_cli.bundles.writing import dump_bundle

__all__ = ["dump_bundle", "read_bundle"]
