"""The step that every public way of fitting shares: from a spec and a layout to a ``Fit``.

The *spec* holds the checked options, and the *layout* holds the data as a set of problems. ``run``
hands both to the plan, through an estimator if the call asks for one, and labels the result.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from .. import _plan
from .._core.effects import KeyCodes
from .._core.grouping import Dependence
from .._core.terms import terms_of
from .._data.labels import Labels
from .._data.missing import refuse_missing
from .._layouts.layout import Layout
from .._layouts.rows import RowLayout
from .._layouts.totals import Totals
from .._result.axes import ProblemAxes
from .._result.dropped_rows import record_given_rows
from .._result.fit import Fit
from .._spec import Spec

if TYPE_CHECKING:
    from .._data.keys.keys import Keys
    from .._data.keys.timeline import Timeline


def run(
    spec: Spec,
    layout: Layout,
    labels: Labels,
    keys: "Keys | None" = None,
    timeline: "Timeline | None" = None,
    dependence: Dependence | None = None,
    absorbed: tuple[KeyCodes, ...] = (),
) -> Fit:
    """Fit every problem of the layout. The caller issues the warning, if one is due.

    ``labels`` names the columns. ``keys`` labels the groups, and ``timeline`` the rows of a rolling
    fit. ``dependence`` holds the keys of clustered or HAC errors, and ``absorbed`` those of the
    fixed effects.
    """
    n_instruments = 0 if labels.first_stage is None else len(labels.instruments)
    terms = terms_of(layout.n_features - n_instruments, spec.degree)
    if spec.depends_on_data:
        spec = spec.bound_to(layout.batch_shape + layout.target_shape, terms, labels.features)
    if n_instruments:
        from .._estimators.instruments.fit import fit_instrumented  # few calls need it

        assert isinstance(layout, RowLayout)
        counts = {"n_endogenous": len(labels.endogenous), "n_instruments": n_instruments}
        spec, estimates = fit_instrumented(
            spec, layout, dependence, **counts, keys=absorbed, solve=_plan.solve
        )
    elif spec.loss != "squared":
        from .._estimators.robust.fit import fit_robust  # few calls need it, so it loads late

        assert isinstance(layout, RowLayout)
        spec, estimates = fit_robust(spec, layout, dependence, solve=_plan.solve)
    elif absorbed:
        from .._estimators.absorb.fit import fit_absorbed  # few calls need it, so it loads late

        assert isinstance(layout, RowLayout)
        spec, estimates = fit_absorbed(spec, layout, dependence, keys=absorbed, solve=_plan.solve)
    else:
        spec, estimates = _plan.solve(spec, layout, dependence)
    if not spec.drop and isinstance(layout, RowLayout):
        refuse_missing(layout.data, labels, estimates)
    elif isinstance(layout, RowLayout):
        record_given_rows(estimates, layout, layout.data.n_rows)
    candidates: tuple[int, ...] = (spec.n_candidates,) if spec.path else ()
    if spec.has_each:  # the estimates hold each entry's penalty, so the spec need not
        spec = spec.with_each(lambda each, name: None)
    if spec.steps:
        candidates = (spec.steps.n_rates,) * spec.steps.is_sweep
        spec = replace(spec, steps=None)  # they hold the caller's starting points
    index = labels.index if layout.name == "rolling" else None
    axes = ProblemAxes(
        candidates, layout.batch_shape, layout.target_shape, layout.name, keys, index, timeline
    )
    return Fit(estimates, axes, spec, terms, labels.without_index())


def fit_totals(spec: Spec, totals: Totals) -> Fit:
    """Fit the sums that an ``Accumulator`` or Dask has collected from pieces of the rows."""
    layout, keys = totals.joined(spec.threads)
    result = run(spec, layout, totals.columns.labels, keys)
    if spec.drop:
        record_given_rows(result._estimates, layout, totals.n_rows)
    return result
