"""The table of routes, and the refusal of a call that no route supports.

A *route* is one solver's way with the rows of a call, or with their summaries. A call has *needs*:
the features of its options (``Spec.features``, such as "ridge") and the traits of its data
(``Layout.traits``, such as "sparse"). A route lists every need that it supports, and is passed over
if the call has any other. So an option that a route has never heard of is not ignored. The call
falls through to a route that supports the option, or is refused.

``_plan.py`` offers a call's problems to the able routes in the order of the table. Each route takes
the problems for which ``costs.py`` expects it to be the quickest, and hands on any that it cannot
solve accurately. The last able route takes whatever is left.
"""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from .._layouts.layout import NONE, Problems
from .._spec import Spec
from . import costs

# Given a spec, a layout and some of its problems, it returns those that a route should take.
Chooser = Callable[[Spec, Any, Problems], Problems]


def _always(spec: Spec, layout: Any, problems: Problems) -> Problems:
    return problems


def _when(condition: Callable[[Spec, Any], bool]) -> Chooser:
    return lambda spec, layout, problems: problems if condition(spec, layout) else NONE


def _descent_beats_factor(spec: Spec, layout: Any) -> bool:
    from .descent.bounded import is_worth_trying  # it loads SciPy, as a sparse X has already

    return is_worth_trying(spec, layout)


class Route(NamedTuple):
    """One row of the table.

    ``function`` is "module:name" within ``_solvers``. It is imported at first use, because SciPy is
    slow to load. It takes (spec, layout, problems, estimates), writes its fits into the estimates,
    and returns the problems that it leaves to later routes.
    """

    name: str
    function: str
    solvers: str  # the values of Spec.solver that it serves, separated by spaces
    supports: Set[str]
    requires: Set[str] = frozenset()  # the call must have all of these needs
    requires_one_of: Set[str] = frozenset()  # and, if any are given, one of these
    quickest: Chooser = _always

    def is_meant_for(self, solver: str, needs: Set[str]) -> bool:
        has_one = not self.requires_one_of or bool(self.requires_one_of & needs)
        return solver in self.solvers.split() and self.requires <= needs and has_one

    def lacks(self, solver: str, needs: Set[str]) -> Set[str]:
        """Return the needs that the route cannot meet for this value of ``solver``."""
        # The lasso and constraints have a solver of their own, which is not LAPACK's.
        return needs - (self.supports - CONSTRAINED if solver == "lapack" else self.supports)


# Options that only need the summary of the rows, and options that need each row's residual too.
MODEL = {"intercept", "degree", "ridge", "scale", "missing", "min_rows", "origins", "singular"}
SECOND_PASS = {"cov_type", "dependent rows", "ridge list"}
DIRECT = MODEL | SECOND_PASS | {"full_cov", "each"}
CONSTRAINED = {"constrained", "lasso", "bounds", "total"}
CANDIDATES = {"folds", "path", "constrained path"}
# The traits of stacks, and of all dense layouts that keep their rows.
STACKS = {"stack", "targets", "weights for each target"}
ROWS = STACKS | {"groups", "windows"}

