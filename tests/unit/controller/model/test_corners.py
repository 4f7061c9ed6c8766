"""Rollouts, storage and addresses at awkward moments, and requests that no well-behaved client sends."""

import pytest

from charmwire import settings
from charmwire.errors import InvalidInput, Refused
from charmwire.state import queries
from charmwire.v1.common_pb2 import Value
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest
from charmwire.v1.operator_pb2 import EnqueueRequest, RefreshRequest, RemoveRequest, ResolveRequest
from charmwire.v1.records_pb2 import Gate, LogBatch, Unit
from charmwire.v1.secrets_pb2 import Secret, SecretOwner
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.model import log_batches, refresh, removal, tasks
from charmwire_controller.model.hooks import breakpoints, recovery


def roll(bench, pause=0, **charm):
    bench.now += 1
    request = RefreshRequest(application="db", charm=bench.charm("db", **charm), batch=1, pause=pause)
    bench.do(refresh.refresh, request)


@pytest.fixture
def pair(bench):
    bench.deploy("db", units=2)
    bench.settle()
    return bench


@pytest.fixture
def family(related):
    """log/0 beside web/0, in relation 1."""
    host = {"interface": "juju-info", "container_scope": True}
    related.deploy("log", units=0, subordinate=True, requires={"host": host})
    related.relate("web", "log")
    return related


@pytest.mark.parametrize(("failing", "goes_on"), [((), True), (["update-status"], False)])
def test_only_trouble_restarts_the_pause_of_a_rollout(pair, failing, goes_on):
    roll(pair, pause=600)
    pair.settle()
    pair.now += 400
    assert pair.settle("db/1", failing=failing) == {"db/1": ["update-status"]}
    pair.do(recovery.resolve, ResolveRequest(all=True))
    pair.settle()
    pair.now += 201
    assert ("upgrade-charm" in pair.settle().get("db/0", [])) == goes_on


def test_new_storage_waits_for_the_code_that_knows_it(pair):
    roll(pair, storage={"data": {"minimum": 1}})
    hooks = ["upgrade-charm", "data-storage-attached", "config-changed"]
    assert pair.settle() == {"db/0": hooks, "db/1": hooks}


def test_a_released_upgrade_that_was_taken_back_opens_no_later_gate(pair):
    old = queries.newest_application(pair.state, "db").charm
    pair.do(breakpoints.add, BreakRequest(target="db", hook="upgrade-charm"))
    roll(pair)
    pair.settle()
    pair.do(refresh.refresh, RefreshRequest(application="db", charm=old.digest, revision=old.revision))
    pair.do(breakpoints.resume_requested, ContinueRequest(all=True))
    roll(pair)
    assert pair.settle() == {}


def test_an_address_that_moves_before_the_first_config_changed_is_published(bench):
    bench.deploy("db", peers={"ring": "ring"})
    bench.settle(failing=["leader-elected"])
    bench.connect("0", address="10.0.0.9")
    bench.settle()
    assert queries.bag(bench.state, 0, "db/0").values["ingress-address"] == "10.0.0.9"


@pytest.mark.parametrize("kind", [Step.RELATION_JOINED, Step.RELATION_CHANGED, Step.RELATION_DEPARTED])
@pytest.mark.parametrize("stranger", ["db/0", "web/x"])
def test_a_step_about_a_unit_that_is_no_member_is_refused(family, kind, stranger):
    family.settle()
    charm = queries.newest_application(family.state, "log").charm
    with pytest.raises(Refused):
        family.begin("log/0", step=Step(kind=kind, charm=charm, relation=1, remote_unit=stranger, silent=True))


def test_a_step_about_another_owners_secret_is_refused(related):
    secret = Secret(id="a" * 20, owner=SecretOwner(id=related.state.get(Unit, "db/0").id, name="db/0"))
    related.state.put(secret)
    charm = queries.newest_application(related.state, "web").charm
    with pytest.raises(Refused):
        related.begin("web/0", step=Step(kind=Step.SECRET_ROTATE, charm=charm, secret=f"secret:{secret.id}"))


def test_a_joined_that_was_paused_still_runs_after_its_unit_has_gone(related):
    related.deploy("cache", provides={"kv": "kv"})
    related.deploy("app", requires={"kv": "kv"})
    related.do(breakpoints.add, BreakRequest(target="app", hook="*-joined", once=True))
    related.relate("cache", "app")
    related.settle()
    related.do(removal.remove_units, RemoveRequest(names=["cache/0"], force=True))
    related.reconcile()
    related.do(breakpoints.resume_requested, ContinueRequest(all=True))
    assert related.settle()["app/0"] == [f"kv-relation-{hook} cache/0" for hook in ("joined", "changed", "departed")]


@pytest.mark.parametrize(
    ("function", "request_"),
    [
        (breakpoints.add, BreakRequest(target="db", hook="*", when=max(Gate.When.values()) + 1)),
        (tasks.enqueue, EnqueueRequest(units=["db/0"], command="true\0")),
        (tasks.enqueue, EnqueueRequest(units=["db/0"], command="true", relation="sql", remote_unit="web\0")),
        (log_batches.store, LogBatch(id="a/b", lines=[{"message": "hello"}])),
        (lambda _, value: settings.convert("juju-http-proxy", value), Value(text="proxy\0")),
    ],
)
def test_what_could_be_stored_but_never_used_is_refused(related, function, request_):
    with pytest.raises(InvalidInput):
        related.do(function, request_)
