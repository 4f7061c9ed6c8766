"""The pytest plugin, in a charm author's own test run."""

import os
import subprocess
import sys
import tempfile

import pytest
from tests.support.processes import kill, started_from

WITH_THE_FIXTURE = """
import os, shutil, jubilant, pytest

def test_a_deploy(charmwire):
    jubilant.Juju().deploy(os.environ["CHARM"])
    charmwire.wait(status="active")
    assert charmwire.juju.status().apps["web"].is_active

def test_b_gets_a_fresh_model_and_fails(charmwire):
    assert not charmwire.client.status().applications
    charmwire.ctl("deploy", os.environ["CHARM"])
    charmwire.wait()
    pytest.fail("on purpose")

def test_c_is_left_alone():
    assert "charmwire-pytest" not in os.environ["PATH"] + os.environ.get("CHARMWIRE_HOME", "")
"""

AN_EXISTING_SUITE = """
import os, jubilant

def test_deploy(juju):
    juju.deploy(os.environ["CHARM"])
    juju.wait(jubilant.all_active, delay=0.1, successes=1)
"""


@pytest.fixture
def run_suite(tmp_path, make_charm):
    charm = make_charm("web", {"start": "juju-log the-charm-was-here; status-set active"})

    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        with tempfile.TemporaryDirectory() as scratch:
            environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
            result = subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "pytest",
                    "-p",
                    "no:cacheprovider",
                    "--basetemp",
                    tmp_path / "base",
                    *arguments,
                    *files,
                ],
                cwd=tmp_path,
                env=environment | {"CHARM": str(charm), "TMPDIR": scratch},
                capture_output=True,
                text=True,
            )
            left = started_from(scratch)
            kill(*left)
            assert not left
            assert not [name for name in os.listdir(scratch) if name.startswith("charmwire-pytest")]
        return result.stdout + result.stderr

    return run


def test_the_fixture(run_suite):
    report = run_suite({"test_charm.py": WITH_THE_FIXTURE})
    assert "1 failed, 2 passed" in report, report
    assert "Failed: on purpose" in report
    assert "the-charm-was-here" in report.partition("charmwire log of test-2")[2]


def test_a_pytest_jubilant_suite_under_xdist(run_suite):
    report = run_suite(dict.fromkeys(["test_one.py", "test_two.py"], AN_EXISTING_SUITE), "--charmwire", "-n", "2")
    assert "2 passed" in report and "error" not in report, report


def test_the_kind_of_machine_reaches_a_model_that_the_suite_adds(run_suite):
    suite = "def test_kind(juju):\n    assert juju.model_config()['default-machine'] == 'host'\n"
    report = run_suite({"test_kind.py": suite}, "--charmwire", "--charmwire-machine", "host")
    assert "1 passed" in report, report
