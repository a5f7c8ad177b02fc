"""What r2, df_resid and p-values mean, beyond their arithmetic."""

import numpy as np
import pytest
from checks import ordinary, quietly
from exact import exact_fit
from layouts import in_layouts
from numpy.testing import assert_allclose
from scipy import sparse

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")


def unrelated():
    rng = np.random.default_rng(0)
    return rng.normal(size=60), 100 + rng.normal(size=60)


def spanning(kind, x):
    levels = np.eye(3)[np.arange(60) % 3]
    return {
        "ones": np.column_stack([x, np.ones(60)]),
        "another constant": np.column_stack([np.full(60, 0.1), x]),
        "indicators": np.column_stack([levels, x]),
        "indicators and ones": np.column_stack([levels, np.ones(60), x]),
    }[kind]


@in_layouts()
class TestR2WithoutAnIntercept:
    @pytest.mark.parametrize(
        "kind", ["ones", "another constant", "indicators", "indicators and ones"]
    )
    @pytest.mark.parametrize("ridge", [0, 1e-3])
    def test_is_centred_where_the_columns_span_a_constant(self, layout, kind, ridge):
        x, y = unrelated()
        fit = layout.check(spanning(kind, x), y, intercept=False, ridge=ridge)
        assert fit.r2 < 0.2
        assert "uncentred" not in fit.summary()
        if not ridge:
            usual = layout.fit(spanning(kind, x), y)
            assert_allclose([fit.r2, fit.adj_r2], [usual.r2, usual.adj_r2], rtol=0, atol=1e-9)

    def test_is_centred_beside_float32_shares(self, layout):
        shares = np.random.default_rng(1).dirichlet([1, 1, 1], 60).astype("f4")
        assert layout.fit(shares, unrelated()[1], intercept=False).r2 < 0.2

    @pytest.mark.parametrize("offset", [3, 1.7e9])
    @pytest.mark.parametrize("ridge", [0, 1e-3])
    def test_is_called_uncentred_elsewhere(self, layout, offset, ridge):
        x, y = unrelated()
        fit = layout.check(offset + 1000 ** (offset > 3) * x, y, intercept=False, ridge=ridge)
        assert fit.r2 > 0.8
        assert "uncentred" in fit.summary()

    def test_is_undefined_for_a_constant_y(self, layout):
        X = spanning("ones", unrelated()[0])
        for ridge in (0, 1):
            assert np.isnan(layout.fit(X, np.full(60, 0.3), intercept=False, ridge=ridge).r2)


@in_layouts()
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [1e-2, 1e5])
@pytest.mark.parametrize("shape", [(14, 11), (6, 11)], ids=["tall", "wide"])
def test_df_resid_under_a_penalty_counts_the_trace_of_the_hat_matrix(
    layout, shape, ridge, intercept
):
    X, y = ordinary(shape)
    layout.check(np.round(X * 16), y, ridge=ridge, intercept=intercept)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [55, 400])
def test_a_heavy_penalty_on_noise_leaves_sigma_that_of_y(form, width):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, width)), rng.normal(size=60)
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    for ridge in (1e5, [1e5, 1e5 + 1]):
        fit = flr.fit(form(X), y, ridge=ridge)
        assert_allclose(fit.df_resid, 59 - (values / (values + fit.ridge)).sum(), rtol=1e-9)
        assert_allclose(fit.sigma, y.std(ddof=1), rtol=0.01)
        assert abs(fit.adj_r2) < 0.01


@pytest.mark.parametrize("ridge", [0, 3.0])
def test_a_stack_of_wide_problems_without_an_intercept(ridge):
    X, y = ordinary((40, 5, 70))
    X = np.round(X * 16)
    X[7, 1] = 0  # no combination is 1 in this row
    fit = quietly(flr.fit, X, y, intercept=False, ridge=ridge)
    for problem in (0, 7):
        exact = exact_fit(X[problem], y[problem], intercept=False, ridge=ridge)
        assert exact.centred == (problem == 0)
        assert_allclose(fit.r2[problem], exact.r2, rtol=0, atol=1e-9)
        assert_allclose(fit.df_resid[problem], exact.df_resid, rtol=1e-6)


@in_layouts()
class TestPerfectFits:
    def test_an_intercept_of_zero_has_no_p_value(self, layout):
        fit = layout.fit([1, 2, 4], [3, 6, 12])
        assert fit.intercept == 0
        assert np.isnan(fit.pvalue[0])
        assert fit.pvalue[1] < 1e-10

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    @pytest.mark.parametrize("offset", [0, 1000])
    def test_nor_has_an_irrelevant_column(self, layout, dtype, offset):
        X = (ordinary((25, 3))[0] + offset).astype(dtype)
        fit = layout.fit(X, 5 + X @ np.array([0.3, 0, -1.7], dtype))
        assert np.isnan(fit.pvalue[1:]).tolist() == [False, True, False]
        assert np.isnan(fit.tvalue[2])

    def test_a_zero_among_real_residuals_keeps_its_p_value(self, layout):
        fit = layout.fit([-1, 0, 1, -1, 0, 1], [1, 0, 1, 2, 0, 2])
        assert fit.pvalue[1] == pytest.approx(1)


def test_a_descent_on_a_constant_y_finds_nothing_significant():
    X, _ = ordinary((30, 2))
    fit = flr.gradient_descent(X, np.full(30, 4.2), scale=None)
    assert np.isnan(fit.pvalue[1:]).all()


@pytest.mark.parametrize("cov_type", ["classical", "hc3"])
def test_weighted_intervals_cover_95_percent(cov_type):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(4000, 60, 2)), rng.uniform(0.1, 5, (4000, 60))
    y = 1 + X @ [2, -1] + rng.normal(size=(4000, 60)) / np.sqrt(weights)
    lower, upper = np.moveaxis(flr.fit(X, y, weights=weights, cov_type=cov_type).conf_int(), -1, 0)
    coverage = ((lower < [1, 2, -1]) & (upper > [1, 2, -1])).mean(axis=0)
    assert_allclose(coverage, 0.95, rtol=0, atol=0.02)
