"""The controller and the model that a command works on."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from charmwire import names
from charmwire.errors import CharmwireError
from charmwire_cli import advice, invocation, terminal

if TYPE_CHECKING:
    from charmwire.client.connection import Connection
    from charmwire.client.home import ClientHome
    from charmwire.v1.enrolment_pb2 import ListUsersReply
    from charmwire_host.home import Home

F = TypeVar("F", bound=Callable[..., Any])
Stub = TypeVar("Stub")
Completer = Callable[[click.Context, click.Parameter, str], list[str]]

# A person is waiting at the prompt, so a controller that is down means no names rather than a retry.
COMPLETION_TIMEOUT = 1.0
# A charm may call an option anything, and bash inserts it unquoted. We offer only what every shell takes as one plain
# word, and ctl as no flag or assignment.
_PLAIN_WORD = r"\w[\w./:@+-]*"


class Session:
    """Nothing is read or connected until a command asks for it."""

    def __init__(self, model: str | None = None) -> None:
        self._model = model

    @functools.cached_property
    def home(self) -> "Home":
        from charmwire_host.home import Home

        return Home()

    @functools.cached_property
    def client_home(self) -> "ClientHome":
        """All that most commands need of the home. The rest is slow to import, and waits until there is an outage."""
        from charmwire.client.home import ClientHome

        session = self

        class Explained(ClientHome):
            def explain_outage(self) -> None:
                session.home.explain_outage()

        return Explained()

    @functools.cached_property
    def connection(self) -> "Connection":
        from charmwire.client.connection import Connection

        if os.path.exists(self.client_home.client.next_key):
            from charmwire.client import enrolment

            enrolment.resume_replacement(self.client_home.client)
        if self.client_home.registration.exists():  # In its own home, the controller renews the certificate.
            from charmwire.client import enrolment

            enrolment.renew_if_old(self.client_home.client)
        return advice.attach(Connection.open(self.client_home))

    @functools.cached_property
    def model(self) -> str:
        """[OWNER/]NAME or a UUID, for a request's `model`."""
        return self.resolve(self._model)

    @functools.cached_property
    def user(self) -> "ListUsersReply.User":
        """Whom the controller takes us for."""
        from charmwire.v1.enrolment_pb2 import ListUsersRequest
        from charmwire.v1.enrolment_pb2_grpc import UsersStub

        reply: ListUsersReply = self.stub(UsersStub).List(ListUsersRequest())
        return next(user for user in reply.users if user.is_caller)

    def resolve(self, given: str | None) -> str:
        """The model that `[CONTROLLER:][USER/]NAME` stands for."""
        from charmwire.client.home import model_reference, resolve_model

        wanted = model_reference(given)
        self.check_controller(wanted.controller)
        return resolve_model(self.client_home, wanted._replace(controller=""))

    def check_controller(self, name: str) -> None:
        from charmwire.client.home import check_controller_name

        if not invocation.as_juju():
            check_controller_name(self.client_home, name)
        elif name and name != self.client_home.controller_name():
            # Test suites name the controller that their own CI bootstraps.
            terminal.warn(f"there is no controller {names.quote(name)}; using {self.client_home.controller_name()}")

    def stub(self, service: Callable[[Any], Stub]) -> Stub:
        """A generated stub whose calls raise `charmwire.errors`. Unary calls are retried until their `timeout`."""
        return service(self.connection)

    def close(self) -> None:
        if "connection" in self.__dict__:
            self.connection.close()


def open_session(model: str | None = None) -> Session:
    """A session that ends with the running command."""
    session = Session(model)
    click.get_current_context().call_on_close(session.close)
    return session


def completer(find: Callable[[Session, click.Context], Iterable[str]]) -> Completer:
    """An argument's `shell_complete`, which offers the names that `find` gets from a session of its own."""

    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        session = Session(ctx.params.get("model"))
        try:
            found = {name for name in find(session, ctx) if name.startswith(incomplete)}
            return sorted(filter(re.compile(_PLAIN_WORD).fullmatch, found), key=names.natural)
        except (CharmwireError, OSError):
            return []
        finally:
            session.close()

    return complete


def _models(session: Session, ctx: click.Context) -> Iterable[str]:
    from charmwire.v1.operator_pb2 import ListModelsRequest
    from charmwire.v1.operator_pb2_grpc import ModelsStub

    return [
        each.model.name
        for each in session.stub(ModelsStub).List(ListModelsRequest(), timeout=COMPLETION_TIMEOUT).models
    ]


complete_models = completer(_models)


def pass_session(function: F) -> F:
    """Add `-m/--model`, and pass the command a Session as its first argument."""

    @click.option(
        "-m",
        "--model",
        metavar="MODEL",
        help="[CONTROLLER:][USER/]NAME or a UUID. Default: $CHARMWIRE_MODEL, $JUJU_MODEL, then the current model.",
        shell_complete=complete_models,
    )
    @functools.wraps(function)
    def wrapper(*args: Any, model: str | None, **kwargs: Any) -> Any:
        invocation.current().model = model
        return function(open_session(model), *args, **kwargs)

    return cast(F, wrapper)
