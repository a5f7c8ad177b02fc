"""``fit_groups``: each group is the exact fit of its own rows."""

import numpy as np
import pytest
from checks import assert_exact, assert_fits_rows, ordinary, quietly, with_gaps
from exact import exact_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from public_data import gapminder, grunfeld
from tables import model_options, tables

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")

KEYS = {
    "small integers": np.arange(12) - 3,
    "scattered integers": np.arange(-6, 6) * (2**60 - 1),
    "floats": np.linspace(-1, 1, 12),
    "strings": np.array([f"store {number}" for number in range(12)]),
    "dates": np.arange(12).astype("datetime64[D]"),
}


@settings(max_examples=100)
@given(
    st.data(),
    st.lists(st.integers(1, 12) | st.sampled_from([64, 70]), min_size=1, max_size=12),
    st.sampled_from(list(KEYS)),
    st.booleans(),
)
def test_each_group_is_the_exact_fit_of_its_own_rows(data, sizes, kind, shuffled):
    keys = np.repeat(KEYS[kind][: len(sizes)], sizes)
    if shuffled:
        keys = np.random.default_rng(0).permutation(keys)
    table, options = data.draw(tables(len(keys))), data.draw(model_options())
    options["min_rows"] = data.draw(st.sampled_from([1, 4]))
    X, y, weights = table
    fit = quietly(flr.fit_groups, X, y, keys, weights=weights, missing="drop", **options)
    assert_array_equal(fit.keys, np.unique(keys))
    assert fit.status.shape == (len(sizes), *y.shape[1:])
    for at, key in enumerate(np.unique(keys)):
        table.assert_fits(fit[at], keys == key, **options)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_short_and_long_groups_together(shuffled, gaps):
    sizes = [1, 2049, 5, 64, 40_000, 2, 2048, 65, 700, 9, 9, 5000, 30]
    keys = np.repeat(np.arange(len(sizes)), sizes)
    X, y = ordinary((len(keys), 2), (2,))
    X[keys % 3 == 2, 1] = X[keys % 3 == 2, 0] + 1e-6 * X[keys % 3 == 2, 1]
    y = with_gaps(y, gaps)
    rows = np.random.default_rng(0).permutation(len(keys)) if shuffled else slice(None)
    fit = quietly(flr.fit_groups, X[rows], y[rows], keys[rows], missing="drop")
    for key in range(len(sizes)):
        assert_fits_rows(fit[key, 1], X[keys == key], y[keys == key, 1])


def test_many_groups_land_in_their_places():
    X, y = ordinary((7, 6, 2))
    rng = np.random.default_rng(0)
    picks, rows = rng.integers(0, 7, 50_001), rng.permutation(50_001 * 6)
    keys = np.repeat(np.arange(50_001) * 7919, 6)
    fit = flr.fit_groups(X[picks].reshape(-1, 2)[rows], y[picks].ravel()[rows], keys[rows])
    expected = np.array([exact_fit(X[at], y[at]).params for at in range(7)])
    assert_allclose(fit.params, expected[picks], rtol=0, atol=1e-10)


def test_several_keys():
    X, y = ordinary((120, 2))
    rng = np.random.default_rng(0)
    store, year = rng.choice(["b", "a"], 120), rng.choice([2031, 2029], 120)
    fit = flr.fit_groups(X, y, (store, year))
    assert list(fit.keys) == [("a", 2029), ("a", 2031), ("b", 2029), ("b", 2031)]
    for key in fit.keys:
        rows = (store == key[0]) & (year == key[1])
        assert_exact(fit.get(key), exact_fit(X[rows], y[rows]))


def test_a_missing_key_follows_the_missing_option():
    X, y = ordinary((20, 1))
    keys = np.arange(20.0) % 2
    keys[4] = np.nan
    with pytest.raises(ValueError, match="groups"):
        flr.fit_groups(X, y, keys)
    fit = flr.fit_groups(X, y, keys, missing="drop")
    assert list(fit.keys) == [0, 1]
    assert_exact(fit[0], exact_fit(X[keys == 0], y[keys == 0]))


def test_predictions_use_each_rows_group():
    X, y = ordinary((30, 2))
    keys = np.array(["p", "q", "r"] * 10)
    fit = flr.fit_groups(X, y, keys, degree=2)
    predicted = fit.predict(X, groups=keys)
    for key in "pqr":
        rows = keys == key
        expected = exact_fit(X[rows], y[rows], degree=2).predict(X[rows])
        assert_allclose(predicted[rows], expected, rtol=0, atol=1e-9)
    with pytest.raises((ValueError, KeyError), match="zebra"):
        fit.predict(X[:2], groups=["p", "zebra"])
    lenient = fit.predict(X[:2], groups=["p", "zebra"], unknown="nan")
    assert_allclose(lenient, [predicted[0], np.nan], rtol=1e-14)


def test_gapminder_by_country(data_dir):
    fit = flr.fit_groups(["year"], "lifeExp", "country", data=gapminder(data_dir))
    assert fit.ok.tolist() == [True] * 142
    assert_allclose(fit.get("Afghanistan").params, [-507.5342716, 0.2753286713], rtol=1e-9)
    assert_allclose(fit.get("Afghanistan").stderr[1], 0.020450934, rtol=1e-7)
    assert_allclose(fit.get("Zimbabwe").params, [236.7981946, -0.09302097902], rtol=1e-9)


@pytest.mark.parametrize(
    ("cov_type", "stderr"),
    [
        ("classical", [105.84212, 0.025834169, 0.037072824]),
        ("hc3", [113.07851, 0.028390268, 0.057916772]),
    ],
)
def test_grunfeld_by_firm(data_dir, cov_type, stderr):
    table = grunfeld(data_dir)
    fit = flr.fit_groups(["value", "capital"], "invest", "firm", data=table, cov_type=cov_type)
    motors = fit.get("General Motors")
    assert_allclose(motors.params, [-149.7824533, 0.1192808325, 0.3714448073], rtol=1e-9)
    assert_allclose(motors.stderr, stderr, rtol=1e-7)
