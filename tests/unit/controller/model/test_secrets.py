"""The rules of secrets, from a tool's request to the next hook, on records in memory."""

import random

import pytest

from charmwire import errors
from charmwire.state import tables
from charmwire.state.snapshot import Snapshot
from charmwire.uniter import secrets as steps
from charmwire.uniter.unit_view import UnitView
from charmwire.v1 import secret_calls_pb2 as calls
from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.records_pb2 import Application, Archive, Leadership, Model, Relation, Unit
from charmwire.v1.secrets_pb2 import (
    Secret,
    SecretContent,
    SecretEdit,
    SecretGrant,
    SecretReader,
    SecretRevision,
    SecretWrites,
)
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.db.txn import Change
from charmwire_controller.model.secrets import commands, hooks
from charmwire_controller.model.secrets import hooks as secret_hooks
from charmwire_controller.model.secrets import records as secret_records
from charmwire_controller.model.secrets.sealing import Sealer

UUID = "5d1c8f0e-7a43-4f5b-9c11-0123456789ab"
SEALER = Sealer(bytes(32), UUID)
APPLICATIONS = {"db": 1, "web": 2, "other": 3}
RELATION = 7
HOUR = 3600


class SecretsModel:
    """db/0 leads db, which is related to web."""

    def __init__(self):
        self.state, self.now, self.random = Snapshot(), 1_000_000.0, random.Random(1)
        self.state.put(Model(uuid=UUID), Leadership(application_id=1, unit="db/0"))
        self.state.put(Archive())
        for name, id in APPLICATIONS.items():
            self.state.put(Application(id=id, name=name))
            self.state.put(*(Unit(id=id * 10 + n, name=f"{name}/{n}", application_id=id) for n in (0, 1)))
        ends = [
            Relation.End(application_id=APPLICATIONS[name], application=name, endpoint=Endpoint(name="sql"))
            for name in ("db", "web")
        ]
        self.state.put(Relation(id=RELATION, ends=ends))

    def change(self, work, *arguments):
        txn = Change(lambda _: self.state, self.now, self.random).partition(UUID)
        result = work(txn, *arguments)
        for (table, key), record in txn.changes.items():
            self.state.set(table, key, record)
        return result

    def hook(self, unit, step=None):
        return Hook(self, self.state.get(Unit, unit), step)

    def subject(self, name):
        """The unit as its agent sees it: with only those records of secrets that it is sent."""
        unit = self.state.get(Unit, name)
        view = Snapshot()
        for table in (Model, Leadership, Application, Unit):
            view.put(*self.state.all(table))
        for table in (Secret, SecretRevision, SecretReader):
            subscribed = {f"unit:{name}", f"application:{unit.application_id}"}
            view.put(*(each for each in self.state.all(table) if subscribed & set(tables.topics_of(each))))
        assert steps.due(UnitView(view, unit), self.now) == steps.due(UnitView(self.state, unit), self.now)
        return UnitView(view, unit)

    def due(self, unit):
        return next(iter(steps.due(self.subject(unit), self.now)), None)

    def hooks(self, unit):
        """Run the unit's secret hooks as a charm that ignores them would."""
        ran = []
        while step := self.due(unit):
            ran.append((step.hook, step.version))
            assert len(ran) < 10
            with self.hook(unit, step):
                pass
        return ran

    def get(self, unit, secret="", **flags):
        with self.hook(unit) as hook:
            return hook.get(secret, **flags)

    def edit(self, unit, secret, value=None, **fields):
        with self.hook(unit) as hook:
            return hook.edit(secret, value, **fields)

    def shared(self, **fields):
        with self.hook("db/0") as hook:
            uri = hook.add("one", **fields)
            hook.edit(uri, access=[SecretEdit.Access(relation=RELATION)])
        return uri

    def records(self):
        return [
            record
            for table in (Secret, SecretRevision, SecretContent, SecretGrant, SecretReader)
            for record in self.state.all(table)
        ]


