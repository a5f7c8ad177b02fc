"""Standard errors under first-order autoregressive noise: ``cov_type="ar1"``.

The coefficients stay those of least squares. With each row multiplied by the square root of its
weight, their covariance is

    sigma**2 (X'X)^-1 X'RX (X'X)^-1,    where R[i, j] = rho ** |i - j|.

i and j count a problem's rows in order of time, including the rows that were dropped. For m rows in
use, and r the autocorrelation of the residuals at lag 1:

- rho is r + (2 + 4 r) / m, limited to [0, 0.99]. Fitting a level and a trend biases r downwards by
  about that much.
- ``df_test`` is (df_resid + 2) / v - 2, rounded, and at least 1. v = (1 + rho) / (1 - rho) is the
  factor by which the autocorrelation inflates the variance of a mean. With gaps, v - 1 is
  multiplied by the share of the rows that still have their neighbour.

This module fits with classical errors, and then has _kernels/results/ar1.pxi pass over the rows to
correct them. An *entry* is one target of one problem. A *position* is a row's number in order of
problem and time, and a *range* is a row (problem, first position, position after the last).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .. import _kernels, _parallel
from .._core.data import EPS
from .._core.grouping import Dependence, Groups
from .._core.terms import count_terms, terms_of
from .._core.typing import Floats, Ints
from .._estimates import Estimates
from .._kernels.rows import Rows
from .._layouts.periods import keyed_rows
from .._layouts.rows import RowLayout
from .._spec import Spec
from . import shared

_MAX_TERMS = 500  # the kernel keeps four square matrices in each lane, which then take 64 MB
_LEAST_SHARING = 16  # targets that repay one more fit of their design, for a shared covariance
_TASK_VALUES = 2**19  # of the data, which one task reads
_LANES = 8  # the most series that a kernel takes at once
# A series is cut into pieces if it is at least this long, and holds over this share of all rows.
# It would otherwise leave lanes and threads idle.
_LEAST_LONG_ROWS, _LEAST_LONG_SHARE = 2**12, 1 / 32
_MAX_PIECE_ROWS = 65_000  # no power of two, so that the pieces do not clash in the cache

# Runs the kernel, given the ranges, the stages and the sums.
_RunStages = Callable[[Ints, int, Floats | None], None]


def estimate(
    spec: Spec,
    layout: RowLayout,
    keys: Dependence,
    solve: Callable[[Spec, RowLayout, int], Estimates],
) -> Estimates:
    """Fit every entry of the layout with ``solve``, and give it AR(1) errors."""
    if spec.ridge:
        raise ValueError("a fit with ridge has no standard errors, and would ignore cov_type='ar1'")
    if "sparse" in layout.traits:
        raise ValueError("cov_type='ar1' is not for a sparse X; pass X.toarray()")
    if (n_terms := count_terms(layout.n_features, spec.degree)) > _MAX_TERMS:
        raise ValueError(
            f"cov_type='ar1' takes up to {_MAX_TERMS:,} terms, but there are {n_terms:,}; "
            "pass cov_type='hac'"
        )
    in_order = layout if keys.time is None else _in_order_of_time(layout, keys, spec.threads)
    # Least squares does not depend on the order, and is quickest on the rows as they lie.
    has_all_times = keys.time is None or keys.time.min(initial=0) >= 0
    out = _fit_classical(spec, layout if has_all_times else in_order, solve)
    out.rho, out.df_test = np.empty(len(out.status)), np.zeros(len(out.status), np.int64)
    if "windows" in layout.traits:  # some rows have no window, and the kernel never sees those
        out.rho[:] = np.nan
    if len(out.status):
        _correct_errors(spec, in_order, out)
    out.shared = out.design = None
    if not spec.full_cov:
        out.root = None
    return out


def _in_order_of_time(layout: RowLayout, keys: Dependence, threads: int | None) -> RowLayout:
    """Return the same problems with their rows sorted by time. Raise if a series repeats a time."""
    assert keys.time is not None
    groups = layout.groups
    if groups is not None and "windows" in layout.traits:  # these rows are sorted already
        times, in_order = groups.in_positions(keys.time[0]), layout
    else:
        ((_, rows),) = keyed_rows(layout, keys, threads, scatter=False)
        assert rows.time is not None
        groups = rows.layout([rows.time]).groups
        assert groups is not None
        assert groups.periods is not None
        times = groups.periods
        in_order = RowLayout(
            layout.data, Groups(groups.offsets, groups.order, shared=groups.shared)
        )
    if not np.isin(np.flatnonzero(times[1:] == times[:-1]) + 1, groups.offsets).all():
        raise ValueError(
            "cov_type='ar1' is for a single series, but several rows have the same time; fit each "
            "series by itself with groups, or pass cov_type='hac', which sums the rows of one time"
        )
    return in_order


def _fit_classical(
    spec: Spec, layout: RowLayout, solve: Callable[[Spec, RowLayout, int], Estimates]
) -> Estimates:
    """Fit with classical errors, and keep a covariance for each design or else for each entry."""
    classical = spec.changed(cov_type="classical")
    has_same_rows = not spec.drop and "weights for each target" not in layout.traits
    is_stack = layout.groups is None and layout.n_problems > 0
    if is_stack and has_same_rows and layout.n_targets >= _LEAST_SHARING and not spec.full_cov:
        out = solve(classical, layout, 0)
        if out.shared is not None:
            return out
        of_designs = classical.changed(full_cov=True, progress=False)
        designs = solve(of_designs, RowLayout(shared.with_one_target(layout.data)), 0)
        if not (np.any(out.noise) or np.any(designs.noise)):  # no fit dropped a feature of its own
            out.shared = shared.of_designs(designs)
            return out
    return solve(classical.changed(full_cov=True), layout, 0)


def _correct_errors(spec: Spec, layout: RowLayout, out: Estimates) -> None:
    """Replace the classical errors in ``out``, for a layout whose rows are in order of time."""
    kernels, n_targets = _kernels.build_of("results"), layout.n_targets
    terms = terms_of(layout.n_features, spec.degree)
    rows = Rows(layout.data, spec.drop, None if layout.groups is None else layout.groups.order)

    def run_stages(ranges: Ints, stages: int, sums: Floats | None) -> None:
        values = (terms.count + 1) * max(np.mean(ranges[:, 2] - ranges[:, 1]), 1)
        per_task = _LANES * math.ceil(_TASK_VALUES / _LANES / values)
        kernel = partial(kernels.ar1_errors, rows, terms, out, ranges)
        tasks = _parallel.slices(len(ranges) * n_targets, per_task)
        _parallel.run(lambda task: kernel(task.start, task.stop, stages, sums), tasks, spec.threads)

    ranges = np.column_stack(layout.ranges()).astype(np.int64, copy=False)
    lengths = ranges[:, 2] - ranges[:, 1]
    is_long = lengths > max(_LEAST_LONG_ROWS, _LEAST_LONG_SHARE * n_targets * lengths.sum())
    for one in ranges[is_long]:
        _correct_long_series(one, out, n_targets, terms.count + 1, run_stages)
    short = np.flatnonzero(~is_long)
    if layout.name == "groups":  # series that share a vector should be about equally long
        short = short[np.argsort(lengths[short], kind="stable")]
    if len(short):
        run_stages(ranges.take(short, axis=0), sum(kernels.ar1_stages), None)


def _correct_long_series(
    whole: Ints, out: Estimates, n_targets: int, n_slots: int, run_stages: _RunStages
) -> None:
    """Run each stage on pieces of the range ``whole``, and add up their sums.

    Every sum is over pairs of rows that lie within some ``reach`` of each other. So each piece
    starts ``reach`` rows early, and the sum over that overlap alone is then subtracted.
    """
    kernels = _kernels.build_of("results")
    lag_sums, meat, finish = kernels.ar1_stages
    problem, start, stop = whole.tolist()

    def summed(stage: int, reach: int, earlier: Floats) -> Floats:
        size = max(min(-(-(stop - start) // _LANES), _MAX_PIECE_ROWS), 2 * reach)
        borders = np.arange(start, stop, size)
        starts = np.append(np.maximum(borders - reach, start), borders[1:] - reach)
        stops = np.append(np.minimum(borders + size, stop), borders[1:])
        sums = np.tile(earlier, (len(starts), 1))
        run_stages(np.column_stack([np.full_like(starts, problem), starts, stops]), stage, sums)
        pieces, overlaps = np.split(sums.reshape(-1, *earlier.shape), [len(borders)])
        return np.asarray(pieces.sum(axis=0) - overlaps.sum(axis=0))

    sums = summed(lag_sums, 1, np.zeros((n_targets, kernels.n_lag_sums + n_slots**2)))
    run_stages(whole[None], 0, sums)  # writes rho
    assert out.rho is not None
    rho = np.fmax.reduce(out.rho[problem * n_targets :][:n_targets], initial=EPS)
    reach = math.ceil(math.log(EPS) / math.log(rho))  # rho ** reach is under rounding
    sums[:, kernels.n_lag_sums :] = summed(meat, reach, sums)[:, kernels.n_lag_sums :]
    run_stages(whole[None], finish, sums)
