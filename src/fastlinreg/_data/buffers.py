"""Viewing the memory of pandas, Polars and Arrow columns as NumPy arrays, without copying it.

A column becomes a list of ``Chunk``s (see ``_core/data.py``), one for each contiguous stretch of
memory. A chunk marks its nulls in the way that its library does: by NaN, by a boolean mask, or by
an Arrow validity bitmap. The kernels read all three. Only types that the kernels cannot read, such
as decimals and Python objects, are converted, and only a wide and short Polars frame is copied.

``what`` names the column in a message.
"""

import re
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from .._core.data import Chunk
from .._core.typing import AnyArray, Flags
from .._kernels import arrow
from .arrays import REAL_KINDS, not_numbers, real_array
from .frames import Frame, Series
from .plain import PANDAS, is_plain

_OLDEST_POLARS = (1, 36)
# In a frame that is under both sizes, ``single_block`` would cost more than it saves.
_FEW_COLUMNS, _FEW_ROWS = 12, 10_000
# Viewing a Polars column takes as long as copying about _SHORT_COLUMN of its values. That matters
# in a frame of _MANY_COLUMNS or more.
_MANY_COLUMNS, _SHORT_COLUMN = 128, 8192
_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
# NumPy's type for each format string of the Arrow C data interface: numbers, timestamps,
# durations, times of day, booleans and dates.
_ARROW_FORMATS = {
    **dict(zip("cCsSiIlLefg", "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split(), strict=True)),  # noqa: SIM905
    **{f"ts{letter}": f"M8[{unit}]" for letter, unit in _UNITS.items()},
    **{f"tD{letter}": f"m8[{unit}]" for letter, unit in _UNITS.items()},
    **{f"tt{letter}": "i4" if letter in "sm" else "i8" for letter in _UNITS},  # since midnight
    "b": "?",
    "tdD": "i4",  # days
    "tdm": "M8[ms]",
}


def _unpack(bitmap: AnyArray, start: int, length: int) -> Flags:
    """Return ``length`` bits of an Arrow bitmap as booleans, from bit number ``start``."""
    bits = np.unpackbits(bitmap[start >> 3 :], count=(start & 7) + length, bitorder="little")
    return bits[start & 7 :].view(np.bool_)


def nulls_of(chunk: Chunk) -> Flags | None:
    """Return a flag for each of a chunk's nulls, or None if it has neither mask nor bitmap."""
    if chunk.validity is None:
        return chunk.mask
    return ~_unpack(chunk.validity, chunk.bit_offset, len(chunk.values))


def refuse_old_polars(what: str) -> None:
    """Raise if Polars is too old to lend every type of column through an Arrow stream."""
    version = sys.modules["polars"].__version__
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_POLARS:
        oldest = ".".join(map(str, _OLDEST_POLARS))
        raise ImportError(
            f"{what} needs Polars {oldest} or later, but {version} is installed; "
            "upgrade Polars, or pass the column's to_numpy()"
        )


def arrow_chunks(column: Any) -> list[Chunk]:
    """View a Polars or Arrow column of fixed width. Booleans are bits, so they are unpacked."""
    code, loans = arrow.borrow(column)
    dtype = np.dtype(_ARROW_FORMATS[code.partition(":")[0]])
    chunks = []
    for loan in loans:
        start, length = loan.offset, loan.length
        bitmap_bytes, size = (start + length + 7) // 8, dtype.itemsize
        if dtype.kind == "b":
            values = _unpack(np.frombuffer(loan.buffer(1, bitmap_bytes), np.uint8), start, length)
        else:
            values = np.frombuffer(loan.buffer(1, (start + length) * size), dtype, -1, start * size)
        if (validity := loan.buffer(0, bitmap_bytes)) is None:
            chunks.append(Chunk(values))
        else:
            chunks.append(Chunk(values, None, np.frombuffer(validity, np.uint8), start))
    return chunks or [Chunk(np.empty(0, dtype))]


def arrow_of(series: Series) -> Any:
    """Return the Arrow chunked array behind an Arrow or pandas column, or None if it has none."""
    if series.library == "pandas" and not isinstance(series.native.dtype, np.dtype):
        import pandas

        array = series.native.array
        backed = isinstance(array, pandas.arrays.ArrowExtensionArray)
        return array.__arrow_array__() if backed else None
    return series.native if series.library == "pyarrow" else None


def nullable_chunk(series: Any) -> Chunk | None:
    """View a pandas series of a nullable type such as Int64. Return None for other types.

    This reads two private attributes. The public ``to_numpy`` copies a column that has nulls, which
    doubles the time of a whole fit.
    """
    from pandas.arrays import BooleanArray, FloatingArray, IntegerArray

    array = series.array
    if isinstance(array, BooleanArray | FloatingArray | IntegerArray):
        return Chunk(array._data, array._mask if array._mask.any() else None)
    return None


def real_chunks(series: Series, what: str) -> list[Chunk]:
    """View a column that must hold real numbers, or raise ``NotNumbersError``."""
    if series.library == "pandas" and _is_real(series.native.dtype):
        return [Chunk(series.native.to_numpy())]
    if (column := arrow_of(series)) is not None:
        return _real_arrow(column, what)
    if series.library == "polars":
        try:
            return _real_polars(series.native, what)
        except (OSError, AttributeError):
            refuse_old_polars(what)
            raise
    dtype = series.native.dtype
    if dtype.name == "category":
        raise not_numbers(what, "categories", dtype)
    if dtype.kind == "M":
        raise not_numbers(what, "dates", dtype)
    return [nullable_chunk(series.native) or Chunk(*real_array(series.native.to_numpy(), what))]


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS


def _real_arrow(column: Any, what: str) -> list[Chunk]:
    """As ``real_chunks``, for an Arrow chunked array."""
    import pyarrow
    from pyarrow import types

    kind = column.type
    if types.is_decimal(kind) and kind.scale == 0:
        with suppress(pyarrow.ArrowInvalid):  # float64 would round those above 2**53
            return arrow_chunks(column.cast(pyarrow.int64()))
    if types.is_decimal(kind) or types.is_null(kind):
        return arrow_chunks(column.cast(pyarrow.float64()))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return arrow_chunks(column)
    if types.is_dictionary(kind):
        raise not_numbers(what, "categories", kind)
    if types.is_date(kind) or types.is_timestamp(kind) or types.is_duration(kind):
        raise not_numbers(what, "spans of time" if types.is_duration(kind) else "dates", kind)
    is_text = kind in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view())
    raise not_numbers(what, "text" if is_text else "other values", kind)


def _real_polars(series: Any, what: str) -> list[Chunk]:
    """As ``real_chunks``, for a Polars series."""
    import polars

    kind = series.dtype
    whole = kind.scale == 0 if kind.is_decimal() else str(kind).endswith("Int128")
    if whole:
        with suppress(polars.exceptions.InvalidOperationError):  # float64 would round long integers
            return arrow_chunks(series.cast(polars.Int64))
    if whole or kind.is_decimal() or kind == polars.Null:
        return arrow_chunks(series.cast(polars.Float64))
    if kind.is_numeric() or kind == polars.Boolean:
        return arrow_chunks(series)
    if kind in (polars.Categorical, polars.Enum):
        raise not_numbers(what, "categories", kind.base_type())
    if kind.is_temporal() and kind != polars.Time:
        raise not_numbers(what, "spans of time" if kind == polars.Duration else "dates", kind)
    raise not_numbers(what, "text" if kind == polars.String else "other values", kind)


def numpy_columns(frame: Frame) -> list[list[Chunk]] | None:
    """View a pandas frame's columns without building series. Return None unless all are plain."""
    if not (frame.library == "pandas" and frame.picked):
        return None
    arrays = [PANDAS.column(frame.native, at) for at in frame.picked]
    return [[Chunk(array)] for array in arrays] if all(map(is_plain, arrays)) else None


def _copied_block(frame: Frame) -> AnyArray | None:
    """Copy many short Polars columns of one numeric type into a 2-D array, or return None."""
    native = frame.native
    if len(frame.picked) < _MANY_COLUMNS or not 0 < len(native) <= _SHORT_COLUMN:
        return None
    native = native if frame.is_whole else native[:, frame.picked]
    kinds = native.dtypes
    kind = kinds[0]
    is_machine_integer = kind.is_integer() and not str(kind).endswith("128")
    if not (kind.is_float() or is_machine_integer) or len(set(map(type, kinds))) > 1:
        return None
    block: AnyArray = native.to_numpy()
    # Nulls become NaN, which turns integers into floats and could round them.
    return block if kind.is_float() or block.dtype.kind in "iu" else None


def single_block(frame: Frame) -> AnyArray | None:
    """View adjacent pandas columns as one 2-D array, or return None if they are stored apart.

    pandas keeps columns of one type in a common block. Viewing that block costs the same for any
    number of columns. Many short Polars columns are copied into a block instead.
    """
    if frame.library == "polars":
        return _copied_block(frame)
    native, picked = frame.native, list(frame.picked)
    if frame.library != "pandas" or not picked or not len(native):
        return None
    if len(picked) < _FEW_COLUMNS:
        # A block helps a few long columns only if it keeps the values of each row together.
        column = PANDAS.column(native, picked[0])
        if len(native) < _FEW_ROWS or (is_plain(column) and column.flags.c_contiguous):
            return None
    columns = slice(picked[0], picked[-1] + 1)
    if picked != list(range(columns.start, columns.stop)):
        return None
    first = native.iloc[:, picked[0]]
    if not _is_real(first.dtype):
        return None
    # to_numpy() gives a view if the columns share a block, or else a copy. One row shows which.
    if np.may_share_memory(native.iloc[:1, columns].to_numpy(), first.to_numpy()):
        return np.asarray(native.iloc[:, columns].to_numpy())
    return None
