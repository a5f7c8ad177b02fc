"""A large sparse fit by conjugate descent, held to the accuracy of a direct fit.

``fit`` tries this route before it factors a large sparse problem, since a descent can be dozens of
times faster. The caller has not asked for a descent, so the answer stands only if its error is
shown to be within the direct fit's promise. Otherwise all the problems go to the usual solver.

paired.py descends, and bounds the error by the gradient and the Hessian's least eigenvalue. This
module adds the rounding of the gradient to that bound. Where the sum is too large, a gradient in
double-double corrects the point. dependences.py treats a singular problem. Points are in the
standardised units of standardisation.py.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ... import _parallel
from ..._core.data import EPS, Sparse
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._estimates import DECLARATIONS, Estimates
from ..._layouts.layout import NONE, Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .dependences import Dependences
from .entries import entries_of
from .least_squares import write_minimiser
from .on_rows import RowObjective, spans_constant, step_limit
from .paired import PairedDescent, UnprovedError

# The promise is 1e-10, or 1e-8 if singular. The rest is for the conversion to the caller's units.
_ALLOWED, _ALLOWED_IF_SINGULAR = 9e-11, 9e-9
_CORRECTIONS = 2  # rounds of iterative refinement
_RSS_REDUCTION = 1e-4  # of the error, in a correction that a nearly perfect fit needs for its RSS
_LARGEST_CORRECTION = 1e-5  # a larger one shows that the bound on the eigenvalues was wrong
_PERFECT = (50 * EPS) ** 2  # residuals with this share of y's variance count as none
_FEWEST_STEPS = 40  # a descent gets this many, however cheap a direct fit would be
_USUAL_STEPS = 30  # of a conjugate descent on a sparse design
_LEAST_SIDE = 200  # a factor of a smaller matrix takes hardly longer than the setup of either way
# Empty columns are left out if there are fewer stored values than this for each column. A copy of
# the indices is then no larger than a few vectors.
_FEW_PER_COLUMN = 6
_SETUP, _STEP_OVERHEAD = 3e6, 2e4  # nanoseconds of Python, in a whole fit and in each step
_GAIN_FOR_FIGURES = 4  # a descent must be this much faster to be worth the figures of a factor


def _nanoseconds(layout: RowLayout) -> tuple[float, float]:
    """Estimate the arithmetic's time in a direct fit, for each target, and in one step."""
    X, m, n = layout.data.X, layout.data.n_rows, layout.n_features
    assert isinstance(X, Sparse)
    short, stored = min(m, n), X.matrix.nnz
    # A direct fit forms a Gram matrix on the shorter side, and factors it.
    direct = short**3 / 250 + 10 * short**2 + 200 * n + stored * (20 + 2 * stored / max(m, n, 1))
    return direct / max(layout.n_targets, 1), 0.6 * stored + 2 * m + 10 * n


def is_worth_trying(spec: Spec, layout: RowLayout) -> bool:
    """Tell whether a descent would save enough time to make up for what only a factor gives.

    That is ``cond``, and the standard errors or a ridge's ``df_resid`` and ``sigma``.
    """
    if not spec.ridge and layout.longest <= layout.n_features:
        return False
    direct, step = _nanoseconds(layout)
    if spec.ridge and not layout.needs_factor:
        is_large = min(layout.longest, layout.n_features) >= _LEAST_SIDE
        return is_large and _SETUP + direct >= _USUAL_STEPS * step
    return direct >= _GAIN_FOR_FIGURES * (_SETUP + _USUAL_STEPS * step)


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Solve all of the problems and return none, or give up and return them all."""
    if layout.needs_factor and not spec.ridge:  # the caller is promised standard errors
        return problems
    X, n = layout.data.X, layout.n_features
    assert isinstance(X, Sparse)
    if spec.ridge and 0 < X.matrix.nnz < _FEW_PER_COLUMN * n and not X.has_declared_rounding:
        return _fit_without_empty_columns(spec, layout, X.matrix, problems, out)
    return _fit_all(spec, layout, problems, out)


def _fit_without_empty_columns(
    spec: Spec, layout: RowLayout, matrix: Any, problems: Problems, out: Estimates
) -> Problems:
    """Fit the columns that have stored values. Under a ridge, the others' coefficients are 0."""
    is_used = np.bincount(matrix.indices, minlength=layout.n_features) > 0
    used, indices = np.flatnonzero(is_used), (is_used.cumsum() - 1)[matrix.indices]
    stored = matrix.data, indices.astype(matrix.indptr.dtype), matrix.indptr
    X = Sparse(type(matrix)(stored, (matrix.shape[0], len(used))))
    narrow = Estimates.allocate(len(out.status), terms_of(len(used), 1), spec)
    narrow_layout = RowLayout(replace(layout.data, X=X, n_features=len(used)))
    if len(_fit_all(spec, narrow_layout, problems, narrow)):
        return problems
    for name, values in narrow.arrays().items():
        target = getattr(out, name)
        if not DECLARATIONS[name].axes:
            target[:] = values
        else:  # the last axis runs over the columns, after any constant
            constant = values.shape[-1] - len(used)
            target[:] = np.nan if name == "stderr" else 0
            target[..., :constant] = values[..., :constant]
            target[..., constant + used] = values[..., constant:]
    out.rank[:] = np.minimum(out.params.shape[1], out.n_obs)
    return NONE


