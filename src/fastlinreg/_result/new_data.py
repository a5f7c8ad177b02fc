"""The arguments of ``predict`` and its kin, checked against the fit."""

import math
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import quoted, read_choice, shortened
from .._core.data import ALL, Array, Dense, in_place, is_long_integer, remainder_in, remainder_of
from .._core.typing import Floats, Ints
from .._data.arguments import index_of, read_alone, read_design
from .._data.dates import refuse_other_kinds
from .._data.frames import Frame, Series, check_index, may_be_label, read_frame, recognise
from .._data.keys.groups import split_keys
from .._data.keys.objects import object_array
from .._data.names import name_of
from .._data.plain import is_plain, plain_columns, table_of
from .._data.records import Record, as_record
from .._parallel import slices
from . import one_target
from .figures import Figures
from .naming import target_names
from .new_keys import UNKNOWN_REMEDY, absorbed_columns, groups_in, read_levels
from .points import Points
from .prediction import output_shape, predict_in_parts

if TYPE_CHECKING:
    from .._data.formula.encoding import Encoder

_BLOCK_VALUES = 2**17


class _OneRow(Points):
    """A row that came as a record, in which y, weights and groups may name values too."""

    record: Record


def plain_points(fit: Figures, X: Any) -> Points | None:
    """A quick ``read_points`` for a single fit: of an array, a small frame or a dict of floats."""
    if not fit._takes_plain_rows:
        return None
    names, design = fit._labels.features, None
    if type(X) is dict and names and all(type(X.get(name)) is float for name in names):
        X = np.array([[X[name] for name in names]])
    if is_plain(X) and X.shape[1:] == (fit._terms.n_features,):
        design = Array(X, 0)
    elif names and (columns := plain_columns(X, names)):
        if any(is_long_integer(column.dtype) for column in columns):
            return Points(table_of(columns), False, (), len(X), None, None)
        design = Array(np.array(columns, np.float64).T, 0)
    return None if design is None else Points(design, False, (), len(X), None, None)


def read_points(
    fit: Figures, X: Any, groups: Any, absorb: Any, unknown: str, data: Any, only_rows: bool = False
) -> Points:
    """With ``only_rows``, nothing else will be looked up in X or aligned with it."""
    is_simple = only_rows and groups is absorb is data is None and unknown == "raise"
    if is_simple and (plain := plain_points(fit, X)):
        return plain
    read_choice(unknown, "unknown", ("raise", "nan"))
    formula, targets, encoder = fit._labels.formula, fit._labels.targets or (), None
    names = (fit._labels.features or ()) if formula is None else formula.inputs or targets
    record = as_record(X, names, targets) if data is None else None
    frame = None if record or (data is None and type(X) is np.ndarray) else _frame_of(X, data)
    if record:
        groups = _key_of(fit, record, groups)
    elif groups is None:
        groups = groups_in(frame, fit._axes.keys)
    if formula is not None and (encoder := _encoder(fit, record or X, frame, unknown)):
        # X no longer holds the frame's other columns.
        has_names = _are_names(groups, fit) or fit._axes.layout == "rolling"
        X, data = encoder.features(), frame if has_names else data
    elif record:
        X = record.take(names, "X")[None]
    points = _read_rows(fit, X, groups, unknown, data)
    _check_times(fit, points, bool(encoder and encoder.has_counted_all_times))
    if record:
        points = _OneRow(*(getattr(points, field.name) for field in fields(points)))
        points.record, points.index = record, None
    points.source = encoder or frame
    if encoder:
        points.absent = encoder.unmarked()
    if encoder and formula.keys and absorb is None:
        columns = [column for key in encoder.absorbed() for column in key.values()]
        points.levels = read_levels(fit, points, columns, unknown)
    elif fit._labels.absorbed or absorb is not None:
        columns = absorbed_columns(fit, absorb, record or frame)
        points.levels = read_levels(fit, points, columns, unknown)
    return points


def _check_times(fit: Figures, points: Points, are_counted: bool) -> None:
    """Pieces, Datasets and a formula's transforms do not tell which features were times."""
    if fit._labels.times:
        refuse_other_kinds(points.design, fit._labels.times, fit._labels.features)
    elif fit._spec.time_unit and points.n_rows and points.design.exact_below and not are_counted:
        raise TypeError(
            "some feature was fitted as dates or durations, "
            f"with {fit._spec.describe('time_unit')}, but X holds only numbers"
        )


def _frame_of(X: Any, data: Any) -> Frame | None:
    """Where to look for columns under the names that were fitted."""
    found = recognise(X, "X") if data is None else read_frame(data)
    return found if isinstance(found, Frame) else None


