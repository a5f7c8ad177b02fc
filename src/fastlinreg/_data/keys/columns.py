"""Reading one column of keys or times from NumPy, pandas, Polars, Arrow or Python objects.

The result is a ``KeyColumn``. Numbers and times of a fixed width are viewed where they lie, in the
*chunks* in which their library stores them. Anything else, such as text or categories, becomes
sorted distinct values, the *levels*, and for each row a *code*: the position of its value among the
levels, or -1 if it is missing. Sorting rows by code therefore sorts them by value.
"""

import datetime as dt
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.data import Chunk
from ..._core.typing import AnyArray, Flags, RowIndex
from ..._kernels import grouping
from ..._kernels.arrow import borrow
from ..._parallel import slices
from ..arrays import as_array
from ..buffers import arrow_chunks, arrow_of, nullable_chunk, nulls_of, refuse_old_polars
from ..frames import Frame, Series
from .objects import narrow, object_array, rank_objects
from .sorting import (
    compacted,
    dense_range,
    hash_texts,
    hash_values,
    is_plain_integer,
    is_sparse_span,
    offsets_in,
    rank_values,
)

_MINUS_ONE = 2**64 - 1  # as the kernels take it, which subtract modulo 2**64
_BLOCK_ROWS = 2**16  # so that temporary arrays stay in the cache
_ROWS_TO_SHOW_A_LEVEL = 64
_BITS_PER_ROW = 16


class Origin(NamedTuple):
    """The type that a column had in its frame library, in which results give its keys back."""

    library: str
    dtype: Any  # the library's own object; after loading, a list that describes it
    dictionary: Any = None  # the entries of an ordered Arrow dictionary, which its type lacks


@dataclass(slots=True)
class KeyColumn:
    """One column: values of a fixed-width type or, if it has ``levels``, one chunk of codes."""

    chunks: list[Chunk]
    levels: AnyArray | None = None  # distinct and ascending; the code -1 is a missing value
    aware: bool = False  # the values are instants in UTC
    origin: Origin | None = None

    def __len__(self) -> int:
        return sum(len(chunk.values) for chunk in self.chunks)

    @property
    def arrays(self) -> list[AnyArray]:
        return [chunk.values for chunk in self.chunks]

    def nulls(self) -> Flags | None:
        """Flags for the rows that a mask or a bitmap marks as missing; None if there are none."""
        masks = [nulls_of(chunk) for chunk in self.chunks]
        if not any(mask is not None and mask.any() for mask in masks):
            return None
        return np.concatenate(
            [
                np.zeros(len(values), np.bool_) if mask is None else mask
                for mask, values in zip(masks, self.arrays, strict=True)
            ]
        )

    def encode(self, threads: int | None) -> tuple[RowIndex, AnyArray]:
        """Return new codes, -1 where missing, and ascending levels, of which some may not occur."""
        if self.levels is not None:
            return self.arrays[0].astype(np.int32), self.levels
        if span := self._dense_range(threads):  # such integers need no hashing
            levels = np.arange(len(span)).astype(self.arrays[0].dtype, copy=False)
            levels += levels.dtype.type(span.start)
            return self._masked(offsets_in(self.arrays, span, threads)), levels
        codes, levels = hash_values(self.arrays, threads)
        return self._masked(codes), levels

    def codes(self, threads: int | None) -> RowIndex:
        """Codes that ascend with the keys, -1 where missing, for callers that need no levels."""
        # Ranking takes a bit for each value of the range, which may therefore be a longer one.
        can_rank = self.arrays[0].dtype == np.int64
        per_row = _BITS_PER_ROW if can_rank else 1
        if self.levels is not None or not (span := self._dense_range(threads, per_row)):
            return self.encode(threads)[0]
        if can_rank and (len(span) > len(self) or is_sparse_span(len(span), len(self))):
            return self._masked(compacted(self.arrays, span, threads)[0])
        return self._masked(offsets_in(self.arrays, span, threads))

    def ranks(self, threads: int | None) -> tuple[RowIndex, AnyArray]:
        """Return codes and levels as ``encode`` does, but with only the levels that occur."""
        codes, levels = self.encode(threads)
        if (occurs := occurring(codes, len(levels))).all():
            return codes, levels
        return renumbered(codes, np.cumsum(occurs) - 1), levels[occurs]

    def _dense_range(self, threads: int | None, per_row: int = 1) -> range | None:
        return dense_range(self.arrays, threads, per_row) if is_plain_integer(self.arrays) else None

    def _masked(self, codes: RowIndex) -> RowIndex:
        if (nulls := self.nulls()) is not None:
            codes[nulls] = -1
        return codes


