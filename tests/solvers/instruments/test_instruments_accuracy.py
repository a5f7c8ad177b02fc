"""Two-stage least squares against rational arithmetic, on ordinary and on hard designs."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlinreg as flr

pytestmark = pytest.mark.filterwarnings("ignore:The instruments for")
M = 40


def rational(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values).astype(object))


def solved(A, B):
    """The solution of A X = B for a positive definite A, by Gauss-Jordan elimination."""
    both = np.hstack([A, B])
    for at in range(len(A)):
        both[at] /= both[at, at]
        others = np.arange(len(A)) != at
        both[others] -= np.outer(both[others, at], both[at])
    return both[:, len(A) :]


def exact_two_stages(X, D, Z, y, w, *, intercept=True):
    """The parameters, their classical and HC0 errors, and r2."""
    ones = np.ones((len(y), int(intercept)), np.int64)
    design, first = (np.hstack([*map(rational, (ones, X, last))]) for last in (D, Z))
    y, w = rational(y), rational(w)
    products = first.T * w @ design
    slopes = solved(first.T * w @ first, products)
    bread = solved(products.T @ slopes, rational(np.eye(design.shape[1])))
    params = bread @ (slopes.T @ (first.T * w @ y))
    e = y - design @ params
    rss, influence = w @ e**2, slopes @ bread
    robust = (influence * (first.T * (w * e) ** 2 @ first @ influence)).sum(axis=0)
    variances = {"classical": bread.diagonal() * rss / (len(y) - len(params)), "hc0": robust}
    errors = {name: np.sqrt(own.astype(float)) for name, own in variances.items()}
    tss = w @ (y - intercept * (w @ y) / w.sum()) ** 2
    return params.astype(float), errors, float(1 - rss / tss)


def design(case):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(M, 2)), rng.normal(size=(M, 3))
    shock, noise, w = rng.normal(size=M), rng.normal(size=M), np.ones(M)
    D = Z[:, :2] + Z[:, 2:] + X[:, :1] + shock[:, None] + rng.normal(size=(M, 2))
    size = 1.0
    match case:
        case "weights":
            w = 2.0 ** rng.integers(-20, 20, M)
        case "dependent features":
            X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
        case "dependent instruments":
            Z[:, 1] = Z[:, 0] + 1e-9 * Z[:, 1]
        case "instrument near a feature":
            Z[:, 0] = X[:, 0] + 1e-9 * Z[:, 0]
        case "endogenous near a feature":
            D[:, 0] = X[:, 0] + 1e-7 * D[:, 0]
        case "powers of a year":
            X = (2000.0 + np.arange(M))[:, None] ** [1, 2, 3]
        case "close fit":
            size = 1e-12
        case "close fit of dependent features":
            X[:, 1], size = X[:, 0] + 1e-9 * X[:, 1], 1e-12
        case "weak":
            D -= (
                (1 - 1e-6)
                * np.c_[np.ones(M), X, Z]
                @ np.linalg.lstsq(np.c_[np.ones(M), X, Z], D)[0]
            )
    y = 1 + X[:, :2].sum(axis=1) + D @ [2, -1] + size * (shock + noise)
    match case:
        case "all far from zero":
            X, D, Z, y = X + 1e10, D - 1e11, Z + 1e9, y + 1e12
        case "y far from zero":
            y = y + 1e12
        case "D far from zero":
            D = D + 1e11
        case "long integers":
            X, Z = (2**60 + (1e3 * own).astype(np.int64) for own in (X, Z))
        case "extreme units":
            X, D, Z, y = X * 1e-60, D * 1e70, Z * 1e-80, y * 1e30
        case "float32":
            X, D, Z, y = (own.astype(np.float32) for own in (X, D, Z, y))
    return X, D, Z, y, w


CASES = [
    *("ordinary", "weights", "weak", "float32", "extreme units", "long integers"),
    *("dependent features", "dependent instruments", "instrument near a feature"),
    *("endogenous near a feature", "powers of a year", "close fit"),
    *("close fit of dependent features", "all far from zero", "y far from zero", "D far from zero"),
]
_exact = {}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("cov_type", ["classical", "hc0"])
def test_every_layout_agrees_with_rational_arithmetic(kernel, case, cov_type):
    X, D, Z, y, w = columns = design(case)
    if case not in _exact:
        _exact[case] = exact_two_stages(*columns)
    params, errors, r2 = _exact[case]

    def options(X, D, Z, y, w):
        return {"X": X, "y": y, "endogenous": D, "instruments": Z, "weights": w}

    stacked = [np.stack([own, own[::-1]]) for own in columns]
    long = [own.reshape(2 * M, *own.shape[2:]) for own in stacked]
    for fit in (
        flr.fit(**options(X, D, Z, y, w), cov_type=cov_type),
        flr.fit(**options(*stacked), cov_type=cov_type)[1],
        flr.fit_groups(**options(*long), groups=np.repeat([1, 0], M), cov_type=cov_type)[0],
    ):
        assert fit.ok
        assert_allclose(fit.params, params, rtol=1e-8)
        assert_allclose(fit.stderr, errors[cov_type], rtol=1e-6)
        assert_allclose(fit.r2, r2, rtol=1e-6)


@pytest.mark.parametrize("case", ["ordinary", "dependent features", "close fit", "D far from zero"])
def test_without_an_intercept(case):
    X, D, Z, y, w = design(case)
    D[:, 1] -= D[:, 1].mean()
    params, errors, r2 = exact_two_stages(X, D, Z, y, w, intercept=False)
    fit = flr.fit(X, y, endogenous=D, instruments=Z, intercept=False)
    assert_allclose(fit.params, params, rtol=1e-8)
    assert_allclose([*fit.stderr, fit.r2], [*errors["classical"], r2], rtol=1e-6)


@pytest.mark.parametrize("case", ["ordinary", "all far from zero", "long integers"])
def test_absorbed_effects_agree_with_their_indicators(case):
    X, D, Z, y, w = design(case)
    firm = np.arange(M) % 4
    indicators = np.hstack([rational(X), rational(np.eye(4)[firm, 1:])])
    params, errors, _ = exact_two_stages(indicators, D, Z, y, w)
    fit = flr.fit(X, y, endogenous=D, instruments=Z, absorb=firm)
    assert_allclose(fit.params, params[[1, 2, -2, -1]], rtol=1e-8)
    assert_allclose(fit.stderr, errors["classical"][[1, 2, -2, -1]], rtol=1e-6)


def test_a_faint_feature_that_moves_only_y_stays_in_the_first_stage():
    X, D, Z, y, w = design("ordinary")
    y, X = y + 30 * X[:, 1], X * [1, 1e-13]
    fit = flr.fit(X, y, endogenous=D, instruments=Z)
    assert_allclose(fit.params, exact_two_stages(X, D, Z, y, w)[0], rtol=1e-8)


def test_a_perfect_fit_finds_no_effect_where_there_is_none():
    X, D, Z, _, _ = (np.round(8 * own) for own in design("ordinary"))
    fit = flr.fit(X, 3 + X[:, 0] + 2 * D[:, 0], endogenous=D, instruments=Z)
    assert_allclose(fit.params, [3, 1, 0, 2, 0], atol=1e-13)
    assert fit.r2 == 1
    assert np.isnan(fit.pvalue[[2, 4]]).all()


@pytest.mark.parametrize("cov_type", ["classical", "hc1", "cluster"])
def test_intervals_cover_95_percent_with_strong_instruments(cov_type):
    rng, m = np.random.default_rng(1), 1000
    x, z, shock, noise = rng.normal(size=(4, 2000, m))
    options = {"cov_type": cov_type}
    if cov_type == "hc1":
        noise *= np.abs(z)
    elif cov_type == "cluster":
        options["clusters"] = firm = np.arange(m) // 5
        z, noise = z + z[:, ::5][:, firm], noise[:, ::5][:, firm]
    d = z + x + shock
    fit = flr.fit(x[..., None], 2 * d - x + shock + noise, endogenous=d, instruments=z, **options)
    lower, upper = fit.conf_int()[:, -1].T
    assert 0.935 < np.mean((lower < 2) & (upper > 2)) < 0.965  # three standard errors
