"""Keys of every type: the order of rows, and finding, joining, exporting and storing keys."""

import datetime as dt
import json
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastlinreg as flr
from fastlinreg._data.arguments import read_data
from fastlinreg._data.keys.keys import Keys, read_groups
from fastlinreg._data.keys.sorting import compacted
from fastlinreg._data.windows import read_windows
from fastlinreg._spec import read_spec


def blank(n_rows, **options):
    zeros, options = np.broadcast_to(0.0, n_rows), read_spec(options)
    return (*read_data(zeros, zeros, None, None, options), options)


def group(keys, n_rows=None, **options):
    if n_rows is None:
        n_rows = len(keys[0] if isinstance(keys, tuple) else keys)
    return read_groups(keys, None, *blank(n_rows, **options))


def members(groups):
    order = np.arange(groups.offsets[-1]) if groups.order is None else groups.order
    assert groups.offsets[0] == 0
    assert groups.offsets[-1] == len(order)
    return [rows.tolist() for rows in np.split(order, groups.offsets[1:])[:-1]]


def expected_members(keys):
    distinct = sorted({key for key in keys if key is not None})
    return [[row for row, key in enumerate(keys) if key == wanted] for wanted in distinct]


def stored(keys):
    meta, arrays = keys.to_stored()
    assert all(array.dtype != object for array in arrays.values())
    return Keys.from_stored(json.loads(json.dumps(meta)), arrays)


RANKS = [2, 0, None, 1, 2, 0, 0]
WORDS = ["a", "b\0", "é, and too long to be inlined"]
DAYS = [dt.date(1960, 1, 1), dt.date(2020, 2, 29), dt.date(2021, 1, 1)]
INSTANTS = [dt.datetime(2020, 10, 25, hour, 30) for hour in (0, 1, 2)]
ZONED = [instant.replace(tzinfo=dt.UTC) for instant in INSTANTS]  # the clocks go back in Paris
SPANS = [dt.timedelta(seconds=s) for s in (-1, 0, 5)]
DECIMALS = [Decimal("-1.50"), Decimal("0.10"), Decimal("7.00")]
CLOCKS = [dt.time(1), dt.time(2, 30), dt.time(23)]
BINS = list(pd.interval_range(0, 3))


def in_pandas(dtype):
    return lambda items: pd.Series(items, dtype=dtype)


def in_polars(dtype):
    return lambda items: pl.concat(
        [pl.Series(part, dtype=dtype) for part in (items[:3], items[3:])], rechunk=False
    )


def in_arrow(dtype):
    return lambda items: pa.chunked_array([items[:1] + items[:3], [], items[3:]], dtype)[1:]


def masked(dtype):
    return lambda items: np.ma.array(
        [np.ones((), dtype)[()] if item is None else item for item in items],
        mask=[item is None for item in items],
        dtype=dtype,
    )


