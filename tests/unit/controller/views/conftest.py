import pytest
from tests.unit.controller.views.records import SettledModel


@pytest.fixture
def world():
    return SettledModel()
