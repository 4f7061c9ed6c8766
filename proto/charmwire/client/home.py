"""The client's part of $CHARMWIRE_HOME: credentials, the controllers' addresses, and which model is meant."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from charmwire import names
from charmwire.client import private_files
from charmwire.client.tls import Credentials
from charmwire.errors import InvalidInput, NotFound, Refused

DEFAULT_MODEL = "default"
# They choose the model, in order of precedence.
MODEL_VARIABLES = ("CHARMWIRE_MODEL", "JUJU_MODEL")
MODEL_OWNER = "admin"


class AccessDir:
    """A directory with all that it takes to call the controllers: credentials and addresses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._addresses = path / "controllers"
        # A certificate and its key, from when they are issued until they have replaced the present ones.
        self.next_key = path / "next-key.pem"

    def create(self, credentials: Credentials, addresses: Sequence[str]) -> None:
        credentials.save(self.path)
        self.set_addresses(addresses)

    def exists(self) -> bool:
        return self._addresses.exists()

    def credentials(self) -> Credentials:
        return Credentials.load(self.path)

    def certificate_age(self) -> float:
        """The age of the certificate's file, in seconds. Reading the dates in it would import a large library."""
        return abs(time.time() - Credentials.paths(self.path)[1].stat().st_mtime)

    def renew(self, authority: bytes, certificate: bytes) -> None:
        """Replace both certificates. The keys stay, so old and new work together, and a crash breaks nothing."""
        ca_file, certificate_file, _ = Credentials.paths(self.path)
        private_files.write_private(ca_file, authority)
        private_files.write_private(certificate_file, certificate)

    def addresses(self) -> list[str]:
        """The controllers' host:port. Read them before every reconnection: a controller that lost its port moves."""
        try:
            return self._addresses.read_text().split()
        except FileNotFoundError:
            return []

    def set_addresses(self, addresses: Sequence[str]) -> None:
        if list(addresses) != self.addresses():
            private_files.write_private(self._addresses, "".join(f"{address}\n" for address in addresses))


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


class ModelReference(NamedTuple):
    controller: str
    owner: str
    # A name or a UUID.
    model: str


def parse_model(text: str) -> ModelReference:
    """Read `[controller:][user/]model`. "controller:" alone leaves the model empty."""
    controller, _, rest = text.rpartition(":")
    owner, _, model = rest.rpartition("/")
    if model or owner or not controller:
        if not model:
            raise InvalidInput(f"invalid model {names.quote(text)}: write it as [CONTROLLER:][USER/]NAME")
        names.check("model", model)
    return ModelReference(controller, owner, model)


def overriding_model_variable() -> str | None:
    return next((name for name in MODEL_VARIABLES if os.environ.get(name)), None)


def model_reference(given: str | None) -> ModelReference:
    """The model that was given, else the one that the environment names."""
    if given is None and (variable := overriding_model_variable()):
        given = os.environ[variable]
    return ModelReference("", "", "") if given is None else parse_model(given)


def check_controller_name(home: ClientHome, controller: str) -> None:
    if controller and controller != home.controller_name():
        raise NotFound(
            f"controller {names.quote(controller)} not found; this home has {names.quote(home.controller_name())}, "
            "and CHARMWIRE_HOME chooses another home"
        )


def resolve_model(home: ClientHome, wanted: ModelReference) -> str:
    """The [OWNER/]NAME or UUID to send. A reference with no model means the one that `ctl switch` chose."""
    home.require_controller()
    check_controller_name(home, wanted.controller)
    # Test suites write admin/ before any model's name, so only another owner is checked.
    if wanted.owner not in ("", MODEL_OWNER):
        return f"{wanted.owner}/{wanted.model}"
    return wanted.model or home.current_model() or DEFAULT_MODEL
