"""Showing what an apply or a rollback does, and asking before it removes an application."""

from collections.abc import Callable, Iterable
from typing import Any

from charmwire import names
from charmwire.v1.bundles_pb2 import Confirmed, Difference, Plan
from charmwire_cli import terminal
from charmwire_cli.output import Output, without_empty

_SIGNS = {Difference.ADD: "+", Difference.CHANGE: "~", Difference.REMOVE: "-"}

# Takes `dry_run` and what the person agreed to remove.
Attempt = Callable[[bool, Confirmed | None], Plan]


def carry_out(attempt: Attempt, output: Output, *, dry_run: bool, ask: bool) -> None:
    confirmed = None
    if ask and not dry_run and terminal.is_interactive():
        differences = attempt(True, None).differences
        doomed = [each.name for each in differences if each.kind == Difference.REMOVE and each.entity == "application"]
        if doomed:
            terminal.confirm(f"remove {terminal.count(len(doomed), 'application')}", doomed)
        confirmed = Confirmed(applications=doomed)
    plan = attempt(dry_run, confirmed)
    output.show(
        without_empty({"change": plan.change or None}) | {"differences": describe(plan.differences)},
        lambda: "\n".join(map(line, plan.differences)) or "No changes.",
    )
    terminal.note(*plan.notes)
    if plan.change:
        terminal.note(f"Recorded as change {plan.change}.")
    elif plan.differences and dry_run:
        terminal.note("This was a dry run: nothing has changed.")


def line(difference: Difference) -> str:
    detail = f": {difference.detail}" if difference.detail else ""
    return names.printable(f"{_SIGNS[difference.kind]} {difference.entity} {difference.name}{detail}")


def describe(differences: Iterable[Difference]) -> list[dict[str, Any]]:
    return [
        without_empty(
            {
                "kind": Difference.Kind.Name(each.kind).lower(),
                "entity": each.entity,
                "name": each.name,
                "detail": each.detail,
            }
        )
        for each in differences
    ]
