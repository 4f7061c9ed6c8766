"""debug-hooks, debug-code and the debugger, through a real pseudo-terminal."""

import sys

import pytest
from tests.support.processes import is_alive, kill
from tests.support.terminal import Terminal
from tests.support.waiting import eventually

OPS_CHARM = f"""\
#!{sys.executable}
import subprocess

import ops


class Charm(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.update_status, self.look)

    def look(self, _):
        answer = 6 * 7
        self.framework.breakpoint("sum")
        daemon = subprocess.Popen(["sh", "-c", "while echo; do sleep 0.1; done"])
        self.unit.status = ops.ActiveStatus(f"{{answer}} {{daemon.pid}}")


ops.main(Charm)
"""


@pytest.fixture
def pair(model, make_charm):
    """Not yet related, and on one machine."""
    db = make_charm(
        "db",
        {
            "update-status": "echo the real hook; status-set active real",
            "db-relation-joined": "relation-set host=here port=1",
            "actions/backup": "action-set by=script",
        },
        provides={"db": "sql"},
        actions={"backup": {}},
    )
    web = make_charm("web", requires={"store": "sql"})
    model.ctl("deploy", db)
    model.ctl("deploy", web, "--to", "0")
    model.wait()
    return db, web


def unit_status(client, unit):
    return client.status(unit).applications[0].units[0]


def test_debug_hooks_gives_a_shell_in_place_of_hooks_and_actions(model, client, pair):
    db, web = pair
    model.ctl("model-config", "hook-timeout=1s", "automatically-retry-hooks=false")
    assert 'did you mean "update-status"' in model.fails("debug-hooks", "db/0", "update-stats")
    with Terminal(model, "debug-hooks", "db/leader", "update-*", "backup") as screen:
        screen.shows("Waiting for update-* or backup on db/0")
        client.wake("db/0")
        screen.shows("./dispatch", "db/0 update-status$ ")
        screen.enter("stty size; echo $JUJU_DISPATCH_PATH $TERM", "24 80", "hooks/update-status xterm", "$ ")
        screen.resize(30, 100)
        screen.enter("until [ \"$(stty size)\" = '30 100' ]; do :; done; sleep 1.2; echo re''sized", "resized")
        screen.enter("sh -c 'echo a''sleep; exec sleep 600'", "asleep")
        screen.type("\x03")
        screen.shows("$ ")
        screen.enter("echo status $?; ./dispatch", "status 130", "the real hook")
        assert "another debug-hooks" in model.fails("debug-code", "db/0")
        screen.enter("exit 3", "update-status failed with exit status 3", "Waiting")
        assert not screen.is_raw
        eventually(lambda: unit_status(client, "db/0").workload.current == "error")

        model.ctl("resolved", "db/0")
        screen.shows("update-status$ ")
        model.ctl("cancel-hook", "db/0")
        screen.shows("update-status did not finish: cancelled")
        model.ctl("resolved", "db/0")
        screen.shows("update-status$ ")
        kill(model.agent_pid())
        screen.shows("did not finish: its agent went away", "update-status$ ")
        screen.enter("exit 0", "update-status succeeded")
        with model.spawn("run", "db/0", "backup") as action:
            screen.shows("db/0 backup$ ")
            screen.enter("action-set by=hand; exit", "backup succeeded", "Waiting")
            assert "by: hand" in action.communicate()[0]
        screen.type("\x03")
        assert screen.exit_code() == 0 and "the real hook" in screen.text
        assert max(len(line) for line in screen.text.splitlines() if "$ " not in line) <= 80

    ran, woken = (charm.history(f"{charm.name}/0").count("update-status") for charm in pair)
    with Terminal(model, "debug-hooks", "db/0") as screen:
        screen.shows("Waiting")
        client.wake("db/0")
        screen.shows("update-status$ ")
        screen.enter(f"sh -c 'trap \"\" HUP TERM; echo $$ >{db.out}/pid; exec sleep 600'")
        stubborn = eventually(lambda: db.read("pid"))
        client.wake("web/0")
        assert "db/0" in model.ctl("why", "web/0").stdout
        kill(screen.process.pid)
        model.wait()
    assert db.history("db/0").count("update-status") == ran + 1, "the real hook ran instead"
    assert web.history("web/0").count("update-status") == woken + 1 and not is_alive(stubborn)


