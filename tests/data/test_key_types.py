"""Every type of key and time gives the fit of its integer codes, and comes back as it was."""

import datetime as dt
import pickle
import tracemalloc
from decimal import Decimal
from functools import partial
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

PANDAS_2 = pd.__version__ < "3"
BERLIN = ZoneInfo("Europe/Berlin")
START = dt.datetime(2023, 10, 29, tzinfo=dt.UTC)  # the clocks go back an hour later
FOLD = [(START + dt.timedelta(minutes=30 * k)).astimezone(BERLIN) for k in range(5)]
NEAR = 1_700_000_000_123_456_789 + np.arange(3)  # which float64 cannot tell apart
TICKS = 9 * 3600 * 10**9 + np.arange(3)
WORDS = ["a", "b", "long enough not to be inlined"]
BYTES = [word.encode() for word in WORDS]
DAYS = [dt.date(1, 1, 1), dt.date(2020, 2, 29), dt.date(9999, 12, 31)]
DECIMALS = [Decimal(f"1.{k:020d}") for k in range(3)]
CENTS = [Decimal("-1.50"), Decimal("0.10"), Decimal("7.00")]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
PERIODS = pd.period_range("2020-01", periods=3, freq="M")


def ends(name):
    limits = np.iinfo(name.lower())
    return [limits.min, limits.max - 1, limits.max]


def dictionary(entries, order, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(order, pa.int8()), entries, ordered=ordered)


# Three values of each type, ascending.
ARROW = {
    **{name: pa.array(ends(name), name) for name in INTEGERS},
    **{name: pa.array(np.array([-1.5, 0.1, 3], name)) for name in ("f2", "f4", "f8")},
    **{name: pa.array(WORDS, name) for name in ("string", "large_string", "string_view")},
    **{name: pa.array(BYTES, name) for name in ("binary", "large_binary", "binary_view")},
    "fixed binary": pa.array([b"a\0", b"ab", b"b\0"], pa.binary(2)),
    "date32": pa.array(DAYS, pa.date32()),
    "date64": pa.array(DAYS, pa.date64()),
    "date64 with hours": pa.array([1, 2, 3_600_000]).view(pa.date64()),
    **{f"time32[{unit}]": pa.array([1, 2, 3], f"time32[{unit}]") for unit in ("s", "ms")},
    **{f"time64[{unit}]": pa.array([0, 1, 2], f"time64[{unit}]") for unit in ("us", "ns")},
    "timestamp[s]": pa.array([0, 1, 2], "timestamp[s]"),
    "timestamp[ns]": pa.array(NEAR, pa.timestamp("ns", "Europe/Berlin")),
    "duration[s]": pa.array([-1, 0, 1], "duration[s]"),
    "duration[ns]": pa.array(NEAR, "duration[ns]"),
    "decimal128": pa.array(DECIMALS, pa.decimal128(30, 20)),
    "decimal256": pa.array(DECIMALS, pa.decimal256(60, 20)),
    "dictionary": dictionary(pa.array(WORDS[::-1]), [2, 1, 0]),
    "dictionary of views": dictionary(pa.array(WORDS, "string_view"), [0, 1, 2]),
    "dictionary of times": dictionary(pa.array(TICKS, "time64[ns]"), [0, 1, 2]),
    "ordered dictionary": dictionary(pa.array([9, 1, 2, 0, 3]), [1, 2, 4], ordered=True),
    "periods": pa.array(pd.Series(PERIODS)),
    "intervals": pa.array(pd.Series(pd.interval_range(0, 3))),
}
if hasattr(pa, "decimal32"):
    ARROW["decimal32"] = pa.array(CENTS, pa.decimal32(5, 2))
    ARROW["uuid"] = pa.array([UUID(int=k).bytes for k in range(3)], pa.uuid())
