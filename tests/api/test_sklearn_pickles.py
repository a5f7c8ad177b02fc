"""A pickled estimator grows with its coefficients, and not with their covariance."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastlinreg import sklearn as ours


def problem(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_features + 100, n_features))
    return X, X[:, 0] + rng.normal(size=len(X))


@pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.Ridge(),
        ours.RidgeCV(),
        ours.Lasso(0.2),
        ours.ElasticNet(0.4),
        ours.LassoCV(alphas=[0.2, 0.3], cv=2),
        ours.ElasticNetCV(alphas=[0.4, 0.5], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_large_covariance_is_left_out(model):
    X, y = problem(520)
    pickled = pickle.dumps(model.fit(X, y))
    assert len(pickled) < 6 * model.coef_.nbytes
    loaded = pickle.loads(pickled)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.result_.stderr, model.result_.stderr)
    if not model.result_.lasso:  # so large a lasso keeps no covariance in the first place
        assert model.result_.cov.shape == (521, 521)  # pickling leaves the estimator whole


def test_a_moderate_covariance_is_kept():
    model = ours.LinearRegression().fit(*problem(100))
    assert_array_equal(pickle.loads(pickle.dumps(model)).result_.cov, model.result_.cov)


def test_predictions_far_from_zero_keep_their_digits():
    X, y = problem(30)
    X[:, 0] += 1e13
    model = ours.Ridge().fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
