"""What it means for a Fit to be right, and problems to try that on."""

import warnings
from typing import NamedTuple

import numpy as np
from exact import exact_decayed_fit, exact_fit, standardised_error
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

STORED = ("params", "stderr", "rss", "r2", "cond", "n_obs", "rank", "status", "aliased")
# Residuals this much smaller than the fit's terms are only the rounding of those terms.
PERFECT = 1e-14


def quietly(function, *args, **options):
    """Call with FitWarning ignored, and any other warning an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", flr.FitWarning)
        return function(*args, **options)


class Promise(NamedTuple):
    """How close a path comes to the exact fit. The defaults are those of docs/accuracy.md."""

    params: float = 1e-10  # the largest `standardised_error`
    singular_params: float = 1e-8  # the same, for a singular problem
    r2: float = 1e-9
    # The residuals' spread keeps six digits, or is right to this share of the fit's size.
    residual_floor: float = 0
    # Whether `params` is for a condition number of 1, as where the promise is of fitted values.
    grows_with_cond: bool = False
    # From this condition number on, the path may answer NOT_CONVERGED instead.
    gives_up_from: float = np.inf


DIRECT = Promise()


def assert_exact(fit, exact, promise=DIRECT, lacks=()):
    """Hold the Fit of one problem to a promise. ``lacks`` is among `layouts.CAPABILITIES`."""
    deficient = exact.singular and not exact.ridge
    status = flr.Status.RANK_DEFICIENT if deficient else flr.Status.OK
    rank = fit.rank if exact.ridge and "penalised rank" in lacks else exact.rank
    assert (fit.status, fit.rank, fit.n_obs) == (status, rank, exact.n_obs), (
        f"status, rank, n_obs: {fit.status, fit.rank, fit.n_obs}, not {status, rank, exact.n_obs}"
    )
    if not (deficient and "smallest solution" in lacks):
        error = standardised_error(fit.params, exact)
        allowed = promise.singular_params if deficient else promise.params
        assert error <= allowed, f"{error=:.2g}: {fit.params}, {exact.params}"
    if "aliased" not in lacks:
        assert_array_equal(fit.aliased, exact.aliased, "aliased")
    if exact.has_intercept or not (exact.centred and "spanned constant" in lacks):
        assert_allclose(fit.r2, exact.r2, rtol=0, atol=promise.r2, err_msg="r2")
    if exact.ridge and "penalised df_resid" in lacks and np.isnan(fit.df_resid):
        assert np.isnan([fit.sigma, *fit.stderr]).all(), "inference without df_resid"
        return
    if "df_resid" not in lacks:
        assert_allclose(fit.df_resid, exact.df_resid, rtol=1e-6, atol=1e-9, err_msg="df_resid")
    if abs(exact.df_resid) < 1e-7 and exact.df_resid:  # the rest turns on its rounding
        return

    stderr = np.full_like(exact.stderr, np.nan) if "stderr" in lacks else exact.stderr
    undefined = np.isnan(stderr)
    # Beside a constant column, the intercept is pinned by the rule that gives that column 0.
    is_pinned = deficient and exact.has_intercept and undefined[0]
    first = int(exact.has_intercept and (is_pinned or "intercept's stderr" in lacks))
    assert_array_equal(np.isnan(fit.stderr)[first:], undefined[first:], "NaN in stderr")
    if exact.df_resid > 0 and exact.residual_spread <= PERFECT * exact.size:
        spread = fit.sigma * np.sqrt(exact.rss_divisor / exact.weight_sum)
        most = max(PERFECT, promise.residual_floor) * exact.size
        assert 0 <= spread <= most, f"sigma of a perfect fit is {fit.sigma}"
    else:
        rtol = 1e-6
        if exact.df_resid > 0:
            rtol = max(rtol, promise.residual_floor * exact.size / exact.residual_spread)
        assert_allclose(fit.sigma, exact.sigma, rtol=rtol, err_msg="sigma")
        assert_allclose(fit.stderr[first:], stderr[first:], rtol=rtol, err_msg="stderr")


def assert_unsolved(fit, status):
    assert np.all(fit.status == status), f"status is {fit.status}, not {status!r}"
    for name in ("params", "stderr", "sigma", "r2"):
        assert np.isnan(getattr(fit, name)).all(), f"{name} is {getattr(fit, name)}"


def assert_fits_rows(fit, X, y, weights=None, *, min_rows=1, decay=None, **options):
    """Compare with the exact fit of these rows, under the rules of missing="drop"."""
    weights = np.ones(len(y)) if weights is None else weights
    rows = np.column_stack([X, y, weights])
    usable = (weights != 0) & ~np.isnan(rows).any(axis=1)
    if np.isinf(rows[usable]).any():
        assert_unsolved(fit, flr.Status.NONFINITE)
    elif usable.sum() < min_rows:
        assert_unsolved(fit, flr.Status.TOO_FEW_ROWS)
        assert fit.n_obs == usable.sum()
    else:
        X, y, weights = X[usable], y[usable], weights[usable]
        if decay is None:
            assert_exact(fit, exact_fit(X, y, weights=weights, **options))
        else:
            assert_exact(fit, exact_decayed_fit(X, y, weights, decay[usable], **options))


def assert_same_bits(fit, other):
    for name in STORED:
        assert_array_equal(getattr(fit, name), getattr(other, name), name, strict=True)


def ordinary(shape, targets=(), *, seed=0, noise=0.5):
    """X of this shape with non-zero means, and y that depends on it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) + rng.uniform(-3, 3, shape[-1])
    y = 1.5 + X @ rng.normal(size=(shape[-1], int(np.prod(targets))))
    return X, (y + noise * rng.normal(size=y.shape)).reshape(*shape[:-1], *targets)


def conditioned(rows, width, cond, *, seed=0, noise=0.1):
    """A problem whose centred design has about this condition number.

    The seed also picks how the singular values are spread, and which directions y follows.
    """
    rng = np.random.default_rng([seed, rows, width])
    centred = rng.normal(size=(rows, width))
    left = np.linalg.qr(centred - centred.mean(axis=0))[0] * np.sqrt(rows)
    right = np.linalg.qr(rng.normal(size=(width, width)))[0]
    steps = np.linspace(0, 1, width)
    values = float(cond) ** -[steps, steps == 1, steps > 0][seed % 3].astype(float)
    X = left * values @ right + rng.uniform(-1, 1, width)
    signal = left * (values if seed % 2 else 1) @ rng.normal(size=width)
    return X, 2 + signal + noise * rng.normal(size=rows)


def with_gaps(values, share, *, seed=0, fill=np.nan):
    return np.where(np.random.default_rng(seed).random(values.shape) < share, fill, values)


def spoil(X, y, how):
    """Make one problem hard, in place. An empty ``how`` leaves it as it is."""
    match how:
        case "timestamps":
            X[:, 0] = 1.7e9 + 60 * np.arange(len(X))
        case "dependent":
            X[:, -1] = 2 * X[:, 0]
        case "perfect":
            y[:] = X.sum(axis=1)
        case "infinite":
            X[5] = np.inf
        case "huge":
            X *= 1e170
        case _:
            assert not how, how
