"""Absorbed keys as solvers take them, and their effects as a fit keeps them."""

from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Floats, Ints, RowIndex

# Probes are of size 1, so a determined row's sum is far under this, and another's seldom is.
PROBE_TOLERANCE = 1e-6


class KeyCodes(NamedTuple):
    codes: RowIndex  # of each row; -1 where missing
    n_levels: int


class EffectTable(NamedTuple):
    """One key's effects. A *cell* is a level that an entry used: entry * n_levels + level.

    A row's prediction is that of the local basis plus the values of its cells.
    """

    n_levels: int
    cells: Ints  # ascending
    values: Floats
    # With several keys: a generic null vector of the indicators. Levels that the data connect
    # have probes that sum to 0.
    probes: Floats | None = None
    # With singular="nan": the part of ``Estimates.absorbed_test``'s mix that the effects explain.
    drifts: Floats | None = None

    def arrays(self) -> dict[str, AnyArray]:
        return {name: one for name, one in self._asdict().items() if isinstance(one, np.ndarray)}

    def take(self, entries: Ints) -> "EffectTable":
        starts, stops = (self.cells.searchsorted((entries + end) * self.n_levels) for end in (0, 1))
        counts = stops - starts
        picked = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        taken = {name: array[picked] for name, array in self.arrays().items()}
        taken["cells"] += np.repeat((np.arange(len(entries)) - entries) * self.n_levels, counts)
        return EffectTable(self.n_levels, **taken)

    @staticmethod
    def joined(parts: "list[EffectTable]") -> "EffectTable":
        """One table from parts in any order."""
        whole = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].arrays()
        }
        if (np.diff(whole["cells"]) < 0).any():
            order = np.argsort(whole["cells"], kind="stable")
            whole = {name: array[order] for name, array in whole.items()}
        return EffectTable(parts[0].n_levels, **whole)
