"""A fast reader for small frames whose columns are *plain*: numbers without nulls, named by text.

The general reader, ``arguments.read_data``, takes about ten times as long as the fit of such a
frame. This one recognises the library by the name of a class, and takes NumPy views of the columns
directly. It never raises. For anything unusual it returns None, and the general reader takes over,
with its checks and messages.

Small fits (``_api/small.py``), predictions and the scikit-learn estimators use it.
"""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._core.data import Array, Chunk, Data, Table
from .._core.typing import AnyArray
from .arrays import REAL_KINDS
from .labels import Labels
from .names import names_of

# Beyond these sizes the fit itself takes most of the time, and the general reader costs little.
_MOST_ROWS, _MOST_COLUMNS = 10_000, 256
_POLARS_NUMBERS = {f"{kind}{bits}" for kind in ("Int", "UInt", "Float") for bits in (8, 16, 32, 64)}


class Library(NamedTuple):
    """How to read one library's frames.

    ``labels`` lists a frame's labels. ``column`` gives the values of a frame's column at a
    position, and ``values`` those of a series. For a column that is not plain, both give something
    that fails ``is_plain``.
    """

    name: str
    labels: Callable[[Any], tuple[Any, ...]]
    column: Callable[[Any, int], Any]
    values: Callable[[Any], Any]


# The Arrow array behind the labels of the last pandas frame, and those labels as a tuple.
_last_labels: tuple[Any, tuple[Any, ...]] = None, ()


def _pandas_labels(frame: Any) -> tuple[Any, ...]:
    """List a pandas frame's labels.

    pandas 3 keeps them in an Arrow array, and listing that takes longer than a small fit. The array
    is immutable and shared among frames, so the last result is remembered.
    """
    global _last_labels
    index, last = frame.columns, _last_labels
    if getattr(index.dtype, "storage", None) != "pyarrow":
        return tuple(index.tolist())
    if (texts := index.array.__arrow_array__()) is not last[0]:
        last = _last_labels = texts, tuple(index.tolist())
    return last[1]


def _pandas_values(series: Any) -> Any:
    return series.values if isinstance(series.dtype, np.dtype) else None


def _pandas_column(frame: Any, at: int) -> Any:
    """Return a column's array through a private method of pandas, or None if that is gone.

    The only public way builds a series, which makes a whole small fit six times as slow.
    """
    column_at = getattr(type(frame), "_get_column_array", None)
    return column_at and column_at(frame, at)


def _polars_values(series: Any) -> Any:
    is_plain = type(series.dtype).__name__ in _POLARS_NUMBERS
    return series.to_numpy() if is_plain and not series.null_count() else None


def _arrow_values(column: Any) -> Any:
    types = sys.modules["pyarrow"].types
    is_plain = types.is_floating(column.type) or types.is_integer(column.type)
    return column.to_numpy() if is_plain and not column.null_count else None


PANDAS = Library("pandas", _pandas_labels, _pandas_column, _pandas_values)
_POLARS = Library(
    "polars",
    lambda frame: tuple(frame.columns),
    lambda frame, at: _polars_values(frame.to_series(at)),
    _polars_values,
)
_ARROW = Library(
    "pyarrow",
    lambda table: tuple(table.schema.names),
    lambda table, at: _arrow_values(table.column(at)),
    _arrow_values,
)
_FRAMES = {"pandas.DataFrame": PANDAS, "polars.DataFrame": _POLARS, "pyarrow.Table": _ARROW}
_SERIES = {"pandas.Series": PANDAS, "polars.Series": _POLARS}


@lru_cache(maxsize=64)
def _public_name(kind: Any) -> str:
    """Return a name like "pandas.DataFrame". A subclass has another, and so is not plain."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def frame_library(value: Any) -> Library | None:
    return _FRAMES.get(_public_name(value.__class__))


def series_library(value: Any) -> Library | None:
    return _SERIES.get(_public_name(value.__class__))


def is_plain(values: Any) -> bool:
    """Return True for a NumPy array of real numbers that is no subclass, and so has no mask."""
    return type(values) is np.ndarray and values.dtype.kind in REAL_KINDS


@lru_cache(maxsize=64)
def _places(labels: tuple[Any, ...], names: tuple[Any, ...]) -> tuple[int, ...] | None:
    """Return the position of each name, or None unless all labels and names are distinct text."""
    places = {label: at for at, label in enumerate(labels) if type(label) is str}
    is_clear = len(places) == len(labels) and 0 < len(set(names)) == len(names) <= _MOST_COLUMNS
    if is_clear and all(isinstance(name, str) and name in places for name in names):
        return tuple(places[name] for name in names)
    return None


def plain_columns(frame: Any, names: Sequence[str]) -> list[AnyArray] | None:
    """Return the named columns as arrays, or None unless the frame is small and they are plain."""
    library = frame_library(frame)
    if library is None or not 0 < len(frame) <= _MOST_ROWS:
        return None
    try:
        places = _places(library.labels(frame), tuple(names))
    except TypeError:  # a label has no hash
        return None
    columns = [library.column(frame, at) for at in places or ()]
    return columns if places and all(map(is_plain, columns)) else None


def table_of(columns: list[AnyArray]) -> Table:
    """Return arrays of equal length as the columns of a ``Table``."""
    return Table([[Chunk(column)] for column in columns], len(columns[0]))


class Plain(NamedTuple):
    """The arrays and names of one problem with one target, as ``read_plain`` found them."""

    features: list[AnyArray]
    y: AnyArray
    weights: AnyArray | None
    names: tuple[
        Any, ...
    ]  # the library's name, the target's name or None, then the features' names
    index: Any  # of pandas, or None

    def data(self) -> Data:
        X = table_of(self.features)
        weights = None if self.weights is None else Array(self.weights, 0)
        return Data(X, Array(self.y, 0), weights, (), (), X.n_rows, len(self.features))

    def labels(self) -> Labels:
        return Labels(*_names_for(*self.names[1:]), self.names[0], self.index)


@lru_cache(maxsize=64)
def _names_for(target: str | None, *features: str) -> tuple[Any, Any]:
    return names_of(features, "X"), None if target is None else names_of([target], "y")


def read_plain(X: Any, y: Any, weights: Any, data: Any) -> Plain | None:
    """Return the arguments as arrays, or None if they need the general reader.

    X is a frame, a series, or names of columns in ``data``. Each of y and the weights is a series,
    an array or such a name.
    """
    first = X if data is None else data
    if (library := frame_library(first)) is not None:
        names = library.labels(first) if data is None else [X] if type(X) is str else X
        is_named = data is None or (type(names) is list and all(type(n) is str for n in names))
        features = plain_columns(first, names) if is_named else None
    elif data is None and (library := series_library(X)) and 0 < len(X) <= _MOST_ROWS:
        names, features = [X.name], [library.values(X)]
        features = features if type(X.name) is str and X.name and is_plain(features[0]) else None
    else:
        return None
    if features is None:
        return None
    index = first.index if library is PANDAS else None
    found = []  # the name and the values of y, and then of the weights
    for value in (y,) if weights is None else (y, weights):
        name = None
        if type(value) is str:
            name, (value,) = value, plain_columns(data, (value,)) or (None,)
        elif series_library(value) is library:
            if index is not None and not index.equals(value.index):
                return None
            name, value = value.name, library.values(value)
        if not (is_plain(value) and value.shape == features[0].shape):
            return None
        found.append((name, value))
    target, y = found[0]
    if not (target is None or (type(target) is str and target)):
        return None
    weights = None if weights is None else found[1][1]
    return Plain(features, y, weights, (library.name, target, *names), index)
