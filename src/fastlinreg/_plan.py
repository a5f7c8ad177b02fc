"""Running a call: from its options and its data to its estimates.

The public functions read their options into a ``Spec`` and their data into a ``Layout``, and then
call ``solve``. A layout holds *problems*, which each have the same targets, and an *entry* is one
target of one problem. ``solve`` takes these steps:

- It replaces the solver "auto" by "normal" or "descent".
- It decides whether to keep the covariance, and whether the targets can share one.
- It allocates the ``Estimates``, and offers the problems to each able *route* in turn. A route is
  one solver's way with the data; ``_solvers/routes.py`` has the table of them.
- It adds the figures that do not depend on the route.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from ._core.grouping import Dependence
from ._core.status import Status
from ._core.terms import Terms, terms_of
from ._core.typing import Ints
from ._cov import shared
from ._estimates import Estimates, NeedsOriginsError
from ._layouts.job import unit_numbers
from ._layouts.layout import NONE, Layout, Problems
from ._layouts.rows import RowLayout
from ._layouts.tasks import ALWAYS_SHORT, MAX_LANES
from ._solvers import routes
from ._solvers.costs import FEW_TERMS, MAX_LANE_TERMS, n_terms
from ._solvers.costs import passes_are_cheaper as passes_are_cheaper
from ._solvers.lanes import targets
from ._solvers.lanes.one_call import OneCall
from ._solvers.noise_columns import drop_noise_columns
from ._solvers.routes import ROUTES as ROUTES
from ._solvers.routes import Route, refusal, routes_for
from ._solvers.routes import forced as forced
from ._solvers.undetermined import mark_undetermined
from ._spec import Spec

Solve = Callable[[Spec, Any, Problems, Estimates], Problems]

# "auto" descends if both sides of X are longer than this. A direct solver holds 4 to 14 square
# matrices of the shorter side, which take 0.8 GB each at this size.
_MAX_DIRECT = 10_000
# A lone fit with fewer terms keeps its covariance unasked. A larger one would dwarf the result.
_MAX_UNASKED_COVARIANCE = 2000
# Sharing a covariance between targets costs one more fit of their design. That pays from this
# number of targets. Fewer keep a covariance each.
_LEAST_SHARING = 16
# With this many targets for each term, even a large covariance is small beside the result.
_TARGETS_PER_TERM = 8
# With more terms, the arithmetic of a fit outweighs the Python that a prepared call spares.
_MAX_PREPARED_TERMS = 24


def load(route: Route) -> Solve:
    """Return the function of a route, importing its module if need be."""
    return _import(route.function)


@cache
def _import(function: str) -> Solve:
    module, name = function.split(":")
    solve: Solve = getattr(import_module(f"{__package__}._solvers.{module}"), name)
    return solve


def check(spec: Spec, traits: frozenset[str], remedy: str = "") -> None:
    """Raise ``ValueError`` unless some route supports the spec on a layout with these traits."""
    spec = _without_idle_folds(spec, traits)
    spec = spec.changed(solver="normal") if spec.solver == "auto" else spec
    if not routes_for(spec, traits):
        raise refusal(spec, traits, remedy)


def _without_idle_folds(spec: Spec, traits: frozenset[str]) -> Spec:
    """Switch off the default cross-validation of a path if there are no rows to validate on."""
    is_idle = spec.path and spec.cv is None and "pieces" in traits
    return spec.changed(cv=False) if is_idle else spec


def _choose_solver(spec: Spec, layout: Layout) -> Spec:
    """Return the spec with a definite solver in place of "auto"."""
    spec = _without_idle_folds(spec, layout.traits)
    if spec.solver != "auto":
        return spec
    is_huge = layout.longest > _MAX_DIRECT < n_terms(spec, layout) and not spec.is_constrained
    return spec.changed(solver="descent" if is_huge else "normal")


def _first_route(spec: Spec, layout: Layout) -> Route | None:
    """Return the first route that would take some problem of the layout."""
    problems, able = range(layout.n_problems), routes_for(spec, layout.traits)
    return next((route for route in able if len(route.quickest(spec, layout, problems))), None)


def _keeps_covariance_unasked(spec: Spec, layout: Layout) -> bool:
    """Return True for one design whose covariances cost little beside the fit itself."""
    if layout.batch_shape or spec.path:
        return False
    if layout.target_shape:
        n_values = layout.n_targets * (n_terms(spec, layout) + 1) ** 2
        is_short = layout.longest * layout.n_targets <= ALWAYS_SHORT
        is_few = layout.n_targets < _LEAST_SHARING or (
            is_short and not (spec.full_cov or spec.drop)
        )
        if not (is_few and n_values < _MAX_UNASKED_COVARIANCE**2 and _is_classical(spec)):
            return False
    if spec.solver == "descent":  # only if the route that it would take anyway has a covariance
        route = _first_route(spec, layout)
        return route is not None and "full_cov" in route.supports
    return _has_small_covariance(spec, layout)


def _has_small_covariance(spec: Spec, layout: Layout) -> bool:
    n = n_terms(spec, layout)
    # With a lasso or a constraint it would hold only NaN, and take longer to fill than the fit.
    most = MAX_LANE_TERMS if spec.is_constrained else _MAX_UNASKED_COVARIANCE
    is_small = n <= FEW_TERMS or n < min(layout.longest, most)
    return is_small or "pieces" in layout.traits


def _is_classical(spec: Spec) -> bool:
    """Return True if targets with the same rows have the same covariance, but for their sigma."""
    return not spec.features & {"cov_type", "ridge", "constrained"} and spec.solver != "descent"


def _shares_covariance(spec: Spec, layout: RowLayout) -> bool:
    """Return True if one covariance for each design should serve all of its targets."""
    if spec.full_cov:
        is_wanted = layout.n_targets >= _LEAST_SHARING and layout.n_problems > 0
    elif layout.batch_shape or not layout.target_shape or _keeps_covariance_unasked(spec, layout):
        is_wanted = False
    else:  # unasked, so that ``Fit.test`` works for the targets of one design
        least = (
            1 if _has_small_covariance(spec, layout) else _TARGETS_PER_TERM * n_terms(spec, layout)
        )
        is_wanted = layout.n_targets >= least
    return is_wanted and _is_classical(spec) and not targets.has_gaps(layout.job(spec), 0)


def solve(spec: Spec, layout: Layout, dependence: Dependence | None) -> tuple[Spec, Estimates]:
    """Fit every entry of a layout. Return the spec, with the solver that ran, and the estimates.

    ``dependence`` holds the clusters or the times of clustered and HAC errors.
    """
    chosen = _choose_solver(spec, layout)
    if spec.solver == "auto" and (found := _try_descent(spec, layout)):
        return found
    return chosen, _solve_with_covariance(chosen, layout, dependence)


def _try_descent(spec: Spec, layout: Layout) -> tuple[Spec, Estimates] | None:
    """Try the route that only "auto" takes, and return None if it falls short of the accuracy."""
    if (route := _first_route(spec, layout)) is None:
        return None
    trial, terms = spec.changed(solver="descent"), terms_of(layout.n_features, spec.degree)
    out = Estimates.allocate(layout.n_problems * layout.n_targets, terms, trial)
    if len(load(route)(trial, layout, range(layout.n_problems), out)):
        return None
    return trial, _completed(trial, layout, out, terms)


def one_call(spec: Spec, layout: RowLayout) -> tuple[Spec, OneCall] | None:
    """Return a prepared solver for small calls like this one, with the spec that it reports.

    The result is None unless such a call comes down to one call of a kernel of the lanes.
    """
    spec, n = _choose_solver(spec, layout), n_terms(spec, layout)
    has_bounds_by_term = any(isinstance(end, tuple) for end in spec.bounds or ())
    needs_passes = spec.has_candidates or spec.has_each or spec.has_dependent_rows
    if has_bounds_by_term or needs_passes or spec.progress:
        return None
    if layout.is_lone and layout.data.weights is not None and (spec.drop or layout.longest < n):
        return None
    solving = spec.changed(full_cov=True) if _keeps_covariance_unasked(spec, layout) else spec
    route = _first_route(solving, layout)
    is_wide = layout.is_lone and layout.longest < layout.n_features
    if is_wide:
        suits = n <= MAX_LANE_TERMS and not (spec.drop or spec.ridge)
    else:
        suits = 0 < n <= _MAX_PREPARED_TERMS and (layout.is_lone or _is_small_stack(spec, layout))
    if not (suits and route and route.name == ("wide in the lanes" if is_wide else "lanes")):
        return None
    return spec, OneCall(solving, layout.data, is_wide=is_wide)


def _is_small_stack(spec: Spec, layout: RowLayout) -> bool:
    """Return True if all targets of a stack are few and complete enough for one prepared call."""
    n_values = layout.n_problems * layout.longest * layout.n_targets
    return 0 < n_values <= ALWAYS_SHORT and not (spec.drop or _shares_covariance(spec, layout))


def _may_scatter(spec: Spec, layout: RowLayout) -> bool:
    """Return True if the lanes are sure to take these few problems.

    The lanes can sum scores by cluster where the rows lie, so the rows then need no sorting.
    """
    return (
        spec.solver == "normal"
        and not (routes.override or "sparse" in layout.traits)
        and n_terms(spec, layout) <= FEW_TERMS
        and layout.n_problems * layout.n_targets <= MAX_LANES
    )


def _solve_with_covariance(spec: Spec, layout: Layout, dependence: Dependence | None) -> Estimates:
    """Solve, and keep the covariance if it was asked for or is cheap."""
    if _keeps_covariance_unasked(spec, layout):
        spec = spec.changed(full_cov=True)
    elif (
        "targets" in layout.traits
        and isinstance(layout, RowLayout)
        and _shares_covariance(spec, layout)
    ):
        alone = spec.changed(full_cov=False, origins=spec.origins or spec.full_cov)
        out = _solve_with_origins_if_needed(alone, layout, None)
        if out.shared is not None:  # the route had the covariance at hand
            return out
        designs = _solve(
            spec.changed(full_cov=True, progress=False),
            RowLayout(shared.with_one_target(layout.data)),
        )
        if shared.share(out, designs) or not spec.full_cov:
            return out
    return _solve_with_origins_if_needed(spec, layout, dependence)


def _solve_with_origins_if_needed(
    spec: Spec, layout: Layout, dependence: Dependence | None
) -> Estimates:
    """Solve, and start again with room for origins if a solver finds the data far from zero.

    Predictions from such data would cancel, unless the fit is also kept about an origin near it.
    """
    try:
        if spec.cov_type in ("hc0", "hc1") and isinstance(layout, RowLayout):
            from ._cov import scores  # few calls need it, and imports are timed

            if not routes.override and (out := scores.robust_fit(spec, layout, _solve)):
                return out
        if dependence is None:
            return _solve(spec, layout)
        assert isinstance(layout, RowLayout)
        from ._cov import dependent  # few calls need it, and imports are timed

        check(spec, layout.traits)
        return dependent.estimate(
            spec, layout, dependence, _solve, scatter=_may_scatter(spec, layout)
        )
    except NeedsOriginsError:
        assert not spec.origins
        return _solve_with_origins_if_needed(spec.changed(origins=True), layout, dependence)


def _solve(spec: Spec, layout: Layout, lags: Ints | int = 0) -> Estimates:
    """Solve every problem. ``lags`` is the number of lags of HAC errors, for each entry or all."""
    out = _solve_some(spec, layout, range(layout.n_problems), lags)
    return _completed(spec, layout, out, terms_of(layout.n_features, spec.degree), lags)


def _solve_some(spec: Spec, layout: Layout, problems: Problems, lags: Ints | int) -> Estimates:
    """Offer these problems to each able route in turn. The estimates have room for all problems."""
    spec = _choose_solver(spec, layout)
    able = routes_for(spec, layout.traits)
    if not able:
        raise refusal(spec, layout.traits)
    entries = layout.n_problems * layout.n_targets * spec.n_kept
    out = Estimates.allocate(entries, terms_of(layout.n_features, spec.degree), spec)
    if out.lags is not None:
        out.lags[:] = lags
    left = problems if entries else NONE
    for route in able:
        taken = route.quickest(spec, layout, left) if len(left) else NONE
        if not len(taken):
            continue
        handed_on = load(route)(spec, layout, taken, out)
        if len(taken) < len(left):
            handed_on = np.union1d(np.setdiff1d(left, taken), unit_numbers(handed_on))
        left = handed_on
        if not len(left):
            break
    if len(left):
        raise refusal(spec, layout.traits)
    if (without := layout.entries_without_rows()) is not None:
        without = np.add.outer(np.arange(spec.n_kept) * (entries // spec.n_kept), without).ravel()
        out.mark_unsolved(without, Status.TOO_FEW_ROWS)
        out.n_obs[without] = 0
    return out


def _completed(
    spec: Spec, layout: Layout, out: Estimates, terms: Terms, lags: Ints | int = 0
) -> Estimates:
    """Apply the rules that hold after every route."""
    drop_noise_columns(spec, layout, out, partial(_solve_some, lags=lags))
    if out.null_test is not None and Status.RANK_DEFICIENT in out.status.tobytes():
        mark_undetermined(spec, out, terms)
    if not spec.path:
        out.log_weights = layout.log_weights(spec, out.n_obs)
    elif (logs := layout.log_weights(spec, out.of_candidate(0, spec).n_obs)) is not None:
        out.log_weights = np.tile(logs, spec.n_kept)
    return out
