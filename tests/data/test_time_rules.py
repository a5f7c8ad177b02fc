"""One order of time for lags, whole months for monthly rows, and pandas Periods."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_same_bits, ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

X, Y = ordinary((72, 1))
MONTHS = pd.period_range("1990-01", periods=72, freq="M", name="month")
ENDS = pd.date_range("1990-01", periods=72, freq="ME")
SHUFFLE = np.random.default_rng(0).permutation(72)
HAC = {"cov_type": "hac", "lags": 3}


def counts(time, window, **options):
    y = np.ones(len(time))
    return quietly(flr.fit_rolling, np.empty((len(y), 0)), y, window, time=time, **options).n_obs


@pytest.mark.parametrize("index", [ENDS, MONTHS, ENDS.strftime("%Y-%m-%d"), pd.Index(ENDS.date)])
@pytest.mark.parametrize("model", [("x", "y"), ("y ~ x",)])
def test_hac_refuses_a_date_index_out_of_order(index, model):
    table, expected = pd.DataFrame({"x": X[:, 0], "y": Y}, index), flr.fit(X, Y, **HAC).stderr
    for rows in table, table[::-1]:
        assert_allclose(flr.fit(*model, data=rows, **HAC).stderr, expected)
    shuffled = table.iloc[SHUFFLE]
    with pytest.raises(ValueError, match=r"goes back in time.*time="):
        flr.fit(*model, data=shuffled, **HAC)
    assert_allclose(flr.fit(*model, data=shuffled, time=shuffled.index, **HAC).stderr, expected)


def test_hac_follows_a_date_index_within_each_group():
    table = pd.DataFrame({"x": X[:, 0], "y": Y, "firm": [*"ab"] * 36}, ENDS[:36].repeat(2))
    with pytest.raises(ValueError, match=r"repeats a date.*time="):
        flr.fit("x", "y", data=table, **HAC)
    for rows in table, table.sort_values("firm", kind="stable"):
        fit = flr.fit_groups("x", "y", "firm", data=rows, **HAC)
        assert_allclose(fit.stderr[1], flr.fit(X[1::2], Y[1::2], **HAC).stderr)
    with pytest.raises(ValueError, match="goes back in time"):
        flr.fit_groups("x", "y", "firm", data=table.iloc[SHUFFLE], **HAC)


def by_period(keys):
    return flr.fit_groups(X, Y, keys)


NAMES, PERIOD = ["Oct", "Nov", "Dec", "Jan", "Feb", "Mar"], np.arange(72) % 6


@pytest.mark.parametrize(
    "keys",
    [
        MONTHS[PERIOD],
        pd.Categorical.from_codes(PERIOD, NAMES, ordered=True),
        pd.Categorical.from_codes(PERIOD, [10, 11, 12, 1, 2, 3], ordered=True),
        pl.Series(np.array(NAMES)[PERIOD], dtype=pl.Enum(NAMES)),
        pa.DictionaryArray.from_arrays(PERIOD, NAMES, ordered=True),
        np.array([f"2024-01-01{'T '[at % 2]}0{at}:00" for at in PERIOD]),
    ],
    ids=["periods", "names", "fiscal months", "enum", "arrow", "text"],
)
def test_the_lags_of_an_average_follow_time(keys, tmp_path):
    expected, fit = by_period(PERIOD).average(2).stderr, by_period(keys)
    fit.save(tmp_path / "fit")
    for same in fit, fit[[3, 0, 5, 1, 4, 2]], flr.load(tmp_path / "fit"):
        assert_allclose(same.average(2).stderr, expected)


def test_an_average_refuses_lags_without_an_order_of_time():
    text, pairs = by_period(ENDS.strftime("%m/%d/%Y")[PERIOD]), by_period((PERIOD % 2, PERIOD // 2))
    with pytest.raises(TypeError, match=r"'01/31/1990', whose order is not clear"):
        text.average(2)
    with pytest.raises(ValueError, match="several keys"):
        pairs.average(2)
    for fit in text, pairs:
        assert_allclose(fit.average().stderr, by_period(PERIOD).average().stderr)
    with pytest.raises(ValueError, match="windows share rows"):
        flr.fit_rolling(X, Y, 12).average()


MONTHLY = {
    "ends": ENDS,
    "last weekdays": pd.date_range("1990-01", periods=72, freq="BME"),
    "first weekdays in Tokyo": pd.date_range("1990-01", periods=72, freq="BMS", tz="Asia/Tokyo"),
    "text": ENDS.strftime("%Y-%m-%d"),
    "periods": MONTHS,
    "period objects": list(MONTHS),
    "ordered periods": pd.Categorical(MONTHS, ordered=True),
    "arrow periods": pa.array(pd.Series(MONTHS)),
}


@pytest.mark.parametrize("kind", MONTHLY)
def test_monthly_rows_count_whole_months(kind):
    time = MONTHLY[kind]
    for window, length in ("36mo", 36), ("1mo", 1), ("1y", 12), (pd.DateOffset(months=5), 5):
        assert_array_equal(counts(time, window), np.minimum(np.arange(1, 73), length))
    assert counts(time, "1mo", lag=1)[1:].all()
    fading = flr.fit_rolling(X, Y, "2y", time=time, halflife="6mo")
    assert_allclose(fading.params, flr.fit_rolling(X, Y, 24, halflife=6, min_rows=3).params)


def test_each_series_is_monthly_or_not_by_itself():
    monthly = ["2023-01-31", "2023-02-28", "2023-02-28", "2023-04-28"]
    time = np.array([*monthly, "2023-01-31", "2023-02-27", "2023-02-28"], "M8[D]")
    keys = [0, 0, 0, 0, 1, 1, 1]
    assert counts(time, "1mo", groups=keys).tolist() == [1, 2, 2, 1, 1, 2, 3]
    assert counts(time, "1mo", groups=keys, lag=1).tolist() == [0, 1, 1, 0, 0, 1, 2]
    with pytest.raises(ValueError, match="'183d'"):
        counts(time, None, groups=keys, halflife="6mo")


@pytest.mark.parametrize("freq", ["M", "2M", "Q-MAR", "Y", "W", "D", "h"])
def test_a_span_counts_periods(freq):
    steps = np.cumsum(np.arange(72) % 3)
    periods = pd.Series(pd.period_range("1990-01", periods=73, freq=freq)[steps])
    periods[9], steps = None, np.where(np.arange(72) == 9, np.nan, steps)
    options = {"window": flr.span(9), "halflife": flr.span(4), "missing": "drop"}
    found, expected = (quietly(flr.fit_rolling, X, Y, time=t, **options) for t in (periods, steps))
    assert_same_bits(found, expected)
    assert_array_equal(
        counts(periods, "400d", missing="drop"),
        counts(periods.dt.start_time, "400d", missing="drop"),
    )


@pytest.mark.parametrize("make", [pd.Series, pd.Index, list, lambda p: pa.array(pd.Series(p))])
def test_a_period_as_a_feature_is_its_first_instant(make, tmp_path):
    expected = flr.fit(MONTHS.to_timestamp(), Y, time_unit="year")
    flr.fit(make(MONTHS), Y, time_unit="year").save(tmp_path / "fit")
    fit, future = flr.load(tmp_path / "fit"), pd.PeriodIndex(["2001-05", None], freq="M")
    assert_allclose(fit.params, expected.params)
    assert_allclose(fit.predict(make(future)), expected.predict(future.to_timestamp()))


@pytest.mark.parametrize("what", ["window", "halflife"])
def test_minutes_are_not_taken_for_months(what):
    with pytest.raises(ValueError, match=f"{what}='6m'.*'6mo' for months"):
        flr.fit_rolling(X, Y, time=ENDS, **{"window": None, what: "6m"})
    minutes = pd.date_range("2024", periods=72, freq="min")
    assert flr.fit_rolling(X, Y, time=minutes, **{"window": None, what: "6m"}).ok[6:].all()


def test_the_warning_names_a_halflife_that_is_too_short():
    with pytest.warns(flr.FitWarning, match="halflife is so short"):
        flr.fit_rolling(X, Y, None, time=ENDS, halflife="6min")


def test_a_formula_counts_periods_only_in_a_time_unit(tmp_path):
    table = pd.DataFrame({"x": X[:, 0], "y": Y, "month": MONTHS[:12].repeat(6)})
    dated = table.assign(month=table.month.dt.start_time)
    for formula in "y ~ month", "y ~ x * month", "y ~ center(month)":
        expected = flr.fit(formula, data=dated, time_unit="year")
        flr.fit(formula, data=table, time_unit="year").save(tmp_path / "fit")
        fit = flr.load(tmp_path / "fit")
        assert_allclose(fit.predict(table), expected.predict(dated))
        assert_allclose(fit.predict(dict(table.iloc[9])), expected.predict(dated)[9])
    for formula in "y ~ month", "y ~ C(month)":
        assert len(flr.fit(formula, data=table).params) == 12
    with pytest.raises(TypeError, match="time_unit="):
        flr.fit("month", "y", data=table)
