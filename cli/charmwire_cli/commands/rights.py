"""Giving and taking away access: grant and revoke."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from charmwire import names, offer_urls
from charmwire.v1.access_pb2 import Access
from charmwire.v1.enrolment_pb2 import ChangeAccessRequest
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire_cli import options, terminal
from charmwire_cli.session import Session, complete_models, open_session

F = TypeVar("F", bound=Callable[..., Any])

_LEVELS = ("login", "superuser", "read", "write", "consume", "admin")


def _arguments(function: F) -> F:
    for add in (
        click.option("-c", "--controller", default="", hidden=True),
        click.option("--all-models", is_flag=True, help="With read: every model, present and future."),
        click.argument("subjects", nargs=-1, metavar="[MODEL|URL]...", shell_complete=complete_models),
        click.argument("level", type=click.Choice(_LEVELS), metavar="LEVEL"),
        click.argument("user"),
    ):
        function = add(function)
    return function


@click.command(
    epilog=options.examples(
        "ctl grant maria write staging", "ctl grant maria consume admin/prod.db", "ctl grant maria superuser"
    )
)
@_arguments
def grant(**given: Any) -> None:
    """Give a user access to models, to offers or, with neither named, to the controller.

    LEVEL is read, write or admin for a model; read, consume or admin for an offer; and login or superuser for the
    controller. Each includes those before it.
    """
    session = open_session()
    terminal.note(*session.stub(UsersStub).Grant(_request(session, **given)).notes)


@click.command(epilog=options.examples("ctl revoke maria write staging", "ctl revoke maria superuser"))
@_arguments
def revoke(**given: Any) -> None:
    """Take a level of access from a user, who keeps the one below it: revoking write leaves read.

    Their open streams and shells there end. Revoking consume suspends their relations to the offer.
    """
    session = open_session()
    terminal.note(*session.stub(UsersStub).Revoke(_request(session, **given)).notes)


def _request(
    session: Session, user: str, level: str, subjects: tuple[str, ...], all_models: bool, controller: str
) -> ChangeAccessRequest:
    session.check_controller(controller)
    request = ChangeAccessRequest(user=user, level=Access.Level.Value(level.upper()), all_models=all_models)
    for subject in subjects:
        # An owner's name may have a dot too.
        if not offer_urls.is_url(subject.rpartition("/")[2]):
            request.models.append(session.resolve(subject))
            continue
        url = offer_urls.parse(subject)
        if url.endpoint:
            raise click.UsageError(f"access is to a whole offer; leave the endpoint out of {names.quote(subject)}")
        session.check_controller(url.controller)
        request.offers.append(str(offer_urls.OfferUrl(owner=url.owner, model=url.model, offer=url.offer)))
    return request
