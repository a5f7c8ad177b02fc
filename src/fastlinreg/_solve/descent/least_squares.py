"""Conjugate descent in place of the direct solve, for ``fit``."""

from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core.data import EPS, Data
from ..._core.estimates import Estimates
from ..._core.options import Options
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from .null_space import NullSpace
from .on_rows import FLAT, ONLY, VERY_FLAT, RowSurface, spans_constant
from .runs import Report
from .sample import Sample

_EXACT = 1e-20  # the unexplained share of y in a fit that has no residual
_HELD = 1e-7  # how far a weak penalty may leave a point in doubt


def fit_by_descent(data: Data, options: Options) -> Estimates:
    """Solve each entry by passes over its rows, in memory of the order of a row and a column."""
    _refuse_direct_options(options)
    assert not isinstance(options.ridge, tuple)
    terms = terms_of(data.n_features, options.degree)
    count = data.n_problems * data.n_targets
    out = Estimates.allocate(count, terms, replace(options, keep_origins=True), full_cov=False)
    out.ridge, out.n_iter = options.ridge, np.zeros(count, np.int64)
    out.stderr[:] = np.nan
    if out.df_resid is not None:  # a descent never finds the trace of the hat matrix
        out.df_resid[:] = np.nan
    # The number of steps is not known beforehand, and a total of 0 makes the bar a counter.
    with _parallel.progress_bar(options.progress, 0, "step") as advance, np.errstate(all="ignore"):
        for entry in range(count):
            _fit_entry(data, options, entry, out, advance)
    return out


def _fit_entry(data: Data, options: Options, entry: int, out: Estimates, report: Report) -> None:
    sample = Sample(data, options, entry)
    out.n_obs[entry] = sample.n_obs
    if sample.status != Status.OK:
        out.mark_unsolved(entry, sample.status)
        return
    terms = terms_of(data.n_features, options.degree)
    # Powers are far from dependent about the mean. But a penalty, and the choice among many
    # solutions, are about the caller's coefficients.
    if terms.degree > 1 and options.intercept and not options.ridge and terms.count < sample.n_obs:
        origin = sample.moments.mean[0, : data.n_features]
        local = Sample(data, options, entry, origin)
        if local.status == Status.OK:
            _solve(RowSurface(local, options, report), out, entry)
            if not out.aliased[entry].any():
                out.params[entry] = terms.shift(out.params[entry], origin)
                return
    if out.spans_constant is not None:
        out.spans_constant[entry] = spans_constant(sample)
    _solve(RowSurface(sample, options, report), out, entry)


def _refuse_direct_options(options: Options) -> None:
    if isinstance(options.ridge, tuple):
        asked = "a list of ridge penalties"
    elif options.cov_type != "classical":
        asked = f"cov_type={options.cov_type!r}"
    elif options.full_cov:
        asked = "full_cov=True"
    else:
        return
    raise ValueError(
        f"{asked} needs a factored matrix, which a fit by descent never forms; "
        "leave it out, or pass solver='normal'"
    )


def _solve(surface: RowSurface, out: Estimates, entry: int) -> None:
    units, n_obs, n_params = surface.units, surface.sample.n_obs, out.params.shape[1]
    out.aliased[entry], rank = False, min(n_params, n_obs)
    if units.penalty is not None:
        point, found = _penalised(surface, units.penalty.min(initial=1))
    else:
        point, found = surface.bottom(np.zeros(surface.n_terms))
        out.aliased[entry] = units.flat[0]
        if found:
            is_exact = surface.square(point) <= _EXACT
            space = surface.null_space
            rank = space.rank(is_exact)
            out.aliased[entry] |= space.involved
            point, found = _smallest(surface, point)
    if found:
        is_round = surface.is_wide and units.penalty is not None
        point, found = surface.settled(point, surface.penalty_gain() if is_round else None)
    square = surface.square(point)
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
    if not found:
        out.status[entry] = Status.NOT_CONVERGED
    assert out.n_iter is not None
    out.n_iter[entry] += surface.steps


def _smallest(surface: RowSurface, point: Floats) -> tuple[Floats, bool]:
    """From any point at the bottom to the answer, and whether that can be vouched for."""
    point, found = surface.vouched(point)
    if not (found and surface.null_space.dimension):
        return point, found
    allowed = surface.square(point) + 1e-12 + surface.noise.max()
    smallest, found = surface.null_space.smallest(point)
    return (smallest, True) if found and surface.square(smallest) <= allowed else (point, False)


def _penalised(surface: RowSurface, least_penalty: float) -> tuple[Floats, bool]:
    """Descend in the units of the penalty where there is a null space, else in standard ones."""
    start, singular, sound = np.zeros(surface.n_terms), surface.is_wide, True
    space = None
    if least_penalty < VERY_FLAT:  # too weak to make up for a flat direction of the design
        design = RowSurface(surface.sample, Options(surface.units.intercept), surface.report)
        space = design.null_space
        singular, sound = space.dimension > 0, space.found and design.flattest >= VERY_FLAT
    smallest = None
    if singular and sound:
        smallest, found = surface.bottom(start, gain=surface.penalty_gain())
        if found and _is_held(surface, space, smallest):
            return smallest, True
    point, found = surface.bottom(start)
    if least_penalty < EPS and (singular or not sound):  # no correction would see the error
        found = False
    elif found and least_penalty < FLAT:
        point, found = surface.refined(point)
        found = found and _is_held(surface, space, point)
    return (point if found or smallest is None else smallest), found


def _is_held(surface: RowSurface, space: NullSpace | None, point: Floats) -> bool:
    """Whether the penalty pins the point down along the design's null space, if that was probed.

    Columns that only seem dependent pull on the residual there, and the bottom lies at that
    pull over the penalty. So even a pull lost in the rounding of a pass can matter.
    """
    if space is None or not space.dimension:
        return True
    gradient, square = surface.gradient(point), surface.square(point)
    if space.rank(square <= _EXACT) == surface.sample.n_obs:  # it comes from a lack of rows alone
        return True
    assert surface.units.penalty is not None
    # The null space is in the units of the design, which have no penalty in them.
    stretch = space.surface.units.column[0] / surface.units.column[0]
    penalty = surface.units.penalty[0] / stretch**2
    error = space.shift(gradient / stretch, EPS * np.sqrt(square), penalty)
    return bool(error <= _HELD * np.abs(point).max(initial=1))
