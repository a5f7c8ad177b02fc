"""``save``, ``load`` and pickles."""

import datetime as dt
import io
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from checks import ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

FILES = Path(__file__).parents[1] / "files"

FIGURES = (
    *("shape", "names", "keys", "solver", "params", "stderr", "pvalue", "rss", "r2", "cond"),
    *("n_obs", "rank", "status", "aliased", "ridge", "loo_error"),
    *("n_iter", "learning_rate", "cost_history"),
)
X, Y = ordinary((24, 2), (2,))
y = Y[:, 0]
TABLE = {"a": X[:, 0] + 1e9, "größe $": X[:, 1], "u": y, "v": Y[:, 1], "k": list("pq") * 12}
TABLE["day"] = [dt.date(2030, 1, 1)] * 12 + [dt.date(2030, 1, 2)] * 12
FEATURES = ["a", "größe $"]
DAYS = pd.date_range("2030-03-20", periods=24, name="day")

CASES = {  # how to fit, and the arguments of predict
    "one": (lambda: flr.fit(X, y, cov_type="hc3"), {"X": X}),
    "singular": (lambda: flr.fit(X[:, [0, 0]], y, intercept=False), {"X": X}),
    "empty": (lambda: flr.fit(X[None][:0], y[None][:0]), {"X": X}),
    "stack": (lambda: flr.fit(*ordinary((2, 3, 9, 2), (2,)), ridge=[0.1, 9]), {"X": X}),
    "penalised": (lambda: flr.fit(X, Y, ridge=2, scale="range"), {"X": X}),
    "polynomial": (
        lambda: flr.fit(FEATURES, "u", degree=3, data=pd.DataFrame(TABLE)),
        {"data": pl.DataFrame(TABLE)},
    ),
    "groups": (
        lambda: flr.fit_groups(FEATURES, ["u", "v"], ["k", "day"], data=pl.DataFrame(TABLE))[::-1],
        {"data": pl.DataFrame(TABLE), "groups": ["k", "day"]},
    ),
    "rolling": (lambda: flr.fit_rolling(pd.DataFrame(X, DAYS), y, 6, full_cov=True), {"X": X}),
    "sweep": (lambda: flr.gradient_descent(X, y, learning_rate=[0.5, 9]), {"X": X}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.flr"


def through_a_file(fit, path):
    fit.save(path)
    return flr.load(str(path))


def through_a_pickle(fit, path):
    return pickle.loads(pickle.dumps(fit))


def rewrite(path, header=None, meta=None, **arrays):
    """Change parts of a saved file. An array of None is left out."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    old = json.loads(members["fastlinreg.json"])
    members["fastlinreg.json"] = json.dumps(
        old | {"meta": old["meta"] | (meta or {})} | (header or {})
    )
    for name, array in arrays.items():
        del members[f"{name}.npy"]
        if array is not None:
            np.save(buffer := io.BytesIO(), array)
            members[f"{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("trip", [through_a_file, through_a_pickle])
@pytest.mark.parametrize("case", CASES)
def test_a_fit_comes_back_identical(case, trip, path):
    make, new = CASES[case]
    fit = quietly(make)
    back = trip(fit, path)
    for name in FIGURES:
        assert_array_equal(getattr(back, name), getattr(fit, name), name, strict=True)
    assert_array_equal(back.predict(**new), fit.predict(**new))
    if case in ("one", "polynomial", "rolling"):
        assert_array_equal(back.predict_interval(**new), fit.predict_interval(**new))
    assert repr(back) == repr(fit)
    assert back.to_frame().equals(fit.to_frame())


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(50, 2, -2, name=3),
        pd.Index(np.arange(24, dtype=np.uint8) // 2),
        pd.Index([np.nan, *range(23)]),
        pd.Index([None, *range(23)], dtype="Int64"),
        pd.Index([None, *"ab" * 11, "é"], name="word"),
        pd.Index([1, "a", 2.5, ("t", 1)] * 6, tupleize_cols=False),
        pd.Index(DAYS.date),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.insert(3, pd.NaT)[:24].as_unit("s"),
        DAYS - DAYS[0],
        DAYS.to_period("M"),
        pd.interval_range(0, 24),
        pd.CategoricalIndex([None, *"ab" * 11, "a"], ["b", "unused", "a"], ordered=True),
        pd.MultiIndex.from_product([["x", "y"], DAYS[:12]], names=["stock", None]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_a_pandas_index_comes_back(index, path):
    back = (
        through_a_file(flr.fit_rolling(pd.DataFrame(X, index), y, 6, time=np.arange(len(y))), path)
        .to_frame()
        .index
    )
    pd.testing.assert_index_equal(back, index, exact=True)
    assert getattr(back, "freq", None) == getattr(index, "freq", None)


@pytest.mark.parametrize(
    "freq", [pd.offsets.CustomBusinessDay(holidays=["2030-01-08"]), pd.DateOffset(months=1, days=2)]
)
def test_a_frequency_without_a_name_keeps_its_dates(freq, path):
    index = pd.date_range("2030-01-01", periods=30, freq=freq)[:24]
    back = through_a_file(flr.fit_rolling(pd.DataFrame(X, index), y, 6), path)
    assert back.to_frame().index.equals(index)


def test_version_1_keeps_the_figures_that_it_holds():
    """The files are never rewritten. With x = 1..6 and y = 100 + [1, -1, 0, 2, -2, 1], they hold
    fit([ones, x], y, intercept=False), and fit(x, y, ridge=[5, 5, 50])."""
    X, y = np.c_[np.ones(6), np.arange(1, 7)], 100 + np.array([1, -1, 0, 2, -2, 1])
    old, now = flr.load(FILES / "no_intercept_v1.flr"), flr.fit(X, y, intercept=False)
    assert old.r2 > 0.999 > 0.1 > now.r2
    assert "uncentred" in old.summary()
    assert_allclose(old.cov, now.cov, rtol=1e-12)
    assert_allclose(old.predict_interval(X), now.predict_interval(X), rtol=1e-12)
    assert_allclose(old.residuals(X, y), now.residuals(X, y), rtol=1e-12)
    penalised = flr.load(FILES / "ridge_v1.flr")
    assert (penalised.ridge, penalised.df_resid) == (50, 4)


def test_files_of_version_2_still_load():
    """They are never rewritten. Both hold x and y as below; the accumulator has degree=2."""
    x, y = 2**60 + np.arange(8), np.array([1.0, 3, 2, 5, 4, 7, 6, 9])
    old = flr.load(FILES / "version2.flr")
    now = flr.fit_rolling(x, y, None, halflife=3, full_cov=True)
    for name in ("params", "stderr", "sigma", "df_resid", "adj_r2"):
        assert_allclose(getattr(old, name), getattr(now, name), rtol=1e-9)
    assert_allclose(old.predict_interval(x), now.predict_interval(x), rtol=1e-9)
    resumed = flr.load(FILES / "accumulator_v2.flr").update(x, y).fit()
    assert_allclose(resumed.predict(x), flr.fit(x, y, degree=2).predict(x), rtol=1e-9)


def test_a_file_of_version_1_still_loads():
    """The file is never rewritten. It holds, with x = 1000..1005 and noise e in both shops:

    fit_groups("x", "y", "shop", degree=2, full_cov=True) on a pandas frame,
    where y = 1 + 2t + 3t^2 + e in shop "a", y = 5 - t + e in shop "b", and t = x - 1000.
    """
    fit = flr.load(FILES / "version1.flr")
    assert (fit.names, list(fit.keys)) == (["intercept", "x", "x^2"], ["a", "b"])
    assert_allclose(fit.params, [[2_998_001, -5998, 3], [1005, -1, 0]], atol=1e-6)
    assert_allclose(fit.predict([1010, 1010], groups=["b", "a"]), [-5, 321])
    noise = np.array([-5, 7, 4, -4, -7, 5]) / 8  # orthogonal to every quadratic
    again = flr.fit(np.arange(1000, 1006), noise, degree=2)
    assert_allclose(fit.cov, [again.cov] * 2, rtol=1e-9)
    assert list(fit.to_frame()["shop"]) == ["a", "b"]


def test_numpy_alone_can_read_a_file(path):
    fit = flr.fit(X, Y)
    fit.save(path)
    with np.load(path, allow_pickle=False) as archive:
        assert_array_equal(archive["params"], fit.params)
        assert json.loads(archive["fastlinreg.json"])["version"] == 2


def test_a_truncated_file_is_refused(path):
    flr.fit(X, y).save(path)
    whole = path.read_bytes()
    for length in [*range(1, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.flr.*truncated"):
            flr.load(path)


def test_a_changed_byte_never_gives_another_fit(path):
    fit = flr.fit(X, y)
    fit.save(path)
    whole = path.read_bytes()
    messages = []
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        try:
            back = flr.load(path)
        except ValueError as error:
            messages.append(str(error))
        else:  # the byte was one that ZIP does not use
            assert_array_equal(back.predict_interval(X), fit.predict_interval(X))
    assert len(messages) > len(whole) / 14
    assert all("model.flr" in message for message in messages)


def test_a_foreign_file_is_refused(path):
    np.savez(archive := io.BytesIO(), params=X)
    for content in (b"x,y\n1,2\n", pickle.dumps(flr.fit(X, y)), archive.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.flr.*not a fastlinreg file"):
            flr.load(path)
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="empty"):
        flr.load(path)
    with pytest.raises(FileNotFoundError):
        flr.load(path.with_name("absent"))
    with pytest.raises(TypeError, match="path"):
        flr.load(3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": {"version": 3}}, "version 3.*upgrade"),
        ({"header": {"kind": "forest"}}, "forest"),
        ({"meta": {"shape": [7]}}, "params"),
        ({"meta": {"n_features": 10**9}}, "number of terms"),
        ({"meta": {"layout": "groups"}}, "layout"),
        ({"meta": {"features": ["a"]}}, "features"),
        ({"rank": None}, "rank"),
        ({"status": np.array([77], np.int8)}, "status"),
        ({"stderr": np.zeros((1, 2))}, "stderr"),
        ({"params": np.array([[print]])}, "allow_pickle"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(changes, cause, path):
    flr.fit(X, y).save(path)
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=rf"model\.flr.*{cause}"):
        flr.load(path)


def test_a_file_of_the_other_byte_order_loads(path):
    fit = flr.fit(X, Y)
    fit.save(path)
    rewrite(path, params=fit.params.astype(fit.params.dtype.newbyteorder()))
    assert_array_equal(flr.load(path).params, fit.params, strict=True)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, path, monkeypatch):
    flr.fit(X, y).save(path)
    before = path.read_bytes()

    def fail(file, *args, **options):
        file.write(b"half of it")
        raise failure

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        flr.fit(X, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_bad_destination_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.flr"):
        flr.fit(X, y).save(path / "inside")
    with pytest.raises(ValueError, match="not a regular file"):
        flr.fit(X, y).save(path.parent)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and links")
def test_saving_again_keeps_permissions_and_links(path):
    flr.fit(X, y).save(path)
    path.chmod(0o600)
    os.symlink(path, link := path.with_name("latest"))
    flr.fit(X, Y).save(link)
    assert (link.is_symlink(), flr.load(path).shape) == (True, (2,))
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_pickle_leaves_out_what_was_derived():
    fit = flr.fit(*ordinary((100, 9, 2)))
    size = len(pickle.dumps(fit))
    assert fit.pvalue.shape == (100, 3)
    assert len(pickle.dumps(fit)) == size
