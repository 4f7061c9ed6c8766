"""The example charms: compute needs identity, identity needs database, and nothing depends on the order."""

import dataclasses
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from tests.support.controller import Ctl
from tests.support.processes import kill, started_from
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.v1.operator_pb2 import AddUnitsRequest, RelationRequest
from charmwire.v1.operator_pb2_grpc import RelationsStub, UnitsStub
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.reports_pb2 import EventsRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_host import files

CHARMS = Path(__file__).parents[2] / "charms"
STORY = ("database", "identity", "compute")
RELATIONS = [("identity", "database"), ("compute", "identity")]
LOOP = [("ping:ping", "pong"), ("ping:pong", "pong")]


def units(model):
    return {unit.name: unit for application in model.status().applications for unit in application.units}


def statuses(model):
    return {name: (unit.workload.current, unit.workload.message) for name, unit in units(model).items()}


def relate(model, *endpoints):
    model.stub(RelationsStub).Add(RelationRequest(model=model.uuid, endpoints=endpoints))


def seen_by(model, unit, endpoint):
    """What the charm on the other side has published."""
    request = GetBagRequest(actor=Actor(model=model.uuid, unit=unit), relation=endpoint)
    values = model.stub(RelationDataStub).Get(request).values
    return {key: value for key, value in values.items() if not key.endswith(("-address", "-subnets"))}


def job(model, user="admin"):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{units(model)['compute/0'].address}:8103/{user}", timeout=30) as response:
            return json.load(response)
    except urllib.error.URLError as error:
        return {"error": getattr(error, "code", None)}


def served(model, database="database/0"):
    return job(model) == {"job": "done", "user": "admin", "via": ["compute/0", "identity/0", database]}


def servers(model):
    """The pid of each running server, by unit."""
    found = {}
    for pid, command in started_from(model.home.machines_root / model.uuid).items():
        if " server.py " in command:
            environment = Path(f"/proc/{pid}/environ").read_text()
            found[environment.partition("JUJU_UNIT_NAME=")[2].partition("\0")[0]] = pid
    return found


def failed_hooks(model):
    pages = model.stub(ReportsStub).Events(EventsRequest(model=model.uuid))
    return [event for page in pages for event in page.events if event.HasField("hook_failed")]


@pytest.mark.parametrize("order", [1, -1], ids=["database first", "compute first"])
@pytest.mark.parametrize("early", [True, False], ids=["before the units exist", "after they have started"])
def test_every_order_ends_the_same(model, tmp_path, order, early):
    def add_units():
        for name in (*STORY, "ping", "pong"):
            placements = [] if name in STORY else [units(model)["database/0"].machine]
            model.stub(UnitsStub).Add(
                AddUnitsRequest(model=model.uuid, application=name, count=1, placements=placements)
            )

    bundle = {"applications": {name: {"charm": str(CHARMS / name)} for name in (*STORY, "ping", "pong")}}
    (tmp_path / "no-units.yaml").write_text(json.dumps(bundle))
    model.ctl("deploy", tmp_path / "no-units.yaml")
    if not early:
        add_units()
    for relation, half in zip(RELATIONS[::order], LOOP[::order], strict=True):
        model.wait()
        assert early or statuses(model)["compute/0"][0] in ("blocked", "waiting")
        relate(model, *relation)
        relate(model, *half)
    if early:
        add_units()
    model.wait(status="active")

    address = {name.partition("/")[0]: unit.address for name, unit in units(model).items()}
    assert seen_by(model, "identity/0", "db") == {"url": f"http://{address['database']}:8101"}
    assert seen_by(model, "compute/0", "auth") == {"url": f"http://{address['identity']}:8102", "ready": "true"}
    assert seen_by(model, "ping/0", "pong") == {"host": address["pong"]}
    assert seen_by(model, "pong/0", "ping") == {"host": address["ping"]}
    assert served(model)
    assert failed_hooks(model) == []


def test_a_provider_that_was_ready_before_any_relation_serves_a_later_consumer(model):
    for name in STORY[:2]:
        model.ctl("deploy", CHARMS / name)
    relate(model, "identity", "database")
    model.wait(status="active")
    before = servers(model)
    model.ctl("deploy", CHARMS / "compute")
    relate(model, "compute", "identity")
    model.wait(status="active")
    assert served(model)
    assert job(model, "stranger") == {"error": 404}
    assert servers(model)["identity/0"] == before["identity/0"]


