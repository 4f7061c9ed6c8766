"""Finding records by the names that people type, with suggestions when there is no such thing."""

from collections.abc import Callable, Iterable, Sequence

from charmwire import names, offer_urls
from charmwire.errors import InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.records_pb2 import (
    Application,
    Identity,
    Machine,
    Model,
    ModelName,
    Relation,
    RemoteApplication,
    Storage,
    Tombstone,
    Unit,
)
from charmwire_controller.model import links, rights, tombstones

# An application and, perhaps, one of its endpoints.
Spec = tuple[str, str]


def find_model(partition: Callable[[str], State], model: str) -> str:
    """The UUID that a model's name or UUID means, if any, whoever asks and whichever owner is written before it."""
    if not names.is_valid("model", name := model.rpartition("/")[2]):
        return ""
    if len(name) == 36 and partition(name).get(Model, "model"):
        return name
    return (partition(SHARED).get(ModelName, name) or ModelName()).uuid


def model_uuid(partition: Callable[[str], State], model: str, user: Identity | None) -> str:
    """The UUID of the model with that [OWNER/]NAME or UUID. For a user, only the models that they may read exist."""
    shared = partition(SHARED)

    def is_visible(uuid: str) -> bool:
        return user is None or rights.on_model(shared, user, uuid) >= Access.READ

    if (uuid := find_model(partition, model)) and is_visible(uuid):
        owner, _, name = model.rpartition("/")
        if owner and owner != (actual := queries.model(partition(uuid)).owner):
            raise NotFound(f"model {names.quote(model)} not found; {names.quote(name)} belongs to {actual}")
        return uuid
    if not (known := [each.name for each in shared.all(ModelName) if is_visible(each.uuid)]):
        if user and user.kind == Identity.USER:
            problem = f"model {names.quote(model)} not found: you have access to none"
            raise NotFound(problem, Reason.NO_ACCESS, user=user.name)
        raise NotFound(f"model {names.quote(model)} not found: there are none", Reason.NO_MODELS)
    if model_has_gone(shared, model, user):
        raise NotFound(
            f"model {names.quote(model)} not found: it has been destroyed",
            Reason.MODEL_DESTROYED,
            models=names.listing(known),
        )
    raise names.not_found("model", model, known)


def model_has_gone(shared: State, model: str, user: Identity | None) -> bool:
    """Whether a model of that name, which the user could read, has been destroyed."""
    name = model.rpartition("/")[2]
    gone = shared.get(Tombstone, f"model/{name}") if names.is_valid("model", name) else None
    if gone is None or ((holder := shared.get(ModelName, name)) and rights.on_model(shared, user, holder.uuid)):
        return False
    return user is None or user.kind != Identity.USER or user.name in gone.users


def _not_found(state: State, kind: str, name: str, known: Iterable[str]) -> NotFound:
    """A name that has gone is no misspelling of another."""
    if tombstones.has_gone(state, kind, name):
        return NotFound(f"{kind} {names.quote(name)} not found: it has been removed", life="gone")
    return names.not_found(kind, name, known)


def never_existed(kind: str, name: str) -> NotFound:
    """For a removal of something numbered. The nearest name is only a sibling, which it would be wrong to suggest."""
    reason = Reason.STORAGE_NEVER_EXISTED if kind == "storage" else Reason.NEVER_EXISTED
    return NotFound(f"{kind} {names.quote(name)} not found", reason, kind=kind, name=name[: names.MAX_LENGTH])


def application(state: State, name: str) -> Application:
    found = queries.newest_application(state, name) if names.is_valid("application", name) else None
    if found is None and links.saas(state, name):
        raise NotFound(
            f"application {names.quote(name)} not found: that is a SAAS application; use the model that offers it"
        )
    if found is None:
        raise _not_found(state, "application", name, (each.name for each in state.all(Application)))
    return found


