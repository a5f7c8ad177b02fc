"""A long descent as a guest in its process: Ctrl-C, memory and the progress bar."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import fastlinreg as flr
from fastlinreg import _parallel
from fastlinreg._solvers.descent import history

SHAPES = {"one": (20, 3), "stack": (3000, 20, 3), "alone": (200, 60), "wide": (300, 1000)}


def made(shape):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape), rng.normal(size=shape[:-1])


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def interruptible():
    """A job started in the background ignores Ctrl-C, and would run for ever."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_ctrl_c_stops_an_endless_run(shape):
    X, y = made(shape)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        flr.gradient_descent(X, y, max_iter=10**15, tol=0, history=False, threads=2)
    timer.join()
    assert np.isfinite(flr.gradient_descent(X, y, max_iter=3, tol=0, threads=2).params).all()


@pytest.mark.parametrize(("shape", "steps"), [((20, 3), 1_000_000), ((20, 300), 3000)])
def test_memory_does_not_grow_with_the_steps(shape, steps):
    X, y = made(shape)

    def peak(steps):
        options = {"learning_rate": 1e-9, "tol": 0, "history": False}
        return peak_of(lambda: flr.gradient_descent(X, y, max_iter=steps, **options))

    peak(1)
    assert peak(steps) < peak(10) + 8000


def test_memory_does_not_grow_with_the_steps_whose_gradients_are_reused():
    X, y = made((1100, 1000))

    def peak(steps):
        options = {"learning_rate": 0.1, "tol": 0, "history": False, "threads": 1}
        return peak_of(lambda: flr.gradient_descent(X, y, max_iter=steps, **options))

    peak(1)
    assert peak(1500) < peak(100) + 8000


@pytest.mark.parametrize("method", ["plain", "conjugate"])
@pytest.mark.parametrize("asked", [None, True])
@pytest.mark.parametrize("shape", [(20, 3), (20, 300)])
def test_the_history_follows_the_steps_taken(shape, asked, method):
    X, y = made(shape)
    options = {"method": method, "history": asked, "ridge": 1.0}
    usual, fits = flr.gradient_descent(X, y, **options), []
    peak = peak_of(lambda: fits.append(flr.gradient_descent(X, y, max_iter=10**10, **options)))
    assert peak < 2e6
    np.testing.assert_array_equal(fits[0].cost_history, usual.cost_history)
    assert len(usual.cost_history) == usual.n_iter + 1


def test_a_long_history_has_every_step():
    x, y = np.array([-1.0, 1.0]), np.array([-1.0, 1.0])
    rates = np.array([0.1, 0.001])
    fit = flr.gradient_descent(x, y, learning_rate=rates, max_iter=10**10)
    assert fit.n_iter[0] < 1000 < 20_000 < fit.n_iter[1]
    steps = np.arange(fit.n_iter[1] + 1)
    expected = np.where(
        steps <= fit.n_iter[:, None], (1 - rates[:, None]) ** (2 * steps) / 2, np.nan
    )
    np.testing.assert_allclose(fit.cost_history, expected, rtol=1e-3)


@pytest.mark.parametrize("tol", [0, 1e-10])
def test_only_a_default_history_is_given_up(monkeypatch, tol):
    monkeypatch.setattr(history, "_MOST_BY_DEFAULT", 3000)
    X, y = made((20, 3))
    options = {"learning_rate": 0.003, "max_iter": 20_000, "tol": tol}
    default, asked = (flr.gradient_descent(X, y, history=h, **options) for h in (None, True))
    assert default.cost_history is None
    assert len(asked.cost_history) == asked.n_iter + 1
    np.testing.assert_allclose(default.params, asked.params, rtol=1e-8)


@pytest.mark.parametrize("batch", [(), (4,)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_grid_of_costs_is_read_in_blocks(monkeypatch, batch, dtype):
    X, y = made((*batch, 20, 1))
    grid = np.random.default_rng(1).normal(size=(2_000_000, 1, 2)).astype(dtype)
    polls, found = [], []
    monkeypatch.setattr(_parallel, "poll", lambda: polls.append(1))
    peak = peak_of(lambda: found.append(flr.cost(X, y, grid, threads=1)))
    assert peak < found[0].nbytes + 1e7
    assert len(polls) > found[0].size / 1e5  # each is a chance for Ctrl-C
    some = grid[::9973]
    residuals = some[..., :1] + some[..., 1:] * X[..., 0] - y
    np.testing.assert_allclose(found[0][::9973], (residuals**2).mean(axis=-1) / 2, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
def test_wide_data_are_not_copied(dtype, order):
    X, y = made((1000, 4000))
    X = np.array(X * 100, dtype, order=order)
    peak = peak_of(
        lambda: flr.gradient_descent(X, y, learning_rate=0.01, max_iter=2, tol=0, threads=1)
    )
    assert peak < 2 * X.size  # a quarter of a float64 copy


@pytest.mark.parametrize("shape", [SHAPES["stack"], (10, 300)])
def test_the_bar_reaches_its_end(shape, capsys):
    flr.gradient_descent(*made(shape), ridge=1.0, progress=True)
    assert "100%" in capsys.readouterr().err
