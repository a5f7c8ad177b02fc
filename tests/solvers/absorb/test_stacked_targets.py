"""Targets with their own gaps get the fits of each alone, as groups or beside indicators."""

import numpy as np
import pandas as pd
import pytest
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._estimators.absorb import fit as absorb
from fastlinreg._estimators.absorb import indicators, stacked

ROWS, TARGETS = 60, 9
_rng = np.random.default_rng(0)
MONTH, SITE = np.arange(ROWS) % 12, _rng.integers(4, size=ROWS)
OPTIONS = {
    "classical": {},
    "two keys": {"absorb": (MONTH, np.where(SITE == 3, np.nan, SITE)), "full_cov": True},
    "clusters": {"cov_type": "cluster", "clusters": MONTH},
    "lags": {"cov_type": "hac"},
    "times": {"cov_type": "hac", "time": np.arange(ROWS) // 2},
    "shared weights": {"weights": _rng.random(ROWS), "singular": "nan"},
    "own weights": {"weights": _rng.random((ROWS, TARGETS)).round(1), "ridge": 1.0},
    "groups": {"groups": SITE % 2, "absorb": MONTH // 4},
}


@pytest.mark.parametrize("in_frame", [False, True])
@pytest.mark.parametrize("name", OPTIONS)
def test_stacked_targets_get_the_fits_of_their_families(monkeypatch, name, in_frame):
    rng = np.random.default_rng(1)
    X = rng.integers(1000, size=(ROWS, 2)) + np.array([1_700_000_000_123_456_789, 0])
    if in_frame:
        X = pd.DataFrame({"a": X[:, 0], "b": pd.array(X[:, 1], "Int64")})
        X.loc[5, "b"] = None
    Y = rng.normal(size=(ROWS, TARGETS)) + MONTH[:, None]
    Y[rng.random(Y.shape) < 0.3] = Y[:, 4] = np.nan
    options = {"absorb": MONTH, "missing": "drop"} | OPTIONS[name]
    function, tables = flr.fit_groups if name == "groups" else flr.fit, []

    def counted(*arguments):
        tables.extend(stacked.stacked_targets(*arguments))
        return tables

    monkeypatch.setattr(stacked, "_STACKED_VALUES", 4 * 4 * ROWS)
    monkeypatch.setattr(absorb, "stacked_targets", counted)
    monkeypatch.setattr(indicators, "_MOST_COLUMNS", 0)
    fit = quietly(function, X, Y, **options)
    assert len(tables) == 3
    monkeypatch.setattr(absorb, "repays_stacking", lambda spec, data: False)
    expected = quietly(function, X, Y, **options)
    for figure in ["status", "n_obs", "rank", "n_singletons"]:
        assert_array_equal(getattr(fit, figure), getattr(expected, figure), figure)
    for figure in ["params", "stderr", "pvalue", "r2", "r2_within", "sigma"]:
        assert_allclose(getattr(fit, figure), getattr(expected, figure), 1e-8, err_msg=figure)
    keys = {key: options[key] for key in ("absorb", "groups") if key in options}
    predicted = [one.predict(X, unknown="nan", **keys) for one in (fit, expected)]
    assert_allclose(*predicted, atol=1e-8)


def nearly_singular(name, month, rng):
    steps = np.arange(len(month))[:, None]
    by_month, noise = np.linspace(-1, 1.3, 12)[month], rng.normal(size=len(month))
    return {
        "cubic in three decades": (1990 + steps / 12) ** np.arange(1, 4),
        "cubic in one decade": (2010 + steps / 36) ** np.arange(1, 4),
        "cubic in one year": (2020 + steps / 365) ** np.arange(1, 4),
        "rounding within levels": (1000 + 0.05 * by_month) * (1 + 3.5e-15 * noise),
        "float32 within levels": np.float32([0.1 * by_month + 1e-6 * noise, steps[:, 0]]).T,
    }[name]


@pytest.mark.parametrize("weights", [None, np.full(360, 1e9)])
@pytest.mark.parametrize(
    "name",
    [
        *("cubic in three decades", "cubic in one decade", "cubic in one year"),
        *("rounding within levels", "float32 within levels"),
    ],
)
def test_nearly_singular_features_fare_alike_among_many_targets(name, weights):
    rng, month = np.random.default_rng(0), np.arange(360) % 12
    X, Y = nearly_singular(name, month, rng), rng.normal(size=(360, 40))
    Y[rng.random(Y.shape) < 0.1] = np.nan
    options = {"absorb": month, "missing": "drop", "weights": weights}
    fit = quietly(flr.fit, X, Y, **options)
    for target in (7, 39):
        alone = quietly(flr.fit, X, Y[:, target], **options)
        assert fit.status[target] == alone.status
        assert_allclose(fit.r2_within[target], alone.r2_within, 1e-7)
        assert_allclose(fit.stderr[target], alone.stderr, 1e-6)


@pytest.mark.parametrize("weights", [None, "shared", "own"])
@pytest.mark.parametrize("features", ["one", "three", "timestamps"])
def test_indicators_give_the_fit_with_absorbed_effects(kernel, monkeypatch, features, weights):
    rng, m, count = np.random.default_rng(2), 120, 40
    month = np.arange(m) % 6
    X = rng.normal(size=(m, 1 if features == "one" else 3)) + month[:, None]
    Y = rng.normal(size=(m, count)) + X.sum(axis=1)[:, None] + 5 * np.sin(month)[:, None]
    Y[:, 1] = 2 * X[:, 0] + month  # a perfect fit
    Y[:, 2] = month**2  # the levels leave nothing
    Y[rng.random(Y.shape) < 0.2] = Y[:, 3] = np.nan
    Y[month == 0, 4] = Y[np.flatnonzero(month == 2)[1:], 5] = np.nan  # no row, and a single row
    Y[2, 5], Y[:9, 6] = 1, np.inf
    if features == "timestamps":
        X = (1e3 * X).astype(np.int64) + 1_700_000_000_123_456_789
        Y[:, 1] = (X[:, 0] - X[0, 0]) + month
    shapes = {"shared": m, "own": Y.shape}
    options = {"absorb": month, "missing": "drop"}
    options |= {"weights": rng.integers(4, size=shapes[weights])} if weights else {}
    taken = []

    def watched(*arguments):
        found = indicators.fit_with_indicators(*arguments)
        taken.extend(found[2])
        return found

    monkeypatch.setattr(absorb, "fit_with_indicators", watched)
    fit = quietly(flr.fit, X, Y, **options)
    assert taken == [0, 3, *range(7, count)]
    monkeypatch.setattr(absorb, "repays_stacking", lambda spec, data: False)
    expected = quietly(flr.fit, X, Y, **options)
    for figure in ["status", "n_obs", "rank", "df_resid", "n_singletons", "aliased"]:
        assert_array_equal(getattr(fit, figure), getattr(expected, figure), figure)
    for figure in ["params", "stderr", "pvalue", "r2", "r2_within", "adj_r2", "cond", "loglik"]:
        found, right = (getattr(one, figure)[taken] for one in (fit, expected))
        assert_allclose(found, right, 1e-8, err_msg=figure)
    assert_allclose(fit.test().pvalue[taken], expected.test().pvalue[taken], 1e-7)
    assert_allclose(fit.effects["key"].values, expected.effects["key"].values, 1e-8, 1e-8)
    predicted = [one.predict(X, absorb=month, unknown="nan") for one in (fit, expected)]
    assert_allclose(*predicted, atol=1e-8)