def _encoder(fit: Figures, X: Any, frame: Frame | None, unknown: str) -> "Encoder | None":
    """Of a formula's fit. None if X is no frame, and needs no encoding."""
    from .._data.formula.columns import frame_of_row
    from .._data.formula.encoding import Encoder

    formula = fit._labels.formula
    X = frame if X is None else recognise(frame_of_row(X) if isinstance(X, Record) else X, "X")
    if isinstance(X, Frame):
        remedy = UNKNOWN_REMEDY if unknown == "raise" else None
        return Encoder(formula, X, fit._spec.changed(missing="drop"), remedy)
    if not formula.is_plain:
        raise TypeError(
            f"the formula {quoted(formula.text)} encodes its own features, so pass a frame with "
            f"the columns {quoted(list(dict.fromkeys(formula.inputs)))}, or one row as a dict"
        )
    return None


def _targets_in(fit: Figures, points: Points) -> Any:
    """y under the names that were fitted."""
    names, source = fit._labels.targets, points.source
    if names and source is None and isinstance(points, _OneRow):
        return _of_row(fit, points, list(names), "y")
    if not names or source is None:
        cause = "X and data hold no frame" if names else "the fitted y had no name"
        raise ValueError(f"this needs y, since {cause}")
    if isinstance(source, Frame) and fit._labels.formula is not None:
        source = _encoder(fit, source, None, "raise")
    if not isinstance(source, Frame) and not isinstance(source := source.targets(), Frame):
        return source
    picked = source.select(names, "y")
    return picked if fit._axes.targets else picked.columns()[0]


def _key_of(fit: Figures, record: Record, groups: Any) -> Any:
    """``groups`` for one row, for which it may be the key itself."""
    if fit._axes.keys is None or (groups is None and not record.has(fit._axes.keys.names)):
        return groups
    groups = list(fit._axes.keys.names) if groups is None else groups
    names = _as_names(groups) or _key_labels(groups, fit)
    if names and record.has(names):
        names = fit._axes.keys.names if set(names) == set(fit._axes.keys.names) else names
        return tuple(record.take([name], "X") for name in names)
    return object_array([groups]) if may_be_label(groups) else groups


