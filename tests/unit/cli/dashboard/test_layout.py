"""The topology's layout, on graphs with loops, peers, parallel relations and separate parts."""

import itertools
import random

import pytest

from charmwire_cli.dashboard import layout


def graph(seed):
    chance = random.Random(seed)
    nodes = [f"app{number}" for number in range(chance.choice((1, 3, 8, 25, 60)))]
    return nodes, [(chance.choice(nodes), chance.choice(nodes)) for _ in range(chance.randrange(2 * len(nodes)))]


def assert_legible(cells, edges):
    for a, b in itertools.combinations(cells.values(), 2):
        assert a.column != b.column or abs(a.row - b.row) >= 1
    for tail, head in edges:
        low, high = sorted((cells[tail].column, cells[head].column))
        row = layout.channel(cells, tail, head)
        assert all(abs(cell.row - row) >= 0.5 for cell in cells.values() if low < cell.column < high)


def test_a_chain_is_one_row_from_requirer_to_provider():
    cells = layout.arrange(["database", "identity", "compute"], [("compute", "identity"), ("identity", "database")])
    assert cells == {"compute": (0, 0), "identity": (1, 0), "database": (2, 0)}


@pytest.mark.parametrize("seed", range(25))
def test_nothing_overlaps_and_the_order_of_the_input_does_not_matter(seed):
    nodes, edges = graph(seed)
    cells = layout.arrange(nodes, edges)
    assert set(cells) == set(nodes) and cells == layout.arrange(nodes[::-1], edges[::-1])
    assert_legible(cells, edges)


@pytest.mark.parametrize("seed", range(15))
def test_what_stays_never_moves(seed):
    everything, relations = graph(seed)
    chance, cells = random.Random(seed), {}
    for _ in range(10):
        nodes = [name for name in everything if chance.random() < 0.7]
        edges = [edge for edge in relations if set(edge) <= set(nodes)]
        before, cells = cells, layout.extend(cells, nodes, edges)
        assert set(cells) == set(nodes) and all(cells[name] == before[name] for name in cells.keys() & before)
        assert_legible(cells, edges)


def test_a_newcomer_goes_on_its_own_side_of_its_neighbour():
    cells = layout.extend({"web": layout.Cell(0, 0)}, ["web", "db", "proxy"], [("web", "db"), ("proxy", "web")])
    assert (cells["proxy"], cells["db"]) == ((-1, 0), (1, 0))


def test_a_hundred_consumers_of_one_provider_are_folded_into_columns():
    consumers = [f"app{number}" for number in range(100)]
    cells = layout.arrange(["hub", *consumers], [(name, "hub") for name in consumers])
    assert max(cell.row for cell in cells.values()) < 15 and cells["hub"].column == max(
        c.column for c in cells.values()
    )
