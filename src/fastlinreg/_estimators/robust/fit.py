"""The entry point of the robust losses, whose method the package's docstring gives.

An *entry* is one target of one problem. Each block of entries (see blocks.py) is one task for a
thread, and takes three steps while it is in the cache:

1. A least-squares fit finds each entry's rank, and the entries that have no solution.
2. The kernel iterates each entry to its M-estimate, and replaces y by pseudo-observations.
3. A least-squares fit of those gives the coefficients and, up to a factor, their errors.
"""

from threading import Lock
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.grouping import Dependence
from ..._core.rank import MAX_CONDITION, Suspicion, constant_share
from ..._core.status import Status
from ..._core.terms import Terms, terms_of
from ..._core.typing import Floats
from ..._cov.factors import scale_covariance
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._layouts.rows import RowLayout
from ..._spec import DEFAULT_TUNINGS, LEAST_ROWS_FOR_ERRORS, Spec
from ..seam import Solve
from . import support
from .blocks import Blocks, Cut, RowBlock

# A row is far at this many scales. Normal noise reaches that once in 2,000 rows, so seldom that
# leaving out the far rows does not lower its estimated autocorrelation.
_FAR = 3.5


class RobustFigures(NamedTuple):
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
    blocks, n_entries = Blocks(layout, dependence), layout.n_problems * layout.n_targets
    whole: list[Estimates] = []  # made from the first block that ends, which shows its arrays
    lock = Lock()

    def fit_cut(cut: Cut) -> None:
        block = blocks.read(cut)
        part = _fit_block(spec, block, layout.data.target_rounding, solve)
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
    out = solve(spec.changed(loss="squared"), layout, dependence)[1]  # no entry has any rows
    out.robust_scale, out.exact_limit = np.full((2, n_entries), np.nan)
    out.n_iter = np.zeros(n_entries, np.int64)
    return spec, out


def _unsolved_like(part: Estimates, n_entries: int) -> Estimates:
    """Return estimates with the arrays of ``part``, as they stand for entries without rows."""
    arrays = {
        name: np.zeros((n_entries, *array.shape[1:]), array.dtype)
        for name, array in part.arrays().items()
    }
    out = part.changed(**arrays)
    out.mark_unsolved(slice(None), Status.TOO_FEW_ROWS)
    return out


def _fit_block(spec: Spec, block: RowBlock, target_rounding: float, solve: Solve) -> Estimates:
    """Fit the entries of one block."""
    plain = spec.changed(loss="squared", tuning=None, progress=False, origins=True)
    classical = plain.changed(cov_type="classical", lags=None, small_sample="min")
    terms = terms_of(block.x.shape[1], spec.degree)

    def fit(spec: Spec, factors: Floats | None, dependence: Dependence | None) -> Estimates:
        """Fit the block's present y, with its weights multiplied by ``factors``."""
        weights = block.weights
        if factors is not None:
            weights = factors if weights is None else factors * weights
        out = solve(spec, block.layout(weights), dependence)[1]
        return (out.unshared(terms) if spec.full_cov else out).changed(shared=None, design=None)

    first = fit(classical.changed(full_cov=False), None, None)
    # The bread of a sandwich weighs each row by psi', which is the curvature of the loss.
    curvature = np.ones(block.y.shape) if spec.cov_type in support.SANDWICHES else None
    distances = np.zeros(block.y.shape) if spec.cov_type == "ar1" else None
    found = _iterate(spec, block, first, target_rounding, curvature, distances)
    with np.errstate(all="ignore"):
        if distances is None:
            out = fit(plain, curvature, block.dependence)
        else:
            out = fit(classical, None, None)
            is_near = (distances <= _FAR).astype(float)
            bulk = fit(plain.changed(min_rows=1), is_near, block.dependence)
            _take_ar1_errors(out, bulk, terms)
        if curvature is not None:  # the bread has accounted for psi' already
            found.error_factor[found.error_factor > 0] = 1
        _restate(spec, out, first, found)
    return out


