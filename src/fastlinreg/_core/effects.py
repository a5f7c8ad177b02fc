"""Absorbed keys as an estimator takes them, and their fixed effects as a fit keeps them.

An *entry* is one target of one problem. Each entry has its own effects, for just the levels that
occur in its rows. A *cell* is such a pair of an entry and a level, and is numbered
entry * n_levels + level. A table lists only the cells that exist, so many small groups take no
more room than their rows do.
"""

from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Floats, Ints, RowIndex

# Each cell has a *probe* of about size 1 (see ``EffectTable``). A row's probes sum to far less than
# this if the data determine its prediction, and seldom do so otherwise.
PROBE_TOLERANCE = 1e-6


class KeyCodes(NamedTuple):
    """One absorbed key, as integers."""

    codes: RowIndex  # each row's level, from 0; -1 where the key is missing
    n_levels: int


class EffectTable(NamedTuple):
    """One key's effects in all entries, with an item in each array for each cell.

    A row's prediction is that of the slopes, about the origin of the fit, plus the value of its
    cell in every key's table.
    """

    n_levels: int
    cells: Ints  # ascending
    values: Floats
    # With several keys, only some sums of effects are determined. The probes are a generic null
    # vector of the levels' indicators, so they sum to 0 over the cells of exactly those sums.
    probes: Floats | None = None
    # With singular="nan", ``Estimates.absorbed_test`` holds a null combination of the demeaned
    # features. The drifts are the effects of that combination, which a row's test subtracts.
    drifts: Floats | None = None

    def arrays(self) -> dict[str, AnyArray]:
        """Return the arrays that this table has, by name."""
        return {name: one for name, one in self._asdict().items() if isinstance(one, np.ndarray)}

    def take(self, entries: Ints) -> "EffectTable":
        """Return the table of some entries, which are numbered anew in the order given."""
        starts, stops = (self.cells.searchsorted((entries + end) * self.n_levels) for end in (0, 1))
        counts = stops - starts
        picked = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        taken = {name: array[picked] for name, array in self.arrays().items()}
        taken["cells"] += np.repeat((np.arange(len(entries)) - entries) * self.n_levels, counts)
        return EffectTable(self.n_levels, **taken)

    @staticmethod
    def joined(parts: "list[EffectTable]") -> "EffectTable":
        """Join tables of different entries, which may come in any order."""
        whole = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].arrays()
        }
        if (np.diff(whole["cells"]) < 0).any():
            order = np.argsort(whole["cells"], kind="stable")
            whole = {name: array[order] for name, array in whole.items()}
        return EffectTable(parts[0].n_levels, **whole)
