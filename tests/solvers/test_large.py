"""Dense problems of more than 64 terms, with more rows than terms or with fewer."""

import numpy as np
import pytest
import statsmodels.api as sm
from checks import assert_exact, assert_fits_rows, assert_same_bits, assert_unsolved, quietly
from designs import assert_coef, fit_and_peak, in_row_space, mirrored, whole
from exact import exact_fit, standardised_error
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._plan import forced


@pytest.fixture(autouse=True, params=["as chosen", "one by one"])
def route(request):
    """Lanes and batches take most of the sizes that exact arithmetic can check quickly."""
    with forced(*["lapack"] * (request.param == "one by one")):
        yield request.param


def check(X, y, **options):
    fit = quietly(flr.fit, X, y, **options)
    assert_exact(fit, exact_fit(X, y, **options))
    assert fit.ridge == options.get("ridge", 0)
    return fit


def nearly_dependent(power):
    def change(X):
        X[:, 1] = X[:, 0] + X[:, 1] * 2.0**-power

    return change


def offset(X):
    X[:, :3] += [2.0**32, 2.0**40, -(2.0**20)]


def outlier(X):
    X[0, 0] = 2.0**30


def dependent(X):
    X[:, 5] = 3 * X[:, 2] - X[:, 60] + 4


def constant(X):
    X[:, 7], X[:, 8] = 0.125, 0


def dummies(X):
    X[:, :4] = np.eye(4)[np.arange(len(X)) % 4]


def units(X):
    X[:, :6] *= 2.0 ** np.array([56, 56, 30, -20, -30, 12])


def dependent_units(X):
    X[:, 1], X[:, 4] = 3 * X[:, 0], X[:, 2] + X[:, 3]
    units(X)


def repeated_rows(X):
    X[1], X[2] = X[0], 2 * X[3] - X[4]


def low_rank(X):
    X[:, 1:] = X[:, 1:4] @ (np.arange(3 * X.shape[1] - 3).reshape(3, -1) ** 2 % 7 - 3)


CHANGES = {
    "plain": lambda X: None,
    "condition 1e3": nearly_dependent(10),
    "condition 1e10": nearly_dependent(32),
    **{f.__name__: f for f in (offset, outlier, dependent, constant, dummies, units)},
    **{f.__name__: f for f in (dependent_units, repeated_rows, low_rank)},
}
every_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
SHAPES = {"tall": (131, 67), "wide": (10, 100)}
both_shapes = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@every_change
@both_shapes
def test_hard_designs(kernel, shape, change):
    X, y = whole(*shape)
    change(X)
    check(X, y)


@every_change
@pytest.mark.parametrize(
    "options", [{"intercept": False}, {"ridge": 0.5}, {"ridge": 3.0, "scale": "range"}], ids=str
)
def test_hard_wide_designs_with_weights(change, options):
    X, y = whole(9, 65)
    change(X)
    check(X, y, weights=np.arange(1.0, 10) / 1024, **options)


@pytest.mark.parametrize("change", [CHANGES["plain"], repeated_rows, dependent])
@pytest.mark.parametrize("rows", [40, 65, 66])
def test_nearly_as_many_rows_as_terms(rows, change):
    X, y = whole(rows, 65)
    change(X)
    check(X, y)


@both_shapes
@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"ridge": 2.0},
        {"ridge": 2.0, "intercept": False, "scale": "max"},
    ],
    ids=str,
)
def test_options(shape, options):
    X, y = whole(*shape)
    constant(X)
    check(X, y, weights=np.arange(len(y)) % 5 * 4.0**9, **options)


@both_shapes
def test_standard_scale_is_ridge_on_standardised_columns(shape):
    X, y = whole(*shape)
    X *= 10.0 ** (np.arange(shape[1]) % 7 - 3)
    fit = flr.fit(X, y, ridge=5.0, scale="standard")
    assert_allclose(fit.coef * X.std(axis=0), flr.fit(X / X.std(axis=0), y, ridge=5.0).coef, 1e-9)


