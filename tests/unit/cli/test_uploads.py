"""What is too large to upload is refused unread."""

import hashlib

import pytest

from charmwire.errors import TooLarge
from charmwire.limits import MAX_ARCHIVE_BYTES
from charmwire_cli.charms.packing import packer
from charmwire_cli.charms.uploads import Uploads


@pytest.mark.parametrize(
    "use",
    [lambda path: Uploads(None).add_resource("data", path), lambda path: packer.prepare(path, print)],
    ids=["resource", "charm"],
)
def test_an_oversized_file_is_not_hashed(tmp_path, monkeypatch, use):
    monkeypatch.delattr(hashlib, "file_digest")
    with (path := tmp_path / "huge.charm").open("wb") as file:
        file.truncate(MAX_ARCHIVE_BYTES + 1)
    with pytest.raises(TooLarge, match="may have 256 MiB"):
        use(path)
