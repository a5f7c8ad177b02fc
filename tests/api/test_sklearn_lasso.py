"""The lasso, the elastic net and ``positive=True`` of ``fastlinreg.sklearn``."""

import numpy as np
import pandas as pd
import pytest
from checks import ordinary
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, optimum
from scipy import sparse
from sklearn import config_context, datasets, linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GroupKFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlinreg as flr
from fastlinreg import sklearn as ours
from fastlinreg.sklearn import _net_path

pytestmark = pytest.mark.filterwarnings("error::fastlinreg.FitWarning")

ROWS = np.arange(30)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, 30) * (ROWS != 4)
TIGHT = {"tol": 1e-13, "max_iter": 100_000}
ATTRIBUTES = ("coef_", "intercept_", "alpha_", "l1_ratio_", "alphas_", "mse_path_")


def assert_like_twin(name, options, X, y, weights=None):
    model = getattr(ours, name)(**options).fit(X, y, weights)
    twin = getattr(linear_model, name)(**options, **TIGHT).fit(X, y, weights)
    for attribute in (*ATTRIBUTES, "n_iter_", "dual_gap_"):
        assert hasattr(model, attribute) == hasattr(twin, attribute), attribute
        value, expected = getattr(model, attribute, 0), getattr(twin, attribute, 0)
        assert np.shape(value) == np.shape(expected), attribute
        if attribute in ATTRIBUTES:
            assert_allclose(value, expected, rtol=1e-7, atol=1e-9, err_msg=attribute)
    assert_allclose(model.predict(X), twin.predict(X), rtol=1e-7, atol=1e-9, strict=True)
    assert_array_equal(model.dual_gap_, 0)
    return model, twin


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize(
    ("container", "options", "weights"),
    [
        (pd.DataFrame, {}, None),
        (np.asarray, {"positive": True, "fit_intercept": False}, WEIGHTS),
        (sparse.csr_array, {}, WEIGHTS),
    ],
)
def test_changing_the_import_is_enough(name, targets, container, options, weights):
    X, y = ordinary((30, 6), targets)
    model, twin = assert_like_twin(name, options | {"alpha": 0.3}, container(X), y, weights)
    assert type(model.sparse_coef_) is type(twin.sparse_coef_)
    assert_array_equal(model.sparse_coef_.toarray() != 0, twin.sparse_coef_.toarray() != 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 8}),
        ("LassoCV", {"alphas": 8, "eps": 0.05, "fit_intercept": False}),
        ("LassoCV", {"alphas": [0.1, 2, 0.1, 0.01], "positive": True}),
        ("LassoCV", {"alphas": [0.1]}),
        ("ElasticNetCV", {"alphas": 8, "l1_ratio": [0.2, 1, 0.7]}),
        ("ElasticNetCV", {"alphas": [1, 0.01, 0.1], "l1_ratio": [0, 0.5]}),
        ("ElasticNetCV", {"alphas": 1.9 + 2.3e-16 * np.arange(5), "l1_ratio": 0.6}),
    ],
)
@pytest.mark.parametrize(
    ("container", "weights"), [(np.asarray, None), (sparse.coo_array, WEIGHTS)]
)
def test_the_choice_is_that_of_scikit_learn(name, options, container, weights):
    X, y = ordinary((30, 6), noise=2)
    assert_like_twin(name, options, container(X), y, weights)


@pytest.mark.parametrize(
    "cv",
    [
        LeaveOneOut(),
        TimeSeriesSplit(3),
        ShuffleSplit(11, train_size=0.5, test_size=0.3, random_state=0),
        [(ROWS // 2, ROWS[15:]), (ROWS[10:], ROWS // 3)],
        [(ROWS < 20, ROWS >= 20)],
    ],
    ids=["each row", "time", "overlapping", "repeated rows", "masks"],
)
def test_any_splitter_serves(cv, monkeypatch):
    monkeypatch.setattr(_net_path, "_BLOCK_VALUES", 20)
    X, y = ordinary((30, 4), noise=2)
    assert_like_twin("ElasticNetCV", {"alphas": 5, "cv": cv}, X, y, WEIGHTS + 0.1)


def test_a_positive_grid_starts_where_the_first_coefficient_enters():
    X, noise = ordinary((30, 2))
    y = X @ [20, -30] + noise
    largest = ours.ElasticNetCV(positive=True, alphas=2).fit(X, y, WEIGHTS).alphas_[0]
    for factor, count in ((1 + 1e-9, 0), (1 - 1e-9, 1)):
        model = ours.ElasticNet(factor * largest, positive=True).fit(X, y, WEIGHTS)
        assert np.count_nonzero(model.coef_) == count


def test_more_features_than_rows():
    X, y = ordinary((20, 300))
    assert_like_twin("LassoCV", {"alphas": 4, "eps": 0.1, "cv": 3}, X, y)


def test_the_default_choice_on_diabetes_is_that_of_auto():
    X, y = datasets.load_diabetes(return_X_y=True)
    model, _ = assert_like_twin("LassoCV", {}, X, y)
    assert_allclose(model.alpha_, flr.fit(X, y, lasso="auto").lasso, rtol=1e-12)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (ours.LinearRegression(positive=True), {"bounds": (0, None)}),
        (ours.Ridge(7, positive=True, max_iter=1), {"bounds": (0, None), "ridge": 7}),
        (ours.Lasso(0.25, tol=1, max_iter=1, selection="random"), {"lasso": 0.25}),
        (ours.ElasticNet(1, l1_ratio=0.25), {"lasso": 0.25, "ridge": 0.75 * WEIGHTS.sum()}),
    ],
)
def test_the_solution_is_exact_whatever_the_solvers_options(model, options):
    X, y = ordinary((30, 6))
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    exact = optimum(X, y, weights=WEIGHTS, **options)
    assert exact.at_rest.any()
    assert_optimal(model.fit(X, y, WEIGHTS).result_, exact)
    assert_array_equal(model.coef_, model.result_.coef)


