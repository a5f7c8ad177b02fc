"""Each Polars expression gives what its namesake does."""

import io
import warnings
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from checks import ordinary, quietly, with_gaps
from exact import exact_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal, assert_series_equal

import fastlinreg as flr
import fastlinreg.polars as flp
from fastlinreg._api import expressions

pytestmark = pytest.mark.filterwarnings("error")
X = ["a", "b"]
CLOSE = {"rel_tol": 1e-8, "abs_tol": 1e-11}


def panel(rows=600, keys=7):
    """Shuffled, in uneven chunks, with nulls and NaN."""
    rng = np.random.default_rng(0)
    features, y = ordinary((rows, 2))
    frame = pl.DataFrame(
        {
            "key": rng.integers(0, keys, rows).astype(str),
            "day": np.datetime64("2023-01-01") + rng.permutation(rows).astype("m8[D]"),
            "a": pl.Series(with_gaps(features[:, 0], 0.03, seed=1), nan_to_null=True),
            "b": features[:, 1].astype(np.float32),
            "y": pl.Series(with_gaps(y, 0.03, seed=2), nan_to_null=True),
            "w": with_gaps(rng.uniform(0.5, 2, rows), 0.02, seed=3),
            "firm": rng.integers(0, 9, rows),
        }
    )
    return pl.concat([frame[:5], frame[5:333], frame[333:]], rechunk=False)


@pytest.fixture(params=["eager", "in-memory", "streaming"])
def run(request):
    """Evaluate a query on one engine. A lazy one must have known its schema."""

    def run(frame, query):
        if request.param == "eager":
            return query(frame)
        lazy = query(frame.lazy())
        schema, result = lazy.collect_schema(), lazy.collect(engine=request.param)
        assert result.schema == schema
        return result

    return run


