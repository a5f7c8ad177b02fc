"""Effects that dwarf the variation within their levels: fill values, offsets and long integers."""

import numpy as np
import pytest
from checks import quietly
from numpy.testing import assert_allclose

import fastlinreg as flr

FIRM, YEAR = np.divmod(np.arange(600), 10)
KEYS = {
    "one key": (FIRM,),
    "two keys": (FIRM, YEAR),
    "three keys": (YEAR, np.random.default_rng(1).integers(7, size=600), FIRM),
}
WEEK = 7 * 86_400 * 10**9


def fitted(X, y, keys, layout):
    if layout == "groups":
        twice = [np.concatenate([one, one]) for one in (X, y, *keys)]
        twice[1][:600] = YEAR
        groups = np.arange(2).repeat(600)
        return quietly(flr.fit_groups, *twice[:2], groups, absorb=tuple(twice[2:]))[1]
    return flr.fit(X, y, absorb=keys, weights=1.0 + YEAR % 3 if layout == "weights" else None)


def assert_same_slopes(fit, plain):
    assert fit.ok
    assert_allclose(fit.coef, plain.coef, rtol=1e-8)
    assert_allclose([*fit.tvalue, fit.r2_within], [*plain.tvalue, plain.r2_within], rtol=1e-6)


@pytest.mark.parametrize("layout", ["plain", "weights", "groups"])
@pytest.mark.parametrize("fill", [1e12, 1e20, 9.96921e36, -np.finfo(float).max])
@pytest.mark.parametrize("column", [0, 2], ids=["in X", "in y"])
@pytest.mark.parametrize("name", KEYS)
def test_a_level_of_fill_values_changes_no_slope(kernel, name, column, fill, layout):
    keys, values = KEYS[name], np.random.default_rng(0).normal(size=(600, 3))
    values[:, 2] += 2 * values[:, 0] - values[:, 1]
    for filled in (keys[0] == 3, keys[-1] == 0, keys[0] > 1):
        clean, dirty = values.copy(), values.copy()
        clean[filled, column], dirty[filled, column] = 0, fill
        fit, plain = (fitted(one[:, :2], one[:, 2], keys, layout) for one in (dirty, clean))
        assert_same_slopes(fit, plain)
        assert fit.r2 == pytest.approx(1 if column == 2 else plain.r2)
        found, expected = (
            own.residuals(one[:, :2], one[:, 2], absorb=keys)[~filled]
            for own, one in ((fit, dirty), (plain, clean))
        )
        assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("layout", ["plain", "weights", "groups"])
@pytest.mark.parametrize("column", [0, 2], ids=["in X", "in y"])
@pytest.mark.parametrize("name", KEYS)
def test_nanoseconds_keep_their_variation_within_levels(kernel, name, column, layout):
    keys = KEYS[name]
    ticks = (1e4 * np.random.default_rng(0).normal(size=(600, 3))).astype(np.int64)
    ticks[:, 2] += 2 * ticks[:, 0] - ticks[:, 1]
    plain = fitted(ticks[:, :2], ticks[:, 2], keys, layout)
    ticks[:, column] += 1_700_000_000 * 10**9 + WEEK * sum(keys)
    assert_same_slopes(fitted(ticks[:, :2], ticks[:, 2], keys, layout), plain)


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("offset", [2.0**40, 2.0**49])
def test_offsets_in_y_leave_what_float64_holds(kernel, name, offset):
    rng, keys = np.random.default_rng(0), KEYS[name]
    x = rng.normal(size=600)
    y = np.round(2 * x + rng.normal(size=600))
    for effects in (1, keys[-1] == 3, keys[0] % 8):
        assert_same_slopes(
            flr.fit(x, y + offset * effects, absorb=keys), flr.fit(x, y, absorb=keys)
        )


@pytest.mark.parametrize("name", KEYS)
def test_what_the_levels_explain_is_still_recognised(kernel, name):
    x, keys = np.random.default_rng(0).normal(size=600), KEYS[name]
    for explained in (sum(np.sin(key) for key in keys), sum(keys), WEEK * sum(keys) + 1):
        fit = flr.fit(x, explained, absorb=keys)
        assert fit.ok
        assert np.isnan(fit.tvalue[0])
        assert abs(fit.coef[0]) < 1e-15
        assert quietly(flr.fit, explained, x, absorb=keys).aliased[0]
