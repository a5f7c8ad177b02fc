"""The meat of clustered and Newey-West errors, from scores that come in order of period.

Bartlett's weights 1 - l / (L + 1) are the overlap of two windows of L + 1 periods. So the meat is
the sum over all such windows of W W' / (L + 1), where W sums the scores in one. That takes one
product for each period, not one for each lag, and is never indefinite. Clusters are periods with
L = 0.
"""

from itertools import pairwise

import numpy as np

from .._core.typing import AnyArray, Floats
from .._linalg import float64_product

_BLOCK_VALUES = 2**15  # so that a block's windows are summed in the cache
_NARROW = 64  # a triangle repays its packing with more scores than this, and more rows


def products(scores: Floats, threads: int | None = 1) -> Floats:
    """scores.T @ scores. BLAS's threads would go on spinning beside ours, long after a few."""
    if min(scores.shape) > _NARROW:
        from .._data.source.passes import float64_square  # it loads SciPy, which is slow

        return float64_square(scores, threads)
    return float64_product(scores.T, scores)


def window_sums(scores: Floats, lags: int) -> Floats:
    """The sum of each lags + 1 consecutive rows."""
    count, done, length = len(scores) - lags, 1, 1
    total = scores[:count].copy()
    while lags:  # `scores` holds the sums of `length` rows, which doubles
        if lags & 1:
            total += scores[done : done + count]
            done += length
        if lags := lags >> 1:
            scores, length = scores[:-length] + scores[length:], 2 * length
    return total


class BartlettSum:
    """Takes the scores of one problem and target, block by block."""

    def __init__(self, lags: int, width: int, threads: int | None = 1) -> None:
        self.threads = threads
        self.lags, self.n_periods, self._last = lags, 0, -np.inf
        self._total = np.zeros((width, width))
        self._recent = np.zeros((lags + 1, width))  # the last of these periods may go on

    def add(self, periods: AnyArray, scores: Floats) -> None:
        if not len(periods):
            return
        gaps = np.minimum(np.diff(periods, prepend=self._last), self.lags + 1).astype(np.int64)
        self.n_periods += int(np.count_nonzero(gaps))
        self._last = periods[-1]
        ends, height = (
            gaps.cumsum(),
            max(_BLOCK_VALUES // (scores.shape[1] + 1), 4 * self.lags, 256, 4 * scores.shape[1]),
        )
        cuts = ends.searchsorted(np.arange(height, ends[-1], height)).tolist()
        for start, stop in pairwise([0, *cuts, len(gaps)]):
            if start < stop:
                self._add(gaps[start:stop], scores[start:stop])

    def add_clusters(self, count: int, total: Floats) -> None:
        """Whole ones, whose ``products`` are known."""
        self.n_periods += count
        self._total += total

    def meat(self) -> Floats:
        """This ends the sum."""
        self._add(np.array([self.lags + 1]), np.zeros((1, len(self._total))))
        return self._total / (self.lags + 1)

    def _add(self, gaps: AnyArray, scores: Floats) -> None:
        if not self.lags and gaps.all():  # each row is a window by itself
            self._total += products(self._recent) + products(scores[:-1], self.threads)
            self._recent = scores[-1:].copy()
            return
        places = self.lags + gaps.cumsum()
        grid = np.zeros((places[-1] + 1, scores.shape[1]))
        grid[: self.lags + 1] = self._recent
        if not gaps[1:].all():
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            places, scores = places[firsts], np.add.reduceat(scores, firsts)
        is_run = places[-1] - places[0] == len(places) - 1
        grid[slice(places[0], None) if is_run else places] += scores
        closed = window_sums(grid[:-1], self.lags)
        self._total += products(closed, self.threads)
        self._recent = grid[-self.lags - 1 :].copy()
