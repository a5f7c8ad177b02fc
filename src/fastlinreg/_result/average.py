"""Fama-MacBeth estimates: the mean of each parameter over a fit's first axis, with its error.

Let b[t] be a parameter's estimate in period t, of T periods in which it is determined. Its score is
s[t] = (b[t] - mean) / sqrt(T (T - 1)). With L lags, the variance of the mean is

    sum over t and u of max(0, 1 - |t - u| / (L + 1)) * s[t] * s[u].

That equals the sum of the squares of all moving sums of L + 1 scores, divided by L + 1. A QR
factorisation of the moving sums therefore gives a square root of the covariance, which is the form
in which a fit keeps it.

The methods are from Fama and MacBeth (1973), "Risk, return, and equilibrium: empirical tests", and
Newey and West (1987), "A simple, positive semi-definite, heteroskedasticity and autocorrelation
consistent covariance matrix".
"""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._core.checks import read_count
from .._core.memory import require_memory
from .._core.status import Status
from .._core.typing import Ints
from .._cov.bartlett import window_sums
from .._data.frames import recognise
from .._data.keys.groups import RowContext
from .._data.keys.keys import Keys
from .._data.keys.order import order_in_time
from .._estimates import Estimates
from .._spec import Spec
from .axes import ProblemAxes
from .figures import Figures
from .selection import select

AnyFit = TypeVar("AnyFit", bound=Figures)

_BYTES_PER_SCORE = 40  # five float64 arrays of that shape are alive at once


def average(fit: AnyFit, lags: Any) -> AnyFit:
    """Return the average over the first axis, as a fit without that axis: see ``Fit.average``."""
    lags, axes = read_count(lags, "lags", least=0), fit._axes
    if not fit.shape or axes.candidates:
        remedy = "call best() first" if axes.candidates else "this is a single fit"
        raise ValueError(f"average needs a first axis of problems or targets; {remedy}")
    if axes.layout == "rolling":
        raise ValueError(
            "average takes fits as separate samples, but rolling windows share rows, so its errors "
            "would be far too small; use fit_groups with a key for each period, or for the mean "
            "alone np.nanmean(fit.params, axis=0)"
        )
    if lags and axes.keys is not None:
        fit = select(fit, _in_order_of_time(axes.keys))
    source = fit._estimates
    n_fits, entries, k = fit.shape[0], math.prod(fit.shape[1:]), len(fit._names)
    # Below, arrays have the axes (fits to average, entries of the result, k parameters).
    require_memory(
        _BYTES_PER_SCORE * (n_fits + 2 * lags + k) * entries * k, f"an average with {lags:,} lags"
    )
    solved = source.status <= Status.RANK_DEFICIENT
    used = (solved[:, None] & ~fit._undetermined & ~np.isnan(source.params)).reshape(
        n_fits, entries, k
    )
    params, counts = source.params.reshape(used.shape), used.sum(axis=0)
    spec = Spec(fit._spec.intercept, fit._spec.degree, cov_type="hac", lags=lags, full_cov=True)
    out = Estimates.allocate(entries, fit._terms, spec)
    out.mark_unsolved(slice(None), Status.OK)
    with np.errstate(all="ignore"):
        mean = np.where(used, params, 0).sum(axis=0) / counts
        scores = np.where(used & (counts > 1), (params - mean) / np.sqrt(counts * (counts - 1)), 0)
        # Zeros let the moving sums run off both ends, and give the QR at least k rows.
        windows = window_sums(np.pad(scores, [(lags, lags + k), (0, 0), (0, 0)]), lags)
        root = np.asarray(np.linalg.qr(windows.swapaxes(0, 1), "r")) / math.sqrt(lags + 1)
        has_r2 = (solved & ~np.isnan(source.unexplained)).reshape(n_fits, entries)
        unexplained = np.where(has_r2, source.unexplained.reshape(has_r2.shape), 0)
        out.unexplained = unexplained.sum(axis=0) / has_r2.sum(axis=0)
    out.params, out.stderr = mean, np.where(counts > 1, np.hypot.reduce(root, axis=1), np.nan)
    out.n_obs = solved.reshape(n_fits, entries).sum(axis=0)
    out.df_params = np.maximum(counts - 1, 0)
    out.df_resid, out.effective_rows = np.maximum(out.n_obs - 1.0, 0), np.full(entries, np.nan)
    out.rank[:], out.aliased[:] = (counts > 0).sum(axis=1), counts[:, fit._spec.intercept :] == 0
    out.status[out.rank < k] = Status.RANK_DEFICIENT
    out.status[out.n_obs == 0] = Status.TOO_FEW_ROWS
    out.aliased[out.n_obs == 0] = False
    out.lags, out.n_clusters, out.null_test, out.local = np.full(entries, lags), None, None, None
    out = out.with_origins(fit._terms.n_features)
    # A root always has a column for the constant, even without an intercept.
    out.root = np.pad(root, [(0, 0), (0, 0), (1 - fit._spec.intercept, 0)])
    if fit._labels.absorbed:
        out.spans_constant = np.ones(entries, np.bool_)
    if axes.batch:
        left, labels = ProblemAxes((), axes.batch[1:], axes.targets), fit._labels
    else:
        left, labels = ProblemAxes((), (), axes.targets[1:]), replace(fit._labels, targets=None)
    return type(fit)(
        out, left, replace(spec, solver=fit.solver, singular="nan"), fit._terms, labels
    )


def _in_order_of_time(keys: Keys) -> Ints:
    """The positions of the groups from the earliest to the latest, for lags to count along."""
    if len(keys.columns) > 1:
        raise ValueError(
            f"lags count steps in time, but the groups have several keys {keys.names}; "
            "group by one column of dates, or leave out lags if the fits are independent"
        )
    (name,), times = keys.names, keys.values
    if keys.library:  # only the key's own type tells the order of its categories
        times = recognise(keys.to_series(keys.library)[name].to_native(), name)
    clock = order_in_time(times, RowContext(), what=f"lags count steps in time, but {name!r}")
    assert clock is not None
    return np.argsort(clock.ticks, kind="stable")
