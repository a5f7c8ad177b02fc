"""The peers of the workloads with a lasso, bounds or a list of ridges. See peers.py."""

from functools import cache, partial

import numpy as np

from .peers import Run


def ridge_cv(X, y, ridge):
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(ridge, alpha_per_target=y.ndim > 1)
    return Run("RidgeCV", lambda: model.fit(X, y).coef_)


def lasso_cv(X, y, lasso):
    from sklearn.linear_model import LassoCV

    model = LassoCV(tol=1e-7, max_iter=100_000)
    return Run("LassoCV", lambda: model.fit(X, y).coef_, tolerance=1e-4)


def sklearn_lassos(X, y, lasso, intercept=True, sample=300):
    from sklearn.linear_model import Lasso

    model = Lasso(lasso, fit_intercept=intercept, tol=1e-10, max_iter=100_000)
    pairs = zip(X, y, strict=True) if X.ndim > 2 else ((X, target) for target in y.T)
    pairs = [next(pairs) for _ in range(sample)]
    return Run(
        "scikit-learn loop", lambda: [model.fit(*p).coef_.copy() for p in pairs], sample=sample
    )


def scipy_nnls(X, y, sample=5_000, **_):
    from scipy.optimize import nnls

    targets = y[:, :sample].T.copy()
    return Run("SciPy nnls loop", lambda: [nnls(X, one)[0] for one in targets], sample=sample)


def spams_homotopy(X, y, lasso=0.0, bounds=None, **_):
    import spams

    given = {"D": np.asfortranarray(X), "lambda1": lasso * len(X), "pos": bounds is not None}
    call = partial(spams.lasso, np.asfortranarray(y), **given)
    return Run("SPAMS", call, lambda coef: coef.toarray().T)


@cache
def compiled_coordinate_descent():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def loop(X, y, lasso):
        count, m, n = X.shape
        out = np.zeros((count, n))
        for p in numba.prange(count):
            gram, descent, sums = np.zeros((n, n)), np.zeros(n), np.zeros(n)
            for row in range(m):
                for i in range(n):
                    sums[i] += X[p, row, i]
                    descent[i] += X[p, row, i] * y[p, row]
                    for j in range(n):
                        gram[i, j] += X[p, row, i] * X[p, row, j]
            y_mean, coef = y[p].mean(), out[p]
            for i in range(n):
                descent[i] -= sums[i] * y_mean
                for j in range(n):
                    gram[i, j] -= sums[i] * sums[j] / m
            moved = 1.0
            while moved > 1e-8:
                moved = 0.0
                for i in range(n):
                    pull = descent[i] + gram[i, i] * coef[i]
                    step = np.sign(pull) * max(abs(pull) - lasso * m, 0) / gram[i, i] - coef[i]
                    coef[i] += step
                    moved = max(moved, abs(step))
                    for j in range(n):
                        descent[j] -= step * gram[i, j]
        return out

    loop(np.eye(2)[None], np.ones((1, 2)), 1.0)
    return loop


def numba_coordinate_descent(X, y, lasso):
    return Run("numba coordinate descent", partial(compiled_coordinate_descent(), X, y, lasso))


PEERS = {
    "ridge-list": ([ridge_cv], []),
    "ridge-targets": ([ridge_cv], []),
    "lasso-stack": ([numba_coordinate_descent], [sklearn_lassos]),
    "lasso-targets": ([spams_homotopy], [sklearn_lassos]),
    "non-negative": ([spams_homotopy], [scipy_nnls]),
    "lasso-cv": ([lasso_cv], []),
}
