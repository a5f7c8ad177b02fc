"""Clustered, Newey-West and Driscoll-Kraay errors: published figures, exact sums, and coverage."""

from fractions import Fraction
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels
from checks import assert_same_bits, quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlinreg as flr
from fastlinreg._plan import forced

exactly = np.vectorize(Fraction, otypes=[object])


def inverse(matrix):
    both = np.hstack([matrix, exactly(np.eye(len(matrix)))])
    for j in range(len(matrix)):
        both[j] /= both[j, j]
        both -= np.outer(np.where(np.arange(len(matrix)) == j, 0, both[:, j]), both[j])
    return both[:, len(matrix) :]


def exact_cov(X, y, cov_type, weights=None, clusters=None, time=None, lags=None, degree=1):
    """The double sum over pairs of rows, in rational arithmetic; and the degrees of freedom."""
    times = np.arange(len(y)) if time is None else np.unique(time, return_inverse=True)[1]
    weights = np.ones(len(y)) if weights is None else weights
    used = ~np.isnan(y) & (weights > 0)
    X, w, times = exactly(X[used].astype(object)), exactly(weights[used]), times[used]
    design = np.column_stack([X[:, 0] ** 0, X, *(X[:, 0] ** p for p in range(2, degree + 1))])
    bread, (n, k), y = inverse(design.T * w @ design), design.shape, exactly(y[used])
    scores = design * (w * (y - design @ (bread @ (design.T @ (w * y)))))[:, None]
    keys = [] if clusters is None else [key[used] for key in np.atleast_2d(clusters)]
    together = np.any([key[:, None] == key for key in keys], axis=0) if keys else True
    if cov_type == "cluster":
        overlap, count = together.astype(int).astype(object), min(len(set(key)) for key in keys)
    else:
        count = len(set(times))
        lags = int(4 * (count / 100) ** (2 / 9)) if lags is None else lags
        overlap = (
            (lags + 1 - abs(times[:, None] - times)).clip(0) * together * Fraction(1, lags + 1)
        )
    cov = (
        bread
        @ (scores.T @ overlap @ scores)
        @ bread
        * Fraction((n - 1) * count, (n - k) * (count - 1))
    )
    cov, undefined = cov.astype(float), cov.diagonal() <= 0
    cov[undefined] = cov[:, undefined] = np.nan
    return cov, count - 1 if cov_type == "cluster" else min(count - 1, n - k)


ROWS = 40
_rng = np.random.default_rng(5)
FIRM, YEAR = _rng.integers(0, 6, ROWS), np.sort(_rng.integers(0, 14, ROWS)) ** 2
KINDS = {
    "one way": {"cov_type": "cluster", "clusters": FIRM},
    "two ways": {"cov_type": "cluster", "clusters": (FIRM, YEAR % 5)},
    "newey-west": {"cov_type": "hac"},
    "many lags": {"cov_type": "hac", "lags": 70},
    "driscoll-kraay": {"cov_type": "hac", "time": YEAR},
    "panel": {"cov_type": "hac", "time": YEAR, "clusters": FIRM, "lags": 2},
}


def design(name):
    rng = np.random.default_rng(1)
    X, noise = rng.normal(size=(ROWS, 2)), rng.normal(size=ROWS)
    y, options = X @ [1, 2] + noise, {}
    if name == "timestamps":
        X[:, 0] = 1.7e9 + np.round(60 * X[:, 0])
    elif name == "nanoseconds":
        X = (X * 1000).astype(np.int64) + np.array([1_700_000_000_123_456_789, 0])
    elif name == "collinear":
        X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    elif name == "nearly perfect":
        y = X @ [1, 2] + 1e-11 * noise
    elif name == "cubic":
        X, options = 2000 + 5 * X[:, :1], {"degree": 3}
    elif name == "gaps":
        y[[0, 7, 8, 21]] = np.nan
        options = {"weights": np.where(YEAR[15] == YEAR, 0, rng.uniform(0.5, 3, ROWS))}
    return X, y, options


def each_row(change, options):
    def changed(value):
        if isinstance(value, tuple):
            return tuple(map(change, value))
        return change(value) if isinstance(value, np.ndarray) else value

    return {name: changed(value) for name, value in options.items()}


def in_stack(X, y, **options):
    return flr.fit(np.stack([X[::-1], X] * 90), np.stack([y] * 180), **options)[179]


