"""The rules that every path through the library must follow, each tried along all of them.

The rules of rank have more cases in test_rank_rule.py and test_hard_cases.py, and the promise of
accuracy in test_accuracy.py.
"""

import numpy as np
import pytest
from checks import assert_unsolved, ordinary
from layouts import PATHS, on_every_path
from numpy.testing import assert_allclose

import fastlinreg as flr
from fastlinreg import Status
from fastlinreg._plan import ROUTES

NANOSECONDS = 1_700_000_000_123_456_789
WEIGHTS = 0.5 + np.arange(14) % 4


def assert_predicts(layout, X, y, **options):
    """Check the fit, and that its predictions and residuals on the fitted rows are as exact."""
    fit, exact = layout.check(X, y, **options), layout.exact(X, y, **options)
    share = max(1e-6, layout.promise.params)
    assert_allclose(fit.predict(X), exact.predict(X), rtol=4e-16, atol=share * exact.y_spread)
    squares = options.get("weights", 1) * fit.residuals(X, y) ** 2
    assert_allclose(squares.sum() * layout.repeats(y), exact.rss, rtol=1e-6)


def test_every_route_is_reached_by_some_layout(routes_taken):
    X, y = ordinary((14, 2))
    seconds = 1.7e9 + 60 * np.arange(14.0)
    for layout in PATHS.values():
        layout.fit(X, y)
        if "ridge" not in layout.lacks:
            layout.fit(X, y, ridge=1)
        if "degree" not in layout.lacks:
            layout.fit(seconds, y, degree=4, ridge=1)
    PATHS["stack"].fit(*ordinary((3, 9)))
    PATHS["many_targets"].fit(X, y, cov_type="hac")
    PATHS["decayed_window"].fit(X, y, cov_type="hc0")
    flr.fit_rolling(*ordinary((9_000, 1)), None, cov_type="hc0")
    assert {route.name for route in ROUTES} - set(routes_taken) == set()


@on_every_path()
def test_an_ordinary_problem(layout):
    X, y = ordinary((14, 3))
    assert_predicts(layout, X, y)
    assert_predicts(layout, X.astype(np.float32), y, weights=WEIGHTS)


@on_every_path("no intercept")
def test_without_an_intercept(layout):
    assert_predicts(layout, *ordinary((14, 3)), intercept=False, weights=WEIGHTS)


@on_every_path("ridge")
def test_a_ridge_makes_dependent_columns_unique(layout):
    X, y = ordinary((14, 2))
    assert_predicts(layout, np.column_stack([X, 2 * X[:, 0]]), y, ridge=0.5, weights=WEIGHTS)


@on_every_path("singular problems")
class TestRank:
    def test_a_multiple_of_a_column(self, layout):
        X, y = ordinary((14, 2))
        assert_predicts(layout, np.column_stack([X, 2 * X[:, 0]]), y)

    def test_a_constant_column_and_an_empty_one(self, layout):
        X, y = ordinary((14, 2))
        X = np.column_stack([np.full(14, 0.1), X, np.zeros(14)])
        assert_predicts(layout, X, y, weights=WEIGHTS)

    def test_an_indicator_for_every_level(self, layout):
        X, y = ordinary((14, 1))
        assert_predicts(layout, np.column_stack([np.eye(3)[np.arange(14) % 3], X]), y)

    def test_a_column_that_varies_only_in_rows_of_weight_zero(self, layout):
        X, y = ordinary((14, 2))
        X[2:, 0] = 3
        layout.check(X, y, weights=np.r_[0, 0, WEIGHTS[2:]])

    def test_fewer_rows_than_features(self, layout):
        layout.check(*ordinary((4, 6)))

    def test_one_row(self, layout):
        layout.check(*ordinary((1, 2)))

    def test_a_dependence_whose_rounding_was_centred_away(self, layout):
        celsius, y = ordinary((14, 1))
        X = np.column_stack([37 + celsius, 37 + celsius + 273.15])
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        layout.assert_right(layout.fit(X, y), X[:, [0, 0]], y)

    def test_a_computed_constant(self, layout):
        x, y = ordinary((200, 1))
        fit = layout.fit(np.column_stack([np.diff(np.linspace(0, 20, 201)), x]), y)
        layout.assert_right(fit, np.column_stack([np.full(200, 0.1), x]), y)

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_a_multiple_up_to_rounding(self, layout, dtype):
        X, y = ordinary((14, 2))
        cm = 170 + 10 * X[:, 0]
        X = np.column_stack([cm, X[:, 1], cm / 2.54]).astype(dtype)
        fit, exact = layout.fit(X, y), layout.exact(X[:, :2], y)
        if fit.status == Status.NOT_CONVERGED:  # as given, the columns are only nearly dependent
            return layout.assert_right(fit, X, y)
        assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 3)
        assert_allclose(fit.predict(X), exact.predict(X[:, :2]), atol=1e-4 * exact.y_spread)


