"""What should not matter leaves every public figure of a Fit alone, or changes it by a known law.

Each test draws a `Model` and a small panel, fits it, changes the table or the way it is passed,
and fits again. The figures are found by introspection. A new one is expected to stay as it is,
until `expected_figures` gives it another law.
"""

import inspect
import random
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from checks import quietly
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import fastlinreg as flr
import fastlinreg.xarray as flx

pytest.importorskip("formulaic")

PUBLIC = [name for name in dir(flr.Fit) if not name.startswith("_")]
METHODS = {name for name in PUBLIC if inspect.isfunction(inspect.getattr_static(flr.Fit, name))}
LABELS = {"names", "keys", "formula"}  # these say which figure is which
ATTRIBUTES = [name for name in PUBLIC if name not in METHODS | LABELS]
# These only select, show or store the figures.
PRESENTING = {"best", "get", "last", "save", "summary", "term", "to_frame"}
PRESENTING |= {name for name in METHODS if name.startswith("plot_")}

ERRORS = {
    "classical": {},
    **{name: {"cov_type": name} for name in ("hc0", "hc1", "hc2", "hc3")},
    "cluster": {"cov_type": "cluster", "clusters": ["firm"]},
    "two-way": {"cov_type": "cluster", "clusters": ["firm", "year"]},
    "newey-west": {"cov_type": "hac", "time": "moment", "lags": 2},
    "driscoll-kraay": {"cov_type": "hac", "time": "year"},
    "hac by firm": {"cov_type": "hac", "time": "year", "clusters": ["firm"], "lags": 1},
}
PENALTIES = {
    "ridge": {"ridge": 3.0},
    "ridge list": {"ridge": [0.1, 5.0, 300.0]},
    "lasso": {"lasso": 0.1},
    "folds": {"lasso": [0.01, 0.1, 1.0], "ridge": 1.0, "cv": "fold"},
    "bounds": {"bounds": (0, None)},
}
CALLS = {
    "fit": (flr.fit, {}),
    "groups": (flr.fit_groups, {"groups": "region"}),
    "window": (flr.fit_rolling, {"window": 40, "time": "moment", "min_rows": 25}),
    "span": (
        flr.fit_rolling,
        {"window": flr.span(5), "time": "year", "groups": "region", "min_rows": 25},
    ),
    "halflife": (
        flr.fit_rolling,
        {"window": None, "halflife": 30, "time": "moment", "min_rows": 25},
    ),
    "descent": (
        flr.gradient_descent,
        {"learning_rate": 0.25, "max_iter": 1500, "tol": 0, "history": True},
    ),
}
ABSORBED = [(), (), ("firm",), ("firm", "year"), ("firm", "year", "region_year")]
COLUMN_OPTIONS = ("weights", "groups", "time", "clusters", "absorb", "cv")


@dataclass(frozen=True)
class Model:
    call: str = "fit"
    errors: str = "classical"
    penalty: str | None = None
    absorb: tuple = ()
    weighted: bool = False
    has_gaps: bool = False
    is_singular: bool = False
    seed: int = 0

    @property
    def features(self):
        return ["a", "b", *["twice_a"] * self.is_singular, "is_mid", "is_top"]

    @property
    def options(self):
        options = {"full_cov": True} | ERRORS[self.errors] | CALLS[self.call][1]
        options |= PENALTIES.get(self.penalty, {})
        if self.absorb:
            options["absorb"] = list(self.absorb)
        elif self.penalty:
            options["scale"] = "standard"
        options |= {"weights": "w"} if self.weighted else {}
        options |= {"missing": "drop"} if self.has_gaps else {}
        # The smallest of many solutions depends on the units. What the data determine does not.
        return options | ({"singular": "nan"} if self.is_singular else {})


def random_model(seed, calls, *, penalised):
    """Return any combination of options that the library supports."""
    rng = random.Random(seed)
    call = rng.choice(calls)
    absorb = rng.choice(ABSORBED) if call in ("fit", "groups") else ()
    errors, penalties = list(ERRORS), list(PENALTIES)
    if absorb:
        errors = [name for name in errors if name not in ("hc2", "hc3")]
        penalties = ["ridge", "lasso", "bounds"]
    elif call == "halflife":
        errors = [name for name in errors if name == "classical" or name.startswith("hc")]
        penalties.remove("folds")
    elif call == "descent":
        errors, penalties = ["classical"], ["ridge"]
    has_penalty = penalised and rng.random() < 0.3
    return Model(
        call,
        "classical" if has_penalty else rng.choice(errors),
        rng.choice(penalties) if has_penalty else None,
        absorb,
        weighted=rng.random() < 0.5,
        has_gaps=rng.random() < 0.5,
        is_singular=not has_penalty and rng.random() < 0.25,
        seed=seed,
    )


