"""What the agent promises hooks and their daemons, whatever happens to it."""

import json
import os
import signal
import sys

from tests.support.processes import is_alive, kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

# It prints far more than a pipe holds between two beats.
CHATTY_DAEMON = """
    (while :; do seq 50000; seq 50000 >&2; echo >>"$OUT/beats"; sleep 0.05; done) &
    echo $! >"$OUT/daemons"
    env -i sleep 600 &
    echo $! >>"$OUT/daemons"
"""


def environment(charm, name):
    return dict(line.split("=", 1) for line in charm.read(name).splitlines())


def keeps_beating(charm):
    before = len(charm.read("beats"))
    return eventually(lambda: len(charm.read("beats")) > before + 2)


def log_of(model):
    return model.ctl("debug-log", "--limit", "0").stdout


class TestWhatAHookGets(Scenario):
    @stage
    def charm(cls, model, make_charm):
        dump = 'env >"$OUT/${JUJU_DISPATCH_PATH##*/}"'
        charm = make_charm(
            "db",
            {
                "data-storage-attached": f'{dump}; test -d "$JUJU_STORAGE_LOCATION"',
                "install": f"{dump}; echo said; echo warned >&2; juju-log -l ERROR logged; python3 -c 'import os'",
                "ring-relation-created": f'{dump}; relation-get private-address "$JUJU_UNIT_NAME" >"$OUT/address"',
                "stop": dump,
            },
            peers={"ring": "ring"},
            storage={"data": {"type": "filesystem"}},
        )
        model.ctl("deploy", charm)
        model.wait()
        return charm

    def test_its_output_goes_to_the_log(self, charm, model):
        log = log_of(model)
        assert "DEBUG unit.db/0.install said" in log and "WARNING unit.db/0.install warned" in log
        assert "ERROR unit.db/0.juju-log logged" in log

    def test_the_variables_of_every_hook(self, charm, model):
        install = environment(charm, "install")
        assert install["JUJU_CHARM_DIR"] == install["CHARM_DIR"] == install["PWD"]
        assert (install["JUJU_HOOK_NAME"], install["JUJU_MODEL_UUID"]) == ("install", model.uuid)
        assert install["JUJU_PRINCIPAL_UNIT"] == ""

    def test_nothing_of_the_agents_own_environment(self, charm):
        install = environment(charm, "install")
        ours = {"HOME", "PYTHONPATH", "VIRTUAL_ENV", "GRPC_ENABLE_FORK_SUPPORT", "CHARMWIRE_REASON"}
        assert not ours & install.keys()
        assert sys.prefix == sys.base_prefix or f"{sys.prefix}/bin" not in install["PATH"].split(":")

    def test_the_context_of_a_relation_hook(self, charm):
        created = environment(charm, "ring-relation-created")
        assert (created["JUJU_RELATION"], created["JUJU_REMOTE_APP"], created["JUJU_REMOTE_UNIT"]) == ("ring", "db", "")
        assert charm.read("address").startswith("127.")

    def test_the_context_of_a_storage_hook(self, charm):
        assert environment(charm, "data-storage-attached")["JUJU_STORAGE_ID"] == "data/0"

    @stage
    def removed(cls, charm, model):
        model.ctl("remove-application", "db", "--no-prompt", "--destroy-storage")
        model.wait()

    def test_the_reason_for_stopping(self, removed, charm):
        assert environment(charm, "stop")["CHARMWIRE_REASON"] == "application-removed"

    def test_its_place_in_the_order(self, removed, charm):
        assert charm.history("db/0") == [
            *("data-storage-attached", "install", "ring-relation-created", "leader-elected", "config-changed", "start"),
            *("data-storage-detaching", "stop", "remove"),
        ]


def test_a_killed_agent_reruns_its_hook_and_spares_daemons_until_their_unit_goes(model, make_charm):
    start = 'sleep 600 & echo $$ $! >>"$OUT/interrupted"; state-set "try-$$=x"; gate start; kill $!'
    charm = make_charm("db", {"install": CHATTY_DAEMON, "start": start, "update-status": 'state-get >"$OUT/state"'})
    model.ctl("add-machine")
    model.ctl("deploy", charm, "--to", "0")
    charm.wait_at("start")
    interrupted = charm.read("interrupted").split()
    kill(model.agent_pid())
    keeps_beating(charm)
    charm.wait_at("start", 2)
    assert not any(map(is_alive, interrupted))

    # The same again, with the agent's consent.
    os.kill(model.agent_pid(), signal.SIGTERM)
    charm.wait_at("start", 3)
    charm.open("start")
    model.ctl("wake", "db/0")
    model.wait()
    assert charm.read("state").count("try-") == 1
    assert charm.history("db/0").count("install") == 1
    assert "ERROR" not in log_of(model)
    keeps_beating(charm)

    model.ctl("remove-unit", "db/0", "--force", "--no-prompt")
    eventually(lambda: not any(map(is_alive, charm.read("daemons").split())))
    for folder in ("units", "archives"):
        eventually(lambda folder=folder: not os.listdir(model.machine_dir().path / folder))
    assert not any(any(record.read_bytes()) for record in model.machine_dir().path.glob("running/*.run"))


