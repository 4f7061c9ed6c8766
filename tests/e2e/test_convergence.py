"""Commands that overlap, with teardown hooks that the test holds open for as long as it likes."""

import asyncio
import contextlib
import itertools
import json

import pytest
import yaml
from tests.support.waiting import eventually

from charmwire.v1.operator_pb2 import RelationRequest
from charmwire.v1.operator_pb2_grpc import RelationsStub
from charmwire_controller.daemon import stores

RECORD_REASON = 'echo "$JUJU_UNIT_NAME $JUJU_HOOK_NAME $CHARMWIRE_REASON" >>"$OUT/reasons"'
ACTIVE = {"start": "status-set active"}


def at_once(model, *commands):
    """Start all the commands before waiting for any. Each must exit 0; returns what they said on stderr."""
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(model.spawn(*command)) for command in commands]
        said = [process.communicate(timeout=90)[1] for process in running]
    assert [process.returncode for process in running] == [0] * len(commands), said
    return said


def bundle(path, *charms, relations=()):
    applications = {charm.name: {"charm": str(charm), "num_units": 1} for charm in charms}
    path.write_text(yaml.safe_dump({"applications": applications, "relations": list(relations)}))
    return path


def units(model):
    applications = model.json("status")["applications"].values()
    return {name: unit for each in applications for name, unit in each.get("units", {}).items()}


def hook_failures(model):
    events = map(json.loads, model.ctl("events", "--format", "json").stdout.splitlines())
    return [event for event in events if event["kind"] == "hook-failed"]


def store_keys(controller):
    async def read():
        directory = controller.home.controller()
        async with stores.opened(directory, directory.config()) as store:
            return [entry.key async for page in store.range(directory.config().prefix) for entry in page.entries]

    return asyncio.run(read())


@pytest.fixture
def pair(make_charm):
    teardown = dict.fromkeys(("db-relation-departed", "db-relation-broken", "stop"), RECORD_REASON)
    provider = make_charm(
        "provider",
        ACTIVE | teardown | {"db-relation-created": 'relation-set id="$JUJU_RELATION_ID"'},
        provides={"db": "x"},
    )
    seen = 'echo "$JUJU_RELATION_ID $(relation-get id)" >"$OUT/seen"'
    return provider, make_charm("consumer", ACTIVE | teardown | {"db-relation-changed": seen}, requires={"db": "x"})


def test_five_overlapping_removals_join_the_first(model, make_charm):
    charm = make_charm("slow", {"stop": f"{RECORD_REASON}; gate stop", "remove": "gate remove"})
    model.ctl("deploy", charm, "-n", 2)
    model.wait()
    removal = ("remove-application", "slow", "--no-prompt")

    said = at_once(model, removal, removal, removal)
    assert sum("already being removed" in each for each in said) == 2
    charm.wait_at("stop", 2)
    assert "slow/0" in model.json("status")["applications"]["slow"]["waiting-for"]
    model.ctl(*removal)
    charm.open("stop")
    charm.wait_at("remove", 2)
    model.ctl(*removal)
    charm.open("remove")
    model.wait()

    for unit in ("slow/0", "slow/1"):
        assert [hook for hook in charm.history(unit) if hook in ("stop", "remove")] == ["stop", "remove"]
        assert f"{unit} stop application-removed" in charm.read("reasons")
    assert "already been removed" in model.ctl(*removal).stderr
    assert "not found" in model.fails("remove-application", "never-was", "--no-prompt")
    status = model.json("status")
    assert (status["applications"], status["machines"]) == ({}, {})


def test_an_application_comes_back_while_it_is_still_stopping(model, make_charm, tmp_path):
    a, b = make_charm("a", ACTIVE | {"stop": "gate stop"}), make_charm("b", ACTIVE)
    only_a, only_b = bundle(tmp_path / "a.yaml", a), bundle(tmp_path / "b.yaml", b)
    model.ctl("apply", only_a)
    model.wait(status="active")

    model.ctl("apply", only_b, "--prune")
    a.wait_at("stop")
    model.ctl("apply", only_a, "--prune")
    assert "a/1" not in a.read("history")
    a.open("stop")
    model.wait(status="active")

    assert list(model.json("status")["applications"]) == ["a"]
    assert list(units(model)) == ["a/1"]
    history = a.read("history").splitlines()
    assert history.index("a/0 remove") < history.index("a/1 install")
    assert [change["status"] for change in model.json("changes")] == ["done", "superseded", "done"]


