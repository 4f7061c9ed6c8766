"""Offers in the shapes of Juju's `offers`, `find-offers` and `show-offer`. A "store" is a controller's name."""

import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any

from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.offers_pb2 import OfferConnection, OfferDetails
from charmwire_cli import terminal
from charmwire_cli.output import without_empty
from charmwire_cli.render import times

ENDPOINT_COLUMNS = ("Endpoint", "Interface", "Role")
_DESCRIPTION_WIDTH = 45
_DESCRIPTION_LINES = 4


def endpoints_document(endpoints: Iterable[Endpoint]) -> dict[str, Any]:
    return {each.name: {"interface": each.interface, "role": _role(each)} for each in endpoints}


def endpoint_rows(cells: Sequence[object], endpoints: Iterable[Endpoint]) -> list[Sequence[object]]:
    """A row for each endpoint, with `cells` before the first."""
    return [
        (*([""] * len(cells) if index else cells), each.name, each.interface, _role(each))
        for index, each in enumerate(endpoints)
    ]


def own_documents(offers: Iterable[OfferDetails], store: str) -> dict[str, Any]:
    return {
        offer.name: without_empty(
            {
                "application": offer.application,
                "store": store,
                "charm": offer.charm,
                "offer-url": offer.url,
                "endpoints": endpoints_document(offer.endpoints),
                "connections": list(map(_connection, offer.connections)),
                "users": _users(offer),
            }
        )
        for offer in offers
    }


def found_documents(offers: Iterable[OfferDetails], store: str, described: bool = False) -> dict[str, Any]:
    return {
        f"{store}:{offer.url}": without_empty(
            {
                "description": offer.description if described else "",
                "access": offer.access,
                "endpoints": endpoints_document(offer.endpoints),
                "users": _users(offer),
            }
        )
        for offer in offers
    }


def connections(offers: Iterable[OfferDetails], store: str) -> str:
    """A row for each relation, and for each endpoint that has none."""
    rows: list[Sequence[object]] = []
    for offer in offers:
        title = offer.name
        for endpoint in offer.endpoints:
            about = (endpoint.name, endpoint.interface, _role(endpoint))
            connected: list[Sequence[object]] = [
                (each.user, each.relation, each.status.current, *about, ",".join(each.ingress_subnets))
                for each in offer.connections
                if each.endpoint == endpoint.name
            ]
            for cells in connected or [("-", "", "", *about, "")]:
                rows.append((title, *cells))
                title = ""
    return terminal.table(("Offer", "User", "Relation id", "Status", *ENDPOINT_COLUMNS, "Ingress subnets"), rows)


def summary(offers: Iterable[OfferDetails], store: str) -> str:
    rows = []
    for offer in offers:
        active = sum(each.status.current == "joined" for each in offer.connections)
        # Only an admin is told of connections, and 0/0 would tell anyone else that there are none.
        connected = f"{active}/{len(offer.connections)}" if offer.access == "admin" else "-"
        rows += endpoint_rows(
            (offer.name, offer.application, offer.charm, connected, store, offer.url), offer.endpoints
        )
    return terminal.table(("Offer", "Application", "Charm", "Connected", "Store", "URL", *ENDPOINT_COLUMNS), rows)


def found(offers: Iterable[OfferDetails], store: str) -> str:
    rows = [
        (store, offer.url, offer.access, ", ".join(sorted(f"{each.interface}:{each.name}" for each in offer.endpoints)))
        for offer in offers
    ]
    return terminal.table(("Store", "URL", "Access", "Interfaces"), rows)


def described(offers: Iterable[OfferDetails], store: str) -> str:
    rows: list[Sequence[object]] = []
    for offer in offers:
        lines = textwrap.wrap(offer.description, _DESCRIPTION_WIDTH, max_lines=_DESCRIPTION_LINES, placeholder=" ...")
        endpoints = endpoint_rows((), offer.endpoints)
        for index in range(max(len(lines), len(endpoints))):
            rows.append(
                (
                    *(("", "", "") if index else (store, offer.url, offer.access)),
                    lines[index] if index < len(lines) else "",
                    *(endpoints[index] if index < len(endpoints) else ("", "", "")),
                )
            )
    return terminal.table(("Store", "URL", "Access", "Description", *ENDPOINT_COLUMNS), rows)


def _connection(connection: OfferConnection) -> dict[str, Any]:
    status = connection.status
    since = times.ago(status.since, time.time())
    return without_empty(
        {
            "source-model-uuid": connection.source_model,
            "username": connection.user,
            "relation-id": connection.relation,
            "endpoint": connection.endpoint,
            "status": without_empty({"current": status.current, "message": status.message, "since": since}),
            "ingress-subnets": list(connection.ingress_subnets),
        }
    )


def _users(offer: OfferDetails) -> dict[str, Any]:
    return {user: {"display-name": user, "access": level} for user, level in sorted(offer.users.items())}


def _role(endpoint: Endpoint) -> str:
    return Endpoint.Role.Name(endpoint.role).lower()
