"""Lists of penalties, cross-validation, paths and ``each``, through the public functions."""

import warnings

import numpy as np
import pandas as pd
import pytest
from checks import assert_same_bits, conditioned, ordinary, quietly, with_gaps
from exact import exact_fit
from layouts import LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, optimum
from scipy import optimize, sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import fastlinreg as flr
from fastlinreg import Status
from fastlinreg._plan import forced

LASSOS, RIDGES = [0.03, 1.0, 0.003, 0.2], [30.0, 0.01, 1.0]


@pytest.mark.parametrize("route", ["paths", "lapack"])
def test_the_diabetes_features_enter_in_their_known_order(kernel, route):
    with forced(route):
        path = flr.fit(*load_diabetes(return_X_y=True), lasso="auto", path=True, cv=False)
    assert not path.coef[0].any()
    assert path.coef[1].any()
    entry = (path.coef != 0).argmax(axis=0)
    size = np.abs(
        path.coef[entry, range(10)]
    )  # of two that enter in one step, the earlier is larger
    assert list(np.lexsort((-size, entry)) + 1) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert_allclose(path.lasso[-1], path.lasso[0] / 1000)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("positive", [False, True])
def test_auto_picks_what_lassocv_picks(kernel, convert, positive):
    X, y = load_diabetes(return_X_y=True)
    weights = 1.0 + np.arange(len(y)) % 3
    theirs = LassoCV(tol=1e-12, max_iter=10**6, positive=positive).fit(X, y, weights)
    with warnings.catch_warnings(action="error"):
        ours = flr.fit(
            convert(X), y, weights=weights, lasso="auto", bounds=(0, None) if positive else None
        )
    assert_allclose(ours.lasso, theirs.alpha_, rtol=1e-12)
    assert_allclose(ours.cv_error, theirs.mse_path_.mean(axis=1).min(), rtol=1e-9)
    assert_allclose(ours.coef, theirs.coef_, atol=1e-5)


def exact_errors(X, y, weights, labels, candidates, **options):
    """The mean of the folds' weighted mean squared errors, from exact fits."""
    errors = np.zeros(len(candidates))
    for at, penalties in enumerate(candidates):
        solve = optimum if "lasso" in penalties or "bounds" in options else exact_fit
        for label in (folds := np.unique(labels)):
            out = labels == label
            fit = solve(X[~out], y[~out], weights=weights[~out], **options, **penalties)
            terms = np.c_[X[out], X[out] ** 2] if options.get("degree") else X[out]
            residuals = y[out] - terms @ fit.coef - fit.params[0] * fit.has_intercept
            errors[at] += np.average(residuals**2, weights=weights[out]) / len(folds)
    return errors


def contiguous(n_rows, n_folds):
    sizes = [len(test) for _, test in KFold(n_folds).split(np.arange(n_rows))]
    return np.repeat(range(n_folds), sizes)


LISTS = {
    "lasso": ({"lasso": LASSOS}, [{"lasso": one} for one in LASSOS]),
    "ridge": ({"ridge": RIDGES}, [{"ridge": one} for one in RIDGES]),
    "both": (
        {"ridge": RIDGES[:2], "lasso": LASSOS[:2]},
        [{"ridge": r, "lasso": one} for r in RIDGES[:2] for one in LASSOS[:2]],
    ),
}
PLACINGS = ["alone", "stack", "few_targets", "targets_with_gaps", "group", "window", "sparse"]


@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.parametrize("listed", LISTS)
@pytest.mark.parametrize(
    "options", [{}, {"intercept": False, "scale": "standard"}, {"degree": 2, "bounds": (-1, 1)}]
)
def test_folds_are_those_of_the_usable_rows(kernel, placing, listed, options):
    X, y = ordinary((15, 1 if "degree" in options else 3), seed=4, noise=2)
    weights, (given, candidates) = np.r_[0, 0, 1 + np.arange(13) % 3], LISTS[listed]
    errors = exact_errors(X[2:], y[2:], weights[2:], contiguous(13, 3), candidates, **options)
    rng = np.random.default_rng(0)
    fit = quietly(LAYOUTS[placing].place, X, y, weights, rng, given | options | {"cv": 3})
    assert_allclose(fit.cv_error, errors.min(), rtol=1e-8)
    best = candidates[np.flatnonzero(errors <= errors.min() * (1 + 1e-12))[0]]
    if np.sort(errors)[1] > errors.min() * (1 + 1e-9):
        assert (fit.ridge, fit.lasso) == (best.get("ridge", 0), best.get("lasso", 0))
    alone = quietly(flr.fit, X, y, weights=weights, ridge=fit.ridge, lasso=fit.lasso, **options)
    assert_allclose([*fit.params, fit.sigma], [*alone.params, alone.sigma], rtol=1e-8)


