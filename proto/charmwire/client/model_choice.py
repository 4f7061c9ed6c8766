"""Which model a command or a program means."""

import os
from typing import NamedTuple

from charmwire import names
from charmwire.client.home import DEFAULT_MODEL, ClientHome
from charmwire.errors import InvalidInput, NotFound

# In order of precedence.
VARIABLES = ("CHARMWIRE_MODEL", "JUJU_MODEL")
OWNER = "admin"


class ModelReference(NamedTuple):
    controller: str
    owner: str
    # A name or a UUID.
    model: str


def parse(text: str) -> ModelReference:
    """Read `[controller:][user/]model`. "controller:" alone leaves the model empty."""
    controller, _, rest = text.rpartition(":")
    owner, _, model = rest.rpartition("/")
    if model or owner or not controller:
        if not model:
            raise InvalidInput(f"invalid model {names.quote(text)}: write it as [CONTROLLER:][USER/]NAME")
        names.check("model", model)
    return ModelReference(controller, owner, model)


def overriding_variable() -> str | None:
    return next((name for name in VARIABLES if os.environ.get(name)), None)


def reference(given: str | None) -> ModelReference:
    """What was given, else what the environment says."""
    if given is None and (variable := overriding_variable()):
        given = os.environ[variable]
    return ModelReference("", "", "") if given is None else parse(given)


def check_controller(home: ClientHome, controller: str) -> None:
    if controller and controller != home.controller_name():
        raise NotFound(
            f"controller {names.quote(controller)} not found; this home has {names.quote(home.controller_name())}, "
            "and CHARMWIRE_HOME chooses another home"
        )


def resolve(home: ClientHome, wanted: ModelReference) -> str:
    """The name or UUID to send. A reference with no model means the one that `ctl switch` chose."""
    home.require_controller()
    check_controller(home, wanted.controller)
    if wanted.owner not in ("", OWNER):
        raise NotFound(f"model {names.quote(f'{wanted.owner}/{wanted.model}')} not found; models belong to {OWNER}")
    return wanted.model or home.current_model() or DEFAULT_MODEL
