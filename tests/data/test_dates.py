"""Dates and durations as features."""

import datetime as dt
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_same_bits, ordinary, quietly
from exact import exact_fit, standardised_error
from hypothesis import given
from hypothesis import strategies as st
from layouts import in_layouts
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._core.data import Array, Data
from fastlinreg._core.time_units import rate_of
from fastlinreg._kernels.rows import Rows

NOW = 1_790_000_000_123_456_789  # in nanoseconds
YEAR = 31_557_600 * 10**9


def instants(spread, count=40, seed=0):
    """Nanoseconds within a spread, and a y that follows them."""
    rng = np.random.default_rng(seed)
    offsets = rng.integers(0, spread, count)
    return NOW + offsets, 3 * offsets / spread + rng.normal(0, 0.1, count)


def assert_exact_in(unit, fit, exact, powers=1):
    """The exact fit is that of the ticks, of which the unit has so many."""
    per_tick = np.append(1, np.broadcast_to(1 / float(unit) ** np.array(powers), len(fit.coef)))
    assert (fit.status, fit.rank, fit.n_obs) == (flr.Status.OK, exact.rank, exact.n_obs)
    assert standardised_error(fit.params * per_tick, exact) <= 1e-10
    assert_allclose(fit.stderr * per_tick, exact.stderr, rtol=1e-6)


@in_layouts(but=["sparse"])
@pytest.mark.parametrize(
    ("spread", "unit", "ticks"),
    [(50, "year", YEAR), (10**9, "second", 10**9), (YEAR, "year", YEAR)],
)
def test_nanoseconds_are_counted_without_rounding(kernel, layout, spread, unit, ticks):
    time, y = instants(spread)
    fit = layout.fit(time.view("M8[ns]"), y, time_unit=unit)
    assert_exact_in(ticks, fit, layout.exact(time, y))


@pytest.mark.parametrize("solver", ["normal", "lapack", "descent"])
@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("spread", [1000, 10**9, YEAR])
def test_predictions_keep_their_digits(solver, degree, spread):
    time, y = instants(spread)
    fit = flr.fit(time.view("M8[ns]"), y, time_unit="year", degree=degree, solver=solver)
    exact = exact_fit(time, y, degree=degree).rational
    expected = [float(sum(b * int(t) ** at for at, b in enumerate(exact))) for t in time]
    assert_allclose(fit.predict(time.view("M8[ns]")), expected, rtol=0, atol=1e-6 * y.std())
    assert_allclose(np.square(fit.residuals(time.view("M8[ns]"), y)).sum(), fit.rss, rtol=1e-6)


def test_gradient_descent_keeps_the_last_bits():
    time, y = instants(10**4)
    fit = flr.gradient_descent(time.view("M8[ns]"), y, time_unit="second", tol=1e-12)
    assert_allclose(fit.coef / 1e9, exact_fit(time, y).coef, rtol=1e-8)


@given(
    ticks=st.lists(st.integers(-(2**63) + 1, 2**63 - 1), min_size=1, max_size=8),
    tick=st.sampled_from([Fraction(1, 10**9), Fraction(1), Fraction(86400)]),
    unit=st.sampled_from(
        [("year", 31_557_600), ("7 minutes", 420), ("1/3 seconds", Fraction(1, 3))]
    ),
)
def test_numpy_and_the_kernels_read_the_same_double_double(ticks, tick, unit):
    X = Array(np.array(ticks, "m8[s]")[:, None], 0, rate=rate_of(tick, unit[0]))
    high, low = X.read().ravel(), X.read_remainder().ravel()
    for time, *parts in zip(ticks, high, low, strict=True):
        exact = time * tick / unit[1]
        assert abs(sum(map(Fraction, parts)) - exact) <= abs(exact) * Fraction(1, 2**102)
    read = np.empty((len(ticks), 1))
    Rows(Data(X, Array(high, 0), None, (), (), len(ticks), 1), False).read_features(0, 0, 0, read)
    assert_array_equal(read.ravel(), high)


DAYS = (np.random.default_rng(0).permutation(2000)[:300] - 671).astype("M8[D]")  # from March 1968
GAPS = np.where(np.arange(300) % 7 == 3, np.datetime64("NaT", "D"), DAYS)


def chunked(values):
    return pa.chunked_array([values[:101], values[101:]])


