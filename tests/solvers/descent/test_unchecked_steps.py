"""Without a history, small problems take steps that nothing measures. No result may show it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_descent import SCALES, problem, quietly, textbook

import fastlinreg as flr
from fastlinreg import Status


@pytest.mark.parametrize("n", range(1, 14))
@pytest.mark.parametrize("scale", ["standard", None])
def test_the_iterates_are_the_textbook_ones(kernel, n, scale):
    X, y = problem(40, n, batch=(11,))
    fit = flr.gradient_descent(X, y, learning_rate=2e-3, scale=scale, max_iter=1100, tol=0)
    assert_array_equal(fit.n_iter, 1100)
    for i in (0, 10):
        assert_allclose(fit.params[i], textbook(X[i], y[i], 2e-3, 1100, scale)[0], rtol=1e-9)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rate", [1e-13, 1e-2])
def test_with_every_option(kernel, scale, intercept, rate):
    X, y = problem(30, 4)
    X[:, 2] = 1.5
    weights = np.random.default_rng(1).uniform(0.5, 2, 30)
    options = {"scale": scale, "intercept": intercept, "ridge": 0.5, "weights": weights}
    fit = flr.gradient_descent(
        X, y, learning_rate=rate, max_iter=200, tol=0, history=False, **options
    )
    expected = textbook(X, y, rate, 200, **options)[0]
    assert_allclose(fit.params, expected, rtol=1e-8, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("stop", [{"tol": 1e-7}, {"tol": 0}, {"tol": 0, "cost_tol": 1e-7}])
def test_runs_stop_at_the_same_step_as_with_a_history(kernel, scale, stop):
    X, y = problem(25, 3, batch=(21,))
    # Just past the largest stable rate, the cost falls for long before it rises.
    edge = 2 * quietly(X[0], y[0], scale=scale, max_iter=0).learning_rate
    rates = [edge * share for share in (0.003, 0.03, 0.5, 0.995, 1.003, 1.02, 30)]
    options = {"scale": scale, "learning_rate": rates, "max_iter": 3000, **stop}
    fit, measured = (quietly(X, y, history=history, **options) for history in (False, True))
    assert Status.OK in fit.status
    assert Status.DIVERGED in fit.status
    assert_array_equal(fit.status, measured.status)
    assert_array_equal(fit.n_iter, measured.n_iter)
    assert_allclose(fit.params, measured.params, rtol=1e-9, atol=1e-11)