POLARS = {
    **{name: pl.Series(np.array(ends(name), name)) for name in INTEGERS},
    "Int128": pl.Series([-1, 2**100, 2**100 + 1], dtype=pl.Int128),
    "small Int128": pl.Series(NEAR, dtype=pl.Int128),
    "UInt128": pl.Series([0, 2**63, 2**127], dtype=pl.UInt128),
    "Float32": pl.Series([-1.5, 0.1, 3], dtype=pl.Float32),
    "Float16": pl.Series([-1.5, 0.1, 3], dtype=pl.Float16),
    "Decimal": pl.Series(DECIMALS, dtype=pl.Decimal(30, 20)),
    "String": pl.Series(WORDS),
    "Binary": pl.Series(BYTES),
    "Categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "own Categorical": pl.Series(WORDS, dtype=pl.Categorical(pl.Categories("a", "b", pl.UInt8))),
    "Enum": pl.Series(WORDS, dtype=pl.Enum(["z", *WORDS])),
    "Date": pl.Series(DAYS),
    "Time": pl.Series([dt.time(0), dt.time(9, 0, 0, 1), dt.time(23)]),
    "Time in ns": pl.Series(TICKS).cast(pl.Time),
    "Datetime": pl.Series(NEAR).cast(pl.Datetime("ns")),
    "zoned": pl.Series(FOLD[1:4]),
    "Duration": pl.Series(NEAR).cast(pl.Duration("ns")),
}
PANDAS = {
    **{name: pd.Series(ends(name), dtype=name) for name in [*INTEGERS, "Int8", "UInt64"]},
    **{name: pd.Series([-1.5, 0.1, 3], dtype=name) for name in ("float32", "Float32")},
    **{name: pd.Series(WORDS, dtype=name) for name in ("O", "str", "string", "string[python]")},
    "sparse": pd.Series([0, 1, 2], dtype="Sparse[int]"),
    "huge": pd.Series([0, 2**70, 2**70 + 1]),
    "decimals": pd.Series(DECIMALS),
    "dates": pd.Series(DAYS),
    "times": pd.Series([dt.time(0), dt.time(9, 0, 0, 1), dt.time(23)]),
    "datetime64[s]": pd.Series(np.array(DAYS, "M8[s]")),
    "datetime64[ns]": pd.Series(NEAR.view("M8[ns]")),
    "zoned": pd.Series(FOLD[1:4]),
    "offset": pd.Series(pd.to_datetime(NEAR, utc=True).tz_convert("+05:30")),
    "timedelta": pd.Series(NEAR.view("m8[ns]")),
    "tuples": pd.Series([(1, pd.Timestamp(instant)) for instant in NEAR]),
    "months": pd.Series(PERIODS),
    "quarters": pd.Series(pd.period_range("2020", periods=3, freq="Q-MAR")),
    "periods of ns": pd.Series(pd.period_range("2020", periods=3, freq="ns")),
    "intervals": pd.Series(pd.interval_range(0.0, 3.0)),
    "zoned intervals": pd.Series(pd.IntervalIndex.from_breaks(pd.DatetimeIndex(FOLD[:4]))),
    "category": pd.Series(pd.Categorical(WORDS, ["z", *WORDS[::-1]])),
    "ordered": pd.Series(pd.Categorical([1, 2, 3], [9, 1, 2, 0, 3], ordered=True)),
    "category of zoned": pd.Series(FOLD[1:4]).astype("category"),
    "category of dates": pd.Series(DAYS).astype("category"),
    "category of periods": pd.Series(PERIODS).astype("category"),
    "bins": pd.cut(pd.Series([0.5, 1.5, 2.5]), [0, 1, 2, 3, 4]),
    **{
        f"arrow {name}": pd.Series(pd.arrays.ArrowExtensionArray(ARROW[name]))
        for name in ("string", "date32", "time64[ns]", "decimal128", "ordered dictionary")
    },
}
KINDS = [
    pytest.param(values, id=f"{library} {name}")
    for library, kinds in {"arrow": ARROW, "polars": POLARS, "pandas": PANDAS}.items()
    for name, values in kinds.items()
]
CODES = np.random.default_rng(0).permutation(np.arange(24) % 3)
X, Y = np.random.default_rng(1).normal(size=(2, 24))


def table_of(values, codes=CODES):
    rest = {"x": X[: len(codes)], "y": Y[: len(codes)]}
    if isinstance(values, pa.Array):
        return pa.table({"k": pa.chunked_array([values[at : at + 1] for at in codes]), **rest})
    if isinstance(values, pl.Series):
        return pl.DataFrame({"k": values.gather(codes), **rest})
    return pd.DataFrame({"k": values.iloc[codes].reset_index(drop=True), **rest})


def assert_same(column, values):
    if isinstance(values, pd.Series) and PANDAS_2 and "Berlin" in repr(values.dtype):
        # A file keeps a zone's name, by which pandas 2 finds pytz's zone and not zoneinfo's.
        assert repr(column) == repr(values.rename(column.name))
    elif isinstance(values, pd.Series):
        pd.testing.assert_series_equal(column, values, check_names=False)
    elif isinstance(values, pl.Series):
        assert column.dtype == values.dtype
        assert column.equals(values)
    elif pa.types.is_dictionary(values.type) and not values.type.ordered:
        assert column.type == values.type
        found = column.chunk(0)
        for ours, theirs in zip(found.indices.to_pylist(), values.indices.to_pylist(), strict=True):
            assert found.dictionary[ours] == values.dictionary[theirs]
    else:
        assert column.chunk(0).equals(values)


