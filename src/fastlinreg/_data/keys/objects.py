"""Keys that come as Python objects, and the exact comparison of keys of different types.

``rank_objects`` finds and sorts the distinct objects of a column, and ``narrow`` turns them into a
NumPy type where one holds them exactly. Later steps then work on plain arrays.

NumPy's own conversions round large integers to floats and let times wrap around when their unit
changes, which would merge distinct keys. The conversions here either lose nothing or say so.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import count
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..._core.typing import AnyArray, Flags, RowIndex
from ..._kernels import grouping
from ..._parallel import slices
from ..arrays import null_types

_ITEMS_AT_ONCE = 2**18  # hashed between two chances for Ctrl-C
_EXACT_IN_FLOAT64 = 2**53  # every integer up to this one


def object_array(items: Collection[Any]) -> AnyArray:
    """An array with one element for each item, where ``np.array`` would unpack or convert them."""
    return np.fromiter(items, object, len(items))


def in_utc(item: Any) -> Any:
    """Convert a zone-aware time, or those in a tuple, to UTC. Other items stay as they are.

    Python compares times of one zone by the wall clock, so the hour that repeats when the clocks go
    back would otherwise merge with the hour before.
    """
    if isinstance(item, dt.datetime) and item.tzinfo not in (None, dt.UTC):
        return item.astimezone(dt.UTC)
    if isinstance(item, tuple) and has_zones(item):
        return tuple(map(in_utc, item))
    return item


def has_zones(items: Collection[Any]) -> bool:
    """Whether ``in_utc`` would change any of these items."""
    kinds = set(map(type, items))
    if any(issubclass(kind, tuple) for kind in kinds) and has_zones(
        [part for item in items if isinstance(item, tuple) for part in item]
    ):
        return True
    return any(issubclass(kind, dt.datetime) for kind in kinds) and any(
        isinstance(item, dt.datetime) and item.tzinfo not in (None, dt.UTC) for item in items
    )


def rank_objects(items: Collection[Any], what: str) -> tuple[RowIndex, AnyArray]:
    """Return each item's rank among the distinct items, and the distinct items in order.

    The rank is -1 for None, NaN and other nulls, and for a tuple that holds one.
    """
    nulls = null_types()

    def is_null(item: Any) -> bool:
        if isinstance(item, tuple):
            return any(map(is_null, item))
        return type(item) in nulls or bool(item != item)

    # Each new item gets the next number as it is first looked up.
    seen: dict[Any, int] = defaultdict(count().__next__)
    numbers, codes = map(seen.__getitem__, items), np.empty(len(items), np.int32)
    try:
        for part in slices(len(codes), _ITEMS_AT_ONCE):
            codes[part] = np.fromiter(numbers, np.int32, part.stop - part.start)
        present = [item for item in seen if type(item) is str or not is_null(item)]
        zoned = has_zones(present)
        levels = [] if zoned else sorted(present)
    except TypeError as error:
        raise TypeError(f"{what} must hold values of one sortable type: {error}") from None
    if zoned:
        return rank_objects(list(map(in_utc, items)), what)
    ranks = np.full(len(seen), -1, np.int32)
    ranks[list(map(seen.__getitem__, levels))] = np.arange(len(levels))
    grouping.translate(codes, ranks, codes)
    return codes, object_array(levels)


def narrow(items: AnyArray) -> tuple[AnyArray, bool]:
    """Convert objects to a NumPy type that holds them exactly, if there is one.

    Returns the array, and whether it holds zone-aware times, which are then in UTC.
    """
    kinds = set(map(type, items))

    def all_are(*wanted: type) -> bool:
        return bool(kinds) and all(issubclass(kind, wanted) for kind in kinds)

    if all_are(dt.date, np.datetime64) or all_are(dt.timedelta, np.timedelta64):
        aware = getattr(items[0], "tzinfo", None) is not None
        return _in_one_unit([numpy_time(item) for item in items]), aware
    if all_are(bool, np.bool_):
        return items.astype(np.bool_), False
    if all_are(Integral, float, np.floating):
        numbers = [int(item) if isinstance(item, Integral) else float(item) for item in items]
        exact = object_array(numbers)
        if max(map(abs, numbers)) < 2**63 or all_are(float, np.floating):
            typed = exact.astype(np.int64 if all_are(Integral) else np.float64)
            return (typed if typed.tolist() == numbers else exact), False
        return exact, False
    return items, False


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """Turn the OverflowError with which NumPy's newer releases refuse a time into a ValueError."""
    try:
        yield
    except OverflowError:
        raise ValueError("some times lie outside the range of the finest unit") from None


