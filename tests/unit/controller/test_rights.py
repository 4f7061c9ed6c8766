"""Granting and revoking, what stays invisible, and what is kept for superusers. e2e/test_access.py has every call."""

import asyncio

import pytest
from tests.support.teams import played

from charmwire.errors import CharmwireError, InvalidInput, NotFound, PermissionDenied, Reason, Refused
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.records_pb2 import DebuggerSession, Machine, Model
from charmwire.v1.reports_pb2 import WaitProgress
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal, TerminalInput
from charmwire_controller.workers import revision_updater


async def levels(teams, user):
    listed = await teams.call(user, "Models.List")
    return {each.model.name: Access.Level.Name(each.access).lower() for each in listed.models}


async def refusal(attempt):
    with pytest.raises(CharmwireError) as caught:
        await attempt
    return type(caught.value), str(caught.value), caught.value.reason, caught.value.facts


@played
async def test_granting_never_lowers_and_revoking_leaves_the_level_below(teams):
    for change, level, left in (
        (teams.grant, "admin", "admin"),
        (teams.grant, "read", "admin"),
        (teams.revoke, "admin", "write"),
        (teams.revoke, "write", "read"),
        (teams.revoke, "admin", "read"),
        (teams.grant, "admin", "admin"),
        (teams.revoke, "read", None),
        (teams.revoke, "write", None),
    ):
        await change("ann", level, "red")
        assert await levels(teams, "ann") == ({"red": left} if left else {})


@played
async def test_the_controllers_levels(teams):
    await teams.grant("ann", "write", "red")
    await teams.grant("ann", "superuser")
    assert await levels(teams, "ann") == {"red": "admin", "blue": "admin"}
    with pytest.raises(Refused, match="is a superuser"):
        await teams.revoke("ann", "read", "red")
    with pytest.raises(Refused, match="admin's access"):
        await teams.revoke("admin", "superuser", by="ann")
    await teams.revoke("ann", "login")
    with pytest.raises(PermissionDenied, match="login has been revoked"):
        await levels(teams, "ann")
    await teams.grant("ann", "login")
    assert await levels(teams, "ann") == {"red": "write"}


@played
async def test_a_reader_of_all_models_reads_later_ones_too(teams):
    await teams.grant("ann", "read", all_models=True)
    await teams.add_model("green")
    assert await levels(teams, "ann") == dict.fromkeys(("red", "blue", "green"), "read")
    with pytest.raises(Refused, match="for all models"):
        await teams.revoke("ann", "read", "red")
    await teams.revoke("ann", "read", all_models=True)
    assert await levels(teams, "ann") == {}


@played
async def test_a_models_admin_grants_that_model_and_nothing_else(teams):
    await teams.add_model("green", owner="ann")
    await teams.grant("ann", "write", "red")
    for error, level, models, more in (
        (PermissionDenied, "read", ["green", "red"], {}),
        (NotFound, "read", ["green", "blue"], {}),
        (NotFound, "read", ["bob/green"], {}),
        (PermissionDenied, "superuser", [], {}),
        (PermissionDenied, "read", [], {"all_models": True}),
        (InvalidInput, "superuser", ["green"], {}),
        (InvalidInput, "read", [], {}),
    ):
        with pytest.raises(error):
            await teams.grant("bob", level, *models, by="ann", **more)
        assert await levels(teams, "bob") == {}
    await teams.grant("bob", "write", "ann/green", by="ann")
    assert set((await teams.call("ann", "Models.Get", model="green")).users) == {"admin", "ann", "bob"}
    assert set((await teams.call("bob", "Models.Get", model="green")).users) == {"bob"}


@pytest.mark.parametrize("has_another", [False, True])
@played
async def test_a_model_that_one_may_not_read_answers_as_one_that_never_was(teams, has_another):
    async def answers():
        methods = ("Models.Get", "Models.Destroy", "Models.Configure", "Reports.GetStatus")
        spellings = ("green", "admin/green", "bob/green", "gren")
        return [await refusal(teams.call("ann", method, model=name)) for method in methods for name in spellings]

    if has_another:
        await teams.grant("ann", "admin", "red")
    before = await answers()
    await teams.add_model("green")
    assert await answers() == before
    await teams.call("admin", "Models.Destroy", model="green", force=True)
    await asyncio.sleep(5)
    assert "green" not in await levels(teams, "admin")
    assert await answers() == before


