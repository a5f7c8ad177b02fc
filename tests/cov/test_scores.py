"""Clustered errors from one pass over the scores: exact sums, and the same fit as the solvers'."""

import numpy as np
import pytest
from checks import assert_same_bits, quietly
from numpy.testing import assert_allclose, assert_array_equal
from test_dependent import KINDS, design, exact_cov

import fastlinreg as flr
from fastlinreg._cov import dependent, scores


@pytest.fixture
def taken(monkeypatch):
    """Offer the pass even the smallest problems, and list whether it answered each."""
    answered = []

    def watched(*arguments):
        fits = scores.one_way_fits(*arguments)
        answered.append(fits is not None)
        return fits

    monkeypatch.setattr(scores, "_LEAST_PRODUCTS", 0)
    monkeypatch.setattr(dependent, "one_way_fits", watched)
    return answered


@pytest.mark.parametrize("kind", ["one way", "two ways"])
@pytest.mark.parametrize(
    ("name", "is_easy"),
    [
        *((name, True) for name in ["plain", "timestamps", "gaps"]),
        *((name, False) for name in ["nanoseconds", "collinear", "nearly perfect", "cubic"]),
    ],
)
def test_errors_are_exact_and_hard_designs_are_declined(kernel, taken, kind, name, is_easy):
    X, y, options = design(name)
    cov, df = exact_cov(X, y, **options, **KINDS[kind])
    fit = quietly(flr.fit, X, y, missing="drop", **options, **KINDS[kind])
    assert taken == [is_easy]
    assert_allclose(fit.stderr, np.sqrt(cov.diagonal()), rtol=1e-9 if is_easy else 1e-6)
    assert fit.df_test == df


def panel(case, m=3_000, n=9):
    rng = np.random.default_rng(2)
    firm, year = rng.integers(150, size=m), rng.integers(12, size=m)
    X = rng.normal(3, 1, (m, n)) + rng.normal(size=(150, n))[firm]
    y = X.sum(axis=1) + rng.normal(size=150)[firm] + rng.normal(size=12)[year] + rng.normal(size=m)
    options = {}
    if case == "no intercept":
        options = {"intercept": False}
    elif case == "absorbed":
        options = {"absorb": (firm, year), "small_sample": "each"}
    elif case == "singular":
        X[:, 2], X[:, 4] = 2 * X[:, 1], 7
    elif case == "singular as NaN":
        X[:, 2], options = 2 * X[:, 1], {"singular": "nan"}
    elif case == "one treated firm":  # its variance is 0 but for rounding
        X = ((firm == 3) & (year > 5))[:, None]
        options = {"absorb": firm}
    elif case == "dropped rows":
        X[firm == 5, 1], y[::17] = np.nan, np.nan
        weights = rng.random(m) * (year != 3)
        options = {"missing": "drop", "weights": weights, "small_sample": "each"}
        firm, year = np.where(firm == 9, np.nan, firm), np.where(y > 40, np.nan, year)
    elif case == "sorted by the smaller key":
        year.sort()
    elif case == "unique pairs":
        firm, year = np.divmod(np.arange(m), 20)
    elif case == "nested keys":
        firm, year = 13 * firm, firm // 10
    return X, y, (firm, year), options


