"""What an idle unit may be waiting for: endpoints that are not related, and data that is not published.

Only a charm knows which keys it needs, so this says what the other side has published and what it visibly has not.
"""

from collections.abc import Iterator

from charmwire import names
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.records_pb2 import Bag, Unit
from charmwire_controller.model.hooks import writes
from charmwire_controller.views import bags, blockers, doing, workload

MOST_REMOTES = 3
# Every unit's bag starts with these.
_AUTOMATIC_KEYS = frozenset(("private-address", "ingress-address", "egress-subnets"))
_FLAGS = ("true", "false", "yes", "no")


def of_unit(state: State, shared: State, unit: Unit, now: float) -> Iterator[str]:
    sides = [side for side in queries.sides(state, unit) if not side.relation.removal.forced]
    for endpoint in queries.charm(state, queries.application_of(state, unit).charm).endpoints:
        if endpoint.role != Endpoint.PEER and not any(side.endpoint == endpoint.name for side in sides):
            role = "provides" if endpoint.role == Endpoint.PROVIDER else "requires"
            yield f"{endpoint.name} is not related ({role} {endpoint.interface}{', optional' * endpoint.optional})"
    for side in sides:
        if queries.is_dying(side.relation):
            yield f"{side.endpoint}: the relation is dying, waiting for {blockers.of_relation(state, side.relation)}"
        elif not side.is_implicit and side.remote.endpoint.name != queries.JUJU_INFO.name:
            yield from (f"{side.endpoint}: {line}" for line in _other_side(state, shared, unit, side, now))


def _other_side(state: State, shared: State, unit: Unit, side: queries.Side, now: float) -> Iterator[str]:
    if shared_keys := _published(queries.bag(state, side.id, side.remote.application)):
        yield f"application {side.remote.application} has published {shared_keys}"
    remotes = [queries.need(state, Unit, name) for name in bags.counterparts(state, unit, side)]
    if not remotes and not side.is_peer:
        yield f"{side.remote.application} has no units"
    keys = {each.name: set(queries.bag(state, side.id, each.name).values) - _AUTOMATIC_KEYS for each in remotes}
    everyones = set().union(*keys.values())
    for remote in sorted(remotes, key=lambda each: len(keys[each.name]))[:MOST_REMOTES]:
        if not (bag := queries.bag(state, side.id, remote.name)).present:
            yield f"{remote.name} has yet to join"
        elif not keys[remote.name]:
            yield f"{remote.name} has published nothing" + (" of its own" if shared_keys else " yet")
        else:
            lacking = everyones - keys[remote.name]
            unlike_others = f", but not {names.listing(lacking)}" if lacking else ""
            yield f"{remote.name} has published {_published(bag)}{unlike_others}"
        yield from _trouble(state, shared, remote, side, now)
    if len(remotes) > MOST_REMOTES:
        yield f"`ctl show-relation {side.id}` shows all {len(remotes)} units' data"


def _published(bag: Bag) -> str:
    """Flags come with their values, since `ready=false` would otherwise read as good news."""
    values = {key: value for key, value in bag.values.items() if key not in _AUTOMATIC_KEYS}
    return names.listing(f"{key}={value}" if value.lower() in _FLAGS else key for key, value in values.items())


def _trouble(state: State, shared: State, remote: Unit, side: queries.Side, now: float) -> Iterator[str]:
    status = workload.unit_status(state, remote)
    if activity := doing.stranded(state, shared, remote) or doing.of_unit(state, remote, now):
        yield f"{remote.name}: {activity.text}"
    elif status.state not in ("active", "unknown"):
        yield f"{remote.name} is {workload.describe(status)}"
    changes = writes.held(state, remote).changes
    if held := {change.key for change in changes if change.HasField("relation") and change.relation == side.id}:
        yield f"that pause holds back {names.listing(held)}"
