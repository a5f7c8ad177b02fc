"""Fill values: levels in which a column is one huge constant, such as 1e20 for "no data".

The effect of such a level explains the constant exactly, so the fill does not change the slopes.
But beside 1e20, the rest of the column would pass for rounding, and the other effects would lose
all their digits. So the fill is replaced by an ordinary value of the column before the demeaning,
and the difference is added to that level's effect afterwards.
"""

from typing import NamedTuple

import numpy as np

from ..._core.typing import Flags, Floats
from .panel import Panel

_MIN_FILL_RATIO = 1e3  # to the largest of the other values; a smaller fill does no harm


class Fills(NamedTuple):
    """The fill values of one column."""

    places: Flags  # the rows that hold a fill, in the panel's order
    stand_ins: Floats  # for each of the panel's rows: its value once the fills are replaced
    effects: Floats  # for each node: what the replacement takes from its rows


def find_fills(panel: Panel, column: Floats) -> Fills | None:
    """Look for fills in a column, whose rows are in the panel's order."""
    places, effects = np.zeros(len(column), np.bool_), np.zeros(panel.n_nodes)
    for codes in panel.codes:
        value_of = np.zeros(panel.n_nodes)
        value_of[codes] = column  # any row's value will do
        varies = np.zeros(panel.n_nodes, np.bool_)
        varies[codes[value_of[codes] != column]] = True
        if not varies.any():  # this key explains the whole column
            return None
        largest, stand_in = np.zeros((2, panel.n_problems))
        owners, values = panel.owners[varies], value_of[varies]
        np.maximum.at(largest, owners, np.abs(values))
        stand_in[owners] = values
        has_others = np.bincount(owners, minlength=panel.n_problems) > 0
        is_huge = np.abs(value_of) > _MIN_FILL_RATIO * largest[panel.owners]
        is_fill = is_huge & ~varies & has_others[panel.owners]
        if is_fill.any():
            effects += np.where(is_fill, value_of - stand_in[panel.owners], 0)
            places |= is_fill[codes]
            column = np.where(is_fill[codes], panel.for_places(stand_in), column)
    return Fills(places, column, effects) if places.any() else None
