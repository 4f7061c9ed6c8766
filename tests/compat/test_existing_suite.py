"""`pytest --charmwire` on a suite that was written for Juju."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.processes import started_from


def test_a_pytest_jubilant_suite_needs_only_the_flag(tmp_path):
    suite = shutil.copytree(Path(__file__).with_name("suite"), tmp_path / "suite")
    (suite / "conftest.py").write_text("import os\ndef pytest_report_header(): return os.environ['CHARMWIRE_HOME']\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "--charmwire"]
    result = subprocess.run(command, cwd=suite, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "5 passed" in result.stdout, result.stdout + result.stderr
    (home,) = (Path(line) for line in result.stdout.splitlines() if line.endswith("/home"))
    assert not home.exists() and not started_from(home)
