"""The tools against a hook's context, with no socket or process."""

import asyncio
import json
import re
import shlex

import pytest
import yaml
from tests.unit.agent.hooktools.world import ScriptedUnit, invoke, relation, relation_step

from charmwire import values
from charmwire.errors import ExpectationFailed
from charmwire.v1.agent_pb2 import GetStatusReply, GoalState, OrderWriteReply
from charmwire.v1.records_pb2 import Bag, LeaderSettings, Relation, Task, WorkloadStatus
from charmwire.v1.relation_data_pb2 import BagValues
from charmwire.v1.steps_pb2 import BagWrite, Scope, Step, Writes
from charmwire_agent.hooktools import dispatch
from charmwire_agent.hooktools.dispatch import TOOLS

JOINED = relation_step(Step.RELATION_JOINED, "pg/1")
CHANGED = relation_step(Step.RELATION_CHANGED, "pg/0")
APP_CHANGED = relation_step(Step.RELATION_CHANGED)
DEPARTED = relation_step(Step.RELATION_DEPARTED, "pg/0")
BROKEN = relation_step(Step.RELATION_BROKEN)
ATTACHED = Step(kind=Step.STORAGE_ATTACHED, storage="data/1")
ACTION, COMMAND = Step(kind=Step.TASK, task=1), Step(kind=Step.TASK, task=2)


@pytest.fixture
def world():
    world = ScriptedUnit()
    world.state.put(
        Task(id=1, action="backup", parameters=values.encode({"to": {"host": "h", "port": 22}})),
        Task(id=2, command="true", relation=7, remote_unit="pg/1"),
    )
    return world


async def run(hook, script):
    """The output of the last of the commands, all of which must succeed in silence."""
    for command in script.split(";"):
        done = await invoke(hook, shlex.split(command))
        assert (done.exit_code, done.stderr) == (0, ""), command
    return done.stdout


PRINTS = [
    (None, "config-get", "debug: false\nport: 8080\n"),
    (None, "config-get -a --format=json", '{"debug":false,"port":8080,"title":null}\n'),
    (None, "config-get debug", "False\n"),
    (None, "config-get nothing --format json", "null\n"),
    (None, "relation-ids db", "db:7\n"),
    (None, "relation-ids unknown --format=json", "[]\n"),
    (None, "relation-list -r db", "pg/0\n"),
    (None, "relation-list -r wrong:7 --app", "pg\n"),
    (None, "relation-get -r 0 --app token web/3", "t\n"),
    (None, "relation-get -r 7 port pg/0", "010\n"),
    (None, "relation-model-get -r 7", "uuid: the-uuid\n"),
    (JOINED, "relation-list", "pg/0\npg/1\n"),
    (JOINED, "relation-list -r peers", ""),
    (JOINED, "relation-get host", "b\n"),
    (CHANGED, "relation-ids", "db:7\n"),
    (CHANGED, "relation-get --app", "name: shop\n"),
    (CHANGED, "relation-get absent --format=json", "null\n"),
    (APP_CHANGED, "relation-get name", "shop\n"),
    (DEPARTED, "relation-list", ""),
    (DEPARTED, "relation-get host", "a\n"),
    (BROKEN, "relation-list", ""),
    (BROKEN, "relation-ids", "db:7\n"),
    (COMMAND, "relation-get host", "b\n"),
    (CHANGED, "relation-set a=b=c ready=; relation-get - web/0", "a: b=c\n"),
    (CHANGED, "relation-set a=1; relation-set --all a=2; relation-get a web/0", "2\n"),
    (CHANGED, "relation-set --all a=1; relation-get -r peers - web/0", "{}\n"),
    (None, "relation-set -r 7 --all a=1; relation-get -r db a web/0", "1\n"),
    (None, "is-leader", "False\n"),
    (None, "leader-get --format=json -", "{}\n"),
    (None, "unit-get public-address", "127.1.0.2\n"),
    (None, "network-get admin --primary-address", "127.1.0.2\n"),
    (None, "network-get db -r 7 --egress-subnets", "127.1.0.2/32\n"),
    (None, "network-get db --bind-address --ingress-address", "bind-address: 127.1.0.2\ningress-address: 127.1.0.2\n"),
    (
        None,
        "open-port ICMP; open-port 80/TCP; open-port 80; open-port 9-12/udp; opened-ports",
        "80/tcp\n9-12/udp\nicmp\n",
    ),
    (
        None,
        "open-port 80 --endpoints logs,db; open-port 81; opened-ports --endpoints",
        "80/tcp (db,logs)\n81/tcp (*)\n",
    ),
    (None, "open-port 80; close-port 80 --endpoints db; opened-ports --endpoints", "80/tcp (admin,logs,peers)\n"),
    (None, "open-port 80 --endpoints db; close-port 80; close-port 80; opened-ports", ""),
    (None, "state-set a= b=2; state-get", 'a: ""\nb: "2"\nold: "1"\n'),
    (None, "state-delete old; state-delete old; state-get --format=json", "null\n"),
    (None, "state-get absent --format=json", '""\n'),
    (ATTACHED, "storage-list data", "data/0\ndata/1\n"),
    (ATTACHED, "storage-get", "kind: filesystem\nlocation: /storage/data/1\n"),
    (None, "storage-get -s data/0 location", "/storage/data/0\n"),
    (None, "resource-get blob", "/resources/blob"),
    (ACTION, "action-get to.port", "22\n"),
    (ACTION, "action-get to.port.more --format=json", "null\n"),
]


