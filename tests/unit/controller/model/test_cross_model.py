"""Relations across models, from the commands to the hooks on both sides."""

import asyncio
import contextlib
import itertools
import random
import re
import types

import pytest
from tests.support.etcd import until
from tests.support.stores import Link, MemoryStore
from tests.unit.controller.model.several_models import Controller

from charmwire import errors, settings
from charmwire.state import queries, tables
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.enrolment_pb2 import ChangeAccessRequest, RemoveUserRequest
from charmwire.v1.offers_pb2 import FindOffersRequest
from charmwire.v1.operator_pb2 import AddUnitsRequest, RefreshRequest
from charmwire.v1.records_pb2 import (
    Bag,
    Counter,
    Identity,
    Model,
    Offer,
    Relation,
    RemoteApplication,
    Removal,
    Storage,
    Unit,
)
from charmwire.v1.secret_calls_pb2 import ListSecretsRequest, RevealSecretRequest
from charmwire.v1.secrets_pb2 import Secret, SecretContent, SecretEdit, SecretGrant, SecretHold, SecretReader
from charmwire.v1.steps_pb2 import BagWrite
from charmwire_controller.backup import restore
from charmwire_controller.db.txn import Change
from charmwire_controller.model import grants, refresh, rights, units, workload
from charmwire_controller.model.crossmodel import replication
from charmwire_controller.model.hooks import tools
from charmwire_controller.model.secrets import commands
from charmwire_controller.views import bags, offers, status
from charmwire_controller.views.why import Why
from charmwire_controller.workers.replicator import Replicator

CROSSING = (Relation, Bag, RemoteApplication, SecretGrant, SecretHold)
PROVIDES = {"sql": "sql", "admin": {"interface": "admin", "limit": 1}}


@pytest.fixture
def world():
    """prod offers postgres as db. shop has storefront, whose ids and relation ids differ from prod's."""
    controller = Controller()
    prod, shop = controller.add_model("prod"), controller.add_model("shop")
    prod.deploy("postgres", provides=PROVIDES, peers={"cluster": "cluster"})
    prod.offer("postgres", "sql", "admin", name="db")
    shop.deploy("storefront", requires={"data": "sql", "tool": "admin"})
    return types.SimpleNamespace(controller=controller, prod=prod, shop=shop, settle=controller.settle)


@pytest.fixture
def joined(world):
    """Settled, as relation 0 in shop and relation 1 in prod."""
    world.shop.integrate("storefront:data", "prod.db")
    world.ran = world.settle()
    (world.proxy,) = world.prod.proxies()
    return world


def relation_hooks(ran, unit, endpoint):
    return [hook.removeprefix(f"{endpoint}-relation-") for hook in ran.get(unit, ()) if hook.startswith(endpoint)]


def left_over(model):
    """What a relation across models has left behind."""
    found = [record for table in CROSSING for record in model.state.all(table)]
    found += [each for each in model.state.all(Secret) if each.id.startswith("secret:")]
    found += [each for each in model.state.all(SecretReader) if each.secret.startswith("secret:")]
    peers = {each.id for each in model.state.all(Relation) if len(each.ends) == 1}
    return [
        each
        for each in found
        if not (isinstance(each, Relation) and each.id in peers)
        and not (isinstance(each, Bag) and each.relation in peers)
        and not (isinstance(each, RemoteApplication) and not each.proxy and not queries.is_dying(each))
    ]


def add_user(controller, name, *held):
    controller.shared.put(Identity(id=name, name=name, kind=Identity.USER))
    for level, subject in held:
        change_access(controller, grants.grant, name, level, subject)


def change_access(controller, rule, user, level, subject):
    where = {"offers" if "." in subject else "models": [subject]}
    return controller.do(tables.SHARED, rule, ChangeAccessRequest(user=user, level=level, **where)).notes


def find(controller, user, **filters):
    states = [each.state for each in controller.models]
    caller = rights.user_named(controller.shared, user)
    return offers.find(states, controller.shared, caller, FindOffersRequest(**filters))


def test_each_side_sees_an_ordinary_relation_under_its_own_names(joined):
    prod, shop, proxy = joined.prod, joined.shop, joined.proxy
    assert re.fullmatch("remote-[0-9a-f]{32}", proxy)
    assert relation_hooks(joined.ran, "shop/storefront/0", "data") == ["created", "joined db/0", "changed db/0"]
    assert relation_hooks(joined.ran, "prod/postgres/0", "sql") == [
        "created",
        f"joined {proxy}/0",
        f"changed {proxy}/0",
    ]
    prod.set("postgres/0", 1, host="postgres/0")
    prod.set("postgres/0", 1, application=True, port="5432")
    shop.set("storefront/0", 0, name="orders")
    ran = joined.settle()
    assert (shop.bag(0, "db/0"), shop.bag(0, "db")) == ({"host": "postgres/0"}, {"port": "5432"})
    assert prod.bag(1, f"{proxy}/0") == {"name": "orders"}
    assert relation_hooks(ran, "shop/storefront/0", "data") == ["changed", "changed db/0"]
    prod.set("postgres/0", 1, host="")
    joined.settle()
    assert shop.bag(0, "db/0") == {}


