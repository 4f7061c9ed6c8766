"""Metrics, doctor and the systemd service, on a controller of their own."""

import json
import os
import re
import shlex
import subprocess
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families
from tests.support.processes import is_alive, kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire_host import builds, ports

# It stands in for a systemd that accepts everything, and runs the command that the test took from the unit.
_SYSTEMCTL = """#!/bin/sh
here=$(dirname "$0")
echo "$*" >>"$here/calls"
case "$*" in *" start "*) setsid sh "$here/command" >/dev/null 2>&1 & ;; esac
"""


def samples(controller):
    url = controller.json("show-controller")["controllers"][0]["metrics"]
    assert url.startswith("http://127.0.0.1:")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return [each for family in families for each in family.samples]


def scrape(controller):
    return {(each.name, *each.labels.values()): each.value for each in samples(controller)}


def doctor(controller):
    result = controller.ctl("doctor", "--format", "json", check=False)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["healthy"] else 1)
    return {each["check"] for each in report["checks"] if each["status"] == "problem"}, report


class TestMetricsAndDoctor(Scenario):
    @stage
    def scraped(cls, controller, make_charm):
        """Before and after one write that wakes one hook."""
        model = controller.model()
        model.ctl("deploy", make_charm("app", {"update-status": "exit 1"}, peers={"secret-ring": "ring"}))
        model.ctl("add-unit", "app", "--to", "0")
        model.wait()
        cls.before = scrape(controller)
        model.ctl("relation-set", "--unit", "app/0", "-r", "secret-ring", "ready=yes")
        model.wait()
        cls.after = scrape(controller)

    def test_a_wake_up_is_counted_once(self, scraped):
        woken = ("charmwire_wake_latency_seconds_count",), ("charmwire_hooks_total", "relation-changed", "succeeded")
        for name in woken:
            assert self.after[name] == self.before[name] + 1

    def test_units_and_agents_are_counted(self, scraped):
        assert self.after["charmwire_hook_duration_seconds_count", "install"] == self.after["charmwire_units",] == 2
        assert self.after["charmwire_connected_agents",] == 1

    def test_the_store_and_the_loop_are_measured(self, scraped):
        assert self.after["charmwire_store_available",] == 1
        assert (
            self.after["charmwire_store_latency_seconds_count",] > 0 and self.after["charmwire_store_size_bytes",] > 0
        )
        assert self.after["charmwire_loop_longest_stall_seconds",] > 0

    def test_models_are_named_only_at_the_path_that_a_superuser_is_shown(self, scraped, controller):
        url = controller.json("show-controller")["controllers"][0]["metrics"]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url.rsplit("/", 2)[0]) as reply:
            text = reply.read().decode()
        assert "charmwire_units " in text and "model=" not in text

    def test_metrics_name_no_endpoint(self, scraped):
        assert "secret-ring" not in str(self.after)

    def test_doctor_finds_nothing_wrong(self, scraped, controller):
        assert doctor(controller)[0] == set()

    def test_the_example_alerts_use_only_metrics_and_labels_that_are_exported(self, scraped, controller, pytestconfig):
        exported = {each.name: each.labels.keys() for each in samples(controller)} | {"up": {"job"}}
        groups = yaml.safe_load((pytestconfig.rootpath / "docs/alerts.yaml").read_text())["groups"]
        for rule in (rule for group in groups for rule in group["rules"]):
            (metric,) = re.findall(r"\b(charmwire_\w+|up)\b", rule["expr"])
            kept = {label for labels in re.findall(r"by \((.*?)\)", rule["expr"]) for label in labels.split(", ")}
            assert {*kept, *re.findall(r'(\w+)="', rule["expr"])} <= exported[metric]
            assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= (kept or {"instance"})
            for status in re.findall(r'status="(\w+)"', rule["expr"]):
                assert (metric, "app", "default", status) in self.after

    @stage
    def failing(cls, scraped, controller):
        model = controller.model()
        model.ctl("relation-set", "--unit", "app/1", "-r", "secret-ring", "--while", "exec:false", "up=yes")
        model.ctl("wake", "app/0")
        model.fails("wait", "--fail-on-error")
        eventually(lambda: scrape(controller)["charmwire_withdrawn_units", "app", "default"])

    def test_models_shows_the_trouble(self, failing, controller):
        assert "failing: 1 unit in error, 1 unit not ready" in controller.ctl("models").stdout
        health = controller.json("models")["models"][0]["health"]
        assert (health["current"], health["units"]) == ("failing", {"error": 1, "unknown": 1})

    def test_metrics_count_it(self, failing, controller):
        found = scrape(controller)
        assert found["charmwire_application_units", "app", "default", "error"] == 1
        assert found["charmwire_lost_machines", "default"] == 0

    def test_doctor_warns_of_it(self, failing, controller):
        problems, report = doctor(controller)
        assert not problems and report["next"] == "see `ctl why -m default app/0`"

    def test_series_go_with_their_model(self, failing, controller):
        controller.ctl("add-model", "brief", "--no-switch")
        assert ("charmwire_lost_machines", "brief") in scrape(controller)
        controller.ctl("destroy-model", "brief", "--no-prompt")
        assert "brief" not in str(scrape(controller))

    @stage
    def killed(cls, failing, controller):
        kill(controller.pid, controller.etcd_pid)

    def test_doctor_finds_a_dead_controller_and_says_what_to_do(self, killed, controller):
        problems, report = doctor(controller)
        assert problems == {"quorum", "controller"} and report["next"] == "run `ctl start`"
        assert str(controller.home.controller().log) in report["logs"]

    def test_metrics_start_afresh_on_a_chosen_port(self, killed, controller):
        port = ports.pick("127.0.0.1")
        controller.ctl("controller-config", f"metrics={port}")
        controller.ctl("start")
        assert controller.json("show-controller")["controllers"][0]["metrics"] == f"http://127.0.0.1:{port}/metrics"
        assert ("charmwire_hooks_total", "install", "succeeded") not in scrape(controller)


