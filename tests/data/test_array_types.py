"""Arrays as users bring them give the fit of their clean float64 copies, and stay unchanged."""

import numpy as np
import pytest
from calls import through_every_call
from checks import ordinary, quietly, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = [pytest.mark.usefixtures("kernel"), through_every_call]

# Rows and targets: short, with shared designs, and long.
SIZES = [(140, ()), (140, (3,)), (140, (3, 6)), (2200, ())]


def assert_as_clean(call, X, y, weights=None, **options):
    given = {"X": X, "y": y} | ({} if weights is None else {"weights": weights})
    before = [np.ma.getdata(part).tobytes() for part in given.values()]
    fit = quietly(call, **given, **options)
    assert [np.ma.getdata(part).tobytes() for part in given.values()] == before
    clean = {
        name: np.ascontiguousarray(np.ma.filled(part.astype(np.float64), np.nan))
        for name, part in given.items()
    }
    expected = quietly(call, **clean, **options)
    assert fit.params.dtype == np.float64
    assert np.any(expected.ok)
    assert_array_equal(fit.status, expected.status)
    assert_array_equal(fit.n_obs, expected.n_obs)
    assert_allclose(fit.params, expected.params, rtol=1e-10, atol=1e-10)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-6)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "g"]
)
def test_every_real_type_in_both_byte_orders(call, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)

    def values(*shape):
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        return (
            rng.random(shape) < 0.5 if dtype.kind == "b" else rng.normal(size=shape).astype(dtype)
        )

    for rows, targets in SIZES[:3]:
        X, y = values(rows, 3), values(rows, *targets)
        weights = (rng.integers(0, 40, rows) // 3).astype(dtype)
        assert_as_clean(call, X, y, weights)
        assert_as_clean(call, *(part.astype(dtype.newbyteorder()) for part in (X, y, weights)))


def unaligned(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def every_other(values):
    wider = np.full([2 * size for size in values.shape], np.nan, values.dtype)
    view = wider[(slice(None, None, 2),) * values.ndim]
    view[...] = values
    return view


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


@pytest.mark.parametrize(
    "arrange", [np.asfortranarray, np.flip, every_other, unaligned, read_only, big_endian]
)
def test_any_arrangement_in_memory(call, arrange):
    for rows, targets in SIZES:
        X, y = ordinary((rows, 9), targets)
        assert_as_clean(call, arrange(X), arrange(y))
        weights = np.linspace(0.5, 2, rows)
        assert_as_clean(call, arrange(X.astype(np.float32)), y, arrange(weights))


def test_broadcast_and_overlapping_views(call):
    series = np.random.default_rng(0).normal(size=143)
    lags = np.lib.stride_tricks.sliding_window_view(series, 4)
    y = np.broadcast_to(lags[:, 3:], (140, 17))
    assert_as_clean(call, lags[:, :3], y, np.broadcast_to(2.0, 140))


def test_memory_maps(call, tmp_path):
    for name, values in zip("Xy", ordinary((140, 3)), strict=True):
        np.save(tmp_path / name, values)
    assert_as_clean(call, *(np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "Xy"))


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_masked_values_are_missing_whatever_lies_beneath(call, dtype):
    def masked(values, seed):
        mask = np.isnan(with_gaps(values, 0.03, seed=seed))
        beneath = np.inf if dtype is np.float64 else -99999
        return np.ma.array(np.where(mask, beneath, 100 * values).astype(dtype), mask=mask)

    for rows, targets in SIZES:
        X, y = ordinary((rows, 3), targets)
        X, y, weights = masked(X, 1), masked(y, 2), masked(np.linspace(1, 2, rows), 3)
        assert_as_clean(call, X, y, weights, missing="drop")
        with pytest.raises(ValueError, match="drop"):
            call(X, y)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("width", "others"), [(1, 1), (1, 3), (3, 1), (3, 5), (3, 6)])
def test_some_columns_of_a_wider_array(call, dtype, width, others):
    for rows, targets in SIZES:
        X, y = ordinary((rows, width), targets)
        whole = np.column_stack([np.full((rows, others), np.nan), X]).astype(dtype)
        assert_as_clean(call, whole[:, others:], y)
