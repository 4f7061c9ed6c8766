"""Packing a built charm's folder without ctl."""

import io

from charmwire.charm import archive, trees


def pack_directory(path):
    stream = io.BytesIO()
    trees.write(trees.with_revision(trees.scan(path, trees.ignore_rules(path))), stream)
    archive.inspect(stream, folder=path)
    return stream.getvalue()
