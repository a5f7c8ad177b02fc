"""The fast route of predictions, residuals and intervals: one target and dense features.

The ``predict`` kernel of _kernels/results/ computes each value in one pass over X, without
temporary arrays. This module decides whether the kernel can serve a call, and cuts the work into
blocks for threads. prediction.py has the general route.

The kernel takes X as (problems, rows, features). Groups and windows are *paired*: each row meets
one problem of its own. They are passed as many problems of one row each, and for groups ``owners``
gives the entry of the fit that each of those uses.

An *entry* is one target of one problem, so here each problem has one entry.
"""

import itertools
import math
from typing import Any

import numpy as np

from .. import _kernels
from .._core.data import ALL, Sparse, in_place, suits_row_by_row
from .._core.memory import require_memory
from .._core.typing import Floats
from .._parallel import run, slices
from .figures import Figures
from .points import Points

_TASK_VALUES = 2**20  # the values of X in one task for a thread
_COPIED_VALUES = 2**17  # a task that has to convert its block is smaller, to stay in the cache
_FEW_ROWS = 2**14  # up to here, a single fit is evaluated without cutting the rows into tasks


def serves(fit: Figures, points: Points, *, intervals: bool = False) -> bool:
    """Return whether the kernel can evaluate this fit at these points, or give its intervals."""
    estimates, axes, design = fit._estimates, fit._axes, points.design
    return (
        fit._terms.n_features > 0
        and not (
            intervals and fit._terms.n_features > _kernels.build_of("results").most_with_margins
        )
        and suits_row_by_row(design)
        and fit._terms.degree == 1
        and not (axes.targets or axes.candidates or estimates.effects or isinstance(design, Sparse))
        and points.absent is None
        # Many problems on one design make a matrix product, for which BLAS is quicker.
        and (intervals or points.stacked or math.prod(points.batch_shape) == 1)
        and 0 not in (points.n_rows, len(estimates.status), *points.batch_shape)
        # The kernel reads floats, which would round int64 before the origin is subtracted.
        and (estimates.origin is None or not design.has_long_integers)
        # The kernel cannot test whether a singular fit determines a row.
        and not ((intervals or fit._spec.tests_predictions) and estimates.aliased.any())
    )


def _evaluate_few_rows(fit: Figures, X: Floats, y: Floats | None) -> Floats:
    """Evaluate a single fit in one call. Cutting so little work would take longer than doing it."""
    estimates, out = fit._estimates, np.empty((1, 1, len(X)))
    params, solved = estimates.predicting_params, fit._solved.view(np.uint8)
    y = None if y is None else y[None]
    _kernels.build_of("results").predict(
        X[None], y, None, params, solved, estimates.origin, estimates.target_origin, out[0], None
    )
    return out


def evaluate(
    fit: Figures,
    points: Points,
    y: Floats | None = None,
    intervals: tuple[Floats, Floats, Floats] | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Return the predictions, or with ``y`` the residuals, as an array (1, problems, rows).

    ``intervals`` holds each entry's covariance root, sigma and critical t, and ``weights`` the
    weight of each new observation. With them the result is (2, problems, rows): the lower and upper
    ends.
    """
    estimates, design, n = fit._estimates, points.design, fit._terms.n_features
    X = in_place(design)
    is_few = points.n_rows <= _FEW_ROWS and not (fit._axes.batch or points.batch_shape or intervals)
    if is_few and X is not None:
        return _evaluate_few_rows(fit, X.reshape(-1, n), y)
    paired = fit._axes.layout != "stack"
    problems, rows = (
        (points.n_rows, 1) if paired else (math.prod(points.batch_shape), points.n_rows)
    )
    require_memory(8 * problems * rows * (2 if intervals else 1), "the predictions")
    outputs = np.empty((2 if intervals else 1, problems, rows))
    y, weights = (None if one is None else one.reshape(problems, rows) for one in (y, weights))
    params, solved = estimates.predicting_params, fit._solved.view(np.uint8)
    if X is not None:
        X = X.reshape(-1, rows, n)

    def fill(block: tuple[slice, slice]) -> None:
        some_problems, some_rows = block
        count = some_problems.stop - some_problems.start
        if X is not None:
            x = X[some_problems if len(X) > 1 else ALL, some_rows]
        elif paired:
            x = design.read(ALL, some_problems).swapaxes(0, 1)
        else:
            x = design.read(some_problems if points.stacked else ALL, some_rows)
        if len(x) < count:  # one design for all
            x = np.broadcast_to(x, (count, *x.shape[1:]))
        owners, entries = None, some_problems
        if points.owners is not None:
            owners, entries = points.owners[some_problems], ALL
        elif not fit._axes.batch:  # one fit for all
            owners, entries = np.zeros(count, np.int64), ALL

        def part(array: Any) -> Any:
            return None if array is None else np.ascontiguousarray(array[entries])

        margins = None
        if intervals and weights is not None:
            margins = (*map(part, intervals), weights[block], outputs[1][block])
        _kernels.build_of("results").predict(
            x,
            None if y is None else y[block],
            owners,
            part(params),
            part(solved),
            part(estimates.origin),
            part(estimates.target_origin),
            outputs[0][block],
            margins,
        )

    step = (_COPIED_VALUES if X is None else _TASK_VALUES) // (n + 1)
    # An interval multiplies each row by a triangular root, so its tasks take fewer rows.
    step = step // (1 + n // 8 if intervals else 1) or 1
    blocks = itertools.product(slices(problems, step // rows or 1), slices(rows, step))
    run(fill, list(blocks), fit._spec.threads)
    return outputs