def occurring(codes: RowIndex, n_levels: int) -> Flags:
    """Flag the levels whose codes occur. The code -1 is ignored."""
    counts = np.zeros(n_levels + 1, np.int32)
    # Most keys show all their levels in a sample, which spares the pass over all rows.
    step = len(codes) // (_ROWS_TO_SHOW_A_LEVEL * (n_levels + 1)) | 1
    for part in [codes[::step], codes][: 1 + (step > 1)]:
        grouping.count_keys(part, _MINUS_ONE, counts)  # the first counts the missing values
        if counts[1:].all():
            break
    return counts[1:] > 0


def renumbered(codes: RowIndex, table: AnyArray) -> RowIndex:
    """Overwrite the codes with ``table[codes]``, where -1 stays -1, and return them."""
    grouping.translate(codes, table.astype(np.int32), codes)
    return codes


def read_key_column(value: Any, what: str, threads: int | None) -> KeyColumn:
    """Read a ``Series`` or an array-like. ``what`` names the argument in messages."""
    if isinstance(value, Frame):
        raise TypeError(f"{what} must be one column, got a frame")
    if not isinstance(value, Series):
        return _from_array(value, what)
    dictionary = None
    if (arrow := arrow_of(value)) is not None:
        column = _from_arrow(arrow, what, threads)
        dictionary = _ordered_dictionary(arrow)
    elif value.library == "polars":
        refuse_old_polars(what)
        column = _from_polars(value.native, what, threads)
    else:
        column = _from_pandas(value.native, what)
    dtype = value.native.type if value.library == "pyarrow" else value.native.dtype
    column.origin = Origin(value.library, dtype, dictionary)
    return column


def with_pandas_periods(value: Any) -> Any:
    """A column of Periods that went through Arrow, back in pandas. Arrow sees only integers."""
    arrow = arrow_of(value) if isinstance(value, Series) else None
    if arrow is not None and getattr(arrow.type, "extension_name", None) == "pandas.period":
        return Series(arrow.to_pandas(), "pandas", value.name, value.index)
    return value


def read_own_order(value: Any, what: str) -> tuple[RowIndex, Series] | None:
    """Return an ordered categorical's codes and its categories, in their declared order.

    Returns None for any other column. A Polars Enum and an ordered Arrow dictionary count as
    ordered categoricals.
    """
    if not isinstance(value, Series):
        return None
    native = value.native
    if (arrow := arrow_of(value)) is not None:
        if not (getattr(arrow.type, "ordered", False) and len(arrow)):
            return None
        if (dictionary := _ordered_dictionary(arrow)) is None:
            raise ValueError(
                f"the chunks of {what} have dictionaries that do not settle one order; "
                "give them one dictionary"
            )
        import pyarrow

        pairs = [(_indices(one), _places(one.dictionary, dictionary)) for one in arrow.chunks]
        codes, categories = _from_codes(pairs, KeyColumn([])).arrays[0], dictionary
        return codes, Series(pyarrow.chunked_array([categories]), "pyarrow", None)
    if value.library == "polars":
        import polars

        if native.dtype != polars.Enum:
            return None
        codes = native.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return codes, Series(native.dtype.categories, "polars", None)
    if not getattr(native.dtype, "ordered", False):
        return None
    categories = native.dtype.categories.to_series()
    return native.array.codes.astype(np.int32), Series(categories, "pandas", None)


def _ordered_dictionary(column: Any) -> Any:
    """The one dictionary of an ordered Arrow column, whose chunks may each have their own.

    This is the longest of them, if it holds all the others in their order. Otherwise it is None.
    """
    if not (getattr(column.type, "ordered", False) and column.num_chunks):
        return None
    dictionaries = [chunk.dictionary for chunk in column.chunks]
    longest = max(dictionaries, key=len)
    for dictionary in dictionaries:
        if not dictionary.equals(longest):
            places = _places(dictionary, longest)
            if (np.diff(places, prepend=-1) <= 0).any():
                return None
    return longest


def _places(entries: Any, dictionary: Any) -> RowIndex:
    """Where each of Arrow's entries lies in a dictionary; -1 if it is null or absent."""
    from pyarrow import compute

    found = compute.index_in(without_views(entries), without_views(dictionary), skip_nulls=True)
    return np.array(found.fill_null(-1), np.int32)


def without_views(array: Any) -> Any:
    """The Arrow array with plain text or bytes in place of views, which few functions can read."""
    import pyarrow

    if pyarrow.types.is_string_view(array.type):
        return array.cast(pyarrow.large_string())
    return array.cast(pyarrow.large_binary()) if pyarrow.types.is_binary_view(array.type) else array