OPTIONS = [
    {},
    {"weights": "w", "cov_type": "hc1"},
    {"intercept": False, "degree": 2, "ridge": 3.0, "scale": "standard"},
    {"cov_type": "cluster", "clusters": ["firm", "day"]},
    {"cov_type": "hac", "time": "day", "lags": 2},
    {"lasso": 0.05, "bounds": (None, {"a": 0.1})},
    {"ridge": [0, 1e9], "cv": "firm"},
    {"lasso": "auto", "cv": 7},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_groups(run, options):
    frame = panel()
    fit = quietly(flr.fit_groups, X, "y", "key", data=frame, missing="drop", **options)
    found = quietly(run, frame, lambda f: f.group_by("key").agg(flp.fit(X, "y", **options)))
    assert_frame_equal(found.unnest("fit").sort("key"), fit.to_frame(), **CLOSE)

    makers = flp.fit, flp.predict, flp.residuals
    columns = [make(X, "y", **options).over("key") for make in makers]
    found = quietly(run, frame, lambda f: f.select("key", *columns))
    beside = frame.select("key").join(fit.to_frame(), "key", maintain_order="left")
    assert_frame_equal(found.select("key", "fit").unnest("fit"), beside, **CLOSE)
    predicted = pl.Series("prediction", fit.predict(X, groups="key", data=frame), nan_to_null=True)
    assert_series_equal(found["prediction"], predicted, **CLOSE)
    assert_series_equal(found["residual"], (frame["y"] - predicted).alias("residual"), **CLOSE)


def test_the_whole_frame(run):
    frame, shown = panel(), {"stats": ["pvalue", "lower"], "level": 0.9, "prefix": "beta_"}
    fit = flr.fit(["a", "day"], "y", data=frame, missing="drop", time_unit="year")
    found = run(frame, lambda f: f.select(flp.fit(["a", "day"], "y", time_unit="year", **shown)))
    assert_frame_equal(found.unnest("fit"), fit.to_frame(**shown), **CLOSE)

    # A filter after the fit must not reach the rows before it.
    residuals = flp.residuals(["a", "day"], "y", time_unit="year")
    found = run(frame, lambda f: f.with_columns(residuals).filter(key="1").head(9))
    expected = fit.residuals(["a", "day"], "y", data=frame)[frame["key"] == "1"][:9]
    assert_allclose(found["residual"], expected)


@pytest.mark.parametrize(
    ("window", "options"),
    [(30, {"lag": 1, "min_rows": 10}), ("3mo", {"weights": "w"}), (None, {"halflife": 9})],
)
def test_rolling(run, window, options):
    frame = panel()
    given = {"time": "day", "groups": "key", "data": frame, "missing": "drop"}
    expected = quietly(flr.fit_rolling, X, "y", window, **given, **options).to_frame().drop("row")
    ways = [flp.rolling(X, "y", window, time="day", **options).over("key")]
    if not isinstance(window, str):
        ways.append(flp.rolling(X, "y", window, **options).over("key", order_by="day"))
    for way in ways:
        found = quietly(run, frame, lambda f, way=way: f.select(way))
        assert_frame_equal(found.unnest("rolling"), expected, **CLOSE)


def test_expressions_are_evaluated_within_each_group(run):
    frame = panel()
    features = [pl.col("b") - pl.col("b").mean(), pl.col("b").shift()]
    fit = flp.fit(features, pl.col("b") ** 2, weights=pl.col("firm").max() / pl.lit(4))
    found = run(frame, lambda f: f.group_by("key").agg(fit)).filter(key="3").unnest("fit")
    own = frame.filter(key="3").select(u=features[0], v=features[1], y=pl.col("b") ** 2)[1:]
    exact = exact_fit(own["u", "v"].to_numpy(), own["y"].to_numpy(), weights=2)
    assert_allclose(
        found["intercept", "b", "b_", "sigma"].row(0), [*exact.params, exact.sigma], 1e-5
    )


def test_a_literal_stands_for_every_row(run):
    ways = flp.fit([pl.lit(1), "a"], "y", intercept=False), flp.fit("a", "y")
    found = [
        run(panel(), lambda f, way=way: f.select(way.over("key"))).unnest("fit") for way in ways
    ]
    assert_allclose(found[0]["literal", "a"], found[1]["intercept", "a"])


def test_selectors(run):
    for make in flp.fit, flp.residuals:
        ways = [make(one, "y").over("key") for one in (X, cs.matches("^[ab]$"), "^[ab]$")]
        first, *others = (run(panel(), lambda f, way=way: f.select(way)) for way in ways)
        for other in others:
            assert_frame_equal(other, first)


def test_groups_without_rows_are_null(run):
    frame, kept = panel(), pl.col("key") != "2"
    a, y = pl.col("a").filter(kept), pl.col("y").filter(kept)
    both = flp.fit(a, y), flp.residuals(a, y)
    found = run(frame, lambda f: f.group_by("key").agg(both)).sort("key")
    whole = frame.group_by("key").agg(flp.fit("a", "y"), flp.residuals("a", "y")).sort("key")
    assert_frame_equal(found.filter(kept), whole.filter(kept), **CLOSE)
    assert found.row(2) == ("2", None, [])


def test_an_empty_frame(run):
    frame = panel()
    for make in flp.fit(X, "y"), flp.residuals(X, "y"), flp.rolling(X, "y", "9d", time="day"):
        found = run(frame.clear(), lambda f, make=make: f.select(make.over("key")))
        assert found.is_empty()
        assert found.schema == frame.lazy().select(make).collect_schema()
    assert run(frame.clear(), lambda f: f.select(flp.fit(X, "y"))).rows() == [(None,)]


def test_all_groups_reach_the_kernels_together(run, monkeypatch, request):
    calls = []

    def counted(*arguments, data, **options):
        calls.append(len(data))
        return flr.fit_groups(*arguments, data=data, **options)

    monkeypatch.setattr(expressions, "fit_groups", counted)
    frame = panel(20_000, 2000)
    # The streaming engine deals the keys out to its threads first.
    most = 4 * pl.thread_pool_size() if "streaming" in request.node.name else 1
    for query in (
        lambda f: f.select(flp.residuals(X, "y").over("key")),
        lambda f: f.group_by("key").agg(flp.fit(X, "y")),
    ):
        calls.clear()
        quietly(run, frame, query)
        assert len(calls) <= most
        assert sum(calls) == len(frame)


@given(cuts=st.sets(st.integers(1, 6)))
def test_answers_do_not_depend_on_how_polars_cuts_the_groups(cuts):
    call = expressions.Call.of(X, "y", {"missing": "drop"})
    groups = panel().group_by("key", maintain_order=True).agg(rows=call.rows)["rows"]

    def residuals(some):
        batch = expressions.GroupBatch(some, call.options)
        return batch.as_lists(pl.Series(batch.fit().residuals(batch.X, batch.y, **batch.rows)))

    ends = [0, *sorted(cuts), 7]
    parts = [residuals(groups[part]) for part in map(slice, ends, ends[1:])]
    assert_series_equal(pl.concat(parts), residuals(groups), check_names=False, **CLOSE)


def test_a_file_read_in_many_batches():
    frame, file = panel(5000), io.BytesIO()
    frame.write_parquet(file, row_group_size=100)
    for expression in flp.residuals(X, "y"), flp.residuals(X, "y").over("key"):
        found = pl.scan_parquet(file.getvalue()).select(expression).collect(engine="streaming")
        assert_frame_equal(found, frame.select(expression), **CLOSE)


def test_polars_own_windows_as_groups():
    frame = panel().sort("day")
    found = quietly(frame.rolling("day", period="2mo").agg, flp.fit(X, "y", min_rows=4, ridge=1.0))
    expected = quietly(frame.select, flp.rolling(X, "y", "2mo", time="day", min_rows=4, ridge=1.0))
    assert_frame_equal(found.select("fit").unnest("fit"), expected.unnest("rolling"), **CLOSE)


def test_a_singular_group_warns_once_and_has_null_errors():
    frame = pl.DataFrame({"key": [1, 1, 1, 2, 2, 2], "x": [1, 2, 3, 5, 5, 5], "y": [1, 2, 4] * 2})
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = frame.select(flp.fit("x", "y").over("key")).unnest("fit")
    assert [warning.category for warning in caught] == [flr.FitWarning]
    assert found["x_stderr", "status"].row(5) == (None, "RANK_DEFICIENT")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((X, "y"), {"groups": "key"}, TypeError, "group_by"),
        ((X, "y"), {"ridge": [1, 2], "path": True}, TypeError, "path= is not for expressions"),
        ((X, "y"), {"ridge": flr.each([1, 2])}, TypeError, "any order"),
        ((X, "y"), {"ridge": pl.col("w")}, TypeError, "cannot be an expression"),
        ((X, "y"), {"weights": np.ones(600)}, TypeError, "weights must be the name"),
        ((X, "y"), {"weight": "w"}, TypeError, "weight"),
        ((X, "y"), {"missing": "raise"}, ValueError, "missing value"),
        ((X, "y"), {"clusters": "firm"}, ValueError, "would ignore clusters"),
        ((X, ["y", "w"]), {}, ValueError, "y must be one column"),
        ((pl.col("a").drop_nulls(), "y"), {}, ValueError, "rows where another column has"),
        ((cs.matches("^[ab]$"), "y"), {"degree": 0}, ValueError, "degree"),
        (("day", "y"), {}, TypeError, "time_unit"),
        (("key", "y"), {}, TypeError, "'key'"),
        (("size", "y"), {}, pl.exceptions.ColumnNotFoundError, "size"),
    ],
)
def test_what_is_refused(arguments, options, error, message):
    for make in flp.fit, flp.residuals:
        with pytest.raises(error, match=message):
            panel().select(make(*arguments, **options).over("key"))


