"""Planning a rolling fit: where each window starts, and which windows share their middle.

Rows are sorted by group and time, and a *position* is a row's number in that order. Consecutive
windows overlap almost wholly, so they are cut into *runs*. Every window of a run has three parts:

    low         split                 first          stop
     |-- suffix --|------- core -------|--- prefix ---|

A window is some end of [low, split), all of the core [split, first), and some start of
[first, stop). The solver in `lanes/rolling.pxi` summarises the core once, and builds the suffixes
and prefixes a row at a time. Those have at most `reach` rows. So the work for a window does not
depend on its length, and no row is ever subtracted from a sum, which would lose digits.

`runs.pxd` defines `Run`. `rows.pxd` defines `Rows`, whose `clock` has each row's time as an
integer, and `row_at`, which gives the row at a position.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, realloc

import numpy as np

from fastlinreg._kernels.rows cimport Rows, RowsView, row_at


cdef bint has_ties(const RowsView* rows, const int64_t[::1] offsets) noexcept nogil:
    """Whether two rows of one group have the same time."""
    cdef Py_ssize_t group, position
    for group in range(offsets.shape[0] - 1):
        for position in range(offsets[group] + 1, offsets[group + 1]):
            if rows.clock[row_at(rows, position)] == rows.clock[row_at(rows, position - 1)]:
                return True
    return False


cdef void find_starts(
    const RowsView* rows, Py_ssize_t length, uint64_t span, const uint64_t* spans, int32_t start,
    int32_t stop, int32_t* starts,
) noexcept nogil:
    """Fill `starts` for the positions of one group, from `start` to `stop`.

    The last position of each time gets the start of its window, and the others get -1. A window
    has at most `length` rows. It also lies within `span` ticks, unless that is 0, or within each
    row's own `spans`, unless that is NULL. A window never starts before the one before it.
    """
    cdef int32_t position, low = start
    cdef uint64_t now  # unsigned, so that any two times have a difference
    for position in range(start, stop):
        now = rows.clock[row_at(rows, position)]
        if position + 1 < stop and <uint64_t>rows.clock[row_at(rows, position + 1)] == now:
            starts[position] = -1
            continue
        if spans:
            span = spans[row_at(rows, position)] or 1
        while span and low < position and now - <uint64_t>rows.clock[row_at(rows, low)] >= span:
            low += 1
        starts[position] = max(low, position + 1 - length)


@cython.final
cdef class Runs:
    """The runs of all groups, where group g has the positions offsets[g] to offsets[g + 1].

    A window has `rows_in_window` rows, or covers a `span` of the rows' clock, which may be an
    array with one span for each row. If both are None, windows start at the start of their group.

    A *step* is a set of rows that share one window, and that count once in `lag`. Given a clock, a
    step is a distinct time, except that windows of so many rows without a lag end at each row.
    `step_starts` is the result of `find_starts`, or None where every row is a step.
    """

    def __cinit__(
        self, Rows rows not None, const int64_t[::1] offsets, rows_in_window, span,
        Py_ssize_t lag, Py_ssize_t reach,
    ):
        cdef Py_ssize_t group, n_groups = offsets.shape[0] - 1
        cdef int32_t[::1] starts
        cdef const uint64_t[::1] of_each_row
        cdef const uint64_t* spans = NULL
        if isinstance(span, np.ndarray):
            of_each_row, span = span, 1
            if of_each_row.shape[0] != rows.view.n_rows:
                raise ValueError("there must be a span for each row")
            spans = &of_each_row[0] if rows.view.n_rows else NULL
        cdef uint64_t ticks = span or 0
        cdef bint expanding = rows_in_window is None
        self.n_positions = rows.view.n_positions
        cdef Py_ssize_t length = self.n_positions + 1 if expanding else rows_in_window
        self.length = length = min(length, self.n_positions + 1)
        self.reach = reach
        if length < 1 or lag < 0 or reach < 1 or self.n_positions >= 2**31:
            raise ValueError("length, lag, reach or the number of rows is out of range")
        for group in range(n_groups):
            if not 0 <= offsets[group] <= offsets[group + 1] <= self.n_positions:
                raise ValueError("a group lies outside the data")
        if ticks and self.n_positions and not rows.view.clock:
            raise ValueError("a span needs a clock")
        if rows.view.clock != NULL and self.n_positions > 0 and (
            ticks > 0 or ((lag > 0 or expanding) and has_ties(&rows.view, offsets))
        ):
            starts = self.step_starts = np.empty(self.n_positions, np.int32)
            self.starts = &starts[0]
            self.length = self.n_positions + 1
        with nogil:
            for group in range(n_groups):
                if self.starts:
                    find_starts(
                        &rows.view, length, ticks, spans, offsets[group], offsets[group + 1],
                        <int32_t*>self.starts,
                    )
                self.plan_group(offsets[group], offsets[group + 1], lag)

    def __dealloc__(self):
        free(self.runs)

    cdef int add(self, Run run) except -1 nogil:
        cdef Run* grown
        if self.count == self.capacity:
            grown = <Run*>realloc(self.runs, (2 * self.capacity + 64) * sizeof(Run))
            if not grown:
                raise MemoryError()
            self.runs = grown
            self.capacity = 2 * self.capacity + 64
        self.runs[self.count] = run
        self.count += 1
        return 0

    cdef int plan_group(self, int32_t start, int32_t stop, Py_ssize_t lag) except -1 nogil:
        """Cut the windows of one group into runs, each as long as `reach` allows.

        `position` walks over the ends of the windows. `cursor` stays `lag` steps ahead of it, at
        the first row that receives the window. `steps` is how far `cursor` has yet to move.
        """
        cdef const int32_t* starts = self.starts
        cdef Run run
        cdef Py_ssize_t position = start, cursor = start, last_low, steps = lag
        run.group_start = start
        run.group_stop = stop
        while position < stop:
            if starts:
                while steps and cursor < stop:
                    steps -= starts[cursor] >= 0
                    cursor += 1
                while starts[position] < 0:
                    position += 1
            else:
                cursor = position + min(lag, stop - position)
            run.first = position
            run.cursor = cursor
            run.low = window_start(starts, self.length, &run, position)
            if starts:
                steps = 0
                while position < min(stop, run.first + self.reach):
                    if starts[position] > min(run.first, run.low + self.reach):
                        break
                    position += 1
                    if starts[position - 1] >= 0:
                        run.stop = position
                        steps += 1
            else:
                run.stop = min(stop, position + min(self.length, self.reach))
            position = run.stop
            last_low = window_start(starts, self.length, &run, position - 1)
            run.split = run.first if run.first - run.low <= self.reach else last_low
            self.add(run)
        return 0

    def cores(self):
        """The start and the stop of each run's core, as an array of shape (2, runs)."""
        borders = np.empty((2, self.count), np.int64)
        cdef int64_t[:, ::1] out = borders
        cdef Py_ssize_t i
        for i in range(self.count):
            out[0, i] = self.runs[i].split
            out[1, i] = self.runs[i].first
        return borders
