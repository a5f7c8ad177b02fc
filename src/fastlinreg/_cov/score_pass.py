"""One pass over the rows of a single problem, which sums the scores of its residuals.

The *slots* of a row are z = (1, x - origin). A row has as many residuals as the data have targets.
The *score* of a residual is z times the row's weight and that residual. The kernels are in
_kernels/absorb/scores.pxi, and scores.py turns their sums into covariances.

A *table* has the shape (clusters, residuals, width). The last axis holds a cluster's summed scores,
then the number of its rows, and then padding. The rows are cut into *shares*, one for each task of
the threads. The cut depends on the data alone, so results do not depend on the number of threads.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from .. import _parallel
from .._core.data import Data
from .._core.memory import zeros_on_lines
from .._core.typing import Floats, RowIndex
from .._data.keys.sorting import compacted, sort_integers
from .._kernels import build_of
from .._kernels.families import Scorer
from .._kernels.rows import Rows

Result = TypeVar("Result")

_LINE = 8  # doubles in a cache line, to which the scores are padded
_SMALL_TABLE = 2**18  # a table with no more values for each residual is always cheap enough
_MIN_ROWS_PER_CLUSTER = 4  # for any larger table
_ROWS_PER_CODE = 32  # with fewer rows for each possible code, unused codes are removed first
_MOST_SHARES, _LEAST_SHARE_VALUES = 16, 2**18
_SHARE_ROWS_PER_CLUSTER = 8  # so that adding up the shares' tables costs little beside the pass


class Residuals(NamedTuple):
    """The residuals mix @ (y - target_origin) - local @ (1, x - origin) of a row."""

    origin: Floats  # (features,)
    target_origin: Floats  # (targets,)
    local: Floats  # (targets, slots)
    mix: Floats  # (targets, targets); the identity for least squares


class Key(NamedTuple):
    """A key of clusters: the row of the table for each position, and the number of those rows."""

    codes: RowIndex
    n_codes: int

    def is_sorted(self) -> bool:
        return bool((self.codes[1:] >= self.codes[:-1]).all())


class Products(NamedTuple):
    """The summed products of the scores of some *cells*, which are rows or pairs of clusters."""

    matrices: Floats  # (residuals, slots, slots)
    n_cells: int


def numbered_keys(clusters: list[RowIndex], data: Data, threads: int | None) -> list[Key] | None:
    """Number the clusters of each key. Return None if a table of them would rival the data."""
    keys = []
    for codes in clusters:
        key = Key(np.ascontiguousarray(codes), int(codes.max(initial=0)) + 1)
        if _ROWS_PER_CODE * key.n_codes > len(codes) > 0:
            key = Key(*compacted([codes], range(key.n_codes), threads))
        if key.n_codes > max(_SMALL_TABLE // _width(data), len(codes) // _MIN_ROWS_PER_CLUSTER):
            return None
        keys.append(key)
    return keys


def _width(data: Data) -> int:
    return -(-(data.n_features + 2) // _LINE) * _LINE


class ScorePass:
    """The pass over the rows that ``order`` lists, or over all rows. Call one of its methods, once.

    Afterwards ``slot_squares`` and ``rss`` hold the weighted sums of squares of the slots and of
    the residuals. Sums by cluster come back as a list of tables, which the caller must add up.
    """

    def __init__(
        self, data: Data, order: RowIndex | None, residuals: Residuals, threads: int | None
    ) -> None:
        self.source, self.order, self.threads = Rows(data, drop=False), order, threads
        self.n_rows = data.n_rows if order is None else len(order)
        self.slots, self.width, self.n_residuals = data.n_features + 1, _width(data), data.n_targets
        padded = zeros_on_lines((1 + self.n_residuals, self.width))
        padded[0, 1 : self.slots], padded[1:, : self.slots] = residuals.origin, residuals.local
        self.residuals = residuals._replace(origin=padded[0], local=padded[1:])

    def squares_alone(self) -> None:
        cuts = self._cuts()
        self._run(lambda scorer, at: scorer.sum_by_row(cuts[at], cuts[at + 1], None), cuts)

    def by_row(self) -> Products:
        """Take each row for a cell, as HC errors do."""
        cuts = self._cuts()
        meats = self._meats(cuts)
        self._run(lambda scorer, at: scorer.sum_by_row(cuts[at], cuts[at + 1], meats[at]), cuts)
        return self._products(meats, self.n_rows)

    def by_one_key(self, key: Key) -> list[Floats]:
        """Sum the scores by cluster. The rows need no sorting."""
        cuts, common = self._cuts(key.n_codes), None
        if len(cuts) > 2 and key.is_sorted():  # then no two shares need the same row of a table
            starts = key.codes.searchsorted(key.codes[self._cuts()[:-1]])
            cuts, common = [*starts.tolist(), self.n_rows], self._table(key.n_codes)

        def of_share(scorer: Scorer, at: int) -> Floats:
            table = self._table(key.n_codes) if common is None else common
            scorer.sum_by_key(cuts[at], key.codes[cuts[at] : cuts[at + 1]], table)
            return table

        tables = self._run(of_share, cuts)
        return self._by_residual(tables if common is None else [common])

    def by_two_keys(self, keys: list[Key]) -> tuple[list[Floats], list[Floats], Products]:
        """Sum the scores by the outer key, by the inner key, and by their pairs.

        The rows are read in order of the *outer* key: one that is sorted already, or else the one
        with more clusters. Each of its runs of rows is summed by the *inner* key.
        """
        outer, (inner, n_inner) = sorted(keys, key=lambda key: (not key.is_sorted(), -key.n_codes))
        runs = sort_integers([outer.codes], self.threads)[0]
        if runs.order is not None:
            inner = inner.take(runs.order)
            self.order = runs.order if self.order is None else self.order.take(runs.order)
        cuts = runs.offsets.searchsorted(self._cuts(n_inner)).tolist()  # which now count runs
        shares, meats = list(pairwise(cuts)), self._meats(cuts)
        by_outer = self._table(len(runs.offsets) - 1)

        def of_share(scorer: Scorer, at: int) -> tuple[Floats, int]:
            (first, last), table = shares[at], self._table(n_inner)
            offsets = runs.offsets[first : last + 1]
            codes = inner[offsets[0] : offsets[-1]]
            return table, scorer.sum_by_pairs(
                offsets, codes, by_outer[first:last], table, meats[at]
            )

        tables, n_pairs = zip(*self._run(of_share, cuts), strict=True)
        pairs = self._products(meats, sum(n_pairs))
        return self._by_residual([by_outer]), self._by_residual(list(tables)), pairs

    def _cuts(self, n_clusters: int = 1) -> list[int]:
        """Return the positions at which the shares start, and the end of the last."""
        for_tables = max(self.n_rows // (_SHARE_ROWS_PER_CLUSTER * n_clusters), 2)
        for_work = self.n_rows * self.n_residuals * self.width // _LEAST_SHARE_VALUES + 1
        # A power of two divides evenly among threads.
        n_shares = 2 ** min(for_tables, for_work, _MOST_SHARES).bit_length() // 2
        return [at * self.n_rows // n_shares for at in range(n_shares + 1)]

    def _run(self, work: Callable[[Scorer, int], Result], cuts: list[int]) -> list[Result]:
        """Call ``work`` with a scorer and the number of each share, and add up the squares."""

        def of_share(at: int) -> tuple[Result, Floats]:
            squares = np.zeros(self.width + self.n_residuals)
            scorer = build_of("absorb").Scorer(self.source, self.order, *self.residuals, squares)
            return work(scorer, at), squares

        found = _parallel.run(of_share, range(len(cuts) - 1), self.threads)
        totals = sum((squares for _, squares in found[1:]), found[0][1])
        self.slot_squares, self.rss = totals[: self.slots], totals[self.width :]
        return [result for result, _ in found]

    def _table(self, n_clusters: int) -> Floats:
        """Return a table of zeros for the kernels, which take its last two axes as one."""
        return zeros_on_lines((n_clusters, self.n_residuals * self.width))

    def _by_residual(self, tables: list[Floats]) -> list[Floats]:
        return [table.reshape(-1, self.n_residuals, self.width) for table in tables]

    def _meats(self, cuts: list[int]) -> Floats:
        return zeros_on_lines((len(cuts) - 1, self.n_residuals * self.width, self.width))

    def _products(self, meats: Floats, n_cells: int) -> Products:
        """Add up the shares' lower triangles, and mirror them."""
        lower = meats.sum(axis=0).reshape(self.n_residuals, self.width, -1)[
            :, : self.slots, : self.slots
        ]
        return Products(np.where(np.tri(self.slots, dtype=np.bool_), lower, lower.mT), n_cells)
