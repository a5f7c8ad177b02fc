"""Reading X, y and weights: viewing them where they lie, and checking them against each other.

Every fit passes through ``read_data``, and every prediction through ``read_design``. Each argument
is read in two steps. ``_read`` first views it as an ``_Argument``, whatever its container. The
shape of X then gives the axes their meaning:

    X        (*batch, rows, features), or (rows,) for one feature
    y        (*batch, rows, *targets)
    weights  the shape of y, or any shape that broadcasts to (*batch, rows)

The *batch* axes number the problems of a stack, and are empty for a single problem. The results are
the *operands* of ``_core/data.py``, which keep the caller's types and strides.

``what`` is the argument to blame in a message. ``unit`` is the option ``time_unit``, without which
dates and durations are refused.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import quoted, shortened
from .._core.data import EXACT_INTEGERS, Array, Chunk, Data, Dense, Fields, Operand, Sparse, Table
from .._core.memory import require_memory
from .._core.terms import count_terms
from .._core.ticks import Rate
from .._core.typing import AnyArray, Flags
from .._spec import Spec
from .arrays import NotNumbersError, as_array, is_sparse, not_numbers, real_array
from .buffers import numpy_columns, real_chunks, single_block
from .dates import feature_array, feature_chunks, has_time_objects, time_kinds
from .frames import Frame, Series, check_index, read_frame, recognise, resolve
from .labels import NO_LABELS, Labels
from .missing import refuse_negative_weights
from .names import as_code, names_of
from .plain import is_plain, read_plain
from .sparse_frames import as_sparse

# Values of ``NotNumbersError.contents`` for which this module has better advice.
_TIMES = ("dates", "spans of time")
_LEVELS = ("text", "categories")
# The approximate bytes of one polynomial term: its tables, for each degree; and each of its
# cross-products, in double-double.
_TABLE_BYTES, _PRODUCT_BYTES = 200, 16


class NamedFeatures(NamedTuple):
    """An X given as one array of shape (*batch, rows) for each feature, as xarray has it."""

    names: tuple[str, ...]
    arrays: list[AnyArray]


class LabelledColumns(NamedTuple):
    """Columns that have been read as X is, with their labels. They can be passed on as an X."""

    operand: Operand
    shape: tuple[int, ...]  # (*batch, rows, columns)
    names: tuple[str, ...] | None
    library: str | None
    index: Any


@dataclass(slots=True)
class EncodedColumns:
    """An X that a formula has computed from ``frame``. Making it a frame would only cost time."""

    columns: dict[str, Series | AnyArray]
    frame: Frame


@dataclass(slots=True)
class _Argument:
    """One argument's values and labels, before it is known which axis holds the rows."""

    values: AnyArray | Operand
    shape: tuple[int, ...]
    mask: Flags | None = None
    names: tuple[str, ...] | None = None
    library: str | None = None
    index: Any = None
    rate: Rate | None = None  # converts dates or durations to the time unit

    def array(self) -> AnyArray:
        """Return the values as one array. This copies a table, which only a stack needs."""
        if isinstance(self.values, np.ndarray):
            return self.values
        return self.values.read().reshape(self.shape)

    def dense(self, row_axis: int) -> Dense:
        """Return the values as an operand whose rows lie along this axis."""
        if isinstance(self.values, Table) and row_axis == 0:
            return self.values
        return Array(self.array(), row_axis, self.mask)


