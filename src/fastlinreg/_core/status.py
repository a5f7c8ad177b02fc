"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of one problem. ``Fit.status`` holds these codes."""

    OK = 0
    RANK_DEFICIENT = 1
    TOO_FEW_ROWS = 2
    NONFINITE = 3
    NOT_CONVERGED = 4
    DIVERGED = 5


class FitWarning(UserWarning):
    """Some problems of a call did not end with ``Status.OK``."""