@pytest.mark.parametrize(("step", "script", "expected"), PRINTS, ids=[case[1] for case in PRINTS])
async def test_output(world, step, script, expected):
    assert await run(world.hook(step), script) == expected


FAILS = [
    (None, "config-get --all port", 2, "cannot use argument --all"),
    (None, "config-get a b", 2, 'unrecognized args: ["b"]'),
    (None, "relation-ids", 2, "no endpoint name specified"),
    (None, "relation-list", 2, "no relation id specified"),
    (None, "relation-list -r 12", 2, 'ERROR invalid value "12" for option -r: relation not found\n'),
    (None, "relation-set -r logs a=b", 2, "relation not found"),
    (None, "relation-get -r db:x", 2, "invalid relation id"),
    (None, "relation-get -r 7 host", 2, "no unit or application specified"),
    (None, "network-get db -r 99", 2, "relation not found"),
    (CHANGED, "relation-get - pg", 2, "expected unit name, got application name"),
    (CHANGED, "relation-get - pg/9", 1, "has not been in the relation"),
    (CHANGED, "relation-get --app - web", 1, "permission denied"),
    (CHANGED, "relation-get - my/0", 1, "permission denied"),
    (CHANGED, "relation-get --wait host", 1, "inside a running hook"),
    (CHANGED, "relation-get --follow", 1, "inside a running hook"),
    (CHANGED, "relation-set --app a=b", 1, "cannot write relation settings"),
    (CHANGED, "relation-set a=b c", 2, 'expected "key=value"'),
    (CHANGED, "relation-set a=\udcff", 2, "not UTF-8"),
    (None, "relation-set --all a=b", 2, "no relation id specified"),
    (None, "relation-set -r log --all a=b", 2, 'did you mean "logs"?'),
    (None, "leader-set a=b", 1, "not the leader\n"),
    (None, "status-set error", 2, "invalid status"),
    (None, "status-set --application=True active", 1, "this unit is not the leader"),
    (None, "status-get --application", 1, "this unit is not the leader"),
    (None, "juju-log", 2, "no message"),
    (None, "unit-get address", 2, "unknown setting"),
    (None, "network-get other --primary-address", 1, "no network config found for binding"),
    (None, "network-get db --primary-address --bind-address", 2, "only flag"),
    (None, "open-port 0", 2, "invalid port range"),
    (None, "open-port 80/icmp", 2, "invalid port range"),
    (None, "open-port 9010-9020", 1, 'conflicts with 9000-9010/tcp (unit "other/0")'),
    (None, "open-port 80 --endpoints nope", 1, 'endpoint "nope" not found'),
    (None, "state-get --strict absent", 1, "not found"),
    (None, f"state-set a=b {'k' * 257}=v", 1, "256 bytes"),
    (None, f"state-set k={'v' * 65537}", 1, "64 KiB"),
    (None, "storage-get", 2, "no storage instance"),
    (None, "storage-get -s data/9", 2, "storage not found"),
    (None, "storage-add data data=2", 1, "allows 3 in all"),
    (None, "storage-add data=0", 2, "invalid storage request"),
    (None, "resource-get absent", 1, "ctl attach-resource web absent=FILE"),
    (None, "credential-get", 1, "permission denied"),
    (None, "goal-state --format smart", 2, "choose from json, yaml"),
    (None, "juju-run true", 1, "inside a running hook"),
    *(
        (COMMAND, tool, 1, "not running an action")
        for tool in ("action-get", "action-set a=b", "action-fail", "action-log a")
    ),
    (ACTION, "action-set a=b stdout=x", 2, "reserved"),
    (ACTION, "action-set a.B=x", 2, "lowercase"),
    (ACTION, "juju-reboot", 1, "action"),
]