def copies(fit, folder):
    fit.save(folder / "fit")
    return fit, flr.load(folder / "fit"), pickle.loads(pickle.dumps(fit))


def is_words(values):
    first = values.iloc[0] if isinstance(values, pd.Series) else values[0]
    if isinstance(first, pa.Scalar) and "time" not in str(first.type):
        first = first.as_py()
    return isinstance(first, str | bytes) and not is_enum(values)


def is_enum(values):
    return isinstance(values, pl.Series) and values.dtype == pl.Enum


@pytest.mark.parametrize("values", KINDS)
def test_keys_give_the_fit_of_their_codes_and_come_back(values, tmp_path):
    table, wanted = table_of(values), flr.fit_groups(X, Y, CODES)
    pieces = flr.Accumulator()
    for rows in slice(0, 1), slice(1, 24):
        pieces.update("x", "y", groups="k", data=table[rows]).save(tmp_path / "pieces")
        pieces = flr.load(tmp_path / "pieces")
    for fit in *copies(flr.fit_groups("x", "y", "k", data=table), tmp_path), pieces.fit():
        assert_allclose(fit.params, wanted.params, rtol=1e-12)
        assert_allclose(fit.predict(table, groups="k"), wanted.predict(X, groups=CODES), rtol=1e-11)
        assert_array_equal([fit.get(key).params for key in fit.keys], fit.params)
        assert_same(fit.to_frame()["k"], values)
        assert len(fit.to_frame(long=True)) == 6
        assert len(fit[:0].to_frame()) == 0


@pytest.mark.parametrize("values", KINDS)
def test_results_join_to_their_table(values, tmp_path):
    if PANDAS_2 and isinstance(values, pd.Series) and str(values.dtype) == "time64[ns][pyarrow]":
        pytest.skip("pandas 2 cannot join on nanoseconds of the day")
    table = table_of(values)
    for fit in copies(flr.fit_groups("x", "y", "k", data=table), tmp_path):
        frame = fit.to_frame()
        if isinstance(table, pd.DataFrame):
            joined = table.merge(frame[["k", "intercept"]], on="k")
        elif isinstance(table, pl.DataFrame):
            joined = table.join(frame.select("k", "intercept"), on="k")
        elif "view" in str(values.type):  # on which Arrow itself cannot join
            joined = pl.from_arrow(table).join(pl.from_arrow(frame)["k", "intercept"], on="k")
        elif isinstance(values.type, pa.BaseExtensionType):
            joined = table.to_pandas().merge(frame.to_pandas()[["k", "intercept"]], on="k")
        else:
            joined = table.join(frame.select(["k", "intercept"]), "k")
        found = np.array(joined["intercept"])[np.argsort(np.array(joined["y"]))]
        assert_array_equal(found, fit.intercept[CODES][np.argsort(Y)])


@pytest.mark.parametrize("values", KINDS)
def test_times_give_the_fit_of_their_codes(values, tmp_path):
    table = table_of(values)
    rolling = partial(flr.fit_rolling, window=6, lag=1)
    if is_words(values):
        with pytest.raises(TypeError, match="time holds text such as"):
            rolling("x", "y", time="k", data=table)
        return
    wanted = rolling(X, Y, time=CODES)
    for fit in copies(rolling("x", "y", time="k", data=table), tmp_path):
        assert_array_equal(fit.params, wanted.params)
        assert_array_equal(fit.predict(table), wanted.predict(X))
        with pytest.raises(ValueError, match="column 'k' in another order"):
            fit.predict(table_of(values, np.sort(CODES)))


@pytest.mark.parametrize("values", KINDS)
def test_a_rolling_fit_knows_its_keys_again(values, tmp_path):
    table, wanted = table_of(values), flr.fit_rolling(X, Y, 4, groups=CODES)
    for fit in copies(flr.fit_rolling("x", "y", 4, groups="k", data=table), tmp_path):
        assert_array_equal(fit.residuals(table, table["y"]), wanted.residuals(X, Y))
        assert_array_equal(fit.get(fit.keys[1]).params, wanted.params[CODES == 1])
        with pytest.raises(ValueError, match="column 'k' in another order"):
            fit.residuals("x", "y", data=table_of(values, np.sort(CODES)))


def test_run_end_encoded_keys():
    keys = pc.run_end_encode(pa.array(np.array(WORDS)[CODES]))
    fit = flr.fit_groups(X, Y, keys)
    assert_array_equal(fit.params, flr.fit_groups(X, Y, CODES).params)
    assert_same(fit.to_frame()["key"], pc.run_end_encode(pa.array(WORDS)))


