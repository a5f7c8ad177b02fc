"""The cost history, in memory that follows the steps taken."""

import numpy as np

from ..._core.descent import Steps
from ..._core.memory import require_memory
from ..._core.typing import Floats, Ints

_MOST_BY_DEFAULT = 10**8  # steps, of all rates together


class History:
    """Collects the costs of a batch's runs from any thread."""

    def __init__(self, settings: Steps, count: int) -> None:
        self.kept, self.asked, self.count = settings.history, settings.history_asked, count
        self.parts: list[tuple[Ints, Floats]] = []
        if not settings.tol and settings.cost_tol is None:  # the steps are known beforehand
            self._admits(count, settings.max_iter)

    def _admits(self, count: int, steps: int) -> bool:
        """Whether so many costs may be kept. A default is given up, where a request is refused."""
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
        """Some runs' rows with room for so many steps, or None if no history is kept."""
        if steps < costs.shape[1]:
            return costs
        if not self._admits(len(costs), steps):
            return None
        wider = np.empty((len(costs), steps + 1))
        wider[:, : costs.shape[1]] = costs
        return wider

    def add(self, entries: Ints, costs: Floats, steps: Ints) -> None:
        costs = costs[:, : steps.max() + 1].copy()
        costs[np.arange(costs.shape[1]) > steps[:, None]] = np.nan
        self.parts.append((entries, costs))
        self._admits(self.count, costs.shape[1] - 1)

    def joined(self) -> Floats | None:
        """(entries, steps + 1), with NaN after a run has stopped."""
        if not self.kept:
            return None
        width = max((costs.shape[1] for _, costs in self.parts), default=1)
        whole = np.full((self.count, width), np.nan)
        while self.parts:
            entries, costs = self.parts.pop()
            whole[entries, : costs.shape[1]] = costs
        return whole