def test_a_row_without_its_absorbed_key_is_null():
    frame = panel().with_columns(firm=pl.when(pl.int_range(600) > 3).then("firm"))
    residuals = flp.residuals(X, "y", absorb="firm").over("key")
    fit = flr.fit_groups(X, "y", "key", data=frame, absorb="firm", missing="drop")
    found = frame.select(residuals).to_series()
    assert found[:4].is_null().all()
    assert_allclose(found[4:], fit.residuals(data=frame[4:]), atol=1e-10)
    assert frame.clear().select(residuals).is_empty()


@pytest.mark.parametrize(
    "make", [flp.fit, flp.predict, flp.residuals, partial(flp.rolling, window=20)]
)
@pytest.mark.parametrize(
    ("key", "selector"),
    [
        ("key", pl.exclude("y")),
        ("firm", cs.numeric() - cs.by_name("y")),
        ("firm", pl.col("^[^y]+$")),
    ],
)
def test_a_selector_leaves_out_the_key(run, make, key, selector):
    frame = panel().select(key, *X, "y").drop_nans().drop_nulls()
    for query in (
        lambda f, e: f.group_by(key).agg(e).sort(key),
        lambda f, e: f.select(e.over(key)),
        lambda f, e: f.select(e.alias("named").over([cs.by_name(key)])),
    ):
        found, expected = (run(frame, partial(query, e=make(x, "y"))) for x in (selector, X))
        assert_frame_equal(found, expected, **CLOSE)


def test_a_key_that_is_named_as_a_feature_stays(run):
    expression = flp.fit(["firm", cs.by_name(X)], "y", intercept=False).over("firm")
    found = quietly(run, panel(), lambda f: f.select(expression).unnest("fit"))
    assert found.columns[:3] == ["firm", *X]


def test_bad_bounds_beside_a_selector_get_their_own_message(run):
    def fitted(**options):
        return run(panel(), lambda f: f.select(flp.fit(cs.by_name(X), "y", **options)))

    with pytest.raises(ValueError, match="not a pair for each feature"):
        fitted(bounds=((0, 1), (0, 1)))
    with pytest.raises(ValueError, match="bounds names 'c'"):
        fitted(bounds=({"c": 0}, None))
    assert fitted(bounds=({"a": 50}, None), total=-1).unnest("fit")["b"].item() == -51


def polars_over(expression, *keys):
    """Let Polars itself gather the groups."""
    return pl.Expr.over(expression, *keys)