PARIS = "Europe/Paris"
KINDS = {
    "list of text": (WORDS, list),
    "list of huge integers": ([-(2**70), 2**64, 2**64 + 1], list),
    "list of dates": (DAYS, list),
    "list of zoned": (ZONED, list),
    "objects": ([(1, "a"), (1, "b"), (2, "a")], lambda items: np.fromiter(items, object)),
    "int8": ([-128, 0, 127], masked("i1")),
    "int64": ([-(2**63), 0, 2**63 - 1], masked("i8")),
    "uint64": ([2**64 - 3, 2**64 - 2, 2**64 - 1], masked("u8")),
    "big-endian": ([-1, 1, 256], masked(">i4")),
    "float32": ([-np.inf, 0.1, 2.5], lambda items: np.array(items, "f4")),
    "longdouble": ([-1.0, 0.0, 2.5], lambda items: np.array(items, "g")),
    "unicode": (["a", "ab", "é" * 9], masked("U9")),
    "bytes": ([b"a", b"ab", b"c"], masked("S3")),
    "days": (DAYS, lambda items: np.array(items, "M8[D]")),
    "big-endian times": (INSTANTS, lambda items: np.array(items, "M8[ns]").astype(">M8[ns]")),
    "spans": (SPANS, lambda items: np.array(items, "m8[s]")),
    "pandas object": (WORDS, in_pandas(object)),
    "pandas string": (WORDS, in_pandas("string")),
    "pandas python string": (WORDS, in_pandas("string[python]")),
    "pandas Int16": ([-3, 0, 900], in_pandas("Int16")),
    "pandas arrow": ([-3, 0, 2**60], in_pandas("int64[pyarrow]")),
    "pandas dates": (DAYS, in_pandas(object)),
    "pandas zoned": (ZONED, in_pandas(f"datetime64[ns, {PARIS}]")),
    "pandas periods": (list(pd.period_range("2020", periods=3, freq="M")), in_pandas("period[M]")),
    "pandas category": (WORDS, in_pandas(pd.CategoricalDtype(["z", *WORDS[::-1]], True))),
    "pandas sorted category": ([1, 5, 9], in_pandas(pd.CategoricalDtype([0, 1, 5, 9]))),
    "pandas bins": (BINS, in_pandas(pd.CategoricalDtype(BINS, True))),
    "polars string": (WORDS, in_polars(pl.String)),
    "polars categorical": (WORDS, in_polars(pl.Categorical)),
    "polars enum": (WORDS, in_polars(pl.Enum(["z", *WORDS[::-1]]))),
    "polars uint8": ([0, 7, 255], in_polars(pl.UInt8)),
    "polars int128": ([0, 7, 2**100], in_polars(pl.Int128)),
    "polars date": (DAYS, in_polars(pl.Date)),
    "polars zoned": (ZONED, in_polars(pl.Datetime("ms", PARIS))),
    "polars duration": (SPANS, in_polars(pl.Duration("ns"))),
    "polars decimal": (DECIMALS, in_polars(pl.Decimal(10, 2))),
    "polars time": (CLOCKS, in_polars(pl.Time)),
    "polars binary": ([b"", b"\0", b"a"], in_polars(pl.Binary)),
    "arrow string": (WORDS, in_arrow(pa.string())),
    "arrow string view": (WORDS, in_arrow(pa.string_view())),
    "arrow dictionary": (WORDS, in_arrow(pa.dictionary(pa.int8(), pa.string()))),
    "arrow float": ([-1.5, 0.0, 3.0], in_arrow(pa.float32())),
    "arrow date32": (DAYS, in_arrow(pa.date32())),
    "arrow date64": (DAYS, in_arrow(pa.date64())),
    "arrow zoned": (ZONED, in_arrow(pa.timestamp("s", PARIS))),
    "arrow decimal": (DECIMALS, in_arrow(pa.decimal128(10, 2))),
    "arrow time": (CLOCKS, in_arrow(pa.time32("s"))),
}


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKindOfKey:
    @staticmethod
    def column(kind, ranks=RANKS):
        values, make = KINDS[kind]
        return make([None if rank is None else values[rank] for rank in ranks])

    def test_rows_are_sorted_by_value(self, kind):
        for ranks in (RANKS, [2, 0, 1, 2, 0], [0, 0, 1, 2], [None, 0, 1, 1], []):
            groups, keys = group(self.column(kind, ranks), missing="drop")
            assert members(groups) == expected_members(ranks)
            assert len(keys) == len(expected_members(ranks))

    def test_a_missing_key_is_named(self, kind):
        with pytest.raises(ValueError, match=r"groups has a missing value at row 2.*drop"):
            group(self.column(kind))

    def test_as_one_of_several(self, kind):
        other = [1, 1, 1, 0, 0, 1, 0]
        groups, keys = group((other, self.column(kind)), missing="drop")
        pairs = [None if b is None else (a, b) for a, b in zip(other, RANKS, strict=True)]
        assert members(groups) == expected_members(pairs)
        assert [keys.find(key) for key in keys.values] == list(range(len(keys)))

    def test_keys_are_found_again(self, kind):
        _, made = group(self.column(kind), missing="drop")
        for keys in (made, stored(made), pickle.loads(pickle.dumps(made))):
            np.testing.assert_array_equal(keys.values, made.values, strict=True)
            assert [keys.find(value) for value in KINDS[kind][0]] == [0, 1, 2]
            assert keys.locate(keys.values, None).tolist() == [0, 1, 2]
            assert keys.locate(self.column(kind), None).tolist() == [2, 0, -1, 1, 2, 0, 0]
            assert keys.take([2, 0]).locate(self.column(kind, [0, 1, 2]), None).tolist() == [
                1,
                -1,
                0,
            ]
            assert len({keys.describe(at) for at in range(3)}) == 3


