"""``i()`` in formulas and its plot, formulas without a left side, and the spacing of names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

pytest.importorskip("formulaic")

STUDY = "y ~ x + i(t, treated, ref=-1) | unit + t"


def panel():
    rng = np.random.default_rng(0)
    unit, step = np.divmod(np.arange(240), 6)
    df = pd.DataFrame({"unit": unit, "t": step - 2, "treated": unit % 2, "x": rng.normal(size=240)})
    df["y"] = df.x + df.treated * df.t.clip(0) + rng.normal(size=240)
    return df


def test_names_and_columns():
    df = panel()
    fit = flr.fit(STUDY, data=df)
    levels = [-2, 0, 1, 2, 3]
    assert fit.names == ["x", *(f"t::{level}:treated" for level in levels)]
    X = np.column_stack([df.x, *((df.t == level) * df.treated for level in levels)])
    assert_allclose(fit.params, flr.fit(X, df.y, absorb=(df.unit, df.t)).params)
    for frame in (pl.from_pandas(df), df.astype({"t": "Int64", "treated": bool})):
        same = flr.fit("y ~ x + i( t,treated,-1 ) | unit + t", data=frame)
        assert same.names == fit.names
        assert_allclose(same.params, fit.params)


@pytest.mark.parametrize(
    "features", ["i(t)", "0 + i(t)", "i(t, ref=1)", "i(t, x)", "i(t) | unit", "i(t, x, ref=0) | t"]
)
def test_agrees_with_pyfixest(features):
    other = pytest.importorskip("pyfixest").feols(f"y ~ {features}", panel()).coef()
    fit = flr.fit(f"y ~ {features}", data=panel())
    assert fit.names == [name.replace("Intercept", "intercept") for name in other.index]
    assert_allclose(fit.params, other, rtol=1e-6)


def test_other_levels_and_references():
    df = panel()
    df["the day"] = pd.Timestamp("2020-03-03") + pd.to_timedelta(df.t, unit="D")
    df["word"] = df.t.map(dict(enumerate("abcdef", -2)))

    def names(features):
        return flr.fit(f"y ~ {features}", data=df).names[1:]

    assert names("i(t, ref=[-2, -1, 0, 1])") == ["t::2", "t::3"]
    assert names("i(word, x > 0, ref='a')")[0] == "word::b:x > 0"
    assert names("i(`the day`, x, ref='2020-03-01')")[0] == "the day::2020-03-02:x"
    assert names("i(t // 3, ref=0)") == ["t // 3::-1", "t // 3::1"]
    with pytest.raises(ValueError, match="the reference 9, which no usable row has"):
        names("i(t, x, ref=9)")
    with pytest.raises(TypeError, match=r"second argument of i\(\) must hold numbers"):
        names("i(t, word)")
    with pytest.raises(ValueError, match="unexpected keyword argument 'bin'"):
        names("i(t, x, bin=2)")


def test_the_callers_own_i_keeps_its_meaning():
    df = panel()
    for i in (2,):  # noqa: B007
        assert len(flr.fit("y ~ I(x**i) + i(treated)", data=df).names) == 3

    def i(a, b):
        return a * b

    assert_allclose(flr.fit("y ~ i(t, x)", data=df).params, flr.fit(df.t * df.x, df.y).params)


def test_missing_values_new_rows_and_files(tmp_path):
    df = panel().astype({"t": "Int64", "treated": float})
    df.loc[1, "treated"] = df.loc[8, "t"] = None
    fit = flr.fit("y ~ i(t, treated, ref=-1)", data=df, missing="drop")
    assert_allclose(fit.params, flr.fit(fit.formula, data=df.dropna()).params)
    fit.save(tmp_path / "fit")
    loaded = flr.load(tmp_path / "fit")
    expected = fit.intercept + fit.term("t::3:treated").estimate * np.array([0, 2])
    assert_allclose(loaded.predict(pd.DataFrame({"t": [-1, 3], "treated": 2})), expected)
    assert len(loaded.plot_coef("t", ax=Figure().subplots()).lines[0].get_xdata()) == 5


def test_the_plot_has_each_estimate_at_its_level_and_the_reference_at_zero():
    fit = flr.fit(STUDY, data=panel())
    ax = fit.plot_coef("t", level=0.9, ax=Figure().subplots())
    estimates, reference, _ = ax.lines
    assert_array_equal(estimates.get_xydata().T, [[-2, 0, 1, 2, 3], fit.params[1:]])
    assert_array_equal(reference.get_xydata(), [[-1, 0]])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], fit.conf_int(0.9)[1:])
    assert ax.get_xlabel() == "t"


@pytest.mark.parametrize("dtype", [int, float])
def test_the_marker_of_the_untreated_is_no_period(dtype):
    df = panel().assign(since=lambda df: df.t.where(df.treated == 1, -1000).astype(dtype))
    fit = flr.fit("y ~ i(since, ref=[-1, -1000]) | unit + t", data=df)
    ax = fit.plot_coef("since", ax=Figure().subplots())
    assert_array_equal(ax.lines[1].get_xydata(), [[-1, 0]])
    assert -3 < ax.get_xlim()[0] < -2
    assert_allclose(fit.test("since::0 = since::-2").estimate, fit.params[1] - fit.params[0])


def test_the_plot_of_two_terms_of_text_levels_and_of_a_batch():
    df = panel().assign(word=lambda df: "$" + df.t.astype(str), half=np.arange(240) // 120)
    fit = flr.fit("y ~ i(word, x, ref='$0') + i(word, treated, ref='$0')", data=df)
    ax = fit.plot_coef("word", ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts] == ["x", "treated"]
    assert ax.get_xticklabels()[2].get_text() == r"\$0"
    ax = flr.fit_groups(STUDY, data=df, groups="half").plot_coef("t", ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "t::-2:treated"


def test_a_term_is_found_however_it_is_spaced():
    fit = flr.fit("y ~ I(x**2) + np.maximum(x,t)", data=panel())
    for name, at in ("I(x**2)", 1), ("I( x ** 2 )", 1), ("np.maximum(x,t)", 2):
        assert fit.term(name).estimate == fit.params[at]
        assert_allclose(fit.test(name).pvalue, fit.pvalue[at])
    with pytest.raises(KeyError):
        fit.term("inter cept")


def accumulated(formula, y, data):
    pieces = flr.Accumulator()
    for rows in (slice(120), slice(120, None)):
        pieces.update(formula, None if y is None else y[rows], data=data[rows])
    return pieces.fit()


@pytest.mark.parametrize(
    "call",
    [
        flr.fit,
        flr.gradient_descent,
        accumulated,
        lambda *both, data: flr.fit_groups(*both, groups="treated", data=data),
        lambda *both, data: flr.fit_rolling(*both, window=60, data=data),
    ],
)
def test_a_formula_without_a_left_side_takes_y(call):
    df = panel().assign(other=lambda df: df.y**2)
    expected = call("y + other ~ C(t) + x", None, data=df)
    for y in (df[["y", "other"]], df[["y", "other"]].to_numpy()):
        fit = call(" ~ C(t) + x", y, data=df.drop(columns=["y", "other"]))
        assert fit.names == expected.names
        assert_allclose(fit.params, expected.params)


def test_y_beside_a_formula_is_treated_as_a_left_side_is(tmp_path):
    df = panel().assign(only="a")
    df.loc[df.t == -2, "y"], df.loc[3, "only"] = np.nan, None
    expected = flr.fit("y ~ C(t) + only", data=df, missing="drop")
    flr.fit("~ C(t) + only", "y", data=df, missing="drop").save(tmp_path / "fit")
    fit = flr.load(tmp_path / "fit")
    assert fit.n_obs == expected.n_obs
    assert_allclose(fit.params, expected.params)
    assert_allclose(fit.residuals(df), expected.residuals(df))
    assert flr.fit("~ .", "y", data=panel()).names == flr.fit("y ~ .", data=panel()).names
    with pytest.raises(ValueError, match="index of y differs"):
        flr.fit("~ x", panel().y[::-1], data=df)
