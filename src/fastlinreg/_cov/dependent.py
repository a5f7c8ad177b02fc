"""Clustered, Newey-West and Driscoll-Kraay errors, for any layout that keeps its rows.

All three allow the noise of different rows to be correlated. Each is a sandwich, whose meat sums
the scores of the rows over *periods*: clusters, times, or single rows. The solvers compute that sum
while they fit rows that come in order of period (see bartlett.py). This module sits between
_plan.py and the solvers. It puts the rows in that order, chooses the lags, and applies the
small-sample factor. AR(1) errors also need the order of the rows, but are no such sandwich, and are
handed on to ar1.py.

A *layout* holds a call's data, and says which rows form each problem. Arrays have a value for each
*entry*, which is one target of one problem.

docs/errors.md has the formulas. They follow Liang and Zeger (1986, "Longitudinal data analysis
using generalized linear models"), Newey and West (1987, "A simple, positive semi-definite,
heteroskedasticity and autocorrelation consistent covariance matrix"), and Driscoll and Kraay (1998,
"Consistent covariance matrix estimation with spatially dependent panel data").
"""

import numpy as np

from .._core.grouping import Dependence
from .._core.status import Status
from .._core.terms import terms_of
from .._core.typing import AnyArray, Ints
from .._estimates import Estimates
from .._layouts.periods import KeyedRows, keyed_rows
from .._layouts.rows import RowLayout
from .._spec import Spec
from . import ar1, two_way
from .factors import cluster_factor, ratio, scale_covariance
from .scores import SolveWithLags, one_way_fits


def estimate(
    spec: Spec, layout: RowLayout, keys: Dependence, solve: SolveWithLags, *, scatter: bool
) -> Estimates:
    """Fit every entry of the layout, with the errors that the keys call for.

    ``scatter`` says that ``solve`` can take the periods of a long problem in any order.
    """
    if spec.cov_type == "ar1":
        return ar1.estimate(spec, layout, keys, solve)
    if not keys.clusters and keys.time is None:
        return _newey_west(spec, layout, solve)
    out = None
    for problems, rows in keyed_rows(layout, keys, spec.threads, scatter=scatter):
        found = (_clustered if rows.time is None else _driscoll_kraay)(spec, rows, solve)
        if problems is None:
            return found
        out = out or _unsolved(spec, layout, keys)
        out.put((problems[:, None] * layout.n_targets + np.arange(layout.n_targets)).ravel(), found)
    return out or _unsolved(spec, layout, keys)


def default_lags(n_times: AnyArray) -> Ints:
    """Return the usual rule of thumb, floor(4 * (T / 100) ** (2 / 9)), for T times."""
    # The 1e-9 keeps rounding from lowering a whole number, as at 100 and 51,200 times.
    return np.floor(4 * (n_times / 100) ** (2 / 9) + 1e-9).astype(np.int64)


def _unsolved(spec: Spec, layout: RowLayout, keys: Dependence) -> Estimates:
    """Return estimates for all entries, as they stand for a problem without rows."""
    entries = layout.n_problems * layout.n_targets
    out = Estimates.allocate(entries, terms_of(layout.n_features, spec.degree), spec)
    out.mark_unsolved(slice(None), Status.TOO_FEW_ROWS)
    out.n_obs[:], out.df_test = 0, np.zeros(entries, np.int64)
    out.log_weights = None if layout.data.weights is None else np.zeros(entries)
    if spec.cov_type == "cluster":
        out.lags = None
        if len(keys.clusters) == 2 and out.root is not None:
            out.negative_root = out.root.copy()
    else:
        out.n_clusters = None
    return out


def _newey_west(spec: Spec, layout: RowLayout, solve: SolveWithLags) -> Estimates:
    """Fit with HAC errors, where each row is a period and the rows are in order of time."""
    lags: Ints | int
    if spec.lags is not None:
        lags = spec.lags
    elif not spec.drop and layout.data.weights is None:
        problems, starts, stops = layout.ranges()
        lags = np.zeros(layout.n_problems, np.int64)
        lags[problems] = default_lags(stops - starts)
        lags = lags.repeat(layout.n_targets)
    else:  # only a fit tells how many rows each entry uses
        counting = spec.changed(cov_type="classical", ridge=0.0, full_cov=False, progress=False)
        lags = default_lags(solve(counting, layout, 0).n_obs)
    out = solve(spec, layout, lags)
    out.df_test, out.n_clusters = out.n_obs - out.rank, None
    scale_covariance(out, 1.0 if spec.small_sample == "none" else ratio(out.n_obs, out.df_test))
    return out


def _driscoll_kraay(spec: Spec, rows: KeyedRows, solve: SolveWithLags) -> Estimates:
    """Fit with HAC errors over the key of time, within each cluster if there are clusters."""
    assert rows.time is not None
    layout, n_times = None, None
    if not spec.drop and rows.data.weights is None:
        n_times = rows.n_times.repeat(
            rows.data.n_targets * (rows.data.n_problems if rows.shared else 1)
        )
    elif rows.clusters or spec.lags is None:  # only a fit tells which times an entry uses
        layout = rows.layout([rows.time])
        n_times = _n_periods(
            solve(spec.changed(ridge=0.0, full_cov=False, progress=False), layout, 0)
        )
    lags = spec.lags if n_times is None or spec.lags is not None else default_lags(n_times)
    assert lags is not None
    if rows.clusters or layout is None:
        layout = rows.layout([*rows.clusters, rows.time], int(np.max(lags, initial=0)))
    out = solve(spec, layout, lags)
    n_times = _n_periods(out) if n_times is None else n_times
    out.df_test, out.n_clusters = np.minimum(n_times - 1, out.n_obs - out.rank).clip(0), None
    scale_covariance(out, cluster_factor(spec, out, n_times))
    return out


def _clustered(spec: Spec, rows: KeyedRows, solve: SolveWithLags) -> Estimates:
    """Fit with errors that are clustered by one key or by two."""
    ways = [[key] for key in rows.clusters] + [rows.clusters] * (len(rows.clusters) == 2)
    parts = one_way_fits(spec, rows, solve) or [solve(spec, rows.layout(way), 0) for way in ways]
    return join_ways(spec, parts)


def join_ways(spec: Spec, parts: list[Estimates]) -> Estimates:
    """Return the clustered fit, given the fit by one key, or those by two keys and by their pairs.

    The parts have no small-sample factor yet, and are overwritten.
    """
    out = parts[0]
    if len(parts) == 1:
        scale_covariance(out, cluster_factor(spec, out, _n_periods(out)))
    else:
        fewest = np.minimum(_n_periods(parts[0]), _n_periods(parts[1]))
        for part in parts:
            count = _n_periods(part) if spec.small_sample == "each" else fewest
            scale_covariance(part, cluster_factor(spec, part, np.where(fewest > 1, count, 0)))
        two_way.combine(out, parts[1], parts[2], spec.degree)
        out.n_clusters = fewest
    if out.root is not None:  # where every variance is rounding, so is that of any prediction
        out.root[np.isnan(out.stderr).all(axis=1) & (out.status == Status.OK.value)] = np.nan
    out.df_test, out.lags = np.maximum(_n_periods(out) - 1, 0), None
    return out


def _n_periods(out: Estimates) -> Ints:
    """Return how many periods the solver met in each entry."""
    assert out.n_clusters is not None
    return out.n_clusters
