"""Many targets with gaps and one key of few levels, fitted with a column for each level.

Demeaning would copy X for every target, since each has its own rows (see stacked.py). With as few
levels as the months of a year, it is quicker to put their indicators beside X: the solvers share
the design among the targets, gaps or not. By the theorem of Frisch, Waugh and Lovell, that fit has
the same slopes, errors and residuals. This module restates it as a fit with absorbed effects.

Only ordinary targets are taken. A target is left to stacked.py if it lacks a level, has a level
with a single row, or has a standard error of 0. It is also left if the levels and the other
features explain nearly all of a feature, so that the rules for demeaned columns judge that case.
"""

from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.data import ALL, Array, Data
from ..._core.effects import EffectTable, KeyCodes
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Flags, Floats, Ints
from ..._data.columns import join_columns
from ..._data.usable import rows_that_count
from ..._estimates import Estimates
from ..._layouts.rows import RowLayout
from ..._solvers.writer import write_results
from ..._spec import Spec
from ..seam import Solve

_MOST_COLUMNS = 32  # features and levels; the work on each target grows with their cube
_BLOCK_VALUES = 2**16  # of y, read at a time, so that a block stays in the cache
_PLAIN = {"absorb", "intercept", "missing", "min_rows"}  # the options that this way can serve
_MAX_INFLATION = 1e12  # a condition number of 1e6, under the 1e7 at which demeaning gives up
_RANK_MARGIN = 100  # what is left of a feature must be this many times what rounding could leave
# The figures that are the same with indicators as with absorbed effects.
_SHARED_FIGURES = ("resid_norm", "unexplained", "n_obs", "rank", "status", "target_origin")


def suits_indicators(spec: Spec, layout: RowLayout, keys: tuple[KeyCodes, ...]) -> bool:
    """Tell whether the call is plain least squares on one design, with one key of few levels."""
    (key, *others), n = keys, layout.n_features
    is_plain = spec.features <= _PLAIN and spec.solver != "descent"
    is_small = n > 0 and key.n_levels > 1 and n + key.n_levels <= _MOST_COLUMNS
    return is_plain and is_small and not (others or layout.groups) and bool(key.codes.min() >= 0)


def fit_with_indicators(
    spec: Spec, data: Data, key: KeyCodes, solve: Solve
) -> tuple[Spec, Estimates, Ints]:
    """Return the spec that ran, the estimates of the ordinary targets, and those targets' numbers.

    ``spec`` is that of the demeaned rows. The effects are numbered as in a fit of all targets.
    """
    n, levels_with_columns = data.n_features, np.arange(1, key.n_levels)
    indicators = key.codes[:, None] == levels_with_columns
    X = join_columns([data.X, Array(indicators.view(np.uint8), 0)])
    wide = RowLayout(replace(data, X=X, n_features=X.n_columns))
    # The within R squared of several slopes needs their covariance. With weights, only a fit with
    # ``full_cov`` keeps their logarithms, which the likelihood needs.
    full_cov = n > 1 or data.weights is not None
    ran, full = solve(spec.changed(intercept=True, full_cov=full_cov), wide, None)
    assert full.negligible is not None
    has_errors = (full.stderr > 0).all(axis=1) & ~full.negligible.any(axis=1)
    fewest_rows, total_weights = _count_rows(spec, data, key)
    full = full.unshared(terms_of(X.n_columns, 1))
    is_solved = (full.status == Status.OK) & has_errors & (fewest_rows > 1)
    is_solved &= _is_far_from_singular(full, data.X.rounding, total_weights)
    targets = np.flatnonzero(is_solved | (full.n_obs == 0))
    full, is_solved = full.take(targets), is_solved[targets]
    assert full.local is not None
    assert full.origin is not None

    out, slopes = Estimates.allocate(len(targets), terms_of(n, 1), spec), slice(1, n + 1)
    with np.errstate(all="ignore"):
        inflation, wald = _inflation_and_wald(full, slopes, is_solved)
        out.unexplained_within = 1 / (1 + wald / (full.n_obs - full.rank))
    write_results(
        out,
        ALL,
        params=full.params[:, slopes],
        stderr=full.stderr[:, slopes],
        inflation=inflation,
        spans_constant=True,
        origin=full.origin[:, :n],
        local=np.column_stack([np.where(is_solved, 0, np.nan), full.local[:, slopes]]),
        **{name: getattr(full, name) for name in _SHARED_FIGURES},
    )
    out.log_weights, out.absorbed_rank = full.log_weights, is_solved * key.n_levels
    out.n_singletons = np.zeros(len(targets), np.int64)

    # The first level has no column, and its effect is the fit where every indicator is 0.
    contrasts, origins = full.local[is_solved, n + 1 :], full.origin[is_solved, n:]
    first = full.local[is_solved, 0] - (contrasts * origins).sum(axis=1)
    values = np.column_stack([first, first[:, None] + contrasts])
    cells = np.add.outer(targets[is_solved] * key.n_levels, np.arange(key.n_levels))
    out.effects = (EffectTable(key.n_levels, cells.ravel(), values.ravel()),)
    return ran, out, targets


