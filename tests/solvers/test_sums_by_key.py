"""Long groups of few columns, whose rows are summed without being sorted."""

import numpy as np
import pytest
from checks import assert_fits_rows, assert_same_bits, ordinary, quietly, spoil, with_gaps
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import _plan

ROUTE = "sums by key"


def _spoil(X, y, how):
    match how:
        case "first rows far away":
            X[:9] += 1e7
        case "nearly perfect":
            y[:] = X.sum(axis=1) + 1e-7 * y
        case "gaps":
            X[:], y[:] = with_gaps(X, 0.1), with_gaps(y, 0.1, seed=1)
        case _:
            spoil(X, y, how)


SPOILT = ["", "timestamps", "first rows far away", "dependent", "perfect", "nearly perfect"]
SPOILT += ["infinite", "gaps", "huge"]


@given(
    width=st.integers(1, 4),
    how=st.sampled_from(SPOILT),
    ridge=st.sampled_from([0, 0.5]),
    intercept=st.booleans(),
    seed=st.integers(0, 99),
)
def test_groups_are_exact(kernel, width, how, ridge, intercept, seed):
    X, y = ordinary((240, width), seed=seed)
    _spoil(X, y, how)
    keys = np.random.default_rng(seed).choice([-3, 0, 4], len(y))
    options = {"ridge": ridge, "intercept": intercept}
    with _plan.forced(ROUTE):
        fit = quietly(flr.fit_groups, X, y, keys, missing="drop", **options)
    for key in (-3, 4):
        assert_fits_rows(fit.get(key), X[keys == key], y[keys == key], **options)


@pytest.mark.parametrize("key_type", [np.int8, np.int16, np.int64])
def test_many_rows_take_this_route_alone(kernel, routes_taken, key_type):
    X, y = ordinary((200_000, 2), (2,))
    keys = np.random.default_rng(1).integers(3, 120, len(y)).astype(key_type)
    fit = flr.fit_groups(X, y, keys)
    assert routes_taken == [ROUTE]
    assert_same_bits(fit, flr.fit_groups(X, y, keys, threads=1))
    alone = flr.fit(X[keys == 50], y[keys == 50])
    assert_array_equal(fit.get(50).n_obs, alone.n_obs)
    assert_allclose(fit.get(50).params, alone.params, rtol=1e-11)
    assert_allclose(fit.get(50).stderr, alone.stderr, rtol=1e-11)
