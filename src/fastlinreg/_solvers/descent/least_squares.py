"""``fit(solver="descent")``: conjugate gradients in place of the direct solve.

The caller wants the minimiser here, and has no interest in the steps. A descent therefore runs
until only rounding is left of the gradient. Its status is ``NOT_CONVERGED`` unless the standardised
coefficients are then known to about 8 digits. A singular problem gets the smallest solution in the
caller's units, as in a direct solve.

On summaries, the direct solution is at hand to check the result. On the rows there is none, and
further descents do the checking: see on_rows.py and null_space.py.

An *entry* is one target of one problem. A *summary* holds the count, means and centred
cross-products of a problem's rows.
"""

from dataclasses import replace

import numpy as np

from ..._core.data import EPS
from ..._core.descent import Steps
from ..._core.status import Status
from ..._core.terms import Terms, terms_of
from ..._core.typing import Floats
from ..._estimates import Estimates
from ..._spec import Spec
from ..writer import write_results
from .batch import DescentBatch
from .descents import Descents
from .entries import EntryRows
from .null_space import NullSpace
from .on_rows import FLAT, ONLY, POINT_ERROR, VERY_FLAT, RowObjective, spans_constant, step_limit
from .on_summaries import SolvedChunk, SummaryObjective

_TOL = 1e-13  # a little above the rounding of a gradient that is computed from a summary
_EXACT = 1e-20  # a fit that leaves this share of y's variance has no residual but rounding
_RSS_SLACK = 1e-12  # how much of y's variance the move to the smallest solution may add
_NULL_ERROR = 1e-7  # how far a weak penalty may leave a point in doubt along the null space


def settings_for(n_terms: int) -> Steps:
    """Return the options of the conjugate descent that stands in for a direct solve."""
    return Steps(conjugate=True, max_iter=step_limit(n_terms), tol=_TOL)


def solve_chunk(batch: DescentBatch, chunk: SolvedChunk) -> None:
    """Descend for a chunk's entries side by side, and check each against its direct solution."""
    spec, out, solvable = batch.spec, batch.out, chunk.solvable()
    entries, summaries, exact = chunk
    if len(solvable):
        if _is_free_of_origin(spec):  # descend on the powers of x - origin, as plain features
            assert exact.local is not None
            exact = replace(exact, params=exact.local, origin=None)
            spec, summaries = spec.changed(degree=1), summaries.as_linear()
        objective = SummaryObjective(summaries, spec, exact, solvable)
        objective.units.precond[:] = 1  # step in standardised units, whatever the penalty's are
        descents = Descents(
            objective, batch.settings, entries[solvable], out, batch.history, batch.advance
        )
        descents.run()
        _move_to_iterates(descents, objective, chunk.summaries.terms, out)
    # A descent on the rows cannot give these figures. Both routes should report the same.
    inflation = np.where(np.isinf(exact.inflation), np.inf, np.nan)
    write_results(out, entries, stderr=np.nan, inflation=inflation)


def _is_free_of_origin(spec: Spec) -> bool:
    """True if a polynomial may be fitted about the mean, where its powers are well conditioned.

    A penalty, or the lack of an intercept, would make the model depend on the origin.
    """
    return spec.degree > 1 and spec.intercept and not spec.ridge


def _move_to_iterates(
    descents: Descents, objective: SummaryObjective, terms: Terms, out: Estimates
) -> None:
    """Replace the direct solutions in ``out`` by the descents' last points.

    A singular problem that has converged keeps the direct solution, which is the smallest.
    """
    units, entries, each = objective.units, descents.entries, np.arange(len(descents.entries))
    is_singular = out.status[entries] == Status.RANK_DEFICIENT
    is_close = objective.is_near_minimiser(each, descents.points, POINT_ERROR)
    converged = np.where(is_singular, descents.converged, is_close)
    errors = descents.points - objective.minimisers(each)
    errors[is_singular & converged] = 0

    # Adding the small errors keeps the direct solution's digits in both bases.
    coef = units.to_coef(each, errors)
    move = np.column_stack([-(coef * units.moments.mean).sum(axis=1) * units.intercept, coef])
    if out.origin is not None and out.local is not None:
        origin, is_local = out.origin[entries], units.degree < terms.degree
        out.local[entries] += move if is_local else terms.shift(move, -origin)
        move = terms.shift(move, origin) if is_local else move
    out.params[entries] += move[:, not units.intercept :]
    write_results(out, entries, n_iter=descents.runs["steps"])
    unconverged = np.flatnonzero(~converged)
    units.write_residuals(
        out, entries[unconverged], unconverged, descents.mean_squares[unconverged]
    )
    out.status[entries[unconverged]] = Status.NOT_CONVERGED


def solve_entry(batch: DescentBatch, entry: int, rows: EntryRows) -> None:
    """Solve one entry by passes over its rows, without forming any matrix."""
    spec, out = batch.spec, batch.out
    if _is_free_of_origin(spec) and rows.columns.count < rows.n_obs:
        local = rows.about_the_mean()
        if local.status == Status.OK:
            _solve(RowObjective(local, spec, batch.advance), out, entry)
            # A singular problem starts again: "smallest" refers to the caller's own powers.
            if not out.aliased[entry].any():
                origin = local.moments.origin[0, :-1]
                terms = terms_of(len(origin), spec.degree)
                out.params[entry] = terms.shift(out.params[entry], origin)
                return
    if out.spans_constant is not None:
        out.spans_constant[entry] = spans_constant(rows)
    _solve(RowObjective(rows, spec, batch.advance), out, entry)


