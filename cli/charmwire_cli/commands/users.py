"""Letting colleagues in and out: add-user, register, unregister, replace-key, remove-user, users and show-user."""

import contextlib
import sys
from typing import Any

import click

from charmwire import names
from charmwire.client import private_files
from charmwire.client.home import DEFAULT_MODEL, MODEL_OWNER
from charmwire.errors import AlreadyExists, CharmwireError, InvalidInput, Refused
from charmwire.v1.enrolment_pb2 import (
    AddUserReply,
    AddUserRequest,
    ListUsersReply,
    ListUsersRequest,
    RemoveUserRequest,
    ResetKeyRequest,
)
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire.v1.operator_pb2 import ListModelsRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.records_pb2 import Identity
from charmwire_cli import options, terminal
from charmwire_cli.admin import lifecycle
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.render.access_views import controller_access, level_name
from charmwire_cli.session import Session, open_session
from charmwire_host import files
from charmwire_host.home import Home


@click.command(epilog=options.examples("ctl add-user maria", "ctl add-user dashboard --read-only --expires 1h"))
@click.argument("name")
@click.option("--read-only", is_flag=True, help="May look at every model, but not change it or reveal a secret.")
@click.option("--expires", type=options.DURATION, default="24h", show_default=True, help="How long the token is good.")
def add_user(name: str, read_only: bool, expires: float) -> None:
    """Add a user, and print the command with which they register on their own computer.

    They can do nothing until `ctl grant` gives them access. The token works once. Until it has been used, adding the
    user again replaces it.
    """
    request = AddUserRequest(name=name, read_only=read_only, lifetime=_lifetime(expires))
    _show_token(f"Added user {names.quote(name)}", open_session().stub(UsersStub).Add(request))
    if not read_only:
        terminal.note(f"Give them access with `ctl grant {name} LEVEL MODEL`, or `ctl grant {name} superuser`")


def _lifetime(expires: float) -> float:
    if not expires:
        raise InvalidInput("cannot make a token that never expires; give --expires a time such as 1h")
    return expires


def _show_token(done: str, reply: AddUserReply) -> None:
    from charmwire.client import enrolment

    terminal.note(f"{done}. Send them this command; it works once, until {timestamp(reply.expires)}:")
    click.echo(f"ctl register {reply.token}")
    if all(address.startswith("127.") for address in enrolment.decode(reply.token).addresses):
        terminal.warn("the controller listens only on loopback, so the token works only on its own host")


@click.command(epilog=options.examples("ctl register cw1-...", "ctl register -"))
@click.argument("token")
def register(token: str) -> None:
    """Use a controller that runs elsewhere, with the token from `ctl add-user`; "-" reads it from stdin.

    Your private key is made here, in $CHARMWIRE_HOME, and is sent nowhere.
    """
    from charmwire.client import enrolment

    ticket = enrolment.decode(sys.stdin.read().strip().removeprefix("ctl register") if token == "-" else token)
    if ticket.kind == Identity.MACHINE:
        raise InvalidInput("cannot register with a machine's token; `ctl add-user` makes one for a person")
    home = Home()
    with lifecycle.lock_home(home, create=True):
        _require_vacant(home)
        private_files.write_private(private_files.make_private_directory(home.client.path) / home.registration.name, "")
        try:
            credentials, reply = enrolment.enrol(ticket, home.client.path)
        except Refused:  # After any other failure the token may be spent on our key, so that stays.
            files.remove_tree(home.client.path)
            raise
        home.set_controller_name(reply.controller_name)
        home.set_current_model(DEFAULT_MODEL)
        home.client.create(credentials, reply.addresses)
    access = "read-only user" if reply.identity.kind == Identity.READER else "user"
    terminal.note(f'Registered with controller "{reply.controller_name}" as {access} "{reply.identity.name}"')
    with contextlib.suppress(CharmwireError):
        _choose_model(open_session())


def _choose_model(session: Session) -> None:
    """A user may well have no access to the default model."""
    listed = session.stub(ModelsStub).List(ListModelsRequest()).models
    if (found := sorted(each.model.name for each in listed)) and DEFAULT_MODEL not in found:
        session.home.set_current_model(found[0])
        terminal.note(f"The current model is {names.quote(found[0])}")


def _require_vacant(home: Home) -> None:
    elsewhere = "set CHARMWIRE_HOME to another folder"
    if home.registration.exists():
        if home.client.exists():
            raise AlreadyExists(
                f"cannot register: {home.path} is registered already; run `ctl unregister`, or {elsewhere}"
            )
    elif home.marker.exists() or home.client.path.exists():
        raise AlreadyExists(f"cannot register: {home.path} has a controller of its own; {elsewhere}")


