"""The structure of a batch of problems: which rows stay, their order, and their levels.

A *problem* is one group, or the whole data without groups. A ``Panel`` knows only the keys, and
no values of X or y. It first drops *singletons*, the rows that are alone in a level, since they
would only inflate the counts of rows and clusters (Correia, 2015, "Singletons, cluster-robust
standard errors and fixed effects: a bad mix"). It then sorts the rows by the key with most levels.
That key is *eliminated*: its means can be removed exactly, one run of rows at a time.
"""

from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import Chunk
from ..._core.effects import KeyCodes
from ..._core.typing import AnyArray, Flags, Ints, RowIndex
from ..._data.keys.columns import KeyColumn
from ..._kernels import grouping, levels

MIN_THREADED_ROWS = 2**15  # with fewer rows, handing work to a thread costs more than it saves
_MAX_LEVELS_PER_ROW = 4  # up to which a table of all levels is cheaper than encoding those in use


class _Cells(NamedTuple):
    """The *cells* of one key: the pairs of a problem and a level that have rows."""

    numbers: Ints  # problem * n_levels + level, ascending
    counts: RowIndex  # the rows of each cell
    codes: RowIndex  # for each row, the index of its cell

    @classmethod
    def of(cls, numbers: Ints, codes: RowIndex) -> "_Cells":
        """Keep those of the candidate ``numbers`` that occur among the codes."""
        counts = np.zeros(len(numbers), np.int32)
        grouping.count_keys(codes, 0, counts)
        if counts.all():
            return cls(numbers, counts, codes)
        occurs, ranks = counts > 0, np.empty_like(codes)
        grouping.translate(codes, np.cumsum(occurs, dtype=np.int32) - 1, ranks)
        return cls(numbers[occurs], counts[occurs], ranks)


class Singletons(NamedTuple):
    """The rows that were dropped for being alone in a level, in the order of their removal.

    Their levels are numbered as the cells were before any row was dropped, key after key.
    """

    rows: RowIndex  # among the caller's
    codes: RowIndex  # (keys, rows)
    pivots: RowIndex  # the level in which each row was alone
    cells: list[Ints]  # for each key: problem * n_levels + level, ascending