@pytest.mark.parametrize("change", [CHANGES["plain"], CHANGES["condition 1e10"], dependent])
def test_extreme_units_only_rescale(change):
    X, y = whole(*SHAPES["tall"])
    change(X)
    factors = np.ones(X.shape[1])
    factors[[0, 10]] = 2.0**660, 2.0**-660
    fit, plain = quietly(flr.fit, X * factors, y * 2.0**300), quietly(flr.fit, X, y)
    assert_allclose(fit.coef * factors / 2.0**300, plain.coef, rtol=1e-8)
    assert_allclose(fit.stderr[1:] * factors / 2.0**300, plain.stderr[1:], rtol=1e-8)


def test_a_wide_design_in_units_from_1e_minus_200_to_1e200():
    X, y = whole(4, 66)
    X[:, 1] = X[:, 0]
    check(X * 2.0 ** np.repeat([660, 0, -660], [2, 32, 32]), y)


@pytest.mark.parametrize("route", ["one by one"], indirect=True)  # where 1e-196 becomes 0
@pytest.mark.parametrize("shape", [SHAPES["tall"], (6, 65)], ids=SHAPES)
def test_a_penalty_ignores_huge_columns_and_dwarfs_tiny_ones(shape):
    X, y = whole(*shape)
    moderate, extreme = np.ones((2, shape[1]))
    moderate[:2], extreme[:2] = (2.0**30, 2.0**-30), (2.0**660, 2.0**-660)
    expected, coef = check(X * moderate, y, ridge=1.0).coef, flr.fit(X * extreme, y, ridge=1.0).coef
    assert_allclose(coef, expected * np.r_[2.0**-630, 2.0**-630, extreme[2:]], rtol=1e-9)


@both_shapes
def test_a_huge_penalty(shape):
    X, y = whole(*shape)
    assert_allclose(flr.fit(X, y, ridge=1e300).coef, X.T @ (y - y.mean()) / 1e300, rtol=1e-9)


@both_shapes
@pytest.mark.parametrize("options", [{}, {"ridge": 1.0, "scale": "standard"}], ids=str)
def test_a_column_that_is_constant_up_to_rounding_gets_zero(shape, options):
    X, y = whole(*shape)
    X[:, 0] = 0.1 + np.spacing(0.1) * (np.arange(len(y)) % 2)
    fit, without = (quietly(flr.fit, x, y, **options) for x in (X, X[:, 1:]))
    assert fit.coef[0] == 0
    assert_allclose(np.delete(fit.params, 1), without.params, rtol=1e-8)
    assert np.isnan(fit.stderr[:2]).all()  # the column's effect could pass for the intercept
    assert_allclose(fit.stderr[2:], without.stderr[1:], rtol=1e-8)


def test_one_weight_of_1e16(kernel):
    X, y = whole(*SHAPES["tall"])
    check(X, y, weights=np.r_[np.ones(len(y) - 1), 2.0**53])


@pytest.mark.parametrize("power", [12, 25, 44, None])
def test_sigma_of_near_perfect_fits(kernel, power):
    noise = 0 if power is None else 2.0**-power
    X, y, params, rss = mirrored(whole(150, 70)[0] / 8, noise=noise)
    fit = flr.fit(X, y)
    assert_coef(fit, params)
    assert_allclose(fit.rss, rss, rtol=1e-6)


@both_shapes
def test_a_constant_target(shape):
    fit = quietly(flr.fit, whole(*shape)[0], np.full(shape[0], 0.1))
    assert (fit.intercept, fit.rss, np.isnan(fit.r2)) == (0.1, 0, True)
    assert not fit.coef.any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@both_shapes
def test_dependence_up_to_rounding(shape, dtype):
    X, y = whole(*shape)
    X[:, 1], X[2] = 2 * X[:, 0], X[3]
    X[2, 1] = X[3, 1]
    X[4] = X[5] + X[6] - X[7]
    exact = exact_fit(X, y)
    fit = quietly(flr.fit, (X / 2.54).astype(dtype), y)
    assert fit.rank == exact.rank
    assert_array_equal(fit.aliased, exact.aliased)
    assert_coef(fit, exact.params * 2.54, 1e-8 if dtype is np.float64 else 1e-5)


