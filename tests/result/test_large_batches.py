"""The kernels that follow a fit, against SciPy, exact arithmetic and the general evaluator."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from checks import ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import stdtr

import fastlinreg as flr
from fastlinreg import _kernels
from fastlinreg._cov import inference
from fastlinreg._result import one_target

VIEWS = {
    "contiguous": lambda X: X,
    "fortran": np.asfortranarray,
    "reversed": lambda X: np.flip(np.flip(X).copy()),
    "float32": lambda X: X.astype(np.float32),
}


def statistics(count):
    rng = np.random.default_rng(0)
    t = np.column_stack([rng.uniform(-45, 45, count), np.exp(rng.uniform(-40, 25, count))])
    t[:6, 0] = [0, np.nan, np.inf, -np.inf, 1e300, 2**24 - 1]
    return t


@pytest.mark.parametrize("df", [0.3, 1, 2, 2.5, 12, 100, 1400, 10**5, 10**9])
def test_many_p_values_keep_ten_digits(kernel, df):
    t = statistics(50_000)
    found = inference.two_sided_p(t.__getitem__, 2, np.full((len(t), 1), df))
    # With one degree of freedom, SciPy keeps only 8 digits near t = 1e-8.
    tail = np.arctan2(1, np.abs(t)) / np.pi if df == 1 else stdtr(df, -np.abs(t))
    assert_allclose(found, 2 * tail, rtol=1e-11, atol=1e-290)
    assert found[0, 0] == 1
    assert np.nanmax(found) <= 1


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("choices", [[-1, 0, 3, 40, np.nan], np.arange(500)])
def test_p_values_follow_their_own_degrees_of_freedom(kernel, columns, choices):
    t = statistics(70_000)
    df = np.random.default_rng(1).choice(choices, (len(t), columns))
    found = inference.two_sided_p(t.__getitem__, 2, df, 1)
    assert_allclose(found, 2 * stdtr(np.where(df > 0, df, np.nan), -np.abs(t)), rtol=1e-11)
    assert_array_equal(found, inference.two_sided_p(t.__getitem__, 2, df, 3))


def all_steps(fit, X, y, **keys):
    weights = np.random.default_rng(2).uniform(0.5, 2, y.shape)
    return [
        fit.predict(X, **keys),
        fit.residuals(X, y, **keys),
        *fit.predict_interval(X, weights=weights, **keys),
        *fit.predict_interval(X, kind="mean", **keys),
    ]


def assert_like_the_general_evaluator(monkeypatch, fit, X, y, **keys):
    found = all_steps(fit, X, y, **keys)
    with monkeypatch.context() as patch:
        patch.setattr(one_target, "_TASK_VALUES", 50)
        patch.setattr(one_target, "_COPIED_VALUES", 50)
        assert_array_equal(all_steps(fit, X, y, **keys), found)
        patch.setattr(one_target, "serves", lambda *_, **__: False)
        assert_allclose(found, all_steps(fit, X, y, **keys), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("width", [1, 3, 12, 13, 16])
def test_predictions_of_one_target_in_every_layout(kernel, monkeypatch, view, intercept, width):
    X, y = ordinary((2, 3, 21, width))
    y[1, 1] = np.nan  # a problem without a solution
    options = {"intercept": intercept, "full_cov": True, "missing": "drop"}
    rows, flat, keys = X.reshape(-1, width), y.ravel(), np.arange(y.size) // 21
    stack = quietly(flr.fit, X, y, **options)
    cases = [
        (stack, X, y, {}),
        (stack, X[0, 0], y, {}),
        (stack[0, 0], X, y, {}),
        (quietly(flr.fit_rolling, rows, flat, 18, **options), rows, flat, {}),
        (
            quietly(flr.fit_groups, rows, flat, keys, **options),
            *(rows, flat, {"groups": np.arange(y.size) % 7, "unknown": "nan"}),
        ),
    ]
    for fit, at, observed, more in cases:
        assert_like_the_general_evaluator(monkeypatch, fit, VIEWS[view](at), observed, **more)


@pytest.mark.parametrize("width", [2, 63, 64, 150])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_predictions_and_residuals_of_a_single_fit(kernel, monkeypatch, width, offset):
    X, y = ordinary((200, width))
    X += offset
    fit = flr.fit(X, y)
    assert_like_the_general_evaluator(monkeypatch, fit, X, y)
    assert_allclose(fit.residuals(X, y > 0), (y > 0) - fit.predict(X), atol=1e-12)
    for rows, observed in [(X, y[:-1]), (X, y[:, None]), (np.stack([X, X]), y)]:
        with pytest.raises(ValueError, match="y must have shape"):
            fit.residuals(rows, observed)


def test_the_residual_of_one_row_takes_any_scalar():
    fit = flr.fit("y ~ x", data=pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [1.0, 3, 2, 5]}))
    for y in (3, np.float64(3), np.array(3.0), np.array([3.0])):
        assert_allclose(fit.residuals({"x": 2.0}, y), [0.8])


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_intervals_in_extreme_units(kernel, unit):
    X, y = ordinary((3, 11, 2))
    expected = np.multiply(flr.fit(X, y, full_cov=True).predict_interval(X), unit)
    assert_allclose(flr.fit(X, y * unit, full_cov=True).predict_interval(X), expected, rtol=1e-9)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(3, 5, 1), (3, 16, 3), (2, 19, 12), (2, 9, 21), (1, 19, 43)])
def test_costs_survive_cancellation(kernel, view, intercept, shape):
    rng = np.random.default_rng(3)
    X = VIEWS[view](1e4 + rng.normal(size=shape))
    params = rng.normal(size=(shape[0], shape[2] + intercept))
    A = np.concatenate([np.ones((*shape[:2], int(intercept))), X], axis=2)
    y = (A @ params[..., None])[..., 0] + 1e-4 * rng.normal(size=shape[:2])
    exact = np.vectorize(Fraction)
    residuals = (exact(A) * exact(params)[:, None]).sum(axis=2) - exact(y)
    expected = ((residuals**2).sum(axis=1) / (2 * shape[1])).astype(float)
    assert_allclose(flr.cost(X, y, params, intercept=intercept), expected, rtol=1e-12)


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("y_unit", "unit"), [(0, 1), (0, 1e-100), (1e-200, 1), (1e-100, 1e100)])
def test_costs_at_parameters_that_dwarf_y(width, intercept, y_unit, unit):
    X, y = ordinary((40, width))
    y, params = y * y_unit, np.linspace(1, 2, width + intercept) * unit
    expected = np.square(X @ params[intercept:] + params[0] * intercept - y).mean() / 2
    found = [
        flr.cost(X, y, params, intercept=intercept),
        flr.cost(X, y, params, intercept=intercept, weights=np.ones(40)),
        flr.cost(sparse.csr_array(X), y, params, intercept=intercept),
        *flr.cost(X, y, [params, params], intercept=intercept),
    ]
    assert_allclose(found, expected, rtol=1e-12)


def test_costs_of_a_stack_with_a_gap(kernel):
    X, y = ordinary((4, 9, 2))
    params = flr.fit(X, y).params
    y[2, 0] = np.nan
    with pytest.raises(ValueError, match="missing"):
        flr.cost(X, y, params)
    found = flr.cost(X, y, params, missing="drop")
    assert_allclose(found[2], flr.cost(X[2, 1:], y[2, 1:], params[2]), rtol=1e-13)


def test_kernels_refuse_arrays_that_do_not_match(kernel):
    kernels, x, y = _kernels.build_of("results"), np.ones((2, 3, 4)), np.ones((2, 3))
    solved, params = np.ones(2, np.uint8), np.ones((2, 5))
    for call in [
        lambda: kernels.squared_residuals(x, y[:1], params, np.empty(2)),
        lambda: kernels.squared_residuals(x, y, params[:1], np.empty(2)),
        lambda: kernels.predict(x, None, None, params, solved, None, None, y[:1], None),
        lambda: kernels.predict(x, None, None, np.ones((2, 3)), solved, None, None, y, None),
        lambda: kernels.sum_logs(y, None, np.array([0]), np.array([4]), np.empty((2, 1))),
        lambda: kernels.sum_logs(y, np.int32([3]), np.array([0]), np.array([1]), np.empty((2, 1))),
        lambda: kernels.piecewise(np.ones((1, 1, 7)), np.zeros(3, np.int64), y[0], y[1]),
    ]:
        with pytest.raises(ValueError, match="do not match"):
            call()


def test_a_frame_owns_its_columns():
    fit = flr.fit(*ordinary((5, 9, 2)))
    for long in (False, True):
        frame = fit.to_frame(long=long, library="pandas")
        for name in frame.select_dtypes("number"):
            for own in (fit.params, fit.stderr, fit.n_obs, fit.r2):
                assert not np.shares_memory(frame[name].to_numpy(), own)


@pytest.mark.parametrize("shape", [(40_000, 3), (2, 20_000, 20), (900, 700)])
def test_costs_of_long_and_wide_problems(kernel, shape):
    X, y = ordinary(shape)
    params = np.linspace(-1, 1, shape[-1] + 1)
    expected = np.square(X @ params[1:] + params[0] - y).mean(axis=-1) / 2
    for rows in (X, np.asfortranarray(X)):
        assert_allclose(flr.cost(rows, y, params), expected, rtol=1e-13)


@pytest.mark.parametrize("rows", [7, 16, 37])
@pytest.mark.parametrize("odd", [1.0, 0.0, 1e-300, 1e19])
def test_the_likelihood_of_many_weighted_problems(kernel, rows, odd):
    X, y = ordinary((900, rows, 1))
    weights = np.random.default_rng(0).lognormal(size=y.shape)
    weights[5, -1] *= odd
    fit = quietly(flr.fit, X, y, weights=weights)
    logs = np.log(np.where(weights > 0, weights, 1)).sum(axis=1)
    expected = (logs - fit.n_obs * (np.log(2 * np.pi * fit.rss / fit.n_obs) + 1)) / 2
    assert_allclose(fit.loglik, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_likelihood_of_groups_that_cross_the_threads_shares(kernel, shuffled):
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(6), [9, 131_064, 5, 300_000, 17, 3000])
    keys = rng.permutation(keys) if shuffled else keys
    weights = rng.lognormal(size=len(keys))
    weights[::1000] *= rng.choice([0, 1e-30, 1e19], len(weights[::1000]))
    fit = quietly(flr.fit_groups, *ordinary((len(keys), 1)), keys, weights=weights)
    logs = np.bincount(keys, np.log(np.where(weights > 0, weights, 1)))
    expected = (logs - fit.n_obs * (np.log(2 * np.pi * fit.rss / fit.n_obs) + 1)) / 2
    assert_allclose(fit.loglik, expected, rtol=1e-11)
