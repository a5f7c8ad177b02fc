"""``cov_type="ar1"``: its arithmetic against rational numbers, and its size by simulation."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastlinreg as flr

AR1 = {"cov_type": "ar1"}
to_fractions = np.vectorize(Fraction, otypes=[object])


def persistent(rng, rho, m, *shape):
    """Stationary AR(1) noise along the first axis."""
    shocks = rng.normal(size=(m, *shape))
    shocks[0] /= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=0)


def inverse(matrix):
    both = np.hstack([matrix, to_fractions(np.eye(len(matrix)))])
    for j in range(len(both)):
        both[j] /= both[j, j]
        others = np.arange(len(both)) != j
        both[others] -= np.outer(both[others, j], both[j])
    return both[:, len(both) :]


def exact_ar1(X, y, root_weights=None, *, intercept=True, degree=1):
    """Return rho, df_test and the covariance, from the definitions. NaN in y marks a gap."""
    root_weights = np.ones(len(y)) if root_weights is None else root_weights
    times = np.flatnonzero(~np.isnan(y) & (root_weights > 0))
    X, scale = (
        to_fractions(X.reshape(len(y), -1)[times].tolist()),
        to_fractions(root_weights[times]),
    )
    Z = np.hstack([X[:, :1] ** 0] * intercept + [X**power for power in range(1, degree + 1)])
    Z, y = Z * scale[:, None], to_fractions(y[times]) * scale
    (m, k), bread = Z.shape, inverse(Z.T @ Z)
    e = y - Z @ (bread @ (Z.T @ y))
    later = np.flatnonzero(np.diff(times) == 1) + 1
    a, b = e[later], e[later - 1]
    r = (a @ b) / (e @ e if len(later) == m - 1 else (a @ a + b @ b) / 2 * m / (m - 1))
    rho = Fraction(min(max(float(r + (2 + 4 * r) / m), 0), 0.99)).limit_denominator(10**12)
    R = to_fractions(float(rho) ** np.abs(np.subtract.outer(times, times)))
    cov = bread @ (Z.T @ R @ Z) @ bread * (e @ e) / (m - k)
    inflation = 1 + 2 * rho / (1 - rho) * len(later) / (m - 1)
    return float(rho), max(round((m - k + 2) / inflation - 2), 1), cov.astype(float)


def assert_exact(fit, *data, **options):
    rho, df, cov = exact_ar1(*data, **options)
    errors = np.sqrt(np.diag(cov))
    assert_allclose(fit.rho, rho, atol=1e-9)
    assert fit.df_test == df
    assert_allclose(fit.stderr, errors, rtol=1e-8)
    if fit._estimates.root is not None:
        unit = np.outer(errors, errors)
        assert_allclose(fit.cov / unit, cov / unit, atol=1e-8)


def assert_agrees_with_a_filter(fit, Z, y):
    """Check the errors for the fit's own rho, on series too long for rational numbers."""
    Z = np.where(np.isnan(y)[:, None], 0, Z)
    forward = Z.T @ lfilter([1], [1, -fit.rho], Z, axis=0)
    bread = np.linalg.inv(Z.T @ Z)
    cov = bread @ (forward + forward.T - Z.T @ Z) @ bread
    assert_allclose(fit.stderr, fit.sigma * np.sqrt(np.diag(cov)), rtol=1e-9)


def assert_same(fit, other):
    assert_allclose(fit.stderr, other.stderr, rtol=1e-9)
    assert_allclose(fit.rho, other.rho, atol=1e-10)
    assert_array_equal(fit.df_test, other.df_test)


@pytest.mark.parametrize(
    "case", ["plain", "through zero", "cubic in years", "nanoseconds", "tiny", "many terms", "gaps"]
)
def test_a_single_series_matches_rational_arithmetic(kernel, case):
    rng = np.random.default_rng(0)
    X, y = persistent(rng, 0.5, 24, 9 if case == "many terms" else 2), persistent(rng, 0.8, 24)
    options = {"through zero": {"intercept": False}, "cubic in years": {"degree": 3}}.get(case, {})
    X = {
        "cubic in years": 2000.0 + np.arange(24),
        "nanoseconds": 2**60 + 3 * np.arange(24),
        "tiny": X * 1e-60,
    }.get(case, X)
    roots = None
    if case == "gaps":
        roots, y[[0, 7, 8]] = rng.integers(1, 4, 24) * (np.arange(24) != 15.0), np.nan
    weights = None if roots is None else roots**2
    fit = flr.fit(X, y, weights=weights, missing="drop", **options, **AR1)
    assert_exact(fit, X, y, roots, **options)