@pytest.mark.parametrize("width", [203, 530])
@pytest.mark.parametrize("power", [0, 10, 30])
def test_hundreds_of_columns_on_any_threads(kernel, width, power):
    X = whole(2100 if width < 256 else 700, width)[0]
    X[:, 1] += 2.0**power * X[:, 0]
    X, y, params, rss = mirrored(X)
    fit = flr.fit(X, y, threads=1)
    assert_coef(fit, params)
    assert_allclose(fit.rss, rss, rtol=1e-7)
    assert_same_bits(flr.fit(X, y, threads=3), fit)


@pytest.mark.parametrize("repeats", [False, True])
def test_60_by_30_000(repeats):
    X = whole(60, 30_000)[0]
    X[1] = X[0] if repeats else X[1]
    y, params = in_row_space(X)
    fit, peak = fit_and_peak(X, y)
    assert_coef(fit, params)
    assert (fit.rank, fit.rss, fit.aliased.all()) == (60 - repeats, 0, True)
    assert peak < 1.5 * X.nbytes
    assert_same_bits(quietly(flr.fit, X, y, threads=1), fit)


def test_hundreds_of_rows_some_repeated():
    X = whole(300, 900)[0]
    X[:5] = X[5:10]
    y, params = in_row_space(X)
    y[:10] += np.repeat([1, -1], 5)
    fit = quietly(flr.fit, X, y)
    assert_coef(fit, params)
    assert fit.rank == 295
    assert_allclose(fit.rss, 10, rtol=1e-6)


def test_a_tall_input_is_not_copied():
    X, y, params, _ = mirrored(whole(100_000, 100)[0])
    X = np.asfortranarray(X, np.float32)
    fit, peak = fit_and_peak(X, y)
    assert_coef(fit, params)
    assert peak < X.nbytes / 6


@pytest.mark.parametrize("fill", [0, 1e30, np.inf])
def test_a_value_that_a_sample_of_rows_misses(fill):
    X, y, params, _ = mirrored(whole(1000, 66)[0])
    y -= params[1] * X[:, 0]
    X[:, 0] = params[1] = 0
    X[[1, 1001], 0] = fill
    fit = quietly(flr.fit, X, y, missing="drop")
    if fill == np.inf:
        assert_unsolved(fit, flr.Status.NONFINITE)
    else:
        assert_allclose(fit.coef * X.std(axis=0), params[1:] * X.std(axis=0), rtol=0, atol=1e-9)
        assert fit.rank == 66 + bool(fill)


def test_a_column_that_is_constant_in_every_other_row():
    X = whole(1024, 66)[0]
    X[:, :4] = np.arange(1024)[:, None] % [2, 4, 8, 16] == 1
    X, y, params, _ = mirrored(X)
    assert_coef(flr.fit(X, y), params)


@both_shapes
def test_every_array_layout_gives_the_same_fit(shape):
    X, y = whole(*shape)
    expected = quietly(flr.fit, X, y).params
    spaced = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    for same in (np.asfortranarray(X), spaced, X.astype(">f8"), X.astype("i2"), np.ma.array(X)):
        assert_allclose(quietly(flr.fit, same, y).params, expected, rtol=1e-11)


@both_shapes
def test_each_target_has_its_own_rows_and_weights(shape):
    X, y = whole(*shape)
    Y, weights = np.tile(y, (7, 1)).T + np.arange(7), np.ones((len(y), 7))
    X[0, 3], Y[1, [1, 2]], Y[:, 3], Y[2, 4], Y[4:, 6] = np.nan, np.nan, np.nan, np.inf, np.nan
    weights[3, 5], Y[3, 5], weights[4, 5] = 0, np.inf, 3
    fit = quietly(flr.fit, X, Y, weights=weights, missing="drop", min_rows=4)
    for j in range(7):
        assert_fits_rows(fit[j], X, Y[:, j], weights[:, j], min_rows=4)


@both_shapes
def test_a_bad_value_is_named(shape):
    X, y = whole(*shape)
    X[7, 65] = np.nan
    with pytest.raises(ValueError, match="65"):
        flr.fit(X, y)


@both_shapes
@pytest.mark.parametrize("change", [CHANGES["plain"], dependent_units, repeated_rows])
def test_many_targets_share_a_design(shape, change):
    X, y = whole(*shape)
    change(X)
    factors = np.arange(1.0, 601)
    fit = quietly(flr.fit, X, np.outer(y, factors))
    for j in (0, 511, 599):
        assert standardised_error(fit.params[j] / factors[j], exact_fit(X, y)) <= 1e-10


