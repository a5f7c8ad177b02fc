"""What counts as a dependence or a constant, and what does not."""

import numpy as np
import pytest
from checks import conditioned, ordinary
from layouts import in_layouts
from numpy.testing import assert_allclose

from fastlinreg import Status

pytestmark = pytest.mark.usefixtures("kernel")

CELSIUS = np.array([36.5, 36.8, 37.1, 37.4, 38.2, 36.9])
PULSE = np.array([60.0, 64, 71, 70, 88, 69])
STEPS = np.diff(np.linspace(0, 20, 201))  # 0.1, but for rounding


def standardised(columns):
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


@in_layouts()
class TestRankRule:
    def test_a_dependence_whose_rounding_the_caller_centred_away(self, layout):
        fit = layout.fit(standardised(np.column_stack([CELSIUS, CELSIUS + 273.15])), PULSE)
        assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 2)
        assert_allclose(fit.coef, layout.exact(standardised(CELSIUS), PULSE).coef[0] / 2, rtol=1e-8)
        assert_allclose(fit.coef, 4.244, rtol=1e-3)

    def test_the_products_of_such_columns_are_dependent_too(self, layout):
        X = standardised(np.column_stack([CELSIUS, CELSIUS + 273.15]))
        fit = layout.fit(np.tile(X, (2, 1)), np.tile(PULSE, 2), degree=2)
        assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 3)
        curve = layout.exact(X[:, 0], PULSE, degree=2)
        assert_allclose(fit.predict(X), curve.predict(X[:, 0]), rtol=1e-9)

    @pytest.mark.parametrize("seed", range(3))
    def test_a_condition_of_1e10_is_no_dependence_and_1e13_is_one(self, layout, seed):
        assert layout.check(*conditioned(30, 4, 1e10, seed=seed)).ok
        assert layout.fit(*conditioned(30, 4, 1e13, seed=seed)).status == Status.RANK_DEFICIENT

    def test_a_computed_constant(self, layout):
        x, y = ordinary((200, 1))
        fit, alone = layout.fit(np.column_stack([STEPS, x]), y), layout.exact(x, y)
        assert (fit.status, fit.coef[0]) == (Status.RANK_DEFICIENT, 0)
        assert fit.aliased.tolist() == [True, False]
        assert_allclose(fit.params[[0, 2]], alone.params, rtol=1e-10)
        assert_allclose(fit.stderr[2], alone.stderr[1], rtol=1e-6)

    def test_a_computed_constant_beside_ones(self, layout):
        x, y = ordinary((200, 1))
        fit = layout.fit(np.column_stack([np.ones(200), STEPS, x]), y, intercept=False)
        clean = np.column_stack([np.ones(200), np.full(200, 0.1), x])
        assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 2)
        assert_allclose(fit.params, layout.exact(clean, y, intercept=False).params, rtol=1e-8)

    @pytest.mark.parametrize("scale", ["standard", "range"])
    def test_scaling_does_not_blow_up_a_computed_constant(self, layout, scale):
        x, y = ordinary((200, 1))
        fit = layout.fit(np.column_stack([STEPS, x]), y, ridge=1, scale=scale)
        assert_allclose(fit.params[[0, 2]], layout.exact(x, y, ridge=1, scale=scale).params, 1e-10)

    def test_integers_are_exact(self, layout):
        k = np.arange(12)
        assert layout.check(10**15 + k % 5, k % 5 + k / 7).ok

    @pytest.mark.parametrize("scale", [None, "standard"])
    def test_a_penalty_drops_no_column_for_its_type(self, layout, scale):
        time = (1.7e9 + 60 * np.arange(30)).astype("f4")
        fit = layout.check(time, np.arange(30.0), ridge=1, scale=scale)
        assert scale or fit.coef[0] == pytest.approx(0.01635, rel=1e-3)

    def test_unrelated_columns_do_not_raise_a_cutoff(self, layout):
        rng = np.random.default_rng(0)
        time = np.linspace(0, 7200, 120)
        X = np.column_stack([1.7e9 + time, rng.normal(size=(120, 9))]).astype("f4")
        assert layout.check(X, time / 7200).r2 > 0.999
