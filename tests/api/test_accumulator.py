"""An Accumulator gives the exact fit of all rows, however they are cut, ordered and merged."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exact import exact_fit, standardised_error
from hypothesis import given
from hypothesis import strategies as st

import fastlinreg as flr
from fastlinreg._result.files import read_file, write_file

pytestmark = pytest.mark.filterwarnings("ignore::fastlinreg.FitWarning")
VERSION_1 = Path(__file__).parents[1] / "files" / "accumulator_v1.flr"


def assert_exact(fit, X, y, **options):
    exact = exact_fit(X, y, **options)
    assert (fit.n_obs, fit.rank) == (exact.n_obs, exact.rank)
    assert standardised_error(fit.params, exact) <= (1e-8 if exact.singular else 1e-10)
    np.testing.assert_allclose(fit.stderr, exact.stderr, rtol=1e-6)
    np.testing.assert_allclose(fit.sigma, exact.sigma, rtol=1e-6)


def ordinary(n_rows, n_features=3, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 1, (n_rows, n_features))
    slopes = rng.normal(size=(n_features, *targets))
    return X, np.tensordot(X, slopes, 1) + rng.normal(size=(n_rows, *targets))


def hard(kind, n_rows):
    X, y = ordinary(n_rows)
    half, weights = n_rows // 2, None
    if kind == "drifting offsets":
        X += 1e9 + 1e4 * np.arange(n_rows)[:, None] // half
    elif kind == "a far piece":
        X[half:] += 1e8
        y[half:] += 3e8
    elif kind == "dependent in one piece":
        X[:half, 2], X[half:, 0] = 2 * X[:half, 1], 0.1
    elif kind == "dependent":
        X[:, 2] = 2 * X[:, 1]
    elif kind == "nearly dependent":
        X[:, 2] = X[:, 1] + 1e-9 * X[:, 2]
    elif kind == "nearly perfect":
        y = X @ [1, 2, 3] + 1e-9 * y
    elif kind == "growing":
        X[half:] *= 1e6
    elif kind == "units":
        X *= [1e200, 1, 1e-200]
    elif kind == "weights":
        weights = np.where(np.arange(n_rows) < half, 1e8, np.arange(n_rows) % 3)
    return X, y, weights


HARD = [
    *("ordinary", "drifting offsets", "a far piece", "dependent in one piece", "dependent"),
    *("nearly dependent", "nearly perfect", "growing", "units", "weights"),
]


def accumulate(X, y, weights, cuts, order, **options):
    """One accumulator for each piece, merged in a random tree."""
    parts = [
        flr.Accumulator(**options).update(
            X[rows], y[rows], weights=None if weights is None else weights[rows]
        )
        for rows in np.split(np.arange(len(X)), sorted(cuts))
    ]
    while len(parts) > 1:
        taken = parts.pop(order.randrange(len(parts)))
        order.choice(parts).merge(taken)
    return parts[0]


@given(
    st.sampled_from(HARD),
    st.lists(st.integers(0, 40), max_size=12),
    st.randoms(use_true_random=False),
    st.booleans(),
)
def test_any_cutting_and_any_order_of_merges(kernel, kind, cuts, order, intercept):
    X, y, weights = hard(kind, 40)
    fit = accumulate(X, y, weights, cuts, order, intercept=intercept).fit()
    assert_exact(fit, X, y, weights=weights, intercept=intercept)


@pytest.mark.parametrize("kind", HARD)
def test_pieces_large_enough_for_the_fast_rung(kernel, kind):
    X, y, weights = hard(kind, 12_000)
    accumulator = flr.Accumulator()
    for rows in np.split(np.arange(len(X)), [2500, 6000]):
        accumulator.update(X[rows], y[rows], weights=None if weights is None else weights[rows])
    assert_exact(accumulator.fit(), X, y, weights=weights)


def test_one_row_at_a_time_with_fits_between():
    X, y, _ = hard("drifting offsets", 300)
    accumulator = flr.Accumulator()
    for row in range(len(X)):
        accumulator.update(X[row : row + 1], y[row : row + 1])
        if row in (0, 2, 50, 299):
            assert_exact(accumulator.fit(), X[: row + 1], y[: row + 1])
    assert accumulator.n_rows == 300


@pytest.mark.parametrize("scale", [None, "standard", "range", "max"])
@pytest.mark.parametrize("degree", [1, 3])
def test_the_penalty_is_chosen_last(scale, degree):
    X, y = ordinary(60, 2)
    X = X * [1, 50] + [1000, 0]
    accumulator = flr.Accumulator(degree=degree).update(X[:7], y[:7]).update(X[7:], y[7:])
    for ridge in (2.5, 0):
        fit = accumulator.fit(ridge=ridge, scale=scale)
        assert_exact(fit, X, y, ridge=ridge, scale=scale, degree=degree)
    whole = flr.fit(X, y, degree=degree)
    np.testing.assert_allclose(fit.predict_interval(X), whole.predict_interval(X), rtol=1e-9)


@pytest.mark.parametrize("n_features", [0, 1, 64, 65, 130])
def test_any_width(n_features):
    X, y = ordinary(400, n_features)
    fit = flr.Accumulator().update(X[:50], y[:50]).update(X[50:], y[50:]).fit()
    whole = flr.fit(X, y)
    np.testing.assert_allclose(fit.params, whole.params, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.cov, whole.cov, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize("n_groups", [1, 3])
@pytest.mark.parametrize("kind", ["dependent", "nearly dependent", "few rows", "ridge", "cubic"])
def test_hard_wide_problems(kind, n_groups):
    X, y = ordinary(120 if kind == "few rows" else 600, 6 if kind == "cubic" else 130, (2,))
    X, keys = X + 1e3, np.arange(len(X)) % n_groups
    if kind.endswith("dependent"):
        X[:, 2] = 2 * X[:, 1] + (kind != "dependent") * 1e-8 * X[:, 2]
    degree = 3 if kind == "cubic" else 1
    penalty = {"ridge": 2, "scale": "range"} if kind == "ridge" else {}
    accumulator = flr.Accumulator(degree=degree)
    for rows in (slice(70), slice(70, None)):
        accumulator.update(X[rows], y[rows], groups=keys[rows])
    fit, whole = accumulator.fit(**penalty), flr.fit_groups(X, y, keys, degree=degree, **penalty)
    np.testing.assert_array_equal(fit.rank, whole.rank)
    np.testing.assert_array_equal(fit.status, whole.status)
    size = np.abs(whole.coef).max(axis=-1, keepdims=True)
    tolerance = 1e-10 if whole.ok.all() else 1e-8
    np.testing.assert_allclose(fit.coef / size, whole.coef / size, rtol=0, atol=tolerance)
    np.testing.assert_allclose(fit.stderr, whole.stderr, rtol=1e-6)


@pytest.mark.parametrize("targets", [(1,), (3,), (7,), (2, 5), (0,)])
@pytest.mark.parametrize("grouped", [False, True])
def test_targets_may_get_weights_of_their_own_midway(targets, grouped):
    X, y = ordinary(90, targets=targets)
    keys, weights = np.arange(90) // 10 % 4, np.ones(y.shape)
    weights[30:60] = np.random.default_rng(1).integers(0, 4, weights[30:60].shape)
    accumulator = flr.Accumulator()
    for rows, own in [(slice(30), False), (slice(30, 60), True), (slice(60, 90), False)]:
        groups = keys[rows] if grouped else None
        accumulator.update(X[rows], y[rows], weights=weights[rows] if own else None, groups=groups)
    fit = accumulator.fit()
    assert fit.shape == (4,) * grouped + targets
    rows, fit = (keys == 1, fit.get(1)) if grouped else (slice(None), fit)
    for at in np.ndindex(targets):
        assert_exact(fit[at], X[rows], y[rows, *at], weights=weights[rows, *at])


def test_missing_values_are_dropped_for_each_target_and_an_infinity_spoils_one():
    X, y = ordinary(40, targets=(3,))
    X[3, 1], y[:20, 0], y[25, 2] = np.nan, np.nan, np.inf
    fit = flr.Accumulator(missing="drop").update(X[:20], y[:20]).update(X[20:], y[20:]).fit()
    assert_exact(fit[0], X[20:], y[20:, 0])
    assert_exact(fit[1], np.delete(X, 3, 0), np.delete(y[:, 1], 3))
    assert fit.status[2] == flr.Status.NONFINITE


def test_the_coarsest_rounding_is_remembered():
    cm = np.array([150, 160, 165, 172, 181, 190.0])
    X, y = np.c_[cm, cm / 2.54], [52, 58, 63, 70, 77, 88]
    for types in (["f4", "f8"], ["f8", "f4"]):
        accumulator = flr.Accumulator()
        accumulator.update(X[:3].astype(types[0]), y[:3]).update(X[3:].astype(types[1]), y[3:])
        with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
            fit = accumulator.fit()
        np.testing.assert_allclose(fit.coef, [0.7821909153, 0.3079491793], rtol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 60)), min_size=1, max_size=8))
def test_new_keys_may_come_at_any_time(pieces):
    keys = [np.arange(n_rows) % 30 + n_rows for n_rows, _ in pieces]
    keys += [np.full(3, key) for _, key in pieces]
    X, y = ordinary(sum(map(len, keys)), 1, targets=(5,))
    accumulator, row = flr.Accumulator(), 0
    for piece in keys:
        rows, row = slice(row, row + len(piece)), row + len(piece)
        accumulator.update(X[rows], y[rows], groups=piece)
    fit, whole = accumulator.fit(), flr.fit_groups(X, y, np.concatenate(keys))
    np.testing.assert_array_equal(fit.keys, whole.keys)
    np.testing.assert_array_equal(fit.n_obs, whole.n_obs)
    np.testing.assert_allclose(fit.params, whole.params, rtol=1e-9, atol=1e-10)


def test_many_groups_give_the_same_bits_on_any_threads():
    X, y = ordinary(60_000, 2)
    keys = np.random.default_rng(3).integers(0, 9000, len(X))
    fits = []
    for threads in (1, 3):
        accumulator = flr.Accumulator(threads=threads)
        for rows in np.split(np.arange(len(X)), [100, 9000, 9500, 40_000]):
            accumulator.update(X[rows], y[rows], groups=keys[rows])
        fits.append(accumulator.fit(min_rows=5))
    np.testing.assert_array_equal(fits[0].params, fits[1].params)
    whole = flr.fit_groups(X, y, keys, min_rows=5)
    np.testing.assert_allclose(fits[0].params, whole.params, rtol=1e-9, atol=1e-9)


def test_small_updates_do_not_touch_every_group_and_memory_does_not_grow():
    X, y = ordinary(40_000, 1)
    accumulator = flr.Accumulator().update(X, y, groups=np.arange(len(X)))
    tracemalloc.start()
    for key in range(300):
        accumulator.update(X[:2], y[:2], groups=[key * 100, -key])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = len(pickle.dumps(accumulator))
    assert peak < size / 10
    for _ in range(4):
        accumulator.update(X, y, groups=np.arange(len(X)))
    assert len(pickle.dumps(accumulator)) < 1.01 * size


def table(rows=slice(None)):
    step = np.arange(24)
    columns = {"a": step % 5 * 1.5, "b": step**2 % 7, "y": step**3 % 11 / 4}
    return pd.DataFrame(columns | {"shop": np.array(["p", "q", "r"])[step // 8], "n": 7})[rows]


def test_frames_of_any_library_are_matched_by_name():
    accumulator = flr.Accumulator()
    first, second = table(slice(10)), pl.from_pandas(table(slice(10, 20)))
    accumulator.update(["a", "b"], "y", groups=["shop", "n"], data=first)
    accumulator.update(second["b", "a"], second["y"], groups=second["shop", "n"])
    accumulator.update(["b", "a"], "y", groups=["shop", "n"], data=pa.table(table(slice(20, 24))))
    got = accumulator.fit().to_frame()
    wanted = flr.fit_groups(["a", "b"], "y", ["shop", "n"], data=table()).to_frame()
    pd.testing.assert_frame_equal(got, wanted, rtol=1e-9)


def test_each_piece_may_have_its_own_categories():
    accumulator = flr.Accumulator()
    for rows in (slice(12, 24), slice(12)):
        accumulator.update("a", "y", groups="shop", data=table(rows).astype({"shop": "category"}))
    shops = accumulator.fit().to_frame()["shop"]
    assert (shops.tolist(), shops.dtype) == (["p", "q", "r"], "category")


def started():
    return flr.Accumulator().update(["a", "b"], "y", groups="shop", data=table(slice(12)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": ["a", "n"]}, ValueError, r"\['a', 'n'\] here, but earlier pieces had \['a', 'b'\]"),
        ({"X": np.ones((24, 3))}, ValueError, "X has 3 feature.* had 2"),
        ({"y": "n"}, ValueError, "y has the columns"),
        ({"y": np.ones((24, 1))}, ValueError, r"y has shape \(rows, 1\)"),
        ({"groups": None}, ValueError, "no groups here"),
        ({"groups": "n"}, ValueError, "groups has the columns"),
        ({"groups": ["shop", "n"]}, ValueError, "groups has the columns"),
        ({"groups": np.ones(24)}, TypeError, "are text, but groups holds numbers"),
        ({"y": [1] * 23 + [None]}, ValueError, "y has a missing value .* row 23"),
        ({"X": [[1, 2]] * 23 + [[1, np.inf]]}, ValueError, "infinite .* row 23, column 1"),
        ({"weights": [1] * 23 + [np.nan]}, ValueError, "weights has a missing value"),
        ({"weights": [1] * 23 + [np.inf]}, ValueError, "weights has an infinite value"),
        ({"weights": [1] * 23 + [-1]}, ValueError, "negative"),
        ({"X": np.ones((1, 24, 2))}, ValueError, "stack"),
    ],
)
def test_a_refused_piece_changes_nothing(change, error, message):
    accumulator = started()
    with pytest.raises(error, match=message):
        accumulator.update(**{"X": ["a", "b"], "y": "y", "groups": "shop"} | change, data=table())
    assert accumulator.n_rows == 12
    np.testing.assert_array_equal(accumulator.fit().params, started().fit().params)


def test_ctrl_c_at_any_call_changes_nothing():
    X, y, keys = table()[["a", "b"]].to_numpy(), table()["y"].to_numpy(), list("pqrs") * 6
    accumulator, before = started(), started().fit().params
    for stop in count(0, 3):
        calls = count()

        def interrupt(frame, event, argument, calls=calls, stop=stop):
            # Python ignores an exception that is raised while it closes a generator.
            if not frame.f_code.co_name.startswith("<") and next(calls) == stop:
                raise KeyboardInterrupt

        tracer = sys.gettrace()
        sys.settrace(interrupt)
        try:
            accumulator.update(X, y, groups=keys)
            break
        except KeyboardInterrupt:
            np.testing.assert_array_equal(accumulator.fit().params, before)
        finally:
            sys.settrace(tracer)
    assert stop > 30
    assert accumulator.fit().n_obs.sum() == accumulator.n_rows == 36


def test_merging_leaves_the_other_alone_and_needs_equal_options():
    one, other = started(), started()
    assert one.merge(other).merge(flr.Accumulator()).merge(one) is one
    assert (one.fit().n_obs.sum(), other.fit().n_obs.sum()) == (48, 12)
    for options in ({"degree": 2}, {"intercept": False}, {"missing": "drop"}):
        with pytest.raises(ValueError, match=f"cannot merge .*{next(iter(options))}="):
            one.merge(flr.Accumulator(**options))
    with pytest.raises(TypeError, match="must be an Accumulator"):
        one.merge(one.fit())


def test_threads_may_share_one():
    X, y = ordinary(4000)
    accumulator = flr.Accumulator()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(accumulator.update, np.split(X, 200), np.split(y, 200)))
    assert_exact(accumulator.fit(), X, y)


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(ValueError, match="nothing to fit"):
        flr.Accumulator().fit()
    for options in ({"cov_type": "hc3"}, {"ridge": [1, 2]}):
        with pytest.raises(ValueError, match="needs each row's residual"):
            started().fit(**options)
    with pytest.raises(ValueError, match="1,000,000 terms would take"):
        flr.Accumulator().update(np.ones((2, 10**6)), [1, 2])
    empty = flr.Accumulator().update(np.empty((0, 2)), [])
    assert empty.fit().status == flr.Status.TOO_FEW_ROWS


def halfway():
    """The state that tests/files/accumulator_v1.flr holds."""
    accumulator = flr.Accumulator(degree=2, missing="drop")
    return accumulator.update("a", ["y", "b"], groups="shop", data=table(slice(12)))


def finished(accumulator):
    return accumulator.update("a", ["b", "y"], groups="shop", data=table(slice(12, 24))).fit()


def test_a_saved_or_pickled_job_resumes_with_the_same_bits(tmp_path):
    path, wanted = tmp_path / "job.flr", finished(halfway())
    halfway().save(path)
    for resumed in (flr.load(path), pickle.loads(pickle.dumps(halfway()))):
        assert repr(resumed) == repr(halfway())
        got = finished(resumed)
        np.testing.assert_array_equal(got.params, wanted.params)
        pd.testing.assert_frame_equal(got.to_frame(), wanted.to_frame())
    flr.Accumulator(intercept=False).save(path)
    assert flr.load(path).update([1, 2], [2, 4]).fit().params.tolist() == [2]


def test_several_shelves_are_saved(tmp_path):
    X, y = ordinary(200, 1)
    accumulator = flr.Accumulator().update(X, y, groups=np.arange(200) // 5)
    accumulator.update(X[:9], y[:9], groups=[3, 50, 50] * 3).save(tmp_path / "job")
    np.testing.assert_array_equal(flr.load(tmp_path / "job").fit().params, accumulator.fit().params)


def test_a_file_of_version_1_still_loads():
    fit, frame = finished(flr.load(VERSION_1)), table(slice(8, 16))
    assert fit.keys.tolist() == ["p", "q", "r"]
    assert_exact(fit.get("q")[0], frame["a"], frame["y"], degree=2)


@pytest.mark.parametrize("change", [{"tile": 2}, {"keys": None}, {"features": ["a", "b"]}])
def test_a_file_whose_parts_disagree_is_refused(change, tmp_path):
    kind, meta, arrays = read_file(VERSION_1)
    write_file(tmp_path / "bad", kind, meta | {"totals": meta["totals"] | change}, arrays)
    with pytest.raises(ValueError, match=r"cannot load .*bad.*damaged"):
        flr.load(tmp_path / "bad")
