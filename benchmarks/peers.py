"""The same answers from other libraries, each at its best.

The comparison is tilted their way: they return coefficients only, or standard errors where those
are the workload. Whatever a function here does before it returns its `Run` (a column of ones, a
frame, scaling, compiling) is not timed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module

import numpy as np

from . import panels


@dataclass(frozen=True)
class Run:
    name: str
    call: Callable[[], object]
    read: Callable[[object], np.ndarray] = np.asarray  # from its answer to the workload's
    sample: int | None = None  # if it fits only this many of the leading problems
    tolerance: float = 1e-6  # of its answer, beside the largest figure


def with_ones(X):
    return np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)


def normal_equation(A, y):
    return np.linalg.solve(A.mT @ A, A.mT @ y[..., None])[..., 0]


def numpy_solve(X, y):
    return Run("NumPy solve", partial(normal_equation, with_ones(X), y))


def numpy_pinv(X, y):
    # With centred columns, pinv leaves the intercept free, as we do.
    means = X.mean(axis=-2)
    A = with_ones(X - means[..., None, :])

    def read(params):
        params = params[..., 0]
        params[..., 0] -= (params[..., 1:] * means).sum(axis=-1)
        return params

    return Run("NumPy pinv", lambda: np.linalg.pinv(A, rcond=1e-12) @ y[..., None], read)


def fereg_absorbed(**arguments):
    return Run("fereg", panels.feols("fereg", **arguments), lambda fit: np.asarray(fit.coef()))


def numpy_lstsq(X, y, intercept=True):
    A = with_ones(X) if intercept else X
    return Run("NumPy lstsq", lambda: np.linalg.lstsq(A, y)[0])


def numpy_dual(X, y, intercept):
    """The smallest solution of a wide problem, from the rows' side."""
    return Run("NumPy solve", lambda: (X.mT @ np.linalg.solve(X @ X.mT, y[..., None]))[..., 0])


def scipy_stdtr(X, y):
    """Only the last step: from t statistics, which are not timed, to p-values."""
    from scipy.special import stdtr

    A = with_ones(X)
    params, df = normal_equation(A, y), A.shape[-2] - A.shape[-1]
    variance = np.square(y - (A @ params[..., None])[..., 0]).sum(axis=-1, keepdims=True) / df
    t = -np.abs(params) / np.sqrt(variance * np.linalg.inv(A.mT @ A).diagonal(0, -2, -1))
    return Run("SciPy stdtr alone", lambda: 2 * stdtr(df, t))


def sklearn_sparse_ridge(X, y, ridge):
    from sklearn.linear_model import Ridge

    return Run("scikit-learn", lambda: Ridge(ridge, tol=1e-10).fit(X, y).coef_)


def duckdb_slopes(X, y, groups):
    import duckdb

    source = {"x": X[:, 0], "y": y, "key": groups}
    connection = duckdb.connect()
    connection.register("source", source)
    connection.execute("create table rows as select * from source")
    query = "select regr_slope(y, x) as slope from rows group by key order by key"
    return Run("DuckDB", lambda: connection.execute(query).fetchnumpy()["slope"][:, None])


def polars_beta(X, y, window):
    import polars as pl

    frame = pl.DataFrame({"x": X[:, 0], "y": y})
    beta = pl.rolling_cov("x", "y", window_size=window) / pl.col("x").rolling_var(window)
    return Run("Polars", lambda: frame.select(beta), lambda answer: answer.to_numpy())


def scipy_lstsq(X, y, sample=2_000):
    from scipy.linalg import lstsq

    A, b = with_ones(X[:sample]), y[:sample, :, None]
    return Run("SciPy lstsq", lambda: lstsq(A, b)[0], lambda params: params[..., 0], sample)


@cache
def compiled_loop():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def loop(A, y):
        params = np.empty((A.shape[0], A.shape[2]))
        for i in numba.prange(A.shape[0]):
            params[i] = np.linalg.solve(A[i].T @ A[i], A[i].T @ y[i])
        return params

    loop(np.eye(2)[None], np.ones((1, 2)))
    return loop


