"""The placings of layouts.py whose interface is not that of ``fit`` on arrays.

Each takes arrays, and presents its result as a Fit of those arrays: with the intercept first among
the parameters, and with ``predict`` and ``residuals`` that go through the same interface.
"""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from checks import quietly

import fastlinreg as flr

NEGLIGIBLE_LASSO = 1e-100


class Adapted:
    """Figures that stand in for a Fit. Any figure that is not given is that of ``original``."""

    def __init__(self, original=None, **figures):
        self.original = original
        vars(self).update(figures)

    def __getattr__(self, name):
        return getattr(self.original, name)


def _from_figures(options, params, status, **figures):
    has_intercept = options.get("intercept", True)
    return Adapted(
        params=params,
        coef=params[int(has_intercept) :],
        intercept=params[0] if has_intercept else 0.0,
        status=status,
        ok=status == flr.Status.OK,
        **figures,
    )


def powers(X, degree):
    """Return the terms of a polynomial as columns of floats, in the order of ``fit``."""
    X = X.astype(float)
    terms = [
        X[:, term].prod(axis=1)
        for power in range(1, degree + 1)
        for term in combinations_with_replacement(range(X.shape[1]), power)
    ]
    return np.column_stack(terms)


def _features(X):
    X = np.asarray(X)
    return {f"x{at}": column for at, column in enumerate(X.reshape(len(X), -1).T.copy())}


