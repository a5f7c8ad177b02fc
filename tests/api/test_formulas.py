"""Formulas: formulaic's columns, on any frame and in any layout, and the same for later rows."""

import json
import pickle
import tracemalloc
import zipfile

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import quietly
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "pyarrow": pa.table}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return lambda frame: LIBRARIES[request.param](frame.reset_index(drop=request.param != "pandas"))


def table(m=120):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.uniform(1, 9, m),
            "x": rng.uniform(1, 5, m),
            "z": rng.normal(size=m),
            "g": rng.choice(list("cab"), m),
            "h": rng.integers(2001, 2004, m),
            "flag": rng.random(m) < 0.5,
            "my col": rng.normal(size=m),
            "firm": rng.integers(8, size=m),
            "w": rng.integers(1, 4, m),
        },
        index=rng.integers(50, size=m),
    )


FORMULAS = [
    "y ~ x + z",
    "y ~ 1",
    "y ~ 0 + g + x",
    "np.log(y) ~ x * C(g) + flag",
    "y ~ g * C(h) - 1",
    "y ~ g:C(h) + x:g",
    "y ~ (x + z + g)**2",
    "y ~ g/x + 2:z",
    "y ~ C(g, Treatment('b')) + C(h, contr.sum)",
    "y ~ C(g, contr.helmert):x + C(h, contr.poly)",
    "y ~ C(g, levels=['c', 'a', 'b']) + C(x > 3)",
    "y ~ center(x) + scale(z) + I(x**2) + {x * z}",
    "y ~ poly(x, 3) + bs(z, df=4)",
    "y ~ bs(x, df=4, include_intercept=True) + cr(z, df=3, constraints='center')",
    "y ~ `my col` + np.exp(`my col`) + Q('my col'):x",
    "y ~ hashed(firm, levels=2) - 1",
]


def reference(text, frame):
    y, X = formulaic.model_matrix(text, frame.reset_index(drop=True), context={})
    names = [name.replace("Intercept", "intercept") for name in X.columns]
    return names, np.asarray(X, float), np.asarray(y, float)[:, 0]


