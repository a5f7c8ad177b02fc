"""``test``, ``average`` and the likelihood, beside statsmodels and on singular designs."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlinreg as flr

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(4, 60, 3)) + 2, rng.normal(size=(4, 60))
W, KEYS = rng.uniform(0.1, 9, (4, 60)), np.arange(60) % 12
SOLVERS = ["normal", "lapack"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"cov_type": "hc3"}, {"cov_type": "HC3"}),
        (
            {"cov_type": "cluster", "clusters": KEYS},
            {"cov_type": "cluster", "cov_kwds": {"groups": KEYS}},
        ),
        (
            {"cov_type": "hac", "lags": 3},
            {"cov_type": "HAC", "cov_kwds": {"maxlags": 3, "use_correction": True}},
        ),
    ],
)
def test_tests_are_those_of_statsmodels(ours, theirs, intercept):
    fit = flr.fit(X, Y, weights=W, full_cov=True, intercept=intercept, **ours)
    design = sm.add_constant(X[2]) if intercept else X[2]
    other = sm.WLS(Y[2], design, W[2]).fit(use_t=True, **theirs)
    R, value = np.array([[1, 2, -1, 0], [0, 1, 1, 3.0]])[:, 1 - intercept :], [0.1, -0.2]
    test, joint, each = fit.test(R, value), other.f_test((R, value)), other.t_test(R)
    assert_allclose([test.fvalue[2], test.pvalue[2]], [joint.fvalue, joint.pvalue])
    assert (test.df[0][2], test.df[1][2]) == (joint.df_num, joint.df_denom)
    assert_allclose([test.estimate[2], test.stderr[2]], [each.effect, each.sd])
    assert_allclose(test.conf_int(0.9)[2], each.conf_int(0.1))
    slopes = other.f_test(np.eye(design.shape[1])[int(intercept) :])
    assert_allclose([fit.test().fvalue[2], fit.test().pvalue[2]], [slopes.fvalue, slopes.pvalue])
    assert_allclose([fit.loglik[2], fit.aic[2], fit.bic[2]], [other.llf, other.aic, other.bic])


def test_ways_to_write_a_restriction():
    fit = flr.fit(X, Y, full_cov=True)
    assert_allclose(fit.test({"x0": 1, "x2": -1}).pvalue, fit.test([0, 1, 0, -1]).pvalue)
    assert_allclose(fit.test(["x0", "x1", "x2"]).pvalue, fit.test().pvalue)
    assert fit.test([0, 1, 0, -1]).conf_int().shape == (4, 2)
    assert_allclose(fit.test("x1", fit.coef[:, 1]).pvalue, 1)
    bare = flr.fit(X, Y)
    assert_allclose(bare.test(["x1"]).pvalue, bare.pvalue[:, 2])
    assert_allclose(bare.test().fvalue, fit.test().fvalue)
    assert np.isnan(flr.fit(X[0], Y[0], ridge=1).test().pvalue)
    assert np.isnan(flr.fit(X[0], Y[0], cov_type="cluster", clusters=KEYS % 3).test().pvalue)
    for R, error, message in [
        (["x0", "x1"], ValueError, "full_cov=True"),
        (["x0", "x0"], ValueError, "independent"),
        ([1, 2], ValueError, "each of 4 parameters"),
        ({"z": 1}, KeyError, "R names 'z'"),
        ([0, np.nan, 0, 0], ValueError, "finite"),
    ]:
        with pytest.raises(error, match=message):
            bare.test(R)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_contrast_on_timestamps_keeps_its_digits(solver):
    ticks = np.arange(60.0)
    far, near = (flr.fit(ticks + start, Y[0], solver=solver) for start in (1.7e12, 0))
    found, right = far.test([1, 1.7e12 + 70]), near.test([1, 70])
    assert_allclose([found.estimate, found.stderr], [right.estimate, right.stderr], rtol=1e-9)
    curve = flr.fit(ticks, Y[0], degree=2, solver=solver)
    assert_allclose(
        curve.test([1, 7, 49]).conf_int(), np.ravel(curve.predict_interval([7], kind="mean"))
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"cov_type": "hc1"}, {"cov_type": "cluster", "clusters": (KEYS, np.arange(60) // 9)}],
    ids=["classical", "hc1", "two ways"],
)
def test_a_singular_fit_infers_what_the_data_determine(solver, options):
    levels = np.eye(3)[np.arange(60) // 20]
    if "clusters" in options:  # the repair of a two-way covariance depends on the parameters
        options = options | {"clusters": (KEYS, KEYS % 6)}
    fit = quietly(flr.fit, np.c_[X[0, :, 0], levels, np.zeros(60)], Y[0], solver=solver, **options)
    regular = flr.fit(np.c_[X[0, :, 0], levels[:, 1:]], Y[0], **options)
    assert_allclose(fit.test({"x2": 1, "x1": -1}).conf_int(), regular.conf_int()[2])
    assert_allclose(fit.test().pvalue, regular.test().pvalue)
    for R in ({"x1": 1}, {"x1": 1, "x2": 1}, {"x0": 1, "x4": 1}, ["x0", "x4"]):
        assert np.isnan(fit.test(R).pvalue)
    ends = np.array(fit.predict_interval([[1, 0, 1, 0, 0], [1, 0, 1, 0, 1], [1, 1, 1, 0, 0]]))
    assert_allclose(ends[:, :1], regular.predict_interval([[1, 1, 0]]))
    assert np.isnan(ends[:, 1:]).all()


@pytest.mark.parametrize("full_cov", [False, True])
@pytest.mark.parametrize("singular", [False, True])
def test_targets_share_one_covariance(full_cov, singular, tmp_path):
    design, targets = (
        np.c_[X[0], X[1], X[2], X[3] * [1, 1, not singular]],
        rng.normal(size=(60, 5000)),
    )
    fit, R = quietly(flr.fit, design, targets, full_cov=full_cov), np.eye(13)[1:3] - np.eye(13)[3:5]
    assert len(pickle.dumps(fit)) < 5000 * 13 * 13 * 8 / 2
    fit.save(tmp_path / "fit")
    one = quietly(flr.fit, design, targets[:, 77])
    for same in (fit, flr.load(tmp_path / "fit"), fit[:80]):
        assert_allclose(same.test(R).pvalue[77], one.test(R).pvalue)
    assert_allclose(fit[77].cov, one.cov)
    assert_allclose(fit[77].predict_interval(design + 1), one.predict_interval(design + 1))
    assert_allclose(fit[77].predict_interval(design), one.predict_interval(design))


def test_a_target_with_a_gap_has_its_own_covariance():
    targets = rng.normal(size=(60, 40))
    targets[5, 1] = np.nan
    fit = flr.fit(X[0], targets, missing="drop", full_cov=True)
    assert_allclose(fit.cov[1], flr.fit(X[0], targets[:, 1], missing="drop").cov)


@pytest.mark.parametrize("gaps", [False, True])
def test_the_likelihood_has_its_weights_in_every_layout(gaps, tmp_path):
    x, y, w = X[0].copy(), Y[0].copy(), W[0].copy()
    if gaps:
        x[3, 1], y[40], w[41], w[42] = np.nan, np.nan, 0, np.nan
    used, options = ~np.isnan(x.sum(axis=1) + y + w) & (w > 0), {"missing": "drop"}
    rows, keys = np.arange(60).repeat(2), np.arange(120) % 2
    sums = flr.Accumulator(**options)
    for part in (slice(50), slice(50, None)):
        sums.update(x[rows][part], y[rows][part], weights=w[rows][part], groups=keys[part])
    sums.save(tmp_path / "sums")
    own = {"cov_type": "cluster", "clusters": [KEYS, KEYS[::-1]] * np.ones(1, int)}
    fits = [
        flr.fit(x, np.c_[y, y], weights=np.c_[W[1], w], **options)[1],
        flr.fit(np.stack([x, x]), [y, y], weights=[W[1], w], **own, **options)[1],
        flr.fit(sparse.csr_array(x), y, weights=w, **options),
        flr.fit(x, np.outer(y, np.ones(20)), weights=w, full_cov=True, **options)[1],
        flr.gradient_descent(x, y, weights=w, **options),
        flr.fit_groups(x[rows], y[rows], keys, weights=w[rows], **options)[1],
        flr.fit_rolling(
            np.r_[X[1], x], np.r_[Y[1], y], 60, weights=np.r_[W[1], w], min_rows=9, **options
        )[-1],
        flr.load(tmp_path / "sums").fit()[1],
    ]
    expected = sm.WLS(y[used], sm.add_constant(x[used]), w[used]).fit().llf
    assert_allclose([fit.loglik for fit in fits], expected)


@pytest.mark.parametrize("shape", [(70_000,), (2, 70_000), (9000, 20)])
@pytest.mark.parametrize("shared", [False, True])
def test_the_likelihood_of_many_rows(shape, shared):
    y, w = rng.normal(size=shape), rng.uniform(0.1, 9, shape[-1:] if shared else shape)
    fit, m = flr.fit(np.empty((*shape, 0)), y, weights=w), shape[-1]
    expected = np.log(w).sum(axis=-1) / 2 - m / 2 * (np.log(2 * np.pi * fit.rss / m) + 1)
    assert_allclose(fit.loglik, expected)
    w, keys = np.broadcast_to(w, shape).ravel(), np.arange(y.size) // m
    assert_allclose(
        flr.fit_groups(np.empty((y.size, 0)), y.ravel(), keys, weights=w).loglik, expected
    )


def test_a_likelihood_that_was_not_kept_is_refused():
    targets = np.where(np.eye(60), np.nan, Y[0, :, None])
    with pytest.raises(ValueError, match="full_cov=True"):
        _ = flr.fit(X[0], targets, weights=W[0], missing="drop").aic


@pytest.mark.parametrize("lags", [0, 3, 40])
def test_an_average_leaves_out_each_parameters_own_gaps(lags, tmp_path):
    design, y = rng.normal(size=(30, 20, 2)), rng.normal(size=(30, 20, 2))
    design[4, :, 1], y[9] = 0, np.nan
    fit = quietly(flr.fit, design, y, missing="drop")
    fit.average(lags).save(tmp_path / "mean")
    mean, series = flr.load(tmp_path / "mean"), fit.params[:, 1].copy()
    series[4, 2] = np.nan
    right = flr.fit(np.empty((30, 0)), series, missing="drop", cov_type="hac", lags=lags)
    assert_array_equal(right.n_obs, [29, 29, 28])
    for name in ("params", "stderr", "pvalue"):
        assert_allclose(getattr(mean, name)[1], getattr(right, name)[:, 0])
    assert_allclose(mean[1].test({"x1": 2}).pvalue, right.pvalue[2, 0])
    assert_allclose(mean.cov[1].diagonal(), mean.stderr[1] ** 2)
    assert np.isfinite(mean.test().pvalue).all()
    assert "Fama-MacBeth" in mean[1].summary()
    with pytest.raises(ValueError, match="single fit"):
        mean[1].average()


def test_an_indefinite_covariance_gives_no_false_joint_test():
    draws, (firm, year) = np.random.default_rng(1), np.divmod(np.arange(500), 10)
    design = draws.normal(size=(400, 500, 3)) + np.array([0, 0, 2000])
    options = {"cov_type": "cluster", "clusters": (firm, year), "full_cov": True}
    fit = quietly(flr.fit, design, draws.normal(size=(400, 500)), **options)
    found, slopes, cov = fit.test(), fit.coef, np.nan_to_num(fit.cov[:, 1:, 1:])
    pvalue, is_definite = found.pvalue, np.linalg.eigvalsh(cov)[:, 0] > 0
    assert (np.isnan(pvalue) == ~is_definite).all()
    solved = np.linalg.solve(cov[is_definite], slopes[is_definite, :, None])[..., 0]
    assert_allclose(found.fvalue[is_definite], (solved * slopes[is_definite]).mean(axis=1))
    assert_allclose(fit.test(["x0", "x1", "x2"]).fvalue, found.fvalue)
    assert 0.05 < np.isnan(pvalue).mean() < 0.5


def test_the_default_test_spares_a_column_of_ones():
    design = sm.add_constant(X[0])
    fit = flr.fit(design, Y[0] + 5, intercept=False)
    assert_allclose(fit.test().pvalue, sm.OLS(Y[0] + 5, design).fit().f_pvalue)
    with pytest.raises(ValueError, match="name the slopes"):
        flr.fit(design, Y[0], intercept=False, cov_type="hc1").test()


def test_the_default_test_of_a_polynomial_ignores_its_offset():
    far, near = (flr.fit(np.arange(60.0) + at, Y[0], degree=3, cov_type="hac") for at in (1.7e9, 0))
    assert_allclose(far.test().fvalue, near.test(["x0", "x0^2", "x0^3"]).fvalue)


def test_labels_are_matched_by_name():
    fit = flr.fit(X[0], Y[0])
    assert_allclose(fit.test(pd.DataFrame({"x2": [1], "x0": [0]})).estimate, fit.coef[2:])
    assert_allclose(fit.test(pd.Series({"x2": 1})).estimate, fit.coef[2])
    labelled = fit.test(["x0", "x1"], pd.Series({"x1": 1, "x0": 0}))
    assert labelled.fvalue == fit.test(["x0", "x1"], [0, 1]).fvalue


def test_rounding_rejects_nothing_in_a_perfect_fit():
    fit = flr.fit(X, X @ [0.1, 0.1, 0.3] + 0.7, full_cov=True)
    assert np.isnan([fit.test({"x0": 1, "x1": -1}).pvalue, fit.test("x0", 0.1).pvalue]).all()
    assert (fit.test("x0", 0.2).pvalue < 1e-100).all()


@pytest.mark.parametrize("solver", [*SOLVERS, "descent"])
def test_an_average_keeps_what_singular_fits_determine(solver):
    design, y = rng.normal(size=(12, 20, 4)), rng.normal(size=(12, 20))
    design[:, :, 3], design[3:, :, 2] = 2 * design[:, :, 0], 0
    fit = quietly(flr.fit, design, y, solver=solver)
    mean = fit.average()
    assert_allclose(mean.params[[0, 2]], fit.params[:, [0, 2]].mean(axis=0))
    assert_allclose(mean.test().pvalue, mean.test(["x1", "x2"]).pvalue, equal_nan=False)
    assert mean.test().df == (2, 2)
    assert "constant" not in mean.summary()
    assert "Fama-MacBeth" in str(flr.compare([mean]))


@pytest.mark.parametrize("spread", [1, 17, 100])
def test_the_likelihood_of_many_rows_has_every_weight(spread):
    """Weights are multiplied before their logarithm is taken, where they stay in range."""
    rng, m = np.random.default_rng(0), 70_011
    weights = 10.0 ** rng.uniform(-spread, spread / 2, m)
    x, y = rng.normal(size=m), rng.normal(size=m) / np.sqrt(weights)
    fit = flr.fit(x, y, weights=weights)
    expected = -m / 2 * (np.log(2 * np.pi * fit.rss / m) + 1) + np.log(weights).sum() / 2
    assert_allclose(fit.loglik, expected, rtol=1e-12)
