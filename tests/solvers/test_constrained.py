"""The lasso and constraints against rational arithmetic, on every kernel and in every layout."""

from unittest import mock

import numpy as np
import pytest
from checks import conditioned, ordinary, quietly
from designs import fit_and_peak
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS, Layout, in_layouts
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, optimum
from scipy import optimize, sparse

import fastlinreg as flr
from fastlinreg._plan import forced
from fastlinreg._solvers.lapack import working_set

BY_LAPACK = [name for name in LAYOUTS if "lapack" in name]


def _on_route(name, layout):
    def place(*arguments):
        with forced(name):
            return LAYOUTS[layout].place(*arguments)

    return Layout(place)


ROUTES = {
    "working set": _on_route("lapack", "alone"),
    "working sets of targets": _on_route("lapack", "few_targets"),
    "shared design": _on_route("many targets", "many_targets"),
    "shared design with gaps": _on_route("many targets", "targets_with_gaps"),
}
EVERYWHERE = {name: one for name, one in LAYOUTS.items() if name not in BY_LAPACK} | ROUTES
QUICK = ["alone", "stack", "few_targets", "group", "window", "sparse", "accumulator", *ROUTES]


def check(layout, X, y, weights=None, **options):
    fit = layout.fit(X, y, weights=weights, **options)
    exact = optimum(X, y, weights=weights, **options)
    if (repeats := layout.repeats(y)) > 1:
        exact = optimum(
            X,
            y,
            weights=(1 if weights is None else weights) * np.full(len(y), repeats),
            **options | {"ridge": options.get("ridge", 0) * repeats},
        )
    assert_optimal(fit, exact)
    return fit


def _designs():
    X, y = ordinary((12, 4), seed=3)
    seconds = 1.7e9 + 60 * np.arange(12.0)
    return {
        "plain": (X, y),
        "correlated": conditioned(12, 4, 1e7, seed=1),
        "duplicated": (np.c_[X[:, :3], X[:, 0], -X[:, 1]], y),
        "constant": (np.c_[X[:, :2], np.full(12, 3.0), np.zeros(12)], y),
        "timestamps": (np.c_[X[:, :3], seconds], y + seconds / 500),
        "units": (X * [1e-6, 1, 1e10, 1e3], y * 1e4),
        "wide": ordinary((4, 6), seed=5),
    }


DESIGNS = _designs()
MODELS = {
    "lasso": {"lasso": 0.05},
    "elastic net": {"lasso": 0.1, "ridge": 2.0, "scale": "standard"},
    "non-negative": {"bounds": (0, None), "intercept": False},
    "simplex": {"bounds": (0, None), "total": 1},
    "everything": {"lasso": 0.02, "ridge": 0.5, "bounds": (-0.25, 0.75), "total": 0.5},
}


@pytest.mark.parametrize("layout", EVERYWHERE.values(), ids=EVERYWHERE)
@pytest.mark.parametrize("design", DESIGNS)
def test_hard_designs_in_every_layout(kernel, layout, design):
    X, y = DESIGNS[design]
    weights = 1 + np.arange(len(y)) % 3 / 2
    # Each layout takes two of the models, and the designs take turns.
    first = list(DESIGNS).index(design) + list(EVERYWHERE.values()).index(layout)
    for step, own in ((0, None), (2, weights)):
        check(layout, X, y, own, **list(MODELS.values())[(first + step) % len(MODELS)])


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    m, n = draw(st.integers(1, 9)), draw(st.integers(1, 5))
    # Small integers tie and sit on kinks far more often than real data do.
    X = rng.integers(-3, 4, (m, n)) + draw(st.booleans()) * rng.integers(-64, 65, (m, n)) / 64
    y = X @ rng.integers(-2, 3, n) + draw(st.sampled_from([0, 1, 1])) * rng.integers(-3, 4, m)
    for j in range(n):
        other = X[:, rng.integers(n)]
        X[:, j] = draw(
            st.sampled_from(
                [X[:, j]] * 4
                + [other, -2 * other, other + X[:, j] / 2**14, np.full(m, 2.0), X[:, j] + 2.0**21]
            ).map(np.copy)
        )
    X *= 2.0 ** rng.integers(-6, 7, n) if draw(st.booleans()) else 1
    options = {
        "lasso": draw(st.sampled_from([0, 0, 2**-12, 0.125, 1.0, 30.0])),
        "ridge": draw(st.sampled_from([0, 0, 0, 0.5])),
        "bounds": draw(st.sampled_from([(None, None), (0, None), (-1, 0.5), (0.125, 1), (0, 1)])),
        "total": draw(st.sampled_from([None, None, 1])),
        "intercept": draw(st.booleans()),
        "scale": draw(st.sampled_from([None, None, "standard", "range", "max"])),
    }
    if options["bounds"] == (None, None) or (options["total"] and options["bounds"][1] == 0.5):
        options |= {"bounds": (None, None), "total": options["total"] if options["lasso"] else 1}
    weights = rng.integers(1, 5, m) / 2 if draw(st.booleans()) else None
    return X, y, weights, options


