"""Targets with their own gaps, fitted as the groups of a long table, get the fits of each alone."""

import numpy as np
import pandas as pd
import pytest
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._estimators.absorb import fit as absorb
from fastlinreg._estimators.absorb import stacked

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