@pytest.mark.parametrize("m", [21, 700])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_layout_gives_the_errors_of_single_fits(kernel, m, dtype, order):
    rng = np.random.default_rng(1)
    X, Y = ((100 * persistent(rng, 0.7, m, n)).astype(dtype, order) for n in (2, 19))
    singles = [flr.fit(X.astype(float), y.astype(float), **AR1) for y in Y.T]
    keys, shuffled = np.arange(19).repeat(m), rng.permutation(19 * m)
    rows, time = np.tile(X, (19, 1)), np.tile(np.arange(m), 19)
    mixed = rng.permutation(m)
    for fit in (
        flr.fit(X, Y, **AR1),
        flr.fit(X + 10**6.0, Y, **AR1) if dtype != np.float32 else flr.fit(X, Y, **AR1),
        flr.fit(X, Y, full_cov=True, **AR1),
        flr.fit(X[mixed], Y[mixed], time=mixed, **AR1),
        flr.fit(rows.reshape(19, m, 2), Y.T, **AR1),
        flr.fit(
            rows.reshape(19, m, 2)[:, mixed], Y.T[:, mixed], time=[mixed] * np.ones((19, 1)), **AR1
        ),
        flr.fit_groups(rows, Y.T.ravel(), keys, **AR1),
        flr.fit_groups(
            rows[shuffled], Y.T.ravel()[shuffled], keys[shuffled], time=time[shuffled], **AR1
        ),
        flr.fit_rolling(rows, Y.T.ravel(), m, groups=keys, time=time, **AR1).last(),
    ):
        assert_allclose(fit.stderr[:, 1:], [one.stderr[1:] for one in singles], rtol=1e-9)
        assert_allclose(fit.rho, [one.rho for one in singles], atol=1e-10)
        assert_array_equal(fit.df_test, [one.df_test for one in singles])


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"intercept": False}])
def test_targets_with_their_own_gaps_and_weights(kernel, options):
    rng = np.random.default_rng(2)
    x, Y = 1990.0 + np.arange(20), persistent(rng, 0.6, 20, 17)
    assert_exact(flr.fit(x, Y, **options, **AR1)[16], x, Y[:, 16], **options)
    Y[rng.random(Y.shape) < 0.1], roots = np.nan, rng.integers(1, 4, Y.shape)
    fit = flr.fit(x, Y, weights=roots**2, missing="drop", **options, **AR1)
    for at in (0, 16):
        assert_exact(fit[at], x, Y[:, at], roots[:, at], **options)


def test_groups_and_windows_of_unequal_lengths(kernel):
    rng = np.random.default_rng(3)
    x, y = persistent(rng, 0.7, 1500, 2).T
    keys = np.arange(5).repeat([9, 600, 30, 850, 11])
    groups = flr.fit_groups(x, y, keys, **AR1)
    for key in range(5):
        assert_same(groups[key], flr.fit(x[keys == key], y[keys == key], **AR1))
    windows = flr.fit_rolling(x[:40], y[:40], None, lag=1, **AR1)
    assert np.isnan(windows.rho[:3]).all()
    for stop in (10, 39):
        assert_same(windows[stop], flr.fit(x[:stop], y[:stop], **AR1))


@pytest.mark.parametrize("rho", [0, 0.6, 0.995])
@pytest.mark.parametrize("share_missing", [0, 0.1])
def test_the_pieces_of_a_long_series_add_up(kernel, rho, share_missing):
    rng = np.random.default_rng(4)
    m = 30_001
    Z, Y = np.column_stack([np.ones(m), persistent(rng, 0.9, m)]), persistent(rng, rho, m, 2)
    Y[rng.random(m) < share_missing] = np.nan
    fit = flr.fit(Z[:, 1], Y, missing="drop" if share_missing else "raise", **AR1)
    uncut = flr.fit(Z[:, 1], np.tile(Y, 20), missing="drop", **AR1)
    assert_same(fit, uncut[:2])
    assert_agrees_with_a_filter(fit[1], Z, Y[:, 1])


@pytest.mark.parametrize("m", [61, 403, 2_003])  # the last is too long to be held in the cache
@pytest.mark.parametrize("share_missing", [0, 0.1])
def test_many_terms_on_any_number_of_rows(kernel, m, share_missing):
    rng = np.random.default_rng(8)
    Z, Y = np.column_stack([np.ones(m), persistent(rng, 0.5, m, 12)]), persistent(rng, 0.7, m, 41)
    Y[rng.random(Y.shape) < share_missing] = np.nan
    targets = flr.fit(Z[:, 1:], Y, missing="drop", **AR1)
    assert_same(flr.fit(np.tile(Z[:, 1:], (41, 1, 1)), Y.T, missing="drop", **AR1), targets)
    for target in (0, 17, 40):
        assert_agrees_with_a_filter(targets[target], Z, Y[:, target])


@pytest.mark.parametrize("options", [{}, {"singular": "nan"}, {"solver": "lapack"}])
def test_a_singular_design_has_errors_for_what_it_determines(kernel, options):
    a, b, y = persistent(np.random.default_rng(5), 0.7, 50, 3).T
    with pytest.warns(flr.FitWarning):
        fit = flr.fit(np.column_stack([a, b, 2 * b]), y, **options, **AR1)
    regular = flr.fit(np.column_stack([a, b]), y, **AR1)
    assert_allclose(fit.stderr, [*regular.stderr[:2], np.nan, np.nan], rtol=1e-9)
    assert_allclose(fit.test([0, 0, 1, 2]).stderr, regular.stderr[2], rtol=1e-9)
    assert fit.df_test == regular.df_test


