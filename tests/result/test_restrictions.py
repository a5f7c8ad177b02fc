"""``Fit.test`` with restrictions as text, on many targets, and as a frame."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

pd = pytest.importorskip("pandas")
NAMES = ["a", "b", "I(x - 1)", "C(g)[T.u,v]:a", "t::-2:treated", "a-b ratio", "2"]


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    return flr.fit(pd.DataFrame(rng.normal(size=(40, 7)), columns=NAMES), rng.normal(size=40))


@pytest.mark.parametrize(
    ("text", "R", "value"),
    [
        ("a = b", {"a": 1, "b": -1}, 0),
        ("a-b", {"a": 1, "b": -1}, 0),
        ("a - 2 * b = 0, b=1", [{"a": 1, "b": -2}, "b"], [0, 1]),
        ("a = b = intercept", [{"a": 1, "b": -1}, {"b": 1, "intercept": -1}], 0),
        ("-(a + b*3)/2 + 1e-1 = - -.5", {"a": -0.5, "b": -1.5}, 0.4),
        ("I(x-1) = C( g )[T.u,v] : a", {NAMES[2]: 1, NAMES[3]: -1}, 0),
        ("2*(t::-2:treated)-a-b ratio=2", {NAMES[4]: 2, NAMES[5]: -1}, 2),
        ("`2` = 2", {"2": 1}, 2),
        ("2", {"2": 1}, 0),
        (["a = 1", {"b": 2}], ["a", {"b": 2}], [1, 0]),
    ],
)
def test_text_means_its_weights(fit, text, R, value):
    found, expected = fit.test(text), fit.test(R, value)
    assert np.shape(found.estimate) == np.shape(expected.estimate)
    assert_allclose(found.estimate, expected.estimate)
    assert_allclose(found.fvalue, expected.fvalue)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("a * b = 0", ValueError, "not linear"),
        ("1 / a", ValueError, "not linear"),
        ("a / 0", ValueError, "finite"),
        ("a =", ValueError, "lacks a name"),
        ("", ValueError, "lacks a name"),
        ("(a + b", ValueError, "not closed"),
        ("a (b)", ValueError, "needs an operator"),
        ("(" * 99 + "a" + ")" * 99, ValueError, "levels of brackets"),
        ("a = a", ValueError, "all zeros"),
        ("a = log(c) + b", KeyError, r"'log\(c\)'"),
        ("print('a')", KeyError, "the parameters are"),
    ],
)
def test_bad_text_is_refused(fit, text, error, message):
    with pytest.raises(error, match=message):
        fit.test(text)


def test_the_value_is_given_once(fit):
    assert fit.test("a - b", 1).fvalue == fit.test("a = b + 1").fvalue
    with pytest.raises(ValueError, match="leave out value"):
        fit.test("a = b", 1)


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize(("m", "n_targets"), [(30, 1), (30, 2), (30, 40), (30, 900), (4000, 20)])
def test_targets_of_one_design_need_no_full_cov(m, n_targets, missing):
    rng = np.random.default_rng(1)
    X, Y = rng.normal(size=(m, 3)), rng.normal(size=(m, n_targets))
    if missing == "drop":
        X[3, 1] = np.nan
    expected = flr.fit(X, Y[:, -1], missing=missing).test("x0 = x1, x2 = 1").fvalue
    for _ in range(4):  # a repeated small call takes another way
        found = flr.fit(X, Y, missing=missing).test("x0 = x1, x2 = 1")
        assert_allclose(found.fvalue[-1], expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_has_a_row_for_each_problem(library):
    pytest.importorskip(library)
    rng = np.random.default_rng(2)
    X, Y = rng.normal(size=(30, 2)), pd.DataFrame(rng.normal(size=(30, 3)), columns=list("uvw"))
    test = flr.fit(X, Y).test("x0 = x1")
    frame = test.to_frame(library=library, level=0.9)
    assert list(frame["target"]) == list("uvw")
    assert_array_equal(frame["pvalue"], test.pvalue)
    assert_array_equal(frame["upper"], test.conf_int(0.9)[:, 1])
    joint = flr.fit_groups(X, Y["u"], np.arange(30) % 2, full_cov=True).test("x0, x1")
    assert_array_equal(joint.to_frame(library=library)["stderr_1"], joint.stderr[:, 1])
    assert len(flr.fit(X, Y["u"]).test().to_frame(library=library)) == 1