def read_data(
    X: Any,
    y: Any,
    weights: Any,
    frame: Any,
    spec: Spec,
    *,
    sparse: bool = False,
    stack: bool = True,
) -> tuple[Data, Labels]:
    """Return checked views of X, y and the weights, and the labels that came with them.

    ``frame`` is the caller's ``data=``, in which the other arguments may name columns. ``sparse``
    allows X to be a sparse matrix, and ``stack`` allows batch axes.
    """
    is_simple = weights is None and spec.degree == 1 and spec.time_unit is None
    if is_simple and (plain := read_plain(X, y, None, frame)):
        return plain.data(), plain.labels()

    frame = read_frame(frame)
    X = X if type(X) in (LabelledColumns, EncodedColumns) else resolve(X, frame, "X")
    try:
        features = _read_features(X, spec.time_unit, sparse=sparse)
    except NotNumbersError as error:
        if error.contents not in _LEVELS or not isinstance(X, Frame | Series):
            raise
        formula = _formula_for(X, resolve(y, frame, "y"))
        raise TypeError(
            f"{error.fault}; a formula encodes such columns: flr.fit({shortened(formula)}, "
            "data=df). For a fit of each level, pass the column as groups to fit_groups"
        ) from None
    design, batch, n_rows, n_features = _as_design(features)
    if spec.time_unit and design.exact_below and n_rows:  # exact_below is 0 only for times
        raise ValueError(
            f"X holds no dates or durations, so {spec.describe('time_unit')} would be ignored; "
            "convert the column of times to dates, or leave it out"
        )
    if batch and not stack:
        raise ValueError(
            f"X must have shape (rows, features) here, got {features.shape}; "
            "only fit and gradient_descent take a stack of problems"
        )
    targets = _read(resolve(y, frame, "y"), "y")
    rows = (*batch, n_rows)
    if targets.shape[: len(rows)] != rows:
        raise ValueError(
            f"y has shape {targets.shape}, but X has shape {features.shape}, "
            f"so the shape of y must begin with {rows}: one value for each row"
        )
    index = check_index(features.index, targets.index, "y", "X")
    target_shape = targets.shape[len(rows) :]
    data = Data(design, targets.dense(len(batch)), None, batch, target_shape, n_rows, n_features)
    library = features.library or targets.library or (frame.library if frame else None)
    if weights is not None:
        given = _read(resolve(weights, frame, "weights"), "weights")
        data.weights = _as_weights(given, rows, targets)
        index = check_index(index, given.index, "weights", "X and y")
    labels = NO_LABELS
    if library or index is not None or features.names:
        # In a stack, a frame's columns are the rows of the problems.
        labels = Labels(features.names, None if batch else targets.names, library, index)
    if spec.time_unit and n_rows:
        labels = replace(labels, times=time_kinds(design, n_features))
    if weights is not None:
        refuse_negative_weights(data, labels)
    if spec.degree > 1:
        _require_room_for_terms(data, spec.degree)
    return data, labels


def read_design(
    X: Any, frame: Any, n_features: int, names: tuple[str, ...] | None, time_unit: str | None = None
) -> tuple[Operand, tuple[int, ...], int]:
    """View the X of a prediction, and return it with its batch shape and its number of rows.

    ``n_features`` and ``names`` are those of the fit. A frame's columns are found by those names.
    """
    frame = read_frame(frame)
    X = frame if X is None and frame is not None else resolve(X, frame, "X")
    if isinstance(X, Frame) and names is not None:
        if not X.is_whole and set(X.names("X")) != set(names):
            raise ValueError(
                f"X names the columns {quoted(X.names('X'))}, but the fit has {quoted(names)}"
            )
        X = X.select(names, "the fit", "X" if frame is None else "data")
    features = _read_features(X, time_unit, sparse=True)
    design, batch, n_rows, found = _as_design(features)
    if found != n_features:
        one_row = features.shape == (n_features,)
        raise ValueError(
            f"X has {found} feature{'s' * (found != 1)} (shape {features.shape}), but the fit "
            f"has {n_features}"
            + f"; a single row has shape (1, {n_features})" * one_row
            + (f"; its columns are {quoted(list(names))}" if names else "")
        )
    return design, batch, n_rows


def read_columns(value: Any, frame: Any, what: str, unit: str | None) -> LabelledColumns:
    """View the argument ``what``, which holds further columns of the design."""
    if is_sparse(value):
        raise TypeError(
            f"{what} is a sparse matrix, which instruments do not take; pass {what}.toarray()"
        )
    given = _read_features(resolve(value, read_frame(frame), what), unit, sparse=False, what=what)
    operand, batch, n_rows, count = _as_design(given, what)
    return LabelledColumns(
        operand, (*batch, n_rows, count), given.names, given.library, given.index
    )


def read_alone(
    value: Any, frame: Any, what: str, names: tuple[str, ...] | None = None
) -> tuple[Dense, tuple[int, ...]]:
    """View y or weights without an X, and return its shape too. ``names`` orders a frame."""
    value = resolve(value, read_frame(frame), what)
    if isinstance(value, Frame) and names is not None:
        value = value.select(names, "the fit", what)
    given = _read(value, what)
    return given.dense(0), given.shape


def index_of(value: Any, frame: Any) -> Any:
    """Return the pandas index of an argument, or of ``data=`` if the argument is None."""
    value = (
        resolve(value, read_frame(frame), "X") if value is not None else recognise(frame, "data")
    )
    return value.index if isinstance(value, Frame | Series) else None


def _read_features(X: Any, unit: str | None, *, sparse: bool, what: str = "X") -> _Argument:
    """View X. If it holds times but the fit has no unit, the error recommends ``time_unit``."""
    try:
        if type(X) is NamedFeatures:
            return _read_fields(X, unit)
        if type(X) is EncodedColumns:
            return _read_encoded(X, unit)
        if type(X) is LabelledColumns:
            return _Argument(X.operand, X.shape, None, X.names, X.library, X.index)
        return _read(X, what, unit, sparse=sparse)
    except NotNumbersError as error:
        if unit or error.contents not in _TIMES:
            raise
        raise TypeError(
            f"{error.fault}; fit with time_unit='day', 'year' or another unit to count them in"
        ) from None