def test_an_apply_a_rollback_and_a_destruction_leave_nothing(controller, make_charm, tmp_path):
    charm = make_charm("slow", {"install": "gate install"})
    model = controller.add_model("doomed")
    model.ctl("apply", bundle(tmp_path / "slow.yaml", charm))
    charm.wait_at("install")
    assert any(model.uuid in key for key in store_keys(controller) if "/chunks/" in key)

    model.ctl("rollback")
    with controller.spawn("destroy-model", "doomed", "--no-prompt") as destruction:
        try:
            eventually(lambda: model.status().status.current == "destroying")
            assert destruction.poll() is None
        finally:
            charm.open("install")
        assert destruction.wait(timeout=60) == 0

    assert charm.history("slow/0") == ["install", "remove"]
    assert [each["short-name"] for each in controller.json("models")["models"]] == ["default"]
    assert [key for key in store_keys(controller) if model.uuid in key] == []
    log = controller.home.controller().log.read_text()
    assert "ERROR" not in log and "WARNING" not in log
    assert "already been destroyed" in controller.ctl("destroy-model", "doomed", "--no-prompt").stderr


def test_both_applications_and_their_relation_go_in_every_order(model, pair):
    """The six orders run side by side, each with its own pair, and a seventh pair's commands race."""
    provider, _ = pair
    for charm in pair:
        charm.set_hook("db-relation-departed", f"{RECORD_REASON}; gate departed")
    letters = "abcdefg"
    applications = {f"{charm.name}-{x}": {"charm": str(charm), "num_units": 1} for x in letters for charm in pair}
    for name, application in applications.items():
        application["to"] = [str(int(name.startswith("provider")))]
    relations = [[f"provider-{x}", f"consumer-{x}"] for x in letters]
    file = provider.out / "bundle.yaml"
    file.write_text(yaml.safe_dump({"applications": applications, "relations": relations, "machines": {0: {}, 1: {}}}))
    model.ctl("deploy", file)
    model.wait(status="active")

    def removals(x):
        return [
            ("remove-application", f"provider-{x}", "--no-prompt"),
            ("remove-application", f"consumer-{x}", "--no-prompt"),
            ("remove-relation", f"provider-{x}", f"consumer-{x}"),
        ]

    orders = [
        [removals(x)[i] for i in order] for x, order in zip("abcdef", itertools.permutations(range(3)), strict=True)
    ]
    for turn in zip(*orders, strict=True):
        at_once(model, *turn)
    for charm in pair:
        charm.open("departed")
    at_once(model, *removals("g"))
    model.wait()

    assert model.json("status")["applications"] == {}
    for x, charm in itertools.product(letters, pair):
        ending = ["db-relation-departed", "db-relation-broken", "stop", "remove"]
        assert charm.history(f"{charm.name}-{x}/0")[-4:] == ending
    assert not hook_failures(model)
    # A hook that waits for the lock may start only after its application is dying too.
    for charm in pair:
        reasons = {tuple(line.split()[1:]) for line in charm.read("reasons").splitlines()}
        assert {reason for hook, reason in reasons if hook == "stop"} == {"application-removed"}
        assert {reason for _, reason in reasons} <= {"application-removed", "relation-removed"}


def test_unrelating_and_relating_twenty_times_ends_with_one_working_relation(model, pair):
    _, consumer = pair
    consumer.set_hook("db-relation-broken", "gate broken")
    for charm in pair:
        model.ctl("deploy", charm)
    model.ctl("add-relation", "provider", "consumer")
    model.wait(status="active")

    relations, request = (
        model.stub(RelationsStub),
        RelationRequest(model=model.name, endpoints=["provider", "consumer"]),
    )
    for turn in range(20):
        relations.Remove(request)
        relations.Add(request)
        if turn == 10:
            consumer.wait_at("broken")
            consumer.open("broken")
    model.wait()

    assert model.ctl("relation-ids", "--unit", "consumer/0", "db").stdout == "db:20\n"
    assert consumer.read("seen") == "db:20 db:20"
    assert "consumer/0 db-relation-departed relation-removed" in consumer.read("reasons")
    for charm in pair:
        history = charm.history(f"{charm.name}/0")
        # The other side's write comes before or after the first changed.
        last = [hook for hook, _ in itertools.groupby(history)][-3:]
        assert last == ["db-relation-created", "db-relation-joined", "db-relation-changed"]
        assert history.count("db-relation-created") == history.count("db-relation-broken") + 1


