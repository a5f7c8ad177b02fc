"""The rows of rolling windows: the cores of their runs, or each window as a span of its own."""

from typing import Any

import numpy as np

from .. import _parallel
from .._core.layouts import Windows
from .._core.typing import AnyArray, Floats, Ints
from .._kernels.runs import Runs
from .job import Job, Spans
from .summaries import record_size
from .tasks import lengths_of, summarize_spans


def plan_runs(job: Job, windows: Windows) -> Runs:
    # A run keeps a summary for each row of its suffix, and these should stay in the cache.
    reach = 256 if job.width <= 8 else 64
    everything = job.data.n_rows + 1
    length = windows.length and min(windows.length, everything)
    span = windows.span and min(windows.span, 2**64 - 1)
    return Runs(job.rows, windows.groups.offsets, length, span, min(windows.lag, everything), reach)


def _for_each_tile(job: Job, problems: Ints, *borders: Ints) -> Spans:
    units = (problems[:, None] * job.n_tiles + np.arange(job.n_tiles)).ravel()
    return Spans(units, *(np.repeat(border, job.n_tiles) for border in borders))


def summarize_cores(job: Job, starts: Ints, stops: Ints, kernels: Any) -> Floats:
    """Records, ``job.n_tiles`` for each, of overlapping ranges that only move forward.

    Each row is read once: the ranges' borders cut the rows into segments, which are merged.
    """
    cores = np.empty((len(starts) * job.n_tiles, record_size(job.width)))
    if not len(starts):
        return cores
    borders = np.sort(np.concatenate([starts, stops]))
    borders = borders[np.concatenate([[True], borders[1:] > borders[:-1]])]
    lefts, rights = borders[:-1], borders[1:]
    covered = rights <= stops[np.searchsorted(starts, lefts, side="right") - 1]
    lefts, rights = lefts[covered], rights[covered]
    segments = _for_each_tile(job, np.zeros_like(lefts), lefts, rights, rights)
    # Long and short segments alternate, and lanes are quickest on equal lengths.
    by_length = np.argsort(lengths_of(job, segments), kind="stable")
    records, places = summarize_spans(job, segments.take(by_length), kernels), by_length.argsort()
    lows, highs = np.searchsorted(lefts, starts), np.searchsorted(lefts, stops)

    def merge(task: slice) -> None:
        low, high, tiles = lows[task.start], highs[task.stop - 1], job.n_tiles
        own = records[places[low * tiles : high * tiles]]  # a copy, which is overwritten
        ranges = rights[low:high], lows[task] - low, highs[task] - low
        out = cores[task.start * tiles : task.stop * tiles]
        kernels.merge_ranges(job.rows, job.model, own, *ranges, out, tiles)

    step = max(256, 4 * int((highs - lows).max()))  # so that the overlap costs little
    _parallel.run(merge, _parallel.slices(len(starts), step), job.options.threads)
    return cores


def window_bounds(windows: Windows, runs: Runs, positions: Ints) -> tuple[Ints, Ints, Ints]:
    """For each position: where its group starts, and where the window that it receives starts
    and stops. A position without a window has a stop at or before its group's start."""
    offsets = windows.groups.offsets
    group_starts = offsets[np.searchsorted(offsets, positions, side="right") - 1]
    lag = min(windows.lag, offsets[-1])
    if runs.step_starts is None:
        stops = positions + 1 - lag
        starts = np.maximum(group_starts, stops - min(windows.length or 2**31, 2**31))
    else:
        step_ends = np.flatnonzero(runs.step_starts >= 0)
        steps = np.searchsorted(step_ends, positions) - lag
        stops = np.where(steps >= 0, step_ends[np.maximum(steps, 0)] + 1, 0)
        starts = runs.step_starts[stops - 1].astype(np.int64)
    return group_starts, starts, stops


def window_spans(job: Job, windows: Windows, runs: Runs) -> Spans:
    """Each row that receives a window, with that window's positions."""
    order = windows.groups.order
    positions = np.arange(windows.groups.offsets[-1], dtype=np.int64)
    group_starts, starts, stops = window_bounds(windows, runs, positions)
    has_window = stops > group_starts
    rows = (positions if order is None else order.astype(np.int64))[has_window]
    return _for_each_tile(job, rows, starts[has_window], stops[has_window], stops[has_window] - 1)


def _ticks(windows: Windows, positions: Ints | slice) -> AnyArray:
    """Unsigned, so that any two times have a difference."""
    assert windows.clock is not None
    order = windows.groups.order
    return windows.clock[positions if order is None else order[positions]].view(np.uint64)


def stale_rows(windows: Windows, runs: Runs) -> Ints:
    """The rows whose lagged span ended over a span before their own time."""
    if not windows.lag or windows.longest_gap is None or runs.step_starts is None:
        return np.empty(0, np.int64)
    step_ends = np.flatnonzero(runs.step_starts >= 0)
    times, lag = _ticks(windows, step_ends), min(windows.lag, len(step_ends))
    is_stale = np.zeros(len(times), np.bool_)
    # A pair of steps from two groups may pass or fail: its rows have no window anyway.
    is_stale[lag:] = times[lag:] - times[:-lag] > np.uint64(windows.longest_gap)
    positions = np.flatnonzero(np.repeat(is_stale, np.diff(step_ends, prepend=-1)))
    order = windows.groups.order
    return positions if order is None else order[positions].astype(np.int64)


def without_old_rows(spans: Spans, windows: Windows, halflives: Floats) -> Spans:
    """Start each span at most so many half-lives before its end."""
    assert windows.halflife
    assert spans.starts is not None
    assert spans.nows is not None
    age = np.ceil(np.minimum(halflives * windows.halflife, 2.0**63))
    if not windows.halflife_in_ticks:
        return spans._replace(starts=np.maximum(spans.starts, spans.nows - age).astype(np.int64))
    times = _ticks(windows, slice(None))
    low, high, now = spans.starts, spans.nows, times[spans.nows]
    while (low < high).any():  # bisection; times ascend only within each span
        middle = (low + high) // 2
        too_old = now - times[middle] > age
        low, high = np.where(too_old, middle + 1, low), np.where(too_old, high, middle)
    return spans._replace(starts=low)
