"""Recognising data frames and series, and finding their columns by name.

``recognise`` wraps an object of pandas, Polars or Arrow in a ``Frame`` or a ``Series``, so that
later code can treat the three libraries alike. ``resolve`` also accepts the names of columns in the
caller's ``data=``. Nothing here reads values: ``buffers.py`` does that. ``names.py`` explains the
difference between a column's label and its name.

Throughout, ``what`` is the argument to blame in a message, such as "X" or "groups".
"""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.caching import cached_property
from .._core.checks import quoted, shortened
from .arrays import refuse_dask, refuse_expression
from .names import Name, find_names, lacking, name_of, names_of, repeated, require_names

_NEVER_FRAMES = (np.ndarray, np.generic, list, tuple, range, str, int, float, type(None))
# A list may hold a value for each row, so only its first items are searched for Polars expressions.
_FIRST_ITEMS = 32
_streamed_tables: dict[int, Any] = {}  # by the id of the Arrow stream that each was read from


@dataclass(slots=True)
class Series:
    """One column: a pandas or Polars series, or an Arrow chunked array, held as ``native``."""

    native: Any
    library: str  # "pandas", "polars" or "pyarrow"
    name: str | None
    index: Any = None  # the pandas index of its rows, which other arguments must share


class Frame:
    """A selection of columns from a pandas or Polars frame, or from an Arrow table.

    ``native`` is always the whole frame, and ``picked`` lists the positions of the selected
    columns, so that a selection copies nothing. ``index`` is the pandas index, or None.
    """

    def __init__(self, native: Any, library: str, index: Any = None) -> None:
        self.native = native
        self.library = library
        self.index = index
        self.picked: Sequence[int] = range(native.shape[1])

    @cached_property
    def labels(self) -> list[Any]:
        """The labels of all columns, picked or not. They are cached, since pandas is slow here."""
        labels = self.native.column_names if self.library == "pyarrow" else self.native.columns
        return list(labels.tolist() if self.library == "pandas" else labels)

    @property
    def is_whole(self) -> bool:
        """True if all columns are picked, in their own order."""
        every = range(len(self.labels))
        return self.picked == every or list(self.picked) == list(every)

    def names(self, what: str) -> tuple[str, ...]:
        labels = list(map(self.labels.__getitem__, self.picked))
        # Polars' labels are distinct texts, and an identifier is its own name.
        if self.library == "polars" and self.is_whole and all(map(str.isidentifier, labels)):
            return tuple(labels)
        return names_of(labels, what)

    def columns(self) -> list[Series]:
        return [self._column(at) for at in self.picked]

    def _column(self, at: int) -> Series:
        if self.library == "pandas":
            # pandas finds a column faster by its label than by its position.
            by_label = type(self.labels[at]) is str and self.native.columns.is_unique
            native = self.native[self.labels[at]] if by_label else self.native.iloc[:, at]
        else:
            native = self.native.to_series(at) if self.library == "polars" else self.native[at]
        return Series(native, self.library, name_of(self.labels[at]), self.index)

    def select(self, names: Sequence[str], what: str, owner: str = "data") -> "Frame":
        """Pick columns by the names that a fit keeps. ``owner`` names this frame in a message."""
        frame = self._with_index_levels(names)
        return frame._picking(require_names(frame.labels, names, what, owner))

    def column_named(self, name: str) -> Series | None:
        """Return the column with this name, or None unless there is exactly one."""
        frame = self._with_index_levels([name])
        (places,) = find_names(frame.labels, [name])
        return frame._column(places[0]) if len(places) == 1 else None

    def pick(self, labels: Sequence[Any], what: str) -> "Frame":
        """Pick columns by labels that the caller gave, as the frame's own library finds them."""
        unknown = [label for label in labels if isinstance(label, str) and not self._find(label)]
        frame = self._with_index_levels(unknown) if unknown else self
        picked = []
        for label in labels:
            if not (places := self._find(label) or frame._find(label)):
                raise lacking(self.labels, label, what, "data")
            if len({frame.labels[at] for at in places}) < len(places):
                raise repeated("data", label)
            picked += places
        return frame._picking(picked)

    def has(self, label: Any) -> bool:
        return bool(self._find(label))

    def _picking(self, picked: Sequence[int]) -> "Frame":
        frame = object.__new__(Frame)  # a shallow copy, which shares the cached labels
        frame.__dict__.update(self.__dict__, picked=picked, labels=self.labels)
        return frame

    def _with_index_levels(self, names: Sequence[str]) -> "Frame":
        """Return the frame with any levels of its pandas index that are named here as columns.

        So a level can stand in for a column, as it does in pandas' ``groupby``.
        """
        if self.library != "pandas":
            return self
        levels = [name for name in self.native.index.names if isinstance(name, str)]
        if not (added := [name for name in levels if name in names and name not in self._places]):
            return self
        native = self.native.copy(deep=False)
        native.columns = native.columns.to_flat_index()
        for name in added:
            native[name] = native.index.get_level_values(name)
        return Frame(native, "pandas", self.index)

    @cached_property
    def _places(self) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for at, label in enumerate(self.labels):
            places.setdefault(label, []).append(at)
        return places

    def _find(self, label: Any) -> list[int]:
        """Return a label's positions. The top label of pivoted columns has several."""
        if isinstance(label, Name):  # the caller passed one of a fit's own names
            return find_names(self.labels, [label])[0]
        try:
            if label in self._places or self.library != "pandas":
                return self._places.get(label, [])
        except TypeError:  # it has no hash, so it is no label
            return []
        import pandas

        if not (isinstance(label, tuple) or pandas.api.types.is_scalar(label)):
            return []
        try:
            places = self.native.columns.get_loc(label)
        except (KeyError, TypeError, ValueError, pandas.errors.InvalidIndexError):
            return []
        return list(np.atleast_1d(np.arange(len(self.labels))[places]))


