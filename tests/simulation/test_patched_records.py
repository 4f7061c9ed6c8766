"""The simulation with nearly every record counted as large, which puts layers and patches through its faults."""

import pytest
from tests.simulation.run import simulate

from charmwire.state import patches
from charmwire_controller.db import large_records


@pytest.mark.parametrize("seed", range(10))
def test_the_promises_hold_when_records_are_stored_and_fed_as_patches(seed, monkeypatch):
    monkeypatch.setattr(patches, "LARGE_RECORD", 64)
    monkeypatch.setattr(patches, "_PROBE", 8)
    monkeypatch.setattr(large_records, "_LARGEST_TOP", 40)
    simulate(seed)
