"""The controller and the model that a command works on."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from charmwire_cli import completion

if TYPE_CHECKING:
    from charmwire.connection import Connection
    from charmwire.home import Home

F = TypeVar("F", bound=Callable[..., Any])
Stub = TypeVar("Stub")


class Session:
    """Nothing is read or connected until a command asks for it."""

    def __init__(self, model: str | None = None) -> None:
        self._model = model

    @functools.cached_property
    def home(self) -> "Home":
        from charmwire.home import Home

        return Home.from_environment()

    @functools.cached_property
    def connection(self) -> "Connection":
        from charmwire.connection import Connection

        return Connection(self.home)

    @functools.cached_property
    def model(self) -> str:
        """A name or a UUID, for a request's `model`."""
        from charmwire.model_choice import choose_model

        return choose_model(self.home, self._model)

    def stub(self, service: Callable[[Any], Stub]) -> Stub:
        """A generated stub whose calls raise `charmwire.errors`. Unary calls are retried until their `timeout`."""
        return self.connection.stub(service)

    def close(self) -> None:
        if "connection" in self.__dict__:
            self.connection.close()


def open_session(model: str | None = None) -> Session:
    """A session that ends with the running command."""
    session = Session(model)
    click.get_current_context().call_on_close(session.close)
    return session


def pass_session(function: F) -> F:
    """Add `-m/--model`, and pass the command a Session as its first argument."""

    @click.option(
        "-m",
        "--model",
        metavar="MODEL",
        help="[CONTROLLER:][USER/]NAME or a UUID. Default: $CHARMWIRE_MODEL, $JUJU_MODEL, then the current model.",
        shell_complete=completion.models,
    )
    @functools.wraps(function)
    def wrapper(*args: Any, model: str | None, **kwargs: Any) -> Any:
        return function(open_session(model), *args, **kwargs)

    return cast(F, wrapper)
