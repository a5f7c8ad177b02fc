"""Reading the new rows of ``predict``, ``residuals`` and ``predict_interval`` into ``Points``.

X may be an array, a sparse matrix, a frame, column names in ``data``, or a *record*: one row given
as a dict, series or named tuple. Frames and records are matched to the fit by column name. If the
fit came from a formula, the formula's ``Encoder`` turns them into features first.

The fit's layout then decides which problem each row meets:

- in a stack, every problem meets every row, or the rows of its own design;
- in a fit by group, a row meets the group that has its key;
- in a rolling fit, row i meets window i.

observed.py reads the y and the weights that go with the rows, and new_keys.py the absorbed keys.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import quoted, read_choice, shortened
from .._core.data import Array, is_long_integer
from .._core.typing import Ints
from .._data.arguments import index_of, read_design
from .._data.dates import refuse_other_kinds
from .._data.frames import Frame, Series, check_index, may_be_label, read_frame, recognise
from .._data.keys.groups import split_keys
from .._data.keys.objects import object_array
from .._data.names import name_of
from .._data.plain import is_plain, plain_columns, table_of
from .._data.records import Record, as_record
from .figures import Figures
from .new_keys import UNKNOWN_REMEDY, absorbed_columns, groups_in, read_levels
from .points import Points

if TYPE_CHECKING:
    from .._data.formula.encoding import Encoder


def _plain_points(fit: Figures, X: Any) -> Points | None:
    """Read an array, a small frame or a dict of floats for a single fit, by a short way.

    This makes a prediction from a small frame about six times as fast. Return None for any other
    input, which then goes the general way.
    """
    if not fit._takes_plain_rows:
        return None
    names = fit._labels.features
    if type(X) is dict and names and all(type(X.get(name)) is float for name in names):
        X = np.array([[X[name] for name in names]])
    if is_plain(X) and X.shape[1:] == (fit._terms.n_features,):
        return Points(Array(X, 0), len(X))
    if not (names and (columns := plain_columns(X, names))):
        return None
    if any(is_long_integer(column.dtype) for column in columns):  # float64 would round them
        return Points(table_of(columns), len(X))
    return Points(Array(np.array(columns, np.float64).T, 0), len(X))


def read_points(
    fit: Figures,
    X: Any,
    groups: Any,
    absorb: Any,
    unknown: str,
    data: Any,
    *,
    only_rows: bool = False,
) -> Points:
    """Check the arguments of ``Fit.predict`` against the fit, and return its rows.

    ``only_rows`` promises that no y or weights will be looked up in X, or aligned with its index.
    """
    is_simple = only_rows and groups is absorb is data is None and unknown == "raise"
    if is_simple and (plain := _plain_points(fit, X)):
        return plain
    read_choice(unknown, "unknown", ("raise", "nan"))
    formula, targets, encoder = fit._labels.formula, fit._labels.targets or (), None
    names = (fit._labels.features or ()) if formula is None else formula.inputs or targets
    record = as_record(X, names, targets) if data is None else None
    frame = None if record or (data is None and type(X) is np.ndarray) else _frame_of(X, data)
    if record:
        groups = _key_of_record(fit, record, groups)
    elif groups is None:
        groups = groups_in(frame, fit._axes.keys)
    if formula is not None and (encoder := encoder_of(fit, record or X, frame, unknown)):
        # X becomes the encoded features. Keys and times must then be looked up in the frame.
        has_names = _names_columns(groups, fit) or fit._axes.layout == "rolling"
        X, data = encoder.features(), frame if has_names else data
    elif record:
        X = record.take(names, "X")[None]
    points = _read_rows(fit, X, groups, unknown, data)
    _check_times(fit, points, are_counted=bool(encoder and encoder.has_counted_all_times))
    if record:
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


def _check_times(fit: Figures, points: Points, *, are_counted: bool) -> None:
    """Refuse numbers where dates or durations were fitted, and the reverse.

    Most fits know the kind of each feature. Fits of pieces, of xarray data and of a formula's
    transforms know only that some feature was a time. ``are_counted`` says that a formula has
    already converted the times of these rows to numbers.
    """
    if fit._labels.times:
        refuse_other_kinds(points.design, fit._labels.times, fit._labels.features)
    elif fit._spec.time_unit and points.n_rows and points.design.exact_below and not are_counted:
        raise TypeError(
            "some feature was fitted as dates or durations, "
            f"with {fit._spec.describe('time_unit')}, but X holds only numbers"
        )


def _frame_of(X: Any, data: Any) -> Frame | None:
    """Return the frame in which to look up columns by name: ``data``, or else X, or None."""
    found = recognise(X, "X") if data is None else read_frame(data)
    return found if isinstance(found, Frame) else None


def encoder_of(fit: Figures, X: Any, frame: Frame | None, unknown: str) -> "Encoder | None":
    """Return the ``Encoder`` of the fit's formula for the rows of X, or of ``frame`` without X.

    Return None for an array, which is accepted only if the formula leaves its columns as they are.
    """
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


def _key_of_record(fit: Figures, record: Record, groups: Any) -> Any:
    """Return ``groups`` for a record, as keys for one row.

    The caller may have named fields of the record, given the key itself, or left ``groups`` out.
    """
    if fit._axes.keys is None or (groups is None and not record.has(fit._axes.keys.names)):
        return groups
    groups = list(fit._axes.keys.names) if groups is None else groups
    names = as_names(groups) or _key_labels(groups, fit)
    if names and record.has(names):
        names = fit._axes.keys.names if set(names) == set(fit._axes.keys.names) else names
        return tuple(record.take([name], "X") for name in names)
    return object_array([groups]) if may_be_label(groups) else groups


def as_names(value: Any) -> tuple[str, ...]:
    """Return a string or a list of strings as a tuple. Anything else gives an empty tuple."""
    items = value if isinstance(value, list) else [value]
    return tuple(items) if all(isinstance(item, str) for item in items) else ()


def _read_rows(fit: Figures, X: Any, groups: Any, unknown: str, data: Any) -> Points:
    """Read the features of X, and pair its rows with problems as the fit's layout requires."""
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
        return Points(
            design, n_rows, stacked=bool(batch), batch_shape=batch or fit._axes.batch, index=index
        )
    if batch:
        raise ValueError(
            f"X must have shape (rows, features) for groups and windows, got a stack of {batch}"
        )
    if fit._axes.layout == "groups":
        # The keys may be columns of X itself.
        has_keys = data is None and _names_columns(groups, fit) and _frame_of(X, None) is not None
        frame = X if has_keys else data
        owners = _groups_of_rows(fit, groups, frame, index, n_rows, unknown)
        return Points(design, n_rows, index=index, owners=owners)
    if (n_rows,) != fit._axes.batch:
        raise ValueError(
            f"a rolling fit applies row i's fit to row i, so X needs {fit._axes.batch[0]:,} "
            f"rows, got {n_rows:,}; for new rows, use the last window: fit.last().predict(X)"
        )
    index = check_index(fit._axes.index, index, "X", "the rolling fit")
    refuse_reordered(fit, X, "X")
    refuse_reordered(fit, data, "data")
    return Points(design, n_rows, index=index)