@pytest.mark.parametrize("kind", [k for k in KINDS if k.startswith(("pandas", "polars", "arrow"))])
def test_keys_return_in_the_type_they_came_in(kind):
    values, make = KINDS[kind]
    _, keys = group(make([values[rank] for rank in (2, 0, 1, 0)]))
    wanted = make(values)
    got = keys.to_series(keys.library)["key"].to_native()
    loaded = stored(keys).to_series(keys.library)["key"].to_native()
    if keys.library == "pandas":
        pd.testing.assert_series_equal(got, wanted, check_names=False)
        assert loaded.tolist() == wanted.tolist()
    elif keys.library == "polars":
        assert got.dtype == loaded.dtype == wanted.dtype
        assert got.to_list() == loaded.to_list() == wanted.to_list()
    else:
        assert got.type == loaded.type == wanted.type
        assert got.to_pylist() == loaded.to_pylist() == wanted.to_pylist()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    "kind", ["list of text", "list of zoned", "int8", "big-endian", "unicode", "days", "spans"]
)
def test_plain_keys_go_into_any_library(kind, library):
    values, make = KINDS[kind]
    found = group(make(values))[1].to_series(library)["key"].to_list()
    assert [
        key.date() if kind == "days" and library == "pandas" else key for key in found
    ] == values


def test_the_two_zeros_are_one_key():
    groups, keys = group(np.array([-0.0, 1.0, 0.0]))
    assert members(groups) == [[0, 2], [1]]
    assert not np.signbit(keys.values[0])


def test_booleans_are_keys():
    for make in (np.array, list, in_pandas("boolean"), in_polars(pl.Boolean), in_arrow(pa.bool_())):
        groups, keys = group(make([True, False, True, True]))
        assert members(groups) == [[1], [0, 2, 3]]
        assert keys.values.dtype == bool


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ([1, "1", 2], TypeError, "one sortable type"),
        (np.array([1j, 2, 3]), TypeError, "sortable type, got complex"),
        (np.zeros((3, 2)), ValueError, r"one dimension; got shape \(3, 2\)"),
        ([1, 2], ValueError, "groups has 2 values, but there are 3 rows"),
        (([1, 2, 3], [1]), ValueError, "has 1 values"),
        ("store", TypeError, "needs data="),
        (None, TypeError, "got None"),
        (7, ValueError, "got int"),
        (pl.Series([[1], [2], [3]]), TypeError, "sortable"),
    ],
)
def test_bad_keys(keys, error, message):
    with pytest.raises(error, match=message):
        group(keys, 3)


def large_keys(kind, n_rows):
    dense = np.random.default_rng(0).integers(-700, 3000, n_rows)
    return {
        "dense": lambda: dense,
        "strided": lambda: dense.astype("i2").repeat(2)[::-2],
        "outlier": lambda: np.where(np.arange(n_rows) == 77, 50_000, dense),
        "far outlier": lambda: np.where(np.arange(n_rows) == 77, 2**62, dense),
        "sparse": lambda: dense << 40,
        "distinct": lambda: np.random.default_rng(0).random(n_rows),
        "sorted": lambda: np.sort(dense),
        "sorted but the end": lambda: np.append(np.sort(dense)[1:], 0),
        "two sorted halves": lambda: np.tile(np.sort(dense[::2]), 2),
        "text": lambda: dense.astype("U5"),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("dense", "strided", "outlier", "far outlier", "sparse", "distinct", "text"),
        *("sorted", "sorted but the end", "two sorted halves"),
    ],
)
def test_many_rows_on_any_number_of_threads(kind):
    values = large_keys(kind, 200_000)
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(values, kind="stable")
    chunked = pa.chunked_array(np.split(values, [5, 70_000, 70_001, 150_000]))
    for column, threads in [(values, 1), (values, 2), (values, 3), (chunked, 3)]:
        groups, keys = group(column, threads=threads)
        np.testing.assert_array_equal(keys.values, distinct)
        np.testing.assert_array_equal(np.diff(groups.offsets), counts)
        np.testing.assert_array_equal(groups.order, None if kind == "sorted" else order)


def test_several_keys_whose_combinations_pass_64_bits():
    rng = np.random.default_rng(1)
    columns = tuple(rng.integers(0, 10**9, 3000)[rng.integers(0, 3000, 5000)] for _ in range(7))
    groups, keys = group(columns)
    np.testing.assert_array_equal(groups.order, np.lexsort(columns[::-1]))
    assert keys.values.tolist() == sorted(set(zip(*(c.tolist() for c in columns), strict=True)))
    assert keys.locate(keys.values, None).tolist() == list(range(len(keys)))


