"""A long descent as a guest in its process: Ctrl-C, memory and the progress bar."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import fastlinreg as flr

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


def test_memory_does_not_grow_with_the_steps_whose_gradients_are_recalled():
    X, y = made((1100, 1000))

    def peak(steps):
        options = {"learning_rate": 0.1, "tol": 0, "history": False, "threads": 1}
        return peak_of(lambda: flr.gradient_descent(X, y, max_iter=steps, **options))

    peak(1)
    assert peak(1500) < peak(100) + 8000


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
