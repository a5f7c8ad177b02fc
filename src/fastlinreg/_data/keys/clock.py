"""Reading a column of times into 64-bit integers that have the same order, called *ticks*.

Times may be numbers, dates, instants, durations, pandas Periods, ISO 8601 text or ordered
categories. Sorting needs only the ticks. Measuring a window also needs the distances between times,
so a ``Clock`` keeps the times themselves where they have distances. Callers go through
``order.order_in_time``, which also decides what to do when no times are given.
"""

import datetime as dt
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.data import Chunk
from ..._core.typing import AnyArray, Flags, Ints
from .columns import KeyColumn, read_key_column, read_own_order, renumbered, with_pandas_periods
from .groups import Key, RowContext
from .objects import (
    are_periods,
    comparable,
    contents,
    refusing_overflow,
    since_midnight,
    starts_of_periods,
)

ORDER_OF = "order of "  # begins the name of times of which a fit keeps only the order


class Clock(NamedTuple):
    """The times of a call's rows. Each array has one item for each row, in the caller's order."""

    ticks: Ints  # ascending with the times
    missing: Flags | None
    times: AnyArray | None  # the numbers, instants or spans themselves, if they give the order
    aware: bool  # the times had a time zone, and are now in UTC
    holds: str  # what the caller's times are, in words for a message
    periods: Ints | None = None  # where the times are pandas Periods, the number of each

    def kept(self, name: str) -> Key:
        """A copy of the times, for a rolling fit to keep under this name.

        Times that are neither numbers nor instants are kept as their ticks, under a name that
        begins with ``ORDER_OF``.
        """
        if self.times is None or self.times.dtype.kind not in "iufM":
            return Key(ORDER_OF + name, self.ticks.copy())
        return Key(name, self.times.copy(), self.aware)


def _read_time_column(value: Any, what: str, threads: int | None) -> KeyColumn:
    """Read a column as ``read_key_column`` does, but so that its order is the order of time.

    Text becomes instants. An ordered categorical follows the order of its categories, and keeps
    their values only if those ascend too.
    """
    value = with_pandas_periods(value)
    if (own := read_own_order(value, what)) is None:
        return _as_times(read_key_column(value, what, threads), what, threads)
    codes, categories = own
    with suppress(TypeError, ValueError):  # categories that are no times, such as month names
        column = _as_times(read_key_column(categories, what, 1), what, 1)
        ranks, levels = column.encode(1)
        if (np.diff(ranks, prepend=-1) > 0).all():  # so a span can measure them
            return KeyColumn([Chunk(codes)], levels[ranks], column.aware)
    return KeyColumn([Chunk(codes)], np.arange(len(categories.native)).astype(object))


def _as_times(column: KeyColumn, what: str, threads: int | None) -> KeyColumn:
    """Convert text to instants, and times of day to durations. Other columns stay as they are."""
    values = column.arrays[0] if column.levels is None else column.levels
    if not len(values):
        return column
    if contents(values) not in ("text", "bytes"):
        if column.levels is not None:
            column.levels = since_midnight(column.levels)
        return column
    codes, texts = column.ranks(threads)
    instants, aware = _parse(texts, what)
    levels, ranks = np.unique(instants, return_inverse=True)
    return KeyColumn([Chunk(renumbered(codes, ranks))], levels, aware)


def _parse(items: AnyArray, what: str) -> tuple[AnyArray, bool]:
    """Return ISO 8601 text as instants, and whether it has UTC offsets.

    Raises TypeError for any other text, such as "01/02/2024", and shows one of the offending items.
    """
    try:
        return _instants(items.astype(str))
    except (ValueError, OverflowError) as error:
        problem = str(error)
    while len(items) > 1:  # bisect, to find an item that fails by itself
        for half in np.array_split(items, 2):
            try:
                _instants(half.astype(str))
            except (ValueError, OverflowError):
                items = half
                break
        else:
            raise TypeError(f"{what} holds text whose order is not clear: {shortened(problem)}")
    raise TypeError(
        f"{what} holds text such as {quoted(items.tolist()[0])}, whose order is not clear; "
        "convert it to dates or numbers, or write it as '2024-01-31 09:30'"
    )


@refusing_overflow()
def _instants(texts: AnyArray) -> tuple[AnyArray, bool]:
    """As ``_parse``, but raises ValueError without finding the item that is at fault."""
    if not len(texts):
        return np.empty(0, "M8[s]"), False
    # NumPy would take "now", and "01022024" for a year.
    years, lengths = texts.astype("U4"), np.strings.str_len(texts)
    dashed = np.strings.find(texts, "-") == 4
    if not (np.strings.isdigit(years) & (dashed | (lengths == 4))).all():
        raise ValueError("it does not begin with a year")
    # NumPy warns of offsets, and does not tell whether there were any.
    cuts = np.maximum.reduce([np.strings.find(texts, sign, len("2024-01-31T")) for sign in "Z+-"])
    local, zones = texts.tolist(), []
    if aware := bool(cuts.max() > 0):
        if cuts.min() < 0:
            raise ValueError("only some of it has a UTC offset; give all of it one, or none")
        zones = [text[cut:] for text, cut in zip(local, cuts.tolist(), strict=True)]
        local = [text[:cut].rstrip() for text, cut in zip(local, cuts.tolist(), strict=True)]
    if not all(text[-1].isdigit() for text in local):
        raise ValueError("it does not end with a time")
    instants = np.array(local, "M8")
    if np.datetime_data(instants.dtype)[0] in ("ns", "ps", "fs", "as"):
        comparable(np.array(local, "M8[s]"), instants[:0])  # raises if they wrapped round
    if aware:
        offsets = {zone: dt.time.fromisoformat(f"00:00{zone}").utcoffset() for zone in set(zones)}
        seconds = {zone: int(by.total_seconds()) if by else 0 for zone, by in offsets.items()}
        instants = instants - np.array([seconds[zone] for zone in zones], "m8[s]")
    return instants, aware


def read_clock(value: Any, what: str, rows: RowContext) -> Clock:
    """Read a column of times of any type. Raises TypeError if their order is not clear."""
    column = rows.read(value, what, _read_time_column)[0]
    arrays, levels = column.arrays, column.levels
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    held = values if levels is None else levels
    holds = contents(held) if len(held) else "nothing"
    missing, times, periods = column.nulls(), None, None
    if levels is None:
        times = values
    else:
        missing = values < 0
        if are_periods(levels):
            periods = np.array([one.ordinal // one.freq.n for one in levels], np.int64)[values]
            levels = starts_of_periods(levels)
        if len(levels) and levels.dtype.kind in "iufmM":
            times = values = levels[values]
        elif column.origin is None and holds == "numbers":
            holds = "numbers, or categories in an order of their own"
    kind = values.dtype.kind
    if kind in "fmM":
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    if kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
        times = values = values.astype("M8[D]")

    if kind in "mM":
        values = values.astype(values.dtype.newbyteorder("="), copy=False).view(np.int64)
    elif kind == "f" and values.itemsize <= 8:
        # Read as integers, the bits of floats ascend with them, once those of the negative floats
        # are inverted. Adding 0.0 turns -0.0 into 0.0.
        values = np.add(values, 0.0, dtype=np.float64).view(np.int64)
        np.bitwise_xor(values, 2**63 - 1, out=values, where=values < 0)
    elif not np.can_cast(values.dtype, np.int64):  # such as uint64, which is ranked instead
        values = column.encode(rows.threads)[0]
    missing = missing if missing is not None and missing.any() else None
    ticks = np.require(values, np.int64, ["C", "A"])
    return Clock(ticks, missing, times, column.aware, holds, periods)
