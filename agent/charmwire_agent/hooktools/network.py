"""Addresses and ports: unit-get, network-get, open-port, close-port and opened-ports."""

import ipaddress
from collections.abc import Collection

from charmwire import names, settings
from charmwire.errors import InvalidInput, NotFound, Refused
from charmwire.ports import Span
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.records_pb2 import AgentFacts, NetworkInterface, PortRange, Ports, Unit
from charmwire_agent.hooktools.context import HookContext, HookResult, OutOfBand, Toolbox, ToolCall, ToolState
from charmwire_agent.hooktools.relations import Relations
from charmwire_host.hookargs import output, relations
from charmwire_host.hookargs.flags import Flag, Spec

toolbox = Toolbox()

_SINGLE_VALUES = ("bind-address", "ingress-address", "egress-subnets", "primary-address")
_PORT_FLAGS = (Flag("endpoints", "Only for these endpoints, separated by commas.", ""), output.IGNORED_FORMAT)
_PORT = "PORT[-PORT][/tcp|/udp]|icmp"
_ALL_ENDPOINTS = ""

UNIT_GET = Spec("unit-get", "private-address|public-address", "Print the unit's address.", output.FORMATS)
NETWORK_GET = Spec(
    "network-get",
    "BINDING",
    "Print the addresses of an endpoint or an extra binding.",
    (
        relations.RELATION,
        Flag("bind-address", "The address to listen on."),
        Flag("ingress-address", "The address to give to others."),
        Flag("egress-subnets", "The subnets that the unit's traffic comes from."),
        Flag("primary-address", "The address to listen on. It stands alone."),
        *output.FORMATS,
    ),
)
OPEN = Spec("open-port", _PORT, "Record a port range as open when the hook succeeds.", _PORT_FLAGS)
CLOSE = Spec("close-port", _PORT, "Record a port range as closed when the hook succeeds.", _PORT_FLAGS)
OPENED = Spec(
    "opened-ports",
    "",
    "List the unit's open port ranges.",
    (Flag("endpoints", "Add the endpoints that each is open for."), *output.FORMATS),
)


def _bindings(charm: Charm) -> list[str]:
    return [*(endpoint.name for endpoint in charm.endpoints), *charm.extra_bindings, queries.JUJU_INFO.name]


def _address(state: State, unit: Unit, call: ToolCall) -> str:
    (setting,) = call.args.operands("setting")
    if setting not in ("private-address", "public-address"):
        raise InvalidInput(f"unknown setting {names.quote(setting)}; choose from private-address, public-address")
    return queries.facts(state, unit.machine).address


@toolbox.in_hook(UNIT_GET)
async def unit_get(hook: HookContext, call: ToolCall) -> str:
    return _address(hook.state, hook.unit, call)


@toolbox.out_of_band(UNIT_GET)
async def unit_get_out_of_band(outside: OutOfBand, call: ToolCall) -> str:
    return _address(outside.view, await outside.unit(), call)


@toolbox.in_hook(NETWORK_GET)
async def network_get(hook: HookContext, call: ToolCall) -> object:
    (binding,) = call.args.operands("binding")
    seen = hook.tool_state(Relations)
    side = seen.chosen(call.args) if call.args.text("relation") else seen.own
    wanted = [name for name in _SINGLE_VALUES if call.args.on(name)]
    if "primary-address" in wanted and len(wanted) > 1:
        raise InvalidInput("--primary-address must be the only flag specified")
    if binding not in _bindings(hook.charm):
        raise NotFound(f"no network config found for binding {names.quote(binding)}")
    facts = queries.facts(hook.state, hook.unit.machine)
    address = facts.address
    relation = side.relation if side and side.endpoint == binding else None
    egress = settings.egress_subnets(queries.model(hook.state), relation, address)
    if wanted:
        picked = {name: egress if name == "egress-subnets" else address for name in wanted}
        return picked if len(wanted) > 1 else picked[wanted[0]]
    # Juju's older spellings are what charmhelpers' users read.
    bound = [_describe(each, with_old_keys=call.args.text("format") != "json") for each in _interfaces(facts)]
    return {"bind-addresses": bound, "ingress-addresses": [address], "egress-subnets": egress}


