"""The archive's framing, and which versions go together."""

import hashlib
import io

import pytest

from charmwire.client import compatibility
from charmwire.errors import InvalidInput, Refused
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart
from charmwire_host import backup_file

PARTS = [
    BackupPart(manifest=BackupManifest(name="prod", secrets_key=b"the key")),
    BackupPart(entries={"entries": [{"key": "a", "value": b"1"}]}),
    BackupPart(entries={"entries": [{"key": "b", "value": b"2"}]}),
    BackupPart(end={"entries": 2}),
]


def written(parts=PARTS, passphrase=""):
    backup_file.write(file := io.BytesIO(), parts, passphrase)
    return file.getvalue()


def read(content, passphrase=""):
    reader = backup_file.Reader(io.BytesIO(content))
    reader.unlock(lambda: passphrase)
    return list(reader.parts())


def test_every_cut_and_every_changed_byte_is_refused():
    content = written()
    assert read(content) == PARTS
    for place in range(1, len(content)):
        with pytest.raises(InvalidInput, match="truncated"):
            read(content[:place])
        with pytest.raises(InvalidInput):
            read(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])


REFUSED = {
    "empty": (b"", "not a charmwire backup"),
    "another kind of file": (b"PK\3\4" * 20, "not a charmwire backup"),
    "a newer format": (written().replace(b"\n\0\1", b"\n\0\2", 1), "format 2.*newer charmwire"),
    "more after the end": (written() + b"\n", "damaged"),
    "no manifest": (written(PARTS[1:]), "damaged"),
    "no end": (written(PARTS[:-1]), "damaged"),
    "entries missing": (written([*PARTS[:2], PARTS[3]]), "damaged"),
}


@pytest.mark.parametrize(("content", "reason"), REFUSED.values(), ids=REFUSED.keys())
def test_what_is_refused(content, reason):
    with pytest.raises(InvalidInput, match=reason):
        read(content)


def test_a_passphrase_shows_a_change_even_with_a_new_checksum():
    content = written(passphrase="caf\u00e9")
    assert read(content, "cafe\u0301") == PARTS
    body = bytearray(content[:-32])
    body[-10] ^= 1
    with pytest.raises(InvalidInput, match="passphrase is wrong, or the file has been altered"):
        read(bytes(body) + hashlib.sha256(body).digest(), "caf\u00e9")


UPGRADES = {
    ("1.4.2", "1.4.2"): None,
    ("1.4.2", "1.5.0rc1"): None,
    ("0.9.0", "0.10.3"): None,
    ("1.9.0", "2.0.1"): None,
    ("1.4.2", "1.4.1"): "downgrade",
    ("1.4.2", "1.6.0"): "install charmwire 1.5 ",
    ("1.9.0", "2.1.0"): "install charmwire 2.0 ",
}


@pytest.mark.parametrize(("versions", "refusal"), UPGRADES.items())
def test_which_upgrades_are_supported(versions, refusal):
    if refusal is None:
        compatibility.check_upgrade(*versions)
        compatibility.check_client(*versions)
        compatibility.check_client(*reversed(versions))
    else:
        with pytest.raises(Refused, match=refusal):
            compatibility.check_upgrade(*versions)


@pytest.mark.parametrize(("client", "refusal"), [("1.2.9", "too old"), ("1.6.0", "too new"), ("nonsense", "too old")])
def test_which_clients_are_refused(client, refusal):
    with pytest.raises(Refused, match=f"{refusal}.*install charmwire 1.4"):
        compatibility.check_client(client, "1.4.2")
