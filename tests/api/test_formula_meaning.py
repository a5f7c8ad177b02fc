"""A formula fits what its writer meant, or is refused with the spelling to use."""

import gc
import json
import math
import pickle
import weakref
import zipfile
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import quietly
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr


def table(m=120):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.uniform(1, 5, m) for name in ("y", "a", "b", "x")})
    return frame.assign(
        age=rng.integers(20, 60, m), firm=rng.integers(6, size=m), g=rng.choice(list("pqr"), m)
    )


def assert_fits(text, frame, X, y=None, **options):
    """The formula gives the fit of these columns."""
    expected = flr.fit(np.column_stack(X), np.asarray(frame["y"] if y is None else y), **options)
    assert_allclose(flr.fit(text, data=frame, **options).params, expected.params, rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y - a ~ x", "I(y - a)"),
        ("y / a ~ x", "I(y / a)"),
        ("y * 100 ~ x", "I(y * 100)"),
        ("y^2 ~ x", "I(y**2)"),
        ("y - 1 ~ x", "I(y - 1)"),
        ("y + 1 ~ x", "I(y + 1)"),
        ("-y ~ x", "I(-y)"),
        ("log(y) - log(a) ~ x", "I(log(y) - log(a))"),
        ("y ~ age + age^2", "I(age**2)"),
        ("y ~ age**2", "I(age**2)"),
        ("y ~ g:log(x)^2", "I(log(x)**2)"),
        ("y ~ x^0.5", "I(x**0.5)"),
        ("y ~ (a + b)^0.5", "I((a + b)**0.5)"),
        ("y ~ a^b", "I(a**b)"),
        ("y ~ I(age^2)", "write ** for a power"),
        ("y ~ np.log(1 + x^2)", "write ** for a power"),
        ("y ~ I(x * 10^3)", "write ** for a power"),
        ("y ~ a - b", "I(a - b)"),
        ("y ~ x + (a - b)", "I(a - b)"),
        ("y ~ -x", "I(-x)"),
        ("y ~ x - 2", "I(x - 2)"),
        ("y ~ (x - 1)", "I(x - 1)"),
        ("y ~ (0 + x)", "begin with 0 +"),
        ("y ~ . - log(x)", "removes log(x)"),
        ("y ~ . - AGE", "did you mean 'age'"),
        ("y ~ a / b", "I(a / b)"),
        ("y ~ a / 100", "inside I()"),
        ("y ~ 2 * a", "inside I()"),
        ("y ~ x | firm[a]", "C(firm):a"),
        ("y ~ x | g + firm[[a]]", "C(firm):a"),
        ("y ~ x | firm[a, b]", "C(firm):a"),
        ("y ~ firm[age]", "C(firm):age"),
        ("y ~ x | firm^g", "write firm:g"),
        ("y ~ x | firm - g", "removes g"),
        ("y ~ (a - a) / b", "no terms on one side"),
        ("y ~ x | ()", "does not parse"),
    ],
)
def test_arithmetic_is_not_read_as_an_operation_on_terms(text, advice):
    with pytest.raises(ValueError, match="formula") as refusal:
        flr.fit(text, data=table())
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("y ~ (a + b)^2", "intercept a b a:b"),
        ("y ~ (a + b + x)**5 - a:b:x - a:(b + x + age)", "intercept a b x b:x"),
        ("y ~ 0 + a - 1", "a"),
        ("y ~ -1 + a + b - b", "a"),
        ("y ~ . - y - g - firm - age", "intercept a b x"),
        ("y ~ . - firm - g - age | firm", "a b x"),
        ("y ~ 0 + g / x - g", "g[p]:x g[q]:x g[r]:x"),
        ("y ~ x | 0", "intercept x"),
        (". - x - g ~ x", "intercept x"),
    ],
)
def test_operations_on_terms_still_work(text, names):
    assert flr.fit(text, data=table()).names == names.split()


