"""Commands for relations across models: making, finding, consuming and removing offers, and suspending relations."""

import collections
from collections.abc import Sequence

import click

from charmwire import names, offer_urls
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Unavailable
from charmwire.v1.offers_pb2 import ConsumeRequest, FindOffersRequest, OfferDetails, OfferRequest, SuspendRequest
from charmwire.v1.offers_pb2_grpc import OffersStub
from charmwire.v1.operator_pb2 import ModelRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire_cli import completion, invocation, options, terminal
from charmwire_cli.output import Output, pass_output
from charmwire_cli.render import offer_views
from charmwire_cli.session import Session, open_session, pass_session

_controller_option = click.option("-c", "--controller", default="", hidden=True)
_interface_option = click.option("--interface", default="", help="Only offers with an endpoint of this interface.")
_relations_argument = click.argument(
    "relations", metavar="ID...", nargs=-1, required=True, type=options.ID, shell_complete=completion.offered_relations
)


@click.command(epilog=options.examples("ctl offer database:db", "ctl offer prod.database:db,metrics shared-db"))
@click.argument("endpoints", metavar="[MODEL.]APP:ENDPOINT[,...]", shell_complete=completion.endpoints)
@click.argument("name", default="", metavar="[NAME]")
@_controller_option
@pass_session
def offer(session: Session, endpoints: str, name: str, controller: str) -> None:
    """Let other models relate to some of an application's endpoints.

    NAME defaults to the application's. Offering it again replaces its endpoints, unless that would drop one in use.
    `ctl grant USER consume URL` lets a user relate to it.
    """
    path, _, listed = endpoints.rpartition(":")
    model, dot, application = path.rpartition(".")
    if not (path and (chosen := options.split_commas([listed]))) or "." in listed:
        raise click.UsageError(f"name the endpoints to offer, as in {names.printable(endpoints.rstrip(':,'))}:ENDPOINT")
    session.check_controller(controller)
    if dot:
        if invocation.current().model is not None and session.resolve(model) != session.model:
            raise click.UsageError(f"-m and {names.quote(path)} name different models; give one")
        invocation.current().model = model
    request = OfferRequest(
        model=session.resolve(model) if dot else session.model, application=application, endpoints=chosen, name=name
    )
    reply = session.stub(OffersStub).Add(request)
    offered = ", ".join(each.name for each in reply.offer.endpoints)
    terminal.note(f'Application "{application}" endpoints [{offered}] available at "{reply.offer.url}"', *reply.notes)


@click.command(epilog=options.examples("ctl offers", "ctl offers --format summary", "ctl offers --connected-user ann"))
@click.argument("name", default="", metavar="[NAME]", shell_complete=completion.offers)
@click.option("--application", default="", help="Only this application's offers.")
@_interface_option
@click.option("--connected-user", default="", metavar="USER", help="Only offers that this user has related to.")
@click.option("--allowed-consumer", default="", metavar="USER", help="Only offers that this user may consume.")
@click.option("--active-only", is_flag=True, help="Only offers with a relation that is joined.")
@pass_output("tabular", "summary")
@pass_session
def offers(
    session: Session,
    name: str,
    application: str,
    interface: str,
    connected_user: str,
    allowed_consumer: str,
    active_only: bool,
    output: Output,
) -> None:
    """List the model's offers and, for their admins, who is connected to each."""
    owner, _, model = session.model.rpartition("/")
    request = FindOffersRequest(
        model=model,
        owner=owner,
        name=name,
        application=application,
        interface=interface,
        connected_user=connected_user,
        allowed_consumer=allowed_consumer,
        active_only=active_only,
    )
    found, store = session.stub(OffersStub).Find(request).offers, session.home.controller_name()
    if not found:
        # A search finds nothing in a mistyped model, which must not read as a model without offers.
        shown = session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model.name
        if not output.structured:
            is_filtered = request != FindOffersRequest(model=model, owner=owner)
            terminal.note(f"Model {names.quote(shown)} has no {'such ' if is_filtered else ''}offers.")
            return
    table = offer_views.summary if output.format == "summary" else offer_views.connections
    output.show(offer_views.own_documents(found, store), lambda: table(found, store))


@click.command(
    epilog=options.examples("ctl find-offers", "ctl find-offers --interface pgsql", "ctl find-offers admin/prod")
)
@click.argument("partial", default="", metavar="[[OWNER/]MODEL[.OFFER]]", shell_complete=completion.offer_urls)
@click.option("--url", default="", help="The same as the argument.")
@click.option("--offer", "name_part", default="", metavar="TEXT", help="Only offers whose name contains this.")
@_interface_option
@_controller_option
@pass_output("tabular")
def find_offers(partial: str, url: str, name_part: str, interface: str, controller: str, output: Output) -> None:
    """Search every model for the offers that you may read."""
    if partial and url:
        raise click.UsageError("give the URL once, as the argument or with --url")
    wanted = _without_endpoint(offer_urls.parse_partial(partial or url))
    session = open_session()
    session.check_controller(controller)
    if not (found := _find(session, wanted, name_part=name_part, interface=interface)):
        raise NotFound("no matching application offers found")
    store = session.home.controller_name()
    output.show(offer_views.found_documents(found, store), lambda: offer_views.found(found, store))


@click.command(epilog=options.examples("ctl show-offer prod.database", "ctl show-offer database --format yaml"))
@click.argument("url", metavar="URL|NAME", shell_complete=completion.offers_or_urls)
@_controller_option
@pass_output("tabular")
@pass_session
def show_offer(session: Session, url: str, controller: str, output: Output) -> None:
    """Show an offer, with its description and who may use it. A bare NAME is an offer of the current model."""
    wanted = _offer_named(session, url)
    session.check_controller(controller)
    if not (found := _find(session, wanted)):
        raise NotFound(f"application offer {names.quote(url)} not found; `ctl find-offers` lists those you may read")
    store = session.home.controller_name()
    output.show(offer_views.found_documents(found, store, described=True), lambda: offer_views.described(found, store))


