"""How the rows of a long table fall into groups and windows.

A *position* numbers the rows in sorted order; ``order`` maps it to the caller's row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Ints, RowIndex

MAX_SORTED_ROWS = 2**31 - 1


@dataclass(slots=True)
class Groups:
    """Group g holds positions offsets[g] to offsets[g + 1]."""

    offsets: Ints
    # None where positions are rows. It leaves out rows whose key or time is missing.
    order: RowIndex | None = None
    # For clustered and HAC errors: each position's period, ascending within its group. Rows of
    # one period are summed, and rows more than the lags apart are independent.
    periods: AnyArray | None = None
    shared: bool = False  # there is one group, whose rows every problem of a stack takes
    n_unsorted: int = 0  # if not 0, the periods are 32-bit codes under this, in any order

    def in_order(self, order: RowIndex) -> "Groups":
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
        own = np.zeros_like(problems) if self.shared else problems
        return self.offsets[own], self.offsets[own + 1]


class UnsortedGroups(Groups):
    """Groups whose rows are put in order only when that is first needed.

    Until then, ``keys`` may hold an integer for each row, whose group is ``group_of[key - low]``.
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
    """Codes (1 or problems, rows) of the keys of clustered and HAC errors; -1 where missing."""

    clusters: tuple[RowIndex, ...]
    time: RowIndex | None  # they ascend with it


@dataclass(slots=True)
class Windows:
    """One window for each position. With neither length nor span, windows expand."""

    groups: Groups
    clock: Ints | None = None  # the time of each *row* in ticks; ascending within each group
    length: int | None = None  # in rows
    # These two are in ticks: one for all or, where they follow the calendar, uint64 for each row.
    span: int | AnyArray | None = None  # the window is (t - span, t]
    longest_gap: int | AnyArray | None = None  # a lagged span that ended longer ago is empty
    lag: int = 0
    halflife: float | None = None
    decay_clock: Ints | None = None  # as ``clock``, in the ticks of a half-life that is not in rows
