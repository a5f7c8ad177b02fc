"""What the pictures hold. Each is also rendered, which is when matplotlib reads its text."""

import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from checks import ordinary, quietly
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

mpl.use("agg")


@pytest.fixture
def ax():
    figure, ax = pyplot.subplots(dpi=30)
    yield ax
    quietly(figure.canvas.draw)
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_rate_has_a_labelled_curve(ax):
    fit = quietly(flr.gradient_descent, *ordinary((30, 2)), learning_rate=[1e-5, 0.3, 1e4])
    assert fit.plot_cost(ax=ax) is ax
    assert legend(ax) == ["rate 1e-05 (not converged)", "rate 0.3", "rate 10000 (diverged)"]
    for line, history in zip(ax.lines, fit.cost_history, strict=True):
        assert_array_equal(line.get_ydata(), history[np.isfinite(history)])
    assert ax.get_ylim()[1] < 100 * fit.cost_history[0, 0]


def test_a_batch_of_descents_has_a_label_for_each_rate(ax):
    X, y = ordinary((200, 10, 2))
    options = {"learning_rate": [0.1, 0.5], "max_iter": 20, "tol": 0}
    with pytest.raises(ValueError, match="history=True"):
        flr.gradient_descent(X, y, **options).plot_cost(ax=ax)
    flr.gradient_descent(X, y, history=True, **options).plot_cost(ax=ax)
    assert [label.split()[1] for label in legend(ax)] == ["0.1", "0.5"]
    assert ax.get_title() == "30 of 200 problems"


def test_aliased_coefficients_of_one_fit_are_left_out(ax):
    X, y = ordinary((30, 2))
    fit = quietly(flr.fit, X[:, [0, 1, 1]], y)
    fit.plot_coef(ax=ax)
    assert_array_equal(ax.lines[0].get_xdata(), [fit.coef[0], np.nan, np.nan])
    assert "2 aliased coefficients left out" in ax.get_title()


def test_a_cost_of_zero_can_be_drawn(ax):
    quietly(flr.gradient_descent(np.arange(5), np.zeros(5)).plot_cost, ax=ax)
    assert ax.lines[0].get_ydata()[0] == 0


def test_residuals_are_drawn_against_fitted_values(ax):
    X, y = ordinary((30, 2))
    fit = flr.fit_rolling(X, y, 10)
    assert fit.plot_residuals(X, y, ax=ax) is ax
    expected = np.c_[fit.predict(X), fit.residuals(X, y)][9:]
    assert_array_equal(ax.collections[0].get_offsets(), expected)


def test_a_sample_of_residuals_keeps_the_outliers(ax):
    X, y = ordinary((300_000, 1))
    y[[17, 123_457]] += 1000
    flr.fit(X, y).plot_residuals(X, y, ax=ax)
    drawn = ax.collections[0].get_offsets()[:, 1]
    assert len(drawn) <= 20_000
    assert np.count_nonzero(drawn > 900) == 2


def test_one_fit_shows_its_intervals(ax):
    fit = flr.fit(*ordinary((30, 2)))
    fit.plot_coef(["x1", "intercept"], level=0.8, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "intercept"]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], fit.conf_int(0.8)[[2, 0]])
    with pytest.raises(ValueError, match="'x7'"):
        fit.plot_coef("x7", ax=ax)


def test_a_batch_shows_its_spreads(ax):
    fit = flr.fit(*ordinary((100, 10, 2)))
    fit.plot_coef(ax=ax)
    assert_allclose(ax.lines[0].get_xdata(), np.median(fit.coef, axis=0))
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.quantile(fit.coef, [0.05, 0.95], axis=0).T)


def test_windows_show_paths_with_bands_in_order_of_time(ax):
    X, y = ordinary((40, 2))
    days = pd.date_range("2030-01-01", periods=40, tz="Asia/Tokyo")[::-1]
    fit = flr.fit_rolling(pd.DataFrame(X, days, ["a", "b"]), y, 10, time=days)
    fit.plot_coef(ax=ax)
    assert legend(ax) == ["a", "b"]
    assert_array_equal(ax.lines[1].get_ydata(), fit.coef[::-1, 1])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    ends = fit.conf_int()[:, 2]
    assert_allclose([band.min(), band.max()], [np.nanmin(ends), np.nanmax(ends)])


def test_windows_of_several_targets_are_told_apart_or_refused(ax):
    X, Y = ordinary((20, 1), (11,))
    fit = flr.fit_rolling(X, Y, 10)
    fit[:, :2].plot_coef(ax=ax)
    assert legend(ax) == ["x0, target 0", "x0, target 1"]
    with pytest.raises(ValueError, match="pick a target"):
        fit.plot_coef(ax=ax)


