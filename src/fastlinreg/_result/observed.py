"""The values that go with new rows: the y of ``residuals``, and the weights of an interval.

new_data.py has already read the rows into ``Points``. Each value here is checked against the shape
and the pandas index of those rows. A y that is left out is looked up in the rows' frame, under the
name that was fitted.
"""

import math
from typing import Any

import numpy as np

from .._core.checks import read_choice
from .._core.data import ALL, Array, Dense, in_place, remainder_in, remainder_of
from .._core.typing import Floats
from .._data.arguments import index_of, read_alone
from .._data.frames import Frame, check_index
from .._data.records import as_record
from .._parallel import slices
from . import one_target
from .figures import Figures
from .naming import target_names
from .new_data import as_names, encoder_of, refuse_reordered
from .points import Points
from .prediction import output_shape, predict_in_parts

# The values of a frame's y that are converted at a time: few enough to stay in the cache.
_BLOCK_VALUES = 2**17


def residuals(fit: Figures, points: Points, y: Any, data: Any) -> Floats:
    """Return y less the predictions at these points. ``Fit.residuals`` describes y and data."""
    observed, shape = _read_y(fit, points, y, data), output_shape(fit, points)
    if one_target.serves(fit, points) and (y := in_place(observed)) is not None:
        y = y if y.shape == shape else np.broadcast_to(y, shape)
        return one_target.evaluate(fit, points, y).reshape(shape)
    return _subtract(observed, *predict_in_parts(fit, points))


def _read_y(fit: Figures, points: Points, y: Any, data: Any) -> Dense:
    """Read y, which is shaped like the predictions, or is one y for all problems of a stack."""
    y = _y_by_name(fit, points) if y is None else _as_one_row(fit, points, y, "y")
    refuse_reordered(fit, y, "y")
    values, shape = read_alone(y, data, "y", target_names(fit))
    one_problem = (points.n_rows, *fit._axes.targets)
    expected = (*points.batch_shape, *one_problem)
    if shape != expected and (points.stacked or shape != one_problem):
        raise ValueError(f"y must have shape {expected}, as X and the fit do, got {shape}")
    # If y has the batch axes, the rows of a frame are problems, and its index is not that of X.
    if not (points.batch_shape and shape == expected):
        check_index(points.index, index_of(y, data), "y", "X")
    return values


def _subtract(y: Dense, fitted: Floats, rest: Floats | None) -> Floats:
    """Overwrite ``fitted`` with (y - fitted) - rest, and return it.

    ``fitted`` and ``rest`` are the two parts from ``predict_in_parts``. An int64 y can have more
    digits than a float holds. The *remainder* that its conversion loses is added back.
    """
    with np.errstate(all="ignore"):
        if isinstance(y, Array):
            np.subtract(y.values, fitted, out=fitted)
            if rest is not None and y.has_long_integers:
                fitted += remainder_of(y.values)
            if y.mask is not None:
                np.copyto(fitted, np.nan, where=y.mask)
        elif fitted.size:
            table = fitted.reshape(-1, y.n_rows, y.n_columns)
            for rows in slices(y.n_rows, _BLOCK_VALUES // y.n_columns or 1):
                block = y.read(ALL, rows)
                np.subtract(block, table[:, rows], out=table[:, rows])
                if (remainder := remainder_in(y, block, ALL, rows)) is not None:
                    table[:, rows] += remainder
        if rest is not None:
            fitted -= rest
    return fitted


def read_new_weights(fit: Figures, points: Points, kind: str, weights: Any, data: Any) -> Any:
    """Return the precision weights of new observations, in a shape that broadcasts to the output.

    An interval for the mean is that for an observation without noise, so its weight is infinite.
    """
    if read_choice(kind, "kind", ("observation", "mean")) == "mean":
        if weights is not None:
            raise ValueError("weights are those of new observations; kind='mean' takes none")
        return math.inf
    if weights is None:
        return 1.0
    weights = _as_one_row(fit, points, weights, "weights")
    given, shape = read_alone(weights, data, "weights", target_names(fit))
    if isinstance(given, Array):
        values = np.array(given.values, np.float64)
        if given.mask is not None:
            values[given.mask] = np.nan
    else:
        values = given.read()[0].reshape(shape)
    if (values < 0).any():
        raise ValueError(f"weights must not be negative, got {np.nanmin(values):g}")
    check_index(points.index, index_of(weights, data), "weights", "X")
    rows = (*points.batch_shape, points.n_rows)
    if shape == (*rows, *fit._axes.targets):
        return values
    try:
        return np.broadcast_to(values, rows).reshape(rows + (1,) * len(fit._axes.targets))
    except ValueError:
        raise ValueError(
            f"weights has shape {shape}, which must broadcast to {rows} or be that of y"
        ) from None


def _y_by_name(fit: Figures, points: Points) -> Any:
    """Find y in the rows' frame or record, under the names that were fitted."""
    names, source = fit._labels.targets, points.source
    if names and source is None and points.record:
        return _as_one_row(fit, points, list(names), "y")
    if not names or source is None:
        cause = "X and data hold no frame" if names else "the fitted y had no name"
        raise ValueError(f"this needs y, since {cause}")
    formula = fit._labels.formula
    if formula is not None and not formula.targets:  # y was an argument of its own
        source = source if isinstance(source, Frame) else source.frame
    elif isinstance(source, Frame) and formula is not None:
        source = encoder_of(fit, source, None, "raise")
    if not isinstance(source, Frame) and not isinstance(source := source.targets(), Frame):
        return source
    picked = source.select(names, "y")
    return picked if fit._axes.targets else picked.columns()[0]


def _as_one_row(fit: Figures, points: Points, value: Any, what: str) -> Any:
    """Give y or weights an axis of rows, if X was a record. Otherwise return the value unchanged.

    The value may name fields of the record, be a record itself, or hold a number for each target.
    """
    if not points.record:
        return value
    targets = fit._labels.targets or ()
    if names := as_names(value):
        values = points.record.take(targets if set(names) == set(targets) else names, "X")
    elif record := as_record(value, targets, fit._labels.features or ()):
        values = record.take(targets, what)
    elif np.shape(value) == fit._axes.targets:
        values = np.asanyarray(value)
    else:
        return value
    has_right_size = values.size == math.prod(fit._axes.targets)
    return values.reshape(1, *fit._axes.targets) if has_right_size else values
