"""The sum of the logarithms of an entry's weights: a likelihood needs it; no summary has it."""

from collections.abc import Callable

import numpy as np

from .. import _parallel
from .._core.data import ALL, Data, Pick, Sparse
from .._core.grouping import Groups
from .._core.typing import Floats, Ints
from .._spec import Spec

_BLOCK_VALUES = 2**16


def sum_log_weights(
    spec: Spec,
    data: Data,
    groups: Groups | None,
    ranges: Callable[[], tuple[Ints, Ints, Ints]],
    n_obs: Ints | None,
) -> Floats:
    """``ranges`` is that of the layout. ``n_obs``, if known, can tell that no row was dropped."""
    weights, n_targets = data.weights, data.n_targets
    assert weights is not None
    order = None if groups is None else groups.order
    n_positions = data.n_rows if order is None else len(order)
    is_stack = groups is None or groups.shared
    # A stack with an order for each problem is read problem by problem.
    stacked = bool(data.batch_shape) and not is_stack
    problems, starts, stops = (np.empty(0, np.int64),) * 3 if is_stack else ranges()
    lengths = n_positions if is_stack else (stops - starts).sum() / max(data.n_problems, 1)
    drop = spec.drop and (n_obs is None or n_obs.sum() != lengths * data.n_problems * n_targets)
    width = data.n_features + n_targets if drop else weights.n_columns

    def logs_of(some: slice, rows: Pick) -> Floats:
        """(problems, rows, 1 or targets), with 0 for a row that is not in use."""
        with np.errstate(all="ignore"):
            logs: Floats = np.log(weights.read(some, rows))
        logs[~np.isfinite(logs)] = 0
        if not drop:
            return logs
        if isinstance(data.X, Sparse):
            logs[0, np.isnan(abs(data.X.matrix[rows]) @ np.ones(data.n_features))] = 0
        else:
            logs[np.isnan(data.X.read(some, rows)).any(axis=2)] = 0
        return np.where(np.isnan(data.y.read(some, rows)), 0.0, logs)

    def rows_at(part: slice) -> Pick:
        return part if order is None else order[part]

    step = _BLOCK_VALUES // max(width, 1) + 1
    parts = _parallel.slices(n_positions, step)
    if is_stack:
        sums = np.zeros((data.n_problems, n_targets))
        sets = _parallel.slices(data.n_problems, step // max(n_positions, 1) + 1)
        blocks = [(some, part) for some in sets for part in parts]
        for wave in _parallel.slices(len(blocks), 64):
            found = _parallel.run(
                lambda block: np.einsum("prt->pt", logs_of(block[0], rows_at(block[1]))),
                blocks[wave],
                spec.threads,
            )
            for (some, _), part_sums in zip(blocks[wave], found, strict=True):
                sums[some] += part_sums
        return sums.ravel()
    sums = np.zeros((len(n_obs) // n_targets if n_obs is not None else len(problems), n_targets))
    if stacked:
        for at, start, stop in zip(problems, starts, stops, strict=True):
            sums[at] = logs_of(slice(at, at + 1), rows_at(slice(start, stop))).sum(axis=1)
        return sums.ravel()

    def running_sums(part: slice) -> list[tuple[Ints, Floats]]:
        """The sum of the part, and its sums up to the starts and the stops that lie in it."""
        running = logs_of(ALL, rows_at(part))[0].cumsum(axis=0)
        found = [(problems[:0], running[-1].copy())]
        for ends in (starts, stops):
            inside = slice(*ends.searchsorted([part.start + 1, part.stop + 1]))
            found.append((problems[inside], running[ends[inside] - part.start - 1]))
        return found

    before: Floats | float = 0.0
    for (_, total), (begun, lower), (ended, upper) in _parallel.run(
        running_sums, parts, spec.threads
    ):
        sums[begun] -= before + lower
        sums[ended] += before + upper
        before = before + total
    return sums.ravel()
