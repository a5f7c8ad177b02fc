"""Tests, intervals and covariances: against statsmodels on ordinary data, else exact arithmetic."""

import numpy as np
import pytest
import statsmodels.api as sm
from checks import conditioned, ordinary, quietly
from exact import exact_fit
from layouts import in_layouts
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import RidgeCV

import fastlinreg as flr

COV_TYPES = ["classical", "hc0", "hc1", "hc2", "hc3"]
ROUTES = ("alone", "stack", "few_targets", "many_targets", "targets_with_gaps", "group", "window")


def uneven(rows, width, seed=0):
    """Noise that grows with the first feature, so that robust errors differ from classical."""
    X, y = ordinary((rows, width), seed=seed)
    rng = np.random.default_rng(seed + 1)
    return X, y + X[:, 0] * rng.normal(size=rows), rng.uniform(0.2, 3, rows)


def assert_like_statsmodels(fit, X, y, weights, intercept, cov_type):
    def design(X):
        return sm.add_constant(X) if intercept else X

    model = sm.WLS(y, design(X), weights=1.0 if weights is None else weights)
    theirs = model.fit(cov_type="nonrobust" if cov_type == "classical" else cov_type, use_t=True)
    for ours, expected in [
        (fit.stderr, theirs.bse),
        (fit.tvalue, theirs.tvalues),
        (fit.pvalue, theirs.pvalues),
        (fit.conf_int(0.9), theirs.conf_int(0.1)),
        (fit.cov, theirs.cov_params()),
        (fit.adj_r2, theirs.rsquared_adj),
        (fit.sigma, np.sqrt(theirs.scale)),
        (fit.cost, theirs.ssr / (2 * len(y))),
        (fit.df_resid, theirs.df_resid),
    ]:
        assert_allclose(ours, expected, rtol=1e-7)
    new, precision = X[:5] * 1.5, np.array([1, 0.5, 2, 7, 3])
    predicted = theirs.get_prediction(design(new), weights=precision)
    for ours, observed in [
        (fit.predict_interval(new, 0.8, "mean"), False),
        (fit.predict_interval(new, 0.8, weights=precision), True),
    ]:
        assert_allclose(np.transpose(ours), predicted.conf_int(obs=observed, alpha=0.2), rtol=1e-7)


@in_layouts(*ROUTES, "span", "expanding")
@pytest.mark.parametrize("cov_type", COV_TYPES)
def test_inference_agrees_with_statsmodels(layout, cov_type, kernel):
    X, y, weights = uneven(max(37, layout.least_rows), 3)
    for w in (None, weights):
        for intercept in (True, False):
            fit = layout.fit(X, y, weights=w, intercept=intercept, cov_type=cov_type, full_cov=True)
            assert_like_statsmodels(fit, X, y, w, intercept, cov_type)


@pytest.mark.parametrize("shape", [(30_000, 2), (300, 33), (400, 70)])
@pytest.mark.parametrize("cov_type", ["classical", "hc1", "hc3"])
def test_long_and_wide_problems_agree_with_statsmodels(shape, cov_type):
    X, y, weights = uneven(*shape)
    fit = flr.fit(X, y, weights=weights, cov_type=cov_type)
    assert_like_statsmodels(fit, X, y, weights, True, cov_type)


@in_layouts(*ROUTES)
def test_robust_errors_do_not_need_the_whole_covariance(layout):
    X, y, weights = uneven(37, 3)
    expected = sm.WLS(y, sm.add_constant(X), weights=weights).fit().HC3_se
    assert_allclose(layout.fit(X, y, weights=weights, cov_type="hc3").stderr, expected, rtol=1e-7)


def test_a_batch_gives_the_figures_of_its_problems():
    X, Y = ordinary((2, 3, 20, 2), (4,))
    Y[0, 1, :5, 2] = np.nan
    fit = flr.fit(X, Y, missing="drop", full_cov=True)
    lower, upper = fit.predict_interval(X)
    for i, j, t in np.ndindex(fit.shape):
        alone = flr.fit(X[i, j], Y[i, j, :, t], missing="drop")
        for name in ("tvalue", "pvalue", "cov", "adj_r2", "cond", "df_resid"):
            assert_allclose(getattr(fit, name)[i, j, t], getattr(alone, name), rtol=1e-8)
        assert_allclose(fit.conf_int()[i, j, t], alone.conf_int(), rtol=1e-8)
        ends = lower[i, j, :, t], upper[i, j, :, t]
        assert_allclose(ends, alone.predict_interval(X[i, j]), rtol=1e-8)


