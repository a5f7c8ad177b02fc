"""The rows of some problems, sorted by the key that has most levels, and those levels numbered."""

from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import Chunk
from ..._core.effects import KeyCodes
from ..._core.typing import AnyArray, Flags, Ints, RowIndex
from ..._data.keys.columns import KeyColumn
from ..._kernels import grouping, levels

LEAST_THREADED = 2**16  # rows


class _Cells(NamedTuple):
    """The pairs of problem and level that occur, as problem * levels + level, ascending."""

    numbers: Ints
    counts: RowIndex
    codes: RowIndex  # of each row

    @classmethod
    def of(cls, numbers: Ints, codes: RowIndex) -> "_Cells":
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
    """A *place* numbers the rows in sorted order, which is by problem first.

    Each problem has levels of its own. Those of all keys are the *nodes* of one table: key after
    key, from the fewest levels to the most, and within a key by problem and level.
    """

    def __init__(
        self, rows: RowIndex, sizes: Ints, keys: tuple[KeyCodes, ...], threads: int | None
    ) -> None:
        """``rows`` holds the caller's rows, so many for each problem in turn."""
        self.n_problems = len(sizes)
        self.threads = threads if len(rows) >= LEAST_THREADED else 1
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
        self.owners, self.levels = np.empty((2, self.n_nodes), np.int32)
        self.counts = np.concatenate([cells[key].counts for key in in_table])
        for own, key, nodes in zip(cells, keys, self.nodes, strict=True):
            if self.n_problems == 1:
                self.owners[nodes], self.levels[nodes] = 0, own.numbers
            else:
                self.owners[nodes], self.levels[nodes] = np.divmod(own.numbers, key.n_levels)

        first = cells[self.eliminated]
        self.offsets = np.append(0, first.counts.cumsum(dtype=np.int64))
        # The places at which each problem starts.
        firsts = self.owners[self.n_reduced :].searchsorted(np.arange(len(sizes) + 1))
        self.borders = self.offsets[firsts]
        self.rows, self.n_singletons = rows, sizes - np.diff(self.borders)
        self.places = levels.sorted_places(first.codes, self.offsets[:-1].astype(np.int32))
        table = np.empty((len(keys), len(rows)), np.int32)
        self.reduced_codes = table[:-1]
        self.codes = [table[in_table.index(key)] for key in range(len(keys))]  # by place
        _parallel.run(
            lambda key: levels.put(cells[key].codes, starts[key], self.places, self.codes[key]),
            range(len(keys)),
            self.threads,
        )
        # For each key after the first: the least node that it and the first connect with each.
        self.sets = _parallel.run(
            lambda codes: levels.connected_sets(self.codes[0], codes, self.n_nodes),
            self.codes[1:],
            self.threads,
        )

    def _cells(self, key: KeyCodes, rows: RowIndex, sizes: Ints) -> _Cells:
        is_whole = self.n_problems == 1 and len(rows) == len(key.codes)  # and so in order
        codes = key.codes if is_whole else key.codes.take(rows)
        if not len(rows) or (self.n_problems == 1 and key.n_levels <= 4 * len(rows)):
            return _Cells.of(np.arange(key.n_levels), codes)
        pairs = np.repeat(np.arange(self.n_problems) * key.n_levels, sizes) + codes
        codes, numbers = KeyColumn([Chunk(pairs)]).encode(1)
        return _Cells.of(numbers, codes)

    def arrange(self, codes: RowIndex, out: RowIndex) -> None:
        """Write a code for each of the caller's rows in order of place."""
        is_whole = self.n_problems == 1 and len(self.rows) == len(codes)
        levels.put(codes if is_whole else codes.take(self.rows), 0, self.places, out)

    @cached_property
    def sorted_rows(self) -> RowIndex:
        rows = np.empty_like(self.rows)
        levels.put(self.rows, 0, self.places, rows)
        return rows

    def count(self, key: int, among: Flags | None = None) -> Ints:
        """How many of a key's levels each problem has."""
        owners = self.owners[self.nodes[key]]
        owners = owners if among is None else owners[among[self.nodes[key]]]
        return np.diff(owners.searchsorted(np.arange(self.n_problems + 1, dtype=np.int32)))

    def forget_rows(self) -> None:
        """Free what has a value for each row. The effects need only the levels and their sets."""
        for name in ("codes", "reduced_codes", "rows", "places", "sorted_rows"):
            vars(self).pop(name, None)

    def for_places(self, values: AnyArray) -> AnyArray:
        """Repeat each problem's value for its rows."""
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
