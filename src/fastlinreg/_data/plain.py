"""The quick reading of small frames whose columns are plain: numbers without nulls, named by text.

The general reading takes ten times as long as such a fit. Whatever is unusual gives None here, and
is left to it.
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

MOST_ROWS, _MOST_COLUMNS = 10_000, 256
_POLARS_NUMBERS = {f"{kind}{bits}" for kind in ("Int", "UInt", "Float") for bits in (8, 16, 32, 64)}


class Library(NamedTuple):
    """How to get at a frame's labels, its column at a place, and the values of a series."""

    name: str
    labels: Callable[[Any], tuple[Any, ...]]
    column: Callable[[Any, int], Any]
    values: Callable[[Any], Any]


_last_labels: tuple[Any, tuple[Any, ...]] = None, ()


def _pandas_labels(frame: Any) -> tuple[Any, ...]:
    """Listing Arrow's text takes as long as a fit. But it never changes, and frames share it."""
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
    """A series, which is the only public way to a column, takes longer than a small fit."""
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
    """A subclass, which may behave otherwise, has another."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def frame_library(value: Any) -> Library | None:
    return _FRAMES.get(_public_name(value.__class__))


def series_library(value: Any) -> Library | None:
    return _SERIES.get(_public_name(value.__class__))


def is_plain(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in REAL_KINDS


@lru_cache(maxsize=64)
def _places(labels: tuple[Any, ...], names: tuple[Any, ...]) -> tuple[int, ...] | None:
    places = {label: at for at, label in enumerate(labels) if type(label) is str}
    is_clear = len(places) == len(labels) and 0 < len(set(names)) == len(names) <= _MOST_COLUMNS
    if is_clear and all(isinstance(name, str) and name in places for name in names):
        return tuple(places[name] for name in names)
    return None


def plain_columns(frame: Any, names: Sequence[str]) -> list[AnyArray] | None:
    library = frame_library(frame)
    if library is None or not 0 < len(frame) <= MOST_ROWS:
        return None
    try:
        places = _places(library.labels(frame), tuple(names))
    except TypeError:  # a label has no hash
        return None
    columns = [library.column(frame, at) for at in places or ()]
    return columns if places and all(map(is_plain, columns)) else None


def table_of(columns: list[AnyArray]) -> Table:
    return Table([[Chunk(column)] for column in columns], len(columns[0]))


class Plain(NamedTuple):
    """One problem with one target."""

    features: list[AnyArray]
    y: AnyArray
    weights: AnyArray | None
    names: tuple[Any, ...]  # the library's, the target's or None, and the features'
    index: Any

    def data(self) -> Data:
        X = table_of(self.features)
        weights = None if self.weights is None else Array(self.weights, 0)
        return Data(X, Array(self.y, 0), weights, (), (), X.n_rows, len(self.features))

    def labels(self) -> Labels:
        return Labels(*_names_for(*self.names), self.names[0], self.index)


@lru_cache(maxsize=64)
def _names_for(_: str, target: str | None, *features: str) -> tuple[Any, Any]:
    return names_of(features, "X"), None if target is None else names_of([target], "y")


def read_plain(X: Any, y: Any, weights: Any, data: Any) -> Plain | None:
    """X is a frame, a series, or names in ``data``. The others are series, arrays or names."""
    first = X if data is None else data
    if (library := frame_library(first)) is not None:
        names = library.labels(first) if data is None else [X] if type(X) is str else X
        is_named = data is None or (type(names) is list and all(type(n) is str for n in names))
        features = plain_columns(first, names) if is_named else None
    elif data is None and (library := series_library(X)) and 0 < len(X) <= MOST_ROWS:
        names, features = [X.name], [library.values(X)]
        features = features if type(X.name) is str and X.name and is_plain(features[0]) else None
    else:
        return None
    if features is None:
        return None
    index, found = first.index if library is PANDAS else None, []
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
