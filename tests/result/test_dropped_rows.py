"""``summary`` says how many rows were dropped as missing."""

import numpy as np
import pandas as pd
import pytest
from checks import ordinary

import fastlinreg as flr

X, Y = ordinary((60, 2))
X[[3, 4], 0] = Y[[4, 7]] = np.nan  # three rows: one of key 0, and two of key 1
KEYS = np.arange(60) % 2
GAPPY_KEYS = np.where(np.arange(60) == 20, np.nan, KEYS)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "key": GAPPY_KEYS})
LEVELS = np.r_[99, np.arange(59) % 5]  # the first row is alone in its level


def fit(*arguments, **options):
    return flr.fit(*arguments, missing="drop", **options)


def by_key(keys=KEYS, **options):
    return flr.fit_groups(X, Y, keys, missing="drop", **options)


def in_pieces(keys=None):
    sums = flr.Accumulator(missing="drop")
    for rows in slice(25), slice(25, None):
        sums.update(X[rows], Y[rows], groups=None if keys is None else keys[rows])
    return sums.fit()


CASES = {
    "one fit": (lambda: fit(X, Y), "3 of 60"),
    "a repeated small call": (lambda: [fit(X, Y) for _ in range(4)][-1], "3 of 60"),
    "a formula": (lambda: fit("y ~ a + C(key)", data=FRAME), "4 of 60"),
    "a stack": (lambda: fit(np.stack([X, X]), np.stack([Y, Y])), "6 of 120"),
    "one of a stack": (lambda: fit(np.stack([X, X]), np.stack([Y, Y]))[1], "3 of 60"),
    "targets": (lambda: fit(X, np.c_[Y, X[:, 1]]), "5 of 120"),
    "groups": (by_key, "3 of 60"),
    "a missing key": (lambda: by_key(GAPPY_KEYS), "4 of 60"),
    "one group": (lambda: by_key(GAPPY_KEYS).get(1), "2 of 30"),
    "a path": (lambda: by_key(ridge=[1.0, 2.0], path=True), "3 of 60"),
    "the best of a path": (lambda: by_key(ridge=[1.0, 2.0], path=True).best(), "3 of 60"),
    "absorbed keys": (lambda: fit(X, Y, absorb=LEVELS), "3 of 60"),
    "clusters": (lambda: fit(X, Y, cov_type="cluster", clusters=GAPPY_KEYS), "4 of 60"),
    "a descent": (lambda: flr.gradient_descent(X, Y, missing="drop"), "3 of 60"),
    "pieces": (in_pieces, "3 of 60"),
    "pieces by key": (lambda: in_pieces(GAPPY_KEYS), "4 of 60"),
}


@pytest.mark.parametrize(("call", "count"), CASES.values(), ids=CASES)
def test_the_summary_counts_dropped_rows(call, count, tmp_path):
    result = call()
    assert f"\n{count} rows dropped as missing" in result.summary()
    result.save(tmp_path / "fit.flr")
    assert flr.load(tmp_path / "fit.flr").summary() == result.summary()


@pytest.mark.parametrize("absorb", [None, KEYS])
def test_rows_of_weight_zero_are_not_called_missing(absorb):
    summary = fit(X, Y, weights=np.arange(60) < 50, absorb=absorb).summary()
    assert "\n13 of 60 rows dropped as missing or for a weight of 0\n" in summary


def test_nothing_is_said_where_no_row_is_dropped():
    assert "dropped" not in fit(X[10:], Y[10:]).summary()
    assert "dropped" not in flr.fit(X[10:], Y[10:], weights=np.arange(50)).summary()