ROUTES = (
    # "auto" tries this route before it settles for "normal".
    Route(
        "bounded descent",
        "descent.bounded:fit_rows",
        "auto",
        MODEL - {"degree"} | STACKS | {"sparse"},
        requires={"sparse"},
        quickest=_when(_descent_beats_factor),
    ),
    # The normal equation: first the routes for special shapes, and then the general ones.
    Route(
        "many targets",
        "lanes.targets:fit_targets",
        "normal",
        DIRECT - {"ridge list"} | STACKS | CONSTRAINED,
        requires={"targets"},
        quickest=_when(costs.targets_repay_setup),
    ),
    Route(
        "wide in the lanes",
        "lanes.wide:fit_rows",
        "normal",
        {"intercept", "ridge", "missing", "min_rows", "cov_type", "groups"} | STACKS,
        quickest=costs.for_wide_lanes,
    ),
    Route(
        "sums by key",
        "lanes.by_key:fit_rows",
        "normal",
        MODEL - {"degree", "scale"} | {"groups", "full_cov"},
        requires={"groups"},
        quickest=_when(costs.sums_beat_sorting),
    ),
    Route(
        "sliding windows",
        "lanes.windows:fit_sliding",
        "normal",
        MODEL | ROWS | CONSTRAINED | {"full_cov", "halflife"},
        requires={"windows"},
    ),
    Route(
        "fourth moments",
        "lanes.expanding:fit_expanding",
        "normal",
        MODEL - {"degree", "ridge", "scale"} | ROWS | {"cov_type"},
        requires={"windows"},
        quickest=_when(lambda spec, layout: layout.slides_with_moments(spec)),
    ),
    Route(
        "paths",
        "lanes.paths:fit_rows",
        "normal",
        DIRECT | ROWS | CONSTRAINED | CANDIDATES | {"halflife"},
        requires_one_of={"folds", "constrained path"},
        quickest=costs.for_lanes,
    ),
    Route(
        "decayed windows",
        "lanes.windows:fit_decayed",
        "normal",
        DIRECT - {"dependent rows"} | ROWS | CONSTRAINED | {"path", "halflife"},
        requires={"halflife"},
    ),
    Route(
        "lanes",
        "lanes.spans:fit_rows",
        "normal",
        DIRECT | ROWS | CONSTRAINED | {"unsorted periods", "path"},
        quickest=costs.for_lanes,
    ),
    Route(
        "lapack",
        "lapack.problems:fit_rows",
        "normal lapack",
        DIRECT | ROWS | CONSTRAINED | CANDIDATES | {"sparse"},
    ),
    Route(
        "lanes on summaries",
        "lanes.stored:fit_summaries",
        "normal",
        MODEL | CONSTRAINED | {"full_cov", "pieces", "each", "path", "constrained path"},
        requires={"pieces"},
        quickest=_when(costs.summaries_fill_the_lanes),
    ),
    Route(
        "lapack on summaries",
        "lapack.stored:fit_summaries",
        "normal lapack",
        MODEL | {"full_cov", "pieces"},
        requires={"pieces"},
    ),
    # Descents: with the caller's steps (gradient_descent), or until they have the solution.
    Route(
        "steps on summaries",
        "descent.routes:on_summaries",
        "descent",
        MODEL | STACKS | {"steps", "groups", "full_cov"},
        requires={"steps"},
        quickest=_when(costs.steps_suit_summaries),
    ),
    Route(
        "descent on summaries",
        "descent.routes:on_summaries",
        "descent",
        MODEL | ROWS | {"pieces"},
        quickest=_when(costs.descent_suits_summaries),
    ),
    Route(
        "descent on rows", "descent.routes:on_rows", "descent", MODEL | ROWS | {"sparse", "steps"}
    ),
)


class Override(NamedTuple):
    """The names of routes that a test or a benchmark has put first, or has switched off."""

    first: tuple[str, ...] = ()
    off: tuple[str, ...] = ()


override: Override | None = None


@contextmanager
def forced(*first: str, off: tuple[str, ...] = ()) -> Iterator[None]:
    """Put some routes first, where they take all that they can, and switch others off.

    This serves tests and benchmarks, and holds for all threads.
    """
    global override
    if unknown := {*first, *off} - {route.name for route in ROUTES}:
        raise ValueError(f"there is no route {unknown.pop()!r}")
    before, override = override, Override(first, off) if first or off else None
    try:
        yield
    finally:
        override = before


def routes_for(spec: Spec, traits: frozenset[str]) -> tuple[Route, ...]:
    """Return the routes that support a call, in the order in which to try them."""
    return _able_routes(spec.solver, spec.features, traits, override)


@cache
def _able_routes(
    solver: str, features: frozenset[str], traits: frozenset[str], override: Override | None
) -> tuple[Route, ...]:
    needs, (first, off) = features | traits, override or Override()
    able = [
        route._replace(quickest=_always) if route.name in first else route
        for route in ROUTES
        if route.is_meant_for(solver, needs)
        and not (route.lacks(solver, needs) or route.name in off)
    ]
    return tuple(sorted(able, key=lambda route: route.name not in first))


def refusal(spec: Spec, traits: frozenset[str], remedy: str = "") -> ValueError:
    """Return the error for a call that no route supports, which names the option to blame.

    That is an option which the nearest route lacks. Later routes win ties, since they take problems
    of any size. ``remedy`` replaces the advice that is given for sums over pieces.
    """
    solver, needs = spec.solver, spec.features | traits
    lacking = [
        route.lacks(solver, needs)
        for route in reversed(ROUTES)
        if route.is_meant_for(solver, needs) and traits | (needs & {"steps"}) <= route.supports
    ]
    feature = min(min(lacking, key=len) - {"ridge"} or {"ridge"})
    if "pieces" in traits and "loss" in needs:
        feature, reason = "loss", "reweighs the rows at each step, which sums over pieces lack"
        remedy = remedy or "fit in memory"
    elif "pieces" in traits and "folds" in needs:
        feature, reason = "folds", "needs the rows of each fold, which sums over pieces lack"
        remedy = remedy or "pass one penalty or path=True, or fit in memory"
    elif "pieces" in traits and feature in SECOND_PASS:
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
