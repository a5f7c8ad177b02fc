"""Many targets on one design: the basis in float64, and the covariance that they share."""

import numpy as np
import pytest
from checks import assert_exact, conditioned
from exact import exact_fit
from numpy.testing import assert_allclose

import fastlinreg as flr
from fastlinreg._plan import forced
from fastlinreg._solvers.lanes import targets


@pytest.mark.parametrize(
    ("cond", "noise", "precisions"),
    [
        (2, 1, ["float64"]),
        (20, 0.1, ["float64"]),
        (20, 1e-3, ["float64", "double_double"]),  # the residuals need a better basis
        (1e3, 1, ["float64", "double_double"]),
    ],
)
def test_float64_is_tried_first_and_keeps_the_promise(kernel, monkeypatch, cond, noise, precisions):
    X, y = conditioned(240, 9, cond, noise=0)
    Y = y[:, None] + noise * y.std() * np.random.default_rng(0).normal(size=(240, 20))
    tried, orthonormalise = [], targets._orthonormalise
    monkeypatch.setattr(
        targets, "_orthonormalise", lambda *a: tried.append(a[-1]) or orthonormalise(*a)
    )
    with forced("many targets"):
        fit = flr.fit(X + 100, Y)
    assert tried == precisions
    assert_exact(fit[19], exact_fit(X + 100, Y[:, 19]))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("route", ["many targets", "lapack"])
def test_targets_share_the_covariance_without_a_second_fit(routes_taken, route, weighted):
    rng = np.random.default_rng(1)
    X = rng.normal(50, 1, (300, 20)) * 10.0 ** rng.integers(-4, 4, 20)
    Y, weights = rng.normal(size=(300, 24)), 1e6 * rng.random(300) if weighted else None
    with forced(route):
        fit = flr.fit(X, Y, weights=weights)
    assert routes_taken == [route]
    alone = flr.fit(X, Y[:, 5], weights=weights)
    assert_allclose(fit[5].cov, alone.cov, rtol=1e-7)
    assert_allclose(fit[5].predict_interval(X[:3]), alone.predict_interval(X[:3]), rtol=1e-8)