def numba_loop(X, y):
    from threadpoolctl import ThreadpoolController

    A, loop, pools = with_ones(X), compiled_loop(), ThreadpoolController()

    def call():
        with pools.limit(limits=1, user_api="blas"):  # the loop already fills every core
            return loop(A, y)

    return Run("numba", call)


def params_of(model):
    return np.concatenate([np.asarray(model.intercept_)[..., None], model.coef_], axis=-1)


def intelex(X, y):
    from sklearnex.linear_model import LinearRegression

    return Run("intelex", lambda: LinearRegression().fit(X, y), params_of)


def sklearn_fit(X, y, **_):
    from sklearn.linear_model import LinearRegression

    return Run("scikit-learn", lambda: LinearRegression().fit(X, y), params_of)


def sklearn_loop(problems, sample):
    from sklearn.linear_model import LinearRegression

    def call():
        return [params_of(LinearRegression().fit(*problem)) for problem in problems()]

    return Run("scikit-learn loop", call, sample=sample)


def sklearn_stack(X, y, sample=500):
    return sklearn_loop(lambda: zip(X[:sample], y[:sample], strict=True), sample)


def pinv_product(X, y, **_):
    A = with_ones(X)
    return Run("NumPy pinv", lambda: np.linalg.pinv(A) @ y, np.transpose)


def masked_products(X, y, **_):
    A = with_ones(X)
    m, k = A.shape

    def call():
        present = ~np.isnan(y)
        products = (A[:, :, None] * A[:, None, :]).reshape(m, k * k)
        grams = (present.T.astype(float) @ products).reshape(-1, k, k)
        moments = np.where(present, y, 0).T @ A
        return np.linalg.solve(grams, moments[..., None])[..., 0]

    return Run("NumPy masked solve", call)


def sklearn_masked(X, y, sample=500, **_):
    def problems():
        for target in y.T[:sample]:
            present = ~np.isnan(target)
            yield X[present], target[present]

    return sklearn_loop(problems, sample)


def bincounts(X, y, groups):
    import pandas as pd

    columns = [*np.ascontiguousarray(X.T), y]
    k = len(columns)

    def call():
        codes, keys = pd.factorize(groups)
        sums = np.empty((len(keys), k + 1, k + 1))
        sums[:, 0, 0] = np.bincount(codes)
        for i, column in enumerate(columns, 1):
            sums[:, 0, i] = sums[:, i, 0] = np.bincount(codes, column)
            for j, other in enumerate(columns[: min(i, k - 1)], 1):
                sums[:, j, i] = sums[:, i, j] = np.bincount(codes, column * other)
        return keys, np.linalg.solve(sums[:, :k, :k], sums[:, :k, k:])[..., 0]

    return Run("NumPy bincount", call, lambda answer: answer[1][answer[0].argsort()])


def columns_of(X, y):
    features = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    return list(features), features | {"y": y}


def bias_first(coefficients):
    width = coefficients.list.len().max()
    return np.roll(coefficients.list.to_array(width).to_numpy(), 1, axis=1)


def polars_groups(X, y, groups):
    import polars as pl
    import polars_ds as pds

    names, columns = columns_of(X, y)
    frame = pl.DataFrame(columns | {"key": groups})
    if frame["key"].is_sorted():
        frame = frame.set_sorted("key")
    fit = pds.lin_reg(*names, target="y", add_bias=True, solver="cholesky", null_policy="ignore")
    return Run(
        "polars-ds",
        lambda: frame.group_by("key").agg(params=fit),
        lambda answer: bias_first(answer.sort("key")["params"]),
    )


def pandas_groups(X, y, groups, sample=300):
    import pandas as pd

    names, columns = columns_of(X, y)
    frame = pd.DataFrame(columns | {"key": groups})
    frame = frame[frame["key"] <= np.unique(groups)[sample - 1]]
    return sklearn_loop(lambda: ((g[names], g["y"]) for _, g in frame.groupby("key")), sample)


