"""Features that are only rounding noise are dropped, and real ones in tiny units are kept."""

import numpy as np
import pytest
from checks import quietly
from layouts import on_every_path
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import FitWarning, Status

ROWS = 120
_rng = np.random.default_rng(0)
REAL, OTHER, ERRORS = _rng.normal(size=(3, ROWS))
SINE = np.sin(np.pi * np.arange(ROWS))  # about 1e-14, where 0 was meant
STEPS = np.diff(np.linspace(2000, 2012, ROWS + 1))  # 0.1, but for the rounding of 2000
CELSIUS = 36.9 + 0.5 * OTHER


def standardised(columns):
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


SCALES = standardised(np.c_[CELSIUS, 1.8 * CELSIUS + 32, CELSIUS + 273.15].astype("f4"))
# Some layouts repeat the rows, which would turn a chance correlation into evidence.
_columns = standardised(np.c_[REAL, OTHER, SINE, STEPS, SCALES[:, 1:] - SCALES[:, :1]])
Y = 2 + 3 * REAL + ERRORS - _columns @ np.linalg.lstsq(_columns, ERRORS)[0]


@on_every_path("singular problems")
class TestOnEveryPath:
    @pytest.mark.parametrize("noise", [SINE, STEPS], ids=["zeros", "constant"])
    def test_noise_is_dropped(self, layout, noise):
        fit, alone = layout.fit(np.c_[noise, REAL], Y), layout.exact(REAL, Y)
        assert fit.status == Status.RANK_DEFICIENT
        assert "aliased" in layout.lacks or fit.aliased.tolist() == [True, False]
        assert fit.coef[0] == 0
        assert_allclose(fit.coef[1], alone.coef[0], rtol=1e-6)

    def test_a_tiny_feature_with_an_effect_stays_beside_noise(self, layout):
        y = Y + 4 * OTHER
        assert layout.fit(np.c_[1e-15 * OTHER, REAL], y).status == Status.OK
        fit = layout.fit(np.c_[1e-15 * OTHER, REAL, SINE], y)
        assert (fit.status, fit.coef[2]) == (Status.RANK_DEFICIENT, 0)
        assert_allclose(fit.coef[:2], layout.exact(np.c_[1e-15 * OTHER, REAL], y).coef, rtol=1e-6)

    def test_an_ordinary_feature_without_an_effect_stays_beside_timestamps(self, layout):
        assert layout.fit(np.c_[1.7e18 + 1e15 * REAL, 1e-3 * OTHER], Y).status == Status.OK

    @pytest.mark.parametrize("scale", [1, 2], ids=["Fahrenheit", "Kelvin"])
    def test_a_dependence_standardised_in_float32(self, layout, scale):
        fit = layout.fit(np.c_[SCALES[:, [0, scale]], REAL.astype("f4")], Y + OTHER)
        assert fit.status == Status.RANK_DEFICIENT
        alone = layout.exact(np.c_[SCALES[:, 0], REAL], Y + OTHER)
        assert_allclose(fit.coef[:2], alone.coef[0] / 2, rtol=1e-3)