@both_shapes
@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"ridge": 2.0}, {"ridge": [0.1, 50.0, 900.0]}], ids=str
)
@pytest.mark.parametrize("weighted", [False, True])
def test_each_problem_of_a_stack_is_fitted_as_if_alone(shape, options, weighted):
    problems = [whole(*shape, seed=seed) for seed in range(len(CHANGES) + 3)]
    X, y = (np.stack(parts) for parts in zip(*problems, strict=True))
    for design, change in zip(X, CHANGES.values(), strict=False):
        change(design)
    X[-1, 0, 0], y[-2] = np.nan, 0.1
    Y, weights = np.stack([y, y[::-1]], axis=2), 1.0 + weighted * (np.arange(shape[0]) % 3)
    options = options | {"weights": weights if weighted else None, "missing": "drop"}
    fit = quietly(flr.fit, X, Y, **options)
    for i in range(len(X)):
        alone, spread = quietly(flr.fit, X[i], Y[i], **options), np.nanstd(X[i], axis=0)
        size = np.abs(alone.coef * spread).max()
        assert_allclose(fit.coef[i] * spread, alone.coef * spread, rtol=0, atol=1e-10 * size)
        for name in ("intercept", "stderr", "rss", "r2", "cond", "ridge"):
            assert_allclose(getattr(fit[i], name), getattr(alone, name), 1e-7, err_msg=name)
        for name in ("n_obs", "rank", "status", "aliased"):
            assert_array_equal(getattr(fit[i], name), getattr(alone, name), name)


@pytest.mark.parametrize("route", ["as chosen"], indirect=True)
@pytest.mark.parametrize("options", [{}, {"intercept": False}], ids=str)
@pytest.mark.parametrize("shape", [(1, 20), (5, 20), (10, 62)], ids=str)
def test_a_stack_of_small_wide_problems(shape, options):
    X, y = (
        np.stack(part) for part in zip(*(whole(*shape, seed=i) for i in range(12)), strict=True)
    )
    for design, change in zip(X, CHANGES.values(), strict=True):
        if change is not dependent and (shape[0] > 1 or change is not repeated_rows):
            change(design)
    X[0, -1, 0] = np.nan
    many = np.tile(X, (120, 1, 1)), np.tile(y, (120, 1))
    fit = quietly(flr.fit, *many, missing="drop", threads=1, **options)
    assert fit.n_obs[-12] == shape[0] - 1
    for i in range(1, 12):
        assert_exact(fit[i - 12], exact_fit(X[i], y[i], **options))
    assert_same_bits(quietly(flr.fit, *many, missing="drop", threads=3, **options), fit)


def test_targets_with_gaps_of_their_own(route, routes_taken):
    X, y = whole(*SHAPES["tall"])
    Y = np.outer(y, np.arange(1.0, 141))
    Y[np.random.default_rng(0).random(Y.shape) < 0.05] = np.nan
    fit = flr.fit(X, Y, missing="drop")
    assert routes_taken == ["lanes" if route == "as chosen" else "lapack"]  # LAPACK loops over them
    for j in (0, 139):
        assert_fits_rows(fit[j], X, Y[:, j])


def test_groups_on_both_sides_choose_their_ridge_as_if_alone(capsys):
    X, y = whole(300, 65)
    keys, ridges = np.repeat([0, 1, 2, 3], [150, 20, 118, 12]), [0.1, 50.0, 9e3]
    Y = np.c_[y, y[::-1]]
    fit = flr.fit_groups(X, Y, keys, ridge=ridges, progress=True)
    assert "100%" in capsys.readouterr().err
    for key in range(4):
        alone = flr.fit(X[keys == key], Y[keys == key], ridge=ridges)
        for name in ("params", "ridge", "loo_error"):
            assert_allclose(getattr(fit[key], name), getattr(alone, name), 1e-7, err_msg=name)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["lone", "stack"])
