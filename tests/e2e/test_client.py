"""charmwire.Client on a real controller."""

import subprocess
import sys

import pytest
from tests.support.waiting import eventually

import charmwire
from charmwire import errors


def test_relation_data_and_events_across_a_restart(controller, make_charm):
    web = make_charm("web", requires={"db": "sql"})
    controller.ctl("deploy", make_charm("db", provides={"db": "sql"}))
    controller.ctl("deploy", web, "--to", "0")
    controller.ctl("relate", "web", "db")
    with charmwire.Client("default", home=controller.home.path) as client:
        client.wait(timeout=60)
        assert client.status("db").applications[0].name == "db"
        (relation,) = client.relation_ids("web/0")
        assert client.relation_list("web/0", relation) == ["db/0"]
        bags = client.follow("web/0", "db", "db/0")
        assert "ready" not in next(bags).values
        writes = (event for event in client.events(from_now=True) if event.bag_changed.out_of_band)

        assert client.relation_set("db/0", "db", {"ready": "yes"})
        assert not client.relation_set("db/leader", "db", {"ready": "yes"})
        with pytest.raises(errors.ExpectationFailed):
            client.relation_set("db/0", "db", {"ready": "no"}, expect={"ready": ""})
        with pytest.raises(errors.InvalidInput):
            client.relation_set("db/0", "db", {"ready": True})
        assert next(bags).values["ready"] == "yes"
        first = next(writes)

        controller.ctl("stop")
        controller.ctl("start")
        client.relation_set("db/0", "db", {"port": "1"})
        assert (list(first.bag_changed.keys), list(next(writes).bag_changed.keys)) == (["ready"], ["port"])
        assert next(bags).values["port"] == client.relation_get("web/0", "db")["port"] == "1"
        assert first.cursor not in [event.cursor for event in client.events(first.cursor, follow=False)]

        client.wake("web/0")
        eventually(lambda: "update-status" in web.history("web/0"))
        with pytest.raises(errors.TimedOut, match="web/0"):
            client.wait("web", status="active", timeout=0.1)


def test_attached_breakpoints_go_with_their_block(model, make_charm):
    with charmwire.Client(model.name, home=model.home.path) as client:
        kept = client.add_breakpoint("other", "*", "on-error")
        with client.attach():
            client.add_breakpoint("web", "install")
            client.add_breakpoint("web", "start", "after")
            model.ctl("deploy", make_charm("web"))
            pauses = client.pauses()
            assert next(pauses).step.hook == "install"
            client.resume("web/0")
            assert next(pauses).step.hook == "start"
        assert (client.breakpoints(), client.paused()) == ([kept], [])
        client.remove_breakpoint(kept.id)
        client.wait(timeout=60)


def test_the_example_holds_each_upgrade_until_a_person_approves(model, make_charm, pytestconfig):
    program = pytestconfig.rootpath / "examples/approve_upgrades.py"
    assert len(program.read_text().splitlines()) <= 40
    charm = make_charm("web")
    model.ctl("deploy", charm)
    model.wait()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": model.env, "text": True}
    with subprocess.Popen([sys.executable, program], **options) as approver:
        assert "Holding" in approver.stdout.readline()
        charm.write("README", "new")
        model.ctl("refresh", "web", "--path", charm)
        assert "Upgrade web/0 to revision 1?" in approver.stdout.readline()
        print("no", file=approver.stdin, flush=True)
        assert "stays paused" in approver.stdout.readline()
        approver.kill()
    with subprocess.Popen([sys.executable, program], **options) as approver:
        try:
            assert "breakpoint 1." in approver.stdout.readline() and "web/0" in approver.stdout.readline()
            assert "upgrade-charm" not in charm.history("web/0")
            print("y", file=approver.stdin, flush=True)
            model.wait()
            assert "upgrade-charm" in charm.history("web/0")
        finally:
            approver.kill()