def refuse_reordered(fit: Figures, value: Any, what: str) -> None:
    """For a rolling fit, refuse a frame whose keys or times differ from the fitted rows'."""
    timeline = fit._axes.timeline
    if timeline is not None and isinstance(frame := recognise(value, what), Frame):
        timeline.refuse_reordered(frame, what)


def _names_columns(groups: Any, fit: Figures) -> bool:
    """Return True if ``groups`` names the columns that hold the keys, instead of holding keys."""
    if _key_labels(groups, fit):
        return True
    if isinstance(groups, list) and fit._axes.keys is not None:
        return all(isinstance(item, str) and item in fit._axes.keys.names for item in groups)
    return isinstance(groups, str)


def _key_labels(groups: Any, fit: Figures) -> tuple[str, ...]:
    """Return the names of the fit's key columns if ``groups`` lists their labels, or else ().

    A pandas label need not be a string, so a label can look like a key.
    """
    known = () if fit._axes.keys is None else fit._axes.keys.names
    labels = groups if isinstance(groups, list) and len(groups) == len(known) > 1 else [groups]
    if not all(map(may_be_label, labels)):
        return ()
    return known if set(map(name_of, labels)) == set(known) else ()


def _groups_of_rows(
    fit: Figures, groups: Any, frame: Any, index: Any, n_rows: int, unknown: str
) -> Ints:
    """Return each row's position among the fit's groups. An unknown key gives -1, or an error."""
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
        key = ", ".join(_describe_key(column, int(rows[0])) for column in columns)
        raise ValueError(
            f"no group has the key {key}, in row {rows[0]} of groups ({len(rows):,} of {n_rows:,} "
            f"rows have an unknown or missing key); {UNKNOWN_REMEDY}"
        )
    return owners


def _describe_key(column: Any, row: int) -> str:
    """Return the value of a key column in one row, for a message."""
    values = column.native if isinstance(column, Series) else column
    item = getattr(values, "iloc", values)[row]
    return quoted(str(item)) if isinstance(item, str) else shortened(item)
