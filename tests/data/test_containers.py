"""Labels, single rows, sparse frames and other containers mean what their library means."""

import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._core.data import Array
from fastlinreg._data.arguments import read_data
from fastlinreg._spec import read_spec

VALUES = np.random.default_rng(0).normal(size=(20, 3))
TABLE = pd.DataFrame(VALUES, columns=["a", "b", "y"]).assign(k=[*"pq"] * 10, w=2.0)
ROWS = {
    "series": lambda table: table.iloc[-1],
    "dict": lambda table: table.iloc[-1].to_dict(),
    "polars": lambda table: pl.from_pandas(table).row(-1, named=True),
    "named tuple": lambda table: list(table.itertuples())[-1],
    "record": lambda table: table.to_records()[-1],
}


def test_the_last_row_is_one_row():
    table = pd.DataFrame({"x": [1, 2, 3], "y": [10, 20, 30]})
    fit = flr.fit(["x"], "y", data=table)
    assert fit.predict(table.iloc[-1]) == pytest.approx([30])
    assert fit.predict(table.x) == pytest.approx([10, 20, 30])
    assert fit.predict(pd.Series([1, 2], ["p", "q"])) == pytest.approx([10, 20])


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("features", [["a"], ["b", "a"]])
def test_a_record_that_names_the_features_is_one_row(kind, features):
    row, last = ROWS[kind](TABLE), TABLE[-1:]
    fit = flr.fit(features, "y", data=TABLE)
    assert_array_equal(fit.predict(row), fit.predict(last), strict=True)
    wanted = fit.predict_interval(last, weights=2)
    for weights in 2, "w", [2]:
        assert_array_equal(fit.predict_interval(row, weights=weights), wanted, strict=True)
    for y in "y", row, VALUES[-1, 2], VALUES[-1:, 2]:
        assert_array_equal(fit.residuals(row, y), fit.residuals(last, last.y), strict=True)

    both = flr.fit(features, ["y", "w"], data=TABLE)
    for y in ["w", "y"], row, [VALUES[-1, 2], 2]:
        assert_array_equal(both.residuals(row, y), both.residuals(last, last), strict=True)
    groups = flr.fit_groups(features, "y", "k", data=TABLE)
    for key in "k", ["k"], "q", ["q"]:
        assert_array_equal(groups.predict(row, groups=key), groups.predict(last, groups="k"))
    pairs = flr.fit_groups(features, "y", ["k", "w"], data=TABLE)
    for key in ["w", "k"], ("q", 2), [("q", 2)]:
        assert_array_equal(pairs.predict(row, groups=key), groups.predict(last, groups="k"))


def test_a_dict_must_be_one_whole_row():
    fit = flr.fit(["a", "b"], "y", data=TABLE)
    assert np.isnan(fit.predict({"a": 1, "b": None})).tolist() == [True]
    with pytest.raises(ValueError, match="needs the column 'b'"):
        fit.predict({"a": 1})
    with pytest.raises(TypeError, match="several values of 'a'"):
        fit.predict({"a": [1, 2], "b": [3, 4]})


def test_rows_and_columns_that_are_both_numbered():
    table = pd.DataFrame(VALUES[:, :2])
    fit = flr.fit([0], 1, data=table)
    wanted = fit.predict(VALUES[:, 0])
    assert_array_equal(fit.predict(table[0]), wanted)
    assert_array_equal(fit.predict(pd.Series(VALUES[:, 0])), wanted)
    assert_array_equal(fit.predict(table.iloc[5]), wanted[5:6])
    with pytest.raises(ValueError, match="may be one row or the column 0"):
        fit.predict(table.iloc[0])


