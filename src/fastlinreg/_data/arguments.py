"""X, y and weights: viewed where they lie, and checked against each other."""

from dataclasses import dataclass, replace
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from .._core.data import EXACT_INTEGERS, Array, Chunk, Data, Dense, Fields, Operand, Sparse, Table
from .._core.memory import require_memory
from .._core.terms import count_terms
from .._core.ticks import Rate
from .._core.typing import AnyArray, Flags
from .._spec import Spec
from .arrays import REAL_KINDS, NotNumbersError, as_array, is_sparse, not_numbers, real_array
from .buffers import numpy_columns, real_chunks, single_block
from .dates import feature_array, feature_chunks, has_time_objects, time_kinds
from .frames import Frame, Series, check_index, read_frame, recognise, resolve
from .labels import NO_LABELS, Labels
from .missing import refuse_negative_weights
from .plain import is_plain, read_plain
from .sparse_frames import as_sparse

_TIMES = ("dates", "spans of time")
_LEVELS = ("text", "categories")


class NamedFeatures(NamedTuple):
    """An X of which each feature is an array (*batch, rows) of its own. There is at least one."""

    names: tuple[str, ...]
    arrays: list[AnyArray]


@dataclass(slots=True)
class _Argument:
    """One argument's numbers, before its axes have a meaning."""

    values: AnyArray | Table | Fields | Sparse
    shape: tuple[int, ...]
    mask: Flags | None = None
    names: tuple[str, ...] | None = None
    library: str | None = None
    index: Any = None
    rate: Rate | None = None

    def array(self) -> AnyArray:
        """The values as one array. A table is copied: only a stack's y or weights need that."""
        if isinstance(self.values, np.ndarray):
            return self.values
        return self.values.read().reshape(self.shape)

    def dense(self, row_axis: int) -> Dense:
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
    """View the arguments. ``frame`` is the caller's ``data=``.

    ``sparse`` admits a SciPy sparse X, and ``stack`` admits batch axes.
    """
    if (
        type(X) is type(y) is np.ndarray
        and weights is frame is None
        and X.ndim == 2
        and y.ndim == 1
        and len(X) == len(y)
        and X.dtype.kind in REAL_KINDS
        and y.dtype.kind in REAL_KINDS
        and spec.degree == 1
        and spec.time_unit is None
    ):  # one plain problem, where every microsecond shows
        return Data(Array(X, 0), Array(y, 0), None, (), (), len(y), X.shape[1]), NO_LABELS
    is_simple = weights is None and spec.degree == 1 and spec.time_unit is None
    if is_simple and (plain := read_plain(X, y, None, frame)):
        return plain.data(), plain.labels()

    frame = read_frame(frame)
    X = resolve(X, frame, "X")
    try:
        features = _read_features(X, sparse, spec.time_unit)
    except NotNumbersError as error:
        if error.contents not in _LEVELS or not isinstance(X, Frame | Series):
            raise
        formula = _formula_for(X, resolve(y, frame, "y"))
        raise TypeError(
            f"{error.fault}; a formula encodes such columns: flr.fit({formula}, data=df). "
            "For a fit of each level, pass the column as groups to fit_groups"
        ) from None
    design, batch, n_rows, n_features = _as_design(features)
    if spec.time_unit and design.exact_below and n_rows:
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
    """View X alone, as a fit with these features needs it: (X, batch shape, rows)."""
    frame = read_frame(frame)
    X = frame if X is None and frame is not None else resolve(X, frame, "X")
    if isinstance(X, Frame) and names is not None:
        if not X.is_whole and set(X.names("X")) != set(names):
            raise ValueError(f"X names the columns {X.names('X')}, but the fit has {names}")
        X = X.select(names, "the fit", "X" if frame is None else "data")
    features = _read_features(X, True, time_unit)
    design, batch, n_rows, found = _as_design(features)
    if found != n_features:
        one_row = features.shape == (n_features,)
        raise ValueError(
            f"X has {found} feature{'s' * (found != 1)} (shape {features.shape}), but the fit "
            f"has {n_features}" + f"; a single row has shape (1, {n_features})" * one_row
        )
    return design, batch, n_rows


def read_alone(
    value: Any, frame: Any, what: str, names: tuple[str, ...] | None = None
) -> tuple[Dense, tuple[int, ...]]:
    """View y or weights alone, with its shape. A frame's columns are matched to ``names``."""
    value = resolve(value, read_frame(frame), what)
    if isinstance(value, Frame) and names is not None:
        value = value.select(names, "the fit", what)
    given = _read(value, what)
    return given.dense(0), given.shape


def index_of(value: Any, frame: Any) -> Any:
    """The pandas index that an argument brings, or None."""
    value = (
        resolve(value, read_frame(frame), "X") if value is not None else recognise(frame, "data")
    )
    return value.index if isinstance(value, Frame | Series) else None


def _read_features(X: Any, sparse: bool, unit: str | None) -> _Argument:
    try:
        return _read_fields(X, unit) if type(X) is NamedFeatures else _read(X, "X", sparse, unit)
    except NotNumbersError as error:
        if unit or error.contents not in _TIMES:
            raise
        raise TypeError(
            f"{error.fault}; fit with time_unit='day', 'year' or another unit to count them in"
        ) from None


