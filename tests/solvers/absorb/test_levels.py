"""The rank of the absorbed levels, and the rows that are alone in a level."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from checks import quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._kernels import levels


def indicators(keys):
    return np.hstack([np.unique(key) == key[:, None] for key in keys]) * 1.0


def industry_years():
    firm, year = np.divmod(np.arange(2000), 5)
    return firm, year, firm // 4 * 5 + year


def trade():
    exporter, importer, year = np.indices((6, 6, 4)).reshape(3, -1)
    return exporter * 4 + year, importer * 4 + year, exporter * 6 + importer


def age_period_cohort():
    age, period = np.divmod(np.arange(72) // 2, 6)
    return age, period, period - age, np.random.default_rng(0).integers(3, size=72)


@pytest.mark.parametrize("panel", [industry_years, trade, age_period_cohort])
def test_degrees_of_freedom_are_those_of_indicators_in_any_order(panel):
    keys = panel()
    x, y = np.random.default_rng(0).normal(size=(2, len(keys[0])))
    expected = 1199
    if panel is not industry_years:
        expected = len(y) - 1 - np.linalg.matrix_rank(indicators(keys))
    fits = [
        flr.fit(x, y, absorb=order, cov_type="cluster", clusters=keys[0])
        for order in permutations(keys)
    ]
    assert {fit.df_resid for fit in fits} == {expected}
    assert_allclose([fit.stderr[0] for fit in fits], fits[0].stderr[0], rtol=1e-9)


@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(1, 60))
def test_the_kernel_finds_the_rank_of_any_keys(seed, n_keys, m):
    rng = np.random.default_rng(seed)
    keys = rng.integers(rng.integers(1, 20, (n_keys, 1)), size=(n_keys, m))
    codes = (keys + 20 * np.arange(n_keys)[:, None]).astype(np.int32)
    found = levels.indicator_ranks(codes, np.array([0, m]), 20 * n_keys)
    assert found[0] == np.linalg.matrix_rank(indicators(keys))


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_groups_agree_with_indicators_on_every_row(kernel, seed, n_keys):
    """Singletons have a residual of 0, and other sums of levels are NaN unless determined."""
    rng = np.random.default_rng(seed)
    groups, keys = (
        np.arange(150) % 3,
        rng.integers(rng.integers(2, 16, (n_keys, 1)), size=(n_keys, 150)),
    )
    X, Y = rng.normal(size=(150, 2)) + 100, rng.normal(size=(150, 2))
    fit = quietly(flr.fit_groups, X, Y, groups, absorb=tuple(keys), singular="nan")
    mixed = np.r_[keys[:1, ::-1], keys[1:]]
    found = fit.residuals(X, Y, groups=groups, absorb=tuple(keys))
    predicted = fit.predict(X, groups=groups, absorb=tuple(mixed))
    for group in np.flatnonzero(fit.status[:, 0] <= flr.Status.RANK_DEFICIENT):
        rows = groups == group
        design, new = np.split(np.c_[np.r_[X, X] - 100, indicators(np.c_[keys, mixed])], 2)
        inverse = np.linalg.pinv(design[rows], 1e-10)
        assert fit.df_resid[group, 0] == 50 - np.linalg.matrix_rank(design[rows])
        assert_allclose(found[rows], Y[rows] - design[rows] @ inverse @ Y[rows], atol=1e-7)
        is_open = np.abs(new[rows] @ inverse @ design[rows] - new[rows]).max(axis=1) > 1e-8
        expected = np.where(is_open[:, None], np.nan, new[rows] @ inverse @ Y[rows])
        assert_allclose(predicted[rows], expected, atol=1e-6)


def test_a_stock_that_is_alone_in_its_industry_is_neutralised_to_zero(tmp_path):
    rng = np.random.default_rng(0)
    stocks = pd.DataFrame({"day": np.arange(80) // 20, "industry": np.arange(80) % 20 // 19})
    stocks[["size", "signal"]] = rng.normal(size=(80, 2))
    daily = flr.fit_groups("signal ~ size | industry", groups="day", data=stocks)
    neutral = daily.residuals(data=stocks)
    assert_allclose(neutral[stocks["industry"] == 1], 0, atol=1e-14)
    assert_array_equal([daily.n_obs, daily.n_singletons], [[19] * 4, [1] * 4])
    daily.save(tmp_path / "fit")
    assert_array_equal(flr.load(tmp_path / "fit").residuals(data=stocks), neutral)