def test_a_formula_may_list_thousands_of_columns():
    names = [f"x{at}" for at in range(1200)]
    frame = pl.DataFrame(np.eye(3, 1201), ["y", *names], orient="row")
    assert quietly(flr.fit, f"y ~ {' + '.join(names)}", data=frame).names[1:] == names


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        ("scale(y) ~ .", {}, "intercept x firm age"),
        ("I(scale(y) + center(x)) ~ .", {}, "intercept firm age"),
        ("y ~ . | firm:C(age > 40)", {}, "x"),
        ("y ~ . | I(firm // 2)", {}, "x age"),
        ("y ~ .", {"absorb": "firm"}, "x age"),
    ],
)
def test_a_dot_leaves_out_what_the_targets_and_keys_read(text, options, names):
    frame = table()[["y", "x", "firm", "age"]]
    assert flr.fit(text, data=frame, **options).names == names.split()


def test_a_dot_leaves_out_the_groups():
    frame = table()[["y", "x", "g"]]
    for fit in (
        flr.fit_groups("y ~ .", groups="g", data=frame),
        flr.fit_rolling("y ~ .", window=9, groups="g", data=frame),
        flr.gradient_descent("y ~ .", groups=["g"], data=frame),
        flr.Accumulator().update("y ~ .", groups="g", data=frame).fit(),
    ):
        assert fit.names == ["intercept", "x"]


@pytest.mark.parametrize("labels", [[0, 1, 2], ["0", "1", "2"], [".", "1", "in"]])
def test_a_dot_takes_columns_of_any_label(labels, tmp_path):
    X, y = table()[["a", "b", "x"]].to_numpy(), table()["y"]
    frame = pd.DataFrame(X, columns=labels).assign(y=y)
    for _ in range(4):  # a repeated small call takes another path
        assert_fits("y ~ .", frame, X.T)
    assert_fits("y ~ 0 + . - `1`", frame, X.T[::2], intercept=False)
    assert_fits("y ~ `1` + np.log(`1`)", frame, [X[:, 1], np.log(X[:, 1])])
    flr.fit("y ~ .", data=frame).save(tmp_path / "fit")
    assert_allclose(flr.load(tmp_path / "fit").predict(frame), flr.fit(X, y).predict(X))


def test_absorbed_keys_keep_their_order():
    fit = flr.fit("y ~ x | g:firm + age + firm", data=table(600))
    assert list(fit.effects) == ["g:firm", "age", "firm"]


def test_backticks_quote_any_name():
    names = {"a": "return", "b": "net sales", "x": "net sales 2019", "age": "it's \u00b5g"}
    plain = table()
    frame = plain.rename(columns=names)
    assert_fits("y ~ np.log(`return`)", frame, [np.log(plain["a"])])
    for term, values in [
        ("I(`net sales 2019` / `net sales`)", plain["x"] / plain["b"]),
        ("I(`net sales` / `net sales 2019`)", plain["b"] / plain["x"]),
        ("I(`it's \u00b5g` * 1)", plain["age"]),
    ]:
        assert_fits(f"y ~ {term}", frame, [values])
        assert flr.fit(f"y ~ {term}", data=frame).names[1] == term


def test_operators_on_integers_and_booleans():
    frame = table()
    age, x = frame["age"], frame["x"]
    assert_fits("y ~ I((age & 1) * x)", frame, [age % 2 * x])
    assert_fits("y ~ np.square(age | 1) + I(age * 2 & 4)", frame, [(age | 1) ** 2, age * 2 & 4])
    assert_fits("y ~ I((x > 2) ^ (age > 40))", frame, [(x > 2) != (age > 40)])
    assert_fits("y ~ I((x > 2) + (age > 40))", frame, [(x > 2) * 1 + (age > 40)])
    gapped = frame.assign(age=age.astype("Int64").mask(x > 4))
    assert_fits("y ~ I(age & 1)", gapped, [(age % 2).mask(x > 4)], missing="drop")
    long = frame.assign(age=age + 2**60)
    assert_fits("y ~ I((age & 1) * x) + I(age * age / 2**120 * x)", long, [age % 2 * x, x])