class Hook:
    def __init__(self, world, unit, step):
        self.world, self.unit, self.step, self.pending = world, unit, step, SecretWrites()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self.world.change(secret_hooks.commit, self.unit, self.pending)
            self.world.change(secret_hooks.hook_done, self.unit, self.step or Step())

    def add(self, value, creation=SecretEdit.FOR_APPLICATION, **fields):
        return self.edit("", value, creation=creation, **fields)

    def edit(self, secret, value=None, **fields):
        values = {"password": value.encode()} if value else {}
        request = calls.StageSecretRequest(pending=self.pending, secret=secret, edit=fields, values=values)
        reply = self.world.change(hooks.stage, SEALER, self.unit, request)
        self.pending = reply.pending
        return reply.uri

    def get(self, secret="", **flags):
        request = calls.ReadSecretRequest(pending=self.pending, secret=secret, **flags)
        reply = self.world.change(hooks.read, SEALER, self.unit, request)
        self.pending = reply.pending
        return reply.values["password"].decode()

    def info(self, secret="", label=""):
        request = calls.DescribeSecretsRequest(pending=self.pending, secret=secret, label=label)
        return list(self.world.change(hooks.describe, self.unit, request).secrets)


@pytest.fixture
def world():
    return SecretsModel()


@pytest.mark.parametrize("reader", ["web/0", "db/0", "db/1"])
def test_every_reader_tracks_one_revision_and_is_told_once(world, reader):
    uri = world.shared()
    assert world.get(reader, uri) == "one"
    assert world.hooks(reader) == []
    world.edit("db/0", uri, "two")
    world.edit("db/0", uri, "three")
    assert world.due(reader).secret == uri
    assert [each for each in world.hooks(reader) if each[0] == "secret-changed"] == [("secret-changed", 3)]
    assert (world.get(reader, uri), world.get(reader, uri, peek=True)) == ("one", "three")
    assert world.get(reader, uri) == "one"
    assert (world.get(reader, uri, refresh=True), world.get(reader, uri)) == ("three", "three")
    assert world.hooks("web/1") == []


def test_an_id_has_three_spellings_and_one_model(world):
    uri = world.shared()
    bare = uri.rpartition("/")[2]
    assert uri == f"secret://{UUID}/{bare}"
    assert {world.get("web/0", each) for each in (uri, bare, f"secret:{bare}")} == {"one"}
    with pytest.raises(errors.NotFound, match="not found"):
        world.get("web/0", uri.replace("5d1c", "0000"))


def test_identical_content_adds_no_revision(world):
    uri = world.shared()
    world.get("web/0", uri)
    before = world.records()
    world.edit("db/0", uri, "one")
    assert [str(each) for each in world.records()] == [str(each) for each in before]


def test_a_hook_sees_its_own_changes_and_publishes_one_revision(world):
    with world.hook("db/0") as hook:
        uri = hook.add("draft", label="login")
        hook.edit(uri, "one", description="for web")
        assert hook.get(label="login") == "one"
        assert [(each.secret.latest, each.secret.description) for each in hook.info()] == [(1, "for web")]
        assert world.records() == []
    with world.hook("db/0") as hook:
        hook.edit(uri, "draft")
        hook.edit(uri, "two")
        assert (hook.get(uri), hook.get(uri, peek=True), hook.get(uri)) == ("one", "two", "one")
        assert (hook.get(uri, refresh=True), hook.get(uri)) == ("two", "two")
        assert world.get("db/1", uri, peek=True) == "one"
    assert world.get("db/0", uri) == "two"
    assert world.hooks("db/0") == []
    with world.hook("db/0") as hook:
        hook.edit(uri, remove=True)
        for late in (lambda: hook.get(uri), lambda: hook.edit(uri, "three"), lambda: hook.info(uri)):
            with pytest.raises(errors.NotFound):
                late()
        hook.add("again", label="login")
    assert world.get("db/1", label="login") == "again"


def test_tracking_and_labels_outlive_a_failed_hook_and_the_hook_runs_again(world):
    uri = world.shared()
    world.get("web/0", uri)
    world.edit("db/0", uri, "two")
    step = world.due("web/0")
    world.hook("web/0", step).get(uri, label="theirs", refresh=True)
    assert world.get("web/0", label="theirs") == "two"
    assert steps.renewed(world.subject("web/0"), step).secret_label == "theirs"
    world.edit("db/0", uri, remove=True)
    assert steps.renewed(world.subject("web/0"), step) is None


