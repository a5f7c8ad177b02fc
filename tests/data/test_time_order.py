"""Windows follow time itself, however it is written, and never the accident of a row's place."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import quietly
from numpy.testing import assert_array_equal

import fastlinreg as flr

X, Y = np.random.default_rng(0).normal(size=(2, 12))
DAYS = pd.date_range("2024-01-01", periods=12, name="day")
INDEXES = {
    "naive": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "periods": DAYS.to_period("D"),
    "spans": DAYS - DAYS[0],
    "dates": pd.Index(DAYS.date),
    "datetimes": DAYS.astype(object),
    "text": DAYS.strftime("%Y-%m-%d"),
    "categories": pd.CategoricalIndex(DAYS),
    "intervals": pd.IntervalIndex.from_arrays(DAYS, DAYS.shift(1)),
    "arrow": DAYS.astype("timestamp[s][pyarrow]"),
    "arrow dates": pd.Index(DAYS.date, dtype="date32[pyarrow]"),
    "level": pd.MultiIndex.from_arrays([["a"] * 12, DAYS]),
    "second of two": pd.MultiIndex.from_arrays([[DAYS[0]] * 12, DAYS]),
    "with a gap": DAYS.where(np.arange(12) % 2 == 1),
}


def counts(time, window=None, **options):
    y = np.ones(len(time))
    fit = quietly(flr.fit_rolling, np.empty((len(y), 0)), y, window, time=time, **options)
    return fit.n_obs.tolist()


@pytest.mark.parametrize("kind", INDEXES)
def test_a_date_index_must_not_go_backwards(kind):
    table = pd.DataFrame({"x": X, "y": Y}, INDEXES[kind])
    assert_array_equal(flr.fit_rolling("x", "y", 4, data=table).coef, flr.fit_rolling(X, Y, 4).coef)
    newest_first = table[::-1]
    for x, y in (newest_first[["x"]], Y), (X, newest_first.y):
        with pytest.raises(ValueError, match=r"index goes back in time.*time="):
            flr.fit_rolling(x, y, 4)
    as_given = flr.fit_rolling("x", "y", 4, time=np.arange(12), data=newest_first)
    assert_array_equal(as_given.coef, flr.fit_rolling(X[::-1], Y[::-1], 4).coef)


def test_a_date_index_may_start_again_in_each_group():
    table = pd.DataFrame({"x": X, "y": Y, "k": [*"bbbbbbaaaaaa"]}, DAYS[:6].append(DAYS[:6]))
    fit = flr.fit_rolling("x", "y", 4, groups="k", data=table)
    assert_array_equal(fit.coef, flr.fit_rolling(X, Y, 4, groups=list(table.k)).coef)
    for rows, groups in (table, None), (table.iloc[[*range(10), 11, 10]], "k"):
        with pytest.raises(ValueError, match="index goes back in time"):
            flr.fit_rolling("x", "y", 4, groups=groups, data=rows)
    with pytest.raises(ValueError, match="index goes back in time"):
        flr.fit_rolling(X, Y, 4, groups=table.k[::-1])


def test_other_indexes_say_nothing_of_time():
    within_days = pd.MultiIndex.from_arrays([DAYS[:6].repeat(2), DAYS[[8, 9] * 6]])
    for index in range(12, 0, -1), [*"lkjihgfedcba"], ["2024-b", "2024-a"] * 6, within_days:
        fit = flr.fit_rolling(pd.Series(X, index), Y, 4)
        assert_array_equal(fit.coef, flr.fit_rolling(X, Y, 4).coef)


def ordered_arrow(items):
    entries = pa.array([item for item in items if item is not None])
    return pa.DictionaryArray.from_arrays(places_in(items, entries), entries, ordered=True)


def places_in(items, entries):
    return pa.array([None if item is None else entries.index(item).as_py() for item in items])


ORDERED = {
    "pandas": lambda items: pd.Categorical(items, [i for i in items if i], ordered=True),
    "arrow": ordered_arrow,
    "pandas arrow": lambda items: pd.arrays.ArrowExtensionArray(ordered_arrow(items)),
    "polars": lambda items: pl.Series(
        [item and str(item) for item in items], dtype=pl.Enum([str(i) for i in items if i])
    ),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_ordered_categories_keep_their_own_order(kind):
    make = ORDERED[kind]
    for items in [10, 11, 12, 1, 2, 3], ["Oct", "Nov", "Dec", "Jan", "Feb", "Mar"]:
        assert counts(make(items)) == [1, 2, 3, 4, 5, 6]
        assert counts(make(items)[::-1]) == [6, 5, 4, 3, 2, 1]
    assert counts(make([12, None, 1]), missing="drop") == [1, 0, 2]
    days = list(DAYS.date[[0, 1, 5]])
    assert counts(make(days), dt.timedelta(days=2)) == [1, 2, 1]
    with pytest.raises(TypeError, match="an order of their own"):
        counts(make(days[::-1]), dt.timedelta(days=2))


def test_chunks_of_ordered_dictionaries_must_settle_one_order():
    assert counts(pa.chunked_array(map(ordered_arrow, [[1], [12, 1, 2]])))[1::2] == [1, 4]
    with pytest.raises(ValueError, match="do not settle one order"):
        counts(pa.chunked_array(map(ordered_arrow, [[12, 1], [1, 12]])))


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01-01T09:00:00Z", "2024-01-01T09:00:00.500Z", "2024-01-01T09:00:01Z"],
        ["2024-01-01T09:00", "2024-01-01 09:30", "2024-01-01T10:00"],
        ["2023", "2023-02", "2023-02-01T00:00:00.000000001"],
        ["2023-10-29T02:30+02:00", "2023-10-29 02:00:00 +0100", "2023-10-28T21:00:00.1-05"],
    ],
)
def test_text_is_ordered_as_instants(texts, make):
    assert counts(make(texts)) == [1, 2, 3]
    assert counts(make(texts[::-1])) == [3, 2, 1]


def test_a_span_measures_text_and_ties_what_is_one_instant():
    texts = ["2024-01-01T10:00+01:00", "2024-01-01 09:00:00Z", "2024-01-01T11:00Z"]
    assert counts(texts, dt.timedelta(hours=1)) == [2, 2, 1]
    assert counts(np.array(texts, "S"), dt.timedelta(hours=3)) == [2, 2, 3]


@pytest.mark.parametrize(
    "text",
    ["now", "", "NaT", "12", "01022024", "2024-1-2", "2024-13-01", "2024-01-02 09:00 EST", "é"],
)
def test_text_that_is_no_instant_is_shown(text):
    with pytest.raises(TypeError, match=f"time holds text such as '{text}'"):
        counts(["2024-01-01", text, "2024-01-03"])


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["2024-01-01T09:00", "2024-01-01T09:30Z"], "only some of it has a UTC offset"),
        (["2024-01-01T09:00:00.000000001", "9999-12-31"], "outside the range"),
    ],
)
def test_texts_that_cannot_be_compared_are_refused(texts, cause):
    with pytest.raises(TypeError, match=cause):
        counts(texts)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("by", ["day", "ticker"])
def test_a_rolling_fit_refuses_its_rows_in_another_order(convert, by):
    table = pd.DataFrame({"x": X, "y": Y, "day": DAYS[:6].repeat(2), "ticker": [*"ab"] * 6})
    table.loc[3, "ticker"] = None
    options = {"time": "day", "groups": "ticker", "missing": "drop", "full_cov": True}
    fit = quietly(flr.fit_rolling, ["x"], "y", 4, data=convert(table), **options)
    assert_array_equal(fit.residuals(["x"], "y", data=convert(table)), fit.residuals(X, Y))
    other = table.sort_values(by, ascending=False, ignore_index=True)[["x", "y", by]]
    for call in fit.predict, fit.predict_interval, lambda X: fit.residuals(X, Y):
        with pytest.raises(ValueError, match=f"X has the column '{by}' in another order"):
            call(convert(other))
    with pytest.raises(ValueError, match="data has the column"):
        fit.residuals(["x"], "y", data=convert(other))


def test_a_column_that_the_keys_or_times_were_derived_from_is_let_be():
    table = pd.DataFrame({"x": X, "day": DAYS, "n": np.arange(12), "month": [12, 1] * 6})
    months = table.month.astype(pd.CategoricalDtype([12, 1], ordered=True))
    for options in {"groups": table.day.dt.year}, {"time": -table.n}, {"time": months}:
        fit = flr.fit_rolling(table.x, Y, 4, **options)
        assert_array_equal(fit.predict(table), fit.predict(X))