@pytest.mark.parametrize(("step", "command", "code", "message"), FAILS, ids=[ascii(case[1][:50]) for case in FAILS])
async def test_a_failure_is_one_line_and_changes_nothing(world, monkeypatch, step, command, code, message):
    monkeypatch.setattr(dispatch, "LAST_LINE_SECONDS", 0)
    hook = world.hook(step)
    done = await invoke(hook, command.split())
    assert (done.exit_code, done.stdout) == (code, "")
    assert re.fullmatch("ERROR .*\n", done.stderr) and message in done.stderr
    result = await hook.close()
    assert result.writes == Writes() and not result.task.ListFields() and not result.reboot


async def test_help_is_part_of_the_interface(world):
    hook = world.hook(ATTACHED)
    for name in TOOLS:
        assert (await run(hook, f"{name} --help")).startswith(f"Usage: {name} ")
    assert "--file" in await run(hook, "relation-set --help")
    assert "\n-s  (= data/1)\n" in await run(hook, "storage-get --help")


async def test_an_ending_relation_is_not_listed_in_its_broken_hook_but_resolves(world):
    dying = relation(7, "pg", 2)
    dying.removal.SetInParent()
    world.state.put(dying)
    assert await run(world.hook(DEPARTED), "relation-ids") == "db:7\n"
    assert await run(world.hook(BROKEN), "relation-list -r db:7; relation-ids") == ""


async def test_a_bare_endpoint_must_be_unambiguous(world):
    world.state.put(Scope(unit="web/0", relation=12))
    hook = world.hook()
    assert await run(hook, "relation-ids db") == "db:12\ndb:7\n"
    assert "choose from db:7, db:12" in (await invoke(hook, ["relation-list", "-r", "db"])).stderr


async def test_a_hook_reads_one_snapshot(world):
    hook = world.hook(CHANGED)
    world.state.put(Bag(relation=7, owner="pg/0", values={"host": "moved"}))
    assert await run(hook, "relation-get host") == "a\n"


async def test_each_write_keeps_the_order_of_its_call(world):
    hook = world.hook(CHANGED)
    await run(hook, "relation-set ready=true a=1; relation-set b=1")
    world.controller.replies["Agent.OrderWrite"] = OrderWriteReply(order=2)
    await run(hook, "relation-set a=2; relation-set -r logs --all c=3")
    assert list((await hook.close()).writes.bags) == [
        BagWrite(relation=7, values={"ready": "true", "b": "1"}),
        BagWrite(relation=7, values={"a": "2"}, order=2),
        BagWrite(endpoint="logs", values={"c": "3"}, order=2),
    ]


async def test_the_controller_checks_an_expectation_after_the_earlier_writes(world):
    hook = world.hook(CHANGED)
    await run(hook, "relation-set a=1")
    world.controller.replies["Agent.OrderWrite"] = ExpectationFailed("it does not hold")
    assert (await invoke(hook, ["relation-set", "--expect", "a=0", "--expect=b=", "a=2"])).exit_code == 1
    asked = world.controller.requests("Agent.OrderWrite")[-1]
    assert dict(asked.expect) == {"a": "0", "b": ""}
    assert list(asked.earlier) == list((await hook.close()).writes.bags) == [BagWrite(relation=7, values={"a": "1"})]


async def test_a_bag_is_limited_as_a_whole(world):
    hook, big = world.hook(CHANGED), "x" * 9 * 2**20
    codes = []
    for key in "aab":
        done = await invoke(hook, ["relation-set", "--file", "-"], {"-": json.dumps({key: big}).encode()})
        codes.append(done.exit_code)
    assert codes == [0, 0, 1] and "16 MiB" in done.stderr
    assert (await hook.close()).writes.ByteSize() < 10 * 2**20


