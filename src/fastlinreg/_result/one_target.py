"""Predictions of one target from dense features: one pass in a kernel, with no temporaries."""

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

_TASK_VALUES, _FEW_ROWS = 2**20, 2**14
_COPIED_VALUES = 2**17  # a block that has to be converted stays in the cache


def serves(fit: Figures, points: Points, spread: bool = False) -> bool:
    own, axes, design = fit._estimates, fit._axes, points.design
    return (
        fit._terms.n_features > 0
        and not (spread and fit._terms.n_features > _kernels.build_of("results").most_with_margins)
        and suits_row_by_row(design)
        and fit._terms.degree == 1
        and not (axes.targets or axes.candidates or own.effects or isinstance(design, Sparse))
        and points.absent is None
        # One design for many problems is a matrix product.
        and (spread or points.stacked or math.prod(points.batch_shape) == 1)
        and 0 not in (points.n_rows, len(own.status), *points.batch_shape)
        and (own.origin is None or not design.has_long_integers)
        and not ((spread or fit._spec.tests_predictions) and own.aliased.any())
    )


def _of_few_rows(fit: Figures, X: Floats, y: Floats | None) -> Floats:
    """For a single fit, where cutting the work would take most of the time."""
    own, out = fit._estimates, np.empty((1, 1, len(X)))
    params, solved = own.params if own.local is None else own.local, fit._solved.view(np.uint8)
    y = None if y is None else y[None]
    _kernels.build_of("results").predict(
        X[None], y, None, params, solved, own.origin, own.target_origin, out[0], None
    )
    return out


def evaluate(
    fit: Figures,
    points: Points,
    y: Floats | None = None,
    spread: tuple[Floats, Floats, Floats] | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Return (1, problems, rows): the predictions, or y less them; or both ends of intervals.

    Groups and windows apply one problem to each row, so there each row is a problem.
    """
    own, design, n = fit._estimates, points.design, fit._terms.n_features
    X = in_place(design)
    is_few = points.n_rows <= _FEW_ROWS and not (fit._axes.batch or points.batch_shape or spread)
    if is_few and X is not None:
        return _of_few_rows(fit, X.reshape(-1, n), y)
    paired = fit._axes.layout != "stack"
    problems, rows = (
        (points.n_rows, 1) if paired else (math.prod(points.batch_shape), points.n_rows)
    )
    require_memory(8 * problems * rows * (2 if spread else 1), "the predictions")
    outputs = np.empty((2 if spread else 1, problems, rows))
    y, weights = (None if one is None else one.reshape(problems, rows) for one in (y, weights))
    params, solved = own.params if own.local is None else own.local, fit._solved.view(np.uint8)
    if X is not None:
        X = X.reshape(-1, rows, n)

    def fill(block: tuple[slice, slice]) -> None:
        some, stretch = block
        count = some.stop - some.start
        if X is not None:
            x = X[some if len(X) > 1 else ALL, stretch]
        elif paired:
            x = design.read(ALL, some).swapaxes(0, 1)
        else:
            x = design.read(some if points.stacked else ALL, stretch)
        if len(x) < count:  # one design for all
            x = np.broadcast_to(x, (count, *x.shape[1:]))
        owners, entries = None, some
        if points.owners is not None:
            owners, entries = points.owners[some], ALL
        elif not fit._axes.batch:  # one fit for all
            owners, entries = np.zeros(count, np.int64), ALL

        def part(array: Any) -> Any:
            return None if array is None else np.ascontiguousarray(array[entries])

        margins = None
        if spread and weights is not None:
            margins = (*map(part, spread), weights[block], outputs[1][block])
        _kernels.build_of("results").predict(
            x,
            None if y is None else y[block],
            owners,
            part(params),
            part(solved),
            part(own.origin),
            part(own.target_origin),
            outputs[0][block],
            margins,
        )

    step = (_COPIED_VALUES if X is None else _TASK_VALUES) // (n + 1)
    step = step // (1 + n // 8 if spread else 1) or 1
    blocks = itertools.product(slices(problems, step // rows or 1), slices(rows, step))
    run(fill, list(blocks), fit._spec.threads)
    return outputs