@pytest.mark.parametrize("text", FORMULAS)
def test_columns_are_formulaics_and_new_rows_get_the_same(text, convert, tmp_path):
    frame = table()
    names, X, y = reference(text, frame)
    fit = flr.fit(text, data=convert(frame))
    params = np.linalg.lstsq(X, y)[0]
    assert (fit.names, fit.formula) == (names, text)
    assert_allclose(fit.params, params, rtol=1e-8, atol=1e-10)
    fit.save(tmp_path / "fit")
    few = convert(frame.iloc[[7, 3], ::-1])
    for own in (fit, flr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert own.names == names
        assert_allclose(own.predict(few), X[[7, 3]] @ params, rtol=1e-9)
        assert_allclose(own.residuals(data=few), (y - X @ params)[[7, 3]], atol=1e-9)
    assert_allclose(fit.predict(frame.iloc[7].to_dict()), X[[7]] @ params, rtol=1e-9)
    assert_allclose(fit.residuals(frame.iloc[7]), (y - X @ params)[[7]], atol=1e-9)


@given(
    st.lists(
        st.sets(st.sampled_from(["x", "g", "C(h)", "poly(z, 2)"]), min_size=1),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
)
def test_any_terms_have_formulaics_columns(terms, intercept):
    text = " + ".join([f"y ~ {int(intercept)}", *(":".join(sorted(term)) for term in terms)])
    names, X, y = reference(text, table(300))
    fit = quietly(flr.fit, text, data=table(300))
    assert fit.names == names
    assert_allclose(fit.predict(table(300)), X @ np.linalg.lstsq(X, y)[0], rtol=1e-7)


def test_every_layout(convert):
    text, frame = "y ~ x + g", table()
    names, X, y = reference(text, frame)
    data, X = convert(frame), X[:, 1:]
    pieces = flr.Accumulator().update(text, data=convert(frame[:60]), groups="h", weights="w")
    pieces.update(text, data=convert(frame[60:]), groups="h", weights="w")
    h, w = frame["h"].to_numpy(), frame["w"].to_numpy()
    grouped = flr.fit_groups(X, y, h, weights=w)
    for fit, plain, keys in [
        (flr.fit_groups(text, groups="h", weights="w", data=data), grouped, {"groups": h}),
        (pieces.fit(), grouped, {"groups": h}),
        (flr.fit_rolling(text, window=40, data=data), flr.fit_rolling(X, y, 40), {}),
        (flr.gradient_descent(text, data=data), flr.fit(X, y), {}),
    ]:
        assert fit.names == names
        assert_allclose(fit.params, plain.params, atol=1e-8)
        assert_allclose(fit.residuals(data=data), plain.residuals(X, y, **keys), atol=1e-7)
    assert_allclose(flr.cost(text, params=plain.params, data=data), plain.cost)


def test_names_are_found_without_a_formula_too(convert):
    frame = table()
    data, X = convert(frame), ["x", "z"]
    for fit, keys in [
        (flr.fit(X, "y", data=data), {}),
        (flr.fit(X, ["y", "w"], data=data), {}),
        (flr.fit_groups(X, "y", ["g", "h"], data=data), {"groups": ["g", "h"]}),
        (flr.fit_groups(X, "y", "g", absorb="h", data=data), {"groups": "g", "absorb": "h"}),
        (flr.fit_rolling(X, "y", 9, groups="g", data=data), {}),
        (flr.gradient_descent(X, "y", data=data), {}),
        (flr.Accumulator().update(X, "y", groups="g", data=data).fit(), {"groups": "g"}),
    ]:
        y = ["y", "w"] if fit.shape == (2,) else "y"
        expected = fit.residuals(X, y, data=data, **keys)
        assert_array_equal(fit.residuals(data=data), expected)
        assert_array_equal(fit.residuals(data), expected)
        assert_array_equal(fit.predict(data=data), fit.predict(X, data=data, **keys))
    with pytest.raises(ValueError, match="needs the column 'y'"):
        fit.residuals(data=convert(frame.drop(columns="y")))
    with pytest.raises(ValueError, match="needs y"):
        flr.fit(np.arange(3), np.arange(3)).residuals(np.arange(3))


def test_rows_stay_aligned_when_some_are_missing(convert):
    text = "np.log(y) ~ center(x) * g + I(z > 0) + C(h) + C(flag) | firm"
    frame = table(400).astype({"h": "Int64", "flag": "boolean", "firm": "Int64", "w": float})
    frame["cluster"] = np.arange(400.0) % 23
    for at, name in enumerate(["y", "z", "g", "h", "flag", "firm", "w", "cluster"]):
        frame.iloc[at::29, frame.columns.get_loc(name)] = None
    options = {"weights": "w", "cov_type": "cluster", "clusters": "cluster"}
    fit = flr.fit(text, data=convert(frame), missing="drop", **options)
    clean = flr.fit(text, data=frame.dropna(), **options)
    assert (fit.names, fit.n_obs) == (clean.names, clean.n_obs)
    assert_allclose(fit.predict(frame.dropna()), clean.predict(frame.dropna()))
    assert_allclose(fit.tvalue[3:], clean.tvalue[3:])  # the others turn on x's centre
    lacking = frame.drop(columns=["y", "w", "cluster"]).isna().any(axis=1)
    assert_array_equal(np.isnan(fit.predict(convert(frame), unknown="nan")), lacking)
    with pytest.raises(ValueError, match="'g' has a missing value at row 2"):
        flr.fit("x ~ g", data=convert(frame))
    with pytest.raises(ValueError, match=r"row 1.*column 'I\(z > 0\)'"):
        flr.fit("x ~ I(z > 0)", data=convert(frame))
    assert flr.fit("x ~ z.fillna(0)", data=convert(frame)).n_obs == 400


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "standardize(x)", "poly(x, 2)", "bs(x)"])
def test_transforms_learn_from_what_is_there(term):
    frame = table()
    frame.iloc[::7, 1] = np.nan
    fit = flr.fit(f"y ~ {term}", data=frame, missing="drop")
    assert_allclose(fit.params, flr.fit(f"y ~ {term}", data=frame.dropna()).params)