FIRM = pl.col("firm")
KEYS = {
    "text": "key",
    "several": ["key", FIRM % 2],
    "selector": cs.by_name("key"),
    "null": pl.when(FIRM > 2).then("key"),
    "null in two": [pl.when(FIRM > 2).then(True), pl.when(pl.col("key") > "2").then(1)],
    "floats": FIRM.replace_strict(range(5), [0.0, -0.0, np.nan, None, np.inf], default=0.5),
    "category": pl.col("key").cast(pl.Categorical),
    "enum": pl.col("key").cast(pl.Enum([*"6543210"])),
    "zoned time": pl.datetime(2024, 1, FIRM + 1, time_zone="Asia/Tokyo"),
    "date": pl.col("day").dt.truncate("6mo"),
    "struct": pl.struct("key", FIRM > 4),
    "list": pl.concat_list(FIRM % 2, FIRM % 3),
    "binary": pl.col("key").cast(pl.Binary),
    "decimal": FIRM.cast(pl.Decimal(9, 2)),
    "wide integer": FIRM.cast(pl.Int128),
    "adjacent": pl.when(pl.int_range(pl.len()) > 99).then(-pl.int_range(pl.len()) // 200),
    "runs that return": pl.int_range(pl.len()) // 150 % 3,
    "literal": pl.lit(1),
}


@pytest.mark.parametrize("by", KEYS.values(), ids=KEYS)
def test_by_groups_as_polars_does(by):
    frame = panel()
    for make in flp.predict, flp.residuals, partial(flp.rolling, window=20, min_rows=9):
        found = frame.lazy().select(make(X, "y", by=by)).collect()
        assert_frame_equal(found, frame.select(make(X, "y").over(by)), check_exact=True)
        assert_frame_equal(found, frame.select(polars_over(make(X, "y"), by)), **CLOSE)


@pytest.mark.parametrize(
    "feature", [pl.col("b").abs().sqrt(), pl.col("b").shift(), pl.col("b") - pl.col("b").max()]
)
def test_by_evaluates_expressions_within_each_group(run, feature):
    make = partial(flp.predict, ["a", feature], "y", intercept=False)
    found = run(panel(), lambda f: f.select(make(by="key")))
    assert_frame_equal(found, panel().select(polars_over(make(), "key")), rel_tol=1e-5)


def test_by_within_other_groups(run):
    frame, parity = panel(), FIRM % 2
    both = frame.with_columns(polars_over(flp.residuals(X, "y"), "key", parity))
    inner = flp.residuals(X, "y", by=parity)
    assert_frame_equal(run(frame, lambda f: f.with_columns(inner.over("key"))), both, **CLOSE)
    found = run(frame, lambda f: f.group_by("key").agg(inner).sort("key"))
    assert_frame_equal(found, both.group_by("key").agg("residual").sort("key"), **CLOSE)


def test_by_sees_all_rows_and_takes_a_null_key_for_no_missing_value(run):
    frame = panel().drop_nans().drop_nulls().with_columns(key=KEYS["null"])
    residuals = flp.residuals(X, "y", by="key", missing="raise")
    found = run(frame, lambda f: f.with_columns(residuals).filter(FIRM > 1).head(50))
    assert_frame_equal(found, frame.with_columns(residuals).filter(FIRM > 1).head(50))
    assert not found["residual"].has_nulls()


def test_by_hands_over_whole_columns(monkeypatch):
    lists, flatten = [], expressions._flatten
    ways = flp.residuals(X, "y", by="key"), flp.rolling("b", "b", 9).struct["b"].over("key")
    monkeypatch.setattr(expressions, "_flatten", lambda one: lists.append(one) or flatten(one))
    panel().select(ways)
    assert [len(columns[0]) for columns in lists] == [1, 1]


@pytest.mark.parametrize("features", [X, cs.by_name(X)])
@pytest.mark.parametrize("names", [["b_a"], ["b_b", "b_intercept"], ["b_a", "r2"], ["^b_a.*$"]])
def test_fields_are_those_of_the_whole_struct(features, names):
    for make in flp.fit, partial(flp.rolling, window=30, min_rows=9):
        struct = make(features, "y", prefix="b_")
        expected = panel().select(struct.over("key").alias("all")).unnest("all").select(names)
        for way in struct.over("key").struct.field(*names), struct.struct.field(names).over("key"):
            assert_frame_equal(panel().lazy().select(way).collect(), expected, **CLOSE)
    with pytest.raises(pl.exceptions.StructFieldNotFoundError):
        panel().select(struct.struct.field("a"))


def test_fit_names_the_spellings_for_groups():
    with pytest.raises(TypeError, match=r"group_by\(keys\).agg"):
        flp.fit(X, "y", by="key")