def test_expressions_keep_the_pandas_index():
    original = table()
    df = original.sort_values("a")
    within = df["x"] - df.groupby("firm")["x"].transform("mean")
    expected = flr.fit(within, df["y"]).params
    for means in ("df.groupby('firm').x", "x.groupby(firm)"):
        fit = flr.fit(f"y ~ I(x - {means}.transform('mean'))", data=df)
        assert_allclose(fit.params, expected)
    for term, data in [
        ("I(x - original.groupby('firm').x.transform('mean'))", df),
        ("np.where(a > 2, original.x, 0)", df),
        ("I(x - df.x.abs())", pl.from_pandas(df)),
        ("x.sort_values()", df),
        ("I(x.groupby(firm).rolling(2).mean())", original),
    ]:
        with pytest.raises(ValueError, match=r"another\s+order"):
            flr.fit(f"y ~ {term}", data=data, missing="drop")

    def fresh(x):
        return pd.Series(np.log(x.to_numpy()))

    part = original[original["a"] > 2]
    expected = flr.fit("y ~ log(x)", data=part).params
    assert_allclose(flr.fit("y ~ fresh(x)", data=part).params, expected)


def test_an_ordered_category_keeps_its_order_in_new_rows(tmp_path):
    order = ["small", "medium", "large"]
    frame = pd.DataFrame({"size": pd.Categorical(order * 4, order, ordered=True)})
    frame["y"] = 10.0 * (frame["size"] == "large")
    fit = flr.fit("y ~ I(size > 'medium')", data=frame)
    fit.save(tmp_path / "fit")
    backwards = pd.DataFrame({"size": pd.Categorical(order, order[::-1], ordered=True)})
    for own in (fit, flr.load(tmp_path / "fit")):
        assert_allclose(own.predict({"size": "large"}), 10)
        for new in (pl.DataFrame({"size": order}), backwards):
            assert_allclose(own.predict(new), [0, 0, 10], atol=1e-12)
        with pytest.raises(ValueError, match="unknown level 'huge'"):
            own.predict({"size": "huge"})
        assert np.isnan(own.predict({"size": "huge"}, unknown="nan")).all()
    text = flr.fit("y ~ I(size < 'medium')", data=frame.astype({"size": str}))
    assert_allclose(text.predict(frame), frame["y"], atol=1e-12)


def test_the_codes_of_a_category_are_those_of_the_fit():
    frame = table().astype({"g": "category"})
    fit, last = flr.fit("y ~ I(g.cat.codes)", data=frame), frame["g"] == "r"
    recoded = frame[last].astype({"g": str}).astype({"g": "category"})
    assert_allclose(fit.predict(recoded), fit.predict(frame)[last])


@pytest.mark.parametrize("size", [4, 10])
def test_short_groups_of_many_levels_predict_their_own_rows(size):
    rng = np.random.default_rng(0)
    group = np.arange(40 * size) // size
    product = rng.integers(100, size=len(group))
    product[::size][:20] = 0  # with the reference level, a group's other levels are determined
    frame = pd.DataFrame({"y": rng.normal(size=len(group)), "product": product, "g": group})
    fit = quietly(flr.fit_groups, "y ~ C(product)", groups="g", data=frame)
    means = frame.groupby(["g", "product"])["y"].transform("mean")
    assert_allclose(fit.predict(frame), means, atol=1e-9)
    absent = min(set(product) - set(product[:size]))
    assert np.isnan(fit.predict({"product": absent, "g": 0})).all()


