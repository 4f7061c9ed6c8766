"""Which two endpoints an operator means."""

from collections.abc import Callable, Sequence

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.state.queries import JUJU_INFO
from charmwire.v1.charm_pb2 import Charm, Endpoint
from charmwire.v1.records_pb2 import Relation
from charmwire_controller.model import lookup

Pair = tuple[Relation.End, Relation.End]


def infer(endpoints: Sequence[str], charm_of: Callable[[str], Charm]) -> Pair:
    """The provider's end and the requirer's, without their applications' ids."""
    if len(endpoints) != 2:
        raise InvalidInput("a relation needs two endpoints, each written application[:endpoint]")
    first, second = (_ends(spec, charm_of) for spec in map(lookup.parse_spec, endpoints))
    attempt = f"cannot relate {endpoints[0]} and {endpoints[1]}"
    if first[0].application == second[0].application:
        raise InvalidInput(f"{attempt}: an application's units meet through a peer endpoint, with no command")
    pairs = [
        (provider, requirer)
        for providers, requirers in ((first, second), (second, first))
        for provider in providers
        for requirer in requirers
        if (provider.endpoint.role, requirer.endpoint.role) == (Endpoint.PROVIDER, Endpoint.REQUIRER)
        and provider.endpoint.interface == requirer.endpoint.interface
    ]
    if not pairs:
        raise InvalidInput(f"{attempt}: no interface matches; {_offer(first)}, and {_offer(second)}")
    possible = [pair for pair in pairs if not is_container_scoped(pair) or any(end.subordinate for end in pair)]
    if not possible:
        raise InvalidInput(f"{attempt}: a relation with container scope needs a subordinate charm on one side")
    chosen = [pair for pair in possible if pair[0].endpoint != JUJU_INFO] or possible
    if len(chosen) > 1:
        choices = names.listing(f'"{name_of(pair)}"' for pair in chosen)
        raise InvalidInput(f"{attempt}: it is ambiguous; name the endpoints, one of {choices}")
    return chosen[0]


def name_of(pair: Pair) -> str:
    return " ".join(f"{end.application}:{end.endpoint.name}" for end in reversed(pair))


def is_container_scoped(ends: Sequence[Relation.End]) -> bool:
    return any(end.endpoint.container_scope for end in ends)


def _ends(spec: lookup.Spec, charm_of: Callable[[str], Charm]) -> list[Relation.End]:
    application, name = spec
    charm = charm_of(application)
    endpoints = [*charm.endpoints, JUJU_INFO]
    chosen = [endpoint for endpoint in endpoints if name in ("", endpoint.name)]
    if not chosen:
        hint = names.suggestion(name, (endpoint.name for endpoint in endpoints))
        raise InvalidInput(f"application {names.quote(application)} has no endpoint {names.quote(name)}{hint}")
    return [Relation.End(application=application, endpoint=each, subordinate=charm.subordinate) for each in chosen]


def _offer(ends: list[Relation.End]) -> str:
    verbs = {Endpoint.PROVIDER: "provides", Endpoint.REQUIRER: "requires", Endpoint.PEER: "peers on"}
    shown = [end.endpoint for end in ends if end.endpoint != JUJU_INFO] or [JUJU_INFO]
    listed = names.listing((f"{each.name} ({verbs[each.role]} {each.interface})" for each in shown), limit=12)
    return f"{ends[0].application} has {listed}"
