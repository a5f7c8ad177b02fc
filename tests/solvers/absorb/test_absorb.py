"""Absorbed keys give the fit with a column for every level."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from checks import assert_same_bits, quietly
from exact import exact_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import _parallel
from fastlinreg._estimators.absorb import conjugate
from fastlinreg._kernels import build_of, levels


def indicators(keys):
    return np.hstack([np.unique(key) == key[:, None] for key in keys]).astype(np.int64)


def without_singletons(keys, kept):
    kept = kept.copy()
    while True:
        alone = [((key[kept, None] == key[kept]).sum(axis=1) == 1) for key in keys]
        if not np.any(alone):
            return kept
        kept[np.flatnonzero(kept)[np.any(alone, axis=0)]] = False


def assert_as_with_indicators(fit, X, y, keys, weights=None):
    n, kept = X.shape[1], ~np.isnan(y) & ~np.isnan(X).any(axis=1)
    kept = without_singletons(keys, kept if weights is None else kept & (weights > 0))
    assert fit.n_obs == kept.sum()
    if not kept.any():
        assert fit.status == flr.Status.TOO_FEW_ROWS
        return
    D, w = indicators([key[kept] for key in keys]), None if weights is None else weights[kept]
    exact = exact_fit(np.c_[X[kept], D], y[kept], weights=w)
    effects_only = exact_fit(D, y[kept], weights=w)
    open_ = exact.aliased[:n]
    assert_array_equal(fit.aliased, open_)
    assert fit.status == (flr.Status.RANK_DEFICIENT if open_.any() else flr.Status.OK)
    assert_allclose(fit.coef[~open_], exact.coef[:n][~open_], rtol=1e-8, atol=1e-14)
    assert_allclose(fit.r2, exact.r2, atol=1e-9)
    assert_allclose(fit.rss, exact.rss, rtol=1e-7, atol=1e-18)
    if effects_only.rss:
        assert_allclose(fit.r2_within, 1 - exact.rss / effects_only.rss, atol=1e-8)
    assert fit.rank == exact.rank
    assert_allclose(fit.stderr, exact.stderr[1 : n + 1], rtol=1e-6, atol=1e-12)
    fitted = fit.predict(X, absorb=keys, unknown="nan")
    # The effects are floats, so they carry the rounding of what they cancel.
    spread = 1e-7 * np.std(y[kept]) + 1e-13 + 1e-15 * np.ptp(X[kept], axis=0) @ np.abs(fit.coef)
    assert_allclose(fitted[kept], exact.predict(np.c_[X[kept], D]), rtol=0, atol=spread)


def unbalanced(rng):
    return rng.integers(14, size=90), rng.integers(5, size=90)


def chain(rng):
    worker = np.arange(20).repeat(4)
    return worker, worker // 2 + np.tile([0, 0, 1, 1], 20)


def unconnected(rng):
    worker, firm = unbalanced(rng)
    return worker, firm + 5 * (worker % 3)


def singletons(rng):
    """Dropping each row of the tail leaves the next alone."""
    worker, firm = unbalanced(rng)
    tail = np.arange(9)
    return np.r_[worker, 13 + (tail + 1) // 2], np.r_[firm, 5 + tail // 2]


def one_key(rng):
    return (rng.integers(20, size=60),)


def three_keys(rng):
    return rng.integers(4, size=90), rng.integers(12, size=90), rng.integers(6, size=90)


PANELS = [one_key, unbalanced, chain, unconnected, singletons, three_keys]


def problem(panel, seed=0):
    rng = np.random.default_rng(seed)
    keys = panel(rng)
    effects = sum(rng.normal(size=key.max() + 1)[key] for key in keys)
    X = np.round(64 * (rng.normal(size=(len(effects), 2)) + effects[:, None])) / 64
    return X, np.round(64 * (X @ [1, -2] + 3 * effects + rng.normal(size=len(X)))) / 64, keys


@pytest.mark.parametrize("panel", PANELS)
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_exact_arithmetic(kernel, panel, weighted):
    X, y, keys = problem(panel)
    weights = np.random.default_rng(1).integers(0, 9, len(y)) / 2 if weighted else None
    fit = flr.fit(X, y, absorb=keys, weights=weights)
    assert fit.names == ["x0", "x1"]
    assert_as_with_indicators(fit, X, y, keys, weights)


@given(st.data())
def test_any_small_panel(kernel, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    m, counts = (
        data.draw(st.integers(1, 30)),
        data.draw(st.lists(st.integers(1, 7), min_size=1, max_size=3)),
    )
    keys = tuple(rng.integers(count, size=m) for count in counts)
    X, y = rng.integers(-2, 3, (m, 2)) * 1.0, rng.integers(-9, 9, m) * 1.0
    y[rng.random(m) < 0.1] = np.nan
    weights = rng.integers(4, size=m) * 1.0 if data.draw(st.booleans()) else None
    fit = quietly(flr.fit, X, y, absorb=keys, weights=weights, missing="drop")
    assert_as_with_indicators(fit, X, y, keys, weights)


@pytest.mark.parametrize("panel", [one_key, unbalanced, chain])
@pytest.mark.parametrize("kind", ["seconds", "nanoseconds", "mostly the last key's"])
def test_timestamps(kernel, panel, kind):
    X, y, keys = problem(panel)
    ticks = (64 * X).astype(np.int64)
    if kind == "seconds":
        X = 1.7e9 + X
    else:
        X = 1_700_000_000 * 10**9 + ticks + (kind != "nanoseconds") * 10**11 * keys[-1][:, None]
    assert_as_with_indicators(flr.fit(X, y, absorb=keys), X, y, keys)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_extreme_units(kernel, unit):
    X, y, keys = problem(chain)
    weights = 1.0 + keys[1]
    plain = flr.fit(X, y, absorb=keys, weights=weights)
    fit = flr.fit(X * [unit, 1], y * unit**0.5, absorb=keys, weights=weights / unit)
    assert fit.ok
    assert_allclose(fit.coef, plain.coef * unit**0.5 / [unit, 1], rtol=1e-10)
    assert_allclose([*fit.tvalue, fit.r2], [*plain.tvalue, plain.r2], rtol=1e-9)
    predicted = fit.predict(X * [unit, 1], absorb=keys)
    assert_allclose(predicted / unit**0.5, plain.predict(X, absorb=keys), rtol=1e-9)


@pytest.mark.parametrize("panel", [unbalanced, chain, three_keys])
def test_weights_of_many_sizes(kernel, panel):
    X, y, keys = problem(panel)
    weights = 2.0 ** np.random.default_rng(0).integers(-20, 20, len(y))
    assert_as_with_indicators(flr.fit(X, y, absorb=keys, weights=weights), X, y, keys, weights)


def planted(keys, seed=0):
    """Rows in pairs of opposite sign, so that what the effects leave is known exactly.

    The effects drift from level to level, which is the hardest for an iteration.
    """
    rng = np.random.default_rng(seed)
    half = rng.integers(-9, 10, (len(keys[0]), 3))
    half[:, 2] += half[:, 0] - 2 * half[:, 1]
    keys = tuple(np.tile(key, 2) for key in keys)
    effects = sum(rng.integers(-3, 9, (key.max() + 1, 3)).cumsum(axis=0)[key] for key in keys)
    within = np.r_[half, -half]
    return (within + effects) * 1.0, within, keys


def path(rng):
    worker = np.arange(5000).repeat(2)
    return worker, worker + np.tile([0, 1], 5000)


def next_firm(rng):
    worker, year = np.divmod(np.arange(18_000), 6)
    moves = (rng.random((3000, 6)) < 0.3).cumsum(axis=1).ravel()
    return worker, year, worker // 5 + moves


def lollipop(rng):
    """A chain that hangs from a well connected core."""
    worker, firm = path(rng)
    return np.r_[worker, rng.integers(4999, 9000, 9000)], np.r_[
        firm, rng.integers(5000, 5500, 9000)
    ]


def band(rng):
    """Too dense to form."""
    store = np.arange(700).repeat(40)
    return store, store * 6 // 7 + rng.integers(25, size=len(store))


def chain_of_lesser_keys(rng):
    worker, firm = (np.tile(key[:1600], 6) for key in path(rng))
    return rng.integers(1000, size=len(worker)), worker, firm


def nested(rng):
    worker, year, firm = next_firm(rng)
    return worker, firm, firm // 10, firm * 6 + year


@pytest.mark.parametrize("panel", [path, next_firm, lollipop, band, chain_of_lesser_keys, nested])
def test_badly_connected_levels(kernel, panel):
    values, within, keys = planted(panel(np.random.default_rng(0)))
    explained = values[:, 0] - within[:, 0]
    fit = quietly(flr.fit, np.c_[values[:, :2], explained], values[:, 2], absorb=keys)
    exact = exact_fit(within[:, :2], within[:, 2], intercept=False)
    assert (fit.status, list(fit.aliased)) == (flr.Status.RANK_DEFICIENT, [False, False, True])
    assert_allclose(fit.coef, [*exact.coef, 0], rtol=1e-11)
    residuals = fit.residuals(np.c_[values[:, :2], explained], values[:, 2], absorb=keys)
    assert_allclose(residuals, within[:, 2] - within[:, :2] @ exact.coef, atol=1e-7)


@pytest.mark.parametrize("decades", [3, 10, 16])
@pytest.mark.parametrize("seed", range(6))
def test_many_redundant_keys_under_uneven_weights(kernel, decades, seed):
    """Rounding has parts along null vectors that no preconditioner knows, and steps diverge."""
    rng = np.random.default_rng(seed)
    worker, moves = rng.integers(80, size=800), rng.random((2, 800)) < 0.03
    firms = np.where(
        moves, rng.integers(40, size=(2, 800)), rng.integers(40, size=(2, 80))[:, worker]
    )
    values, within, keys = planted((worker, *firms, firms[0] // 7))
    weights = np.tile(10 ** rng.uniform(0, decades, 800), 2)
    fit = flr.fit(values[:, :2], values[:, 2], absorb=keys, weights=weights)
    exact = exact_fit(within[:, :2], within[:, 2], weights=weights)
    assert_allclose(fit.coef, exact.coef, rtol=1e-9)
    assert np.isfinite(fit.predict(values[:, :2], absorb=keys)).all()


def test_groups_that_are_badly_connected(kernel):
    values, within, keys = planted(next_firm(np.random.default_rng(0)))
    groups = keys[0] % 2
    fit = flr.fit_groups(values[:, :2], values[:, 2], groups, absorb=keys)
    for group in range(2):
        own = within[groups == group]
        assert_allclose(fit.coef[group], exact_fit(own[:, :2], own[:, 2]).coef, rtol=1e-11)


def test_an_iteration_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(conjugate, "MAX_STEPS", 1)
    X, y, keys = problem(chain)
    with pytest.warns(flr.FitWarning, match="NOT_CONVERGED.*effects"):
        fit = flr.fit(X, y, absorb=keys)
    assert np.isnan(fit.stderr).all()
    assert "NOT_CONVERGED" in fit.summary()


def test_slopes_that_rounding_leaves_in_doubt_are_not_ok():
    X, y, keys = problem(unbalanced)
    X[:, 1] = X[:, 0] + 2.0**-30 * X[:, 1]
    assert quietly(flr.fit, X, y, absorb=keys).status == flr.Status.NOT_CONVERGED


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("kind", ["of a key", "age", "days", "float32", "shifted"])
def test_what_the_effects_explain_is_aliased(kernel, kind, grouped):
    X, y, keys = problem(unbalanced)
    born = np.random.default_rng(0).uniform(1950, 2000, 14)[keys[0]]
    X = X.astype(np.float32) if kind == "float32" else X + 1.7e9 * (kind == "days")
    extra = {
        "of a key": np.sin(born),
        "age": 2020.1 + keys[1] - born,
        "days": X[:, 1] / 86400,
        "float32": X[:, 1] / np.float32(2.54),
        "shifted": X[:, 1] / 3 + 1e6 * born,
    }[kind]
    plain, both = flr.fit(X, y, absorb=keys), np.c_[X, extra]
    if grouped:
        twice = [np.r_[one, one] for one in (both, y, *keys)]
        twice[0][: len(y), 2] = np.arange(len(y)) % 7
        groups = np.arange(2).repeat(len(y))
        fits = quietly(flr.fit_groups, *twice[:2], groups, absorb=tuple(twice[2:]))
        assert fits.ok[0]
        fit = fits[1]
    else:
        fit = quietly(flr.fit, both, y, absorb=keys)
    assert list(fit.aliased) == [False, kind not in ("of a key", "age"), True]
    assert np.abs(fit.coef).max() < 3
    assert_allclose([fit.coef[0], fit.stderr[0]], [plain.coef[0], plain.stderr[0]], rtol=1e-5)
    assert fit.rank == plain.rank


@pytest.mark.parametrize("kind", ["alone", "with another"])
def test_singular_nan(kind):
    X, y, keys = problem(unbalanced)
    X = np.c_[X, np.sqrt(keys[0]) + X[:, 1] * (kind != "alone")]
    with pytest.warns(flr.FitWarning, match="absorbed effects"):
        fit = flr.fit(X, y, absorb=keys, singular="nan")
    assert_array_equal(np.isnan(fit.coef), [False, kind != "alone", True])
    plain = flr.fit(X[:, :2], y, absorb=keys)
    moved = X + np.array([1, 0, 0])
    assert_allclose(fit.predict(moved, absorb=keys), plain.predict(moved[:, :2], absorb=keys))
    assert np.isnan(fit.predict(X + np.array([0, 0, 0.01]), absorb=keys)).all()


ERRORS = {
    "hc0": lambda a, b: {"cov_type": "hc0"},
    "hc1": lambda a, b: {"cov_type": "hc1"},
    "one-way": lambda a, b: {"cov_type": "cluster", "clusters": a},
    "two-way": lambda a, b: {"cov_type": "cluster", "clusters": (a, b), "small_sample": "each"},
    "no factor": lambda a, b: {"cov_type": "cluster", "clusters": a, "small_sample": "none"},
    "Newey-West": lambda a, b: {"cov_type": "hac"},
    "Driscoll-Kraay": lambda a, b: {"cov_type": "hac", "time": a, "lags": 2},
    "within clusters": lambda a, b: {"cov_type": "hac", "time": a, "clusters": b},
}


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("gaps", [False, True])
def test_errors_are_those_with_indicators(kernel, kind, gaps):
    rng = np.random.default_rng(0)
    X, y, keys = problem(lambda rng: (rng.integers(3, size=900), rng.integers(2, size=900)))
    first, second, weights = rng.integers(40, size=900), rng.integers(30, size=900), None
    y += rng.normal(size=40)[first] * (1 + X[:, 0]) + rng.normal(size=30)[second] * (1 + X[:, 1])
    if gaps:
        y[first == 7], weights = np.nan, rng.integers(4, size=900)
    options = ERRORS[kind](first, second) | {"weights": weights, "missing": "drop"}
    D = np.c_[X, indicators(keys[:1])[:, 1:], keys[1]]
    groups = rng.integers(2, size=900)
    pairs = [
        (flr.fit(X, y, absorb=keys, **options), flr.fit(D, y, **options)),
        (
            flr.fit_groups(X, y, groups, absorb=keys, full_cov=True, **options)[1],
            flr.fit_groups(D, y, groups, full_cov=True, **options)[1],
        ),
    ]
    for fit, full in pairs:
        assert_allclose(fit.cov, full.cov[1:3, 1:3], rtol=1e-8)
        assert_allclose(fit.pvalue, full.pvalue[1:3], rtol=1e-6)
        assert_allclose(fit.test().fvalue, full.test(["x0", "x1"]).fvalue, rtol=1e-7)
        for name in ("df_test", "lags", "n_clusters", "rank"):
            assert getattr(fit, name) == getattr(full, name)
        assert_allclose([fit.aic, fit.adj_r2, fit.sigma], [full.aic, full.adj_r2, full.sigma])


@pytest.mark.parametrize(
    ("absorb", "options", "error"),
    [
        ("firm", {}, 0.029701494),
        ("firm", {"cov_type": "cluster", "clusters": "firm"}, 0.030144988),
        (["firm", "year"], {"cov_type": "cluster", "clusters": "firm"}, 0.030220442),
        (["year", "firm"], {"cov_type": "cluster", "clusters": "firm"}, 0.030220442),
    ],
)
def test_petersens_panel_as_in_fixest(kernel, absorb, options, error):
    pd, statsmodels = pytest.importorskip("pandas"), pytest.importorskip("statsmodels")
    path = Path(statsmodels.__file__).parent / "stats" / "tests" / "test_data.txt"
    panel = pd.read_csv(path, sep=r"\s+", names=["firm", "year", "x", "y"])
    fit = flr.fit("x", "y", data=panel, absorb=absorb, **options)
    assert_allclose(fit.stderr, error, rtol=0, atol=5e-10)
    assert (fit.rank, fit.sigma) == (501 + 9 * (absorb != "firm"), pytest.approx(1.4055, abs=1e-3))


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1", "full_cov": True}, {"full_cov": True}])
@pytest.mark.parametrize("gaps", ["none", "in y", "in weights"])
def test_groups_and_targets_are_fitted_apart(kernel, gaps, options):
    rng = np.random.default_rng(0)
    X, _, keys = problem(lambda rng: (rng.integers(30, size=400), rng.integers(6, size=400)))
    Y, groups = rng.normal(size=(400, 18)), rng.integers(3, size=400)
    weights = rng.integers(3, size=Y.shape) if gaps == "in weights" else None
    if gaps == "in y":
        Y[:, [1, 4]] = np.where(rng.random((400, 1)) < 0.4, np.nan, Y[:, [1, 4]])
    options = options | {"missing": "drop"}
    whole = flr.fit(X, Y, absorb=keys, weights=weights, **options)
    grouped = flr.fit_groups(X, Y, groups, absorb=keys, weights=weights, **options)
    fitted = grouped.predict(X, groups=groups, absorb=keys)
    for target in (0, 4):
        for fit, rows in ((whole[target], groups >= 0), (grouped[2, target], groups == 2)):
            own, w = tuple(key[rows] for key in keys), weights
            w = None if w is None else w[rows, target]
            alone = flr.fit(X[rows], Y[rows, target], absorb=own, weights=w, **options)
            for name in ("coef", "stderr", "r2", "r2_within", "n_obs", "rank", "loglik"):
                assert_allclose(getattr(fit, name), getattr(alone, name), rtol=1e-9, err_msg=name)
            if "full_cov" in options:
                assert_allclose(fit.cov, alone.cov, rtol=1e-9)
            for name, (found, values) in alone.effects.items():
                assert_array_equal(fit.effects[name].levels, found)
                assert_allclose(fit.effects[name].values, values, atol=1e-9)
        assert_allclose(fitted[rows, target], alone.predict(X[rows], absorb=own), atol=1e-9)


def test_a_thousand_targets_share_their_covariance(kernel):
    X, y, keys = problem(chain)
    Y = y[:, None] + np.random.default_rng(0).normal(size=(len(y), 1000))
    fit, alone = flr.fit(X, Y, absorb=keys), flr.fit(X, Y[:, 7], absorb=keys)
    assert_allclose(fit[7].cov, alone.cov, rtol=1e-9)
    assert_allclose(fit.test([1, 1]).fvalue[7], alone.test([1, 1]).fvalue, rtol=1e-9)
    assert_allclose(fit.predict(X, absorb=keys)[:, 7], alone.predict(X, absorb=keys), atol=1e-9)


def test_a_bad_group_spoils_no_other():
    X, y, keys = problem(lambda rng: (rng.integers(9, size=300), rng.integers(4, size=300)))
    groups = np.minimum(np.arange(300) // 99, 3)
    clean = flr.fit(X[:99], y[:99], absorb=tuple(key[:99] for key in keys))
    X[100, 0], y[198:297], keys[0][297:] = np.inf, np.nan, [0, 1, 2]
    fit = quietly(flr.fit_groups, X, y, groups, absorb=keys, missing="drop")
    assert [flr.Status(code).name for code in fit.status] == [
        *("OK", "NONFINITE", "TOO_FEW_ROWS", "TOO_FEW_ROWS")
    ]
    assert_allclose(fit.coef[0], clean.coef, rtol=1e-11)
    assert np.isnan(fit.predict(X, groups=groups, absorb=keys)[99:]).all()


def test_effects_add_up_to_the_predictions():
    X, y, keys = problem(unconnected)
    X += 1000
    fit = flr.fit(X, y, absorb=keys)
    parts = [
        own.values[own.levels.searchsorted(key)]
        for own, key in zip(fit.effects.values(), keys, strict=True)
    ]
    assert_allclose(X @ fit.coef + sum(parts), fit.predict(X, absorb=keys), atol=1e-9)
    assert list(fit.effects["key1"].levels[fit.effects["key1"].values == 0]) == [0, 5, 10]


def test_a_prediction_across_unconnected_sets_is_nan(kernel):
    X, y, (worker, firm) = problem(unconnected)
    fit = flr.fit(X, y, absorb=(worker, firm))
    found = fit.predict(X, absorb=(worker, firm[::-1]))
    assert_array_equal(np.isnan(found), worker % 3 != firm[::-1] // 5)


def test_age_period_and_cohort_predict_only_rows_that_add_up(kernel):
    """Every two of these keys are connected."""
    age, period = np.divmod(np.arange(72) // 2, 6)
    X, y, keys = problem(lambda rng: (age, period, period - age + 5))
    fit = flr.fit(X, y, absorb=keys)
    assert np.isfinite(fit.predict(X, absorb=keys)).all()
    found = fit.predict(X, absorb=(age, period, np.full(72, 5)))
    assert_array_equal(np.isnan(found), age != period)


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": 3.0},
        {"lasso": 0.3},
        {"bounds": (0, None)},
        {"total": 1},
        {"solver": "lapack"},
        {"solver": "descent"},
        {"intercept": False},
    ],
    ids=str,
)
def test_options_apply_to_the_slopes(options):
    X, y, keys = problem(chain)
    D = indicators(keys)
    within = [one - D @ np.linalg.lstsq(D, one)[0] for one in (X, y)]
    fit, plain = flr.fit(X, y, absorb=keys, **options), flr.fit(*within, **options)
    assert fit.ok
    assert fit.solver == plain.solver
    assert_allclose(fit.coef, plain.coef, rtol=1e-8, atol=1e-12)
    assert_allclose((fit.residuals(X, y, absorb=keys) ** 2).sum(), plain.rss, rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"degree": 2}, "degree=2"),
        ({"cov_type": "hc3"}, "cov_type='hc3'"),
        ({"ridge": [1, 2]}, "a list for ridge"),
        ({"lasso": "auto"}, "cv"),
        ({"ridge": [1, 2], "path": True, "cv": False}, "path"),
        ({"ridge": flr.each(1)}, "each"),
        ({"ridge": 1, "scale": "standard"}, "scale"),
    ],
    ids=str,
)
def test_other_options_are_refused(options, named):
    X, y, keys = problem(chain)
    with pytest.raises(ValueError, match=f"^{named}.* absorb"):
        flr.fit(X, y, absorb=keys, **options)


def test_bad_input_is_named():
    from scipy.sparse import csr_array

    X, y, keys = problem(singletons)
    with pytest.raises(ValueError, match=r"stack.*fit_groups"):
        flr.fit(X[None], y[None], absorb=keys)
    with pytest.raises(ValueError, match="sparse"):
        flr.fit(csr_array(X), y, absorb=keys)
    with pytest.raises(ValueError, match="'key1' has 5 values, but there are 99 rows"):
        flr.fit(X, y, absorb=(keys[0], keys[1][:5]))
    with pytest.raises(ValueError, match="'key' has a missing value at row 3"):
        flr.fit(X, y, absorb=np.where(np.arange(99) == 3, np.nan, keys[0]))
    with pytest.raises(TypeError, match="need data=frame"):
        flr.fit(X, y, absorb=["firm", "year"])
    assert flr.fit(X, y, absorb=[]).effects is None
    for row in (3, 98):  # the second is alone in its level
        with pytest.raises(ValueError, match=f"y has a missing value .* at row {row}"):
            flr.fit(X, np.where(np.arange(99) == row, np.nan, y), absorb=keys)
    fit = flr.fit(X, y, absorb=keys)
    with pytest.raises(ValueError, match=r"'key1' has the unknown level 77, in row 0.*unknown="):
        fit.predict(X[:1], absorb=([0], [77]))
    assert np.isnan(fit.predict(X[:1], absorb=([0], [77]), unknown="nan"))
    with pytest.raises(ValueError, match="needs absorb="):
        fit.predict(X)
    with pytest.raises(ValueError, match="2 keys"):
        fit.predict(X, absorb=keys[0])
    with pytest.raises(ValueError, match="has none"):
        flr.fit(X, y).predict(X, absorb=keys)
    with pytest.raises(ValueError, match="covariance of the absorbed"):
        fit.predict_interval(X)


@pytest.mark.parametrize("shape", [(0, 2), (5, 0), (0, 0)])
def test_nothing_to_fit(shape):
    X, y, key = np.ones(shape), np.arange(shape[0]) * 1.0, np.arange(shape[0]) // 3
    fit = quietly(flr.fit, X, y, absorb=key)
    assert fit.status == (flr.Status.OK if len(y) else flr.Status.TOO_FEW_ROWS)
    assert_allclose(fit.predict(X, absorb=key), [1, 1, 1, 3.5, 3.5][: len(y)])
    assert quietly(flr.fit_groups, X, y, key, absorb=key).shape == (2 * bool(len(y)),)


def test_types_and_strides_change_nothing(kernel):
    X, y, keys = problem(three_keys)
    plain = flr.fit(X, y, absorb=keys)
    others = (
        np.array(list("abcd"))[keys[0]],
        np.datetime64("2020-01-01") + np.timedelta64(30, "D") * keys[1],
        list(keys[2] / 4),
    )
    for design in (np.asfortranarray(X), X.astype(">f8"), X.repeat(2, axis=1)[:, ::2]):
        assert_same_bits(flr.fit(design, y.astype(np.float32), absorb=others), plain)
    assert_same_bits(flr.fit(X, y, absorb=np.column_stack(keys)), plain)


def large(m=300_000, n=3):
    rng = np.random.default_rng(0)
    worker = rng.integers(m // 10, size=m)
    keys = worker, rng.integers(8, size=m), worker // 30 + rng.integers(2, size=m)
    return rng.normal(size=(m, n)), rng.normal(size=m), keys


@pytest.mark.parametrize("n_groups", [1, 300])
def test_the_bits_do_not_depend_on_threads(kernel, n_groups):
    X, y, keys = large()
    options = {"absorb": keys, "cov_type": "cluster", "clusters": keys[2]}
    one, three = (flr.fit_groups(X, y, keys[0] % n_groups, threads=n, **options) for n in (1, 3))
    assert_same_bits(one, three)
    assert_array_equal(one[0].effects["key2"].values, three[0].effects["key2"].values)


def test_memory_is_one_copy_and_a_few_indexes():
    X, y, keys = large(n=15)
    flr.fit(X, y, absorb=keys)  # imports
    tracemalloc.start()
    flr.fit(X, y, absorb=keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + y.nbytes + 100 * len(y)


def test_a_summary_says_why_a_descent_has_no_errors():
    X, y, keys = problem(unbalanced)
    D = np.c_[X, indicators(keys[:1])[:, 1:]]
    fit = flr.fit(D, y, solver="descent")
    assert np.isnan(fit.stderr).all()
    assert "descent computed no covariance" in fit.summary()
    assert "NaN" not in flr.fit(D, y).summary()


def test_progress_and_ctrl_c(capsys, monkeypatch):
    values, _, keys = planted(next_firm(np.random.default_rng(0)))
    flr.fit(values[:, :2], values[:, 2], absorb=keys, progress=True)
    assert "100%" in capsys.readouterr().err

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(_parallel, "poll", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        flr.fit(values[:, :2], values[:, 2], absorb=keys)
    assert any(entry.path.name == "conjugate.py" for entry in caught.traceback)


def test_kernels_check_their_indexes(kernel):
    kernels, codes = build_of("absorb"), np.array([0, 2], np.int32)
    table = np.zeros((2, kernels.n_lanes))
    for call in (
        lambda: kernels.add_dots(table, table, None, codes, table),
        lambda: kernels.add_scaled(table, table, None, codes, table),
        lambda: kernels.CompressedRows(np.array([0, 1, 2]), codes, np.ones(2)),
        lambda: kernels.Indicators(
            np.array([0, 2]), np.ones(1), codes[:1], 1, codes[None], 2, None
        ),
        lambda: levels.put(codes, 0, codes, codes.copy()),
        lambda: levels.connected_sets(codes, codes, 2),
        lambda: levels.peel_singletons(codes[None], 2),
        lambda: levels.back_substitute(codes[None], codes, table, table),
        lambda: levels.indicator_ranks(codes[None], np.array([0, 2]), 2),
        lambda: levels.cross_table(np.array([0, 3]), codes, None, 3),
        lambda: levels.approximate_cholesky(codes, codes, np.ones(2), 2),
    ):
        with pytest.raises(ValueError, match="do not agree"):
            call()
