"""A backup as a file. It is read and written as a stream, so its size is not bounded by memory.

    header   a line of magic, the format (2 bytes), whether it is encrypted (1) and a salt (16)
    frames   each a length (4 bytes) and a deflated BackupPart, sealed with AES-GCM if there is a passphrase
    trailer  a length of 0, and the SHA-256 of all that came before

The checksum tells damage from a wrong passphrase. Only a passphrase also shows a change that was made on purpose.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from google.protobuf.message import DecodeError

from charmwire.client.wire import MAX_MESSAGE_BYTES
from charmwire.errors import InvalidInput
from charmwire.v1.backups_pb2 import BackupPart

FORMAT = 1

_MAGIC = b"charmwire backup\n"
_HEADER = struct.Struct("!H?16s")
_LENGTH = struct.Struct("!I")
_DAMAGED = "it is damaged; use another copy"


class _Seal:
    """Encrypts frames. A frame's place is its nonce, so none can be moved, dropped, or taken from another backup."""

    def __init__(self, passphrase: str, salt: bytes, header: bytes) -> None:
        import unicodedata

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        # Keyboards differ in how they compose an accent.
        secret = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
        self._cipher = AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(secret))
        self._header = header

    def close(self, place: int, data: bytes) -> bytes:
        return self._cipher.encrypt(place.to_bytes(12), data, self._header)

    def open(self, place: int, data: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(place.to_bytes(12), data, self._header)
        except InvalidTag:
            raise InvalidInput("the passphrase is wrong, or the file has been altered") from None


def write(file: IO[bytes], parts: Iterable[BackupPart], passphrase: str = "") -> None:
    salt = os.urandom(16)
    header = _MAGIC + _HEADER.pack(FORMAT, bool(passphrase), salt)
    seal = _Seal(passphrase, salt, header) if passphrase else None
    checksum = hashlib.sha256(header)
    file.write(header)
    for place, part in enumerate(parts):
        data = zlib.compress(part.SerializeToString(), 1)
        data = seal.close(place, data) if seal else data
        checksum.update(frame := _LENGTH.pack(len(data)) + data)
        file.write(frame)
    checksum.update(_LENGTH.pack(0))
    file.write(_LENGTH.pack(0) + checksum.digest())


class Reader:
    """Reads a backup. Raises InvalidInput with a reason that can follow "cannot restore FILE:"."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        magic = file.read(len(_MAGIC))
        if not magic or not _MAGIC.startswith(magic):
            raise InvalidInput("it is not a charmwire backup; `ctl create-backup` makes one")
        self._header = magic + self._exactly(_HEADER.size)
        version, self.is_encrypted, self._salt = _HEADER.unpack_from(self._header, len(_MAGIC))
        if version > FORMAT:
            raise InvalidInput(
                f"it has format {version}, and this charmwire reads formats up to {FORMAT}; install a newer charmwire"
            )
        self._seal: _Seal | None = None

    def unlock(self, ask: Callable[[], str]) -> None:
        """Check the whole file for damage, and only then ask for its passphrase, if it has one."""
        for _ in self._frames():
            pass
        self.rewind()
        if self.is_encrypted:
            self._seal = _Seal(ask(), self._salt, self._header)

    def rewind(self) -> None:
        self._file.seek(len(self._header))

    def parts(self) -> Iterator[BackupPart]:
        """The manifest, the entries and the end. The file is known to be whole only once they have all been taken."""
        entries, part = 0, BackupPart()
        for place, frame in enumerate(self._frames()):
            has_ended = part.HasField("end")
            part = _parse(self._seal.open(place, frame) if self._seal else frame)
            if has_ended or part.HasField("manifest") != (place == 0):
                raise InvalidInput(_DAMAGED)
            entries += len(part.entries.entries)
            yield part
        if not part.HasField("end") or part.end.entries != entries:
            raise InvalidInput(_DAMAGED)

    def _frames(self) -> Iterator[bytes]:
        checksum = hashlib.sha256(self._header)
        while True:
            checksum.update(prefix := self._exactly(_LENGTH.size))
            if not (length := _LENGTH.unpack(prefix)[0]):
                break
            if length > MAX_MESSAGE_BYTES:
                raise InvalidInput(_DAMAGED)
            checksum.update(frame := self._exactly(length))
            yield frame
        if self._exactly(checksum.digest_size) != checksum.digest() or self._file.read(1):
            raise InvalidInput(_DAMAGED)

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise InvalidInput("it is truncated; copy it again, or use another backup")
        return data


def _parse(data: bytes) -> BackupPart:
    try:
        inflater = zlib.decompressobj()
        content = inflater.decompress(data, MAX_MESSAGE_BYTES)
        if inflater.eof:
            return BackupPart.FromString(content)
    except (zlib.error, DecodeError):
        pass
    raise InvalidInput(_DAMAGED)
