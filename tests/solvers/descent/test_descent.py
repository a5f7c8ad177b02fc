"""gradient_descent against the textbook's loop and against exact solutions."""

import re
import warnings

import numpy as np
import pytest
import scipy.sparse
from exact import exact_fit
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import Status
from fastlinreg._plan import forced
from fastlinreg._solvers.descent import krylov

HOUSES = np.array([[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]])
PRICES = np.array([460, 232, 315, 178])
SCALES = ["standard", "range", "max", None]


ROUTES = {
    "summary": "steps on summaries",
    "rows": "descent on rows",
    "reused": "descent on rows",
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Run the test on summaries, with a pass for each step, and with reused gradients."""
    room = 12 if request.param == "reused" else 0
    monkeypatch.setattr(krylov, "directions_to_keep", lambda n_values, n_terms: room)
    with forced(ROUTES[request.param]):
        yield request.param


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", flr.FitWarning)
        return flr.gradient_descent(*args, **options)


def problem(m, n, seed=0, batch=()):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*batch, m, n)) * rng.uniform(0.5, 2, n) + rng.normal(size=n)
    return X, X @ rng.normal(size=n) + 3 + rng.normal(size=(*batch, m))


def textbook(X, y, rate, steps, scale="standard", intercept=True, weights=None, ridge=0, init=None):
    """The parameters, in the units of X, and the costs of the plain loop."""
    m, n = X.shape
    w = np.ones(m) if weights is None else weights
    mean = np.average(X, axis=0, weights=w)
    unit = {
        "standard": np.sqrt(np.average((X - mean) ** 2, axis=0, weights=w)),
        "range": np.ptp(X, axis=0),
        "max": np.abs(X).max(axis=0),
        None: np.ones(n),
    }[scale]
    if scale in ("standard", "range"):
        unit = np.where(np.ptp(X, axis=0) > 0, unit, 1)
    shift = mean if intercept and scale in ("standard", "range") else np.zeros(n)
    Z = np.column_stack([np.full(m, float(intercept)), (X - shift) / unit])
    theta = np.zeros(n + 1)
    if init is not None:
        coef = init[intercept:]
        theta = np.r_[(init[0] + shift @ coef) * intercept, coef * unit]
    penalty = np.r_[0, np.full(n, ridge)]
    costs = []
    for step in range(steps + 1):
        residual = Z @ theta - y
        costs.append((w @ residual**2 + penalty @ theta**2) / (2 * m))
        if step < steps:
            theta = theta - rate / m * (Z.T @ (w * residual) + penalty * theta)
    coef = theta[1:] / unit
    return np.r_[theta[0] - shift @ coef, coef][1 - intercept :], np.array(costs)


def assert_follows_textbook(X, y, steps=40, given_X=None, **options):
    X_in = X if given_X is None else given_X
    rate = 0.8 * flr.gradient_descent(X_in, y, max_iter=0, tol=0, **options).learning_rate
    fit = flr.gradient_descent(X_in, y, learning_rate=rate, max_iter=steps, tol=0, **options)
    params, costs = textbook(X, y, rate, steps, **options)
    assert fit.n_iter == steps
    assert_allclose(fit.params, params, rtol=1e-8, atol=1e-12 * np.abs(params).max())
    assert_allclose(fit.cost_history, costs, rtol=1e-8)
    if not options.get("ridge"):
        assert_allclose(fit.cost, costs[-1], rtol=1e-8)


class TestTextbookLoop:
    @pytest.mark.parametrize("scale", SCALES)
    @pytest.mark.parametrize("intercept", [True, False])
    def test_scalings(self, kernel, route, scale, intercept):
        X, y = problem(37, 5)
        rng = np.random.default_rng(1)
        common = {"scale": scale, "intercept": intercept}
        assert_follows_textbook(X, y, **common)
        extras = {"weights": rng.uniform(0.1, 9, 37), "init": rng.normal(size=5 + intercept)}
        assert_follows_textbook(X, y, ridge=2.5, **extras, **common)

    @pytest.mark.parametrize("n", [1, 2, 4, 7, 9, 24, 25, 33, 70])
    def test_widths(self, kernel, route, n):
        assert_follows_textbook(*problem(2 * n + 11, n, seed=n), steps=15)

    @pytest.mark.parametrize("scale", SCALES)
    def test_constant_and_repeated_columns(self, route, scale):
        X, y = problem(20, 2)
        assert_follows_textbook(np.c_[X, np.full(20, 0.5), 3 * X[:, 0]], y, scale=scale)

    @pytest.mark.parametrize(
        "form",
        [
            np.asfortranarray,
            lambda X: X.astype(np.float32),
            lambda X: np.asfortranarray(X, np.float32),
            lambda X: np.asfortranarray(X, np.int16),
            lambda X: np.asfortranarray(X[::-1])[::-1],
            lambda X: np.ma.masked_invalid(np.asfortranarray(X)),
            lambda X: X.astype(">f8"),
            lambda X: X.astype(np.int16),
            lambda X: np.repeat(X, 2, axis=1)[:, ::2],
            lambda X: X[::-1].copy()[::-1],
            np.ma.masked_invalid,
            scipy.sparse.csr_array,
            lambda X: scipy.sparse.csc_matrix(X.astype(np.int8)),
        ],
    )
    def test_wide_data_in_any_form(self, kernel, form):
        rng = np.random.default_rng(2)
        X = (rng.integers(1, 9, (45, 301)) * (rng.random((45, 301)) < 0.4)).astype(float)
        X[:, 0] = 100 + rng.integers(0, 9, 45)
        weights = rng.uniform(0.5, 2, 45)
        assert_follows_textbook(X, rng.normal(size=45), 8, form(X), weights=weights)

    @pytest.mark.parametrize("library", ["pandas", "polars"])
    def test_frames(self, route, library):
        X, y = problem(30, 3)
        X[:, 1] = X[:, 1].round()
        columns = {"a": X[:, 0], "b": X[:, 1].astype(int), "c": X[:, 2], "y": y}
        frame = pytest.importorskip(library).DataFrame(columns)
        fit = flr.gradient_descent(["a", "b", "c"], "y", data=frame)
        assert list(fit.names[1:]) == ["a", "b", "c"]
        assert_allclose(fit.params, exact_fit(X, y).params, rtol=1e-8)

    @pytest.mark.parametrize("scale", ["standard", "range"])
    def test_a_frame_of_mixed_types_in_several_blocks(self, kernel, scale):
        X, y = problem(1101, 515)
        X = (8 * X).round()
        types = [np.float64, np.float32, np.int32]
        frame = pytest.importorskip("polars").DataFrame(
            {f"x{j}": X[:, j].astype(types[j % 3]) for j in range(515)}
        )
        assert_follows_textbook(X, y, 5, frame, scale=scale)

    def test_a_stack_stored_by_columns(self, kernel, route):
        X, y = problem(21, 5, batch=(2, 3))
        by_columns = X.swapaxes(-1, -2).copy().swapaxes(-1, -2)
        fit = flr.gradient_descent(by_columns, y, learning_rate=0.1, max_iter=5, tol=0)
        for at in np.ndindex(2, 3):
            assert_allclose(fit.params[at], textbook(X[at], y[at], 0.1, 5)[0], rtol=1e-8)

    def test_a_wide_frame_in_chunks_with_a_null(self):
        pl = pytest.importorskip("polars")
        X, y = problem(40, 300)
        X[7, 3] = np.nan
        frame = pl.concat([pl.DataFrame(X[:15]).fill_nan(None), pl.DataFrame(X[15:])])
        fit = flr.gradient_descent(frame, y, learning_rate=0.02, max_iter=9, tol=0, missing="drop")
        expected = textbook(np.delete(X, 7, axis=0), np.delete(y, 7), 0.02, 9)[0]
        assert_allclose(fit.params, expected, rtol=1e-8)

    def test_small_sparse_matrix(self):
        X, y = problem(40, 6)
        X[np.abs(X) < 1] = 0
        assert_follows_textbook(X, y, given_X=scipy.sparse.csr_array(X), scale="range")

    def test_tiny_rate_keeps_its_digits(self, route):
        X, y = problem(30, 3)
        fit = flr.gradient_descent(X, y, learning_rate=1e-14, max_iter=5, tol=0)
        assert_allclose(fit.params, textbook(X, y, 1e-14, 5)[0], rtol=1e-8)

    @pytest.mark.parametrize("repeated", [False, True])
    def test_costs_of_a_perfect_fit_keep_their_digits(self, kernel, route, repeated):
        X = np.random.default_rng(3).integers(-9, 9, (50, 3)).astype(float)
        y = X @ [1, -2, 0.5] + 4
        X = np.c_[X, 2 * X[:, 0]] if repeated else X
        costs = textbook(X, y, 0.3, 200)[1]
        steps = int(np.argmax(costs < 1e-12 * costs[0]))
        assert steps > 20
        fit = flr.gradient_descent(X, y, learning_rate=0.3, max_iter=steps, tol=0)
        assert_allclose(fit.cost_history, costs[: steps + 1], rtol=1e-8)

    def test_large_offsets_change_nothing(self, route):
        X, y = problem(40, 3)
        X = np.round(X * 64) / 64
        near = flr.gradient_descent(X, y, learning_rate=0.1, max_iter=30, tol=0)
        far = flr.gradient_descent(X + 2.0**40, y, learning_rate=0.1, max_iter=30, tol=0)
        assert_allclose(far.coef, near.coef, rtol=1e-10)
        assert_allclose(far.cost_history, near.cost_history, rtol=1e-10)

    def test_polynomial_terms(self, route):
        X, y = problem(60, 2)
        a, b = X.T
        terms = np.column_stack([a, b, a * a, a * b, b * b])
        for scale in SCALES:
            fit = flr.gradient_descent(
                X, y, degree=2, scale=scale, learning_rate=0.003, max_iter=25, tol=0
            )
            params, costs = textbook(terms, y, 0.003, 25, scale)
            assert_allclose(fit.params, params, rtol=1e-8)
            assert_allclose(fit.cost_history, costs, rtol=1e-8)
            assert_allclose(fit.predict(X), params[0] + terms @ params[1:], rtol=1e-8)

    def test_cost_tol_is_the_textbook_test(self, route):
        X, y = problem(30, 3)
        costs = textbook(X, y, 0.05, 500)[1]
        fit = flr.gradient_descent(X, y, learning_rate=0.05, cost_tol=1e-3)
        assert fit.status == Status.OK
        assert fit.n_iter == 1 + np.argmax(-np.diff(costs) <= 1e-3)
        assert np.isnan(fit.stderr).all()


class TestFourHouses:
    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    @pytest.mark.parametrize("unit", [1, 1e-9])
    def test_default(self, kernel, route, method, unit):
        with pytest.warns(flr.FitWarning, match="RANK_DEFICIENT"):
            fit = flr.gradient_descent(HOUSES, PRICES * unit, method=method)
        expected = [239.7647972, 0.1453266651, 53.10577449, -54.7294322, -6.585145352]
        assert_allclose(fit.params / unit, expected, rtol=1e-8)
        assert (fit.status, fit.rank, fit.solver) == (Status.RANK_DEFICIENT, 4, "descent")

    def test_costs(self, kernel, route):
        fit = quietly(HOUSES, PRICES, learning_rate=0.1, scale="range")
        expected = [49541.625, 40893.05413, 8648.902549, 388.6920788]
        assert_allclose(fit.cost_history[[0, 1, 10, 100]], expected, rtol=1e-9)

    @pytest.mark.parametrize("rate", [8.5e-7, 0.1, 1e300])
    def test_divergence_names_a_rate_that_works(self, route, rate):
        with pytest.warns(flr.FitWarning, match="DIVERGED") as caught:
            fit = flr.gradient_descent(HOUSES, PRICES, learning_rate=rate, scale=None)
        assert len(caught) == 1
        assert fit.status == Status.DIVERGED
        assert np.isnan(fit.params).all()
        assert fit.cost_history[-1] > fit.cost_history[0]
        named = float(re.search(r"learning_rate=([\d.e-]+) ", str(caught[0].message))[1])
        assert 4e-7 < named < 8.4e-7

    @pytest.mark.parametrize(("rate", "scale"), [(1e-12, "standard"), (8.3e-7, None)])
    def test_a_cost_that_hardly_moves_has_not_converged(self, rate, scale):
        with pytest.warns(flr.FitWarning, match="NOT_CONVERGED"):
            fit = flr.gradient_descent(HOUSES, PRICES, learning_rate=rate, scale=scale)
        assert (fit.status, fit.n_iter) == (Status.NOT_CONVERGED, 10_000)
        assert (np.diff(fit.cost_history) <= 0).all()


class TestConvergedMeansRight:
    @given(
        seed=st.integers(0, 10**6),
        closeness=st.sampled_from([1, 1e-1, 1e-3, 1e-5, 1e-7, 1e-9]),
        unit=st.sampled_from([1, 1e-9, 1e9]),
        offset=st.sampled_from([0, 1e3, 1e5]),
        scale=st.sampled_from(SCALES),
        method=st.sampled_from(["plain", "conjugate"]),
        intercept=st.booleans(),
    )
    @example(
        seed=0,
        closeness=1e-3,
        unit=1,
        offset=0,
        scale="standard",
        method="conjugate",
        intercept=True,
    )
    def test_on_nearly_dependent_columns(
        self, route, seed, closeness, unit, offset, scale, method, intercept
    ):
        rng = np.random.default_rng(seed)
        a, b, hidden, noise = rng.normal(size=(4, 25))
        X = np.column_stack([a, b * unit, a + closeness * hidden])
        y = (a + b + hidden * rng.choice([1, 1e-3]) + 0.1 * noise + offset) * unit
        options = {"scale": scale, "method": method, "intercept": intercept, "max_iter": 400}
        fit = quietly(X, y, **options)
        within_reach = closeness >= 1e-3 and (method, scale) == ("conjugate", "standard")
        assert fit.status == Status.OK or (fit.status == Status.NOT_CONVERGED and not within_reach)
        if fit.status == Status.OK:
            error = np.c_[np.ones(25), X][:, 1 - intercept :] @ (
                fit.params - exact_fit(X, y, intercept=intercept).params
            )
            assert np.sqrt(np.mean(error**2)) <= 1e-4 * y.std()

    @pytest.mark.parametrize("closeness", [1e-2, 1e-4, 1e-6, 1e-8])
    def test_a_mean_without_an_intercept_hides_no_error(self, route, closeness):
        a, hidden, noise = np.random.default_rng(0).normal(size=(3, 30))
        X, y = np.c_[a, a + closeness * hidden, np.ones(30)], 1e5 + a + 0.01 * hidden + 1e-4 * noise
        fit = quietly(X, y, intercept=False, method="conjugate")
        if closeness >= 1e-4 or fit.status != Status.NOT_CONVERGED:
            assert fit.status == Status.OK
            least = exact_fit(X, y, intercept=False).rss
            assert_allclose(np.sum((X @ fit.coef - y) ** 2), least, rtol=1e-6)

    def test_dependent_columns_are_found(self, route):
        X, y = problem(30, 3)
        fit = quietly(np.c_[X, X[:, 0] + X[:, 1]], y)
        assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 4)
        assert_array_equal(fit.aliased, [1, 1, 0, 1])

    def test_a_plateau_is_not_the_minimum(self, route):
        a, hidden = np.random.default_rng(0).normal(size=(2, 30))
        fit = quietly(np.c_[a, a + 1e-10 * hidden], a + 0.01 * hidden, max_iter=500)
        assert fit.status == Status.NOT_CONVERGED

    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    @pytest.mark.parametrize("intercept", [True, False])
    @pytest.mark.parametrize("n", [3, 30])
    def test_easy_problems_converge(self, kernel, route, method, intercept, n):
        X, y = problem(120, n)
        options = {"intercept": intercept, "weights": np.linspace(1, 3, 120)}
        fit = flr.gradient_descent(X, y, method=method, **options)
        exact = flr.fit(X, y, **options)
        assert fit.status == Status.OK
        assert_allclose(fit.params, exact.params, atol=1e-7)
        assert_allclose([fit.rss, fit.r2], [exact.rss, exact.r2], rtol=1e-10)
        assert_allclose(fit.cost_history[-1], exact.cost, rtol=1e-10)
        assert method == "plain" or fit.n_iter <= 2 * n
        if route == "summary":
            assert_allclose(fit.stderr, exact.stderr, rtol=1e-8)
            assert_allclose(fit.predict_interval(X), exact.predict_interval(X), atol=1e-6)

    @pytest.mark.parametrize("scale", SCALES)
    def test_ridge_is_that_of_fit(self, route, scale):
        X, y = problem(30, 4)
        fit = flr.gradient_descent(X, y, ridge=7.0, scale=scale, method="conjugate")
        assert_allclose(fit.params, flr.fit(X, y, ridge=7.0, scale=scale).params, rtol=1e-8)

    def test_extreme_units(self, route):
        X, y = problem(30, 3)
        units = np.array([1e200, 1e-200, 1])
        fit = flr.gradient_descent(X * units, y * 1e100)
        assert_allclose(fit.coef * units / 1e100, exact_fit(X, y).params[1:], rtol=1e-8)
        assert quietly(X * units, y, scale=None, max_iter=50).status == Status.NOT_CONVERGED
        with pytest.warns(flr.FitWarning, match="too large for any rate"):
            flr.gradient_descent(X * units, y, scale=None, learning_rate=1e-3)

    @pytest.mark.parametrize("level", [0.0, 0.1, 1e9])
    def test_constant_y(self, route, level):
        fit = flr.gradient_descent(problem(30, 3)[0], np.full(30, level))
        assert_allclose(fit.params, [level, 0, 0, 0], rtol=1e-14)
        assert np.isnan(fit.r2)

    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_columns_dependent_up_to_rounding(self, method, dtype):
        cm = np.array([150, 160, 165, 172, 181, 190])
        X = np.c_[cm, cm / 2.54].astype(dtype)
        fit = quietly(X, [52, 58, 63, 70, 77, 88], method=method)
        assert fit.status == Status.RANK_DEFICIENT
        assert fit.aliased.all()
        assert_allclose(fit.coef, 0.9034307497 * np.array([0.5, 1.27]), rtol=1e-4)

    def test_a_start_at_the_solution_takes_no_step(self, route):
        X, y = problem(30, 3)
        fit = flr.gradient_descent(X, y, init=exact_fit(X, y).params)
        assert (fit.status, fit.n_iter, len(fit.cost_history)) == (Status.OK, 0, 1)

    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    def test_steps_past_the_minimum_stay_there(self, route, method):
        X, y = problem(30, 3)
        fit = flr.gradient_descent(np.c_[X, X[:, 0]], y, method=method, tol=0, max_iter=600)
        assert (fit.n_iter, len(fit.cost_history)) == (600, 601)
        assert fit.status not in (Status.NOT_CONVERGED, Status.DIVERGED)
        assert_allclose(fit.coef[0], fit.coef[3], rtol=1e-10)
        assert_allclose(fit.cost_history[-1], exact_fit(X, y).rss / 60, rtol=1e-12)

    def test_the_automatic_rate_is_the_inverse_curvature(self, kernel):
        X, y = problem(12, 4, batch=(500,))
        rates = flr.gradient_descent(X, y, scale=None, max_iter=0, tol=0).learning_rate
        Z = np.concatenate([np.ones((500, 12, 1)), X], axis=-1)
        product = rates * np.linalg.norm(Z, 2, axis=(1, 2)) ** 2 / 12
        assert 1 - 1e-12 < product.min() <= product.max() < 1.3


class TestBatches:
    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    @pytest.mark.parametrize("n", [3, 26])
    def test_each_problem_runs_as_if_alone(self, kernel, method, n):
        X, y = problem(4 * n, n, batch=(19,))
        fit = flr.gradient_descent(X, y, method=method, history=True, tol=1e-6)
        assert method == "conjugate" or len(set(fit.n_iter)) > 5
        assert fit.cost_history.shape == (19, fit.n_iter.max() + 1)
        for i in range(19):
            alone = flr.gradient_descent(X[i], y[i], method=method, tol=1e-6)
            assert fit.n_iter[i] == alone.n_iter
            assert_allclose(fit.params[i], alone.params, rtol=1e-9)
            assert_allclose(fit.cost_history[i, : alone.n_iter + 1], alone.cost_history, rtol=1e-9)
            assert np.isnan(fit.cost_history[i, alone.n_iter + 1 :]).all()

    def test_rates_problems_and_targets(self, route):
        X, _ = problem(20, 2, batch=(2, 3))
        rng = np.random.default_rng(1)
        y, weights = rng.normal(size=(2, 3, 20, 2)), rng.uniform(1, 2, (2, 3, 20, 2))
        init, rates = rng.normal(size=(3, 2, 3)), [0.01, 0.2]
        fit = flr.gradient_descent(
            X, y, weights=weights, init=init, learning_rate=rates, max_iter=9, tol=0
        )
        assert fit.params.shape == (2, 2, 3, 2, 3)
        assert fit.cost_history is None
        for r, a, b, t in np.ndindex(2, 2, 3, 2):
            own = {"weights": weights[a, b, :, t], "init": init[b, t]}
            expected = textbook(X[a, b], y[a, b, :, t], rates[r], 9, **own)[0]
            assert_allclose(fit.params[r, a, b, t], expected, rtol=1e-8)
            assert fit.learning_rate[r, a, b, t] == rates[r]

    @pytest.mark.parametrize("scale", SCALES)
    @pytest.mark.parametrize("intercept", [True, False])
    def test_polynomials_in_a_stack(self, scale, intercept):
        X, y = problem(30, 2, batch=(3,))
        terms = np.concatenate([X, X[..., :1] * X, X[..., 1:] ** 2], axis=-1)
        init = np.asfortranarray(np.random.default_rng(1).normal(size=(3, 5 + intercept)))
        options = {"scale": scale, "intercept": intercept, "ridge": 0.5}
        fit = flr.gradient_descent(
            X, y, degree=2, learning_rate=[1e-3], init=init, max_iter=9, tol=0, **options
        )
        for i in range(3):
            expected = textbook(terms[i], y[i], 1e-3, 9, init=init[i], **options)[0]
            assert_allclose(fit.params[0, i], expected, rtol=1e-8)
        costs = flr.cost(X, y, fit.params, degree=2, intercept=intercept)
        assert_allclose(costs, fit.cost, rtol=1e-10)
        ended = flr.gradient_descent(X, y, degree=2, method="conjugate", **options)
        assert_allclose(ended.predict(X), flr.fit(X, y, degree=2, **options).predict(X), atol=1e-7)

    def test_a_sweep_and_its_best_rate(self, kernel):
        X, y = problem(50, 3)
        with pytest.warns(flr.FitWarning) as caught:
            fit = flr.gradient_descent(X, y, learning_rate=[*flr.LEARNING_RATES, 3])
        assert len(caught) == 1
        assert flr.LEARNING_RATES == (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
        assert list(fit.status) == [Status.NOT_CONVERGED] + [Status.OK] * 5 + [Status.DIVERGED]
        assert_allclose(fit.cost_history[6, :2], textbook(X, y, 3, 1)[1], rtol=1e-8)
        assert fit.best().learning_rate == 0.3
        assert flr.gradient_descent(X, y, learning_rate=[0.3]).params.shape == (1, 4)

    @pytest.mark.parametrize("form", [np.asarray, np.asfortranarray])
    def test_one_problem_never_spoils_another(self, route, form):
        X, y = problem(21, 2, batch=(6,))
        X[1] *= 1e3
        X[2, 3, 0], y[3], X[4, 5, 1], y[4, 7] = np.inf, np.nan, np.nan, np.nan
        options = {"scale": None, "learning_rate": 0.1, "missing": "drop", "history": True}
        fit = quietly(form(X), y, **options)
        ok = Status.OK
        expected = [ok, Status.DIVERGED, Status.NONFINITE, Status.TOO_FEW_ROWS, ok, ok]
        assert list(fit.status) == expected
        assert np.isnan(fit.params[1:4]).all()
        assert np.isnan(fit.cost_history[2:4]).all()
        assert list(fit.n_obs[[0, 3, 4]]) == [21, 0, 19]
        kept = np.delete(np.arange(21), [5, 7])
        assert_allclose(fit.params[4], exact_fit(X[4, kept], y[4, kept]).params, rtol=1e-7)
        assert_allclose(fit.params[5], exact_fit(X[5], y[5]).params, rtol=1e-7)

    @pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
    def test_a_row_without_weight_is_absent(self, kernel, route, form):
        X, y = problem(21, 9)
        expected = textbook(X[2:], y[2:], 0.1, 20, "range")[0]
        X[0], y[0], X[1], y[1] = np.nan, np.inf, 9.97e36, 9.97e36
        options = {"learning_rate": 0.1, "max_iter": 20, "tol": 0, "scale": "range"}
        fit = flr.gradient_descent(form(X), y, weights=np.arange(21) > 1, **options)
        assert_allclose(fit.params, expected, rtol=1e-8)

    @pytest.mark.parametrize("method", ["plain", "conjugate"])
    def test_nothing_to_fit(self, route, method):
        options = {"method": method, "history": True}
        assert quietly(np.empty((0, 5, 2)), np.empty((0, 5)), **options).params.shape == (0, 3)
        assert quietly(np.empty((0, 2)), [], **options).status == Status.TOO_FEW_ROWS
        assert quietly([1, 2], [1, 3], min_rows=3, **options).status == Status.TOO_FEW_ROWS
        assert_allclose(quietly(np.empty((3, 0)), [1, 2, 6], **options).params, [3])
        assert quietly(np.empty((2, 0)), [3, 4], intercept=False, **options).rss == pytest.approx(
            25
        )
        assert_array_equal(quietly([0, 0], [1, 3], intercept=False, **options).params, [0])

    @pytest.mark.parametrize(
        ("m", "n", "batch", "form"),
        [
            (12, 3, (3000,), np.asarray),
            (60_000, 9, (), np.asarray),
            (280, 2000, (), np.asarray),
            (1100, 1200, (), np.asfortranarray),
            (280, 2000, (), scipy.sparse.csr_array),
        ],
    )
    def test_bits_do_not_depend_on_threads(self, m, n, batch, form):
        X, y = problem(m, n, batch=batch)
        one, three = (quietly(form(X), y, max_iter=12, history=True, threads=t) for t in (1, 3))
        assert_array_equal(one.params, three.params)
        assert_array_equal(one.cost_history, three.cost_history)


class TestCost:
    @pytest.mark.parametrize("intercept", [True, False])
    def test_a_grid(self, kernel, route, intercept):
        X, y = problem(30, 3)
        weights = np.linspace(0, 2, 30)
        params = np.random.default_rng(0).normal(size=(4, 5, 3 + intercept))
        residuals = params @ np.c_[np.ones(30), X][:, 1 - intercept :].T - y
        found = flr.cost(X, y, params, weights=weights, intercept=intercept)
        assert_allclose(found, residuals**2 @ weights / (2 * 29), rtol=1e-12)

    def test_parameters_broadcast_against_problems(self, route):
        X, _ = problem(10, 2, batch=(3,))
        rng = np.random.default_rng(0)
        y, params = rng.normal(size=(3, 10, 2)), rng.normal(size=(4, 1, 2, 3))
        fitted = np.einsum("bmn,gtn->gbmt", X, params[:, 0, :, 1:]) + params[:, :, None, :, 0]
        assert_allclose(flr.cost(X, y, params), ((fitted - y) ** 2).mean(axis=2) / 2, rtol=1e-12)

    def test_near_a_perfect_fit_far_from_zero(self, kernel):
        x = 2.0**30 + np.arange(16)
        y = 3 * x + 1 + 2.0**-18 * (-1) ** np.arange(16)
        assert flr.cost(x, y, [1, 3]) == pytest.approx(2.0**-37, rel=1e-10, abs=0)

    def test_agrees_with_fit(self, route):
        X, y = problem(30, 2)
        y[3] = np.nan
        fit = flr.fit(X, y, degree=3, missing="drop")
        found = flr.cost(X, y, fit.params, degree=3, missing="drop")
        assert np.ndim(found) == 0
        assert found == pytest.approx(fit.cost, rel=1e-10)
        assert flr.cost(HOUSES, PRICES, np.zeros(5)) == pytest.approx(49541.625, rel=1e-14)
        assert np.isnan(flr.cost(HOUSES, PRICES, np.full(5, np.nan)))
        assert np.isnan(flr.cost(np.empty((0, 1)), [], [1, 1]))

    def test_refusals(self, route):
        with pytest.raises(ValueError, match=r"params has shape \(4,\).*must be 5"):
            flr.cost(HOUSES, PRICES, np.zeros(4))
        with pytest.raises(ValueError, match="must broadcast"):
            flr.cost(np.ones((3, 4, 1)), np.ones((3, 4)), np.zeros((2, 2)))
        with pytest.raises(ValueError, match=r"y has a missing value.*row 1"):
            flr.cost([1, 2], [1, np.nan], [0, 0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": 0}, ValueError, "learning_rate must be positive"),
        ({"learning_rate": [0.1, -1]}, ValueError, "learning_rate must be positive"),
        ({"learning_rate": np.nan}, ValueError, "learning_rate must be positive"),
        ({"learning_rate": []}, ValueError, "flat list"),
        ({"learning_rate": "fast"}, ValueError, "'auto'"),
        ({"learning_rate": None}, TypeError, "learning_rate"),
        ({"learning_rate": 0.1, "method": "conjugate"}, ValueError, "leave out learning_rate"),
        ({"method": "adam"}, ValueError, "method must be"),
        ({"max_iter": -1}, ValueError, "max_iter"),
        ({"max_iter": 1.5}, TypeError, "max_iter"),
        ({"max_iter": 10**15, "tol": 0, "history": True}, ValueError, "history.*GB.*history=False"),
        ({"tol": -1}, ValueError, "tol must be"),
        ({"cost_tol": "small"}, TypeError, "cost_tol"),
        ({"init": np.zeros(4)}, ValueError, r"init has shape \(4,\).*must be 5"),
        ({"init": np.zeros((2, 5))}, ValueError, "init has shape.*broadcast"),
        ({"init": [0, 0, np.inf, 0, 0]}, ValueError, r"init must be finite, got inf at \[2\]"),
        ({"history": "yes"}, TypeError, "history"),
        ({"ridge": [1, 2]}, ValueError, "a list for ridge is not for a descent"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        flr.gradient_descent(HOUSES, PRICES, **options)


def test_missing_values_are_named(route):
    X, y = problem(10, 2)
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match=r"X has a missing value.*row 4, column 1"):
        flr.gradient_descent(X, y)