@in_layouts("alone", "stack", "few_targets", "group", "window")
@pytest.mark.parametrize("intercept", [True, False])
def test_covariance_of_polynomials_is_exact(layout, intercept):
    X, y = ordinary((30, 2))
    X = X + np.array([2000, 0])
    fit = layout.fit(X, y, degree=3, intercept=intercept, full_cov=True)
    exact = exact_fit(X, y, degree=3, intercept=intercept)
    scale = np.outer(exact.stderr, exact.stderr)
    assert_allclose(fit.cov / scale, exact.cov / scale, rtol=0, atol=1e-6)


def test_intervals_far_from_zero_are_those_near_it():
    steps = np.arange(40.0)
    y = np.sin(steps / 7) + np.random.default_rng(0).normal(size=40) / 10
    near, far = (flr.fit(x, y, degree=7) for x in (steps - 20, 1.7e9 + 3600 * steps))
    assert_allclose(
        far.predict_interval(1.7e9 + 3600 * (steps + 0.5), kind="mean"),
        near.predict_interval(steps - 19.5, kind="mean"),
        rtol=1e-8,
    )


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_figures_stay_in_range_in_any_unit_of_y(unit):
    X, y = ordinary((20, 2))
    plain, scaled = flr.fit(X, y), flr.fit(X, y * unit)
    assert_allclose(scaled.sigma / unit, plain.sigma)
    assert_allclose(scaled.conf_int() / unit, plain.conf_int())
    assert_allclose(np.divide(quietly(scaled.predict_interval, X), unit), plain.predict_interval(X))
    assert_allclose([*scaled.pvalue, scaled.adj_r2], [*plain.pvalue, plain.adj_r2])
    assert quietly(lambda: scaled.rss) == (np.inf if unit > 1 else 0)


@in_layouts("alone", "stack", "few_targets", "group", "window")
@pytest.mark.parametrize("cov_type", ["classical", "hc1", "hc3"])
def test_columns_outside_a_dependence_keep_their_errors(layout, cov_type):
    X, y, _ = uneven(25, 3)
    redundant = np.c_[X, 2 * X[:, 0]]
    fit = layout.fit(redundant, y, cov_type=cov_type, full_cov=True)
    reduced = flr.fit(X, y, cov_type=cov_type)
    known, aliased = [0, 2, 3], [1, 4]
    assert_allclose(fit.pvalue[known], reduced.pvalue[known], rtol=1e-6)
    assert_allclose(fit.cov[np.ix_(known, known)], reduced.cov[np.ix_(known, known)], rtol=1e-6)
    for values in (fit.tvalue, fit.pvalue, fit.conf_int(), fit.cov, fit.cov.T):
        assert np.isnan(values[aliased]).all()
    assert np.isnan(fit.predict_interval(redundant + 1)).all()
    assert fit.cond == np.inf


@in_layouts("alone", "stack", "group", "window")
@pytest.mark.parametrize(("rows", "ridge"), [(3, 0), (20, 1.0)])
def test_inference_is_nan_with_a_penalty_or_without_freedom(layout, rows, ridge):
    X, y = ordinary((rows, 2))
    fit = layout.fit(X, y, ridge=ridge, full_cov=True)
    undefined = quietly(lambda: [fit.pvalue, fit.conf_int(), fit.cov, fit.predict_interval(X)])
    assert all(np.isnan(values).all() for values in undefined)
    assert np.isnan([fit.sigma, fit.adj_r2]).all() == (rows == 3)


def test_a_perfect_fit_has_intervals_of_no_width():
    x = np.arange(6.0)
    lower, upper = quietly(flr.fit(x, 1 + 2 * x).predict_interval, [10])
    assert_allclose([lower, upper], 21, rtol=1e-14)


def test_small_p_values_keep_their_digits():
    X, y = ordinary((100, 1), noise=0.01)
    fit = flr.fit(X, y)
    assert 0 < fit.pvalue[1] < 1e-100
    assert_allclose(fit.pvalue, 2 * stats.t.sf(np.abs(fit.params / fit.stderr), 98))


