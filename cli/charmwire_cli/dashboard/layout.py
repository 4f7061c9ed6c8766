"""Where the topology's applications go on a grid, and which way their relations run between them.

A relation points from its requirer to its provider, so what is depended on lies further along. The first layout is
Sugiyama's. After that nothing moves: a newcomer takes a free cell near its neighbours.
"""

import collections
import itertools
import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import fast_sugiyama

from charmwire import names

Edge = tuple[str, str]

# Counting crossings exactly takes too long beyond this.
_MOST_EDGES_TRANSPOSED = 150
_LEAST_COLUMNS = 3
_LEAST_ROWS = 7


class Cell(NamedTuple):
    column: int
    # In steps of a half, so that a node can lie between two of its neighbours. A node is one row high.
    row: float


def arrange(nodes: Collection[str], edges: Iterable[Edge]) -> dict[str, Cell]:
    """A new layout. Connected parts go one under another, the largest first, and lone nodes fill rows after them."""
    ordered = sorted(nodes, key=names.natural)
    number = {name: index for index, name in enumerate(ordered)}
    pairs = sorted({(number[tail], number[head]) for tail, head in edges if tail != head})
    most_rows = max(_LEAST_ROWS, math.ceil(1.3 * math.sqrt(len(ordered))))
    found = fast_sugiyama.from_edges(
        pairs, vertex_spacing=100, dummy_vertices=False, transpose=len(pairs) <= _MOST_EDGES_TRANSPOSED
    )
    parts = [_snapped({ordered[int(node)]: point for node, point in part[0]}, most_rows) for part in found if part[0]]
    parts.sort(key=lambda part: (-len(part), min(map(number.__getitem__, part))))
    cells: dict[str, Cell] = {}
    left, right, top = 0, 0, 0.0
    for part in parts:
        height = max(cell.row for cell in part.values()) + 1
        if top and top + height > most_rows:
            left, top = right, 0.0
        cells |= {name: Cell(left + cell.column, top + cell.row) for name, cell in part.items()}
        right, top = max(cell.column for cell in cells.values()) + 1, top + height
    for name in ordered:
        if name not in cells:
            cells[name] = _first_free(cells, len(ordered))
    return cells


def extend(known: Mapping[str, Cell], nodes: Collection[str], edges: Collection[Edge]) -> dict[str, Cell]:
    """The layout with the nodes that have come and without those that have gone. The others stay where they are."""
    cells = {name: cell for name, cell in known.items() if name in nodes}
    if not cells:
        return arrange(nodes, edges)
    # Each node's neighbours, with the side of them that it belongs on.
    neighbours: dict[str, list[tuple[str, int]]] = collections.defaultdict(list)
    for tail, head in edges:
        neighbours[tail].append((head, -1))
        neighbours[head].append((tail, 1))
    waiting = sorted(set(nodes) - cells.keys(), key=names.natural)
    while waiting:
        name = next((each for each in waiting if any(other in cells for other, _ in neighbours[each])), waiting[0])
        waiting.remove(name)
        wishes = [
            Cell(cells[other].column + side, cells[other].row) for other, side in neighbours[name] if other in cells
        ]
        cells[name] = _nearest_free(cells, wishes) if wishes else _first_free(cells, len(nodes))
    return cells


def channel(cells: Mapping[str, Cell], tail: str, head: str) -> float:
    """The row along which an edge crosses the columns between its ends, touching no node there."""
    start, end = cells[tail], cells[head]
    low, high = sorted((start.column, end.column))
    taken = {cell.row for cell in cells.values() if low < cell.column < high}
    middle = round(start.row + end.row) / 2
    return next(row for row in itertools.chain((start.row, end.row), _around(middle, 0.5)) if row not in taken)


def _snapped(points: Mapping[str, tuple[float, float]], most_rows: int) -> dict[str, Cell]:
    """One connected part on the grid. The library's layers are levels of y, with the first at the top."""
    layers: dict[float, list[str]] = collections.defaultdict(list)
    for name in sorted(points, key=lambda each: points[each][0]):
        layers[-points[name][1]].append(name)
    ordered = [layers[level] for level in sorted(layers)]
    least = min(x for x, _ in points.values())
    cells: dict[str, Cell] = {}
    for column, layer in enumerate(ordered):
        row = -1.0
        for name in layer:
            row = max(row + 1, round((points[name][0] - least) / 50) / 2)
            cells[name] = Cell(column, row)
    if max(cell.row for cell in cells.values()) < most_rows:
        return cells
    # Too tall to read: close the gaps, and fold each long layer into several columns. In whole rows, so that
    # the space between two rows is free right across.
    columns = [layer[at : at + most_rows] for layer in ordered for at in range(0, len(layer), most_rows)]
    height = max(map(len, columns))
    return {
        name: Cell(column, (height - len(members)) // 2 + row)
        for column, members in enumerate(columns)
        for row, name in enumerate(members)
    }


def _first_free(cells: Mapping[str, Cell], total: int) -> Cell:
    """In reading order, below everything that is not a row of lone nodes already."""
    taken = set(cells.values())
    columns = [cell.column for cell in taken] or [0]
    width = max(_LEAST_COLUMNS, max(columns) - min(columns) + 1, math.ceil(0.75 * math.sqrt(total)))
    bottom = max((cell.row for cell in taken), default=0.0)
    rows = itertools.count(bottom)
    candidates = (Cell(min(columns) + column, row) for row in rows for column in range(width))
    return next(cell for cell in candidates if _is_free(taken, cell))


def _nearest_free(cells: Mapping[str, Cell], wishes: list[Cell]) -> Cell:
    taken = set(cells.values())
    column = statistics.median_low(wish.column for wish in wishes)
    row = statistics.median_low(wish.row for wish in wishes)
    candidates = (
        Cell(int(each_column), each_row)
        for each_column in _around(column, 1)
        for each_row in itertools.islice(_around(row, 0.5), 4 * _LEAST_ROWS)
    )
    return next(cell for cell in candidates if _is_free(taken, cell))


def _is_free(taken: set[Cell], cell: Cell) -> bool:
    return taken.isdisjoint(Cell(cell.column, cell.row + offset) for offset in (-0.5, 0, 0.5))


def _around(centre: float, step: float) -> Iterator[float]:
    yield centre
    for distance in itertools.count(step, step):
        yield from (centre + distance, centre - distance)
