"""Conversions between a formula and the columns of pandas, Polars and Arrow frames.

A formula sees three kinds of column: numbers, times and categories. Products of terms need NumPy
arrays, and Python expressions need pandas series. The encoded columns then go back into a frame of
the caller's own library, so that plain columns pass through without a copy.
"""

from typing import Any

import numpy as np

from ..._core.data import Table
from ..._core.typing import AnyArray, Floats
from ..._spec import Spec
from ..arguments import read_data
from ..arrays import holds_only_numbers
from ..buffers import arrow_of, nulls_of, real_chunks
from ..frames import Frame, Series
from ..keys.codes import encode_keys
from ..keys.columns import read_own_order
from ..keys.groups import RowContext
from ..records import Record

# The kind of a column of objects, by what pandas infers. Any other such column is a category.
_OBJECTS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
    **dict.fromkeys(["boolean", "empty"], "numbers"),
    **dict.fromkeys(["date", "datetime", "datetime64", "timedelta", "timedelta64"], "times"),
    "period": "times",
}
_INT64_LIMIT = 2**63


def holds_periods(series: Series) -> bool:
    """True for a pandas column of Periods, whether it has their dtype or holds them as objects."""
    if series.library != "pandas" or series.native.dtype.kind != "O":
        return False
    from pandas.api.types import infer_dtype

    return bool(infer_dtype(series.native) == "period")


def kind_of(series: Series) -> str:
    """Return "numbers", "times" or "categories". Booleans are numbers, and text is a category."""
    if (arrow := arrow_of(series)) is not None:
        from pyarrow import types

        tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
        is_number = types.is_null(arrow.type) or any(test(arrow.type) for test in tests)
        is_time = types.is_temporal(arrow.type)
    elif series.library == "polars":
        dtype = series.native.dtype
        is_number = dtype.is_numeric() or str(dtype) in ("Boolean", "Null")
        is_time = dtype.is_temporal()
    elif series.native.dtype == object:
        from pandas.api.types import infer_dtype

        inferred = infer_dtype(series.native)
        if inferred.startswith("mixed") and holds_only_numbers(series.native.to_numpy()):
            return "numbers"  # such as decimals among floats
        return _OBJECTS.get(inferred, "categories")
    else:
        kind = series.native.dtype.kind
        is_number, is_time = (
            kind in "biufc",
            kind in "mM" or (kind == "O" and holds_periods(series)),
        )
    return "numbers" if is_number else "times" if is_time else "categories"


def numbers_of(series: Series) -> AnyArray:
    """Return a numeric column as one array. It is a view unless it has nulls or several chunks."""
    chunks = real_chunks(series, f"column {series.name!r}")
    if any(nulls is not None and nulls.any() for nulls in map(nulls_of, chunks)):
        values = Table([chunks], len(series.native)).read().ravel()
        return (
            values.astype(chunks[0].values.dtype) if chunks[0].values.dtype.kind == "f" else values
        )
    return chunks[0].values if len(chunks) == 1 else np.concatenate([one.values for one in chunks])


def counted(series: Series, spec: Spec) -> AnyArray:
    """Return a column as numbers, with dates and durations counted in the fit's ``time_unit``."""
    if kind_of(series) != "times":
        return numbers_of(series)
    # ``read_data`` has the rules and the messages for times, and it needs some y.
    no_target = np.broadcast_to(0.0, len(series.native))
    values: Floats = read_data(series, no_target, None, None, spec)[0].X.read().ravel()
    return values


def as_pandas(series: Series, *, floats: bool) -> Any:
    """Return a column as a pandas series with the default index, for an expression to use.

    Integers are widened to int64, since narrow ones would overflow silently. With ``floats``, they
    become float64. Nulls become NaN, except among booleans, which stay booleans.
    """
    import pandas

    kind = kind_of(series)
    if kind == "numbers":
        values = numbers_of(series)
        if values.dtype.kind == "f" and _holds_booleans(series):
            return pandas.Series(values, dtype="boolean")
        if values.dtype.kind in "iu":
            fits = not floats and values.max(initial=0) < _INT64_LIMIT
            values = values.astype(np.int64 if fits else np.float64, copy=False)
        values = values.view()  # read-only, so that the expression cannot change the caller's data
        values.flags.writeable = False
        return pandas.Series(values, copy=False)
    if series.library == "pandas":
        return series.native.reset_index(drop=True)
    if kind == "times":
        options = {"date_as_object": False} if series.library == "pyarrow" else {}
        return series.native.to_pandas(**options)
    # Text and categories of Polars or Arrow become objects. The code -1 picks the final None.
    codes, levels = encode_keys({str(series.name): series}, "column", RowContext())
    objects = pandas.Series(np.append(levels.values.astype(object), np.array(None))[codes])
    if (declared := declared_levels(series)) is None:
        return objects
    order, levels = encode_keys({str(series.name): declared}, "the levels of", RowContext())
    return objects.astype(pandas.CategoricalDtype(levels.values[order], ordered=True))


def _holds_booleans(series: Series) -> bool:
    """Return True for a column of booleans, even if its nulls make NumPy read it as floats."""
    from pandas.api.types import infer_dtype

    if series.library == "pandas":
        return bool(infer_dtype(series.native) == "boolean")
    kind = series.native.type if series.library == "pyarrow" else series.native.dtype
    return str(kind) in ("bool", "Boolean")


def declared_levels(series: Series) -> Series | None:
    """Return the categories that a column's type lists, in their order, or None if it has none."""
    if series.library == "pandas" and series.native.dtype.name == "category":
        return Series(series.native.dtype.categories.to_series(), "pandas", None)
    found = read_own_order(series, f"column {series.name!r}")
    return None if found is None else found[1]


def frame_of_row(record: Record) -> Any:
    """Return one row, such as a dict passed to ``predict``, as a pandas frame."""
    import pandas

    return pandas.DataFrame([record.values], columns=record.labels)


def frame_like(frame: Frame, columns: dict[str, Series | AnyArray]) -> Any:
    """Return the columns as a frame of the same library as ``frame``, without copying them."""
    if not columns:
        return np.empty((len(frame.native), 0))
    natives: dict[str, Any] = {name: getattr(one, "native", one) for name, one in columns.items()}
    if frame.library == "pandas":
        import pandas

        return pandas.DataFrame(natives, index=frame.index, copy=False)
    if frame.library == "polars":
        import polars

        return polars.DataFrame([polars.Series(name, one) for name, one in natives.items()])
    import pyarrow

    return pyarrow.table(natives)
