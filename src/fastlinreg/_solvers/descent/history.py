"""The history of ``gradient_descent``: J after each step of each run, and perhaps theta.

``max_iter`` may be far larger than the steps that runs take, so the history is not allocated in
advance. Each set of runs widens its own array as it goes, and hands the array in when it ends.
``joined`` then makes one array of all the parts.

An *entry* is one target of one problem.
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
        self.keeps_params = settings.params_history
        self.visits: list[tuple[Ints, Ints, Floats]] = []  # entries, their steps, and parameters
        self.n_visited = 0  # the values in ``visits``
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

    def add_params(self, entries: Ints, steps: Ints, params: Floats) -> None:
        """Take in the parameters of some runs after so many steps. A later call overrides them."""
        self.n_visited += params.size
        _require_room_for_params(2 * self.n_visited)
        self.visits.append((entries, steps.copy(), params))

    def joined_params(self, n_params: int) -> Floats | None:
        """Return the parameters as (entries, steps + 1, n_params), and NaN after a run's end."""
        if not self.keeps_params:
            return None
        width = 1 + max((int(steps.max()) for _, steps, _ in self.visits), default=0)
        _require_room_for_params(self.count * width * n_params)
        whole = np.full((self.count, width, n_params), np.nan)
        for entries, steps, params in self.visits:
            whole[entries, steps] = params
        return whole


def _require_room_for_params(n_values: int) -> None:
    require_memory(8 * n_values, "params_history", "pass history=True, or lower max_iter")
