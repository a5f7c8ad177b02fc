"""Warnings, footnotes and errors: they are true, short, and their advice works."""

import numpy as np
import pandas as pd
import pytest
from checks import ordinary, quietly

import fastlinreg as flr


def warning_of(call, *arguments, **options):
    with pytest.warns(flr.FitWarning) as caught:
        call(*arguments, **options)
    (warning,) = caught
    return str(warning.message)


def in_one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("shape", "remedy"),
    [((30, 3), "Drop a redundant"), ((2, 3), "Add rows"), ((2000, 2, 3), "add rows")],
)
def test_a_singular_fit_is_not_told_to_give_up_its_errors(shape, remedy):
    X, y = ordinary(shape)
    X[..., 2] = X[..., 1]
    text = warning_of(flr.fit, X, y)
    assert remedy in text
    assert "ridge" not in text


def test_a_level_that_some_groups_lack_needs_no_remedy():
    rng = np.random.default_rng(0)
    day, industry = np.indices((4, 40)).reshape(2, -1)
    frame = pd.DataFrame({"day": day, "industry": industry % 4, "x": rng.normal(size=160)})
    frame["y"] = 2 * frame.x + frame.industry
    frame = frame[frame.day != frame.industry]  # each day lacks one, the reference included
    model = {"X": "y ~ x + C(industry)", "groups": "day", "data": frame}
    text = warning_of(flr.fit_groups, **model)
    assert "level of a category has no rows" in text
    assert "need not change" in text
    assert "Drop" not in text
    assert quietly(flr.fit_groups, **model).average().coef == pytest.approx([2, 1, 2, 3])

    model |= {"X": "y ~ x + C(industry) + I(industry > 1)"}
    assert "Drop a redundant column" in warning_of(flr.fit_groups, **model)


def test_min_rows_is_not_blamed_where_there_are_no_rows():
    X, y = ordinary((30, 2))
    assert "min_rows" not in warning_of(flr.fit, X, y * np.nan, missing="drop", min_rows=5)


@pytest.mark.parametrize(
    ("options", "advised"),
    [
        ({}, ["method='conjugate'"]),
        ({"method": "conjugate"}, []),
        ({"scale": None}, ["scale='standard'", "method='conjugate'"]),
        ({"scale": None, "ridge": 1.0}, ["method='conjugate'"]),
        ({"learning_rate": 0.01}, ["learning_rate='auto'", "method='conjugate'"]),
    ],
)
def test_a_descent_is_advised_only_what_it_does_not_use(options, advised):
    text = warning_of(flr.gradient_descent, *ordinary((47, 5)), max_iter=2, **options)
    assert "Raise max_iter" in text
    choices = ["scale='standard'", "learning_rate='auto'", "method='conjugate'"]
    assert [choice for choice in choices if choice in text] == advised


def test_the_footnote_names_what_kept_a_descent_from_its_errors():
    X, y = ordinary((47, 2))
    stopped = in_one_line(flr.gradient_descent(X, y, cost_tol=1e-3).summary())
    assert "Leave out cost_tol" in stopped
    assert np.isfinite(flr.gradient_descent(X, y).stderr).all()
    conjugate = in_one_line(flr.fit(X, y, solver="descent").summary())
    assert "solver='normal'" in conjugate
    assert "10,000" not in stopped + conjugate


def test_a_penalised_fit_is_not_promised_a_covariance():
    with pytest.raises(ValueError, match="without penalties"):
        _ = flr.fit(*ordinary((2, 30, 2)), ridge=1.0).cov


def test_the_advice_for_predicting_at_a_dask_frame_works():
    dd = pytest.importorskip("dask.dataframe")
    X, y = ordinary((30, 2))
    frame = pd.DataFrame(X, columns=["a", "b"])
    fit, lazy = flr.fit(frame, y), dd.from_pandas(frame, 3)
    with pytest.raises(TypeError, match=r"Dask collection; .*fastlinreg\.dask\.predict\(fit, X\)"):
        fit.predict(lazy)
    predicted = pytest.importorskip("fastlinreg.dask").predict(fit, lazy)
    assert predicted.compute().to_numpy() == pytest.approx(fit.predict(frame))


LONG_TEXT, LONG_LIST = "x" * 20_000, list(range(20_000))
X, Y = ordinary((30, 2))
KEYS = np.arange(30) % 2
WITH_A_LONG_VALUE = {
    "a flag": lambda: flr.fit(X, Y, intercept=LONG_LIST),
    "a choice": lambda: flr.fit(X, Y, missing=LONG_TEXT),
    "a count": lambda: flr.fit(X, Y, degree=LONG_LIST),
    "a term": lambda: flr.fit(X, Y).term(LONG_TEXT),
    "a prefix": lambda: flr.fit(X, Y).to_frame(prefix=LONG_LIST),
    "a name to plot": lambda: flr.fit(X, Y).plot_coef(LONG_TEXT),
    "a new key": lambda: flr.fit_groups(X, Y, KEYS.astype(str)).predict(X, groups=[LONG_TEXT] * 30),
}


@pytest.mark.parametrize("call", WITH_A_LONG_VALUE.values(), ids=WITH_A_LONG_VALUE)
def test_an_error_shortens_a_long_value(call):
    with pytest.raises((ValueError, TypeError, KeyError), match=r"\.\.\.") as caught:
        call()
    assert len(str(caught.value)) < 500


def test_a_warning_shortens_long_names_and_keys():
    frame = pd.DataFrame({LONG_TEXT: np.ones(30)})
    assert len(warning_of(flr.fit_groups, frame, Y, [LONG_TEXT] * 30)) < 1000


def test_rounding_noise_and_a_dependence_are_both_named(tmp_path):
    noise = np.sin(np.pi * np.arange(30))
    design = np.c_[noise, X, X[:, 1]]
    text = warning_of(flr.fit, design, Y)
    assert "'x0' varies only by rounding noise" in text
    assert "'x2', 'x3' are linearly dependent" in text
    assert flr.fit(np.c_[1e14 * noise, X], Y).ok  # the advice for a real column

    fit = quietly(flr.fit, design, Y)
    fit.save(tmp_path / "fit.flr")
    assert flr.load(tmp_path / "fit.flr").summary() == fit.summary()


def test_the_summary_repeats_why_sigma_is_nan():
    x = 10**18 + 10**15 * np.arange(30)
    y = x + np.arange(30) % 5
    sums = flr.Accumulator().update(x, y)
    assert warning_of(sums.fit) in in_one_line(quietly(sums.fit).summary())
    assert flr.fit(x, y).sigma > 1