def _formula_for(X: Frame | Series, y: Any) -> str:
    """Suggest a formula for an X with text or categories, as a string literal for a message."""

    def term(column: Series) -> str:
        name = as_code(column.name or "x")
        try:
            real_chunks(column, name)
        except NotNumbersError as error:
            return f"C({name})" if error.contents in _LEVELS else name
        return name

    targets = y.columns() if isinstance(y, Frame) else [y] if isinstance(y, Series) else []
    left = " + ".join(as_code(column.name or "y") for column in targets) or "y"
    right = " + ".join(map(term, X.columns() if isinstance(X, Frame) else [X]))
    formula = f"{left} ~ {right}"
    return repr(formula) if set(formula) & set('"\\') else f'"{formula}"'


def _read(value: Any, what: str, unit: str | None = None, *, sparse: bool = False) -> _Argument:
    """View one argument, whatever its container."""
    if is_plain(value):
        return _Argument(value, value.shape)
    if isinstance(value, Frame):
        return _read_frame(value, what, unit, sparse=sparse)
    if isinstance(value, Series):
        return _read_series(value, what, unit)
    if is_sparse(value):
        return _read_sparse(value, what, admitted=sparse)
    if value is None:
        raise TypeError(f"{what} must be an array of real numbers, got None")
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        raise not_numbers(what, "text", f"{quoted(value[0])}: names of columns need data=frame")
    if unit and (times := _read_times(*as_array(value, what), what, unit)):
        return times
    array, mask = real_array(value, what)
    # Converting rows of Python numbers gives all columns one type. If that has rounded long
    # integers to floats, each column is converted again by itself.
    is_cells = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    if what == "X" and is_cells and mask is None and _may_be_rounded(array):
        columns = [[Chunk(*real_array(cells, what))] for cells in np.asarray(value, object).T]
        return _Argument(Table(columns, len(array)), array.shape)
    return _Argument(array, array.shape, mask)


def _read_times(array: AnyArray, mask: Flags | None, what: str, unit: str) -> _Argument | None:
    """View an array of times, or of objects with some columns of times. Otherwise return None."""
    if array.dtype.kind in "mM" or (array.ndim != 2 and has_time_objects(array)):
        chunk = feature_array(array, mask, what, unit)
        return _Argument(chunk.values, array.shape, chunk.mask, rate=chunk.rate)
    if array.ndim != 2 or not any(map(has_time_objects, array.T)):
        return None
    masks = [None] * array.shape[1] if mask is None else mask.T
    columns = [[feature_array(*pair, what, unit)] for pair in zip(array.T, masks, strict=True)]
    return _Argument(Table(columns, len(array)), array.shape)


def _read_fields(X: NamedFeatures, unit: str | None) -> _Argument:
    """View features that are separate arrays, without stacking them into one."""
    *batch, n_rows = X.arrays[0].shape
    arrays = []
    for name, values in zip(*X, strict=True):
        chunk = feature_array(values, None, f"feature {name!r} of X", unit)
        values = chunk.values if chunk.mask is None else chunk.read(slice(None))
        arrays.append(Array(values, len(batch), None, chunk.rate))
    shape = (*batch, n_rows, len(arrays))
    if len(arrays) == 1:
        return _Argument(arrays[0].values[..., None], shape, names=X.names, rate=arrays[0].rate)
    if batch:
        return _Argument(Fields(arrays), shape, names=X.names)
    columns = [[Chunk(array.values, rate=array.rate)] for array in arrays]
    return _Argument(Table(columns, n_rows), shape, names=X.names)


def _read_encoded(X: EncodedColumns, unit: str | None) -> _Argument:
    """View a formula's columns as ``_read_frame`` would view a frame of them."""
    frame, n_rows = X.frame, len(X.frame.native)
    series = [one for one in X.columns.values() if isinstance(one, Series)]
    as_sparse(frame, series, "X", admitted=False)  # it checks that sparse columns fit once dense
    columns = [
        feature_chunks(one, f"column {name!r} of X", unit)
        if isinstance(one, Series)
        else [Chunk(*real_array(one, f"column {name!r} of X"))]
        for name, one in X.columns.items()
    ]
    if not columns:
        return _Argument(np.empty((n_rows, 0)), (n_rows, 0))
    table, names = Table(columns, n_rows), names_of(list(X.columns), "X")
    return _Argument(table, (n_rows, len(names)), None, names, frame.library, frame.index)


