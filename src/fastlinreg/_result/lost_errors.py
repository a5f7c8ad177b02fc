"""Robust and clustered standard errors that are NaN although the parameter is determined.

These errors come from a *sandwich* covariance (see _cov/), whose variances can be 0 or, with two
keys of clusters, negative. The solver then writes NaN but leaves the status as it is. This module
finds such parameters, and words a line about them for the warning and for ``Fit.summary``. It does
the same for robust losses on too few rows. An *entry* is one target of one problem.
"""

import numpy as np

from .._core.checks import quoted
from .._core.status import Status
from .._core.typing import Flags
from .._spec import LEAST_ROWS_FOR_ERRORS
from .figures import Figures
from .naming import counted, listing

_PARAMETERS_NAMED = 8


def lost_errors(fit: Figures) -> Flags:
    """Flag the (entries, parameters) whose sandwich gave no positive variance."""
    estimates = fit._estimates
    lost: Flags = np.isnan(estimates.stderr)
    if fit._spec.cov_type == "classical" or fit._spec.ridge or fit._is_average or not lost.any():
        return np.zeros_like(lost)
    has_errors = (estimates.status <= Status.RANK_DEFICIENT) & (fit._df > 0) & (fit._df_test > 0)
    # Unresolved residuals, too few rows and a robust scale of 0 have their own explanations.
    has_errors &= ~(np.isnan(estimates.resid_norm) | _lacks_rows_for_loss(fit))
    if estimates.robust_scale is not None:
        has_errors &= estimates.robust_scale != 0
    return lost & has_errors[:, None] & ~fit._undetermined


def _lacks_rows_for_loss(fit: Figures) -> Flags:
    """Flag the entries of a robust fit that have too few rows for standard errors."""
    estimates, least = fit._estimates, LEAST_ROWS_FOR_ERRORS.get(fit._spec.loss, 0)
    is_short = (estimates.n_obs < least * estimates.rank) & fit._solved
    return np.asarray(is_short & np.isnan(estimates.stderr).all(axis=1))


def explain_short_robust_fits(fit: Figures) -> list[str]:
    """Return a line for the summary, if some robust fit has too few rows for standard errors."""
    if fit._spec.loss == "squared" or not (is_short := _lacks_rows_for_loss(fit)).any():
        return []
    where = f" in {is_short.sum():,} of {counted(len(is_short), 'fit')}" * bool(fit.shape)
    return [
        f"The standard errors are NaN{where}: {fit._spec.describe('loss')} needs "
        f"{LEAST_ROWS_FOR_ERRORS[fit._spec.loss]} rows for each parameter to measure the noise. "
        "Fit fewer parameters, or use least squares."
    ]


def explain_lost_errors(fit: Figures, exempt: Flags | None = None) -> list[str]:
    """Return a line for the warning and the summary, if any entry that is not exempt needs one."""
    if fit._spec.cov_type == "classical":
        return []
    lost = lost_errors(fit)
    if exempt is not None:
        lost[exempt.ravel()] = False
    if not lost.any():
        return []
    columns = np.flatnonzero(lost.any(axis=0))
    names = listing([quoted(fit._names[at]) for at in columns[:_PARAMETERS_NAMED]], len(columns))
    where = f" in {lost.any(axis=1).sum():,} of {counted(len(lost), 'fit')}" * bool(fit.shape)
    cause = "An indicator of a single row leaves no residual to measure that row's noise by."
    if fit._spec.cov_type == "ar1":
        cause = (
            "No two rows in use are neighbours in time, so rho is unknown. If the rows are evenly "
            "spaced without the missing ones, remove those first."
        )
    elif fit._spec.has_dependent_rows:
        cause = (
            "An indicator of one cluster or time can make a variance 0. With two keys of "
            "clusters, V1 + V2 - V12 can be negative; then cluster by one key."
        )
    return [f"The standard error of {names} is NaN{where}: no positive variance was found. {cause}"]
