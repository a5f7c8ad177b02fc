"""A student's loop in scaled units must give every number of ``gradient_descent``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import fastlinreg as flr

HOUSES = np.array([[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36.0]])
PRICES = np.array([460, 232, 315, 178.0])


def by_hand(X, y, rate, steps, scale="standard", *, intercept=True, init=None):
    """Return the offset, the scale, and theta and J at the start and after each step."""
    offset = X.mean(axis=0) * (intercept and scale in ("standard", "range"))
    size = {"standard": X.std(0), "range": np.ptp(X, 0), "max": abs(X).max(0), None: X[0] ** 0}
    Z = (X - offset) / size[scale]
    Z = np.column_stack([np.ones(len(y)), Z]) if intercept else Z
    thetas = [np.zeros(Z.shape[1])]
    if init is not None:
        thetas = [np.r_[init[0] + init[1:] @ offset, init[1:] * size[scale]]]
    for _ in range(steps):
        thetas.append(thetas[-1] - rate / len(y) * Z.T @ (Z @ thetas[-1] - y))
    costs = [np.mean((Z @ theta - y) ** 2) / 2 for theta in thetas]
    return offset, size[scale], np.array(thetas), costs


def assert_as_by_hand(fit, *arguments, **options):
    offset, scale, thetas, costs = by_hand(*arguments, **options)
    close = {"rtol": 1e-9, "atol": 1e-12 * abs(thetas).max()}
    assert_allclose(fit.feature_offset, offset, rtol=1e-13)
    assert_allclose(fit.feature_scale, scale, rtol=1e-13)
    assert_allclose(fit.params_history[: len(thetas)], thetas, **close)
    assert np.isnan(fit.params_history[len(thetas) :]).all()
    assert_array_equal(fit.scaled_params, fit.params_history[len(thetas) - 1])
    assert_allclose(fit.cost_history[: len(costs)], costs, rtol=1e-9)
    assert_allclose(fit.coef, thetas[-1][-len(scale) :] / scale, rtol=1e-9)


@pytest.mark.parametrize("given", [np.asarray, csr_array])
@pytest.mark.parametrize("start", [{}, {"intercept": False}, {"init": np.arange(5.0) / 9}])
@pytest.mark.parametrize("scale", ["standard", "range", "max", None])
def test_four_houses(kernel, scale, start, given):
    rate = 1e-7 if scale is None else 0.003
    options = {"learning_rate": rate, "scale": scale, "max_iter": 40, "tol": 0} | start
    fit = flr.gradient_descent(given(HOUSES), PRICES, history="params", **options)
    assert fit.params_history.shape == (41, len(fit.params))
    assert_as_by_hand(fit, HOUSES, PRICES, rate, 40, scale, **start)
    plain = flr.gradient_descent(given(HOUSES), PRICES, **options)
    assert plain.params_history is None
    assert_array_equal(plain.scaled_params, fit.scaled_params)


def test_each_run_of_a_sweep_has_its_own_path(tmp_path):
    rng = np.random.default_rng(0)
    X, y, rates = rng.normal(5, 2, (3, 30, 2)), rng.normal(3, 1, (3, 30)), [0.015, 0.5, 3]
    with pytest.warns(flr.FitWarning):
        sweep = flr.gradient_descent(X, y, learning_rate=rates, history="params")
    sweep.save(tmp_path / "fit")
    sweep = flr.load(tmp_path / "fit")
    assert sweep.params_history.shape == (3, 3, sweep.n_iter.max() + 1, 3)
    for at, problem in np.ndindex(2, 3):
        run = sweep[at, problem]
        assert_as_by_hand(run, X[problem], y[problem], rates[at], run.n_iter)
    steps = sweep.n_iter[2, 0]  # a run that diverged has no result, but shows how it left
    assert np.isnan(sweep.scaled_params[2]).all()
    assert_allclose(sweep.params_history[2, 0, : steps + 1], by_hand(X[0], y[0], 3, steps)[2])


@pytest.mark.parametrize("options", [{}, {"tol": 0, "max_iter": 30}])
def test_the_path_of_conjugate_steps_has_their_costs(options):
    x, y = np.random.default_rng(1).uniform(1, 5, (2, 40))
    fit = flr.gradient_descent(x, y, degree=3, method="conjugate", history="params", **options)
    Z = (x[:, None] ** [1, 2, 3] - fit.feature_offset) / fit.feature_scale
    assert_allclose(flr.cost(Z, y, fit.params_history), fit.cost_history, rtol=1e-9)


def test_other_fits_have_no_scaled_units():
    assert flr.fit(HOUSES[:, 0], PRICES, solver="descent").scaled_params is None
    with pytest.raises(TypeError, match="'params'"):
        flr.gradient_descent(HOUSES, PRICES, history="theta")


@pytest.mark.parametrize(
    ("steps", "log", "expected"),
    [(100, None, "linear"), (3000, None, "log"), (100, True, "log"), (3000, False, "linear")],
)
def test_the_cost_curve_is_linear_unless_it_spans_too_much(steps, log, expected):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    fit = flr.gradient_descent(HOUSES, PRICES, learning_rate=0.01, max_iter=steps, tol=0)
    assert fit.plot_cost(log=log, ax=ax).get_yscale() == expected
    assert expected == "log" or ax.get_xscale() == "linear"