def with_own_keys(X, y, **options):
    options = each_row(lambda values: np.stack([values[::-1], values]), options)
    return flr.fit(np.stack([X, X]), np.stack([y, y]), **options)[1]


def in_targets(X, y, **options):
    return flr.fit(X, np.outer(y, [2.0] * 499 + [1]), **options)[-1]


def projected(X, y, **options):
    with forced("many targets"):
        return in_targets(X, y, **options)


def in_groups(X, y, **options):
    rows = np.r_[
        np.arange(ROWS).repeat(2), np.arange(ROWS - 9).repeat(1), np.tile(np.arange(ROWS), 150)
    ]
    keys = np.r_[[0, 1] * ROWS, [2] * (ROWS - 9), np.arange(3, 153).repeat(ROWS)]
    return flr.fit_groups(X[rows], y[rows], keys, **each_row(lambda v: v[rows], options))[1]


def in_windows(X, y, **options):
    rows = np.r_[0, 0, 0, :ROWS]
    options = each_row(lambda values: values[rows], options)
    return flr.fit_rolling(X[rows], y[rows], ROWS, min_rows=1, **options)[-1]


def by_lapack(X, y, **options):
    return (
        in_targets(X, y, solver="lapack", **options)
        if X.shape[1] == 1
        else with_own_keys(X, y, solver="lapack", **options)
    )


def as_sparse(X, y, **options):
    return flr.fit(sparse.csr_array(X), y, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name", ["plain", "timestamps", "nanoseconds", "collinear", "nearly perfect", "cubic", "gaps"]
)
def test_exact_sums_in_every_layout(kernel, name, kind):
    X, y, options = design(name)
    options |= KINDS[kind]
    cov, df = exact_cov(X, y, **options)
    stderr, drop = np.sqrt(cov.diagonal()), {"missing": "drop"} if name == "gaps" else {}
    layouts = [flr.fit, in_stack, with_own_keys, in_targets, projected, in_groups, in_windows]
    for layout, full_cov in product([*layouts, by_lapack, as_sparse], [False, True]):
        fit = quietly(layout, X, y, full_cov=full_cov, **drop, **options)
        assert_allclose(fit.stderr, stderr, rtol=1e-6, err_msg=layout.__name__)
        assert fit.df_test == df
        if full_cov:
            unit = np.outer(stderr, stderr)
            assert_allclose(fit.cov / unit, cov / unit, atol=1e-6, err_msg=layout.__name__)


@pytest.mark.parametrize("layout", [flr.fit, in_stack, in_targets, in_groups, by_lapack])
@pytest.mark.parametrize("seed", range(6))
def test_few_clusters_and_one_extreme_value(kernel, layout, seed):
    """The meat is singular, and the extreme value makes an earlier pivot tiny as well."""
    rng, clusters = np.random.default_rng(seed), np.arange(ROWS) % 3
    X = rng.normal(size=(ROWS, 4))
    y, X[5, 0] = X[:, 1:].sum(axis=1) + rng.normal(size=ROWS), 9_999_999
    fit = quietly(layout, X, y, cov_type="cluster", clusters=clusters)
    cov, _ = exact_cov(X, y, "cluster", clusters=clusters)
    assert_allclose(fit.stderr, np.sqrt(cov.diagonal()), rtol=1e-8)


