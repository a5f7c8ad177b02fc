"""The float64 factor of a large problem, and stacks whose problems are factored side by side."""

import numpy as np
import pytest
from checks import assert_exact, assert_same_bits, quietly
from designs import assert_coef, in_row_space, whole
from exact import exact_fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import fastlinreg as flr
from fastlinreg import _parallel
from fastlinreg._linalg import inverse_root, square_times
from fastlinreg._plan import forced
from fastlinreg._solvers.lapack import one_design


def with_known_root(n):
    """A Gram matrix and its root, both exact in float64, as is every step between them."""
    rng = np.random.default_rng(n)
    later = rng.random(n) < 0.5
    nilpotent = np.tril(rng.integers(-2, 3, (n, n)), -1) * np.outer(later, ~later)
    sizes = 2.0 ** rng.integers(-30, 30, n)
    lower = sizes[:, None] * (np.eye(n) + nilpotent)
    return lower @ lower.T, (np.eye(n) - nilpotent) / sizes


@pytest.mark.parametrize("n", [1, 7, 8, 33, 130, 515, 2051])
def test_the_root_is_exact_where_float64_can_be(kernel, n):
    gram, root = with_known_root(n)
    diagonal = gram.diagonal().copy()
    gram[np.triu_indices(n)] = np.nan  # only what lies below is read
    for threads in (1, 3):
        assert_array_equal(inverse_root(gram, diagonal, threads), root)
    assert_allclose(square_times(root, np.eye(n)[:, -3:], 2), root.T @ root[:, -3:], rtol=1e-13)


@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize(("n", "at"), [(5, 0), (100, 99), (600, 70), (600, 599)])
def test_a_pivot_that_is_not_positive_gives_no_root(kernel, n, at, bad):
    diagonal = np.ones(n)
    diagonal[at] = bad
    assert inverse_root(np.eye(n), diagonal, 2) is None


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(131, 4300), (530, 1100)], ids=str)
def test_wide_problems_with_hundreds_of_rows(kernel, shape, order):
    X = np.asarray(whole(*shape)[0] + 2.0**20, order=order)
    y, params = in_row_space(X - 2.0**20)
    weights = 1.0 + np.arange(len(X)) % 3
    with forced("lapack"):
        fit = quietly(flr.fit, X, y, weights=weights, threads=1)
        assert_same_bits(quietly(flr.fit, X, y, weights=weights, threads=3), fit)
    assert_coef(fit, params)
    assert fit.rank == len(X)


@pytest.mark.parametrize("solver", ["normal", "lapack"])
@pytest.mark.parametrize("shape", [(300, 140), (140, 300)], ids=str)
def test_only_the_second_opinion_is_factored_by_lapack(shape, solver, monkeypatch):
    calls, dpotrf = [], linalg.lapack.dpotrf
    monkeypatch.setattr(linalg.lapack, "dpotrf", lambda *a, **k: calls.append(1) or dpotrf(*a, **k))
    X, y = whole(*shape)
    with forced("lapack"):
        fit = flr.fit(X, y, ridge=3.0, solver=solver)
    assert bool(calls) == (solver == "lapack")
    X = X - X.mean(axis=0)
    assert_allclose(fit.coef, np.linalg.solve(X.T @ X + 3 * np.eye(shape[1]), X.T @ y), atol=1e-9)


@pytest.mark.parametrize("ridge", [0, 2.0])
def test_a_stack_leaves_the_pool_for_what_needs_lapack(kernel, ridge, monkeypatch):
    problems = [whole(40, 9, seed=seed) for seed in range(8)]
    X, y = (np.stack(parts) for parts in zip(*problems, strict=True))
    X[2, :, 3] = X[2, :, 0] - X[2, :, 1]
    X[5, :, 1] = X[5, :, 0] + X[5, :, 1] * 2.0**-32
    X[6, :, 4] = 3
    pooled, fit_tall, dpstrf = [], one_design.fit_tall, linalg.lapack.dpstrf

    def watched(*arguments):
        pooled.append(_parallel._current.call is not None)
        fit_tall(*arguments)

    def outside_the_pool(*arguments, **options):
        assert _parallel._current.call is None
        return dpstrf(*arguments, **options)

    monkeypatch.setattr(one_design, "fit_tall", watched)
    monkeypatch.setattr(linalg.lapack, "dpstrf", outside_the_pool)
    with forced("lapack"):
        fit = quietly(flr.fit, X, y, ridge=ridge, threads=2)
        assert_same_bits(quietly(flr.fit, X, y, ridge=ridge, threads=5), fit)
    assert any(pooled)
    for i in range(len(X)):
        assert_exact(fit[i], exact_fit(X[i], y[i], ridge=ridge))