class TestConsumersFollowTheirProvider(Scenario):
    @stage
    def database_died(cls, model):
        model.ctl("deploy", CHARMS / "story.yaml")
        model.wait(status="active")
        model.ctl("break", "database", "update-status", "--once")  # Which would restart it at once.
        kill(servers(model)["database/0"])

    def test_when_it_dies_and_no_hook_knows(self, database_died, model):
        eventually(lambda: statuses(model)["compute/0"] == ("waiting", "waiting for identity to be ready"))
        assert seen_by(model, "compute/0", "auth") == {}
        assert "connection refused on 8101" in model.ctl("why", "identity/0").stdout

    @stage
    def database_restarted(cls, database_died, model):
        eventually(lambda: units(model)["database/0"].agent.current == "paused")
        model.ctl("continue", "database/0")
        model.wait(status="active")

    def test_when_its_charm_restarts_it(self, database_restarted, model):
        assert served(model)

    @stage
    def moved(cls, database_restarted, model):
        model.ctl("config", "database", "port=8111")
        model.ctl("config", "identity", "port=8112")
        model.wait(status="active")

    def test_to_a_new_port(self, moved, model):
        assert seen_by(model, "compute/0", "auth")["url"].endswith(":8112")
        eventually(lambda: served(model))

    def test_when_its_port_is_taken(self, moved, model):
        with socket.create_server((units(model)["identity/0"].address, 0)) as squatter:
            model.ctl("config", "identity", f"port={squatter.getsockname()[1]}")
            model.wait()
        seen = statuses(model)
        model.ctl("config", "identity", "--reset", "port")
        assert [seen[unit][0] for unit in ("identity/0", "compute/0")] == ["blocked", "waiting"]

    @stage
    def unit_removed(cls, moved, model):
        cls.old_url = seen_by(model, "identity/0", "db")["url"]
        model.ctl("remove-unit", "database/0", "--no-prompt")
        model.wait()

    def test_when_its_only_unit_goes(self, unit_removed, model):
        assert statuses(model) == {
            "identity/0": ("waiting", "waiting for the database's address"),
            "compute/0": ("waiting", "waiting for identity to be ready"),
        }

    @stage
    def unit_added(cls, unit_removed, model):
        model.ctl("add-unit", "database")
        model.wait(status="active")

    def test_to_a_new_unit(self, unit_added, model):
        assert seen_by(model, "identity/0", "db")["url"] != self.old_url
        assert served(model, "database/1")

    @stage
    def unrelated(cls, unit_added, model):
        for relation in RELATIONS:
            model.ctl("remove-relation", *relation)
        model.wait()

    def test_until_the_relations_go(self, unrelated, model):
        assert statuses(model)["identity/0"] == ("blocked", "needs a database")
        assert statuses(model)["compute/0"] == ("blocked", "needs identity")
        assert list(servers(model)) == ["database/1"]

    def test_with_no_failed_hook(self, unrelated, model):
        assert failed_hooks(model) == []


def test_the_story_survives_kills_and_a_reboot_to_a_new_address(controller):
    model = controller.model()
    for name in STORY:
        model.ctl("deploy", CHARMS / name)
    machine = {name.partition("/")[0]: unit.machine for name, unit in units(model).items()}
    relate(model, "compute", "identity")
    kill(controller.pid)
    controller.ctl("start")
    model.wait()

    # Each dies at a known point of the story: identity has been related, and has yet to hear of it.
    agent = model.agent_pid(machine["identity"])
    os.kill(agent, signal.SIGSTOP)
    relate(model, "identity", "database")
    kill(controller.etcd_pid, agent)
    model.wait(status="active")
    assert served(model)

    controller.ctl("stop")
    kill(*servers(model).values())
    for directory in map(model.machine_dir, machine.values()):
        directory.power_cycle()
    moved = model.machine_dir(machine["identity"])
    address = moved.config().address.rpartition(".")[0] + ".200"
    files.save_settings(moved.path / "machine.json", dataclasses.replace(moved.config(), address=address))
    controller.ctl("start")
    eventually(lambda: seen_by(model, "compute/0", "auth") == {"url": f"http://{address}:8102", "ready": "true"})
    model.wait(status="active")
    eventually(lambda: served(model))


def test_peers_agree_on_their_members(model):
    def agreed(*members):
        model.wait(status="active")
        return statuses(model) == dict.fromkeys(members, ("active", f"members: {' '.join(members)}"))

    model.ctl("deploy", CHARMS / "cluster")
    assert agreed("cluster/0")
    model.ctl("add-unit", "cluster", "-n", 2)
    assert agreed("cluster/0", "cluster/1", "cluster/2")
    assert units(model)["cluster/0"].leader
    model.ctl("remove-unit", "cluster/0", "--no-prompt")
    assert agreed("cluster/1", "cluster/2")


def test_each_charm_has_the_same_service_helper():
    assert len({(CHARMS / name / "service.py").read_text() for name in STORY}) == 1


@pytest.fixture
def scratch(tmp_path):
    """A folder for the demo's temporary files, which it must leave empty and unused."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    homes = [line.strip() for line in (tmp_path / "homes").read_text().splitlines()]
    left = {pid: command for home in homes for pid, command in started_from(home).items()}
    kill(*left)
    assert not left
    assert list(folder.iterdir()) == []


def run_demo(scratch, interrupt_at=None):
    user = Ctl(scratch.parent / "untouched", model="not-the-demos")
    user.env |= {"TMPDIR": str(scratch), "CHARMWIRE_CACHE": str(user.home.path / "cache")}
    lines = []
    with user.spawn("demo", stderr=subprocess.STDOUT, start_new_session=True) as demo:
        for line in demo.stdout:
            lines.append(line)
            if line.startswith("$ ctl bootstrap"):
                (scratch.parent / "homes").write_text("".join(f"{each}/home\n" for each in scratch.iterdir()))
            if interrupt_at and line.startswith(interrupt_at):
                os.killpg(demo.pid, signal.SIGINT)
    assert not user.home.path.exists()
    return demo.returncode, "".join(lines)


def test_the_demo_tells_the_story(scratch):
    code, output = run_demo(scratch)
    assert code == 0, output
    story = (
        "waiting for identity to be ready",
        "ctl add-relation identity database",
        "kill -9",
        "identity/0 +withdrew ready, url: connection refused on 8102",
        "compute/0 +status waiting",
        "compute/0 +status active",
        '"via": ."compute/0", "identity/0", "database/0".',
    )
    assert re.search(".*".join(story), output, re.DOTALL), output


def test_the_demo_cleans_up_when_interrupted(scratch):
    code, output = run_demo(scratch, interrupt_at="$ ctl add-relation identity database")
    assert code == 130, output
