"""The rows of any layout, sorted into the periods that clustered and HAC errors sum over.

A *period* is a set of rows whose scores are added together: one cluster, one time, or one time
within one cluster. Periods are numbered so that two of them lie as far apart as their lag. A solver
reads each problem's rows in order of period, and sums the meat of the sandwich as it goes (see
_cov/bartlett.py). This module builds the ``RowLayout`` with that order. _cov/dependent.py calls it.

A key comes as *codes*: a 32-bit integer for each row, which is negative where the key is missing.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .._core.grouping import Dependence, Groups
from .._core.typing import AnyArray, Ints, RowIndex
from .._data.keys.sorting import compacted, is_sparse_span, sort_integers
from .rows import RowLayout
from .tasks import LONGEST_PIECE

# Overlapping windows are listed row by row, so they are taken about this many rows at a time.
_MAX_LISTED_ROWS = 2**21
# With fewer rows for each period, a table of all periods would rival the data in size.
_MIN_ROWS_PER_UNSORTED_PERIOD = 4


class KeyedRows:
    """The rows of some problems, problem after problem, with the codes of their keys.

    Rows with a missing key are left out. ``rows`` holds the caller's row at each position, or is
    None if the two are the same. ``owners`` holds each position's problem, or is None for one
    problem. ``time`` ranks each problem's times, and ``n_times`` counts them. ``scatter`` says that
    the solver can also sum one long problem's periods without a sort, in a table.
    """

    def __init__(
        self,
        layout: RowLayout,
        groups: Groups,
        keys: Dependence,
        threads: int | None,
        *,
        scatter: bool,
    ) -> None:
        self.data, self.shared, self.threads = layout.data, groups.shared, threads
        self.scatter = scatter and groups.shared
        self.n_problems = len(groups.offsets) - 1
        self.rows, self.owners = groups.order, None
        if self.n_problems != 1:
            self.owners = np.repeat(
                np.arange(self.n_problems, dtype=np.int32), np.diff(groups.offsets)
            )

        def listed(codes: RowIndex) -> RowIndex:
            if self.data.batch_shape and not self.shared:
                return np.broadcast_to(codes, (self.n_problems, self.data.n_rows)).ravel()
            return _in_order(codes[0], self.rows)

        self.clusters = [listed(codes) for codes in keys.clusters]
        self.time: RowIndex | None = None
        if keys.time is not None:
            self.time = listed(keys.time)
            self._keep_known(self.time)
            self._rank_times(self.time)
        for at in range(len(self.clusters)):
            self._keep_known(self.clusters[at])

    def layout(self, keys: list[RowIndex], gap: int = 0) -> RowLayout:
        """Return a layout with a period for each value of one key, or each pair of two.

        Periods that differ in the first of two keys are numbered over ``gap`` apart, so that no lag
        reaches from one cluster to the next.
        """
        if self.scatter and len(keys) == 1 and len(keys[0]) > LONGEST_PIECE:
            own, count = keys[0], int(keys[0].max()) + 1
            if is_sparse_span(count, len(own)):
                own, count = compacted([own], range(count), self.threads)
            if _MIN_ROWS_PER_UNSORTED_PERIOD * count <= len(own):
                return RowLayout(
                    self.data,
                    Groups(np.array([0, len(own)]), self.rows, own, shared=True, n_unsorted=count),
                )
        order, codes = self._sorted(keys)
        periods = codes[0].astype(np.int64)
        if len(codes) > 1:
            periods *= int(codes[1].max(initial=0)) + gap + 1
            periods += codes[1]
            # The kernels hold periods as floats, and only gaps of up to this size matter.
            np.minimum(np.diff(periods, prepend=0), gap + 1).clip(0).cumsum(out=periods)
        offsets = np.array([0, len(periods)])
        if self.owners is not None:
            offsets = np.append(0, np.bincount(self.owners, minlength=self.n_problems).cumsum())
        rows = _composed(self.rows, order)
        return RowLayout(self.data, Groups(offsets, rows, periods, self.shared))

    def _rank_times(self, time: RowIndex) -> None:
        """Replace the times by their ranks, since a lag is a step among a problem's own times."""
        if self.owners is None:
            self.time, count = compacted([time], range(time.max(initial=0) + 1), self.threads)
            self.n_times = np.array([count])
            return
        order, (times,) = self._sorted([time])
        is_new = (np.diff(times, prepend=-1) | np.diff(self.owners, prepend=-1)) != 0
        self.n_times = np.bincount(self.owners[is_new], minlength=self.n_problems)
        self.time = np.empty_like(times)
        self.time[slice(None) if order is None else order] = is_new.cumsum(dtype=np.int32)

    def _keep_known(self, codes: RowIndex) -> None:
        """Leave out the rows whose code is missing."""
        if codes.min(initial=0) >= 0:
            return
        kept = np.flatnonzero(codes >= 0).astype(np.int32)
        self.rows, self.clusters = _composed(self.rows, kept), [c[kept] for c in self.clusters]
        self.owners = None if self.owners is None else self.owners[kept]
        self.time = None if self.time is None else self.time[kept]

    def _sorted(self, keys: list[RowIndex]) -> tuple[RowIndex | None, list[AnyArray]]:
        """Return the order by problem and then by these keys, and the keys in that order."""
        order = None
        for codes in [*keys[::-1], *([] if self.owners is None else [self.owners])]:
            runs, values = sort_integers([_in_order(codes, order)], self.threads)
            order = _composed(order, runs.order)
        if self.owners is None:  # the last sort's runs spare a gather
            first = np.repeat(values, np.diff(runs.offsets))
            return order, [first, *(_in_order(codes, order) for codes in keys[1:])]
        return order, [_in_order(codes, order) for codes in keys]