def test_a_level_that_was_not_seen_is_never_the_reference(convert):
    frame = table()
    new = convert(frame[:3].assign(g=["a", "new", "b"]))
    for text in ("y ~ g", "y ~ x:C(g)", "y ~ x | g"):
        fit = flr.fit(text, data=convert(frame))
        with pytest.raises(ValueError, match=r"g\)?' has the unknown level 'new', in row 1"):
            fit.predict(new)
        assert_array_equal(np.isnan(fit.predict(new, unknown="nan")), [False, True, False])
    one = flr.fit("y ~ x + g", data=convert(frame[frame["g"] == "a"]))
    assert_array_equal(np.isnan(one.predict(new, unknown="nan")), [False, True, True])


@pytest.mark.parametrize("absent", ["a", "c"])
@pytest.mark.parametrize("keys", ["", "| flag"])
def test_nor_is_one_that_a_group_lacks(absent, keys, tmp_path):
    frame = table(300)
    lacking = (frame["h"] == 2001) & (frame["g"] == absent)
    fit = quietly(flr.fit_groups, f"y ~ x + g {keys}", groups="h", data=frame[~lacking])
    fit.save(tmp_path / "fit")
    for own in (fit, flr.load(tmp_path / "fit")):
        assert_array_equal(np.isnan(own.predict(frame)), lacking)
    declared = quietly(flr.fit, "y ~ C(g, levels=list('abc'))", data=frame[frame["g"] != absent])
    assert_array_equal(np.isnan(declared.predict(frame)), frame["g"] == absent)


@pytest.mark.parametrize("by", ["y", "w"])
def test_a_level_of_rows_that_are_left_out_gets_no_column(by):
    frame = table()
    frame[by] = frame[by].where(frame["g"] != "a", np.nan if by == "y" else 0)
    fit = flr.fit("y ~ g", data=frame, weights="w", missing="drop" if by == "y" else "raise")
    assert (fit.names, fit.ok) == (["intercept", "g[T.c]"], True)
    assert_array_equal(np.isnan(fit.predict(frame)), frame["g"] == "a")