@pytest.mark.parametrize("route", ["paths", "lapack"])
@pytest.mark.parametrize("n_labels", [3, 40])
def test_folds_by_label_in_every_layout(kernel, route, n_labels):
    X, y = ordinary((90, 2), noise=3)
    codes, keys = np.arange(90) * 7 % n_labels, np.arange(90) % 2
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "key": keys})
    frame["fold"] = pd.array([f"f{code}" for code in codes], "string")
    frame.loc[88, "fold"] = None
    options = {"lasso": LASSOS[:2], "path": True, "missing": "drop"}

    def expected(rows):
        rows = rows[rows != 88]
        return exact_errors(
            X[rows], y[rows], np.ones(len(rows)), codes[rows], LISTS["lasso"][1][:2]
        )

    with forced(route):
        groups = flr.fit_groups(["a", "b"], "y", "key", data=frame, cv="fold", **options)
        windows = quietly(flr.fit_rolling, X, y, 9, cv=frame["fold"], min_rows=8, **options)
        stack = flr.fit(
            X[:20].reshape(2, 10, 2), y[:20].reshape(2, 10), cv=codes[:20].reshape(2, 10), **options
        )
    assert_allclose(groups.get(0).cv_error, expected(np.arange(0, 90, 2)), rtol=1e-8)
    assert_array_equal(groups.n_obs, [[44, 45]] * 2)
    assert_allclose(windows.cv_error[:, -1], expected(np.arange(81, 90)), rtol=1e-8)
    assert_allclose(stack.cv_error[:, 1], expected(np.arange(10, 20)), rtol=1e-8)


@pytest.mark.parametrize("route", ["paths", "lapack"])
def test_timestamps_and_extreme_units_do_not_change_the_choice(kernel, route):
    X, y = ordinary((40, 3), noise=3)
    X = np.round(X * 64) / 64
    with forced(route):
        plain = flr.fit(X, y, lasso="auto", scale="standard")
        moved = flr.fit(
            np.add(X, [2.0**40, 0, 0]) * [1, 1e-100, 1e90],
            y * 1e120,
            lasso="auto",
            scale="standard",
        )
    with forced(route):
        tiny = flr.fit(X * 1e-150, y * 1e-150, lasso="auto")
    assert_allclose(tiny.coef, flr.fit(X, y, lasso="auto").coef)
    assert_allclose([moved.lasso, moved.cv_error], [plain.lasso * 1e120, plain.cv_error * 1e240])


@pytest.mark.parametrize(
    "options", [{"lasso": 0.1}, {"lasso": LASSOS}, {"ridge": flr.each(2.0), "bounds": (0, 1)}]
)
def test_a_half_life_is_weights_that_decay(kernel, options):
    X, y = ordinary((40, 3), noise=2)
    fit = quietly(flr.fit_rolling, X, y, 20, halflife=8, **options)[-1]
    decay = 0.5 ** (np.arange(20)[::-1] / 8)
    weighted = quietly(flr.fit, X[-20:], y[-20:], weights=decay, **options)
    assert_allclose(
        [*fit.params, fit.rss, fit.lasso], [*weighted.params, weighted.rss, weighted.lasso]
    )
    rows, used = decay.sum() ** 2 / (decay**2).sum(), 20 - weighted.df_resid
    assert_allclose(
        [fit.df_resid, fit.sigma**2], [rows - used, fit.rss / decay.sum() / (1 - used / rows)]
    )


@pytest.mark.parametrize("route", ["lanes", "lapack"])
def test_degrees_of_freedom_are_the_trace_of_the_fit_s_derivative(kernel, route):
    X, y = ordinary((12, 5))
    options = {"lasso": 0.3, "ridge": 4.0, "total": 1}
    with forced(route):
        fit, moved = flr.fit(X, y, **options), flr.fit(X, y[:, None] + 1e-5 * np.eye(12), **options)
    assert 1 < np.count_nonzero(fit.coef) < 5
    trace = np.trace(moved.predict(X) - fit.predict(X)[:, None]) / 1e-5
    assert_allclose(12 - fit.df_resid, trace, rtol=1e-6)


