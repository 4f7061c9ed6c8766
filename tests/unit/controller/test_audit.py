"""What the audit trail records, who reads it, and what cannot push it out."""

import asyncio
import dataclasses

import pytest
from tests.support.teams import played

from charmwire.errors import CharmwireError, NotFound, PermissionDenied, Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.audit_pb2 import AuditEntry
from charmwire.v1.records_pb2 import Identity
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, TerminalInput
from charmwire_controller.api import access, auditing
from charmwire_controller.db import ledgers


async def trail(teams, who="admin", **filters):
    return [entry async for page in teams.stream(who, "Audit.List", **filters) for entry in page.entries][::-1]


def told(entries):
    return [
        (each.user, each.command, AuditEntry.Result.Name(each.result), *(model.name for model in each.models))
        for each in entries
    ]


async def refused(attempt):
    with pytest.raises(CharmwireError):
        await attempt


def set_bag(teams, who, value):
    actor = {"model": "red", "unit": "plain/0"}
    return teams.call(who, "RelationData.Set", actor=actor, relation="ring", values={"key": value})


def test_only_calls_that_change_nothing_for_a_user_go_unrecorded():
    unrecorded = {method: rule for method, rule in access.RULES.items() if rule.audit == AuditEntry.OTHER}
    assert {method for method, rule in unrecorded.items() if rule.users > access.Access.READ} == {
        "Archives.Find",
        "Machines.Preview",
    }


@played
async def test_a_change_is_recorded_once_and_a_look_is_not(teams):
    await teams.grant("ann", "write", "red")
    for _ in range(2):
        await teams.call("ann", "Applications.Deploy", request_id="same", model="red", charm="plain")
        await teams.call("ann", "Applications.Configure", model="red", application="plain", set={"word": {"text": "a"}})
    await teams.call("ann", "Applications.Remove", model="red", names=["plain"], dry_run=True)
    await teams.call("ann", "Reports.GetStatus", model="red")
    await refused(teams.call("ann", "Reports.ShowUnit", model="red", unit="plain/9"))
    entries = await trail(teams, users=["ann"])
    assert told(entries) == [("ann", "deploy", "DONE", "red"), ("ann", "config", "DONE", "red")]
    assert entries[1].details == {"application": "plain", "set-keys": "word"}


@played
async def test_no_value_is_recorded_whatever_the_result(teams):
    value = {"word": {"text": "hush"}}
    await teams.grant("ann", "read", "red")
    for who in ("admin", "ann"):
        for method, fields in (
            ("Applications.Deploy", {"charm": "plain", "config": value}),
            ("Applications.Configure", {"application": "plain", "set": {"word": {"list": {"items": [value["word"]]}}}}),
            ("Bundles.Apply", {"bundle": {"applications": [{"name": "other", "charm": "plain", "options": value}]}}),
            ("Models.Configure", {"set": {"http-proxy": {"text": "http://me:hush@127.0.0.1:9"}}}),
            ("Secrets.Add", {"name": "token", "description": "hush", "values": {"key": b"hush"}}),
            ("Secrets.Reveal", {"secret": "token"}),
            ("Tasks.Enqueue", {"units": ["plain/0"], "command": "echo hush"}),
        ):
            await asyncio.gather(teams.call(who, method, model="red", **fields), return_exceptions=True)
        await asyncio.gather(set_bag(teams, who, "hush"), return_exceptions=True)
        # A value is where a name has been left out.
        await refused(teams.call(who, "Secrets.Add", model="red", name="key=hush", values={"key": b"x"}))
        await refused(teams.call(who, "Secrets.Update", model="red", secret="key=hush", values={"key": b"x"}))
    entries = await trail(teams, model="red")
    assert len(entries) == 2 + 2 * 10 and "hush" not in str(entries)


@played
async def test_a_secret_is_not_revealed_unless_that_can_be_recorded(teams, monkeypatch):
    async def fail(*_):
        raise Unavailable("the store is down")

    await teams.call("admin", "Secrets.Add", model="red", name="token", values={"key": b"value"})
    await asyncio.sleep(1)
    await teams.call("admin", "Secrets.Reveal", model="red", secret="token")
    assert told(await trail(teams, limit=1)) == [("admin", "show-secret", "DONE", "red")]
    monkeypatch.setattr(teams.database, "change", fail)
    with pytest.raises(Unavailable):
        await teams.call("admin", "Secrets.Reveal", model="red", secret="token")


@pytest.mark.parametrize(
    ("fields", "command"),
    [({"command": "echo hush"}, "ssh"), ({"copy": "/etc/motd"}, "scp"), ({"port": 80}, "port-forward")],
)
@played
async def test_a_shell_is_recorded_before_the_agent_hears_of_it(teams, fields, command):
    async def inputs():
        yield TerminalInput(open={"model": "red", "mode": OpenTerminalRequest.MACHINE, "machine": "0", **fields})

    await teams.call("admin", "Machines.Add", model="red")
    await teams.connect("red", "0")
    await refused(anext(teams.cores[0].api.stream("Terminals.Open", "admin", "", inputs(), "10.0.0.7:4000")))
    [entry] = await trail(teams, commands=[command])
    assert (entry.result, entry.address, entry.details["machine"]) == (AuditEntry.DONE, "10.0.0.7:4000", "0")
    assert "hush" not in str(entry)


