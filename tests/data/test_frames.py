"""pandas, Polars and Arrow input gives the fit of its values, without a copy."""

import gc
import subprocess
import sys
from decimal import Decimal
from functools import partial
from itertools import pairwise

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastlinreg as flr
from fastlinreg._core.data import Array
from fastlinreg._data.arguments import read_data, read_design
from fastlinreg._spec import read_spec

ROWS = 61
FEATURES = ["real", "small", "flag", "single"]


def make_table(nulls):
    rng = np.random.default_rng(0)
    columns = {
        "real": rng.normal(5, 2, ROWS),
        "small": rng.integers(-99, 99, ROWS).astype("i1"),
        "flag": rng.random(ROWS) < 0.5,
        "single": rng.normal(size=ROWS).astype("f4"),
        "y": rng.normal(size=ROWS),
        "w": rng.integers(1, 5, ROWS).astype("u2"),
    }
    masks = {name: rng.random(ROWS) < 0.03 * nulls for name in columns}
    table = pa.table({name: pa.array(values, mask=masks[name]) for name, values in columns.items()})
    table = table.append_column("key", pa.array(rng.choice(["b", "a"], ROWS)))
    return table.append_column("when", pa.array(rng.permutation(ROWS).astype("M8[ms]")))


def chunked(table):
    """The same rows, cut differently in each column, at offsets within a byte of a bitmap."""
    cuts = {name: 3 + 5 * at for at, name in enumerate(table.column_names)}
    return pa.table(
        {
            name: pa.chunked_array([*table[name][:cut].chunks, *table[name][cut:].chunks])
            for name, cut in cuts.items()
        }
    )


FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas arrow": lambda table: chunked(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table: pl.from_arrow(table),
    "polars chunked": lambda table: pl.from_arrow(chunked(table), rechunk=False),
    "arrow": chunked,
    "record batch": lambda table: table.to_batches()[0],
    "narwhals": lambda table: nw.from_native(pl.from_arrow(table)),
}


def read(X, y, weights=None, data=None):
    return read_data(X, y, weights, data, read_spec({}))


@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("kind", FRAMES)
def test_every_layout_gives_the_fit_of_the_values(kind, nulls):
    table = make_table(nulls)
    frame = FRAMES[kind](table)
    X = np.array([table[name].to_pylist() for name in FEATURES], float).T
    y, w = (np.array(table[name].to_pylist(), float) for name in ("y", "w"))
    key, when = (table[name].to_numpy() for name in ("key", "when"))
    named, plain = {"weights": "w", "data": frame}, {"weights": w}
    for options in (named, plain):
        options["missing"] = "drop" if nulls else "raise"
    pairs = [
        (flr.fit(FEATURES, "y", **named), flr.fit(X, y, **plain)),
        (flr.fit_groups(FEATURES, "y", "key", **named), flr.fit_groups(X, y, key, **plain)),
        (
            flr.fit_rolling(FEATURES, "y", 25, time="when", groups="key", min_rows=16, **named),
            flr.fit_rolling(X, y, 25, time=when, groups=key, min_rows=16, **plain),
        ),
    ]
    for got, wanted in pairs:
        assert list(got.names[1:]) == FEATURES
        assert np.any(got.ok)
        np.testing.assert_allclose(got.params, wanted.params, rtol=0, atol=1e-10)
        np.testing.assert_array_equal(got.n_obs, wanted.n_obs)


def in_many_chunks(values, nulls, rng):
    """Chunks of 0 to hundreds of rows, each at its own offset into its own buffers."""
    cuts = np.sort([0, *rng.integers(0, len(values), 9), *rng.integers(700, 730, 25), len(values)])
    return pa.chunked_array(
        pa.array(values[:stop].copy(), mask=nulls[:stop])[start:] for start, stop in pairwise(cuts)
    )