@pytest.mark.parametrize("power", [20, 30, 40])
def test_the_score_of_a_single_ridge_beside_a_dominant_weight(batch, power):
    X, y = whole(8, 66)
    weights = np.r_[2.0**power, np.ones(7)]
    errors = [
        y[i] - exact_fit(X, y, weights=weights * (np.arange(8) != i), ridge=3.0).predict(X[[i]])[0]
        for i in range(8)
    ]
    X, y = np.broadcast_to(X, (*batch, 8, 66)), np.broadcast_to(y, (*batch, 8))
    fit = flr.fit(X, y, weights=weights, ridge=[3.0])
    assert_allclose(fit.loo_error, weights @ np.square(errors) / 8, rtol=1e-7)


def test_groups_of_every_size():
    X, y = whole(300, 65)
    keys = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [150, 137, 12, 1]))
    fit = quietly(flr.fit_groups, X, y, keys)
    for key in range(4):
        assert_fits_rows(fit[key], X[keys == key], y[keys == key])


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"intercept": False}], ids=str)
@pytest.mark.parametrize("rows", [12, 120])
def test_polynomials(rows, options):
    check(*whole(rows, 10), degree=2, **options)


def test_polynomials_far_from_zero():
    X, y = whole(120, 10)
    X[:, 0] += 2**20
    fit = check(X, y, degree=2)
    assert_allclose(fit.predict(X), exact_fit(X, y, degree=2).predict(X), rtol=0, atol=1e-8)


def test_higher_terms_that_vanish_far_from_zero():
    X, y, params, _ = mirrored(whole(100, 10)[0] + 2**30, noise=8.0)
    fit = flr.fit(X, y, degree=2)
    assert_allclose(fit.coef[:10], params[1:], rtol=0, atol=1e-10)
    assert np.abs(fit.coef[10:]).max() * 2**30 < 1e-10


def test_polynomials_of_dummies_and_a_constant():
    X, y = whole(120, 10)
    dummies(X)
    X[:, 4], X[:, 5] = 3, X[:, 6] * 2**10
    assert check(X, y, degree=2).coef[4] == 0


@pytest.mark.parametrize("value", [0, 3])
def test_a_constant_feature_leaves_a_polynomial_its_intercept_without_an_error(value):
    X, y = whole(120, 10)
    X[:, 9] = value
    fit, without = quietly(flr.fit, X, y, degree=2), flr.fit(X[:, :9], y, degree=2)
    stderr = np.nan if value == 3 else without.stderr[0]
    assert_allclose([fit.intercept, fit.stderr[0]], [without.intercept, stderr], 1e-8)


@pytest.mark.parametrize("change", [CHANGES["plain"], dependent, low_rank])
def test_covariance(change):
    X, y = whole(*SHAPES["tall"])
    change(X)
    fit, exact = quietly(flr.fit, X, y), exact_fit(X, y)
    scale = np.outer(exact.stderr, exact.stderr)
    assert_allclose(fit.cov / scale, exact.cov / scale, rtol=0, atol=1e-8)


def test_intervals():
    X, y = whole(*SHAPES["tall"])
    lower, upper = flr.fit(X, y).predict_interval(X, kind="mean")
    theirs = sm.OLS(y, np.c_[np.ones(len(y)), X]).fit().get_prediction().conf_int()
    assert_allclose(np.c_[lower, upper], theirs, rtol=1e-7)


