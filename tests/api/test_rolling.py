"""``fit_rolling``: each window is the exact fit of its own rows."""

import datetime

import numpy as np
import pandas as pd
import pytest
from checks import (
    assert_exact,
    assert_fits_rows,
    assert_same_bits,
    assert_unsolved,
    ordinary,
    quietly,
    with_gaps,
)
from exact import exact_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from public_data import grunfeld
from statsmodels.regression.rolling import RollingOLS, RollingWLS
from tables import Table, model_options, tables

import fastlinreg as flr
from fastlinreg import Status

pytestmark = pytest.mark.usefixtures("kernel")


def hours(count):
    return np.timedelta64(count, "h")


def is_span(length):
    return isinstance(length, np.timedelta64)


def window_of(row, n_rows, window, time=None, groups=None, lag=0, halflife=None):
    """The slow and obvious definition: the rows of one window, and the decay of each."""
    peers = np.arange(n_rows) if groups is None else np.flatnonzero(groups == groups[row])
    if time is not None:
        peers = peers[np.argsort(time[peers], kind="stable")]
    if time is not None and (lag or type(window) is not int):  # a step is a distinct time
        steps = np.unique(time[peers][time[peers] <= time[row]])[::-1]
        if lag >= len(steps):
            return peers[:0], None
        rows = peers[time[peers] <= steps[lag]]
        if is_span(window):
            rows = rows[(time[rows] > steps[lag] - window) & (time[row] - steps[lag] <= window)]
    else:
        rows = peers[: max(np.flatnonzero(peers == row)[0] + 1 - lag, 0)]
    rows = rows[-window:] if type(window) is int else rows
    if halflife is None or not len(rows):
        return rows, None
    ages = time[rows[-1]] - time[rows] if is_span(halflife) else np.arange(len(rows))[::-1]
    return rows, 0.5 ** (ages / halflife)


def check_windows(table, rows, windows, **options):
    """Fit a table, and compare the windows of these rows with their exact fits."""
    X, y, weights = table
    fit = quietly(flr.fit_rolling, X, y, weights=weights, missing="drop", **windows, **options)
    assert fit.status.shape == y.shape
    window = windows["window"]
    enough = 1 if options.get("ridge") else fit.params.shape[-1] + 1
    options.setdefault("min_rows", window if type(window) is int else enough)
    for row in rows:
        try:
            table.assert_fits(fit[row], *window_of(row, len(y), **windows), **options)
        except AssertionError as error:
            error.add_note(f"in the window of row {row}")
            raise
    return fit


@settings(max_examples=150)
@given(st.data(), st.integers(1, 60), st.sampled_from(["rows", "span", "expanding"]))
def test_each_window_is_the_exact_fit_of_its_own_rows(data, n_rows, kind):
    draw, rng = data.draw, np.random.default_rng(n_rows)
    table, options = draw(tables(n_rows)), draw(model_options())
    length = draw(st.integers(1, 20))
    windows = {
        "window": {"rows": length, "span": hours(length), "expanding": None}[kind],
        "lag": draw(st.sampled_from([0, 0, 1, 3])),
    }
    halflives = [None, None, 4, 7.5]
    if kind == "span" or draw(st.booleans()):
        # Unsorted, with ties and gaps.
        windows["time"] = np.datetime64("2030-01-01") + hours(1) * rng.integers(0, n_rows, n_rows)
        halflives.append(hours(9))
    windows["halflife"] = draw(st.sampled_from(halflives))
    if draw(st.booleans()):
        windows["groups"] = rng.integers(0, draw(st.integers(1, 4)), n_rows)
    if draw(st.booleans()):
        options["min_rows"] = min(draw(st.integers(1, 5)), length)
    check_windows(table, rng.permutation(n_rows)[:8].tolist(), windows, **options)


@pytest.mark.parametrize("window", [7, 64, 255, 256, 257, 700, 2500, None])
@pytest.mark.parametrize("halflife", [None, 90])
def test_long_series_at_the_edges_of_blocks(window, halflife):
    X, y = ordinary((5200, 2))
    table = Table(X, with_gaps(y, 0.02), None)
    length = window or 1024
    edges = {edge + step for edge in (length, 2 * length, 256, 4096) for step in (-2, -1, 0)}
    check_windows(table, [*edges, 3333, 5199], {"window": window, "halflife": halflife}, min_rows=5)