def test_a_columns_type_orders_its_levels():
    frame = table()
    order = ["c", "unused", "a", "b"]
    ordered = frame.astype({"g": pd.CategoricalDtype(order, ordered=True)}).reset_index(drop=True)
    for data in (
        frame.astype({"g": pd.CategoricalDtype(order)}),
        pl.from_pandas(frame).cast({"g": pl.Enum(order)}),
        pa.table(ordered),
    ):
        fit = flr.fit("y ~ g", data=data)
        assert fit.names == ["intercept", "g[T.a]", "g[T.b]"]
        assert_allclose(fit.predict(frame), frame.groupby("g")["y"].transform("mean"))


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 copies columns into a frame")
def test_plain_columns_are_not_copied(convert):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400_000, 4)), columns=list("yabc"))
    data = convert(frame)
    flr.fit("y ~ c + a", data=data)
    tracemalloc.start()
    flr.fit("y ~ c + a", data=data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(frame)


def test_integers_neither_overflow_nor_round(convert):
    frame = table()
    frame["small"] = (frame["x"] * 25).astype(np.int8)
    frame["big"] = (frame["x"] * 1e10).astype(np.int64)
    text = "y ~ I(small + small) + I(big**2) + small:big"
    floats = flr.fit(text, data=frame.astype({"small": float, "big": float}))
    assert_allclose(flr.fit(text, data=convert(frame)).params, floats.params, rtol=1e-9)
    frame["ticks"] = 1_700_000_000 * 10**9 + frame["small"].astype(np.int64)
    slopes = [flr.fit(f"y ~ {x} + g", data=convert(frame)).coef for x in ("ticks", "small")]
    assert_allclose(*slopes, rtol=1e-9)


def test_dates_are_features_in_formulas_and_beside_absorbed_keys(convert):
    frame = table()
    seconds = np.random.default_rng(0).integers(10**6, size=len(frame))
    frame["days"] = seconds / 86400
    frame["when"] = np.datetime64("2024-01-01", "ns") + seconds.astype("m8[s]")
    data = convert(frame)
    for text in ("y ~ {} + g", "y ~ g + {}:g", "y ~ {} * g", "y ~ {} + x | firm + h"):
        fit = flr.fit(text.format("when"), data=data, time_unit="day")
        plain = flr.fit(text.format("days"), data=data)
        assert_allclose(fit.params[-1], plain.params[-1], rtol=1e-9)
        assert_allclose(fit.predict(data), plain.predict(data), rtol=1e-9)
    with pytest.raises(ValueError, match="time_unit='day' would be ignored"):
        flr.fit("y ~ x", data=data, time_unit="day")
    with pytest.raises(TypeError, match="time_unit"):
        flr.fit("y ~ when:g", data=data)


def test_several_targets_a_dot_and_combined_keys(convert):
    frame = table()
    data = convert(frame)
    fit = flr.fit("y + np.log(w) ~ x | g:h + I(firm // 2)", data=data)
    cell = frame.groupby(["g", "h"]).ngroup().to_numpy()
    keys = (frame["firm"].to_numpy() // 2, cell)
    plain = flr.fit(frame["x"].to_numpy(), np.c_[frame["y"], np.log(frame["w"])], absorb=keys)
    assert_allclose(fit.stderr, plain.stderr)
    assert fit.effects["g:h"].levels[1] == ("a", 2002)
    assert_allclose((fit.residuals(data=data) ** 2).sum(axis=0), plain.rss)
    dotted = flr.fit("y ~ . | firm", data=frame[["x", "y", "g", "firm"]])
    assert dotted.names == flr.fit("y ~ 0 + x + g", absorb="firm", data=data).names
    assert dotted.names == ["x", "g[T.b]", "g[T.c]"]


def test_the_option_intercept_is_as_in_the_formula():
    assert flr.fit("y ~ g", data=table(), intercept=False).names == ["g[a]", "g[b]", "g[c]"]


def test_absorbed_keys_are_saved_and_shown(convert, tmp_path):
    data = convert(table(300))
    fit = flr.fit_groups("y ~ x | firm + g:flag", groups="h", data=data, singular="nan")
    fit.save(tmp_path / "fit")
    loaded = flr.load(tmp_path / "fit")
    assert_array_equal(loaded.residuals(data=data), fit.residuals(data=data))
    assert_array_equal(loaded.effects["firm"].values, fit.effects["firm"].values)
    assert loaded.summary() == fit.summary()
    assert "firm (8 levels)" in loaded.get(2001).summary()
    assert_allclose(np.asarray(fit.to_frame()["r2_within"]), fit.r2_within)
    lines = repr(flr.compare({"a": fit[0], "b": flr.fit("y ~ x", data=data)})).splitlines()
    assert ["firm", "effects", "yes", "no"] in [line.split() for line in lines]
    with pytest.raises(ValueError, match="average"):
        fit.average().predict(data)


def test_pieces_keep_the_first_encoding(tmp_path):
    frame, text = table(), "y ~ 0 + scale(x) + g"
    first, rest = frame[frame["g"] != "b"], frame[frame["g"] == "b"]
    pieces = flr.Accumulator().update(text, data=first)
    with pytest.raises(ValueError, match=r"unknown level 'b'.*levels=\["):
        pieces.update(text, data=rest)
    with pytest.raises(ValueError, match="earlier pieces had"):
        pieces.update("y ~ x", data=first)
    with pytest.raises(ValueError, match="earlier pieces had"):
        pieces.update(np.ones((2, 3)), np.ones(2))
    with pytest.raises(ValueError, match=r"encode 'scale\(x\)' differently"):
        pieces.merge(flr.Accumulator().update(text, data=first[:30]))
    with pytest.raises(ValueError, match="encode 'g' differently"):
        flr.Accumulator().update("y ~ g", data=first).merge(
            flr.Accumulator().update("y ~ g", data=frame[frame["g"] != "a"])
        )
    assert pieces.n_rows == len(first)

    whole = flr.fit(text, data=frame).predict(frame)
    typed = frame.astype({"g": "category"})
    for own, start in [
        ("y ~ 0 + scale(x) + C(g, levels=['a', 'b', 'c'])", first),
        (text, typed[typed["g"] != "b"]),
    ]:
        flr.Accumulator().update(own, data=start).save(tmp_path / "sums")
        resumed = flr.Accumulator().merge(flr.load(tmp_path / "sums")).update(own, data=rest)
        assert_allclose(resumed.fit().predict(frame), whole)


def test_what_depends_on_other_rows_is_not_carried_to_new_ones():
    frame, text = table(), "y ~ I(x - x.mean())"
    fit = flr.fit(text, data=frame)
    assert_allclose(fit.predict(frame), flr.fit("y ~ x", data=frame).predict(frame))
    with pytest.raises(ValueError, match=r"depends on the others.*center"):
        fit.predict(frame[:5])
    for refused in (text, "y ~ lag(x)"):
        with pytest.raises(ValueError, match="other rows"):
            flr.Accumulator(missing="drop").update(refused, data=frame)
    with pytest.raises(ValueError, match=r"lag\(x\).*order"):
        flr.fit("y ~ lag(x) | firm", data=frame, missing="drop")
    assert flr.fit("y ~ lag(x)", data=frame, missing="drop").n_obs == len(frame) - 1


def test_methods_work_on_the_text_of_any_frame():
    frame = table()
    expected = flr.fit("y ~ I(g == 'a')", data=frame).params
    views = pa.table(pl.from_pandas(frame))
    assert_allclose(flr.fit("y ~ g.str.startswith('a')", data=views).params, expected)


def test_the_callers_variables_and_functions(tmp_path):
    def bend(x):
        return np.maximum(x, 3)

    frame, knot, order = table(), 2.5, ["c", "b", "a"]  # noqa: F841
    fit = flr.fit("y ~ np.maximum(x, knot) + C(g, levels=order)", data=frame)
    expected = fit.predict(frame)
    knot = 0  # noqa: F841
    fit.save(tmp_path / "constants")
    assert_array_equal(flr.load(tmp_path / "constants").predict(frame), expected)

    fit = flr.fit("y ~ bend(x)", data=frame)
    fit.save(tmp_path / "function")
    loaded = flr.load(tmp_path / "function")
    assert_array_equal(loaded.params, fit.params)
    with pytest.raises(ValueError, match=r"'bend\(x\)'.*trusted=True"):
        loaded.predict(frame)
    assert_array_equal(
        flr.load(tmp_path / "function", trusted=True).predict(frame), fit.predict(frame)
    )
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(frame), fit.predict(frame))

    stale = np.ones(len(frame))  # noqa: F841
    for text in ("y ~ stale", "y ~ np.log(stale)"):
        with pytest.raises(ValueError, match="needs the column 'stale'"):
            flr.fit(text, data=frame)


def with_factor(source, target, text):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            contents = old.read(name)
            if name.endswith(".json"):
                contents = contents.replace(
                    b'"text": "I(x)"', f'"text": {json.dumps(text)}'.encode()
                )
            new.writestr(name, contents)


@pytest.mark.parametrize(
    "text",
    [
        "np.save('mark', x)",
        "x.to_csv('mark')",
        "open('mark', 'w')",
        "I(open)('mark', 'w')",
        "[open('mark', 'w') for _ in x]",
        "(lambda: open('mark', 'w'))()",
        "f'{x.to_csv(\"mark\")}'",
        "np.negative(x, x)",
        "np.negative(x, out=x)",
        "np.add.at(x, 0, 1)",
        "I(np)",
        "hashed(x, 2, hash_func=exec)",
        "center(x, _state=x)",
        "contr.__class__",
    ],
)
@pytest.mark.parametrize("kind", ["fit", "accumulator"])
def test_a_file_runs_nobodys_code(text, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = table()
    pieces = flr.Accumulator().update("y ~ I(x)", data=frame)
    (pieces.fit() if kind == "fit" else pieces).save("honest")
    with_factor("honest", "edited", text)
    loaded = flr.load("edited")
    use = loaded.predict if kind == "fit" else lambda data: loaded.update("y ~ I(x)", data=data)
    with pytest.raises(ValueError, match="trusted=True"):
        use(frame)
    assert not list(tmp_path.glob("mark*"))


def test_text_in_a_file_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flr.fit("y ~ I(x)", data=table()).save("honest")
    with_factor("honest", "edited", """center(x + ('") or open(chr(109), chr(119)) or ("' == 1))""")
    flr.load("edited").predict(table())
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("y ~ x +", ValueError, "'y ~ x \\+' does not parse"),
        ("y ~ np.log(x", ValueError, "does not parse"),
        ("y ~ I(x +)", ValueError, "does not parse"),
        ("~ x", ValueError, "has no target"),
        ("y ~ x | g | h", ValueError, "must have the form"),
        ("y ~ flagg", ValueError, "column 'flagg'.*did you mean 'flag'"),
        ("y ~ np.log(flagg)", ValueError, "column 'flagg'.*did you mean 'flag'"),
        ("y ~ x | frim", ValueError, "column 'frim'"),
        ("y ~ wiggle(x)", ValueError, "calls 'wiggle'"),
        ("y ~ np.log(g)", ValueError, r"'np.log\(g\)' cannot be evaluated"),
        ("y ~ x.mean()", ValueError, "120 rows"),
        ("g ~ x", TypeError, "target 'g' must hold numbers"),
        ("y ~ C(g, levels=['a', 'b'])", ValueError, "unknown level 'c'"),
        ("y ~ C(g, levels=['a', 'a'])", ValueError, "must differ"),
        ("y ~ C(g, Treatment('d'))", ValueError, "'d'"),
    ],
)
def test_a_bad_formula_is_named(text, error, message):
    with pytest.raises(error, match=message):
        flr.fit(text, data=table())


