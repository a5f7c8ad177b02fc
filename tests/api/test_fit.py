"""``fit``: shapes, targets, weights and missing values, each entry against its own rows."""

import numpy as np
import pytest
from checks import assert_exact, assert_fits_rows, assert_same_bits, ordinary, quietly, with_gaps
from exact import exact_fit, standardised_error
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tables import model_options, tables

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.mark.parametrize("batch", [(), (1,), (6,), (2, 1, 3)], ids=str)
@pytest.mark.parametrize("targets", [(), (1,), (6,), (4, 5)], ids=str)
def test_shapes(batch, targets):
    # Sizes agree on purpose: nothing may be guessed from them.
    X, y = ordinary((*batch, 6, 2), targets)
    fit, shape = flr.fit(X, y), (*batch, *targets)
    assert fit.params.shape == fit.stderr.shape == (*shape, 3)
    assert fit.coef.shape == fit.aliased.shape == (*shape, 2)
    for name in ("intercept", "rss", "cost", "sigma", "r2", "n_obs", "rank", "cond", "ok"):
        assert np.shape(getattr(fit, name)) == shape
    predicted, residuals = fit.predict(X), fit.residuals(X, y)
    assert predicted.shape == residuals.shape == y.shape
    for problem in np.ndindex(batch):
        for target in np.ndindex(targets):
            column = (*problem, slice(None), *target)
            exact = exact_fit(X[problem], y[column])
            assert_exact(fit[problem + target] if shape else fit, exact)
            assert_allclose(predicted[column], exact.predict(X[problem]), rtol=0, atol=1e-10)
    assert_allclose(residuals, y - predicted, rtol=0, atol=1e-12)


def test_a_vector_is_one_feature_and_lists_will_do():
    fit = flr.fit([1, 2, 3, 4], [2, 3, 7, 8])
    assert_allclose(fit.params, [-0.5, 2.2], rtol=1e-15)
    assert_allclose([fit.rss, fit.cost, fit.df_resid], [1.8, 1.8 / 8, 2], rtol=1e-14)
    assert np.isscalar(fit.intercept)


def test_without_an_intercept_it_is_zero_and_not_among_the_parameters():
    fit = flr.fit(*ordinary((3, 8, 2)), intercept=False)
    assert fit.params.shape == (3, 2)
    assert fit.intercept.tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(), (12,), (3, 1), (3, 12)], ids=str)
def test_weights_broadcast_over_the_stack(shape):
    X, y = ordinary((3, 12, 2), (2,))
    weights = np.random.default_rng(0).uniform(0.1, 5, shape)
    fit = flr.fit(X, y, weights=weights)
    for problem, target in np.ndindex(3, 2):
        own = np.broadcast_to(weights, (3, 12))[problem]
        exact = exact_fit(X[problem], y[problem, :, target], weights=own)
        assert_exact(fit[problem, target], exact)
        assert_allclose(fit.cost[problem, target], exact.rss / 24, rtol=1e-9)


@settings(max_examples=100)
@given(st.data(), st.integers(1, 10), st.integers(1, 12) | st.sampled_from([65, 130]))
def test_each_entry_is_the_exact_fit_of_its_own_rows(data, problems, rows):
    table, options = data.draw(tables(problems * rows)), data.draw(model_options())
    min_rows = data.draw(st.sampled_from([1, 4]))
    X, y, weights = (
        None if part is None else part.reshape(problems, rows, *part.shape[1:]) for part in table
    )
    fit = quietly(flr.fit, X, y, weights=weights, missing="drop", min_rows=min_rows, **options)
    for problem in {0, problems // 2, problems - 1}:
        own = np.arange(problem * rows, (problem + 1) * rows)
        table.assert_fits(fit[problem], own, min_rows=min_rows, **options)


@pytest.mark.parametrize("targets", [3, 15, 16, 41])
@pytest.mark.parametrize("rows", [30, 2100])
@pytest.mark.parametrize("share", [0.02, 0.9])
def test_each_target_keeps_its_own_rows(targets, rows, share):
    X, y = ordinary((rows, 3), (41,))
    X, y = with_gaps(X, 0.02, seed=1), with_gaps(y, share)[:, :targets]
    y[:, 1] = np.arange(rows)  # one target has no gap
    weights = with_gaps(np.linspace(0.5, 2, rows), 0.1, seed=2, fill=0)
    fit = quietly(flr.fit, X, y, weights=weights, missing="drop")
    for target in range(0, targets, 1 if rows < 100 else 7):
        assert_fits_rows(fit[target], X, y[:, target], weights)


@pytest.mark.parametrize("targets", [4, 20])
def test_a_gap_can_make_a_column_constant_for_one_target(targets):
    X, y = ordinary((40, 3), (targets,))
    X[:, 1] = np.arange(40) == 7
    X[8, 2] = 1e9
    y[7, 1] = y[8, 2] = np.nan
    fit = quietly(flr.fit, X, y, missing="drop")
    assert fit.coef[1, 1] == 0
    for target in range(targets):
        assert_fits_rows(fit[target], X, y[:, target])


@pytest.mark.parametrize("targets", [6, 24])
def test_easy_and_hard_targets_share_a_design(targets):
    X, y = ordinary((50, 3), (targets,))
    y[:, 0] = 0
    y[:, 1] = X @ [1, 2, 3] + 1e-10 * y[:, 1]
    y[:, 2] += 1e12
    y[:, 3] *= 1e-200
    y[:, 4] *= 1e200
    fit = flr.fit(X, y)
    for target in range(targets):
        assert_exact(fit[target], exact_fit(X, y[:, target]))


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_a_stack_of_designs_with_thousands_of_targets_each(gaps):
    X, y = ordinary((3, 301, 3), (4001,))
    X[1, :, 2] = 2 * X[1, :, 0]
    X[2] += 1e6
    y, weights = with_gaps(y, gaps), with_gaps(np.ones((3, 301)), 0.1, fill=0)
    y[:, :, 777] = np.nan
    fit = quietly(flr.fit, X, y, weights=weights, missing="drop")
    for problem in range(3):
        for target in (0, 255, 256, 777, 778, 4000):
            own = y[problem, :, target]
            assert_fits_rows(fit[problem, target], X[problem], own, weights[problem])


def test_every_chunk_of_a_large_batch_lands_in_its_place():
    X, y = ordinary((7, 8, 2), (7,))
    picks = np.random.default_rng(0).integers(0, 7, 100_003)
    stack = np.array([exact_fit(X[at], y[at, :, 0]).params for at in range(7)])
    assert_allclose(flr.fit(X[picks], y[picks, :, 0]).params, stack[picks], rtol=0, atol=1e-10)
    targets = np.array([exact_fit(X[0], y[0, :, at]).params for at in range(7)])
    assert_allclose(flr.fit(X[0], y[0][:, picks]).params, targets[picks], rtol=0, atol=1e-10)


def test_a_progress_bar_changes_nothing(capsys):
    X, y = ordinary((500, 8, 2))
    silent = flr.fit(X, y)
    assert capsys.readouterr().err == ""
    assert_same_bits(flr.fit(X, y, progress=True), silent)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("ridge", [1e-14, 1e-17, 1e-19, 1e-22])
def test_a_faint_penalty_with_fewer_rows_than_features(ridge):
    X, y = ordinary((4, 7))
    options = {"ridge": ridge, "intercept": False}
    fit = quietly(flr.fit, X + 100, y, **options)
    assert standardised_error(fit.params, exact_fit(X + 100, y, **options)) <= 1e-10
