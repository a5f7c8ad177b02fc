"""The entry point of the robust losses, whose method the package's docstring gives.

An *entry* is one target of one problem. Each block of entries (see blocks.py) is one task for a
thread, and takes three steps while it is in the cache:

1. A least-squares fit finds each entry's rank, and the entries that have no solution.
2. The kernel iterates each entry to its M-estimate, and replaces y by pseudo-observations.
3. A least-squares fit of those gives the coefficients and, up to a factor, their errors.
"""

from dataclasses import replace
from threading import Lock
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.grouping import Dependence
from ..._core.rank import MAX_CONDITION, Suspicion, constant_share
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._cov.factors import scale_covariance
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._layouts.rows import RowLayout
from ..._spec import DEFAULT_TUNINGS, Spec
from ..seam import Solve
from . import support
from .blocks import Block, Blocks, Cut


class Outcome(NamedTuple):
    """What the kernel reports of each entry, in the kernel's order."""

    centre: Floats  # was subtracted from the pseudo-observations, so that they keep their digits
    scale: Floats  # 0 if over half of the rows lie on the line
    exact_limit: Floats  # the largest residual of a row on such a line
    resid_norm: Floats  # of the real residuals
    error_factor: Floats  # turns the pseudo-observations' standard errors into Huber's
    n_steps: Floats
    converged: Floats  # 0 or 1


def fit_robust(
    spec: Spec, layout: RowLayout, dependence: Dependence | None, *, solve: Solve
) -> tuple[Spec, Estimates]:
    """Fit every entry of the layout under the loss of ``spec``.

    ``solve`` fits by least squares. The spec comes back with the solver that ran.
    """
    support.check(spec, layout)
    spec = spec.changed(solver="normal") if spec.solver == "auto" else spec
    plain = spec.changed(loss="squared", tuning=None, progress=False)
    blocks, n_entries = Blocks(layout, dependence), layout.n_problems * layout.n_targets
    whole: list[Estimates] = []  # made from the first block that ends, which shows its arrays
    lock = Lock()

    def fit_cut(cut: Cut) -> None:
        block = blocks.read(cut)
        part = _fit_block(spec, plain, block, layout.data.target_rounding, solve)
        with lock:
            if not whole:
                whole.append(_unsolved_like(part, n_entries))
        whole[0].put(block.entries, part)
        advance(len(block.entries))

    total = len(blocks.problems) * layout.n_targets
    with _parallel.progress_bar(spec.progress, total, " fits") as advance:
        _parallel.run(fit_cut, blocks.cuts(), spec.threads)
    if whole:
        return spec, whole[0]
    out = solve(plain, layout, dependence)[1]  # no entry has any rows
    out.robust_scale, out.exact_limit = np.full((2, n_entries), np.nan)
    out.n_iter = np.zeros(n_entries, np.int64)
    return spec, out


def _unsolved_like(part: Estimates, n_entries: int) -> Estimates:
    """Return estimates with the arrays of ``part``, as they stand for entries without rows."""
    arrays = {
        name: np.zeros((n_entries, *array.shape[1:]), array.dtype)
        for name, array in part.arrays().items()
    }
    out = replace(part, **arrays)  # type: ignore[arg-type]
    out.mark_unsolved(slice(None), Status.TOO_FEW_ROWS)
    return out


def _fit_block(
    spec: Spec, plain: Spec, block: Block, target_rounding: float, solve: Solve
) -> Estimates:
    """Fit the entries of one block. ``plain`` is ``spec`` with the squared loss."""
    rows = block.layout(block.weights)
    without_errors = plain.changed(
        cov_type="classical", lags=None, small_sample="min", full_cov=False
    )
    first = solve(without_errors, rows, None)[1]
    # The bread of a sandwich weighs each row by psi', which is the curvature of the loss.
    curvature = np.ones(block.y.shape) if spec.cov_type in support.SANDWICHES else None
    found = _iterate(spec, block, rows, first, target_rounding, curvature)
    weights = block.weights
    if curvature is not None:
        weights = curvature if weights is None else curvature * weights
    out = solve(plain.changed(origins=True), block.layout(weights), block.dependence)[1]
    out = out.unshared(terms_of(rows.n_features, spec.degree)) if spec.full_cov else out
    out = replace(out, shared=None, design=None, log_weights=first.log_weights)
    if curvature is not None:
        out.inflation = first.inflation
        found.error_factor[found.error_factor > 0] = 1
    with np.errstate(all="ignore"):
        _restate(spec, out, first, found)
    return out


def _iterate(
    spec: Spec,
    block: Block,
    rows: RowLayout,
    first: Estimates,
    target_rounding: float,
    curvature: Floats | None,
) -> Outcome:
    """Run the kernel on the entries that ``first`` has solved. It overwrites ``block.y``."""
    assert first.noise is not None
    huber_start = [DEFAULT_TUNINGS["huber"]] if spec.loss == "bisquare" else []
    kernel = build_of("robust").Reweighter(
        rows.longest,
        terms_of(rows.n_features, spec.degree).products,
        spec.intercept,
        np.sqrt(constant_share(rows.rounding)),
        1 / MAX_CONDITION,
        target_rounding,
        np.array([*huber_start, spec.tuning]),
    )
    ranks = np.where(first.status <= Status.RANK_DEFICIENT.value, first.rank, np.int32(-1))
    is_faint = (first.noise != Suspicion.NONE) & (first.noise != Suspicion.NEAR_DEPENDENT)
    figures = np.full((len(ranks), len(Outcome._fields)), np.nan)
    kernel.replace_targets(
        *(block.offsets, block.x, block.x_rest, block.y, block.y_rest, block.weights),
        *(ranks, is_faint.view(np.int8), curvature, figures),
    )
    return Outcome(*figures.T)


def _restate(spec: Spec, out: Estimates, first: Estimates, found: Outcome) -> None:
    """Turn the fit of the pseudo-observations into the robust fit of y, in place."""
    assert out.local is not None
    assert out.target_origin is not None
    assert first.negligible is not None
    scale_covariance(out, found.error_factor**2)
    if spec.intercept:
        out.params[:, 0] += found.centre
        out.local[:, 0] += out.target_origin
        out.target_origin = found.centre
    # On an exact line, a parameter is negligible if the rounding of the rows could have caused it.
    noise = found.exact_limit * np.sqrt(first.n_obs) / first.sigma_of_classical()
    is_rounding = np.abs(out.params) <= noise[:, None] * first.stderr
    out.negligible = (is_rounding | first.negligible) & (found.scale == 0)[:, None]
    # The first fit gives the total sum of squares, unless it is perfect. Then so is this one.
    growth = np.where(first.resid_norm > 0, found.resid_norm / first.resid_norm, 1)
    out.unexplained, out.resid_norm = first.unexplained * growth**2, found.resid_norm
    out.robust_scale, out.exact_limit = found.scale, found.exact_limit
    out.n_iter = np.nan_to_num(found.n_steps).astype(np.int64)
    failed = first.status > Status.RANK_DEFICIENT.value
    out.status[(found.converged == 0) & (out.status <= Status.RANK_DEFICIENT)] = (
        Status.NOT_CONVERGED
    )
    out.status[failed] = first.status[failed]
