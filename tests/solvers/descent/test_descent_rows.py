"""What passes over wide rows save themselves: centring, and whole passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_descent import SCALES, assert_follows_textbook, problem, quietly, textbook

import fastlinreg as flr
from fastlinreg import Status
from fastlinreg._data.source.dense import Columns


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one with each fused pass."""
    made, pull = [], Columns.gradient
    monkeypatch.setattr(Columns, "gradient", lambda *given: made.append(1) or pull(*given))
    return made


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("intercept", [True, False])
def test_long_runs_follow_the_textbook_in_fewer_passes(passes, scale, intercept):
    X, y = problem(1300, 900)
    options = {"scale": scale, "intercept": intercept, "ridge": 3.0}
    assert_follows_textbook(X, y, steps=300, **options)
    assert len(passes) < 250


def test_rates_share_their_passes(passes):
    X, y = problem(1200, 2000)
    rates = [0.001, 0.01, 0.03, 0.1]
    fit = flr.gradient_descent(X, y, learning_rate=rates, max_iter=60, tol=0)
    assert len(passes) < 60
    for at, rate in enumerate(rates):
        params, costs = textbook(X, y, rate, 60)
        assert_allclose(fit.params[at], params, rtol=1e-8, atol=1e-11)
        assert_allclose(fit.cost_history[at], costs, rtol=1e-8)


def test_a_run_that_exhausts_its_directions_converges():
    X, y = problem(1000, 4)
    padded = np.column_stack([X, np.ones((1000, 1100))])
    fit = quietly(padded, y)
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.params[:5], flr.fit(X, y).params, rtol=1e-8)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("change", ["outlier first", "offset", "huge", "tiny"])
def test_the_first_row_need_not_be_typical(kernel, order, change):
    X, y = problem(200, 301)
    X = np.round(X * 1024) / 1024
    if change == "outlier first":
        X[0, 7] = 1e9
    params, costs = textbook(X, y, 0.1, 20)
    unit = {"huge": 2.0**700, "tiny": 2.0**-700}.get(change, 1.0)
    X[:, 7] = X[:, 7] * unit + (2.0**40 if change == "offset" else 0)
    fit = flr.gradient_descent(np.array(X, order=order), y, learning_rate=0.1, max_iter=20, tol=0)
    params[8] /= unit
    assert_allclose(fit.coef, params[1:], rtol=1e-8)
    assert_allclose(fit.cost_history, costs, rtol=1e-8)
