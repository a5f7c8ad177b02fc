"""``fastlinreg.sklearn`` beside the estimators that it stands in for."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from checks import ordinary, quietly
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastlinreg as flr
from fastlinreg import sklearn as ours
from fastlinreg.sklearn import _ridge

pytestmark = pytest.mark.filterwarnings("error::fastlinreg.FitWarning")

ALPHAS = np.geomspace(0.01, 100, 9)
TWINS = [
    ("LinearRegression", {}),
    ("Ridge", {"alpha": 3}),
    ("RidgeCV", {"alphas": ALPHAS}),
    ("RidgeCV", {"alphas": ALPHAS, "alpha_per_target": True}),
    ("RidgeCV", {"alphas": [1, 30, 1]}),
    ("RidgeCV", {"alphas": ALPHAS[::2], "cv": 3}),
    ("RidgeCV", {"alphas": ALPHAS, "scoring": "neg_mean_absolute_error"}),
    ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True}),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ours.__all__)
def test_scikit_learns_own_checks_pass(name):
    with warnings.catch_warnings(action="ignore", category=flr.FitWarning):  # singular data
        results = check_estimator(getattr(ours, name)(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("name", sorted(set(ours.__all__) & set(linear_model.__all__)))
def test_every_parameter_is_accepted(name):
    theirs = list(inspect.signature(getattr(linear_model, name)).parameters)
    assert list(inspect.signature(getattr(ours, name)).parameters) == theirs


@pytest.mark.parametrize(("name", "options"), TWINS)
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize(("intercept", "weighted"), [(True, False), (True, True), (False, True)])
def test_changing_the_import_is_enough(name, options, targets, intercept, weighted):
    X, y = ordinary((24, 5), targets, noise=2)
    X = pd.DataFrame(X, columns=list("abcde"))
    weights = np.random.default_rng(0).uniform(0.2, 3, 24) if weighted else None
    model, twin = (
        getattr(module, name)(fit_intercept=intercept, **options).fit(X, y, sample_weight=weights)
        for module in (ours, linear_model)
    )
    for attribute in ("coef_", "intercept_", "rank_", "alpha_", "best_score_", "cv_results_"):
        if hasattr(twin, attribute):
            value, expected = getattr(model, attribute), getattr(twin, attribute)
            assert np.shape(value) == np.shape(expected), attribute
            assert_allclose(value, expected, rtol=1e-7, err_msg=attribute)
    assert getattr(model, "solver_", None) == getattr(twin, "solver_", None)
    assert_array_equal(model.feature_names_in_, twin.feature_names_in_)
    assert model.predict(X).shape == twin.predict(X).shape
    assert_allclose(model.predict(X), twin.predict(X), rtol=1e-7)


def test_ridge_takes_a_penalty_for_each_target():
    X, Y = ordinary((20, 3), (3,))
    model, twin = (module.Ridge(np.array([1, 30, 1])).fit(X, Y) for module in (ours, linear_model))
    assert_allclose(model.predict(X), twin.predict(X))
    assert_array_equal(model.result_.ridge, [1, 30, 1])
    with pytest.raises(ValueError, match="one value for each target"):
        ours.Ridge([1, 2]).fit(X, Y)


def test_a_ridge_too_large_to_factor_takes_a_penalty_for_each_target():
    size, alphas = 10_001, np.array([3.0, 1.0, 3.0])
    Y = np.random.default_rng(0).normal(size=(size, 3))
    model = ours.Ridge(alphas, fit_intercept=False).fit(sparse.eye_array(size, format="csr"), Y)
    assert model.solver_ == "sparse_cg"
    assert_allclose(model.coef_.T, Y / (1 + alphas))


def test_targets_in_blocks_choose_one_ridge(monkeypatch):
    monkeypatch.setattr(_ridge, "_PATH_VALUES", 100)
    X, Y = ordinary((24, 5), (5,), noise=2)
    model, twin = (module.RidgeCV(ALPHAS).fit(X, Y) for module in (ours, linear_model))
    assert model.alpha_ == twin.alpha_
    assert_allclose(model.best_score_, twin.best_score_)


@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "LinearRegression", "_Solution"])
def test_older_pickles_find_their_classes(name):
    assert pickle.loads(f"cfastlinreg.sklearn\n{name}\n.".encode()).__name__ == name


@pytest.mark.parametrize("name", ours.__all__)
def test_sparse_input_gives_the_dense_fit(name):
    X, y = ordinary((40, 3))
    X[X < 0] = 0
    dense, thin = (getattr(ours, name)().fit(design, y) for design in (X, sparse.csc_array(X)))
    assert_allclose(thin.predict(sparse.csr_array(X)), dense.predict(X), rtol=1e-7)


def test_the_descent_reaches_the_direct_solution():
    X, y = ordinary((40, 3))
    model = ours.GradientDescentRegressor(alpha=2, scale=None, method="conjugate").fit(X, y)
    assert_allclose(model.coef_, linear_model.Ridge(2).fit(X, y).coef_, rtol=1e-7)
    assert len(model.result_.cost_history) == model.n_iter_ + 1


def test_the_whole_result_has_the_names_of_a_frame():
    X, y = ordinary((20, 2))
    frame = pd.DataFrame({"cm": X[:, 0], "age": X[:, 1], "mm": 10 * X[:, 0]})
    with pytest.warns(flr.FitWarning, match="'cm', 'mm'") as caught:
        model = ours.LinearRegression().fit(frame, y)
    assert caught[0].filename == __file__
    assert model.result_.names == ["intercept", "cm", "age", "mm"]
    model.coef_[:] = 0
    assert_array_equal(model.predict(frame), model.intercept_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ours.LinearRegression(positive="yes"), "positive"),
        (ours.Ridge(solver="exact"), "solver"),
        (ours.Ridge(-1), "negative"),
        (ours.RidgeCV(cv=3, alpha_per_target=True), "cv=None"),
        (ours.GradientDescentRegressor([0.1, 0.3]), "single value"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*ordinary((20, 2)))


def test_a_grid_search_over_a_pipeline_in_two_processes():
    X, y = ordinary((40, 6), noise=3)
    models = [
        ours.LinearRegression(),
        ours.Ridge(5),
        ours.RidgeCV(),
        ours.GradientDescentRegressor(),
    ]
    twins = [getattr(linear_model, type(m).__name__)(**m.get_params()) for m in models[:3]]
    pipeline = make_pipeline(StandardScaler(), ours.Ridge())
    try:
        search = GridSearchCV(pipeline, {"ridge": models}, n_jobs=2, error_score="raise").fit(X, y)
    finally:
        get_reusable_executor(reuse=True).shutdown()
    expected = GridSearchCV(pipeline, {"ridge": [*twins, twins[0]]}).fit(X, y)
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, expected)), rtol=1e-7)


@pytest.mark.parametrize("options", [{"cv": 3}, {"store_cv_results": True}, {}], ids=str)
def test_weights_are_routed(options):
    X, y = ordinary((24, 5), noise=2)
    weights = np.random.default_rng(0).uniform(0.2, 3, 24)
    with config_context(enable_metadata_routing=True):
        model, twin = (
            module.RidgeCV(ALPHAS, **options).fit(X, y, sample_weight=weights)
            for module in (ours, linear_model)
        )
    assert model.alpha_ == twin.alpha_
    assert_allclose(model.best_score_, twin.best_score_)
    assert_allclose(model.coef_, twin.coef_)


@pytest.mark.parametrize(
    "options", [{"store_cv_results": True}, {"scoring": "neg_mean_squared_error"}], ids=str
)
def test_a_column_of_timestamps_does_not_change_the_choice_of_a_wide_ridge(options):
    X, y = ordinary((30, 40))
    X[:, 0] = 1.7e12 + 1e9 * X[:, 0]
    model, plain = (ours.RidgeCV(ALPHAS, **given).fit(X, y) for given in (options, {}))
    assert model.alpha_ == plain.alpha_
    assert_allclose(model.best_score_, plain.best_score_, rtol=1e-6)
    nanoseconds = X * np.r_[1e7, np.ones(39)]
    for design in (nanoseconds, sparse.csr_array(X)):
        with pytest.raises(ValueError, match="differ in spread"):
            model.fit(design, y)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_predictions_do_not_cancel_on_timestamps(name, container):
    steps = 2.0**20 * np.arange(40)[:, None]
    y = ordinary((40, 1))[1] + steps[:, 0] / 4e5
    X = container(1.7e18 + steps)
    model = getattr(ours, name)().fit(X, y)
    assert_allclose(model.predict(X), getattr(ours, name)().fit(steps, y).predict(steps), rtol=1e-9)
    model.intercept_ = 0.0
    assert_allclose(model.predict(X), (1.7e18 + steps) @ model.coef_)
    model.fit(X, y).coef_[:] = 0
    assert_array_equal(model.predict(X), model.intercept_)


def test_far_columns_are_paired_by_position_and_targets_keep_their_order():
    X, Y = ordinary((20, 2), (4,))
    X, alphas = pd.DataFrame(X + 1e5), np.array([30, 1, 5, 1])
    model, twin = (module.Ridge(alphas).fit(X, Y) for module in (ours, linear_model))
    assert_allclose(model.predict(X[[1, 0]]), twin.predict(X[[1, 0]]), rtol=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_plain_input_is_checked_as_scikit_learn_does(value):
    X, y = ordinary((30, 2))
    X[:, 1] = 1
    frame, spoilt = pd.DataFrame(X, columns=["a", "b"]), X.copy()
    spoilt[3, 1] = value  # where the coefficient is 0
    model = ours.Ridge().fit(frame, pd.Series(y))
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["b", "a"]])
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    for call in (model.predict, lambda X: ours.Ridge().fit(X, y)):
        with pytest.raises(ValueError, match="Input X contains"):
            call(spoilt)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [ours.LinearRegression, ours.Lasso, ours.LassoCV, ours.RidgeCV])
def test_a_refused_fit_leaves_the_estimator_as_it_was(kind):
    X, y = ordinary((30, 3))
    model, spoilt = kind(), np.where(X > 2, np.inf, X)
    with pytest.raises(ValueError, match="Input X contains"):
        model.fit(spoilt, y)
    assert not hasattr(model, "n_features_in_")
    before = quietly(model.fit, X[:, :2], y).predict(X[:, :2])
    with pytest.raises(ValueError, match="Input X contains"):
        model.fit(spoilt, y)
    assert_array_equal(model.predict(X[:, :2]), before)


@pytest.mark.parametrize("name", sorted(set(ours.__all__) & set(linear_model.__all__)))
def test_an_estimator_is_an_instance_of_the_class_that_it_replaces(name):
    model = getattr(ours, name)().fit(*ordinary((40, 3)))
    assert isinstance(model, getattr(linear_model, name))
    assert isinstance(model.result_, flr.Fit)


def test_ransac_takes_our_linear_regression():
    X, y = ordinary((100, 3))
    y[:10] += 100
    found, expected = (
        linear_model.RANSACRegressor(module.LinearRegression(), random_state=0).fit(X, y)
        for module in (ours, linear_model)
    )
    assert_array_equal(found.inlier_mask_, expected.inlier_mask_)
    assert_allclose(found.predict(X), expected.predict(X))