@pytest.mark.parametrize("span", [3, 40, 900])
@pytest.mark.parametrize("halflife", [None, hours(200)], ids=["flat", "decaying"])
def test_long_spans_over_bursts_and_silences(span, halflife):
    rng = np.random.default_rng(span)
    steps = rng.choice([0, 1, 2, 1000], 3000, p=[0.5, 0.3, 0.198, 0.002])
    steps[1000:1400] = 0
    time = rng.permutation(np.datetime64("2030-01-01") + hours(1) * steps.cumsum())
    windows = {"window": hours(span), "time": time, "lag": 1, "halflife": halflife}
    windows["groups"] = rng.choice(3, 3000, p=[0.9, 0.09, 0.01])
    check_windows(Table(*ordinary((3000, 2), (2,)), None), range(0, 3000, 120), windows)


@pytest.mark.parametrize("window", [12, 300])
def test_every_window_of_a_long_series(window):
    # The rows repeat, so a few exact fits cover every window, whichever thread made it.
    X, y = ordinary((7, 2))
    X, y = np.tile(X, (15_000, 1)), np.tile(y, 15_000)
    fit = flr.fit_rolling(X, y, window)
    assert_unsolved(fit[: window - 1], Status.TOO_FEW_ROWS)
    for start in range(7):
        exact = exact_fit(X[start : start + window], y[start : start + window])
        assert np.abs(fit.params[start + window - 1 :: 7] - exact.params).max() < 1e-10


@pytest.mark.parametrize("window", [20, 300])
def test_windows_forget_the_offsets_units_and_weights_of_earlier_regimes(window):
    X, y = ordinary((3000, 2))
    regime = np.arange(3000) // 500
    X[:, 0] += np.array([0, 1e9, -1e4, 0, 1e12, 0])[regime]
    X[:, 1] *= np.array([1e140, 1, 1e-140, 1e6, 1, 1e-6])[regime]
    y *= np.array([1, 1e-140, 1e140, 1, 1e3, 1])[regime]
    weights = np.array([1, 1e-100, 1, 1e100, 1, 1])[regime]
    first_clear = np.arange(0, 3000, 500) + window - 1
    check_windows(Table(X, y, weights), [*first_clear, *(first_clear + 150)], {"window": window})


def test_a_short_halflife_over_a_long_history():
    X, y = ordinary((30_000, 2))
    X[100, 0] = 1e12
    fit = flr.fit_rolling(X, y, None, halflife=5, min_rows=10)
    recent = exact_fit(X[-1000:], y[-1000:], weights=0.5 ** (np.arange(1000)[::-1] / 5))
    assert fit.ok[9:].all()
    assert_allclose(fit.params[-1], recent.params, rtol=0, atol=1e-10)


def test_windows_of_two_rows_without_an_intercept():
    fit = flr.fit_rolling([1, 2, 3, 4], [2, 3, 7, 8], 2, intercept=False)
    assert_allclose(fit.coef[:, 0], [np.nan, 8 / 5, 27 / 13, 53 / 25], rtol=1e-12)
    assert np.all((fit.r2[1:] >= 0) & (fit.r2[1:] <= 1))


