"""``predict``, ``residuals`` and ``predict_interval`` on new data of every kind."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import ordinary, quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import fastlinreg as flr
from fastlinreg._result import prediction

FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


@pytest.fixture(params=[2**17, 40, 1])
def any_blocks(request, monkeypatch):
    """Blocks that hold everything, that cut across each axis, and that hold one value."""
    monkeypatch.setattr(prediction, "_BLOCK_VALUES", request.param)


def design(X, degree=1, intercept=True):
    terms = PolynomialFeatures(degree, include_bias=intercept)
    return terms.fit_transform(X.reshape(-1, X.shape[-1])).reshape(*X.shape[:-1], -1)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("full_cov", [True, False])
def test_stacks_and_targets(degree, intercept, full_cov, any_blocks):
    X, Y = ordinary((2, 3, 12, 2), (2, 2))
    Y[0, 0, 3, 1, 0] = np.nan  # this target has an origin of its own
    fit = flr.fit(X, Y, degree=degree, intercept=intercept, full_cov=full_cov, missing="drop")
    A = design(X, degree, intercept)
    expected = np.einsum("abmk,abstk->abmst", A, fit.params)
    assert_allclose(fit.predict(X), expected, atol=1e-9)
    assert_allclose(fit.residuals(X, Y), Y - expected, atol=1e-9)
    for_all = np.einsum("mk,abstk->abmst", A[1, 1], fit.params)
    assert_allclose(fit.predict(X[1, 1]), for_all, atol=1e-9)
    assert_allclose(fit.residuals(X[1, 1], Y[1, 1]), Y[1, 1] - for_all, atol=1e-9)
    assert_allclose(fit.residuals(X[1, 1], Y), Y - for_all, atol=1e-9)
    assert_allclose(fit[1, 2, 0, 1].predict(X), A @ fit.params[1, 2, 0, 1], atol=1e-9)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("targets", [(), (3,)])
def test_each_row_meets_its_own_group_or_window(degree, targets, any_blocks):
    X, y = ordinary((45, 2), targets)
    keys = np.array(list("bac") * 15)
    options = {"degree": degree, "full_cov": True}
    groups, windows = flr.fit_groups(X, y, keys, **options), flr.fit_rolling(X, y, 12, **options)
    for fit, owner, more in [
        (groups, lambda row: groups.get(keys[row]), {"groups": keys}),
        (windows, lambda row: windows[row], {}),
    ]:
        predicted, (lower, upper) = fit.predict(X, **more), fit.predict_interval(X, **more)
        assert_allclose(fit.residuals(X, y, **more), y - predicted)
        for row in range(0, 45, 4):
            own = owner(row)
            assert_allclose(predicted[row], own.params @ design(X, degree)[row], atol=1e-9)
            ends = [lower[row : row + 1], upper[row : row + 1]]
            assert_allclose(ends, own.predict_interval(X[row : row + 1]), atol=1e-9)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_sweep_predicts_for_each_rate(degree, any_blocks):
    X, Y = ordinary((2, 10, 2), (3,))
    fit = flr.gradient_descent(X, Y, learning_rate=[0.01, 0.1], tol=0, max_iter=5, degree=degree)
    expected = np.einsum("bmk,rbtk->rbmt", design(X, degree), fit.params)
    assert_allclose(fit.predict(X), expected)
    assert_allclose(fit.residuals(X, Y), Y - expected)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("matrix", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_designs(degree, matrix, any_blocks):
    X, Y = ordinary((2, 25, 3), (2,))
    fit = flr.fit(X, Y, degree=degree, full_cov=True)
    new = np.where(X[0] > 0.5, X[0], 0).astype(np.float32)
    assert_allclose(fit.predict(matrix(new)), fit.predict(new), atol=1e-10)
    assert_allclose(fit.predict_interval(matrix(new)), fit.predict_interval(new), atol=1e-10)


@pytest.mark.parametrize("width", [0, 2])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_no_solution_predicts_nan_even_at_zero(width, convert):
    X, y = ordinary((2, 8, width))
    y[0] = np.nan
    fit = quietly(flr.fit, X, y, intercept=False, missing="drop")
    assert_array_equal(fit.predict(convert(np.zeros((3, width)))), [[np.nan] * 3, [0] * 3])


def test_missing_values_give_nan_in_their_rows_only():
    X, y = ordinary((8, 2))
    X[:, 1] = 3  # its coefficient is 0, which must not hide a NaN
    fit = quietly(flr.fit, X, y)
    gaps, holes = np.ma.array(X.copy()), np.ma.array(y)
    gaps[1, 1], gaps[2, 0], holes[5] = np.nan, np.ma.masked, np.ma.masked
    assert np.flatnonzero(np.isnan(quietly(fit.predict, gaps))).tolist() == [1, 2]
    assert np.flatnonzero(np.isnan(fit.residuals(gaps, holes))).tolist() == [1, 2, 5]
    nullable = pl.Series([None, *y[1:]])
    assert_array_equal(fit.residuals(X, nullable), [np.nan, *fit.residuals(X, y)[1:]])


def test_empty_fits_and_designs():
    X, y = ordinary((3, 8, 2))
    assert flr.fit(X, y).predict(X[:, :0]).shape == (3, 0)
    assert flr.fit(X[:0], y[:0]).predict(X[0]).shape == (0, 8)
    assert_allclose(flr.fit(X[0, :, :0], y[0]).predict(np.empty((2, 0))), [y[0].mean()] * 2)
    none = flr.fit_groups(X[0], y[0], np.zeros(8), full_cov=True)[:0]
    assert np.isnan(none.predict(X[0], groups=np.zeros(8), unknown="nan")).all()
    assert np.isnan(none.predict_interval(X[0], groups=np.zeros(8), unknown="nan")).all()


@FRAMES
def test_frames_are_matched_by_name(frame):
    X, Y = ordinary((20, 2), (2,))
    columns = {"a": X[:, 0], "b": X[:, 1], "u": Y[:, 0], "v": Y[:, 1], "k": list("pq") * 10}
    fit = flr.fit(["a", "b"], ["u", "v"], data=frame(columns))
    shuffled = frame(dict(reversed(columns.items())))
    expected = fit.predict(X)
    for predicted in (
        fit.predict(shuffled),
        fit.predict(data=shuffled),
        fit.predict(["b", "a"], data=shuffled),
    ):
        assert_allclose(predicted, expected)
    assert_allclose(fit.residuals(shuffled, shuffled), Y - expected)
    assert_allclose(fit.residuals(["a", "b"], ["v", "u"], data=shuffled), Y - expected)
    with pytest.raises(ValueError, match="'b'"):
        fit.predict(frame({"a": X[:, 0], "c": X[:, 1]}))
    by_key = flr.fit_groups(["a", "b"], "u", "k", data=frame(columns))
    assert_allclose(by_key.predict(shuffled, groups="k"), by_key.predict(X, groups=columns["k"]))


def test_pandas_rows_are_never_paired_against_their_index():
    X, y = ordinary((12, 2))
    X, y, keys = pd.DataFrame(X), pd.Series(y), pd.Series([0, 1] * 6)
    for call in (
        lambda: flr.fit(X, y).residuals(X, y[::-1]),
        lambda: flr.fit(X, y).predict_interval(X, weights=y.abs()[::-1]),
        lambda: flr.fit_groups(X, y, keys).predict(X, groups=keys[::-1]),
        lambda: flr.fit_rolling(X, y, 5).predict(X[::-1]),
    ):
        with pytest.raises(ValueError, match="pandas index"):
            call()


@pytest.mark.parametrize("keys", [["p", "zebra"], pd.Series(["p", "zebra"], index=[1, 0])])
def test_an_unknown_key_is_named_or_nan(keys):
    X, y = ordinary((12, 2))
    fit = flr.fit_groups(X, y, list("pq") * 6, full_cov=True)
    with pytest.raises(ValueError, match=r"'zebra', in row 1.*unknown='nan'"):
        fit.predict(X[:2], groups=keys)
    for values in fit.predict_interval(X[:2], groups=keys, unknown="nan"):
        assert np.isnan(values).tolist() == [False, True]


def test_weights_of_new_observations_may_be_for_rows_or_targets():
    X, Y = ordinary((12, 2), (2,))
    fit = flr.fit(X, Y, full_cov=True)
    of_mean = (fit.predict_interval(X, kind="mean")[1] - fit.predict(X)) ** 2
    of_noise = (fit.predict_interval(X)[1] - fit.predict(X)) ** 2 - of_mean
    for weights, shaped in [(4, 4), (np.abs(Y[:, 0]), np.abs(Y[:, :1])), (np.abs(Y), np.abs(Y))]:
        half = fit.predict_interval(X, weights=weights)[1] - fit.predict(X)
        assert_allclose(half**2, of_mean + of_noise / shaped)


def test_wrong_arguments_are_named():
    X, y = ordinary((3, 12, 2))
    stack, one = flr.fit(X, y), flr.fit(X[0], y[0])
    groups, windows = flr.fit_groups(X[0], y[0], [0, 1] * 6), flr.fit_rolling(X[0], y[0], 5)
    for call, message in [
        (lambda: one.predict(X[0, 0]), r"a single row has shape \(1, 2\)"),
        (lambda: one.predict(X[0], groups=[0] * 12), "no keys"),
        (lambda: one.residuals(X[0], y[0, :, None]), r"y must have shape \(12,\)"),
        (lambda: one.predict_interval(X[0], kind="prediction"), "kind must be"),
        (lambda: one.predict_interval(X[0], weights=-1), "negative"),
        (lambda: one.predict_interval(X[0], weights=[1, 2]), "weights has shape"),
        (lambda: one.predict_interval(X[0], kind="mean", weights=1), "takes none"),
        (lambda: stack.predict(X[:2]), "one design for each"),
        (lambda: stack.residuals(X, y[0]), r"y must have shape \(3, 12\)"),
        (lambda: groups.predict(X[0]), "needs groups="),
        (lambda: groups.predict(X, groups=[0] * 12), "rows, features"),
        (lambda: groups.predict(X[0], groups=[0, 1]), "2 keys, but X has 12 rows"),
        (lambda: groups.predict(X[0], groups=[0] * 12, unknown="skip"), "unknown must be"),
        (lambda: windows.predict(X[0, :4]), r"fit\.last\(\)"),
        (lambda: stack[[0] * 10**5].predict(np.broadcast_to(1.0, (10**9, 2))), "GB"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_neither_the_design_nor_its_expansion_is_held_whole():
    X, y = ordinary((200, 6))
    fit = flr.fit(X, y, degree=3, threads=2)
    many = np.ones((200_000, 6), np.float32, order="F")
    tracemalloc.start()
    predicted = fit.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < predicted.nbytes + 5e6  # a float64 copy is 9.6 MB, and the terms are 133 MB


def test_bits_do_not_depend_on_threads():
    X, y = ordinary((20_000, 8, 2))
    one, several = (flr.fit(X, y, threads=threads).predict(X) for threads in (1, 3))
    assert_array_equal(one, several)


def test_several_keys_may_be_columns_of_x():
    table = pd.DataFrame({"x": np.arange(8.0), "a": [*"pq"] * 4, "b": [1] * 4 + [2] * 4})
    y = table["x"] * table["b"]
    fit = flr.fit_groups(["x"], y, ["a", "b"], data=table)
    assert_allclose(fit.predict(table, groups=["a", "b"]), y, atol=1e-12)