@pytest.mark.parametrize("n_keys", [1, 2])
@pytest.mark.parametrize(
    "case",
    [
        *("plain", "no intercept", "absorbed", "singular", "singular as NaN", "one treated firm"),
        *("dropped rows", "sorted by the smaller key", "unique pairs", "nested keys"),
    ],
)
def test_the_pass_agrees_with_the_solvers(kernel, taken, monkeypatch, case, n_keys):
    X, y, keys, options = panel(case)
    options |= {"cov_type": "cluster", "clusters": keys[:n_keys]}
    fit = quietly(flr.fit, X, y, **options)
    monkeypatch.setattr(scores, "_LEAST_PRODUCTS", np.inf)
    expected = quietly(flr.fit, X, y, **options)
    assert taken == [True, False]
    for name in ["n_obs", "n_clusters", "df_test", "status", "rank"]:
        assert_array_equal(getattr(fit, name), getattr(expected, name), name)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(fit.cov, expected.cov, atol=1e-9 * np.nan_to_num(expected.cov).max())
    assert_allclose(fit.test().pvalue, expected.test().pvalue, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_units_whose_squares_leave_float64_keep_their_errors(unit):
    X, y, keys, _ = panel("plain")
    options = {"cov_type": "cluster", "clusters": keys}
    usual = flr.fit(X, y, **options).stderr
    assert_allclose(flr.fit(X, y * unit, **options).stderr, usual * unit, rtol=1e-9)
    assert_allclose(flr.fit(X * unit, y, **options).stderr[1:], usual[1:] / unit, rtol=1e-9)


@pytest.mark.parametrize("n_keys", [1, 2])
@pytest.mark.parametrize(("m", "n"), [(100_000, 3), (9_000, 70)])
@pytest.mark.parametrize("case", ["plain", "unique pairs"])  # whose first key is sorted
def test_shares_of_a_long_problem_add_up_on_any_threads(taken, case, n_keys, m, n):
    X, y, keys, _ = panel(case, m, n)
    options = {"cov_type": "cluster", "clusters": keys[:n_keys]}
    fit = flr.fit(X, y, **options)
    assert_same_bits(fit, flr.fit(X, y, threads=1, **options))
    assert_allclose(fit.stderr, flr.fit(X[None], y[None], **options).stderr[0], rtol=1e-9)
    assert taken == [True, True, False]


@pytest.mark.parametrize("n_keys", [1, 2])
@pytest.mark.parametrize("case", ["plain", "no intercept", "singular", "dropped rows"])
def test_a_few_targets_share_the_classical_fit(kernel, taken, monkeypatch, case, n_keys):
    X, y, keys, options = panel(case)
    other = 1e3 + X[:, 0] + np.random.default_rng(3).normal(size=len(y))
    options |= {"cov_type": "cluster", "clusters": keys[:n_keys], "full_cov": True}
    fit = quietly(flr.fit, X, np.column_stack([y, other]), **options)
    monkeypatch.setattr(scores, "_LEAST_PRODUCTS", np.inf)
    expected = quietly(flr.fit, X, np.column_stack([y, other]), **options)
    assert taken == [case != "dropped rows", False]  # in which the targets differ in their rows
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(fit.predict(X[:9]), expected.predict(X[:9]), rtol=1e-9)
    assert_array_equal(fit.n_clusters, expected.n_clusters)


@pytest.mark.parametrize("cov_type", ["hc0", "hc1"])
@pytest.mark.parametrize(
    "case", ["plain", "no intercept", "absorbed", "singular", "dropped rows", "one treated row"]
)
def test_robust_errors_of_many_features_agree_with_the_solvers(kernel, monkeypatch, case, cov_type):
    X, y, _, options = panel(case, n=50)
    options.pop("small_sample", None)
    if case == "no intercept":
        X = X - 3
    elif case == "one treated row":  # which has no residual
        X[:, 0] = np.arange(len(X)) == 7
    answers, robust_fit = [], scores.robust_fit
    monkeypatch.setattr(
        scores, "robust_fit", lambda *a: answers.append(robust_fit(*a)) or answers[-1]
    )
    fit = quietly(flr.fit, X, y, cov_type=cov_type, **options)
    monkeypatch.setattr(scores, "_FEATURES_FOR_HC", ())
    expected = quietly(flr.fit, X, y, cov_type=cov_type, **options)
    assert [answer is not None for answer in answers] == [True, False]
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(fit.cov, expected.cov, atol=1e-9 * np.nan_to_num(expected.cov).max())
    assert fit.n_clusters is None