def recognise(value: Any, what: str) -> Any:
    """Wrap a frame or a series, and return any other value as it is.

    An Arrow stream is read into a table. Lazy frames, Dask collections and Polars expressions are
    refused, since they hold no values yet.
    """
    if isinstance(value, (*_NEVER_FRAMES, Frame, Series)):
        return value
    import narwhals.stable.v2 as nw
    from narwhals.stable.v2 import dependencies as known

    value = nw.to_native(value, pass_through=True)
    if known.is_pandas_dataframe(value):
        return Frame(value, "pandas", value.index)
    if known.is_pandas_series(value):
        return Series(value, "pandas", _name_of(value), value.index)
    if known.is_polars_dataframe(value):
        return Frame(value, "polars")
    if known.is_polars_series(value):
        return Series(value, "polars", value.name or None)
    if arrow := known.get_pyarrow():
        if isinstance(value, arrow.Table | arrow.RecordBatch):
            return Frame(arrow.table(value), "pyarrow")
        if isinstance(value, arrow.Array | arrow.ChunkedArray):
            chunked = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else value
            return Series(chunked, "pyarrow", None)
    refuse_dask(value, what)
    refuse_expression(value, what)
    is_polars = type(value).__module__.startswith("polars.")
    if isinstance(nw.from_native(value, pass_through=True), nw.LazyFrame):
        raise TypeError(
            f"{what} is a lazy frame ({type(value).__name__}); "
            + ("collect() it first. " if hasattr(value, "collect") else "pass its arrow(). ")
            + "To fit it without that step, "
            + "select(fastlinreg.polars.fit(X, y)) from it, or " * is_polars
            + "feed its batches to an Accumulator"
        )
    pandas = known.get_pandas()
    if pandas and isinstance(value, pandas.MultiIndex):
        return Frame(value.to_frame(index=False, allow_duplicates=True), "pandas")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return Series(pandas.Series(value, copy=False), "pandas", _name_of(value))
    if hasattr(value, "__arrow_c_stream__") and not hasattr(value, "__array__"):
        return Frame(_table_of_stream(value, what), "pyarrow")
    return value


