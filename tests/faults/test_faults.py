"""The short form of the fault run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.root
def test_nothing_acknowledged_is_lost_and_the_model_settles():
    # The seed starts with a frozen, a killed and a cut-off victim. The run makes its own checks, and stops by itself.
    command = [sys.executable, "-m", "tests.faults", "--seconds", "20", "--seed", "1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
    assert result.returncode == 0
    report = json.loads(result.stdout)
    print(report)
    assert report["faults"] and report["writes by workloads"] and report["deploys"]