def _from_array(value: Any, what: str) -> KeyColumn:
    if isinstance(value, list | tuple):
        return _from_objects(value, what)
    array, mask = as_array(value, what)
    if array.ndim != 1:
        came = f"shape {array.shape}" if array.ndim else type(value).__name__
        raise ValueError(f"{what} must hold one value for each row, in one dimension; got {came}")
    if array.dtype.kind in "OT" or not array.dtype.itemsize:
        items = array.astype(object, copy=False)
        return _from_objects(items if mask is None else np.where(mask, np.array(None), items), what)
    if array.dtype.kind in "cV":
        raise TypeError(f"{what} must hold values of a sortable type, got {array.dtype}")
    return KeyColumn([Chunk(array, mask)])


def _from_objects(items: Any, what: str) -> KeyColumn:
    codes, levels = rank_objects(items, what)
    return KeyColumn([Chunk(codes)], *narrow(levels))


def _from_codes(chunks: list[tuple[Chunk, RowIndex]], levels: KeyColumn) -> KeyColumn:
    """Make a column from a library's own codes, whose levels may be in any order.

    Each chunk of codes comes with a table that translates them into positions among the sorted
    levels of ``levels``.
    """
    starts = np.cumsum([0, *(len(chunk.values) for chunk, _ in chunks)])
    codes = np.empty(starts[-1], np.int32)
    for (chunk, ranks), out in zip(chunks, np.split(codes, starts[1:-1]), strict=True):
        grouping.translate(chunk.values, ranks, out)
        if (nulls := nulls_of(chunk)) is not None:
            out[nulls] = -1
    return KeyColumn([Chunk(codes)], levels.levels, levels.aware)


def _ranked(dictionary: KeyColumn) -> tuple[RowIndex, KeyColumn]:
    """Sort a library's list of levels. Return each item's rank, and a column with the levels."""
    if dictionary.levels is not None:
        return dictionary.encode(1)[0], dictionary
    ranks, levels = rank_values(np.concatenate(dictionary.arrays))
    if (nulls := dictionary.nulls()) is not None:
        ranks[nulls] = -1
    return ranks, KeyColumn([], levels, dictionary.aware)


def _from_pandas(series: Any, what: str) -> KeyColumn:
    import pandas

    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_array(series.to_numpy(), what)
    if chunk := nullable_chunk(series):
        return KeyColumn([chunk])
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return KeyColumn([Chunk(series.to_numpy(f"datetime64[{dtype.unit}]"))], aware=True)
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = series.array.codes
        categories = Series(pandas.Series(dtype.categories), "pandas", None)
        ranks, levels = _ranked(read_key_column(categories, what, 1))
    else:
        codes, distinct = series.factorize()
        ranks, levels = _ranked(_from_objects(distinct.tolist(), what))
    if np.array_equal(ranks, np.arange(len(ranks))):
        return KeyColumn([Chunk(codes)], levels.levels, levels.aware)
    return _from_codes([(Chunk(codes), ranks)], levels)


def _from_polars(series: Any, what: str, threads: int | None) -> KeyColumn:
    import polars

    dtype = series.dtype
    if hasattr(dtype, "ext_storage"):
        return _from_polars(series.ext.storage(), what, threads)
    if dtype.is_nested():
        raise TypeError(f"{what} must hold values of a sortable type, got {dtype}")
    if dtype == polars.String:
        return _from_text(series, threads)
    if dtype in (polars.Categorical, polars.Enum):
        return _from_polars_categories(series, what, threads)
    if dtype == polars.Date:
        return _days(arrow_chunks(series))
    if dtype == polars.Time:
        return _times_of_day(arrow_chunks(series.to_physical()), "ns", threads)
    machine_number = (dtype.is_integer() or dtype.is_float()) and not str(dtype).endswith("128")
    if machine_number or dtype in (polars.Boolean, polars.Datetime, polars.Duration):
        return KeyColumn(arrow_chunks(series), aware=bool(getattr(dtype, "time_zone", None)))
    return _from_objects(series.to_list(), what)


def _from_text(column: Any, threads: int | None) -> KeyColumn:
    """Read text that Polars or Arrow holds, without making a Python string for each row."""
    codes, texts = hash_texts(borrow(column)[1], threads)
    return KeyColumn([Chunk(codes)], object_array(texts))


