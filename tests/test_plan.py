"""Every option on every route and layout gives the right answer, or a refusal that names it."""

import inspect
import itertools

import numpy as np
import pytest
from checks import quietly
from exact import exact_fit
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, optimum
from scipy import sparse

import fastlinreg as flr
from fastlinreg import _plan
from fastlinreg._spec import OPTIONS, Spec, read_spec

ROWS, TARGETS = 14, 17
NOT_IN_DESCENT = {"cov_type", "lasso", "bounds", "total", "cv", "path"}


def _alone(fit, X, y, options):
    return fit(X, y, **options)


def _sparse(fit, X, y, options):
    return fit(sparse.csr_array(X), y, **options)


def _stack(fit, X, y, options):
    return fit(np.stack([X[::-1], X]), np.stack([y, y]), **options)[..., 1]


def _targets(fit, X, y, options):
    return fit(X, np.outer(y, np.arange(TARGETS, 0, -1)), **options)[..., -1]


def _groups(fit, X, y, options):
    fit = flr.fit_groups if fit is flr.fit else fit
    X, y = np.stack([X[::-1], X], axis=1).reshape(2 * len(y), -1), np.repeat(y, 2)
    return fit(X, y, groups=np.arange(len(y)) % 2, **options).get(1)


def _windows(fit, X, y, options):
    options = {"min_rows": 1} | options
    return flr.fit_rolling(np.r_[X[:3], X], np.r_[y[-3:], y], len(y), **options)[..., -1]


def _decayed(fit, X, y, options):
    return _windows(fit, X, y, options | {"halflife": 1e18})


def _pieces(fit, X, y, options):
    first = {
        name: options.pop(name) for name in ("intercept", "degree", "missing") & options.keys()
    }
    return flr.Accumulator(**first).update(X[:5], y[:5]).update(X[5:], y[5:]).fit(**options)


LAYOUTS = [_alone, _sparse, _stack, _targets, _groups, _windows, _decayed, _pieces]
CHOICES = {
    "none": {},
    "intercept": {"intercept": False},
    "degree": {"degree": 2},
    "ridge": {"ridge": 3.0},
    "ridge list": {"ridge": [3.0, 1e9]},
    "scale": {"scale": "range", "ridge": 3.0},
    "missing": {"missing": "drop"},
    "min_rows": {"min_rows": ROWS + 1},
    "cov_type": {"cov_type": "hc3"},
    "hac": {"cov_type": "hac", "lags": 1},
    "full_cov": {"full_cov": True},
    "singular": {"singular": "nan"},
    "lasso": {"lasso": 2.0},
    "bounds": {"bounds": (0.75, None)},
    "total": {"total": 1},
    "each": {"ridge": flr.each(3.0)},
    "cv": {"ridge": [3.0, 1e9], "cv": 3},
    "path": {"ridge": [1e9, 3.0], "path": True},
    "lasso path": {"lasso": [50.0, 2.0], "path": True, "cv": False},
    "far lasso": {"lasso": 2.0, "degree": 2},
}


def _problem(option):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (ROWS, 2)) * [1.0, 4.0] + [3, 0]
    y = X @ [1, 0.5] + rng.integers(-2, 3, ROWS) + 7
    if option == "singular":
        X = np.c_[X, 2 * X[:, 1]]
    if option == "missing":
        y[4] = np.nan
    return X, y


def _assert_right(fit, option, X, y):
    chosen = CHOICES[option]
    if option == "min_rows":
        assert fit.status == flr.Status.TOO_FEW_ROWS
        return
    if chosen.keys() & {"lasso", "bounds", "total"}:
        given = {name: chosen[name] for name in chosen.keys() - {"path", "cv"}}
        assert_optimal(fit, optimum(X, y, **given | {"lasso": 2.0 * ("lasso" in given)}))
        return
    model = {name: chosen[name] for name in ("intercept", "degree", "scale") & chosen.keys()}
    kept = ~np.isnan(y)
    exact = exact_fit(X[kept], y[kept], ridge=3.0 * ("ridge" in chosen), **model)
    params = np.array(exact.params, float)
    if option == "singular":
        rows = [[1, 2, 4], [1, 2, 5]]  # only the first keeps the dependence
        assert_allclose(
            fit.predict(rows[:1] if fit.shape else rows), [params @ [1, 1, 2, 4], np.nan]
        )
        params[2:] = np.nan
    assert_allclose(fit.params, params, rtol=1e-7)
    assert_allclose(fit.rss, float(exact.rss), rtol=1e-7)
    assert fit.ok == (option != "singular")
    design = np.c_[np.ones(ROWS), X]
    if option == "cov_type":
        scores = np.linalg.pinv(design) * (y - design @ params)
        scores /= 1 - np.diag(design @ np.linalg.pinv(design))
        assert_allclose(fit.stderr, np.linalg.norm(scores, axis=1), rtol=1e-7)
    if option == "hac":
        scores = np.linalg.pinv(design) * (y - design @ params)
        variances = (scores**2).sum(axis=1) + (scores[:, 1:] * scores[:, :-1]).sum(axis=1)
        assert_allclose(fit.stderr**2, variances * ROWS / (ROWS - 3), rtol=1e-7)
    if option == "full_cov":
        assert_allclose(fit.cov, np.linalg.inv(design.T @ design) * fit.rss / (ROWS - 3), rtol=1e-7)