def test_grouping_keeps_one_index_for_each_row():
    values = large_keys("dense", 1_000_000)
    tracemalloc.start()
    group(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * len(values)


PAIRS = st.lists(st.tuples(st.integers(-2, 3), st.sampled_from(["", "a", "ab", "b"])), max_size=12)


@given(PAIRS, PAIRS)
def test_union(ours, theirs):
    first = group((np.array([a for a, _ in ours], "i1"), [b for _, b in ours]))[1]
    second = group(([float(a) for a, _ in theirs], np.array([b for _, b in theirs], "U")))[1]
    both, where_first, where_second = first.union(second)
    assert both.values.tolist() == sorted({*ours, *theirs})
    assert both.values[where_first].tolist() == first.values.tolist()
    assert both.values[where_second].tolist() == second.values.tolist()


def test_keys_of_different_types_are_compared_exactly():
    _, keys = group(np.array([2**53, 2**53 + 1]))
    assert keys.locate(np.array([2.0**53, 0.5]), None).tolist() == [0, -1]
    assert keys.locate(np.array([2**53 + 1, 2**63], "u8"), None).tolist() == [1, -1]
    with pytest.raises(TypeError, match="are numbers, but groups holds text"):
        keys.locate(["a"], None)
    for unknown in ("a", 3, None, (1, 2), np.nan, [1]):
        with pytest.raises(KeyError):
            keys.find(unknown)


def test_dates_are_found_in_any_unit_but_not_across_zones():
    _, days = group(np.array(DAYS, "M8[D]"))
    assert days.find("2020-02-29") == days.find(pd.Timestamp(DAYS[1])) == 1
    assert days.describe(1) == "2020-02-29"
    _, zoned = group(ZONED)
    assert zoned.find(pd.Timestamp(ZONED[1]).tz_convert(PARIS)) == 1
    with pytest.raises(TypeError, match="zone-aware"):
        zoned.locate(pd.Series(INSTANTS), None)
    with pytest.raises(KeyError, match="zone-aware"):
        zoned.find(INSTANTS[0])


def windows(n_rows, window=3, time=None, groups=None, lag=0, halflife=None, **options):
    return read_windows(window, time, groups, lag, halflife, None, *blank(n_rows, **options))[0]


@pytest.mark.parametrize("kind", KINDS)
def test_any_sortable_time_but_words_orders_the_rows(kind):
    time = TestEveryKindOfKey.column(kind)
    if kind in ("pandas category", "polars enum"):  # whose own order is backwards
        assert members(windows(7, time=time, missing="drop").groups) == [[0, 4, 3, 1, 5, 6]]
        return
    if isinstance(KINDS[kind][0][0], str | bytes):
        with pytest.raises(TypeError, match="time holds text such as"):
            windows(7, time=time, missing="drop")
        return
    assert members(windows(7, time=time, missing="drop").groups) == [[1, 5, 6, 3, 0, 4]]
    by_key = windows(7, time=time, groups=[0, 1, 2, 0, 0, 1, 0], missing="drop")
    assert members(by_key.groups) == [[6, 3, 0, 4], [1, 5]]
    with pytest.raises(ValueError, match="time has a missing value at row 2"):
        windows(7, time=time)


@pytest.mark.parametrize("n_keys", [1, 7, 5000])
@pytest.mark.parametrize("spread", ["ties", "whole range", "floats", "skewed"])
def test_rows_are_sorted_stably_by_key_and_time(n_keys, spread):
    rng, n_rows = np.random.default_rng(2), 150_000
    time = {
        "ties": rng.integers(0, 300, n_rows),
        "whole range": rng.integers(-(2**63), 2**63 - 1, n_rows),
        "floats": rng.normal(size=n_rows).round(2),
        "skewed": 1 << rng.integers(0, 63, n_rows),
    }[spread]
    keys = rng.integers(0, n_keys, n_rows)
    order = np.lexsort((time, keys))
    np.testing.assert_array_equal(windows(n_rows, time=time, groups=keys).groups.order, order)
    assert windows(n_rows, time=time[order], groups=keys[order]).groups.order is None


@pytest.mark.parametrize(
    ("unit", "span", "ticks"),
    [
        ("D", dt.timedelta(hours=36), 2),
        ("D", dt.timedelta(days=2), 2),
        ("M", np.timedelta64(5, "W"), 35),
        ("15m", np.timedelta64(1, "h"), 4),
        ("s", np.timedelta64(1, "ns"), 1),
        ("ns", pd.Timedelta(days=200, nanoseconds=1), 200 * 86400 * 10**9 + 1),
        ("ns", dt.timedelta(days=10**6), 2**64 - 1),
    ],
)
def test_spans_are_exact_in_any_unit(unit, span, ticks):
    found = windows(3, span, np.arange(3).astype(f"M8[{unit}]"))
    assert (found.span, found.length) == (ticks, None)
    assert found.clock.tolist() == ([0, 31, 59] if unit == "M" else [0, 1, 2])


def test_a_halflife_is_in_rows_or_in_ticks():
    days = np.array(DAYS, "M8[D]")
    found = windows(3, None, days, halflife=dt.timedelta(hours=36))
    assert (found.halflife, found.decay_clock is None, found.length) == (1.5, False, None)
    found = windows(3, 2, days, halflife=4)
    assert (found.halflife, found.decay_clock, found.length) == (4.0, None, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"window": 0}, ValueError, "window must be an integer of at least 1"),
        ({"window": 2.5}, TypeError, "whole number of rows"),
        ({"window": "30d"}, ValueError, "window is a span of time, so time="),
        ({"window": True}, TypeError, "window"),
        ({"window": SPANS[2]}, ValueError, "window is a span of time, so time="),
        ({"halflife": SPANS[2]}, ValueError, "halflife is a span of time, so time="),
        ({"window": SPANS[0], "time": DAYS}, ValueError, "positive span"),
        ({"window": np.timedelta64("NaT", "s"), "time": DAYS}, ValueError, "positive span"),
        ({"window": np.timedelta64(1, "M"), "time": DAYS}, ValueError, "fixed length"),
        ({"window": SPANS[2], "time": [1, 2, 3]}, TypeError, "holds numbers"),
        ({"window": SPANS[2], "time": WORDS}, TypeError, "holds text"),
        ({"time": [1, 2]}, ValueError, "time has 2 values"),
        ({"lag": -1}, ValueError, "lag"),
        ({"halflife": 0}, ValueError, "halflife must be positive"),
    ],
)
def test_bad_windows(arguments, error, message):
    with pytest.raises(error, match=message):
        windows(3, **arguments)


