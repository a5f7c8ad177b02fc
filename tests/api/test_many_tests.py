"""``adjust_pvalues``, against statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

METHODS = {"bh": "fdr_bh", "by": "fdr_by", "bonferroni": "bonferroni"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_each_family_is_adjusted_without_its_nans(method, axis):
    multipletests = pytest.importorskip("statsmodels.stats.multitest").multipletests
    rng = np.random.default_rng(0)
    p = np.where(rng.random((4, 3, 9)) < 0.3, np.nan, rng.random((4, 3, 9)) ** 4)
    p[0, 0] = np.nan
    before = p.copy()

    def adjusted(family):
        out, known = family.copy(), ~np.isnan(family)
        if known.any():
            out[known] = multipletests(family[known], method=METHODS[method], is_sorted=False)[1]
        return out

    expected = adjusted(p) if axis is None else np.apply_along_axis(adjusted, axis, p)
    assert_allclose(flr.adjust_pvalues(p, method, axis), expected, rtol=1e-14)
    assert_array_equal(p, before)


def test_several_axes_make_one_family():
    xr = pytest.importorskip("xarray")
    p = xr.DataArray(np.random.default_rng(0).random((4, 2, 5)) ** 4, dims=["lat", "term", "lon"])
    expected = np.stack([flr.adjust_pvalues(p.values[:, term]) for term in range(2)], axis=1)
    assert_array_equal(flr.adjust_pvalues(p, axis=("lon", "lat")), expected)
    assert_array_equal(flr.adjust_pvalues(p.values, axis=[0, -1]), expected)


def test_labels_and_nulls_are_kept():
    pd, pl, xr = map(pytest.importorskip, ["pandas", "polars", "xarray"])
    p, expected = [0.01, None, 0.04], [0.02, np.nan, 0.04]
    series = flr.adjust_pvalues(pd.Series(p, list("abc"), "Float64", "p"))
    pd.testing.assert_series_equal(series, pd.Series(expected, list("abc"), name="p"))
    frame = flr.adjust_pvalues(pd.DataFrame({"u": p, "v": p}), axis=0)
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"u": expected, "v": expected}))
    column = flr.adjust_pvalues(pl.Series("p", p))
    assert (column.name, column.to_list()) == ("p", [0.02, None, 0.04])
    cube = xr.DataArray(np.array([p, p], float), {"x": [5, 6], "y": [1, 2, 3]})
    xr.testing.assert_identical(flr.adjust_pvalues(cube, axis="y"), cube.copy(data=[expected] * 2))
    assert_array_equal(flr.adjust_pvalues(np.ma.array([0.01, 9, 0.04], mask=[0, 1, 0])), expected)


def test_one_test_or_none_needs_no_adjustment():
    assert flr.adjust_pvalues(0.03) == 0.03
    assert flr.adjust_pvalues(np.empty((0, 3)), axis=0).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 1.5],), "holds 1.5"),
        (([0.5], "holm"), "method"),
        (([0.5], "bh", "time"), "only a DataArray"),
        (([0.5], "bh", 1), "out of bounds"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        flr.adjust_pvalues(*arguments)
