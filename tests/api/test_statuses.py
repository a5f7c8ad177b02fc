"""Problems without an answer: errors, statuses, the one warning, and empty input."""

import warnings

import numpy as np
import pandas as pd
import pytest
from calls import through_every_call
from checks import assert_exact, assert_fits_rows, assert_unsolved, ordinary, quietly
from exact import exact_fit
from layouts import in_layouts, on_every_path

import fastlinreg as flr
from fastlinreg import Status

pytestmark = pytest.mark.usefixtures("kernel")


def warned(function, *args, **options):
    """Return the fit, and the text of the call's only warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = function(*args, **options)
    assert [warning.category for warning in caught] == [flr.FitWarning]
    assert caught[0].filename == __file__
    return fit, str(caught[0].message)


@through_every_call
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["X", "y", "weights"])
def test_a_bad_value_is_an_error_by_default(call, argument, value):
    for rows, targets in [(60, ()), (60, (17,)), (2200, ())]:
        for place in (0, -1):
            X, y = ordinary((rows, 2), targets)
            given = {"X": X, "y": y, "weights": np.ones(rows)}
            given[argument].flat[place] = value
            with pytest.raises(ValueError, match=rf"\b{argument}\b"):
                call(**given)


def test_the_error_names_the_place():
    X, y = ordinary((50, 30, 9))
    X[41, 23, 7] = np.nan
    with pytest.raises(ValueError, match=r"41\D+23\D+7"):
        flr.fit(X, y)


def test_a_bad_value_is_an_error_even_where_no_fit_would_use_it():
    X, y = ordinary((12, 1))
    X[11] = np.nan
    with pytest.raises(ValueError, match="11"):
        flr.fit(X, y, min_rows=20)
    with pytest.raises(ValueError, match="11"):
        flr.fit_groups(X, y, np.arange(12) // 11, min_rows=2)
    with pytest.raises(ValueError, match="11"):
        flr.fit_rolling(X, y, 4, lag=1)
    with pytest.raises(ValueError, match="11"):
        flr.fit_rolling(X, y, 20)


@in_layouts("alone", "tall", "stack", "few_targets", "many_targets", "long_group", "window")
@pytest.mark.parametrize("width", [2, 66])
def test_an_infinity_is_a_status_when_gaps_are_dropped(layout, width):
    for column in (0, -1):
        rows = np.column_stack(ordinary((70, width)))
        rows[69, column] = -np.inf
        assert_unsolved(layout.fit(rows[:, :-1], rows[:, -1], missing="drop"), Status.NONFINITE)


@pytest.mark.parametrize("rows", [9, 200, 2100])
def test_one_problem_never_spoils_another(rows):
    X, y = ordinary((11, rows, 2))
    X[1, 3, 0] = np.inf
    X[3, :, 1] = 2 * X[3, :, 0]
    y[4] = np.nan
    X[6] *= 1e250
    y[8, 1:] = np.nan
    X[9] = 0
    fit, text = warned(flr.fit, X, y, missing="drop")
    assert fit.status.tolist() == [0, 3, 0, 1, 2, 0, 0, 0, 1, 1, 0]
    for at in range(11):
        assert_fits_rows(fit[at], X[at], y[at])
    assert all(name in text for name in ("RANK_DEFICIENT", "TOO_FEW_ROWS", "NONFINITE"))


@pytest.mark.parametrize("targets", [5, 20])
def test_one_target_never_spoils_another(targets):
    X, y = ordinary((30, 2), (targets,))
    y[:, 0] = y[1:, 2] = np.nan
    y[7, 3] = np.inf
    fit, _ = warned(flr.fit, X, y, missing="drop")
    assert fit.status[:5].tolist() == [2, 0, 1, 3, 0]
    for at in range(targets):
        assert_fits_rows(fit[at], X, y[:, at])


def test_one_group_never_spoils_another():
    X, y = ordinary((21, 2))
    keys = np.array(["healthy", "collinear"] * 10 + ["single"])
    X[1::2, 1] = 4 * X[1::2, 0]
    fit, text = warned(flr.fit_groups, X, y, keys)
    assert fit.status.tolist() == [Status.RANK_DEFICIENT, Status.OK, Status.RANK_DEFICIENT]
    for key in fit.keys:
        assert_exact(fit.get(key), exact_fit(X[keys == key], y[keys == key]))
    assert [key in text for key in fit.keys] == [True, False, True]
    fit, _ = warned(flr.fit_groups, X, y, keys, min_rows=2)
    assert_unsolved(fit.get("single"), Status.TOO_FEW_ROWS)


def test_the_warning_names_dependent_columns_and_the_remedies():
    X, y = ordinary((9, 2))
    table = pd.DataFrame({"height": X[:, 0], "waist": X[:, 1], "doubled": 2 * X[:, 0], "kg": y})
    _, text = warned(flr.fit, ["height", "waist", "doubled"], "kg", data=table)
    assert all(word in text.lower() for word in ("height", "doubled", "drop"))
    assert "waist" not in text


def test_the_warning_stays_short_for_many_problems():
    _, text = warned(flr.fit, np.ones((777, 5, 2)), np.ones((777, 5)))
    assert "777" in text
    assert len(text) < 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("window", [8, None, np.timedelta64(30, "D")], ids=str)
@pytest.mark.parametrize("lag", [0, 2])
def test_warming_up_warrants_no_warning(window, lag):
    X, y = ordinary((60, 3))
    time, groups = np.arange(60).astype("datetime64[D]"), np.arange(60) % 2
    fit = flr.fit_rolling(X, y, window, time=time, groups=groups, lag=lag)
    assert not fit.ok[:6].any()
    assert fit.ok[20:].all()


def test_a_bad_window_after_the_warm_up_is_warned_about():
    X, y = ordinary((40, 1))
    y[20] = np.nan
    _, text = warned(flr.fit_rolling, X, y, 5, missing="drop")
    assert "TOO_FEW_ROWS" in text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"ridge": 1}], ids=str)
def test_no_problems_give_an_empty_fit(options):
    k = 6 if "degree" in options else 3
    X, y = np.empty((0, 2)), np.empty(0)
    assert flr.fit(np.empty((0, 5, 2)), np.empty((0, 5)), **options).params.shape == (0, k)
    assert flr.fit(np.ones((5, 2)), np.empty((5, 0)), **options).params.shape == (0, k)
    assert flr.fit_groups(X, y, np.empty(0, int), **options).params.shape == (0, k)
    assert flr.fit_rolling(X, y, 3, **options).params.shape == (0, k)
    assert flr.fit_groups(np.ones((4, 2)), np.empty((4, 0)), [1] * 4, **options).ok.shape == (1, 0)
    assert flr.fit_rolling(np.ones((4, 2)), np.empty((4, 0)), 3, **options).ok.shape == (4, 0)


@pytest.mark.parametrize(("batch", "targets"), [((), ()), ((3,), ()), ((), (20,))], ids=str)
@pytest.mark.parametrize("width", [0, 2, 70])
def test_no_rows_are_too_few(batch, targets, width):
    fit, _ = warned(flr.fit, np.empty((*batch, 0, width)), np.empty((*batch, 0, *targets)))
    assert_unsolved(fit, Status.TOO_FEW_ROWS)
    assert fit.params.shape == (*batch, *targets, width + 1)
    assert np.all(fit.n_obs == 0)


@through_every_call
def test_no_weight_is_no_rows(call):
    fit = quietly(call, *ordinary((40, 2)), weights=np.zeros(40))
    assert_unsolved(fit, Status.TOO_FEW_ROWS)


@on_every_path("no features", "no intercept")
def test_no_features_leave_the_mean(layout):
    y = np.array([1.0, 2, 6, 7])
    assert layout.check(np.empty((4, 0)), y).intercept == pytest.approx(4, rel=1e-14)
    assert layout.check(np.empty((4, 0)), y, intercept=False).params.shape == (0,)


@pytest.mark.parametrize(("intercept", "flat"), [(True, "constant"), (False, "all zeros")])
def test_the_warning_says_what_holds_in_each_problem_that_it_names(intercept, flat):
    X, y = ordinary((3, 10, 3))
    X[0, :, 0] = X[1, :, 1:] = 7 * intercept
    X[2, :, 2] = 2 * X[2, :, 0]
    keys = np.repeat(["a", "b", "c"], 10)
    _, text = warned(flr.fit_groups, X.reshape(30, 3), y.ravel(), keys, intercept=intercept)
    assert f"in group 'a', column 'x0' is {flat}" in text
    assert f"in group 'b', columns 'x1', 'x2' are {flat}" in text
    assert "in group 'c', columns 'x0', 'x2' are linearly dependent" in text
    _, text = warned(flr.fit, X[1], y[1], intercept=intercept)
    assert f"RANK_DEFICIENT: columns 'x1', 'x2' are {flat}" in text


def test_the_overview_leaves_out_aliased_coefficients_and_counts_them():
    X, y = ordinary((10, 12, 2))
    X[:7, :, 1] = 3
    fit = quietly(flr.fit, X, y)
    rows = {line.split()[0]: line.split()[1:] for line in fit.summary().splitlines() if line}
    shares = [0, 0.25, 0.5, 0.75, 1]
    assert rows["min"][-1] == "aliased"
    assert list(map(float, rows["x0"])) == pytest.approx(np.quantile(fit.coef[:, 0], shares), 1e-4)
    expected = [*np.quantile(fit.coef[7:, 1], shares), 7]
    assert list(map(float, rows["x1"])) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("batch", [(), (4,)])
def test_the_summary_says_where_r2_is_uncentred(batch):
    X, y = ordinary((*batch, 12, 2))
    assert "uncentred" in flr.fit(X, y, intercept=False).summary()
    assert "uncentred" not in flr.fit(X, y).summary()


@pytest.mark.parametrize(("targets", "fault"), [((50,), "repeats"), ((5, 10), "shape")])
def test_the_penalties_of_an_earlier_fit_are_not_taken_for_candidates(targets, fault):
    X, Y = ordinary((20, 2), targets)
    earlier = flr.fit(X, Y, ridge=[0.1, 10])
    with pytest.raises(ValueError, match=f"got {fault}.*not a penalty for each"):
        flr.fit(X, Y, ridge=earlier.ridge)