def polars_rolling(X, y, window):
    import polars as pl
    import polars_ds as pds

    names, columns = columns_of(X, y)
    frame = pl.DataFrame(columns)
    fit = pds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True)

    def read(answer):
        full = bias_first(answer.to_series().struct.field("coeffs")[window - 1 :])
        return np.concatenate([np.full((window - 1, full.shape[1]), np.nan), full])

    return Run("polars-ds", lambda: frame.select(fit), read)


def statsmodels_rolling(X, y, window, sample=20_000):
    from statsmodels.regression.rolling import RollingOLS

    A, b = with_ones(X[:sample]), y[:sample]
    return Run(
        "RollingOLS", lambda: RollingOLS(b, A, window).fit(params_only=True).params, sample=sample
    )


def lagged_products(X, y, lags, block=128, **_):
    """Newey-West variances as one product for each lag, on blocks of targets that stay in cache."""
    A = with_ones(X)
    m, k = A.shape

    def call():
        P = np.linalg.pinv(A)
        weights = [1, *(2 * (1 - lag / (lags + 1)) for lag in range(1, lags + 1))]
        pairs = [weight * P[:, lag:] * P[:, : m - lag] for lag, weight in enumerate(weights)]
        variances = np.zeros((k, y.shape[1]))
        for start in range(0, y.shape[1], block):
            targets = slice(start, start + block)
            residuals = y[:, targets].copy()
            residuals -= A @ (P @ residuals)
            for lag, pair in enumerate(pairs):
                variances[:, targets] += pair @ (residuals[lag:] * residuals[: m - lag])
        return np.sqrt(variances * (m / (m - k)))

    return Run("NumPy lagged products", call, np.transpose)


def statsmodels_newey_west(X, y, lags, sample=500, **_):
    from statsmodels.regression.linear_model import OLS

    A, options = with_ones(X), {"maxlags": lags, "use_correction": True}

    def call():
        return [OLS(b, A).fit(cov_type="HAC", cov_kwds=options).bse for b in y.T[:sample]]

    return Run("statsmodels loop", call, sample=sample)


def bincount_scores(X, y, clusters, **_):
    import pandas as pd

    A = np.asfortranarray(with_ones(X))
    m, k = A.shape

    def call():
        codes, keys = pd.factorize(clusters)
        bread = np.linalg.inv(A.T @ A)
        residuals = y - A @ (bread @ (A.T @ y))
        scores = np.array([np.bincount(codes, column * residuals) for column in A.T])
        factor = (m - 1) / (m - k) * len(keys) / (len(keys) - 1)
        return np.sqrt(factor * np.diag(bread @ (scores @ scores.T) @ bread))

    return Run("NumPy bincount", call)


def numpy_sandwich(X, y, clusters=None, **_):
    """HC1 or clustered errors by matrix products, which suit many features."""
    from scipy import sparse

    A = with_ones(X)
    m, k = A.shape

    def call():
        bread = np.linalg.inv(A.T @ A)
        residuals = y - A @ (bread @ (A.T @ y))
        if clusters is None:
            scores = A * residuals[:, None]
        else:
            codes = np.unique(clusters, return_inverse=True)[1]
            scores = sparse.csr_array((residuals, (codes, np.arange(m)))) @ A
        factor = (m - 1) / (m - k) * len(scores) / (len(scores) - 1)
        return np.sqrt(factor * np.diag(bread @ (scores.T @ scores) @ bread))

    return Run("NumPy sandwich", call)


def feols_clustered(library, X, y, clusters, **_):
    """fereg and pyfixest take the same call."""
    import pandas as pd

    feols = import_module(library).feols
    names, columns = columns_of(X, y)
    frame, formula = pd.DataFrame(columns | {"key": clusters}), f"y ~ {' + '.join(names)}"
    sparing = {"copy_data": False, "store_data": False, "lean": True}
    return Run(library, lambda: feols(formula, frame, vcov={"CRV1": "key"}, **sparing).se())


def statsmodels_clustered(X, y, clusters, **_):
    from statsmodels.regression.linear_model import OLS

    A, options = with_ones(X), {"groups": clusters}
    return Run("statsmodels", lambda: OLS(y, A).fit(cov_type="cluster", cov_kwds=options).bse)