def test_debug_hooks_takes_piped_commands_and_hooks_that_the_charm_lacks(model, client, make_charm):
    charm = make_charm("bare")
    (charm.path / "dispatch").unlink()
    charm.set_hook("start", "true")
    model.ctl("deploy", charm)
    model.wait()
    for commands, code, expected in (("", 1, "with no input"), ("status-set active piped\necho done", 0, "done\n")):
        with model.spawn("debug-hooks", "bare/0") as piped:
            assert "Waiting" in piped.stderr.readline()
            client.wake("bare/0")
            assert expected in "".join(piped.communicate(commands)) and piped.returncode == code
        model.wait()
    assert unit_status(client, "bare/0").workload.message == "piped"


def test_debug_code_stops_an_ops_charm_in_pdb(model, client, make_charm):
    model.ctl("deploy", make_charm("sums", files={"hooks/update-status": OPS_CHARM}))
    model.wait()
    with Terminal(model, "debug-code", "sums/0", "update-status", "--at", "sum") as screen:
        screen.shows("Waiting")
        client.wake("sums/0")
        screen.shows("JUJU_DEBUG_AT=sum", "(Pdb) ")
        screen.enter("p answer", "42", "(Pdb) ")
        screen.enter("answer = 43", "(Pdb) ")
        screen.enter("continue", "update-status succeeded")
        model.wait(status="active")
        answer, daemon = unit_status(client, "sums/0").workload.message.split()
        assert answer == "43" and is_alive(daemon)
        model.ctl("remove-unit", "sums/0", "--no-prompt")
        screen.shows("unit sums/0 has been removed")
        assert screen.exit_code() == 1


def test_the_debugger_steps_through_a_relation(model, client, pair):
    kept = client.add_breakpoint("other", "*")
    with Terminal(model, "debug") as screen:
        screen.shows("db/0*", "web/0*", "(debug)")
        screen.enter("brek", 'did you mean "break"', "(debug)")
        screen.type("bre\t")
        screen.type(" db db-relation-j\t")
        screen.shows("db-relation-joined")
        screen.enter("--after", "Breakpoint 2: db after db-relation-joined")
        model.ctl("integrate", "web", "db")
        screen.shows("paused after db-relation-joined")
        screen.enter("diff", "+ host=here", "+ port=1", "(debug)")
        screen.enter("model", "PAUSED after db-relation-joined", "web:store -> db:db", "(debug)")
        screen.enter("set port=2", "wrote port to db:0 out of band")
        screen.enter("shell", "context of db-relation-joined for web/0", "db/0 db-relation-joined$ ")
        screen.enter("echo $JUJU_REMOTE_UNIT $(relation-get host db/0) $(relation-get port db/0)", "web/0 here 2")
        screen.enter("relation-set note=mine; exit", "(debug)")
        assert client.relation_get("web/0", "store", "db/0").keys() & {"host", "note"} == {"note"}
        screen.enter("bags", "note: mine", "(debug)")
        screen.enter("why", "db/0: paused after", "yet to publish host\n", "(debug)")
        screen.enter("history", "db-relation-joined (web/0)  held", "(debug)")
        screen.enter("step", "db/0 is paused before db-relation-changed")
        assert client.relation_get("web/0", "store", "db/0").items() >= {("host", "here"), ("port", "2")}
        screen.enter("help", "shell [UNIT] [COMMAND]", "(debug)")
        screen.enter("shell", "db-relation-changed$ ")
        kill(screen.process.pid)
        model.wait()
    assert (client.breakpoints(), client.paused()) == ([kept], [])


def test_the_debugger_follows_a_script(model, client, pair):
    script = """\
        # A comment.
        break db db-relation-joined --after
        ctl integrate web db
        await db/0
        shell echo "held: $(relation-get host db/0)"
        continue --rerun
        await
        nonsense
        continue
    """
    result = model.ctl("debug", input=script, check=False)
    assert result.returncode == 1 and 'unknown command "nonsense"' in result.stderr
    assert result.stdout.count("+ host=here") == 2 and "held: here\n" in result.stdout
    assert (client.breakpoints(), client.paused()) == ([], [])
    assert pair[0].history("db/0").count("db-relation-joined") == 2