def test_bad_calls_are_named():
    frame = table()
    with pytest.raises(TypeError, match="needs data="):
        flr.fit("y ~ x")
    with pytest.raises(TypeError, match="by name"):
        flr.fit("y ~ x", frame)
    with pytest.raises(TypeError, match="by name"):
        flr.fit_groups("y ~ x", "g", data=frame)
    with pytest.raises(TypeError, match="window"):
        flr.fit_rolling("y ~ x", data=frame)
    with pytest.raises(TypeError, match="y is missing"):
        flr.fit("x", data=frame)
    with pytest.raises(ValueError, match="both"):
        flr.fit("y ~ x | g", absorb="h", data=frame)
    for call in (
        flr.gradient_descent,
        flr.Accumulator().update,
        lambda text, data: flr.fit_rolling(text, window=9, data=data),
    ):
        with pytest.raises(ValueError, match=r"only fit and fit_groups"):
            call("y ~ x | g", data=frame)
    assert flr.fit("a~b", "y", data=frame.rename(columns={"x": "a~b"})).names[1] == "a~b"


def dated(m=120):
    return table(m).assign(day=pd.date_range("2020-01-01", periods=m))


@pytest.mark.parametrize(
    "term", ["I(h - h.min())", "I(x / np.max(x))", "I(x - sorted(x)[0])", "I(x - x.mean())"]
)
def test_a_figure_of_a_whole_column_is_not_taken_from_new_rows(term, tmp_path):
    frame = table().sort_values("x", ascending=False)
    fit = flr.fit(f"y ~ {term}", data=frame)
    fit.save(tmp_path / "fit")
    assert_allclose(flr.load(tmp_path / "fit", trusted=True).predict(frame), fit.predict(frame))
    for new in (frame[:2], frame.assign(x=frame["x"] + 10, h=frame["h"] + 10)):
        with pytest.raises(ValueError, match="depends on the others"):
            fit.predict(new)
    with pytest.raises(ValueError, match="depends on other rows"):
        flr.Accumulator().update(f"y ~ {term}", data=frame[frame["h"] == 2001])


