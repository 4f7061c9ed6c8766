"""What doctor concludes, and the small parts of running a controller."""

import dataclasses
import os
import re
import subprocess
import sys
import time

import pytest

from charmwire.client import tls
from charmwire.errors import InvalidInput
from charmwire_cli.admin import controller_config
from charmwire_cli.admin.doctor import host, store
from charmwire_controller.workers import metrics
from charmwire_host import builds, ca, processes
from charmwire_host.home import Home

UP = store.EtcdMember("up", answers=True, has_leader=True)
LONELY = dataclasses.replace(UP, has_leader=False)
STOPPED = store.EtcdMember("stopped", can_start=True)
GONE = store.EtcdMember("gone")
QUORUMS = {
    "all there": ([UP, UP, UP], {}, "ok", ""),
    "one stopped": ([UP, UP, STOPPED], {}, "warning", "`ctl start`"),
    "one gone": ([UP, UP, GONE], {}, "warning", "--replace"),
    "enough can start": ([LONELY, STOPPED, GONE], {}, "problem", "`ctl start`"),
    "too few are left": ([LONELY, GONE, GONE], {}, "problem", "`ctl recover-quorum`"),
    "the survivor is stopped": ([STOPPED, GONE, GONE], {}, "problem", "`ctl recover-quorum`"),
    "none has data": ([GONE, GONE, GONE], {"has_data": False}, "problem", "--restore"),
    "another's cluster": ([GONE], {"is_private": False}, "problem", "bring that cluster back"),
}


@pytest.mark.parametrize(("members", "facts", "verdict", "remedy"), QUORUMS.values(), ids=QUORUMS.keys())
def test_quorum(members, facts, verdict, remedy):
    finding = store.quorum(members, **{"is_private": True, "has_data": True} | facts)
    assert (finding.verdict, remedy in finding.remedy) == (verdict, True)


def test_certificates_and_clocks(tmp_path):
    home, now, day = Home(tmp_path), time.time(), 86400
    home.client.create(ca.issue(authority := ca.new_authority("test"), "me", days=100), [])

    def said(findings):
        (finding,) = findings
        return f"{finding.verdict}: {finding.text}; {finding.remedy}"

    for days, expected in {
        0: "ok",
        95: "warning: .* expires",
        101: "problem: .* expired",
        -2: "problem: .*clock",
    }.items():
        assert re.match(expected, said(host.certificates(home, now + days * day)))
    tls.Credentials.paths(home.client.path)[2].write_bytes(authority.key)
    assert re.match("problem: .*damaged", said(host.certificates(home, now)))

    home.controller().path.mkdir(parents=True)
    home.controller().log.touch()
    assert said(host.clock(home, now, 0.5)).startswith("ok")
    assert re.match("problem: it differs from the controller's by 30s", said(host.clock(home, now, 30)))
    assert re.match("problem: .* but the controller ran at", said(host.clock(home, now - day, None)))


def test_metric_labels_hold_no_names():
    hooks = ["start", "update-status", "db-relation-changed", "start-relation-joined", "data-storage-attached", "mine"]
    kinds = ["start", "update-status", "relation-changed", "relation-joined", "storage-attached", "other"]
    assert [metrics.kind_of(hook) for hook in hooks] == kinds


def test_metrics_addresses():
    cases = {"9480": "127.0.0.1:9480", "0.0.0.0:80": "0.0.0.0:80", "[::1]:80": "[::1]:80", "off": "off", "default": ""}
    assert {text: controller_config.metrics_address(text) for text in cases} == cases
    for text in ("0", "70000", "host", "a b:1"):
        with pytest.raises(InvalidInput, match="invalid metrics address"):
            controller_config.metrics_address(text)


def test_output_is_rotated_under_its_running_writer(tmp_path):
    path = tmp_path / "etcd.log"
    with path.open("ab", buffering=0) as writer:
        for _ in range(3):
            writer.write(b"x" * processes.OUTPUT_LIMIT + b"last words\n")
            processes.rotate_output(path)
        writer.write(b"next\n")
        processes.rotate_output(path)
    assert {each.name: each.stat().st_size for each in tmp_path.iterdir()} == {
        "etcd.log": 5,
        "etcd.log.1": processes.OUTPUT_LIMIT,
    }
    assert (tmp_path / "etcd.log.1").read_bytes().endswith(b"last words\n")


def test_a_daemons_log_is_bounded(tmp_path):
    script = (
        "import logging, pathlib, sys; from charmwire_host import processes\n"
        "processes.log_to(pathlib.Path(sys.argv[1]))\n"
        "for _ in range(40): logging.info('x' * 1_000_000)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "agent.log"], check=True)
    assert sorted(os.listdir(tmp_path)) == ["agent.log", "agent.log.1", "agent.log.2"]
    assert all(each.stat().st_size <= 5 << 20 for each in tmp_path.iterdir())


def test_a_build_shares_no_source_file_and_needs_nothing_outside(tmp_path):
    build = builds.install(Home(tmp_path))
    assert {path.stat().st_nlink for path in build.packages.glob("charmwire*/**/*.py")} == {1}
    script = (
        "import importlib, pkgutil, sys\n"
        "for top in ('charmwire', 'charmwire_agent', 'charmwire_controller'):\n"
        "    for each in pkgutil.walk_packages(importlib.import_module(top).__path__, top + '.'):\n"
        "        if not each.name.endswith('.sitecustomize'):  # That one is for a hook's Python to start with.\n"
        "            importlib.import_module(each.name)\n"
        "print(*(getattr(module, '__file__', None) or sys.prefix for module in list(sys.modules.values())), sep='\\n')"
    )
    loaded = subprocess.run([build.interpreter, "-I", "-c", script], capture_output=True, text=True)
    assert not loaded.stderr
    assert all(path.startswith((str(build.path), sys.base_prefix)) for path in loaded.stdout.splitlines())
