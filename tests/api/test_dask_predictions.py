"""Lazy predictions and residuals are those of the same rows in memory."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlinreg as flr

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
flr_dask = pytest.importorskip("fastlinreg.dask")

X = ["a", "b"]


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 2, (120, 4)), range(500, 620), [*X, "y", "z"])
    frame.loc[507, "a"] = np.nan
    return frame.assign(
        shop=np.repeat([*"pqrs"], 30),  # so that a partition lacks some levels
        shift=rng.integers(0, 2, 120),
        day=pd.date_range("2024-01-01", periods=120),
    )


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        (flr.fit, (X, "y"), {"degree": 2}),
        (flr.fit, (X, ["y", "z"]), {}),
        (flr.fit, (["a", "day"], "y"), {"time_unit": "week"}),
        (flr.fit, (X, "y"), {"absorb": "shop"}),
        (flr.fit, ("np.log(y) ~ center(a) + C(shop) * b + bs(z, df=4)",), {}),
        (flr.fit, ("y ~ a | shop + shift",), {}),
        (flr.fit_groups, (X, "y", ["shop", "shift"]), {}),
        (flr.fit_groups, ("y + z ~ np.log(a) + C(shift)",), {"groups": "shop"}),
    ],
)
def test_frames(function, arguments, options):
    frame = table()
    fit, lazy = (
        function(*arguments, data=frame, missing="drop", **options),
        dd.from_pandas(frame, 5),
    )
    for name in "predict", "residuals":
        result = getattr(flr_dask, name)(fit, lazy)
        assert result.divisions == lazy.divisions
        computed = pickle.loads(pickle.dumps(result)).compute()
        assert_allclose(computed, getattr(fit, name)(frame), atol=1e-12)
        assert computed.index.equals(frame.index)
        if computed.ndim == 2:
            assert list(result.columns) == list(computed.columns) == ["y", "z"]


def test_arguments_may_be_names_or_collections():
    frame = table().dropna()
    lazy = dd.from_pandas(frame, 3)
    fit = flr_dask.fit_groups(X, "y", ["shop", "shift"], data=lazy)
    other_cuts = dd.from_pandas(frame.y, 2)
    for result in (
        flr_dask.residuals(fit, data=lazy),
        flr_dask.residuals(fit, X, "y", groups=["shop", "shift"], data=lazy),
        flr_dask.residuals(fit, lazy.columns[:2], data=lazy),
        flr_dask.residuals(fit, lazy[X], other_cuts, groups=(lazy.shop, lazy["shift"])),
    ):
        assert result.name == "residual"
        assigned = lazy.assign(e=result)
        assert_allclose(assigned.e.compute(), fit.residuals(frame), atol=1e-12)
        assert_allclose(
            assigned[assigned.e > 0].e.sum().compute(), result.abs().sum().compute() / 2
        )


@pytest.mark.parametrize("targets", [(), (2, 3)])
def test_arrays(targets):
    rng = np.random.default_rng(0)
    features, y, keys = rng.normal(size=(50, 3)), rng.normal(size=(50, *targets)), np.arange(50) % 2
    fit, lazy = flr.fit_groups(features, y, keys), da.from_array(features, (20, 2))
    result = flr_dask.residuals(fit, lazy, da.from_array(y, 2), groups=keys)
    assert result.chunks == ((20, 20, 10), *((size,) for size in targets))
    assert_allclose(result.compute(), fit.residuals(features, y, groups=keys), atol=1e-12)
    filtered = flr_dask.predict(fit[0], lazy[lazy[:, 0] > 0]).compute()
    assert_allclose(filtered, fit[0].predict(features[features[:, 0] > 0]), atol=1e-12)
    with pytest.raises(ValueError, match="groups has 49 rows"):
        flr_dask.predict(fit, lazy, groups=keys[1:])


def test_an_unknown_key_is_found_when_its_partition_is_computed():
    frame = table().dropna()
    fit, lazy = flr.fit_groups(X, "y", "shop", data=frame[:89]), dd.from_pandas(frame, 4)
    result = flr_dask.predict(fit, lazy)
    with pytest.raises(ValueError, match=r"in partition \d .*no group has the key 's'"):
        result.compute()
    assert flr_dask.predict(fit, lazy, unknown="nan").isna().sum().compute() == 30


def test_what_is_refused():
    frame = table().dropna()
    lazy, single = dd.from_pandas(frame, 3), flr.fit(X, "y", data=frame)
    for fit, rows, error, message in [
        (lazy, single, TypeError, "must be a Fit"),
        (single, frame, TypeError, "use Fit.predict"),
        (single, lazy[["a"]], ValueError, "'b'"),
        (flr.fit_rolling(X, "y", 9, data=frame), lazy, ValueError, r"fit\.last\(\)"),
        (flr.fit(X, "y", data=frame, ridge=[1, 2], path=True), lazy, ValueError, "candidates"),
        (flr.fit(np.arange(8).reshape(2, 4, 1), np.eye(2, 4)), lazy.a, ValueError, "stack"),
        (flr.fit("y ~ lag(a)", data=frame, missing="drop"), lazy, ValueError, "other rows"),
    ]:
        with pytest.raises(error, match=message):
            flr_dask.predict(fit, rows)
    with pytest.raises(ValueError, match="depends on the others"):
        flr_dask.predict(flr.fit("y ~ I(a - a.mean())", data=frame), lazy).compute()
    with pytest.raises(TypeError, match="y must be a Dask frame"):
        flr_dask.residuals(single, lazy, frame.y)
    for method in single.predict, single.residuals:
        with pytest.raises(TypeError, match=r"residuals, as in fastlinreg\.dask\.predict"):
            method(lazy)
