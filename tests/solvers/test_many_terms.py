"""Problems of many terms on the two routes that share them."""

import numpy as np
import pytest
from checks import (
    assert_fits_rows,
    assert_same_bits,
    conditioned,
    ordinary,
    quietly,
    spoil,
    with_gaps,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastlinreg as flr
from fastlinreg import _plan

ROUTE = "lapack"


def _spoil(X, y, weights, how):
    match how:
        case "an outlier":
            X[len(X) // 8] += 1e5
        case "a far row of little weight":
            X[: len(X) // 6], weights[: len(X) // 6] = 1e7, 1e-20
        case "a fill value":
            X[::2], weights[::2] = -1e9, 0
        case "constant":
            X[:, 0] = 0.1
        case "nearly perfect":
            y[:] = X.sum(axis=1) + 1e-4 * y
        case "gaps":
            y[:] = with_gaps(y, 0.1)
        case _:
            spoil(X, y, how)


SPOILT = ["", "", "timestamps", "an outlier", "a far row of little weight", "a fill value"]
SPOILT += ["dependent", "constant", "perfect", "nearly perfect", "infinite", "gaps", "huge"]


@given(
    rows=st.sampled_from([13, 40, 131, 300]),
    width=st.integers(1, 11),
    how=st.sampled_from(SPOILT),
    ridge=st.sampled_from([0, 0.5]),
    weighted=st.booleans(),
    order=st.sampled_from("CF"),
    seed=st.integers(0, 99),
)
def test_fits_are_exact(kernel, rows, width, how, ridge, weighted, order, seed):
    X, y = ordinary((rows, width), seed=seed)
    weights = np.linspace(0.5, 3, rows) if weighted else np.ones(rows)
    _spoil(X, y, weights, how)
    given = weights if (weights != 1).any() else None
    with _plan.forced(ROUTE):
        fit = quietly(
            flr.fit, np.asarray(X, order=order), y, weights=given, ridge=ridge, missing="drop"
        )
    assert_fits_rows(fit, X, y, weights, ridge=ridge)


@pytest.mark.parametrize("cond", [3, 30, 90, 300, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_the_guard_holds_at_its_edge(kernel, cond, seed):
    X, y = conditioned(200, 9, cond, seed=seed, noise=1e-3)
    with _plan.forced(ROUTE):
        assert_fits_rows(flr.fit(X, y), X, y)


def _assert_as_lapack(fit, X, y, **options):
    other = flr.fit(X, y, solver="lapack", **options)
    assert_allclose(fit.params, other.params, rtol=0, atol=1e-10)
    for name in ("stderr", "rss", "r2", "cond", "df_resid", "n_obs", "rank"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-9, err_msg=name)
    return other


@pytest.mark.parametrize("width", [65, 70, 71, 120])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_one_small_problem_takes_the_lanes(kernel, routes_taken, width, dtype):
    X, y = ordinary((333, width))
    X = (4 * X).astype(dtype)
    fit = flr.fit(X, y)
    assert routes_taken == ["lanes"]
    other = _assert_as_lapack(fit, X, y)
    assert_allclose(fit.cov, other.cov, rtol=0, atol=1e-10 * other.cov.max())
    assert_allclose(fit.predict_interval(X[:3]), other.predict_interval(X[:3]), rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"ridge": 2.0}, {"weights": np.arange(400) % 3}])
def test_a_stack_takes_the_lanes(kernel, routes_taken, options):
    X, y = ordinary((9, 400, 90), (3,))
    fit = flr.fit(X, y, **options)
    assert routes_taken == ["lanes"]
    assert_same_bits(fit, flr.fit(X, y, threads=1, **options))
    _assert_as_lapack(fit, X, y, **options)


def test_shuffled_groups_and_those_that_are_handed_on(kernel):
    X, y = ordinary((3000, 70))
    keys = np.random.default_rng(0).integers(9, size=len(y))
    keys[keys == 8] = np.where(np.arange((keys == 8).sum()) < 20, 8, 7)
    X[keys == 1, 3] = X[keys == 1, 4]
    fit = quietly(flr.fit_groups, X, y, keys)
    assert list(np.flatnonzero(~fit.ok)) == [1, 8]
    for key in range(9):
        alone = quietly(flr.fit, X[keys == key], y[keys == key], solver="lapack")
        assert_allclose(fit[key].params, alone.params, rtol=0, atol=1e-8)
