"""The families of arrays and cubes. Where NumPy is the peer, it computes standard errors too."""

from functools import partial

import numpy as np

import fastlinreg as flr

from . import peers
from .data import uniform
from .draws import (
    MOST_VALUES,
    Draw,
    columns,
    describe,
    keys,
    ours,
    params_and_errors,
    pick,
    size,
    target,
)
from .peers import Run, with_ones


def numpy_least_squares(X, y, weights=None, intercept=True):
    """The normal equation of one problem or a stack, with classical errors."""
    A = with_ones(X) if intercept else X
    m, k = A.shape[-2:]

    def call():
        root = None if weights is None else np.sqrt(weights)[..., None]
        B, b = (A, y[..., None]) if root is None else (A * root, y[..., None] * root)
        inverse = np.linalg.inv(B.mT @ B)
        params = inverse @ (B.mT @ b)
        residuals = b - B @ params
        variance = (residuals.mT @ residuals)[..., 0] / (m - k)
        return params[..., 0], np.sqrt(variance * inverse.diagonal(0, -2, -1))

    return Run("NumPy", call, np.stack)


def least_squares(rng, *shape):
    X = columns(rng, *shape)
    y = target(rng, X)
    options = pick(rng, {}, {}, {"weights": 0.5 + rng.random(y.shape)}, {"intercept": False})
    order = pick(rng, "C", "F") if X.ndim == 2 else "C"
    X = np.asarray(X, order=order)
    call = ours(partial(flr.fit, X, y, **options), params_and_errors)
    words = describe(shape, "Fortran order" * (order == "F"), **options)
    return Draw(words, call, [numpy_least_squares(X, y, **options)])