def test_the_largest_within_each_row_is_no_such_figure():
    frame = table()
    fit = flr.fit("y ~ np.max([x, z], axis=0) + I(x > max(2, 3))", data=frame)
    assert_allclose(fit.predict(frame[:3]), fit.predict(frame)[:3])


@pytest.mark.parametrize("term", ["poly({}, 2)", "center({})", "bs({}, df=4)"])
def test_transforms_count_dates_in_the_unit(convert, term):
    frame = dated().assign(count=18262.0 + np.arange(120))
    fit = flr.fit(f"y ~ {term.format('day')}", data=convert(frame), time_unit="day")
    plain = flr.fit(f"y ~ {term.format('count')}", data=frame)
    assert_allclose(fit.params, plain.params, rtol=1e-9)
    coarse = convert(frame.astype({"day": "M8[ms]"})[:4])
    assert_allclose(fit.predict(coarse), plain.predict(frame[:4]))
    with pytest.raises(ValueError, match="time_unit"):
        flr.fit(f"y ~ {term.format('day')}", data=convert(frame))


@pytest.mark.parametrize("model", [["y ~ day"], ["y ~ day:x"], ["y ~ center(day)"], ["day", "y"]])
def test_numbers_do_not_stand_in_for_the_fitted_dates(model):
    fit = flr.fit(*model, data=dated(), time_unit="year")
    with pytest.raises(TypeError, match="was fitted as dates"):
        fit.predict(pd.DataFrame({"day": [2020.5], "x": 1.0}))


