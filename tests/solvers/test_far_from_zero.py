"""Timestamps and large integers: predictions keep their digits, and residuals agree with RSS."""

import numpy as np
import pandas as pd
import pytest
from checks import assert_exact, quietly
from exact import exact_fit
from layouts import IN_PIECES, in_layouts, on_every_path
from numpy.testing import assert_allclose
from scipy import sparse

import fastlinreg as flr
from fastlinreg._plan import ROUTES, forced

pytestmark = pytest.mark.usefixtures("kernel")

NANOSECONDS = 1_700_000_000_123_456_789
HOUR = np.linspace(0, 3600, 200)
TIMES = {
    "seconds": 1.7e9 + HOUR,
    "float32": (1.7e9 + HOUR).astype(np.float32),
    "float nanoseconds": 1.7e18 + 1e9 * HOUR,
    "nanoseconds": NANOSECONDS + (1e9 * HOUR).astype(np.int64),
}


def cubic():
    u = np.linspace(-1, 1, 200)
    return u + u**2 + u**3 + 0.1 * np.random.default_rng(0).normal(size=200)


def assert_predicts(layout, X, y, **options):
    """On the fitted rows: the exact predictions, and residuals that add up to ``rss``."""
    fit, exact = layout.fit(X, y, **options), layout.exact(X, y, **options)
    assert_allclose(fit.predict(X), exact.predict(X), rtol=4e-16, atol=1e-6 * np.std(y - y[0]))
    squares = options.get("weights", 1) * fit.residuals(X, y) ** 2
    assert_allclose([squares.sum() * layout.repeats(y), fit.rss], exact.rss, rtol=1e-6)
    return fit, exact


@in_layouts()
@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize(
    "options",
    [{"ridge": 1}, {"intercept": False}, {"ridge": 1e-3, "intercept": False}, {}],
    ids=str,
)
def test_a_quartic_in_time(layout, time, options):
    fit, exact = assert_predicts(layout, TIMES[time], cubic(), degree=4, **options)
    assert fit.status == flr.Status.OK
    assert_allclose(fit.params, exact.params, rtol=1e-8, atol=1e-300)
    assert_allclose(fit.df_resid, exact.df_resid, rtol=1e-9)
    assert_allclose(fit.stderr, exact.stderr, rtol=1e-6)
    assert_allclose(fit.r2, exact.r2, rtol=0, atol=1e-9)


@pytest.mark.parametrize("solver", ["plain", "conjugate", "on rows", "sparse", "fit"])
@pytest.mark.parametrize("case", ["large x", "large y", "ones", "quartic", "float32"])
def test_the_residuals_of_a_descent_agree_with_its_rss(solver, case):
    k, y = ticks()
    X, y, options = {
        "large x": (NANOSECONDS + k, y, {}),
        "large y": (y, NANOSECONDS + k, {}),
        "ones": (np.column_stack([np.ones(20), k]), 100 + y % 1, {"intercept": False}),
        "quartic": (TIMES["seconds"], cubic(), {"degree": 4, "ridge": 1}),
        "float32": ((1.7e9 + 60 * np.arange(30)).astype("f4"), np.arange(30.0), {"ridge": 1}),
    }[case]
    X = X.reshape(len(y), -1)
    exact = exact_fit(X, y, **options)
    if solver == "fit":
        fit = quietly(flr.fit, X, y, solver="descent", **options)
    else:
        options |= {"method": "plain" if solver == "plain" else "conjugate"}
        options |= {"scale": None} if "ridge" in options else {}
        on_rows = [
            one.name for one in ROUTES if one.solvers == "descent" and "sparse" in one.supports
        ]
        with forced(*on_rows if solver == "on rows" else ()):
            fit = quietly(
                flr.gradient_descent, sparse.csr_array(X) if solver == "sparse" else X, y, **options
            )
    if case == "quartic" and solver in ("on rows", "sparse", "fit"):  # a pass rounds the powers
        assert fit.status == flr.Status.NOT_CONVERGED
        return
    assert_allclose((fit.residuals(X, y) ** 2).sum(), fit.rss, rtol=1e-6)
    if fit.status != flr.Status.NOT_CONVERGED or not options.get("ridge"):
        assert fit.status == flr.Status.OK
        assert_allclose([fit.rss, fit.r2], [exact.rss, exact.r2], rtol=1e-5)


def test_the_residuals_of_a_penalised_quartic_are_small():
    fit = flr.fit(TIMES["seconds"], cubic(), degree=4, ridge=1)
    assert np.abs(fit.residuals(TIMES["seconds"], cubic())).max() < 0.3