REFUSALS = {
    "an unrelated unit reads": (lambda w, uri: w.get("other/0", uri), "permission denied"),
    "a consumer sets": (lambda w, uri: w.edit("web/0", uri, "x"), "permission denied"),
    "a consumer removes": (lambda w, uri: w.edit("web/0", uri, remove=True), "permission denied"),
    "a follower sets": (lambda w, uri: w.edit("db/1", uri, "x"), "not the leader"),
    "a follower adds": (lambda w, uri: w.hook("db/1").add("x"), "this unit is not the leader"),
    "a follower asks for details": (lambda w, uri: w.hook("db/1").info(uri), "not found"),
    "a consumer grants": (lambda w, uri: w.edit("web/0", uri, access=[{"relation": RELATION}]), "not found"),
    "a consumer uses the owner's label": (lambda w, uri: w.get("web/0", label="login"), "not found"),
    "an unknown id": (lambda w, uri: w.get("db/0", "a" * 20), "not found"),
    "a label twice": (lambda w, uri: w.hook("db/0").add("x", label="login"), "already exists"),
    "no content": (lambda w, uri: w.hook("db/0").add(None), "missing secret value"),
    "an unknown policy": (lambda w, uri: w.edit("db/0", uri, rotation="often"), "not valid"),
    "a grant to a stranger": (
        lambda w, uri: w.edit("db/0", uri, access=[{"relation": RELATION, "unit": "other/0"}]),
        "the other side",
    ),
    "the operator changes a charm's": (
        lambda w, uri: w.change(commands.remove, calls.RemoveSecretRequest(secret=uri)),
        "belongs to db",
    ),
}


@pytest.mark.parametrize(("attempt", "phrase"), REFUSALS.values(), ids=REFUSALS.keys())
def test_refusals(world, attempt, phrase):
    uri = world.shared(label="login")
    with pytest.raises(errors.CharmwireError, match=phrase) as caught:
        attempt(world, uri)
    assert ("not found" in str(caught.value)) == (phrase == "not found")


def test_leadership_is_checked_again_at_commit(world):
    hook = world.hook("db/0")
    hook.add("one")
    world.state.put(Leadership(application_id=1, unit="db/1"))
    with pytest.raises(errors.PermissionDenied):
        world.change(secret_hooks.commit, hook.unit, hook.pending)


def test_a_units_secret_is_its_own_until_granted_to_one_unit(world):
    uri = world.edit("db/1", "", "mine", creation=SecretEdit.FOR_UNIT)
    world.edit("db/1", uri, access=[{"relation": RELATION, "unit": "web/1"}])
    assert world.get("web/1", uri) == "mine"
    for unit in ("db/0", "web/0"):
        with pytest.raises(errors.PermissionDenied):
            world.get(unit, uri)
    world.change(secret_records.forget_unit, world.state.get(Unit, "db/1"))
    assert world.records() == []


ENDINGS = {
    "revoked by relation": lambda w, uri: w.edit("db/0", uri, access=[{"revoke": True, "relation": RELATION}]),
    "revoked by application": lambda w, uri: w.edit("db/0", uri, access=[{"revoke": True, "application": "web"}]),
    "relation gone": lambda w, uri: w.change(secret_records.forget_relation, w.state.get(Relation, RELATION)),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS.keys())
def test_a_reader_that_loses_access_lets_go(world, end):
    uri = world.shared()
    world.get("web/0", uri, label="theirs")
    world.edit("db/0", uri, "two")
    assert world.hooks("db/0") == []
    end(world, uri)
    with pytest.raises(errors.PermissionDenied):
        world.get("web/0", label="theirs")
    assert (world.hooks("web/0"), world.hooks("db/0")) == ([], [("secret-remove", 1)])
    successor = world.shared()
    world.get("web/0", successor, label="theirs")
    assert world.get("web/0", label="theirs") == "one"


def test_secret_remove_waits_for_the_last_reader_and_comes_once_to_the_leader(world):
    uri = world.shared(label="login")
    world.get("web/0", uri)
    world.get("web/1", uri)
    world.edit("db/0", uri, "two")
    world.get("web/0", uri, refresh=True)
    assert world.due("db/0") is None
    world.change(secret_records.forget_unit, world.state.get(Unit, "web/1"))
    step = world.due("db/0")
    assert (step.hook, step.version, step.secret_label, world.due("db/1")) == ("secret-remove", 1, "login", None)

    world.state.put(Leadership(application_id=1, unit="db/1"))
    assert steps.renewed(world.subject("db/0"), step) is None
    step.retry = Step.ABANDONED
    world.change(secret_hooks.hook_done, world.state.get(Unit, "db/0"), step)
    assert world.hooks("db/1") == [("secret-remove", 1)]