def _count_rows(spec: Spec, data: Data, key: KeyCodes) -> tuple[Floats, Floats]:
    """Return, for each target, the fewest rows that it uses of any level, and its total weight."""
    order = np.argsort(key.codes, kind="stable")
    starts = key.codes[order].searchsorted(np.arange(key.n_levels))
    has_features = rows_that_count(drop=spec.drop, X=data.X.read()[0])

    def of_targets(some: slice) -> Floats:
        weights, y = None, data.y.read(ALL, ALL, some)[0]
        if data.weights is not None:
            weights = data.weights.read(ALL, ALL, some if data.weights.n_columns > 1 else ALL)[0]
        counts = rows_that_count(drop=spec.drop, weights=weights, y=y) & has_features
        by_level = np.add.reduceat(counts[order], starts, dtype=np.int32)
        total = (by_level if weights is None else np.where(counts, weights, 0)).sum(axis=0)
        return np.array([by_level.min(axis=0), total], np.float64)

    parts = _parallel.slices(data.n_targets, _BLOCK_VALUES // data.n_rows + 1)
    fewest_rows, total_weights = np.hstack(_parallel.run(of_targets, parts, spec.threads))
    return fewest_rows, total_weights


def _is_far_from_singular(full: Estimates, rounding: Floats, total_weights: Floats) -> Flags:
    """Flag the targets for which no part of the rank rule could doubt a demeaned feature."""
    assert full.origin is not None
    n = len(rounding)
    with np.errstate(all="ignore"):
        # The spread of each feature, once the levels and the other features are taken out of it.
        left = full.sigma_of_classical()[:, None] / full.stderr[:, 1 : n + 1]
        left /= np.sqrt(total_weights)[:, None]
        is_flat = rank.is_constant(
            left / _RANK_MARGIN, full.origin[:, :n], rounding, penalised=False
        )
    is_faint = left < np.maximum(rank.suspect_limits(rounding).spread, rank.LARGEST_NOISE)
    return np.asarray((full.inflation < _MAX_INFLATION) & ~(is_flat | is_faint).any(axis=1))


def _inflation_and_wald(full: Estimates, slopes: slice, is_solved: Flags) -> tuple[Floats, Floats]:
    """Return the sum of the demeaned features' variance inflation factors, and t' C^-1 t.

    C is the correlation matrix of the slopes, and t holds their t-values. The second result is the
    sum of squares that the features explain beside the levels, over sigma squared.
    """
    errors = full.stderr[:, slopes]
    t = full.params[:, slopes] / errors
    # With C = R'R, these are the inverses of R. Forming C^-1 itself would lose twice the digits.
    inverses = np.full((*t.shape, t.shape[1]), np.nan)
    if full.root is None:  # there is one feature
        inverses[is_solved] = 1
    else:
        roots = (full.root[:, :, slopes] / errors[:, None])[is_solved]
        inverses[is_solved] = np.linalg.inv(np.linalg.qr(roots, "r"))
    whitened = np.einsum("ej,ejk->ek", t, inverses)
    return np.square(inverses).sum(axis=(1, 2)), np.square(whitened).sum(axis=1)
