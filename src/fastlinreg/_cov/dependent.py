"""Clustered, Newey-West and Driscoll-Kraay errors in any layout. docs/errors.md has the formulas.

Each is a fit of the rows in order of period, whose solver adds up the meat (see bartlett.py).
What is left for here is the order, the lags, and the small-sample factor.
"""

from collections.abc import Callable

import numpy as np

from .._core.grouping import Dependence
from .._core.status import Status
from .._core.terms import terms_of
from .._core.typing import AnyArray, Ints
from .._estimates import Estimates
from .._layouts.periods import KeyedRows, keyed_rows
from .._layouts.rows import RowLayout
from .._spec import Spec
from . import two_way
from .factors import cluster_factor, ratio, scale_covariance

Solve = Callable[[Spec, RowLayout, Ints | int], Estimates]  # the last is the lags


def estimate(
    spec: Spec, layout: RowLayout, keys: Dependence, solve: Solve, scatter: bool
) -> Estimates:
    """``scatter`` tells that ``solve`` takes the periods of a long problem in any order."""
    if not keys.clusters and keys.time is None:
        return _newey_west(spec, layout, solve)
    out = None
    for problems, rows in keyed_rows(layout, keys, spec.threads, scatter):
        found = (_clustered if rows.time is None else _over_time)(spec, rows, solve)
        if problems is None:
            return found
        out = out or _unsolved(spec, layout, keys)
        out.put((problems[:, None] * layout.n_targets + np.arange(layout.n_targets)).ravel(), found)
    return out or _unsolved(spec, layout, keys)


def default_lags(n_times: AnyArray) -> Ints:
    # The margin keeps a whole number whole, as at 100 and 51,200 times.
    return np.floor(4 * (n_times / 100) ** (2 / 9) + 1e-9).astype(np.int64)


def _unsolved(spec: Spec, layout: RowLayout, keys: Dependence) -> Estimates:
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


def _newey_west(spec: Spec, layout: RowLayout, solve: Solve) -> Estimates:
    lags: Ints | int
    if spec.lags is not None:
        lags = spec.lags
    elif not spec.drop and layout.data.weights is None:
        problems, starts, stops = layout.ranges()
        lags = np.zeros(layout.n_problems, np.int64)
        lags[problems] = default_lags(stops - starts)
        lags = lags.repeat(layout.n_targets)
    else:
        counting = spec.changed(cov_type="classical", ridge=0.0, full_cov=False, progress=False)
        lags = default_lags(solve(counting, layout, 0).n_obs)
    out = solve(spec, layout, lags)
    out.df_test, out.n_clusters = out.n_obs - out.rank, None
    scale_covariance(out, 1.0 if spec.small_sample == "none" else ratio(out.n_obs, out.df_test))
    return out


def _over_time(spec: Spec, rows: KeyedRows, solve: Solve) -> Estimates:
    assert rows.time is not None
    layout, n_times = None, None
    if not spec.drop and rows.data.weights is None:
        n_times = rows.n_times.repeat(
            rows.data.n_targets * (rows.data.n_problems if rows.shared else 1)
        )
    elif rows.clusters or spec.lags is None:  # only a fit tells which times an entry uses
        layout = rows.layout([rows.time])
        n_times = _cells(solve(spec.changed(ridge=0.0, full_cov=False, progress=False), layout, 0))
    lags = spec.lags if n_times is None or spec.lags is not None else default_lags(n_times)
    assert lags is not None
    if rows.clusters or layout is None:
        layout = rows.layout([*rows.clusters, rows.time], int(np.max(lags, initial=0)))
    out = solve(spec, layout, lags)
    n_times = _cells(out) if n_times is None else n_times
    out.df_test, out.n_clusters = np.minimum(n_times - 1, out.n_obs - out.rank).clip(0), None
    scale_covariance(out, cluster_factor(spec, out, n_times))
    return out


def _clustered(spec: Spec, rows: KeyedRows, solve: Solve) -> Estimates:
    if len(rows.clusters) == 1:
        out = solve(spec, rows.layout(rows.clusters), 0)
        scale_covariance(out, cluster_factor(spec, out, _cells(out)))
    else:
        first, second = rows.clusters
        parts = [solve(spec, rows.layout(k), 0) for k in ([first], [second], [first, second])]
        out, fewest = parts[0], np.minimum(_cells(parts[0]), _cells(parts[1]))
        for part in parts:
            count = _cells(part) if spec.small_sample == "each" else fewest
            scale_covariance(part, cluster_factor(spec, part, np.where(fewest > 1, count, 0)))
        two_way.combine(out, parts[1], parts[2], terms_of(rows.data.n_features, spec.degree))
        out.n_clusters = fewest
    if out.root is not None:  # where every variance is rounding, so is that of any prediction
        out.root[np.isnan(out.stderr).all(axis=1) & (out.status == Status.OK)] = np.nan
    out.df_test, out.lags = np.maximum(_cells(out) - 1, 0), None
    return out


def _cells(out: Estimates) -> Ints:
    assert out.n_clusters is not None
    return out.n_clusters
