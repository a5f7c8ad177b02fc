"""The only router: which route solves which problems.

A route declares every feature of a ``Spec`` and trait of a ``Layout`` that it supports, and is
passed over for any other. So an option that a route has never heard of is not ignored: it falls
through to a route that has, or is refused. Among those that can, each takes the problems for which
it is the quickest, and hands on any whose error it cannot bound.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ._core.data import Sparse
from ._core.effects import KeyCodes
from ._core.grouping import Dependence
from ._core.status import Status
from ._core.terms import Terms, count_terms, terms_of
from ._core.typing import Ints
from ._cov import shared
from ._estimates import Estimates, NeedsOriginsError
from ._layouts.job import unit_numbers
from ._layouts.layout import NONE, Layout, Problems
from ._layouts.rows import RowLayout
from ._layouts.tasks import ALWAYS_SHORT, MAX_LANES
from ._layouts.totals import PieceLayout
from ._solvers.lanes import spans, targets, wide
from ._solvers.lanes.one_call import OneCall
from ._solvers.noise_columns import drop_noise_columns
from ._solvers.undetermined import mark_undetermined
from ._spec import Spec

# The direct solver holds 4 to 14 square matrices of the shorter side, 0.8 GB each at this size.
_MAX_DIRECT = 10_000
# A lone fit keeps its covariance unasked, unless that would dwarf the data or the work.
_MAX_UNASKED_COVARIANCE = 2000
# Up to the first many terms the lanes suit any shape, and up to the second any length. Up to the
# third they beat LAPACK while there are problems enough to fill them; then they outgrow the cache.
_ANY_SHAPE_TERMS, _ANY_LENGTH_TERMS, _MAX_LANE_TERMS = 64, 80, 256
_MAX_ONE_THREAD_TERMS = 1024  # past which each thread's matrices would take too much memory
# From the first many targets a design's covariance is shared; from the second it is kept unasked.
_LEAST_SHARING, _LEAST_SHARING_UNASKED = 16, 1000
_MAX_ONE_CALL_TERMS = 24
_MOST_REPEATED_WORK = 3e8  # products, for one problem's list of ridges
_ALWAYS_SUMMARISED, _NEVER_SUMMARISED = 256, 512  # terms, in a descent
_USUAL_STEPS = 30  # of a conjugate descent on a sparse design
_TERMS_PER_PASS = 16  # summarising this many more terms costs about one more pass


def _n_terms(spec: Spec, layout: Layout) -> int:
    return count_terms(layout.n_features, spec.degree)


def _always(spec: Spec, layout: Any, problems: Problems) -> Problems:
    return problems


def _when(condition: Callable[[Spec, Any], bool]) -> Callable[[Spec, Any, Problems], Problems]:
    return lambda spec, layout, problems: problems if condition(spec, layout) else NONE


def _targets_repay(spec: Spec, layout: RowLayout) -> bool:
    """Whether the targets repay the preparation of each design."""
    m, n, count = layout.data.n_rows, _n_terms(spec, layout), layout.n_targets
    if spec.is_constrained:  # these have a summary of the design to share, and no basis to prepare
        return n <= _ANY_SHAPE_TERMS and count >= 2 * MAX_LANES and count * m * (n + 1) >= 4e5
    least_products = 4e6 if layout.n_problems > 1 else 0 if spec.drop else 8e5
    return (
        n <= _MAX_LANE_TERMS
        and count >= max(16, 2 * n)
        and count * m * (n + 1) >= max(least_products, 1)
        # With more terms, the other routes are quicker for all but the plainest case.
        and (
            n <= _ANY_SHAPE_TERMS
            or not (m < n or spec.full_cov or targets.has_gaps(layout.job(spec), 0))
        )
    )


def _has_few_rows(spec: Spec, layout: RowLayout) -> bool:
    """Whether null spaces would cost the lanes more than a solve on the rows' side."""
    m, n = layout.data.n_rows, layout.n_features
    if not 0 < m < n <= 2**19 // m or layout.n_targets > 32:
        return False
    saving = (n - m) * n * n - 35 * (100 + m * m)  # about a nanosecond each
    return n > _ANY_SHAPE_TERMS or (not spec.ridge and saving * layout.n_problems > 1e6)


