"""Robust errors of long expanding windows, which slide on fourth moments or are refused."""

import numpy as np
import pytest
from checks import assert_same_bits, quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._layouts import windows
from fastlinreg._plan import forced
from fastlinreg._solvers.lanes import expanding

ROWS = 700
EASY = ["plain", "no intercept", "trend", "nanoseconds", "units", "gaps", "targets", "panel"]
HARD = ["spike", "break", "collinear", "nearly perfect", "late indicator", "quiet start"]


@pytest.fixture
def left(monkeypatch):
    """Let short windows slide, and list the share of all rows that each call leaves to be read."""
    shares = []
    monkeypatch.setattr(windows, "_LEAST_ROWS_FOR_MOMENTS", 0)
    monkeypatch.setattr(expanding, "_FIRST_REFERENCE", 32)
    monkeypatch.setattr(expanding, "_BLOCK_VALUES", 2_000)
    monkeypatch.setattr(
        windows.WindowLayout,
        "refuse_quadratic_work",
        lambda self, spec, n_rows: shares.append(n_rows / (ROWS**2 / 2)),
    )
    return shares


def series(case):
    rng = np.random.default_rng(3)
    X, options = rng.normal(5, 1, (ROWS, 2)), {}
    noise = rng.normal(size=ROWS) * X[:, 0]
    y = X @ [1, 2] + noise
    if case == "no intercept":
        options = {"intercept": False, "min_rows": 100}
    elif case == "trend":
        X[:, 0] = 1.7e9 + np.arange(ROWS)
    elif case == "nanoseconds":
        X = (1000 * X).astype(np.int64) + np.array([1_700_000_000_123_456_789, 0])
    elif case == "units":
        X, y = X * [1e-100, 1e100], y * 1e-60
    elif case == "gaps":
        y[::7], X[::11, 1] = np.nan, np.nan
        options = {"missing": "drop", "weights": rng.random(ROWS) * (np.arange(ROWS) % 5)}
    elif case == "targets":
        y = np.column_stack([y, np.where(noise > 3, np.nan, noise)])
        options = {"missing": "drop", "weights": rng.random(y.shape)}
    elif case == "panel":
        options = {"groups": rng.integers(2, size=ROWS), "time": rng.integers(200, size=ROWS)}
        options |= {"lag": 1}
    elif case == "spike":
        X[300, 0], y[450] = 1e9, 1e12
    elif case == "break":
        y[150:] += 1e7 * X[150:, 0]
    elif case == "collinear":
        X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    elif case == "nearly perfect":
        y = X @ [1, 2] + 1e-11 * noise
    elif case == "late indicator":
        X[:, 1] = np.arange(ROWS) == 200
    elif case == "quiet start":
        y = X @ [1, 2] + noise * np.where(np.arange(ROWS) < 100, 1e-9, 1)
    return X, y, options


@pytest.mark.parametrize("cov_type", ["hc0", "hc1"])
@pytest.mark.parametrize("case", EASY + HARD)
def test_sliding_errors_are_those_of_each_windows_rows(left, case, cov_type):
    X, y, options = series(case)
    fit = quietly(flr.fit_rolling, X, y, None, cov_type=cov_type, **options)
    with forced(off=("fourth moments",)):
        expected = quietly(flr.fit_rolling, X, y, None, cov_type=cov_type, **options)
    assert len(left) == 1
    assert case in HARD or left[0] < 0.01
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-8)
    assert_allclose(fit.sigma, expected.sigma, rtol=1e-6)
    for name in ["status", "n_obs", "rank", "aliased"]:
        assert_array_equal(getattr(fit, name), getattr(expected, name), name)


def test_a_long_series_slides_alike_on_any_threads():
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 1, (40_000, 2)), rng.standard_t(4, 40_000)
    fit = flr.fit_rolling(X, y, None, cov_type="hc1")
    assert_same_bits(fit, flr.fit_rolling(X, y, None, cov_type="hc1", threads=1))
    for stop in [2_047, 2_048, 4_096, 32_767, 40_000]:
        alone = flr.fit(X[:stop], y[:stop], cov_type="hc1")
        assert_allclose(fit.stderr[stop - 1], alone.stderr, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"cov_type": "hc3"}, "cov_type='hc3'"),
        ({"cov_type": "hac"}, "cov_type='hac'"),
        ({"ridge": [1, 2]}, "a list for ridge"),
        ({"cov_type": "hc1"}, "cov_type='hc1'"),  # which slides, but not on a singular design
    ],
)
def test_quadratic_work_on_very_many_rows_is_refused(options, named):
    X = np.arange(600_000.0)[:, None] % 7 * [1, 2]
    with pytest.raises(ValueError, match=f"^{named} needs each window's own residuals"):
        flr.fit_rolling(X, np.arange(len(X)) % 5, None, **options)
