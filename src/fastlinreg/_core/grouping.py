"""Records that say how the rows of a long table fall into groups, clusters and windows.

``_data`` builds them from the caller's keys and times, and ``_layouts`` reads the data through
them. The data themselves are never sorted. A *row* is a row's number in the caller's data, and a
*position* is its number in sorted order. The array ``order`` has the row at each position.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Ints, RowIndex

MAX_SORTED_ROWS = 2**31 - 1  # row numbers are int32


@dataclass(slots=True)
class Groups:
    """Rows sorted into groups. Group g holds the positions ``offsets[g]`` to ``offsets[g + 1]``."""

    offsets: Ints
    # None where positions are rows. It leaves out rows whose key or time is missing.
    order: RowIndex | None = None
    # For clustered and HAC errors: each position's period, ascending within its group. Rows of
    # one period are summed, and rows more than the lags apart are independent.
    periods: AnyArray | None = None
    shared: bool = False  # there is one group, whose rows every problem of a stack takes
    n_unsorted: int = 0  # if not 0, the periods are 32-bit codes under this, in any order

    def in_order(self, order: RowIndex) -> "Groups":
        """The same groups over other row numbers, for data whose rows have been moved."""
        return Groups(self.offsets, order, self.periods, self.shared, self.n_unsorted)

    def group_of_positions(self) -> AnyArray:
        """The number of each position's group, in the smallest signed type that holds it."""
        sizes = np.diff(self.offsets)
        return np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(-len(sizes) - 1)), sizes)

    def in_positions(self, of_rows: AnyArray) -> AnyArray:
        """Rearrange a value for each row into one for each position."""
        return of_rows if self.order is None else of_rows[self.order]

    def in_rows(self, of_positions: AnyArray, n_rows: int, *, otherwise: int) -> AnyArray:
        """The reverse of ``in_positions``. Rows that have no position get ``otherwise``."""
        if self.order is None:
            return of_positions
        of_rows = np.full(n_rows, otherwise, of_positions.dtype)
        of_rows[self.order] = of_positions
        return of_rows

    def bounds(self, problems: Ints) -> tuple[Ints, Ints]:
        """The positions at which the rows of each of these problems start and stop."""
        own = np.zeros_like(problems) if self.shared else problems
        return self.offsets[own], self.offsets[own + 1]


class UnsortedGroups(Groups):
    """Groups whose sizes are known, but whose rows are sorted only when ``order`` is first read.

    Until then, ``keys`` may hold an integer for each row, whose group is ``group_of[key - low]``. A
    solver that adds each row to its group's sums needs nothing more, and so spares the sort.
    """

    def __init__(
        self,
        offsets: Ints,
        sort: Callable[[], RowIndex],
        keys: AnyArray | None,
        low: int,
        group_of: RowIndex,
    ) -> None:
        self.offsets, self.periods, self.shared, self.n_unsorted = offsets, None, False, 0
        self.keys, self.low, self.group_of = keys, low, group_of
        self._order: RowIndex | Callable[[], RowIndex] = sort
        self._lock = Lock()  # the sort can run only once

    @property
    def order(self) -> RowIndex:  # type: ignore[override]
        with self._lock:
            if callable(self._order):
                self._order, self.keys = self._order(), None
            return self._order


class Dependence(NamedTuple):
    """The keys of clustered and HAC errors, as codes of shape (1 or problems, rows).

    Rows with one key have one code, and a missing key has the code -1.
    """

    clusters: tuple[RowIndex, ...]
    time: RowIndex | None  # these codes ascend with time


@dataclass(slots=True)
class Windows:
    """The windows of a rolling fit: one ends at each position, and none leaves its group.

    A window has a ``length`` in rows or a ``span`` of time. With neither, it reaches back to the
    start of its group. Times are *ticks*: integers that can be compared only within a group.
    """

    groups: Groups
    clock: Ints | None = None  # the time of each *row* in ticks; ascending within each group
    length: int | None = None  # in rows
    # These two are in ticks: one for all or, where they follow the calendar, uint64 for each row.
    span: int | AnyArray | None = None  # the window is (t - span, t]
    longest_gap: int | AnyArray | None = None  # a lagged span that ended longer ago is empty
    lag: int = 0  # each row receives the window of this many steps earlier
    halflife: float | None = None  # in rows, or in the ticks of ``decay_clock`` if there is one
    decay_clock: Ints | None = None  # as ``clock``, but its ticks may have another length
