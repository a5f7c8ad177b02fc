"""Dates, durations and pandas Periods among the features.

With ``time_unit``, such a column is counted in that unit, dates from 1970. The column is not
converted here, since float64 would round nanoseconds. It stays an array of NumPy's integer times,
and its ``Chunk`` carries a ``Rate`` that the kernels apply as they read it. ``arguments.py`` calls
these functions for each array or column of X.
"""

import datetime as dt
from collections.abc import Sequence

import numpy as np

from .._core.data import Array, Chunk, Fields, Operand, Table
from .._core.time_units import rate_of, tick_of
from .._core.typing import AnyArray, Flags
from .arrays import null_types, real_array
from .buffers import arrow_of, real_chunks
from .frames import Series
from .keys.columns import KeyColumn, read_key_column, with_pandas_periods
from .keys.objects import are_periods, starts_of_periods

_TIMES = (dt.date, dt.timedelta, np.datetime64, np.timedelta64)


def feature_array(values: AnyArray, mask: Flags | None, what: str, unit: str | None) -> Chunk:
    """Read an array of any shape as features. It may hold times if ``unit`` is given."""
    if unit and values.dtype.kind in "mM":
        return _counted(Chunk(values, mask), what, unit)
    given = values if mask is None else np.ma.array(values, mask=mask)
    if unit and has_time_objects(values):
        (chunk,) = _from_keys(read_key_column(given.ravel(), what, 1), what, unit)
        return chunk._replace(values=chunk.values.reshape(values.shape))
    return Chunk(*real_array(given, what))


def feature_chunks(series: Series, what: str, unit: str | None) -> list[Chunk]:
    """Read a frame's column as a feature. It may hold times if ``unit`` is given."""
    series = with_pandas_periods(series)
    if unit and holds_times(series):
        return _from_keys(read_key_column(series, what, 1), what, unit)
    return real_chunks(series, what)


def time_kinds(X: Operand, n_features: int) -> str:
    """A letter for each feature: "M" for dates, "m" for durations, and "f" for numbers."""
    if isinstance(X, Table):
        kinds = [chunks[0].values.dtype.kind for chunks in X.columns]
    elif isinstance(X, Fields):
        kinds = [array.values.dtype.kind for array in X.arrays]
    else:
        kinds = [X.values.dtype.kind if isinstance(X, Array) else "f"] * n_features
    return "".join(kind if kind in "mM" else "f" for kind in kinds)


def refuse_other_kinds(X: Operand, fitted: str, names: Sequence[str] | None) -> None:
    """Raise TypeError unless X has the ``time_kinds`` that were ``fitted``.

    A number or a duration in place of a date would silently be counted from 1970. A column of
    nothing but missing values passes for any kind.
    """
    words = {"M": "dates", "m": "durations", "f": "numbers"}
    for at, (was, found) in enumerate(zip(fitted, time_kinds(X, len(fitted)), strict=True)):
        if was != found and not (
            isinstance(X, Array | Table | Fields)
            and np.isnan(X.read(columns=slice(at, at + 1))).all()
        ):
            raise TypeError(
                f"feature {names[at] if names else at!r} was fitted as {words[was]}, "
                f"but X holds {words[found]} there"
            )


def has_time_objects(values: AnyArray) -> bool:
    """Whether an array of objects holds dates, durations or Periods, and otherwise only nulls."""
    if values.dtype.kind != "O":
        return False
    kinds = set(map(type, values.flat)) - null_types() - {float}
    return (
        bool(kinds)
        and all(issubclass(kind, _TIMES) or kind.__name__ == "Period" for kind in kinds)
        and not any(type(item) is float and item == item for item in values.flat)
    )


def holds_times(series: Series) -> bool:
    """Whether a column holds dates, durations or pandas Periods."""
    if (column := arrow_of(series)) is not None:
        names = ("date", "timestamp", "duration", "extension<pandas.period")
        return str(column.type).startswith(names)
    dtype = series.native.dtype
    if series.library == "polars":
        return str(dtype).startswith(("Date", "Duration"))
    if dtype == np.object_:
        return has_time_objects(series.native.to_numpy())
    return dtype.kind in "mM" or dtype.name.startswith("period")


def numpy_times(column: KeyColumn) -> list[Chunk]:
    """A column of dates, durations or Periods as chunks of NumPy's times, with NaT for nulls."""
    if (levels := column.levels) is None:
        return column.chunks
    levels = starts_of_periods(levels) if are_periods(levels) else levels
    with_null = np.append(levels, np.array("NaT", levels.dtype))  # for the code -1
    return [Chunk(with_null[column.arrays[0]])]


def _from_keys(column: KeyColumn, what: str, unit: str) -> list[Chunk]:
    return [_counted(chunk, what, unit) for chunk in numpy_times(column)]


def _counted(chunk: Chunk, what: str, unit: str) -> Chunk:
    """Give a chunk of NumPy's times its rate. Months and years, whose lengths vary, become days."""
    values = chunk.values
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
        values = values.astype("M8[D]")
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return chunk._replace(values=values, rate=rate_of(tick_of(values.dtype, what), unit))
