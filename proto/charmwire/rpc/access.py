"""A directory with all that it takes to call the controllers: credentials and addresses."""

from collections.abc import Sequence
from pathlib import Path

from charmwire.system import files
from charmwire.trust.tls import Credentials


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

    def addresses(self) -> list[str]:
        """Each as host:port. Read them again before every reconnection: a controller that lost its port moves."""
        try:
            return self._addresses.read_text().split()
        except FileNotFoundError:
            return []

    def set_addresses(self, addresses: Sequence[str]) -> None:
        if list(addresses) != self.addresses():
            files.write_private(self._addresses, "".join(f"{address}\n" for address in addresses))
