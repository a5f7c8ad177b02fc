"""The family of Huber fits: many targets on one design, beside a parallel numba loop.

The loop is iteratively reweighted least squares, as a careful user would write it. It takes each
series as a contiguous row, corrects one shared Gram matrix for the downweighted rows alone, and
stops at a looser tolerance than ours. It gives no standard errors. Standardising the design,
transposing y and compiling are not timed.
"""

from functools import cache

import numpy as np

import fastlinreg as flr

from . import draws
from .peers import Run, with_ones

TUNING, NORMAL_QUARTILE = 1.345, 0.6744897501960817
TOLERANCE, MAX_STEPS = 1e-8, 500  # the largest change of a standardised coefficient, in scales
MOST_WORK = 12_000_000  # rows x targets x parameters, which keeps the loop under a second


@cache
def compiled_loop():
    import numba

    @numba.njit(fastmath=True)
    def cholesky_solve(gram, right):
        k = len(right)
        for i in range(k):
            for j in range(i + 1):
                value = gram[i, j]
                for p in range(j):
                    value -= gram[i, p] * gram[j, p]
                gram[i, j] = value / gram[j, j] if j < i else np.sqrt(value)
            for j in range(i):
                right[i] -= gram[i, j] * right[j]
            right[i] /= gram[i, i]
        for i in range(k - 1, -1, -1):
            right[i] /= gram[i, i]
            for j in range(i):
                right[j] -= gram[i, j] * right[i]

    @numba.njit(parallel=True, fastmath=True)
    def loop(A, series):
        (m, k), columns = A.shape, np.ascontiguousarray(A.T)
        whole_gram = columns @ A
        params = series @ A @ np.linalg.inv(whole_gram)
        for target in numba.prange(len(series)):
            coef, residuals, sizes = params[target], np.empty(m), np.empty(m)
            gram, step = np.empty((k, k)), np.empty(k)
            for _ in range(MAX_STEPS):
                for i in range(m):
                    residuals[i] = series[target, i]
                for j in range(k):
                    for i in range(m):
                        residuals[i] -= columns[j, i] * coef[j]
                for i in range(m):
                    sizes[i] = abs(residuals[i])
                scale = np.median(sizes) / NORMAL_QUARTILE
                for a in range(k):
                    for b in range(a + 1):
                        gram[a, b] = whole_gram[a, b]
                for i in range(m):
                    if sizes[i] > TUNING * scale:
                        weight = TUNING * scale / sizes[i]
                        residuals[i] *= weight
                        for a in range(k):
                            lost = (1 - weight) * A[i, a]
                            for b in range(a + 1):
                                gram[a, b] -= lost * A[i, b]
                for j in range(k):
                    total = 0.0
                    for i in range(m):
                        total += columns[j, i] * residuals[i]
                    step[j] = total
                cholesky_solve(gram, step)
                change = 0.0
                for j in range(k):
                    coef[j] += step[j]
                    change = max(change, abs(step[j]))
                if change <= TOLERANCE * scale:
                    break
        return params

    return loop


def numba_huber(X, y):
    """The loop as a peer, read as `typical` standardised slopes."""
    A, series = with_ones((X - X.mean(axis=0)) / X.std(axis=0)), np.ascontiguousarray(y.T)
    loop = compiled_loop()
    loop(A, series[:1])
    return Run("numba loop", lambda: loop(A, series), lambda params: typical(params[:, 1:]))


def typical(slopes):
    """The mean and quartiles of each slope over the targets, of which the loop may miss a few."""
    return np.vstack([slopes.mean(axis=0), np.quantile(slopes, [0.25, 0.5, 0.75], axis=0)])


def draw(rng):
    """Series with up to a fifth of their values thrown off to one side, as clouds do."""
    n = draws.size(rng, 1, 30)
    m = draws.size(rng, 10 * (n + 1), 5_000)
    most = MOST_WORK // (m * (n + 1))
    n_targets = draws.size(rng, min(200, most // 4), most)
    X, share = draws.columns(rng, m, n), rng.uniform(0.02, 0.2)
    y = 5 + X @ (rng.standard_normal((n, n_targets)) / X.std(axis=0)[:, None])
    y += rng.standard_normal(y.shape)
    y += (rng.random(y.shape) < share) * rng.exponential(10, y.shape)
    return draws.Draw(
        draws.describe((m, n), f"{n_targets:,} targets", f"{share:.0%} outliers"),
        draws.ours(lambda: flr.fit(X, y, loss="huber"), lambda fit: typical(fit.coef * X.std(0))),
        [numba_huber(X, y)],
    )