@pytest.mark.parametrize("pieces", ["one", "many", "aligned"])
@pytest.mark.parametrize("layout", ["fit", "groups", "rolling", "by time", "targets", "wide"])
def test_long_columns_with_nulls_and_chunks_give_the_fit_of_their_values(kernel, layout, pieces):
    rng, m = np.random.default_rng(0), 3001
    types = ["f8", "f4", "i8", "i2", "f8"] * (28 if layout == "wide" else 1)
    columns = [(rng.normal(size=m) * 50).astype(kind) for kind in types]
    nulls = [rng.random(m) < 0.1 / len(types) for _ in types]
    cut = (
        in_many_chunks if pieces == "many" else lambda values, mask, _: pa.array(values, mask=mask)
    )
    table = pa.table({str(j): cut(columns[j], nulls[j], rng) for j in range(len(types))})
    if pieces == "aligned":
        batches = table.to_batches(max_chunksize=333)
        table = pa.Table.from_batches([batch.take(np.arange(len(batch))) for batch in batches])
    plain = np.where(nulls, np.nan, np.array(columns, float)).T
    split, order = (2 if layout == "targets" else len(types) - 1), rng.permutation(m)
    call = {
        "groups": partial(flr.fit_groups, groups=order % 37),
        "rolling": partial(flr.fit_rolling, window=100, min_rows=20),
        "by time": partial(flr.fit_rolling, window=100, min_rows=20, time=order),
    }.get(layout, flr.fit)
    names = table.column_names
    fit = call(names[:split], names[split:], data=table, missing="drop")
    expected = call(plain[:, :split], plain[:, split:], missing="drop")
    np.testing.assert_array_equal(fit.n_obs, expected.n_obs)
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_null_is_named_by_its_column(kind):
    table = make_table(False).set_column(1, "small", pa.array([1] * 40 + [None] + [2] * 20))
    with pytest.raises(ValueError, match=r"X has a missing value .* row 40, column 'small'"):
        flr.fit(FEATURES, "y", data=FRAMES[kind](table))


def test_columns_are_views_that_outlive_their_frame():
    values, mask = np.arange(1000), np.arange(1000) % 7 == 0
    arrow = pa.chunked_array([pa.array(values, mask=mask)])
    buffer = np.frombuffer(arrow.chunk(0).buffers()[1], np.int64)
    for series, memory in [
        (pd.Series(values, copy=False), values),
        (pd.Series(pd.arrays.IntegerArray(values, mask), copy=False), values),
        (pd.Series(pd.arrays.ArrowExtensionArray(arrow)), buffer),
        (pl.from_arrow(arrow), buffer),
        (arrow.chunk(0), buffer),
    ]:
        X = read(series, values)[0].X
        assert np.shares_memory(
            X.values if isinstance(X, Array) else X.columns[0][0].values, memory
        )
    X = read(pl.Series(values).set(pl.Series(mask), None) * 2, values)[0].X
    gc.collect()
    pl.Series(values) * 3  # would take over the memory, had it been freed
    np.testing.assert_array_equal(X.read().ravel(), np.where(mask, np.nan, 2 * values))


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 copies in assign")
def test_a_pandas_frame_is_one_array_only_where_it_is_one_block():
    block = np.arange(60_000.0).reshape(-1, 3)  # a short frame is read by column anyway
    frame = pd.DataFrame(block, copy=False)
    assert np.shares_memory(read(frame, block)[0].X.values, block)
    mixed = frame.assign(single=np.float32(0.1))
    assert np.shares_memory(read([1, 2], 0, data=mixed)[0].X.values, block)
    assert read([2, 1], 0, data=mixed)[0].X.read()[0, 0].tolist() == [2, 1]
    assert read(np.array(["single"]), 0, data=mixed)[1].features == ("single",)
    assert read(mixed, block)[0].X.rounding.tolist() == [2.0**-52] * 3 + [2.0**-23]
    nullable = pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64")})
    np.testing.assert_array_equal(read(nullable, block[:4])[0].X.read().ravel(), [1, np.nan, 3, 4])


