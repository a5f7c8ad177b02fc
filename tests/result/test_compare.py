"""What a table of fits says, as text, HTML and LaTeX."""

import doctest
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from checks import ordinary, quietly

import fastlinreg as flr
from fastlinreg._api import compare as api

X, Y = ordinary((1200, 3))
DATA = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y}


def fit(*names, data=DATA, **options):
    return quietly(flr.fit, list(names), "y", data=pd.DataFrame(data), **options)


def grid(table):
    rows = ElementTree.fromstring(table.to_html()).iter("tr")
    return [[cell.text or "" for cell in row] for row in rows]


def rows(table):
    """The cells by their row's name. A row of errors is named as "(a)"."""
    header, *body = grid(table)
    return {
        row[0] or f"({above[0]})": row[1:]
        for above, row in zip([header, *body], body, strict=False)
    }


def test_the_example_runs():
    results = doctest.testmod(api)
    assert results.attempted
    assert not results.failed


def test_parameters_are_matched_by_name():
    first, second = fit("b", intercept=False), fit("a", "b", cov_type="hc3")
    table = flr.compare({"one": first, 2: second}, stars=False)
    shown = rows(table)
    assert grid(table)[0] == ["", "one", "2"]
    assert list(shown)[:7] == ["target", "intercept", "(intercept)", "b", "(b)", "a", "(a)"]
    assert shown["a"][0] == shown["(a)"][0] == shown["intercept"][0] == ""
    assert [float(cell) for cell in shown["b"]] == pytest.approx(
        [first.coef[0], second.coef[1]], rel=1e-3
    )
    assert float(shown["(b)"][1].strip("()")) == pytest.approx(second.stderr[2], rel=1e-3)
    assert shown["n_obs"] == ["1,200", "1,200"]
    assert shown["r2"] == ["", f"{second.r2:.3f}"]
    assert shown["adj_r2 (uncentred)"] == [f"{first.adj_r2:.3f}", ""]
    assert shown["errors"] == ["classical", "HC3"]
    assert not {"status", "ridge", "clusters", "lags"} & set(shown)


def test_a_list_is_numbered_and_every_form_shows_the_same_cells():
    table = flr.compare(fit(name) for name in "ab")
    assert grid(table)[0] == ["", "(1)", "(2)"]
    assert table._repr_html_() == table.to_html()
    assert str(table) == repr(table)
    lines = [line.split() for line in str(table).splitlines() if not line.startswith("--")]
    latex = [line for line in table.to_latex().splitlines() if "&" in line]
    for row, words, source in zip(grid(table), lines, latex, strict=False):
        assert words == list(filter(None, row))
        assert [cell.strip() for cell in re.sub(r"[$^{}\\]", "", source).split("&")] == row


def test_the_intercept_keeps_apart_from_a_feature_of_its_name():
    data = DATA | {"intercept": X[:, 0]}
    shown = rows(flr.compare([fit("b"), fit("intercept", data=data)]))
    assert all(shown["intercept_"])
    assert not shown["intercept"][0]


@pytest.mark.parametrize(("factors", "count"), [([0.9], 0), ([1.1, 0.9], 1), ([1.1, 1.2, 0.9], 2)])
def test_stars_count_the_levels_above_the_p_value(factors, count):
    weak = flr.fit(*ordinary((30, 1), noise=3))
    levels = [weak.pvalue[1] * factor for factor in factors]
    table = flr.compare([weak], stars=levels)
    assert rows(table)["x0"][0].count("*") == count
    assert f"\n* p < {max(levels):g}" in str(table)


def test_stars_have_a_legend_unless_they_are_off():
    assert "* p < 0.1, ** p < 0.05, *** p < 0.01" in str(flr.compare([fit("a")], stars=True))
    assert "*" not in str(flr.compare([fit("a")], stars=False))


@pytest.mark.parametrize(
    ("slope", "digits", "text", "latex"),
    [
        (-2.5, 4, "-2.500", "$-2.500$"),
        (1234.2, 4, "1234", "$1234$"),
        (123456.2, 2, "123456", "$123456$"),
        (2e-9, 3, "2.00e-09", r"$2.00 \times 10^{-9}$"),
        (3e12, 1, "3e+12", r"$3 \times 10^{12}$"),
    ],
)
def test_numbers_keep_their_digits_in_any_units(slope, digits, text, latex):
    table = flr.compare([flr.fit(X[:, 0], slope * X[:, 0])], digits=digits, stars=False)
    assert rows(table)["x0"] == [text]
    assert f"x0 & {latex} " in table.to_latex()


