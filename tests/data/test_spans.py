"""Windows that follow the calendar, and spans of numbers."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_fits_rows, assert_same_bits, ordinary, quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._data.windows import span


def counts(time, window, **options):
    X, y = ordinary((len(time), 1))
    return quietly(flr.fit_rolling, X, y, window, time=time, min_rows=1, **options).n_obs


def polars_counts(time, period):
    if getattr(time.dtype, "time_zone", None) and pl.__version__.startswith("1."):
        pytest.skip("Polars 1 refuses a window that starts where the clocks change")
    return time.to_frame("t").rolling("t", period=period).agg(pl.len())["len"].to_numpy()


def instants(zone, unit="us", count=6000, seed=0):
    """Half hours of 2023 and 2024, with ties, and dense where clocks change and months end."""
    rng = np.random.default_rng(seed)
    marks = ["2024-03-01", "2024-03-10", "2024-03-31", "2024-04-07", "2024-10-27", "2024-11-03"]
    centres = np.array(marks, "M8[m]")[rng.integers(0, 6, count)]
    days = rng.choice([-1, 0, 0, 1, 2, 7, 30, 31, -366], count) * 48
    times = np.sort(centres + (days + rng.integers(-30, 30, count)) * np.timedelta64(30, "m"))
    series = pl.Series(times.astype(f"M8[{unit}]"))
    return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else series


@pytest.mark.parametrize("zone", [None, "America/New_York", "Europe/London", "Australia/Lord_Howe"])
@pytest.mark.parametrize("period", ["1d", "24h", "1w", "1mo", "1q", "1y", "1mo2d90m", "36h"])
def test_windows_are_those_of_polars(zone, period):
    time = instants(zone)
    assert_array_equal(counts(time, period), polars_counts(time, period))


@given(
    days=st.lists(st.integers(-800, 800), min_size=1, max_size=200),
    start=st.sampled_from(["1900-02-28", "1969-12-31", "2000-02-29"]),
    period=st.sampled_from(["1mo", "2mo3d", "1y", "13mo", "45d"]),
)
def test_windows_of_dates_are_those_of_polars(days, start, period):
    days = [*days, -1, 0]  # two days of one month, since monthly rows count whole months
    time = pl.Series(np.datetime64(start) + np.sort(days).astype("m8[D]"))
    assert_array_equal(counts(time, period), polars_counts(time, period))


@pytest.mark.parametrize(
    "convert",
    [
        lambda time: time.dt.cast_time_unit("ns"),
        lambda time: time.to_pandas(),
        lambda time: pd.DatetimeIndex(time.to_pandas()).as_unit("s"),
        lambda time: time.to_pandas().astype("category"),
        lambda time: time.to_pandas(use_pyarrow_extension_array=True),
        lambda time: pa.chunked_array([time[:7].to_arrow(), time[7:].to_arrow()]),
        lambda time: time.to_list(),
    ],
)
def test_every_library_brings_its_zone(convert):
    time = instants("America/New_York", count=1500)
    for period in "1d", "1mo":
        assert_array_equal(counts(convert(time), period), polars_counts(time, period))


def test_a_fixed_offset_has_its_own_month_ends():
    wall = instants(None, count=1500)
    zone = dt.timezone(dt.timedelta(hours=-7))
    time = wall.to_pandas().dt.tz_localize(zone)
    for given_as in time, pa.array(time):
        assert_array_equal(counts(given_as, "1mo"), polars_counts(wall, "1mo"))


def test_shuffled_groups_with_missing_times_fit_their_own_rows():
    rng = np.random.default_rng(1)
    time = pd.Series(pd.Timestamp("2023-11-01") + pd.to_timedelta(rng.integers(0, 200, 150), "D"))
    time[[3, 70]] = pd.NaT
    keys, (X, y) = rng.integers(0, 2, 150), ordinary((150, 2))
    fit = quietly(flr.fit_rolling, X, y, "2mo", time=time, groups=keys, missing="drop")
    for row, now in enumerate(time):
        rows = ((time <= now) & (time > now - pd.DateOffset(months=2))).to_numpy()
        rows = rows & (keys == keys[row])
        assert_fits_rows(fit[row], X[rows], y[rows], min_rows=4)


@pytest.mark.parametrize(
    "offset",
    [
        pd.DateOffset(months=2),
        2 * pd.DateOffset(years=1, days=3),
        pd.offsets.Day(9),
        pd.offsets.Hour(49),
        pd.offsets.Week(2),
        pd.offsets.BDay(5),
        pd.offsets.MonthEnd(2),
        pd.offsets.CustomBusinessDay(3, holidays=["2024-01-01"]),
    ],
    ids=repr,
)
def test_an_offset_reaches_back_as_in_pandas(offset):
    time = pd.date_range("2022-01-15", "2024-04-02")[::2]
    expected = [np.count_nonzero((time > now - offset) & (time <= now)) for now in time]
    assert_array_equal(counts(time, offset), expected)


def test_a_lagged_month_that_ended_over_a_month_ago_is_empty():
    time = np.array(["2023-01-31", "2023-02-28", "2023-03-31", "2023-05-01", "2023-05-02"], "M8[D]")
    assert counts(time, "1mo", lag=1).tolist() == [0, 1, 2, 0, 1]


@pytest.mark.parametrize("unit", ["ns", "s", "15m", "D"])
def test_a_window_longer_than_the_clock_holds_everything(unit):
    time = np.array(["1700-01-01", "1970-01-01", "2250-01-01"], f"M8[{unit}]")
    assert counts(time, "300y").tolist() == [1, 2, 2]
    assert counts(time, f"{10**30}y{10**30}s").tolist() == [1, 2, 3]


def test_part_of_a_day_reaches_the_date_before():
    time = np.array(["2023-01-15", "2023-02-15"], "M8[D]")
    assert [counts(time, window)[1] for window in ("1mo", "1mo1ns")] == [1, 2]


@pytest.mark.parametrize("dtype", ["i2", "i8", "u1", "u8", "f4", "f8"])
@pytest.mark.parametrize("length", [1, 7, 7.5])
def test_a_span_of_numbers(dtype, length):
    time = np.random.default_rng(2).integers(0, 120, 90)
    expected = ((time[:, None] >= time) & (time[:, None] - time < length)).sum(axis=1)
    assert_array_equal(counts(time.astype(dtype), span(length)), expected)


def test_a_span_of_long_integers_is_exact():
    time = np.arange(5, dtype=np.uint64) + np.uint64(2**63 - 2)
    assert counts(time, span(3)).tolist() == [1, 2, 3, 3, 3]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("start", "step"), [(2040, 1 / 12), (-20, 0.1)])
def test_rounding_moves_no_row_into_a_span(dtype, start, step):
    time = (start + np.arange(400) * step).astype(dtype)
    assert_array_equal(counts(time, span(7 * step)), np.minimum(np.arange(1, 401), 7))
    assert counts(time, span(step), lag=1)[1:].all()


def test_a_halflife_takes_text_and_spans():
    days, (X, y) = np.cumsum(np.arange(40) % 3 + 1), ordinary((40, 1))

    def fit(halflife, time):
        return flr.fit_rolling(X, y, None, time=time, halflife=halflife)

    expected = fit(dt.timedelta(days=7), days.astype("M8[D]"))
    assert_same_bits(fit("1w", days.astype("M8[D]")), expected)
    assert_same_bits(fit(span(7), days), expected)
    assert_allclose(fit(span(0.7), days / 10).params, expected.params, rtol=1e-10)


DATES = np.arange(4).astype("M8[D]")


@pytest.mark.parametrize(
    ("window", "options", "error", "message"),
    [
        *(
            (text, {"time": DATES}, ValueError, f"window='{text}' cannot be read")
            for text in ["", "90", "6M", "3 days", "1.5d", "-2d", "d"]
        ),
        ("0mo", {"time": DATES}, ValueError, "positive span"),
        (pd.DateOffset(months=-1), {"time": DATES}, ValueError, "positive span"),
        (pd.DateOffset(day=20), {"time": DATES}, ValueError, "leads forward"),
        (pd.offsets.BDay(normalize=True), {"time": DATES}, ValueError, "normalize"),
        ("1mo", {"time": DATES - DATES[0]}, TypeError, "follows the calendar"),
        ("1mo", {"time": [1, 2, 3, 4]}, TypeError, r"span\(length\)"),
        (span(2), {"time": DATES}, TypeError, r"span\(2\), so time must hold only integers"),
        (span(2), {}, ValueError, "time= must"),
        (span(2), {"time": [1.0, 2.0, 3.0, np.inf]}, ValueError, "infinite"),
        (span(2), {"time": [1.0, 2.0, 3.5, 1e30]}, ValueError, "lost in the rounding"),
        (None, {"time": DATES, "halflife": "1mo"}, ValueError, "halflife must have one length"),
    ],
)
def test_bad_windows_are_named(window, options, error, message):
    with pytest.raises(error, match=message):
        flr.fit_rolling([1, 2, 3, 4], [1, 2, 4, 8], window, **options)


@pytest.mark.parametrize("length", [0, -1, np.nan, np.inf, "3", True, dt.timedelta(1)])
def test_a_span_is_a_positive_number(length):
    with pytest.raises((TypeError, ValueError), match="span"):
        span(length)


def test_no_times_at_all():
    assert not len(counts(DATES[:0], "1mo"))
    none = pd.Series([pd.NaT] * 3).dt.tz_localize(ZoneInfo("Europe/Paris"))
    assert not counts(none, "1mo", missing="drop").any()
