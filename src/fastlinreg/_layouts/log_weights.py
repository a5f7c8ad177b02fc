"""The sum of the logarithms of an entry's weights: a likelihood needs it; no summary has it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import _parallel
from .._core.data import ALL, Array, Data, Pick, Sparse, in_place
from .._core.grouping import Groups
from .._core.typing import Floats, Ints, RowIndex
from .._data.usable import rows_that_count
from .._kernels import build_of
from .._spec import Spec

_BLOCK_VALUES, _FEW = 2**17, 4096
# From so many targets, finding the gaps of each would take several times as long as the fit.
_MOST_TARGETS_UNASKED = 15

# Takes problems and positions; gives (problems, positions, 1 or targets), with 0 for unused rows.
Logs = Callable[[slice, slice], Floats]
Ranges = tuple[Ints, Ints, Ints]  # as RowLayout.ranges gives them


def sum_log_weights(
    spec: Spec, data: Data, groups: Groups | None, ranges: Callable[[], Ranges], n_obs: Ints | None
) -> Floats:
    """``n_obs``, if known, can tell that no row was dropped. NaN where it is not worth its time."""
    assert data.weights is not None
    order = None if groups is None else groups.order
    n_positions = data.n_rows if order is None else len(order)
    own = None if groups is None or groups.shared else ranges()
    n_rows = n_positions * data.n_problems if own is None else (own[2] - own[1]).sum()
    drop = spec.drop and (n_obs is None or n_obs.sum() != n_rows * data.n_targets)
    if drop and n_obs is not None and data.n_targets > _MOST_TARGETS_UNASKED and not spec.full_cov:
        return np.full(len(n_obs), np.nan)
    logs = partial(_logs, data, order, drop)
    step = (
        _BLOCK_VALUES
        // max(data.n_features + data.n_targets if drop else data.weights.n_columns, 1)
        + 1
    )
    if own is None:
        weights = data.weights
        alike = isinstance(weights, Array) and not any(weights.values.strides[: weights.row_axis])
        count = min(data.n_problems, 1) if alike and not drop else data.n_problems
        sums = np.zeros((data.n_problems, data.n_targets))
        sums += _of_stack(partial(logs, summed=True), count, n_positions, step, spec.threads)
        return sums.ravel()
    sums = np.zeros(
        (len(own[0]) if n_obs is None else len(n_obs) // max(data.n_targets, 1), data.n_targets)
    )
    if data.batch_shape:  # each problem has an order of its own
        for at, start, stop in zip(*own, strict=True):
            sums[at] = logs(slice(at, at + 1), slice(start, stop)).sum(axis=1)
    elif drop or data.weights.n_columns > 1 or (own[1][1:] < own[2][:-1]).any():
        _add_ranges(sums, logs, own, _parallel.slices(n_positions, step), spec.threads)
    else:
        _add_groups(sums, data, order, own, _parallel.slices(n_positions, step), spec.threads)
    return sums.ravel()


def _logs(
    data: Data, order: RowIndex | None, drop: bool, some: slice, part: slice, summed: bool = False
) -> Floats:
    """If they are only to be ``summed`` over the rows, there may be fewer."""
    assert data.weights is not None
    rows: Pick = part if order is None else order[part]
    if summed and not drop and data.weights.n_columns == 1 and data.n_problems * data.n_rows > _FEW:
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
    """(problems, ranges): the sums between `borders` (2, ranges), or else over all rows."""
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
    """Ranges that do not overlap need no logarithm for each row."""
    problems, starts, stops = ranges

    def of_part(part: slice) -> tuple[Ints, Floats]:
        inside = slice(stops.searchsorted(part.start, "right"), starts.searchsorted(part.stop))
        borders = np.array([starts[inside], stops[inside]], np.int64).clip(part.start, part.stop)
        rows = part if order is None else order[part]
        return problems[inside], _summed(data, ALL, rows, borders - part.start)

    for some, found in _parallel.run(of_part, parts, threads):
        sums[some] += found.T


def _of_stack(logs: Logs, count: int, n_rows: int, step: int, threads: int | None) -> Floats:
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
    """Ranges may overlap, so each is a difference of two running sums."""
    problems, starts, stops = ranges

    def of_part(part: slice) -> tuple[Floats, list[tuple[Ints, Floats]]]:
        """Its sum, and its sums up to the starts and to the stops that lie in it."""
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
