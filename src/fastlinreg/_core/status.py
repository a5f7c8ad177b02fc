"""``Status``, which says how each problem ended, and the warning about those that are not OK.

The kernels write these codes and files store them, so the numbers must never change. Code also
relies on their order: a status up to ``RANK_DEFICIENT`` means that the least cost was reached.
"""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of one problem. ``Fit.status`` holds these codes."""

    OK = 0
    """The solution is unique, and was found."""
    RANK_DEFICIENT = 1
    """Many solutions fit equally well. ``Fit.aliased`` marks the columns concerned."""
    TOO_FEW_ROWS = 2
    """There are too few usable rows, so the parameters are NaN."""
    NONFINITE = 3
    """The data hold an infinity or the solution overflows, so the parameters are NaN."""
    NOT_CONVERGED = 4
    """An iteration ended before its result could be verified. Its last parameters are kept."""
    DIVERGED = 5
    """The cost of a gradient descent rose, so the parameters are NaN."""


class FitWarning(UserWarning):
    """Some problems of a call did not end with ``Status.OK``."""
