"""The meat of clustered and Newey-West errors, from scores that come in order of period.

A row's *score* is its weighted residual times its row of the design. A *period* is a cluster, a
time or a single row, and s_t is the sum of the scores in period t. With L lags, the meat of the
sandwich (Newey and West, 1987) is

    sum over t and u of max(1 - |t - u| / (L + 1), 0) s_t s_u'.

These Bartlett weights count the windows of L + 1 consecutive periods that hold both t and u. So the
meat is also the sum over all such windows of W W' / (L + 1), where W sums the scores in a window.
That form takes one product for each period and not for each lag, and is never indefinite. Clusters
are periods with L = 0. Scores are arrays of shape (rows, parameters).
"""

from itertools import pairwise

import numpy as np

from .._core.typing import AnyArray, Floats
from .._linalg import float64_product

_BLOCK_VALUES = 2**15  # so that a block's windows are summed in the cache
_MIN_BLOCK_PERIODS = 256  # so that the Python around a block costs little
_NARROW = 64  # with more rows and columns than this, a symmetric product is the quicker


def products(scores: Floats, threads: int | None = 1) -> Floats:
    """Return scores.T @ scores, without BLAS's threads, which would spin on beside ours."""
    if min(scores.shape) > _NARROW:
        from .._data.source.passes import float64_square  # it loads SciPy, which is slow

        return float64_square(scores, threads)
    return float64_product(scores.T, scores)


def window_sums(scores: Floats, lags: int) -> Floats:
    """Return the sum of each run of lags + 1 consecutive rows, in about log2(lags) passes."""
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
    """Accumulates the meat of one problem and target, from blocks of scores.

    ``n_periods`` counts the distinct periods so far.
    """

    def __init__(self, lags: int, width: int, threads: int | None = 1) -> None:
        self.threads = threads
        self.lags, self.n_periods, self._last = lags, 0, -np.inf
        self._total = np.zeros((width, width))
        self._recent = np.zeros((lags + 1, width))  # the last periods; the newest may go on

    def add(self, periods: AnyArray, scores: Floats) -> None:
        """Add scores whose periods ascend. The first may continue the last block's last period."""
        if not len(periods):
            return
        # Periods over `lags` apart share no window, so longer gaps are shortened.
        gaps = np.minimum(np.diff(periods, prepend=self._last), self.lags + 1).astype(np.int64)
        self.n_periods += int(np.count_nonzero(gaps))
        self._last = periods[-1]
        # A block repeats the last lags and ends in a square product, so it must dwarf both.
        ends, width = gaps.cumsum(), scores.shape[1]
        height = max(_BLOCK_VALUES // (width + 1), 4 * max(self.lags, width), _MIN_BLOCK_PERIODS)
        cuts = ends.searchsorted(np.arange(height, ends[-1], height)).tolist()
        for start, stop in pairwise([0, *cuts, len(gaps)]):
            if start < stop:
                self._add(gaps[start:stop], scores[start:stop])

    def add_clusters(self, count: int, total: Floats) -> None:
        """Add ``count`` whole clusters, given the ``products`` of their summed scores."""
        self.n_periods += count
        self._total += total

    def meat(self) -> Floats:
        """Close the last windows, and return the meat. Nothing may be added afterwards."""
        self._add(np.array([self.lags + 1]), np.zeros((1, len(self._total))))
        return self._total / (self.lags + 1)

    def _add(self, gaps: AnyArray, scores: Floats) -> None:
        """Add one block. ``gaps`` holds each row's distance in periods from the row before."""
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
