"""Small frames of plain columns are read a quick way, which must not be noticeable."""

import warnings
import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_same_bits, ordinary
from numpy.testing import assert_array_equal

import fastlinreg as flr
from fastlinreg._data import plain

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
NAMES = ["a", "b c", "d"]


@contextmanager
def _general_reading():
    with mock.patch.object(plain, "_public_name", return_value=""):
        yield


def _columns(how="", seed=0):
    X, y = ordinary((30, 3), seed=seed)
    columns = dict(zip(NAMES, X.T.copy(), strict=True)) | {"y": y, "w": np.linspace(1, 2, 30)}
    changed = {
        "float32": columns["a"].astype("f4"),
        "integers": np.arange(30) % 7,
        "long integers": 2**60 + np.arange(30) % 7,
        "booleans": columns["a"] > np.median(columns["a"]),
        "a NaN": np.where(np.arange(30) == 3, np.nan, columns["a"]),
        "a null": [None, *range(29)],
        "dependent": columns["d"],
        "text": list("xy" * 15),
        "dates": np.arange(30).astype("M8[us]"),
    }
    return columns | {"a": changed[how]} if how else columns


def _select(frame, names):
    return frame[names] if isinstance(frame, pd.DataFrame) else frame.select(names)


CALLS = {
    "frame and series": lambda fit, df: fit(_select(df, NAMES), df["y"]),
    "frame and array": lambda fit, df: fit(_select(df, NAMES), np.asarray(df["y"])),
    "two series": lambda fit, df: fit(df["a"], df["y"]),
    "names": lambda fit, df: fit(NAMES[::-1], "y", data=df),
    "one name": lambda fit, df: fit("a", "y", data=df),
    "weights": lambda fit, df: fit(NAMES, "y", data=df, weights="w", ridge=0.5),
    "dropping": lambda fit, df: fit(NAMES, "y", data=df, missing="drop"),
    "a wrong name": lambda fit, df: fit(["a", "e"], "y", data=df),
    "a name twice": lambda fit, df: fit(["a", "a"], "y", data=df),
    "formula": lambda fit, df: fit("y ~ a + `b c`", data=df),
    "no intercept": lambda fit, df: fit("y ~ d + a - 1", data=df),
    "all others": lambda fit, df: fit("y ~ .", data=df, weights="w"),
    "a product": lambda fit, df: fit("y ~ a * d", data=df),
}
SPOILT = ["", "float32", "integers", "long integers", "booleans", "a NaN", "a null", "dependent"]


def _outcome(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments)
        except (ValueError, TypeError) as error:
            return None, repr(error)
    return result, [str(one.message) for one in caught]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", CALLS)
def test_same_outcome_as_the_general_reading(library, name):
    call, make = CALLS[name], LIBRARIES[library]
    for how in (*SPOILT, "text", "dates"):
        for seed in range(1, 4):
            _outcome(call, flr.fit, make(_columns(how, seed)))
        frame = make(_columns(how))
        fit, said = _outcome(call, flr.fit, frame)
        with _general_reading():
            long, long_said = _outcome(call, flr.fit.__wrapped__, frame)
            expected = long and _outcome(long.predict, frame)
        assert said == long_said, how
        if long is not None:
            assert_same_bits(fit, long)
            assert (repr(fit), type(fit.to_frame())) == (repr(long), type(long.to_frame()))
            assert (fit.loglik, fit._spec) == (pytest.approx(long.loglik, nan_ok=True), long._spec)
            predicted, said = _outcome(fit.predict, frame)
            assert_array_equal(predicted, expected[0], how, strict=True)
            assert said == expected[1]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ["names", "one name", "weights", "formula"])
def test_the_short_way_is_taken_and_keeps_no_column(library, name):
    columns = _columns()
    frame, watched = LIBRARIES[library](columns), weakref.ref(columns["a"])
    fits = [CALLS[name](flr.fit, frame) for _ in range(4)]
    assert fits[-1]._packed
    del frame, columns
    assert watched() is None


def test_rows_of_another_index_are_still_refused():
    frame = pd.DataFrame(_columns())
    for _ in range(3):
        flr.fit(frame[NAMES], frame["y"])
    with pytest.raises(ValueError, match="index of y differs"):
        flr.fit(frame[NAMES], frame["y"][::-1])


def test_columns_are_found_again_after_a_change_in_place():
    frame = pd.DataFrame(_columns())
    before = [flr.fit(["a", "d"], "y", data=frame) for _ in range(3)][-1]
    frame.columns = ["d", "b c", "a", "y", "w"]
    assert_same_bits(flr.fit(["d", "a"], "y", data=frame), before)
    frame.insert(0, "first", 1.0)
    assert_same_bits(flr.fit(["d", "a"], "y", data=frame), before)


def test_a_number_is_not_taken_for_its_text():
    X, y = ordinary((9, 2))
    fit = flr.fit(pd.DataFrame({1: X[:, 0]}), y)
    both = pd.DataFrame({"1": X[:, 1], 1: X[:, 0]})
    assert_array_equal(fit.predict(both), fit.predict(X[:, 0]))


def test_a_dict_predicts_as_its_row():
    frame = pd.DataFrame(_columns())
    fit = flr.fit(NAMES, "y", data=frame)
    for row in (frame.iloc[0].to_dict(), {"d": 1.0, "a": 2, "b c": 3.0}):
        assert_array_equal(fit.predict(row), fit.predict(pd.DataFrame([row])), strict=True)
    with pytest.raises(ValueError, match="needs the column 'd'"):
        fit.predict({"a": 1.0, "b c": 2.0})


@pytest.mark.parametrize("library", LIBRARIES)
def test_updates_pair_columns_by_name(library):
    frame = LIBRARIES[library](_columns())
    accumulator = flr.Accumulator().update(NAMES, "y", data=frame[:20])
    for row in range(20, 30):
        accumulator.update(NAMES if row % 2 else NAMES[::-1], "y", data=frame[row : row + 1])
    assert np.allclose(accumulator.fit().params, flr.fit(NAMES, "y", data=frame).params, 1e-13)


def test_labels_that_are_overwritten_where_they_lie():
    frame = pd.DataFrame(_columns())[["a", "d"]]
    labels, y = np.array(["a", "d"], object), _columns()["y"]
    frame.columns = pd.Index(labels, dtype=object, copy=False)
    assert [flr.fit(frame, y).names for _ in range(3)][-1][1:] == ["a", "d"]
    labels[:] = "d", "a"
    assert flr.fit(frame, y).names[1:] == list(frame.columns) == ["d", "a"]


@pytest.mark.filterwarnings("error")
def test_a_series_with_a_time_zone_raises_no_warning():
    times = pd.Series(pd.date_range("2020", periods=9, tz="UTC"), name="t")
    assert flr.fit(times, pd.Series(2.0 * np.arange(9)), time_unit="day").coef == pytest.approx(2)
