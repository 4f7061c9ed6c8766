"""The client's part of $CHARMWIRE_HOME: credentials, the controllers' addresses, and which model is meant."""

import os
from pathlib import Path

from charmwire.client import private_files
from charmwire.client.access import AccessDir
from charmwire.errors import Refused

DEFAULT_MODEL = "default"


class ClientHome:
    """What it takes to call a home's controllers, which may run on other hosts."""

    def __init__(self, path: Path | str | None = None) -> None:
        """The given home, else $CHARMWIRE_HOME, else charmwire in the XDG data folder."""
        self.path = Path(os.path.realpath(os.path.expanduser(path or _default_path())))
        self.client = AccessDir(self.path / "client")
        # Present where `ctl register` made the client, for a controller elsewhere.
        self.registration = self.client.path / "registered"
        self._current_model = self.client.path / "current-model"
        self._controller_name = self.client.path / "controller-name"

    def require_controller(self) -> None:
        try:
            found = self.client.exists()
        except OSError as error:
            raise Refused(f"cannot read {self.path}: {error.strerror}; check CHARMWIRE_HOME") from None
        if not found:
            raise Refused(f"there is no controller in {self.path}; run `ctl bootstrap`, or set CHARMWIRE_HOME")

    def controller_name(self) -> str:
        self.require_controller()
        return self._controller_name.read_text().strip()

    def set_controller_name(self, name: str) -> None:
        private_files.write_private(self._controller_name, name + "\n")

    def current_model(self) -> str | None:
        """The model that `ctl switch` chose."""
        try:
            return self._current_model.read_text().strip() or None
        except FileNotFoundError:
            return None

    def set_current_model(self, name: str | None) -> None:
        private_files.write_private(self._current_model, f"{name or ''}\n")

    def explain_outage(self) -> None:
        """Raise Unavailable if the home shows that no controller will answer. The client's part alone never does."""


def _default_path() -> str:
    data = os.environ.get("XDG_DATA_HOME", "")
    return os.environ.get("CHARMWIRE_HOME") or f"{data if os.path.isabs(data) else '~/.local/share'}/charmwire"
