"""The float64 factor of a large problem, and stacks whose problems are factored side by side."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_exact, assert_same_bits, ordinary, quietly
from designs import assert_coef, in_row_space, whole
from exact import exact_fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from threadpoolctl import threadpool_info, threadpool_limits

import fastlinreg as flr
from fastlinreg import _parallel
from fastlinreg._linalg import cholesky, inverse_root, square_times
from fastlinreg._linalg.blas_threads import one_blas_thread
from fastlinreg._plan import forced
from fastlinreg._solvers.lapack import problems


def with_known_root(n):
    """A Gram matrix and its root, both exact in float64, as is every step between them."""
    rng = np.random.default_rng(n)
    later = rng.random(n) < 0.5
    nilpotent = np.tril(rng.integers(-2, 3, (n, n)), -1) * np.outer(later, ~later)
    sizes = 2.0 ** rng.integers(-30, 30, n)
    lower = sizes[:, None] * (np.eye(n) + nilpotent)
    return lower @ lower.T, (np.eye(n) - nilpotent) / sizes


def in_and_out_of_the_pool(gram, diagonal):
    """The pool reaches LAPACK through other wrappers, which release the GIL."""
    pooled = _parallel.run(lambda _: inverse_root(gram, diagonal, 1), range(2), 2)
    return [inverse_root(gram, diagonal, 3), *pooled]


@pytest.mark.parametrize("n", [1, 7, 8, 33, 130, 515, 2051])
def test_the_root_is_exact_where_float64_can_be(n):
    gram, root = with_known_root(n)
    diagonal = gram.diagonal().copy()
    gram[np.triu_indices(n)] = np.nan  # only what lies below is read
    for found in in_and_out_of_the_pool(gram, diagonal):
        assert_array_equal(found, root)
    assert_allclose(square_times(root, np.eye(n)[:, -3:], 2), root.T @ root[:, -3:], rtol=1e-13)


@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize(("n", "at"), [(5, 0), (100, 99), (600, 70), (600, 599)])
def test_a_pivot_that_is_not_positive_gives_no_root(n, at, bad):
    diagonal = np.ones(n)
    diagonal[at] = bad
    assert in_and_out_of_the_pool(np.eye(n), diagonal) == [None] * 3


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


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(name) or function(*a, **k))
    return calls


@pytest.mark.parametrize("shape", [(300, 140), (140, 300), (2000, 300), (30_000, 100)], ids=str)
@pytest.mark.parametrize("ridge", [0, 3.0])
def test_a_large_default_fit_is_factored_by_lapack(shape, ridge, monkeypatch):
    calls = count_calls(monkeypatch, linalg.lapack, "dpotrf")
    X, y = whole(*shape)
    fit = quietly(flr.fit, X, y, ridge=ridge)
    assert calls
    stacked = np.r_[X - X.mean(axis=0), np.sqrt(ridge) * np.eye(shape[1])]
    expected = np.linalg.lstsq(stacked, np.r_[y - y.mean(), np.zeros(shape[1])])[0]
    assert_allclose(fit.coef, expected, atol=1e-9)


@pytest.mark.parametrize("dependence", ["a repeated column", "one-hot columns"])
def test_a_large_singular_fit_reaches_pinv(dependence, monkeypatch):
    calls = count_calls(monkeypatch, linalg, "pinv")
    X, y = whole(1000, 300)
    if dependence == "a repeated column":
        X[:, 7] = X[:, 3]
    else:
        X[:, :4] = np.eye(4)[np.arange(len(X)) % 4]
    fit = quietly(flr.fit, X, y)
    assert calls
    assert fit.rank == 300
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0], atol=1e-9)


def blas_limits():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture
def threaded_blas():
    if not blas_limits():
        pytest.skip("threadpoolctl cannot limit this BLAS")
    with threadpool_limits(2, "blas"):
        yield


def test_a_stack_gives_each_problem_a_thread_and_lapack_one(threaded_blas, monkeypatch):
    X, y = ordinary((6, 700, 300))
    X[2, :, 3] = X[2, :, 0]
    seen, without_gil = [], cholesky._without_gil

    def watched(name, *flags):
        seen.append((name, blas_limits()))
        return without_gil(name, *flags)

    monkeypatch.setattr(cholesky, "_without_gil", watched)
    fit = quietly(flr.fit, X, y, threads=2)
    assert seen.count(("dpotrf", {1})) == len(X)
    assert blas_limits() == {2}
    for threads in (1, 5):
        assert_same_bits(quietly(flr.fit, X, y, threads=threads), fit)


@pytest.mark.parametrize("ridge", [0, 2.0])
def test_hard_problems_are_solved_side_by_side(kernel, ridge, monkeypatch):
    X, y = map(np.stack, zip(*(whole(40, 9, seed=seed) for seed in range(8)), strict=True))
    X[2, :, 3] = X[2, :, 0] - X[2, :, 1]
    X[5, :, 1] = X[5, :, 0] + X[5, :, 1] * 2.0**-32
    X[6, :, 4] = 3
    pooled, fit_targets = [], problems.fit_targets
    monkeypatch.setattr(problems, "_LEAST_POOLED_WORK", 0)
    monkeypatch.setattr(
        problems, "fit_targets", lambda *a: pooled.append(_parallel.in_task()) or fit_targets(*a)
    )
    with forced("lapack"):
        fit = quietly(flr.fit, X, y, ridge=ridge, threads=2)
        assert_same_bits(quietly(flr.fit, X, y, ridge=ridge, threads=5), fit)
    assert pooled == [True] * 8 + [False] * 8
    for i in range(len(X)):
        assert_exact(fit[i], exact_fit(X[i], y[i], ridge=ridge))


def test_the_limit_on_blas_lasts_until_the_last_thread_leaves(threaded_blas):
    has_entered, first_has_left = threading.Event(), threading.Event()

    def stay_longer():
        with one_blas_thread():
            has_entered.set()
            assert first_has_left.wait(60)
            return blas_limits()

    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread():
            second = pool.submit(stay_longer)
            assert has_entered.wait(60)
        first_has_left.set()
        assert second.result() == {1}
        assert blas_limits() == {2}


def test_large_fits_from_several_threads_keep_their_bits(threaded_blas):
    X, y = ordinary((8, 500, 280))
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(flr.fit, X, y))
    assert blas_limits() == {2}
    for fit, own_X, own_y in zip(fits, X, y, strict=True):
        assert_same_bits(fit, flr.fit(own_X, own_y, threads=1))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_inherit_the_limit(threaded_blas):
    with one_blas_thread():
        if (child := os.fork()) == 0:
            os._exit(int(blas_limits() != {2}))
    assert os.waitpid(child, 0)[1] == 0
