"""A ``Fit`` as an object: indexing, choosing rates, and reading it as text or as a frame."""

import gc
import pickle
import weakref
from xml.etree import ElementTree

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._result import export

FIGURES = ("params", "stderr", "pvalue", "cov", "rss", "r2", "n_obs", "status", "aliased", "ridge")
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
MASK = np.array([[True, False, True], [False, False, True]])


def columns_of(frame):
    return nw.from_native(frame).to_dict(as_series=False)


@pytest.mark.parametrize(
    "index",
    [
        1,
        np.int8(-1),
        (0, 2, 3),
        (..., 1),
        np.s_[:, ::-1],
        np.s_[1:, ..., :2],
        np.s_[5:],
        [1, 1, 0],
        [],
        np.s_[:, [2, -3]],
        MASK,
        (MASK, 0),
        (0, np.arange(12).reshape(3, 4) % 5 == 0),
        (),
    ],
    ids=repr,
)
def test_indexing_a_fit_indexes_its_arrays(index):
    fit = flr.fit(*ordinary((2, 3, 9, 2), (4,)), full_cov=True)
    part = fit[index]
    entries = np.arange(24).reshape(2, 3, 4)[index]
    assert part.shape == entries.shape
    for name in FIGURES:
        whole = getattr(fit, name)
        assert_array_equal(getattr(part, name), whole.reshape(24, *whole.shape[3:])[entries])


def test_axes_keep_their_meaning():
    X, Y = ordinary((3, 9, 2), (3,))
    fit = flr.fit(X, Y)
    assert_allclose(fit[1].predict(X[1]), fit.predict(X)[1])
    assert_allclose(fit[:, 1].predict(X), fit.predict(X)[..., 1])
    assert fit[fit.ok].predict(X[0]).shape == (9, 9)


def test_keys_names_and_index_follow_a_selection():
    X, Y = ordinary((24, 1), (2,))
    table = pd.DataFrame({"x": X[:, 0], "u": Y[:, 0], "v": Y[:, 1], "k": list("cab") * 8})
    table.index += 100
    groups = flr.fit_groups("x", ["u", "v"], "k", data=table)
    assert list(groups[::-1].keys) == ["c", "b", "a"]
    assert_array_equal(groups[::-1].get("a").params, groups[0].params)
    assert groups[0].keys is None
    assert list(groups[[2], ::-1].to_frame()["target"]) == ["v", "u"]
    assert repr(groups[0, 1]).startswith("Fit of v")
    with pytest.raises(KeyError, match="'c'"):
        groups[:2].get("c")
    windows = flr.fit_rolling("x", "u", 5, data=table)
    assert list(windows[windows.ok].to_frame().index) == list(range(104, 124))
    assert_array_equal(windows[10:].predict(table[10:]), windows.predict(table)[10:])


@pytest.mark.parametrize(
    ("index", "error"),
    [
        *[(index, IndexError) for index in (3, -4, [0, 3], (0, 0, 0), [True], (..., ...))],
        (([0], [1]), IndexError),
        *[(index, TypeError) for index in ("a", 1.0, None, True, [[0]], [0.5])],
    ],
    ids=repr,
)
def test_a_wrong_index_is_refused(index, error):
    with pytest.raises(error):
        flr.fit(*ordinary((3, 9, 2), (2,)))[index]


def test_a_batch_is_a_sequence_and_one_problem_is_not():
    fit = flr.fit(*ordinary((3, 9, 2)))
    assert [one.r2 for one in fit] == list(fit.r2)
    assert fit[0].status is flr.Status.OK
    assert isinstance(fit[0].intercept, float)
    assert fit[0]
    for use in (len, iter, lambda one: one.get(0)):
        with pytest.raises(TypeError):
            use(fit[0])


def test_one_problem_does_not_hold_the_batch():
    fit = flr.fit(*ordinary((2000, 6, 2)), full_cov=True)
    stored = weakref.ref(fit._estimates.params)
    parts = fit[7], fit[7:9]
    del fit
    gc.collect()
    assert stored() is None
    assert all(len(pickle.dumps(part)) < 3000 for part in parts)


