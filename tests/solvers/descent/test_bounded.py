"""A sparse fit that "auto" gives to a descent keeps the promise of a direct fit."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from checks import assert_exact, assert_same_bits, assert_unsolved, quietly
from designs import whole
from exact import exact_fit, standardised_error
from numpy.testing import assert_allclose
from scipy import sparse

import fastlinreg as flr
from fastlinreg._layouts.rows import RowLayout
from fastlinreg._plan import forced
from fastlinreg.sklearn import LinearRegression, Ridge


def thinned(rows, width):
    X, y = whole(rows, width)
    return X * (np.random.default_rng(0).random(X.shape) < 0.3), y


def scattered(rows, width, per_row):
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(rows), per_row), rng.integers(width, size=rows * per_row)
    X = sparse.csr_array((rng.uniform(0, 2, rows * per_row), places), (rows, width))
    return X, X @ rng.normal(size=width) + rng.normal(size=rows)


@contextmanager
def descending():
    """Try the descent on a problem of any size, and without a ridge too, as the estimators may."""
    with forced("bounded descent"), mock.patch.object(RowLayout, "needs_factor", False):
        yield


def solver_of_exact_fit(X, y, **options):
    with descending():
        fit = quietly(flr.fit, sparse.csr_array(X), y, **options)
    exact = exact_fit(X, y, **options)
    if fit.solver == "normal":
        assert_exact(fit, exact)
    elif not options.get("ridge"):
        assert_exact(fit, exact, lacks=("stderr", "cond"))
    else:
        assert (fit.status, fit.rank, fit.n_obs) == (flr.Status.OK, exact.rank, exact.n_obs)
        assert standardised_error(fit.params, exact) <= 1e-10
        assert_allclose(fit.rss, float(exact.rss), rtol=1e-6)
        assert_allclose(fit.r2, exact.r2, rtol=0, atol=1e-9)
    return fit.solver


@pytest.mark.parametrize("shape", [(120, 12), (9, 40)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False}, {"scale": "standard"}, {"scale": "max"}],
    ids=str,
)
def test_ordinary_problems(kernel, shape, options):
    X, y = thinned(*shape)
    weights = np.arange(len(X)) % 4 / 2
    assert solver_of_exact_fit(X, y, ridge=2.0, weights=weights, **options) == "descent"


def indicators(X):
    X[:, :4] = np.eye(4)[np.arange(len(X)) % 4]


def nearly_dependent(X):
    X[:, 1] = X[:, 0] + X[:, 1] * 2.0**-20


def far(X):
    X[:, 2] += 2.0**40


def far_but_for_a_zero(X):
    X[1:, 2] += 2.0**10


def flat(X):
    X[:, 3], X[:, 4] = 0, 0.1


def units(X):
    X[:, :3] *= [2.0**-40, 2.0**6, 2.0**-500]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "change", [indicators, nearly_dependent, far, far_but_for_a_zero, flat, units]
)
def test_what_cannot_be_bounded_is_handed_on(kernel, change, intercept):
    X, y = thinned(120, 8)
    change(X)
    ridges = [1e-12, 1e-5, 1e-3, 1e-2, 1.0, 1e3, 1e6, 1e30]
    solvers = [solver_of_exact_fit(X, y, ridge=r, intercept=intercept) for r in ridges]
    assert "descent" in solvers
    if change is nearly_dependent:
        assert solvers[0] == "normal"
    if change in (flat, units):  # the design is well conditioned, however faint the ridge
        assert solvers[0] == "descent"


def test_a_descent_that_drags_on_is_handed_on():
    n = 400
    X = sparse.eye_array(n + 1, n, format="csr") - sparse.eye_array(n + 1, n, k=-1)
    with forced("bounded descent"):
        solvers = [flr.fit(X, np.arange(n + 1.0) ** 2, ridge=r).solver for r in (1e-3, 10.0)]
    assert solvers == ["normal", "descent"]


def test_a_bad_value_keeps_its_status():
    X, y = thinned(120, 8)
    X[3, 3] = np.inf
    with forced("bounded descent"):
        fit = quietly(flr.fit, sparse.csr_array(X), y, ridge=1.0, missing="drop")
    assert_unsolved(fit, flr.Status.NONFINITE)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_one_descends_unasked_and_normal_keeps_the_factor(dtype):
    X, y = scattered(90_000, 2500, 9)
    X, y = X.astype(dtype), y[:, None]
    fit, direct = flr.fit(X, y, ridge=1.0, threads=1), flr.fit(X, y, ridge=1.0, solver="normal")
    assert (fit.solver, direct.solver) == ("descent", "normal")
    assert np.isnan([fit.df_resid, fit.sigma, fit.cond]).all()
    assert np.isfinite([direct.df_resid, direct.sigma, direct.cond]).all()
    assert_allclose(fit.params, direct.params, rtol=0, atol=1e-10)
    assert_allclose(fit.predict(X[:5]), direct.predict(X[:5]), rtol=1e-9)
    assert_same_bits(flr.fit(X, y, ridge=1.0, threads=3), fit)


@pytest.mark.parametrize(("width", "ridge"), [(200, 1.0), (2000, 0)])
def test_a_cheap_factor_and_standard_errors_are_not_given_up(width, ridge):
    fit = flr.fit(*scattered(30_000, width, 5), ridge=ridge)
    assert fit.solver == "normal"
    assert np.isfinite(fit.sigma)


def copied(X):
    X[:, 5] = 4 * X[:, 2]
    X[:, 6], X[:, 7] = 0, 0
    X[9, 6], X[9, 7] = 1, 3  # two rare words in one text


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("change", [np.copy, indicators, copied, flat])
def test_least_squares_finds_its_rank_and_the_smallest_solution(kernel, change, intercept):
    X, y = thinned(120, 14)
    change(X)
    weights = (np.arange(len(X)) + 1) % 4 / 2
    assert solver_of_exact_fit(X, y, intercept=intercept, weights=weights) == "descent"


def test_a_singular_descent_knows_which_predictions_are_determined():
    X, y = thinned(120, 14)
    copied(X)
    with descending():
        fit = quietly(flr.fit, sparse.csr_array(X), y, singular="nan")
    assert fit.solver == "descent"
    assert np.isfinite(fit.predict(X)).all()
    assert np.flatnonzero(np.isnan(fit.predict(np.eye(14)))).tolist() == [2, 5, 6, 7]


@pytest.mark.parametrize("ridge", [0, 1e-13])
@pytest.mark.parametrize("gap", [2.0**-7, 2.0**-17, 2.0**-27, 2.0**-32])
def test_a_flat_direction_that_the_gradient_hardly_shows_is_not_missed(gap, ridge):
    X, _ = thinned(120, 14)
    X[:, 1] = X[:, 0] + X[:, 1] * gap
    y = X @ np.arange(14.0) + np.arange(120) % 3 * 2.0**-12
    solver = solver_of_exact_fit(X, y, ridge=ridge)
    assert solver == ("descent" if gap > 1e-3 else "normal")


@pytest.mark.parametrize("noise", [0, 2.0**-20])
def test_a_close_fit_has_the_right_rss(noise):
    X, _ = thinned(120, 14)
    assert solver_of_exact_fit(X, X @ np.arange(14.0) + np.arange(120) % 3 * noise) == "descent"


@pytest.mark.parametrize("intercept", [True, False])
def test_empty_columns_are_left_out_of_a_ridge(intercept):
    few, y = thinned(12, 9)
    X = np.zeros((12, 40))
    X[:, 1:37:4] = few
    assert solver_of_exact_fit(X, y, ridge=0.5, intercept=intercept) == "descent"
    targets = np.column_stack([y, y[::-1]])
    with forced("bounded descent"):
        fit = flr.fit(sparse.csr_array(X), targets, ridge=0.5, intercept=intercept)
    direct = flr.fit(X, targets, ridge=0.5, intercept=intercept)
    assert np.isnan(fit.stderr).all()
    assert_allclose(fit.predict(X + 1), direct.predict(X + 1), rtol=1e-8)


def test_the_estimators_do_without_a_factor():
    X, y = scattered(6000, 1500, 8)
    X = sparse.hstack([X, X[:, :2], sparse.csr_array((6000, 1))], format="csr")
    for model, ridge in (LinearRegression(), 0), (Ridge(0.01), 0.01):
        quietly(model.fit, X, y)
        direct = quietly(flr.fit, X, y, ridge=ridge, solver="normal")
        assert model.result_.solver == "descent"
        assert_allclose(model.coef_, direct.coef, rtol=0, atol=1e-8)
        assert np.array_equal(model.result_.aliased, direct.aliased)
        assert ridge or model.rank_ == 1500
    assert np.isfinite(LinearRegression().fit(X[:, :300], y).result_.stderr).all()
