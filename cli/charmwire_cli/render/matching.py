"""Whether a filtered status holds all that was asked for by name."""

from collections.abc import Sequence

from charmwire import names, status_filters
from charmwire.errors import NotFound
from charmwire.v1.reports_pb2 import ModelStatus


def require_names(found: ModelStatus, patterns: Sequence[str]) -> None:
    """Raise if a name matched nothing. A mistyped one must not read as all clear, as an empty state does."""
    units = [unit for application in found.applications for unit in application.units]
    shown = [
        *(each.name for each in found.applications),
        *(each.name for each in found.machines),
        *(unit.name for unit in units),
        *(f"{names.application_of(unit.name)}/leader" for unit in units if unit.leader),
    ]
    wanted = status_filters.parse(patterns).names
    if unknown := [name for name in wanted if not status_filters.parse([name]).has_name(*shown)]:
        raise NotFound(f"nothing matches {names.listing(map(names.quote, unknown))}; `ctl status` shows what there is")
