"""Offers and SAAS applications in bundles: applying, pruning, exporting and rolling back."""

import random

import pytest

from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Refused
from charmwire.state import queries
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Difference, RollbackRequest
from charmwire.v1.charm_pb2 import Charm, Endpoint
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.offers_pb2 import IntegrateRequest
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import Archive, Identity, Model, ModelName, Offer, Relation
from charmwire_controller.db.txn import Change
from charmwire_controller.model import history
from charmwire_controller.model.bundles import apply, export, rollback
from charmwire_controller.model.crossmodel import offers, saas

CHARMS = {
    "db": ("db", Endpoint.PROVIDER, ["sql", "stats"]),
    "db2": ("db", Endpoint.PROVIDER, ["sql"]),
    "web": ("web", Endpoint.REQUIRER, ["sql"]),
}
WEB = {"name": "web", "charm": "web"}


class Models:
    """The models data and shop, with no units and no replicator. Ann has write access to both."""

    def __init__(self):
        self.states, self._random = {name: Snapshot() for name in (SHARED, "data", "shop")}, random.Random(0)
        shared = self.states[SHARED]
        shared.put(Identity(id="admin", name="admin", kind=Identity.OPERATOR))
        shared.put(*(Identity(id=name, name=name, kind=Identity.USER) for name in ("ann", "bob")))
        for model in ("data", "shop"):
            shared.put(ModelName(name=model, uuid=model), AccessGrant(user="ann", model=model, level=Access.WRITE))
            self.states[model].put(Model(name=model, uuid=model, owner="admin"))
            for digest, (name, role, endpoints) in CHARMS.items():
                charm = Charm(
                    name=name, endpoints=[Endpoint(name=each, role=role, interface=each) for each in endpoints]
                )
                self.states[model].put(Archive(digest=digest, state=Archive.READY, charm=charm))

    def do(self, model, rule, request, user="admin"):
        change = Change(self.states.__getitem__, 1000.0, self._random, Cause(actor=user))
        change.user = self.states[SHARED].get(Identity, user)
        reply = rule(change.partition(model), request)
        for name, txn in change.partitions.items():
            for (table, key), record in txn.changes.items():
                self.states[name].set(table, key, record)
        return reply

    def apply(self, model, user="admin", prune=False, dry_run=False, **bundle):
        request = ApplyRequest(bundle=bundle, prune=prune, dry_run=dry_run, controller="here")
        return lines(self.do(model, apply.apply, request, user))

    def offer(self, endpoints=("sql",), acl=None, charm="db", **options):
        db = {"name": "db", "charm": charm, "offers": {"pg": {"endpoints": endpoints, "acl": acl}} if endpoints else {}}
        return self.apply("data", applications=[db], **options)

    def consume(self, url="data.pg", **options):
        relations = [{"endpoints": ["web", "db"]}]
        return self.apply("shop", applications=[WEB], saas=[{"name": "db", "url": url}], relations=relations, **options)

    def undo(self, model, user="admin", to=0):
        return lines(self.do(model, rollback.rollback, RollbackRequest(to=to), user))

    def exported(self, model, user="admin"):
        bundle, shared = export.export(self.states[model]), self.states[SHARED]
        export.add_access(bundle, self.states[model], shared, shared.get(Identity, user))
        return bundle

    def acl(self):
        return dict(self.exported("data").applications[0].offers["pg"].acl)

    def relations(self, model):
        return [each for each in self.states[model].all(Relation) if not queries.is_dying(each)]


def lines(plan):
    signs = {Difference.ADD: "+", Difference.CHANGE: "~", Difference.REMOVE: "-"}
    return [f"{signs[each.kind]} {each.entity} {each.name} {each.detail}".strip() for each in plan.differences]


@pytest.fixture
def models():
    return Models()


@pytest.fixture
def related(models):
    models.offer(acl={"ann": "consume"})
    models.consume(user="ann")
    return models


def test_the_plans_list_what_crosses(models):
    assert models.offer(acl={"ann": "consume"})[1:] == ["+ offer pg db:sql", "~ access pg ann none -> consume"]
    assert models.consume(user="ann")[1:] == ["+ saas db here:admin/data.pg", "+ relation web:sql db:sql"]
    assert len(models.relations("data")) == 1


def test_a_dry_run_changes_neither_model_nor_anyones_access(models):
    models.offer()
    assert models.offer(acl={"ann": "admin"}, dry_run=True) and models.consume(dry_run=True)
    assert (models.acl(), models.relations("data")) == ({"admin": "admin"}, [])


@pytest.mark.parametrize("user", ["admin", "ann"])
@pytest.mark.parametrize("model", ["data", "shop"])
def test_an_export_applies_with_no_difference(related, model, user):
    request = ApplyRequest(bundle=related.exported(model, user), prune=True, controller="another-name")
    assert lines(related.do(model, apply.apply, request, user)) == []


def test_an_export_has_no_consumer_and_shows_access_only_to_admins(related):
    assert (related.acl(), list(related.exported("data").relations)) == ({"admin": "admin", "ann": "consume"}, [])
    assert not related.exported("data", "ann").applications[0].offers["pg"].acl
    assert "ann" not in str([each.differences for each in history.listing(related.states["data"])])


def test_a_bundle_gives_a_user_no_right_that_the_commands_refuse(models):
    with pytest.raises(PermissionDenied, match="admin of the model"):
        models.offer(user="ann")
    models.offer()
    for change in ({"acl": {"ann": "consume"}}, {"endpoints": ["sql", "stats"]}, {"endpoints": [], "prune": True}):
        with pytest.raises(PermissionDenied):
            models.offer(user="ann", **change)
    with pytest.raises(PermissionDenied, match="not consume it"):
        models.consume(user="ann")
    models.offer(acl={"bob": "read"})
    with pytest.raises(PermissionDenied):
        models.undo("data", user="ann")