def test_no_problem_of_a_large_stack_with_few_clusters_loses_digits(kernel):
    """Among so many singular meats, some have a tiny pivot by chance."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100_000, 12, 4)), rng.normal(size=(100_000, 12))
    fit = flr.fit(X, y, cov_type="cluster", clusters=np.arange(12) // 4, small_sample="none")
    design = np.dstack([np.ones(y.shape), X])
    pseudo = np.linalg.solve(design.mT @ design, design.mT)
    scores = pseudo * (y - (design @ (pseudo @ y[..., None]))[..., 0])[:, None]
    expected = np.linalg.norm(scores.reshape(-1, 5, 3, 4).sum(axis=3), axis=2)
    assert_allclose(fit.stderr, expected, rtol=1e-7)


@given(st.integers(0, 2**32 - 1), st.sampled_from(list(KINDS)))
def test_groups_of_any_size_in_any_order(seed, kind):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, ROWS, 400)
    X, y, keys = rng.normal(size=(400, 1)), rng.normal(size=400), rng.geometric(0.25, 400) % 9
    y[rng.random(400) < 0.1] = np.nan
    options = each_row(lambda values: values[rows], KINDS[kind])
    fit = quietly(flr.fit_groups, X, y, keys, missing="drop", **options)
    own = keys == 3
    cov, df = exact_cov(X[own], y[own], **each_row(lambda values: values[own], options))
    assert_allclose(fit.get(3).stderr ** 2, cov.diagonal(), rtol=1e-8, atol=1e-14)
    assert fit.get(3).df_test == df


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_keys", [3, 9000])
@pytest.mark.parametrize("targets", [1, 3, 140])
def test_long_problems_agree_with_lapack_on_any_threads(kernel, kind, n_keys, targets):
    rng, m = np.random.default_rng(0), {1: 30_000, 3: 140_000, 140: 9000}[targets]
    X, y = rng.normal(size=(m, 2)), rng.normal(size=(m, targets))
    options = each_row(lambda _: rng.integers(0, n_keys, m), KINDS[kind])
    options["weights"] = rng.integers(0, 3, m)
    fit = flr.fit(X, y, **options)
    second = flr.fit(X, y[:, -1], solver="lapack", **options)
    assert_allclose(fit.stderr[-1], second.stderr, rtol=1e-7)
    assert fit.df_test[-1] == second.df_test
    assert_same_bits(fit, flr.fit(X, y, threads=1, **options))


@pytest.mark.parametrize("lags", [0, 1, 7, 150, 700])
@pytest.mark.parametrize(("m", "n"), [(4100, 1), (50_003, 2), (21_000, 9)])
def test_a_long_series_has_every_lagged_product_once(kernel, m, n, lags):
    """It is cut across threads and lanes, and so are the gaps and the outliers."""
    rng = np.random.default_rng(m)
    X, noise = rng.normal(size=(m, n)), rng.standard_t(2, size=m + 3)
    y = np.where(rng.random(m) < 0.05, np.nan, np.convolve(noise, [1, 1, 1, 1], "valid"))
    options = {"cov_type": "hac", "lags": lags, "small_sample": "none", "missing": "drop"}
    A = np.c_[np.ones(m), X] * ~np.isnan(y)[:, None]
    pseudo = np.linalg.pinv(A)
    scores = pseudo * np.nan_to_num(y - A @ (pseudo @ np.nan_to_num(y)))
    variances = np.square(scores).sum(axis=1)
    for lag in range(1, lags + 1):
        variances += 2 * (1 - lag / (lags + 1)) * (scores[:, lag:] * scores[:, :-lag]).sum(axis=1)
    assert_allclose(flr.fit(X, y, **options).stderr, np.sqrt(variances), rtol=1e-9)
    twice = np.r_[X[::-1], X], np.r_[y[::-1], y], np.repeat([0, 1], m)
    assert_allclose(flr.fit_groups(*twice, **options).stderr, [np.sqrt(variances)] * 2, rtol=1e-9)


@pytest.mark.parametrize("kind", ["one way", "driscoll-kraay"])
def test_long_problems_need_no_sort(kernel, kind):
    """Timestamps, missing keys, and more columns than one vector holds."""
    rng, m = np.random.default_rng(0), 150_000
    X, y = rng.normal(size=(m, 9)) + 1.7e9, rng.normal(size=m)
    keys = np.where(rng.random(m) < 0.01, np.nan, rng.integers(0, 300, m))
    y[keys == 7] = np.nan
    keys = np.ma.array(np.nan_to_num(keys).astype(int) * 97, mask=np.isnan(keys))
    options = each_row(lambda _: keys, KINDS[kind]) | {"missing": "drop"}
    fit, second = (flr.fit(X, y, solver=solver, **options) for solver in ("normal", "lapack"))
    assert_allclose(fit.stderr, second.stderr, rtol=1e-8)
    assert fit.df_test == 298


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share_missing", [0, 0.01])
def test_keys_that_lie_far_apart_are_as_their_ranks(kind, share_missing):
    rng, m = np.random.default_rng(0), 150_000
    X, y = rng.normal(size=(m, 2)), rng.normal(size=m)

    def fit(step, low):
        own = np.random.default_rng(1)

        def keys(_):
            values = own.integers(0, 9000, m) * step + low
            return np.ma.array(values, mask=own.random(m) < share_missing)

        return flr.fit(X, y, missing="drop", **each_row(keys, KINDS[kind]))

    assert_same_bits(fit(13, -(2**40)), fit(1, 0))


@pytest.fixture(scope="module")
def petersen():
    """Mitchell Petersen's simulated panel of firms and years, which statsmodels installs."""
    path = Path(statsmodels.__file__).parent / "stats" / "tests" / "test_data.txt"
    return pd.read_csv(path, sep=r"\s+", names=["firm", "year", "x", "y"])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"clusters": "firm"}, 0.05059573),
        ({"clusters": "year"}, 0.03338891),
        ({"clusters": ["firm", "year"]}, 0.05529739),
        ({"clusters": ["firm", "year"], "small_sample": "each"}, 0.05355802),
        ({"cov_type": "hac", "lags": 2, "time": "year"}, 0.02573816),
        ({"cov_type": "hac", "lags": 2, "time": "year", "clusters": "firm"}, 0.03564873),
    ],
    ids=str,
)
def test_petersens_panel(petersen, options, error):
    fit = flr.fit("x", "y", data=petersen, **{"cov_type": "cluster"} | options)
    assert fit.stderr[1] == pytest.approx(error, abs=6e-9)


