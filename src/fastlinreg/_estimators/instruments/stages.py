"""Two-stage least squares on rows that have no effects left to absorb.

X holds the exogenous features, D the endogenous features and Z the instruments. V holds the
residuals of D on [X Z]. The package's docstring gives the method. The estimates that come back are
those of y on [X D], with the first stage's inside them.
"""

from dataclasses import replace

import numpy as np

from ..._core.grouping import Dependence
from ..._core.status import Status
from ..._data.columns import join_columns
from ..._estimates import Estimates
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Solve
from .first_stage import FirstStage, fit_first_stage
from .lone import solve_lone
from .problems import Linear, Problems, Roles
from .refinement import refine


def solve_two_stages(
    spec: Spec, layout: RowLayout, dependence: Dependence | None, *, roles: Roles, solve: Solve
) -> tuple[Spec, Estimates]:
    """Fit every problem of the layout. The spec comes back with the solver that ran."""
    problems = Problems(spec, layout, dependence, roles, solve)
    with np.errstate(all="ignore"):
        if (out := solve_lone(problems)) is not None:
            return problems.ran, out
        first = fit_first_stage(problems)
        out = _fit_second_stage(problems, first)
        share_failures(first.estimates, out)
        refine(problems, first, out)
    _blank_unidentified(problems, first, out)
    out.first_stage = first.estimates

    # The rank rule drops a faint feature that shows no effect on the target. If it shows one on y
    # alone, it belongs in the first stage all the same.
    assert out.noise is not None
    assert first.estimates.noise is not None
    exogenous = slice(problems.X.n_columns)
    was_dropped = problems.largest(first.estimates.noise)[:, exogenous] > 0
    is_real = was_dropped & (out.noise[:, exogenous] == 0)
    if len(entries := np.flatnonzero(is_real.any(axis=1))):
        whole = RowLayout(replace(layout.data, may_hold_noise=False), layout.groups)
        _, again = solve_two_stages(spec, whole, dependence, roles=roles, solve=solve)
        out.put(entries, again.take(entries))
    return problems.ran, out


def _fit_second_stage(problems: Problems, first: FirstStage) -> Estimates:
    """Regress y on [X D^], with the residuals and the errors that the observed D gives."""
    y, count = problems.data.y, problems.D.n_columns
    fitted = problems.evaluate(problems.first.X, first.functions)
    design = problems.second_design(fitted)
    plain = problems.solve(design, y)

    # y - V b is y less a linear function of [D D^], with the slopes b and -b.
    slopes, origin = (array[:, -count:] for array in Linear.of(plain)[:2])
    zeros = np.zeros(problems.count)
    of_residuals = Linear(np.column_stack([zeros, slopes, -slopes]), np.tile(origin, 2), zeros)
    target = problems.evaluate(join_columns([problems.D, fitted]), [of_residuals], y)
    out = problems.solve(design, target, errors=True)

    # R squared is measured against y itself, whose total squares the plain fit knows. If that fit
    # is perfect, they are those of the new target less the residuals'.
    out.unexplained = np.where(
        plain.unexplained == 0,
        out.unexplained / (1 - out.unexplained),
        plain.unexplained * (out.resid_norm / plain.resid_norm) ** 2,
    )
    share_failures(plain, out)
    return out


def share_failures(earlier: Estimates, out: Estimates) -> None:
    """Give a problem the status and the rows of an earlier fit in which it had no solution.

    The later fit saw only NaN in such a problem, and may have dropped those rows as missing.
    """
    for status in (Status.TOO_FEW_ROWS, Status.NONFINITE):
        if len(entries := np.flatnonzero(earlier.status == status)):
            own = entries // (len(earlier.status) // len(out.status))
            out.mark_unsolved(own, status)
            out.n_obs[own] = earlier.n_obs[entries]


def _blank_unidentified(problems: Problems, first: FirstStage, out: Estimates) -> None:
    """Put NaN for what the instruments do not identify, in place.

    A dependence of [X D^] that involves D^ leaves its parameters open, and the smallest solution
    has no meaning there. Unless [X D] has the same dependence, it leaves the residuals open too,
    and with them every standard error and prediction.
    """
    count = problems.D.n_columns
    is_open = out.aliased[:, -count:].any(axis=1)
    # Rounding in D^ can hide a dependence, but the number of useful instruments proves one.
    is_hidden = (first.n_useful < count) & ~is_open & (out.status <= Status.RANK_DEFICIENT)
    if not (is_open | is_hidden).any():
        return
    out.status[is_hidden], out.aliased[is_hidden] = Status.RANK_DEFICIENT, True
    out.stderr[is_hidden] = np.nan
    out.rank -= is_hidden * (count - first.n_useful)
    is_open |= is_hidden
    blank = out.aliased
    if problems.spec.intercept:  # a solver leaves an undetermined intercept without an error
        blank = np.column_stack([np.isnan(out.stderr[:, 0]), blank])
    out.params[blank & is_open[:, None]] = np.nan
    observed = problems.solve(join_columns([problems.X, problems.D]), problems.data.y)
    lacks_residuals = is_open & (observed.rank > out.rank)
    for array in (out.stderr, out.resid_norm, out.unexplained, out.local, out.root):
        if array is not None:
            array[lacks_residuals] = np.nan
