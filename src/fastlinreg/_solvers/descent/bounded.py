"""A sparse ridge by conjugate descent, held to the promise of a direct fit.

The Hessian is at least the diagonal penalty P. So at a point of gradient g, the error e has
e'Pe <= g'P^-1 g, and no coefficient is off by more than the root of that over the least penalty.
"""

import numpy as np

from ... import _parallel
from ..._core.data import EPS, Sparse
from ..._core.status import Status
from ..._core.typing import Floats
from ..._data.source.sparse import SparseColumns
from ..._estimates import Estimates
from ..._layouts.layout import NONE, Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .least_squares import write
from .on_rows import RowObjective, spans_constant
from .sample import samples

_ALLOWED = 9e-11  # of the promised 1e-10: the rest is for rounding on the way out
_LEAST_PENALTY = 1e-6  # of a column's squares: under it, rounding alone would spoil the bound
_CORRECTIONS = 2
_FEWEST_STEPS = 40  # that a descent gets, however cheap the factor


class _TooSlowError(Exception):
    """A factor would have been quicker."""


def affordable_steps(layout: RowLayout) -> float:
    """The steps, for each target, that take a quarter of the time of a direct fit."""
    X, m, n = layout.data.X, layout.data.n_rows, layout.n_features
    assert isinstance(X, Sparse)
    short, stored = min(m, n), X.matrix.nnz
    direct = short**3 / 250 + 10 * short**2 + 200 * n + stored * (20 + 2 * stored / max(m, n, 1))
    step = 1e5 + 0.6 * stored + 2 * m + 10 * n  # both in nanoseconds
    return float(direct / 4 / step / max(layout.n_targets, 1))


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Takes all of the problems, or none."""
    # Giving up at about the time of a factor costs at most twice the better of the two.
    steps_left = max(3 * affordable_steps(layout), _FEWEST_STEPS) * layout.n_targets

    def report(steps: int) -> None:
        nonlocal steps_left
        steps_left -= steps
        advance(steps)
        _parallel.poll()
        if steps_left < 0:
            raise _TooSlowError

    with _parallel.progress_bar(spec.progress, 0, "step") as advance, np.errstate(all="ignore"):
        try:
            for entry, sample in samples(spec, layout, problems):
                if sample.status != Status.OK:
                    return problems
                objective = RowObjective(sample, spec, report)
                if (point := _minimiser(objective)) is None:
                    return problems
                out.mark_unsolved(entry, Status.OK)
                out.n_obs[entry] = sample.n_obs
                if out.spans_constant is not None:
                    out.spans_constant[entry] = spans_constant(sample, report=report)
                write(objective, point, min(out.params.shape[1], sample.n_obs), out, entry)
        except _TooSlowError:
            return problems
    return NONE


def _minimiser(objective: RowObjective) -> Floats | None:
    """A point that is known to be within the promise, and to have the right RSS."""
    assert objective.units.penalty is not None
    penalty = objective.units.penalty[0]
    if not (len(penalty) and penalty.min() >= _LEAST_PENALTY):
        return None
    precond = objective.penalty_precond() if objective.is_wide else None
    # The largest of many coordinates is at least about twice their root mean square.
    tol = 2 * _ALLOWED * np.sqrt(penalty.min() / (1 / penalty).sum())
    point, _ = objective.conjugate(np.zeros(len(penalty)), precond, objective.gradient, tol)
    for corrections_left in range(_CORRECTIONS, -1, -1):
        gradient = objective.gradient(point)
        error = np.sqrt((gradient**2 / penalty).sum() / penalty.min())
        size = np.abs(point * np.sqrt(1 - penalty.clip(max=1))).max(initial=1)
        room = _ALLOWED * size - _rounding(objective, point, penalty.min())
        if error <= room:
            settled, found = objective.settled(point, precond)
            if not found or settled is point:
                return point if found else None
            point = settled
        elif room > 0 and corrections_left:
            point = point + objective.correction(gradient, precond, room / error / 4)[0]
        else:
            break
    return None


def _rounding(objective: RowObjective, point: Floats, least_penalty: float) -> float:
    """How far the rounding of a pass can move the point at which the gradient seems to vanish."""
    sample, units = objective.sample, objective.units
    columns = sample.columns
    assert isinstance(columns, SparseColumns)
    in_row = np.diff(columns.matrix.indptr).max(initial=1)
    offsets = (sample.correction if units.intercept else 0) / units.column[0]
    # A residual is a sum of a row's terms. It moves the point as a change in y would.
    terms = ((1 + offsets**2) * point**2).sum() + np.abs(offsets * point).sum() ** 2
    of_residuals = in_row * np.sqrt(1 + terms) / np.sqrt(least_penalty)
    # The gradient's sums run down the columns, and round worst where the residuals have a trend.
    sums = np.sqrt((in_row + (offsets**2).sum()) * objective.square(point))
    of_sums = (2 + np.sqrt(columns.n_stored.max()) / 6) * sums + 2 * np.sqrt((point**2).sum())
    return float(EPS * (of_residuals + of_sums / least_penalty))