def test_figures_cannot_be_changed_by_accident():
    X, y = ordinary((3, 9, 2))
    fit = flr.fit(X, y, full_cov=True)
    before = fit.predict(X)
    for name in (*FIGURES, "coef", "intercept", "sigma", "ok"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(fit, name)[0] = 0
        with pytest.raises(AttributeError, match="read-only"):
            setattr(fit, name, 0)
    fit.names.clear()
    frame = fit.to_frame(library="pandas")
    frame.iloc[0, 1:4] = 0
    assert fit.names == ["intercept", "x0", "x1"]
    assert_array_equal(fit.predict(X), before)


def test_best_takes_the_fastest_rate_that_converges():
    X, y = ordinary((2, 40, 2))
    X[1, :, 1] = X[1, :, 0] + X[1, :, 1] / 2  # its curvature is too great for a rate of 1.3
    sweep = quietly(flr.gradient_descent, X, y, learning_rate=[1e-6, 0.1, 1.3, 0.3, 50])
    best = sweep.best()
    choice = np.where(sweep.ok, sweep.n_iter, np.inf).argmin(axis=0)
    assert list(choice) == [2, 3]
    assert list(best.learning_rate) == [1.3, 0.3]
    assert_array_equal(best.params, sweep.params[choice, [0, 1]])
    assert best.best() is best


def test_best_takes_the_least_cost_where_steps_say_nothing():
    X, y = ordinary((40, 2))
    rates = [1e-9, 0.1, 0.01, 50]
    for options in ({"max_iter": 5}, {"max_iter": 5, "tol": 0}, {"cost_tol": 1e-4}):
        sweep = quietly(flr.gradient_descent, X, y, learning_rate=rates, **options)
        assert sweep.best().learning_rate == 0.1
    assert quietly(flr.gradient_descent, X, y, learning_rate=[90, 50]).best().learning_rate == 50


def test_the_warning_points_at_the_caller_and_names_each_trouble():
    X, y = ordinary((12, 3))
    X[:6, 2] = 2 * X[:6, 0]
    table = pl.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y, "k": list("ppppppqqqqqr")}
    )
    with pytest.warns(flr.FitWarning) as caught:
        flr.fit_groups(["a", "b", "c"], "y", "k", data=table, min_rows=2)
    (warning,) = caught
    assert warning.filename == __file__
    count, singular, short = str(warning.message).splitlines()
    assert count.startswith("2 of 3 fits")
    assert singular.startswith("1 RANK_DEFICIENT (group 'p'): columns 'a', 'c' are linearly")
    assert short.startswith("1 TOO_FEW_ROWS (group 'r'): fewer than min_rows=2")


def test_the_table_of_one_problem_holds_its_figures():
    fit = flr.fit(*ordinary((30, 2)))
    rows = {line.split()[0]: line.split()[1:] for line in fit.summary(0.9).splitlines() if line}
    expected = np.c_[fit.params, fit.stderr, fit.tvalue, fit.pvalue, fit.conf_int(0.9)]
    assert_allclose(np.array([rows[name] for name in fit.names], float), expected, rtol=5e-3)
    assert rows["estimate"][-2:] == ["5%", "95%"]
    assert repr(fit) == repr(fit.summary()) == str(fit.summary())


def test_the_table_names_dependent_columns():
    X, y = ordinary((30, 2))
    text = quietly(
        flr.fit, pd.DataFrame({"cm": X[:, 0], "age": X[:, 1], "mm": 10 * X[:, 0]}), y
    ).summary()
    assert [line.split()[0] for line in text.splitlines() if line.endswith("aliased")] == [
        "cm",
        "mm",
    ]
    assert "'cm', 'mm' are linearly dependent" in text


def test_the_overview_holds_statuses_and_spreads():
    X, y = ordinary((2000, 8, 2))
    y[:3] = np.nan
    fit = quietly(flr.fit, X, y, missing="drop")
    text = fit.summary()
    assert "1,997 OK, 3 TOO_FEW_ROWS" in text
    (row,) = [line.split()[1:] for line in text.splitlines() if line.startswith("x1")]
    expected = np.nanquantile(fit.coef[:, 1], [0, 0.25, 0.5, 0.75, 1])
    assert_allclose(np.array(row, float), expected, rtol=1e-4)


def every_kind_of_fit():
    X, Y = ordinary((2, 12, 2), (2,))
    x, y = X[0], Y[0, :, 0]
    return [
        flr.fit(X, Y, ridge=[1, 2]),
        flr.fit(x, y, ridge=[1, 2]),
        flr.fit(x, y, degree=2, intercept=False, cov_type="hc1"),
        flr.fit(X[:0], Y[:0]),
        flr.fit(x[:0], y[:0]),
        flr.fit(x[:, :0], y, intercept=False),
        flr.fit(*ordinary((5, 300))),
        flr.fit_groups(x, Y[0], (np.arange(12) % 2, np.array(["a"] * 12))),
        flr.fit_rolling(x, Y[0], 5),
        flr.gradient_descent(x, y, method="conjugate"),
        flr.gradient_descent(x, y, learning_rate=[0.1, 9]),
        flr.gradient_descent(X, Y, learning_rate=[0.1, 9]),
    ]


def test_every_kind_of_fit_can_be_read():
    for fit in quietly(every_kind_of_fit):
        assert 3 < len(quietly(repr, fit).splitlines()) < 35
        assert (
            ElementTree.fromstring(fit._repr_html_().replace("<br>", "")).find("table/tbody")
            is not None
        )
        for library in ("pandas", "polars", "pyarrow"):
            assert len(quietly(fit.to_frame, library=library)) == np.size(fit.ok)
            assert len(quietly(fit.to_frame, library=library, long=True)) == fit.params.size


def test_names_stay_text():
    X, y = ordinary((12, 1))
    name = "<script>alert(1)</script>\x1b[2J\n&"
    table = pd.DataFrame({name: X[:, 0], "twice": 2 * X[:, 0], "<y>": y, "k": ["<b>"] * 12})
    groups = quietly(flr.fit_groups, [name, "twice"], "<y>", "k", data=table)
    for fit in (groups, groups[0]):
        for html in (fit._repr_html_(), fit.summary()._repr_html_()):
            assert "&lt;script&gt;" in html
            assert not any(tag in html for tag in ("<script", "<b>", "<y>"))
        assert "\x1b" not in repr(fit)