def _all_layouts(X, Y, **options):
    """The fits of a stack (3, m, n) with targets (3, m, 4), each of shape (..., 3, 4)."""
    da = pytest.importorskip("dask.array")

    import fastlinreg.dask

    rows, keys = (X.reshape(-1, X.shape[2]), Y.reshape(-1, 4)), np.repeat(range(3), X.shape[1])
    yield flr.fit(X, Y, **options)
    yield flr.fit_groups(*rows, keys, **options)
    yield flr.Accumulator().update(*rows, groups=keys).fit(**options)
    lazy = da.from_array(X, (2, 7, -1)), da.from_array(Y, (2, 7, 3))
    yield fastlinreg.dask.fit(*lazy, **options)
    lazy = da.from_array(rows[0], (7, -1)), da.from_array(rows[1], (7, 3))
    yield fastlinreg.dask.fit_groups(*lazy, keys, **options)
    with forced("lapack"):
        yield flr.fit(X, Y, **options)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
@pytest.mark.parametrize("shape", [(3, 4), (4,), (3, 1)])
def test_each_problem_and_target_can_have_its_own_penalty(kernel, name, shape):
    X, Y = ordinary((3, 14, 3), (4,))
    values = np.arange(np.prod(shape)).reshape(shape) / 8
    own = np.broadcast_to(values, (3, 4))
    expected = [
        [flr.fit(X[i], Y[i, :, j], **{name: own[i, j]}).params for j in range(4)] for i in range(3)
    ]
    for fit in _all_layouts(X, Y, **{name: flr.each(values)}):
        assert_allclose(fit.params, expected, rtol=1e-9)
        assert_array_equal(getattr(fit, name), own)


def test_each_among_many_targets_windows_and_wide_designs(kernel):
    X, Y = ordinary((30, 4), (40,))
    values = np.linspace(0.01, 1, 40)
    with forced("many targets"):
        assert_optimal(
            flr.fit(X, Y, lasso=flr.each(values))[29], optimum(X, Y[:, 29], lasso=values[29])
        )
    rolling = flr.fit_rolling(X, Y[:, 0], 10, lasso=flr.each(values[:30]))
    assert_optimal(rolling[20], optimum(X[11:21], Y[11:21, 0], lasso=values[20]))
    X, Y = ordinary((20, 300), (8,))
    wide = flr.fit(X, Y, ridge=flr.each(values[:8]))
    assert_allclose(wide.coef[5], flr.fit(X, Y[:, 5], ridge=values[5]).coef, atol=1e-10)


@pytest.mark.parametrize(("name", "candidates"), [("ridge", [1.0, 0.0, 30.0]), ("lasso", LASSOS)])
def test_a_path_holds_each_candidate_s_fit(kernel, name, candidates):
    X, Y = ordinary((3, 14, 3), (4,))
    alone = [flr.fit(X, Y, **{name: one}) for one in candidates]
    for path in _all_layouts(X, Y, path=True, **{name: candidates}):
        assert path.shape == (len(candidates), 3, 4)
        assert_array_equal(getattr(path, name)[:, 1, 2], candidates)
        for figure in ("params", "sigma", "r2", "n_obs"):
            assert_allclose(
                getattr(path, figure), [getattr(one, figure) for one in alone], rtol=1e-8
            )
    chosen = quietly(flr.fit, X, Y, **{name: candidates})
    assert_allclose(path.best().params, chosen.params, rtol=1e-8)
    assert_allclose(path.best().cv_error, chosen.cv_error, rtol=1e-7)
    assert_allclose(path.predict(X), [one.predict(X) for one in alone], rtol=1e-8)