@pytest.mark.parametrize("width", [1, 2, 3, 8])
def test_cond_bounds_the_condition_number(width):
    X, y = ordinary((40, width))
    X[:, -1] += 30 * X[:, 0]
    true = np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0))
    cond = flr.fit(X, y).cond
    assert true * (1 - 1e-9) <= cond <= true * (1 + 1e-6) * (1 if width <= 2 else width)
    orthogonal = np.linalg.qr(X - X.mean(axis=0))[0]
    assert flr.fit(orthogonal, y).cond == pytest.approx(1, abs=1e-6)


def test_a_descent_has_inference_only_once_it_has_converged():
    X, y = ordinary((30, 2))
    sweep = quietly(flr.gradient_descent, X, y, learning_rate=[1e-6, 0.3], full_cov=True)
    direct, ends = flr.fit(X, y), np.array(sweep.predict_interval(X))
    assert_allclose(sweep.conf_int()[1], direct.conf_int(), rtol=1e-6)
    assert_allclose(ends[:, 1], direct.predict_interval(X), rtol=1e-6)
    assert all(np.isnan(values).all() for values in (sweep.pvalue[0], sweep.cov[0], ends[:, 0]))


def test_what_was_not_kept_names_its_option():
    X, y = ordinary((3, 10, 2))
    fit = flr.fit(X, y)
    with pytest.raises(ValueError, match="full_cov=True"):
        _ = fit.cov
    with pytest.raises(ValueError, match="full_cov=True"):
        fit.predict_interval(X)


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "0.9", None])
def test_a_level_must_be_a_probability(level):
    with pytest.raises((TypeError, ValueError), match="level"):
        flr.fit(*ordinary((10, 2))).conf_int(level)