def test_decimals_and_columns_of_nulls():
    items = [Decimal("0.10"), None, Decimal("-1234.56")]
    for series in (pd.Series(items), pl.Series(items), pa.array(items)):
        found = read(series, [1, 2, 3])[0].X.read().ravel()
        np.testing.assert_allclose(found, [0.1, np.nan, -1234.56], rtol=2.0**-52)
    for series in (pd.Series([None, pd.NA]), pl.Series([None, None]), pa.nulls(2)):
        assert np.isnan(read(series, [1, 2])[0].X.read()).all()


@pytest.mark.parametrize("kind", FRAMES)
def test_what_is_not_a_number_is_named(kind):
    table = make_table(False)
    frame = FRAMES[kind](table.append_column("kind", table["key"].dictionary_encode()))
    for name, contents in [("key", "text"), ("when", "dates"), ("kind", "categories")]:
        with pytest.raises(TypeError, match=f"column '{name}' of X must .* holds {contents}"):
            read(["real", name], "y", data=frame)
    with pytest.raises(ValueError, match=r"X needs the column 'reel'.*did you mean 'real'"):
        read(["reel"], "y", data=frame)


@pytest.mark.parametrize("argument", ["y", "weights", "groups", "time"])
def test_pandas_indexes_must_agree(argument):
    frame = make_table(False).to_pandas()
    arguments = {"y": frame.y, "weights": frame.w, "groups": frame.key, "time": frame.when}
    arguments[argument] = arguments[argument][::-1]
    for X, data in [(frame[FEATURES], None), (FEATURES, frame)]:
        with pytest.raises(ValueError, match=f"pandas index of {argument}"):
            flr.fit_rolling(X, window=20, data=data, **arguments)


def test_an_index_can_be_the_keys_or_the_time():
    frame = make_table(False).to_pandas()
    wanted = flr.fit_groups("real", "y", ["key", "flag"], data=frame)
    indexed = frame.set_index(["key", "flag"])
    got = flr.fit_groups("real", "y", indexed.index, data=indexed)
    assert got.keys.tolist() == wanted.keys.tolist()
    np.testing.assert_array_equal(got.params, wanted.params)
    timed = frame.set_index("when")
    got = flr.fit_rolling(timed.real, timed.y, 9, time=timed.index)
    wanted = flr.fit_rolling("real", "y", 9, time="when", data=frame)
    np.testing.assert_array_equal(got.params, wanted.params)


def test_names_need_not_be_text():
    frame = pd.DataFrame(np.arange(12.0).reshape(4, 3))
    data, labels = read([2, 0], 1, data=frame)
    assert (labels.features, labels.targets) == (("2", "0"), ("1",))
    assert data.X.read()[0, 0].tolist() == [2, 0]
    assert read(frame.columns[:2], 2, data=frame)[1].features == ("0", "1")
    assert read([], 2, data=frame)[0].n_features == 0
    frame.columns = pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)])
    assert read([("x", 2)], ("y", 1), data=frame)[0].y.read().ravel().tolist() == [2, 5, 8, 11]


def test_a_list_of_keys_is_not_taken_for_names():
    frame = pd.DataFrame({"a": [1, 2, 3, 5], "b": [1, 3, 2, 8]})
    assert flr.fit_groups("a", "b", list("abab"), data=frame).keys.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="groups needs the column 'c'"):
        flr.fit_groups("a", "b", ["a", "c"], data=frame)


def test_repeated_names_matter_only_where_they_are_used():
    frame = pd.DataFrame(np.ones((4, 4)), columns=["a", "a", "x", "y"])
    assert read(["x"], "y", data=frame)[1].features == ("x",)
    for X, data in [(frame, None), (["a"], frame), (["x", "x"], frame)]:
        with pytest.raises(ValueError, match="more than one column named"):
            read(X, frame.y, data=data)