def _may_be_rounded(rows: AnyArray) -> bool:
    """Return True for a matrix of floats so large that some may be rounded integers."""
    is_table = rows.ndim == 2 and rows.dtype.kind == "f"
    return is_table and bool((np.abs(rows) >= np.float64(EXACT_INTEGERS)).any())


def _read_frame(frame: Frame, what: str, unit: str | None, *, sparse: bool) -> _Argument:
    """View a frame's columns, by the quickest way that suits how they are stored."""
    names, n_rows = frame.names(what), len(frame.native)
    values: AnyArray | Table | Sparse | None = single_block(frame)
    if values is None and (plain := numpy_columns(frame)):
        values = Table(plain, n_rows)
    if values is None:
        series = frame.columns()
        values = as_sparse(frame, series, what, admitted=sparse and not unit)
    if values is None:
        columns = [feature_chunks(one, f"column {one.name!r} of {what}", unit) for one in series]
        values = Table(columns, n_rows) if columns else np.empty((n_rows, 0))
    return _Argument(values, (n_rows, len(names)), None, names, frame.library, frame.index)


def _read_series(series: Series, what: str, unit: str | None) -> _Argument:
    """View a series as one array, or as a table if it has several chunks or a null bitmap."""
    names = None if series.name is None else (series.name,)
    chunks = feature_chunks(series, f"{what} (column {series.name!r})" if names else what, unit)
    shape = (len(series.native),)
    if len(chunks) == 1 and chunks[0].validity is None:
        values, mask, _, _, rate = chunks[0]
        return _Argument(values, shape, mask, names, series.library, series.index, rate)
    return _Argument(Table([chunks], shape[0]), shape, None, names, series.library, series.index)


def _read_sparse(matrix: Any, what: str, *, admitted: bool) -> _Argument:
    """View a SciPy sparse matrix as CSR, with valid indices and without duplicate entries."""
    if not admitted:
        raise TypeError(
            f"{what} is a sparse matrix, which only the X of fit and gradient_descent may be; "
            f"pass {what}.toarray()"
        )
    if matrix.ndim > 2:
        raise ValueError(f"a sparse X must have shape (rows, features), got {matrix.shape}")
    real_array(np.empty(0, matrix.dtype), what)
    rows = (matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix).tocsr()
    # A new object on the same buffers, since SciPy's checks write to the one they check.
    rows = type(rows)((rows.data, rows.indices, rows.indptr), shape=rows.shape, copy=False)
    rows.check_format()  # the kernels trust its indices
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return _Argument(Sparse(rows), rows.shape)


def _as_design(X: _Argument, what: str = "X") -> tuple[Operand, tuple[int, ...], int, int]:
    """Return X as an operand, with its batch shape and its numbers of rows and features."""
    if not X.shape:
        raise ValueError(f"{what} must have shape (rows,) or (..., rows, features), got a scalar")
    shape = X.shape if len(X.shape) > 1 else (*X.shape, 1)
    batch, n_rows, n_features = shape[:-2], shape[-2], shape[-1]
    if not isinstance(X.values, np.ndarray):
        return X.values, batch, n_rows, n_features
    mask = None if X.mask is None else X.mask.reshape(shape)
    return Array(X.values.reshape(shape), len(batch), mask, X.rate), batch, n_rows, n_features


def _as_weights(weights: _Argument, rows: tuple[int, ...], y: _Argument) -> Dense:
    """Return the weights as an operand. ``rows`` is the shape (*batch, rows)."""
    if weights.names != y.names and set(weights.names or ()) == set(y.names or ()):
        raise ValueError(
            f"weights has the columns of y in another order: "
            f"{quoted(weights.names)} for {quoted(y.names)}"
        )
    if weights.shape in (rows, y.shape):
        return weights.dense(len(rows) - 1)
    try:
        values = np.broadcast_to(weights.array(), rows)
    except ValueError:
        each_target = f", or be that of y, {y.shape}" * (y.shape != rows)
        raise ValueError(
            f"weights has shape {weights.shape}, which must broadcast to {rows}{each_target}"
        ) from None
    mask = None if weights.mask is None else np.broadcast_to(weights.mask, rows)
    return Array(values, len(rows) - 1, mask)


def _require_room_for_terms(data: Data, degree: int) -> None:
    """Refuse a polynomial whose terms would not fit in memory, before any are listed."""
    count = count_terms(data.n_features, degree)
    require_memory(
        count * (_TABLE_BYTES * degree + _PRODUCT_BYTES * min(count, data.n_rows)),
        f"the terms of degree={degree} on {data.n_features} features",
        "lower the degree, or use fewer features",
    )