@FRAMES
def test_a_frame_of_groups_joins_back(frame):
    X, y = ordinary((24, 1))
    table = frame({"x": X[:, 0], "y": y, "shop": list("cab") * 8, "year": [1, 2] * 12})
    fit = flr.fit_groups("x", "y", ["shop", "year"], data=table)
    result = fit.to_frame(stats=["stderr", "pvalue", "upper"], level=0.9)
    assert type(result) is type(table)
    columns = columns_of(result)
    assert list(columns)[:4] == ["shop", "year", "intercept", "x"]
    assert columns["status"] == ["OK"] * 6
    assert_array_equal(columns["x_upper"], fit.conf_int(0.9)[:, 1, 1])
    assert_array_equal([columns["x_pvalue"], columns["r2"]], [fit.pvalue[:, 1], fit.r2])
    joined = nw.from_native(table).join(nw.from_native(result), on=["shop", "year"], suffix="_fit")
    fitted = joined["intercept"] + joined["x_fit"] * joined["x"]
    assert_allclose(fitted.to_numpy(), fit.predict(data=joined, groups=["shop", "year"]))


@FRAMES
def test_a_long_frame_has_a_row_for_each_parameter(frame):
    X, Y = ordinary((24, 1), (2,))
    table = frame({"x": X[:, 0], "u": Y[:, 0], "v": Y[:, 1], "k": [5, 3] * 12})
    fit = flr.fit_groups("x", ["u", "v"], "k", data=table)
    columns = columns_of(fit.to_frame(long=True))
    assert " ".join(columns) == "k target name estimate stderr tvalue pvalue lower upper"
    assert columns["k"] == [3] * 4 + [5] * 4
    assert columns["target"] == list("uuvv") * 2
    assert columns["name"] == ["intercept", "x"] * 4
    assert_array_equal(columns["estimate"], fit.params.ravel())
    assert_array_equal(columns["lower"], fit.conf_int()[..., 0].ravel())


def test_a_frame_says_where_each_problem_is():
    X, Y = ordinary((2, 3, 9, 1), (2,))
    fit = flr.gradient_descent(X, Y, learning_rate=[0.5, 0.2])
    result = fit.to_frame()
    assert list(result)[:4] == ["learning_rate", "problem0", "problem1", "target"]
    assert result.iloc[17, :4].tolist() == [0.2, 0, 2, 1]
    assert result.loc[17, ["x0", "n_iter"]].tolist() == [
        fit.coef[1, 0, 2, 1, 0],
        fit.n_iter[1, 0, 2, 1],
    ]


def test_a_rolling_frame_keeps_the_index():
    X, Y = ordinary((9, 1), (2,))
    index = pd.Index(list("zzyxwvuts"), name="day")
    fit = flr.fit_rolling(pd.DataFrame(X, index), pd.DataFrame(Y, index), 4)
    pd.testing.assert_index_equal(fit[:, 0].to_frame().index, index)
    pd.testing.assert_index_equal(fit.to_frame().index, index.repeat(2))
    assert list(fit.to_frame()["status"]) == ["TOO_FEW_ROWS"] * 6 + ["OK"] * 12
    assert fit[:, 0].to_frame(library="polars")["row"].to_list() == list(range(9))


@FRAMES
def test_colliding_names_lose_nothing(frame):
    names = ["r2", "intercept", "a", "a_stderr", "status", "r2_"]
    X, y = ordinary((30, 6))
    keys = pd.Series([0, 1] * 15, name="a")
    fit = flr.fit_groups(frame(dict(zip(names, X.T, strict=True))), y, keys)
    assert fit.names == ["intercept_", *names]
    columns = columns_of(fit.to_frame())
    assert columns["a"] == [0, 1]
    for title, expected in [
        ("a_", fit.coef[:, 2]),
        ("r2", fit.coef[:, 0]),
        ("r2_", fit.coef[:, 5]),
        ("r2__", fit.r2),
        ("intercept", fit.coef[:, 1]),
        ("intercept_", fit.intercept),
        ("a_stderr", fit.coef[:, 3]),
        ("a_stderr_", fit.stderr[:, 3]),
        ("status_", ["OK", "OK"]),
    ]:
        assert_array_equal(columns[title], expected, title)


def test_arrays_get_a_frame_of_an_installed_library(monkeypatch):
    fit = flr.fit(*ordinary((9, 2)))
    assert isinstance(fit.to_frame(), pd.DataFrame)
    monkeypatch.setattr(export, "find_spec", lambda name: name == "pyarrow")
    assert isinstance(fit.to_frame(), pa.Table)
    with pytest.raises(ImportError, match="pip install polars"):
        fit.to_frame(library="polars")
    with pytest.raises(ValueError, match="library must be"):
        fit.to_frame(library="excel")
