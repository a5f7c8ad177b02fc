"""The entry point of instruments: two-stage least squares, with or without absorbed effects.

The package's docstring gives the method. With absorbed keys, the exogenous features X, the
endogenous features D, the instruments Z and the target y are demeaned together, once. Both stages
are fitted to the demeaned rows, and each then gets its own effects.
"""

from functools import partial

import numpy as np

from ... import _parallel
from ..._core.effects import KeyCodes
from ..._core.grouping import Dependence
from ..._core.status import Status
from ..._estimates import Estimates
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Solve
from .problems import Roles
from .stages import share_failures, solve_two_stages
from .support import check_support


def fit_instrumented(
    spec: Spec,
    layout: RowLayout,
    dependence: Dependence | None,
    *,
    n_endogenous: int,
    n_instruments: int,
    keys: tuple[KeyCodes, ...],
    solve: Solve,
) -> tuple[Spec, Estimates]:
    """Fit a layout whose design ends with so many endogenous columns, and then the instruments.

    ``keys`` are the absorbed keys, if any. The spec comes back with the solver that ran.
    """
    check_support(spec, layout)
    data, roles = Roles.arranged(layout.data, n_endogenous, n_instruments)
    layout = RowLayout(data, layout.groups)
    two_stages = partial(solve_two_stages, roles=roles, solve=solve)
    if keys:
        ran, out = _fit_with_effects(spec, layout, dependence, roles, keys, two_stages)
    else:
        with _parallel.progress_bar(spec.progress, layout.n_problems, " fits") as advance:
            ran, out = two_stages(spec, layout, dependence)
            advance(layout.n_problems)
    return spec.changed(solver=ran.solver), out


def _fit_with_effects(
    spec: Spec,
    layout: RowLayout,
    dependence: Dependence | None,
    roles: Roles,
    keys: tuple[KeyCodes, ...],
    two_stages: Solve,
) -> tuple[Spec, Estimates]:
    """Demean all columns, fit both stages, and account for the effects in each stage."""
    from ..absorb.fit import account_for_effects, demeaned_fits  # most calls absorb nothing

    ((ran, out, rows),) = demeaned_fits(spec, layout, dependence, keys, two_stages)
    first, data = out.first_stage, layout.data
    assert first is not None
    # Among the demeaned columns, y follows the design.
    for fitted, model, columns in (
        (out, roles.structural(data), [*roles.exogenous, *roles.endogenous, data.n_features]),
        (first, roles.first_stage(data), [*roles.exogenous, *roles.instruments, *roles.endogenous]),
    ):
        fitted.effects = account_for_effects(spec, fitted, rows.narrowed(model, columns), keys)
    share_failures(first, out)
    is_doubtful = (first.status == Status.NOT_CONVERGED).reshape(-1, len(roles.endogenous)).any(1)
    is_doubtful &= ~np.isnan(out.resid_norm)
    out.status[is_doubtful], out.stderr[is_doubtful] = Status.NOT_CONVERGED, np.nan
    return ran, out