async def test_a_leader_elected_after_the_snapshot_reads_and_writes_its_applications_bag(world):
    world.lead()
    world.controller.replies["RelationData.Get"] = BagValues(values={"old": "1"})
    world.controller.replies["Agent.SetLeaderSettings"] = LeaderSettings(version=1)
    hook = world.hook(CHANGED)
    assert await run(hook, "relation-set --app new=x; relation-get --app - web") == 'new: x\nold: "1"\n'
    assert await run(hook, "relation-get new web/0") == ""
    assert await run(hook, "leader-set k=v; leader-get k") == "v\n"
    assert (await hook.close()).writes.leader_epoch == 4
    assert len(world.controller.requests("Agent.HoldLeadership")) == 1


async def test_not_leading_lasts_for_the_hook(world):
    hook = world.hook()
    await run(hook, "is-leader")
    world.lead()
    assert await run(hook, "is-leader") == "False\n"


async def test_closing_waits_for_the_calls_that_came_first(world):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def order(request):
        asked.set()
        await answer.wait()
        return OrderWriteReply()

    world.controller.replies["Agent.OrderWrite"] = order
    hook = world.hook(CHANGED)
    calls = [asyncio.create_task(invoke(hook, ["relation-set", f"{key}=1"])) for key in "ab"]
    await asked.wait()
    closing = asyncio.create_task(hook.close())
    late = asyncio.create_task(invoke(hook, ["state-set", "c=1"]))
    answer.set()
    assert (await closing).writes == Writes(bags=[BagWrite(relation=7, values={"a": "1", "b": "1"})])
    assert [(await call).exit_code for call in calls] == [0, 0]
    assert "needs a hook" in (await late).stderr


async def test_what_else_is_buffered(world):
    hook = world.hook(ACTION)
    await run(hook, "state-set a=1; state-delete old; storage-add data=2; open-port 80-90")
    await run(hook, "action-set a=1 b.c=2; action-set a.d=3; action-fail -- '-no luck'")
    assert "conflicts with 80-90/tcp" in (await invoke(hook, ["close-port", "85"])).stderr
    result = await hook.close()
    writes = result.writes
    assert (dict(writes.state), writes.state_deleted, dict(writes.add_storage)) == ({"a": "1"}, ["old"], {"data": 2})
    assert [(each.first, each.last) for each in writes.ports.ranges] == [(80, 90)]
    assert values.decode(result.task.values) == {"a": {"d": "3"}, "b": {"c": "2"}}
    assert (result.task.failed, result.task.message) == (True, "-no luck")


@pytest.mark.parametrize("now", [False, True])
async def test_reboot(world, now):
    hook = world.hook()
    await run(hook, f"juju-reboot --now={now}")
    result = await hook.close()
    assert (result.reboot, result.reboot_now, world.killed) == (True, now, now)


async def test_logging_takes_any_level_and_any_bytes(world):
    await run(world.hook(), "juju-log a b; juju-log -l warn -- -c; juju-log -l loud \udcff; juju-log --debug d")
    assert world.log == [("INFO", "a b"), ("WARNING", "-c"), ("INFO", "\ufffd"), ("DEBUG", "d")]


async def test_shapes_that_the_libraries_read(world):
    world.lead()
    active = WorkloadStatus(state="active", message="m")
    world.controller.replies["Agent.GetStatus"] = GetStatusReply(application=active, units={"web/0": active})
    world.controller.replies["Agent.GetGoalState"] = GoalState(units={"web/0": {"status": "dying", "since": 86400}})
    hook = world.hook()
    status = {"status": "active", "message": "m", "status-data": {}}
    assert await run(hook, "status-get") == "unknown\n"
    assert json.loads(await run(hook, "status-get --application --include-data --format=json")) == {
        "application-status": status | {"units": {"web/0": status}},
        "units": {"web/0": status},
    }
    assert json.loads(await run(hook, "goal-state --format=json")) == {
        "units": {"web/0": {"status": "dying", "since": "1970-01-02 00:00:00Z"}},
        "relations": {},
    }
    (in_json,) = json.loads(await run(hook, "network-get db --format=json"))["bind-addresses"]
    (in_yaml,) = yaml.safe_load(await run(hook, "network-get db"))["bind-addresses"]
    assert in_yaml.keys() - in_json.keys() == {"macaddress", "interfacename"}
    assert in_yaml["addresses"] == [in_json["addresses"][0] | {"address": "127.1.0.2"}]


async def test_a_departed_unit_whose_bag_has_been_dropped_reads_as_empty(world):
    world.state.get(Relation, 7).ends[0].dropped_below = 6
    assert await run(world.hook(CHANGED), "relation-get --format=json - pg/5") == "{}\n"
