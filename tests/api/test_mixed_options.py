"""Calls that combine options: each gives the right figure, or advice that leads to it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastlinreg as flr


def make_table():
    rng, row = np.random.default_rng(0), np.arange(240)
    table = pd.DataFrame(rng.normal(size=(240, 3)), columns=["x", "z", "d"])
    table["d"] += table["z"]
    table["y"] = lfilter([1], [1, -0.8], rng.normal(size=240))
    table["date"] = pd.date_range("2000", periods=240, freq="MS")
    table["firm"], table["year"] = np.divmod(row, 4)
    return table.assign(site=row % 3, treated=table["firm"] % 2)


TABLE = make_table()
SHUFFLED = TABLE.sample(frac=1, random_state=0)
TRENDS = {
    "formula": lambda rows, **more: flr.fit("y ~ date", data=rows, **more),
    "arrays": lambda rows, **more: flr.fit(
        rows["date"].to_numpy(), rows["y"].to_numpy(), data=rows, **more
    ),
    "groups": lambda rows, **more: flr.fit_groups(["x", "date"], "y", "site", data=rows, **more),
    "huber": lambda rows, **more: flr.fit("y ~ date", data=rows, loss="huber", **more),
}


@pytest.mark.parametrize("cov_type", ["hac", "ar1"])
@pytest.mark.parametrize("trend", TRENDS.values(), ids=TRENDS)
def test_a_trend_in_shuffled_dates_needs_time(trend, cov_type):
    options = {"cov_type": cov_type, "time_unit": "year"}
    with pytest.raises(ValueError, match=r"dates of feature .* are out of order"):
        trend(SHUFFLED, **options)
    expected = trend(TABLE, **options).stderr
    assert_allclose(trend(SHUFFLED, time="date", **options).stderr, expected, rtol=1e-5)
    assert_allclose(trend(TABLE[::-1], **options).stderr, expected, rtol=1e-5)


def test_dates_need_an_order_only_within_each_series():
    options = {"cov_type": "ar1", "time_unit": "year"}
    by_site = TABLE.sort_values(["site", "date"])
    expected = TRENDS["groups"](TABLE, **options).stderr
    assert_allclose(TRENDS["groups"](by_site, **options).stderr, expected)
    dates, y = (by_site[name].to_numpy(copy=True).reshape(3, 80) for name in ("date", "y"))
    assert flr.fit(dates[..., None], y, **options).ok.all()
    dates[2, [3, 9]] = dates[2, [9, 3]]
    with pytest.raises(ValueError, match="out of order"):
        flr.fit(dates[..., None], y, **options)


def test_other_dates_may_be_features_once_the_order_is_known():
    options = {"cov_type": "ar1", "time_unit": "year"}
    rows = TABLE.assign(born=SHUFFLED["date"].to_numpy())
    for formula, data in (("y ~ born + date", rows), ("y ~ born", rows.set_index("date"))):
        expected = flr.fit(formula, data=rows, time=np.arange(240), **options)
        assert_allclose(flr.fit(formula, data=data, **options).stderr, expected.stderr)


def test_xarray_refuses_instruments_that_it_would_pair_by_position():
    pytest.importorskip("xarray")
    import fastlinreg.xarray as flx

    cube = TABLE.set_index("date").to_xarray()
    with pytest.raises(TypeError, match="takes no instruments"):
        flx.fit(cube["x"], cube["y"], "date", endogenous=cube["d"], instruments=cube["z"][::-1])


def test_expressions_refuse_instruments():
    pytest.importorskip("polars")
    import fastlinreg.polars as flp

    with pytest.raises(TypeError, match="endogenous= is not for expressions"):
        flp.residuals("x", "y", endogenous="d", instruments="z")


def test_robust_weights_refuse_weights_that_the_fit_lacked():
    fit = flr.fit("y ~ x", data=TABLE, loss="huber")
    with pytest.raises(ValueError, match="this fit has no weights"):
        fit.robust_weights(data=TABLE, weights=np.full(240, 100.0))


@pytest.mark.parametrize("option", [{"loss": "huber"}, {"cov_type": "ar1"}])
def test_indicators_are_advised_in_place_of_absorbed_keys(option):
    with pytest.raises(ValueError, match="key's indicators to X, for all levels but one"):
        flr.fit(["x"], "y", absorb="site", data=TABLE, **option)
    X = np.column_stack([TABLE["x"], TABLE["site"] == 1, TABLE["site"] == 2])
    expected = flr.fit("y ~ x + C(site)", data=TABLE, **option)
    assert_allclose(flr.fit(X, TABLE["y"], **option).stderr, expected.stderr)


def test_an_event_study_without_a_reference_is_told_to_name_one():
    with pytest.warns(flr.FitWarning, match=r"i\(year, \.\.\.\), name it as the reference"):
        flr.fit("y ~ x + i(year, treated) | firm + year", data=TABLE)
    with pytest.warns(flr.FitWarning, match=r"Drop a redundant column\.$"):
        flr.fit("y ~ i(year, ref=1) | year", data=TABLE)


def test_an_endogenous_column_that_the_effects_explain_is_blamed():
    with pytest.warns(flr.FitWarning, match="must vary beyond .* absorbed effects"):
        flr.fit("y ~ x | firm | treated ~ z", data=TABLE)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("C(site)[T.1] = C(site)[T.0]", "write 0 in its place"),
        ("year::2:treated - year::1:treated", "write 0 in its place"),
        ("year", "To test all levels of 'year'"),
        ("w", r"the parameters are [^.]*\[T\.1\].*'\"$"),
    ],
)
def test_a_test_of_a_level_without_a_parameter_has_advice(text, advice):
    fit = flr.fit("y ~ C(site) + i(year, treated, ref=1)", data=TABLE)
    with pytest.raises(KeyError, match=advice):
        fit.test(text)