def test_a_refresh_alone_cures_a_config_changed_that_always_fails(model, make_charm):
    charm = make_charm("sick", ACTIVE | {"install": "echo mine >kept", "config-changed": "exit 1"})
    model.ctl("deploy", charm)
    assert "config-changed" in model.fails("wait", "--fail-on-error")

    charm.set_hook("config-changed", 'cp kept "$OUT/kept"')
    model.ctl("refresh", "sick", "--path", charm)
    model.ctl("wait", "--status", "active", "--fail-on-error")

    assert charm.history("sick/0")[-3:] == ["upgrade-charm", "config-changed", "start"]
    assert charm.read("kept") == "mine"
    assert model.json("status")["applications"]["sick"]["charm-rev"] == 1


def test_force_needs_no_healthy_unit_and_survivors_hear_of_it_cleanly(model, pair):
    provider, consumer = pair
    provider.set_hook("db-relation-departed", "gate forever")
    for charm in pair:
        model.ctl("deploy", charm)
    model.ctl("add-relation", "provider", "consumer")
    model.wait(status="active")

    model.ctl("remove-application", "provider", "--no-prompt")
    provider.wait_at("forever")
    model.ctl("deploy", provider)
    model.ctl("add-relation", "provider", "consumer")
    assert "provider/0" in model.fails("wait", "--timeout", "0.5s")
    model.ctl("remove-unit", "provider/0", "--force", "--no-prompt")
    model.wait(status="active")

    assert sorted(units(model)) == ["consumer/0", "provider/1"]
    assert "stop" not in provider.history("provider/0")
    assert consumer.read("reasons").splitlines() == [
        "consumer/0 db-relation-departed application-removed",
        "consumer/0 db-relation-broken application-removed",
    ]
    assert consumer.read("seen") == "db:1 db:1"


def test_a_dying_unit_reads_its_peers_until_its_other_relations_are_done(model, make_charm, pair):
    read_peers = (
        f'{RECORD_REASON}; relation-list -r ring >"$OUT/peers"; relation-get -r ring name cluster/0 >>"$OUT/peers"'
    )
    hooks = {"ring-relation-created": "relation-set name=$JUJU_UNIT_NAME", "db-relation-broken": read_peers}
    cluster = make_charm("cluster", hooks, peers={"ring": "ring"}, requires={"db": "x"})
    model.ctl("deploy", cluster, "-n", 2)
    model.ctl("deploy", pair[0], "--to", 0)
    model.ctl("add-relation", "provider", "cluster")
    model.wait()

    model.ctl("remove-unit", "cluster/1", "--no-prompt")
    model.wait()

    assert cluster.read("peers") == "cluster/0\ncluster/0"
    assert cluster.read("reasons") == "cluster/1 db-relation-broken unit-removed"
    assert cluster.history("cluster/1")[-4:] == ["db-relation-broken", "ring-relation-departed", "stop", "remove"]


def test_no_retry_holds_when_it_lands_during_an_automatic_retry(model, make_charm):
    fail = '[ "$(config-get hold)" = False ] || gate retry; exit 1'
    charm = make_charm(
        "sick", ACTIVE | {"config-changed": fail}, config={"hold": {"type": "boolean", "default": False}}
    )
    model.ctl("deploy", charm)
    model.fails("wait", "--fail-on-error")

    model.ctl("config", "sick", "hold=true")
    charm.wait_at("retry")
    model.ctl("resolved", "sick/0", "--no-retry")
    charm.open("retry")
    model.wait(status="active")

    assert charm.read("retry.reached") == "sick/0"


def test_a_chosen_leader_takes_over_cleanly_and_the_old_ones_late_writes_are_refused(model, make_charm):
    lead = 'if [ "$(is-leader)" = True ]; then relation-set -r ring --app by=$JUJU_UNIT_NAME; gate leading; fi'
    charm = make_charm("cluster", {"update-status": lead}, peers={"ring": "ring"})
    model.ctl("deploy", charm, "-n", 2)
    model.wait()
    model.ctl("wake", "cluster/0")
    charm.wait_at("leading")

    assert "takes over after" in model.ctl("elect", "cluster/1").stderr
    assert units(model)["cluster/0"]["leader"]
    charm.open("leading")
    model.wait()

    assert units(model)["cluster/1"]["leader"]
    assert "leader-elected" in charm.history("cluster/1")
    assert "not the leader" in model.fails("relation-set", "--unit", "cluster/0", "-r", "ring", "--app", "by=late")
    assert model.ctl("relation-get", "--unit", "cluster/1", "-r", "ring", "--app", "by").stdout == "cluster/0\n"