class Panel:
    """The sorted rows of some problems, and the numbering of their levels.

    A *place* is a row's index in sorted order: by problem, then by the eliminated key. A *node* is
    one level of one key in one problem. Nodes are numbered key after key, from the fewest levels
    to the most, and within a key by problem and level. So the eliminated key's nodes come last.
    Lists with an item for each key are in the caller's order of keys.

    Attributes
    ----------
    rows, places
        The caller's rows that stay, and the place of each.
    codes
        For each key, the node of the row at each place. ``reduced_codes`` holds the same arrays
        for all keys but the eliminated one.
    nodes, cells
        For each key, the slice of its nodes, and problem * n_levels + level for each of them.
    owners, counts
        The problem of each node, and the number of its rows.
    n_levels
        The number of nodes, as (keys, problems).
    others, n_reduced
        The keys that are not eliminated, and the number of their nodes.
    offsets, borders
        The places at which each eliminated level starts, and at which each problem starts.
    sets
        For each key after the first: the least node of each node's connected set, in the graph
        whose edges are the rows between that key and the first.
    """

    def __init__(
        self, rows: RowIndex, sizes: Ints, keys: tuple[KeyCodes, ...], threads: int | None
    ) -> None:
        """``rows`` lists the caller's usable rows, ``sizes[p]`` of them for each problem p."""
        self.n_problems = len(sizes)
        self.threads = threads if len(rows) >= MIN_THREADED_ROWS else 1
        cells = _parallel.run(lambda key: self._cells(key, rows, sizes), keys, self.threads)
        self.singletons: Singletons | None = None
        if any((own.counts == 1).any() for own in cells):
            self.singletons, stays = _peel_singletons(cells, rows)
            rows = rows[stays]
            cells = [_Cells.of(own.numbers, own.codes[stays]) for own in cells]

        counts = [len(own.numbers) for own in cells]
        in_table = np.argsort(counts, kind="stable").tolist()
        *self.others, self.eliminated = in_table
        starts = {key: sum(counts[k] for k in in_table[:at]) for at, key in enumerate(in_table)}
        self.nodes = [slice(starts[key], starts[key] + counts[key]) for key in range(len(keys))]
        self.n_nodes, self.n_reduced = sum(counts), starts[self.eliminated]
        self.counts = np.concatenate([cells[key].counts for key in in_table])
        self.cells = [own.numbers for own in cells]
        self.owners = np.zeros(self.n_nodes, np.int32)
        for own, key, nodes in zip(self.cells, keys, self.nodes, strict=True):
            self.owners[nodes] = own // max(key.n_levels, 1)

        first = cells[self.eliminated]
        self.offsets = np.append(0, first.counts.cumsum(dtype=np.int64))
        problems = np.arange(len(sizes) + 1, dtype=np.int32)
        firsts = np.array([self.owners[nodes].searchsorted(problems) for nodes in self.nodes])
        self.n_levels, self.borders = np.diff(firsts), self.offsets[firsts[self.eliminated]]
        self.rows, self.n_singletons = rows, sizes - np.diff(self.borders)
        self.places = levels.sorted_places(first.codes, self.offsets[:-1].astype(np.int32))
        table = np.empty((len(keys), len(rows)), np.int32)
        self.reduced_codes = table[:-1]
        self.codes = [table[in_table.index(key)] for key in range(len(keys))]
        _parallel.run(
            lambda key: levels.put(cells[key].codes, starts[key], self.places, self.codes[key]),
            range(len(keys)),
            self.threads,
        )
        self.sets = _parallel.run(
            lambda codes: levels.connected_sets(self.codes[0], codes, self.n_nodes),
            self.codes[1:],
            self.threads,
        )

    def _cells(self, key: KeyCodes, rows: RowIndex, sizes: Ints) -> _Cells:
        """Find the cells of one key among the given rows."""
        is_whole = self.n_problems == 1 and len(rows) == len(key.codes)  # and so in order
        codes = key.codes if is_whole else key.codes.take(rows)
        if not len(rows) or (
            self.n_problems == 1 and key.n_levels <= _MAX_LEVELS_PER_ROW * len(rows)
        ):
            return _Cells.of(np.arange(key.n_levels), codes)
        pairs = np.repeat(np.arange(self.n_problems) * key.n_levels, sizes) + codes
        codes, numbers = KeyColumn([Chunk(pairs)]).encode(1)
        return _Cells.of(numbers, codes)

    def arrange(self, codes: RowIndex, out: RowIndex) -> None:
        """Write codes that are given for all the caller's rows to ``out``, in order of place."""
        is_whole = self.n_problems == 1 and len(self.rows) == len(codes)
        levels.put(codes if is_whole else codes.take(self.rows), 0, self.places, out)

    @cached_property
    def sorted_rows(self) -> RowIndex:
        """The caller's row at each place."""
        rows = np.empty_like(self.rows)
        levels.put(self.rows, 0, self.places, rows)
        return rows

    def count(self, key: int, among: Flags) -> Ints:
        """Count, in each problem, those nodes of a key that ``among`` flags."""
        nodes = self.nodes[key]
        return np.bincount(self.owners[nodes][among[nodes]], minlength=self.n_problems)

    def forget_rows(self) -> None:
        """Free the arrays that have a value for each row, which the effects do not need."""
        for name in ("codes", "reduced_codes", "rows", "places", "sorted_rows"):
            vars(self).pop(name, None)

    def for_places(self, values: AnyArray) -> AnyArray:
        """Repeat each problem's value for each of its rows."""
        return np.repeat(values, np.diff(self.borders), axis=0)


def _peel_singletons(cells: list[_Cells], rows: RowIndex) -> tuple[Singletons, Flags]:
    """Return the singletons, and a flag for each row that stays."""
    starts = np.cumsum([0, *(len(own.numbers) for own in cells)], dtype=np.int32)
    codes = np.array([own.codes for own in cells]) + starts[:-1, None]
    dropped, pivots = levels.peel_singletons(codes, starts[-1])
    stays = np.ones(len(rows), np.bool_)
    stays[dropped] = False
    numbers = [own.numbers for own in cells]
    return Singletons(rows[dropped], codes.take(dropped, axis=1), pivots, numbers), stays