def test_a_path_of_windows_keeps_its_rows_keys_and_lag():
    X, y = ordinary((40, 2))
    frame = pd.DataFrame(np.c_[X, y], np.arange(100, 140), ["a", "b", "y"]).assign(key=[0, 1] * 20)
    options = {"data": frame, "groups": "key", "lag": 1, "weights": np.arange(1, 41)}
    with warnings.catch_warnings(action="error"):
        path = flr.fit_rolling(["a", "b"], "y", 8, lasso=LASSOS, path=True, **options)
    one = flr.fit_rolling(["a", "b"], "y", 8, lasso=LASSOS[2], **options)
    assert_allclose(path.get(1)[2].loglik, one.get(1).loglik)
    assert_allclose(path.predict(frame)[2], one.predict(frame))
    assert_array_equal(path.status[2], one.status)
    assert list(path.to_frame().index) == list(frame.index) * 4


@pytest.mark.parametrize("route", ["lanes", "lapack"])
@pytest.mark.parametrize("cond", [10, 1e5, 1e9])
@pytest.mark.parametrize("shape", [(14, 4), (6, 9)])
def test_leave_one_out_errors_of_a_long_list_are_exact(kernel, route, cond, shape):
    X, y = conditioned(*shape, cond) if shape[0] > shape[1] else ordinary(shape)
    X, ridges = X * np.geomspace(1e-3, 1e3, shape[1]), np.geomspace(1e-10, 1e8, 7)
    weights = 1.0 + np.arange(len(y)) % 2
    errors = np.zeros((len(ridges), len(y)))
    for (at, row), _ in np.ndenumerate(errors):
        fit = exact_fit(X, y, weights=weights * (np.arange(len(y)) != row), ridge=ridges[at])
        errors[at, row] = weights[row] * (y[row] - fit.predict(X[[row]])[0]) ** 2
    count = 600
    with forced(route):
        X, y = (np.broadcast_to(a, (count if route == "lanes" else 1, *a.shape)) for a in (X, y))
        path = flr.fit(X, y, weights=weights, ridge=ridges, path=True)
        chosen = quietly(flr.fit, X, y, weights=weights, ridge=ridges)
    assert_allclose(path.cv_error[:, 0], errors.mean(axis=1), rtol=1e-6)
    assert_allclose(chosen.cv_error[0], errors.mean(axis=1).min(), rtol=1e-6)


def test_a_problem_with_too_few_rows_for_its_folds_gets_a_status(kernel):
    X, y = ordinary((23, 2))
    keys = np.repeat(["a", "b", "c"], [3, 10, 10])
    y[-1] = np.inf
    for route in ("paths", "lapack"):
        with forced(route), pytest.warns(flr.FitWarning, match="too few usable rows for the folds"):
            fit = flr.fit_groups(X, y, keys, lasso="auto", missing="drop")
        assert list(fit.status) == [Status.TOO_FEW_ROWS, Status.OK, Status.NONFINITE]
        assert_array_equal(np.isnan([fit.coef[:, 0], fit.cv_error]), [[True, False, True]] * 2)
        assert list(fit.n_obs[:2]) == [3, 10]


def test_a_choice_at_the_edge_is_in_the_one_warning():
    X, Y = ordinary((40, 3), (3,), noise=0.01)
    Y[:, 1], Y[:, 2] = np.nan, np.random.default_rng(1).normal(size=40)
    with pytest.warns(flr.FitWarning) as caught:
        flr.fit(X, Y, lasso=[0.01, 0.05, 0.5], missing="drop")
    (message,) = (str(one.message) for one in caught)
    assert "1 TOO_FEW_ROWS" in message
    assert "lasso=0.01 was chosen in 1 of 3 fits, at the edge" in message
    assert "lasso=0.5 was chosen in 1 of 3 fits, at the edge" in message
    with warnings.catch_warnings(action="error"):  # nothing lies below 0
        assert flr.fit(X, Y[:, 0], ridge=[0, 10]).ridge == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lasso": -1}, "lasso must be finite and not negative"),
        ({"lasso": [0.1, np.nan]}, "lasso must be finite"),
        ({"lasso": flr.each([1, 2])}, r"shape \(2,\), which must broadcast"),
        ({"bounds": (1, 0)}, "lower bound of 1.0 above the upper"),
        ({"bounds": ([0, 2, 0], 1)}, "above the upper, 1.0, for 'x1'"),
        ({"bounds": ([0, 0], None)}, "2 values, but coef has 3"),
        ({"bounds": ({"x9": 0}, None)}, "names 'x9'"),
        ({"bounds": [(0, 1), (0, 2)]}, "not a pair for each feature"),
        ({"bounds": (np.nan, 1)}, "lower bound of nan"),
        ({"bounds": (0, 0.25), "total": 1}, "out of reach.*between 0 and 0.75"),
        ({"lasso": "auto", "cv": 11}, "11 folds, but there are only 10 rows"),
        ({"lasso": "auto", "cv": 1}, "at least 2"),
        ({"lasso": "auto", "cv": [0] * 10}, "at least two folds"),
        ({"lasso": "auto", "cv": [0, 1]}, "cv has 2 values, but there are 10 rows"),
        ({"lasso": "auto", "cv": False}, "no way to choose"),
        ({"lasso": 0.1, "cv": 3}, "cv needs candidates"),
        ({"lasso": 0.1, "path": True}, "path=True needs candidates"),
        ({"lasso": 0.1, "cov_type": "hc1"}, "no standard errors"),
        ({"total": 1, "solver": "lapack"}, "total=1.0 has a solver of its own"),
    ],
)
def test_bad_options_are_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit(*ordinary((10, 3)), **options)