def _iterate(
    spec: Spec,
    block: RowBlock,
    first: Estimates,
    target_rounding: float,
    curvature: Floats | None,
    distances: Floats | None,
) -> RobustFigures:
    """Run the kernel on the entries that ``first`` has solved. It overwrites ``block.y``."""
    assert first.noise is not None
    rows = block.layout(None)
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
    figures = np.full((len(ranks), len(RobustFigures._fields)), np.nan)
    kernel.replace_targets(
        *(block.offsets, block.x, block.x_rest, block.y, block.y_rest, block.weights),
        *(ranks, is_faint.view(np.int8), curvature, distances, figures),
    )
    return RobustFigures(*figures.T)


def _take_ar1_errors(out: Estimates, bulk: Estimates, terms: Terms) -> None:
    """Give ``out`` the AR(1) errors of ``bulk``, a fit in which the far rows are gaps.

    Scattered outliers have no autocorrelation, and would hide that of the other rows. The errors
    are rescaled to the sigma and the count of all rows, so that they are about Huber's if rho is 0.
    """
    assert bulk.origin is not None
    assert out.origin is not None
    out.stderr, out.rho, out.df_test = bulk.stderr, bulk.rho, bulk.df_test
    if bulk.root is not None:
        out.root = terms.shift(bulk.root, (bulk.origin - out.origin)[:, None])
    growth = np.where(bulk.resid_norm > 0, out.sigma_of_classical() / bulk.sigma_of_classical(), 1)
    factor = growth**2 * bulk.n_obs / out.n_obs
    scale_covariance(out, np.where(bulk.rank == out.rank, factor, np.nan))


def _restate(spec: Spec, out: Estimates, first: Estimates, found: RobustFigures) -> None:
    """Turn the fit of the pseudo-observations into the robust fit of y, in place."""
    assert out.local is not None
    assert out.target_origin is not None
    assert first.negligible is not None
    # A scale of 0 means "no noise" only if all rows lie on the line. Counts and other tied values
    # often put over half of the rows on a line by chance, and errors of 0 would give p = 0.
    is_exact = found.scale == 0
    is_perfect = is_exact & (found.resid_norm <= found.exact_limit * np.sqrt(out.n_obs))
    has_rows = out.n_obs >= LEAST_ROWS_FOR_ERRORS[spec.loss] * out.rank
    has_errors = np.where(is_exact, is_perfect, has_rows)
    scale_covariance(out, np.where(has_errors, found.error_factor**2, np.nan))
    if spec.intercept:
        out.params[:, 0] += found.centre
        out.local[:, 0] += out.target_origin
        out.target_origin = found.centre
    # In a perfect fit, a parameter is negligible if the rounding of the rows could have caused it.
    noise = found.exact_limit * np.sqrt(first.n_obs) / first.sigma_of_classical()
    is_rounding = np.abs(out.params) <= noise[:, None] * first.stderr
    out.negligible = (is_rounding | first.negligible) & is_perfect[:, None]
    # The first fit gives the total sum of squares, unless it is perfect. Then so is this one.
    growth = np.where(first.resid_norm > 0, found.resid_norm / first.resid_norm, 1)
    out.unexplained, out.resid_norm = first.unexplained * growth**2, found.resid_norm
    out.inflation, out.log_weights = first.inflation, first.log_weights
    out.robust_scale = np.where(out.n_obs > out.rank, found.scale, np.nan)
    out.exact_limit = found.exact_limit
    out.n_iter = np.nan_to_num(found.n_steps).astype(np.int64)
    failed = first.status > Status.RANK_DEFICIENT.value
    out.status[(found.converged == 0) & (out.status <= Status.RANK_DEFICIENT)] = (
        Status.NOT_CONVERGED
    )
    out.status[failed] = first.status[failed]