def test_ordered_categories_compare_in_their_order():
    frame, order = table().reset_index(), list("cab")
    ordered = frame.astype({"g": pd.CategoricalDtype(order, ordered=True)})
    expected = flr.fit(frame["g"] != "c", frame["y"]).params
    for data in (ordered, pa.table(ordered), pl.from_pandas(frame).cast({"g": pl.Enum(order)})):
        assert_allclose(flr.fit("y ~ I(g >= 'a')", data=data).params, expected)


@pytest.mark.parametrize("term", ["I(flag + b)", "I(flag & b)", "I(~b)", "np.where(b, x, z)"])
@pytest.mark.parametrize("kind", ["boolean", object])
def test_a_null_changes_no_other_row_of_booleans(convert, term, kind):
    frame = table().assign(b=lambda frame: frame["z"] > 0)
    gapped = frame.astype({"b": kind})
    gapped.iloc[0, -1] = None
    fit = flr.fit(f"y ~ {term}", data=convert(gapped), missing="drop")
    assert_allclose(fit.params, flr.fit(f"y ~ {term}", data=frame[1:]).params)


@pytest.mark.parametrize(
    ("term", "lost"),
    [
        ("I(x > max(2, 3))", 5),
        ("I((x > 3) * z.fillna(0))", 5),
        ("C(x > 3)", 5),
        ("np.where(x.isna(), z, x)", 0),
        ("I(x.fillna(0) + z)", 3),
    ],
)
@pytest.mark.filterwarnings("error")
def test_only_the_column_whose_gaps_are_handled_keeps_its_rows(term, lost):
    frame = table().reset_index()
    frame.loc[:4, "x"] = frame.loc[10:12, "z"] = np.nan
    assert flr.fit(f"y ~ {term}", data=frame, missing="drop").n_obs == 120 - lost


def test_a_variable_that_a_file_cannot_hold_is_refused_at_saving(tmp_path):
    start = pd.Timestamp("2020-03-01")  # noqa: F841
    with pytest.raises(TypeError, match="'start' cannot be saved"):
        flr.fit("y ~ I(day > start)", data=dated()).save(tmp_path / "fit")
    flr.fit("y ~ I(day > '2020-03-01')", data=dated()).save(tmp_path / "fit")


@pytest.mark.parametrize("term", ["x.shift(1)", "x.diff()", "x.cumsum()"])
def test_steps_along_the_rows_do_not_cross_keys(term):
    with pytest.raises(ValueError, match="would cross"):
        flr.fit(f"y ~ {term} | firm", data=table(), missing="drop")


def test_two_features_of_one_name_are_refused():
    with pytest.raises(ValueError, match="called 'x:z'"):
        flr.fit("y ~ `x:z` + x:z", data=table().rename(columns={"w": "x:z"}))