TEXT_COLUMNS = {
    "polars": lambda texts: pl.Series(texts, dtype=pl.String),
    "string": lambda texts: pa.array(texts, pa.string()),
    "large": lambda texts: pa.array(texts, pa.large_string()),
    "view": lambda texts: pa.array(texts, pa.string_view()),
    "sliced chunks": lambda texts: pa.chunked_array(
        [pa.array(["cut", None, "off", *texts[:3]], pa.string())[3:], [], texts[3:]], pa.string()
    ),
}


@pytest.mark.parametrize("kind", TEXT_COLUMNS)
def test_text_keys_encoded_by_several_threads_sort_as_python_sorts(kind):
    words = ["z", "é", "", "\U0001f600", "\uffee", "Z", "a long key of many bytes", None]
    picks = np.random.default_rng(0).integers(0, len(words), 300_000)
    picks[:200_000] %= 4  # so that the threads meet different words
    column = TEXT_COLUMNS[kind]([words[i] for i in picks])
    fit = flr.fit_groups(np.empty((len(picks), 0)), picks, column, missing="drop", threads=2)
    assert fit.keys.tolist() == sorted(words[:-1])
    assert fit.intercept.tolist() == [words.index(word) for word in fit.keys]


def assert_grouped_as_in_python(kind, texts):
    groups, keys = group(TEXT_COLUMNS[kind](texts), missing="drop")
    rows = {}
    for row, text in enumerate(texts):
        rows.setdefault(text, []).append(row)
    levels = sorted(set(texts) - {None})
    assert keys.columns[0].values.tolist() == levels
    assert members(groups) == [rows[level] for level in levels]


@pytest.mark.parametrize("kind", TEXT_COLUMNS)
def test_texts_that_differ_in_one_byte_or_in_length_are_different_keys(kind):
    texts = [
        "a" * at + letter + "a" * after
        for at in range(40)
        for after in range(40 - at)
        for letter in ("", "\0", "b")
    ]
    assert_grouped_as_in_python(kind, texts * 2)


@pytest.mark.parametrize("kind", TEXT_COLUMNS)
@given(st.lists(st.none() | st.text("\0aé", max_size=16), max_size=40))
def test_any_texts_are_grouped_as_in_python(kind, texts):
    assert_grouped_as_in_python(kind, texts)


@given(
    count=st.sampled_from([1, 31, 32, 33, 1000, 3_000_000]),
    length=st.sampled_from([0, 1, 257, 200_000]),
    seed=st.integers(0, 9),
    low=st.sampled_from([np.int32(0), np.int64(-(2**63)), np.int64(-5), np.int64(2**62)]),
)
def test_compacted_codes_are_ranks(count, length, seed, low):
    codes = np.random.default_rng(seed).integers(count, size=length).astype(low.dtype) + low
    distinct, expected = np.unique(codes, return_inverse=True)
    ranks, found = compacted(np.array_split(codes, 3), range(low, int(low) + count), 2)
    assert found == len(distinct)
    assert_array_equal(ranks, expected)
