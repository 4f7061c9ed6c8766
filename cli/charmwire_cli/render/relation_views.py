"""Relations and their bags, for show-relation and show-unit."""

import collections
import itertools
import textwrap
from collections.abc import Iterator, Sequence

from charmwire import conditions, names
from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.reports_pb2 import RelationDetails, TieStatus, UnitDetails
from charmwire_cli.output import without_empty
from charmwire_cli.render.status_document import Document, charm_url, tie_document
from charmwire_cli.render.status_text import endpoint_names, relation_state

_GUTTER = " | "
# A certificate fits; the rest of a longer value is in the JSON.
_LONGEST_VALUE = 4000


def unit_document(details: UnitDetails, endpoint: str | None, related_unit: str | None, app_only: bool) -> Document:
    unit = details.status
    relations = [_relation_info(unit.name, each, related_unit, app_only) for each in details.relations]
    relations = [each for each in relations if each and endpoint in (None, each["endpoint"])]
    optional = {"workload-version": unit.workload_version, "machine": unit.machine, "public-address": unit.address}
    return {
        **without_empty(optional),
        "opened-ports": list(unit.ports),
        "charm": charm_url(unit.charm, unit.revision, unit.store_url),
        "leader": unit.leader,
        "life": "dying" if unit.dying else "alive",
        **without_empty({"tied-data": list(map(tie_document, unit.ties)), "relation-info": relations}),
    }


def relation_document(details: RelationDetails) -> Document:
    status = details.status
    return without_empty(
        {
            "relation-id": status.id,
            "interface": status.ends[0].endpoint.interface,
            "scope": "container" if status.container_scope else "global",
            "status": status.status,
            "message": status.message,
            "cross-model": _is_cross_model(details) or None,
            "offer": status.offer,
            "life": "dying" if status.dying else "alive",
            "waiting-for": status.waiting_for,
            "applications": {
                side.end.application: {
                    "endpoint": side.end.endpoint.name,
                    "role": _role(side),
                    "application-data": _values(side.application),
                    "units": _members(side),
                }
                for side in details.sides
            },
        }
    )


def side_by_side(details: RelationDetails, width: int | None) -> str:
    """A relation's bags, one column a side. Long values wrap to fit `width`, unless it is None."""
    status = details.status
    state = relation_state(status) + (f", waiting for {status.waiting_for}" if status.waiting_for else "")
    title = f"Relation {status.id}, interface {status.ends[0].endpoint.interface}: {state}"
    column = width and max((width - len(_GUTTER)) // len(details.sides), 20)
    headings = [
        [names.printable(f"{name} ({_role(side)}{', in another model' if side.end.remote else ''})")]
        for name, side in zip(endpoint_names(status), details.sides, strict=True)
    ]
    ties = _ties_by_unit(*details.sides)

    def bag_lines(bag: Bag) -> list[str]:
        return list(_bag_lines(bag, [conditions.summary(tie, details.now) for tie in ties[bag.owner]], column))

    blocks = [headings, [bag_lines(side.application) for side in details.sides]]
    for bags in itertools.zip_longest(*(side.units for side in details.sides)):
        blocks.append([bag_lines(bag) if bag else [] for bag in bags])
    rows = [row for block in blocks for row in (*itertools.zip_longest(*block, fillvalue=""), [""] * len(block))][:-1]
    left = max(len(row[0]) for row in rows)
    lines = (_GUTTER.join((row[0].ljust(left), *row[1:])).rstrip() for row in rows)
    return "\n".join((names.printable(title), "", *lines))


def _relation_info(unit: str, details: RelationDetails, related_unit: str | None, app_only: bool) -> Document:
    """One relation as show-unit lists it, or nothing if it does not hold `related_unit`."""
    local, remote = details.sides[0], details.sides[-1]
    others = {name: each for name, each in _members(remote).items() if name != unit and related_unit in (None, name)}
    if related_unit and not others:
        return {}
    return {
        "relation-id": details.status.id,
        "endpoint": local.end.endpoint.name,
        **({"cross-model": True} if _is_cross_model(details) else {}),
        "related-endpoint": remote.end.endpoint.name,
        "application-data": _values(remote.application),
        **({} if app_only else without_empty({"local-unit": _members(local)[unit], "related-units": others})),
    }


def _bag_lines(bag: Bag, notes: Sequence[str], width: int | None) -> Iterator[str]:
    if names.is_unit(bag.owner):
        yield bag.owner if bag.present else f"{bag.owner} (not in the relation)"
    else:
        yield f"application {bag.owner}"
    if not bag.values:
        yield "  (empty)"
    for key, value in _values(bag).items():
        rest = f"... ({len(value)} characters; see --format json)" if len(value) > _LONGEST_VALUE else ""
        yield from _wrapped(names.printable(f"  {key}: {value[:_LONGEST_VALUE]}{rest}"), width)
    for note in notes:
        yield from _wrapped(f"  * {note}", width)


def _wrapped(line: str, width: int | None) -> list[str]:
    return textwrap.wrap(line, width, subsequent_indent="    ", break_on_hyphens=False) if width else [line]


def _is_cross_model(details: RelationDetails) -> bool:
    return any(end.remote for end in details.status.ends)


def _role(side: RelationDetails.Side) -> str:
    return Endpoint.Role.Name(side.end.endpoint.role).lower()


def _members(side: RelationDetails.Side) -> dict[str, Document]:
    ties = _ties_by_unit(side)
    return {
        bag.owner: {
            "in-scope": bag.present,
            "data": _values(bag),
            **without_empty({"tied-data": list(map(tie_document, ties[bag.owner]))}),
        }
        for bag in side.units
    }


def _ties_by_unit(*sides: RelationDetails.Side) -> dict[str, list[TieStatus]]:
    found = collections.defaultdict(list)
    for side in sides:
        for tie in side.ties:
            found[tie.unit].append(tie)
    return found


def _values(bag: Bag) -> dict[str, str]:
    return dict(sorted(bag.values.items()))