def standardised(X):
    """The scaled design with its ones, and the way from its parameters to the user's units."""
    means, spreads = X.mean(axis=-2, keepdims=True), X.std(axis=-2, keepdims=True)

    def read(theta):
        coef = theta[..., 1:] / spreads[..., 0, :]
        shift = (coef * means[..., 0, :]).sum(axis=-1, keepdims=True)
        return np.concatenate([theta[..., :1] - shift, coef], axis=-1)

    return with_ones((X - means) / spreads), read


def textbook_descent(X, y, learning_rate, max_iter, **_):
    Z, read = standardised(X)

    def call():
        theta = np.zeros(Z.shape[1])
        for _ in range(max_iter):
            theta -= learning_rate / len(Z) * (Z.T @ (Z @ theta - y))
        return theta

    return Run("NumPy loop", call, read)


def gram_descent(X, y, learning_rate, max_iter, **_):
    Z, read = standardised(X)

    def call():
        step = learning_rate / Z.shape[1]
        grams, moments = step * (Z.mT @ Z), step * (Z.mT @ y[..., None])
        theta = np.zeros_like(moments)
        for _ in range(max_iter):
            theta -= grams @ theta - moments
        return theta[..., 0]

    return Run("NumPy matmul loop", call, read)


def gram_descent_across(X, y, learning_rate, max_iter, **_):
    """The same with the problems on the last axis, along which einsum vectorises."""
    Z, read = standardised(X)

    def call():
        step = learning_rate / Z.shape[1]
        grams = np.ascontiguousarray((step * (Z.mT @ Z)).T)
        moments = np.ascontiguousarray(step * (Z.mT @ y[..., None])[..., 0].T)
        theta = np.zeros_like(moments)
        for _ in range(max_iter):
            theta -= np.einsum("ijb,jb->ib", grams, theta) - moments
        return theta.T

    return Run("NumPy einsum loop", call, read)


# For each workload: the fastest ways found, then what most people run.
PEERS = {
    "stack-tiny": ([numpy_solve, numba_loop], [sklearn_stack, scipy_lstsq]),
    "stack-small": ([numpy_solve, numba_loop], [sklearn_stack, scipy_lstsq]),
    "stack-medium": ([numpy_solve, numba_loop], [sklearn_stack, partial(scipy_lstsq, sample=500)]),
    "stack-singular": ([numpy_pinv], [sklearn_stack]),
    "tall": ([numpy_solve, intelex], [sklearn_fit]),
    "tall-200": ([numpy_solve, intelex], [sklearn_fit]),
    "one-small": ([sklearn_fit], [numpy_lstsq]),
    "one-tiny": ([numpy_lstsq], []),
    "one-100": ([numpy_lstsq], []),
    "one-small-wide": ([numpy_lstsq], []),
    "stack-wide": ([numpy_dual], []),
    "wide": ([numpy_dual], []),
    "stack-350": ([numpy_solve], []),
    "p-values": ([scipy_stdtr], []),
    "sparse-ridge": ([sklearn_sparse_ridge], []),
    "slope-by-key": ([duckdb_slopes], []),
    "rolling-beta": ([polars_beta], []),
    "targets": ([pinv_product], [sklearn_fit]),
    "targets-missing": ([masked_products], [sklearn_masked]),
    "groups-shuffled": ([bincounts, polars_groups], [pandas_groups]),
    "groups-sorted": ([bincounts, polars_groups], [pandas_groups]),
    "rolling": ([polars_rolling], [statsmodels_rolling]),
    "newey-west": ([lagged_products], [statsmodels_newey_west]),
    "clustered": (
        [bincount_scores, partial(feols_clustered, "fereg")],
        [partial(feols_clustered, "pyfixest"), statsmodels_clustered],
    ),
    **dict.fromkeys(["absorb-two", "absorb-three", "absorb-chain"], ([fereg_absorbed], [])),
    "descent-tall": ([textbook_descent], []),
    "descent-stack": ([gram_descent, gram_descent_across], []),
    "descent-wide": ([textbook_descent], []),
}
