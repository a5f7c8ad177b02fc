"""How a summary is laid out, and what it leaves out."""

import numpy as np
import pytest

import fastlinreg as flr
from fastlinreg._result.report import Report, TextTable


def test_decimal_points_line_up():
    rows = [["a", "-138.4"], ["b", "0.1145"], ["c", "1,200"], ["d", "8.5e-18"], ["e", "nan"]]
    assert Report("", [], [TextTable(["", "value"], rows)], []).text().splitlines() == [
        "         value",
        "a   -138.4",
        "b      0.1145",
        "c  1,200",
        "d      8.5e-18",
        "e          nan",
    ]


def test_an_ordinary_average_says_nothing_of_nan():
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    summary = flr.fit_groups(x, y, np.arange(60) % 6).average().summary()
    assert "n_obs 6," in summary
    assert "nan" not in summary.lower()


def test_a_run_that_diverged_claims_no_rank():
    with pytest.warns(flr.FitWarning):
        fit = flr.gradient_descent([1, 2, 3, 4], [3, 5, 7, 10], learning_rate=2.1)
    assert "rank" not in fit.summary()
