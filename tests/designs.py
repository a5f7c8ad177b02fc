"""Large problems of small integers, whose exact answers are cheap or known by construction."""

import tracemalloc

import numpy as np
from checks import quietly

import fastlinreg as flr


def whole(rows, width, *, seed=0):
    """X with non-zero means, and a noisy y."""
    rng = np.random.default_rng([seed, rows, width])
    X = (rng.integers(-9, 10, (rows, width)) + rng.integers(-5, 6, width)).astype(float)
    return X, 7 + X @ rng.integers(-3, 4, width) + rng.integers(-20, 21, rows)


def mirrored(X, *, noise=1.0, seed=0):
    """Each row twice, with opposite residuals: (X, y, the exact parameters, the exact RSS)."""
    rng = np.random.default_rng(seed)
    params = rng.integers(-3, 4, X.shape[1] + 1).astype(float)
    errors = noise * rng.integers(1, 9, X.shape[0])
    twice = np.tile(np.arange(X.shape[0]), 2)
    y = (params[0] + X @ params[1:])[twice] + np.r_[errors, -errors]
    return X[twice], y, params, 2 * errors @ errors


def in_row_space(X, *, seed=0):
    """(y, parameters) with coefficients among the centred rows, which makes them the smallest."""
    mix = np.random.default_rng(seed).integers(-2, 3, X.shape[0]).astype(float)
    mix[0] -= mix.sum()
    coef = X.T @ mix
    return 5 + X @ coef, np.r_[5, coef]


def assert_coef(fit, params, tolerance=1e-10):
    """For columns of like size."""
    assert np.abs(fit.coef - params[1:]).max() <= tolerance * np.abs(params[1:]).max()


def fit_and_peak(X, y, **options):
    """The fit, and the most bytes that it held at once."""
    quietly(flr.fit, X[:3], y[:3])  # modules load on first use
    tracemalloc.start()
    try:
        return quietly(flr.fit, X, y, threads=2, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
