"""The layout of rolling windows, in which each row of the input is a problem of its own.

A layout tells the solvers which rows each problem has. Here the rows are sorted by key and time,
and a *position* is a row's number in that order. Every window is a range of positions within one
group. A *step* is a set of rows that share one window: all rows of one time, or else a single row
(``_kernels/runs.pyx`` says which). Under a lag, a row receives the window of an earlier step.

Solvers get the windows in one of three forms:

- ``runs`` are for the sliding solver, which updates its sums from each window to the next.
- ``spans``, ``ranges`` and ``selections`` list the rows of each distinct window, for solvers
  that fit windows one by one, as robust errors need.
- ``summarize`` gives each distinct window's *summary*: its count, means and cross-products.

An *entry* is one target of one problem. A *tile* is a set of targets that share a summary, and a
*unit* is one tile of one problem (see ``job.py``).
"""

from collections.abc import Iterator

import numpy as np

from .. import _parallel
from .._core.caching import cached_property
from .._core.data import Data
from .._core.grouping import Windows
from .._core.status import Status
from .._core.typing import AnyArray, Flags, Floats, Ints
from .._data.source.selection import Selection
from .._estimates import Estimates
from .._kernels import build_of
from .._kernels.families import LaneKernels
from .._kernels.runs import Runs
from .._spec import Spec
from .job import Job, Spans, unit_numbers
from .layout import Problems
from .rows import RowLayout
from .summaries import Summaries, record_size
from .tasks import lengths_of, summarize_spans

_ANY_LENGTH = 2**31  # more rows than any window has
# A run keeps a summary for each row of its suffix, and these should stay in the cache. So runs
# reach further where a summary has few columns.
_NARROW_WIDTH, _NARROW_REACH, _WIDE_REACH = 8, 256, 64
_LEAST_MERGES = 256  # ranges in one task, which repay its Python
_FASTEST_DECAY = 1e300  # half-lives in one tick; a finite rate keeps an age of 0 from giving NaN
# Fourth moments repay their Python from this many rows, and grow too many past this many features.
_LEAST_ROWS_FOR_MOMENTS, _MOST_FEATURES_FOR_MOMENTS = 8192, 10
_WITH_MOMENTS = {"cov_type", "intercept", "missing", "min_rows", "origins", "singular"}  # options
_MOST_VALUES_REREAD = 5e11  # by expanding windows; two cores read so many in a few minutes


def _for_each_tile(job: Job, problems: Ints, *borders: Ints) -> Spans:
    """The units of these problems. Each problem's ``borders`` are repeated for all its tiles."""
    units = (problems[:, None] * job.n_tiles + np.arange(job.n_tiles)).ravel()
    return Spans(units, *(np.repeat(border, job.n_tiles) for border in borders))


def summarize_ranges(job: Job, starts: Ints, stops: Ints, kernels: LaneKernels) -> Floats:
    """Summarise overlapping ranges of positions, whose starts and stops both ascend.

    Returns one record, which is a summary as a row of floats, for each range and tile. Each row of
    the data is read once: the borders of all ranges cut the rows into segments, each segment is
    summarised, and a range's summary is the merge of its segments.
    """
    merged = np.empty((len(starts) * job.n_tiles, record_size(job.width)))
    if not len(starts):
        return merged
    borders = np.sort(np.concatenate([starts, stops]))
    borders = borders[np.concatenate([[True], borders[1:] > borders[:-1]])]
    lefts, rights = borders[:-1], borders[1:]
    covered = rights <= stops[np.searchsorted(starts, lefts, side="right") - 1]
    lefts, rights = lefts[covered], rights[covered]
    nows = np.minimum(rights, job.data.n_rows - 1)  # weights decay to the row after a segment
    segments = _for_each_tile(job, np.zeros_like(lefts), lefts, rights, nows)
    # Long and short segments alternate, and lanes are quickest on equal lengths.
    by_length = np.argsort(lengths_of(job, segments), kind="stable")
    records, places = summarize_spans(job, segments.take(by_length), kernels), by_length.argsort()
    lows, highs = np.searchsorted(lefts, starts), np.searchsorted(lefts, stops)

    def merge(task: slice) -> None:
        low, high, tiles = lows[task.start], highs[task.stop - 1], job.n_tiles
        own = records[places[low * tiles : high * tiles]]  # a copy, which is overwritten
        ranges = nows[low:high], lows[task] - low, highs[task] - low
        out = merged[task.start * tiles : task.stop * tiles]
        kernels.merge_ranges(job.rows, job.model, own, *ranges, out, tiles)

    step = max(_LEAST_MERGES, 4 * int((highs - lows).max()))  # so that the overlap costs little
    _parallel.run(merge, _parallel.slices(len(starts), step), job.spec.threads)
    return merged


