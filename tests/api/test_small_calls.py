"""A small call that has been seen before takes a short way, which must not be noticeable."""

import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_same_bits, ordinary, quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastlinreg as flr

LONG_WAY = flr.fit.__wrapped__
OPTIONS = [
    {},
    {"intercept": False},
    {"ridge": 0.5},
    {"ridge": 0.5, "scale": "standard"},
    {"degree": 2},
    {"missing": "drop", "min_rows": 4},
    {"cov_type": "hc1"},
    {"cov_type": "hac", "lags": 1},
    {"lasso": 1.0},
    {"bounds": (0, None)},
    {"singular": "nan"},
    {"ridge": (0.1, 10.0)},
]


def _make_familiar(X, y, **options):
    for _ in range(2):
        quietly(flr.fit, X, y, **options)


def _outcome(function, X, y, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = function(X, y, **options)
        except ValueError as error:
            return None, str(error)
    return fit, [(str(one.message), one.filename) for one in caught]


def _spoil(X, y, how):
    match how:
        case "timestamps":
            X[:, 0] = 1.7e9 + np.arange(len(X))
        case "dependent":
            X[:, -1] = X[:, 0]
        case "gap":
            y[0] = np.nan
        case "infinite":
            X[-1, 0] = np.inf
        case "perfect":
            y[:] = X[:, 0]
        case "strides":
            return np.asfortranarray(X)[::-1], np.repeat(y, 2)[::2]
        case "short y":
            return X, y[1:]
    return X, y


@given(
    rows=st.sampled_from([1, 2, 5, 20, 70, 300]),
    width=st.sampled_from([1, 3, 70]),
    how=st.sampled_from(
        ["", "", "timestamps", "dependent", "gap", "infinite", "perfect", "strides", "short y"]
    ),
    dtype=st.sampled_from([np.float64, np.float32]),
)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_same_outcome_as_the_long_way(kernel, options, rows, width, how, dtype):
    width = min(width, 3) if "degree" in options else width
    _make_familiar(*(one.astype(dtype) for one in ordinary((20, width), seed=1)), **options)
    X, y = _spoil(*(one.astype(dtype) for one in ordinary((rows, width))), how)
    (fit, said), (long, long_said) = (_outcome(way, X, y, options) for way in (flr.fit, LONG_WAY))
    assert said == long_said
    if long is not None:
        assert_same_bits(fit, long)
        assert repr(fit) == repr(long)
        assert_array_equal(fit.predict(X), long.predict(X))


WEIGHTS = {
    "as they are": lambda w: w,
    "strided": lambda w: np.repeat(w, 2)[::-2],
    "one for all": lambda w: np.broadcast_to(w[0], w.shape),
    "huge": lambda w: w * 1e30,
    "a zero": lambda w: w * (w < w.max()),
    "negative": lambda w: w - w.mean(),
    "a gap": lambda w: np.where(w < w.max(), w, np.nan),
    "infinite": lambda w: np.where(w < w.max(), w, np.inf),
    "short": lambda w: w[1:],
    "a column": lambda w: w[:, None],
}


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_weights_have_the_same_outcome_as_the_long_way(kernel, options, dtype):
    _make_familiar(*ordinary((20, 3), seed=1), **options, weights=np.ones(20, dtype))
    for rows in (2, 9, 300):
        X, y = ordinary((rows, 3))
        for how, spoil in WEIGHTS.items():
            given = options | {"weights": spoil(np.linspace(0.5, 3, rows).astype(dtype))}
            (fit, said), (long, long_said) = (
                _outcome(way, X, y, given) for way in (flr.fit, LONG_WAY)
            )
            assert said == long_said, how
            if long is not None:
                assert_same_bits(fit, long)
                assert_array_equal(fit._estimates.log_weights, long._estimates.log_weights)


def test_weights_take_the_short_way_and_are_not_kept_alive():
    (X, y), weights = ordinary((20, 6)), np.linspace(1, 2, 20)
    _make_familiar(X, y, weights=weights)
    assert flr.fit(X, y, weights=weights)._packed
    assert flr.fit(X, y).loglik == LONG_WAY(X, y).loglik
    watched = weakref.ref(weights)
    del weights
    assert watched() is None


@pytest.mark.parametrize("shape", [(20, 1), (100, 5), (20, 100)])
def test_the_short_way_is_taken_and_its_fit_is_whole(kernel, shape, tmp_path):
    X, y = ordinary(shape)
    _make_familiar(X, y)
    fit, long = quietly(flr.fit, X, y), quietly(LONG_WAY, X, y)
    assert fit._packed
    assert (fit.intercept, list(fit.coef)) == (long.intercept, list(long.coef))
    assert fit.params.flags.writeable == long.params.flags.writeable
    quietly(flr.fit, X, -y)  # must not write into the first one
    fit.save(tmp_path / "fit")
    for other in (fit, flr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_same_bits(other, long)


@pytest.mark.parametrize("dtype", [">f8", "f2", "i1", "u8", "?", "g", "O"])
def test_other_types(dtype):
    X, y = (np.abs(one).round().astype(dtype) for one in ordinary((30, 2)))
    _make_familiar(X, y)
    assert_same_bits(quietly(flr.fit, X[3:], y[3:]), quietly(LONG_WAY, X[3:], y[3:]))


def test_the_third_call_is_short_however_many_kinds_came_before():
    X, y = ordinary((20, 2))
    for ridge in np.linspace(1, 2, 70).tolist():
        _make_familiar(X, y, ridge=ridge)
        assert flr.fit(X, y, ridge=ridge)._packed


def test_arrays_are_not_kept_alive():
    X, y = ordinary((20, 7))
    for _ in range(3):
        flr.fit(X, y)
    watched = weakref.ref(X)
    del X
    assert watched() is None


def test_threads_share_the_solver():
    problems = [ordinary((20 + seed, 2), seed=seed) for seed in range(40)] * 20
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda problem: flr.fit(*problem), problems))
    for fit, problem in zip(fits, problems, strict=True):
        assert_array_equal(fit.params, LONG_WAY(*problem).params)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("shape", "targets"),
    [((3, 9, 2), ()), ((2, 5, 60, 8), ()), ((40, 3), (5,)), ((3, 20, 2), (2, 3)), ((50, 2), (17,))],
)
def test_small_batches_have_the_same_outcome_as_the_long_way(kernel, options, shape, targets):
    _make_familiar(*ordinary(shape, targets, seed=1), **options)
    for how in ("", "strides", "gap", "dependent", "far", "perfect"):
        X, y = ordinary(shape, targets)
        last = X.reshape(-1, *shape[-2:])[-1]
        match how:
            case "strides":
                X, y = np.asfortranarray(X), np.flip(np.flip(y).copy())
            case "gap":
                y.flat[-1] = np.nan
            case "dependent":
                last[:, 0] = last[:, 1]
            case "far":
                last += 1e9
            case "perfect":
                y[:] = X[..., 0].reshape(*shape[:-1], *(1,) * len(targets))
        (fit, said), (long, long_said) = (_outcome(f, X, y, options) for f in (flr.fit, LONG_WAY))
        assert said == long_said, how
        if long is not None:
            assert_same_bits(fit, long)
            assert_array_equal(fit.predict(X), long.predict(X))
        if not options and how in ("", "strides"):
            assert fit._packed