def _as_names(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(items) if all(isinstance(item, str) for item in items) else ()


def _of_row(fit: Figures, points: Points, value: Any, what: str) -> Any:
    """y or weights with an axis of rows, where they go with a record."""
    if not isinstance(points, _OneRow):
        return value
    targets = fit._labels.targets or ()
    if names := _as_names(value):
        values = points.record.take(targets if set(names) == set(targets) else names, "X")
    elif record := as_record(value, targets, fit._labels.features or ()):
        values = record.take(targets, what)
    elif np.shape(value) == fit._axes.targets:
        values = np.asanyarray(value)
    else:
        return value
    fits = values.size == math.prod(fit._axes.targets)
    return values.reshape(1, *fit._axes.targets) if fits else values


def _read_rows(fit: Figures, X: Any, groups: Any, unknown: str, data: Any) -> Points:
    design, batch, n_rows = read_design(
        X, data, fit._terms.n_features, fit._labels.features, fit._spec.time_unit
    )
    index = None if type(X) is np.ndarray else index_of(X, data)
    if groups is not None and fit._axes.layout == "rolling":
        raise ValueError(
            "a rolling fit applies row i's fit to row i, so leave groups= out; for new rows, use "
            "each group's last window: fit.last().predict(X, groups=...)"
        )
    if groups is not None and fit._axes.layout != "groups":
        raise ValueError("groups= is for fits by group, and this one has no keys; leave it out")
    if fit._axes.layout == "stack":
        if batch and fit._axes.batch not in (batch, ()):
            raise ValueError(
                f"X is a stack of {batch} designs, but the fit is one of {fit._axes.batch} "
                "problems; pass one design for each, or one of shape (rows, features) for all"
            )
        return Points(design, bool(batch), batch or fit._axes.batch, n_rows, None, index)
    if batch:
        raise ValueError(
            f"X must have shape (rows, features) for groups and windows, got a stack of {batch}"
        )
    if fit._axes.layout == "groups":
        # The keys may be columns of X itself.
        frame = (
            X
            if data is None and _are_names(groups, fit) and isinstance(recognise(X, "X"), Frame)
            else data
        )
        owners = _locate(fit, groups, frame, index, n_rows, unknown)
        return Points(design, False, (), n_rows, owners, index)
    if (n_rows,) != fit._axes.batch:
        raise ValueError(
            f"a rolling fit applies row i's fit to row i, so X needs {fit._axes.batch[0]:,} "
            f"rows, got {n_rows:,}; for new rows, use the last window: fit.last().predict(X)"
        )
    index = check_index(fit._axes.index, index, "X", "the rolling fit")
    _refuse_reordered(fit, X, "X")
    _refuse_reordered(fit, data, "data")
    return Points(design, False, (), n_rows, None, index)


def _refuse_reordered(fit: Figures, value: Any, what: str) -> None:
    timeline = fit._axes.timeline
    if timeline is not None and isinstance(frame := recognise(value, what), Frame):
        timeline.refuse_reordered(frame, what)


def _are_names(groups: Any, fit: Figures) -> bool:
    """Whether this is a column's name or lists the fit's key columns, rather than holds keys."""
    if _key_labels(groups, fit):
        return True
    if isinstance(groups, list) and fit._axes.keys is not None:
        return all(isinstance(item, str) and item in fit._axes.keys.names for item in groups)
    return isinstance(groups, str)


def _key_labels(groups: Any, fit: Figures) -> tuple[str, ...]:
    """The names of the fit's key columns, if this gives their labels, of whatever type."""
    known = () if fit._axes.keys is None else fit._axes.keys.names
    labels = groups if isinstance(groups, list) and len(groups) == len(known) > 1 else [groups]
    if not all(map(may_be_label, labels)):
        return ()
    return known if set(map(name_of, labels)) == set(known) else ()


def _locate(fit: Figures, groups: Any, frame: Any, index: Any, n_rows: int, unknown: str) -> Ints:
    if groups is None or fit._axes.keys is None:
        raise ValueError(
            "a fit by group needs groups=, the key of each row of X; "
            "for one group, use fit.get(key).predict(X)"
        )
    owners = fit._axes.keys.locate(groups, frame, index)
    if len(owners) != n_rows:
        raise ValueError(f"groups has {len(owners):,} keys, but X has {n_rows:,} rows")
    if unknown == "raise" and n_rows and owners.min() < 0:
        rows = np.flatnonzero(owners < 0)
        columns = split_keys(groups, read_frame(frame))
        key = ", ".join(_item(column, int(rows[0])) for column in columns)
        raise ValueError(
            f"no group has the key {key}, in row {rows[0]} of groups ({len(rows):,} of {n_rows:,} "
            f"rows have an unknown or missing key); {UNKNOWN_REMEDY}"
        )
    return owners


def _item(column: Any, row: int) -> str:
    values = column.native if isinstance(column, Series) else column
    item = getattr(values, "iloc", values)[row]
    return quoted(str(item)) if isinstance(item, str) else shortened(item)


class Observed:
    """The y of ``residuals``: shaped like the predictions, or one for all of a stack."""

    values: Dense
    shape: tuple[int, ...]

    def __init__(self, fit: Figures, points: Points, y: Any, data: Any) -> None:
        if is_plain(y) and y.shape == (points.n_rows,) == output_shape(fit, points):
            self.values, self.shape = Array(y, 0), y.shape  # as below, but sooner
            return
        y = _targets_in(fit, points) if y is None else _of_row(fit, points, y, "y")
        _refuse_reordered(fit, y, "y")
        self.values, self.shape = read_alone(y, data, "y", target_names(fit))
        one_problem = (points.n_rows, *fit._axes.targets)
        expected = (*points.batch_shape, *one_problem)
        if self.shape != expected and (points.stacked or self.shape != one_problem):
            raise ValueError(f"y must have shape {expected}, as X and the fit do, got {self.shape}")
        if not (points.batch_shape and self.shape == expected):  # else a frame's rows are problems
            check_index(points.index, index_of(y, data), "y", "X")

    def residuals(self, fit: Figures, points: Points) -> Floats:
        shape = output_shape(fit, points)
        if one_target.serves(fit, points) and (y := in_place(self.values)) is not None:
            y = y if y.shape == shape else np.broadcast_to(y, shape)
            return one_target.evaluate(fit, points, y).reshape(shape)
        return self._minus(*predict_in_parts(fit, points))

    def _minus(self, fitted: Floats, rest: Floats | None) -> Floats:
        """Overwrite ``fitted`` with (y - fitted) - rest; see ``predict_in_parts``."""
        y = self.values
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
                    if (low := remainder_in(y, block, ALL, rows)) is not None:
                        table[:, rows] += low
            if rest is not None:
                fitted -= rest
        return fitted


def read_new_weights(fit: Figures, points: Points, kind: str, weights: Any, data: Any) -> Any:
    """The weights of the observations that an interval is for, to broadcast to the output."""
    if read_choice(kind, "kind", ("observation", "mean")) == "mean":
        if weights is not None:
            raise ValueError("weights are those of new observations; kind='mean' takes none")
        return math.inf
    if weights is None:
        return 1.0
    weights = _of_row(fit, points, weights, "weights")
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
