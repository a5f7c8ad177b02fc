"""Absorbed effects in a result: as ``Fit.effects`` shows them, and at the levels of new rows."""

from typing import Any, NamedTuple

import numpy as np

from .._core.effects import PROBE_TOLERANCE, EffectTable
from .._core.memory import require_memory
from .._core.typing import AnyArray, Floats, Ints, RowIndex


class Effects(NamedTuple):
    """One key's fixed effects."""

    levels: Any  # ascending; tuples for a key of several columns
    values: Floats  # (*shape, levels)


def name_of_key(levels: Any) -> str:
    return ":".join(levels.names)


def levels_in_use(table: EffectTable) -> Ints:
    used = np.zeros(table.n_levels, np.bool_)
    used[table.cells[~np.isnan(table.values)] % max(table.n_levels, 1)] = True
    return np.flatnonzero(used)


def spread_out(table: EffectTable, levels: Any, shape: tuple[int, ...], n_entries: int) -> Effects:
    used, known = levels_in_use(table), ~np.isnan(table.values)
    require_memory(8 * n_entries * len(used), "the effects", "take them from a slice of the fit")
    entries, own = np.divmod(table.cells[known], max(table.n_levels, 1))
    values = np.full((n_entries, len(used)), np.nan)
    values[entries, used.searchsorted(own)] = table.values[known]
    values.setflags(write=False)
    return Effects(levels.take(used).values, values.reshape(*shape, len(used)))


class EffectsOfRows:
    """Looks up about ``count`` pairs of an entry and a row, block by block."""

    def __init__(
        self,
        tables: tuple[EffectTable, ...],
        codes: tuple[RowIndex, ...],
        n_entries: int,
        count: int,
    ) -> None:
        self.tables, self.codes = tables, codes
        # A place for every cell spares each pair a search, where there are pairs enough.
        self.places: list[AnyArray | None] = [None] * len(tables)
        for at, table in enumerate(tables):
            if 0 < n_entries * table.n_levels <= 4 * count:
                self.places[at] = places = np.full(n_entries * table.n_levels, -1)
                places[table.cells] = np.arange(len(table.cells))

    def at(self, entries: Ints, rows: tuple[Any, ...]) -> tuple[Floats, Floats]:
        """The sums of the effects, NaN where undetermined, and those of the drifts.

        ``rows`` indexes the codes, so that they broadcast against the entries.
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
