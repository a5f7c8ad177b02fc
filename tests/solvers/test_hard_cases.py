"""Small inputs on which least-squares tools are known to go wrong, in every layout.

``layout.check`` compares with exact arithmetic; the values written here pin the reference too.
"""

import numpy as np
import pytest
from checks import assert_exact, ordinary
from exact import exact_fit, standardised_error
from layouts import in_layouts, on_every_path
from numpy.testing import assert_allclose
from public_data import gapminder

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")

HOUSES = np.array([[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]], float)
PRICES = [460, 232, 315, 178]
CM = np.array([150.0, 160, 165, 172, 181, 190])
KG = [52, 58, 63, 70, 77, 88]


def assert_digits(values, expected, digits=9):
    assert_allclose(values, expected, rtol=10.0**-digits)


@on_every_path("all digits")
class TestFourHouses:
    def test_with_an_intercept(self, layout):
        fit = layout.check(HOUSES, PRICES)
        expected = [225.4816274, 0.2124258031, 22.72775806, -65.36240894, -5.793375523]
        assert_digits(fit.params, expected)
        assert fit.rank == 4

    def test_with_a_column_of_ones_it_is_the_pseudoinverse(self, layout):
        fit = layout.check(np.column_stack([np.ones(4), HOUSES]), PRICES, intercept=False)
        expected = [188.4003194, 0.386625496, -56.13824955, -92.9672536, -3.737819147]
        assert_digits(fit.params, expected)

    def test_with_ridge(self, layout):
        fit = layout.check(HOUSES, PRICES, ridge=1)
        expected = [80.67702424, 0.22455511, 9.62562482, -27.70714104, -2.80013815]
        assert_digits(fit.params, expected, 8)


@on_every_path("all digits", "bad values", "degree", "rss")
class TestScaleAndOffset:
    def test_timestamps(self, layout):
        steps = np.arange(10.0)
        fit = layout.check(4e9 + 300 * steps, 2 + steps / 2)
        assert_digits(fit.coef, [1 / 600], 10)

    @pytest.mark.parametrize("units", [(1, 1, 1), (1, 1e200, 1e-200), (1e-200, 1, 1e200)], ids=str)
    def test_gapminder_in_any_units(self, layout, data_dir, units):
        table = gapminder(data_dir)
        X = table[["year", "pop", "gdpPercap"]].to_numpy(float) * units
        fit = layout.check(X, table["lifeExp"].to_numpy())
        expected = [-411.4500538, 0.2353528885, 6.352730045e-9, 6.729288545e-4]
        assert_digits(fit.params * [1, *units], expected)

    def test_a_first_row_far_from_the_rest(self, layout):
        X = [[1e9, 0], [1, 2], [2, 1], [3, 5], [4, 3], [5, 4]]
        fit = layout.check(X, [2e9, 9, 8, 22, 18, 24])
        assert_digits(fit.params, [0.9, 2, 3.1], 6)
        assert_digits(fit.rss * 6 / fit.n_obs / 3, 0.483046**2, 6)

    @pytest.mark.parametrize("fill", [9.97e36, np.nan, np.inf])
    def test_a_first_row_of_weight_zero(self, layout, fill):
        X, y = ordinary((9, 2))
        X[0] = y[0] = fill
        layout.check(X, y, weights=np.r_[0.0, np.ones(8)])

    def test_one_huge_weight(self, layout):
        X, y = [[1, 0], [0, 1], [1, 1], [2, 1], [1, -1]], [1, 2, 4, 5, 0]
        fit = layout.check(X, y, weights=[1, 1, 1, 1, 1e16], intercept=False)
        assert_digits(fit.params, [26 / 15, 26 / 15], 10)

    def test_degree_eight_in_calendar_years(self, layout, data_dir):
        japan = gapminder(data_dir).query("country == 'Japan'")
        fit = layout.check(japan["year"].to_numpy(float), japan["lifeExp"].to_numpy(), degree=8)
        assert fit.rank == 9
        assert_digits(fit.predict([[1952], [1980], [2007]]), [63.03281874, 76.48518603, 82.5988653])

    def test_y_exactly_linear(self, layout):
        X = np.random.default_rng(0).integers(-99, 99, (12, 3)) / 8
        for y in (X @ [3, -1, 0.5] + 7, X @ [0.1, -1 / 3, 0.7] + 0.3):
            fit = layout.check(X, y)
            assert fit.rss >= 0
            assert fit.r2 <= 1

    def test_y_constant(self, layout):
        X, _ = ordinary((11, 2))
        for weights in (None, np.linspace(0.1, 3, 11)):
            fit = layout.check(X, np.full(11, 0.1), weights=weights)
            assert fit.params.tolist() == [0.1, 0, 0]
            assert np.isnan(fit.r2)


