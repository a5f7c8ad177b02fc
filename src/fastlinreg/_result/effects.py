"""Absorbed effects in a result: as ``Fit.effects`` shows them, and at the levels of new rows.

A fit keeps an ``EffectTable`` for each key, which lists its *cells*: the pairs of an entry (one
target of one problem) and a level that occurs in it. _core/effects.py describes the tables.
"""

from typing import Any, NamedTuple

import numpy as np

from .._core.effects import PROBE_TOLERANCE, EffectTable
from .._core.memory import require_memory
from .._core.typing import AnyArray, Floats, Ints, RowIndex

# An index of all possible cells saves a search for each lookup. It is built if it has no more than
# this many items for each lookup.
_MAX_CELLS_PER_LOOKUP = 4


class Effects(NamedTuple):
    """One key's fixed effects."""

    levels: Any  # ascending; tuples for a key of several columns
    values: Floats  # (*shape, levels)


def name_of_key(levels: Any) -> str:
    """Return the name of an absorbed key, such as "firm" or "region:year"."""
    return ":".join(levels.names)


def levels_in_use(table: EffectTable) -> Ints:
    """Return the levels that have an effect in at least one entry."""
    used = np.zeros(table.n_levels, np.bool_)
    used[table.cells[~np.isnan(table.values)] % max(table.n_levels, 1)] = True
    return np.flatnonzero(used)


def spread_out(table: EffectTable, levels: Any, shape: tuple[int, ...], n_entries: int) -> Effects:
    """Return a table as a dense array (*shape, levels), with NaN where an entry lacks a level.

    ``levels`` holds the key's values, as the caller gave them.
    """
    used, known = levels_in_use(table), ~np.isnan(table.values)
    require_memory(8 * n_entries * len(used), "the effects", "take them from a slice of the fit")
    entries, own = np.divmod(table.cells[known], max(table.n_levels, 1))
    values = np.full((n_entries, len(used)), np.nan)
    values[entries, used.searchsorted(own)] = table.values[known]
    values.setflags(write=False)
    return Effects(levels.take(used).values, values.reshape(*shape, len(used)))


class EffectsOfRows:
    """Looks up the effects at new rows, block by block.

    ``codes`` holds the level of each row in each key, or -1 for an unknown level. ``count`` is
    about how many pairs of an entry and a row will be looked up.
    """

    def __init__(
        self,
        tables: tuple[EffectTable, ...],
        codes: tuple[RowIndex, ...],
        n_entries: int,
        count: int,
    ) -> None:
        self.tables, self.codes = tables, codes
        self.places: list[AnyArray | None] = [None] * len(tables)
        for at, table in enumerate(tables):
            if 0 < n_entries * table.n_levels <= _MAX_CELLS_PER_LOOKUP * count:
                self.places[at] = places = np.full(n_entries * table.n_levels, -1)
                places[table.cells] = np.arange(len(table.cells))

    def at(self, entries: Ints, rows: tuple[Any, ...]) -> tuple[Floats, Floats]:
        """Return the sums over the keys of the effects, and of the drifts.

        ``rows`` indexes the codes, so that they broadcast against ``entries``. The sum of effects
        is NaN where an entry lacks a level, and where the data do not determine the sum.
        """
        sums = np.zeros((3, *np.broadcast_shapes(entries.shape, self.codes[0][rows].shape)))
        known = np.ones(sums.shape[1:], np.bool_)
        for table, codes, places in zip(self.tables, self.codes, self.places, strict=True):
            if not len(table.cells):
                return sums[0] + np.nan, sums[2]
            cells = entries * table.n_levels + codes[rows]
            if places is None:
                found = table.cells.searchsorted(cells)
                known &= table.cells.take(found, mode="clip") == cells
            else:
                found = places.take(cells, mode="clip")
                known &= found >= 0
            known &= codes[rows] >= 0
            for total, own in zip(sums, (table.values, table.probes, table.drifts), strict=True):
                if own is not None:
                    total += own.take(found, mode="clip")
        return np.where(known & (np.abs(sums[1]) < PROBE_TOLERANCE), sums[0], np.nan), sums[2]
