"""The second pass over long problems in the lanes, which measures their residuals.

``spans.py`` cuts a long problem into *pieces* of rows, and merges their summaries into one
*record*. Robust errors and nearly perfect fits then need sums over the residuals, which the threads
compute piece by piece. ``owners`` gives the record that each piece belongs to.

A row's *score* is its residual times its terms, and the *meat* of a sandwich covariance is a sum of
products of scores. Where rows are independent, the pieces' sums simply add up. With clustered or
Newey-West errors, the scores of one cluster or period are first summed into a *cell*. A cell may
straddle pieces, so each piece only fills a table of its cells (``_kernels/lanes/bartlett.pxi``),
and ``_cov/bartlett.py`` forms the meat from those. A table has the shape (targets, cells, columns),
and a cell's scores begin in column 1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _parallel
from ..._core.memory import zeros_on_lines
from ..._core.typing import AnyArray, Floats, Ints
from ..._cov.bartlett import BartlettSum, products
from ..._kernels.families import LaneKernels
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Job, Spans

# Given a piece's number and a table, a pass fills the table with the piece's cells. It returns the
# piece's other sums, as (targets, sums).
Pass = Callable[[int, Floats], Floats]
Meats = list[BartlettSum]  # one for each target

_MOST_TABLES = 16  # of all periods, which threads fill side by side
_ROWS_FOR_A_LAG = 16  # a piece needs this many, so that its lanes overlap by less than they hold
_PERIODS_IN_TASK = 2**13


def sums_of_cells(
    job: Job, pieces: Spans, owners: Ints, output: Output, kernels: LaneKernels, records: Floats
) -> Floats:
    """Return each record's residual sums, with the meat of its clustered or Newey-West errors."""
    slots, lengths = job.terms.count + 1, tasks.lengths_of(job, pieces)

    def pass_over(at: int, table: Floats) -> Floats:
        own = slice(at, at + 1)
        record, piece = records[owners[own]], pieces.take(own)
        sums = kernels.residual_sums(job.rows, job.model, output, record, piece, table)
        all_sums[at] = np.reshape(sums, (job.tile, -1))
        return all_sums[at]

    all_sums: dict[int, Floats] = {}
    has_no_periods = job.groups is None or job.groups.periods is None
    totals, lower = [], np.tril_indices(slots)
    for unit in range(len(records)):
        numbers = np.flatnonzero(owners == unit).tolist()
        problem, tile = divmod(pieces.units[numbers[0]], job.n_tiles)
        lags = output.lags_of(problem * job.data.n_targets + tile * job.tile)
        # Where each row is a period, the threads sum the meat themselves.
        if has_no_periods and _ROWS_FOR_A_LAG * lags <= lengths[numbers[0]]:
            own, record = pieces.take(np.array(numbers)), records[unit : unit + 1]
            assert own.stops is not None
            first, overlap = np.zeros(len(numbers), np.int64), (None, lags, int(own.stops[-1]))
            totals.append(summed_over_pieces(job, own, first, output, kernels, record, *overlap)[0])
            continue
        meats = [BartlettSum(lags, slots) for _ in range(job.tile)]
        with np.errstate(all="ignore"):
            if job.groups and job.groups.n_unsorted:
                _add_scattered(job, numbers, pass_over, job.groups.n_unsorted, meats)
            else:
                _add_listed(job, numbers, pass_over, lengths, kernels.cells_in_sums, meats)
            total = np.sum([all_sums.pop(at) for at in numbers], axis=0)
            total[:, kernels.cells_in_sums] = meats[0].n_periods
            total[:, -len(lower[0]) :] = [meat.meat()[lower] for meat in meats]
        totals.append(total.ravel())
    return np.array(totals)


def summed_over_pieces(
    job: Job,
    pieces: Spans,
    owners: Ints,
    output: Output,
    kernels: LaneKernels,
    records: Floats,
    *overlap: Any,
) -> Floats:
    """Return each record's residual sums, where those of its pieces add up.

    ``overlap`` holds the last arguments of the kernel ``residual_sums``, for Newey-West errors in
    which each row is a period.
    """

    def of_piece(own: slice) -> list[float]:
        record, piece = records[owners[own]], pieces.take(own)
        return kernels.residual_sums(job.rows, job.model, output, record, piece, *overlap)

    sums = _parallel.run(of_piece, _parallel.slices(len(owners), 1), job.spec.threads)
    with np.errstate(all="ignore"):
        return np.add.reduceat(sums, np.searchsorted(owners, np.arange(len(records))))


def _add_listed(
    job: Job, numbers: list[int], pass_over: Pass, lengths: Ints, at_count: int, meats: Meats
) -> None:
    """Add the cells of these pieces to the meats, where the rows are sorted by period.

    Each piece lists its cells in order, with their period in column 0. The number of its cells is
    item ``at_count`` of its sums.
    """

    def of_piece(at: int) -> Floats:
        table = np.empty((job.tile, lengths[at] + 1, job.terms.count + 2))
        return table[:, : int(pass_over(at, table)[0, at_count])]

    for wave in _parallel.slices(len(numbers), 8):
        for table in _parallel.run(of_piece, numbers[wave], job.spec.threads):
            for meat, own in zip(meats, table, strict=True):
                meat.add(own[:, 0], own[:, 1:])


def _add_scattered(
    job: Job, numbers: list[int], pass_over: Pass, n_periods: int, meats: Meats
) -> None:
    """Add the cells of these pieces to the meats, where the rows are in no order.

    A table then has a row for every period, and column 0 is nonzero in those that are in use. The
    number of tables depends on the shape alone, so that the result does not depend on the threads.
    """
    slots = job.terms.count + 1
    n_tables = min(max(job.data.n_rows // (8 * n_periods), 2), _MOST_TABLES)

    def fill(share: slice) -> Floats:
        table = zeros_on_lines((job.tile, n_periods, slots + 1 + -(slots + 1) % 8))
        for at in numbers[share]:
            pass_over(at, table)
        return table

    shares = _parallel.slices(len(numbers), -(-len(numbers) // n_tables))
    first, *others = _parallel.run(fill, shares, job.spec.threads)

    @np.errstate(all="ignore")
    def merged(part: slice) -> tuple[AnyArray, Floats]:
        """Return which of these periods are in use, and each target's scores over all tables."""
        table = first[:, part]
        for other in others:
            table += other[:, part]
        return table[0, :, 0] != 0, table[:, :, 1 : slots + 1]

    def squared(part: slice) -> tuple[int, list[Floats]]:
        used, scores = merged(part)
        return int(np.count_nonzero(used)), [products(own) for own in scores]

    parts = _parallel.slices(n_periods, _PERIODS_IN_TASK)
    if meats[0].lags:
        found = _parallel.run(merged, parts, job.spec.threads)
        for part, (used, scores) in zip(parts, found, strict=True):
            for meat, own in zip(meats, scores, strict=True):
                meat.add(np.flatnonzero(used) + part.start, own[used])
        return
    for count, totals in _parallel.run(squared, parts, job.spec.threads):
        for meat, total in zip(meats, totals, strict=True):
            meat.add_clusters(count, total)