def models(calls=("fit", "groups", *CALLS), *, penalised=True):
    """One seed picks all options, since separate draws would keep to few of their combinations."""
    return st.integers(0, 2**32 - 1).map(partial(random_model, calls=calls, penalised=penalised))


def panel(model):
    """Three regions of seven firms over six years, with a few rows left out.

    The features and y are multiples of 1/1024, so that adding an offset to them rounds nothing.
    """
    rng = np.random.default_rng(model.seed)
    year, firm = np.divmod(np.delete(np.arange(126), rng.choice(126, 6, replace=False)), 21)
    count, level = len(firm), (firm // 3 + year) % 3
    a, b, noise = rng.normal(size=(3, count)) + 0.5 * rng.normal(size=(3, 21))[:, firm]
    y = 1 + a - 0.5 * b + 0.4 * level + 0.1 * year + noise
    table = pd.DataFrame({"a": a, "b": b, "y": y}).mul(1024).round().div(1024)
    if model.has_gaps:
        table = table.mask(rng.random(table.shape) < 0.02)
    return table.assign(
        twice_a=2 * table["a"],
        level=np.array(["low", "mid", "top"])[level],
        is_mid=1.0 * (level == 1),
        is_top=1.0 * (level == 2),
        w=rng.uniform(0.5, 2, count) * (rng.random(count) > 0.03),
        firm=[f"firm {number:02}" for number in firm],
        region=np.array(["east", "north", "west"])[firm % 3],
        year=2000 + year,
        region_year=10 * year + firm % 3,
        moment=np.arange(count),
        fold=rng.permutation(count) % 3,
    )


def in_arrow(table):
    """With nulls in place of NaN, and in two chunks."""
    whole = pa.Table.from_pandas(table, preserve_index=False)
    return pa.concat_tables([whole[:50], whole[50:]])


FRAMES = {
    "pandas": lambda table: table,
    "nullable pandas": lambda table: table.convert_dtypes().astype(
        {"firm": "category", "region": "category"}
    ),
    "polars": lambda table: pl.from_arrow(in_arrow(table), rechunk=False),
    "arrow": in_arrow,
}


def with_columns(options, column):
    """Replace each option that names columns by what ``column`` makes of the names."""

    def read(names):
        return column(names) if isinstance(names, str) else tuple(map(column, names))

    return options | {name: read(options[name]) for name in COLUMN_OPTIONS if name in options}


def in_spreads_of_y(table, **figures):
    """Standardise figures of the rows as y would be, since that is how their accuracy is stated."""
    y, row_order = table["y"], np.argsort(table["moment"].to_numpy())
    origin = y.iloc[row_order].dropna().iloc[0]
    return {
        name: (values[row_order] - origin * (name != "residuals")) / (y - origin).std()
        for name, values in figures.items()
    }


def figures_of(model, table, *, container="pandas", features=None, formula=None, **changed):
    """Fit the table, and return every figure by name. Rows come in the order of `moment`."""
    options, features = model.options | changed, features or model.features
    if container == "numpy":
        options = with_columns(options, lambda name: table[name].to_numpy())
        X, y, rows = table[features].to_numpy(), table["y"].to_numpy(), {}
        keys = ("absorb", "groups") if model.call == "groups" else ("absorb",)
        new_rows = {"X": X} | {name: options[name] for name in keys if name in options}
        observed = {"y": y}
    else:
        X, y = (formula, None) if formula else (features, "y")
        rows = new_rows = {"data": FRAMES[container](table)}
        observed = {}
        if formula:
            options.pop("absorb", None)
    fit = quietly(CALLS[model.call][0], X, y, **rows, **options)

    row_order = np.argsort(table["moment"].to_numpy())
    if model.call == "groups":
        problem_order = np.argsort([table["moment"][table["region"] == k].min() for k in fit.keys])
    else:
        problem_order = row_order if fit.shape else ()

    def by_problem(values):
        return np.asarray(values)[problem_order] if np.shape(values) else values

    def summed_effects():
        """Only the sum of each row's effects is determined."""
        return sum(
            values[..., pd.Index(list(levels)).get_indexer(table[key])[row_order]]
            for key, (levels, values) in zip(
                changed.get("absorb", model.absorb), fit.effects.values(), strict=True
            )
        )

    figures = {name: getattr(fit, name) for name in ATTRIBUTES}
    figures["effects"] = summed_effects() if model.absorb else None
    figures["conf_int"] = fit.conf_int(0.9)
    wald = fit.test()
    figures |= {"test": wald.fvalue, "test pvalue": wald.pvalue}
    figures = {name: by_problem(value) for name, value in figures.items() if name != "shape"}
    figures["shape"] = fit.shape
    predicted = fit.predict(**new_rows, unknown="nan")
    residuals = fit.residuals(**new_rows, **observed, unknown="nan")
    figures |= in_spreads_of_y(table, predict=predicted, residuals=residuals)
    figures["predict_interval"] = figures["average"] = figures["average stderr"] = None
    if not model.absorb:
        typical = table["w"].max() if model.weighted else None
        ends = fit.predict_interval(**new_rows, weights=typical)
        figures |= in_spreads_of_y(table, predict_interval=np.transpose(ends))
    if model.call == "groups":
        mean = quietly(fit.average)
        figures |= {"average": mean.params, "average stderr": mean.stderr}
    return figures


@dataclass
class Change:
    """New parameters are ``mixing @ old``, with the intercept first, plus ``y_offset`` in that."""

    mixing: np.ndarray
    y_unit: float = 1
    y_offset: float = 0
    weight_unit: float = 1
    unrelated: set = field(default_factory=set)  # figures that follow no law


def mixed(matrix, values):
    """``values @ matrix.T``, in which a NaN spreads only where the matrix is not 0."""
    return np.where(matrix != 0, matrix * values[..., None, :], 0).sum(axis=-1)


def expected_figures(old, model, change):
    """Apply the law of each figure. A masked entry cannot be derived from the old figures."""
    first = int(bool(model.absorb))  # absorbed effects take the place of the intercept
    mixing, y_unit, y_offset = change.mixing[first:, first:], change.y_unit, change.y_offset
    shift = np.r_[y_offset, np.zeros(len(model.features))][first:]
    is_sum = np.count_nonzero(mixing, axis=1) > 1
    squares = y_unit**2 * change.weight_unit
    log_unit = old["n_obs"] * np.log(y_unit)

    params = mixed(mixing, old["params"]) + shift
    cov = mixed(mixing, mixed(mixing, old["cov"]).swapaxes(-1, -2))
    with np.errstate(invalid="ignore"):
        of_sums = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    stderr = np.where(is_sum, of_sums, mixed(np.abs(mixing), old["stderr"]))
    # A sum may have a variance although one of its parts has none, as with two-way clusters.
    has_some = ~np.isnan(old["stderr"]).all(axis=-1, keepdims=True)
    unknown = is_sum & np.isnan(stderr) & has_some
    freedom = np.asarray(old["df_test"], float)[..., None]
    reach = stats.t.ppf(0.95, freedom) * stderr

    def of_features(constant, values):
        """A point's features change by the inverse of the parameters' law."""
        return (y_unit * np.linalg.inv(mixing).T @ np.r_[constant, values])[1:]

    laws = {
        "feature_offset": lambda value: of_features(1, value),
        "feature_scale": lambda value: np.abs(of_features(0, value)),
        "scaled_params": lambda value: y_unit * np.r_[value[0], mixed(np.sign(mixing[1:]), value)],
        "params": lambda _: params,
        "coef": lambda _: params[..., 1 - first :],
        "intercept": lambda value: value if first else params[..., 0],
        "aliased": lambda value: mixed(change.mixing[1:, 1:] != 0, value) > 0,
        "cov": lambda _: np.ma.array(cov, mask=unknown[..., None] | unknown[..., None, :]),
        "stderr": lambda _: np.ma.array(stderr, mask=unknown),
        "tvalue": lambda _: np.ma.array(params / stderr, mask=unknown),
        "pvalue": lambda _: np.ma.array(
            2 * stats.t.sf(np.abs(params / stderr), freedom), mask=unknown
        ),
        "conf_int": lambda _: np.ma.array(
            np.stack([params - reach, params + reach], -1), mask=np.stack([unknown] * 2, -1)
        ),
        "effects": lambda value: (
            y_unit * value + y_offset + mixed(change.mixing[:1, 1:], old["coef"])
        ),
        "average": lambda value: mixed(mixing, value) + shift,
        "average stderr": lambda value: np.ma.array(mixed(np.abs(mixing), value), mask=is_sum),
        "loglik": lambda value: value - log_unit,
        "aic": lambda value: value + 2 * log_unit,
        "bic": lambda value: value + 2 * log_unit,
    }
    factors = {
        **dict.fromkeys(["rss", "cost", "cost_history", "loo_error"], squares),
        "cv_error": y_unit**2 if old["loo_error"] is None else squares,
        "sigma": np.sqrt(squares),
        "lasso": y_unit,
        "ridge": change.weight_unit,
        "learning_rate": 1 / change.weight_unit,
    }
    laws |= {name: lambda value, by=by: by * value for name, by in factors.items()}
    return {
        name: laws[name](value) if name in laws and value is not None else value
        for name, value in old.items()
        if name not in change.unrelated
    }


def assert_figures(figures, expected):
    """They agree to the six digits that the library promises for its errors."""
    for name, value in expected.items():
        if value is None or isinstance(value, str | tuple):
            assert figures[name] == value, name
            continue
        assert np.shape(figures[name]) == np.shape(value), name
        known = ~np.ma.getmaskarray(value)
        actual, value = np.asarray(figures[name], float), np.ma.getdata(value).astype(float)
        atol = 1e-6 if name in ("predict", "predict_interval", "residuals") else 0
        assert_allclose(actual[known], value[known], rtol=1e-6, atol=atol, err_msg=name)


def unchanged(model):
    return Change(np.eye(1 + len(model.features)))


many_examples = settings(max_examples=settings().max_examples * 2)
few_examples = settings(max_examples=settings().max_examples // 2)


def test_no_public_figure_is_left_out():
    some = [
        Model("groups", "two-way", absorb=("firm",)),
        Model(errors="newey-west"),
        Model(penalty="ridge list"),
        Model("descent"),
    ]
    given_a_value = {
        name
        for model in some
        for name, value in figures_of(model, panel(model)).items()
        if not np.all(pd.isna(value))
    }
    for model, name, options in [
        (Model(), "rho", {"cov_type": "ar1", "time": "moment"}),
        (Model("descent"), "params_history", {"history": "params"}),
    ]:
        assert np.isfinite(figures_of(model, panel(model), **options)[name]).all()
        given_a_value.add(name)
    # The tests of instruments and of robust losses check the invariance of their own figures.
    of_estimators = {"first_stage", "first_stage_f", "robust_weights"}
    assert set(PUBLIC) - LABELS - PRESENTING - given_a_value == of_estimators


@many_examples
@given(models())
@example(Model("groups", "cluster", is_singular=True, seed=1381))  # dependent, and 1e15 apart
def test_units(model):
    rng = np.random.default_rng(model.seed)
    y_unit, weight_unit = rng.choice([1, 2.54, 1e-9, 1e12], 2)
    # A column may be dropped as noise if it is tiny and is also dwarfed by another.
    sizes = rng.choice([[1, 2.54, 1e-3, 1e12], [1, 2.54, 1e-3, 1e-9], [1e-12, 1e-15, 1e-18, 1e-20]])
    units = rng.choice(sizes, len(model.features))
    weight_unit = weight_unit if model.weighted else 1
    if model.absorb and model.penalty in ("ridge", "lasso"):  # `scale` is not for absorb
        units[:] = 1
    if model.penalty != "bounds":
        units *= rng.choice([1, -1], len(units))

    table = panel(model)
    converted = table.assign(y=table["y"] * y_unit, w=table["w"] * weight_unit)
    converted[model.features] *= units
    factors = {"ridge": weight_unit, "lasso": y_unit, "learning_rate": 1 / weight_unit}
    options = {
        name: np.multiply(model.options[name], factor).tolist()
        for name, factor in factors.items()
        if name in model.options
    }
    change = Change(np.diag(y_unit / np.r_[1, units]), y_unit, weight_unit=weight_unit)
    expected = expected_figures(figures_of(model, table), model, change)
    assert_figures(figures_of(model, converted, **options), expected)


@many_examples
@given(models())
def test_offsets(model):
    of_a, of_b, of_y = np.random.default_rng(model.seed).choice([0, 3, -2000, 1.7e9], 3)
    of_a *= not model.is_singular  # which would leave the intercept undetermined
    of_y *= model.call != "descent"  # whose steps start from an intercept of 0
    table, change = panel(model), replace(unchanged(model), y_offset=of_y)
    change.mixing[0, 1:3] = -of_a, -of_b
    if model.penalty in ("lasso", "folds", "bounds"):
        # This bound covers the coefficients that are free, or that are within y's rounding of it.
        change.unrelated = {"cond"} if of_y else set()
    moved = table.assign(a=table["a"] + of_a, b=table["b"] + of_b, y=table["y"] + of_y)
    expected = expected_figures(figures_of(model, table), model, change)
    assert_figures(figures_of(model, moved), expected)


@many_examples
@given(models())
def test_the_order_of_rows(model):
    table = panel(model)
    shuffled = table.sample(frac=1, random_state=model.seed)
    assert_figures(figures_of(model, shuffled), figures_of(model, table))


@many_examples
@given(models())
def test_the_order_of_columns(model):
    order = np.random.default_rng(model.seed).permutation(len(model.features))
    table, change = panel(model), Change(unchanged(model).mixing[np.r_[0, 1 + order]])
    expected = expected_figures(figures_of(model, table), model, change)
    assert_figures(
        figures_of(model, table, features=[model.features[at] for at in order]), expected
    )


@many_examples
@given(models())
def test_the_order_and_the_labels_of_keys(model):
    table, rng = panel(model), np.random.default_rng(model.seed)
    relabelled = table.assign(
        firm=rng.permutation(21)[pd.factorize(table["firm"])[0]] * 1000,
        region=table["region"].map({"east": "z", "north": "x", "west": "y"}),
        fold=-table["fold"],
        year=table["year"] - 1990,
    )
    options = model.options
    backwards = {name: options[name][::-1] for name in ("absorb", "clusters") if name in options}
    assert_figures(figures_of(model, relabelled, **backwards), figures_of(model, table))


def formula_of(model, category="level"):
    absorbed = f" | {' + '.join(model.absorb)}" if model.absorb else ""
    return f"y ~ {' + '.join(model.features[:-2])} + {category}{absorbed}"


@many_examples
@given(models(penalised=False))  # a penalty pulls each level towards the reference
def test_the_reference_level(model):
    table, change = panel(model), unchanged(model)
    # (mid, top) about low become (low, mid) about top.
    change.mixing[0, -1], change.mixing[-2:, -2:] = 1, [[0, -1], [1, -1]]
    change.unrelated = {"cond", "cost_history"}  # these describe the columns themselves
    change.unrelated |= {"feature_scale", "scaled_params"}
    old = figures_of(model, table, formula=formula_of(model))
    new = figures_of(model, table, formula=formula_of(model, "C(level, Treatment('top'))"))
    assert_figures(new, expected_figures(old, model, change))


@pytest.mark.parametrize("container", FRAMES)
@few_examples
@given(model=models())
def test_a_formula_in_place_of_columns(model, container):
    table = panel(model)
    by_formula = figures_of(model, table, container=container, formula=formula_of(model))
    assert_figures(by_formula, figures_of(model, table))


@pytest.mark.parametrize("container", FRAMES)
@few_examples
@given(model=models())
def test_a_frame_in_place_of_arrays(model, container):
    table = panel(model)
    in_frame = figures_of(model, table, container=container)
    assert_figures(in_frame, figures_of(model, table, container="numpy"))


@given(models(["fit"]))
def test_xarray_in_place_of_a_frame(model):
    table = panel(model)

    def column(name):
        return xr.DataArray(table[name].to_numpy(), dims="row")

    features = {name: column(name) for name in model.features}
    fit = quietly(flx.fit, features, column("y"), "row", **with_columns(model.options, column))
    expected = figures_of(model, table)
    figures = {name: fit[name].to_numpy() for name in fit.data_vars if name in expected}
    assert {"params", "stderr", "cov", "r2"} <= set(figures)
    if not (model.absorb or model.is_singular):  # a NaN parameter makes every prediction NaN
        figures |= in_spreads_of_y(
            table,
            predict=flx.predict(fit, features).to_numpy(),
            residuals=flx.residuals(fit, features, column("y")).to_numpy(),
        )
    assert_figures(figures, {name: expected[name] for name in figures})
