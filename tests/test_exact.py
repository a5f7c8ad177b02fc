"""The reference itself, against NumPy on easy problems and against known answers."""

import numpy as np
import pytest
from exact import exact_fit, standardised_error
from numpy.testing import assert_allclose


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_fit_and_its_statistics(intercept):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(1, 3, (30, 4)), rng.normal(size=30), rng.uniform(0.1, 9, 30)
    A = np.column_stack([np.ones(30), X]) if intercept else X
    inverse = np.linalg.inv(A.T * w @ A)
    params = inverse @ (A.T * w @ y)
    rss = w @ (y - A @ params) ** 2
    cov = inverse * rss / (30 - A.shape[1])
    exact = exact_fit(X, y, weights=w, intercept=intercept)
    assert_allclose(exact.params, params, rtol=1e-10)
    assert_allclose(exact.cov, cov, rtol=1e-10)
    assert_allclose(exact.stderr, np.sqrt(np.diag(cov)), rtol=1e-10)
    assert_allclose(exact.predict(X), A @ params, rtol=1e-10)
    tss = w @ (y - intercept * np.average(y, weights=w)) ** 2
    assert_allclose([exact.rss, exact.r2], [rss, 1 - rss / tss], rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "rank", "width"), [(20, 5, 6), (20, 2, 7), (4, 4, 9), (1, 1, 3)])
def test_singular_problems_get_the_smallest_solution(rows, rank, width, intercept):
    rng = np.random.default_rng(1)
    X = (
        rng.integers(-9, 9, (rows, rank))
        @ rng.integers(-3, 4, (rank, width))
        * 2.0 ** np.r_[:width]
    )
    y = rng.normal(size=rows)
    centred = X - intercept * X.mean(axis=0)
    coef = np.linalg.pinv(centred, 1e-12) @ y
    exact = exact_fit(X, y, intercept=intercept)
    assert_allclose(exact.coef, coef, atol=1e-11)
    assert_allclose(exact.intercept, intercept * np.mean(y - X @ coef), atol=1e-11)
    assert exact.rank == np.linalg.matrix_rank(centred) + intercept


def test_columns_outside_a_dependence_keep_their_errors():
    X, y = np.random.default_rng(2).normal(size=(9, 2)), np.arange(9.0)
    exact = exact_fit(np.column_stack([X[:, 0], 2 * X[:, 0], X[:, 1]]), y)
    assert exact.aliased.tolist() == [True, True, False]
    alone = exact_fit(X, y).stderr
    assert_allclose(exact.stderr, [alone[0], np.nan, np.nan, alone[2]], rtol=1e-15)


@pytest.mark.parametrize("scale", [None, "standard", "range", "max"])
def test_ridge_on_polynomial_terms(scale):
    rng = np.random.default_rng(3)
    (a, b), y = rng.normal(size=(2, 20)), rng.normal(size=20)
    terms = np.column_stack([a, b, a * a, a * b, b * b])
    units = {"standard": terms.std(0), "range": np.ptp(terms, 0), "max": np.abs(terms).max(0)}
    Z = terms - terms.mean(0)
    coef = np.linalg.solve(Z.T @ Z + 0.3 * np.diag(units.get(scale, np.ones(5)) ** 2), Z.T @ y)
    exact = exact_fit(terms[:, :2], y, degree=2, ridge=0.3, scale=scale)
    assert_allclose(exact.coef, coef, rtol=1e-10)
    assert_allclose(exact.rss, np.sum((y - y.mean() - Z @ coef) ** 2), rtol=1e-10)


def test_the_error_measure_ignores_units_and_sees_every_parameter():
    x, y = np.array([-1.0, 1.0]), np.array([3.0, 7.0])
    for unit in (1.0, 2.0**-600, 2.0**600):
        exact = exact_fit(x * unit, y)
        assert standardised_error([5, 2 / unit], exact) == 0
        assert standardised_error([5, 2.002 / unit], exact) == pytest.approx(1e-3)
        assert standardised_error([5.002, 2 / unit], exact) == pytest.approx(1e-3)
        assert standardised_error([5, np.nan], exact) == np.inf