@played
async def test_a_models_admin_sees_its_destruction_through_and_its_name_passes_nothing_on(teams):
    await teams.grant("ann", "admin", "red")
    waiting = teams.stream("ann", "Reports.Wait", model=teams.uuids["red"], gone=True)
    await anext(waiting)
    await teams.call("ann", "Models.Destroy", model="red", force=True)
    assert [each.outcome async for each in waiting][-1] == WaitProgress.DONE
    assert "already been destroyed" in (await teams.call("ann", "Models.Destroy", model="red")).notes[0]
    assert {grant.model for grant in teams.database.partition(SHARED).all(AccessGrant)} == {teams.uuids["blue"]}
    await teams.add_model("red")
    assert await levels(teams, "ann") == {}


@played
async def test_a_name_that_is_added_again_inherits_nothing(teams):
    await teams.grant("ann", "admin", "red")
    await teams.call("admin", "Users.Remove", name="ann")
    await teams.add_user("ann")
    assert await levels(teams, "ann") == {}


@pytest.mark.parametrize("revoked", [("read", "red"), ("write", "red"), ("login",)], ids=" ".join)
@played
async def test_revoking_ends_a_stream_on_another_controller(teams, revoked):
    await teams.grant("ann", "write", "red", "blue")
    streams = {model: teams.stream("ann", "Reports.Logs", model=model, follow=True) for model in ("red", "blue")}

    async def follow(model):
        async for _ in streams[model]:
            pass

    red, blue = asyncio.create_task(follow("red")), asyncio.create_task(follow("blue"))
    await asyncio.sleep(1)
    await teams.revoke("ann", *revoked)
    with pytest.raises(PermissionDenied):
        await red
    assert blue.done() == (revoked == ("login",))
    blue.cancel()
    await asyncio.gather(blue, return_exceptions=True)


@played
async def test_a_shell_ends_even_if_its_user_has_stopped_reading(teams):
    async def inputs():
        yield TerminalInput(open=OpenTerminalRequest(model="red", unit="plain/0"))
        await asyncio.Event().wait()

    await teams.grant("ann", "admin", "red")
    await teams.call("ann", "Applications.Deploy", model="red", charm="plain")
    await teams.connect("red", "0")
    shell, state = teams.cores[1].api.stream("Terminals.Open", "ann", "", inputs()), teams.database.partition
    await anext(shell)
    await teams.revoke("ann", "admin", "red")
    await asyncio.sleep(5)
    assert not state(teams.uuids["red"]).all(Terminal) and not state(teams.uuids["red"]).all(DebuggerSession)
    with pytest.raises(PermissionDenied):
        await anext(shell)


def settings(name, value):
    return "Models.Configure", {"set": {name: {"text": value}}}


def bundle(**application):
    wanted = {"name": "new", "charm": "plain", "units": 1} | application
    return "Bundles.Apply", {"bundle": {"applications": [wanted]}, "allow_host": True}


def tie(check):
    return "RelationData.SetWhile", {"relation": "ring", "values": {"up": "1"}, "condition": {"check": check}}


# Machine 0 is a host machine with hosted/0. `later` is for host machines, and has no unit yet. plain/0 is confined.
HOST_ROUTES = {
    "add-machine": ("Machines.Add", {"placement": "host"}),
    "deploy to a new one": ("Applications.Deploy", {"application": "new", "charm": "plain", "placements": ["host"]}),
    "deploy to an old one": ("Applications.Deploy", {"application": "new", "charm": "plain", "placements": ["0"]}),
    "add-unit to a new one": ("Units.Add", {"application": "plain", "count": 1, "placements": ["host"]}),
    "add-unit to an old one": ("Units.Add", {"application": "plain", "count": 1, "placements": ["0"]}),
    "the remembered kind": ("Units.Add", {"application": "later", "count": 1}),
    "a bundle": bundle(machine_kind="host"),
    "a bundle, for later": bundle(machine_kind="host", units=0),
    "a rollback": ("Bundles.Rollback", {}),
    "refresh": ("Applications.Refresh", {"application": "hosted", "charm": "newer"}),
    "refresh, for later": ("Applications.Refresh", {"application": "later", "charm": "newer"}),
    "config": ("Applications.Configure", {"application": "hosted", "set": {"word": {"text": "x"}}}),
    "a subordinate": ("Relations.Add", {"endpoints": ["sub", "hosted"]}),
    "exec on a unit": ("Tasks.Enqueue", {"units": ["hosted/0"], "command": "true"}),
    "exec on machines": ("Tasks.Enqueue", {"all_machines": True, "command": "true"}),
    "a tie": tie("exec:true"),
    "a secret": ("Secrets.Update", {"secret": "token", "values": {"value": b"new"}}),
    "a secret's grant": ("Secrets.Grant", {"secret": "token", "applications": ["later"]}),
    "a shell": ("Terminals.Open", {"mode": OpenTerminalRequest.MACHINE, "machine": "0"}),
    "a debugger": ("Terminals.Open", {"unit": "hosted/0"}),
    "default-machine": settings("default-machine", "host"),
    "shared-folders": settings("shared-folders", "/srv"),
    "charmhub-url": settings("charmhub-url", "http://127.0.0.1:9"),
    "lxd-remote": settings("lxd-remote", "other"),
    "a proxy": settings("http-proxy", "http://127.0.0.1:9"),
}