def _short_and_wide(spec: Spec, layout: RowLayout, problems: Problems) -> Problems:
    """A lone problem with few terms keeps its covariance, and so never comes here."""
    n = layout.n_features
    most = min(n - 1, wide.MAX_ROWS, n // 2 if spec.ridge else n)
    if n > _MAX_LANE_TERMS or (layout.groups is None and layout.longest > most):
        return NONE
    is_short = layout.lengths(spec, problems) <= most
    return problems if is_short.all() else unit_numbers(problems)[is_short]


def _sums_stay_in_the_cache(spec: Spec, layout: RowLayout) -> bool:
    """And whether the rows are so many that they would not, once sorted."""
    count, width = layout.n_problems, layout.n_features + layout.n_targets
    return count * (width + 2) * (width + 3) <= 2**20 and layout.data.n_rows >= max(
        64 * count, 2**16
    )


def _quicker_in_lanes(spec: Spec, layout: RowLayout, problems: Problems) -> Problems:
    """The lanes spare each problem a millisecond of Python, and lose where arithmetic dwarfs it."""
    n = _n_terms(spec, layout)
    if "windows" in layout.traits:
        return problems
    if spec.leaves_one_out and n <= _MAX_LANE_TERMS:
        # The lanes repeat their passes for each candidate and tile. LAPACK decomposes once.
        repeats = spec.n_candidates * layout.job(spec).n_tiles / (1 + (spec.degree > 1))
        work = (layout.lengths(spec, problems) + n) * (repeats * (n + 4.0) ** 2)
        if not targets.differ_in_rows(layout.job(spec)):
            problems = unit_numbers(problems)[work <= _MOST_REPEATED_WORK]
    if n <= _ANY_SHAPE_TERMS:
        return problems
    if n > _MAX_LANE_TERMS or not len(problems):
        return NONE
    if spec.is_constrained:  # the lanes hold all terms, where a working set holds those in use
        is_tall = (layout.lengths(spec, problems) >= 2 * n) & (n <= _MAX_LANE_TERMS // 2)
        return unit_numbers(problems)[is_tall | (len(is_tall) * layout.n_targets >= MAX_LANES)]
    job, rows = layout.job(spec), layout.lengths(spec, problems)
    apart = targets.differ_in_rows(job)
    # Without a penalty, few rows send the lanes to double-double.
    among = (rows >= n) | (apart and bool(spec.ridge) and not spec.leaves_one_out)
    is_full = among.sum() * (layout.n_targets if apart else 1) >= 4
    # Each further tile of targets repeats the design's work, and polynomials need double-double.
    repeats = (1 if apart else 2 * job.n_tiles - 1) * (10 if spec.degree > 1 else 1)
    takes_passes = spec.cov_type != "classical" or not spec.intercept  # which the lanes fuse
    any_length = _ANY_LENGTH_TERMS * (1 + takes_passes)
    if spec.cov_type not in ("classical", "hc2", "hc3"):  # without leverages, LAPACK does less
        any_length = _MAX_LANE_TERMS // 2
    if not (is_full and apart) and (repeats > 1 or n > any_length):
        most = 4e8 if is_full else 1e8 if n <= _MAX_LANE_TERMS // 2 else 0
        among &= (rows + n) * float(n * n * repeats) <= most
    return unit_numbers(problems)[among]


def _one_thread_each(spec: Spec, layout: RowLayout, problems: Problems) -> Problems:
    """Problems of many terms that are small, or many enough to keep the threads busy."""
    n = layout.n_features
    if not _ANY_SHAPE_TERMS < n <= _MAX_ONE_THREAD_TERMS or spec.progress:
        return NONE
    if layout.job(spec).n_tiles > 1:
        return NONE
    rows = layout.lengths(spec, problems)
    most = 4e9 if len(rows) >= MAX_LANES and not spec.full_cov else 1e8
    return unit_numbers(problems)[(rows > n) & ((rows + 2 * n) * float(n * n) <= most)]


def _may_scatter(spec: Spec, layout: RowLayout) -> bool:
    """Whether the lanes are sure to take these few problems, and so need not have them sorted."""
    return (
        spec.solver == "normal"
        and not (_forced or "sparse" in layout.traits)
        and _n_terms(spec, layout) <= _ANY_SHAPE_TERMS
        and layout.n_problems * layout.n_targets <= MAX_LANES
    )


def _fill_the_lanes(spec: Spec, layout: PieceLayout) -> bool:
    """The lanes solve eight summaries in the time of one, so with many they lead for longer."""
    count = min(max(len(layout.summaries), 1), MAX_LANES)
    return _n_terms(spec, layout) <= _ANY_SHAPE_TERMS * count


def passes_are_cheaper(spec: Spec, layout: Layout, passes: int) -> bool:
    """Whether so many passes over the rows would be cheaper than a summary and steps on it."""
    most = min(layout.longest - 1, _TERMS_PER_PASS * passes, _NEVER_SUMMARISED)
    return "sparse" in layout.traits or _n_terms(spec, layout) > max(most, _ALWAYS_SUMMARISED)


def _steps_on_summaries(spec: Spec, layout: Layout) -> bool:
    assert spec.steps is not None
    return not passes_are_cheaper(spec, layout, spec.steps.max_iter * spec.steps.n_rates)


def _reuse_repays(spec: Spec, layout: RowLayout) -> bool:
    """A pass over fewer numbers costs no more than keeping a dozen directions."""
    X, n = layout.data.X, _n_terms(spec, layout)
    n_values = X.matrix.nnz if isinstance(X, Sparse) and spec.degree == 1 else layout.longest * n
    return bool(n_values >= max(2**20, 12 * 32 * n))


def _descent_repays(spec: Spec, layout: RowLayout) -> bool:
    """Whether a factor is so much slower that its ``df_resid`` is not worth having unasked."""
    from ._solvers.descent.bounded import affordable_steps  # it loads SciPy, as X has already

    return affordable_steps(layout) >= _USUAL_STEPS


def _solves_on_summaries(spec: Spec, layout: Layout) -> bool:
    """A lone problem descends on its rows, which holds no matrix."""
    if "pieces" in layout.traits:
        return True
    return layout.n_problems > 1 and not passes_are_cheaper(spec, layout, layout.longest)


Solve = Callable[[Spec, Any, Problems, Estimates], Problems]


class Route(NamedTuple):
    name: str
    # In _solvers/, and imported at first use, since SciPy is slow to load. It takes
    # (spec, layout, problems, estimates), and returns the problems that it leaves to later routes.
    function: str
    solvers: str  # the values of Spec.solver that it serves
    supports: set[str]
    requires: frozenset[str] = frozenset()
    quickest: Callable[[Spec, Any, Problems], Problems] = _always


def _route(name: str, function: str, solvers: str, supports: set[str], **more: Any) -> Route:
    requires = frozenset(more.pop("requires", ()))
    return Route(name, function, solvers, supports | requires, requires, **more)


# What any route that reads summaries or rows supports, and what only some do.
_MODEL = {"intercept", "degree", "ridge", "scale", "missing", "min_rows", "origins", "singular"}
_SECOND_PASS = {"cov_type", "dependent rows", "ridge list"}
_STACKS = {"stack", "targets", "weights for each target"}
_ROWS = _STACKS | {"groups", "windows"}
_DIRECT = _MODEL | _SECOND_PASS | {"full_cov", "each"}
_CONSTRAINED = {"constrained", "lasso", "bounds", "total"}
_CANDIDATES = {"folds", "path", "constrained path"}

# What means the same for demeaned rows as beside a column for every level, and why the rest do not.
_ABSORBING = _DIRECT - {"degree", "scale", "ridge list", "each"} | _CONSTRAINED | _STACKS
_ABSORBING |= {"absorb", "groups"}
_LEFT_OUT_ROWS = "would need the effects estimated again without the rows that it leaves out"
_NOT_ABSORBING = {
    "degree": "would raise the demeaned columns to powers; write the powers in a formula",
    "scale": "would measure the demeaned columns; scale the features first",
    "ridge list": f"{_LEFT_OUT_ROWS}; pass one value",
    "folds": f"{_LEFT_OUT_ROWS}; pass one penalty",
    "path": "would keep the effects of every candidate; fit each penalty by itself",
    "each": "cannot follow the problems through the demeaning; pass one penalty",
    "cov_type": "needs each row's leverage among the effects; use 'hc1' or 'cluster'",
    "sparse": "would be dense once demeaned; pass X.toarray()",
}

ROUTES = (
    _route(
        "bounded descent",
        "descent.bounded:fit_rows",
        "auto",
        _MODEL - {"degree"} | _STACKS,
        requires=["sparse", "ridge"],
        quickest=_when(_descent_repays),
    ),
    _route(
        "many targets",
        "lanes.targets:fit_targets",
        "normal",
        _MODEL - {"singular"} | _STACKS | {"full_cov"},
        requires=["targets"],
        quickest=_when(_targets_repay),
    ),
    _route(
        "many targets, Newey-West",
        "lanes.targets:fit_newey_west",
        "normal",
        _MODEL - {"singular"} | _STACKS | {"cov_type"},
        requires=["targets", "dependent rows"],
        quickest=_when(_targets_repay),
    ),
    _route(
        "many constrained targets",
        "lanes.targets:fit_targets",
        "normal",
        _MODEL - {"degree"} | _STACKS | _CONSTRAINED | {"full_cov", "each"},
        requires=["targets", "constrained"],
        quickest=_when(_targets_repay),
    ),
    _route(
        "wide in the lanes",
        "lanes.wide:fit_rows",
        "normal",
        {"intercept", "ridge", "missing", "min_rows", "cov_type", "groups"} | _STACKS,
        quickest=_short_and_wide,
    ),
    _route(
        "sums by key",
        "lanes.by_key:fit_rows",
        "normal",
        _MODEL - {"degree", "scale"} | {"full_cov"},
        requires=["groups"],
        quickest=_when(_sums_stay_in_the_cache),
    ),
    _route(
        "wide batches",
        "lapack.dual_batches:fit_rows",
        "normal",
        {"intercept", "ridge", "ridge list", "missing", "min_rows", "cov_type", "stack", "targets"},
        quickest=_when(_has_few_rows),
    ),
    _route(
        "sliding windows",
        "lanes.windows:fit_sliding",
        "normal",
        _MODEL | _ROWS | _CONSTRAINED | {"full_cov", "halflife"},
        requires=["windows"],
    ),
    _route(
        "folds",
        "lanes.paths:fit_rows",
        "normal",
        _DIRECT | _ROWS | _CONSTRAINED | _CANDIDATES | {"halflife"},
        requires=["folds"],
        quickest=_quicker_in_lanes,
    ),
    _route(
        "paths",
        "lanes.paths:fit_rows",
        "normal",
        _DIRECT | _ROWS | _CONSTRAINED | {"path", "halflife"},
        requires=["constrained path"],
        quickest=_quicker_in_lanes,
    ),
    _route(
        "decayed windows",
        "lanes.windows:fit_decayed",
        "normal",
        _DIRECT - {"dependent rows"} | _ROWS | _CONSTRAINED | {"path"},
        requires=["windows", "halflife"],
    ),
    _route(
        "many terms",
        "lanes.many_terms:fit_rows",
        "normal",
        _MODEL - {"intercept", "degree", "scale"} | _STACKS | {"groups", "full_cov"},
        quickest=_one_thread_each,
    ),
    _route(
        "lanes",
        "lanes.spans:fit_rows",
        "normal",
        _DIRECT | _ROWS | _CONSTRAINED | {"unsorted periods", "path"},
        quickest=_quicker_in_lanes,
    ),
    _route(
        "lapack",
        "lapack.problems:fit_rows",
        "normal lapack",
        _DIRECT | _ROWS | _CANDIDATES | {"sparse"},
    ),
    _route(
        "working sets",
        "lapack.problems:fit_rows",
        "normal",
        _DIRECT | _ROWS | _CANDIDATES | _CONSTRAINED | {"sparse"},
        requires=["constrained"],
    ),
    _route(
        "far powers",
        "lanes.far_powers:fit_rows",
        "normal lapack",
        _DIRECT | _ROWS | _CANDIDATES | {"sparse"},
        requires=["degree"],
    ),
    _route(
        "constrained far powers",
        "lanes.far_powers:fit_rows",
        "normal",
        _DIRECT | _ROWS | _CANDIDATES | _CONSTRAINED | {"sparse"},
        requires=["degree", "constrained"],
    ),
    _route(
        "lanes on summaries",
        "lanes.spans:fit_summaries",
        "normal",
        _MODEL | {"full_cov", "pieces"},
        quickest=_when(_fill_the_lanes),
    ),
    _route(
        "penalties on summaries",
        "lanes.paths:fit_summaries",
        "normal",
        _MODEL | _CONSTRAINED | {"full_cov", "pieces", "each", "path", "constrained path"},
        quickest=_when(lambda spec, _: spec.is_constrained or spec.has_each or spec.path),
    ),
    _route(
        "lapack on summaries",
        "lapack.stored:fit_summaries",
        "normal lapack",
        _MODEL | {"full_cov", "pieces"},
    ),
    _route(
        "far powers on summaries",
        "lanes.spans:fit_summaries",
        "normal lapack",
        _MODEL | {"full_cov", "pieces"},
        requires=["degree"],
    ),
    _route(
        "steps on summaries",
        "descent.batch:on_summaries",
        "descent",
        _MODEL | _STACKS | {"groups", "full_cov"},
        requires=["steps"],
        quickest=_when(_steps_on_summaries),
    ),
    _route(
        "steps on rows, with reuse",
        "descent.batch:on_rows_with_reuse",
        "descent",
        _MODEL | _STACKS | {"groups", "sparse"},
        requires=["steps"],
        quickest=_when(_reuse_repays),
    ),
    _route(
        "steps on rows",
        "descent.batch:on_rows",
        "descent",
        _MODEL | _STACKS | {"groups", "sparse"},
        requires=["steps"],
    ),
    _route(
        "descent on summaries",
        "descent.least_squares:on_summaries",
        "descent",
        _MODEL | _ROWS | {"pieces"},
        quickest=_when(_solves_on_summaries),
    ),
    _route(
        "descent on rows", "descent.least_squares:on_rows", "descent", _MODEL | _ROWS | {"sparse"}
    ),
)
_forced: tuple[str, ...] = ()


@contextmanager
def forced(*names: str) -> Iterator[None]:
    """For tests and benchmarks: these routes come first, and take all that they can."""
    global _forced
    if unknown := set(names) - {route.name for route in ROUTES}:
        raise ValueError(f"there is no route {unknown.pop()!r}")
    before, _forced = _forced, names
    try:
        yield
    finally:
        _forced = before


def is_forced() -> bool:
    return bool(_forced)


@cache
def routes_for(
    solver: str, features: frozenset[str], traits: frozenset[str], first: tuple[str, ...] = ()
) -> tuple[Route, ...]:
    needs = features | traits
    able = [
        route._replace(quickest=_always) if route.name in first else route
        for route in ROUTES
        if solver in route.solvers.split() and route.requires <= needs <= route.supports
    ]
    return tuple(sorted(able, key=lambda route: route.name not in first))


def load(route: Route) -> Solve:
    return _import(route.function)


@cache
def _import(function: str) -> Solve:
    module, name = function.split(":")
    solve: Solve = getattr(import_module(f"{__package__}._solvers.{module}"), name)
    return solve


def check(spec: Spec, traits: frozenset[str], remedy: str = "") -> None:
    """Raise unless some route supports the spec on a layout with these traits."""
    spec = _without_idle_folds(spec, traits)
    solver = "normal" if spec.solver == "auto" else spec.solver
    if not routes_for(solver, spec.features, traits):
        raise _refusal(spec, traits, remedy)


def _without_idle_folds(spec: Spec, traits: frozenset[str]) -> Spec:
    """A path is judged unasked only where there are rows to judge it by."""
    is_idle = spec.path and spec.cv is None and "pieces" in traits
    return spec.changed(cv=False) if is_idle else spec


def _refusal(spec: Spec, traits: frozenset[str], remedy: str = "") -> ValueError:
    """Name the feature that the nearest route lacks. Later routes win ties: they take any size."""
    solver, needs = "normal" if spec.solver == "auto" else spec.solver, spec.features | traits
    lacking = [
        needs - route.supports
        for route in reversed(ROUTES)
        if solver in route.solvers.split()
        and route.requires <= needs
        and traits | (needs & {"steps"}) <= route.supports
    ]
    feature = min(min(lacking, key=len) - {"ridge"} or {"ridge"})
    if "pieces" in traits and "folds" in needs:
        feature, reason = "folds", "needs the rows of each fold, which sums over pieces lack"
        remedy = remedy or "pass one penalty or path=True, or fit in memory"
    elif "pieces" in traits and feature in _SECOND_PASS:
        reason = "needs each row's residual, which sums over pieces lack"
        remedy = remedy or "use one ridge and classical errors, or fit in memory"
    elif spec.halflife and spec.has_dependent_rows and solver == "normal":
        feature, reason = "cov_type", "is not defined under a halflife"
        remedy = "use a window of rows or of time"
    elif spec.steps:
        reason = "needs a factored matrix, which a descent on data this wide never forms"
        remedy = "leave it out, or use fit"
        if feature in ("ridge list", "each"):
            reason, remedy = "is not for a descent", "fit(X, y, ridge=[...]) chooses among several"
    else:
        reason = f"is not supported by solver={solver!r}"
        if solver == "descent" and feature != "halflife":
            reason = "needs a factored matrix, which a fit by descent never forms"
        if spec.is_constrained:
            feature = "constrained"
            reason = f"has a solver of its own, and not solver={solver!r}"
        remedy = "leave it out, or pass solver='normal'"
    return ValueError(f"{spec.describe(feature)} {reason}; {remedy}")


def _choose_solver(spec: Spec, layout: Layout) -> Spec:
    """The same, with a solver in place of "auto"."""
    spec = _without_idle_folds(spec, layout.traits)
    if spec.solver != "auto":
        return spec
    is_huge = layout.longest > _MAX_DIRECT < _n_terms(spec, layout) and not spec.is_constrained
    return spec.changed(solver="descent" if is_huge else "normal")


def _keeps_covariance_unasked(spec: Spec, layout: Layout) -> bool:
    if layout.batch_shape or layout.target_shape or spec.path:
        return False
    if spec.solver == "descent":  # if the route that it would take anyway can
        routes = routes_for(spec.solver, spec.features, layout.traits, _forced)
        takers = (route for route in routes if len(route.quickest(spec, layout, range(1))))
        return any("full_cov" in route.supports for route in islice(takers, 1))
    n = _n_terms(spec, layout)
    is_small = n <= _ANY_SHAPE_TERMS or n < min(layout.longest, _MAX_UNASKED_COVARIANCE)
    return is_small or "pieces" in layout.traits


def _shares_covariance(spec: Spec, layout: RowLayout) -> bool:
    if spec.full_cov:
        is_wanted = layout.n_targets >= _LEAST_SHARING and layout.n_problems > 0
    else:
        least = max(_LEAST_SHARING_UNASKED, 8 * _n_terms(spec, layout))
        is_wanted = not layout.batch_shape and layout.n_targets >= least
    return (
        is_wanted
        and not spec.features & {"cov_type", "ridge", "constrained"}
        and spec.solver != "descent"
        and not targets.has_gaps(layout.job(spec), 0)
    )


def solve(spec: Spec, layout: Layout, dependence: Dependence | None) -> tuple[Spec, Estimates]:
    """Fit every entry of a layout. The spec comes back with the solver that ran."""
    if layout.is_lone and layout.n_features <= layout.longest <= ALWAYS_SHORT and not _forced:
        assert isinstance(layout, RowLayout)
        if (plan := spec.plans.get(layout.n_features)) is None:
            plan = spec.plans[layout.n_features] = _plan_small(spec, layout)
        if plan:
            spec, solving, terms = plan
            out = Estimates.allocate(1, terms, solving)
            spans.fit_one(solving, layout.data, out)
            return spec, _completed(solving, layout, out, terms)
    chosen = _choose_solver(spec, layout)
    if (spec.solver, chosen.solver) == ("auto", "normal") and (found := _try_descent(spec, layout)):
        return found
    return chosen, _solve_with_covariance(chosen, layout, dependence)


def _try_descent(spec: Spec, layout: Layout) -> tuple[Spec, Estimates] | None:
    """The routes of "auto" itself, which keep the promise of "normal" or leave the call to it."""
    problems = range(layout.n_problems)
    for route in routes_for(spec.solver, spec.features, layout.traits, _forced):
        if len(route.quickest(spec, layout, problems)):
            trial, terms = spec.changed(solver="descent"), terms_of(layout.n_features, spec.degree)
            out = Estimates.allocate(layout.n_problems * layout.n_targets, terms, trial)
            if not len(load(route)(trial, layout, problems, out)):
                return trial, _completed(trial, layout, out, terms)
    return None


def solve_absorbed(
    spec: Spec, layout: RowLayout, keys: tuple[KeyCodes, ...], dependence: Dependence | None
) -> tuple[Spec, Estimates]:
    """As ``solve``, with effects for the levels of these keys."""
    from ._solvers.absorb.fit import fit_absorbed  # few calls need it, and imports are timed

    lacking = set((spec.features | layout.traits) - _ABSORBING)
    lacking |= {"cov_type"} if spec.cov_type in ("hc2", "hc3") else set()
    if lacking:
        feature = min(lacking)
        reason = _NOT_ABSORBING.get(feature, "is not supported")
        raise ValueError(f"{spec.describe(feature)} is not for absorb: it {reason}")
    spec = _choose_solver(spec, layout)
    plain = spec.changed(absorb=False, missing="raise", origins=True, progress=False)
    check(plain, layout.traits)
    return spec, fit_absorbed(spec, plain, layout, keys, dependence, _solve_with_covariance)


def one_call(spec: Spec, layout: RowLayout) -> tuple[Spec, OneCall] | None:
    """A solver to keep for short problems of this kind, if the lanes take them as they are."""
    if any(isinstance(end, tuple) for end in spec.bounds or ()):
        return None
    spec, n = _choose_solver(spec, layout), _n_terms(spec, layout)
    if not layout.is_lone:
        return (spec, OneCall(spec, layout.data, False)) if _is_small_batch(spec, layout) else None
    if layout.data.weights is not None and (spec.drop or layout.longest < n):
        return None
    if layout.longest >= layout.n_features:
        plan = 0 < n <= _MAX_ONE_CALL_TERMS and _plan_small(spec, layout)
        return (spec, OneCall(plan[1], layout.data, False)) if plan else None
    first = routes_for(spec.solver, spec.features, layout.traits)[0]
    is_wide = first.name == "wide in the lanes" and len(first.quickest(spec, layout, range(1)))
    if is_wide and n > _ANY_SHAPE_TERMS and not (spec.drop or spec.progress or spec.ridge):
        return spec, OneCall(spec, layout.data, True)
    return None


def _is_small_batch(spec: Spec, layout: RowLayout) -> bool:
    problems, n = range(layout.n_problems), _n_terms(spec, layout)
    values = layout.n_problems * layout.longest * layout.n_targets
    if not (_is_one_pass(spec) and 0 < n <= _MAX_ONE_CALL_TERMS and 0 < values <= ALWAYS_SHORT):
        return False
    routes = routes_for(spec.solver, spec.features, layout.traits)
    first = next((one.name for one in routes if len(one.quickest(spec, layout, problems))), None)
    return first == "lanes" and not (spec.drop or _shares_covariance(spec, layout))


def _is_one_pass(spec: Spec) -> bool:
    """Whether one call of the lanes is all that the options need."""
    return not (spec.has_candidates or spec.has_each or spec.has_dependent_rows or spec.progress)


def _plan_small(spec: Spec, layout: Layout) -> tuple[Spec, Spec, Terms] | tuple[()]:
    """The choices for any short problem with these features, if the lanes take it in one call."""
    spec = _choose_solver(spec, layout)
    routes = routes_for(spec.solver, spec.features, layout.traits)
    if (
        any(route.name == "lanes" for route in routes)
        and _n_terms(spec, layout) <= _ANY_SHAPE_TERMS
        and _is_one_pass(spec)
    ):
        return spec, spec.changed(full_cov=True), terms_of(layout.n_features, spec.degree)
    return ()


def _solve_with_covariance(spec: Spec, layout: Layout, dependence: Dependence | None) -> Estimates:
    """It is kept if asked for or cheap, and shared between targets where it can be."""
    if _keeps_covariance_unasked(spec, layout):
        spec = spec.changed(full_cov=True)
    elif (
        "targets" in layout.traits
        and isinstance(layout, RowLayout)
        and _shares_covariance(spec, layout)
    ):
        alone = spec.changed(full_cov=False, origins=spec.origins or spec.full_cov)
        out = _solve_with_origins_if_needed(alone, layout, None)
        designs = _solve(
            spec.changed(full_cov=True, progress=False), shared.with_one_target(layout)
        )
        if shared.share(out, designs) or not spec.full_cov:
            return out
    return _solve_with_origins_if_needed(spec, layout, dependence)


def _solve_with_origins_if_needed(
    spec: Spec, layout: Layout, dependence: Dependence | None
) -> Estimates:
    try:
        if dependence is None:
            return _solve(spec, layout)
        assert isinstance(layout, RowLayout)
        from ._cov import dependent  # few calls need it, and imports are timed

        check(spec, layout.traits)
        return dependent.estimate(spec, layout, dependence, _solve, _may_scatter(spec, layout))
    except NeedsOriginsError:
        assert not spec.origins
        return _solve_with_origins_if_needed(spec.changed(origins=True), layout, dependence)


def _solve(spec: Spec, layout: Layout, lags: Ints | int = 0) -> Estimates:
    out = _solve_some(spec, layout, range(layout.n_problems), lags)
    return _completed(spec, layout, out, terms_of(layout.n_features, spec.degree), lags)


def _solve_some(spec: Spec, layout: Layout, problems: Problems, lags: Ints | int) -> Estimates:
    """Hand these problems to the routes in turn. The estimates have room for all problems."""
    spec = _choose_solver(spec, layout)
    routes = routes_for(spec.solver, spec.features, layout.traits, _forced)
    if not routes:
        raise _refusal(spec, layout.traits)
    entries = layout.n_problems * layout.n_targets * spec.n_kept
    out = Estimates.allocate(entries, terms_of(layout.n_features, spec.degree), spec)
    if out.lags is not None:
        out.lags[:] = lags
    left = problems if entries else NONE
    for route in routes:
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
        raise _refusal(spec, layout.traits)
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