def test_edges_of_the_input():
    y = np.arange(6.0)
    assert flr.fit(sparse.csr_array((6, 0)), y, lasso=0.1).params == [2.5]
    assert flr.fit(np.c_[y, y**2], y, bounds=(-1e308, 1e308), total=1).ok
    assert flr.fit_groups(y[:0], y[:0], y[:0], lasso="auto").shape == (0,)
    with pytest.raises(TypeError, match="takes scikit-learn's splitters"):
        flr.fit(y, y, lasso="auto", cv=list(KFold(2).split(y)))


def test_a_path_too_large_for_memory_is_refused_at_once():
    X, y = np.broadcast_to(1.0, (10**8, 20, 10)), np.broadcast_to(1.0, (10**8, 20))
    with pytest.raises(ValueError, match=r"a path of 100 penalties would take .* GB"):
        flr.fit(X, y, lasso="auto", path=True)


def test_pieces_refuse_cv_and_have_no_best():
    sums = flr.Accumulator().update(*ordinary((10, 3)))
    for options in {"lasso": "auto"}, {"ridge": RIDGES, "cv": 3, "path": True}:
        with pytest.raises(ValueError, match="needs the rows of each fold"):
            sums.fit(**options)
    with pytest.raises(ValueError, match="cross-validation, which this path did not have"):
        sums.fit(lasso="auto", path=True).best()


def test_bounds_by_name_follow_the_columns():
    X, y = ordinary((20, 3))
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = flr.fit(X, y, bounds=([None, 0.5, -9], [-2, None, None])).params
    for lower in {"c": -9, "b": 0.5}, pd.Series({"c": -9, "b": 0.5}):
        assert_array_equal(flr.fit(frame, y, bounds=(lower, {"a": -2})).params, expected)
    rolling = flr.fit_rolling(frame, y, 20, bounds=(lower, {"a": -2}))
    assert_allclose(rolling[-1].params, expected)
    by_place = {"x2": -9, "x1": 0.5}, {"x0": -2}
    for fit in _all_layouts(
        np.stack([X] * 3), np.broadcast_to(y[:, None], (3, 20, 4)), bounds=by_place
    ):
        assert_allclose(fit[0, 0].params, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"lasso": "auto", "path": True},
        {"lasso": LASSOS, "ridge": flr.each([1, 2]), "cv": np.arange(20) % 4},
        {"bounds": ([0, None, 0], 2), "total": 1, "lasso": 0.01, "full_cov": True},
    ],
)
def test_results_are_saved_shown_and_have_no_inference(options, tmp_path):
    X, Y = ordinary((20, 3), (2,))
    fit = quietly(flr.fit, X, Y, **options)
    fit.save(tmp_path / "fit")
    loaded = flr.load(tmp_path / "fit")
    assert_same_bits(loaded, fit)
    assert repr(loaded) == repr(fit)
    assert all(word in repr(fit) for word in options.keys() & {"lasso", "ridge", "total", "path"})
    frame = loaded.to_frame(library="pandas")
    assert_array_equal(frame["lasso"], fit.lasso.ravel())
    assert ("cv_error" in frame) == ("total" not in options)
    for figure in (fit.stderr, fit.pvalue, fit.conf_int(), fit.best()[0].test("x0").pvalue):
        assert np.isnan(figure).all()
    if "total" in options:
        assert np.isnan(
            [fit.cov.ravel()[0], fit.test().pvalue[0], fit.predict_interval(X)[0][0, 0]]
        ).all()


