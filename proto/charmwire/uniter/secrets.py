"""When the four secret hooks are due."""

from collections.abc import Iterator

from charmwire import secrets
from charmwire.charm.hooks import hook_name
from charmwire.state import queries, secret_queries
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.secrets_pb2 import Secret, SecretReader, SecretRevision
from charmwire.v1.steps_pb2 import Step

# secret-rotate and secret-expired repeat this far apart until the charm acts.
REMINDER_INTERVAL = 300.0
# Rotation and expiry add and remove revisions, so they come before the hooks that tell of revisions.
_ORDER = (Step.SECRET_ROTATE, Step.SECRET_EXPIRED, Step.SECRET_CHANGED, Step.SECRET_REMOVE)


def due(view: UnitView, now: float) -> list[Step]:
    """The next step of each secret hook that is due. Within one hook, no secret gets two turns while another waits."""
    oldest: dict[Step.Kind.ValueType, tuple[float, str, int]] = {}
    for time, kind, secret, revision in _owner_hooks(view):
        if time <= now or kind == Step.SECRET_REMOVE:
            hook = (time, secret, revision)
            oldest[kind] = min(hook, oldest.get(kind, hook))
    steps = {kind: _for_owner(view, kind, secret, revision) for kind, (_, secret, revision) in oldest.items()}
    if untold := view.state.find(secret_queries.UNTOLD_READS_OF_UNIT, view.unit.name):
        last, ids = view.progress.last_secret, {each.secret: secrets.parse_uri(each.secret)[1] for each in untold}
        first = min(untold, key=lambda each: (ids[each.secret] <= last, ids[each.secret], each.secret))
        steps[Step.SECRET_CHANGED] = _changed(view, first)
    return [steps[kind] for kind in _ORDER if kind in steps]


def next_time(view: UnitView) -> float | None:
    """The earliest time at which a rotation or an expiry is due, which may have passed."""
    return min((time for time, kind, _, _ in _owner_hooks(view) if kind != Step.SECRET_REMOVE), default=None)


def renewed(view: UnitView, step: Step) -> Step | None:
    """An unfinished secret hook with its details brought up to date, or None if it no longer applies."""
    secret = secret_queries.id_in(view.state, step.secret)
    if step.kind == Step.SECRET_CHANGED:
        reader = view.state.get(SecretReader, f"{view.unit.name}/{secret}")
        return _changed(view, reader) if reader and reader.tracked else None
    awaited = {hook[1:] for hook in _owner_hooks(view)}
    hook = (step.kind, secret, step.version)
    return _for_owner(view, *hook) if hook in awaited else None


def _owner_hooks(view: UnitView) -> Iterator[tuple[float, Step.Kind.ValueType, str, int]]:
    """The time, the hook, the secret and the revision (0 for a rotation) of all that awaits the unit as an owner."""
    state = view.state
    for owner in secret_queries.managed_owners(state, view.unit):
        for secret in state.find(secret_queries.ROTATING_OF_OWNER, owner):
            yield _not_too_soon(secret.rotates, secret), Step.SECRET_ROTATE, secret.id, 0
        for revision in state.find(secret_queries.ENDING_REVISIONS_OF_OWNER, owner):
            if revision.expires:
                yield _not_too_soon(revision.expires, revision), Step.SECRET_EXPIRED, revision.secret, revision.number
            if revision.obsolete and not revision.removal_told:
                yield revision.created, Step.SECRET_REMOVE, revision.secret, revision.number


def _not_too_soon(time: float, record: Secret | SecretRevision) -> float:
    return max(time, record.reminded + REMINDER_INTERVAL) if record.reminded else time


def _for_owner(view: UnitView, kind: Step.Kind.ValueType, secret: str, revision: int) -> Step:
    return Step(
        kind=kind,
        hook=hook_name(kind),
        secret=secrets.uri(secret, queries.model(view.state).uuid),
        secret_label=queries.need(view.state, Secret, secret).label,
        version=revision,
    )


def _changed(view: UnitView, reader: SecretReader) -> Step:
    secret = view.state.get(Secret, reader.secret)
    owner_label = secret.label if secret and secret_queries.is_own(view.unit, secret) else ""
    return Step(
        kind=Step.SECRET_CHANGED,
        hook=hook_name(Step.SECRET_CHANGED),
        secret=reader.uri,
        secret_label=reader.label or owner_label,
        version=reader.latest,
    )