class WindowLayout(RowLayout):
    """The windows of a rolling fit. Problem i is the window that row i receives, if any."""

    def __init__(self, data: Data, windows: Windows, spec: Spec) -> None:
        super().__init__(data, windows.groups)
        self.name, self.windows, self.batch_shape = "rolling", windows, (data.n_rows,)
        self.traits = self.traits - {"groups"} | {"windows"}
        self.longest = min(self.longest, windows.length or self.longest)
        self._offsets, self._order = windows.groups.offsets, windows.groups.order
        # A penalty for each row makes the fits of one window differ.
        self._may_share, self._has_skipped_rows = not spec.has_each, False
        self._length = min(windows.length or _ANY_LENGTH, _ANY_LENGTH)
        self._lag = min(windows.lag, data.n_rows + 1)
        # Windows come in runs that share their middle (see runs.pyx).
        job = Job(
            self.data, spec.changed(bounds=None, total=None), windows.groups, clock=windows.clock
        )
        reach = _NARROW_REACH if job.width <= _NARROW_WIDTH else _WIDE_REACH
        length = windows.length and self._length
        self.runs = Runs(job.rows, self._offsets, length, windows.span, self._lag, reach)
        self.is_expanding = windows.length is None and windows.span is None and not spec.halflife
        rereads = spec.cov_type != "classical" or spec.leaves_one_out or spec.folds
        if self.is_expanding and rereads and not self.slides_with_moments(spec):
            _, starts, stops = self.ranges()
            self.refuse_quadratic_work(spec, int((stops - starts).sum()))

    def slides_with_moments(self, spec: Spec) -> bool:
        """Tell whether ``_solvers/lanes/expanding.py`` should give these windows their errors."""
        return (
            self.is_expanding
            and spec.cov_type in ("hc0", "hc1")
            and spec.solver in ("auto", "normal")
            and spec.features <= _WITH_MOMENTS
            and self.longest >= _LEAST_ROWS_FOR_MOMENTS
            and 1 - spec.intercept <= self.n_features <= _MOST_FEATURES_FOR_MOMENTS
        )

    def refuse_quadratic_work(self, spec: Spec, n_rows: int) -> None:
        """Raise ValueError if expanding windows with so many rows in all would take too long."""
        if n_rows * (self.n_features + 2) * self.n_targets > _MOST_VALUES_REREAD:
            option = "cov_type" if spec.cov_type != "classical" else "ridge list"
            raise ValueError(
                f"{spec.describe('folds' if spec.folds else option)} needs each window's own "
                f"residuals here, and these expanding windows hold {n_rows:.1e} rows in all; pass "
                "a window of fixed length, or call fit on the rows of the windows that you need"
            )

    def _new_job(self, spec: Spec, halvings: int = 1) -> Job:
        windows, tile = self.windows, 1 if spec.solver == "descent" else None
        decay = halvings * min(1 / windows.halflife, _FASTEST_DECAY) if windows.halflife else 0.0
        return Job(self.data, spec, self.groups, tile, clock=windows.decay_clock, decay=decay)

    def at_half_the_halflife(self, spec: Spec) -> Job:
        """The same rows with their decay squared, whose sums the standard errors need."""
        return self._new_job(spec, halvings=2)

    @cached_property
    def _step_ends(self) -> Ints:
        """The last position of each step. Only for windows whose steps are times."""
        assert self.runs.step_starts is not None
        return np.flatnonzero(self.runs.step_starts >= 0)

    def _rows_at(self, positions: Ints) -> Ints:
        return positions if self._order is None else self._order[positions].astype(np.int64)

    def _bounds(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """For each position, return the start of its group, and the start and stop of its window.

        A position that receives no window has a stop at or before the start of its group.
        """
        group_starts = self._offsets[np.searchsorted(self._offsets, positions, side="right") - 1]
        if self.runs.step_starts is None:
            stops = positions + 1 - self._lag
            starts = np.maximum(group_starts, stops - self._length)
        else:
            steps = np.searchsorted(self._step_ends, positions) - self._lag
            stops = np.where(steps >= 0, self._step_ends[np.maximum(steps, 0)] + 1, 0)
            starts = self.runs.step_starts[stops - 1].astype(np.int64)
        return group_starts, starts, stops

    def _windows_at(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """The rows at these positions that need a window fitted, and its start and stop.

        Where the rows of one time share a window, only the last of them is listed. The others
        receive a copy of its fit: see ``rows_to_copy``.
        """
        if self._may_share and (step_starts := self.runs.step_starts) is not None:
            ends_step = step_starts[positions] >= 0
            self._has_skipped_rows |= not ends_step.all()
            positions = positions[ends_step]
        group_starts, starts, stops = self._bounds(positions)
        has_window = stops > group_starts
        return self._rows_at(positions[has_window]), starts[has_window], stops[has_window]

    def _windows_of(self, problems: Problems) -> tuple[Ints, Ints, Ints]:
        """As ``_windows_at``, for some problems. The windows come in order of position."""
        positions = np.arange(self._offsets[-1], dtype=np.int64)
        if len(problems) < self.n_problems:
            positions = positions[np.isin(self._rows_at(positions), problems)]
        return self._windows_at(positions)

    def rows_to_copy(self) -> Ints | None:
        """After the fit: for each row, the row that holds the fit of its window.

        None if every row has its own, as after the sliding route, which writes them all.
        """
        if not self._has_skipped_rows:
            return None
        ends, sources = self._step_ends, np.arange(self.data.n_rows)
        rows = self._rows_at(np.arange(self._offsets[-1]))
        sources[rows] = np.repeat(rows[ends], np.diff(ends, prepend=-1))
        return sources

    def spans(self, job: Job, problems: Problems) -> Spans:
        rows, starts, stops = self._windows_of(problems)
        return _for_each_tile(job, rows, starts, stops, stops - 1)

    def ranges(self) -> tuple[Ints, Ints, Ints]:
        return self._windows_of(range(self.n_problems))

    def lengths(self, spec: Spec, problems: Problems) -> Ints:
        _, starts, stops = self._windows_of(problems)
        return stops - starts

    def selections(self, spec: Spec, problems: Problems) -> Iterator[tuple[int, Selection]]:
        for row, start, stop in zip(*self._windows_of(problems), strict=True):
            yield int(row), self._select(spec, start, stop)

    @property
    def rows_per_problem(self) -> float:
        return 100.0  # the three merges of a window cost about as much

    def summarize(self, spec: Spec, entries: slice) -> tuple[slice | Ints, Summaries]:
        job, n_targets = self.job(spec), self.n_targets
        first, stop = (-(-end // n_targets) for end in (entries.start, entries.stop))
        rows, starts, stops = self._windows_at(np.arange(first, min(stop, self._offsets[-1])))
        records = summarize_ranges(job, starts, stops, build_of("double_double"))
        return unit_numbers(_for_each_tile(job, rows).units), Summaries.of(job, records)

    def entries_without_rows(self) -> Ints | None:
        """The entries that get no fit from a solver, or None if there are none.

        They belong to rows without a key or a time, to each group's first steps under a lag, to
        lagged windows that ended too long ago, and to rows that wait for a copy of their step's
        fit.
        """
        n_rows, offsets = self.data.n_rows, self._offsets
        if not (self._lag or self._has_skipped_rows) and offsets[-1] == n_rows:
            return None
        if self.runs.step_starts is None:
            sizes = np.diff(offsets)
            waiting = np.minimum(sizes, self._lag)
            lacking = np.tile([True, False], len(sizes)).repeat(
                np.c_[waiting, sizes - waiting].flat
            )
        else:
            lacking = np.repeat(self._steps_without_window(), np.diff(self._step_ends, prepend=-1))
            if self._has_skipped_rows:
                lacking |= self.runs.step_starts < 0
        without = self.windows.groups.in_rows(lacking, n_rows, otherwise=True)
        return (
            np.flatnonzero(without)[:, None] * self.n_targets + np.arange(self.n_targets)
        ).ravel()

    def _steps_without_window(self) -> Flags:
        """Flag the steps for which the lag reaches before the group, or across too long a gap."""
        ends, lag = self._step_ends, min(self._lag, len(self._step_ends))
        firsts = np.searchsorted(ends, self._offsets)  # each group's first step
        lacking: Flags = np.arange(len(ends)) - np.repeat(firsts[:-1], np.diff(firsts)) < lag
        if lag and (gap := self.windows.longest_gap) is not None:
            times = self._ticks(self.windows.clock, ends)
            longest = np.uint64(gap) if isinstance(gap, int) else gap[self._rows_at(ends[lag:])]
            lacking[lag:] |= times[lag:] - times[:-lag] > longest
        return lacking

    def _ticks(self, clock: Ints | None, positions: Ints) -> AnyArray:
        """The times at these positions, unsigned, so that no difference of two overflows."""
        assert clock is not None
        return clock[self._rows_at(positions)].view(np.uint64)

    def without_old_rows(self, spans: Spans, halflives: Floats) -> Spans:
        """Shorten each range of rows to those at most so many half-lives older than its last."""
        assert self.windows.halflife
        assert spans.starts is not None
        assert spans.nows is not None
        age = np.ceil(np.minimum(halflives * self.windows.halflife, 2.0**63))
        if (clock := self.windows.decay_clock) is None:
            return spans._replace(
                starts=np.maximum(spans.starts, spans.nows - age).astype(np.int64)
            )
        low, high, now = spans.starts, spans.nows, self._ticks(clock, spans.nows)
        while (low < high).any():  # bisection; times ascend only within each span
            middle = (low + high) // 2
            too_old = now - self._ticks(clock, middle) > age
            low, high = np.where(too_old, middle + 1, low), np.where(too_old, high, middle)
        return spans._replace(starts=low)

    def warm_up(self, estimates: Estimates) -> Flags | None:
        """Flag the entries that fail only because their window is still filling.

        Such a window starts at the start of its group and is not yet full, or a lag puts it before
        the group. Returns None if all entries are OK.
        """
        if not len(entries := np.flatnonzero(estimates.status.view(np.bool_))):  # OK is 0
            return None
        status = estimates.status[entries]
        is_short = estimates.n_obs[entries] < estimates.params.shape[1]
        is_short &= status == Status.RANK_DEFICIENT.value
        is_short |= status == Status.TOO_FEW_ROWS.value
        entries = entries[is_short]
        positions = entries // self.n_targets
        if self._order is not None:
            numbers = np.arange(len(self._order), dtype=np.int32)
            positions = self.windows.groups.in_rows(numbers, self.data.n_rows, otherwise=-1)[
                positions
            ]
        entries, positions = entries[positions >= 0], positions[positions >= 0].astype(np.int64)
        first, start, stop = self._bounds(positions)
        is_partial = (start == first) & (stop - start < self._length)
        exempt = np.zeros(len(estimates.status), np.bool_)
        exempt[entries] = (stop <= first) | is_partial
        return exempt
