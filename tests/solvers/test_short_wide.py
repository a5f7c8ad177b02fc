"""Stacks and groups with fewer rows than terms, which the lanes solve on the side of the rows."""

import numpy as np
import pytest
from checks import assert_fits_rows, ordinary, quietly, with_gaps
from hypothesis import given
from hypothesis import strategies as st

import fastlinreg as flr
from fastlinreg import _plan

ROUTE = "wide in the lanes"


def _fit(function, *args, **options):
    with _plan.forced(ROUTE):
        return quietly(function, *args, **options)


def _spoil(X, y, how):
    match how:
        case "timestamps":
            X[..., 0] = 1.7e9 + 60 * np.arange(X.shape[1])
        case "units":
            X *= np.logspace(-4, 4, X.shape[-1])
        case "repeated row":
            X[:, 1] = X[:, 0]
        case "nearly repeated row":
            X[:, 1] = X[:, 0] * (1 + 1e-5 * np.arange(X.shape[-1]))
        case "constant column":
            X[..., 2] = 3
        case "determined column":  # only it differs between two rows
            X[:, 1, 1:] = X[:, 0, 1:]
        case "constant target":
            y[:] = 2


SPOILT = ["", "timestamps", "units", "repeated row", "nearly repeated row"]
SPOILT += ["constant column", "determined column", "constant target"]


@given(
    rows=st.integers(2, 6),
    extra=st.integers(1, 5),
    how=st.sampled_from(SPOILT),
    ridge=st.sampled_from([0, 0, 1e-6, 0.5, 1e4]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_stacks_are_exact(kernel, rows, extra, how, ridge, intercept, weighted, seed):
    X, y = ordinary((2, rows, rows + extra), seed=seed)
    _spoil(X, y, how)
    weights = np.random.default_rng(seed).integers(1, 9, y.shape) / 2 if weighted else [None] * 2
    options = {"ridge": ridge, "intercept": intercept}
    fit = _fit(flr.fit, X, y, weights=weights if weighted else None, **options)
    for i in range(2):
        assert_fits_rows(fit[i], X[i], y[i], weights[i], **options)


@pytest.mark.parametrize("ridge", [0, 2.0])
def test_groups_with_gaps_and_targets(kernel, ridge):
    X, y = ordinary((44, 9), (2,))
    X, y, keys = with_gaps(X, 0.01), with_gaps(y, 0.1), np.arange(44) % 11
    X[3, 0] = np.inf
    fit = _fit(flr.fit_groups, X, y, keys, missing="drop", min_rows=3, ridge=ridge)
    for key, target in np.ndindex(fit.shape):
        rows = keys == key
        assert_fits_rows(fit[key, target], X[rows], y[rows, target], min_rows=3, ridge=ridge)


@pytest.mark.parametrize("ridge", [0, 1.0])
def test_ordinary_stacks_need_no_other_route(kernel, routes_taken, ridge):
    X, y = ordinary((37, 5, 12))
    fit = quietly(flr.fit, X, y, ridge=ridge)
    assert routes_taken == [ROUTE]
    assert_fits_rows(fit[36], X[36], y[36], ridge=ridge)


@pytest.mark.parametrize("shape", [(9, 4, 300), (3, 2, 8192)], ids=str)
def test_the_lanes_take_thousands_of_terms(kernel, routes_taken, shape):
    X, y = ordinary(shape)
    fit = quietly(flr.fit, X, y)
    assert routes_taken == [ROUTE]
    for own, own_X, own_y in zip(fit.coef, X, y, strict=True):
        expected = np.linalg.lstsq(own_X - own_X.mean(axis=0), own_y - own_y.mean(), 1e-10)[0]
        np.testing.assert_allclose(own, expected, rtol=0, atol=1e-12)
