"""No lagged window sees its row's time or a later one, and none starts on too few rows."""

import warnings

import numpy as np
import pytest
from checks import ordinary, quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import Status

DAY = np.timedelta64(1, "D")


def test_a_step_of_lag_is_a_distinct_time():
    rows = np.empty((4, 0)), [0, 0, 10, 10]
    for window in (None, 2, 3):
        fit = flr.fit_rolling(*rows, window, time=[1, 1, 2, 2], lag=1, min_rows=1)
        assert_array_equal(fit.intercept, [np.nan, np.nan, 0, 0])
    shared = flr.fit_rolling(*rows, None, time=[1, 1, 2, 2], min_rows=1)
    assert_array_equal(shared.intercept, [0, 0, 5, 5])


@given(
    st.integers(0, 999),
    st.sampled_from([6, 40, 7 * DAY, None]),
    st.sampled_from([None, 5, 3 * DAY]),
    st.sampled_from([{}, {"cov_type": "hc1"}, {"ridge": [0.1, 3]}, {"degree": 2}]),
)
def test_rows_at_or_after_a_time_change_no_lagged_fit_at_that_time(seed, window, halflife, options):
    rng = np.random.default_rng(seed)
    X, y = ordinary((150, 2), seed=seed)
    time, groups = (
        np.datetime64("2030-01-01") + DAY * rng.integers(0, 20, 150),
        rng.random(150) < 0.3,
    )
    now = rng.choice(time)
    options = {"time": time, "groups": groups, "lag": 1, "halflife": halflife, **options}
    before = quietly(flr.fit_rolling, X, y, window, **options)
    later = time >= now
    X[later], y[later] = X[later] * 3 + 1, rng.normal(size=later.sum())
    after = quietly(flr.fit_rolling, X, y, window, **options)
    assert_array_equal(before.status[time <= now], after.status[time <= now])
    assert_allclose(before.params[time <= now], after.params[time <= now], rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("cov_type", ["classical", "hc1"])
def test_a_lagged_span_that_ended_over_a_span_ago_is_empty(cov_type):
    X, y = ordinary((12, 1))
    days = np.r_[0:5, 4 + 365, 4400 + np.arange(6)]
    time = np.datetime64("2010-01-01") + DAY * days
    fit = quietly(flr.fit_rolling, X, y, 365 * DAY, time=time, lag=1, cov_type=cov_type)
    assert fit.n_obs.tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5]
    assert fit.status[6] == Status.TOO_FEW_ROWS
    assert np.isnan(fit.predict(X)[6])


@pytest.mark.parametrize("window", [None, 30 * DAY])
def test_a_window_needs_more_rows_than_parameters(window):
    x, y = [0.0100, 0.0101, 0.02, 0.03], [0.01, 0.03, 0.02, 0.05]
    time = np.datetime64("2030-01-01") + DAY * np.arange(4)
    with warnings.catch_warnings(action="error"):
        for options, least in [
            ({}, 3),
            ({"intercept": False}, 2),
            ({"degree": 2}, 4),
            ({"ridge": 0.1}, 1),
            ({"ridge": [0, 0.1]}, 3),
            ({"lasso": 0.1}, 1),
        ]:
            warnings.filterwarnings("ignore", ".*at the edge of the list")
            fit = flr.fit_rolling(x, y, window, time=time, **options)
            assert np.isnan(fit.coef[:, 0]).tolist() == [rows < least for rows in (1, 2, 3, 4)]
            assert (fit.status[: least - 1] == Status.TOO_FEW_ROWS).all()