def test_a_service_keeps_the_controller_and_spares_the_rest(make_home, tmp_path):
    controller = make_home('a "home" at 100% for $USER').bootstrap("--store", "embedded", "--metrics", "off")
    model, fake = controller.model(), tmp_path / "bin"
    model.ctl("add-machine")
    agent, detached = model.agent_pid(), controller.pid
    for kind in ("--system", "--user"):
        text = controller.ctl("install-service", kind, "--print").stdout
        (unit := tmp_path / "printed.service").write_text(text)
        verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    settings = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    assert settings["KillMode"] == "process" and settings["Restart"] == "on-failure"

    fake.mkdir()
    (fake / "systemctl").write_text(_SYSTEMCTL)
    (fake / "systemctl").chmod(0o755)
    words = (word.replace("%%", "%").replace("$$", "$") for word in shlex.split(settings["ExecStart"]))
    (fake / "command").write_text(f"exec {shlex.join(words)}")
    controller.env |= {"PATH": f"{fake}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(tmp_path / "config")}
    controller.ctl("install-service", "--user")
    (unit,) = (tmp_path / "config/systemd/user").iterdir()
    assert controller.pid != detached and is_alive(agent)
    assert "metrics" not in controller.json("show-controller")["controllers"][0]
    # It was started through the link that an upgrade moves, and does not depend on it.
    with open(f"/proc/{controller.pid}/cmdline") as file:
        assert file.read().startswith(str(builds.current(controller.home).interpreter))

    controller.ctl("destroy-controller", "--no-prompt", "--force")
    calls = [line.split(None, 2)[2] for line in (fake / "calls").read_text().splitlines() if unit.name in line]
    assert calls == [f"{verb} {unit.name}" for verb in ("enable", "start", "disable")] and not unit.exists()