def test_rotation_repeats_minutes_apart_until_a_revision_is_added(world):
    uri = world.shared(rotation="hourly")
    assert (world.due("db/0"), steps.next_time(world.subject("db/0"))) == (None, world.now + HOUR)
    assert steps.next_time(world.subject("db/1")) is None
    world.now += HOUR
    assert world.hooks("db/0") == [("secret-rotate", 0)]
    assert steps.next_time(world.subject("db/0")) == world.now + 300
    world.now += 300
    with world.hook("db/0", world.due("db/0")) as hook:
        hook.edit(uri, "two")
    assert steps.next_time(world.subject("db/0")) == world.now + HOUR
    world.edit("db/0", uri, rotation="never")
    assert steps.next_time(world.subject("db/0")) is None


def test_expiry_repeats_minutes_apart_until_the_revision_is_removed(world):
    uri = world.shared(expires=world.now + 60)
    world.get("web/0", uri)
    world.now += 60
    assert world.hooks("db/0") == [("secret-expired", 1)]
    world.now += 300
    with world.hook("db/0", world.due("db/0")) as hook:
        hook.edit(uri, "two", remove_revisions=[1])
    assert steps.next_time(world.subject("db/0")) is None
    with pytest.raises(errors.NotFound, match="--refresh"):
        world.get("web/0", uri)
    assert world.get("web/0", uri, refresh=True) == "two"


def test_a_new_revision_has_no_expiry_unless_it_is_given_one(world):
    uri = world.shared(expires=world.now + 60)
    world.get("web/0", uri)
    world.edit("db/0", uri, "two")
    world.now += 60
    assert world.hooks("db/0") == [("secret-expired", 1)]
    world.edit("db/0", uri, "three", expires=world.now + 60, remove_revisions=[1, 2])
    world.now += 60
    assert world.hooks("db/0") == [("secret-expired", 3)]


def test_removing_revisions_never_reuses_a_number_and_ends_with_the_secret(world):
    uri = world.shared()
    world.edit("db/0", uri, "two")
    world.edit("db/0", uri, remove_revisions=[2])
    assert (world.get("web/0", uri), world.hooks("db/0")) == ("one", [])
    world.edit("db/0", uri, "three")
    assert world.hooks("web/0") == [("secret-changed", 3)]
    world.edit("db/0", uri, remove_revisions=[1, 2, 3])
    world.edit("db/0", uri, remove=True)
    assert world.records() == []


def test_an_operators_secret_is_granted_followed_and_pruned(world):
    secret = world.change(commands.add, SEALER, calls.AddSecretRequest(name="mail", values={"password": b"one"}))
    grant = calls.GrantSecretRequest(secret="mail", applications=["web"])
    world.change(commands.grant, grant)
    assert world.get("web/0", secret.id) == "one"
    for value in (b"two", b"three"):
        update = calls.UpdateSecretRequest(secret="mail", values={"password": value}, auto_prune=True)
        world.change(commands.update, SEALER, update)
    assert world.due("web/0").secret == f"secret:{secret.id}"
    assert sorted(each.revision for each in world.state.all(SecretContent)) == [1, 3]
    world.change(commands.revoke, grant)
    assert [each.revision for each in world.state.all(SecretContent)] == [3]
    with pytest.raises(errors.PermissionDenied):
        world.get("web/0", secret.id)


def test_sealed_content_shows_nothing_and_opens_only_as_itself(world):
    with world.hook("db/0") as hook:
        first, second = hook.add("plain-text", label="login"), hook.add("plain-text")
    stored = b"".join(each.SerializeToString() for each in [hook.pending, *world.records()])
    assert b"plain-text" not in stored
    assert "password" not in str(secret_hooks.describe_writes(hook.pending))
    assert first != second
    one, other = world.state.all(SecretContent)
    assert one.sealed.checksum != other.sealed.checksum
    for sealer, secret in ((SEALER, other.secret), (Sealer(b"k" * 32, UUID), one.secret)):
        with pytest.raises(errors.Refused, match="cannot decrypt"):
            sealer.open(secret, one.sealed)


def test_a_unit_that_starts_over_may_add_its_secret_again(world):
    def install(password):
        with world.hook("db/0") as hook:
            uri = hook.add(password, SecretEdit.FOR_UNIT, label="own")
            hook.edit(uri, access=[SecretEdit.Access(relation=RELATION)])
        return uri

    old = install("one")
    assert world.get("web/0", old, label="theirs") == "one"
    world.change(secret_records.mark_inherited, world.state.get(Unit, "db/0"))
    assert world.get("db/0", label="own") == "one"
    new = install("two")
    assert (world.get("db/0", label="own"), world.get("db/0", old)) == ("two", "one")
    assert world.get("web/0", new, label="theirs") == "two"
    with pytest.raises(errors.AlreadyExists):
        install("three")