async def with_a_host_machine(teams):
    async def do(method, **fields):
        await teams.call("admin", method, model="red", **fields)

    await teams.grant("ann", "admin", "red")
    await do("Applications.Deploy", application="hosted", charm="plain", placements=["host"])
    await do("Applications.Deploy", application="plain", charm="plain")
    await do("Applications.Deploy", application="sub", charm="sub")
    await do("Secrets.Add", name="token", values={"value": b"old"})
    await do("Secrets.Grant", secret="token", applications=["hosted"])
    await do("Bundles.Apply", **bundle(name="later", machine_kind="host", units=0)[1])
    await do("Bundles.Apply", **bundle(name="hosted", options={"word": {"text": "applied"}})[1])
    await teams.connect("red", "0")


async def attempt(teams, who, method, fields):
    if method == "Terminals.Open":

        async def inputs():
            yield TerminalInput(open={"model": "red", **fields})

        return await anext(teams.cores[0].api.stream(method, who, "", inputs()))
    about = {"actor": {"model": "red", "unit": "hosted/0"}} if method.startswith("RelationData") else {"model": "red"}
    return await teams.call(who, method, **about, **fields)


@played
async def test_every_route_to_the_host_is_for_superusers(teams):
    await with_a_host_machine(teams)
    for name, route in HOST_ROUTES.items():
        [result] = await asyncio.gather(attempt(teams, "ann", *route), return_exceptions=True)
        assert getattr(result, "reason", None) == Reason.SUPERUSER_ONLY, (name, result)


@played
async def test_others_work_beside_a_host_machine_and_may_remove_it(teams):
    await with_a_host_machine(teams)
    for route in (
        ("Units.Add", {"application": "plain", "count": 1}),
        ("Relations.Add", {"endpoints": ["plain:in", "hosted:out"]}),
        ("Relations.Add", {"endpoints": ["plain", "sub"]}),
        ("Applications.Refresh", {"application": "plain", "charm": "newer"}),
        settings("hook-timeout", "5m"),
        ("Applications.Remove", {"names": ["hosted"]}),
        ("Models.Destroy", {"force": True}),
    ):
        await attempt(teams, "ann", *route)
    assert teams.database.partition(teams.uuids["red"]).get(Model, "model").HasField("removal")


@played
async def test_a_machine_that_runs_a_controller_is_for_superusers(teams):
    def seat(txn):
        with txn.edit(Machine(name="0")) as machine:
            machine.controller = "1"

    await teams.grant("ann", "admin", "red")
    await teams.call("ann", "Machines.Add", model="red")
    await teams.database.transact(teams.uuids["red"], seat)
    for route in (
        ("Tasks.Enqueue", {"machines": ["0"], "command": "true"}),
        ("Applications.Deploy", {"charm": "plain", "placements": ["0"]}),
        ("Machines.Remove", {"names": ["0"], "force": True}),
    ):
        assert (await refusal(attempt(teams, "ann", *route)))[2] == Reason.SUPERUSER_ONLY


@played
async def test_the_controller_calls_no_store_that_only_a_user_has_named(teams, monkeypatch):
    asked = []

    async def ask(_, address, applications):
        asked.append(address)
        return {}

    monkeypatch.setattr(asyncio, "to_thread", ask)
    await teams.grant("ann", "admin", "red")
    for port, who in enumerate(("admin", "ann"), start=1):
        origin = {"store": {"address": f"http://127.0.0.1:{port}", "name": "plain"}}
        await teams.call(
            who, "Applications.Deploy", model="red", application=who, charm="plain", revision=1, origin=origin
        )
    updater = asyncio.create_task(revision_updater.run(teams.database))
    await asyncio.sleep(1)
    updater.cancel()
    assert asked == ["http://127.0.0.1:1"]


@played
async def test_commands_of_ones_own_are_for_a_models_admins(teams):
    await teams.grant("ann", "write", "red")
    await teams.call("ann", "Applications.Deploy", model="red", application="hosted", charm="plain")
    for route in (("Tasks.Enqueue", {"units": ["hosted/0"], "command": "true"}), tie("exec:true")):
        assert (await refusal(attempt(teams, "ann", *route)))[3] == {"user": "ann", "level": "admin", "model": "red"}
    await attempt(teams, "ann", *tie("tcp:80"))