@refusing_overflow()
def _in_one_unit(times: list[Any]) -> AnyArray:
    """An array of NumPy times in the finest of their units. Raises if one overflows there."""
    values = np.array(times)
    for unit in {time.dtype for time in times} - {values.dtype}:
        comparable(np.array([time for time in times if time.dtype == unit]), values[:0])
    return values


def since_midnight(values: AnyArray) -> AnyArray:
    """Convert times of day to durations since midnight. Other values stay as they are."""
    if not (len(values) and isinstance(values[0], dt.time) and values[0].tzinfo is None):
        return values
    ticks = [((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond for t in values]
    return np.array(ticks, "m8[us]")


def are_periods(values: AnyArray) -> bool:
    """Whether these distinct keys are pandas Periods."""
    return len(values) > 0 and type(values[0]).__name__ == "Period"


def starts_of_periods(periods: AnyArray) -> AnyArray:
    """The first instant of each pandas Period, which stands for it as a time or a feature."""
    import pandas

    return np.asarray(pandas.PeriodIndex(periods).to_timestamp())


def numpy_time(item: Any) -> Any:
    """A date, an instant or a span as a NumPy scalar. Zone-aware instants come in UTC."""
    if isinstance(item, np.generic):
        return item
    if hasattr(item, "to_numpy"):  # pandas' scalars have nanoseconds
        return item.to_numpy()
    if isinstance(item, dt.timedelta):
        if abs(item // dt.timedelta(microseconds=1)) >= 2**63:  # NumPy would wrap round
            raise ValueError(f"a span of {item} is too long to be a key or a time")
        return np.timedelta64(item)
    if isinstance(item, dt.datetime) and item.tzinfo is not None:
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(item)


def contents(values: AnyArray) -> str:
    """What a non-empty array of keys holds, in words. Keys compare only where these words agree."""
    kind = values.dtype.kind
    if kind != "O":
        named = {"U": "text", "S": "bytes", "M": "dates", "m": "spans of time"}
        return named.get(kind, "numbers")
    if isinstance(values[0], Real | Decimal):
        return "numbers"
    if isinstance(values[0], str | bytes):
        return "text" if isinstance(values[0], str) else "bytes"
    return f"{type(values[0]).__name__} objects"


@refusing_overflow()
def comparable(ours: AnyArray, theirs: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Convert two arrays with the same ``contents`` to one type that loses nothing of either."""
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if ours.dtype == theirs.dtype:
        return ours, theirs
    common = np.dtype(object) if "O" in kinds else np.result_type(ours, theirs)
    if common.kind == "f" and any(
        values.dtype.kind in "iu" and max(-int(values.min()), int(values.max())) > _EXACT_IN_FLOAT64
        for values in (ours, theirs)
    ):
        common = np.dtype(object)
    cast = ours.astype(common, copy=False), theirs.astype(common, copy=False)
    if common.kind in "mM":
        for before, after in zip((ours, theirs), cast, strict=True):
            if after is not before and (after.astype(before.dtype) != before).any():
                raise ValueError(f"values of {before.dtype} lie outside the range of {common}")
    return cast


def in_type_of(ours: AnyArray, theirs: AnyArray) -> tuple[AnyArray, Flags]:
    """Convert ``theirs`` to the type of ``ours``, and flag the items that are still exact.

    Unlike ``comparable``, this never converts ``ours``, which may be far longer.
    """
    if ours.dtype in (theirs.dtype, object):
        return theirs.astype(ours.dtype, copy=False), np.ones(len(theirs), np.bool_)
    try:
        with np.errstate(all="ignore"):
            cast = theirs.astype(ours.dtype)
    except (OverflowError, ValueError):  # one of them is out of range
        if len(theirs) == 1:
            return np.zeros(1, ours.dtype), np.zeros(1, np.bool_)
        casts, exact = zip(
            *(in_type_of(ours, half) for half in np.array_split(theirs, 2)), strict=True
        )
        return np.concatenate(casts), np.concatenate(exact)
    if ours.dtype.kind in "mM":
        return cast, cast.astype(theirs.dtype) == theirs
    return cast, np.equal(*comparable(cast, theirs))