def absorbed(X, y, weights, rng, options, *, n_keys):
    """Absorbed keys take the place of the intercept.

    The rows come as whole copies of one problem, and each combination of levels gets whole copies.
    So every level has the same effect, and the further levels only cost degrees of freedom.
    """
    copy = np.arange(len(y)) * 2**n_keys // len(y)
    keys = (copy % 2, copy // 2)[:n_keys]
    fit = flr.fit(X, y, weights=weights, absorb=keys, **options)
    spare = n_keys if fit.n_obs else 0
    with np.errstate(all="ignore"):
        shrink = np.sqrt(fit.df_resid / (fit.df_resid + np.float64(spare)))
    intercept = sum(values[0] if len(values) else np.nan for _, values in fit.effects.values())

    def first_levels(X):
        return (np.zeros(len(X), int),) * n_keys

    return Adapted(
        fit,
        params=np.r_[intercept, fit.params],
        intercept=intercept,
        stderr=np.r_[np.nan, fit.stderr * shrink],
        tvalue=np.r_[np.nan, fit.tvalue / shrink],
        sigma=fit.sigma * shrink,
        rank=fit.rank if options.get("ridge") and fit.rank == fit.n_obs else fit.rank - spare,
        df_resid=fit.df_resid + spare,
        predict=lambda X: fit.predict(X, absorb=first_levels(X)),
        residuals=lambda X, y: fit.residuals(X, y, absorb=first_levels(X)),
    )


def _in_pandas(call, X, y, weights, options):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(_features(X) | {"y": y} | ({} if weights is None else {"w": weights}))
    fit = call(list(_features(X)), data=table, weights=None if weights is None else "w", **options)
    return Adapted(
        fit,
        predict=lambda X: fit.predict(pd.DataFrame(_features(X))),
        residuals=lambda X, y: fit.residuals(data=pd.DataFrame(_features(X) | {"y": y})),
    )


def frame(X, y, weights, rng, options):
    return _in_pandas(lambda names, **more: flr.fit(names, "y", **more), X, y, weights, options)


def formula(X, y, weights, rng, options):
    """The first term is an expression, which is evaluated. The others are read where they lie."""
    pytest.importorskip("formulaic")
    constant = "1" if options.pop("intercept", True) else "0"
    # An expression computes in int64 or in float64, and neither holds every uint64.
    n_evaluated = 0 if X.dtype == np.uint64 else 1

    def call(names, **more):
        terms = [constant, *(f"I({name})" for name in names[:n_evaluated]), *names[n_evaluated:]]
        return flr.fit("y ~ " + " + ".join(terms), **more)

    return _in_pandas(call, X, y, weights, options)


def cube(X, y, weights, rng, options):
    """The problem is the second of two series in xarray."""
    xr = pytest.importorskip("xarray")
    import fastlinreg.xarray as flx

    def along_rows(values):
        return None if values is None else xr.DataArray(values, dims="row")

    def features(X):
        return {name: along_rows(column) for name, column in _features(X).items()}

    series = xr.DataArray([np.arange(len(y), dtype=y.dtype), y], dims=("place", "row"))
    options = {"missing": "raise", "weights": along_rows(weights)} | options
    fit = flx.fit(features(X), series, "row", **options).isel(place=1)
    return _from_figures(
        options,
        **{name: variable.to_numpy()[()] for name, variable in fit.data_vars.items()},
        predict=lambda X: flx.predict(fit, features(X)).to_numpy(),
        residuals=lambda X, y: flx.residuals(fit, features(X), along_rows(y)).to_numpy(),
    )


def expression(X, y, weights, rng, options):
    """The problem is the second of two groups in Polars. The first has its rows in reverse."""
    pl = pytest.importorskip("polars")
    import fastlinreg.polars as flp

    names = list(_features(X))
    rows = pl.DataFrame(_features(X) | {"y": y}).with_columns(
        w=1.0 if weights is None else pl.Series(weights, dtype=float), key=1
    )
    table = pl.concat([rows.reverse().with_columns(key=0), rows])
    options = {"missing": "raise", "weights": None if weights is None else "w"} | options
    stats = ("stderr", "tvalue", "pvalue")
    fits = table.group_by("key").agg(flp.fit(names, "y", stats=stats, **options))
    fields = fits.filter(key=1)["fit"].item()
    fields = {name: np.nan if value is None else value for name, value in fields.items()}
    terms = [name.removesuffix("_stderr") for name in fields if name.endswith("_stderr")]

    def on_new_rows(function, X, y):
        """An expression knows only the rows of its frame, so new ones join it with weight 0."""
        new = pl.DataFrame(_features(X) | {"y": y}).with_columns(w=0.0, key=1)
        values = function(names, "y", **options | {"weights": "w"}).over("key")
        joined = pl.concat([table, new], how="vertical_relaxed")
        return quietly(joined.select, values).to_series().to_numpy()[len(table) :]

    return _from_figures(
        options,
        np.array([fields[term] for term in terms], float),
        flr.Status[fields["status"]],
        **{stat: np.array([fields[f"{term}_{stat}"] for term in terms], float) for stat in stats},
        **{name: fields[name] for name in ("r2", "sigma", "rss", "n_obs", "rank", "df_resid")},
        predict=lambda X: on_new_rows(flp.predict, X, np.zeros(len(X), y.dtype)),
        residuals=lambda X, y: on_new_rows(flp.residuals, X, y),
    )


def _estimator(name, X, y, weights, intercept=True, **parameters):
    pytest.importorskip("sklearn")
    import fastlinreg.sklearn

    model = getattr(fastlinreg.sklearn, name)(fit_intercept=intercept, **parameters)
    model.fit(X, y, sample_weight=weights)
    return Adapted(
        model.result_,
        params=np.r_[model.intercept_, model.coef_] if intercept else model.coef_,
        predict=lambda X: model.predict(np.reshape(X, (len(X), -1))),
    )


def least_squares_estimator(X, y, weights, rng, options):
    if ridge := options.pop("ridge", 0):
        return _estimator("Ridge", X, y, weights, alpha=ridge, **options)
    return _estimator("LinearRegression", X, y, weights, **options)


def lasso_estimator(X, y, weights, rng, options):
    assert not options.pop("ridge", 0)
    return _estimator("Lasso", X, y, weights, alpha=NEGLIGIBLE_LASSO, **options)
