"""Live names for shell completion. Pass one as an argument's `shell_complete`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from charmwire import names
from charmwire_cli import catalog
from charmwire_cli.session import COMPLETION_TIMEOUT, Completer, Session, completer

if TYPE_CHECKING:
    from charmwire.v1.reports_pb2 import ModelStatus


def _from_status(pick: Callable[["ModelStatus"], Iterable[str]]) -> Completer:
    def find(session: Session, ctx: click.Context) -> Iterable[str]:
        from charmwire.v1.reports_pb2 import StatusRequest
        from charmwire.v1.reports_pb2_grpc import ReportsStub

        return pick(session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model), timeout=COMPLETION_TIMEOUT))

    return completer(find)


def _from_charm(field: str, argument: str) -> Completer:
    """Names that the charm declares, for the application or unit that an earlier argument gave."""

    def find(session: Session, ctx: click.Context) -> Iterable[str]:
        from charmwire.v1.operator_pb2 import ApplicationRequest
        from charmwire.v1.operator_pb2_grpc import ApplicationsStub

        given = ctx.params.get(argument) or ""
        application = names.application_of(given if isinstance(given, str) else given[0])
        request = ApplicationRequest(model=session.model, application=application)
        return list(getattr(session.stub(ApplicationsStub).Get(request, timeout=COMPLETION_TIMEOUT).charm, field))

    return completer(find)


def _applications(status: "ModelStatus") -> list[str]:
    return [application.name for application in status.applications]


def _units(status: "ModelStatus") -> list[str]:
    return [unit.name for application in status.applications for unit in application.units]


def _endpoints(status: "ModelStatus") -> list[str]:
    local = [f"{application.name}:{name}" for application in status.applications for name in application.bindings]
    return local + [f"{saas.name}:{endpoint.name}" for saas in status.saas for endpoint in saas.endpoints]


def _saas(status: "ModelStatus") -> list[str]:
    return [each.name for each in status.saas]


def _offer_urls(session: Session, ctx: click.Context) -> Iterable[str]:
    from charmwire.v1.offers_pb2 import FindOffersRequest
    from charmwire.v1.offers_pb2_grpc import OffersStub

    urls = [each.url for each in session.stub(OffersStub).Find(FindOffersRequest(), timeout=COMPLETION_TIMEOUT).offers]
    return [*urls, *(url.rpartition("/")[2] for url in urls)]


applications = _from_status(_applications)
units = _from_status(_units)
applications_or_units = _from_status(lambda status: _applications(status) + _units(status))
machines = _from_status(lambda status: [machine.name for machine in status.machines])
storage = _from_status(lambda status: [each.name for each in status.storage])
options = _from_charm("options", "application")
saas = _from_status(_saas)
offers = _from_status(lambda status: [each.name for each in status.offers])
offer_urls = completer(_offer_urls)
offered_relations = _from_status(lambda status: [str(each.id) for each in status.relations if each.offer])
_relatable = _from_status(lambda status: _applications(status) + _saas(status))
_qualified = _from_status(_endpoints)
_actions = _from_charm("actions", "arguments")


def endpoints(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return (_qualified if ":" in incomplete else _relatable)(ctx, param, incomplete)


def endpoints_or_urls(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """URLs come only once no name of this model fits, so that a controller's many offers do not bury those."""
    return endpoints(ctx, param, incomplete) or offer_urls(ctx, param, incomplete)


def offers_or_urls(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return offers(ctx, param, incomplete) or offer_urls(ctx, param, incomplete)


def units_then_actions(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return (_actions if ctx.params.get("arguments") else units)(ctx, param, incomplete)


def model_settings(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from charmwire.settings import SETTINGS

    return [name for name in SETTINGS if name.startswith(incomplete)]


def commands(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return sorted(name for name in catalog.COMMANDS if name.startswith(incomplete))
