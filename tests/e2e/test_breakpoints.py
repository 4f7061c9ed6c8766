"""What a pause does and does not hold up, and what it outlasts."""

import time

from tests.support.processes import kill
from tests.support.terminal import Terminal
from tests.support.waiting import eventually

import charmwire
from charmwire.v1.records_pb2 import Gate


def paused(client):
    return {pause.unit: pause.step.hook for pause in client.paused()}


def test_a_breakpoint_set_before_deploy_stops_install_and_nothing_else(model, client, make_charm):
    db = make_charm("db", provides={"db": "sql"})
    web = make_charm("web", {"start": "status-set waiting"}, requires={"db": "sql"})
    model.ctl("break", "d?/*", "inst*")
    model.ctl("deploy", db)
    model.ctl("deploy", web, "--to", "0")
    eventually(lambda: paused(client) == {"db/0": "install"})
    client.wait("web", status="waiting", timeout=60)  # So the machine's lock is free.
    model.ctl("model-config", "hook-timeout=4s")

    with model.spawn("wait", "db", "--timeout", "2s") as waiter:
        assert "db/0" in waiter.stderr.readline()
        began = time.monotonic()
        unit = model.json("status")["applications"]["db"]["units"]["db/0"]
        assert (unit["juju-status"]["current"], unit["leader"]) == ("paused", True)
        assert "install" in unit["juju-status"]["message"] and db.history("db/0") == []
        assert client.relation_set("db/0", "db", {"ready": "true"}, all=True)
        late = model.fails("wait", "web", "--status", "active", "--timeout", "2s")
        assert "timed out" in late and "paused at a breakpoint: db/0" in late
        time.sleep(max(began + 5 - time.monotonic(), 0))  # The pause's length is what is being tested.
        assert waiter.poll() is None
        assert "released db/0" in model.ctl("unbreak", "1").stderr
        assert waiter.wait() == 0
    kinds = [event.WhichOneof("kind") for event in client.events(follow=False) if event.unit == "db/0" and event.hook]
    assert kinds[:4] == ["paused", "resumed", "hook_started", "hook_finished"], "the hook's clock began at its release"


def test_held_writes_breakpoints_and_debuggers_outlast_a_restart(controller, make_charm):
    model = controller.model()
    db = make_charm("db", {"db-relation-joined": "relation-set host=here"}, provides={"db": "sql"})
    web = make_charm("web", {"db-relation-changed": 'relation-get host db/0 >>"$OUT/seen"'}, requires={"db": "sql"})
    model.ctl("break", "db", "db-relation-joined", "--after")
    model.ctl("deploy", db)
    model.ctl("deploy", web, "--to", "0")
    model.ctl("integrate", "web", "db")
    eventually(lambda: "start" in web.history("web/0"))  # Or debug-hooks could catch the first config-changed.
    with (
        charmwire.Client("default", home=model.home.path) as client,
        Terminal(model, "debug") as debugger,
        Terminal(model, "debug-hooks", "web/0", "config-changed") as hooks,
    ):
        eventually(lambda: paused(client) and "db-relation-changed" in web.history("web/0"))
        debugger.shows("(debug)")
        debugger.enter("break web update-status", "Breakpoint 2")
        client.wake("web/0")
        debugger.shows("paused before update-status")
        hooks.shows("Waiting")
        before = client.paused()

        kill(controller.pid, model.agent_pid())
        hooks.shows("reconnecting")
        controller.ctl("start")
        hooks.shows("Waiting")
        assert client.paused() == before and len(before) == 2
        assert "host" not in client.relation_get("web/0", "db", "db/0") and "here" not in web.read("seen")
        debugger.enter("continue db/0", "wrote host to db:0")
        assert paused(client) == {"web/0": "update-status"}
        debugger.type("\x04")
        assert debugger.exit_code() == 0
        model.wait()
        assert [gate.id for gate in client.breakpoints()] == [1]
    assert "here" in web.read("seen") and db.history("db/0").count("db-relation-joined") == 1


def test_pausing_on_errors_once_twice_and_in_a_removal(model, client, make_charm):
    charm = make_charm("db", {"install": '[ -e "$OUT/fixed" ]'})
    model.ctl("break", "db", "*", "--on-error", "--once")
    first, second = (client.add_breakpoint(target, "start") for target in ("db", "*"))
    model.ctl("deploy", charm)
    (pause,) = eventually(client.paused)
    assert (pause.when, pause.step.hook) == (Gate.ON_ERROR, "install")
    (charm.out / "fixed").touch()
    model.ctl("continue", "db/0")
    eventually(lambda: paused(client) == {"db/0": "start"})
    assert client.breakpoints() == [first, second] and charm.history("db/0").count("install") == 2

    assert f"stays paused, by breakpoint {second.id}" in model.ctl("unbreak", first.id).stderr
    model.ctl("remove-unit", "db/0", "--no-prompt")
    assert "paused before start" in client.status().applications[0].units[0].waiting_for
    model.ctl("remove-unit", "db/0", "--force", "--no-prompt")
    model.wait()
    assert client.paused() == [] and not client.status().applications[0].units and "start" not in charm.history("db/0")