@pytest.mark.parametrize("rolling", [False, True])
def test_names_are_not_read_as_formulas(ax, rolling):
    X, y = ordinary((20, 2))
    X = pd.DataFrame(X, columns=[r"$\nosuch{$", "_hidden"]).rename_axis("$_$")
    y = pd.Series(y, name="US$ per^^ CA$")
    fit = flr.fit_rolling(X, y, 10) if rolling else flr.fit(X, y)
    fit.plot_coef(ax=ax)
    labels = legend(ax) if rolling else [label.get_text() for label in ax.get_yticklabels()]
    assert labels == [r"\$\nosuch{\$", "_hidden"]
    fit.plot_residuals(X, y).figure.canvas.draw()


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        flr.fit(*ordinary((9, 2))).plot_coef()


def test_spreads_leave_out_aliased_coefficients(ax):
    X, y = ordinary((10, 12, 2))
    X[:7, :, 1] = 3
    fit = quietly(flr.fit, X, y)
    fit.plot_coef(ax=ax)
    assert_allclose(
        ax.lines[0].get_xdata(), [np.median(fit.coef[:, 0]), np.median(fit.coef[7:, 1])]
    )
    assert "7 aliased coefficients left out" in ax.get_title()


def test_paths_have_gaps_at_aliased_coefficients(ax):
    X, Y = ordinary((30, 1), (2,))
    X[10:20] = 3
    fit = quietly(flr.fit_rolling, X, Y, 5)
    fit.plot_coef(ax=ax)
    expected = fit.coef[:, 1, 0].copy()
    expected[14:20] = np.nan
    assert_array_equal(ax.lines[1].get_ydata(), expected)
    assert "12 aliased coefficients left out" in ax.get_title()


MONTHS = pd.date_range("2030-01-01", periods=6, freq="MS", name="month")


@pytest.mark.parametrize(
    ("keys", "xlabel"),
    [
        (MONTHS, "month"),
        (MONTHS.tz_localize("UTC").tz_convert("Asia/Tokyo"), "month (UTC)"),
        (MONTHS.to_period("M"), "month"),
        (MONTHS.date, "key"),
        (MONTHS.to_numpy().astype("M8[M]"), "key"),
    ],
)
def test_groups_keyed_by_date_show_paths_with_bands(ax, keys, xlabel):
    fit = flr.fit_groups(*ordinary((60, 2)), keys.repeat(10))
    fit[[3, 0, 5, 1, 2, 4]].plot_coef(level=0.8, ax=ax)
    assert (legend(ax), ax.get_xlabel()) == (["x0", "x1"], xlabel)
    assert_array_equal(ax.lines[1].get_xdata(), MONTHS.to_numpy())
    assert_array_equal(ax.lines[1].get_ydata(), fit.coef[:, 1])
    band, ends = ax.collections[1].get_paths()[0].vertices[:, 1], fit.conf_int(0.8)[:, 2]
    assert_allclose([band.min(), band.max()], [ends.min(), ends.max()])


def test_dated_groups_that_make_no_path_show_their_spreads(ax):
    X, Y = ordinary((60, 1), (11,))
    months = MONTHS.repeat(10)
    fit = flr.fit_groups(X, Y, months)
    for other in fit, fit[:1, 0], flr.fit_groups(X, Y[:, 0], (months, np.arange(60) % 2)):
        assert other.plot_coef(ax=ax).get_title().startswith("median")
    assert legend(fit[:, :2].plot_coef()) == ["x0, target 0", "x0, target 1"]


def test_a_value_between_gaps_is_drawn(ax):
    X, y = ordinary((500, 1))
    X[50:55] = X[60:65] = 3
    fit = quietly(flr.fit_groups, X, y, np.arange(100).astype("M8[D]").repeat(5))
    fit.plot_coef(ax=ax)
    assert np.flatnonzero(ax.lines[0].get_markevery()).tolist() == [11]
    assert_allclose(ax.collections[1].get_segments()[0][:, 1], fit.conf_int()[11, 1])


def test_a_new_figure_widens_for_its_legend():
    X, y = ordinary((30, 1))
    widths = []
    for name in "a", "a" * 80:
        axes = flr.fit_rolling(pd.DataFrame(X, columns=[name]), y, 10).plot_coef()
        quietly(axes.figure.canvas.draw)
        widths.append(axes.bbox.width)
        pyplot.close(axes.figure)
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
def test_legends_cover_no_axes_and_stay_in_the_figure(layout):
    X, y = ordinary((60, 3))
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), dpi=50, layout=layout)
    quietly(flr.gradient_descent, X, y, learning_rate=[1e-5, 0.3]).plot_cost(ax=left)
    for _ in range(2):
        width = right.get_position().width
        flr.fit_rolling(X, y, 10).plot_coef(ax=right)
    assert right.get_position().width == width
    quietly(figure.canvas.draw)
    for axes in left, right:
        box = axes.get_legend().get_window_extent()
        assert not box.count_overlaps([left.bbox, right.bbox])
        assert figure.bbox.contains(box.x1, box.y0)
    pyplot.close(figure)