@pytest.mark.parametrize(
    ("url", "error", "text"),
    [("data.typo", NotFound, 'SAAS application "db" of the bundle'), ("there:data.pg", Refused, "one controller")],
)
def test_a_wrong_url_is_refused_even_where_the_name_is_consumed(related, url, error, text):
    with pytest.raises(error, match=text):
        related.consume(url)


def test_an_unknown_user_or_level_is_refused(models):
    with pytest.raises(NotFound, match="no user"):
        models.offer(acl={"typo": "read"})
    with pytest.raises(InvalidInput, match="use read, consume or admin"):
        models.offer(acl={"ann": "write"})


def test_prune_revokes_only_where_the_bundle_has_an_acl_and_that_suspends(related):
    assert related.offer(prune=True) == []
    assert related.offer(acl={"bob": "read"}, prune=True) == [
        "~ access pg ann consume -> none",
        "~ access pg bob none -> read",
    ]
    assert related.relations("data")[0].HasField("suspension")
    related.undo("data")
    assert related.acl() == {"admin": "admin", "ann": "consume"}


def test_no_bundle_or_rollback_ends_a_consumers_relation(related):
    with pytest.raises(Refused, match="offer has 1 relation"):
        related.offer(endpoints=[], prune=True)
    with pytest.raises(Refused, match="used by 1 consumer"):
        related.apply("data", applications=[WEB], prune=True)
    with pytest.raises(Refused, match="cannot roll back"):
        related.undo("data")


def test_a_rollback_leaves_alone_ends_that_were_since_related_through_another_offer(models):
    offered = {name: {"endpoints": ["sql"]} for name in ("pg", "other")}
    models.apply("data", applications=[{"name": "db", "charm": "db", "offers": offered}])
    models.consume()
    models.apply("shop", applications=[WEB], prune=True)
    models.do("shop", saas.integrate, IntegrateRequest(endpoints=["web", "data.other"]))
    plan = models.do("shop", rollback.rollback, RollbackRequest())
    assert [each.entity for each in plan.differences] == ["saas"]
    assert "related through another offer" in plan.notes[0]


def test_a_pruned_offer_comes_back_with_its_access(models):
    models.offer(acl={"ann": "consume"})
    assert models.offer(endpoints=[], prune=True) == ["- offer pg db:sql"]
    assert models.undo("data") == ["+ offer pg db:sql", "~ access pg ann none -> consume"]


def test_an_offer_that_one_change_removed_and_the_next_put_back_is_left_running(models):
    models.offer()
    models.offer(endpoints=[], prune=True)
    models.offer()
    models.consume()
    assert models.undo("data", to=2) == []


def test_one_apply_can_drop_an_endpoint_from_the_charm_and_from_its_offer(models):
    models.offer(endpoints=["sql", "stats"])
    assert models.offer(charm="db2")[1:] == ["~ offer pg db:sql,stats -> db:sql"]
    assert models.undo("data")[1:] == ["~ offer pg db:sql -> db:sql,stats"]


def test_a_pruned_saas_application_comes_back_with_its_relation_and_networks(models):
    models.offer()
    models.apply("shop", applications=[WEB])
    models.do("shop", saas.integrate, IntegrateRequest(endpoints=["web", "data.pg"], via=["192.0.2.0/24"]))
    assert models.apply("shop", applications=[WEB], prune=True) == [
        "- saas pg admin/data.pg",
        "- relation web:sql pg:sql",
    ]
    assert models.undo("shop") == ["+ saas pg admin/data.pg", "+ relation web:sql pg:sql"]
    assert list(models.relations("shop")[0].link.via) == ["192.0.2.0/24"]


def test_a_saas_application_whose_offer_has_gone_stays_removed(related):
    related.apply("shop", applications=[WEB], prune=True)
    related.do("data", offers.remove, RemoveRequest(names=["pg"]))
    plan = related.do("shop", rollback.rollback, RollbackRequest())
    assert (lines(plan), plan.notes[0]) == ([], "db stays removed, as its offer has gone")


def test_applying_again_reconnects_to_an_offer_that_was_made_anew(related):
    related.do("data", offers.remove, RemoveRequest(names=["pg"], force=True))
    related.offer()
    related.consume()
    assert [each.link.offer_uuid for each in related.relations("shop")] == [
        related.states["data"].get(Offer, "pg").uuid
    ]


def test_an_application_can_move_to_another_model_and_back(models):
    models.offer()
    local = Bundle(applications=[WEB, {"name": "db", "charm": "db"}], relations=[{"endpoints": ["web", "db"]}])
    models.do("shop", apply.apply, ApplyRequest(bundle=local))
    assert models.consume(prune=True)[0] == "- application db"
    assert [each.link.consuming for each in models.relations("shop")] == [True]
    models.undo("shop")
    assert [each.link.consuming for each in models.relations("shop")] == [False]
    assert not models.exported("shop").saas


def test_an_endpoint_can_be_related_before_the_stand_in_has_heard_that_it_is_offered(models):
    models.offer(endpoints=["stats"])
    models.apply("shop", applications=[WEB], saas=[{"name": "db", "url": "data.pg"}])
    models.offer(endpoints=["sql"])
    assert models.consume() == ["+ relation web:sql db:sql"]


def test_a_relation_whose_endpoint_is_no_longer_offered_stays_removed(related):
    related.apply("shop", applications=[WEB], prune=True)
    related.offer(endpoints=["stats"])
    assert related.undo("shop") == ["+ saas db here:admin/data.pg"]
