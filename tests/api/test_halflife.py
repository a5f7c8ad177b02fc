"""Inference under a half-life: an old row is less relevant, not noisier."""

import numpy as np
import pytest
from checks import assert_exact, ordinary, quietly, with_gaps
from exact import exact_decayed_fit, exact_fit
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import Status
from fastlinreg._solvers.lanes import windows

pytestmark = pytest.mark.usefixtures("kernel")


def decay(rows, halflife):
    return 0.5 ** (np.arange(rows)[::-1] / halflife)


def test_sigma_is_that_of_the_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2500)
    fit = flr.fit_rolling(x, x + rng.normal(size=2500), None, halflife=30)
    assert np.mean(fit.sigma[300:] ** 2) == pytest.approx(1, abs=0.06)
    d = decay(2500, 30)
    assert fit.df_resid[-1] == pytest.approx(d.sum() ** 2 / (d**2).sum() - 2, rel=1e-10)


@pytest.mark.parametrize("halflife", [10, 60])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov_type", ["classical", "hc3"])
def test_intervals_cover_95_percent(halflife, weighted, cov_type):
    rng = np.random.default_rng(0)
    rows = 60_000 * halflife // 10 // (1 if cov_type == "classical" else 3)
    x, weights = rng.normal(size=rows), rng.uniform(0.2, 5, rows) ** weighted
    y = 1 + x + rng.normal(size=rows) / np.sqrt(weights)
    window = None if cov_type == "classical" else 3 * halflife
    fit = flr.fit_rolling(x, y, window, halflife=halflife, weights=weights, cov_type=cov_type)
    lower, upper = np.moveaxis(fit.conf_int()[500:], -1, 0)
    assert_allclose(((lower < 1) & (upper > 1)).mean(axis=0), 0.95, rtol=0, atol=0.02)


@pytest.mark.parametrize("cov_type", ["classical", "hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize(("width", "targets"), [(2, ()), (11, (3,))])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_formulas(cov_type, width, targets, intercept):
    X, y = ordinary((900, width), targets)
    weights = np.random.default_rng(1).choice([0, 0.5, 3], 900)
    options = {"weights": weights, "cov_type": cov_type, "intercept": intercept}
    fit = quietly(flr.fit_rolling, X, y, None, halflife=40, full_cov=True, **options)
    last = fit[-1, 1] if targets else fit[-1]

    y, d = y[:, 1] if targets else y, decay(900, 40) * (weights > 0)
    Z = np.column_stack([np.ones(900), X]) if intercept else X
    inverse = np.linalg.inv(Z.T * (d * weights) @ Z)
    residuals = y - Z @ inverse @ (Z.T * (d * weights) @ y)
    leverage = np.einsum("ij,jk,ik->i", Z, inverse, Z) * d * weights
    variance = d * weights @ residuals**2 / (d.sum() - d @ leverage)
    rows = d.sum() ** 2 / (d**2).sum()
    df = rows - Z.shape[1]
    middle = (d * weights * residuals) ** 2
    middle = {
        "classical": variance * d**2 * weights,
        "hc0": middle,
        "hc1": middle * rows / df,
        "hc2": middle / (1 - leverage),
        "hc3": middle / (1 - leverage) ** 2,
    }[cov_type]
    cov = inverse @ (Z.T * middle @ Z) @ inverse
    assert_allclose([last.sigma**2, last.df_resid], [variance, df], rtol=1e-9)
    assert_allclose(last.cov, cov, rtol=1e-7, atol=1e-12)
    assert_allclose(1 - last.adj_r2, (1 - last.r2) * (rows - intercept) / df, rtol=1e-9)
    brief = quietly(flr.fit_rolling, X, np.column_stack([y, -y]), None, halflife=40, **options)
    assert_allclose(brief.stderr[-1], [np.sqrt(cov.diagonal())] * 2, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 1.0}], ids=str)
def test_a_polynomial_in_time(options):
    time, y = 1.7e9 + 60 * np.arange(400), ordinary((400, 1))[1]
    fit = quietly(flr.fit_rolling, time, y, 300, halflife=50, degree=3, **options)
    exact = exact_decayed_fit(
        time[100:], y[100:], np.ones(300), decay(300, 50), degree=3, **options
    )
    assert_allclose(fit[-1].sigma, exact.sigma, rtol=1e-8)
    assert_allclose(fit[-1].stderr, exact.stderr, rtol=1e-8)