def _in_order(values: RowIndex, order: RowIndex | None) -> RowIndex:
    return values if order is None else values.take(order)


def _composed(first: RowIndex | None, then: RowIndex | None) -> RowIndex | None:
    """Return the order that applies ``first`` and then ``then``. None is the identity."""
    return then if first is None else _in_order(first, then)


def keyed_rows(
    layout: RowLayout, keys: Dependence, threads: int | None, *, scatter: bool
) -> Iterator[tuple[Ints | None, KeyedRows]]:
    """Yield the layout's problems as ``KeyedRows``, each with the numbers of its problems.

    Only windows come in several parts. Any other layout comes whole, with None for the numbers.
    """
    data, groups = layout.data, layout.groups
    if groups is None:
        groups = Groups(np.array([0, data.n_rows]), shared=True)
        if any(codes is not None and len(codes) != 1 for codes in (*keys.clusters, keys.time)):
            rows = np.tile(np.arange(data.n_rows, dtype=np.int32), data.n_problems)
            groups = Groups(np.arange(data.n_problems + 1) * data.n_rows, rows)
    if "windows" not in layout.traits:
        yield None, KeyedRows(layout, groups, keys, threads, scatter=scatter)
        return
    problems, starts, stops = layout.ranges()
    done = np.cumsum(stops - starts) // _MAX_LISTED_ROWS
    for low, high in pairwise([*np.flatnonzero(np.diff(done, prepend=-1)), len(done)]):
        windows = groups_of_ranges(groups, starts[low:high], stops[low:high])
        yield problems[low:high], KeyedRows(layout, windows, keys, threads, scatter=False)


def groups_of_ranges(groups: Groups, starts: Ints, stops: Ints) -> Groups:
    """Return a group for each range of positions in ``groups``. The ranges may overlap."""
    lengths = stops - starts
    offsets = np.append(0, lengths.cumsum())
    positions = np.repeat((starts - offsets[:-1]).astype(np.int32), lengths)
    positions += np.arange(offsets[-1], dtype=np.int32)
    return Groups(offsets, _composed(groups.order, positions))
