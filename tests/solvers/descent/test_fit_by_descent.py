"""fit(solver="descent") keeps the contract of fit, as far as an iteration can."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from exact import exact_fit
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import Status

CM = np.array([150, 160, 165, 172, 181, 190])
KG = np.array([52, 58, 63, 70, 77, 88])
FORMS = [np.asarray, scipy.sparse.csr_array]


def by_descent(X, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", flr.FitWarning)
        fit = flr.fit(X, y, solver="descent", **options)
    assert fit.solver == "descent"
    assert np.isnan(fit.stderr).all()
    return fit


def smallest(X, y):
    """The smallest solution of a problem whose rank is plain to see."""
    coef = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-11) @ (y - y.mean())
    return np.r_[y.mean() - X.mean(axis=0) @ coef, coef]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_regular_problems(kernel, form, intercept, ridge):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.5) * 10.0 ** np.arange(-6, 12, 3)
    X[:, 2] += 1e9 * intercept
    y = rng.normal(size=40)
    options = {"intercept": intercept, "ridge": ridge, "weights": rng.uniform(0.1, 5, 40)}
    fit, exact = by_descent(form(X), y, **options), exact_fit(X, y, **options)
    assert (fit.status, fit.rank) == (Status.OK, 6 + intercept)
    assert_allclose(fit.coef * X.std(axis=0), exact.params[intercept:] * X.std(axis=0), atol=1e-11)
    assert_allclose(fit.params[0], exact.params[0], rtol=1e-9, atol=1e-11)
    assert_allclose([fit.rss, fit.r2], [exact.rss, exact.r2], rtol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("X", "y", "params", "rank"),
    [
        (
            [[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]],
            [460, 232, 315, 178],
            [225.4816274, 0.2124258031, 22.72775806, -65.36240894, -5.793375523],
            4,
        ),
        (np.c_[CM, 10 * CM], KG, [-85.28208386, 0.008944858908, 0.08944858908], 2),
        (np.c_[CM, CM / 2.54], KG, [-85.28208386, 0.7821909153, 0.3079491793], 2),
        (np.repeat(np.eye(3), 2, axis=0), [1, 3, 4, 6, 10, 12], [6, -4, -1, 5], 3),
    ],
)
def test_singular_problems_get_the_smallest_coefficients(form, X, y, params, rank):
    fit = by_descent(form(np.array(X)), y)
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, rank)
    assert fit.aliased.all()
    assert_allclose(fit.params, params, rtol=1e-8)


def test_float32_columns_dependent_up_to_rounding():
    fit = by_descent(np.c_[CM, CM / 2.54].astype(np.float32), KG)
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 2)
    assert_allclose(fit.coef, [0.7821909153, 0.3079491793], rtol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_dependences_in_very_different_units_beside_free_columns(form):
    rng = np.random.default_rng(1)
    a, b, c, y = rng.integers(-99, 99, (4, 30)).astype(float)
    X = np.c_[a, 2.0**20 * a, b / 2**20, b / 2**21, c, np.zeros(30), np.full(30, 0.1)]
    fit = by_descent(form(X), y)
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 4)
    assert_array_equal(fit.aliased, [1, 1, 1, 1, 0, 1, 1])
    assert_array_equal(fit.coef[5:], 0)
    spread = X.std(axis=0) / y.std()
    assert_allclose(fit.coef * spread, exact_fit(X, y).params[1:] * spread, atol=1e-9)


@pytest.mark.parametrize(("m", "n"), [(10, 100), (60, 3000)])
def test_wide_problems(m, n):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(m, n)) * 10 ** rng.uniform(-1, 1, n) + 5, rng.normal(size=m)
    fit = by_descent(X, y)
    assert (fit.status, fit.rank, fit.rss) == (Status.RANK_DEFICIENT, m, 0)
    assert_allclose(fit.params, smallest(X, y), atol=1e-10)
    centred = X - X.mean(axis=0)
    coef = centred.T @ np.linalg.solve(centred @ centred.T + 2 * np.eye(m), y - y.mean())
    penalised = by_descent(X, y, ridge=2.0)
    assert penalised.status == Status.OK
    assert_allclose(penalised.coef, coef, atol=1e-9)


@pytest.mark.parametrize("closeness", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("noise", [1, 1e-8])
@pytest.mark.parametrize("ridge", [0.0, 1e-12])
def test_nearly_dependent_columns_are_right_or_not_converged(closeness, noise, ridge):
    a, b, hidden, y = np.random.default_rng(3).normal(size=(4, 40))
    X = np.c_[a, b, a + closeness * hidden]
    y = a + b + noise * y
    fit, exact = by_descent(X, y, ridge=ridge), exact_fit(X, y, ridge=ridge)
    assert fit.status == Status.OK or (closeness < 1e-4 and fit.status == Status.NOT_CONVERGED)
    if fit.ok:
        assert_allclose(fit.params, exact.params, atol=1e-8 * np.abs(exact.params).max())


@pytest.mark.parametrize("m", [5, 30])
@pytest.mark.parametrize("ridge", [1e-20, 1e-9, 1e-5])
def test_a_weak_penalty_on_a_singular_problem(m, ridge):
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(m, 6)) * [1, 2, 5, 10, 20, 50], rng.normal(size=m)
    X = np.c_[X, 4 * X[:, 0]]
    fit = by_descent(X, y, ridge=ridge)
    # With a residual left, a change in the last bit of a column would move the weaker two.
    assert fit.status == (Status.NOT_CONVERGED if m == 30 and ridge < 1e-5 else Status.OK)
    assert_allclose(fit.params, exact_fit(X, y, ridge=ridge).params, atol=1e-8)


@pytest.mark.parametrize("closeness", [1e-10, 1e-12, 1e-14, 3e-16])
@pytest.mark.parametrize("noise", [1, 1e-8])
@pytest.mark.parametrize("ridge", [1e-20, 1e-14, 1e-10, 1e-7, 1e-3])
def test_a_weak_penalty_on_columns_that_only_seem_dependent(closeness, noise, ridge):
    a, b, c, hidden, y = np.random.default_rng(8).normal(size=(5, 40))
    X = np.c_[a, b, c, a + b + closeness * hidden]
    y = a - c + noise * y
    fit = by_descent(X, y, ridge=ridge)
    assert fit.status == Status.OK or (ridge < 1e-3 and fit.status == Status.NOT_CONVERGED)
    if fit.ok:
        assert_allclose(fit.params, exact_fit(X, y, ridge=ridge).params, rtol=0, atol=2e-7)


def test_a_weak_penalty_on_more_near_dependences_than_are_counted():
    rng = np.random.default_rng(9)
    X = rng.normal(size=(330, 4)) @ rng.normal(size=(4, 320)) + 1e-13 * rng.normal(size=(330, 320))
    y = rng.normal(size=330)
    assert by_descent(X, y, ridge=1e-9).status == Status.NOT_CONVERGED
    fit = by_descent(X, y, ridge=1.0)
    assert fit.status == Status.OK
    assert_allclose(fit.params, flr.fit(X, y, ridge=1.0).params, rtol=0, atol=1e-9)


def test_a_spectrum_too_wide_for_a_descent_says_so():
    rng = np.random.default_rng(4)
    left, right = (np.linalg.qr(rng.normal(size=(size, 60)))[0] for size in (90, 60))
    with pytest.warns(flr.FitWarning, match="NOT_CONVERGED"):
        flr.fit(left * np.logspace(0, -9, 60) @ right, rng.normal(size=90), solver="descent")


def test_polynomials_far_from_zero():
    year = np.arange(1952.0, 2008, 5)
    y = np.log(year - 1940)
    fit, exact = by_descent(year, y, degree=5), flr.fit(year, y, degree=5)
    assert (fit.status, fit.rank) == (Status.OK, 6)
    assert_allclose(fit.predict(year), exact.predict(year), rtol=1e-11)
    assert_allclose(fit.params, exact.params, rtol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_missing_values_for_each_target(form):
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(20, 2)), rng.normal(size=(20, 4))
    X[0, 1], y[1, 0], y[:, 1], y[5, 2] = np.nan, np.nan, np.nan, np.inf
    fit = by_descent(form(X), y, missing="drop")
    assert list(fit.status) == [Status.OK, Status.TOO_FEW_ROWS, Status.NONFINITE, Status.OK]
    assert_allclose(fit.params[0], exact_fit(X[2:], y[2:, 0]).params, rtol=1e-10)
    assert_allclose(fit.params[3], exact_fit(X[1:], y[1:, 3]).params, rtol=1e-10)
    with pytest.raises(ValueError, match="X has a missing value"):
        by_descent(form(X), y[:, 3])


def test_nothing_to_fit():
    assert_allclose(by_descent(np.empty((3, 0)), [1, 2, 6]).params, [3])
    fit = by_descent(scipy.sparse.csr_array((2, 1)), [1, 3], intercept=False)
    assert (fit.params[0], fit.rank, fit.status) == (0, 0, Status.RANK_DEFICIENT)
    assert by_descent(np.empty((0, 2)), []).status == Status.TOO_FEW_ROWS


@pytest.mark.parametrize("options", [{"ridge": [1, 2]}, {"cov_type": "hc3"}, {"full_cov": True}])
def test_options_that_need_a_factor_are_refused(options):
    with pytest.raises(ValueError, match="solver='normal'"):
        by_descent(CM, KG, **options)


def test_a_large_sparse_problem_is_right_and_lean():
    m, n, each = 200_000, 30_000, 5
    rng = np.random.default_rng(6)
    columns = rng.integers(10, n, m * each)  # the first ten are empty
    X = scipy.sparse.csr_array((rng.random(m * each), (np.arange(m).repeat(each), columns)), (m, n))
    y = X @ rng.normal(size=n) + 2 + rng.normal(size=m)
    tracemalloc.start()
    with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
        fit = flr.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * (X.data.nbytes + X.indices.nbytes)
    assert (fit.solver, fit.rank, fit.aliased.sum()) == ("descent", n - 9, 10)
    assert_array_equal(fit.coef[:10], 0)
    residual = y - X @ fit.coef - fit.intercept
    assert np.abs(X.T @ residual).max() < 1e-9
    assert abs(residual.mean()) < 1e-12
    assert fit.rss == pytest.approx(residual @ residual, rel=1e-12)
