"""The rows of rolling windows: the cores of their runs, or each window as a span of its own."""

from typing import Any

import numpy as np

from .. import _parallel
from .._core.layouts import Windows
from .._core.typing import Floats, Ints
from .._kernels.runs import Runs
from .job import Job, Spans
from .summaries import record_size
from .tasks import lengths_of, summarize_spans


def plan_runs(job: Job, windows: Windows) -> Runs:
    # A run keeps a summary for each row of its suffix, and these should stay in the cache.
    reach = 256 if job.width <= 8 else 64
    everything = job.data.n_rows + 1
    length = min(windows.length or everything, everything)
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


def window_spans(job: Job, windows: Windows, runs: Runs) -> Spans:
    """Each row that receives a window, with that window's positions."""
    offsets, order = windows.groups.offsets, windows.groups.order
    positions = np.arange(offsets[-1], dtype=np.int64)
    group_starts = np.repeat(offsets[:-1], np.diff(offsets))
    lag = min(windows.lag, len(positions))
    if runs.span_starts is None:
        ends = positions - lag
        starts = np.maximum(group_starts, ends + 1 - min(windows.length or 2**31, 2**31))
    else:
        step_ends = np.flatnonzero(runs.span_starts >= 0)
        steps = np.searchsorted(step_ends, positions) - lag
        ends = np.where(steps >= 0, step_ends[np.maximum(steps, 0)], -1)
        starts = runs.span_starts[ends].astype(np.int64)
    has_window = ends >= group_starts
    rows = (positions if order is None else order.astype(np.int64))[has_window]
    return _for_each_tile(job, rows, starts[has_window], ends[has_window] + 1, ends[has_window])
