import pytest
from tests.unit.controller.views.records import World

from charmwire_controller.model import reconcile


@pytest.fixture
def world(monkeypatch):
    # These records are not the reconciler's own work, so it would find things to tidy in them.
    monkeypatch.setattr(reconcile, "has_work", lambda state, shared, now: False)
    return World()
