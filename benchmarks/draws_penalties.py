"""The families of penalised estimators, beside scikit-learn's with their inexact defaults."""

import numpy as np

from .data import uniform
from .draws import Draw, columns, describe, log_uniform, ours, pick, size, target
from .peers import Run


def estimators(name, X, y, read, tolerance=1e-6, **options):
    """Our estimator of this name, and a list with scikit-learn's."""
    from sklearn import linear_model

    import fastlinreg.sklearn

    def fitting(module):
        return lambda: getattr(module, name)(**options).fit(X, y)

    peer = Run("scikit-learn", fitting(linear_model), read, tolerance=tolerance)
    return ours(fitting(fastlinreg.sklearn), read), [peer]


def objective(X, y, lasso, ridge):
    """The elastic net's objective, as a function of a fitted estimator."""

    def read(model):
        coef, residuals = model.coef_, y - X @ model.coef_ - model.intercept_
        return np.mean(residuals**2) / 2 + lasso * np.abs(coef).sum() + ridge * coef @ coef / 2

    return read


def elastic_net(rng, X, y, least_share, *details):
    """A lasso or an elastic net, at a share of the penalty that zeroes every coefficient."""
    l1_ratio, share = pick(rng, 1.0, 1.0, 0.9, 0.5, 0.2), log_uniform(rng, least_share, 0.5)
    lasso = share * np.abs(X.T @ (y - y.mean())).max() / len(y)
    alpha = lasso / l1_ratio
    read = objective(X, y, lasso, ridge=alpha - lasso)
    runs = estimators("ElasticNet", X, y, read, alpha=alpha, l1_ratio=l1_ratio)
    words = describe(X.shape, *details, f"{share:.2g} of the largest alpha", l1_ratio=l1_ratio)
    return Draw(words, *runs, minimises=True)


def dense_problem(rng, m, n):
    """X, y and words for them. Half of the designs are standardised, as is usual for a lasso."""
    X, used = columns(rng, m, n), log_uniform(rng, 0.01, 0.5)
    units = pick(rng, "standardised", "own units")
    if units == "standardised":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, target(rng, X, used), f"{units}, {used:.0%} in use"


def lasso(rng):
    n = size(rng, 10, 5_000)
    X, y, words = dense_problem(rng, size(rng, 100, min(4_000_000 // n, 100_000)), n)
    return elastic_net(rng, X, y, 0.003, words)


def cross_validated(rng):
    n = size(rng, 10, 1_500)
    X, y, words = dense_problem(rng, size(rng, 100, min(300_000 // n, 20_000)), n)
    l1_ratio = pick(rng, 1.0, 1.0, 0.5)

    def least_error(model):
        return model.mse_path_.mean(axis=-1).min()

    runs = estimators("ElasticNetCV", X, y, least_error, tolerance=0.05, l1_ratio=l1_ratio)
    return Draw(describe(X.shape, words, l1_ratio=l1_ratio), *runs)


def sparse(rng):
    """Rows like those of a text: a few columns are common, and most are rare."""
    from scipy.sparse import csr_array

    m, n, stored = size(rng, 2_000, 100_000), size(rng, 200, 30_000), size(rng, 5, 50)
    places = (n ** rng.random(m * stored)).astype(np.int32) - 1  # Zipf's law
    starts = np.arange(m + 1, dtype=np.int32) * stored
    X = csr_array((rng.uniform(0.2, 1, m * stored), places, starts), (m, n))
    X.sum_duplicates()
    coef = rng.standard_normal(n) * (rng.random(n) < log_uniform(rng, 0.02, 1))
    y, words = 2 + X @ coef + uniform(rng, m), f"{stored} in a row"
    if pick(rng, "ridge", "lasso") == "lasso":
        return elastic_net(rng, X, y, 0.001, words)
    alpha = log_uniform(rng, 0.01, 100)
    runs = estimators("Ridge", X, y, objective(X, y, 0, alpha / m), alpha=alpha)
    return Draw(describe(X.shape, words, f"ridge {alpha:.2g}"), *runs, minimises=True)