def test_times_of_day_meet_whether_or_not_they_have_nanoseconds():
    whole, fine = (pl.Series("k", TICKS[:n].repeat(3)).cast(pl.Time) for n in (1, 3))
    pieces = flr.Accumulator().update(X[:3], Y[:3], groups=whole)
    assert pieces.fit().keys.tolist() == [dt.time(9)]
    fit = pieces.update(X[:9], Y[:9], groups=fine).fit()
    assert fit.n_obs.tolist() == [6, 3, 3]
    assert fit.get(dt.time(9)).n_obs == 6
    assert_same(fit.to_frame()["k"], POLARS["Time in ns"])


@pytest.mark.parametrize("shape", ["plain", "tuples", "column of tuples", "pandas objects"])
def test_the_hour_that_repeats_holds_distinct_keys(shape, tmp_path):
    keys = [(1, instant) for instant in FOLD] if "tuples" in shape else FOLD
    column = keys * 2 if shape in ("plain", "tuples") else pd.Series(keys * 2, dtype=object)
    none, y = np.empty((10, 0)), np.arange(10.0) % 5
    pieces = flr.Accumulator()
    for rows in slice(0, 2), slice(2, 10):
        pieces.update(none[rows], y[rows], groups=column[rows])
    for fit in *copies(flr.fit_groups(none, y, column), tmp_path), pieces.fit():
        assert [fit.get(key).intercept for key in keys] == fit.intercept.tolist() == [0, 1, 2, 3, 4]
        assert_array_equal(fit.predict(none, groups=column), y)


def test_the_hour_that_repeats_holds_distinct_times(tmp_path):
    x = np.arange(5.0)
    for time in FOLD, pd.Series(FOLD, dtype=object), [(0, instant) for instant in FOLD]:
        assert_allclose(flr.fit_rolling(x, x**2, 2, time=time).coef[:, 0], [np.nan, 1, 3, 5, 7])
    table = pd.DataFrame({"x": x}, pd.Index(FOLD, dtype=object))
    for fit in copies(flr.fit_rolling("x", "x", 2, data=table), tmp_path):
        assert [at.timestamp() for at in fit.to_frame().index] == [at.timestamp() for at in FOLD]
        assert_allclose(fit.predict(table)[1:], x[1:])


def test_times_that_no_one_unit_holds_are_refused():
    with pytest.raises(ValueError, match="outside the range"):
        flr.fit_groups([1, 2], [1, 2], [pd.Timestamp(NEAR[0]), dt.datetime(9999, 1, 1)])
    with pytest.raises(ValueError, match="too long"):
        flr.fit_groups([1, 2], [1, 2], [dt.timedelta(0), dt.timedelta.max])


@pytest.mark.parametrize("kind", ["months", "intervals"])
def test_pandas_keys_go_into_arrow(kind):
    frame = flr.fit_groups("x", "y", "k", data=table_of(PANDAS[kind])).to_frame(library="pyarrow")
    assert_same(frame["k"].to_pandas(), PANDAS[kind])


def test_polars_objects_come_back():
    keys = pl.Series("k", CODES.tolist(), dtype=pl.Object)
    assert flr.fit_groups(X, Y, keys).to_frame()["k"].to_list() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["U6", "S6", "i4", ">i4", "u8", "f4", "M8[D]", "m8[s]", "O"])
def test_get_copies_none_of_the_keys(dtype):
    keys = np.arange(50_000).astype(dtype)
    none, y, key = np.empty((len(keys), 0)), np.arange(len(keys)), keys[7:8].tolist()[0]
    for fit in flr.fit_groups(none, y, keys), flr.fit_rolling(none, y, 1, groups=keys):
        fit.get(key)
        tracemalloc.start()
        found = fit.get(key)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found.intercept == 7
        assert peak < len(keys) / 2


def test_a_key_is_not_rounded_to_one_that_occurs():
    for keys, absent in [
        (np.array(["ab", "c"]), ["abc", "ab\0"]),
        (np.array([1, 44], "i1"), [300, 1.5, 2**70, Decimal("1.1"), np.inf]),
        (np.array([1, 2**64 - 1], "u8"), [-1, 2.0**64]),
        (np.array([1, 2**24], "f4"), [2**24 + 1, 1e300]),
        (np.array(["2020-01-01", "2020-01-02"], "M8[D]"), [dt.datetime(2020, 1, 1, 12)]),
        (NEAR[:2].view("M8[ns]"), [dt.date(9999, 1, 1)]),
    ]:
        fit = flr.fit_groups(np.empty((2, 0)), [0, 1], keys)
        assert [key for key in absent if key in fit] == []
        assert np.isnan(fit.predict(np.empty((len(absent), 0)), groups=absent, unknown="nan")).all()
