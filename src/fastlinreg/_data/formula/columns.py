"""A frame's columns as a formula sees them, and the encoded ones as a frame of the same library."""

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

_OBJECTS = {  # what pandas may find in a column of objects
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
    **dict.fromkeys(["boolean", "empty"], "numbers"),
    **dict.fromkeys(["date", "datetime", "datetime64", "timedelta", "timedelta64"], "times"),
}


def kind_of(series: Series) -> str:
    """One of "numbers", "times" and "categories"."""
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
        is_number, is_time = (series.native.dtype.kind in kinds for kinds in ("biufc", "mM"))
    return "numbers" if is_number else "times" if is_time else "categories"


def numbers_of(series: Series) -> AnyArray:
    """In their own type, and without a copy, unless nulls must become NaN."""
    chunks = real_chunks(series, f"column {series.name!r}")
    if any(nulls is not None and nulls.any() for nulls in map(nulls_of, chunks)):
        values = Table([chunks], len(series.native)).read().ravel()
        return (
            values.astype(chunks[0].values.dtype) if chunks[0].values.dtype.kind == "f" else values
        )
    return chunks[0].values if len(chunks) == 1 else np.concatenate([one.values for one in chunks])


def counted(series: Series, spec: Spec) -> AnyArray:
    """As ``numbers_of``, with dates and durations in the fit's unit."""
    if kind_of(series) != "times":
        return numbers_of(series)
    nothing = np.broadcast_to(0.0, len(series.native))
    values: Floats = read_data(series, nothing, None, None, spec)[0].X.read().ravel()
    return values


def as_pandas(series: Series, *, floats: bool) -> Any:
    """What an expression computes with, whatever the frame's library.

    Integers are widened, or with ``floats`` converted, since they would overflow silently.
    """
    import pandas

    kind = kind_of(series)
    if kind == "numbers":
        values = numbers_of(series)
        if values.dtype.kind == "f" and _holds_booleans(series):
            return pandas.Series(values, dtype="boolean")
        if values.dtype.kind in "iu":
            fits = not floats and values.max(initial=0) < 2**63
            values = values.astype(np.int64 if fits else np.float64, copy=False)
        values = values.view()
        values.flags.writeable = False
        return pandas.Series(values, copy=False)
    if series.library == "pandas":
        return series.native.reset_index(drop=True)
    if kind == "times":
        options = {"date_as_object": False} if series.library == "pyarrow" else {}
        return series.native.to_pandas(**options)
    codes, levels = encode_keys({str(series.name): series}, "column", RowContext())
    objects = pandas.Series(np.append(levels.values.astype(object), np.array(None))[codes])
    if (declared := declared_levels(series)) is None:
        return objects
    order, levels = encode_keys({str(series.name): declared}, "the levels of", RowContext())
    return objects.astype(pandas.CategoricalDtype(levels.values[order], ordered=True))


def _holds_booleans(series: Series) -> bool:
    from pandas.api.types import infer_dtype

    if series.library == "pandas":
        return bool(infer_dtype(series.native) == "boolean")
    kind = series.native.type if series.library == "pyarrow" else series.native.dtype
    return str(kind) in ("bool", "Boolean")


def declared_levels(series: Series) -> Series | None:
    """The categories that a column's type lists, in their order."""
    if series.library == "pandas" and series.native.dtype.name == "category":
        return Series(series.native.dtype.categories.to_series(), "pandas", None)
    found = read_own_order(series, f"column {series.name!r}")
    return None if found is None else found[1]


def frame_of_row(record: Record) -> Any:
    import pandas

    return pandas.DataFrame([record.values], columns=record.labels)


def frame_like(frame: Frame, columns: dict[str, Series | AnyArray]) -> Any:
    """A frame of these columns, which are the frame's own or arrays. None is copied."""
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
