"""Letting colleagues in and out: add-user, register, unregister, remove-user and users."""

import sys
from typing import Any

import click

from charmwire import names
from charmwire.client import private_files
from charmwire.client.home import DEFAULT_MODEL
from charmwire.errors import AlreadyExists, InvalidInput, Refused
from charmwire.v1.enrolment_pb2 import AddUserRequest, ListUsersReply, ListUsersRequest, RemoveUserRequest
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire.v1.records_pb2 import Identity
from charmwire_cli import options, terminal
from charmwire_cli.admin import lifecycle
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.session import open_session
from charmwire_host import files
from charmwire_host.home import Home


@click.command(epilog=options.examples("ctl add-user maria", "ctl add-user dashboard --read-only --expires 1h"))
@click.argument("name")
@click.option("--read-only", is_flag=True, help="May look at every model, but not change it or reveal a secret.")
@click.option("--expires", type=options.DURATION, default="24h", show_default=True, help="How long the token is good.")
def add_user(name: str, read_only: bool, expires: float) -> None:
    """Add a user, and print the command with which they register on their own computer.

    The token in it works once. Until it has been used, adding the user again replaces it.
    """
    from charmwire.client import enrolment

    if not expires:
        raise InvalidInput("cannot make a token that never expires; give --expires a time such as 1h")
    reply = open_session().stub(UsersStub).Add(AddUserRequest(name=name, read_only=read_only, lifetime=expires))
    terminal.note(
        f"Added user {names.quote(name)}. Send them this command; it works once, until {timestamp(reply.expires)}:"
    )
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
    """List the users. A star marks you."""
    listed = open_session().stub(UsersStub).List(ListUsersRequest()).users
    documents = [_document(user) for user in listed]
    rows = (
        [
            each["user-name"] + ("*" if user.is_caller else ""),
            each["access"],
            each["status"],
            each.get("token-expires", ""),
        ]
        for user, each in zip(listed, documents, strict=True)
    )
    output.show(documents, lambda: terminal.table(["Name", "Access", "Status", "Token expires"], rows))


def _document(user: ListUsersReply.User) -> dict[str, Any]:
    return without_empty(
        {
            "user-name": user.name,
            "access": "read" if user.read_only else "superuser",
            "status": "registered" if user.registered else "invited" if user.token_expires else "expired",
            "token-expires": timestamp(user.token_expires) if user.token_expires else "",
        }
    )