@pytest.mark.parametrize("singular", ["smallest", "nan"])
def test_undetermined_parameters_show_no_number(singular):
    data = DATA | {"twice": 2 * X[:, 0], "up": X[:, 2] > X[0, 2], "down": X[:, 2] <= X[0, 2]}
    models = [("a", "twice", "b"), ("up", "down", "b")]
    table = flr.compare([fit(*names, data=data, singular=singular) for names in models])
    shown = rows(table)
    assert shown["a"] == shown["twice"] == ["aliased", ""]
    assert shown["intercept"][0] != shown["intercept"][1] == shown["up"][1] == "aliased"
    assert all(cell.endswith("***") for cell in shown["b"])
    assert shown["status"] == ["RANK_DEFICIENT"] * 2
    assert "do not determine" in table.to_latex()


def test_failed_unconverged_and_penalised_fits_say_so():
    stopped = quietly(flr.gradient_descent, X, Y, learning_rate=1e-3, max_iter=3)
    failed = quietly(flr.fit, X, Y, min_rows=5000)
    table = flr.compare([flr.fit(X, Y), stopped, failed, flr.fit(X, Y, ridge=2)])
    shown = rows(table)
    assert shown["status"] == ["OK", "NOT_CONVERGED", "TOO_FEW_ROWS", "OK"]
    assert shown["x0"][1].endswith("?")
    assert shown["x0"][2] == shown["r2"][2] == "n/a"
    assert "*" not in shown["x0"][3]
    assert shown["(x0)"][1:] == ["(n/a)", "", "(n/a)"]
    assert shown["errors"] == ["classical", "none", "none", "none"]
    assert shown["ridge"] == ["", "", "", "2"]
    assert "stopped short" in str(table)


def named(name):
    """A table with this as a feature's name, the target's name and the title."""
    target = f"{name}y"
    frame = pd.DataFrame({name: X[:, 0], target: Y})
    return flr.compare({name: flr.fit([name], target, data=frame)})


def test_names_stay_text_in_html_and_in_a_terminal():
    name = "<b>R&D</b> $1 $2"
    header, target, *body = grid(named(name))
    assert header[1] == target[1][:-1] == body[2][0] == name
    assert str(named("a\nb\x1b[0m")).count(r"a\nb\x1b[0m") == 3


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("#$%&_{}", r"\#\$\%\&\_\{\}"),
        (r"\alpha^2~", r"\textbackslash{}alpha\textasciicircum{}2\textasciitilde{}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("[0, 1]*", "{[}0, 1{]}{*}"),
        ("a---b''!`\"", r"a-{}-{}-b'{}'!\textasciigrave{}\texttt{\char34}"),
        ("a\n\nb", r"a\textbackslash{}n\textbackslash{}nb"),
    ],
)
def test_names_stay_text_in_latex(name, escaped):
    assert named(name).to_latex().count(escaped) == 3


@pytest.mark.parametrize(
    ("fits", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one"),
        (fit("a"), {}, TypeError, r"compare\(\[a, b\]\), got Fit"),
        ("ab", {}, TypeError, "dict or list"),
        ([fit("a"), None], {}, TypeError, r"'\(2\)' is NoneType"),
        ({"all": flr.fit(X, X)}, {}, ValueError, r"'all' is a batch of shape \(3,\)"),
        ([fit("a")], {"digits": 0}, ValueError, "digits"),
        ([fit("a")], {"digits": 99}, ValueError, "digits"),
        ([fit("a")], {"stars": 0.05}, TypeError, "stars"),
        ([fit("a")], {"stars": [5, 1]}, ValueError, "stars"),
        ([fit("a")], {"stars": [0.1, 0.1]}, ValueError, "stars"),
    ],
)
def test_bad_input_is_named(fits, options, error, message):
    with pytest.raises(error, match=message):
        flr.compare(fits, **options)


def test_a_category_in_a_formula_counts_as_effects():
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    data = pd.DataFrame({"year": np.arange(40) % 4, "x": rng.normal(size=40)})
    data["y"] = rng.normal(size=40)
    formulas = ["y ~ x | year", "y ~ x + C(year)", "y ~ x + year", "y ~ x:C(year)"]
    lines = repr(flr.compare([flr.fit(text, data=data) for text in formulas])).splitlines()
    assert ["year", "effects", "yes", "yes", "no", "no"] in [line.split() for line in lines]