def test_a_positive_ridge_takes_a_penalty_for_each_target():
    X, Y = ordinary((30, 6), (3,))
    alphas = np.array([1, 300, 20])
    alone = [ours.Ridge(a, positive=True).fit(X, y).coef_ for a, y in zip(alphas, Y.T, strict=True)]
    assert_allclose(ours.Ridge(alphas, positive=True).fit(X, Y).coef_, alone, rtol=1e-9)


def test_the_choice_does_not_depend_on_units_or_offsets():
    X, y = ordinary((30, 3))
    plain, tiny = ours.LassoCV().fit(X, y), ours.LassoCV().fit(1e-21 * X, 1e-8 * y)
    assert_allclose(tiny.coef_, 1e13 * plain.coef_, rtol=1e-8)
    X[:, 0] = 2.0**20 * np.round(100 * X[:, 0])
    near, far = (ours.LassoCV(alphas=[0.1, 1]).fit(X + np.r_[at, 0, 0], y) for at in (0, 1.7e18))
    assert_allclose(far.mse_path_, near.mse_path_, rtol=1e-8)


def test_a_constant_target_gives_zeros():
    model = ours.ElasticNetCV().fit(ordinary((30, 3))[0], np.full(30, 0.1), WEIGHTS)
    assert_array_equal(model.alphas_, 1e-15)
    assert_array_equal(model.coef_, 0)


def test_ties_warn_once_and_only_if_all_the_rows_have_them():
    X, y = ordinary((30, 3))
    X[6:, 1] = X[6:, 0]  # a copy, to the split that holds out the first rows
    ours.LassoCV(alphas=5).fit(X, y)
    X[:, 1] = X[:, 0]
    with pytest.warns(flr.FitWarning, match="tie") as caught:
        model = ours.LassoCV(alphas=[1e-3, 1e-2]).fit(X, y)
    assert [one.filename for one in caught] == [__file__]
    assert model.dual_gap_ == 0


def test_a_fit_that_failed_claims_no_gap():
    X, y = ordinary((30, 3))
    with pytest.warns(flr.FitWarning, match="NONFINITE"):
        assert ours.Lasso(1e-9).fit(1e-200 * X, 1e200 * y).dual_gap_ == np.inf


@pytest.mark.parametrize("name", ["LassoCV", "ElasticNetCV", "RidgeCV"])
def test_groups_and_weights_are_routed_through_a_pipeline(name):
    X, y = ordinary((30, 4), noise=2)
    groups, make = ROWS % 7, lambda cv: getattr(ours, name)(alphas=[0.1, 1], cv=cv)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        make(GroupKFold(3)).fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = make(GroupKFold(3)).set_fit_request(sample_weight=True)
        make_pipeline(scaler, model).fit(X, y, groups=groups, sample_weight=WEIGHTS)
        given = make(GroupKFold(3).split(X, y, groups)).fit(scaler.transform(X), y, WEIGHTS)
        with pytest.raises(TypeError, match="groups"):
            make(3).fit(X, y, groups=groups)
    judged = "best_score_" if name == "RidgeCV" else "mse_path_"
    assert_allclose(getattr(model, judged), getattr(given, judged), rtol=1e-12)
    assert_allclose(model.coef_, given.coef_, rtol=1e-12)


def test_features_are_selected_by_their_zeros():
    X, y = ordinary((30, 8))
    model, twin = (SelectFromModel(m.Lasso(0.1)).fit(X, y) for m in (ours, linear_model))
    assert_array_equal(model.get_support(), twin.get_support())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ours.Lasso(-1), "alpha"),
        (ours.Lasso(selection="best"), "selection"),
        (ours.ElasticNet(l1_ratio=2), "l1_ratio"),
        (ours.ElasticNet(tol=-1), "tol"),
        (ours.LassoCV(alphas=[1, -1]), "alphas must be finite and not negative"),
        (ours.LassoCV(alphas=[1, np.inf]), "alphas must be finite"),
        (ours.LassoCV(alphas=[]), "at least one"),
        (ours.LassoCV(cv=31), "n_splits"),
        (ours.LassoCV(cv=[]), "no splits"),
        (ours.LassoCV(cv=[(ROWS[5:], [4])]), "no weight"),
        (ours.ElasticNetCV(l1_ratio=[0.5, 2]), "l1_ratio must be from 0 to 1"),
        (ours.ElasticNetCV(l1_ratio=[0, 1]), "pass the candidates"),
    ],
)
def test_bad_parameters_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*ordinary((30, 2)), WEIGHTS)


def test_bad_data_are_refused():
    X, Y = ordinary((30, 2), (2,))
    with pytest.raises(ValueError, match="1d array"):
        ours.LassoCV().fit(X, Y)
    with pytest.raises(ValueError, match="must not be negative"):
        ours.LassoCV().fit(X, Y[:, 0], -WEIGHTS)