def test_one_bad_series_spoils_no_other(kernel):
    x, Y = np.arange(20.0), persistent(np.random.default_rng(6), 0.5, 20, 5)
    Y[:, 1], Y[:, 2], Y[::2, 3] = 7, np.nan, np.nan
    with pytest.warns(flr.FitWarning, match="neighbours in time"):
        fit = flr.fit(x, Y, missing="drop", **AR1)
    assert_same(fit[[0, 4]], flr.fit(x, Y[:, [0, 4]], **AR1))
    assert np.isnan(fit.rho[1:4]).all()
    assert_array_equal(fit.stderr[1:4, 1], [0, np.nan, np.nan])


def test_rows_without_a_time_are_left_out():
    x, y = persistent(np.random.default_rng(7), 0.7, 30, 2).T
    time = np.where(np.arange(30) == 4, np.nan, np.arange(30))
    fit = flr.fit(x, y, time=time, missing="drop", **AR1)
    assert_same(fit, flr.fit(np.delete(x, 4), np.delete(y, 4), **AR1))


@pytest.mark.parametrize("share_missing", [0, 0.1])
@pytest.mark.parametrize("feature", ["trend", "white", "persistent"])
@pytest.mark.parametrize(("m", "rho"), [(30, 0), (360, 0.7), (360, 0.9)])
def test_true_nulls_are_rejected_at_about_the_level(m, rho, feature, share_missing):
    rng, n = np.random.default_rng(8), 20_000 if m == 30 else 5000
    y = persistent(rng, rho, m, n)
    y[rng.random(y.shape) < share_missing] = np.nan
    if feature == "trend":
        fit = flr.fit(np.arange(m), y, missing="drop", **AR1)
    else:
        x = persistent(rng, 0.9 * (feature == "persistent"), m, n)
        fit = flr.fit(x.T[..., None], y.T, missing="drop", **AR1)
    assert 0.03 < np.mean(fit.pvalue[:, 1] < 0.05) < 0.08


def test_rho_is_shown_and_saved(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(persistent(np.random.default_rng(9), 0.7, 60, 2), columns=["x", "y"])
    fit = flr.fit("y ~ x", data=frame, **AR1)
    assert_same(fit, flr.fit(frame.x.to_numpy(), frame.y.to_numpy(), **AR1))
    assert f"rho {fit.rho:.6g}" in fit.summary()
    assert fit.to_frame()[["rho", "df_test"]].to_numpy().tolist() == [[fit.rho, fit.df_test]]
    fit.save(tmp_path / "fit")
    assert_same(flr.load(tmp_path / "fit"), fit)
    mean = flr.fit("y ~ 1", data=frame, **AR1)
    assert_same(mean, flr.fit(np.ones(60), frame.y, intercept=False, **AR1))


def test_xarray_and_polars_follow_time():
    xr, pl = pytest.importorskip("xarray"), pytest.importorskip("polars")
    import fastlinreg.polars as flp
    import fastlinreg.xarray as flx

    rng = np.random.default_rng(10)
    x, y = persistent(rng, 0.7, 40, 2).T
    expected, mixed = flr.fit(x, y, **AR1), rng.permutation(40)
    coords = {"time": mixed.astype("M8[D]").astype("M8[ns]")}
    cube = flx.fit(
        {"x": xr.DataArray(x[mixed], coords)}, xr.DataArray(y[mixed], coords), "time", **AR1
    )
    assert_same(cube, expected)
    frame = pl.DataFrame({"x": x[mixed], "y": y[mixed], "t": mixed})
    row = frame.select(flp.fit("x", "y", time="t", **AR1)).to_series().struct.unnest()
    assert_allclose(row["rho"][0], expected.rho)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: flr.fit(x, x, time=x // 2, **AR1), "same time"),
        (lambda x: flr.fit_rolling(x, x, 4, time=x // 2, **AR1), "same time|repeats"),
        (lambda x: flr.fit(x, x, time=x, clusters=x % 2, **AR1), "single series"),
        (lambda x: flr.fit(x, x, absorb=x % 2, **AR1), "as columns"),
        (lambda x: flr.fit(np.ones((12, 501)), x, **AR1), "500 terms"),
        (lambda x: flr.fit(x, x, lags=2, **AR1), "would ignore"),
        (lambda x: flr.fit(x, x, small_sample="none", **AR1), "would ignore"),
        (lambda x: flr.fit(x, x, ridge=1, **AR1), "no standard errors"),
        (lambda x: flr.fit_rolling(x, x, None, halflife=3, **AR1), "halflife"),
        (lambda x: flr.Accumulator().update(x, x).fit(**AR1), "each row"),
    ],
)
def test_other_uses_are_refused(call, reason):
    with pytest.raises(ValueError, match=reason):
        call(np.arange(12.0))


def test_no_problems_and_no_rows():
    with warnings.catch_warnings(action="ignore", category=flr.FitWarning):
        assert flr.fit(np.empty((0, 5, 1)), np.empty((0, 5)), **AR1).rho.shape == (0,)
        assert np.isnan(flr.fit(np.empty((3, 0, 1)), np.empty((3, 0)), **AR1).rho).all()
