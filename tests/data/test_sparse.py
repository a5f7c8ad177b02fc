"""A SciPy sparse X gives the fit of its dense copy, and is never made dense."""

import numpy as np
import pytest
from checks import assert_exact, assert_fits_rows, assert_same_bits, quietly
from designs import assert_coef, fit_and_peak, in_row_space, mirrored, whole
from exact import exact_fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlinreg as flr

SHAPES = {"narrow": (90, 5), "tall": (200, 66), "wide": (9, 60)}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def thinned(rows, width):
    X, y = whole(rows, width)
    return X * (np.random.default_rng(0).random(X.shape) < 0.3), y


def scattered(rows, width, per_row, *, seed=0):
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(rows), per_row), rng.integers(width, size=rows * per_row)
    return sparse.csr_array((rng.integers(1, 9, rows * per_row) * 1.0, places), (rows, width))


def one_hot(levels):
    return sparse.csr_array((np.ones(len(levels)), (np.arange(len(levels)), levels)))


@every_shape
@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False}, {"ridge": 0.5}]
    + [{"ridge": 0.5, "scale": scale} for scale in ("standard", "range", "max")],
    ids=str,
)
def test_unequal_weights(kernel, shape, options):
    X, y = thinned(*shape)
    weights = np.arange(len(y)) % 7 / 4
    fit = quietly(flr.fit, sparse.csr_array(X), y, weights=weights, **options)
    assert_exact(fit, exact_fit(X, y, weights=weights, **options))


@every_shape
@pytest.mark.parametrize("trouble", ["timestamps", "units", "dependent", "constant", "condition"])
def test_hard_designs(kernel, shape, trouble):
    X, y = thinned(*shape)
    if trouble == "timestamps":
        X = X.astype(np.int64)  # as floats, so small a spread could be rounding
        X[:, 0] += 2**45
    elif trouble == "units":
        X[:, :2] *= [2.0**660, 2.0**-660]
    elif trouble == "dependent":
        X[:, 1], X[1] = 2.0**40 * X[:, 0], X[0]
        X[1, 1] = X[0, 1]
    elif trouble == "constant":
        X[:, 0], X[:, 1], X[2] = 0.1, 0, X[3]
        X[2, :2] = 0.1, 0
    else:
        X[:, 1] = X[:, 0] + X[:, 1] / 2**32
    assert_exact(quietly(flr.fit, sparse.csr_array(X), y), exact_fit(X, y))


@pytest.mark.parametrize("layout", [sparse.csc_array, sparse.coo_matrix, sparse.lil_array])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
def test_formats_and_types(layout, dtype):
    X, y = thinned(*SHAPES["tall"])
    X = X.astype(dtype)
    assert_exact(flr.fit(layout(X), y), exact_fit(X, y))


@every_shape
def test_the_matrix_is_not_written_to(shape):
    X, y = thinned(*shape)
    X[:, 0] += 100
    matrix = sparse.csr_array(X)
    for buffer in (matrix.data, matrix.indices, matrix.indptr):
        buffer.flags.writeable = False
    assert_exact(quietly(flr.fit, matrix, y), exact_fit(X, y))


@every_shape
def test_missing_values(shape):
    X, y = thinned(*shape)
    Y = np.c_[y, y]
    X[2, 1], Y[4, 1] = np.nan, np.nan
    with pytest.raises(ValueError, match="drop"):
        flr.fit(sparse.csr_array(X), y)
    fit = quietly(flr.fit, sparse.csr_array(X), Y, missing="drop")
    for j in range(2):
        assert_fits_rows(fit[j], X, Y[:, j])
    X[5, 0] = np.inf
    assert_fits_rows(quietly(flr.fit, sparse.csr_array(X), y, missing="drop"), X, y)


@pytest.mark.parametrize("shape", [(5, 3), (3, 50), (4, 0), (0, 3)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_matrix_without_values(shape, intercept):
    y = np.arange(shape[0]) ** 2.0
    fit = quietly(flr.fit, sparse.csr_array(shape), y, intercept=intercept)
    assert_fits_rows(fit, np.zeros(shape), y, intercept=intercept)


def test_polynomials():
    X, y = thinned(*SHAPES["narrow"])
    assert_exact(flr.fit(sparse.csr_array(X), y, degree=2), exact_fit(X, y, degree=2))


@every_shape
@pytest.mark.parametrize("options", [{"cov_type": "hc3"}, {"ridge": [0.1, 30.0, 1e4]}], ids=str)
def test_what_needs_leverages(shape, options):
    X, y = thinned(*shape)
    fit, dense = (quietly(flr.fit, x, y, **options) for x in (sparse.csr_array(X), X))
    assert fit.ridge == dense.ridge
    assert_allclose(fit.params, dense.params, rtol=1e-8, atol=1e-12)
    assert_allclose(fit.stderr, dense.stderr, rtol=1e-8)


def test_one_hot_columns_beside_an_intercept():
    rng = np.random.default_rng(0)
    levels = np.r_[np.arange(1200), rng.zipf(1.3, 50_000) % 1200]
    y = rng.normal(size=len(levels)) + levels % 5
    fit = quietly(flr.fit, one_hot(levels), y)
    means = np.bincount(levels, y) / np.bincount(levels)
    assert (fit.rank, fit.aliased.all(), np.isnan(fit.stderr).all()) == (1200, True, True)
    assert_allclose(fit.params, np.r_[means.mean(), means - means.mean()], rtol=0, atol=1e-10)


def test_two_sets_of_fixed_effects_leave_a_slope_its_error():
    rng = np.random.default_rng(0)
    blocks = [one_hot(rng.integers(size, size=400)) for size in (25, 6)]
    slope, y = whole(400, 1)
    X = sparse.hstack([*blocks, sparse.csr_array(slope)])
    fit = quietly(flr.fit, X, y)
    assert_exact(fit, exact_fit(X.toarray(), y))
    assert_array_equal(np.flatnonzero(~fit.aliased), [31])


def test_a_tall_matrix_stays_sparse():
    X, y, params, rss = mirrored(scattered(100_000, 700, 5))
    fit, peak = fit_and_peak(X, y)
    assert_coef(fit, params)
    assert_allclose(fit.rss, rss, rtol=1e-8)
    assert peak < 4 * X.data.nbytes + 64 * 700**2  # dense, it would be 140 times the values
    assert_same_bits(flr.fit(X, y, threads=1), fit)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_wide_matrix_stays_sparse(repeats):
    X = scattered(400, 50_000, 300)[np.r_[int(repeats), 1:400]]
    y, params = in_row_space(X)
    fit, peak = fit_and_peak(X, y)
    assert_coef(fit, params)
    assert fit.rank == 400 - repeats
    assert peak < 8 * 400 * 50_000 / 4
    assert_same_bits(quietly(flr.fit, X, y, threads=1), fit)