def test_a_design_is_matched_by_name():
    frame = pl.DataFrame({"b": [1.0], "note": ["text"], "a": [2.0]})
    for X, data in [(frame, None), (None, frame), (["b", "a"], frame)]:
        assert read_design(X, data, 2, ("a", "b"))[0].read().ravel().tolist() == [2, 1]
    with pytest.raises(ValueError, match="needs the column 'c'"):
        read_design(frame, None, 2, ("a", "c"))


def test_a_series_can_weigh_a_stack():
    weights = pl.Series([1.0, None, 2.0])
    found = read(np.ones((2, 3, 1)), pd.DataFrame([[1, 2.0, 3]] * 2), weights)[0]
    np.testing.assert_array_equal(found.weights.read()[..., 0], [[1, np.nan, 2]] * 2)
    np.testing.assert_array_equal(found.y.read()[..., 0], [[1, 2, 3]] * 2)


def test_what_is_not_an_eager_frame_is_refused():
    with pytest.raises(TypeError, match=r"lazy frame.*collect"):
        read(["a"], "a", data=pl.LazyFrame({"a": [1]}))
    with pytest.raises(TypeError, match="data must be a pandas, Polars or Arrow frame, got dict"):
        read(["a"], "a", data={"a": [1]})


def test_polars_needs_no_other_frame_library():
    code = (
        "import sys, polars as pl, fastlinreg as flr\n"
        "frame = pl.DataFrame({'x': [1, None, 4, 3], 'y': [1, 2, 3, 5], 'k': list('aaaa')})\n"
        "flr.fit_groups('x', 'y', 'k', data=frame, missing='drop')\n"
        "assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["category", "Int16", "int8[pyarrow]"])
def test_keys_keep_their_type_in_the_frame_of_a_fit(dtype):
    frame = pd.DataFrame({"x": [1, 2, 4, 3], "key": [7, 7, 5, 5]}).astype({"key": dtype})
    assert flr.fit_groups("x", "x", "key", data=frame).to_frame()["key"].dtype == frame.key.dtype


def test_named_parameters_are_matched_by_name():
    X, y = pd.DataFrame({"a": [1.0, 2, 4], "b": [0.0, 3, 1]}), [6, 13, 11]
    params = pd.Series({"b": 2, "a": 1, "const": 5})
    assert flr.cost(X, y, params) == pytest.approx(0, abs=1e-25)
    assert flr.cost(X, y, pd.DataFrame([params, params + 1])) == pytest.approx(
        [0, (2**2 + 6**2 + 6**2) / 6]
    )
    start = flr.gradient_descent(X, y, init=params, max_iter=0, tol=0)
    assert start.params == pytest.approx([5, 1, 2])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_refusal_of_text_shows_a_formula(library):
    frame = library({"size": [1, 2], "region": ["n", "s"], "floor plan": ["a", "b"], "y": [1, 2]})
    formula = r'flr\.fit\("y ~ size \+ C\(region\) \+ C\(`floor plan`\)", data=df\)'
    with pytest.raises(TypeError, match=f"column 'region' of X .*{formula}"):
        flr.fit(["size", "region", "floor plan"], "y", data=frame)


def test_polars_expressions_and_lazy_frames_are_sent_to_their_module():
    frame = pl.DataFrame({"x": [1, 2, 3], "y": [1, 2, 4]})
    for X, y, options in [
        (pl.col("x"), "y", {"data": frame}),
        (["x", pl.col("x") ** 2], "y", {"data": frame}),
        (["x"], pl.col("y").log(), {"data": frame}),
        (["x"], "y", {"data": frame, "weights": pl.col("x")}),
        (pl.col("x"), pl.col("y"), {}),
        ([pl.col("x")], pl.col("y"), {}),
        (["x"], "y", {"data": frame.lazy()}),
    ]:
        with pytest.raises(TypeError, match=r"fastlinreg\.polars\.fit\(X, y\)"):
            flr.fit(X, y, **options)