@pytest.mark.parametrize("kind", ["hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("power", [0, 30])
def test_robust_errors(kind, power):
    X, y = whole(300, 66)
    weights = 1.0 + np.arange(300) % 4
    theirs = sm.WLS(y, sm.add_constant(X), weights).fit(cov_type=kind.upper())
    X[:, 1] += 2.0**power * X[:, 0]  # changes only the first column's coefficient
    fit = flr.fit(X, y, weights=weights, cov_type=kind)
    same = np.r_[0, 2:67]
    assert_allclose(fit.stderr[same], theirs.bse[same], rtol=1e-7)
    assert_allclose(fit.cov[2:, 2:], theirs.cov_params()[2:, 2:], rtol=1e-6, atol=1e-10)


def test_robust_errors_beside_dependent_columns():
    X, y = whole(30, 100)
    low_rank(X)
    fit = quietly(flr.fit, X, y, cov_type="hc3")
    theirs = sm.OLS(y, sm.add_constant(X[:, :4])).fit(cov_type="HC3")
    assert_allclose(fit.stderr[:2], theirs.bse[:2], rtol=1e-7)
    assert np.isnan(fit.stderr[2:]).all()


def test_a_row_of_leverage_one_voids_only_the_errors_that_it_moves():
    X, y = whole(*SHAPES["tall"])
    X[:, 0] = np.arange(len(y)) == 0
    fit, without = flr.fit(X, y, cov_type="hc3"), flr.fit(X[1:, 1:], y[1:], cov_type="hc3")
    assert_allclose(fit.stderr, np.insert(without.stderr, 1, np.nan), rtol=1e-8)


@pytest.mark.parametrize("shape", [(75, 65), (12, 80)], ids=SHAPES)
@pytest.mark.parametrize("change", [CHANGES["plain"], units])
def test_the_ridge_with_the_least_leave_one_out_error_is_chosen(shape, change):
    X, y = whole(*shape)
    rng = np.random.default_rng(1)
    Y = np.c_[y, X[:, :2] @ [9, 5] + 30 * rng.normal(size=len(y)), rng.normal(size=len(y))]
    change(X)
    ridges, weights = [3e3, 1e-3, 30.0, 3e5], 1.0 + np.arange(len(y)) % 3
    others = np.broadcast_to(X, (len(y), *shape)), np.broadcast_to(Y, (len(y), *Y.shape))
    scores = []
    for ridge in ridges:
        without = flr.fit(*others, weights=weights * (1 - np.eye(len(y))), ridge=ridge)
        scores.append(weights @ (Y - without.predict(X[:, None])[:, 0]) ** 2)
    fit = flr.fit(X, Y, weights=weights, ridge=ridges)
    assert_array_equal(fit.ridge, np.take(ridges, np.argmin(scores, axis=0)))
    assert_allclose(fit.loo_error, np.min(scores, axis=0) / len(y), rtol=1e-7)
    for j, ridge in enumerate(fit.ridge):
        alone = flr.fit(X, Y[:, j], weights=weights, ridge=ridge)
        assert_allclose(fit.params[j], alone.params, rtol=1e-7)


def fit_by_summary(X, Y, weights, **chosen):
    """The Fit of two merged summaries, as data in pieces has them."""
    sums = flr.Accumulator(intercept=chosen.pop("intercept", True), degree=chosen.pop("degree", 1))
    for rows in (slice(7), slice(7, None)):
        sums.update(X[rows], Y[rows], weights=weights[rows])
    return quietly(sums.fit, solver="lapack", **chosen)


@every_change
@both_shapes
def test_summaries_of_hard_designs(shape, change):
    X, y = whole(*shape)
    change(X)
    Y = np.c_[y, np.full(len(y), 0.1)]
    fit = fit_by_summary(X, Y, np.ones(len(y)))
    assert_exact(fit[0], exact_fit(X, y))
    assert (fit.intercept[1], fit.coef[1].any(), np.isnan(fit.r2[1])) == (0.1, False, True)


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"ridge": 1.0}, {"ridge": 1.0, "scale": "max"}], ids=str
)
@pytest.mark.parametrize(("shape", "degree"), [((120, 10), 2), (SHAPES["tall"], 1)])
def test_summaries_with_options(shape, degree, options):
    X, y = whole(*shape)
    weights = 1.0 + np.arange(len(y)) % 2 * degree
    fit = fit_by_summary(X, y[:, None], weights, degree=degree, **options)
    assert_exact(fit[0], exact_fit(X, y, weights=weights, degree=degree, **options))


@both_shapes
def test_progress(shape, capsys):
    quietly(flr.fit, *whole(*shape), progress=True)
    assert "100%" in capsys.readouterr().err


def test_sigma_of_a_close_bounded_fit_on_correlated_columns():
    rng = np.random.default_rng(0)
    start = 1_700_000_000 * 10**9 + rng.integers(0, 365 * 86_400 * 10**9, 200)
    X = np.c_[start, start + rng.integers(10**7, 4 * 10**7, 200)]
    y = (X[:, 1] - X[:, 0]) + rng.normal(size=200)
    assert_allclose(flr.fit(X, y, bounds=(-5, 5)).sigma, exact_fit(X, y).sigma, rtol=1e-6)