@played
async def test_refusals_of_every_kind(teams):
    machine = Identity(id="agent", kind=Identity.MACHINE, name="7", model=teams.uuids["red"])
    await teams.database.transact(SHARED, lambda txn: txn.put(machine))
    await teams.grant("ann", "write", "red")
    await teams.call("admin", "Users.Remove", name="bob")
    for who, method, fields in (
        ("ann", "Models.Destroy", {"model": "red"}),
        ("ann", "Units.Add", {"model": "red", "application": "none"}),
        ("ann", "Reports.GetStatus", {"model": "blue"}),
        ("ann", "Models.Add", {"name": "mine"}),
        ("bob", "Models.List", {}),
        ("agent", "Tasks.Cancel", {"model": "blue"}),
        ("agent", "Tasks.Cancel", {"model": "red", "ids": [1]}),
        ("stranger", "Models.List", {}),
    ):
        await asyncio.sleep(1)
        await refused(teams.call(who, method, **fields))
    assert told(await trail(teams, results=[AuditEntry.DENIED, AuditEntry.FAILED])) == [
        ("ann", "destroy-model", "DENIED", "red"),
        ("ann", "add-unit", "FAILED", "red"),
        ("ann", "Reports.GetStatus", "DENIED", "blue"),
        ("ann", "add-model", "DENIED"),
        ("bob", "Models.List", "DENIED"),
        ("machine-7", "cancel-task", "DENIED", "blue"),
    ]


@played
async def test_a_models_admin_reads_its_entries_and_learns_of_no_other_model(teams):
    await teams.grant("ann", "admin", "red")
    await teams.grant("bob", "write", "red", "blue")
    await teams.call("bob", "Machines.Add", model="blue")
    seen = await trail(teams, "ann")
    assert [each.command for each in seen] == ["add-model", "grant", "grant"] and "blue" not in str(seen)
    assert seen[-1].details == {"user": "bob", "level": "write", "models": "red"}
    # This changes red alone.
    await teams.revoke("bob", "write", "red")
    await teams.grant("bob", "write", "red", "admin/blue")
    await refused(teams.grant("bob", "admin", "red", "blue", by="bob"))
    seen = await trail(teams, "ann")
    assert ("bob", "grant", "DENIED", "red") in told(seen) and "blue" not in str(seen)
    for error, who, model in (
        (NotFound, "ann", "blue"),
        (PermissionDenied, "bob", "red"),
        (PermissionDenied, "bob", ""),
    ):
        with pytest.raises(error):
            await trail(teams, who, model=model)


@played
async def test_it_outlives_a_model_and_is_not_passed_on_with_its_name(teams):
    await teams.call("admin", "Models.Destroy", model="red", force=True)
    await asyncio.sleep(5)
    await teams.add_model("red", owner="ann")
    assert [each.command for each in await trail(teams, model="red")] == ["add-model", "destroy-model", "add-model"]
    assert [each.command for each in await trail(teams, "ann", model="red")] == ["add-model"]


@played
async def test_a_flood_of_refusals_is_counted(teams):
    flood = 3 * auditing.REFUSALS_A_PERIOD
    await asyncio.gather(*(refused(teams.call("ann", "Models.Add", name="mine")) for _ in range(flood)))
    await refused(teams.call("bob", "Models.Add", name="mine"))
    await asyncio.sleep(auditing.PERIOD + 1)
    entries = await trail(teams, users=["ann"])
    assert (len(entries), sum(1 + each.omitted for each in entries)) == (auditing.REFUSALS_A_PERIOD + 1, flood)
    assert len(await trail(teams, users=["bob"])) == 1


@played
async def test_a_flood_of_writes_pushes_out_only_its_own_kind(teams, monkeypatch):
    monkeypatch.setitem(ledgers.LEDGERS, AuditEntry, dataclasses.replace(ledgers.LEDGERS[AuditEntry], count=20))
    monkeypatch.setattr(ledgers, "SEGMENT_RECORDS", 20)
    for user in ("ann", "bob"):
        await teams.grant(user, "write", "red")
    await teams.call("ann", "Applications.Deploy", model="red", charm="plain")
    await set_bag(teams, "bob", "first")
    for number in range(200):
        await set_bag(teams, "ann", str(number))
    await asyncio.sleep(5)
    kept = told(await trail(teams, users=["ann", "bob"]))
    assert {("ann", "deploy", "DONE", "red"), ("bob", "relation-set", "DONE", "red")} <= set(kept)
    assert 20 < len(kept) < 100
