"""Instruments as users meet them: other libraries' figures, layouts, trouble, and results."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg import FitWarning, Status

pytest.importorskip("formulaic")
pytestmark = pytest.mark.filterwarnings("error::fastlinreg.FitWarning")

PLAIN = "y ~ a + b | d + e ~ u + v + z"
ABSORBED = "y ~ a + b | firm + year | d + e ~ u + v + z"
COLUMNS = {"X": ["a", "b"], "y": "y", "endogenous": ["d", "e"], "instruments": ["u", "v", "z"]}
ERRORS = {
    "classical": {},
    "hc0": {"cov_type": "hc0"},
    "hc1": {"cov_type": "hc1"},
    "one key": {"cov_type": "cluster", "clusters": "firm"},
    "two keys": {"cov_type": "cluster", "clusters": ["firm", "year"]},
    "Newey-West": {"cov_type": "hac", "lags": 3},
    "Driscoll-Kraay": {"cov_type": "hac", "time": "year", "lags": 2},
}


def panel(m=900):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(m, 5)), columns=list("abuvz"))
    df["firm"], df["year"], df["half"] = (rng.integers(count, size=m) for count in (30, 25, 2))
    shock, df["w"] = rng.normal(size=m), rng.uniform(0.5, 2, m)
    df["d"] = df.u + df.z + df.a + df.firm / 20 + shock
    df["e"] = df.v - df.z + df.year / 20 - shock + rng.normal(size=m)
    df["y"] = 1 + df.a + 2 * df.d - df.e + df.firm / 10 + shock + rng.normal(size=m) * (1 + df.u**2)
    return df


def assert_same(fit, other, rtol=1e-9):
    for name in ("params", "stderr", "r2", "sigma", "n_obs", "df_test", "first_stage_f"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=rtol, err_msg=name)
    assert_allclose(fit.first_stage.params, other.first_stage.params, rtol=rtol)


@pytest.mark.parametrize(
    ("options", "stderr", "fvalue"),
    [
        ({}, 0.0492332, 16.7176),
        ({"cov_type": "hc1"}, 0.0485779, 17.5133),
        ({"cov_type": "cluster", "clusters": "age"}, 0.0411785, 20.4265),
    ],
)
def test_cards_return_to_schooling(options, stderr, fvalue):
    card = pytest.importorskip("linearmodels.datasets.card").load()
    formula = "lwage ~ exper + expersq + black + smsa + south | educ ~ nearc4"
    fit = flr.fit(formula, data=card, **options)
    assert fit.names[-1] == "educ"
    assert_allclose([fit.params[-1], fit.stderr[-1]], [0.1322888, stderr], atol=5e-8, rtol=0)
    assert_allclose(fit.first_stage_f, [fvalue], atol=5e-5, rtol=0)


@pytest.mark.parametrize("errors", ["classical", "hc1", "one key", "Newey-West"])
def test_agrees_with_linearmodels(errors):
    iv, df = pytest.importorskip("linearmodels.iv"), panel()
    theirs = {
        "classical": {"cov_type": "unadjusted"},
        "hc1": {"cov_type": "robust"},
        "one key": {"cov_type": "clustered", "clusters": df.firm},
        "Newey-West": {"cov_type": "kernel", "bandwidth": 3},
    }[errors]
    model = iv.IV2SLS.from_formula("y ~ 1 + a + b + [d + e ~ u + v + z]", df, weights=df.w)
    other = model.fit(debiased=True, **theirs)
    fit = flr.fit(PLAIN, data=df, weights="w", **ERRORS[errors])
    assert_allclose(fit.params, other.params, rtol=1e-9)
    assert_allclose(fit.cov, other.cov, rtol=1e-8)
    assert_allclose(fit.r2, other.rsquared, rtol=1e-9)
    assert_allclose(fit.test().fvalue, other.f_statistic.stat, rtol=1e-8)
    assert_allclose(fit.residuals(df), other.resids, atol=1e-9)


@pytest.mark.parametrize("library", ["pyfixest", "fereg"])
@pytest.mark.parametrize("errors", ["classical", "hc1", "one key", "two keys"])
def test_agrees_with_fixest_under_weights_and_two_keys(library, errors):
    feols, df = pytest.importorskip(library).feols, panel()
    vcov = {"classical": "iid", "hc1": "hetero", "one key": {"CRV1": "firm"}}
    # pyfixest takes only one endogenous column.
    formula = ABSORBED if library == "fereg" else "y ~ a + b | firm + year | d ~ u + v + z"
    other = feols(formula, df, vcov=vcov.get(errors, {"CRV1": "firm+year"}), weights="w")
    fit = flr.fit(formula, data=df, weights="w", **ERRORS[errors])
    assert_allclose(fit.params, other.coef()[fit.names], rtol=1e-6)
    assert_allclose(fit.stderr, other.se()[fit.names], rtol=1e-6)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("keys", ["", " | firm + year"])
def test_the_first_stage_is_that_regression(errors, keys):
    df, options = panel(), {"weights": "w", **ERRORS[errors]}
    fit = flr.fit(f"y ~ a + b{keys} | d + e ~ u + v + z", data=df, **options)
    alone = flr.fit(fit.first_stage.formula, data=df, full_cov=True, **options)
    assert fit.first_stage.formula == f"d + e ~ a + b + u + v + z{keys}"
    for name in ("params", "stderr", "r2", "rank", "df_test"):
        assert_allclose(getattr(fit.first_stage, name), getattr(alone, name), rtol=1e-9)
    assert_allclose(fit.first_stage_f, alone.test(["u", "v", "z"]).fvalue, rtol=1e-8)
    assert_allclose(fit.first_stage.residuals(df), alone.residuals(df), atol=1e-9)
    assert fit.first_stage.get("e").term("v").estimate == fit.first_stage.params[1, -2]


@pytest.mark.parametrize("errors", [name for name in ERRORS if name != "Newey-West"])
@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_units_offsets_and_mixtures_of_instruments_do_not_matter(errors, formula):
    df, options = panel(), {"weights": "w", **ERRORS[errors]}
    fit = flr.fit(formula, data=df, **options)
    moved = df.assign(u=1e-6 * (df.u + df.a), v=df.v - df.z + 1e5, d=1e3 * df.d + 1e8, w=7 * df.w)
    other = flr.fit(formula, data=moved.sample(frac=1, random_state=0), **options)
    for name in ("params", "stderr"):
        expected = getattr(fit, name)[-4:] * [1, 1, 1e-3, 1]
        assert_allclose(getattr(other, name)[-4:], expected, rtol=1e-8)
    assert_allclose([other.r2, *other.first_stage_f], [fit.r2, *fit.first_stage_f], rtol=1e-8)


def test_absorbed_effects_are_those_of_indicators_with_singletons_and_three_keys():
    df = panel()
    df.loc[0, "firm"] = 99
    fit = flr.fit("y ~ a | firm + year + half | d + e ~ u + v + z", data=df, weights="w")
    full = flr.fit("y ~ C(firm) + C(year) + C(half) + a | d + e ~ u + v + z", data=df, weights="w")
    assert (fit.n_singletons, fit.df_resid) == (1, full.df_resid)
    assert_allclose([fit.params, fit.stderr], [full.params[-3:], full.stderr[-3:]], rtol=1e-9)
    assert_allclose(fit.first_stage_f, full.first_stage_f, rtol=1e-9)
    assert_allclose(fit.predict(df), full.predict(df), atol=1e-9)
    assert_allclose(fit.first_stage.predict(df), full.first_stage.predict(df), atol=1e-9)


def test_r2_uses_the_observed_columns_and_may_be_negative():
    df = panel()
    df["y"] = df.u + df.z + 0.01 * df.b
    for formula in ("y ~ 1 | d ~ u + z", "y ~ 1 | half | d ~ u + z"):
        fit = flr.fit(formula, data=df)
        assert_allclose(fit.r2, 1 - np.mean(fit.residuals(df) ** 2) / df.y.var(ddof=0))
        assert fit.r2 < 0
        assert np.isnan([fit.loglik, fit.aic]).all()


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_groups_and_missing_values_give_the_fits_of_their_rows(errors, formula):
    warnings.filterwarnings("ignore", "The first-stage F")  # one two-way covariance is indefinite
    df, options = panel(1800), {"weights": "w", "missing": "drop", **ERRORS[errors]}
    for row, name in enumerate(["y", "a", "d", "e", "z", "w", "firm", "year"]):
        df.loc[3 * row : 3 * row + 2, name] = np.nan
    fit = flr.fit_groups(formula, data=df, groups="half", **options)
    needed = ["y", "a", "d", "e", "z", "w"]
    needed += [key for key in ("firm", "year") if key in formula or key in str(options)]
    for half, rows in df.groupby("half"):
        assert_same(fit.get(half), flr.fit(formula, data=rows, **options))
        if errors != "Newey-West":  # whose lags step over the rows that are dropped
            complete = rows.dropna(subset=needed)
            assert_same(
                fit[half], flr.fit(formula, data=complete, **options | {"missing": "raise"})
            )
    assert fit.first_stage.shape == fit.first_stage_f.shape == (2, 2)
    assert_array_equal(fit.first_stage.keys, [0, 1])


@pytest.mark.parametrize("cov_type", ["classical", "hc1", "cluster", "hac"])
def test_a_stack_gives_the_fits_of_its_problems(cov_type):
    df = panel(1800)
    df.loc[5, "y"] = np.nan
    arrays = {
        what: df[own].to_numpy().reshape(2, 3, 300, *np.shape(own)) for what, own in COLUMNS.items()
    }
    arrays["instruments"] = np.ma.masked_greater(arrays["instruments"], 3)
    if cov_type == "cluster":
        arrays["clusters"] = df.firm.to_numpy().reshape(2, 3, 300)
    fit = flr.fit(**arrays, cov_type=cov_type, missing="drop")
    assert fit.names == ["intercept", "x0", "x1", "d0", "d1"]
    for at in np.ndindex(2, 3):
        own = {what: values[at] for what, values in arrays.items()}
        assert_same(fit[at], flr.fit(**own, cov_type=cov_type, missing="drop"))
    observed = np.concatenate([arrays["X"], arrays["endogenous"]], axis=-1)
    used = ~arrays["instruments"].mask.any(axis=-1)
    assert_allclose(np.nansum(used * fit.residuals(observed, arrays["y"]) ** 2, axis=-1), fit.rss)


def test_arguments_of_every_kind_give_the_same_fit():
    df = panel()
    fit = flr.fit(PLAIN, data=df)
    halves = [pa.table(df[:400]), pa.table(df[400:].reset_index(drop=True))]
    for frame in (df, pl.from_pandas(df), pa.concat_tables(halves)):
        for _ in range(3):  # a repeated small call must not take the short way of least squares
            assert_same(flr.fit(**COLUMNS, data=frame), fit)
            assert_same(flr.fit(PLAIN, data=frame), fit)
    mixed = flr.fit(
        df[["a", "b"]], df.y, endogenous=df[["d", "e"]], instruments=df[list("uvz")].values
    )
    assert_same(mixed, fit)
    assert mixed.first_stage.names == ["intercept", "a", "b", "z0", "z1", "z2"]
    assert_allclose(mixed.predict(df[["e", "d", "b", "a"]]), fit.predict(df[["a", "b", "d", "e"]]))
    assert_same(flr.fit("~ a + b | d + e ~ u + v + z", df.y, data=df), fit)
    assert_same(flr.fit(**COLUMNS, data=df, solver="lapack"), fit)
    assert_same(flr.fit(**COLUMNS | {"y": ["y"]}, data=df)[0], fit)
    alone = flr.fit(None, df.y, endogenous=df.d, instruments=df.z)
    assert_same(alone, flr.fit("y ~ 1 | d ~ z", data=df))


def test_categories_and_dates_can_be_instruments():
    df = panel()
    df["kind"], df["day"] = np.digitize(df.z, [-1, 1]).astype(str), pd.to_datetime(df.u, unit="D")
    dummies = pd.get_dummies(df.kind, drop_first=True).assign(u=df.u)
    expected = flr.fit(df[["a"]], df.y, endogenous=df.d, instruments=dummies)
    fit = flr.fit("y ~ a | d ~ kind + day", data=df, time_unit="day")
    assert_same(fit, expected, rtol=1e-6)
    assert_allclose(fit.predict(df[["a", "d"]]), expected.predict(df))
    by_name = flr.fit("a", "y", endogenous="d", instruments="day", data=df, time_unit="day")
    assert_allclose(by_name.predict(df), flr.fit("y ~ a | d ~ u", data=df).predict(df), atol=1e-6)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_files_and_pickles_keep_the_first_stage(formula, tmp_path):
    df = panel(1800)
    fit = flr.fit_groups(formula, data=df, groups="half", cov_type="cluster", clusters="firm")
    fit.save(tmp_path / "fit")
    for again in (flr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_same(again, fit, rtol=0)
        assert again[1].summary() == fit[1].summary()
        assert_array_equal(again.predict(df), fit.predict(df))
        assert_array_equal(again.first_stage.predict(df), fit.first_stage.predict(df))
    fit.average().save(tmp_path / "mean")
    assert flr.load(tmp_path / "mean").first_stage is None


def test_tables_show_the_first_stage():
    df = panel()
    fit, plain = flr.fit("y ~ a | d ~ z", data=df), flr.fit("y ~ a + d", data=df)
    (fvalue,) = fit.first_stage_f
    assert plain.first_stage is plain.first_stage_f is None
    assert "two-stage least squares: d instrumented by z" in fit.summary()
    assert f"first_stage_f {fvalue:.6g}" in fit.summary()
    assert fit.to_frame()["first_stage_f"].item() == fvalue
    assert f"first_stage_f {fvalue:.1f}" in " ".join(str(flr.compare([plain, fit])).split())
    groups = flr.fit_groups(PLAIN, data=df, groups="half")
    assert_array_equal(groups.to_frame()["first_stage_f_e"], groups.first_stage_f[:, 1])
    assert "(first_stage_f_d)" in groups.summary()


def test_a_weak_first_stage_is_named():
    df = panel()
    with pytest.warns(FitWarning, match="instruments for 'd' are weak: the first-stage F is"):
        fit = flr.fit("y ~ a | d ~ b", data=df)
    assert fit.ok
    assert "weak" in fit.summary()
    df["z"] = df.z.where(df.half == 0, df.b)
    with pytest.warns(FitWarning, match=r"weak in 1 of 2 fits \(group 1\)"):
        flr.fit_groups("y ~ a | d ~ z", data=df, groups="half")
    with pytest.warns(FitWarning, match="F of 'd' is NaN"):
        flr.fit("y ~ a | d ~ u + z", data=df, cov_type="cluster", clusters="half")


@pytest.mark.parametrize("errors", ["classical", "two keys"])
@pytest.mark.parametrize("keys", ["", " | firm"])
@pytest.mark.parametrize("redundant", ["I(2 * u - z)", "I(a + 1e9)", "I(a - z)", "I(0 * z)"])
def test_a_redundant_instrument_is_named_and_changes_nothing(redundant, keys, errors):
    df = panel()
    with pytest.warns(FitWarning, match="first stage is RANK_DEFICIENT"):
        fit = flr.fit(f"y ~ a{keys} | d ~ u + {redundant} + z", data=df, **ERRORS[errors])
    expected = flr.fit(f"y ~ a{keys} | d ~ u + z", data=df, **ERRORS[errors])
    assert fit.ok
    assert fit.first_stage.status == Status.RANK_DEFICIENT
    for name in ("params", "stderr", "first_stage_f"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a | d ~ I(3 * a + 1e9)",
        "y ~ a | d ~ I(0 * a + 1)",
        "y ~ a | firm | d ~ I(firm / 7)",
        "y ~ a | d + e ~ z + I(z / 3)",
        "y ~ a | d ~ a32",
        "y ~ 1 | firm | d ~ I(firm / 7)",
        "y ~ 0 | d ~ I(0 * z)",
    ],
)
def test_instruments_that_add_no_rank_identify_nothing(formula):
    df = panel()
    df["a32"] = df.a.astype(np.float32)
    with pytest.warns(FitWarning, match="do not identify 'd'") as caught:
        fit = flr.fit(formula, data=df)
    assert "\n" not in str(caught[0].message)
    assert fit.status == Status.RANK_DEFICIENT
    assert np.isnan([*fit.coef, *fit.stderr, fit.r2, *fit.predict(df)]).all()


def test_redundancy_is_judged_in_the_rows_that_are_used():
    df = panel()
    df["copy"] = df.a.where(df.index > 9, 0)
    df.loc[:9, "z"] = np.nan
    with pytest.warns(FitWarning, match="instruments 'copy'"):
        fit = flr.fit("y ~ a | d ~ copy + z", data=df, missing="drop")
    assert_allclose(fit.first_stage_f, flr.fit("y ~ a | d ~ z", data=df[10:]).first_stage_f)


def test_an_instrument_that_is_exactly_uncorrelated_identifies_nothing():
    d, z = np.tile([0.1, 0.1, -0.1, -0.1], 25), np.tile([0.3, 0.7], 50)
    with pytest.warns(FitWarning, match="do not identify 'd0'"):
        fit = flr.fit(None, np.sin(np.arange(100)) + z, endogenous=d, instruments=z)
    assert np.isnan(fit.coef).all()


def test_dependent_features_leave_the_endogenous_one_identified():
    df = panel()
    with pytest.warns(FitWarning, match="smallest of many solutions"):
        fit = flr.fit("y ~ a + I(2 * a) | d ~ z + u", data=df)
    expected = flr.fit("y ~ a | d ~ z + u", data=df)
    assert_allclose([fit.params[-1], fit.stderr[-1]], [expected.params[-1], expected.stderr[-1]])
    assert_allclose(fit.first_stage_f, expected.first_stage_f)


@pytest.mark.parametrize("keys", ["", " | half"])
def test_each_group_has_its_own_status(keys):
    df = panel(1500).assign(part=np.arange(1500) // 300)
    df.loc[df.part == 1, "z"], df.loc[df.part == 2, "y"] = 1, np.nan
    df.loc[900, "z"] = df.loc[1200, "y"] = np.inf
    with pytest.warns(FitWarning, match="4 of 5 fits did not end OK"):
        fit = flr.fit_groups(f"y ~ a{keys} | d ~ z", data=df, groups="part", missing="drop")
    assert_array_equal(fit.status, [0, 1, 2, 3, 3])
    assert np.isnan(fit.coef[1:, -1]).all()
    assert_same(fit[0], flr.fit(f"y ~ a{keys} | d ~ z", data=df[:300]))


@pytest.mark.parametrize("m", [0, 1, 2, 3])
@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_too_few_rows_give_a_status(m, formula):
    with warnings.catch_warnings(action="ignore"):
        assert not flr.fit(formula, data=panel()[:m]).ok
        assert not flr.fit_groups(formula, data=panel()[:m], groups="half").ok.any()


@pytest.mark.parametrize("absorb", [None, "firm"])
@pytest.mark.parametrize(
    ("column", "argument"), [("a", "X"), ("e", "endogenous"), ("z", "instruments"), ("y", "y")]
)
def test_a_missing_value_is_located(column, argument, absorb):
    df = panel()
    df.loc[7, column] = np.nan
    with pytest.raises(ValueError, match=f"^{argument} has a missing .* row 7, column '{column}'"):
        flr.fit(**COLUMNS, data=df, absorb=absorb)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instruments": ["z"]}, "too few instruments"),
        ({"instruments": None}, "go together"),
        ({"endogenous": None}, "go together"),
        ({"instruments": ["a", "u", "z"]}, "'a' is in more than one"),
        ({"instruments": np.ones((5, 2))}, r"instruments has shape \(5, 2\)"),
        ({"endogenous": panel().d[::-1]}, "index of endogenous differs"),
        ({"y": ["y", "w"]}, "take one target"),
        ({"cov_type": "hc2"}, "only for ordinary least squares"),
        ({"cov_type": "hc3"}, "only for ordinary least squares"),
        ({"cov_type": "ar1"}, "only for ordinary least squares"),
        ({"ridge": 1}, "would bias"),
        ({"lasso": [1, 2]}, "would bias"),
        ({"bounds": (0, None)}, "would bias"),
        ({"degree": 2}, "instruments of their own"),
        ({"loss": "huber"}, "not for instruments"),
        ({"solver": "descent"}, "no standard errors"),
        ({"X": "y ~ a", "y": None}, "holds its own"),
    ],
)
def test_what_instruments_cannot_have_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        flr.fit(**COLUMNS | options, data=panel())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a | d + e ~ z", "too few instruments"),
        ("y ~ a | d ~ 1", "too few instruments"),
        ("y ~ a + d | d ~ z", "'d' is in more than one"),
        ("y ~ C(half) | d ~ C(half) + z", "is in more than one"),
        ("y ~ a | d ~ z | firm", "must have the form"),
    ],
)
def test_a_bad_formula_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        flr.fit(formula, data=panel())


@pytest.mark.parametrize(
    "call",
    [
        lambda df: flr.fit_rolling(PLAIN, data=df, window=50),
        lambda df: flr.gradient_descent(PLAIN, data=df),
        lambda df: flr.Accumulator().update(PLAIN, data=df),
    ],
)
def test_other_functions_refuse_instruments(call):
    with pytest.raises(ValueError, match="only fit and fit_groups take instruments"):
        call(panel())
