"""Robust losses: the estimate, its errors, and the same answer in every layout."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import xarray as xr
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse

import fastlinreg as flr
import fastlinreg.dask as fld
import fastlinreg.polars as flp
import fastlinreg.xarray as flx
from fastlinreg import Status, _parallel
from fastlinreg._estimators.robust import blocks

NORMS = {"huber": sm.robust.norms.HuberT, "bisquare": sm.robust.norms.TukeyBiweight}
each_loss = pytest.mark.parametrize("loss", NORMS)
pytestmark = pytest.mark.filterwarnings("error")


def contaminated(m, n, *targets, seed=0, share=0.1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n))
    y = 2 + X @ rng.normal(size=(n, *targets)) + rng.normal(size=(m, *targets))
    return X, y + (rng.random(y.shape) < share) * rng.normal(10, 5, y.shape)


def rlm(A, y, loss, *tuning):
    strict = {"conv": "coefs", "tol": 1e-12, "maxiter": 1000}
    if loss == "bisquare":
        strict["start_params"] = rlm(A, y, "huber").params
    return sm.RLM(y, A, NORMS[loss](*tuning)).fit(**strict)


def assert_same(fit, other, rtol=1e-6):
    for name in ("params", "stderr", "sigma", "n_obs", "rank"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol, 1e-8, err_msg=name)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 400)


STACK_LOSS = {
    "huber": (
        [-41.02650, 0.829384, 0.926066, -0.127847],
        [9.79190, 0.111005, 0.302930, 0.128650],
        2.44054,
    ),
    "bisquare": (
        [-42.28535, 0.927557, 0.650718, -0.112333],
        [9.50449, 0.107747, 0.294039, 0.124874],
        2.28188,
    ),
}


@each_loss
def test_stack_loss(loss, kernel):
    data = sm.datasets.stackloss.load_pandas().data
    fit = flr.fit("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data=data, loss=loss)
    for found, expected in zip((fit.params, fit.stderr, fit.sigma), STACK_LOSS[loss], strict=True):
        assert_allclose(found, expected, rtol=5e-6)
    assert set(np.argsort(fit.robust_weights(data=data))[:3]) == {2, 3, 20}


@each_loss
@pytest.mark.parametrize(("m", "n"), [(15, 1), (40, 3), (64, 4), (201, 9)])
def test_agrees_with_statsmodels(loss, m, n, kernel):
    X, y = contaminated(m, n, 3, seed=m)
    fit = flr.fit(X, y, loss=loss, full_cov=True)
    weights = fit.robust_weights(X, y)
    for target, own in enumerate(fit):
        peer = rlm(sm.add_constant(X), y[:, target], loss)
        assert_allclose(own.params, peer.params, atol=1e-7)
        assert_allclose(own.cov, peer.cov_params(), rtol=1e-5, atol=1e-9)
        assert_allclose(own.sigma, peer.scale, rtol=1e-6)
        assert_allclose(weights[:, target], peer.weights, atol=1e-6)
        assert_allclose(own.test().fvalue, peer.f_test(np.eye(n + 1)[1:]).fvalue, rtol=1e-5)
        assert_allclose(own.rss, (peer.resid**2).sum(), rtol=1e-6)
        assert_allclose(own.r2, 1 - own.rss / (m * y[:, target].var()))


@each_loss
def test_tuning_weights_powers_and_no_intercept(loss):
    X, y = contaminated(60, 1)
    w = np.random.default_rng(1).uniform(0.2, 5, 60)
    fit = flr.fit(X, y, loss=loss, tuning=3, weights=w, degree=2, intercept=False)
    peer = rlm(np.c_[X, X**2] * np.sqrt(w)[:, None], y * np.sqrt(w), loss, 3)
    assert_allclose([*fit.params, *fit.stderr], [*peer.params, *peer.bse], rtol=1e-6)
    assert_allclose(fit.sigma, peer.scale, rtol=1e-6)
    assert_allclose(fit.robust_weights(X, y, weights=w), peer.weights, atol=1e-6)
    with pytest.raises(ValueError, match="pass them as weights="):
        fit.robust_weights(X, y)


@pytest.mark.parametrize("m", [1, 2, 3, 8, 9, 50, 1001])
def test_the_scale_is_the_median_whatever_the_values(m, kernel):
    rng = np.random.default_rng(m)
    draws = [rng.integers(1, 4, (m, 20)), 10 ** rng.uniform(-99, 99, (m, 20)), rng.random((m, 20))]
    y = np.hstack(draws) * rng.choice([-1, 1], (m, 60))
    fit = quietly(flr.fit, np.zeros(m), y, intercept=False, loss="huber")
    assert_allclose(fit.sigma * 0.6744897501960817, np.median(np.abs(y), axis=0), rtol=1e-15)


@each_loss
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e100, 1e-100), (1e-60, 1e180)])
def test_units_change_nothing(loss, x_unit, y_unit):
    X, y = contaminated(50, 2)
    fit, scaled = flr.fit(X, y, loss=loss), flr.fit(X * x_unit, y * y_unit, loss=loss)
    units = y_unit / np.array([1, x_unit, x_unit])
    assert_allclose([scaled.params, scaled.stderr] / units, [fit.params, fit.stderr], rtol=1e-7)
    assert_allclose(scaled.sigma / y_unit, fit.sigma, rtol=1e-7)


@each_loss
@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("offset", [2.0**40, 1_700_000_000_000_000_001])
@pytest.mark.parametrize("as_frame", [False, True])
def test_offsets_change_nothing(loss, degree, offset, as_frame):
    x, y = np.arange(80), np.round(10 * contaminated(80, 1)[1]).astype(np.int64)
    fit = flr.fit(x, y, loss=loss, degree=degree)
    far_x = pd.DataFrame({"t": x + offset}) if as_frame else x + offset
    far = flr.fit(far_x, y + offset, loss=loss, degree=degree)
    assert far.ok
    for found, expected in ((far.coef, fit.coef), (far.stderr, fit.stderr)):
        assert_allclose(found[-1], expected[-1], rtol=1e-6)
    assert_allclose(far.sigma, fit.sigma, rtol=1e-7)
    assert_allclose(far.robust_weights(far_x, y + offset), fit.robust_weights(x, y), atol=1e-6)


def test_dates_beside_other_columns_in_groups():
    X, y = contaminated(80, 1)
    dates = pd.date_range("2024-01-01", periods=80, freq="ms", unit="ns")
    frame, keys = pd.DataFrame({"t": dates, "x": X[:, 0]}), np.arange(80) % 2
    fit = flr.fit_groups(frame, y, keys, loss="huber", time_unit="day")
    counted = flr.fit_groups(np.c_[np.arange(80) / 86_400_000, X], y, keys, loss="huber")
    assert_allclose(fit.coef, counted.coef, rtol=1e-7)


@each_loss
@pytest.mark.parametrize("fill", [-9999, 1e30, 1e300])
def test_the_size_of_a_far_outlier_changes_nothing(loss, fill):
    X, y = contaminated(60, 1)
    X = np.c_[X, np.arange(60) < 15]
    fits = [flr.fit(X, np.r_[size, y[1:]], loss=loss) for size in (np.sign(fill) * 100, fill)]
    assert_same(*fits)


@each_loss
@pytest.mark.parametrize(("m", "n"), [(12, 1), (20, 3), (100, 5)])
def test_nearly_all_problems_reach_their_fixed_point(loss, m, n):
    X, y = contaminated(m, n, 5000)
    fit = quietly(flr.fit, X, y, loss=loss)
    assert np.mean(~fit.ok) < 0.001
    assert_array_equal(fit.status[~fit.ok], Status.NOT_CONVERGED)
    assert_allclose(fit.sigma, np.median(abs(fit.residuals(X, y)), axis=0) / 0.67448975, 1e-6)
    again = flr.fit(X, y[:, fit.ok], weights=fit.robust_weights(X, y)[:, fit.ok])
    assert (abs(again.params - fit.params[fit.ok]).max(axis=1) < 1e-7 * fit.sigma[fit.ok]).all()


@each_loss
@pytest.mark.parametrize("df", [2, 5])
def test_intervals_cover_under_heavy_tails(loss, df):
    rng = np.random.default_rng(df)
    fit = quietly(flr.fit, rng.normal(size=(60, 2)), rng.standard_t(df, (60, 4000)), loss=loss)
    covered = (np.prod(fit.conf_int(), axis=-1) < 0).mean(axis=0)
    assert ((covered > 0.93) & (covered < 0.97)).all()


@pytest.mark.parametrize(("loss", "least"), [("huber", 12), ("bisquare", 16)])
@pytest.mark.parametrize("cov_type", ["classical", "ar1"])
def test_a_few_rows_of_noise_make_no_discoveries(loss, least, cov_type):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2_000, least, 3)), rng.normal(size=(2_000, least))
    for m in (6, least - 1):  # with 6 rows, any line through 4 of them has a scale of 0
        fit = quietly(flr.fit, X[:, :m], y[:, :m], loss=loss, cov_type=cov_type, full_cov=True)
        assert np.isfinite(fit.params).all()
        assert np.isnan(fit.pvalue).all()
        assert np.isnan(fit.test().pvalue).all()
        assert f"needs {least // 4} rows for each" in " ".join(fit.summary().split())
    enough = quietly(flr.fit, X, y, loss=loss, cov_type=cov_type)
    assert 0.02 < np.mean(enough.pvalue[:, 1] < 0.05) < 0.1


@each_loss
@pytest.mark.parametrize(("m", "rho"), [(30, 0), (360, 0.7)])
def test_outliers_do_not_hide_the_persistence_of_the_noise(loss, m, rho):
    rng = np.random.default_rng(m)
    y = signal.lfilter([1], [1, -rho], rng.normal(size=(m + 50, 3000)), axis=0)[50:]
    y += (rng.random(y.shape) < 0.1) * rng.uniform(10, 20, y.shape)
    fit = quietly(flr.fit, np.arange(m), y, loss=loss, cov_type="ar1")
    assert 0.03 < np.mean(fit.pvalue[:, 1] < 0.05) < 0.08
    assert abs(np.median(fit.rho) - rho) < 0.1
    assert_allclose(fit.params, quietly(flr.fit, np.arange(m), y, loss=loss).params, atol=1e-12)
    one = flr.fit(np.arange(m), y[:, 0], loss=loss, cov_type="ar1")
    assert_allclose(np.diag(one.cov) ** 0.5, fit.stderr[0], rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["hc0", "hc1", "cluster", "hac"])
def test_sandwiches_are_those_of_an_m_estimate(cov_type):
    X, y = contaminated(90, 2)
    A, keys = sm.add_constant(X), np.arange(90) % 15
    options = {"cluster": {"clusters": keys}, "hac": {"lags": 1}}.get(cov_type, {})
    fit = flr.fit(X, y, loss="huber", cov_type=cov_type, **options)
    assert_allclose(fit.params, flr.fit(X, y, loss="huber").params, rtol=1e-7)
    residuals, limit = fit.residuals(X, y), 1.345 * fit.sigma
    inside, scores = A[abs(residuals) <= limit], A * residuals.clip(-limit, limit)[:, None]
    if cov_type == "cluster":
        scores = scores.reshape(6, 15, 3).sum(axis=0)
    lagged = scores[1:].T @ scores[:-1] * (cov_type == "hac") / 2
    bread = np.linalg.inv(inside.T @ inside)
    factor = {"hc0": 1, "cluster": 89 / 87 * 15 / 14}.get(cov_type, 90 / 87)
    assert_allclose(fit.cov, factor * bread @ (scores.T @ scores + lagged + lagged.T) @ bread, 1e-5)


@each_loss
@pytest.mark.parametrize("n_off", [0, 5, 16, 19])
@pytest.mark.parametrize("line", [(3.1, 0.7), (0, 0), (5, 0), (0, 2)])
def test_a_line_through_over_half_of_the_rows_is_the_answer(loss, n_off, line):
    rng = np.random.default_rng(n_off)
    x = rng.normal(size=40)
    y = line[0] + line[1] * x
    y[:n_off] += rng.uniform(5, 15, n_off)
    fit = flr.fit(x, y, loss=loss)
    assert_allclose(fit.params, line, atol=1e-13)
    assert fit.sigma == 0
    assert_array_equal(fit.robust_weights(x, y), np.arange(40) >= n_off)
    assert_array_equal(np.isnan(fit.pvalue), np.equal(line, 0) | (n_off > 0))
    assert "over half of the rows" in fit.summary()


@each_loss
@pytest.mark.parametrize("cov_type", ["classical", "ar1"])
def test_tied_values_give_no_false_certainty(loss, cov_type):
    """Three of eight against five of eight is no evidence, although ten rows lie on one line."""
    group, y = np.repeat([0, 1], 8), np.repeat([0, 1, 0], [5, 8, 3])
    fit = flr.fit(group, y, loss=loss, cov_type=cov_type)
    assert not (fit.pvalue < 0.05).any()
    assert not fit.test("x0 = 0").pvalue < 0.05


@each_loss
def test_counts_without_an_effect_are_seldom_significant(loss):
    counts = np.random.default_rng(0).poisson(0.7, (16, 2000))
    fit = flr.fit(np.repeat([0, 1], 8), counts, loss=loss)
    assert (fit.sigma == 0).mean() > 0.1
    assert (fit.pvalue[:, 1] < 1e-6).mean() < 0.01


def test_a_scale_of_zero_is_not_blamed_on_gaps_in_time():
    month = np.arange(360) % 12
    X = np.c_[np.arange(360), np.eye(12)[month, 1:]]
    y = np.where(month < 7, -1.8, np.random.default_rng(0).normal(5, 1, 360))
    summary = flr.fit(X, y, loss="huber", cov_type="ar1").summary()
    assert "over half of the rows" in summary
    assert "neighbours" not in summary


@pytest.mark.parametrize("outlier", [50, 1e30])
def test_a_level_off_the_exact_line_gets_a_robust_effect_and_no_errors(outlier):
    noisy = np.r_[outlier, 7 + np.random.default_rng(0).normal(size=14)]
    fit = flr.fit(np.arange(40) < 15, np.r_[noisy, np.zeros(25)], loss="huber")
    alone = flr.fit(np.ones(15), noisy, intercept=False, loss="huber")
    assert_allclose(fit.params, [0, *alone.params], atol=1e-6)
    assert np.isnan(fit.stderr).all()


@each_loss
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("extra", ["sum", "constant", "zeros", "both"])
def test_a_redundant_column_changes_no_fitted_value(loss, dtype, extra):
    X, y = contaminated(50, 2)
    X = (X + np.array([100, 0])).astype(dtype)
    columns = {"sum": X[:, 0] / 3 + X[:, 1], "constant": (X[:, 0] * 0.1) / X[:, 0]}
    columns |= {"zeros": 0 * X[:, 0], "both": np.c_[columns["sum"], columns["constant"]]}
    wide = np.column_stack([columns[extra], X])
    with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
        fit = flr.fit(wide, y, loss=loss)
    plain = flr.fit(X, y, loss=loss)
    assert fit.rank == 3
    assert_allclose(fit.predict(wide), plain.predict(X), atol=1e3 * np.finfo(dtype).eps + 1e-7)


@each_loss
def test_one_problem_never_spoils_another(loss):
    X, y = contaminated(30, 2, 8)
    clean = flr.fit(X, y, loss=loss, missing="drop")
    y[:, 0], y[3, 1], y[2:, 2], y[:, 3], y[::3, 4] = np.nan, np.inf, np.nan, 7, np.nan
    fit = quietly(flr.fit, X, y, loss=loss, missing="drop")
    assert list(fit.status[:3]) == [Status.TOO_FEW_ROWS, Status.NONFINITE, Status.RANK_DEFICIENT]
    assert np.isnan(fit.sigma[:2]).all()
    assert_same(fit[5:], clean[5:], rtol=1e-12)
    kept = ~np.isnan(y[:, 4])
    assert_same(fit[4], flr.fit(X[kept], y[kept, 4], loss=loss))
    with pytest.raises(ValueError, match=r"y has a missing value .* row 0, target 0"):
        flr.fit(X, y, loss=loss)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "bisquare"},
        {"loss": "bisquare", "cov_type": "ar1"},
        {"loss": "huber", "cov_type": "hac"},
        {"loss": "huber", "full_cov": True},
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_stacks_groups_and_windows_match_single_fits(options):
    X, y = contaminated(120, 2, 40)
    w = np.random.default_rng(0).uniform(0.5, 2, y.shape)
    X[5, 0], y[7, 33], w[50, 33], y[50, 33] = np.nan, np.nan, 0, np.inf
    options, keys = options | {"missing": "drop"}, np.arange(120) % 3

    def alone(rows):
        return flr.fit(X[rows], y[rows, 33], weights=w[rows, 33], **options)

    X3, y3, w3 = (values.reshape(3, 40, -1) for values in (X, y, w))
    stack = quietly(flr.fit, X3, y3, weights=w3, **options)
    groups = quietly(flr.fit_groups, X, y, keys, weights=w, **options)
    for at in range(3):
        assert_same(stack[at, 33], alone(slice(40 * at, 40 * at + 40)))
        assert_same(groups[at, 33], alone(keys == at))
    by_group = groups.robust_weights(X, y, weights=w, groups=keys)[2::3, 33]
    expected = alone(keys == 2).robust_weights(X[2::3], y[2::3, 33], weights=w[2::3, 33])
    assert_allclose(by_group, expected, atol=1e-6)
    assert stack.robust_weights(X3, y3, weights=w3).shape == y3.shape
    windows = quietly(
        flr.fit_rolling, X, y[:, 33], 30, groups=keys, lag=1, weights=w[:, 33], **options
    )
    assert_same(windows[117], alone(slice(27, 117, 3)))
    assert (windows.status[0], windows.n_obs[0], windows.n_iter[0]) == (Status.TOO_FEW_ROWS, 0, 0)
    assert_array_equal(
        windows.robust_weights(X, y[:, 33], weights=w[:, 33])[117:118],
        windows[117].robust_weights(X[117:118], y[117:118, 33], weights=w[117:118, 33]),
    )


def test_a_far_row_counts_towards_a_full_window():
    X, y = contaminated(60, 1)
    options = {"loss": "huber", "cov_type": "ar1"}
    last = flr.fit_rolling(X, y, 40, **options)[-1]
    assert np.isfinite(last.stderr).all()
    assert_same(last, flr.fit(X[20:], y[20:], **options))


def test_rows_of_one_time_share_a_window_and_a_missing_cluster_drops_its_row():
    X, y = contaminated(60, 1)
    windows = quietly(flr.fit_rolling, X, y, None, time=np.arange(60) // 3, loss="huber")
    assert_same(windows[30], flr.fit(X[:33], y[:33], loss="huber"))
    clusters, options = np.arange(60.0) % 12, {"loss": "huber", "cov_type": "cluster"}
    clusters[:4] = np.nan
    fit = flr.fit_groups(X, y, np.zeros(60), clusters=clusters, missing="drop", **options)
    assert_same(fit[0], flr.fit(X[4:], y[4:], clusters=clusters[4:], **options))


def test_xarray_polars_and_dask():
    X, y = contaminated(40, 1, 6)
    fit = flr.fit(X, y, loss="huber")
    cube = xr.DataArray(y.reshape(40, 2, 3), {"t": X[:, 0]}, ("t", "lat", "lon"))
    for field in (cube, cube.chunk(t=10, lat=1)):
        found = flx.fit("t", field, dim="t", loss="huber")
        assert_allclose(found.params.values.reshape(6, 2), fit.params)
        assert_allclose(found.sigma.values.ravel(), fit.sigma)
    frame = pl.DataFrame({"x": np.tile(X[:, 0], 6), "y": y.T.ravel(), "k": np.arange(240) // 40})
    residuals = frame.select(flp.residuals("x", "y", loss="huber").over("k")).to_series()
    assert_allclose(residuals, fit.residuals(X, y).T.ravel(), atol=1e-7)
    assert_same(fld.fit(da.from_array(X), da.from_array(y, (40, 2)), loss="huber"), fit)
    with pytest.raises(ValueError, match=r"loss='huber' reweighs .* one chunk"):
        fld.fit(da.from_array(X, (10, 1)), da.from_array(y, (10, 6)), loss="huber")


@pytest.mark.parametrize("shape", [(0, 1, 3), (5, 1, 0), (9, 0, 2)])
def test_empty_axes(shape):
    X, y = contaminated(*shape)
    fit = quietly(flr.fit, X, y, loss="huber")
    assert_array_equal(fit.status, quietly(flr.fit, X, y).status)
    assert fit.sigma.shape == fit.n_iter.shape == shape[2:]


def test_a_fit_that_follows_fill_values_is_not_called_converged():
    X, y = contaminated(60, 1)
    y[:5] = 1e30
    with pytest.warns(flr.FitWarning, match="NOT_CONVERGED: the robust fit"):
        fit = flr.fit(np.c_[X, np.arange(60) < 5], y, loss="huber")
    assert np.isnan(fit.stderr).all()


def test_the_loss_is_saved_and_shown(tmp_path):
    X, y = contaminated(30, 2, 3)
    fit = flr.fit(X, y, loss="bisquare", tuning=4)
    fit.save(tmp_path / "fit")
    for copy in (flr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_same(copy, fit, rtol=0)
        assert_array_equal(copy.robust_weights(X, y), fit.robust_weights(X, y))
        assert "bisquare loss, tuning 4" in copy.summary()
    assert_array_equal(fit.to_frame()[["sigma", "n_iter"]], np.c_[fit.sigma, fit.n_iter])
    assert np.isnan(fit.aic).all()


def test_a_repeated_small_call_keeps_its_loss():
    X, y = contaminated(30, 2)
    assert len({flr.fit(X, y, loss="huber").sigma for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "l1"}, "loss must be"),
        ({"tuning": 0}, "tuning must be positive"),
        ({"tuning": np.nan}, "tuning must be positive"),
        ({"loss": "squared", "tuning": 2}, "least squares would ignore it"),
        ({"ridge": 1}, "ridge=1.0 is not for loss='huber': it would be weighed"),
        ({"lasso": 1}, "lasso=1.0 is not for loss='huber': it needs the active-set"),
        ({"bounds": (0, None)}, "bounds=.* is not for loss='huber': it needs the active-set"),
        ({"absorb": np.arange(30) % 3}, "absorb is not for loss='huber': it removes means"),
        ({"cov_type": "hc3"}, "use 'hc1'"),
        ({"loss": "bisquare", "cov_type": "hc1"}, "use loss='huber'"),
        ({"solver": "descent"}, "leave solver out"),
    ],
)
def test_refused_options(options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit(*contaminated(30, 2), **{"loss": "huber"} | options)


def test_refused_data():
    X, y = contaminated(30, 2)
    with pytest.raises(ValueError, match="sums over pieces lack"):
        flr.Accumulator().update(X, y).fit(loss="huber")
    with pytest.raises(ValueError, match="loss='huber' is not for instruments"):
        flr.fit(X[:, 0], y, endogenous=X[:, 1], instruments=X[:, 1] ** 3, loss="huber")
    with pytest.raises(ValueError, match="toarray"):
        flr.fit(sparse.csr_array(X), y, loss="huber")
    with pytest.raises(ValueError, match="use a window instead"):
        flr.fit_rolling(X, y, None, halflife=5, loss="huber")
    with pytest.raises(ValueError, match="is for a fit with loss="):
        flr.fit(X, y).robust_weights(X, y)


@pytest.mark.usefixtures("small_blocks")
def test_the_bits_do_not_depend_on_the_threads():
    X, y = contaminated(50, 3, 300)
    one, many = (flr.fit(X, y, loss="bisquare", threads=threads) for threads in (1, 5))
    for name in ("params", "stderr", "sigma", "n_iter"):
        assert_array_equal(getattr(one, name), getattr(many, name))


def test_memory_is_a_few_blocks():
    X, y = contaminated(1000, 2, 4000)
    flr.fit(X, y[:, :200], loss="huber")
    tracemalloc.start()
    try:
        flr.fit(X, y, loss="huber", threads=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < y.nbytes / 4


def test_one_long_problem_can_be_interrupted(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    X, y = contaminated(600_000, 4)
    monkeypatch.setattr(_parallel, "poll", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        flr.fit(X, y, loss="bisquare")
    assert any("replace_targets" in entry.name for entry in caught.traceback)
