"""Packing a built charm's folder without ctl."""

import io

from charmwire.charm import archive
from charmwire_host import charm_trees


def pack_directory(path):
    stream = io.BytesIO()
    charm_trees.write(charm_trees.with_revision(charm_trees.scan(path, charm_trees.ignore_rules(path))), stream)
    archive.inspect(stream, folder=path)
    return stream.getvalue()