@pytest.mark.parametrize("window", [10, 300])
@pytest.mark.parametrize("value", [1e12, 1e300, np.inf, np.nan])
@pytest.mark.parametrize("column", [0, 2], ids=["X", "y"])
def test_a_bad_value_leaves_no_trace(window, value, column):
    rows = np.column_stack(ordinary((4 * window, 2)))
    clean = flr.fit_rolling(rows[:, :2], rows[:, 2], window)
    at = window + 3
    rows[at, column] = value
    edges = [at - 1, at, at + window // 2, at + window - 1, at + window]
    fit = check_windows(Table(rows[:, :2], rows[:, 2], None), edges, {"window": window})
    outside = np.r_[:at, at + window : 4 * window]
    assert_array_equal(fit.status[outside], clean.status[outside])
    assert_allclose(fit.params[outside], clean.params[outside], rtol=0, atol=1e-10)
    assert_allclose(fit.stderr[outside], clean.stderr[outside], rtol=1e-6)


@pytest.mark.parametrize("window", [8, 270])
def test_a_feature_that_stays_constant_for_longer_than_the_window(window):
    X, y = ordinary((4 * window, 2))
    start, stop = window + 1, 2 * window + 6
    X[start:stop, 0] = 0.1
    rows = range(start + window - 3, stop + 3)
    fit = check_windows(Table(X, y, None), rows, {"window": window})
    flat = np.flatnonzero(fit.status == Status.RANK_DEFICIENT)
    assert flat.tolist() == list(range(start + window - 1, stop))
    assert (fit.coef[flat, 0] == 0).all()


def test_a_dropped_row_keeps_its_place_in_the_window():
    X, y = ordinary((9, 1))
    y[4] = np.nan
    strict = quietly(flr.fit_rolling, X, y, 3, missing="drop")
    assert np.flatnonzero(strict.status == Status.TOO_FEW_ROWS).tolist() == [0, 1, 4, 5, 6]
    lenient = check_windows(Table(X, y, None), range(9), {"window": 3}, min_rows=2)
    assert lenient.n_obs.tolist() == [1, 2, 3, 3, 2, 2, 2, 3, 3]
    assert lenient.ok[1:].all()


def test_a_lag_predicts_without_looking_ahead():
    X, y = ordinary((40, 2))
    predicted = flr.fit_rolling(X, y, 10, lag=1).predict(X)
    assert np.isnan(predicted[:10]).all()
    for row in range(10, 40):
        past = exact_fit(X[row - 10 : row], y[row - 10 : row])
        assert_allclose(predicted[row], past.predict(X[row : row + 1])[0], rtol=0, atol=1e-10)


def test_a_window_or_lag_longer_than_the_data():
    X, y = ordinary((9, 1))
    assert_unsolved(quietly(flr.fit_rolling, X, y, 10**12), Status.TOO_FEW_ROWS)
    assert_unsolved(quietly(flr.fit_rolling, X, y, 3, lag=10**12), Status.TOO_FEW_ROWS)
    assert_exact(flr.fit_rolling(X, y, 10**12, min_rows=3)[8], exact_fit(X, y))


def test_a_span_is_elapsed_time_when_the_clocks_change():
    X, y = ordinary((60, 1))
    time = pd.Series(pd.date_range("2030-03-30", periods=60, freq="h", tz="Europe/Paris"))
    fit = flr.fit_rolling(X, y, datetime.timedelta(days=1), time=time, min_rows=24)
    assert fit.n_obs[23:].tolist() == [24] * 37
    assert_same_bits(fit, flr.fit_rolling(X, y, hours(24), time=time, min_rows=24))
    assert_fits_rows(fit[40], X[17:41], y[17:41])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("window", [20, 300])
def test_agreement_with_statsmodels(window, weighted):
    X, y = ordinary((500, 3))
    design = np.column_stack([np.ones(500), X])
    weights = np.random.default_rng(0).uniform(0.5, 2, 500) if weighted else None
    model = (
        RollingWLS(y, design, window, weights=weights)
        if weighted
        else RollingOLS(y, design, window)
    )
    theirs, fit = model.fit(), flr.fit_rolling(X, y, window, weights=weights)
    assert_allclose(fit.params, theirs.params, rtol=0, atol=1e-9)
    assert_allclose(fit.stderr, theirs.bse, rtol=1e-6)
    assert_allclose(fit.rss, theirs.ssr, rtol=1e-6)
    assert_allclose(fit.r2, theirs.rsquared, rtol=1e-6)


def test_grunfeld_by_firm_in_any_order(data_dir):
    table = grunfeld(data_dir).sample(frac=1, random_state=0)
    fit = flr.fit_rolling(
        ["value", "capital"], "invest", 10, time="year", groups="firm", data=table
    )
    (row,) = np.flatnonzero((table["firm"] == "General Motors") & (table["year"] == 1954))
    assert_allclose(fit.params[row], [-390.5757604, 0.1767156132, 0.3452190136], rtol=1e-9)
    assert_array_equal(fit.ok, table["year"] >= 1944)


@given(
    window=st.sampled_from([6, 17, 64, 256, 257, 400, 513, 900, None]),
    sizes=st.lists(st.sampled_from([1, 5, 16, 100, 300, 777, 1500]), min_size=1, max_size=9),
    n=st.sampled_from([1, 2, 8]),
    lag=st.sampled_from([0, 0, 1, 20]),
    form=st.sampled_from(["plain", "interleaved", "weights", "targets with gaps"]),
)
def test_plain_windows_in_batches_are_those_taken_step_by_step(kernel, window, sizes, n, lag, form):
    """Asking for the covariance takes the general way, which the other tests hold to be exact."""
    rng, keys = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X, y = ordinary((len(keys), n), (2,) * (form == "targets with gaps"))
    options = {"groups": rng.permutation(keys) if form == "interleaved" else keys, "lag": lag}
    if form == "weights":
        options["weights"] = rng.integers(0, 4, len(keys))
    if form == "targets with gaps":
        y[rng.random(y.shape) < 0.1], options["missing"] = np.nan, "drop"
    options["min_rows"] = min(window or 99, n + 3)
    fit = quietly(flr.fit_rolling, X, y, window, **options)
    general = quietly(flr.fit_rolling, X, y, window, full_cov=True, **options)
    for name in ("n_obs", "rank", "status"):
        assert_array_equal(getattr(fit, name), getattr(general, name), name)
    for name in ("params", "stderr", "rss", "r2"):
        assert_allclose(getattr(fit, name), getattr(general, name), 1e-7, 1e-9, err_msg=name)


@pytest.mark.parametrize("spike", [30, 1e3, 1e5, 1e7, 1e10])
@pytest.mark.parametrize("column", [0, 1], ids=["X", "y"])
@pytest.mark.parametrize("weight", [1, 1e-16])
def test_a_spike_that_is_the_origin_of_its_run(kernel, spike, column, weight):
    """Plain windows are summed about the row before their run, which the last one lacks."""
    rows, window = np.column_stack(ordinary((2000, 1), noise=1e-3)), 40
    rows[399, column] += spike
    weights = None if weight == 1 else np.where(np.arange(2000) == 399, weight, 1)
    table = Table(rows[:, :1], rows[:, 1], weights)
    check_windows(table, [399, 400, 420, 438, 439, 440], {"window": window})


@settings(max_examples=60)
@given(
    window=st.sampled_from([3, 4, 40, 300]),
    noise=st.sampled_from([1, 3e-2, 1e-2, 1e-3, 1e-7, 1e-9]),
    offsets=st.tuples(*[st.sampled_from([0, 1e3, 3e3, 1e4, 1e5])] * 2),
    units=st.tuples(*[st.sampled_from([1, 1, 1e-80, 1e-74, 1e74, 1e80])] * 2),
    weight=st.sampled_from([None, None, 1e-52, 1e-49, 1e49]),
    dtype=st.sampled_from([np.float64, np.float32]),
)
def test_straight_lines_on_both_sides_of_their_limits(
    kernel, window, noise, offsets, units, weight, dtype
):
    """One feature has a closed form, for windows that are clearly easy."""
    rng = np.random.default_rng(window)
    x = rng.normal(size=2500)
    y = x + noise * rng.normal(size=2500)
    if dtype == np.float32:
        units, x = (1, 1), x.astype(dtype)
    X, y = (x[:, None] + offsets[0]) * units[0], (y + offsets[1]) * units[1]
    weights = weight and weight * rng.uniform(0.5, 2, 2500)
    check_windows(Table(X, y, weights), [1300, 1777, 2040], {"window": window})


def test_a_hard_window_changes_no_bit_of_the_straight_lines_beside_it(kernel):
    """It sends the runs in the other lanes from the closed form to the general solver."""
    X, y = ordinary((20_000, 1))
    clean = flr.fit_rolling(X, y, 50)
    y[::1000] = np.nan
    fit = quietly(flr.fit_rolling, X, y, 50, missing="drop")
    untouched = np.arange(20_000) % 1000 >= 100
    assert fit.ok[untouched].all()
    assert_same_bits(fit[untouched], clean[untouched])