def test_the_bits_do_not_depend_on_the_threads(kernel):
    for shape in (300, 30, 5), (400, 40), (60, 400):
        X, y = ordinary(shape)
        X = with_gaps(X, 1e-4)
        one, two = (quietly(flr.fit, X, y, lasso=LASSOS, missing="drop", threads=t) for t in (1, 3))
        assert_same_bits(one, two)
        assert_array_equal(one.cv_error, two.cv_error)


def test_plot_path_draws_coefficients_and_error_against_the_penalty():
    from matplotlib.figure import Figure

    X, y = ordinary((30, 3))
    path = flr.fit(pd.DataFrame(X, columns=["$a$", "_b", "c"]), y, lasso=LASSOS, path=True)
    ax, order = path.plot_path(ax=Figure().subplots()), np.argsort(LASSOS)
    curves = {line.get_label(): line.get_xydata() for axes in ax.figure.axes for line in axes.lines}
    assert_array_equal(curves["_b"], np.c_[path.lasso, path.coef[:, 1]][order])
    assert_array_equal(curves["cv_error"][:, 1], path.cv_error[order])
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$a\$", "_b", "c", "cv_error"]
    with pytest.raises(ValueError, match="no path to plot"):
        path.best().plot_path()
    with pytest.raises(ValueError, match="draws one problem"):
        flr.fit(X, np.c_[y, y], lasso=LASSOS, path=True).plot_path()


@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False}, {"scale": "standard"}, {"weights": 1 + np.arange(300) % 7}],
)
@pytest.mark.parametrize("noise", [1e-7, 0.3, 30])
@pytest.mark.parametrize("uneven", [False, True])
def test_many_targets_choose_as_if_every_ridge_were_scored(options, noise, uneven):
    X, y = ordinary((300, 12), (40,), noise=noise)
    if uneven:  # rows of high leverage, and targets that want every size of ridge
        rng = np.random.default_rng(0)
        X[:5] *= 10
        y += rng.standard_t(2, y.shape) * np.geomspace(1e-3, 1e3, 40)
    X, y, ridges = X + 50, y + 1e3, np.geomspace(1e-2, 1e5, 15)
    fit = quietly(flr.fit, X, y, ridge=ridges, solver="lapack", **options)
    path = quietly(flr.fit, X, y, ridge=ridges, solver="lapack", path=True, **options)
    assert_array_equal(fit.ridge, path.best().ridge)
    assert_allclose(fit.loo_error, path.loo_error.min(axis=0), rtol=1e-9)


@pytest.mark.parametrize(
    "bounds",
    [
        ((0, 1), (0, 1)),
        ((0, 1), (2, 3)),
        ((0, None), (None, 1)),
        ((None, None), (0, 1)),
        ([0, 1], [0, 2]),
        ([0, None], [0, None]),
        [[-1, 1], [0, 2]],
        np.array([[0, 1], [0, np.inf]]),
        (np.array([0, 1]), np.array([0, 1])),
    ],
)
def test_a_pair_of_bounds_for_each_of_two_features_is_refused(bounds):
    with pytest.raises(ValueError, match=r"(?s)not a pair for each feature.*Bounds\(lb="):
        flr.fit(*ordinary((10, 2)), bounds=bounds)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (([0, 0], [1, 2]), [1, 2]),
        (((0, 0), (1, 1)), [1, 1]),
        (([-1, 0], [1, 2]), [1, 2]),
        (([None, 0], [None, 2]), [5, 2]),
        (optimize.Bounds([0, 1], [0, 2]), [0, 2]),
        (optimize.Bounds([None, 1], [3, None]), [3, 5]),
    ],
)
def test_lower_and_upper_ends_of_two_features_are_taken_and_saved(bounds, expected, tmp_path):
    X = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    fit = flr.fit(X, X @ [5, 5], bounds=bounds)
    assert_allclose(fit.coef, expected)
    fit.save(tmp_path / "fit.npz")
    assert_allclose(flr.load(tmp_path / "fit.npz").coef, expected)