@pytest.mark.parametrize("name", QUICK)
@settings(max_examples=max(settings().max_examples // 2, 1))
@given(problem=problems())
def test_any_problem_is_solved_exactly(kernel, name, problem):
    X, y, weights, options = problem
    check(EVERYWHERE[name], X, y, weights, **options)


@in_layouts("alone", "stack", "window", "sparse", "accumulator")
@pytest.mark.parametrize("start", [0, 2000])
@pytest.mark.parametrize("options", [{"lasso": 1e-3, "scale": "standard"}, {"bounds": (0, None)}])
def test_polynomials_are_penalised_in_their_raw_terms(kernel, layout, start, options):
    k = np.arange(12.0)
    x, y = start + k, np.sin(k / 2) + k / 3
    fit = check(layout, x, y, degree=3, **options)
    assert_allclose((fit.residuals(x, y) ** 2).sum(), fit.rss, rtol=1e-6)


def test_powers_that_cannot_be_told_apart_are_never_called_ok(kernel):
    k = np.arange(30.0)
    assert not quietly(flr.fit, 1.7e9 + k, np.sin(k / 3), degree=5, lasso=1e-3).ok


def test_long_integers_are_exact(kernel):
    rng = np.random.default_rng(0)
    X = np.c_[1_700_000_000_000_000_000 + rng.integers(0, 200, 10), rng.integers(0, 9, 10)]
    y = (X[:, 0] - X[0, 0]) / 50 + rng.normal(size=10)
    for name in ("stack", "working set"):
        check(EVERYWHERE[name], X, y, lasso=0.25)


@pytest.mark.parametrize("name", QUICK)
def test_non_negative_fits_do_not_depend_on_units(kernel, name):
    X, y = ordinary((30, 6), seed=2)
    options, layout = {"bounds": (0, None), "intercept": False}, EVERYWHERE[name]
    fit, tiny = layout.fit(X, y, **options), layout.fit(X * 1e-21, y * 1e-8, **options)
    assert 0 < np.count_nonzero(fit.coef) < 6
    assert_allclose(fit.coef, optimize.nnls(X, y)[0], rtol=1e-9)
    assert_allclose(tiny.coef, fit.coef * 1e13, rtol=1e-9)
    assert tiny.ok


@pytest.mark.parametrize("name", ["alone", "stack", "working set"])
def test_a_sparse_signal_is_unique_though_the_rows_are_few(kernel, name):
    X, signal = np.random.default_rng(1).integers(0, 9, (7, 10)) * 1.0, np.eye(10)[2] * 3
    fit = EVERYWHERE[name].fit(X, X @ signal, bounds=(0, None), intercept=False)
    assert fit.ok
    assert_array_equal(fit.coef, signal)


def test_bounds_that_do_not_bind_give_the_plain_fit_by_the_same_rank_rule(kernel):
    X, y = ordinary((40, 2))
    for dtype in (np.float64, np.float32):
        celsius = X.astype(dtype)
        X3 = np.c_[celsius, celsius[:, 0] * dtype(1.8) + dtype(32)]
        plain = quietly(flr.fit, X3, y)
        for route in ("lanes", "lapack"):
            with forced(route), pytest.warns(flr.FitWarning, match="'x0', 'x2' tie"):
                fit = flr.fit(X3, y, bounds=(-100, 100))
            assert_allclose(fit.params, plain.params, rtol=1e-8 if dtype is np.float64 else 1e-3)


@pytest.mark.parametrize("route", ["lanes", "lapack"])
def test_what_ties_leave_open_can_be_nan(kernel, route):
    X, y = DESIGNS["plain"]
    X = np.c_[X[:, :2], X[:, 0]]
    with forced(route):
        fit, blank = (quietly(flr.fit, X, y, lasso=0.01, singular=s) for s in ("smallest", "nan"))
    assert_array_equal(np.isnan(blank.coef), [True, False, True])
    assert_allclose(blank.predict(X), fit.predict(X))
    assert np.isnan(blank.predict([[1, 1, 0]]))


def test_a_total_with_no_target_is_the_portfolio_of_least_variance(kernel):
    X = ordinary((50, 4))[0]
    fit, inverse = flr.fit(X, np.zeros(50), total=1), np.linalg.inv(np.cov(X.T))
    assert_allclose(fit.coef, inverse.sum(axis=0) / inverse.sum())
    assert np.isnan(fit.r2)


@pytest.mark.parametrize("name", ["alone", "stack", "working set"])
@pytest.mark.parametrize("unit", [1e12, 1e15, 1e24])
def test_a_coefficient_that_the_total_cannot_see_still_fits(kernel, name, unit):
    X, noise = ordinary((20, 3))
    y = 3 * X[:, 0] + noise
    check(EVERYWHERE[name], X * [unit, 1, 1 / unit], y, bounds=(0, 1), total=1)


@pytest.mark.parametrize("name", ["alone", "working set"])
def test_a_total_is_never_shared_out_by_penalties_past_the_range(kernel, name):
    X, y = ordinary((20, 3))
    check(EVERYWHERE[name], X * [1e-80, 1, 1e-50], y, ridge=1.0, total=1)
    fit = EVERYWHERE[name].fit(X * [1e-135, 1, 1e-50], y, ridge=1.0, total=1)
    assert fit.status == flr.Status.NOT_CONVERGED


def test_bounds_that_just_reach_the_total_pin_every_coefficient():
    fit = flr.fit(*ordinary((60, 49)), bounds=(0, 1 / 49), total=1)
    assert fit.ok
    assert_array_equal(fit.coef, np.full(49, 1 / 49))
    assert fit.rank == 1


@pytest.mark.parametrize("shape", [(60, 200), (100, 900)])
def test_a_perfect_fit_of_wide_data_is_optimal_and_tied(kernel, shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    fit = quietly(flr.fit, X, y, bounds=(0, None), singular="nan")
    assert fit.status == flr.Status.RANK_DEFICIENT
    assert_allclose(fit.predict(X), y, atol=1e-9)
    assert np.isnan(fit.predict(X[:1] + 1))
    assert (quietly(flr.fit, X, y, bounds=(0, None)).coef >= 0).all()


@pytest.mark.parametrize("route", ["lanes", "lapack"])
def test_a_target_without_spread_has_coefficients_of_zero(kernel, route):
    X, at = ordinary((20, 30))[0], np.linspace(0, 1, 80)
    bumps = np.exp(-((at[:, None] - at[::2]) ** 2) / 0.02)
    with forced(route):
        fits = [
            flr.fit(X, np.ones(20), lasso="auto"),
            flr.fit(X, np.ones(20), lasso=0.1, total=0),
            flr.fit(bumps, np.zeros(80), bounds=(0, None), intercept=False),
        ]
    assert all(fit.ok and not fit.coef.any() for fit in fits)


def _assert_conditions(X, y, fit, lasso=0.0, ridge=0.0, lower=-np.inf, total=None):
    """The optimality conditions in float64, for problems too large for rationals."""
    residuals = y - X @ fit.coef - fit.intercept
    gains = (X.T @ residuals - ridge * fit.coef) / len(y) - lasso * np.sign(fit.coef)
    free = (fit.coef != 0) & (fit.coef != lower)
    if total is not None:
        assert_allclose(fit.coef.sum(), total)
        gains -= gains[free].mean()
    assert_allclose([residuals.mean(), *gains[free]], 0, atol=1e-10 * y.std())
    assert ((gains if lower == 0 else np.abs(gains))[~free] <= lasso + 1e-10).all()
    assert_allclose(fit.rss, residuals @ residuals, rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"lasso": 0.05},
        {"lasso": 0.1, "ridge": 5.0},
        {"bounds": (0, None), "total": 1},
        {"lasso": 0.1, "total": 1},
    ],
)
@pytest.mark.parametrize("shape", [(150, 3000), (900, 400), (40, 100), (300, 100)])
def test_many_features(kernel, shape, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1)) + 2
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=shape[0])
    fit = flr.fit(X, y, **options)
    assert fit.ok
    given = {name: value for name, value in options.items() if name != "bounds"}
    _assert_conditions(X, y, fit, lower=options.get("bounds", [-np.inf])[0], **given)


