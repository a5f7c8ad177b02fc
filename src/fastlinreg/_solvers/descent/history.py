"""The cost history of ``gradient_descent``: J after each step of each run.

``max_iter`` may be far larger than the steps that runs take, so the history is not allocated in
advance. Each set of runs widens its own array as it goes, and hands the array in when it ends.
``joined`` then makes one array of all the parts.
"""

import numpy as np

from ..._core.descent import Steps
from ..._core.memory import require_memory
from ..._core.typing import Floats, Ints

_MOST_BY_DEFAULT = 10**8  # a history that nobody asked for is given up beyond this many costs


class History:
    """Collects the costs of ``count`` runs. Any thread may add to it."""

    def __init__(self, settings: Steps, count: int) -> None:
        self.kept, self.asked, self.count = settings.history, settings.history_asked, count
        self.parts: list[tuple[Ints, Floats]] = []
        if not settings.tol and settings.cost_tol is None:  # the steps are known beforehand
            self._admits(count, settings.max_iter)

    def _admits(self, count: int, steps: int) -> bool:
        """Tell whether the history is still kept, once ``count`` runs have taken so many steps.

        Raise an error if it is kept and would not fit in memory.
        """
        if not self.asked and self.count * steps > _MOST_BY_DEFAULT:
            self.kept = False
        if self.kept:
            require_memory(
                8 * count * (steps + 1),
                f"the cost history of {count:,} x {steps:,} steps",
                "pass history=False, or lower max_iter",
            )
        return self.kept

    def widened(self, costs: Floats, steps: int) -> Floats | None:
        """Return some runs' costs with room for ``steps`` steps, or None if no history is kept."""
        if steps < costs.shape[1]:
            return costs
        if not self._admits(len(costs), steps):
            return None
        wider = np.empty((len(costs), steps + 1))
        wider[:, : costs.shape[1]] = costs
        return wider

    def add(self, entries: Ints, costs: Floats, steps: Ints) -> None:
        """Take in the costs of finished runs, given their entries and their numbers of steps."""
        costs = costs[:, : steps.max() + 1].copy()
        costs[np.arange(costs.shape[1]) > steps[:, None]] = np.nan
        self.parts.append((entries, costs))
        self._admits(self.count, costs.shape[1] - 1)

    def joined(self) -> Floats | None:
        """Return all costs with shape (entries, steps + 1), and NaN after a run has stopped."""
        if not self.kept:
            return None
        width = max((costs.shape[1] for _, costs in self.parts), default=1)
        whole = np.full((self.count, width), np.nan)
        while self.parts:
            entries, costs = self.parts.pop()
            whole[entries, : costs.shape[1]] = costs
        return whole
