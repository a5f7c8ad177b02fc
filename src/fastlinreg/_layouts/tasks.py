"""Cutting the work of the lane kernels into tasks for the thread pool.

A *span* is a range of rows of one problem, with some of its targets (``job.py``). The kernels
reduce it to a *summary* of its means and cross-products, stored as one flat *record*. ``width`` is
the number of columns in a summary: the terms and those targets.

*Short* spans go to the kernels many at a time, one in each SIMD lane. A *long* span is cut into
*pieces*, which all threads share and whose summaries are merged in a fixed order. Every cut depends
on the shape of the data alone, so results do not depend on the number of threads. Work is counted
in about the time that it takes to read one number.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from .. import _parallel
from .._core.typing import Floats, Ints
from .._kernels.families import LaneKernels
from .job import Job, Spans, unit_numbers
from .summaries import record_size

Advance = Callable[[int], object]  # tells a progress bar of some more rows

MAX_LANES = 8  # of any instruction set; tasks hold multiples of this, to fill the lanes of each
# The limits of a task's work: from 0.1 ms, which repays a trip through the pool, to 2 ms.
LEAST_WORK, MOST_WORK = 4e5, 8e6
_USUAL_TASKS = 32  # in a call, so that the threads finish at nearly the same time
ALWAYS_SHORT = 4096  # a span with no more rows is never cut
LONGEST_PIECE = 2**17  # a span with more rows always is
_PIECE_STEP = 512  # the rows of a piece are a multiple of this: a whole block in every lane
WAVE_BYTES = 2**22  # the size of the pieces' summaries that may wait to be merged
_LEAST_WAVE = 16  # so many pieces are summarised together however large, to keep the threads busy
_SQUARES_PER_READ = 32  # a row's cross-products cost width**2 over this, in reads of one number
_SPAN_OVERHEAD = 8  # the fixed cost of a span, counted in rows


def row_work(width: int) -> float:
    """Return the work of reading one row and adding its cross-products."""
    return width + width * width / _SQUARES_PER_READ


def solve_work(width: int) -> float:
    """Return the work of solving one summary and writing its results."""
    return (_SPAN_OVERHEAD + width) * row_work(width)


def task_work(total: float) -> float:
    """Return the work of one task, in a call that has so much in all."""
    return min(max(total / _USUAL_TASKS, LEAST_WORK), MOST_WORK)


def is_one_task(job: Job, count: int, n_rows: int) -> bool:
    """Return True if ``count`` spans with ``n_rows`` in all are too little work to cut."""
    return n_rows <= ALWAYS_SHORT and (count == 1 or count * solve_work(job.width) < LEAST_WORK)


def piece_rows(n_rows: float, width: int) -> int:
    """Return the most rows of a short span or of a piece, in data of ``n_rows`` rows."""
    least = max(ALWAYS_SHORT, 32 * width)  # so that merging costs little beside the rows
    return int(
        min(max(task_work(n_rows * row_work(width)) / row_work(width), least), LONGEST_PIECE)
    )


def lengths_of(job: Job, spans: Spans) -> Ints:
    if spans.starts is None or spans.stops is None:
        return np.full(len(spans.units), job.data.n_rows, np.int64)
    return spans.stops - spans.starts


def rows_in(job: Job, spans: Spans) -> int:
    if spans.starts is None:
        return len(spans.units) * job.data.n_rows
    return int(lengths_of(job, spans).sum())


def split(job: Job, spans: Spans) -> tuple[list[slice] | list[Ints], Ints]:
    """Return the tasks of short spans, and the long spans, all as indexes into ``spans``."""
    count, limit, width = len(spans.units), piece_rows(job.data.n_rows, job.width), job.width
    none = np.empty(0, np.int64)
    if spans.starts is None:
        if job.data.n_rows > limit:
            return [], np.arange(count, dtype=np.int64)
        work = job.data.n_rows * row_work(width) + solve_work(width)
        sets = max(1, round(task_work(count * work) / (work * MAX_LANES)))
        return _parallel.slices(count, sets * MAX_LANES), none
    lengths = lengths_of(job, spans)
    if not count:
        return [], none
    longest = lengths.max()
    if longest <= limit and longest <= 2 * lengths.mean() + _SPAN_OVERHEAD:
        return _cut(lengths, width), none
    # Lanes wait for their longest span, so spans of like length go together.
    short = np.flatnonzero(lengths <= limit)
    octaves = np.log2(lengths[short] + _SPAN_OVERHEAD).astype(np.int8)
    short = short[np.argsort(octaves, kind="stable")]
    return [short[task] for task in _cut(lengths[short], width)], np.flatnonzero(lengths > limit)


def _cut(lengths: Ints, width: int) -> list[slice]:
    """Cut consecutive spans into tasks of about equal work, at multiples of ``MAX_LANES``."""
    if not len(lengths):
        return []
    sets = np.add.reduceat(lengths, np.arange(0, len(lengths), MAX_LANES))
    done = np.cumsum(sets * row_work(width) + MAX_LANES * solve_work(width))
    step = task_work(done[-1])
    inner = np.unique(np.searchsorted(done, np.arange(step, done[-1], step)) + 1) * MAX_LANES
    borders = [0, *inner[inner < len(lengths)].tolist(), len(lengths)]
    return [slice(start, stop) for start, stop in pairwise(borders)]


def pieces_of(job: Job, spans: Spans) -> tuple[Spans, Ints]:
    """Cut each span into even pieces. Return them, and the number of the span that owns each."""
    lengths = lengths_of(job, spans)
    counts = np.maximum(-(-lengths // piece_rows(job.data.n_rows, job.width)), 1)
    owners = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    ordinal = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    size = (-(-lengths // (counts * _PIECE_STEP)) * _PIECE_STEP)[owners]
    first = 0 if spans.starts is None else spans.starts[owners]
    starts = first + np.minimum(ordinal * size, lengths[owners])
    stops = first + np.minimum((ordinal + 1) * size, lengths[owners])
    nows = None if spans.nows is None else spans.nows[owners]
    return Spans(unit_numbers(spans.units)[owners], starts, stops, nows), owners


def summarize_long(job: Job, spans: Spans, kernels: LaneKernels, advance: Advance) -> Floats:
    """Return one record for each long span. All threads share the pieces."""
    pieces, owners = pieces_of(job, spans)
    size = record_size(job.width)
    totals = np.empty((len(spans.units), size))
    for wave in _parallel.slices(len(owners), max(WAVE_BYTES // (8 * size), _LEAST_WAVE)):
        records = _summarize_pieces(job, pieces.take(wave), kernels, advance)
        records, here = merge_by_owner(job, records, owners[wave], kernels)
        if wave.start and owners[wave.start - 1] == here[0]:
            kernels.merge_records(job.model, totals[here[:1]], records[:1], records[:1])
        totals[here] = records
    return totals


def _summarize_pieces(job: Job, pieces: Spans, kernels: LaneKernels, advance: Advance) -> Floats:
    records = np.empty((len(pieces.units), record_size(job.width)))

    def summarize(task: slice) -> None:
        piece = pieces.take(task)
        kernels.summarize_units(job.rows, job.model, piece, records[task])
        advance(rows_in(job, piece))

    _parallel.run(summarize, _parallel.slices(len(records), 1), job.spec.threads)
    return records


def merge_by_owner(
    job: Job, records: Floats, owners: Ints, kernels: LaneKernels
) -> tuple[Floats, Ints]:
    """Merge neighbouring records in pairs, until each owner has one. Return them and their owners.

    ``owners`` must ascend. Merging in pairs keeps the chain of roundings short.
    """
    while (has_next := owners[:-1] == owners[1:]).any():
        is_even = (np.arange(len(owners)) - np.searchsorted(owners, owners)) % 2 == 0
        left = np.flatnonzero(is_even[:-1] & has_next)
        merged = records[left]
        kernels.merge_records(job.model, merged, records[left + 1], merged)
        records[left] = merged
        records, owners = records[is_even], owners[is_even]
    return records, owners


def summarize_spans(job: Job, spans: Spans, kernels: LaneKernels) -> Floats:
    """Return one record for each span, short or long, in the precision of ``kernels``."""
    records = np.empty((len(spans.units), record_size(job.width)))
    tasks, long = split(job, spans)

    def summarize(task: slice | Ints) -> None:
        part = spans.take(task)
        out = records[task]  # a copy unless the task is a slice
        kernels.summarize_units(job.rows, job.model, part, out)
        if not isinstance(task, slice):
            records[task] = out

    _parallel.run(summarize, tasks, job.spec.threads)  # type: ignore[arg-type]
    if len(long):
        records[long] = summarize_long(job, spans.take(long), kernels, _parallel.no_progress)
    return records