def _interfaces(facts: AgentFacts) -> list[NetworkInterface]:
    """The machine's own address comes first, since that is the one that charms take."""

    def is_other(address: str) -> bool:
        return address.partition("/")[0] != facts.address

    found = [
        NetworkInterface(name=each.name, mac_address=each.mac_address, addresses=sorted(each.addresses, key=is_other))
        for each in sorted(facts.interfaces, key=lambda each: all(map(is_other, each.addresses)))
    ]
    if found and not is_other(found[0].addresses[0]):
        return found
    host = ipaddress.ip_interface(facts.address)
    prefix = 8 if host.is_loopback and host.version == 4 else host.max_prefixlen
    return [NetworkInterface(name="lo" if host.is_loopback else "", addresses=[f"{facts.address}/{prefix}"]), *found]


def _describe(interface: NetworkInterface, *, with_old_keys: bool) -> dict[str, object]:
    entries = [
        {"hostname": "", "value": str(each.ip), "cidr": str(each.network)}
        | ({"address": str(each.ip)} if with_old_keys else {})
        for each in map(ipaddress.ip_interface, interface.addresses)
    ]
    old = {"macaddress": interface.mac_address, "interfacename": interface.name} if with_old_keys else {}
    return {"mac-address": interface.mac_address, "interface-name": interface.name, "addresses": entries, **old}


def _spans(state: State, unit: str) -> dict[Span, set[str]]:
    """The endpoints that each of the unit's ranges is open for."""
    spans: dict[Span, set[str]] = {}
    for each in (state.get(Ports, unit) or Ports()).ranges:
        spans.setdefault(Span.of(each), set()).add(each.endpoint)
    return spans


class OpenPorts(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self.spans = _spans(hook.state, hook.unit.name)

    def checked(self, verb: str, call: ToolCall) -> tuple[Span, list[str]]:
        hook = self.hook
        span = Span.parse(call.args.operands("port or range")[0])
        endpoints = [name for part in call.args.text("endpoints").split(",") if (name := part.strip())]
        for name in endpoints:
            if name not in _bindings(hook.charm):
                raise names.not_found("endpoint", name, _bindings(hook.charm))
        for unit in sorted(each.name for each in hook.state.find(tables.UNITS_ON_MACHINE, hook.unit.machine)):
            own = unit == hook.unit.name
            for other in self.spans if own else _spans(hook.state, unit):
                if span.overlaps(other) and not (own and span == other):
                    raise Refused(f'cannot {verb} {span}: port range conflicts with {other} (unit "{unit}")')
        return span, endpoints

    def listed(self) -> list[tuple[Span, list[str]]]:
        return [(span, sorted(self.spans[span])) for span in sorted(self.spans, key=Span.order)]

    def finish(self, result: HookResult) -> None:
        if self.spans != _spans(self.hook.state, self.hook.unit.name):
            ranges = [
                PortRange(protocol=span.protocol, first=span.first, last=span.last, endpoint=endpoint)
                for span, endpoints in self.listed()
                for endpoint in endpoints
            ]
            result.writes.ports.CopyFrom(Ports(unit=self.hook.unit.name, ranges=ranges))


@toolbox.in_hook(OPEN)
async def open_port(hook: HookContext, call: ToolCall) -> None:
    opened = hook.tool_state(OpenPorts)
    span, endpoints = opened.checked("open", call)
    opened.spans[span] = _after_opening(opened.spans.get(span, set()), endpoints)


@toolbox.in_hook(CLOSE)
async def close_port(hook: HookContext, call: ToolCall) -> None:
    opened = hook.tool_state(OpenPorts)
    span, endpoints = opened.checked("close", call)
    declared = set(_bindings(hook.charm)) - {queries.JUJU_INFO.name}
    if left := _after_closing(opened.spans.pop(span, set()), endpoints, declared):
        opened.spans[span] = left


@toolbox.in_hook(OPENED)
async def opened_ports(hook: HookContext, call: ToolCall) -> list[str]:
    call.args.operands()
    listed = hook.tool_state(OpenPorts).listed()
    if not call.args.on("endpoints"):
        return [str(span) for span, _ in listed]
    # ops splits at the last space, so none follows a comma.
    return [f"{span} ({','.join(endpoints) or '*'})" for span, endpoints in listed]


def _after_opening(open_for: set[str], endpoints: Collection[str]) -> set[str]:
    """The endpoints that a span is open for. Naming none means all."""
    return {_ALL_ENDPOINTS} if not endpoints or _ALL_ENDPOINTS in open_for else open_for | set(endpoints)


def _after_closing(open_for: set[str], endpoints: Collection[str], declared: Collection[str]) -> set[str]:
    if not endpoints:
        return set()
    return set(declared if _ALL_ENDPOINTS in open_for else open_for) - set(endpoints)