@pytest.mark.parametrize("route", _plan.ROUTES, ids=lambda route: route.name)
def test_every_option_in_every_layout(route, routes_taken):
    with_steps = {"steps" in route.requires, "steps" in route.supports}
    answered = dict.fromkeys(with_steps, 0)
    cases = itertools.product(LAYOUTS, CHOICES, route.solvers.split(), with_steps)
    for layout, option, solver, has_steps in cases:
        options, (X, y) = dict(CHOICES[option]), _problem(option)
        if has_steps and (
            layout in (_windows, _decayed, _pieces) or options.keys() & NOT_IN_DESCENT
        ):
            continue  # gradient_descent has no such argument
        options = (
            {"scale": None, "method": "conjugate"} if has_steps else {"solver": solver}
        ) | options
        routes_taken.clear()
        try:
            with _plan.forced(route.name):
                fit = quietly(layout, flr.gradient_descent if has_steps else flr.fit, X, y, options)
        except ValueError as error:
            refused = (
                str(error).replace("a list for ridge", "ridge list").replace("cov_type='hac", "hac")
            )
        else:
            _assert_right(fit[-1] if "path" in options else fit, option, X, y)
            assert fit.solver == solver or solver == "auto"
            answered[has_steps] += route.name in routes_taken
            continue
        names = (option, option.split()[-1], *CHOICES[option], *["halflife"] * (layout is _decayed))
        assert refused.startswith(names), refused
        assert solver != "normal" or layout is _pieces or (layout, option) == (_decayed, "hac")
    assert all(answered.values())


def test_the_choices_cover_the_options():
    assert {name for name, option in OPTIONS.items() if option.routed} <= {*CHOICES, "loss"}


def test_an_option_that_no_route_declares_is_refused():
    class WithNewOption(Spec):
        features = frozenset({"huber"})

    with pytest.raises(ValueError, match=r"^huber is not supported"):
        _plan.check(WithNewOption(), frozenset({"stack"}))


@pytest.mark.parametrize(
    ("function", "lacking", "own_defaults"),
    [
        (flr.fit, "", ""),
        (flr.fit_groups, "", ""),
        (flr.fit_rolling, "", "min_rows"),
        (
            flr.gradient_descent,
            "cov_type lags small_sample solver lasso bounds total cv path loss tuning",
            "scale",
        ),
        (flr.Accumulator.fit, "intercept degree time_unit missing threads progress", ""),
    ],
)
def test_signatures_match_the_table(function, lacking, own_defaults):
    parameters = inspect.signature(function).parameters
    assert set(OPTIONS) - set(parameters) == set(lacking.split())
    for name in set(OPTIONS) & set(parameters):
        assert (parameters[name].default == getattr(read_spec({}), name)) != (name in own_defaults)
        assert name in function.__doc__


@pytest.mark.parametrize("solver", ["normal", "lapack", "descent"])
def test_singular_nan_and_the_solver_survive_saving(solver, tmp_path):
    X, y = _problem("singular")
    with pytest.warns(flr.FitWarning, match="do not determine is NaN"):
        fit = flr.fit(X, y, singular="nan", solver=solver)
    fit.save(tmp_path / "fit")
    loaded, rows = flr.load(tmp_path / "fit"), [[1, 2, 4], [1, 2, 5]]
    assert loaded.solver == solver
    assert_array_equal(np.isnan(loaded.predict(rows)), [False, True])
    assert_allclose((loaded.residuals(X, y) ** 2).sum(), fit.rss)


@pytest.mark.parametrize("solver", ["normal", "lapack", "descent"])
def test_indicators_leave_the_intercept_undetermined_but_no_fitted_value(solver):
    X, y = _problem("none")
    X = np.c_[X[:, 0] + 1.7e9, np.eye(2)[np.arange(ROWS) % 2]]
    keys = np.zeros(ROWS, int)
    fit = quietly(flr.fit_groups, X, y, keys, singular="nan", solver=solver)
    assert_array_equal(np.isnan(fit.params[0]), [True, False, True, True])
    assert_allclose(fit.predict(X, groups=keys), quietly(flr.fit, X, y).predict(X), rtol=1e-7)
    assert np.isnan(fit.predict([[1.7e9, 1, 1]], groups=[0]))


def test_a_descent_by_group_is_the_descent_of_each_group():
    X, y = _problem("none")
    keys, options = (
        np.array(list("ba" * (ROWS // 2))),
        {"learning_rate": [0.1, 0.3], "history": True},
    )
    fit = flr.gradient_descent(X, y, groups=keys, init=[[0, 0, 0], [1, 1, 1]], **options)
    own = flr.gradient_descent(X[keys == "b"], y[keys == "b"], init=[1, 1, 1], **options)
    assert (fit.shape, list(fit.keys)) == ((2, 2), ["a", "b"])
    assert_array_equal(fit.get("b").n_iter, own.n_iter)
    assert_allclose(fit.best().get("b").params, own.best().params, rtol=1e-12)
    assert fit.predict(X, groups=keys).shape == (2, ROWS)
    assert len(fit.to_frame()) == 4