def _solve(objective: RowObjective, out: Estimates, entry: int) -> None:
    units = objective.units
    out.aliased[entry], rank = False, min(out.params.shape[1], objective.rows.n_obs)
    if units.penalty is not None:
        point, found = _minimise_penalised(objective, units.penalty.min(initial=1))
    else:
        point, found = objective.minimise(np.zeros(objective.n_terms))
        out.aliased[entry] = units.flat[0]
        if found:
            is_exact = objective.mean_square(point) <= _EXACT
            rank = objective.null_space.rank(is_exact=is_exact)
            out.aliased[entry] |= objective.null_space.involved
            point, found = _smallest_minimiser(objective, point)
    if found:
        point, found = objective.settle_rss(point, objective.wide_precond())
    write_minimiser(objective, point, rank, out, entry)
    if not found:
        out.status[entry] = Status.NOT_CONVERGED


def write_minimiser(
    objective: RowObjective,
    point: Floats,
    rank: int,
    out: Estimates,
    entry: int,
    null_vector: Floats | None = None,
) -> None:
    """Store an entry's solution, with the status that its rank implies.

    A singular problem needs a random null vector. If none is given, a search finds one.
    """
    units, entries = objective.units, np.array([entry])
    mean_square = objective.mean_square(point)
    if rank == objective.rows.n_obs and units.penalty is None and mean_square <= _EXACT:
        mean_square = 0.0  # the fit passes through every row
    level = np.zeros(1)
    units.write_params(out, entries, ONLY, units.to_params(ONLY, point[None], level), level)
    units.write_residuals(out, entries, ONLY, np.array([mean_square]))
    is_singular = units.penalty is None and rank < out.params.shape[1]
    assert out.n_iter is not None
    write_results(
        out,
        entry,
        deficient=is_singular,
        rank=rank,
        noise=objective.suspects(),
        inflation=np.inf if is_singular else np.nan,
        null_test=objective.null_test(null_vector) if is_singular else None,
        n_iter=out.n_iter[entry] + objective.steps,
    )


def _smallest_minimiser(objective: RowObjective, point: Floats) -> tuple[Floats, bool]:
    """Move from any minimiser to the smallest, and tell whether that is known to be accurate."""
    point, found = objective.verify(point)
    if not (found and objective.null_space.dimension):
        return point, found
    allowed = objective.mean_square(point) + _RSS_SLACK + objective.noise.max()
    smallest, found = objective.null_space.smallest(point)
    if found and objective.mean_square(smallest) <= allowed:
        return smallest, True
    return point, False


def _minimise_penalised(objective: RowObjective, least_penalty: float) -> tuple[Floats, bool]:
    """Minimise under a ridge, and tell whether the result is known to be accurate.

    Along the design's null space only the penalty curves the objective. A descent in the penalty's
    own units never enters that space, so it is tried first on a singular design.
    """
    start, space = np.zeros(objective.n_terms), None
    is_singular, is_rank_clear = objective.is_wide, True
    if least_penalty < VERY_FLAT:  # too weak to make up for a flat direction of the design
        design = RowObjective(objective.rows, Spec(objective.units.intercept), objective.report)
        space = design.null_space
        is_singular = space.dimension > 0
        is_rank_clear = space.found and design.least_curvature >= VERY_FLAT
    smallest = None
    if is_singular and is_rank_clear:
        smallest, found = objective.minimise(start, precond=objective.penalty_precond())
        if found and _is_held_by_penalty(objective, space, smallest):
            return smallest, True
    point, found = objective.minimise(start)
    if least_penalty < EPS and (is_singular or not is_rank_clear):
        found = False  # the error would not show in the gradient, so nothing can correct it
    elif found and least_penalty < FLAT:
        point, found = objective.refine(point)
        found = found and _is_held_by_penalty(objective, space, point)
    return (point if found or smallest is None else smallest), found


def _is_held_by_penalty(objective: RowObjective, space: NullSpace | None, point: Floats) -> bool:
    """Tell whether the penalty pins the point down along the design's null space, if it has one.

    Columns that are only nearly dependent leave a small gradient along that space. The minimiser
    lies at a distance of that gradient divided by the penalty. Under a weak penalty, even a
    gradient that is lost in the rounding of a pass can therefore matter.
    """
    if space is None or not space.dimension:
        return True
    gradient, mean_square = objective.gradient(point), objective.mean_square(point)
    if space.rank(is_exact=mean_square <= _EXACT) == objective.rows.n_obs:
        return True  # the null space comes from a lack of rows alone, so it is exact
    assert objective.units.penalty is not None
    # The null space was found without the penalty, and so in other standardised units.
    stretch = space.objective.units.column[0] / objective.units.column[0]
    penalty = objective.units.penalty[0] / stretch**2
    error = space.largest_shift(gradient / stretch, EPS * np.sqrt(mean_square), penalty)
    return bool(error <= _NULL_ERROR * np.abs(point).max(initial=1))
