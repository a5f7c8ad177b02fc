"""Sandwich variances that are negative, or 0 but for rounding, give NaN and never a tiny error."""

import numpy as np
import pandas as pd
import pytest
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlinreg as flr
from fastlinreg._plan import forced

FIRM, YEAR = np.divmod(np.arange(30), 5)


def bare_sandwich(X, y, *keys):
    influence = np.linalg.pinv(X)
    scores = influence * (y - X @ (influence @ y))
    return scores @ np.any([key[:, None] == key for key in keys], axis=0) @ scores.T


def test_a_negative_variance_is_nan_with_a_warning():
    x, Y = np.split(np.random.default_rng(0).normal(size=(30, 201)), [1], axis=1)
    options = {"cov_type": "cluster", "clusters": (FIRM, YEAR), "small_sample": "none"}
    with pytest.warns(flr.FitWarning, match=r"'x0' is NaN in \d+ of 200 fits.*negative"):
        fit = flr.fit(x, Y, absorb=(FIRM, YEAR), **options)
    design = np.c_[x, np.eye(6)[FIRM], np.eye(5)[YEAR, 1:]]
    variances = np.array([bare_sandwich(design, y, FIRM, YEAR)[0, 0] for y in Y.T])
    assert (variances < 0).sum() > 5
    assert_allclose(fit.stderr[:, 0] ** 2, np.where(variances > 0, variances, np.nan))
    assert "no positive variance" in fit[int(variances.argmin())].summary()
    assert "*" not in repr(flr.compare([fit[int(variances.argmin())]])).split("Standard")[0]


@pytest.mark.parametrize(
    "formula",
    ["y ~ I(1000 * x) + C(year)", "y ~ I(x + 1e6) + C(year)", "y ~ x + C((year + 3) % 8)"],
)
def test_two_way_t_ignores_units_offsets_and_the_reference_level(formula):
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(400), 8)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.normal(size=400)})
    data["y"] = rng.normal(size=400)
    options = {"data": data, "cov_type": "cluster", "clusters": ["firm", "year"]}
    plain, other = (quietly(flr.fit, text, **options) for text in ("y ~ x + C(year)", formula))
    at = [["C(" not in name for name in fit.names[1:]].index(True) + 1 for fit in (plain, other)]
    assert_allclose(other.tvalue[at[1]], plain.tvalue[at[0]], rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_contrasts_and_intervals_use_the_two_way_covariance_as_it_is(intercept, tmp_path):
    rng = np.random.default_rng(3)
    X, y, new = rng.normal(size=(30, 4)) + 3, rng.normal(size=30), rng.normal(size=(400, 4)) + 3
    options = {"cov_type": "cluster", "clusters": (FIRM, YEAR), "small_sample": "none"}
    quietly(flr.fit, X, y, intercept=intercept, **options).save(tmp_path / "fit")
    fit = flr.load(tmp_path / "fit")
    design, rows = (np.c_[np.ones((len(one), int(intercept))), one] for one in (X, new))
    variances = np.einsum("ij,jk,ik->i", rows, bare_sandwich(design, y, FIRM, YEAR), rows)
    assert 0 < (variances < 0).sum() < 400
    errors = np.sqrt(np.where(variances > 0, variances, np.nan))
    assert_allclose([fit.test(row).stderr for row in rows], errors)
    for kind, noise in (("mean", 0), ("observation", fit.sigma)):
        lower, upper = fit.predict_interval(new, kind=kind)
        assert_allclose(upper - lower, 2 * 2.7764451052 * np.hypot(errors, noise))


def in_targets(X, y, **options):
    with forced("many targets"):
        return flr.fit(X, np.tile(y[:, None], 600), **options)[7]


PATHS = {
    "lanes": flr.fit,
    "stack": lambda X, y, **options: flr.fit([X] * 300, [y] * 300, **options)[9],
    "targets": in_targets,
    "lapack": lambda X, y, **options: flr.fit(X, y, solver="lapack", **options),
    "sparse": lambda X, y, **options: flr.fit(sparse.csr_array(X), y, **options),
    "windows": lambda X, y, **options: flr.fit_rolling(X, y, len(y), **options)[-1],
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", ["cluster", "hac", "hc0", "hc1"])
@pytest.mark.parametrize("signal", [0, 100, 1e8])
def test_an_indicator_of_one_cluster_or_row_has_no_error(kernel, path, kind, signal):
    rng, keys = np.random.default_rng(0), np.arange(200) // 10
    alone = keys == 3 if kind == "cluster" else np.arange(200) == 30
    X = np.c_[alone, ~alone, ~alone * rng.normal(size=200)]
    options = {"cov_type": kind} | ({"clusters": keys} if kind == "cluster" else {})
    y = rng.normal(size=200) + signal * X.sum(axis=1)
    fit = quietly(PATHS[path], X, y, intercept=False, **options)
    assert_array_equal(np.isnan(fit.pvalue), [True, False, False])
    assert "'x0' is NaN" in fit.summary()


@pytest.mark.parametrize("solver", ["normal", "lapack"])
@pytest.mark.parametrize("n_rows", [200, 100_000])
def test_no_test_rests_on_a_variance_of_zero(kernel, solver, n_rows):
    """The variance of the first cluster's mean, intercept + x0, is 0."""
    rng, keys = np.random.default_rng(0), np.arange(n_rows) % 20
    X = np.c_[keys == 0, (keys > 0) * rng.normal(size=n_rows)]
    options = {"cov_type": "cluster", "clusters": keys, "solver": solver}
    for y in rng.normal(size=(8, n_rows)):
        fit = flr.fit(X, y, **options)
        assert np.isfinite([*fit.pvalue, fit.test().pvalue, fit.test([1, -1, 0]).pvalue]).all()
        assert np.isnan([fit.test([1, 1, 0]).pvalue, fit.test(np.eye(3)[:2]).pvalue]).all()
    means = quietly(flr.fit, np.eye(20)[keys, 1:4], y * (keys < 4), **options)
    assert np.isnan(means.test([0, 1, -1, 0]).pvalue)


@pytest.mark.parametrize("solver", ["normal", "lapack"])
def test_one_treated_cluster_beside_absorbed_effects(kernel, solver):
    """Only one firm varies, so the firms' scores are all 0."""
    y, treated = np.random.default_rng(0).normal(size=30), (FIRM == 2) & (YEAR > 2)
    with pytest.warns(flr.FitWarning, match="indicator of one cluster"):
        fit = flr.fit(treated, y, absorb=FIRM, cov_type="cluster", clusters=FIRM, solver=solver)
    assert np.isnan([fit.pvalue[0], fit.test().pvalue]).all()


def test_no_joint_test_has_more_restrictions_than_the_times_allow():
    """The scores of 4 times sum to 0, so their covariance has rank 3."""
    X, y = np.split(np.random.default_rng(0).normal(size=(2000, 40, 5)), [4], axis=2)
    fit = flr.fit(X, y[..., 0], full_cov=True, cov_type="hac", time=np.arange(40) % 4)
    assert np.isnan(fit.test().fvalue).all()
    assert np.isfinite(fit.test(["x0", "x1"]).fvalue).all()
