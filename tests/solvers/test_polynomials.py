"""``degree=``: the terms, their names, and accuracy far from zero."""

import numpy as np
import pytest
from checks import assert_exact, assert_fits_rows, ordinary
from exact import exact_fit
from layouts import on_every_path
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.mark.parametrize(("width", "degree"), [(1, 4), (2, 2), (3, 3), (11, 2)])
def test_terms_come_in_the_order_of_scikit_learn(width, degree):
    X, y = ordinary((200, width))
    expansion = PolynomialFeatures(degree, include_bias=False).fit(X)
    fit, by_columns = flr.fit(X, y, degree=degree), flr.fit(expansion.transform(X), y)
    assert_allclose(fit.params, by_columns.params, rtol=0, atol=1e-9)
    assert_allclose(fit.stderr, by_columns.stderr, rtol=1e-6)
    assert_allclose(fit.predict(X), by_columns.predict(expansion.transform(X)), atol=1e-9)
    assert list(fit.names[1:]) == list(expansion.get_feature_names_out())


@on_every_path("degree", "all digits")
def test_degree_seven_in_unix_seconds(layout):
    rng = np.random.default_rng(0)
    seconds = 1.7e9 + np.sort(rng.uniform(0, 86_400, 40))
    y = 20 + 5 * np.sin((seconds - 1.7e9) / 14_000) + rng.normal(0, 0.1, 40)
    fit = layout.check(seconds, y, degree=7)
    later = seconds[:, None] + 30
    assert_allclose(fit.predict(later), layout.exact(seconds, y, degree=7).predict(later), 1e-9)


@on_every_path("degree")
def test_products_with_each_option(layout):
    X, y = ordinary((25, 2))
    X += [2000, -30]
    layout.check(X, y, degree=3)
    layout.check(X, y, degree=2, weights=np.linspace(0, 3, 25))
    layout.check(X, y, degree=2, intercept=False)
    for scale in (None, "standard", "range", "max"):
        layout.check(X, y, degree=2, ridge=0.7, scale=scale)


@on_every_path("degree", "singular problems")
def test_dependent_terms_get_the_smallest_coefficients_in_the_callers_basis(layout):
    X, y = ordinary((18, 1))
    flag = np.arange(18.0) % 2
    layout.check(np.column_stack([X, flag]), y, degree=2)  # a flag is its own square
    layout.check(np.arange(18.0) % 3 + 10, y, degree=4)
    layout.check(np.column_stack([X, np.full(18, 3.0)]), y, degree=2)


@on_every_path("degree", "extreme units")
def test_powers_of_large_and_small_values(layout):
    X, y = ordinary((14, 1))
    for unit in (1e-60, 1e60):
        layout.check(X * unit, y, degree=4)


def test_each_problem_of_a_stack_has_its_own_origin():
    X, y = ordinary((9, 20, 1))
    X += 10.0 ** np.arange(9)[:, None, None]
    fit = flr.fit(X, y, degree=3)
    for at, predicted in enumerate(fit.predict(X)):
        exact = exact_fit(X[at], y[at], degree=3)
        assert_exact(fit[at], exact)
        assert_allclose(predicted, exact.predict(X[at]), rtol=0, atol=1e-9)


def test_an_expansion_too_large_is_refused():
    with pytest.raises(ValueError, match="GB"):
        flr.fit(*ordinary((5, 100)), degree=10)


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_products_of_indicators_under_a_scaled_penalty(kernel, degree, intercept):
    rng = np.random.default_rng(0)
    X, y, weights = np.eye(3)[rng.integers(0, 3, 50)], rng.normal(size=50), rng.random(50)
    options = {"degree": degree, "intercept": intercept, "ridge": 1, "scale": "standard"}
    assert_fits_rows(flr.fit(X, y, weights=weights, **options), X, y, weights, **options)


def test_one_penalised_row_leaves_no_degree_of_freedom(kernel):
    assert flr.fit([3.048366370020398], [1.9], degree=2, ridge=0.25).df_resid == 0