def test_fama_macbeth_on_petersens_panel(petersen):
    mean = flr.fit_groups("x", "y", "year", data=petersen).average()
    assert (mean.coef[0], mean.stderr[1]) == pytest.approx((1.0355861, 0.03334159), rel=2e-7)
    assert (mean.names, mean.df_test) == (["intercept", "x"], 9)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_many_trends_have_the_errors_of_each_alone(kernel, order, constant, routes_taken):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(203, 3)), np.array(rng.normal(size=(203, 1301)) + 9, order=order)
    options = {"cov_type": "hac", "weights": rng.integers(0, 4, 203), "intercept": constant is None}
    X[:, 2], Y[:, 5] = constant or 0, 3
    fit = quietly(flr.fit, X, Y, **options)
    assert routes_taken[-1] == "many targets"
    for target in (0, 5, 700, 1300):
        alone = quietly(flr.fit, X, Y[:, target], **options)
        assert_allclose(fit.stderr[target], alone.stderr, rtol=1e-9, atol=1e-15)


def test_no_factor_is_the_bare_sandwich():
    X, y, _ = design("plain")
    bare = flr.fit(X, y, cov_type="hc0").stderr
    for options in (
        {"cov_type": "hac", "lags": 0},
        {"cov_type": "cluster", "clusters": range(ROWS)},
    ):
        assert_allclose(flr.fit(X, y, small_sample="none", **options).stderr, bare)


def covered(fit):
    return np.mean(fit.pvalue[:, 1] > 0.05)


def test_intervals_cover_where_classical_ones_do_not():
    rng, keys = np.random.default_rng(0), np.arange(1000) % 100

    def shared_within_keys():
        return rng.normal(size=(3000, 100))[:, keys] + rng.normal(size=(3000, 1000))

    X, y = shared_within_keys()[..., None], shared_within_keys()
    assert covered(flr.fit(X, y)) < 0.8
    assert covered(flr.fit(X, y, cov_type="cluster", clusters=keys)) == pytest.approx(
        0.95, abs=0.015
    )
    by_time = flr.fit(X, y, cov_type="hac", time=keys, lags=1)
    assert covered(by_time) == pytest.approx(0.95, abs=0.02)
    shocks = rng.normal(size=(2002, 3000))
    trendless = shocks[2:] + shocks[1:-1] + shocks[:-2]
    assert covered(flr.fit(np.arange(2000), trendless)) < 0.8
    trends = flr.fit(np.arange(2000), trendless, cov_type="hac", lags=25)
    assert covered(trends) == pytest.approx(0.95, abs=0.02)