def test_status_lists_stand_ins_apart_from_applications(joined):
    joined.prod.do(workload.set_status, "postgres/0", joined.prod.state.get(Unit, "postgres/0").id, "active", "up")
    joined.settle()
    ours, theirs = joined.shop.status(), joined.prod.status()
    assert [each.name for each in (*ours.applications, *theirs.applications)] == ["storefront", "postgres"]
    assert [(each.name, each.url, each.status.current, each.status.message) for each in ours.saas] == [
        ("db", "here:admin/prod.db", "active", "up")
    ]
    assert [(each.name, each.connected, each.active) for each in theirs.offers] == [("db", 1, 1)]
    assert not theirs.saas
    shown = bags.of_unit(joined.shop.state, joined.shop.state.get(Unit, "storefront/0"), 0).relations[0]
    assert [bag.owner for side in shown.sides for bag in side.units] == ["storefront/0", "db/0"]


def test_the_offering_model_holds_none_of_the_consumers_names(joined):
    joined.shop.edit_secret("storefront/0", joined.shop.share("storefront/0", 0, "one"), "two")
    joined.shop.set("storefront/0", 0, name="orders")
    joined.shop.remove("unit", "storefront/0")
    joined.controller.replicate()
    stored = "".join(str(record) for table in tables.DECLARATIONS for record in joined.prod.state.all(table))
    assert "orders" in stored
    assert not re.search("storefront|shop", stored)


def test_consumers_of_one_name_are_kept_apart(joined):
    blog = joined.controller.add_model("blog")
    blog.deploy("storefront", requires={"data": "sql"})
    blog.integrate("prod.db:sql", "storefront")
    joined.shop.integrate("storefront:tool", "db")
    joined.settle()
    blog.set("storefront/0", 0, name="posts")
    joined.settle()
    first, second = joined.prod.proxies()
    assert (joined.prod.bag(1, f"{first}/0"), joined.prod.bag(2, f"{second}/0")) == ({}, {"name": "posts"})
    assert joined.prod.state.get(Relation, 3).ends[1].application == first


def test_a_unit_that_leaves_departs_and_its_bag_is_dropped(joined):
    joined.prod.do(units.add_requested, AddUnitsRequest(application="postgres"))
    joined.settle()
    joined.prod.remove("unit", "postgres/1")
    assert relation_hooks(joined.settle(), "shop/storefront/0", "data") == ["departed db/1"]
    assert joined.shop.state.get(Bag, "0/db/1") is None


def test_replication_reads_only_what_has_changed(world):
    def cost_with(count):
        world.prod.do(
            units.add_requested, AddUnitsRequest(application="postgres", count=count, placements=["0"] * count)
        )
        world.settle()
        world.prod.set("postgres/0", 1, count=str(count))
        world.controller.deliver((world.prod.uuid, world.shop.uuid))
        return [(len(txn.reads), len(txn.scans), len(txn.changes)) for txn in world.controller.last.partitions.values()]

    world.shop.integrate("storefront:data", "prod.db")
    few = cost_with(1)
    assert cost_with(6) == few
    assert not any(scans for _, scans, _ in few)


def test_an_update_takes_in_changes_that_are_committed_with_it(joined):
    """Group commit lets the replicator read a hook's writes before it has been told of them."""
    prod, shop = joined.prod, joined.shop
    prod.set("postgres/0", 1, twin="old")
    hook = Change(joined.controller.partition, 0, random.Random(0)).partition(prod.uuid)
    for owner in ("postgres/0", "postgres"):
        hook.put(Bag(relation=1, owner=owner, values={"twin": "new"}, version=9, present="/" in owner))
    change = Change(lambda name: hook if name == prod.uuid else joined.controller.partition(name), 0, random.Random(0))
    replication.deliver(txn := change.partition(shop.uuid), prod.uuid, joined.controller.wanted[prod.uuid, shop.uuid])
    assert [queries.bag(txn, 0, owner).values["twin"] for owner in ("db/0", "db")] == ["new", "new"]


