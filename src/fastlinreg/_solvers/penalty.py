"""Choosing each entry's ridge from candidates, by exact leave-one-out error."""

import numpy as np

from .._core.typing import Flags, Floats


class Choice:
    """The least score so far, for each of some entries.

    The first of equal scores wins. Where no candidate has a score, the largest is the safest.
    """

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.best = np.full(shape, np.inf)

    def offer(self, score: Floats, is_largest: bool) -> Flags:
        """Take a candidate's scores, and return where it is now the choice."""
        better: Flags = (score < self.best) | (is_largest & np.isinf(self.best))
        self.best = np.fmin(self.best, score)
        return better
