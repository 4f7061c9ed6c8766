"""A directory with all that it takes to call the controllers: credentials and addresses."""

import time
from collections.abc import Sequence
from pathlib import Path

from charmwire.client import private_files
from charmwire.client.tls import Credentials


class AccessDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._addresses = path / "controllers"

    def create(self, credentials: Credentials, addresses: Sequence[str]) -> None:
        credentials.save(self.path)
        self.set_addresses(addresses)

    def exists(self) -> bool:
        return self._addresses.exists()

    def credentials(self) -> Credentials:
        return Credentials.load(self.path)

    def certificate_age(self) -> float:
        """In seconds. It is the file's, because reading the dates in it would cost the import of a large library."""
        return abs(time.time() - Credentials.paths(self.path)[1].stat().st_mtime)

    def renew(self, authority: bytes, certificate: bytes) -> None:
        """Both keys stay, so either file works with the old or the new other, and a crash breaks nothing."""
        ca_file, certificate_file, _ = Credentials.paths(self.path)
        private_files.write_private(ca_file, authority)
        private_files.write_private(certificate_file, certificate)

    def addresses(self) -> list[str]:
        """Each as host:port. Read them again before every reconnection: a controller that lost its port moves."""
        try:
            return self._addresses.read_text().split()
        except FileNotFoundError:
            return []

    def set_addresses(self, addresses: Sequence[str]) -> None:
        if list(addresses) != self.addresses():
            private_files.write_private(self._addresses, "".join(f"{address}\n" for address in addresses))
