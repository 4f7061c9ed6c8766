"""Which of an application's opened ports are let in, and from where, by Juju's rules.

An application that is `exposed` and has no `exposed_endpoints` opens nothing. Charmwire 0.1 left it so, when the mark
had no effect.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from charmwire import cidrs, names
from charmwire.errors import InvalidInput, Refused
from charmwire.ports import Span
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.exposure_pb2 import Exposure, Publication, PublishedPort
from charmwire.v1.operator_pb2 import ConfigureRequest
from charmwire.v1.records_pb2 import Application, Machine, Ports
from charmwire_controller.db.txn import Txn

# In place of an endpoint's name.
ALL = ""


def configure(state: State, draft: Application, request: ConfigureRequest) -> list[str]:
    """Expose or unexpose a draft, and return notes for the operator."""
    if request.to_cidrs and not request.exposed:
        raise InvalidInput("to_cidrs goes only with exposed=true")
    if not request.HasField("exposed"):
        if request.endpoints:
            raise InvalidInput("endpoints goes only with exposed")
        return []
    if not request.exposed:
        _unexpose(state, draft, request.endpoints)
        return []
    _expose(state, draft, dict.fromkeys(request.endpoints or [ALL], Exposure(cidrs=request.to_cidrs)))
    return _beyond_our_reach(state, draft)


def follow_bundle(state: State, draft: Application, expose: bool, wanted: Mapping[str, Exposure], prune: bool) -> None:
    """Without `prune`, a plain `expose: true` does not widen what the operator has narrowed."""
    if wanted or prune:
        _unexpose(state, draft, ())
    if wanted or (expose and not (draft.exposed and draft.exposed_endpoints)):
        _expose(state, draft, wanted or {ALL: Exposure()})


def is_plain(application: Application) -> bool:
    """Whether all its ports are open to everybody, as after a plain `expose`."""
    return application.exposed and dict(application.exposed_endpoints) == {ALL: Exposure(cidrs=cidrs.EVERYBODY)}


def narrowed(application: Application) -> Mapping[str, Exposure]:
    """Its exposed endpoints, unless a plain `expose` says it all."""
    return application.exposed_endpoints if application.exposed and not is_plain(application) else {}


def _expose(state: State, draft: Application, wanted: Mapping[str, Exposure]) -> None:
    if not draft.exposed:
        draft.exposed_endpoints.clear()
    draft.exposed = True
    for endpoint, exposure in wanted.items():
        _check_endpoint(state, draft, endpoint)
        draft.exposed_endpoints[endpoint].cidrs[:] = cidrs.parse(exposure.cidrs)


def _unexpose(state: State, draft: Application, endpoints: Sequence[str]) -> None:
    exposed = draft.exposed_endpoints
    for endpoint in dict.fromkeys(endpoints or list(exposed)):
        if endpoint in exposed:
            del exposed[endpoint]
            continue
        _check_endpoint(state, draft, endpoint)
        if ALL in exposed:
            raise Refused(
                f"cannot unexpose only {endpoint}: {draft.name} is exposed as a whole; "
                "unexpose it, then expose the endpoints that are to stay open"
            )
    draft.exposed = draft.exposed and bool(exposed)


def _check_endpoint(state: State, application: Application, endpoint: str) -> None:
    charm = queries.charm(state, application.charm)
    known = [*(each.name for each in charm.endpoints), *charm.extra_bindings]
    if endpoint != ALL and endpoint not in known:
        raise names.not_found("endpoint", endpoint, known)


def _beyond_our_reach(state: State, application: Application) -> list[str]:
    for unit in sorted(state.find(tables.UNITS_OF_APPLICATION, application.id), key=lambda each: each.id):
        machine = state.get(Machine, unit.machine)
        if machine and (machine.traits.manual or not machine.traits.own_system):
            return [
                f"ports are neither published nor filtered on a {machine.provider} machine such as that of "
                f"{unit.name}; they are reached at the machine's own address"
            ]
    return []


def wanted_ports(state: State, machine: str) -> list[PublishedPort]:
    """What the machine's provider is to publish. ICMP has no port to forward."""
    found = []
    for unit in sorted(state.find(tables.UNITS_ON_MACHINE, machine), key=lambda each: each.id):
        if (ports := state.get(Ports, unit.name)) and (application := queries.application_of(state, unit)).exposed:
            sources: dict[Span, list[str]] = defaultdict(list)
            for each in ports.ranges:
                sources[Span.of(each)] += _sources(application.exposed_endpoints, each.endpoint)
            found += [
                PublishedPort(unit=unit.name, cidrs=cidrs.merged(sources[span]), **span._asdict())
                for span in sorted(sources)
                if sources[span] and span.protocol != "icmp"
            ]
    return found


def _sources(exposed: Mapping[str, Exposure], opened_for: str) -> list[str]:
    """A port that is open for all endpoints is let in by each. Otherwise an endpoint's own entry overrides ALL."""
    if opened_for == ALL:
        return [cidr for each in exposed.values() for cidr in each.cidrs]
    return list(exposed.get(opened_for if opened_for in exposed else ALL, Exposure()).cidrs)


def record(txn: Txn, machine: str, ports: Sequence[PublishedPort]) -> None:
    """Note what the machine's provider has published."""
    if ports and txn.get(Machine, machine):
        txn.put(Publication(machine=machine, ports=ports))
    else:
        txn.delete(Publication, machine)