async def test_a_consumer_busy_on_another_controller_does_not_stall_the_offering_model(joined, connect, start):
    prod, shop, store = joined.prod.uuid, joined.shop.uuid, await connect(MemoryStore())
    here, there = await start(link := Link(store)), await start(store)
    for model in (joined.prod, joined.shop):
        records = [record for table in (Model, *CROSSING) for record in model.state.all(table)]
        await there.transact(model.uuid, lambda txn, records=records: list(map(txn.put, records)))
    transact, is_sending, attempts = link.transact, asyncio.Event(), []

    def chatter(txn):
        with txn.edit(Bag(relation=0, owner="storefront/0")) as bag:
            bag.version += 1
            bag.values["count"] = str(bag.version)

    async def lose_the_race(guards, writes):
        attempts.append(is_sending.set())
        await there.transact(shop, chatter)
        return await transact(guards, writes)

    await there.transact(shop, chatter)
    await here.sync()
    link.transact = lose_the_race
    async with asyncio.TaskGroup() as tasks:
        replicator = tasks.create_task(Replicator(here).run())
        await is_sending.wait()
        await here.transact(prod, lambda txn: txn.put(Counter(name="own")))
        assert len(attempts) < 10
        link.transact = transact
        await until(lambda: not replication.is_behind(here.partition, (shop, prod)))
        replicator.cancel()


def test_a_restore_wakes_nobody_and_loses_nothing_that_was_on_its_way(joined):
    uri = joined.prod.share("postgres/0", 1, "one")
    joined.settle()
    joined.shop.read_secret("storefront/0", uri)
    joined.shop.set("storefront/0", 0, name="orders")
    for model, amount in ((joined.prod, 1001), (joined.shop, 1000)):
        model.do(restore._bump_counters, restore.CounterBump(names=1000, versions=amount))
    for route in joined.controller.wanted:
        joined.controller.wanted[route] = replication.Wanted(everything=True)
    assert joined.settle() == {"prod/postgres/0": [f"sql-relation-changed {joined.proxy}/0"]}
    assert joined.prod.bag(1, f"{joined.proxy}/0") == {"name": "orders"}
    joined.prod.edit_secret("postgres/0", uri, "two")
    assert joined.settle()["shop/storefront/0"] == ["secret-changed"]
    assert joined.shop.read_secret("storefront/0", uri, refresh=True) == "two"


def test_goal_state_and_egress_subnets(world):
    world.shop.integrate("storefront:data", "prod.db", via=["203.0.113.0/24", "198.51.100.7"])
    world.settle()
    (proxy,) = world.prod.proxies()
    assert queries.bag(world.prod.state, 1, f"{proxy}/0").values["egress-subnets"] == "203.0.113.0/24,198.51.100.7/32"
    assert queries.bag(world.shop.state, 0, "db/0").values["egress-subnets"] == "10.0.0.1/32"
    assert find(world.controller, "admin")[0].connections[0].ingress_subnets == ["203.0.113.0/24", "198.51.100.7/32"]
    goals = []
    for model, unit in ((world.shop, "storefront/0"), (world.prod, "postgres/0")):
        model.now += 1000
        goal = tools.goal_state(model.state, model.begin(unit))
        goals.append({endpoint: list(each.members) for endpoint, each in goal.relations.items()})
    assert goals == [{"data": ["here:admin/prod.db"]}, {}]
    model = queries.model(world.shop.state)
    model.settings["egress-subnets"].text = "192.0.2.0/24"
    assert settings.egress_subnets(model, None, "10.0.0.1") == ["192.0.2.0/24"]


REFUSALS = {
    "no endpoint": (lambda w: w.prod.offer("postgres"), "name its endpoints"),
    "peer": (lambda w: w.prod.offer("postgres", "cluster"), "peer endpoint"),
    "endpoint in use": (lambda w: w.prod.offer("postgres", "admin", name="db"), "relation 1 uses its endpoint sql"),
    "another controller": (lambda w: w.shop.consume("there:prod.db"), "only models of one controller"),
    "another owner": (lambda w: w.shop.consume("maria/prod.db"), "not found"),
    "endpoint in URL": (lambda w: w.shop.consume("prod.db:sql"), "names an endpoint"),
    "own offer": (lambda w: w.prod.consume("prod.db"), "own offer"),
    "application's name": (lambda w: w.shop.consume("prod.db", "storefront"), "has an application called"),
    "SAAS name": (lambda w: w.shop.deploy("db"), "a SAAS application has that name"),
    "proxy's name": (lambda w: w.shop.consume("prod.db", w.proxy), "kept for consumers"),
    "two URLs": (lambda w: w.shop.integrate("prod.db", "prod.db"), "more than one remote"),
    "twice": (lambda w: w.shop.integrate("storefront:data", "prod.db"), "already exists"),
    "not offered": (lambda w: w.shop.integrate("storefront", "db:juju-info"), "has no endpoint"),
    "everybody": (lambda w: w.shop.integrate("storefront:tool", "db", via=["0.0.0.0/0"]), "not allowed"),
    "no such application": (lambda w: w.shop.integrate("missing", "prod.db"), "not found"),
    "suspend by the consumer": (lambda w: w.shop.suspend(0), "not associated with an offer"),
    "SAAS as an application": (lambda w: w.shop.remove("application", "db"), "that is a SAAS application"),
    "connected offer": (lambda w: w.prod.remove("offer", "db"), "offer has 1 relation$"),
    "connected application": (lambda w: w.prod.remove("application", "postgres"), "used by 1 consumer$"),
    "charm without it": (
        lambda w: w.prod.do(
            refresh.refresh,
            RefreshRequest(application="postgres", charm=w.prod.charm("postgres", provides={"sql": "sql"})),
        ),
        "drops or changes admin",
    ),
}