def _fit_all(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    # Giving up at about the time of a direct fit costs at most twice the better of the two.
    direct, step = _nanoseconds(layout)
    most_steps = step_limit(min(layout.longest, layout.n_features))
    steps_left = min(max((_SETUP + direct) / (step + _STEP_OVERHEAD), _FEWEST_STEPS), most_steps)
    steps_left *= layout.n_targets

    def report(steps: int) -> None:
        nonlocal steps_left
        steps_left -= steps
        advance(steps)
        _parallel.poll()
        if steps_left < 0:
            raise UnprovedError

    with _parallel.progress_bar(spec.progress, 0, "step") as advance, np.errstate(all="ignore"):
        try:
            for entry, rows in entries_of(spec, layout, problems):
                if rows.status != Status.OK or not rows.columns.n_values:
                    return problems
                out.mark_unsolved(entry, Status.OK)
                out.n_obs[entry] = rows.n_obs
                if out.spans_constant is not None:
                    out.spans_constant[entry] = spans_constant(rows, report=report)
                _solve(RowObjective(rows, spec, report), out, entry)
        except UnprovedError:
            return problems
    return NONE


def _solve(objective: RowObjective, out: Estimates, entry: int) -> None:
    """Write one entry's solution, or raise ``UnprovedError``."""
    units, zeros = objective.units, np.zeros(objective.n_terms)
    rank, null_vector, dependences, allowed = out.params.shape[1], zeros, None, _ALLOWED
    # A feature that may be rounding noise is judged by standard errors.
    if (units.penalty is None and objective.is_wide) or objective.suspects().any():
        raise UnprovedError
    descent = PairedDescent(objective)
    point = descent.solve(objective.gradient(zeros), _ALLOWED / 2)
    if units.penalty is None:
        out.aliased[entry] = units.flat[0]
        if not descent.least_eigenvalue:
            dependences = Dependences(descent, point)
            point, null_vector = dependences.point, dependences.null_vector
            out.aliased[entry, dependences.aliased] = True
            rank -= dependences.dimension
            allowed = min(allowed, _ALLOWED_IF_SINGULAR / dependences.unit_ratio)
        rank -= int(np.count_nonzero(units.flat))
    # The rank rule must leave every other direction alone.
    if not descent.least_curvature > (objective.noise**2).sum():
        raise UnprovedError
    objective.least_curvature = descent.least_curvature
    proved = _proved(descent, point, allowed)
    if dependences and proved is not point:  # a correction has no regard for the smallest solution
        proved = dependences.smallest(proved[None])[0][0]
        if not _has_right_rss(descent, proved):
            raise UnprovedError
    write_minimiser(objective, proved, min(rank, objective.rows.n_obs), out, entry, null_vector)


def _proved(descent: PairedDescent, point: Floats, allowed: float) -> Floats:
    """Correct the point, if need be, until its error is within ``allowed`` and its RSS is right."""
    objective, penalty = descent.objective, descent.objective.units.penalty
    # The promise is relative to the largest coefficient, standardised without the penalty.
    unpenalised = point if penalty is None else point * np.sqrt(1 - penalty[0].clip(max=1))
    size = np.abs(unpenalised).max(initial=1)
    error = descent.error(objective.gradient(point))
    error += _rounding(descent, point, objective.mean_square(point))
    for corrections_left in range(_CORRECTIONS, -1, -1):
        is_rss_right = _has_right_rss(descent, point)
        if error <= allowed * size and is_rss_right:
            return point
        if not corrections_left:
            break
        gradient = objective.precise_gradient(point)
        for_rss = np.inf if is_rss_right else _RSS_REDUCTION * descent.error(gradient)
        step = descent.solve(gradient, min(allowed / 2, for_rss))
        if np.abs(step).max() > _LARGEST_CORRECTION * size:
            break
        # This bounds the error of the exact sum of the point and the step. Only the small step goes
        # through float64, so little rounding is left.
        product, curvature = objective.hessian_times(step)
        error = descent.error(gradient + product) + _rounding(descent, step, curvature)
        point = point + step
    raise UnprovedError


def _has_right_rss(descent: PairedDescent, point: Floats) -> bool:
    """Tell whether the fit is perfect, or else its RSS is right to 6 digits."""
    objective = descent.objective
    is_perfect = objective.mean_square(point) <= _PERFECT * objective.units.y_variance[0]
    return is_perfect or objective.has_right_rss(point, descent.least_curvature)


def _rounding(descent: PairedDescent, point: Floats, mean_square: float) -> float:
    """Bound how far the rounding of a pass moves the point at which the gradient vanishes."""
    columns, units, curvature = descent.columns, descent.objective.units, descent.least_curvature
    row_length = np.diff(columns.matrix.indptr).max(initial=1)
    # Sparse columns are not centred as they are read, so their means add to the rounding.
    offsets = (columns.centring[1] if units.intercept else 0) / units.column[0]
    # A residual is a sum of a row's terms. Its rounding moves the point as a change in y would.
    terms = ((1 + offsets**2) * point**2).sum() + np.abs(offsets * point).sum() ** 2
    of_residuals = (1 + row_length * np.sqrt(terms)) / np.sqrt(curvature)
    # The gradient's sums run down the columns, and round worst where the residuals have a trend.
    sums = np.sqrt((row_length + (offsets**2).sum()) * mean_square)
    of_sums = (2 + np.sqrt(columns.n_stored.max()) / 6) * sums + 2 * np.sqrt((point**2).sum())
    return float(EPS * (of_residuals + of_sums / curvature))
