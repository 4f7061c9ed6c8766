"""The benchmark still runs. At this size its figures mean nothing, and no test looks at them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.benchmarks.results import Row

# The others take longer, and need the package index, root or only what the end-to-end tests cover.
GROUPS = ("wake", "ready", "tool", "fan-out", "fleet", "cycles")


def test_a_tiny_run_measures_every_row(tmp_path):
    figures, plot = tmp_path / "figures.json", tmp_path / "plot.svg"
    command = [sys.executable, "-m", "tests.benchmarks", "--scale=0.002", "--json", figures, "--plot", plot, *GROUPS]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = json.loads(figures.read_text())["rows"]
    assert rows and all(row["samples"] and row["work"] in run.stdout for row in rows)
    assert all(row["ratio"] > 0 for row in rows if row["against"])
    assert len(ElementTree.parse(plot).findall("{*}polyline")) == 3


def test_a_row_is_met_only_if_all_its_targets_are():
    samples, floor = [2.0] * 98 + [30.0] * 2, [1.0] * 100
    figures = Row("work", samples, floor=floor, ratio_limit=3, p99_ratio_limit=10).figures()
    assert (figures["ratio"], figures["p99_ratio"], figures["met"]) == (2, 30, False)
    assert Row("work", samples, floor=floor, ratio_limit=3).figures()["met"] is True
    assert Row("work", limit=1, note="no image is cached").figures()["met"] is None