DAYS = pd.date_range("2024-01-01", periods=3)
LABELS = {
    "pivot": (
        pd.MultiIndex.from_product([["r"], [1, 2, 3]]),
        [("r", np.int64(k)) for k in (1, 2, 3)],
    ),
    "pivot of dates": (
        pd.MultiIndex.from_product([["r"], DAYS]),
        [("r", str(day)) for day in DAYS],
    ),
    "floats": ([1.0, 2.0, 2.5], [1, 2, 2.5]),
    "integers": ([1, 2, 3], [1.0, np.int8(2), 3]),
    "timestamps": (DAYS, list(DAYS.to_numpy())),
    "dates as text": (DAYS, list(DAYS.strftime("%Y-%m-%d"))),
    "periods": (DAYS.to_period("D"), list(DAYS.to_period("D"))),
    "spans": (DAYS - DAYS[0], list(DAYS - DAYS[0])),
    "intervals": (pd.interval_range(0, 3), list(pd.interval_range(0, 3))),
    "alike": ([1, "1", "y"], [1, "1", "y"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_are_found_as_pandas_finds_them(kind, tmp_path):
    columns, (a, b, y) = LABELS[kind]
    table = pd.DataFrame(VALUES, columns=columns)
    wanted = flr.fit(VALUES[:, 1::-1], VALUES[:, 2])
    fit = flr.fit([b, a], y, data=table)
    assert_allclose(fit.params, wanted.params, rtol=1e-12)
    fit.save(tmp_path / "fit")
    for copy in fit, flr.load(tmp_path / "fit"):
        assert_allclose(copy.predict(table), wanted.predict(VALUES[:, 1::-1]), rtol=1e-12)
        assert_array_equal(copy.predict(table.iloc[3]), copy.predict(table[3:4]))
    for at, label in enumerate([a, b]):
        for alone in flr.fit(label, y, data=table), flr.fit(table[label], table[y]):
            assert_allclose(alone.params, flr.fit(VALUES[:, at], VALUES[:, 2]).params, rtol=1e-12)
            assert_array_equal(alone.predict(table), alone.predict(VALUES[:, at]))


@pytest.mark.parametrize("groups", [7, ("k", 1), [8, 7]])
def test_any_label_names_the_keys_of_new_rows(groups):
    columns = {"x": TABLE.a, "y": TABLE.y, 7: TABLE.k, 8: TABLE.w, ("k", 1): TABLE.k}
    table = pd.DataFrame(columns)
    fit = flr.fit_groups("x", "y", groups, data=table)
    wanted = flr.fit_groups("a", "y", "k", data=TABLE).predict(TABLE, groups="k")
    assert_array_equal(fit.predict(table, groups=groups), wanted)
    assert_array_equal(fit.predict(table.iloc[3], groups=groups), wanted[3:4])


def test_a_number_is_not_its_text():
    with pytest.raises(ValueError, match=r"needs the column '1', .* did you mean 1\?"):
        flr.fit("1", 2, data=pd.DataFrame(VALUES))


def test_the_top_of_a_pivot_stands_for_its_columns():
    columns = pd.MultiIndex.from_tuples([("x", "a"), ("x", "b"), ("y", "a")])
    table = pd.DataFrame(VALUES, pd.RangeIndex(20, 0, -1, name="t"), columns)
    fit = flr.fit_rolling("x", ("y", "a"), 5, time="t", data=table)
    wanted = flr.fit_rolling(VALUES[:, :2], VALUES[:, 2], 5, time=-np.arange(20))
    assert_array_equal(fit.params, wanted.params)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_an_undefined_figure_is_null(library, long):
    fit = flr.fit_rolling(VALUES[:, 0], VALUES[:, 2], 5)
    frame = pl.DataFrame(fit.to_frame(library=library, long=long))
    for name, column in fit.to_frame(library="pandas", long=long).items():
        assert_array_equal(frame[name].is_null(), column.isna())
    assert frame.filter(pl.col("estimate" if long else "x0") > 1e9).is_empty()


def test_xarray_in_memory_is_an_array():
    xr = pytest.importorskip("xarray")
    pytest.importorskip("dask.array")
    X, y, keys = VALUES[:, :2], VALUES[:, 2], np.arange(20) % 2
    for call in flr.fit, partial(flr.fit_rolling, window=5), partial(flr.cost, params=[0, 1, 2]):
        found, wanted = call(xr.DataArray(X), xr.DataArray(y)), call(X, y)
        assert_array_equal(getattr(found, "params", found), getattr(wanted, "params", wanted))
    fit = flr.fit_groups(*map(xr.DataArray, (X, y, keys)), weights=xr.DataArray(keys + 1))
    wanted = flr.fit_groups(X, y, keys, weights=keys + 1).predict(X, groups=keys)
    assert_array_equal(fit.predict(xr.DataArray(X), groups=xr.DataArray(keys)), wanted)
    with pytest.raises(TypeError, match="X is a Dask collection"):
        flr.fit(xr.DataArray(X).chunk(), y)


def test_an_old_polars_is_named(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.32.3")
    with pytest.raises(ImportError, match=r"groups needs Polars 1\.36 or later, but 1\.32\.3"):
        flr.fit_groups([1, 2], [1, 2], pl.Series([1, 1]))


def indicators(n_rows, n_levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.normal(size=n_rows), "k": np.arange(n_rows) % n_levels})
    y = table.price * 2 + table.k + rng.normal(size=n_rows)
    return pd.get_dummies(table, columns=["k"], sparse=True, drop_first=True, dtype=float), y


def test_sparse_columns_stay_sparse():
    X, y = indicators(40_000, 200)
    flr.fit(X[:400], y[:400])  # imports SciPy
    tracemalloc.start()
    fitted = flr.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.size  # a quarter of the dense matrix
    assert np.std(y - fitted) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("fill", [0.0, 1.0, np.nan])
def test_sparse_columns_give_the_fit_of_their_values(fill):
    X, y = indicators(120, 5)
    dense = X.to_numpy(float)
    dense[7, 2] = np.nan
    X = pd.DataFrame(dense).astype(pd.SparseDtype(float, fill))
    X[0] = pd.array(dense[:, 0], "Float64")
    for call in (
        partial(flr.fit, cov_type="hc1"),
        partial(flr.fit_groups, groups=np.arange(120) % 2),
        partial(flr.fit_rolling, window=30, min_rows=20),
    ):
        fit, wanted = (quietly(call, one, y, missing="drop") for one in (X, dense))
        assert_allclose(fit.params, wanted.params, rtol=1e-9)
        assert_allclose(fit.stderr, wanted.stderr, rtol=1e-9)
    with pytest.raises(ValueError, match=r"missing value .* row 7"):
        flr.fit(X, y)


@pytest.mark.parametrize("last", [2**62 + 1, None])
@pytest.mark.parametrize(
    "make",
    [
        partial(np.array, dtype=object),
        partial(pd.Series, dtype=object),
        partial(pl.Series, dtype=pl.Int128),
        lambda items: [item and Decimal(item) for item in items],
        lambda items: pl.Series(items).cast(pl.Decimal(30, 0)),
        lambda items: pa.array(items).cast(pa.decimal128(30, 0)),
    ],
)
def test_whole_numbers_are_not_rounded_on_the_way_in(make, last):
    X = read_data(make([2**53 + 1, last]), [1, 2], None, None, read_spec({}))[0].X
    values = X.values if isinstance(X, Array) else X.columns[0][0].values
    assert int(values.flat[0]) == 2**53 + 1
    assert_array_equal(X.read().ravel(), [2.0**53, np.nan if last is None else float(last)])


def test_whole_numbers_beyond_64_bits_become_floats():
    items = [2**70, 1]
    for column in items, pl.Series(items, dtype=pl.Int128), pa.array(map(Decimal, items)):
        X = read_data(column, [1, 2], None, None, read_spec({}))[0].X
        assert X.read().ravel().tolist() == items