@pytest.mark.usefixtures("kernel")
class TestEvidence:
    def test_a_near_dependence_in_float32_stays_if_y_shows_it(self):
        X = np.c_[REAL, REAL + 1e-5 * OTHER].astype("f4")
        assert flr.fit(X, Y + 4 * OTHER).ok

    def test_each_target_decides_for_itself(self):
        targets = np.tile(np.c_[Y, Y + 4 * OTHER], 2000)
        fit = quietly(flr.fit, np.c_[1e-15 * OTHER, REAL], targets)
        assert_array_equal(fit.ok, np.tile([False, True], 2000))

    def test_each_target_has_the_covariance_of_its_own_features(self):
        X, targets = np.c_[1e-15 * OTHER, REAL], np.tile(np.c_[Y, Y + 4 * OTHER], 10)
        fit = quietly(flr.fit, X, targets, full_cov=True)
        assert_allclose(fit.cov[1], flr.fit(X, targets[:, 1]).cov, rtol=1e-8)

    def test_a_large_stack_drops_all_its_noise(self):
        rng = np.random.default_rng(1)
        X = rng.normal(size=(3000, 60, 3)) * [1, 1, 1e-16]
        X[::2, :, 2] *= 1e16
        fit = quietly(flr.fit, X, X[..., 0] + rng.normal(size=(3000, 60)))
        assert_array_equal(fit.aliased[:, 2], np.arange(3000) % 2 == 1)

    def test_a_perfect_fit_and_a_repeated_small_call(self):
        for _ in range(4):  # from the third on, a prepared solver takes the call
            assert quietly(flr.fit, np.c_[SINE, REAL], 2 + 3 * REAL).coef[0] == 0

    @pytest.mark.parametrize("cov_type", ["classical", "hc1"])
    def test_under_a_half_life(self, cov_type):
        fit = quietly(flr.fit_rolling, np.c_[SINE, REAL], Y, None, halflife=30, cov_type=cov_type)
        assert fit.aliased[-1].tolist() == [True, False]

    def test_without_an_intercept(self):
        fit = quietly(flr.fit, np.c_[SINE, STEPS, REAL], Y, intercept=False)
        assert_allclose(fit.coef, [0, *flr.fit(REAL, Y).params * [10, 1]], rtol=1e-9)

    @pytest.mark.parametrize("solver", ["normal", "lapack"])
    def test_a_noisy_constant_in_a_polynomial_without_an_intercept(self, solver):
        fit = quietly(flr.fit, np.c_[STEPS, REAL], Y, degree=2, intercept=False, solver=solver)
        assert fit.rank == 3
        assert_allclose(fit.rss, flr.fit(REAL, Y, degree=2).rss, rtol=1e-9)

    def test_the_terms_of_a_polynomial_go_with_their_feature(self):
        fit = quietly(flr.fit, np.c_[REAL, SINE], Y, degree=2)
        assert_allclose(fit.params[[0, 1, 3]], flr.fit(REAL, Y, degree=2).params, rtol=1e-9)
        assert_allclose(fit.params[[2, 4, 5]], 0, atol=1e-12)

    @pytest.mark.parametrize("solver", ["normal", "lapack"])
    @pytest.mark.parametrize("scale", ["standard", "range", "max"])
    def test_scaling_does_not_blow_up_noise_under_a_penalty(self, scale, solver):
        options = {"ridge": 1.0, "scale": scale, "solver": solver}
        fit = flr.fit(np.c_[SINE, REAL], Y, **options)
        assert_allclose(fit.coef, [0, *flr.fit(REAL, Y, **options).coef], rtol=1e-9, atol=1e-9)

    @pytest.mark.parametrize(
        "options",
        [
            {"lasso": 0.01, "scale": "standard"},
            {"lasso": [0.01, 0.02], "scale": "standard", "path": True},
            {"ridge": [0.0, 1.0], "path": True},
            {"bounds": (0, None)},
            {"cov_type": "hc3"},
            {"cov_type": "hac"},
            {"cov_type": "cluster", "clusters": np.arange(ROWS) % 7},
            {"absorb": np.arange(ROWS) % 7},
        ],
        ids=str,
    )
    @pytest.mark.parametrize("sign", [1, -1])
    def test_other_options_drop_the_same_feature(self, options, sign):
        fit = quietly(flr.fit, np.c_[sign * SINE, REAL], Y, **options)
        alone = quietly(flr.fit, REAL, Y, **options)
        assert_allclose(fit.coef[..., 0], 0, atol=1e-9)
        assert_allclose(fit.coef[..., 1], alone.coef[..., 0], rtol=1e-8)
        assert_allclose(fit.stderr[..., -1], alone.stderr[..., -1], rtol=1e-6)

    def test_the_history_of_a_descent_is_that_of_the_fit_without_noise(self):
        X = np.stack([np.c_[SINE, REAL], np.c_[OTHER + REAL, REAL]])
        fit = quietly(flr.gradient_descent, X, np.stack([Y, Y]), history=True)
        assert fit.status.tolist() == [Status.RANK_DEFICIENT, Status.OK]
        assert_allclose(fit.cost_history[[0, 1], fit.n_iter], fit.cost, rtol=1e-9)


def test_the_warning_says_how_to_keep_a_real_feature():
    with pytest.warns(FitWarning, match="'x0' .* rounding noise.* no effect.* rescale"):
        fit = flr.fit(np.c_[SINE, REAL], Y)
    assert_allclose(fit.stderr[[0, 2]], flr.fit(REAL, Y).stderr)
    assert flr.fit(np.c_[1e14 * SINE, REAL], Y).ok


def test_six_harmonics_of_monthly_data():
    for month in (np.arange(240.0), 12 * 2000 + np.arange(240.0)):
        angles = 2 * np.pi * np.outer(month, np.arange(1, 7)) / 12
        y = np.cos(angles[:, 0]) + np.random.default_rng(0).normal(size=240)
        fit = quietly(flr.fit, np.c_[np.cos(angles), np.sin(angles)], y)
        assert np.flatnonzero(fit.aliased).tolist() == [11]
        assert np.abs(fit.coef).max() < 2


@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1), ("f8", 1e7), ("f4", 1)])
def test_the_null_components_after_a_full_one_hot_encoding(dtype, unit):
    decomposition = pytest.importorskip("sklearn.decomposition")
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(4)[rng.integers(4, size=500)], np.eye(6)[rng.integers(6, size=500)]]
    y = X @ rng.normal(size=10) + rng.normal(size=500)
    fit = quietly(flr.fit, decomposition.PCA().fit_transform(unit * X.astype(dtype)), y)
    assert fit.status == Status.RANK_DEFICIENT
    assert np.flatnonzero(fit.aliased).tolist() == [8, 9]
    assert not fit.coef[8:].any()


@pytest.mark.filterwarnings("ignore::fastlinreg.FitWarning")
def test_a_pca_pipeline_scores_as_with_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn import datasets, decomposition, model_selection, pipeline, preprocessing

    from fastlinreg.sklearn import LinearRegression

    steps = preprocessing.StandardScaler(), decomposition.PCA(), LinearRegression()
    X, y = datasets.load_digits(return_X_y=True)
    scores = model_selection.cross_val_score(pipeline.make_pipeline(*steps), X, y)
    assert scores.min() > 0.4
    assert scores.max() < 0.65
