"""A descent that calls itself converged has the least RSS, however small that is."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from exact import exact_fit
from numpy.testing import assert_allclose
from test_descent import SCALES, problem, quietly

import fastlinreg as flr
from fastlinreg import Status

CONVERGED = (Status.OK, Status.RANK_DEFICIENT)
SOLVERS = ["plain", "conjugate", "sparse plain", "sparse conjugate", "fit", "sparse fit"]


def solve(solver, X, y, max_iter=1000, **options):
    """Sparse input takes the route over the rows."""
    *sparse, method = solver.split()
    X = scipy.sparse.csr_array(X) if sparse and "degree" not in options else X
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", flr.FitWarning)
        if method == "fit":
            return flr.fit(X, y, solver="descent", **options)
        return flr.gradient_descent(X, y, method=method, max_iter=max_iter, **options)


def timestamps(rng):
    start = 1.7e9 + rng.uniform(0, 3e7, 40)
    X = np.c_[start, start + rng.uniform(0, 10 ** rng.uniform(-2, 7), 40)]
    return X, X[:, 1] + 10 ** rng.uniform(-3, 3) * rng.normal(size=40), {}


def offsets(rng):
    X = rng.normal(size=(40, rng.choice([1, 2, 8])))
    y = X @ rng.normal(size=X.shape[1]) + 10 ** rng.uniform(-6, 0) * rng.normal(size=40)
    offset = 1.7 * 10.0 ** rng.integers(0, 13)
    return X + offset, y + offset * rng.integers(2), {"intercept": False}


def powers(rng):
    u, degree = rng.uniform(-1, 1, 40), int(rng.integers(2, 5))
    y = np.polyval(rng.normal(size=rng.integers(2, degree + 2)), u)
    y += 10 ** rng.uniform(-8, 0) * rng.normal(size=40)
    options = {"degree": degree, "intercept": bool(rng.integers(4))}
    span = rng.choice([10 ** rng.uniform(-1, 10), 1e10], p=[0.7, 0.3])
    return 1.7e9 + span * u[:, None], y, options


def nearly_perfect(rng):
    X = rng.normal(size=(40, 4))
    X[:, 3] = X[:, 0] + 10 ** rng.uniform(-5, 1) * X[:, 3]
    return X, X @ rng.normal(size=4) + 3 + 10 ** rng.uniform(-12, -3) * rng.normal(size=40), {}


def singular(rng):
    X = rng.integers(-99, 99, (40, 4)) * 1.0
    X[:, 2] = X[:, 0] + X[:, 2] / 2 ** rng.integers(0, 16)
    X[:, 3] = X[:, 0] + X[:, 1]
    return X, X @ rng.normal(size=4) + 10 ** rng.uniform(-9, 1) * rng.normal(size=40), {}


def wide(rng):
    X = rng.normal(size=(8, 14)) + rng.choice([0, 1e3, 1e6, 1.7e9])
    return X, rng.normal(size=8), {"intercept": bool(rng.integers(2))}


KINDS = [timestamps, offsets, powers, nearly_perfect, singular, wide]


def case(kind, seed):
    rng = np.random.default_rng(seed)
    X, y, options = kind(rng)
    if seed % 2:
        options |= {"ridge": 10 ** rng.uniform(-9, 2), "scale": SCALES[rng.choice([0, 1, 2, 3, 3])]}
    if seed % 3 == 0:
        options["weights"] = 10 ** rng.uniform(-2, 2, len(y))
    return X, y, options


def rss_of(coef, X, y, weights, intercept=True, degree=1, **_):
    """In rational arithmetic, with the best intercept: a rounded one is no fault of a descent."""
    rational = np.vectorize(Fraction, otypes=[object])
    X, weights = rational(X), rational(weights)
    residuals = np.hstack([X ** (k + 1) for k in range(degree)]) @ rational(coef) - rational(y)
    residuals -= intercept * (weights @ residuals) / weights.sum()
    return float(weights @ residuals**2)


def assert_least_rss(fit, X, y, options):
    weights = options.get("weights", np.ones(len(y)))
    total = weights @ (y - np.average(y, weights=weights)) ** 2
    if "degree" in options:  # rounded coefficients of plain powers are not what predicts
        found = [fit.rss]
    else:
        found = [fit.rss, rss_of(fit.coef, X, y, **options | {"weights": weights})]
    if max(found) > 1e-16 * total:
        assert_allclose(found, exact_fit(X, y, **options).rss, rtol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", KINDS)
def test_converged_runs_have_the_least_rss(kind, solver):
    converged = 0
    for seed in range(24):
        X, y, options = case(kind, seed)
        fit = solve(solver, X, y, **options)
        if fit.status in CONVERGED:
            assert_least_rss(fit, X, y, options)
            converged += 1
        else:
            assert fit.status == Status.NOT_CONVERGED
            assert np.isnan(fit.stderr).all()
    assert converged >= (1 if "plain" in solver else 8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_nearly_equal_timestamps(solver):
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 3e7, 500)
    for longest in (100, 1e7):
        end = start + rng.uniform(0, longest, 500)
        X, y = np.c_[start, end], end + rng.normal(size=500)
        fit = solve(solver, X, y, max_iter=3000)
        if longest > 100 or fit.status != Status.NOT_CONVERGED:
            assert fit.status == Status.OK
            assert_least_rss(fit, X, y, {})
            assert_allclose(fit.coef, [0, 1], atol=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("ridge", [0, 1])
def test_a_large_offset_is_no_dependence(solver, ridge):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    y = X @ rng.normal(size=30) + rng.normal(size=200)
    for offset in (1.7e9, 1.7e11):
        fit = solve(solver, X + offset, y, intercept=False, ridge=ridge, scale=None)
        assert fit.status == Status.NOT_CONVERGED


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("ridge", [0, 1e-6, 1])
@pytest.mark.parametrize("noise", [1, 1e-4, 1e-7, 0])
def test_ordinary_problems_converge_in_few_steps(solver, ridge, noise):
    for seed in range(5):
        X, _ = problem(100, 5, seed)
        rng = np.random.default_rng(seed)
        y = X @ rng.normal(size=5) + 3 + noise * rng.normal(size=100)
        options = {"ridge": ridge, "scale": "standard", "weights": rng.uniform(1, 3, 100)}
        fit = solve(solver, X, y, **options)
        assert fit.status == Status.OK
        assert_least_rss(fit, X, y, options)
        assert fit.n_iter <= (150 if "plain" in solver else 18)


@pytest.mark.parametrize("method", ["plain", "conjugate"])
def test_each_problem_of_a_stack_goes_on_as_far_as_it_needs(method):
    X, _ = problem(60, 3, batch=(12,))
    noise = np.random.default_rng(1).normal(size=(12, 60)) * np.logspace(0, -7, 12)[:, None]
    y = X @ [1, 2, 3] + noise
    fit = flr.gradient_descent(X, y, method=method)
    assert_allclose(fit.rss, flr.fit(X, y).rss, rtol=1e-6)


@pytest.mark.parametrize("method", ["plain", "conjugate"])
@pytest.mark.parametrize("noise", [1, 1e-2])
def test_the_rounding_of_dependent_columns_is_not_followed(method, noise):
    for seed in range(10):
        X, _ = problem(200, 4, seed)
        X = np.c_[X, X[:, 0] / 2.54].astype(np.float32)
        y = X[:, :4] @ [1.0, 2, 3, 4] + noise * np.random.default_rng(seed + 99).normal(size=200)
        fit = quietly(X, y, method=method)
        assert fit.status == Status.RANK_DEFICIENT
        assert_allclose(fit.coef[4], 2.54 * fit.coef[0], rtol=1e-4)
        with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
            direct = flr.fit(X, y)
        assert np.std(fit.predict(X) - direct.predict(X)) < 1e-3 * noise


@pytest.mark.parametrize("solver", ["plain", "sparse plain"])
def test_a_run_ends_once_rounding_hides_the_way(solver):
    a, hidden = np.random.default_rng(0).normal(size=(2, 30))
    fit = solve(solver, np.c_[a, a + 1e-10 * hidden], a + 0.01 * hidden, max_iter=10**6)
    assert fit.status == Status.NOT_CONVERGED
    assert fit.n_iter < 10**4


@pytest.mark.parametrize(
    ("shape", "noise", "ridge"),
    [((400, 10), 0.01, 0), ((5000, 3), 0.001, 0), ((400, 10), 0, 1), ((40, 100), 1, 1)],
)
def test_residuals_agree_with_rss_where_float64_does_not_suffice(kernel, shape, noise, ridge):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + 5
    y = X.sum(axis=1) + noise * rng.normal(size=shape[0])
    fit = flr.gradient_descent(X, y, ridge=ridge)
    assert_allclose((fit.residuals(X, y) ** 2).sum(), fit.rss, rtol=1e-8)


def test_a_batch_of_nearly_perfect_fits_has_errors_in_the_callers_units(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 40, 2)) * 100
    y = X.sum(axis=-1) * 1e3 + 100 * rng.normal(size=(500, 40))
    assert_allclose(flr.gradient_descent(X, y).stderr, flr.fit(X, y).stderr, rtol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9, 1e-10])
def test_a_perfect_fit_is_ok_only_with_the_right_coefficients(solver, gap):
    """Equal shares of two nearly equal columns leave no visible residual, and are still wrong."""
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fit = solve(solver, np.c_[x, x + gap * noise], x)
    if fit.status == Status.OK:
        assert_allclose(fit.coef, [1, 0], atol=1e-4)
    else:
        assert fit.status == Status.NOT_CONVERGED
        assert gap < 1e-3 or "plain" in solver


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_feature_of_rounding_noise_gets_no_coefficient(solver, scale, intercept):
    x, errors = np.random.default_rng(0).normal(size=(2, 150))
    y, options = 2 + 3 * x + errors, {"scale": scale, "intercept": intercept}
    fit = solve(solver, np.c_[np.sin(np.pi * np.arange(150)), x], y, **options)
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.coef, [0, *flr.fit(x, y, intercept=intercept).coef], rtol=1e-7)
