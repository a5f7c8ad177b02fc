"""How the rows of a long table fall into groups and windows.

A *position* numbers the rows in sorted order; ``order`` maps it to the caller's row.
"""

from dataclasses import dataclass

from .typing import Ints, RowIndex

MAX_SORTED_ROWS = 2**31 - 1


@dataclass(slots=True)
class Groups:
    """Group g holds positions offsets[g] to offsets[g + 1]."""

    offsets: Ints
    # None where positions are rows. It leaves out rows whose key or time is missing.
    order: RowIndex | None = None


@dataclass(slots=True)
class Windows:
    """One window for each position. With neither length nor span, windows expand."""

    groups: Groups
    clock: Ints | None = None  # the time of each *row* in ticks; ascending within each group
    length: int | None = None  # in rows
    span: int | None = None  # in ticks: the window is (t - span, t]
    longest_gap: int | None = None  # in ticks: a lagged span that ended longer ago is empty
    lag: int = 0
    halflife: float | None = None
    halflife_in_ticks: bool = False  # else in rows