def _formula_for(X: Frame | Series, y: Any) -> str:
    """A formula of these columns, in quotes, with C() round those that hold levels."""

    def quoted(name: str) -> str:
        return name if name.isidentifier() and not iskeyword(name) else f"`{name}`"

    def term(column: Series) -> str:
        name = quoted(column.name or "x")
        try:
            real_chunks(column, name)
        except NotNumbersError as error:
            return f"C({name})" if error.contents in _LEVELS else name
        return name

    targets = y.columns() if isinstance(y, Frame) else [y] if isinstance(y, Series) else []
    left = " + ".join(quoted(column.name or "y") for column in targets) or "y"
    right = " + ".join(map(term, X.columns() if isinstance(X, Frame) else [X]))
    formula = f"{left} ~ {right}"
    return repr(formula) if set(formula) & set('"\\') else f'"{formula}"'


def _read(value: Any, what: str, sparse: bool = False, unit: str | None = None) -> _Argument:
    if is_plain(value):
        return _Argument(value, value.shape)
    if isinstance(value, Frame):
        return _read_frame(value, what, sparse, unit)
    if isinstance(value, Series):
        return _read_series(value, what, unit)
    if is_sparse(value):
        return _read_sparse(value, what, sparse)
    if value is None:
        raise TypeError(f"{what} must be an array of real numbers, got None")
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        raise not_numbers(what, "text", f"{value[0]!r}: names of columns need data=frame")
    if unit and (times := _read_times(*as_array(value, what), what, unit)):
        return times
    array, mask = real_array(value, what)
    is_cells = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    if what == "X" and is_cells and mask is None and _may_be_rounded(array):
        columns = [[Chunk(*real_array(cells, what))] for cells in np.asarray(value, object).T]
        return _Argument(Table(columns, len(array)), array.shape)
    return _Argument(array, array.shape, mask)


def _read_times(array: AnyArray, mask: Flags | None, what: str, unit: str) -> _Argument | None:
    """An array that holds times: throughout, or as objects in some of its columns."""
    if array.dtype.kind in "mM" or (array.ndim != 2 and has_time_objects(array)):
        chunk = feature_array(array, mask, what, unit)
        return _Argument(chunk.values, array.shape, chunk.mask, rate=chunk.rate)
    if array.ndim != 2 or not any(map(has_time_objects, array.T)):
        return None
    masks = [None] * array.shape[1] if mask is None else mask.T
    columns = [[feature_array(*pair, what, unit)] for pair in zip(array.T, masks, strict=True)]
    return _Argument(Table(columns, len(array)), array.shape)


def _read_fields(X: NamedFeatures, unit: str | None) -> _Argument:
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


def _may_be_rounded(rows: AnyArray) -> bool:
    """Floats in one column would cost a column of long integers beside it their last digits."""
    is_table = rows.ndim == 2 and rows.dtype.kind == "f"
    return is_table and bool((np.abs(rows) >= np.float64(EXACT_INTEGERS)).any())


def _read_frame(frame: Frame, what: str, sparse: bool, unit: str | None) -> _Argument:
    names, n_rows = frame.names(what), len(frame.native)
    values: AnyArray | Table | Sparse | None = single_block(frame)
    if values is None and (plain := numpy_columns(frame)):
        values = Table(plain, n_rows)
    if values is None:
        series = frame.columns()
        values = as_sparse(frame, series, what, sparse and not unit)
    if values is None:
        columns = [feature_chunks(one, f"column {one.name!r} of {what}", unit) for one in series]
        values = Table(columns, n_rows) if columns else np.empty((n_rows, 0))
    return _Argument(values, (n_rows, len(names)), None, names, frame.library, frame.index)


def _read_series(series: Series, what: str, unit: str | None) -> _Argument:
    names = None if series.name is None else (series.name,)
    chunks = feature_chunks(series, f"{what} (column {series.name!r})" if names else what, unit)
    shape = (len(series.native),)
    if len(chunks) == 1 and chunks[0].validity is None:
        values, mask, _, _, rate = chunks[0]
        return _Argument(values, shape, mask, names, series.library, series.index, rate)
    return _Argument(Table([chunks], shape[0]), shape, None, names, series.library, series.index)


def _read_sparse(matrix: Any, what: str, admitted: bool) -> _Argument:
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


def _as_design(X: _Argument) -> tuple[Operand, tuple[int, ...], int, int]:
    """X with its batch shape and its numbers of rows and features."""
    if not X.shape:
        raise ValueError("X must have shape (rows,) or (..., rows, features), got a scalar")
    shape = X.shape if len(X.shape) > 1 else (*X.shape, 1)
    batch, n_rows, n_features = shape[:-2], shape[-2], shape[-1]
    if not isinstance(X.values, np.ndarray):
        return X.values, batch, n_rows, n_features
    mask = None if X.mask is None else X.mask.reshape(shape)
    return Array(X.values.reshape(shape), len(batch), mask, X.rate), batch, n_rows, n_features


def _as_weights(weights: _Argument, rows: tuple[int, ...], y: _Argument) -> Dense:
    if weights.names != y.names and set(weights.names or ()) == set(y.names or ()):
        raise ValueError(
            f"weights has the columns of y in another order: {weights.names} for {y.names}"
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
    count = count_terms(data.n_features, degree)
    # Each term has its tables, which grow with the degree, and a row of cross-products.
    require_memory(
        count * (200 * degree + 16 * min(count, data.n_rows)),
        f"the terms of degree={degree} on {data.n_features} features",
        "lower the degree, or use fewer features",
    )