@click.command(epilog=options.examples("ctl remove-offer database", "ctl remove-offer prod.database --force -y"))
@click.argument("urls", metavar="URL|NAME...", nargs=-1, required=True, shell_complete=completion.offers_or_urls)
@click.option("--force", is_flag=True, help="Also remove the offers' relations.")
@click.option("--dry-run", is_flag=True, help="List what would go, and change nothing.")
@options.no_prompt_option
@_controller_option
@pass_session
def remove_offer(
    session: Session, urls: tuple[str, ...], force: bool, dry_run: bool, no_prompt: bool, controller: str
) -> None:
    """Remove offers. Their applications stay, and the models that consumed them show them as terminated.

    An offer that has relations needs --force, which asks first.
    """
    by_model = collections.defaultdict(list)
    for url in [_offer_named(session, each) for each in urls]:
        url.require_controller(session.home.controller_name())
        by_model[session.resolve(f"{url.owner}/{url.model}".removeprefix("/"))].append(url.offer)
    session.check_controller(controller)

    def remove(dry_run: bool) -> list[str]:
        notes: list[str] = []
        for model, named in by_model.items():
            if model != session.model:
                invocation.current().model = model  # So that the commands in an error's advice name it.
            request = RemoveRequest(model=model, names=named, force=force, dry_run=dry_run)
            notes += session.stub(OffersStub).Remove(request).notes
        return notes

    if not dry_run and force and not no_prompt:
        terminal.confirm(f"remove {terminal.count(len(urls), 'offer')} by force", remove(dry_run=True))
    elif not dry_run and len(by_model) > 1:
        remove(dry_run=True)  # One model's refusal must come before another's offers have gone.
    options.report_removal(remove(dry_run), dry_run)


@click.command(epilog=options.examples("ctl consume prod.database", "ctl consume admin/prod.database shared-db"))
@click.argument("url", metavar="[OWNER/]MODEL.OFFER", shell_complete=completion.offer_urls)
@click.argument("alias", default="", metavar="[ALIAS]")
@pass_session
def consume(session: Session, url: str, alias: str) -> None:
    """Add another model's offer to this one, as a SAAS application that `ctl integrate` takes like any other.

    ALIAS defaults to the offer's name.
    """
    _without_endpoint(offer_urls.parse(url))
    request = ConsumeRequest(model=session.model, url=url, alias=alias, controller=session.home.controller_name())
    reply = session.stub(OffersStub).Consume(request)
    terminal.note(f"Added {reply.application.url} as {reply.application.name}", *reply.notes)


@click.command(epilog=options.examples("ctl remove-saas database", "ctl remove-saas database --force"))
@click.argument("applications", metavar="NAME...", nargs=-1, required=True, shell_complete=completion.saas)
@options.removal_options
@pass_session
def remove_saas(session: Session, applications: tuple[str, ...], force: bool, dry_run: bool) -> None:
    """Remove consumed offers from this model, with their relations. The offers stay."""
    notes: list[str] = []
    failures = []
    for name in applications:
        try:
            request = RemoveRequest(model=session.model, names=[name], force=force, dry_run=dry_run)
            notes += session.stub(OffersStub).RemoveSaas(request).notes
        except Unavailable:
            raise
        except CharmwireError as error:
            failures.append(f"removing SAAS application {names.printable(name)} failed: {error}")
    options.report_removal(notes, dry_run)
    if failures:
        raise CharmwireError("\n".join(failures))


@click.command(epilog=options.examples("ctl suspend-relation 4", "ctl suspend-relation 4 5 --message 'over quota'"))
@_relations_argument
@click.option("--message", default="", help="The reason, for the status of both models.")
@pass_session
def suspend_relation(session: Session, relations: tuple[int, ...], message: str) -> None:
    """Break relations to this model's offers until they are resumed. `ctl offers` lists their ids.

    Both sides run relation-departed and relation-broken, and the secrets that were shared cannot be read.
    """
    request = SuspendRequest(model=session.model, relations=relations, suspended=True, message=message)
    terminal.note(*session.stub(OffersStub).Suspend(request).notes)


@click.command(epilog=options.examples("ctl resume-relation 4"))
@_relations_argument
@pass_session
def resume_relation(session: Session, relations: tuple[int, ...]) -> None:
    """Let the units enter suspended relations again."""
    terminal.note(*session.stub(OffersStub).Suspend(SuspendRequest(model=session.model, relations=relations)).notes)


def _offer_named(session: Session, text: str) -> offer_urls.OfferUrl:
    if names.is_valid("application", text):
        owner, _, model = session.model.rpartition("/")
        return offer_urls.OfferUrl(owner=owner, model=model, offer=text)
    return _without_endpoint(offer_urls.parse(text))


def _without_endpoint(url: offer_urls.OfferUrl) -> offer_urls.OfferUrl:
    if url.endpoint:
        raise InvalidInput(
            f"offer URL {names.quote(str(url))} should not include an endpoint; leave out :{url.endpoint}"
        )
    return url


def _find(
    session: Session, url: offer_urls.OfferUrl, name_part: str = "", interface: str = ""
) -> Sequence[OfferDetails]:
    url.require_controller(session.home.controller_name())
    request = FindOffersRequest(
        model=url.model, owner=url.owner, name=url.offer, name_part=name_part, interface=interface
    )
    return list(session.stub(OffersStub).Find(request).offers)