def unit(state: State, name: str) -> Unit:
    """Also takes "application/leader"."""
    if name.endswith("/leader"):
        owner = application(state, name.removesuffix("/leader"))
        name = queries.leadership(state, owner.id).unit
        if not name:
            raise NotFound(f"leader of {names.quote(owner.name)} not found: it has no units")
    found = state.get(Unit, name) if names.is_valid("unit", name) else None
    if found is None:
        raise _not_found(state, "unit", name, (each.name for each in state.all(Unit)))
    return found


def machine(state: State, name: str) -> Machine:
    found = state.get(Machine, name) if names.is_valid("machine", name) else None
    if found is None:
        raise _not_found(state, "machine", name, (each.name for each in state.all(Machine)))
    return found


def storage(state: State, name: str) -> Storage:
    found = state.get(Storage, name) if names.is_valid("storage instance", name) else None
    if found is None:
        raise _not_found(state, "storage", name, (each.name for each in state.all(Storage)))
    return found


def relation(state: State, endpoints: Sequence[str]) -> Relation:
    """The newest relation with that id, or between those endpoints. One endpoint alone means its peer relation."""
    found = relations(state, endpoints)
    if not found:
        known = [f'"{queries.relation_name(each)}"' for each in state.all(Relation) if not each.removal.forced]
        hint = f"the model has {names.listing(known)}" if known else "the model has none"
        raise NotFound(f"relation {names.quote(' '.join(endpoints))} not found; {hint}")
    return found[-1]


def relations(state: State, endpoints: Sequence[str]) -> list[Relation]:
    """Every holder of the one relation name that the endpoints mean, oldest first."""
    if len(endpoints) == 1 and names.is_number(endpoints[0]):
        return [found] if (found := state.get(Relation, endpoints[0])) else []
    ordered = sorted(state.all(Relation), key=lambda each: each.id)
    matching = [each for each in ordered if means(endpoints, queries.relation_name(each))]
    living = {queries.relation_name(each) for each in matching if not queries.is_dying(each)}
    if len(living) > 1:
        choices = names.listing(f'"{name}"' for name in living)
        raise InvalidInput(f"ambiguous relation {names.quote(' '.join(endpoints))}; name the endpoints: {choices}")
    return [each for each in matching if not living or queries.relation_name(each) in living]


def means(endpoints: Sequence[str], relation_name: str) -> bool:
    """Whether what the operator typed fits a relation's name, in either order."""
    specs, ends = list(map(parse_spec, endpoints)), list(map(parse_spec, relation_name.split()))
    if len(ends) == 1:
        ends *= len(specs)
    return len(specs) == len(ends) and any(
        all(spec[0] == end[0] and spec[1] in ("", end[1]) for spec, end in zip(specs, order, strict=True))
        for order in (ends, ends[::-1])
    )


def without_url(state: State, text: str) -> str:
    """Replace an offer's URL by the name that the model has consumed it under. Any other text stays as it is."""
    if not offer_urls.is_url(text):
        return text
    url = offer_urls.parse(text)
    holders = [each for each in state.all(RemoteApplication) if links.has_url(each, url)]
    for each in holders:
        url.require_controller(offer_urls.parse(each.url).controller)
    # A name that something else has taken since no longer means the offer.
    found = {each.name for each in holders if links.saas(state, each.name) == each}
    if len(found) > 1:
        raise InvalidInput(f"{names.quote(text)} is consumed as {names.listing(found)}; name one of those instead")
    if not found:
        raise NotFound(f"this model does not consume {names.quote(text)}; name one of its SAAS applications")
    return found.pop() + (f":{url.endpoint}" if url.endpoint else "")


def parse_spec(text: str) -> Spec:
    name, colon, endpoint = text.partition(":")
    return names.check("application", name), names.check("endpoint", endpoint) if colon else ""


def require_alive(thing: queries.Mortal, description: str, attempt: str) -> None:
    if queries.is_dying(thing):
        raise Refused(f"cannot {attempt}: {description} is being removed")


def require_live_model(state: State, attempt: str) -> None:
    model = queries.model(state)
    if queries.is_dying(model):
        raise Refused(f"cannot {attempt}: model {names.quote(model.name)} is being destroyed; use another model")
