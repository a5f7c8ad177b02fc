"""The sum of the logarithms of each fit's weights.

The log-likelihood of weighted least squares contains sum(log w) / 2, and AIC and BIC follow from
it. No solver needs that sum, so this module computes it in a pass of its own, after the fit. The
result has one number for each *entry*: a problem with one of its targets.

A *stack* holds its problems along the leading axes of an array, so its rows are summed along an
axis. Groups and windows are ranges of *positions*, where a position is a row's place after sorting
by key and time. Throughout, ``some`` picks problems, and a ``part`` is a slice of positions.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _parallel
from .._core.data import ALL, Array, Data, Pick, Sparse, in_place
from .._core.grouping import Groups
from .._core.typing import Floats, Ints, RowIndex
from .._data.usable import rows_that_count
from .._kernels import build_of
from .._spec import Spec

_BLOCK_VALUES = 2**17  # in a block that stays in the cache
# Up to this many weights, NumPy's logarithm is quicker than preparing the kernel.
_FEW_WEIGHTS = 4096
# With more targets, finding each one's missing rows would take several times as long as the fit.
_MOST_TARGETS_UNASKED = 15

# Takes some problems and positions, and returns their logarithms: see _logs.
Logs = Callable[[slice, slice], Floats]


class Ranges(NamedTuple):
    """The problems that have rows, and the positions at which their rows start and stop."""

    problems: Ints
    starts: Ints
    stops: Ints


def sum_log_weights(
    spec: Spec,
    data: Data,
    groups: Groups | None,
    ranges: Callable[[], tuple[Ints, Ints, Ints]],
    n_obs: Ints | None,
) -> Floats:
    """Return each entry's sum, over the rows that count for it.

    ``ranges`` returns the fields of ``Ranges``. It is called only if the problems' rows differ.

    ``n_obs`` holds the entries' numbers of rows, if they are known. They can show that no row was
    dropped, which saves reading X and y. With dropped rows and many targets the result is NaN,
    unless the caller has asked for full inference with ``full_cov``.
    """
    assert data.weights is not None
    order = None if groups is None else groups.order
    n_positions = data.n_rows if order is None else len(order)
    extents = None if groups is None or groups.shared else Ranges(*ranges())
    n_rows = (
        n_positions * data.n_problems if extents is None else (extents.stops - extents.starts).sum()
    )
    drop = spec.drop and (n_obs is None or n_obs.sum() != n_rows * data.n_targets)
    if drop and n_obs is not None and data.n_targets > _MOST_TARGETS_UNASKED and not spec.full_cov:
        return np.full(len(n_obs), np.nan)
    logs = partial(_logs, data, order, drop=drop)
    row_values = data.n_features + data.n_targets if drop else data.weights.n_columns
    step = _BLOCK_VALUES // max(row_values, 1) + 1
    if extents is None:
        # Weights that are broadcast over a stack give every problem the same sum.
        weights = data.weights
        alike = isinstance(weights, Array) and not any(weights.values.strides[: weights.row_axis])
        count = min(data.n_problems, 1) if alike and not drop else data.n_problems
        sums = np.zeros((data.n_problems, data.n_targets))
        sums += _of_stack(partial(logs, summed=True), count, n_positions, step, spec.threads)
        return sums.ravel()
    n_problems = len(extents.problems) if n_obs is None else len(n_obs) // max(data.n_targets, 1)
    sums, parts = np.zeros((n_problems, data.n_targets)), _parallel.slices(n_positions, step)
    if data.batch_shape:  # each problem has an order of its own
        for at, start, stop in zip(*extents, strict=True):
            sums[at] = logs(slice(at, at + 1), slice(start, stop)).sum(axis=1)
    elif drop or data.weights.n_columns > 1 or (extents.starts[1:] < extents.stops[:-1]).any():
        _add_ranges(sums, logs, extents, parts, spec.threads)
    else:
        _add_groups(sums, data, order, extents, parts, spec.threads)
    return sums.ravel()


def _logs(
    data: Data,
    order: RowIndex | None,
    some: slice,
    part: slice,
    *,
    drop: bool,
    summed: bool = False,
) -> Floats:
    """Return logarithms of shape (problems, positions, 1 or targets), with 0 for unused rows.

    If they are only to be ``summed``, the axis of positions may come back already summed.
    """
    assert data.weights is not None
    rows: Pick = part if order is None else order[part]
    if (
        summed
        and not drop
        and data.weights.n_columns == 1
        and data.n_problems * data.n_rows > _FEW_WEIGHTS
    ):
        return _summed(data, some, rows)[:, :, None]
    logs = data.weights.read(some, rows)
    if not 0 < logs.min(initial=1) <= logs.max(initial=1) < np.inf:
        logs[~((logs > 0) & (logs < np.inf))] = 1
    np.log(logs, out=logs)
    if not drop:
        return logs
    X = data.X.matrix[rows] if isinstance(data.X, Sparse) else data.X.read(some, rows)
    return np.where(rows_that_count(drop=True, X=X, y=data.y.read(some, rows)), logs, 0.0)


def _summed(data: Data, some: slice, rows: Pick, borders: Ints | None = None) -> Floats:
    """Return sums of shape (problems, ranges), from a kernel that takes few logarithms.

    ``borders`` holds the starts and the stops of the ranges. The default is one range of all rows.
    """
    assert data.weights is not None
    order = None
    if (values := in_place(data.weights)) is None:
        block = data.weights.read(some, rows)[:, :, 0]
    elif isinstance(rows, slice):
        block = values.reshape(-1, data.n_rows)[some, rows]
    else:
        block, order = values.reshape(-1, data.n_rows)[some], np.ascontiguousarray(rows, np.int32)
    length = block.shape[1] if order is None else len(order)
    starts, stops = np.array([[0], [length]], np.int64) if borders is None else borders
    sums = np.empty((len(block), len(starts)))
    build_of("results").sum_logs(block, order, starts, stops, sums)
    return sums


def _add_groups(
    sums: Floats,
    data: Data,
    order: RowIndex | None,
    ranges: Ranges,
    parts: list[slice],
    threads: int | None,
) -> None:
    """Add to ``sums`` the totals of ranges that do not overlap, with a task for each part."""
    problems, starts, stops = ranges

    def of_part(part: slice) -> tuple[Ints, Floats]:
        inside = slice(stops.searchsorted(part.start, "right"), starts.searchsorted(part.stop))
        borders = np.array([starts[inside], stops[inside]], np.int64).clip(part.start, part.stop)
        rows = part if order is None else order[part]
        return problems[inside], _summed(data, ALL, rows, borders - part.start)

    for some, found in _parallel.run(of_part, parts, threads):
        sums[some] += found.T


def _of_stack(logs: Logs, count: int, n_rows: int, step: int, threads: int | None) -> Floats:
    """Return the sums of a stack's first ``count`` problems, in blocks of about ``step`` rows."""
    if count * n_rows <= step:
        return np.asarray(logs(slice(count), ALL).sum(axis=1))

    def of_block(block: tuple[slice, slice]) -> Floats:
        return np.asarray(np.einsum("prt->pt", logs(*block)))

    sets, parts = _parallel.slices(count, step // n_rows + 1), _parallel.slices(n_rows, step)
    if len(parts) == 1:
        return np.concatenate(_parallel.run(of_block, [(some, ALL) for some in sets], threads))
    return np.concatenate(
        [
            np.sum(_parallel.run(of_block, [(some, part) for part in parts], threads), axis=0)
            for some in sets
        ]
    )


def _add_ranges(
    sums: Floats, logs: Logs, ranges: Ranges, parts: list[slice], threads: int | None
) -> None:
    """Add to ``sums`` the totals of ranges that may overlap, as differences of running sums."""
    problems, starts, stops = ranges

    def of_part(part: slice) -> tuple[Floats, list[tuple[Ints, Floats]]]:
        """Return the part's total, and its running sums at the starts and stops within it."""
        running, found = logs(ALL, part)[0].cumsum(axis=0), []
        for ends in (starts, stops):
            inside = slice(*ends.searchsorted([part.start + 1, part.stop + 1]))
            found.append((problems[inside], running.take(ends[inside] - part.start - 1, axis=0)))
        return running[-1].copy(), found

    before: Floats | float = 0.0
    for total, ((begun, lower), (ended, upper)) in _parallel.run(of_part, parts, threads):
        sums[begun] -= before + lower
        sums[ended] += before + upper
        before = before + total