def test_clusters_are_counted_after_rows_are_dropped():
    X, y, _ = design("plain")
    keys = np.array([None if key == 0 else f"firm {key}" for key in FIRM])
    Y = np.c_[y, np.where(FIRM == 1, np.nan, y), np.where(FIRM == 1, y, np.nan)]
    fit = flr.fit(X, Y, cov_type="cluster", clusters=keys, missing="drop")
    assert_array_equal(fit.n_clusters, [5, 4, 1])
    assert_array_equal(np.isnan(fit.stderr).any(axis=1), [False, False, True])
    own = flr.fit(X[FIRM > 1], y[FIRM > 1], cov_type="cluster", clusters=FIRM[FIRM > 1])
    assert_allclose(fit.pvalue[1], own.pvalue)
    assert "clustered standard errors (4 clusters)" in own.summary()
    assert "clustered" in str(flr.compare([own, flr.fit(X, y, cov_type="hac")]))
    with pytest.raises(ValueError, match="clusters has a missing value"):
        flr.fit(X, y, cov_type="cluster", clusters=keys)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "cluster", "clusters": FIRM[1:]}, "clusters has 39 values"),
        ({"cov_type": "hac", "time": YEAR[1:]}, "time has 39 values"),
        ({"cov_type": "hac", "time": (YEAR, FIRM)}, "time must be one column"),
        ({"cov_type": "hac", "lags": -1}, "lags must be"),
        ({"cov_type": "hac", "lags": 10**9}, "lags is 1,000,000,000"),
        ({"cov_type": "cluster", "clusters": (FIRM, FIRM, YEAR)}, "clusters has 3 keys"),
        ({"cov_type": "cluster"}, "needs clusters"),
        ({"cov_type": "hac", "clusters": FIRM}, "needs time"),
        ({"cov_type": "hc1", "clusters": FIRM}, "would ignore clusters"),
        ({"time": YEAR}, "would ignore time"),
        ({"lags": 2}, "lags is for"),
        ({"small_sample": "none"}, "small_sample is for"),
        ({"cov_type": "hac", "solver": "descent"}, "cov_type='hac' needs a factored"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit(*design("plain")[:2], **options)


def test_what_lacks_the_rows_refuses_them():
    X, y, _ = design("plain")
    with pytest.raises(ValueError, match="cov_type='cluster' needs each row's residual"):
        flr.Accumulator().update(X, y).fit(**KINDS["one way"])
    with pytest.raises(ValueError, match="cov_type='hac' is not defined under a halflife"):
        flr.fit_rolling(X, y, None, halflife=5, cov_type="hac")


@pytest.mark.parametrize("kind", KINDS)
def test_dask_needs_whole_rows(kind):
    da = pytest.importorskip("dask.array")
    from fastlinreg import dask

    X, y, _ = design("plain")
    X, y = np.stack([X, X[::-1], X]), np.stack([y, y, y])
    options = each_row(lambda v: np.stack([v, v, v[::-1]]) if kind == "panel" else v, KINDS[kind])
    fit = dask.fit(da.from_array(X, (2, -1, -1)), y, **options)
    assert_allclose(fit.pvalue, flr.fit(X, y, **options).pvalue)
    with pytest.raises(ValueError, match="rows are one chunk"):
        dask.fit(da.from_array(X, (2, 9, -1)), y, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_lagged_windows_saving_and_no_rows(kind, tmp_path):
    X, y, _ = design("gaps")
    options = KINDS[kind] | {"missing": "drop"}
    fit = quietly(flr.fit_rolling, X, y, 15, lag=1, groups=FIRM % 2, min_rows=4, **options)
    fit.save(tmp_path / "fit")
    assert np.isfinite(fit.pvalue[-1]).all()
    assert_array_equal(flr.load(tmp_path / "fit").pvalue, fit.pvalue)
    none = each_row(lambda values: values[:0], options)
    assert quietly(flr.fit, X[:0], y[:0], **none).status == flr.Status.TOO_FEW_ROWS
    assert flr.fit_groups(X[:0], y[:0], FIRM[:0], **none).stderr.shape == (0, 3)
    assert flr.fit_rolling(X[:0], y[:0], 3, **none).df_test.shape == (0,)


@pytest.mark.parametrize("kind", [*KINDS, "hc1"])
@pytest.mark.parametrize("targets", [1, 8], ids=["a block for each thread", "shared blocks"])
def test_many_terms_agree_with_the_lanes_on_any_threads(kind, targets):
    rng, m = np.random.default_rng(0), 5000
    X, y = rng.normal(size=(m, 70)), rng.normal(size=(m, targets))
    options = {"cov_type": kind}
    if kind in KINDS:
        options = each_row(lambda _: rng.integers(0, 2000, m), KINDS[kind])
    with forced("lanes"):
        expected = flr.fit(X, y, **options)
    with forced("lapack"):
        fit = flr.fit(X, y, **options)
        assert_same_bits(fit, flr.fit(X, y, threads=1, **options))
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-7)