@pytest.mark.parametrize("rows", [5000, 20_000, 60_000])
def test_longer_problems_have_the_same_bits(kernel, rows):
    X, y = ordinary((rows, 8))
    _make_familiar(X, y)
    fit = flr.fit(X, y)
    assert bool(fit._packed) == (rows < 60_000)
    assert_same_bits(fit, LONG_WAY(X, y))


@pytest.mark.parametrize("width", [1, 12, 13, 41, 130])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_prediction_does_not_depend_on_the_rows_beside_it(kernel, width, offset):
    X, y = ordinary((20_000, width))
    X += offset
    fit = flr.fit(X, y)
    whole = fit.predict(X)
    centred = (X - X[0]) @ fit.coef
    assert np.allclose(whole - whole[0], centred, rtol=0, atol=1e-12)
    assert abs((y - whole).mean()) < 1e-12
    for few in (X[:3], np.asfortranarray(X[:3]), X[:3].tolist()):
        assert_array_equal(fit.predict(few), whole[:3])
    assert_array_equal(fit.predict(np.asfortranarray(X)), whole)


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"missing": "drop"}], ids=str)
def test_updates_by_few_rows_are_merges(kernel, options):
    X, y = ordinary((60, 3))
    X[:, 0] += 1.7e9
    quick, merged = (flr.Accumulator(**options).update(X[:9], y[:9]) for _ in range(2))
    for rows in np.split(np.arange(9, 60), [1, 2, 2, 30]):
        piece = X[rows] if len(rows) > 1 else X[rows].astype(np.int64), y[rows].astype("f4")
        quick.update(*piece)
        merged.merge(flr.Accumulator(**options).update(*piece))
    assert quick.n_rows == 60
    assert_same_bits(*(quietly(one.fit, ridge=1.0, scale="range") for one in (quick, merged)))
    assert_same_bits(quietly(quick.fit), quietly(merged.fit))


def test_a_bad_update_by_one_row_changes_nothing():
    X, y = ordinary((9, 2))
    accumulator = flr.Accumulator().update(X, y)
    before = accumulator.fit()
    with pytest.raises(ValueError, match="X has a missing value"):
        accumulator.update(np.array([[1, np.nan]]), y[:1])
    with pytest.raises(ValueError, match="y has an infinite value"):
        accumulator.update(X[:1], np.array([np.inf]))
    with pytest.raises(ValueError, match="pieces do not match"):
        accumulator.update(X[:1, :1], y[:1])
    assert_same_bits(accumulator.fit(), before)
