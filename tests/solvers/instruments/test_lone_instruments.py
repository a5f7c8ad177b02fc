"""The two passes for one problem give what the general stages give, or decline the problem."""

import numpy as np
import pytest
from checks import assert_same_bits, quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_instruments_accuracy import CASES, design, exact_two_stages

import fastlinreg as flr
from fastlinreg._estimators.instruments import lone, stages


@pytest.fixture
def taken(monkeypatch):
    """List whether the two passes answered each call."""
    answered = []

    def watched(problems):
        found = lone.solve_lone(problems)
        answered.append(found is not None)
        return found

    monkeypatch.setattr(stages, "solve_lone", watched)
    return answered


def panel(case, errors, m=2_000, n_endogenous=2):
    """The arguments of a fit, with a cluster for each firm and each year."""
    rng = np.random.default_rng(1)
    firm, year = rng.integers(90, size=m), rng.integers(14, size=m)
    X, Z = rng.normal(3, 1, (m, 4)), rng.normal(-5, 2, (m, 3))
    shock = rng.normal(size=m) + rng.normal(size=90)[firm] + rng.normal(size=14)[year]
    D = Z @ rng.normal(size=(3, n_endogenous)) + X[:, :1] + rng.normal(size=(m, n_endogenous))
    D += shock[:, None]
    y = 2 + X.sum(axis=1) + D.sum(axis=1) + shock * (1 + np.abs(Z[:, 0] + 5))
    options = {}
    match case:
        case "no intercept":
            options = {"intercept": False}
        case "no features":
            X = None
        case "absorbed":
            options = {"absorb": (firm, year)}
        case "weights":
            options = {"weights": rng.random(m) * (year != 3)}
        case "dropped rows":
            X[::19, 1], D[::23, 0], Z[::29, 2], y[::17] = np.nan, np.nan, np.nan, np.nan
            firm, options = np.where(firm == 9, np.nan, firm), {"missing": "drop"}
        case "other types":
            X, Z, y = X.astype(np.float32), (10 * Z).astype(np.int64), y.astype(np.int32)
        case "few clusters":
            firm = firm % 5
    if isinstance(errors, int):
        options |= {"cov_type": "cluster", "clusters": (firm, year)[:errors]}
    else:
        options["cov_type"] = errors
    return {"X": X, "y": y, "endogenous": D, "instruments": Z} | options


def assert_same_figures(fit, expected):
    exact = ["n_obs", "rank", "status", "df_resid", "df_test", "aliased"]
    close = ["params", "stderr", "sigma", "rss", "r2", "adj_r2", "cond", "loglik"]
    for name in exact + close:
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8, err_msg=name)
    assert_allclose(fit.cov, expected.cov, atol=1e-9 * np.nan_to_num(expected.cov).max())
    assert fit._estimates.arrays().keys() == expected._estimates.arrays().keys()


@pytest.mark.parametrize("errors", ["classical", "hc0", "hc1", 1, 2])
@pytest.mark.parametrize(
    "case",
    [
        *("plain", "no intercept", "no features", "absorbed", "weights", "dropped rows"),
        *("other types", "few clusters"),
    ],
)
def test_two_passes_agree_with_the_general_stages(kernel, taken, monkeypatch, case, errors):
    arguments = panel(case, errors)
    fit = quietly(flr.fit, **arguments)
    monkeypatch.setattr(lone, "_MOST_COLUMNS", 0)
    expected = quietly(flr.fit, **arguments)
    assert taken == [True, False]
    assert_same_figures(fit, expected)
    assert_same_figures(fit.first_stage, expected.first_stage)
    assert_allclose(fit.first_stage_f, expected.first_stage_f, rtol=1e-7)
    if case != "absorbed":
        rows = np.random.default_rng(0).normal(size=(5, len(fit.coef)))
        assert_allclose(fit.predict(rows), expected.predict(rows), rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The instruments for")
@pytest.mark.parametrize("case", CASES)
def test_hard_designs_are_declined(taken, case):
    X, D, Z, y, w = design(case)
    flr.fit(X, y, endogenous=D, instruments=Z, weights=w, cov_type="hc0")
    if case != "weights":  # weights from 1e-6 to 1e6 lie near the limits
        assert taken == [case in ("ordinary", "float32")]


@pytest.mark.parametrize("errors", ["classical", "hc1", 1, 2])
@pytest.mark.parametrize("case", ["plain", "absorbed"])
def test_shares_of_a_long_problem_add_up_on_any_threads(taken, monkeypatch, case, errors):
    arguments = panel(case, errors, m=70_000, n_endogenous=1)
    fit = flr.fit(**arguments)
    assert_same_bits(fit, flr.fit(**arguments, threads=1))
    monkeypatch.setattr(lone, "_MOST_COLUMNS", 0)
    assert_same_figures(fit, flr.fit(**arguments))
    assert taken == [True, True, False]


@given(
    seed=st.integers(0, 2**32 - 1),
    digits=st.tuples(*[st.floats(0, 4)] * 4),
    intercept=st.booleans(),
)
def test_designs_on_both_sides_of_the_limits_keep_their_digits(seed, digits, intercept):
    rng, m = np.random.default_rng(seed), 24
    strength, independence, noise, spread = 10.0 ** -np.array(digits)
    X, Z, shock = rng.normal(size=(m, 1)), rng.normal(size=(m, 2)), rng.normal(size=(m, 1))
    Z = X + independence * Z
    D = X + strength * Z[:, :1] + shock
    y = (X + D + noise * (shock + rng.normal(size=(m, 1))))[:, 0]
    X, D, Z = (spread * own + intercept for own in (X, D, Z))
    params, errors, _ = exact_two_stages(X, D, Z, y, np.ones(m), intercept=intercept)
    fit = quietly(flr.fit, X, y, endogenous=D, instruments=Z, intercept=intercept, cov_type="hc0")
    assert_allclose(fit.params, params, rtol=1e-8, atol=1e-8 * np.abs(params).max())
    assert_allclose(fit.stderr, errors["hc0"], rtol=1e-6)
