"""One problem, fitted along each path through the library.

A *placing* takes (X, y, weights, rng, options), puts the problem among others in a way that leads
to one route, and returns the Fit of that problem alone. A `Layout` is a placing, with what its
path lacks and the accuracy that it promises. Two decorators give a test its argument ``layout``:

- `on_every_path` runs it along every path that has what the test needs. Use it to test a rule.
- `in_layouts` runs it in the layouts of the direct solver, which return a whole Fit, take every
  option and keep the promise of docs/accuracy.md.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest import mock

import adapters
import numpy as np
import pytest
from checks import DIRECT, Promise, assert_exact, quietly
from exact import exact_fit
from scipy import sparse

import fastlinreg as flr
from fastlinreg import _kernels
from fastlinreg._plan import ROUTES, forced

# Small calls go straight to double-double. A call of this many numbers tries float64 first.
CROWD = 20_000


def _noise(rng, shape, like):
    return (rng.random(shape) * 4 - 1).astype(like.dtype)


def _among(rng, values, count, at, axis):
    others = _noise(rng, (count, *values.shape), values)
    others[at] = values
    return np.ascontiguousarray(np.moveaxis(others, 0, axis))


def _between(rng, X, y, weights, before, after):
    """Add unrelated rows before and after the problem's."""

    def pad(values):
        ends = [_noise(rng, (count, *values.shape[1:]), values) for count in (before, after)]
        return np.concatenate([ends[0], values, ends[1]])

    ones = None if weights is None else np.r_[np.ones(before), weights, np.ones(after)]
    return pad(X), pad(y), ones


def _alone(X, y, weights, rng, options):
    return flr.fit(X, y, weights=weights, **options)


def _crowd(X):
    """How many problems of this size make a crowd."""
    return 3 + CROWD // (X.size + len(X))


def _stack(X, y, weights, rng, options):
    count = 8 + _crowd(X)
    X, y = _among(rng, X, count, 9, 0), _among(rng, y, count, 9, 0)
    return flr.fit(X, y, weights=weights, **options)[9]


def _stack_with_targets(X, y, weights, rng, options):
    count, y = _crowd(X) // 2 + 2, _among(rng, y, 3, 2, -1)
    X, y = _among(rng, X, count, 1, 0), _among(rng, y, count, 1, 0)
    return flr.fit(X, y, weights=weights, **options)[1, 2]


def _targets(count, X, y, weights, rng, options):
    count = count or 16 + _crowd(X)
    return flr.fit(X, _among(rng, y, count, count - 2, -1), weights=weights, **options)[count - 2]


