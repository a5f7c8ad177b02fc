"""A large sparse ridge by conjugate descent, held to the accuracy of a direct fit.

``fit`` tries this route before it factors a large sparse problem, since a descent can be dozens of
times faster. The caller has not asked for a descent, so the answer stands only if its error is
proved to be within the direct fit's promise. Otherwise all the problems go to the direct solver.

The proof rests on the ridge. The Hessian is at least the diagonal penalty P. So at a point with
gradient g, the error e satisfies e'Pe <= g'P^-1 g. No coefficient is then off by more than
sqrt(g'P^-1 g / min(P)). All of this is in the standardised units of standardisation.py.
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
from .entries import entries_of
from .least_squares import write_minimiser
from .on_rows import RowObjective, spans_constant

_ALLOWED = 9e-11  # the promise is 1e-10, and the rest is for the conversion to the caller's units
_LEAST_PENALTY = 1e-6  # as a share of a column's squares. Below it, rounding spoils the bound.
_CORRECTIONS = 2  # rounds of iterative refinement
_FEWEST_STEPS = 40  # a descent gets this many, however cheap a direct fit would be


class _TooSlowError(Exception):
    """The descent has used up its steps, and should give way to a direct fit."""


def affordable_steps(layout: RowLayout) -> float:
    """Estimate how many steps for each target take a quarter of the time of a direct fit."""
    X, m, n = layout.data.X, layout.data.n_rows, layout.n_features
    assert isinstance(X, Sparse)
    short, stored = min(m, n), X.matrix.nnz
    # Both estimates are in nanoseconds. A direct fit forms a Gram matrix on the shorter side and
    # factors it. A step has a fixed cost in Python, and then reads each stored value twice.
    direct = short**3 / 250 + 10 * short**2 + 200 * n + stored * (20 + 2 * stored / max(m, n, 1))
    step = 1e5 + 0.6 * stored + 2 * m + 10 * n
    return float(direct / 4 / step / max(layout.n_targets, 1))


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Solve all of the problems and return none, or give up and return them all."""
    # Giving up at about the time of a direct fit costs at most twice the better of the two.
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
            for entry, rows in entries_of(spec, layout, problems):
                if rows.status != Status.OK:
                    return problems
                objective = RowObjective(rows, spec, report)
                if (point := _minimiser(objective)) is None:
                    return problems
                out.mark_unsolved(entry, Status.OK)
                out.n_obs[entry] = rows.n_obs
                if out.spans_constant is not None:
                    out.spans_constant[entry] = spans_constant(rows, report=report)
                write_minimiser(objective, point, min(out.params.shape[1], rows.n_obs), out, entry)
        except _TooSlowError:
            return problems
    return NONE


def _minimiser(objective: RowObjective) -> Floats | None:
    """Return a point that is proved to be within the promise and to have the right RSS, or None."""
    assert objective.units.penalty is not None
    penalty = objective.units.penalty[0]
    if not (len(penalty) and penalty.min() >= _LEAST_PENALTY):
        return None
    precond = objective.wide_precond()
    # The tolerance is on the gradient's largest coordinate, and the bound on its mean square. The
    # largest of many coordinates is usually at least twice their root mean square.
    tol = 2 * _ALLOWED * np.sqrt(penalty.min() / (1 / penalty).sum())
    point, _ = objective.conjugate(np.zeros(len(penalty)), precond, objective.gradient, tol)
    for corrections_left in range(_CORRECTIONS, -1, -1):
        gradient = objective.gradient(point)
        error = np.sqrt((gradient**2 / penalty).sum() / penalty.min())
        # The promise is relative to the largest coefficient, standardised without the penalty.
        size = np.abs(point * np.sqrt(1 - penalty.clip(max=1))).max(initial=1)
        room = _ALLOWED * size - _rounding(objective, point, penalty.min())
        if error <= room:
            settled, found = objective.settle_rss(point, precond)
            if not found or settled is point:
                return point if found else None
            point = settled
        elif room > 0 and corrections_left:
            point = point + objective.correction(gradient, precond, room / error / 4)[0]
        else:
            break
    return None


def _rounding(objective: RowObjective, point: Floats, least_penalty: float) -> float:
    """Bound how far the rounding of a pass moves the point at which the gradient vanishes."""
    columns, units = objective.rows.columns, objective.units
    assert isinstance(columns, SparseColumns)
    row_length = np.diff(columns.matrix.indptr).max(initial=1)
    # Sparse columns are not centred as they are read, so their means add to the rounding.
    offsets = (columns.centring[1] if units.intercept else 0) / units.column[0]
    # A residual is a sum of a row's terms. Its rounding moves the point as a change in y would.
    terms = ((1 + offsets**2) * point**2).sum() + np.abs(offsets * point).sum() ** 2
    of_residuals = row_length * np.sqrt(1 + terms) / np.sqrt(least_penalty)
    # The gradient's sums run down the columns, and round worst where the residuals have a trend.
    sums = np.sqrt((row_length + (offsets**2).sum()) * objective.mean_square(point))
    of_sums = (2 + np.sqrt(columns.n_stored.max()) / 6) * sums + 2 * np.sqrt((point**2).sum())
    return float(EPS * (of_residuals + of_sums / least_penalty))