@pytest.mark.parametrize("options", [{"cov_type": "hc1"}, {"ridge": [0.1, 10]}], ids=str)
@pytest.mark.parametrize("in_time", [False, True])
def test_rows_that_have_decayed_away_are_counted_but_not_read(monkeypatch, options, in_time):
    longest, fit_spans = [], windows.fit_spans

    def watched(job, spans, *rest):
        longest.append((spans.stops - spans.starts).max(initial=0))
        fit_spans(job, spans, *rest)

    monkeypatch.setattr(windows, "fit_spans", watched)
    X, y = ordinary((3000, 1))
    y = with_gaps(y, 0.1)
    halflife = {"halflife": np.timedelta64(3, "s") if in_time else 3}
    time = np.arange(3000).astype("M8[s]")
    fit = quietly(flr.fit_rolling, X, y, None, time=time, missing="drop", **halflife, **options)
    monkeypatch.setattr(windows, "fit_spans", fit_spans)
    assert 0 < max(longest) < 1600  # a window without degrees of freedom looks further back
    assert_array_equal(fit.n_obs, np.cumsum(~np.isnan(y)))
    weights = {"weights": decay(3000, 3), "missing": "drop"}
    assert_allclose(fit.params[-1], flr.fit(X, y, **weights, **options).params, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"cov_type": "hc1"}, {"intercept": False}, {"degree": 2}, {"weights": 2.0}],
    ids=str,
)
def test_a_column_whose_last_value_has_decayed_away(options):
    X, y = ordinary((9000, 2))
    X[20:, 1] = 0
    fit = quietly(flr.fit_rolling, X, y, None, halflife=4, **options)
    assert fit.ok[20:300].all()
    assert (fit.status[600:] == Status.RANK_DEFICIENT).all()
    assert not fit.coef[600:, 1].any()
    alone = quietly(flr.fit_rolling, X[:, 0], y, None, halflife=4, **options)
    assert_allclose(fit.predict(X)[600:], alone.predict(X[:, 0])[600:], rtol=1e-9)
    assert_allclose(fit.sigma[600:], alone.sigma[600:], rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["classical", "hc0"])
def test_a_fit_outlasts_a_long_run_of_dropped_rows(cov_type):
    X, y = ordinary((700, 1))
    y[100:] = np.nan
    fit = quietly(flr.fit_rolling, X, y, None, halflife=4, missing="drop", cov_type=cov_type)
    for name in ("params", "stderr", "df_resid"):
        assert_allclose(getattr(fit[-1], name), getattr(fit[99], name), rtol=1e-8)


@pytest.mark.parametrize("window", [100, 700])
@pytest.mark.parametrize("halflife", [None, 150])
def test_nearly_perfect_fits_keep_sigma(window, halflife):
    X, y = ordinary((1500, 2), (2,), noise=1e-13)
    X[:1000, 1] = 0  # the fit of the rows that all windows of a run share may know too little
    y = 1 + X @ [[2, 1], [-3, 1]] + 1e-13 * np.random.default_rng(1).normal(size=y.shape)
    fit = quietly(flr.fit_rolling, X, y, window, halflife=halflife)
    for row in (800, 1005, 1499):
        rows = slice(row + 1 - window, row + 1)
        exact = exact_decayed_fit(
            X[rows], y[rows, 1], np.ones(window), decay(window, halflife or np.inf)
        )
        assert_exact(fit[row, 1], exact)


def test_long_nearly_perfect_windows_are_not_fitted_one_by_one(monkeypatch):
    X, y = ordinary((9000, 2), noise=1e-13)
    last = flr.fit(X[-4000:], y[-4000:])
    monkeypatch.setattr(windows, "fit_spans", None)
    fit = flr.fit_rolling(X, y, 4000, min_rows=4000)
    assert_allclose(fit.sigma[-1], last.sigma, rtol=1e-6)


@pytest.mark.parametrize("options", [{"cov_type": "hc1"}, {"ridge": [0, 1e-60]}], ids=str)
def test_a_column_that_is_about_to_decay_away_keeps_its_coefficient(options):
    X, y = ordinary((219, 1))
    X = np.c_[X, np.arange(219) < 20]
    fit = quietly(flr.fit_rolling, X, y, None, halflife=2, **options)
    assert_allclose(fit.params[-1], exact_fit(X, y, weights=decay(219, 2)).params, rtol=1e-9)