# On the offer or on its model, and then: find it, consume it, see its users, grant it.
OFFER_RIGHTS = {
    "login": "----",
    "read offer": "f---",
    "consume offer": "fc--",
    "admin offer": "fcug",
    "read model": "f---",
    "write model": "f---",
    "admin model": "fcug",
    "superuser": "fcug",
}


@pytest.mark.parametrize(("granted", "expected"), OFFER_RIGHTS.items())
@played
async def test_what_each_level_may_do_with_an_offer(teams, granted, expected):
    async def can(attempt):
        [result] = await asyncio.gather(attempt, return_exceptions=True)
        if isinstance(result, Exception):
            assert type(result) is (PermissionDenied if found else NotFound)
        return not isinstance(result, Exception)

    await teams.call("admin", "Applications.Deploy", model="red", charm="plain")
    for name in ("db", "other"):
        await teams.call("admin", "Offers.Add", model="red", application="plain", endpoints=["out"], name=name)
    await teams.grant("ann", "write", "blue")
    level, _, subject = granted.partition(" ")
    await teams.grant("ann", level, *["red"] * (subject == "model"), offers=["red.db"] * (subject == "offer"))
    found = (await teams.call("ann", "Offers.Find")).offers
    assert len(found) == (0 if granted == "login" else 1 if subject == "offer" else 2)
    may = (
        found,
        await can(teams.call("ann", "Offers.Consume", model="blue", url="admin/red.db")),
        any("admin" in offer.users for offer in found),
        await can(teams.grant("bob", "read", by="ann", offers=["admin/red.db"])),
    )
    assert "".join(letter if is_allowed else "-" for letter, is_allowed in zip("fcug", may, strict=True)) == expected


async def offer_db(teams, by="admin"):
    await teams.call(by, "Applications.Deploy", model="red", charm="plain")
    await teams.call(by, "Offers.Add", model="red", application="plain", endpoints=["out"], name="db")


async def relate_to_db(teams, who):
    await teams.grant(who, "write", "blue")
    await teams.grant(who, "consume", offers=["red.db"])
    await teams.call(who, "Applications.Deploy", model="blue", application="web", charm="plain")
    await teams.call(who, "Offers.Integrate", model="blue", endpoints=["web:in", "red.db"])


@pytest.mark.parametrize("level", [("admin", "red"), ("superuser",)], ids=" ".join)
@played
async def test_whoever_made_an_offer_loses_it_with_its_model(teams, level):
    await teams.grant("ann", *level)
    await offer_db(teams, by="ann")
    await teams.revoke("ann", *level)
    with pytest.raises((PermissionDenied, NotFound)):
        await teams.grant("bob", "consume", by="ann", offers=["red.db"])
    await teams.grant("ann", "admin", offers=["red.db"])
    await teams.grant("bob", "consume", by="ann", offers=["red.db"])


@played
async def test_a_rollback_gives_a_new_user_nothing_that_their_name_had(teams):
    for level in ("consume", "read"):
        method, fields = bundle(offers={"db": {"endpoints": ["out"], "acl": {"bob": level}}})
        await teams.call("admin", method, model="red", **fields)
    await teams.call("admin", "Users.Remove", name="bob")
    await teams.add_user("bob")
    await teams.call("admin", "Bundles.Rollback", model="red")
    assert not (await teams.call("bob", "Offers.Find")).offers


@played
async def test_a_new_users_right_does_not_serve_what_their_name_consumed(teams):
    await offer_db(teams)
    await relate_to_db(teams, "bob")
    await teams.grant("ann", "write", "blue")
    await teams.call("admin", "Users.Remove", name="bob")
    await teams.add_user("bob")
    await teams.grant("bob", "consume", offers=["red.db"])
    await teams.call("ann", "Applications.Deploy", model="blue", application="other", charm="plain")
    with pytest.raises(PermissionDenied, match="consume it again"):
        await teams.call("ann", "Relations.Add", model="blue", endpoints=["other:in", "db"])
    with pytest.raises(Refused, match="cannot resume"):
        await teams.call("admin", "Offers.Suspend", model="red", relations=[1])


@played
async def test_only_an_offers_admins_learn_who_consumes_it(teams):
    await offer_db(teams)
    await relate_to_db(teams, "bob")
    await teams.grant("ann", "write", "red")
    await teams.revoke("bob", "consume", offers=["red.db"])
    await asyncio.sleep(1)
    seen = str(
        [
            [page async for page in teams.stream("ann", "Reports.Events", model="red")],
            await teams.call("ann", "Reports.GetStatus", model="red"),
            await refusal(teams.call("ann", "Offers.Suspend", model="red", relations=[1])),
        ]
    )
    assert "add-relation" in seen and "cannot resume" in seen and "bob" not in seen
    assert (await refusal(teams.call("admin", "Offers.Suspend", model="red", relations=[1])))[3]["user"] == "bob"