def test_a_sparse_design_stays_sparse_and_shares_its_ties():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 30_000), density=0.002, random_state=rng, format="csr")
    X = sparse.hstack([X, X[:, :1]], format="csr")
    y = X[:, :40] @ np.full(40, 9.0) + rng.normal(size=2000)
    fit, peak = fit_and_peak(X, y, lasso=0.002)
    _assert_conditions(X, y, fit, 0.002)
    assert_array_equal(np.flatnonzero(fit.aliased), [0, 30_000])
    assert_allclose(fit.coef[0], fit.coef[-1])
    assert peak < np.prod(X.shape)  # an eighth of X, were it dense


def test_a_wide_design_is_not_copied():
    X, y = ordinary((200, 20_000))
    fit, peak = fit_and_peak(X, y, lasso=8.0)
    assert fit.ok
    assert np.count_nonzero(fit.coef) > 20
    assert peak < X.nbytes


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [150, 256, 257, 1000])
@pytest.mark.parametrize("options", [{"total": 1}, {"bounds": (-1, 1)}])
def test_ties_of_wide_data_give_the_smallest_solution_at_any_width(convert, width, options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, width)), rng.normal(size=30)
    with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
        fit = flr.fit(convert(X), y, **options)
    equations, values = (X - X.mean(axis=0))[1:], (y - y.mean())[1:]
    if "total" in options:
        equations, values = np.vstack([equations, np.ones(width)]), np.append(values, 1)
    assert_allclose(fit.coef, np.linalg.pinv(equations) @ values, atol=1e-9)
    assert fit.aliased.all()
    assert_allclose(fit.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("width", [100, 300, 1000])
@pytest.mark.parametrize("options", [{"bounds": (0, None)}, {"total": 100, "lasso": 0.01}])
def test_every_coefficient_that_could_leave_zero_is_aliased(width, options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, width)), rng.normal(size=20)
    fit = quietly(flr.fit, X, y, **options)
    assert fit.status == flr.Status.RANK_DEFICIENT
    assert fit.aliased.all()
    assert fit.coef.min() >= 0
    assert_allclose(fit.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [200, 400, 1500])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_tie_that_needs_many_columns_at_once(convert, width, is_inside):
    """The target is column 0, which is either a corner of the columns' hull or inside it."""
    X = np.random.default_rng(0).normal(size=(30, width))
    if is_inside:
        X[:, 0] = X[:, 1:].mean(axis=1)
    fit = quietly(flr.fit, convert(X), X[:, 0], bounds=(0, None), total=1)
    assert fit.status == (flr.Status.RANK_DEFICIENT if is_inside else flr.Status.OK)
    assert_allclose(fit.coef, 1 / width if is_inside else np.arange(width) == 0, atol=1e-9)