def test_a_million_float32_rows_of_unequal_features():
    X, y = ordinary((1_000_000, 2))
    X, y = (X * [1, 1e4]).astype(np.float32), y.astype(np.float32)
    assert_exact(flr.fit(X, y), exact_fit(X, y))


@on_every_path("all digits", "aliased")
class TestDependentColumns:
    def test_a_multiple(self, layout):
        fit = layout.check(np.column_stack([CM, 10 * CM]), KG)
        assert_digits(fit.params, [-85.28208386, 0.008944858908, 0.08944858908])
        assert fit.aliased.all()

    @pytest.mark.parametrize(("dtype", "digits"), [(np.float64, 8), (np.float32, 5)])
    def test_a_multiple_up_to_rounding(self, layout, dtype, digits):
        fit = layout.fit(np.column_stack([CM, CM / 2.54]).astype(dtype), KG)
        assert (fit.status, fit.rank) == (flr.Status.RANK_DEFICIENT, 2)
        assert_digits(fit.params, [-85.28208386, 0.7821909153, 0.3079491793], digits)
        assert fit.aliased.all()

    def test_seconds_beside_days(self, layout):
        seconds = 1.7e9 + 3607.0 * np.arange(12)
        other, y = ordinary((12, 1))
        fit = layout.fit(np.column_stack([seconds, other, seconds / 86400]), y)
        assert (fit.rank, fit.aliased.tolist()) == (3, [True, False, True])
        alone = layout.exact(np.column_stack([seconds, other]), y)
        merged = [fit.intercept, fit.coef[0] + fit.coef[2] / 86400, fit.coef[1]]
        assert standardised_error(merged, alone) <= 1e-8
        assert_digits(fit.stderr[2], alone.stderr[2], 6)

    def test_an_indicator_for_every_level(self, layout):
        fit = layout.check(np.eye(3)[[0, 0, 1, 1, 2, 2]], [1, 3, 4, 6, 10, 12])
        assert_digits(fit.params, [6, -4, -1, 5])

    def test_indicators_for_600_rows(self, layout):
        for seed in range(3):
            rng = np.random.default_rng(seed)
            levels = rng.integers(0, 3, 600)
            assert layout.check(np.eye(3)[levels], levels + rng.normal(size=600)).rank == 3

    def test_nothing_but_zeros(self, layout):
        fit = layout.check([[0], [0]], [1, 3], intercept=False)
        assert (fit.params.tolist(), fit.rank) == ([0], 0)

    @pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 13)], ids=["plain", "weighted"])
    def test_a_constant_column(self, layout, weights):
        X, y = ordinary((13, 2))
        fit = layout.check(np.insert(X, 1, 0.1, axis=1), y, weights=weights)
        assert fit.coef[1] == 0
        assert_digits(fit.stderr[[1, 3]], layout.exact(X, y, weights=weights).stderr[1:], 6)

    def test_a_multiple_in_far_smaller_units(self, layout):
        other, y = ordinary((6, 1))
        layout.check(np.column_stack([CM * 2.0**-20, other * 1e-3, CM * 2.0**50]), y)

    def test_two_dependences_and_a_bystander(self, layout):
        a, b, c, d, y = np.random.default_rng(0).integers(-50, 50, (5, 14)).astype(float)
        fit = layout.check(np.column_stack([a, b, c, a - 3 * b + 5, d, 1024 * d]), y)
        assert fit.aliased.tolist() == [True, True, False, True, True, True]


@in_layouts("alone", "stack", "few_targets", "many_targets", "targets_with_gaps", "group", "window")
@pytest.mark.parametrize("width", [30, 100])
def test_ten_rows_and_many_more_features(layout, width):
    X, y = ordinary((10, width))
    X = np.round(X * 64)  # short numbers keep the exact ridge solution cheap
    fit = layout.check(X, y)
    assert (fit.rank, fit.rss) == (10, 0)
    assert layout.check(X, y, ridge=0.5).ok
