"""Recognising data frames and series, and finding their columns by name."""

import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

_NEVER_FRAMES = (np.ndarray, np.generic, list, tuple, range, str, int, float, type(None))
_LABEL_TYPES = (int, float, tuple, np.generic, date)  # besides text, which is always meant as one


@dataclass(slots=True)
class Series:
    """A pandas or Polars series, or an Arrow chunked array."""

    native: Any
    library: str
    name: str | None
    index: Any = None  # the pandas index of its rows, which other arguments must share


class Frame:
    """Some columns of a pandas or Polars frame, or of an Arrow table."""

    def __init__(
        self, native: Any, library: str, index: Any = None, picked: Sequence[int] | None = None
    ) -> None:
        self.native = native
        self.library = library
        self.index = index
        self.labels = list(native.column_names if library == "pyarrow" else native.columns)
        self.picked = range(len(self.labels)) if picked is None else picked

    @property
    def is_whole(self) -> bool:
        return list(self.picked) == list(range(len(self.labels)))

    def names(self, what: str) -> tuple[str, ...]:
        names = tuple(str(self.labels[at]) for at in self.picked)
        if len(set(names)) < len(names):
            raise _repeated(what, Counter(names).most_common(1)[0][0])
        return names

    def columns(self) -> list[Series]:
        return [self._column(at) for at in self.picked]

    def _column(self, at: int) -> Series:
        if self.library == "pandas":
            native = self.native.iloc[:, at]
        else:
            native = self.native.to_series(at) if self.library == "polars" else self.native[at]
        return Series(native, self.library, str(self.labels[at]), self.index)

    def select(self, wanted: Sequence[Any], what: str, owner: str = "data") -> "Frame":
        """The columns with these labels. Labels are compared as text, as a Fit keeps them.

        A level of a pandas index stands in for a column of its name, as in ``groupby``.
        """
        homes: dict[str, list[int]] = {}
        for at, label in enumerate(self.labels):
            homes.setdefault(str(label), []).append(at)
        if self.library == "pandas" and self.native.columns.nlevels == 1:
            levels = [name for name in self.native.index.names if isinstance(name, str)]
            if added := [name for name in levels if name not in homes and name in map(str, wanted)]:
                native = self.native.copy(deep=False)
                for name in added:
                    native[name] = native.index.get_level_values(name)
                return Frame(native, "pandas", self.index).select(wanted, what, owner)
        for name in map(str, wanted):
            if name not in homes:
                close = get_close_matches(name, homes, n=1)
                listed = ", ".join(map(repr, list(homes)[:12])) + ", ..." * (len(homes) > 12)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {listed or 'none'}"
                raise ValueError(f"{what} needs the column {name!r}, which {owner} lacks; {hint}")
            if len(homes[name]) > 1:
                raise _repeated(owner, name)
        picked = [homes[str(name)][0] for name in wanted]
        return Frame(self.native, self.library, self.index, picked)

    @cached_property
    def _label_set(self) -> set[Any]:
        return set(self.labels)

    def has(self, label: Any) -> bool:
        parts = label if isinstance(label, tuple) else [label]
        return all(isinstance(part, Hashable) for part in parts) and label in self._label_set


def _repeated(what: str, name: str) -> ValueError:
    return ValueError(f"{what} has more than one column named {name!r}; drop or rename the others")


def recognise(value: Any, what: str) -> Any:
    """A ``Frame`` or a ``Series`` if the value is one, else the value."""
    if isinstance(value, (*_NEVER_FRAMES, Frame, Series)):
        return value
    import narwhals as nw
    from narwhals import dependencies as known

    if isinstance(value, nw.DataFrame | nw.LazyFrame | nw.Series):
        value = value.to_native()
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
    if hasattr(value, "__dask_graph__"):
        raise TypeError(f"{what} is a Dask collection; use fastlinreg.dask, or compute() it first")
    if isinstance(nw.from_native(value, pass_through=True), nw.LazyFrame):
        raise TypeError(
            f"{what} is a lazy frame ({type(value).__name__}); collect() it first, "
            "or feed its batches to an Accumulator"
        )
    pandas = known.get_pandas()
    if pandas and isinstance(value, pandas.MultiIndex):
        return Frame(value.to_frame(index=False, allow_duplicates=True), "pandas")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return Series(pandas.Series(value, copy=False), "pandas", _name_of(value))
    return value


def _name_of(value: Any) -> str | None:
    name = getattr(value, "name", None)
    return None if name is None else str(name)


def read_frame(data: Any) -> Frame | None:
    """The argument ``data=``."""
    if data is None:
        return None
    frame = recognise(data, "data")
    if not isinstance(frame, Frame):
        raise TypeError(f"data must be a pandas, Polars or Arrow frame, got {type(data).__name__}")
    return frame


def resolve(value: Any, frame: Frame | None, what: str) -> Any:
    """As ``recognise``, with a column's name standing for a series and a list for a frame."""
    if frame is None:
        if isinstance(value, str):
            raise TypeError(f"{what} is the text {value!r}; a column's name needs data=frame")
    elif isinstance(value, str) or (isinstance(value, _LABEL_TYPES) and frame.has(value)):
        return frame.select([value], what).columns()[0]
    elif _are_labels(value, frame, what):
        return frame.select(list(value), what)
    return recognise(value, what)


def _are_labels(values: Any, frame: Frame, what: str) -> bool:
    """Whether this lists columns, as opposed to holding a value for each row."""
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
    may_be_text = what in ("groups", "time") and len(values) == len(frame.native)
    return not may_be_text and all(isinstance(value, str) for value in values)


def _has_each_once(values: Any, frame: Frame) -> bool:
    return all(map(frame.has, values)) and len(set(values)) == len(values)


def check_index(index: Any, other: Any, what: str, others: str) -> Any:
    """Refuse to pair the rows of pandas objects by position if their labels differ."""
    if index is None or other is None:
        return other if index is None else index
    if index is not other and not index.equals(other):
        raise ValueError(
            f"the pandas index of {what} differs from that of {others}, so their rows may not "
            f"belong together; align them with reindex(), or pass {what}.to_numpy() to pair "
            "rows by position"
        )
    return index