@pytest.mark.parametrize(("command", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(joined, command, message):
    with pytest.raises(errors.CharmwireError, match=message):
        command(joined)


def test_the_offering_side_refuses_at_once_what_it_cannot_take(joined):
    shop = joined.shop
    shop.consume("prod.db", "again")
    with pytest.raises(errors.AlreadyExists, match="through another SAAS application"):
        shop.integrate("storefront:data", "again")
    with pytest.raises(errors.InvalidInput, match="between saas applications"):
        shop.relate("db", "again")
    shop.deploy("backup", requires={"tool": "admin", "beside": {"interface": "sql", "container_scope": True}})
    with pytest.raises(errors.InvalidInput, match="must be globally scoped"):
        shop.relate("backup:beside", "db")
    shop.relate("storefront:tool", "db")
    with pytest.raises(errors.Refused, match=r"prod\.db:admin has reached its limit of 1$"):
        shop.relate("backup:tool", "db")


def test_the_last_command_wins_before_the_other_model_has_heard(joined):
    prod, shop = joined.prod, joined.shop
    shop.remove("relation", "0")
    shop.integrate("storefront:data", "db")
    prod.remove("relation", "2")
    shop.integrate("storefront:data", "db")
    shop.remove("saas", "db")
    prod.remove("offer", "db")
    prod.offer("postgres", "sql", name="db")
    shop.integrate("storefront:data", "prod.db")
    ran = joined.settle()
    expected = ["departed db/0", "broken", "created", "joined db/0", "changed db/0"]
    assert relation_hooks(ran, "shop/storefront/0", "data") == expected
    assert [each.status for each in shop.status().relations] == ["joined"]
    assert len(shop.state.all(RemoteApplication)) == len(prod.proxies()) == 1


def test_a_local_application_gives_way_to_an_offer_of_its_name(world):
    world.shop.deploy("db", provides={"sql": "sql"})
    world.shop.relate("storefront", "db")
    world.settle()
    world.shop.remove("application", "db")
    world.shop.integrate("storefront:data", "prod.db")
    hooks = relation_hooks(world.settle(), "shop/storefront/0", "data")
    assert hooks == ["departed db/0", "broken", "created", "joined db/0", "changed db/0"]
    assert "unit:db/0" not in tables.topics_of(queries.bag(world.shop.state, 1, "db/0"))


def test_an_offer_made_again_does_not_reconnect_old_consumers(joined):
    joined.prod.remove("offer", "db", force=True)
    joined.prod.offer("postgres", "sql", name="db")
    joined.settle()
    (saas,) = joined.shop.status().saas
    assert (saas.status.current, saas.status.message) == ("terminated", "offer has been removed")
    with pytest.raises(errors.Refused, match="has been removed"):
        joined.shop.relate("storefront:data", "db")
    assert joined.shop.consume("prod.db").notes == ["it replaces the db whose offer has been removed"]


def test_suspension_breaks_the_relation_and_resuming_joins_the_same_id(joined):
    prod, shop, proxy = joined.prod, joined.shop, joined.proxy
    uri = prod.share("postgres/0", 1, "one")
    prod.set("postgres/0", 1, host="a")
    joined.settle()
    assert shop.read_secret("storefront/0", uri) == "one"
    prod.suspend(1, message="unpaid")
    assert prod.status().relations[1].status == "suspending"
    assert prod.next("postgres/0").reason == Removal.RELATION_SUSPENDED
    prod.set("postgres/0", 1, host="b")
    prod.edit_secret("postgres/0", uri, "two")
    ran = joined.settle()
    assert ran["shop/storefront/0"] == ["data-relation-departed db/0", "data-relation-broken"]
    assert relation_hooks(ran, "prod/postgres/0", "sql") == [f"departed {proxy}/0", "broken"]
    assert [(each.status, each.message) for each in shop.status().relations] == [("suspended", "unpaid")]
    assert (shop.bag(0, "db/0"), shop.state.all(SecretContent), shop.unsettled()) == ({}, [], [])
    with pytest.raises(errors.PermissionDenied):
        shop.read_secret("storefront/0", uri)
    prod.suspend(1, False)
    assert relation_hooks(joined.settle(), "shop/storefront/0", "data") == ["created", "joined db/0", "changed db/0"]
    assert (shop.bag(0, "db/0"), shop.read_secret("storefront/0", uri)) == ({"host": "b"}, "two")


def test_consuming_needs_the_right_and_losing_it_suspends(world):
    controller, prod, shop = world.controller, world.prod, world.shop
    add_user(controller, "maria", (Access.WRITE, "shop"))
    refusals = []
    for level in (Access.READ, Access.CONSUME):
        controller.user = "maria"
        with pytest.raises(errors.CharmwireError) as refused:
            shop.consume("prod.db")
        refusals.append((refused.value.reason, len(find(controller, "maria"))))
        controller.user = "admin"
        change_access(controller, grants.grant, "maria", level, "prod.db")
    assert refusals == [("OFFER_NOT_FOUND", 0), ("CANNOT_CONSUME", 1)]
    controller.user = "maria"
    shop.integrate("storefront:data", "prod.db")
    controller.user = "admin"
    (hers,), (his,) = find(controller, "maria"), find(controller, "admin", connected_user="maria")
    assert (dict(hers.users), hers.application, len(hers.connections)) == ({"maria": "consume"}, "", 0)
    assert (dict(his.users), his.application) == ({"admin": "admin", "maria": "consume"}, "postgres")
    assert find(controller, "maria", application="postgres") == []

    (note,) = change_access(controller, grants.revoke, "maria", Access.CONSUME, "prod.db")
    assert note == "relation 1 to admin/prod.db is suspended: user maria may not consume the offer"
    world.settle()
    prod.do(workload.set_status, "postgres/0", prod.state.get(Unit, "postgres/0").id, "active", "private")
    world.settle()
    assert shop.status().saas[0].status.message == "user maria may not consume the offer"
    with pytest.raises(errors.Refused, match="cannot resume"):
        prod.suspend(1, False)
    with pytest.raises(errors.PermissionDenied, match="no longer may"):
        shop.relate("storefront:tool", "db")
    change_access(controller, grants.grant, "maria", Access.CONSUME, "prod.db")
    world.settle()
    assert (shop.status().saas[0].status.message, shop.status().relations[0].status) == ("private", "suspended")
    prod.suspend(1, False)

    assert controller.do(tables.SHARED, grants.remove_user, RemoveUserRequest(name="maria")).notes == [note]
    shop.consume("prod.db")
    prod.suspend(1, False)
    world.settle()
    assert [each.status for each in shop.status().relations] == ["joined"]
    prod.remove("offer", "db", force=True)
    assert not any(each.offer for each in controller.shared.all(AccessGrant))


def test_a_model_is_not_settled_while_a_change_is_on_its_way(joined):
    prod, shop = joined.prod, joined.shop
    assert shop.unsettled() == prod.unsettled() == []
    shop.set("storefront/0", 0, name="orders")
    on_its_way = "a change is on its way between the models"
    assert (shop.unsettled(), prod.unsettled("postgres")) == ([("db", on_its_way)], [(joined.proxy, on_its_way)])
    joined.controller.replicate()
    assert (shop.unsettled(), shop.unsettled("storefront")) == ([("db", "hooks are due in the other model")], [])
    prod.settle(failing=["sql-relation-changed"])
    joined.controller.replicate()
    assert shop.unsettled() == []


def test_a_wait_follows_what_is_consumed_but_not_other_consumers(joined):
    vault, blog = joined.controller.add_model("vault"), joined.controller.add_model("blog")
    vault.deploy("ca", provides={"tls": "tls"})
    vault.offer("ca", "tls")
    joined.prod.deploy("pool", requires={"sql": "sql", "tls": "tls"})
    joined.prod.relate("pool", "postgres")
    joined.prod.integrate("pool", "vault.ca")
    blog.deploy("posts", requires={"data": "sql"})
    blog.integrate("posts", "prod.db")
    joined.settle()
    blog.do(units.add_requested, AddUnitsRequest(application="posts"))
    assert (bool(joined.prod.unsettled()), joined.shop.unsettled()) == (True, [])
    vault.do(units.add_requested, AddUnitsRequest(application="ca"))
    assert joined.shop.unsettled() == [("db", "hooks are due in the other model")]


def test_an_offering_models_wait_follows_its_consumers_consumers(joined):
    prod, shop, till = joined.prod, joined.shop, joined.controller.add_model("till")
    shop.deploy("api", provides={"rest": "rest"}, requires={"data": "sql"})
    shop.integrate("api", "db")
    shop.offer("api", "rest")
    till.deploy("pos", requires={"rest": "rest"})
    till.integrate("pos", "shop.api")
    joined.settle()
    assert prod.unsettled() == []
    till.set("pos/0", 0, table="sales")
    assert [text for _, text in prod.unsettled()] == ["hooks are due in the other model"]
    joined.settle()
    till.do(units.add_requested, AddUnitsRequest(application="pos"))
    assert prod.unsettled()


def test_a_wait_covers_a_unit_whose_volume_is_being_attached(joined):
    prod, shop = joined.prod, joined.shop
    prod.state.put(Storage(name="data/0", unit="postgres/0", attaching=True))
    assert shop.unsettled() == [("db", "hooks are due in the other model")]
    prod.state.put(Storage(name="data/0", unit="postgres/0", attaching=True, problem="the pool is full"))
    assert shop.unsettled() == []


def test_a_suspended_consumers_writes_cost_the_offering_model_nothing(joined):
    joined.prod.suspend(1)
    joined.settle()
    joined.shop.set("storefront/0", 0, name="orders")
    assert not joined.controller.wanted
    joined.prod.suspend(1, False)
    joined.settle()
    assert joined.prod.bag(1, f"{joined.proxy}/0") == {"name": "orders"}


def test_what_is_added_by_a_url_can_be_removed_by_it(joined):
    shop = joined.shop
    for url, message in (("other.db", "does not consume"), ("far:prod.db", 'on controller "far"')):
        with pytest.raises(errors.CharmwireError, match=message):
            shop.remove("saas", url)
    shop.consume("prod.db", "pg")
    with pytest.raises(errors.InvalidInput, match="is consumed as db"):
        shop.remove("relation", "storefront", "prod.db")
    shop.remove("saas", "pg")
    shop.remove("relation", "storefront", "admin/prod.db:sql")
    assert queries.is_dying(shop.state.get(Relation, 0))
    shop.remove("saas", "here:prod.db")
    joined.settle()
    assert not shop.state.all(RemoteApplication)


def test_the_status_of_a_saas_application_alone_has_its_relations(joined):
    shown = [status.of_model(joined.shop.state, 0, [pattern]).relations for pattern in ("db", "other", "error")]
    assert list(map(len, shown)) == [1, 0, 0]


def test_why_looks_across_only_for_those_who_may(joined):
    joined.prod.set("postgres/0", 1, ready="false")
    joined.settle()
    shop, unit = joined.shop, joined.shop.state.get(Unit, "storefront/0")
    assert "data: db/0 has published ready=false" in Why(shop.state, shop.shared, shop.now).parts(unit)[0].details
    (part,) = Why(shop.state, shop.shared, shop.now, readable=joined.controller.partition).parts(unit)
    assert "data: in model prod, postgres/0 has published ready=false" in part.details


def test_the_other_model_is_never_told_that_it_is_being_destroyed(joined):
    joined.prod.remove("model", force=True)
    joined.controller.replicate()
    step = joined.shop.next("storefront/0")
    assert (step.hook, step.reason) == ("data-relation-departed", Removal.RELATION_REMOVED)


REMOVALS = [
    ("shop", "relation", "0"),
    ("prod", "relation", "1"),
    ("shop", "saas", "db"),
    ("prod", "offer", "db"),
    ("shop", "application", "storefront"),
    ("prod", "application", "postgres"),
    ("shop", "model"),
    ("prod", "model"),
]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("pair", list(itertools.combinations_with_replacement(REMOVALS, 2)), ids=str)
def test_any_two_removals_leave_nothing_behind(joined, pair, force):
    prod, shop = joined.prod, joined.shop
    uris = prod.share("postgres/0", 1, "one"), shop.share("storefront/0", 0, "two")
    joined.controller.replicate()
    assert (shop.read_secret("storefront/0", uris[0]), prod.read_secret("postgres/0", uris[1])) == ("one", "two")
    # The last makes sure, where both of the others are refused.
    for model, *what in (*(pair[::-1] if force else pair), REMOVALS[0]):
        with contextlib.suppress(errors.Refused):
            getattr(joined, model).remove(*what, force=force)
    joined.settle()
    assert left_over(prod) == left_over(shop) == []


def test_fault_1_an_offer_keeps_no_connection_once_its_consumer_has_gone(joined):
    joined.shop.remove("model")
    joined.settle()
    assert [(each.connected, each.active) for each in joined.prod.status().offers] == [(0, 0)]
    assert not joined.prod.remove("offer", "db").notes


@pytest.mark.parametrize(
    "order", [("prod", "shop"), ("shop", "prod"), ("prod", "rest", "shop"), ("shop", "rest", "prod")]
)
def test_fault_2_models_die_in_either_order_or_together(joined, order):
    for name in order:
        joined.settle() if name == "rest" else getattr(joined, name).remove("model")
    joined.settle()
    for model in (joined.prod, joined.shop):
        assert not any(model.state.count(table) for table in (*CROSSING, Unit, Offer))


def test_fault_3_removing_a_saas_needs_nothing_from_the_other_side(joined):
    joined.shop.remove("saas", "db")
    assert joined.shop.settle()["storefront/0"] == ["data-relation-departed db/0", "data-relation-broken"]
    assert joined.shop.state.all(RemoteApplication) == left_over(joined.shop) == []
    assert joined.shop.remove("saas", "db").notes == ["SAAS application db has already been removed"]


def test_fault_4_removing_one_offer_leaves_the_applications_others(joined):
    joined.prod.offer("postgres", "admin", name="tools")
    joined.shop.integrate("storefront", "prod.tools")
    joined.settle()
    joined.prod.remove("offer", "tools", force=True)
    ran = joined.settle()
    assert ran["shop/storefront/0"] == ["tool-relation-departed tools/0", "tool-relation-broken"]
    assert [each.status for each in joined.shop.status().relations] == ["joined"]
    assert joined.prod.proxies() == [joined.proxy]


def test_fault_5_offering_again_says_what_it_drops(joined):
    reply = joined.prod.offer("postgres", "sql", name="db")
    assert (reply.dropped, reply.notes) == (["admin"], ["offer db no longer has admin"])
    joined.settle()
    assert [each.name for each in joined.shop.status().saas[0].endpoints] == ["sql"]


def test_fault_6_a_refused_update_stores_nothing(joined):
    before = joined.prod.status()
    with pytest.raises(errors.InvalidInput, match='has no endpoint "sqll"'):
        joined.prod.offer("postgres", "sql", "sqll", name="db")
    assert not joined.controller.last.has_writes
    assert joined.prod.status() == before


def test_fault_7_a_proxy_goes_in_the_transaction_that_deletes_its_relation(joined):
    joined.shop.remove("application", "storefront")
    joined.controller.replicate()
    while step := joined.prod.next("postgres/0"):
        joined.prod.finish(joined.prod.begin("postgres/0", step=step))
    assert joined.prod.proxies()
    joined.prod.reconcile()
    deleted = {table for table, _ in joined.controller.last.partition(joined.prod.uuid).changes}
    assert {Relation, RemoteApplication, Bag} <= deleted
    assert left_over(joined.prod) == []


SIDES = {
    "fault 8, from the offer": ("prod", "postgres/0", 1, "shop", "storefront/0"),
    "fault 10, from the consumer": ("shop", "storefront/0", 0, "prod", "postgres/0"),
}


@pytest.mark.parametrize(("owning", "owner", "relation", "reading", "reader"), SIDES.values(), ids=SIDES)
def test_faults_8_and_10_a_secret_is_tracked_as_in_one_model(joined, owning, owner, relation, reading, reader):
    ours, theirs = getattr(joined, owning), getattr(joined, reading)
    uri = ours.share(owner, relation, "one")
    assert joined.settle() == {}
    assert theirs.read_secret(reader, uri, label="login") == "one"
    ours.edit_secret(owner, uri, "two")
    joined.controller.replicate()
    assert (theirs.next(reader).secret, theirs.next(reader).secret_label) == (uri, "login")
    assert joined.settle() == {f"{reading}/{reader}": ["secret-changed"]}
    assert [theirs.read_secret(reader, label="login", peek=peek) for peek in (True, False)] == ["two", "one"]
    assert theirs.read_secret(reader, uri, refresh=True) == "two"
    assert joined.settle() == {f"{owning}/{owner}": ["secret-remove"]}
    ours.edit_secret(owner, uri, access=[SecretEdit.Access(revoke=True, relation=relation)])
    joined.settle()
    with pytest.raises(errors.NotFound):
        theirs.read_secret(reader, uri)
    assert theirs.state.all(SecretContent) == ours.state.all(SecretHold) == []


def test_fault_9_a_grant_arrives_with_the_bag_that_names_it(joined):
    prod, shop = joined.prod, joined.shop
    prod.now += 1000
    attempt = prod.begin("postgres/0")
    added = prod.stage("postgres/0", value="one", creation=SecretEdit.FOR_APPLICATION)
    granted = prod.stage("postgres/0", added.uri, pending=added.pending, access=[SecretEdit.Access(relation=1)])
    prod.finish(attempt, bags=[BagWrite(relation=1, values={"secret": added.uri})], secrets=granted.pending)
    joined.controller.deliver((prod.uuid, shop.uuid))
    assert shop.read_secret("storefront/0", shop.bag(0, "db/0")["secret"]) == "one"


def test_a_revision_is_held_until_the_other_model_knows_of_a_later_one(joined):
    prod, shop = joined.prod, joined.shop
    uri = prod.share("postgres/0", 1, "one")
    joined.settle()
    prod.edit_secret("postgres/0", uri, "two")
    assert prod.next("postgres/0") is None
    assert shop.read_secret("storefront/0", uri) == "one"
    assert joined.settle() == {"shop/storefront/0": ["secret-changed"]}


def test_a_copy_is_only_for_those_whom_it_is_granted_to(joined):
    prod, shop = joined.prod, joined.shop
    shop.do(units.add_requested, AddUnitsRequest(application="storefront"))
    uri = prod.share("postgres/0", 1, "one", to=f"{joined.proxy}/1")
    joined.settle()
    assert shop.read_secret("storefront/1", uri) == "one"
    with pytest.raises(errors.PermissionDenied):
        shop.read_secret("storefront/0", uri)
    with pytest.raises(errors.PermissionDenied):
        shop.edit_secret("storefront/1", uri, "mine")
    with pytest.raises(errors.NotFound):
        shop.read_secret("storefront/1", f"secret:{uri[-20:]}")
    with pytest.raises(errors.NotFound, match="another model"):
        commands.reveal(shop.state, shop.sealer, RevealSecretRequest(secret=uri))
    assert not commands.listing(shop.state, ListSecretsRequest()).secrets


@pytest.mark.parametrize("when", ["before", "after", "while suspended"])
def test_a_grant_to_one_unit_goes_with_that_unit(joined, when):
    prod, shop = joined.prod, joined.shop
    shop.do(units.add_requested, AddUnitsRequest(application="storefront"))
    joined.settle()
    prod.share("postgres/0", 1, "one", to=f"{joined.proxy}/1")
    prod.suspend(1, when == "while suspended")
    if when != "before":
        joined.settle()
    shop.remove("unit", "storefront/1")
    shop.settle()
    joined.settle()
    prod.suspend(1, False)
    joined.settle()
    assert prod.state.all(SecretGrant) == prod.state.all(SecretHold) == shop.state.all(SecretContent) == []


def random_command(rng, controller, uris):
    model = rng.choice(controller.models)
    other = rng.choice([each for each in controller.models if each is not model])
    name, force = rng.choice(["app", "two"]), rng.random() < 0.3
    unit = rng.choice(sorted(each.name for each in model.state.all(Unit)) or ["app/0"])
    relation = rng.choice(sorted(each.id for each in model.state.all(Relation)) or [0])
    uri = rng.choice(uris or ["secret:" + "0" * 20])
    remote_units = sorted(bag.owner for bag in model.state.all(Bag) if bag.present and bag.remote)
    if not model.state.get(Unit, unit):
        return model.deploy(name, provides={"out": "x"}, requires={"in": "x"})
    commands = [
        (2, lambda: model.deploy(name, provides={"out": "x"}, requires={"in": "x"})),
        (4, lambda: model.offer(name, "out", "in", name=f"{model.name}-{name}")),
        (8, lambda: model.integrate(f"{unit[:3]}:{rng.choice(['in', 'out'])}", f"{other.name}.{other.name}-{name}")),
        (1, lambda: model.do(units.add_requested, AddUnitsRequest(application=name))),
        (4, lambda: model.set(unit, relation, rng.random() < 0.3, key=str(rng.randrange(3)))),
        (4, lambda: uris.append(model.share(unit, relation, "one"))),
        (2, lambda: uris.append(model.share(unit, relation, "one", to=rng.choice(remote_units or [""])))),
        (4, lambda: model.edit_secret(unit, uri, str(rng.random()))),
        (6, lambda: model.read_secret(unit, uri, refresh=force)),
        (1, lambda: model.edit_secret(unit, uri, remove_revisions=[rng.randint(1, 3)])),
        (1, lambda: model.edit_secret(unit, uri, access=[SecretEdit.Access(revoke=force, relation=relation)])),
        (4, lambda: model.suspend(relation, rng.random() < 0.5)),
        (1, lambda: model.remove("relation", str(relation), force=force)),
        (1, lambda: model.remove("unit", unit, force=force)),
        (1, lambda: model.remove(*rng.choice([("offer", f"{model.name}-{name}"), ("application", name)]), force=force)),
        (0.5, lambda: model.remove("saas", f"{other.name}-{name}", force=force)),
        (6, lambda: model.settle(unit)),
        (8, lambda: controller.wanted and controller.deliver(rng.choice(sorted(controller.wanted)))),
        (2, controller.replicate),
    ]
    return rng.choices([each for _, each in commands], [weight for weight, _ in commands])[0]()


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_the_changes_that_were_noticed_are_all_that_differs(seed):
    rng, controller, uris = random.Random(seed), Controller(), []
    models = [controller.add_model(name) for name in ("left", "right")]
    for _ in range(250):
        with contextlib.suppress(errors.CharmwireError):
            random_command(rng, controller, uris)
    controller.settle()
    for model in models:
        assert model.unsettled() == []
    for model in rng.sample(models, 2):
        model.remove("model", force=rng.random() < 0.5)
        controller.settle()
        assert not any(left_over(each) for each in models)
