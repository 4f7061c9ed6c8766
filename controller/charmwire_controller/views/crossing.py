"""What other models are about to do to this one: updates on their way, and hooks that are due over there."""

from collections.abc import Iterator

from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Offer, Relation, RemoteApplication
from charmwire.v1.reports_pb2 import Activity
from charmwire_controller.model import links
from charmwire_controller.model.crossmodel import replication
from charmwire_controller.views import offers


def in_flight(state: State, models: links.Models) -> Iterator[Activity]:
    """One activity for each model that has yet to hear from this one, or to be heard. It names only a stand-in."""
    own = queries.model(state).uuid
    for other in links.related_models(state):
        stand_ins = state.find(links.STAND_INS_FOR_MODEL, other)
        if is_exchanging(models, own, other) or any(_has_new_status(models(other), each) for each in stand_ins):
            subject = min(each.name for each in stand_ins)
            yield Activity(kind=Activity.DUE, subject=subject, text="a change is on its way between the models")


def is_exchanging(models: links.Models, one: str, other: str) -> bool:
    return replication.is_behind(models, (other, one)) or replication.is_behind(models, (one, other))


def _has_new_status(offering: State, saas: RemoteApplication) -> bool:
    offer = None if saas.proxy else offering.get(Offer, saas.offer)
    return (
        offer is not None and offer.uuid == saas.offer_uuid and offer.status != offers.current_status(offering, offer)
    )


def upstream(
    models: links.Models, model: str, relation: Relation, seen: set[tuple[str, int, bool]]
) -> Iterator[tuple[str, str, list[int]]]:
    """The applications whose hooks can reach the model's relation, leaving out and adding to those `seen`.

    They are the far application and all that is related to it, and then the same for the offers that those consume.
    The consumers of their offers count only on a path that has gone from offer to consumer all the way, or the teams
    that share a database would all wait for each other. `seen` has each model and id, and whether that was so.
    For each relation that is crossed, this yields the near model, the far one, and the ids that are found there.
    """
    crossings = [(model, relation, links.is_offered(relation))]
    while crossings:
        near, crossed, to_consumers = crossings.pop()
        far, counterpart = crossed.link.model, links.counterpart(models, crossed)
        found, queue = [], []
        if counterpart and not crossed.HasField("suspension"):
            # It starts only when an older holder of its name has gone.
            holders = models(far).find(tables.APPLICATIONS_NAMED, links.side(counterpart).local.application)
            queue += [each.id for each in holders]
        while queue:
            if (far, application := queue.pop(), to_consumers) in seen:
                continue
            seen.add((far, application, to_consumers))
            found.append(application)
            for each in models(far).find(tables.RELATIONS_OF_APPLICATION, application):
                if not each.HasField("link"):
                    queue += [end.application_id for end in each.ends]
                elif (each.link.model, each.link.relation) == (near, crossed.id):
                    continue
                elif each.link.consuming or to_consumers:
                    crossings.append((far, each, to_consumers and not each.link.consuming))
        yield near, far, found