def _targets_with_gaps(X, y, weights, rng, options, *, foreign):
    """The design has two more rows, on which the problem's target is missing."""
    wider, y, weights = _between(rng, X, y, weights, 1, 1)
    if not foreign:
        wider[[0, -1]] = X[[-1, len(X) // 2]]
    count = 16 + _crowd(X)
    Y = _among(rng, y, count, 1, -1)
    gaps = np.zeros(Y.shape, bool)
    gaps[[0, -1], 1] = True
    gaps[:, 2:] = rng.random((len(Y), count - 2)) < 0.05
    Y = np.where(gaps, np.nan, Y) if Y.dtype.kind == "f" else np.ma.array(Y, mask=gaps)
    return flr.fit(wider, Y, weights=weights, **options | {"missing": "drop"})[1]


def _group(X, y, weights, rng, options, *, shuffled):
    before, after = [3, 70, 1, len(y), 2100 + CROWD // (X.shape[1] + 2)], [len(y), 17, 40, 9]
    sizes = [*before, len(y), *after]
    keys = np.repeat(np.arange(len(sizes)), sizes)
    X, y, weights = _between(rng, X, y, weights, sum(before), sum(after))
    if shuffled:
        # Each group's rows keep their order, so that a bad first row stays first.
        mixed = rng.permutation(keys)
        rows = np.argsort(np.argsort(mixed, kind="stable"))
        X, y, keys, weights = X[rows], y[rows], mixed, None if weights is None else weights[rows]
    return flr.fit_groups(X, y, keys, weights=weights, **options)[len(before)]


def _window(kind, X, y, weights, rng, options):
    length = len(y)
    usable = length if weights is None else int(np.count_nonzero(weights))
    # An odd lead, so that the window straddles whatever blocks the rows are cut into.
    before = 0 if kind == "expanding" else length // 3 + 6
    X, y, weights = _between(rng, X, y, weights, before, 3)
    window = {"rows": length, "span": np.timedelta64(length, "s"), "expanding": None}[kind]
    time = np.arange(len(y)).astype("datetime64[s]") if kind == "span" else None
    options = {"min_rows": usable} | options
    fit = flr.fit_rolling(X, y, window, time=time, weights=weights, **options)
    return fit[before + length - 1]


def _periodic_window(X, y, weights, rng, options):
    """The rows repeat, so no neighbour is harder than the problem and sends it to a safer route."""
    length, periods = len(y), 3 + _crowd(X) // 8
    usable = length if weights is None else int(np.count_nonzero(weights))
    X, y = np.tile(X, (periods, 1)), np.tile(y, periods)
    weights = None if weights is None else np.tile(weights, periods)
    fit = flr.fit_rolling(X, y, length, weights=weights, **{"min_rows": usable} | options)
    return fit[2 * length + length // 3]


def _as_sparse(X):
    # Every value is stored, since a NaN or a zero may be the point of the test.
    stored = sparse.csr_array(np.ones(X.shape, X.dtype))
    stored.data[:] = X.ravel()
    return stored


def _sparse(X, y, weights, rng, options):
    return flr.fit(_as_sparse(X), y, weights=weights, **options)


def _with(place, **more):
    """Return the placing with more options."""
    return lambda X, y, weights, rng, options: place(X, y, weights, rng, options | more)


def _by_lapack(place):
    """Put small problems on the route of large ones, where exact arithmetic can check it."""
    return _with(place, solver="lapack")


def _forcing(is_wanted, place):
    """Return the placing with some routes forced, which small problems would not take."""

    def place_on_routes(*arguments):
        with forced(*(route.name for route in ROUTES if is_wanted(route))):
            return place(*arguments)

    return place_on_routes


def _thread_each(X, y, weights, rng, options):
    """LAPACK gives each problem of a stack its own thread, as if the problems were larger."""
    X, y = _among(rng, X, 4, 1, 0), _among(rng, y, 4, 1, 0)
    with mock.patch("fastlinreg._solvers.lapack.problems._LEAST_POOLED_WORK", 0):
        return flr.fit(X, y, weights=weights, solver="lapack", threads=2, **options)[1]


_projected = partial(_forcing, lambda route: "targets" in route.requires)


def _repeated_call(place, X, y, weights, rng, options):
    """The second small call of a kind prepares a shortcut, which the third takes."""
    return [place(X, y, weights, rng, dict(options)) for _ in range(3)][-1]


def _candidate(X, y, weights, rng, options):
    """The penalty is the only candidate of a list, and a path keeps it on an axis of its own."""
    fit = flr.fit(X, y, weights=weights, **options | {"ridge": [options.get("ridge", 0)]})
    return fit[0] if options.get("path") else fit


def _bounded(place):
    """Bounds that no coefficient reaches leave the least-squares answer."""
    return _with(place, bounds=(-np.finfo(float).max, np.finfo(float).max))


def _negligible_lasso(place, X, y, weights, rng, options):
    """So does a lasso that is far below the rounding of every gradient."""
    return place(X, y, weights, rng, options | {"lasso": adapters.NEGLIGIBLE_LASSO})


def _steps(X, y, weights, rng, options, *, form=np.asarray):
    # In `gradient_descent`, a penalty is in standardised units unless `scale` says otherwise.
    units = {"scale": None} if options.get("ridge") else {}
    return flr.gradient_descent(form(X), y, weights=weights, **units | options)


_on_rows = partial(
    _forcing, lambda route: route.solvers == "descent" and "sparse" in route.supports
)


def _steps_with_reuse(X, y, weights, rng, options):
    """Plain steps on the rows keep directions to reuse, as they do on large data."""
    with mock.patch("fastlinreg._solvers.descent.krylov.directions_to_keep", return_value=12):
        return _steps(X, y, weights, rng, options | {"max_iter": 2_500})


def _conjugate_steps(form=np.asarray):
    return _with(partial(_steps, form=form), method="conjugate")


def _cuts(y):
    """Uneven pieces, one of them a single row."""
    return sorted({0, 1, len(y) // 3, len(y)})


def _accumulator(X, y, weights, rng, options):
    sums = flr.Accumulator(
        **{
            name: options.pop(name)
            for name in ("intercept", "degree", "missing", "time_unit")
            if name in options
        }
    )
    for piece in map(slice, _cuts(y), _cuts(y)[1:]):
        sums.update(X[piece], y[piece], weights=None if weights is None else weights[piece])
    return sums.fit(**options)


def _dask(X, y, weights, rng, options):
    dask_array = pytest.importorskip("dask.array")
    import dask

    import fastlinreg.dask

    chunks = (tuple(np.diff(_cuts(y))), X.shape[1])
    with dask.config.set(scheduler="synchronous"):
        return fastlinreg.dask.fit(dask_array.from_array(X, chunks), y, weights=weights, **options)


def _condition(X, exact, weights=None, **_):
    """Estimate the condition number of the scaled design, without its exact dependences."""
    X = np.asarray(X).reshape(len(X), -1)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    X, weights = X[weights > 0], weights[weights > 0] / weights.max()
    if exact.degree > 1:
        X = adapters.powers(X, exact.degree)
    columns = (X - exact.means * exact.has_intercept) / exact.spreads
    values = np.linalg.svd(np.sqrt(weights)[:, None] * columns, compute_uv=False)
    values = values[: exact.rank - exact.has_intercept]
    return values[0] / max(values[-1], 1e-300) if len(values) else 1


# What a path may lack, besides the options of `fit`, which go by their names.
CAPABILITIES = {
    "no intercept",  # intercept=False
    "no features",
    "all digits",  # the direct solver's, in parameters and predictions
    "far powers",  # high powers of a feature that lies far from zero
    "spanned constant",  # without an intercept, r2 is centred if the columns span a constant
    "penalised rank",  # it is the smaller of the numbers of rows and of parameters
    "bad values",  # NaN or an infinity, even in a row of weight 0
    "raising",  # missing="raise"
    "singular problems",  # any answer to them that least squares would give
    "smallest solution",  # of a singular problem, in the caller's units
    "zeros",  # a coefficient of 0 counts in the rank
    "rows",  # a second look at the rows, for residuals near the rounding of y
    "extreme units",  # values whose squares leave the range of float64
    "stderr",  # it is NaN, and so are the tests
    "intercept's stderr",
    "penalised df_resid",  # it may be NaN
    # Figures that the result does not have at all:
    "aliased",
    "df_resid",
    "rss",
}
OPTIONS = {"ridge", "scale", "degree", "missing", "min_rows", "cov_type", "singular"}


class Layout(NamedTuple):
    """A placing, with what its path lacks and the accuracy that the manual promises for it."""

    place: Callable
    least_rows: int = 1  # the problem's rows are repeated to reach this many
    lacks: frozenset = frozenset()  # among CAPABILITIES and OPTIONS
    promise: Promise = DIRECT
    copies: int = 1  # the number of repeats is a multiple of this
    every_kernel: bool = True  # False where other layouts run the same kernels
    falls_back: bool = False  # to the direct solver, whose fit then has standard errors

    def repeats(self, y):
        return -(-self.least_rows // (len(y) * self.copies)) * self.copies

    def fit(self, X, y, *, weights=None, ridge=0, **options):
        """The problem's Fit. The penalty grows with the repeats, so the parameters stay."""
        X, y = (np.asarray(a, getattr(a, "dtype", np.float64)) for a in (X, y))
        repeats = self.repeats(y)
        X, y = np.tile(X.reshape(len(y), -1), (repeats, 1)), np.tile(y, repeats)
        weights = None if weights is None else np.tile(weights, repeats)
        options["ridge"] = ridge * repeats
        return quietly(self.place, X, y, weights, np.random.default_rng(99), options)

    def exact(self, X, y, *, ridge=0, **options):
        repeats = self.repeats(y)
        return exact_fit(X, y, ridge=ridge * repeats, repeats=repeats, **options)

    def check(self, X, y, **options):
        """Fit, hold the result to this path's promise, and return it."""
        fit = self.fit(X, y, **options)
        self.assert_right(fit, X, y, **options)
        return fit

    def assert_right(self, fit, X, y, **options):
        """Assert that the fit is that of these rows, or that the path was entitled to give up."""
        exact, promise = self.exact(X, y, **options), self.promise
        if promise.grows_with_cond:
            promise = promise._replace(params=promise.params * _condition(X, exact, **options))
        if fit.status == flr.Status.NOT_CONVERGED:
            cond = _condition(X, exact, **options)
            assert cond >= promise.gives_up_from, f"NOT_CONVERGED at {cond=:.2g}"
        else:
            is_direct = self.falls_back and fit.solver != "descent"
            assert_exact(fit, exact, promise, self.lacks - {"stderr"} if is_direct else self.lacks)


def _lacking(*names):
    assert set(names) <= CAPABILITIES | OPTIONS, f"{names} are not all known"
    return frozenset(names)


_DROPS = _lacking("raising")
_IN_PIECES = _lacking("rows", "cov_type")


LAYOUTS = {
    "alone": Layout(_alone),
    "tall": Layout(_alone, 40_000),
    "stack": Layout(_stack),
    "stack_of_blocks": Layout(_stack, 1_900),
    "stack_with_targets": Layout(_stack_with_targets),
    "few_targets": Layout(partial(_targets, 5)),
    "few_long_targets": Layout(partial(_targets, 11), 2_500),
    "many_targets": Layout(_projected(partial(_targets, None))),
    "many_long_targets": Layout(_projected(partial(_targets, 17)), 2_500),
    "targets_with_gaps": Layout(
        _projected(partial(_targets_with_gaps, foreign=False)), lacks=_DROPS
    ),
    "targets_with_foreign_rows": Layout(
        _projected(partial(_targets_with_gaps, foreign=True)), lacks=_DROPS
    ),
    "group": Layout(partial(_group, shuffled=True)),
    "long_group": Layout(partial(_group, shuffled=False), 2_500),
    "window": Layout(partial(_window, "rows")),
    "periodic_window": Layout(_periodic_window),
    "long_window": Layout(partial(_window, "rows"), 600),
    "long_periodic_window": Layout(_periodic_window, 600),
    "span": Layout(partial(_window, "span")),
    "expanding": Layout(partial(_window, "expanding"), 300),
    "sparse": Layout(_sparse),
    "lapack": Layout(_by_lapack(_alone)),
    "long_lapack": Layout(_by_lapack(_alone), 2_500),
    "lapack_targets": Layout(_by_lapack(partial(_targets, 5))),
    "lapack_group": Layout(_by_lapack(partial(_group, shuffled=True))),
    "accumulator": Layout(_accumulator, lacks=_IN_PIECES),
    "long_accumulator": Layout(_accumulator, 40_000, _IN_PIECES),
    "lapack_accumulator": Layout(_by_lapack(_accumulator), lacks=_IN_PIECES),
    "dask": Layout(_dask, lacks=_IN_PIECES),
}

_INEXACT = _lacking("all digits", "rows", "cov_type")
# The lasso and constraints, in docs/penalties.md.
_constrained = partial(
    Layout,
    lacks=_INEXACT
    | _lacking("stderr", "penalised rank", "spanned constant", "far powers", "no features"),
    promise=Promise(params=1e-8, r2=1e-8, residual_floor=1e-14, gives_up_from=1e10),
)
# However small it is, a lasso chooses among tied solutions by their absolute values, and its rank
# leaves out a coefficient of 0.
_lasso = partial(
    _constrained,
    lacks=_constrained.keywords["lacks"] | {"singular problems", "zeros", "extreme units"},
)
# `fit(solver="descent")`, in "Fit by descent" of docs/methods.md.
_descent = partial(
    Layout,
    lacks=_INEXACT | _lacking("stderr", "penalised df_resid"),
    promise=Promise(1e-6, 1e-6, r2=1e-6, residual_floor=1e-8, gives_up_from=1e4),
)
# `gradient_descent`, in "Stopping" of docs/methods.md.
_STEPS = Promise(1e-4, r2=1e-6, residual_floor=1e-8, grows_with_cond=True, gives_up_from=1e4)
_steps_on_summaries = partial(
    Layout, lacks=_INEXACT | _lacking("smallest solution"), promise=_STEPS
)
_steps_on_rows = partial(
    Layout, lacks=_descent.keywords["lacks"] | {"smallest solution"}, promise=_STEPS
)
_PLAIN_STEPS = _STEPS._replace(gives_up_from=10)  # the steps needed grow with its square
# "Accuracy" in docs/panels.md. Copies of the rows keep any from being alone in its level.
_absorbed = partial(
    Layout,
    lacks=_INEXACT | _lacking("no intercept", "degree", "scale", "intercept's stderr"),
    promise=Promise(params=1e-8, residual_floor=1e-14, gives_up_from=1e6),
    copies=4,
)
_adapter = partial(Layout, every_kernel=False)
_NOT_IN_SKLEARN = _lacking(*OPTIONS - {"ridge"}, "bad values", "no features")

PATHS = LAYOUTS | {
    "sums_by_key": Layout(
        _forcing(lambda route: "groups" in route.requires, partial(_group, shuffled=True))
    ),
    "thread_each": Layout(_thread_each, every_kernel=False),
    "decayed_window": Layout(_with(partial(_window, "rows"), halflife=1e30)),
    "folds": Layout(
        _with(_candidate, cv=2),
        lacks=_lacking("cov_type", "rows"),
        promise=Promise(residual_floor=1e-14),
        copies=2,
    ),
    "bounds": _constrained(_bounded(_alone), every_kernel=False),
    "bounds_stack": _constrained(_bounded(_stack)),
    "bounds_targets": _constrained(_bounded(_projected(partial(_targets, None)))),
    "bounds_window": _constrained(_bounded(partial(_window, "rows"))),
    "bounds_path": _constrained(_bounded(_with(_candidate, path=True, cv=False))),
    "bounds_accumulator": _constrained(_bounded(_accumulator)),
    "bounds_working_set": _constrained(_bounded(_sparse)),
    "lasso_stack": _lasso(partial(_negligible_lasso, _stack)),
    "lasso_working_set": _lasso(partial(_negligible_lasso, _sparse), every_kernel=False),
    "descent": _descent(_with(_alone, solver="descent")),
    "descent_sparse": _descent(_with(_sparse, solver="descent")),
    "descent_targets": _descent(_with(partial(_targets, 3), solver="descent"), every_kernel=False),
    "descent_accumulator": _descent(_with(_accumulator, solver="descent")),
    "sparse_ridge": Layout(
        _forcing(lambda route: "sparse" in route.requires, _sparse),
        lacks=_lacking("penalised df_resid", "stderr"),
        falls_back=True,
    ),
    "steps": _steps_on_summaries(_conjugate_steps()),
    "plain_steps": _steps_on_summaries(_steps, promise=_PLAIN_STEPS),
    "steps_on_rows": _steps_on_rows(_on_rows(_conjugate_steps())),
    "steps_with_reuse": _steps_on_rows(
        _on_rows(_steps_with_reuse),
        promise=_STEPS._replace(gives_up_from=5),
        every_kernel=False,
    ),
    "steps_sparse": _steps_on_rows(_conjugate_steps(_as_sparse), every_kernel=False),
    "absorb": _absorbed(partial(adapters.absorbed, n_keys=1)),
    "absorb_two_keys": _absorbed(partial(adapters.absorbed, n_keys=2)),
    "prepared": _adapter(partial(_repeated_call, _alone)),
    "prepared_frame": _adapter(partial(_repeated_call, adapters.frame)),
    "formula": _adapter(adapters.formula),
    "xarray": _adapter(adapters.cube, lacks=_lacking("aliased", "df_resid", "rss", "no features")),
    "polars": _adapter(adapters.expression, lacks=_lacking("aliased")),
    "sklearn": _adapter(adapters.least_squares_estimator, lacks=_NOT_IN_SKLEARN),
    "sklearn_lasso": _lasso(
        adapters.lasso_estimator,
        lacks=_lasso.keywords["lacks"] | _NOT_IN_SKLEARN | {"ridge"},
        every_kernel=False,
    ),
}


def in_layouts(*names, but=()):
    """Run a test in the named layouts, or in all those of the direct solver but some."""
    names = names or [name for name in LAYOUTS if name not in but]
    return pytest.mark.parametrize("layout", [PATHS[name] for name in names], ids=names)


def on_every_path(*needs):
    """Run a test along each path that has these CAPABILITIES and OPTIONS, on its kernels."""
    cases = [
        pytest.param(kernel, layout, id=f"{kernel}-{name}")
        for name, layout in PATHS.items()
        if not layout.lacks & _lacking(*needs)
        for kernel in (_kernels.AVAILABLE if layout.every_kernel else [_kernels.active])
    ]
    crossed = pytest.mark.parametrize(("kernel", "layout"), cases, indirect=["kernel"])
    return lambda test: crossed(pytest.mark.usefixtures("kernel")(test))


IN_PIECES = tuple(name for name, layout in LAYOUTS.items() if "rows" in layout.lacks)