def _from_polars_categories(series: Any, what: str, threads: int | None) -> KeyColumn:
    """Read a Categorical or an Enum.

    Polars may share one list of categories among many columns. So the text of each code is read
    from a row that has the code, and not from that list.
    """
    codes, physical = KeyColumn(arrow_chunks(series.to_physical())).ranks(threads)
    rows = np.full(len(physical) + 1, -1)  # the last takes the code of missing values
    for part in slices(len(codes), _BLOCK_ROWS):
        rows[codes[part]] = np.arange(part.start, part.stop)
    ranks, levels = rank_objects(series.gather(rows[:-1]).to_list(), what)
    return KeyColumn([Chunk(renumbered(codes, ranks))], levels)


def _days(chunks: list[Chunk]) -> KeyColumn:
    """Read Arrow's date32 or date64 as whole days, unless that would drop a time of day."""
    days = KeyColumn([chunk._replace(values=chunk.values.astype("M8[D]")) for chunk in chunks])
    if chunks[0].values.dtype.kind == "M":  # Arrow's date64 should hold whole days, but need not
        hours = np.concatenate([one.values for one in chunks]) != np.concatenate(days.arrays)
        if (hours if (nulls := days.nulls()) is None else hours & ~nulls).any():
            return KeyColumn(chunks)
    return days


def _times_of_day(chunks: list[Chunk], unit: str, threads: int | None) -> KeyColumn:
    """Read times of day as ``datetime.time``, or as durations if they have nanoseconds."""
    codes, ticks = KeyColumn(chunks).ranks(threads)
    levels = ticks.astype(f"m8[{unit}]")
    if np.array_equal(coarse := levels.astype("m8[us]"), levels):
        instants = (np.datetime64(0, "us") + coarse).tolist()
        levels = object_array(list(map(dt.datetime.time, instants)))
    return KeyColumn([Chunk(codes)], levels)


def _from_arrow(column: Any, what: str, threads: int | None) -> KeyColumn:
    """Read a chunked array. Types without a quick way here become Python objects."""
    import pyarrow
    from pyarrow import types

    kind = column.type
    if types.is_run_end_encoded(kind):
        from pyarrow import compute

        return _from_arrow(compute.run_end_decode(column), what, threads)
    if types.is_time(kind):
        return _times_of_day(arrow_chunks(column), kind.unit, threads)
    if types.is_date(kind):
        return _days(arrow_chunks(column))
    fixed = (types.is_integer, types.is_floating, types.is_boolean, types.is_duration)
    if types.is_timestamp(kind) or any(test(kind) for test in fixed):
        return KeyColumn(arrow_chunks(column), aware=bool(getattr(kind, "tz", None)))
    if types.is_nested(kind):
        raise TypeError(f"{what} must hold values of a sortable type, got {kind}")
    if isinstance(kind, pyarrow.BaseExtensionType):
        if kind.extension_name == "pandas.interval":  # which Arrow would give as dicts
            return _from_pandas(column.to_pandas(), what)
        if types.is_temporal(kind.storage_type):
            return _from_arrow(column.cast(kind.storage_type), what, threads)
        return _from_objects(column.to_pylist(), what)
    if not len(column) or types.is_null(kind):
        return _from_objects(column.to_pylist(), what)
    if types.is_decimal(kind) and kind.bit_width < 128:  # which Arrow cannot encode
        column = column.cast(pyarrow.decimal128(kind.precision, kind.scale))
    if types.is_dictionary(kind):
        return _from_arrow_dictionaries(column.chunks, what)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return _from_text(column, threads)
    chunks = without_views(column).dictionary_encode().chunks
    ranks, levels = _ranked(_from_objects(chunks[-1].dictionary.to_pylist(), what))
    return _from_codes([(_indices(chunk), ranks) for chunk in chunks], levels)


def _from_arrow_dictionaries(chunks: list[Any], what: str) -> KeyColumn:
    """Read dictionary-encoded chunks, which may share a dictionary or each have their own."""
    import pyarrow

    dictionaries: list[Any] = []
    homes = []
    for chunk in chunks:
        if not dictionaries or _memory_of(chunk.dictionary) != _memory_of(dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
        homes.append(len(dictionaries) - 1)
    ranks, levels = _ranked(_from_arrow(pyarrow.chunked_array(dictionaries), what, 1))
    tables = np.split(ranks, np.cumsum([len(dictionary) for dictionary in dictionaries]))
    pairs = zip(chunks, homes, strict=True)
    return _from_codes([(_indices(chunk), tables[home]) for chunk, home in pairs], levels)


def _memory_of(array: Any) -> list[Any]:
    """Where an Arrow array lies in memory. Two arrays in one place are equal without a look."""
    return [array.offset, len(array), *(buffer and buffer.address for buffer in array.buffers())]


def _indices(chunk: Any) -> Chunk:
    import pyarrow

    return arrow_chunks(pyarrow.chunked_array([chunk.indices]))[0]
