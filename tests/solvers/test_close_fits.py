"""The residuals of nearly perfect fits, and what counts as a perfect one."""

import numpy as np
import pytest
from checks import quietly
from exact import exact_fit
from layouts import on_every_path
from numpy.testing import assert_allclose

import fastlinreg as flr
from fastlinreg import FitWarning


def durations(rows, seed=0, length=1e7):
    """Start and end times in nanoseconds over a year, and their difference plus unit noise."""
    rng = np.random.default_rng(seed)
    start = 1_700_000_000 * 10**9 + np.sort(rng.integers(0, 365 * 86_400 * 10**9, rows))
    end = start + rng.integers(length, 4 * length, rows)
    return np.c_[start, end], (end - start) + rng.normal(size=rows)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("solver", ["normal", "lapack"])
@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0, 1]], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_sigma_on_correlated_and_repeated_columns(solver, columns, seed):
    X, y = durations(200, seed)
    fit = quietly(flr.fit, X[:, columns], y, solver=solver)
    assert_allclose(fit.sigma, exact_fit(X, y).sigma, rtol=1e-6)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 0]], ids=str)
@pytest.mark.parametrize(("rows", "window"), [(200, 50), (200, None), (900, 600), (6000, None)])
def test_sigma_of_windows(rows, window, columns):
    X, y = durations(rows)
    fit = quietly(flr.fit_rolling, X[:, columns], y, window)
    for stop in (rows - 33, rows):
        own = slice(stop - (window or stop), stop)
        assert_allclose(fit.sigma[stop - 1], flr.fit(X[own], y[own]).sigma, rtol=1e-6)
    assert_allclose(fit.sigma[-1], exact_fit(X[own], y[own]).sigma, rtol=1e-6)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("solver", ["normal", "lapack"])
class TestAccumulator:
    def fit(self, X, y, solver):
        return flr.Accumulator().update(X, y).fit(solver=solver)

    def test_an_unresolved_residual_is_nan_with_a_reason(self, solver):
        X, y = durations(200)
        with pytest.warns(FitWarning, match="sigma.* NaN"):
            fit = self.fit(X, y, solver)
        assert np.isnan([fit.sigma, fit.rss, *fit.stderr]).all()
        assert_allclose(fit.coef, exact_fit(X, y).coef, rtol=1e-8)

    def test_so_is_unit_noise_in_huge_integers(self, solver):
        X, y = durations(200)
        with pytest.warns(FitWarning, match="sigma.* NaN"):
            assert np.isnan(self.fit(X[:, 0], X[:, 0] + y.astype(int) % 5, solver).sigma)

    @pytest.mark.parametrize("noise", [1e-6, 1e-9, 1e-11])
    def test_a_resolved_one_has_six_digits(self, solver, noise):
        x, errors = np.random.default_rng(0).normal(size=(2, 200))
        y = 1 + 2 * x + noise * errors
        assert_allclose(self.fit(x, y, solver).sigma, exact_fit(x, y).sigma, rtol=1e-6)

    def test_a_perfect_fit_has_none(self, solver):
        assert self.fit(np.arange(50), 1 + 2 * np.arange(50), solver).sigma < 1e-12


@on_every_path("stderr")
def test_a_noisy_float32_target_far_from_zero_is_no_perfect_fit(layout):
    x, errors = np.random.default_rng(0).normal(size=(2, 600))
    y = (101325 + 0.045 * x + 0.021 * errors).astype("f4")
    fit, exact = layout.fit(x, y), layout.exact(x, y)
    t = fit.tvalue[-1] if isinstance(fit, flr.Fit) else fit.params[-1] / fit.stderr[-1]
    assert_allclose(t, exact.params[-1] / exact.stderr[-1], rtol=1e-5)


@on_every_path("stderr", "intercept's stderr")
@pytest.mark.parametrize(
    ("value", "is_determined"), [(2.5, False), (-1, False), (1, True), (0, True)]
)
def test_a_constant_feature_leaves_the_intercept_open(layout, value, is_determined):
    x, errors = np.random.default_rng(0).normal(size=(2, 30))
    fit = layout.fit(np.c_[np.full(30, value), x], x + errors)
    assert np.isnan(fit.stderr).tolist() == [not is_determined, True, False]