@in_layouts(*ROUTES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_chosen_penalty_is_that_of_ridgecv(layout, intercept, weighted):
    alphas, chosen = np.geomspace(0.01, 1000, 16), set()
    for seed, (rows, width) in enumerate([(15, 4), (30, 3), (12, 8), (8, 11)]):
        X, y = ordinary((rows, width), seed=seed, noise=2)
        weights = np.random.default_rng(seed).uniform(0.2, 3, rows) if weighted else None
        theirs = RidgeCV(alphas, fit_intercept=intercept).fit(X, y, weights)
        fit = layout.fit(X, y, weights=weights, intercept=intercept, ridge=list(alphas))
        assert fit.ridge == theirs.alpha_
        assert_allclose(fit.coef, theirs.coef_, rtol=1e-7)
        assert_allclose(fit.loo_error, -theirs.best_score_, rtol=1e-7)
        chosen.add(fit.ridge)
    assert len(chosen) > 1


@pytest.mark.parametrize("shape", [(150, 70), (20, 70), (3, 150, 70), (3, 20, 70)])
@pytest.mark.parametrize("alphas", [[3.0], [0.01, 1, 30, 1e4]])
def test_wide_problems_choose_as_ridgecv_does(shape, alphas):
    X, Y = ordinary(shape, (2,), noise=3)
    weights = np.random.default_rng(0).uniform(20, 300, shape[-2])
    fit = flr.fit(X, Y, weights=weights, ridge=alphas)
    for at in np.ndindex(shape[:-2]):
        theirs = RidgeCV(alphas, alpha_per_target=True).fit(X[at], Y[at], weights)
        assert_array_equal(fit.ridge[at], theirs.alpha_)
        assert_allclose(fit.loo_error[at], -theirs.best_score_, rtol=1e-6)


def test_leave_one_out_error_is_nan_where_undefined():
    X, y = ordinary((6, 2))
    assert flr.fit(X, y, ridge=1).loo_error is None
    windows = flr.fit_rolling(X, y, 3, ridge=[1, 2], lag=1, min_rows=1)
    assert np.isnan(windows.loo_error).tolist() == [True, True, False, False, False, False]


def test_a_given_penalty_has_an_entry_for_each_problem():
    assert_array_equal(flr.fit(*ordinary((3, 9, 2)), ridge=2).ridge, [2.0] * 3, strict=True)


def exact_hc3_and_loo(X, y, ridge=0):
    """By their definitions: refit without each row. HC3 sums the squared shifts of the fit."""
    whole = exact_fit(X, y, ridge=ridge)
    shifts, errors = [], []
    for row in range(len(y)):
        rest = exact_fit(np.delete(X, row, axis=0), np.delete(y, row), ridge=ridge)
        shifts.append([float(a - b) for a, b in zip(whole.rational, rest.rational, strict=True)])
        errors.append(y[row] - rest.predict(X[row : row + 1])[0])
    return np.linalg.norm(shifts, axis=0), np.mean(np.square(errors))


def hard_designs():
    X, y = ordinary((14, 3))
    levered = X.copy()
    levered[3, 0] = 1e6
    return {
        "ill-conditioned": conditioned(14, 3, 1e8),
        "offset": (X + 4e9, y),
        "units": (X * [1e12, 1, 1e-12], y),
        "levered": (levered, y),
        "nearly perfect": ordinary((14, 3), noise=1e-8),
    }


@in_layouts(*ROUTES)
@pytest.mark.parametrize("case", hard_designs())
def test_hc3_and_leave_one_out_are_exact_on_hard_designs(layout, case, kernel):
    X, y = hard_designs()[case]
    assert_allclose(layout.fit(X, y, cov_type="hc3").stderr, exact_hc3_and_loo(X, y)[0], rtol=1e-6)
    expected = exact_hc3_and_loo(X, y, ridge=1e-9)[1]
    assert_allclose(layout.fit(X, y, ridge=[1e-9]).loo_error, expected, rtol=1e-6)


@in_layouts("alone", "stack", "group", "window")
@pytest.mark.parametrize("cov_type", ["hc2", "hc3"])
def test_a_row_that_the_fit_must_pass_through_leaves_its_error_undefined(layout, cov_type):
    X, y = ordinary((15, 2))
    X[:, 1] = np.arange(15) == 4
    fit = layout.fit(X, y, cov_type=cov_type, full_cov=True)
    without = flr.fit(np.delete(X, 4, axis=0)[:, :1], np.delete(y, 4), cov_type=cov_type)
    assert_allclose(fit.stderr, [*without.stderr, np.nan], rtol=1e-6)
    assert np.isnan(fit.cov[2]).all()
    assert np.isnan(fit.predict_interval(X[4:5], kind="mean")).all()


@pytest.mark.parametrize("quiet", [1, 1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("solver", ["normal", "lapack"])
def test_a_robust_error_far_under_the_others_keeps_its_digits(kernel, solver, quiet):
    rng, is_loud = np.random.default_rng(0), np.arange(400) % 4 > 0
    y = rng.normal(size=400) * np.where(is_loud, 1, quiet)
    fit = flr.fit(is_loud, y, cov_type="hc0", solver=solver)
    first, second = (y[among].var() / among.sum() for among in (~is_loud, is_loud))
    assert_allclose(fit.stderr**2, [first, first + second], rtol=1e-6)


@pytest.mark.parametrize("width", [5, 40, 100, 200])
@pytest.mark.parametrize("kind", ["hc1", "hc3", "cluster"])
def test_a_lone_robust_covariance_at_each_width(kernel, width, kind):
    X, y = ordinary((1500, width))
    keys, A = np.random.default_rng(0).integers(250, size=1500), np.c_[np.ones(1500), X]
    fit = flr.fit(X, y, cov_type=kind, clusters=keys if kind == "cluster" else None)
    influence, residuals = np.linalg.pinv(A).T, y - A @ np.linalg.lstsq(A, y, rcond=None)[0]
    scores, factor = influence * residuals[:, None], 1500 / (1499 - width)
    if kind == "hc3":
        scores, factor = scores / (1 - (A * influence).sum(axis=1))[:, None], 1
    if kind == "cluster":
        scores = np.array([scores[keys == key].sum(axis=0) for key in np.unique(keys)])
        factor = 1499 / (1499 - width) * len(scores) / (len(scores) - 1)
    expected = factor * scores.T @ scores
    assert_allclose(fit.stderr**2, expected.diagonal(), rtol=1e-9)
    assert_allclose(fit.cov, expected, rtol=0, atol=1e-10 * expected.max())
