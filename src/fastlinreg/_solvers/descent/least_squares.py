"""The routes of ``solver="descent"``: conjugate gradients in place of the direct solve.

A descent runs until only rounding is left of the gradient. It is ``NOT_CONVERGED`` unless its
coefficients are then known to about 8 digits, in standardised units.
"""

from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core.data import EPS
from ..._core.descent import Steps
from ..._core.status import Status
from ..._core.terms import Terms, terms_of
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates, NeedsOriginsError
from ..._layouts.layout import NONE, Layout, Problems
from ..._layouts.rows import RowLayout
from ..._layouts.summaries import Summaries
from ..._spec import Spec
from .history import History
from .null_space import NullSpace
from .on_rows import FLAT, ONLY, VERY_FLAT, RowObjective, spans_constant
from .on_summaries import SummaryObjective, chunks_of, solve_directly
from .runs import Descents, ReportSteps
from .sample import Sample, samples

_TOL = 1e-13  # of a gradient on a summary: a little above its rounding
_DIGITS = 1e-8  # the error of a converged point, in standardised units
_EXACT = 1e-20  # the unexplained share of y in a fit that has no residual
_HELD = 1e-7  # how far a weak penalty may leave a point in doubt


def on_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Solve each entry by passes over its rows, in memory of the order of a row and a column."""
    if out.local is None:
        raise NeedsOriginsError
    # The number of steps is not known beforehand, and a total of 0 makes the bar a counter.
    with _parallel.progress_bar(spec.progress, 0, "step") as advance, np.errstate(all="ignore"):
        for entry, sample in samples(spec, layout, problems):
            out.mark_unsolved(entry, sample.status)
            out.n_obs[entry] = sample.n_obs
            if sample.status == Status.OK:
                _fit_sample(spec, sample, entry, out, advance)
    return NONE


def on_summaries(spec: Spec, layout: Layout, problems: Problems, out: Estimates) -> Problems:
    """Solve all entries side by side in the lanes, each checked against its direct solution."""
    n_terms = out.aliased.shape[1]
    settings = Steps(None, False, True, 20 * n_terms + 200, _TOL, None, None, False, False)

    def fit_chunk(chunk: slice) -> None:
        entries, summaries, exact = solve_directly(spec, layout, chunk, out)
        solvable = np.flatnonzero(exact.status <= Status.RANK_DEFICIENT)
        if len(solvable):
            with np.errstate(all="ignore"):
                objective = _summary_objective(spec, summaries, exact, solvable)
                runs = Descents(
                    objective, settings, entries[solvable], out, History(settings, 0), advance
                )
                runs.run()
                _move_to_iterates(runs, objective, summaries.terms, out)
        # As on rows, where no matrix is factored.
        out.stderr[entries] = np.nan
        out.inflation[entries] = np.where(np.isinf(exact.inflation), np.inf, np.nan)

    with _parallel.progress_bar(spec.progress, 0, "step") as advance:
        _parallel.run(fit_chunk, chunks_of(layout, n_terms, 1, 2 * n_terms), spec.threads)
    return NONE


def _is_free_of_origin(spec: Spec) -> bool:
    """Whether a polynomial may be fitted about the mean, where its powers are far from dependent.

    A penalty, and the lack of a constant, are about the caller's coefficients.
    """
    return spec.degree > 1 and spec.intercept and not spec.ridge


def _summary_objective(
    spec: Spec, summaries: Summaries, exact: Estimates, solvable: Ints
) -> SummaryObjective:
    if _is_free_of_origin(spec):
        assert exact.local is not None
        exact = replace(exact, params=exact.local, origin=None)
        spec, summaries = spec.changed(degree=1), summaries.as_linear()
    objective = SummaryObjective(summaries, spec, exact, solvable)
    objective.units.precond[:] = 1  # steps are in standardised units, whatever those of the penalty
    return objective


def _move_to_iterates(
    runs: Descents, objective: SummaryObjective, terms: Terms, out: Estimates
) -> None:
    """Put the descents' results in place of the direct solutions, and judge them by those.

    A singular problem whose fitted values agree keeps the direct one, which is the smallest.
    """
    units, entries, each = objective.units, runs.entries, np.arange(len(runs.entries))
    minimisers = objective.minimisers(each)
    errors = runs.points - minimisers
    is_singular = out.status[entries] == Status.RANK_DEFICIENT
    size = np.abs(minimisers).max(axis=1, initial=1)
    is_close = np.abs(errors).max(axis=1, initial=0) <= _DIGITS * size
    converged = np.where(is_singular, runs.is_least, is_close)
    errors[is_singular & converged] = 0

    coef = units.to_coef(each, errors)
    move = np.column_stack([-(coef * units.moments.mean).sum(axis=1) * units.intercept, coef])
    if out.origin is not None and out.local is not None:
        origin, is_local = out.origin[entries], units.degree < terms.degree
        out.local[entries] += move if is_local else terms.shift(move, -origin)
        move = terms.shift(move, origin) if is_local else move
    out.params[entries] += move[:, not units.intercept :]
    assert out.n_iter is not None
    out.n_iter[entries] = runs.runs["steps"]
    short = np.flatnonzero(~converged)
    runs.write_residuals(short)
    out.status[entries[short]] = Status.NOT_CONVERGED


def _fit_sample(
    spec: Spec, sample: Sample, entry: int, out: Estimates, report: ReportSteps
) -> None:
    if _is_free_of_origin(spec) and sample.rows.n_terms < sample.n_obs:
        local = sample.about_the_mean()
        if local.status == Status.OK:
            _solve(RowObjective(local, spec, report), out, entry)
            if not out.aliased[entry].any():  # the smallest of many is the caller's smallest
                origin = local.moments.origin[0, :-1]
                terms = terms_of(len(origin), spec.degree)
                out.params[entry] = terms.shift(out.params[entry], origin)
                return
    if out.spans_constant is not None:
        out.spans_constant[entry] = spans_constant(sample)
    _solve(RowObjective(sample, spec, report), out, entry)


def _solve(objective: RowObjective, out: Estimates, entry: int) -> None:
    units, n_obs, n_params = objective.units, objective.sample.n_obs, out.params.shape[1]
    out.aliased[entry], rank = False, min(n_params, n_obs)
    if units.penalty is not None:
        point, found = _penalised(objective, units.penalty.min(initial=1))
    else:
        point, found = objective.minimise(np.zeros(objective.n_terms))
        out.aliased[entry] = units.flat[0]
        if found:
            is_exact = objective.square(point) <= _EXACT
            space = objective.null_space
            rank = space.rank(is_exact)
            out.aliased[entry] |= space.involved
            point, found = _smallest(objective, point)
    if found:
        is_round = objective.is_wide and units.penalty is not None
        point, found = objective.settled(point, objective.penalty_precond() if is_round else None)
    write(objective, point, rank, out, entry)
    if not found:
        out.status[entry] = Status.NOT_CONVERGED


def write(objective: RowObjective, point: Floats, rank: int, out: Estimates, entry: int) -> None:
    units, n_obs, n_params = objective.units, objective.sample.n_obs, out.params.shape[1]
    square = objective.square(point)
    if rank == n_obs and units.penalty is None and square <= _EXACT:
        square = 0.0

    coef = units.to_coef(ONLY, point[None])
    out.params[entry, units.intercept :] = coef[0]
    if units.intercept:
        out.params[entry, 0] = units.to_intercept(ONLY, coef, np.zeros(1))[0]
    out.resid_norm[entry] = np.sqrt(square) * units.y[0] * np.sqrt(units.moments.weight[0])
    units.write_local(out, slice(entry, entry + 1), ONLY, np.insert(coef, 0, 0.0, 1), np.zeros(1))
    spans = None if out.spans_constant is None else out.spans_constant[[entry]]
    (total,) = units.total_squares(ONLY, spans)
    out.unexplained[entry] = square / total if total else np.nan
    singular = units.penalty is None and rank < n_params
    out.rank[entry], out.inflation[entry] = rank, np.inf if singular else np.nan
    out.status[entry] = Status.RANK_DEFICIENT if singular else Status.OK
    if singular and out.null_test is not None:
        out.null_test[entry] = objective.null_test()
    assert out.n_iter is not None
    out.n_iter[entry] += objective.steps


def _smallest(objective: RowObjective, point: Floats) -> tuple[Floats, bool]:
    """The smallest minimiser, from any other, and whether it is known to be accurate."""
    point, found = objective.verified(point)
    if not (found and objective.null_space.dimension):
        return point, found
    allowed = objective.square(point) + 1e-12 + objective.noise.max()
    smallest, found = objective.null_space.smallest(point)
    return (smallest, True) if found and objective.square(smallest) <= allowed else (point, False)


def _penalised(objective: RowObjective, least_penalty: float) -> tuple[Floats, bool]:
    """Descend in the units of the penalty where there is a null space, else in standard ones."""
    start, singular, sound = np.zeros(objective.n_terms), objective.is_wide, True
    space = None
    if least_penalty < VERY_FLAT:  # too weak to make up for a flat direction of the design
        design = RowObjective(objective.sample, Spec(objective.units.intercept), objective.report)
        space = design.null_space
        singular, sound = space.dimension > 0, space.found and design.flattest >= VERY_FLAT
    smallest = None
    if singular and sound:
        smallest, found = objective.minimise(start, precond=objective.penalty_precond())
        if found and _is_held(objective, space, smallest):
            return smallest, True
    point, found = objective.minimise(start)
    if least_penalty < EPS and (singular or not sound):  # no correction would see the error
        found = False
    elif found and least_penalty < FLAT:
        point, found = objective.refined(point)
        found = found and _is_held(objective, space, point)
    return (point if found or smallest is None else smallest), found


def _is_held(objective: RowObjective, space: NullSpace | None, point: Floats) -> bool:
    """Whether the penalty pins the point down along the design's null space, if that was probed.

    Columns that only seem dependent leave a gradient there, and the minimiser lies at that
    gradient over the penalty. So even one lost in the rounding of a pass can matter.
    """
    if space is None or not space.dimension:
        return True
    gradient, square = objective.gradient(point), objective.square(point)
    if space.rank(square <= _EXACT) == objective.sample.n_obs:  # it comes from a lack of rows alone
        return True
    assert objective.units.penalty is not None
    # The null space is in the units of the design, which have no penalty in them.
    stretch = space.objective.units.column[0] / objective.units.column[0]
    penalty = objective.units.penalty[0] / stretch**2
    error = space.shift(gradient / stretch, EPS * np.sqrt(square), penalty)
    return bool(error <= _HELD * np.abs(point).max(initial=1))