@in_layouts()
@pytest.mark.parametrize("scale", [None, "standard", "range", "max"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_penalised_polynomial_of_a_time_and_other_features(layout, scale, intercept):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.integers(-9, 9, 50), 1.7e9 + 72 * np.arange(50), rng.random(50) < 0.5])
    y, weights = cubic()[::4] + X[:, 0] * X[:, 2], rng.integers(1, 4, 50).astype(float)
    options = {"ridge": 0.5, "scale": scale, "intercept": intercept, "weights": weights}
    fit, _ = assert_predicts(layout, X, y, degree=3, **options)
    assert fit.status == flr.Status.OK


@in_layouts()
@pytest.mark.parametrize("intercept", [True, False])
def test_a_singular_polynomial_of_a_time_and_an_indicator(layout, intercept):
    X = np.column_stack([np.arange(40) % 3 == 0, 1.7e9 + 90 * np.arange(40)])
    fit, _ = assert_predicts(layout, X, cubic()[::5], degree=4, intercept=intercept)
    assert fit.status == flr.Status.RANK_DEFICIENT


@pytest.mark.parametrize("rows", [40, 120])
@pytest.mark.parametrize("options", [{"ridge": 1}, {"intercept": False}], ids=str)
def test_many_powers_with_a_time_among_their_features(rows, options):
    rng = np.random.default_rng(0)
    X = np.column_stack([1.7e9 + 30 * np.arange(rows), rng.integers(-3, 4, (rows, 5))])
    y = np.round(8 * rng.normal(size=rows))
    fit = quietly(flr.fit, X, y, degree=3, **options)
    assert fit.coef.shape == (83,)
    assert_allclose((fit.residuals(X, y) ** 2).sum(), fit.rss, rtol=1e-6, atol=1e-12 * rows)
    if "ridge" in options:  # the gradient of the objective is 0 along the constant
        assert abs(fit.residuals(X, y).mean()) < 1e-9


@in_layouts(but=IN_PIECES)
def test_robust_errors_and_a_chosen_penalty_of_a_polynomial_in_time(layout):
    time, y = TIMES["seconds"], cubic()
    # Without an intercept, a quadratic is t * (a + b t): a line in y / t, weighted by t squared.
    line = layout.fit(time, y / time, weights=time**2, cov_type="hc3")
    fit = layout.fit(time, y, degree=2, intercept=False, cov_type="hc3")
    assert_allclose(fit.stderr, line.stderr, rtol=1e-6)
    if layout.repeats(y) == 1:
        chosen = quietly(
            layout.place, time[:, None], y, None, np.random.default_rng(0),
            {"degree": 3, "ridge": [1e-3, 1e30]},
        )  # fmt: skip
        errors = []
        for row in range(200):
            others = exact_fit(np.delete(time, row), np.delete(y, row), degree=3, ridge=1e-3)
            errors.append(y[row] - others.predict(time[[row]])[0])
        assert chosen.ridge == 1e-3
        assert_allclose(chosen.loo_error, np.mean(np.square(errors)), rtol=1e-6)


def ticks():
    rng = np.random.default_rng(0)
    k = np.cumsum(rng.integers(1, 2001, 20))
    return k, k / 1000 + 1e-3 * rng.normal(size=20)


@on_every_path("all digits", "degree", "aliased")
class TestIntegersAbove2To53:
    @pytest.mark.parametrize("start", [NANOSECONDS, -NANOSECONDS, np.uint64(2**64 - 10**5)])
    @pytest.mark.parametrize("degree", [1, 2])
    def test_as_a_feature(self, layout, start, degree):
        k, y = ticks()
        time = start + k.astype(np.asarray(start).dtype)
        fit, exact = assert_predicts(layout, time, y, degree=degree)
        assert_exact(fit, exact)
        small = layout.fit(k, y, degree=degree)
        assert_allclose(fit.coef[-1], small.coef[-1], rtol=1e-8)
        assert_allclose(fit.stderr[-1], small.stderr[-1], rtol=1e-6)
        assert_allclose(fit.predict(time), small.predict(k), rtol=0, atol=1e-9)

    def test_as_the_target(self, layout):
        k, x = ticks()
        fit, exact = assert_predicts(layout, x, NANOSECONDS + k)
        assert_exact(fit, exact)
        assert_allclose(fit.sigma, layout.fit(x, k).sigma, rtol=1e-6)

    @pytest.mark.parametrize("options", [{}, {"ridge": 30, "scale": "standard"}], ids=str)
    def test_that_float64_cannot_tell_apart(self, layout, options):
        k, y = ticks()
        X = np.column_stack([NANOSECONDS + k % 7, k])
        fit, _ = assert_predicts(layout, X, y + k % 7, **options)
        layout.assert_right(fit, X, y + k % 7, **options)

    def test_that_are_months_and_milliseconds_apart(self, layout):
        k, y = ticks()
        start = NANOSECONDS + k * 10**12
        X = np.column_stack([start, start + k % 97 * 10**7])
        assert_exact(layout.fit(X, y + k % 97), layout.exact(X, y + k % 97))