def test_the_callers_function_comes_before_a_transform(tmp_path):
    def log(x):
        return np.log10(x)

    frame, scale = table(), 3.0
    fit = flr.fit("y ~ log(x) + scale(a * scale)", data=frame)
    standard = (frame["a"] * scale - frame["a"].mean() * scale) / (frame["a"].std() * scale)
    assert_allclose(fit.params, flr.fit(np.c_[log(frame["x"]), standard], frame["y"]).params)
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="trusted=True"):
        flr.load(tmp_path / "fit").predict(frame)
    for own in (flr.load(tmp_path / "fit", trusted=True), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(own.predict(frame), fit.predict(frame))
        with pytest.raises(ValueError, match="your own log"):
            (lambda fit, rows: fit.predict(rows))(own, frame)


def test_an_imported_name_does_not_replace_a_transform():
    log, poly, C = math.log, np.poly, 1.0  # noqa: F841
    assert flr.fit("y ~ log(x) + poly(a, 2) + C(firm)", data=table()).ok


@pytest.mark.parametrize("other", [float, int, Fraction])
def test_numbers_of_mixed_types_are_no_category(other):
    frame = table()
    mixed = [Decimal(age) if at % 2 else other(age) for at, age in enumerate(frame["age"])]
    assert_fits("y ~ age", frame.assign(age=mixed), [frame["age"]])


@pytest.mark.parametrize("spline", ["bs(x, df=3, degree=0, ", "bs(x, df=4, ", "cr(x, df=4, "])
def test_a_spline_is_missing_outside_its_range_if_asked(spline):
    fit = flr.fit(f"y ~ {spline}extrapolation='na')", data=table())
    new = pd.DataFrame({"x": [0.0, 3.0, 9.0, np.nan]})
    assert_array_equal(np.isnan(fit.predict(new)), [True, False, True, True])
    assert np.isnan(fit.predict({"x": 9.0})).all()


@pytest.mark.parametrize(
    "term", ["cr(x, df=4, constraints='center')", "cc(x, df=4)", "bs(np.sqrt(x), df=3, degree=0)"]
)
def test_splines_learn_from_the_values_that_are_there(term):
    frame = table()
    frame.loc[0, "x"] = -1 if "sqrt" in term else np.nan
    fit = flr.fit(f"y ~ {term}", data=frame, missing="drop")
    assert_allclose(fit.params, flr.fit(f"y ~ {term}", data=frame[1:]).params)


@pytest.mark.parametrize("spline", ["cr", "cc"])
def test_a_cubic_spline_is_independent_of_the_intercept(spline):
    frame = table()
    fit, alone = (flr.fit(f"y ~ {one} + {spline}(a, df=5)", data=frame) for one in "10")
    assert (fit.ok, len(fit.names), len(alone.names)) == (True, 5, 5)
    assert_allclose(fit.predict(frame), alone.predict(frame))


@pytest.mark.parametrize("term", ["lag(x)", "x.diff()", "np.roll(x, 1)", "previous(x)"])
def test_lags_need_one_series_in_order_of_time(term):
    def previous(x):
        return x.shift()

    frame, text = table(), f"y ~ {term}"
    days = pd.date_range("2020-01-01", periods=len(frame))
    fit = flr.fit(text, data=frame.set_index(days), missing="drop")
    panel = frame.set_index(pd.MultiIndex.from_product([range(12), range(2000, 2010)]))
    others = "firm", days[::-1], days.to_period("M"), days[::-1].strftime("%Y-%m-%d")
    for data in (panel, *map(frame.set_index, others)):
        with pytest.raises(ValueError, match="make the lag a column"):
            flr.fit(text, data=data, missing="drop")
    with pytest.raises(ValueError, match="make the lag a column"):
        fit.predict(panel)
    with pytest.raises(ValueError, match="make the lag a column"):
        flr.fit(f"{text} | firm", data=pa.table(frame), missing="drop")


def test_only_a_lag_within_its_key_is_exempt():
    frame = table()
    panel = frame.set_index(["firm", "age"])
    lagged = frame.groupby("firm")["x"].shift()
    assert_fits("y ~ I(x.groupby(firm).shift())", panel, [lagged], missing="drop")
    assert_fits("y ~ I(x - x.mean())", panel, [frame["x"] - frame["x"].mean()])
    with pytest.raises(ValueError, match="would cross"):
        flr.fit("y ~ I(lag(x) - x.groupby(firm).transform('mean'))", data=panel, missing="drop")


@pytest.mark.parametrize("mean", [15, 290, 10_000])
@pytest.mark.parametrize(
    "terms",
    [
        "c + f",
        "scale(c) + scale(f)",
        "center(c) + I(f - f.mean())",
        "poly(c, 2) + poly(f, 2)",
        "x + c:x + f:x",
        "x + I(c * x) + I(f * x)",
        "2:c + 3:f",
        "scale(c) + scale(f) | firm",
    ],
)
def test_features_keep_the_rounding_of_float32_columns(terms, mean):
    frame = table(400)
    celsius = mean + 5 * frame["a"]
    frame = frame.assign(c=celsius, f=1.8 * celsius + 32).astype({"c": "f4", "f": "f4"})
    assert quietly(flr.fit, f"y ~ {terms}", data=frame).status == flr.Status.RANK_DEFICIENT
    assert flr.fit("y ~ scale(c) + scale(x)", data=frame).ok


def test_a_precise_column_stays_precise_beside_float32():
    frame = table().assign(start=lambda own: 1.7e9 + own["a"]).astype({"b": "f4"})
    assert_fits("y ~ I(start + b)", frame, [frame["start"] + frame["b"]])


def test_a_category_of_very_many_levels_is_refused():
    frame = pd.DataFrame({"y": 1.0, "id": np.arange(20_000)}).assign(a=lambda own: own["id"] % 200)
    for term in ("C(id)", "C(id, contr.sum)", "C(a):C(id // 200)"):
        with pytest.raises(ValueError, match=r"20,000 columns.*absorb"):
            flr.fit(f"y ~ {term}", data=frame)


def edited(path, old, new):
    """Load a copy of a saved fit, in whose header one text is replaced by another."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(f"{path}2", "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name.endswith(".json"):
                assert old.encode() in contents
                contents = contents.replace(old.encode(), new.encode())
            target.writestr(name, contents)
    return flr.load(f"{path}2")


@pytest.mark.parametrize(
    "text",
    [
        "I(x + 9**9**9)",
        "I(x + (1 << 10**11))",
        "I(x + ('a' * 10**11 == 1))",
        "I(x + ([0] * 10**11 == 1))",
        "I(x + ('%099999999999d' % 1 == 1))",
        "np.power(9, 1000000000000000000000)",
        "np.multiply('a', 10**11)",
        "np.add([[1], [2]], [[[1]], [[2]]])",
        "I(poly(x, 1) > center(x))",
        "np.matmul(x, x)",
        "poly(x, 10**9, True)",
        "bs(x, degree=10**6)",
        "cr(x, 10**6)",
        "I(" + "-" * 5000 + "x)",
        "I(" + "+".join(["x"] * 20_000) + ")",
    ],
    ids=lambda text: text[:40],
)
def test_an_untrusted_formula_has_bounded_time_and_memory(text, tmp_path):
    flr.fit("y ~ I(x)", data=table()).save(tmp_path / "fit")
    loaded = edited(tmp_path / "fit", '"text": "I(x)"', f'"text": {json.dumps(text)}')
    with pytest.raises(ValueError, match=r"OverflowError|trusted=True|does not parse") as refusal:
        loaded.predict(table())
    assert len(str(refusal.value)) < 600


def test_an_untrusted_state_is_bounded_too(tmp_path):
    flr.fit("y ~ cr(x, df=4)", data=table()).save(tmp_path / "fit")
    knots = ", ".join(map(str, range(-100_000, 0)))
    with pytest.raises(ValueError, match="trusted=True"):
        edited(tmp_path / "fit", '["knots", [', f'["knots", [{knots}, ').predict(table())


def test_ordinary_formulas_need_no_trust(tmp_path):
    text = (
        "y ~ I(2 * poly(x, 2)) + C(g + '!', contr.sum) + I(age % 7 * 10**-3)"
        " + bs(a, knots=[2, 3]) + center(np.maximum(b, 2)) + C(firm > 2, [[1], [-1]])"
    )
    fit = flr.fit(text, data=table())
    fit.save(tmp_path / "fit")
    assert_array_equal(flr.load(tmp_path / "fit").predict(table()), fit.predict(table()))


def stream(frame):
    return pa.table(frame).to_reader(max_chunksize=50)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: flr.fit("y ~ x + g | firm", data=data, weights="a").params,
        lambda data: flr.fit("x", "y", data=data, cov_type="cluster", clusters="firm").stderr,
        lambda data: flr.fit_groups(["x", "a"], "y", "g", data=data).residuals(data=data),
        lambda data: flr.fit_rolling("x", "y", 9, groups="g", data=data).params,
        lambda data: flr.gradient_descent("y ~ x", data=data).params,
        lambda data: flr.cost("x", "y", [1, 2], data=data),
        lambda data: flr.Accumulator().update("x", "y", groups="g", data=data).fit().params,
        lambda data: flr.fit_groups("y ~ log(x)", groups="g", data=table()).predict(data),
        lambda data: flr.fit(["x", "a"], "y", data=table()).predict(data),
    ],
)
def test_an_arrow_stream_is_read_as_a_table(call):
    assert_allclose(call(stream(table())), call(table()), rtol=1e-9)


def test_a_stream_is_not_kept_alive():
    reader = stream(table())
    flr.fit("y ~ x", data=reader)
    reference = weakref.ref(reader)
    del reader
    gc.collect()
    assert reference() is None