def test_an_outcome_survives_the_death_of_both_the_controller_and_the_agent(controller, make_charm):
    model = controller.model()
    charm = make_charm("db", {"start": "state-set kept=safe; gate start", "update-status": 'state-get >"$OUT/state"'})
    model.ctl("deploy", charm)
    charm.wait_at("start")
    outcome = model.machine_dir().path / "units/unit-db-0/outcome"
    kill(controller.pid)
    charm.open("start")
    eventually(lambda: b"safe" in outcome.read_bytes())
    kill(model.agent_pid())
    controller.ctl("start")
    model.ctl("wake", "db/0")
    model.wait()
    assert charm.history("db/0").count("start") == 1
    assert charm.read("state") == "kept: safe"


def test_a_hook_that_never_ends_is_stopped_and_frees_the_machine(model, make_charm):
    model.ctl("model-config", "automatically-retry-hooks=false")
    noisy = make_charm("noisy", {"install": 'seq 200000 >&2; echo last words >&2; echo $$ >>"$OUT/pids"; exec yes'})
    quiet = make_charm("quiet", {"start": "status-set active"})
    model.ctl("deploy", noisy)
    first = eventually(lambda: noisy.read("pids"))
    model.ctl("deploy", quiet, "--to", "0")
    assert quiet.history("quiet/0") == []
    model.ctl("cancel-hook", "noisy/0")
    model.wait("quiet", status="active")
    assert not is_alive(first)
    log = log_of(model)
    assert "too much output" in log and "last words" in log and "failed: cancelled" in log

    model.ctl("model-config", "hook-timeout=100ms")
    model.ctl("resolved", "noisy/0")
    eventually(lambda: "failed: timed out after 100ms" in log_of(model))


def test_actions_and_commands_report_their_output_and_commit_only_on_success(model, make_charm):
    charm = make_charm(
        "db",
        {
            "actions/soft": 'state-set soft=1; action-set name="$JUJU_ACTION_NAME$JUJU_HOOK_NAME"; action-fail no',
            "actions/hard": "state-set hard=1; echo out; echo err >&2; exit 3",
            "actions/slow": "gate slow",
        },
        actions={name: {"description": name} for name in ("soft", "hard", "slow")},
    )

    def task(command, *arguments):
        [found] = json.loads(model.ctl(command, "--format", "json", *arguments, check=False).stdout).values()
        return found["status"], found.get("message", ""), found.get("results", {})

    model.ctl("deploy", charm)
    model.wait()
    assert task("run", "db/0", "soft") == ("failed", "no", {"name": "soft", "return-code": 0})
    hard = {"return-code": 3, "stdout": "out\n", "stderr": "err\n"}
    assert task("run", "db/0", "hard") == ("failed", "exit status 3", hard)
    assert task("exec", "--unit", "db/0", "state-set bad=1; exit 4") == ("completed", "", {"return-code": 4})
    assert json.loads(task("exec", "--unit", "db/0", "state-get --format json")[2]["stdout"]) == {"soft": "1"}
    assert task("exec", "--machine", "0", "echo bare")[2]["stdout"] == "bare\n"
    assert "timed out" in model.fails("exec", "--machine", "0", "--wait", "200ms", "sleep 600")

    model.ctl("run", "db/0", "slow", "--background")
    charm.wait_at("slow")
    kill(model.agent_pid())
    model.wait()
    assert charm.history("db/0").count("slow") == 1


def test_a_reboot_replays_start_and_a_refresh_keeps_the_charms_own_files(model, make_charm):
    charm = make_charm(
        "db",
        {
            "install": 'pwd >"$OUT/dir"; [ -e own ] || { touch own; juju-reboot --now; touch "$OUT/survived"; }',
            "upgrade-charm": "juju-reboot",
        },
        files={"old": ""},
    )
    model.ctl("deploy", charm)
    model.wait()
    (charm.path / "old").rename(charm.path / "new")
    model.ctl("refresh", "db", "--path", charm)
    model.wait()
    assert charm.history("db/0") == [
        *("install", "install", "leader-elected", "config-changed", "start"),
        *("upgrade-charm", "start", "config-changed"),
    ]
    assert {"old", "new", "own"} & set(os.listdir(charm.read("dir"))) == {"new", "own"}
    assert not (charm.out / "survived").exists()
