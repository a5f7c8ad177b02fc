"""``Fit.last``, and rows of one time that share a window."""

import numpy as np
import pandas as pd
import pytest
from checks import assert_same_bits, ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._layouts.windows import WindowLayout


def panel(n_months=8, firms="cabd"):
    """Shuffled rows, with one for each firm and month."""
    X, y = ordinary((n_months * len(firms), 1))
    months, names = np.arange(n_months).repeat(len(firms)), list(firms) * n_months
    table = pd.DataFrame({"x": X[:, 0], "y": y, "month": months, "firm": names})
    return table.sample(frac=1, random_state=0, ignore_index=True)


def test_the_last_windows_are_a_fit_by_group(tmp_path):
    table = panel()
    windows = flr.fit_rolling("y ~ x", window=5, time="month", groups="firm", data=table)
    expected = flr.fit_groups("y ~ x", groups="firm", data=table[table.month >= 3])
    windows.save(tmp_path / "windows")
    windows.last().save(tmp_path / "last")
    for last in windows.last(), flr.load(tmp_path / "last"), flr.load(tmp_path / "windows").last():
        assert last.keys.tolist() == ["a", "b", "c", "d"]
        assert_allclose(last.predict(table[:5]), expected.predict(table[:5]))
        pd.testing.assert_frame_equal(last.to_frame(), expected.to_frame())
    assert windows[(table.firm != "b").to_numpy()].last().keys.tolist() == ["a", "c", "d"]
    with pytest.raises(ValueError, match=r"fit\.last\(\)\.predict"):
        windows.predict(table[:5])


def test_the_last_window_is_the_latest_and_not_the_last_row():
    X, y = ordinary((9, 1))
    time = [3, 8, 8, 0, 1, 2, 4, 5, np.nan]
    windows = quietly(flr.fit_rolling, X, y, 4, time=time, missing="drop")
    assert_same_bits(windows.last(), windows[2])
    assert_same_bits(flr.fit_rolling(X, y, 4).last(), flr.fit_rolling(X, y, 4)[-1])


def test_the_last_windows_keep_their_candidates_and_targets():
    (X, Y), keys = ordinary((12, 1), (3,)), [1, 0] * 6
    path = flr.fit_rolling(X, Y, 5, groups=keys, ridge=[1, 2], path=True)
    assert_array_equal(path.last().params, path.params[:, [11, 10]])


def test_only_windows_have_a_last():
    X, y = ordinary((9, 1))
    for fit in flr.fit(X, y), flr.fit_rolling(X, y, 4)[:0]:
        with pytest.raises(ValueError, match="has none"):
            fit.last()


ONE_BY_ONE = [
    {"cov_type": "hc1"},
    {"cov_type": "hc3", "weights": "w", "full_cov": True},
    {"cov_type": "cluster", "clusters": "firm"},
    {"cov_type": "hac", "time": "month", "lags": 1},
    {"ridge": [0.1, 1, 10]},
    {"ridge": [0.1, 1], "path": True},
    {"lasso": [0.01, 0.1], "cv": 2},
    {"solver": "lapack"},
    {"solver": "descent"},
]


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("options", ONE_BY_ONE, ids=str)
def test_a_window_that_rows_share_is_fitted_once(options, lag, monkeypatch):
    table = panel(firms="abcdefg").assign(w=lambda rows: 1 + rows.index % 3)
    listed, windows_at = set(), WindowLayout._windows_at

    def recording(layout, positions):
        found = windows_at(layout, positions)
        listed.update(found[0].tolist())
        return found

    monkeypatch.setattr(WindowLayout, "_windows_at", recording)
    given = {"time": "month", "lag": lag, "data": table} | options
    fit = quietly(flr.fit_rolling, "x", "y", flr.span(3), **given)
    assert len(listed) == 8 - lag
    for month in range(2 + lag, 8):
        rows = table[table.month.between(month - lag - 2, month - lag)]
        rows = rows.sort_values("month", kind="stable")
        expected = quietly(flr.fit, "x", "y", data=rows, **options)
        for row in np.flatnonzero(table.month == month):
            found = fit[:, row] if "path" in options else fit[row]
            for name in "params", "stderr", "n_obs", "aic":
                assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, err_msg=name)


def test_rows_of_one_window_keep_their_own_penalties():
    table = panel()
    ridges = 1.0 + np.arange(len(table))
    fit = flr.fit_rolling("x", "y", None, time="month", ridge=flr.each(ridges), data=table)
    for row in np.flatnonzero(table.month == 7):
        assert_allclose(fit.params[row], flr.fit("x", "y", ridge=ridges[row], data=table).params)
