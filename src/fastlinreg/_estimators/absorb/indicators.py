"""Many targets with gaps and one key of few levels, fitted with a column for each level.

Demeaning would copy X for every target, since each has its own rows (see stacked.py). With as few
levels as the months of a year, it is quicker to put their indicators beside X: the solvers share
the design among the targets, gaps or not. By the theorem of Frisch, Waugh and Lovell, that fit has
the same slopes, errors and residuals. This module restates it as a fit with absorbed effects.

Only ordinary targets are taken. A target is left to stacked.py if it lacks a level, has a level
with a single row, is singular, or is fitted perfectly.
"""

from dataclasses import replace

import numpy as np

from ... import _parallel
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
_AS_THEY_ARE = ("resid_norm", "unexplained", "n_obs", "rank", "status", "target_origin")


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
    n, later = data.n_features, np.arange(1, key.n_levels)
    X = join_columns([data.X, Array((key.codes[:, None] == later).view(np.uint8), 0)])
    wide = RowLayout(replace(data, X=X, n_features=X.n_columns))
    # For such targets, only ``full_cov`` keeps the weights' part of the likelihood.
    full_cov = n > 1 or data.weights is not None
    ran, full = solve(spec.changed(intercept=True, full_cov=full_cov), wide, None)
    assert full.negligible is not None
    has_errors = (full.stderr > 0).all(axis=1) & ~full.negligible.any(axis=1)
    is_solved = (full.status == Status.OK) & has_errors & _has_two_rows_in_each(spec, data, key)
    targets = np.flatnonzero(is_solved | (full.n_obs == 0))
    full, is_solved = full.unshared(terms_of(X.n_columns, 1)).take(targets), is_solved[targets]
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
        **{name: getattr(full, name) for name in _AS_THEY_ARE},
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


def _has_two_rows_in_each(spec: Spec, data: Data, key: KeyCodes) -> Flags:
    """Flag the targets that use at least two rows of every level."""
    order = np.argsort(key.codes, kind="stable")
    starts = key.codes[order].searchsorted(np.arange(key.n_levels))
    has_features = rows_that_count(drop=spec.drop, X=data.X.read()[0])

    def of_targets(some: slice) -> Flags:
        weights, y = None, data.y.read(ALL, ALL, some)[0]
        if data.weights is not None:
            weights = data.weights.read(ALL, ALL, some if data.weights.n_columns > 1 else ALL)[0]
        counts = rows_that_count(drop=spec.drop, weights=weights, y=y) & has_features
        return np.asarray(np.add.reduceat(counts[order], starts, dtype=np.int32).min(axis=0) > 1)

    parts = _parallel.slices(data.n_targets, _BLOCK_VALUES // data.n_rows + 1)
    return np.concatenate(_parallel.run(of_targets, parts, spec.threads))


def _inflation_and_wald(full: Estimates, slopes: slice, is_solved: Flags) -> tuple[Floats, Floats]:
    """Return the sum of the demeaned features' variance inflation factors, and t' C^-1 t.

    C is the correlation matrix of the slopes, and t holds their t-values. The second result is the
    sum of squares that the features explain beside the levels, over sigma squared.
    """
    errors = full.stderr[:, slopes]
    t = full.params[:, slopes] / errors
    inverses = np.full((*t.shape, t.shape[1]), np.nan)
    if full.root is None:  # there is one feature
        inverses[is_solved] = 1
    else:
        roots = (full.root[:, :, slopes] / errors[:, None])[is_solved]
        halves = np.linalg.inv(np.linalg.qr(roots, "r"))
        inverses[is_solved] = halves @ halves.mT
    return np.einsum("ejj->e", inverses), np.einsum("ej,ejk,ek->e", t, inverses, t)
