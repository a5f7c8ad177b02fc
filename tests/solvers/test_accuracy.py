"""The accuracy promise: conditioning, noise, offsets, units and sizes, in every layout."""

import numpy as np
import pytest
from checks import assert_exact, conditioned, ordinary
from exact import exact_fit, standardised_error
from layouts import LAYOUTS, in_layouts, on_every_path

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")


@on_every_path()
def test_condition_numbers_up_to_1e10(layout):
    for power in range(11):
        layout.check(*conditioned(23, 2 + power % 4, 10**power, seed=power))


@on_every_path()
def test_condition_numbers_where_float64_gives_out(layout):
    for seed, cond in enumerate(np.geomspace(10, 1000, 18)):
        noise = [0.01, 1, 100][seed // 6]
        layout.check(*conditioned(29, [2, 3, 5, 8][seed % 4], cond, seed=seed, noise=noise))


@pytest.mark.parametrize(("rows", "width"), [(5, 2), (16, 3), (64, 8), (300, 2), (50, 17)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_stack_that_crosses_from_easy_to_hard(rows, width, intercept):
    conds = np.geomspace(3, 3000, 30 if width > 8 else 150)
    problems = [
        conditioned(rows, width, cond, seed=seed, noise=10.0 ** (1 - seed % 5))
        for seed, cond in enumerate(conds)
    ]
    fit = flr.fit(*map(np.stack, zip(*problems, strict=True)), intercept=intercept)
    for at, (X, y) in enumerate(problems):
        assert_exact(fit[at], exact_fit(X, y, intercept=intercept))


@pytest.mark.parametrize("cond", [3e10, 1e11])
@in_layouts("alone", "stack", "many_targets", "group", "window")
def test_beyond_1e10_no_worse_than_qr(layout, cond):
    X, y = conditioned(40, 4, cond)
    exact = exact_fit(X, y)
    q, r = np.linalg.qr(np.column_stack([np.ones(40), X]))
    by_qr = standardised_error(np.linalg.solve(r, q.T @ y), exact)
    assert standardised_error(layout.fit(X, y).params, exact) <= by_qr


@on_every_path()
def test_near_perfect_fits_keep_sigma_and_stderr(layout):
    for power in range(1, 13):
        layout.check(*ordinary((21, 3), seed=power, noise=10.0**-power))


@on_every_path("rows")
def test_residuals_a_few_hundred_times_the_rounding_of_y(layout):
    layout.check(*ordinary((21, 3), noise=5e-14))


@on_every_path()
def test_near_perfect_fits_of_ill_conditioned_designs(layout):
    for cond, noise in [(30, 1e-3), (300, 1e-2), (1e4, 1e-6), (1e6, 1e-5), (1e8, 1e-3)]:
        layout.check(*conditioned(21, 3, cond, seed=2, noise=noise))
        layout.check(*conditioned(21, 3, cond, seed=3, noise=noise * 1e-4))


@on_every_path()
def test_offsets(layout):
    X, y = ordinary((19, 3))
    for offset in (1e2, 1e4, 1e6, 1e9, 1e13):
        layout.check(X + np.array([offset, 0, -offset / 7]), y)
        layout.check(X, y + offset)


@on_every_path("no intercept")
def test_offsets_without_an_intercept(layout):
    X, y = ordinary((19, 3))
    for offset in (10, 300, 1e4, 1e8):
        layout.check(X + offset, y + offset, intercept=False)


@on_every_path("extreme units")
def test_units(layout):
    X, y = ordinary((19, 3))
    for units, y_unit in [
        ([1e-9, 1, 1e9], 1),
        ([1, 1, 1], 1e-170),
        ([1, 1, 1], 1e170),
        ([1e-160, 1e-155, 1], 1),  # squares are subnormal: not zero, yet short of digits
        ([1e153, 1e80, 1e-80], 1e10),
        ([1e-300, 1e-290, 1e-305], 1e-300),
        ([1e307, 1e300, 1e290], 1e306),
    ]:
        layout.check(X * units, y * y_unit)


@on_every_path()
def test_weights_of_any_size(layout):
    X, y = ordinary((19, 3))
    even = np.random.default_rng(1).uniform(0.5, 2, 19)
    for weights in (even, even * 1e-290, even * 1e290, np.geomspace(1e-12, 1e12, 19)):
        layout.check(X, y, weights=weights)


@on_every_path()
def test_an_outlier_in_any_place(layout):
    for row in (0, 9, 18):
        X, y = ordinary((19, 2))
        X[row] = [1e7, -3e6]
        layout.check(X, y)
        layout.check(X, y, weights=np.where(np.arange(19) == row, 1e-15, 1))


@on_every_path("ridge", "scale", "zeros")
def test_ridge_in_the_units_of_each_scale(layout):
    X, y = ordinary((15, 3))
    X = np.column_stack([X * [1, 1e3, 1e-2], np.full(15, 4.0)])
    weights = np.linspace(0, 2, 15)
    for scale in (None, "standard", "range", "max"):
        layout.check(X, y, ridge=2.5, scale=scale, weights=weights)
        layout.check(X, y, ridge=2.5, scale=scale, intercept=False)


@on_every_path("ridge", "zeros")
def test_ridge_from_negligible_to_overwhelming(layout):
    X, y = ordinary((15, 2))
    for ridge in (1e-14, 1e-7, 1e-2, 1e9, 1e200):
        layout.check(np.column_stack([X, 2 * X[:, 0]]), y, ridge=ridge)


@pytest.mark.parametrize("width", [*range(1, 19), 23, 24, 31, 32, 33, 47, 63, 64, 65, 70])
def test_every_width(width):
    X, y = ordinary((2 * width + 5, width), seed=width)
    for name in ("alone", "stack", "few_targets", "many_targets", "targets_with_gaps", "group"):
        LAYOUTS[name].check(X, y)


@pytest.mark.parametrize("width", [1, 2, 4, 7, 8, 9, 16, 17, 33, 64, 65])
def test_every_width_in_a_window(width):
    LAYOUTS["window"].check(*ordinary((2 * width + 5, width), seed=width))


@pytest.mark.parametrize("width", [9, 33, 65])
@in_layouts("alone", "stack", "many_targets", "group")
def test_wide_and_ill_conditioned(layout, width):
    for cond in (200, 1e9):
        layout.check(*conditioned(width + 20, width, cond))


@pytest.mark.parametrize("width", [7, 17, 33])
@in_layouts("tall", "stack_of_blocks", "long_group")
def test_wide_and_long(layout, width):
    layout.check(*conditioned(width + 20, width, 20))


@pytest.mark.parametrize(
    "rows", [*range(1, 10), 15, 16, 17, 63, 64, 65, 127, 129, 255, 257, 2047, 2048, 2049, 4099]
)
def test_row_counts_that_fill_no_vector_or_block(rows):
    X, y = ordinary((rows, 2), seed=rows)
    for layout in LAYOUTS.values():
        if layout.least_rows == 1:
            layout.check(X, y)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 67])
def test_counts_of_problems_and_targets_that_fill_no_vector(count):
    X, y = ordinary((67, 9, 2), (67,))
    stack, targets = flr.fit(X[:count], y[:count, :, 0]), flr.fit(X[0], y[0, :, :count])
    for at in range(count):
        assert_exact(stack[at], exact_fit(X[at], y[at, :, 0]))
        assert_exact(targets[at], exact_fit(X[0], y[0, :, at]))


@pytest.mark.parametrize("cond", [10, 40, 150, 1e9])
def test_millions_of_rows_cost_no_digits(cond):
    # Repeated rows repeat their rounding errors, which then add up rather than cancel.
    X, y = conditioned(7, 2, cond, seed=1)
    fit = flr.fit(np.tile(X, (400_000, 1)), np.tile(y, 400_000))
    assert_exact(fit, exact_fit(X, y, repeats=400_000))


@in_layouts("alone", "many_targets", "group", "window", "expanding")
def test_a_long_series_that_drifts_and_jumps(layout):
    X, y = ordinary((20_000, 2))
    X[:, 0] += 1.7e9 + np.arange(20_000) * 60
    X[12_345:, 1] += 1e5
    layout.check(X, y)


@in_layouts("alone", "stack", "many_targets", "group", "window")
def test_cond_follows_the_design(layout):
    for cond in (1, 1e3, 1e8):
        X, y = conditioned(30, 4, cond)
        true = np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0))
        assert true / 5 <= layout.fit(X * [1, 1e6, 1e-6, 1], y).cond <= true * 5
