"""Dropping features that are only rounding noise: the second part of the rank rule.

The null components of a PCA, or sin(pi * k), hold values near 1e-15 that should be 0. Least squares
would give such a feature a huge coefficient. Size alone cannot tell it from a real feature in tiny
units, but size and evidence together can. So every solver marks the *suspect* features of each
entry (one target of one problem) in ``Estimates.noise``, by ``rank.suspicion``. This module fits
those entries again without their suspects, and keeps the second fit unless y shows an effect.

The evidence is the F test of the two nested least-squares fits. It ignores penalties, constraints
and ``cov_type``, so the features that are dropped depend on the data alone.

No solver needs a way to leave a feature out. The second fit declares a coarser rounding for the
suspects, and the first part of the rank rule then drops them on every route.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .._core import rank
from .._core.typing import AnyArray, Flags, Ints
from .._estimates import Estimates
from .._layouts.layout import Layout
from .._layouts.rows import RowLayout
from .._spec import Spec

# Fits some problems of a layout. The estimates have room for all problems.
SolveSome = Callable[[Spec, Layout, Ints], Estimates]

# Pure noise reaches this |t| in one fit of about two million, given many rows.
_LEAST_T = 5.0
# A fit that leaves no more than this share of y's squares is perfect without the suspects.
_PERFECT = 1e-26


def drop_noise_columns(spec: Spec, layout: Layout, out: Estimates, solve: SolveSome) -> None:
    """Replace each entry of ``out`` whose suspect features show no effect by a fit without them.

    Afterwards ``out.noise`` marks only the features that were dropped.
    """
    assert out.noise is not None
    if not out.noise.any():
        return
    # Every candidate of a path, and every rate of a sweep, has the same suspects.
    suspects = out.noise.reshape(spec.n_kept, -1, layout.n_features).max(axis=0)
    out.noise[:] = 0
    if isinstance(layout, RowLayout) and not layout.data.may_hold_noise:
        return
    if spec.scale is None and (spec.lasso or min(spec.ridges) > 0):
        return  # in the caller's units, a penalty already holds a faint feature at 0

    def solve_entries(spec: Spec, layout: Layout, entries: Ints) -> Estimates:
        return solve(spec, layout, np.unique(entries // layout.n_targets))

    least_squares = _least_squares(spec)
    undecided = np.flatnonzero(suspects.any(axis=1))
    full = out if least_squares is spec else solve_entries(least_squares, layout, undecided)
    if spec.halflife and full is not out:
        # Only the plain fit of sliding windows tells noise from a feature that varied long ago.
        suspects *= full.noise != 0
    # First try without all suspects. Where that fails, some are real: try without the others.
    for trial in (suspects, suspects * _is_insignificant(full, undecided, spec, suspects.shape)):
        left = [undecided[:0]]
        for pattern, entries in _by_pattern(trial, undecided):
            without = layout.with_rounding(rank.rounding_without(pattern, layout.rounding))
            reduced = solve_entries(least_squares, without, entries)
            is_noise = _fits_as_well(reduced, full, entries)
            left.append(entries[~is_noise])
            if len(entries := entries[is_noise]):
                refit = reduced if least_squares is spec else solve_entries(spec, without, entries)
                entries = np.add.outer(np.arange(spec.n_kept) * len(suspects), entries).ravel()
                out.put(entries, refit.take(entries))
                out.noise[entries] = pattern * out.aliased[entries, : layout.n_features]
        undecided = np.concatenate(left)


def _least_squares(spec: Spec) -> Spec:
    """The spec of the plain fit that supplies the evidence: ``spec`` itself, if that is plain."""
    if spec.halflife and spec.cov_type != "classical":
        spec = spec.changed(cov_type="classical")
    if not (spec.ridge or spec.is_constrained or spec.solver == "descent"):  # it has no stderr
        return spec
    unpenalised = {"ridge": 0.0, "lasso": 0.0, "bounds": None, "total": None}
    return spec.changed(**unpenalised, cv=None, path=False, steps=None, solver="auto")


def _is_insignificant(full: Estimates, entries: Ints, spec: Spec, shape: tuple[int, ...]) -> Flags:
    """Flags (all entries, features): whether the linear term of a feature shows no effect."""
    assert full.negligible is not None
    features = slice(spec.intercept, spec.intercept + shape[1])
    params, stderr = full.params[entries, features], full.stderr[entries, features]
    insignificant = np.zeros(shape, np.bool_)
    insignificant[entries] = ~(np.abs(params) / _LEAST_T > stderr)  # true where stderr is NaN
    insignificant[entries] |= full.negligible[entries, features]
    return insignificant


def _by_pattern(suspects: AnyArray, entries: Ints) -> Iterator[tuple[AnyArray, Ints]]:
    """Yield each distinct set of suspects among these entries, with the entries that have it."""
    entries = entries[suspects[entries].any(axis=1)]
    rows = suspects[entries].view(f"V{suspects.shape[1]}").ravel()  # one item for each entry
    order = np.argsort(rows, kind="stable")
    starts = np.unique(rows[order], return_index=True)[1]
    for alike in np.split(entries[order], starts)[1:]:
        yield suspects[alike[0]], alike


def _fits_as_well(reduced: Estimates, full: Estimates, entries: Ints) -> Flags:
    """Whether the features that ``reduced`` lacks explain no more of y than chance would.

    Dropping q features of pure noise raises RSS by about q times the residual variance. The limit
    is (sqrt(q) + _LEAST_T - 1)**2 times that variance, which for q = 1 is the t test.
    """
    dropped = np.maximum(full.rank[entries] - reduced.rank[entries], 1)
    df: AnyArray = full.n_obs[entries] - full.rank[entries]
    df = df if full.df_resid is None else full.df_resid[entries]
    before, after = full.unexplained[entries], reduced.unexplained[entries]
    shows_effect = (after - before) * df > (np.sqrt(dropped) + _LEAST_T - 1) ** 2 * before
    # If the other features alone fit every row exactly, nothing can be said of the suspects.
    is_testable = reduced.n_obs[entries] > reduced.rank[entries]
    return np.asarray(is_testable & ~(shows_effect & (after > _PERFECT)))