class TestRowsThatDoNotCount:
    @on_every_path()
    def test_weight_zero(self, layout):
        X, y = ordinary((14, 2))
        X[[0, 5]], y[[0, -1]] = 9.97e36, -9.97e36
        layout.check(X, y, weights=np.where(np.isin(np.arange(14), [0, 5, 13]), 0, WEIGHTS))

    @on_every_path("bad values")
    def test_weight_zero_hides_any_value(self, layout):
        X, y = ordinary((14, 2))
        X[0], X[5, 1], y[-1] = np.nan, np.inf, np.nan
        layout.check(X, y, weights=np.where(np.isin(np.arange(14), [0, 5, 13]), 0, WEIGHTS))

    @on_every_path("missing")
    def test_missing_values(self, layout):
        X, y = ordinary((14, 2))
        weights = WEIGHTS.copy()
        X[0, 1] = y[5] = weights[-1] = np.nan
        y[0] = X[5, 0] = 1e30  # what else a dropped row holds must leave no trace
        fit = layout.fit(X, y, weights=weights, missing="drop", min_rows=1)
        layout.assert_right(
            fit, X, y, weights=np.where(np.isnan(X[:, 1] + y + weights), 0, weights)
        )


class TestProblemsWithoutAnAnswer:
    @on_every_path()
    def test_an_infinity_is_an_error_or_a_status(self, layout):
        for column in (0, -1):
            rows = np.column_stack(ordinary((14, 2)))
            rows[13, column] = np.inf
            if "missing" not in layout.lacks:
                fit = layout.fit(rows[:, :-1], rows[:, -1], missing="drop")
                assert_unsolved(fit, Status.NONFINITE)
            if "raising" not in layout.lacks:
                with pytest.raises(ValueError, match="inf"):
                    layout.fit(rows[:, :-1], rows[:, -1])

    @on_every_path("raising")
    def test_a_missing_value_is_an_error_by_default(self, layout):
        for column in (0, -1):
            rows = np.column_stack(ordinary((14, 2)))
            rows[13, column] = np.nan
            with pytest.raises(ValueError, match=r"(?i)nan|missing"):
                layout.fit(rows[:, :-1], rows[:, -1])

    @on_every_path("missing")
    def test_no_usable_row(self, layout):
        X, y = ordinary((14, 2))
        X[:7, 0] = y[7:] = np.nan
        fit = layout.fit(X, y, missing="drop")
        assert_unsolved(fit, Status.TOO_FEW_ROWS)
        assert fit.n_obs == 0

    @on_every_path("min_rows")
    def test_min_rows_counts_the_rows_in_use(self, layout):
        X, y = ordinary((14, 2))
        weights, used = np.r_[0, 0, WEIGHTS[2:]], 12 * layout.repeats(y)
        layout.assert_right(layout.fit(X, y, weights=weights, min_rows=used), X, y, weights=weights)
        fit = layout.fit(X, y, weights=weights, min_rows=used + 1)
        assert_unsolved(fit, Status.TOO_FEW_ROWS)
        assert fit.n_obs == used


class TestPerfectFits:
    @on_every_path()
    def test_sigma_is_no_more_than_rounding(self, layout):
        X = ordinary((14, 3))[0]
        assert layout.check(X, 5 + X @ [0.3, 2, -1.7], weights=WEIGHTS).r2 <= 1

    @on_every_path("zeros")
    def test_a_column_without_effect_is_not_significant(self, layout):
        X = ordinary((14, 3))[0]
        fit = layout.check(X, 5 + X @ [0.3, 0, -1.7])
        assert np.isnan(fit.tvalue[2])

    @on_every_path("zeros")
    def test_a_constant_y(self, layout):
        fit = layout.check(ordinary((14, 2))[0], np.full(14, 0.1), weights=WEIGHTS)
        assert np.isnan(fit.tvalue[1:]).all()

    @on_every_path()
    def test_as_many_rows_as_parameters(self, layout):
        layout.check(*ordinary((3, 2)))


@on_every_path()
class TestFarFromZero:
    def test_floats(self, layout):
        X, y = ordinary((14, 2))
        assert_predicts(layout, X + np.array([1.7e9, 0]), y)
        assert_predicts(layout, X, y + 1.7e9, weights=WEIGHTS)

    def test_integers_above_2_to_53(self, layout):
        rng = np.random.default_rng(0)
        ticks = np.cumsum(rng.integers(1, 2001, 14))
        seconds = ticks / 1000 + 0.1 * rng.normal(size=14)
        assert_predicts(layout, NANOSECONDS + ticks[:, None], seconds)
        assert_predicts(layout, seconds[:, None], NANOSECONDS + ticks)
