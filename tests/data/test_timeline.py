"""A rolling fit knows each row's group and time, and takes only times that sort rightly."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from checks import ordinary, quietly
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

DAYS = pd.date_range("2024-01-01", periods=20)


def panel(tickers="AB"):
    """Each ticker on each day, shuffled."""
    X, y = ordinary((20 * len(tickers), 1))
    columns = {"x": X[:, 0], "y": y, "day": DAYS.repeat(len(tickers)), "ticker": [*tickers] * 20}
    return pd.DataFrame(columns).sample(frac=1, random_state=0).reset_index(drop=True)


def rolling(table, **options):
    return flr.fit_rolling(["x"], "y", 5, time="day", groups="ticker", data=table, **options)


def test_get_gives_the_rows_of_a_group(tmp_path):
    table = panel("ABC")
    table.loc[3, "ticker"] = None
    fit = quietly(rolling, table, missing="drop")
    fit.save(tmp_path / "fit")
    for copy in fit, flr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert copy.keys.tolist() == ["A", "B", "C"]
        for key, rows in table.groupby("ticker"):
            assert_allclose(copy.get(key).params, rolling(rows).params)
            assert_array_equal(copy.get(key).to_frame().index, rows.index)
    assert fit.get("B").keys.tolist() == ["B"]
    assert fit[0].keys is None
    with pytest.raises(KeyError, match="no group has the key 'A'"):
        fit.get("B").get("A")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_each_group_has_its_own_path_in_order_of_time(convert, tmp_path):
    table = panel()
    rolling(convert(table)).save(tmp_path / "fit")
    ax = flr.load(tmp_path / "fit").plot_coef(ax=Figure().subplots())
    assert ax.get_xlabel() == "day"
    for line, (key, rows) in zip(ax.lines[:-1], table.groupby("ticker"), strict=True):
        assert line.get_label() == f"x, {key!r}"
        assert_array_equal(line.get_xdata(), DAYS)
        assert_allclose(line.get_ydata(), rolling(rows.sort_values("day")).coef[:, 0])


def test_a_plot_says_how_many_groups_it_leaves_out():
    ax = rolling(panel("ABCDEFGHIJKL")).plot_coef(ax=Figure().subplots())
    assert "the first 10 of 12 groups" in ax.get_title()


def test_the_fit_keeps_its_own_copy_of_the_times():
    time = np.arange(20.0)[::-1].copy()
    fit = flr.fit_rolling(*ordinary((20, 1)), 5, time=time)
    time[:] = 0
    line = fit.plot_coef(ax=Figure().subplots()).lines[0]
    assert_array_equal(line.get_xdata(), np.arange(20))
    assert_array_equal(line.get_ydata(), fit.coef[::-1, 0])


@pytest.mark.parametrize("make", [list, np.array, pd.Categorical, pl.Series])
def test_text_orders_the_rows_only_if_it_sorts_as_time_does(make):
    X, y = ordinary((20, 1))
    fit = flr.fit_rolling(X, y, 5, time=make(DAYS[::-1].strftime("%Y-%m-%d").tolist()))
    assert_array_equal(fit.params, flr.fit_rolling(X, y, 5, time=DAYS[::-1]).params)
    for layout in "%d/%m/%Y", "%b %d", "%d%m%Y", "%Y-%m-%d %I:%M %p":
        with pytest.raises(TypeError, match=r"time holds text such as .*convert it to dates"):
            flr.fit_rolling(X, y, 5, time=make(DAYS.strftime(layout).tolist()))


def test_levels_of_a_pandas_index_count_as_columns():
    table = panel()
    indexed = table.set_index(["ticker", "day"])
    assert_array_equal(rolling(indexed).params, rolling(table).params)
    fit = flr.fit_groups(["x"], "y", ["ticker"], data=indexed)
    assert fit.to_frame().equals(flr.fit_groups(["x"], "y", "ticker", data=table).to_frame())
    assert list(indexed.columns) == ["x", "y"]


def test_in_asks_for_a_key():
    table = panel()
    for fit in rolling(table), flr.fit_groups(["x"], "y", "ticker", data=table):
        assert [key in fit for key in ("A", "Z", 0)] == [True, False, False]


def test_the_warning_counts_rows_without_a_key_or_time():
    table = panel()
    table.loc[3, "ticker"], table.loc[5, "day"] = None, pd.NaT
    with pytest.warns(flr.FitWarning, match="without a key or time; there are 2"):
        fit = rolling(table, missing="drop")
    assert fit.n_obs[[3, 5]].tolist() == [0, 0]
