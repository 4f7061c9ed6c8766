import os
import subprocess
import sys

import pytest
from tests.simulation.run import simulate

SEEDS, SHARE = 150, 25


@pytest.mark.parametrize("first", range(0, SEEDS, SHARE))
def test_the_model_converges_whatever_happens(first):
    for seed in range(first, first + SHARE):
        simulate(seed)


def test_a_seed_replays_exactly_in_another_process(pytestconfig):
    command = [sys.executable, "-m", "tests.simulation", "7", "11", "-v"]
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    replay = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True, check=True
    )
    here = [line for seed in range(7, 11) for line in simulate(seed)()]
    assert len(here) > 100
    assert replay.stdout.splitlines()[:-1] == here
