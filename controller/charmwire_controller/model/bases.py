"""Which operating system a new machine gets."""

from collections.abc import Sequence

from charmwire import names, settings
from charmwire.errors import Reason, Refused
from charmwire.state import queries
from charmwire.v1.records_pb2 import ControllerRun, MachineTraits
from charmwire_controller.db.txn import Txn


def providers_default(txn: Txn, kind: str) -> str:
    """What the kind's provider gives a machine that asks for no base, if it has said."""
    runs = (run for run in txn.shared.all(ControllerRun) if kind in run.providers)
    return next(filter(None, (run.providers[kind].bases.default for run in runs)), "")


def choose(txn: Txn, kind: str, traits: MachineTraits, asked: str, of_charm: Sequence[str]) -> str:
    """The base that is asked for, or else one of the charm's, or else the model's. Empty for the provider's choice.

    Refuses a base that the kind's provider is known not to have.
    """
    if traits.manual:
        return asked
    default = settings.base_of(settings.text(queries.model(txn), "default-base"))
    if not traits.own_system:
        return asked or default
    fixed = asked or (default if not of_charm or default in of_charm else "")
    wanted = [fixed] if fixed else list(of_charm)
    providers = (run.providers[kind] for run in txn.shared.all(ControllerRun) if kind in run.providers)
    offers = [each.bases for each in providers if each.HasField("bases") and not each.problem]
    if not offers:
        return next(iter(wanted), "")
    ready = [base for each in offers for base in each.ready]
    possible = list(dict.fromkeys([*ready, *(base for each in offers for base in each.buildable)]))
    candidates = sorted(wanted or [offers[0].default], key=lambda base: base not in ready)
    if found := next((base for base in candidates if base in possible), ""):
        return found if wanted else ""
    choices = f"; the bases to be had are {names.listing(possible)}" if possible else ""
    raise Refused(
        f"cannot make a {kind}: there is no image of {' or '.join(candidates)}, and none can be built here{choices}",
        Reason.NO_IMAGE,
        base=candidates[0],
        **({"instead": possible[0]} if possible else {}),
    )
