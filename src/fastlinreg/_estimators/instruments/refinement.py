"""Iterative refinement, for the problems in which the float64 columns D^ and y - V b lose digits.

The package's docstring defines the symbols. Rounding those columns does no harm to most problems.
But nearly dependent columns magnify it, and so do columns far from zero and a very close fit. Such
a problem is corrected in two steps. Each step computes the residuals e in double-double arithmetic
from the caller's own numbers, and adds the regression of e on [X D^] to the coefficients. The last
of those regressions also has the right standard errors.
"""

import numpy as np

from ..._core.data import ALL, Operand
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Flags, Floats
from ..._cov.two_way import error_of_difference
from ..._data.columns import join_columns, pick_columns
from ..._estimates import Estimates
from ..._linalg import add, multiply_add
from .first_stage import FirstStage
from .problems import Linear, Problems

# A problem is refined if it could magnify a rounding error by more than this factor. The others
# keep about ten digits, of the eight that are promised.
_MAX_MAGNIFICATION = 1e5


def refine(problems: Problems, first: FirstStage, out: Estimates) -> None:
    """Correct the coefficients and the errors of the problems that need it, in place."""
    is_refined = is_hard(problems, first.estimates, out)
    if first.design.has_long_integers:  # the first stage was evaluated without their last digits
        is_rounded = (np.abs(first.functions[0].origin) >= first.design.exact_below).any(axis=1)
        is_refined |= is_rounded & (out.status <= Status.RANK_DEFICIENT)
    if not is_refined.any():
        return
    # D^ is taken about a centre, so that its distance from zero costs it no digits.
    centres = np.column_stack([own.level for own in first.functions]) * problems.spec.intercept
    design = problems.second_design(_exact_fitted_values(problems, first, centres))
    observed = join_columns([problems.X, problems.D])
    # The errors are right only once the correction is tiny, so they come from a second step.
    target, step = problems.data.y, out
    for errors in (False, True):
        residuals = _exact_residuals(problems, observed, target, Linear.of(step))
        target = problems.as_operand(residuals[..., None])
        # Residuals show no effect of any feature, so they cannot tell which ones are noise.
        step = problems.solve(design, target, errors=errors, may_hold_noise=False, full_cov=errors)
        Linear.of(step).origin[:, -centres.shape[1] :] += centres
        is_refined &= (step.status == out.status) & (step.rank == out.rank)
        _add_step(out, step, is_refined)
    _take_errors(out, step, is_refined)


def is_hard(problems: Problems, first: Estimates, out: Estimates) -> Flags:
    """Flag the solved problems that could magnify rounding errors by too much."""
    own, count = Linear.of(out), problems.D.n_columns
    root_weight = np.sqrt(problems.total_weights(out.n_obs))

    # The distance of D from zero, over the spread of D^.
    explained = first.resid_norm * np.sqrt(np.abs(1 / first.unexplained - 1))
    distance = problems.largest(np.abs(Linear.of(first).level) / explained) * root_weight
    # The size of the parts of y - V b, over the spread of the residuals.
    size = np.abs(own.level) + np.abs(own.local[:, -count:] * own.origin[:, -count:]).sum(axis=1)
    closeness = size * root_weight / out.resid_norm + out.unexplained**-0.5
    inflation = np.maximum(np.maximum(out.inflation, problems.largest(first.inflation)), 1)
    is_easy = np.sqrt(inflation) * (1 + distance) + closeness < _MAX_MAGNIFICATION
    return np.asarray(~is_easy & (out.status <= Status.RANK_DEFICIENT))


def _exact_fitted_values(problems: Problems, first: FirstStage, centres: Floats) -> Operand:
    """Return D^ less ``centres`` (problems, columns), as D less the first stage's residuals."""
    columns = []
    for at, function in enumerate(first.functions):
        observed = pick_columns(problems.D, range(at, at + 1))
        left = _exact_residuals(problems, first.design, observed, function)
        # Rounding the slopes has left a trace of the instruments in the residuals.
        target = problems.as_operand(left[..., None])
        trace = problems.solve(first.design, target, may_hold_noise=False)
        left = _exact_residuals(problems, first.design, target, Linear.of(trace))
        centred = _less(problems, _exact_column(observed, 0), centres[:, at])
        columns.append(add(centred, -left[None])[0])
    return problems.as_operand(np.stack(columns, axis=-1))


def _exact_column(operand: Operand, column: int) -> Floats:
    """Return a column in double-double, as (2, stacked problems, rows)."""
    pick = (ALL, ALL, slice(column, column + 1))
    return np.stack([operand.read(*pick), operand.read_remainder(*pick)])[..., 0]


def _less(problems: Problems, column: Floats, numbers: Floats) -> Floats:
    """Subtract a number for each problem from a column in double-double."""
    return add(column, np.broadcast_to(-problems.for_rows(numbers), column[:1].shape))


def _exact_residuals(problems: Problems, X: Operand, y: Operand, function: Linear) -> Floats:
    """Return y less a function of X, rounded only once, as (stacked problems, rows)."""
    total = _less(problems, _exact_column(y, 0), function.level)
    total = _less(problems, total, function.local[:, 0])
    for column in range(X.n_columns):
        centred = _less(problems, _exact_column(X, column), function.origin[:, column])
        total = multiply_add(
            centred, -problems.for_rows(function.local[:, 1 + column])[None], total
        )
    return np.asarray(total[0])


def _add_step(out: Estimates, step: Estimates, entries: Flags) -> None:
    """Add the fitted function of ``step`` to that of ``out``, in the flagged entries."""
    own, change = Linear.of(out), Linear.of(step)
    terms = terms_of(own.origin.shape[1], 1)
    for slots, origin in (own.local, own.origin), (out.params, 0):
        about = terms.shift(change.local, change.origin - origin)
        about[:, 0] += change.level
        slots[entries] += about[entries, -slots.shape[1] :]


def _take_errors(out: Estimates, step: Estimates, entries: Flags) -> None:
    """Give the flagged entries of ``out`` the residuals' norm and the covariance of ``step``."""
    own, change = Linear.of(out), Linear.of(step)
    terms = terms_of(own.origin.shape[1], 1)
    errors_at_zero = []
    for name in ("root", "negative_root"):
        if (root := getattr(step, name)) is not None:
            at_zero = terms.shift(root, change.origin[:, None])[..., 0]
            errors_at_zero.append(np.hypot.reduce(at_zero, axis=1))
            if (kept := getattr(out, name)) is not None:
                kept[entries] = terms.shift(root, (change.origin - own.origin)[:, None])[entries]
    if out.params.shape[1] > terms.count:  # the intercept of ``step`` is at the centres of D^
        step.stderr[:, 0] = error_of_difference(*[*errors_at_zero, np.zeros(len(entries))][:2])
    np.copyto(out.stderr, step.stderr, where=entries[:, None] & ~np.isnan(out.stderr))
    entries = entries & (out.resid_norm > 0)
    out.unexplained[entries] *= (step.resid_norm / out.resid_norm)[entries] ** 2
    out.resid_norm[entries] = step.resid_norm[entries]