@on_every_path("all digits", "rss")
@pytest.mark.parametrize("far", ["x", "y", "x beside ones"])
def test_floats_whose_spread_is_in_their_last_digits(layout, far):
    k, y = ticks()
    x = 1.7e9 + k * 2.0 ** (-10 if far == "x beside ones" else -20)
    if far == "y":
        assert_predicts(layout, y, x)
    else:
        X = x if far == "x" else np.column_stack([np.ones(20), x])
        assert_predicts(layout, X, y, intercept=far == "x")


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_large_integers_in_chunks_with_nulls_and_keys(library):
    arrow, nw = pytest.importorskip("pyarrow"), pytest.importorskip("narwhals.stable.v2")
    pytest.importorskip(library)
    k, y = ticks()
    keys = np.arange(20) % 2
    time = arrow.array(NANOSECONDS + k + keys * 10**17, mask=k == k[3])
    table = arrow.table({"time": time, "y": y, "key": keys})
    table = arrow.concat_tables([table[:7], table[7:]])
    frame = {
        "pandas": lambda: table.to_pandas(types_mapper=__import__("pandas").ArrowDtype),
        "polars": lambda: nw.from_native(table).to_polars(),
        "pyarrow": lambda: table,
    }[library]()
    fit = flr.fit_groups(["time"], "y", "key", data=frame, missing="drop")
    small = flr.fit_groups(np.where(k == k[3], np.nan, k), y, keys, missing="drop")
    assert_allclose(fit.stderr[:, 1], small.stderr[:, 1], rtol=1e-6)
    expected = small.predict(np.where(k == k[3], np.nan, k), groups=keys)
    assert_allclose(fit.predict(frame, groups="key"), expected, rtol=0, atol=1e-9)


def test_other_byte_orders_and_intervals():
    k, y = ticks()
    time = (NANOSECONDS + k).astype(">i8")
    assert_allclose(flr.fit(time, y).predict_interval(time), flr.fit(k, y).predict_interval(k))


def test_the_local_basis_of_a_batch_is_saved_and_joined(tmp_path):
    da = pytest.importorskip("dask.array")
    import fastlinreg.dask

    k, y = ticks()
    X, Y = np.stack([k, NANOSECONDS + k])[:, :, None], np.stack([y, y])
    fit = fastlinreg.dask.fit(da.from_array(X, (1, 20, 1)), Y)
    fit.save(tmp_path / "fit")
    for one in (fit, flr.load(tmp_path / "fit")):
        assert_allclose(one.predict(X), [flr.fit(k, y).predict(k)] * 2, rtol=0, atol=1e-9)


@pytest.mark.parametrize("route", ["accumulator", "dask"])
def test_the_smallest_solution_of_wide_pieces_with_an_offset(route):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 300)) + 1.7e9, rng.normal(size=100)
    if route == "dask":
        da = pytest.importorskip("dask.array")
        import fastlinreg.dask

        fit = quietly(fastlinreg.dask.fit, da.from_array(X, (30, 300)), y)
    else:
        fit = quietly(flr.Accumulator().update(X[:30], y[:30]).update(X[30:], y[30:]).fit)
    centred = (X - 1.7e9) - (X - 1.7e9).mean(axis=0)
    smallest = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-10)[0]
    assert_allclose(fit.coef, smallest, rtol=0, atol=1e-9)


def test_long_integers_keep_their_digits_beside_floats():
    rng = np.random.default_rng(0)
    ticks, x = np.cumsum(rng.integers(1, 2001, 20)), rng.normal(size=20)
    y = ticks / 1000 + 1e-3 * rng.normal(size=20)
    frame = pd.DataFrame({"t": 1_700_000_000_123_456_789 + ticks, "x": x})
    fit, rows = flr.fit(frame, y), [list(row) for row in frame.itertuples(index=False)]
    assert_allclose(flr.fit(rows, y).sigma, flr.fit(np.c_[ticks, x], y).sigma, rtol=1e-9)
    assert_allclose(fit.predict(frame.to_dict("records")[3]), fit.predict(frame)[3], rtol=1e-12)