def test_a_tiny_lasso_on_wide_data_finds_the_least_absolute_sum():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(15, 1000)), rng.normal(size=15)
    fit = flr.fit(X, y, lasso=1e-11, intercept=False)
    parts = optimize.linprog(np.ones(2000), A_eq=np.c_[X, -X], b_eq=y).x
    assert fit.ok
    assert_allclose(fit.coef, parts[:1000] - parts[1000:], atol=1e-7)


def test_the_rounding_of_a_sparse_signal_is_no_tie():
    X = np.random.default_rng(0).normal(size=(150, 290))
    fit = flr.fit(X, X[:, :3].sum(axis=1) / 3, bounds=(0, None))
    assert fit.ok
    assert_allclose(fit.coef, (np.arange(290) < 3) / 3, atol=1e-12)


def _without_gram():
    """Send the smallest problems to the column solver, where exact arithmetic can check it."""
    return mock.patch.multiple(working_set, _LARGEST_SET=0, _TERMS_PER_ROW=0)


@settings(max_examples=max(settings().max_examples // 2, 1))
@given(problem=problems())
def test_the_column_solver_is_exact_or_gives_way(problem):
    X, y, weights, options = problem
    with _without_gram():
        check(EVERYWHERE["sparse"], X, y, weights, **options)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", ["lasso", "elastic net"])
def test_the_column_solver_on_hard_designs(design, model):
    with _without_gram():
        check(EVERYWHERE["sparse"], *DESIGNS[design], **MODELS[model])


def _text(n_rows, n_words, *, counts=False):
    """Return rows in which a few columns are common and most are rare, and a target."""
    rng, length = np.random.default_rng(0), 20
    words = (n_words ** rng.random(n_rows * length)).astype(np.int32) - 1
    values = np.ones(len(words)) if counts else rng.uniform(0.2, 1, len(words))
    X = sparse.csr_array((values, words, np.arange(n_rows + 1) * length), (n_rows, n_words))
    X.sum_duplicates()
    return X, X @ rng.normal(size=n_words) + rng.normal(size=n_rows)


@pytest.mark.parametrize("options", [{}, {"ridge": 0.5}, {"bounds": (0, None)}])
def test_a_sparse_fit_with_many_free_terms_agrees_with_its_factor(kernel, options):
    X, y = _text(2000, 3000)
    options = options | {"lasso": 5e-4, "weights": 1.0 + np.arange(2000) % 3}
    fit = flr.fit(X, y, **options)
    with mock.patch.object(working_set, "_LARGEST_SET", 3000):
        factored = flr.fit(X, y, **options)
    assert fit.ok
    assert np.isnan(fit.cond)
    assert np.isfinite(factored.cond)
    assert_array_equal(fit.coef == 0, factored.coef == 0)
    assert_allclose(fit.params, factored.params, atol=1e-8)
    assert_allclose(fit.rss, factored.rss, rtol=1e-9)
    assert_allclose(fit.df_resid, np.nan if "ridge" in options else factored.df_resid)


def test_copies_among_many_free_terms_share_equally():
    X, y = _text(2000, 3000)
    plain = flr.fit(X, y, lasso=5e-4)
    free, fixed = np.flatnonzero(plain.coef)[-1], np.flatnonzero(plain.coef == 0)[0]
    fit = quietly(flr.fit, sparse.hstack([X, X[:, [free, free, fixed]]], "csr"), y, lasso=5e-4)
    assert fit.status == flr.Status.RANK_DEFICIENT
    assert_array_equal(np.flatnonzero(fit.aliased), [free, 3000, 3001])
    assert_allclose(fit.coef[fit.aliased], plain.coef[free] / 3)
    assert fit.rank == plain.rank


def test_conjugate_gradients_miss_no_tie_between_different_columns():
    X, y = _text(1000, 800)
    coef = flr.fit(X, y, lasso=5e-4).coef
    first, second = np.flatnonzero(coef > 0)[-2:]
    between = (X[:, [first]] + X[:, [second]]) / 2
    with mock.patch.object(working_set, "_LARGEST_SET", 100):
        fit = quietly(flr.fit, sparse.hstack([X, between], "csr"), y, lasso=5e-4)
    assert_array_equal(np.flatnonzero(fit.aliased), [first, second, 800])


@pytest.mark.parametrize("lower", [-np.inf, 0])
def test_an_elastic_net_with_far_more_free_terms_than_rows(kernel, lower):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3000)) + 5, rng.normal(size=40)
    fit, peak = fit_and_peak(X, y, lasso=1e-4, ridge=40.0, bounds=(lower, None))
    assert fit.ok
    assert np.count_nonzero(fit.coef) > 600
    _assert_conditions(X, y, fit, 1e-4, 40.0, lower)
    squares = np.linalg.svd((X - X.mean(axis=0))[:, fit.coef != 0], compute_uv=False) ** 2
    assert_allclose(fit.df_resid, 39 - (squares / (squares + 40)).sum(), rtol=1e-8)
    assert peak < 8 * 3000**2 / 4


