"""Singular problems that are hard in a second way: offsets, float32, units or a penalty."""

import numpy as np
import pytest
from checks import conditioned, ordinary
from layouts import in_layouts

pytestmark = [
    pytest.mark.usefixtures("kernel"),
    in_layouts("alone", "stack", "many_targets", "targets_with_gaps", "long_group", "window"),
]


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 100), ("f4", 2000), ("f8", 1e12)])
def test_fewer_rows_than_features_far_from_zero(layout, dtype, offset):
    for seed in (0, 2, 22, 37, 68, 168):
        X, y = ordinary((6, 9), seed=seed)
        layout.check((X + offset).astype(dtype), y)


@pytest.mark.parametrize(
    ("dtype", "offset", "cond"),
    [("f4", 0, 1e3), ("f4", 100, 100), ("f8", 1e9, 1e3), ("f8", 1e6, 1e6)],
)
def test_fewer_rows_than_features_and_ill_conditioned(layout, dtype, offset, cond):
    for seed in (2, 20, 41, 134, 155):
        X, y = conditioned(12, 8, cond, seed=seed)
        layout.check((X[:6] + offset).astype(dtype), y[:6])


@pytest.mark.parametrize("decades", [20, 60, 300])
def test_the_smallest_solution_when_units_are_far_apart(layout, decades):
    X, y = ordinary((3, 6))
    units = np.logspace(-decades / 2, decades / 2, 6)
    layout.check(X * units, y)
    layout.check(X * units[::-1], y)


@pytest.mark.parametrize("scale", [None, "range"])
def test_a_penalty_lost_beside_huge_copies_still_has_its_one_answer(layout, scale):
    x, y = ordinary((9, 1))
    X = np.hstack([x, 4 * x]) * 2.0**60
    assert layout.check(X, y, ridge=1e-35 if scale else 1, scale=scale).ok


def test_a_penalty_makes_rounded_copies_unique(layout):
    X, y = ordinary((12, 1))
    cm, seconds = 170 + 10 * X, 1.7e9 + np.round(1e4 * X)
    layout.check(np.hstack([cm, cm / 2.54]).astype(np.float32), y, ridge=1e-3)
    layout.check(np.hstack([seconds, 1000 * seconds, seconds / 86400]), y, ridge=1)
