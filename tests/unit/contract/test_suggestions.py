"""Help with a wrong name, among very many."""

import difflib

import pytest

from charmwire import names

UNITS = [f"{application}/{number}" for application in ("compute", "storage") for number in range(5000)]


@pytest.mark.parametrize(("typed", "meant"), [("cmpute/512", "compute/512"), ("storage/4999x", "storage/4999")])
def test_a_suggestion_compares_few_names_closely(monkeypatch, typed, meant):
    compared, compare = [], difflib.get_close_matches
    monkeypatch.setattr(
        difflib, "get_close_matches", lambda name, known, n: compared.extend(known) or compare(name, known, n)
    )
    assert names.suggestion(typed, UNITS) == f'; did you mean "{meant}"?'
    assert len(compared) <= 40


def test_a_listing_starts_with_the_lowest_numbers():
    assert names.listing(reversed(UNITS), 3) == "compute/0, compute/1, compute/2 and 9997 more"