def test_a_path_that_frees_and_fixes_terms_keeps_its_factor_right(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 400)) + rng.normal(size=(150, 1))
    y = X[:, :30] @ rng.normal(size=30) + rng.normal(size=150)
    path = flr.fit(X, y, lasso=np.geomspace(1, 1e-3, 30).tolist(), ridge=0.1, path=True, cv=False)
    assert ((path.coef[:-1] != 0) & (path.coef[1:] == 0)).sum() > 20
    for at in range(30):
        fit = path[at]
        _assert_conditions(X, y, fit, fit.lasso, 0.1)
        squares = np.linalg.svd((X - X.mean(axis=0))[:, fit.coef != 0], compute_uv=False) ** 2
        assert_allclose(fit.df_resid, 149 - (squares / (squares + 0.1)).sum(), rtol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_large_tall_perfect_fit_finds_a_tie_outside_its_working_set(convert, is_tied):
    """Column 0 is the sum of 500 others, none of which resembles the target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 1800)) * (rng.random((2200, 1800)) < 0.01)
    if is_tied:
        X[:, 0] = X[:, -500:].sum(axis=1)
    fit = quietly(flr.fit, convert(X), X[:, :4].sum(axis=1), bounds=(0, None))
    assert fit.status == (flr.Status.RANK_DEFICIENT if is_tied else flr.Status.OK)
    smallest = (np.arange(1800) < 4) * 1.0
    if is_tied:
        smallest[0], smallest[-500:] = 500 / 501, 1 / 501
    assert_allclose(fit.coef, smallest, atol=1e-9)
    assert_array_equal(fit.aliased, (smallest > 0) & (smallest < 1))
