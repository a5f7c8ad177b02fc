"""Finding results by name, and telling a mistaken axis early."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from checks import assert_same_bits, ordinary
from numpy.testing import assert_array_equal

import fastlinreg as flr
from fastlinreg import _plan

X, Y = ordinary((60, 2), (2,))
FRAME = pd.DataFrame(np.c_[X, Y], columns=["mkt", "r2", "AAA", "BBB"]).assign(key=list("pq") * 30)
FEATURES, TARGETS = ["mkt", "r2"], ["AAA", "BBB"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_prefix_lets_parameters_stand_beside_their_features(library):
    fit = flr.fit_groups(FEATURES, "AAA", "key", data=FRAME)
    frame = fit.to_frame(prefix="beta_", library=library)
    names = list(getattr(frame, "column_names", frame.columns))
    assert names[:5] == ["key", "beta_intercept", "beta_mkt", "beta_r2", "beta_intercept_stderr"]
    assert_array_equal(frame["beta_r2"], fit.coef[:, 1])
    assert_array_equal(frame["r2"], fit.r2)
    with pytest.raises(TypeError, match="prefix"):
        fit.to_frame(prefix=None)


def test_get_picks_a_target_in_every_layout():
    fit = flr.fit(FEATURES, TARGETS, data=FRAME)
    assert_same_bits(fit.get("BBB"), fit[1])
    assert "AAA" in fit
    groups = flr.fit_groups(FEATURES, TARGETS, "key", data=FRAME)
    assert_same_bits(groups.get("BBB"), groups[:, 1])
    assert_same_bits(groups.get("q").get("AAA"), groups[1, 0])
    rolling = flr.fit_rolling(FEATURES, TARGETS, 9, groups="key", data=FRAME)
    assert_same_bits(rolling.get("BBB").get("q"), rolling[1::2, 1])
    with pytest.raises(KeyError, match="no target has the name 'CCC'"):
        fit.get("CCC")


def test_get_picks_a_target_of_groups_whose_keys_are_of_another_type():
    for keys in np.arange(60) % 2, (np.arange(60) % 2).astype("M8[D]"), ("key", FRAME.index % 3):
        groups = flr.fit_groups(FEATURES, TARGETS, keys, data=FRAME)
        assert_same_bits(groups.get("BBB"), groups[:, 1])


def test_a_term_has_its_figures_in_the_shape_of_the_fit():
    fit = flr.fit_groups(FEATURES, TARGETS, "key", data=FRAME, cov_type="hc1")
    term = fit.term("mkt")
    assert_array_equal(term.estimate, fit.params[..., 1], strict=True)
    for name in "stderr", "tvalue", "pvalue":
        assert_array_equal(getattr(term, name), getattr(fit, name)[..., 1], strict=True)
    assert fit[0, 1].term("intercept").estimate == fit.intercept[0, 1]
    with pytest.raises(KeyError, match="size"):
        fit.term("size")


def test_a_frame_of_one_target_prints_a_coefficient_table():
    framed, alone = (flr.fit(FRAME[FEATURES], FRAME[y]) for y in (["AAA"], "AAA"))
    assert framed.shape == (1,)
    assert "stderr" in framed.summary()
    assert framed.summary().splitlines()[-4:] == alone.summary().splitlines()[-4:]


def test_a_mistaken_axis_is_told_before_the_work_and_once(monkeypatch):
    X, y = ordinary((1000, 3, 8))
    with warnings.catch_warnings(record=True, action="always") as caught:
        flr.fit(X, y)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        flr.fit(X, y, ridge=1)
    monkeypatch.setattr(_plan, "solve", None)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(flr.FitWarning, match=r"All 1,000 fits .* 3 rows"),
    ):
        flr.fit(X, y)


def test_importing_loads_neither_xarray_nor_polars():
    code = "import sys, fastlinreg; assert not {'xarray', 'polars', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