@click.command(epilog=options.examples("ctl unregister --no-prompt"))
@click.argument("name", default="")
@options.no_prompt_option
def unregister(name: str, no_prompt: bool) -> None:
    """Forget the controller that `ctl register` set up here. The controller itself is not told."""
    session = open_session()
    home = session.home
    if not home.registration.exists():
        home.require_controller()
        raise Refused(f"cannot unregister: {home.path} is the controller's own home; see `ctl destroy-controller`")
    session.check_controller(name)
    if not no_prompt:
        terminal.confirm("unregister", ["your key for this controller, so that coming back takes a new token"])
    files.remove_tree(home.client.path)
    terminal.note("Unregistered")


@click.command(epilog=options.examples("ctl replace-key", "ctl replace-key maria --no-prompt"))
@click.argument("name", default="", metavar="[USER]")
@click.option("--expires", type=options.DURATION, help="How long another user's token is good. Default: 24h.")
@options.no_prompt_option
def replace_key(name: str, expires: float | None, no_prompt: bool) -> None:
    """Replace your key or, as a superuser, another user's. The old one stops working, and their access stays.

    Another user is shut out until they register with the token that this prints. In the controller's own home it
    needs no working key, since the CA's is there.
    """
    from charmwire.client import enrolment, tls
    from charmwire_host import ca

    session = open_session()
    home = session.home
    home.require_controller()
    has_authority = not home.registration.exists() and home.controller().exists()
    if name and name != (MODEL_OWNER if has_authority else session.user.name):
        request = ResetKeyRequest(name=name, lifetime=0 if expires is None else _lifetime(expires))
        if not no_prompt:
            terminal.confirm(f"end the key of {names.quote(name)}, who must then register again")
        _show_token(f"Ended the key of {names.quote(name)}", session.stub(UsersStub).ResetKey(request))
        return
    if expires is not None:
        raise click.UsageError("--expires is for another user's token; your own key is replaced at once")
    authority = tls.Credentials.load(home.controller().authority) if has_authority else None
    enrolment.replace_key(home.client, authority and ca.issue(authority, tls.HOME_OWNER, days=1))
    terminal.note("Replaced your key; the old one no longer works")


@click.command(epilog=options.examples("ctl remove-user maria --no-prompt"))
@click.argument("name")
@options.no_prompt_option
def remove_user(name: str, no_prompt: bool) -> None:
    """Shut a user out at once: their certificate, their token and their running commands all stop working."""
    stub = open_session().stub(UsersStub)
    if not no_prompt:
        terminal.confirm(f"remove user {names.quote(name)}")
    notes = stub.Remove(RemoveUserRequest(name=name)).notes
    terminal.note(*(notes or [f"Removed user {names.quote(name)}"]))


@click.command(epilog=options.examples("ctl users", "ctl users --format json"))
@pass_output("tabular")
def users(output: Output) -> None:
    """List the users, or only yourself if you are not to see others. A star marks you."""
    listed = open_session().stub(UsersStub).List(ListUsersRequest()).users
    documents = [_document(user) for user in listed]
    rows = (
        [
            each["user-name"] + ("*" if user.is_caller else ""),
            each["access"],
            each["status"],
            each.get("token-expires", ""),
            names.listing((f"{name}={level}" for name, level in _grants(each).items()), 4),
        ]
        for user, each in zip(listed, documents, strict=True)
    )
    output.show(documents, lambda: terminal.table(["Name", "Access", "Status", "Token expires", "Granted"], rows))


@click.command(epilog=options.examples("ctl show-user", "ctl show-user maria --format json"))
@click.argument("name", default="", metavar="[USER]")
@pass_output("yaml")
def show_user(name: str, output: Output) -> None:
    """Show a user's access to the controller, to models and to offers; by default, your own."""
    listed = open_session().stub(UsersStub).List(ListUsersRequest()).users
    for user in listed:
        if user.name == name or (user.is_caller and not name):
            output.show(_document(user))
            return
    raise names.not_found("user", name, (user.name for user in listed))


def _grants(document: dict[str, Any]) -> dict[str, str]:
    return {**document.get("models", {}), **document.get("offers", {})}


def _document(user: ListUsersReply.User) -> dict[str, Any]:
    return without_empty(
        {
            "user-name": user.name,
            "access": controller_access(user),
            "status": "registered" if user.registered else "invited" if user.token_expires else "expired",
            "token-expires": timestamp(user.token_expires) if user.token_expires else "",
            "models": {name: level_name(level) for name, level in sorted(user.models.items())},
            "offers": {url: level_name(level) for url, level in sorted(user.offers.items())},
        }
    )
