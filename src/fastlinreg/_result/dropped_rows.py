"""The number of rows that ``missing="drop"`` left out, for ``summary``.

Solvers count only the rows that they use. So a fit also records the rows that it was *given*,
and the rows dropped are the difference. This needs no pass over the data, but cannot tell a row
with a missing value from a row of weight 0. A rolling fit records nothing, because its windows
share rows and their lengths are not kept.
"""

import numpy as np

from .._estimates import Estimates
from .._layouts.layout import Layout
from .._layouts.rows import RowLayout
from .figures import Figures
from .naming import counted


def record_given_rows(estimates: Estimates, layout: Layout, n_rows: int) -> None:
    """Record that the data had ``n_rows`` rows: for each problem of a stack, or for all groups."""
    if layout.name == "stack":
        estimates.given_rows = n_rows
    elif layout.name == "groups":
        # The total counts the rows without a key too, which are given to no group.
        estimates.given_rows_in_all = n_rows
        if isinstance(layout, RowLayout) and layout.groups and layout.n_problems:
            sizes = np.diff(layout.groups.offsets).repeat(layout.n_targets)
            estimates.given_rows = np.resize(sizes, len(estimates.status))  # for each candidate


def describe_dropped_rows(fit: Figures) -> str:
    """Say how many rows were dropped. The text is empty if none were, or if that is not known."""
    estimates, axes = fit._estimates, fit._axes
    n_targets = int(np.prod(axes.targets))
    # All candidates use the same rows, so the first stands for the others.
    first = slice(int(np.prod(axes.batch)) * n_targets if len(estimates.status) else 0)
    if estimates.given_rows_in_all is not None:
        given = estimates.given_rows_in_all * n_targets
    elif estimates.given_rows is not None:
        given = np.broadcast_to(estimates.given_rows, len(estimates.status))[first].sum()
    else:
        return ""
    dropped = given - estimates.n_obs[first].sum()
    if estimates.n_singletons is not None:
        dropped -= estimates.n_singletons[first].sum()
    if not dropped:
        return ""
    return (
        f"{dropped:,} of {counted(given, 'row')} dropped as missing"
        + (" or for a weight of 0" if estimates.log_weights is not None else "")
        + (", counted for each target" if n_targets > 1 else "")
    )