def one_problem(rng):
    n = size(rng, 1, 500)
    return least_squares(rng, size(rng, max(3 * n, 1_000), MOST_VALUES // (n + 1)), n)


def stacks(rng):
    n = size(rng, 1, 100)
    m = size(rng, 2 * n + 6, 2_000)
    return least_squares(rng, size(rng, 10, MOST_VALUES // (m * (n + 1))), m, n)


def numpy_sandwich(X, y, cov_type, clusters=None, lags=0):
    """The normal equation, with HC1, HC3, clustered or Newey-West errors."""
    import pandas as pd
    from scipy import sparse

    A = with_ones(X)
    m, k = A.shape

    def call():
        bread = np.linalg.inv(A.T @ A)
        params = bread @ (A.T @ y)
        residuals, factor = y - A @ params, m / (m - k)
        if cov_type == "hc3":
            residuals, factor = residuals / (1 - np.einsum("ij,ij->i", A @ bread, A)), 1
        if clusters is None:
            scores = A * residuals[:, None]
        else:
            codes = pd.factorize(clusters)[0]
            scores = sparse.csc_array((residuals, codes, np.arange(m + 1))) @ A
            factor = (m - 1) / (m - k) * len(scores) / (len(scores) - 1)
        meat = scores.T @ scores
        for lag in range(1, lags + 1):
            lagged = scores[lag:].T @ scores[:-lag]
            meat += (1 - lag / (lags + 1)) * (lagged + lagged.T)
        return params, np.sqrt(factor * np.diag(bread @ meat @ bread))

    return Run("NumPy", call, np.stack)


def robust_errors(rng):
    n = size(rng, 1, 100)
    m = size(rng, max(10 * n, 1_000), MOST_VALUES // 2 // (n + 1))
    X = columns(rng, m, n)
    y, count = target(rng, X), size(rng, 20, m // 5)
    options = {"cov_type": pick(rng, "hc1", "hc3", "cluster", "cluster", "hac", "hac")}
    if options["cov_type"] == "cluster":
        options["clusters"] = 1_000 + 7 * keys(rng, m, count)
    if options["cov_type"] == "hac":
        options["lags"] = size(rng, 1, 20)
    call = ours(partial(flr.fit, X, y, **options), params_and_errors)
    words = describe(X.shape, f"{count:,} keys" * ("clusters" in options), **options)
    return Draw(words, call, [numpy_sandwich(X, y, **options)])


def numpy_targets(X, Y):
    """One inverse for all targets. Their sums of squares follow without any residuals."""
    A = with_ones(X)

    def call():
        inverse, moments = np.linalg.inv(A.T @ A), A.T @ Y
        params = inverse @ moments
        rss = np.einsum("it,it->t", Y, Y) - np.einsum("jt,jt->t", params, moments)
        return params.T, np.sqrt(np.outer(rss / (len(A) - len(inverse)), inverse.diagonal()))

    return Run("NumPy", call, np.stack)


def numpy_targets_with_gaps(X, Y):
    """Each target's own normal equation, from one product with the mask of its rows."""
    A = with_ones(X)
    m, k = A.shape

    def call():
        present = ~np.isnan(Y)
        filled, products = np.where(present, Y, 0), (A[:, :, None] * A[:, None]).reshape(m, -1)
        inverses = np.linalg.inv((present.T.astype(float) @ products).reshape(-1, k, k))
        moments = filled.T @ A
        params = (inverses @ moments[..., None])[..., 0]
        rss = np.einsum("it,it->t", filled, filled) - np.einsum("tj,tj->t", params, moments)
        variance = rss / (present.sum(axis=0) - k)
        return params, np.sqrt(variance[:, None] * inverses.diagonal(0, 1, 2))

    return Run("NumPy", call, np.stack)


def many_targets(rng):
    n, gaps = size(rng, 1, 100), pick(rng, 0, 0, 0.05)
    m = size(rng, 3 * n + 20, 5_000)
    count = size(rng, 10, MOST_VALUES // (max(m, n * n) if gaps else m))
    X = columns(rng, m, n)
    Y = uniform(rng, (m, count))
    Y += np.outer(target(rng, X), rng.standard_normal(count))
    options = {"missing": "drop"} if gaps else {}
    if gaps:
        Y[rng.random(Y.shape) < gaps] = np.nan
    call = ours(partial(flr.fit, X, Y, **options), params_and_errors)
    peer = numpy_targets_with_gaps if gaps else numpy_targets
    return Draw(describe(X.shape, f"{count:,} targets", **options), call, [peer(X, Y)])


def numpy_rolling(X, y, window):
    """Differences of running sums of centred columns. It returns slopes and their errors."""
    m, k = len(X), X.shape[1] + 1

    def call():
        B = np.column_stack([np.ones(m), X - X.mean(axis=0), y - y.mean()])
        totals = np.cumsum(B[:, :, None] * B[:, None, :], axis=0)
        sums = totals[window - 1 :].copy()
        sums[1:] -= totals[:-window]
        inverses, moments = np.linalg.inv(sums[:, :k, :k]), sums[:, :k, k]
        params = np.einsum("wij,wj->wi", inverses, moments)
        variance = (sums[:, k, k] - np.einsum("wj,wj->w", params, moments)) / (window - k)
        return params, np.sqrt(variance[:, None] * inverses.diagonal(0, 1, 2))

    return Run("NumPy", call, lambda answer: answer[0][:, 1:])


def rolling(rng):
    n = size(rng, 1, 10)
    m = size(rng, 5_000, 2_000_000 // (n * (n + 1) // 2))
    window = size(rng, 3 * n + 10, 2_000)
    X = columns(rng, m, n)
    y = target(rng, X)

    def slopes_of(run):
        return Run(run.name, run.call, lambda answer: run.read(answer)[window - 1 :, -n:])

    call = ours(partial(flr.fit_rolling, X, y, window=window), lambda fit: fit.coef[window - 1 :])
    if n == 1:
        others = [slopes_of(peers.polars_beta(X, y, window))]
    else:
        others = [slopes_of(peers.polars_rolling(X, y, window)), numpy_rolling(X, y, window)]
    return Draw(describe(X.shape, window=window), call, others)


def cubes(rng):
    import xarray as xr

    import fastlinreg.xarray as flx

    m, degree, gaps = size(rng, 30, 1_000), size(rng, 1, 3), pick(rng, 0, 0, 0.02, 0.2)
    # With gaps polyfit takes each series by itself, at about 30 us.
    side = int(size(rng, 400, min(MOST_VALUES // m, 20_000 if gaps else 200_000)) ** 0.5)
    years, dtype = np.arange(m) / 12, pick(rng, "float32", "float64")
    values = 280 + uniform(rng, (m, side, side))
    values += years[:, None, None] * rng.normal(0, 0.05, (side, side))
    if gaps:
        values[rng.random(values.shape) < gaps] = np.nan
    cube = xr.DataArray(values.astype(dtype), {"time": years}, ("time", "lat", "lon"))
    call = ours(
        partial(flx.fit, "time", cube, "time", degree=degree),
        lambda fit: fit.params.transpose("term", ...).values,
    )
    polyfit = Run(
        "polyfit",
        partial(cube.polyfit, "time", degree),
        lambda fit: fit.polyfit_coefficients.values[::-1],
    )
    words = describe(cube.shape, dtype, f"{gaps:.0%} missing", degree=degree)
    return Draw(words, call, [polyfit])


def descent(rng):
    n, steps = size(rng, 1, 50), size(rng, 50, 2_000)
    m = size(rng, max(100, 3 * n), 200_000_000 // (steps * (n + 4)))
    X = columns(rng, m, n)
    y = target(rng, X)
    # The eigenvalues of standardised features are at most n, so this rate is stable.
    options = {"learning_rate": round(rng.uniform(0.1, 1) / n, 4), "max_iter": steps, "tol": 0}
    call = ours(partial(flr.gradient_descent, X, y, **options), lambda fit: fit.params)
    return Draw(describe(X.shape, **options), call, [peers.textbook_descent(X, y, **options)])