CONTAINERS = {
    "numpy": lambda days: days,
    "swapped": lambda days: days.astype(">M8[h]"),
    "strided": lambda days: days.astype("M8[ns]").repeat(2)[::2],
    "masked": lambda days: np.ma.array(DAYS, mask=np.isnat(days)),
    "durations": lambda days: days - np.datetime64(0, "s"),
    "list": lambda days: days.tolist(),
    "pandas": lambda days: pd.Series(days),
    "pandas index": lambda days: pd.DatetimeIndex(days),
    "pandas zone": lambda days: pd.Series(days).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "pandas objects": lambda days: pd.Series(days).dt.date,
    "pandas arrow": lambda days: pd.Series(days).astype("timestamp[ms][pyarrow]"),
    "polars date": lambda days: pl.Series(days),
    "polars zone": lambda days: pl.Series(days).cast(pl.Datetime("ns", "America/Lima")),
    "polars duration": lambda days: pl.Series(days) - dt.date(1970, 1, 1),
    "arrow date32": lambda days: chunked(pa.array(days)),
    "arrow date64": lambda days: chunked(pa.array(days).cast(pa.date64())),
    "arrow timestamp": lambda days: chunked(pa.array(days.astype("M8[us]"))),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_fit_of_the_numbers(container):
    y, keys = ordinary((300, 1))[1], np.arange(300) % 3
    numbers = (GAPS - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    for function, more in (flr.fit, {}), (flr.fit_groups, {"groups": keys}):
        fit = function(container(GAPS), y, time_unit="day", missing="drop", **more)
        expected = function(numbers, y, missing="drop", **more)
        assert_array_equal(fit.n_obs, expected.n_obs)
        assert_allclose(fit.params, expected.params, rtol=1e-10)
        assert_allclose(fit.predict(container(GAPS), **more), expected.predict(numbers, **more))
    with pytest.raises(ValueError, match=r"missing value .* at row 3"):
        flr.fit(container(GAPS), y, time_unit="day")
    with pytest.raises(TypeError, match="time_unit"):
        flr.fit(container(DAYS), y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dates_beside_numbers_are_saved_and_penalised_in_their_unit(frame, tmp_path):
    X, y = ordinary((300, 1))
    table = frame({"size": X[:, 0], "day": DAYS.astype("M8[ms]"), "y": y})
    fit = flr.fit(["size", "day"], "y", data=table, time_unit=dt.timedelta(hours=36), ridge=1e7)
    numbers = np.c_[X, DAYS.astype(int) / 1.5]
    expected = flr.fit(numbers, y, ridge=1e7)
    assert_allclose(fit.params, expected.params, rtol=1e-10)
    fit.save(tmp_path / "fit")
    loaded = flr.load(tmp_path / "fit")
    assert_allclose(loaded.predict(table), expected.predict(numbers))
    row = {"day": DAYS[5].item(), "size": X[5, 0]}
    assert_allclose(loaded.predict(row), expected.predict(numbers[5:6]))


@pytest.mark.parametrize(
    ("unit", "days"),
    [
        ("hours", 1 / 24),
        ("week", 7),
        ("10 days", 10),
        ("month", 365.25 / 12),
        ("decade", 3652.5),
        (np.timedelta64(90, "m"), 1 / 16),
        (pd.Timedelta(7), 7 / 86400e9),
    ],
)
def test_units(unit, days):
    assert_allclose(flr.fit(DAYS, DAYS.astype(int), time_unit=unit).coef, days, rtol=1e-14)


def test_months_of_numpy_begin_on_their_first_day():
    months, y = np.arange(30).astype("M8[M]"), ordinary((30, 1))[1]
    fits = (flr.fit(time, y, time_unit="year") for time in (months, months.astype("M8[D]")))
    assert_same_bits(*fits)


def test_a_date_beside_its_own_count_is_dependent():
    time, y = instants(10**12)
    frame = pd.DataFrame({"time": time.view("M8[ns]"), "count": time})
    assert quietly(flr.fit, frame, y, time_unit="year").aliased.all()


@pytest.mark.parametrize(
    ("X", "y", "unit", "error", "message"),
    [
        (DAYS, DAYS.astype(int), "fortnight", ValueError, "time_unit must be 'nanosecond'"),
        (DAYS, DAYS.astype(int), 1, TypeError, "time_unit must be"),
        (DAYS, DAYS.astype(int), dt.timedelta(0), ValueError, "positive"),
        (DAYS, DAYS.astype(int), np.timedelta64(1, "M"), ValueError, "fixed length"),
        (DAYS, DAYS, "day", TypeError, "y must hold real numbers"),
        (np.ones((3, 1)), np.ones(3), "day", ValueError, "time_unit='day' would be ignored"),
        (pl.Series([dt.time(1)]), [1], "day", TypeError, "other values"),
    ],
)
def test_what_is_refused(X, y, unit, error, message):
    with pytest.raises(error, match=message):
        flr.fit(X, y, time_unit=unit)


def test_a_fit_of_numbers_predicts_no_dates():
    with pytest.raises(TypeError, match="fit with time_unit="):
        flr.fit([1, 2, 3], [1, 2, 4]).predict(DAYS)


def test_a_prediction_takes_each_kind_where_it_was_fitted(tmp_path):
    days = np.arange(20) ** 2 * np.timedelta64(1, "D")
    frame = pd.DataFrame({"day": np.datetime64("2020-01-01") + days, "wait": days[::-1]})
    flr.fit(frame, np.arange(20.0), time_unit="day").save(tmp_path / "fit")
    fit = flr.load(tmp_path / "fit")
    with pytest.raises(TypeError, match="'day' was fitted as dates, but X holds durations"):
        fit.predict(frame.assign(day=days))
    with pytest.raises(TypeError, match="'wait' was fitted as durations, but X holds numbers"):
        fit.predict(frame.assign(wait=3))
    assert np.isnan(fit.predict(frame.assign(day=None))).all()