def _table_of_stream(stream: Any, what: str) -> Any:
    """Read an Arrow stream into a table, which is remembered for as long as the stream exists.

    A stream can be read only once, but a call looks up each of its arguments in ``data``.
    """
    import pyarrow

    if (key := id(stream)) not in _streamed_tables:
        try:
            weakref.finalize(stream, _streamed_tables.pop, key, None)
            _streamed_tables[key] = pyarrow.RecordBatchReader.from_stream(stream).read_all()
        except (TypeError, pyarrow.ArrowInvalid) as error:
            raise TypeError(
                f"{what} is an Arrow stream that cannot be read as a table ({shortened(error)}); "
                "convert it with pyarrow.table(), or with pyarrow.chunked_array() for one column"
            ) from error
    return _streamed_tables[key]


def _name_of(value: Any) -> str | None:
    name = getattr(value, "name", None)
    return None if name is None else name_of(name)


def read_frame(data: Any) -> Frame | None:
    """Return the argument ``data=`` as a ``Frame``, or None if it was not given."""
    if data is None:
        return None
    frame = recognise(data, "data")
    if not isinstance(frame, Frame):
        raise TypeError(f"data must be a pandas, Polars or Arrow frame, got {type(data).__name__}")
    return frame


def resolve(value: Any, frame: Frame | None, what: str) -> Any:
    """Return what an argument stands for, given the frame of ``data=``.

    One label stands for that column, and a list of labels for a frame of those columns. Any other
    value goes through ``recognise``.
    """
    if frame is None:
        if isinstance(value, str):
            raise TypeError(f"{what} is the text {quoted(value)}; a column's name needs data=frame")
        return recognise(value, what)
    for item in value[:_FIRST_ITEMS] if isinstance(value, list | tuple) else [value]:
        refuse_expression(item, what)
    if isinstance(value, str) or (may_be_label(value) and frame.has(value)):
        found = frame.pick([value], what)
        return found.columns()[0] if len(found.picked) == 1 else found
    if _are_labels(value, frame, what):
        return frame.pick(list(value), what)
    return recognise(value, what)


def may_be_label(value: Any) -> bool:
    """Return True for a single value, such as a label or a key, and False for a column."""
    if isinstance(value, tuple):
        return all(map(may_be_label, value))
    return isinstance(value, str | bytes) or not (value is None or hasattr(value, "__len__"))


def _are_labels(values: Any, frame: Frame, what: str) -> bool:
    """Return True if a sequence lists columns, and False if it holds a value for each row."""
    if isinstance(values, np.ndarray):
        return (
            values.dtype.kind in "OU"
            and values.ndim == 1
            and len(values) > 0
            and _has_each_once(values, frame)
        )
    pandas = sys.modules.get("pandas")
    if not (isinstance(values, list | tuple) or (pandas and isinstance(values, pandas.Index))):
        return False
    if all(map(frame.has, values)):
        return len(values) != len(frame.native) or _has_each_once(values, frame)
    if what in ("groups", "time") and len(values) == len(frame.native):
        return False  # keys and times may be text, with one for each row
    # Other arguments hold numbers. So text is meant as a label, and ``pick`` will name a wrong one.
    return all(isinstance(value, str) or frame.has(value) for value in values)


def _has_each_once(values: Any, frame: Frame) -> bool:
    return all(map(frame.has, values)) and len(set(values)) == len(values)


def check_index(index: Any, other: Any, what: str, others: str) -> Any:
    """Return the index that two arguments share, or raise if their pandas indexes differ.

    Rows are paired by position, which would be wrong for pandas objects in different orders. Either
    index may be None. ``what`` names the owner of ``other``, and ``others`` the owners of
    ``index``.
    """
    if index is None or other is None:
        return other if index is None else index
    if index is not other and not index.equals(other):
        raise ValueError(
            f"the pandas index of {what} differs from that of {others}, so their rows may not "
            f"belong together; align them with reindex(), or pass {what}.to_numpy() to pair "
            "rows by position"
        )
    return index
