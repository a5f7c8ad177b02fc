"""Fits by named dimension: against xarray's own, against ``flr.fit``, and lazily."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from checks import assert_fits_rows, quietly, with_gaps
from exact import exact_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

xr = pytest.importorskip("xarray")
flx = pytest.importorskip("fastlinreg.xarray")
dask = pytest.importorskip("dask")
pytestmark = pytest.mark.filterwarnings("error")
YEARLY = {"dim": "time", "time_unit": "year"}


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def cube(seed=0, gaps=0.1, shape=(48, 4, 5)):
    """Monthly values with gaps, and no data at all in one corner."""
    rng = np.random.default_rng(seed)
    time = np.arange("2000-01", shape[0], dtype="M8[M]").astype("M8[ns]")
    values = rng.normal(size=shape) + np.arange(shape[0])[:, None, None] * rng.normal(
        size=shape[1:]
    )
    if gaps:
        values = with_gaps(values, gaps, seed=seed + 1)
        values[:, 0, 0] = np.nan
    coords = {"time": time, "lat": np.linspace(-60, 60, shape[1]), "lon": np.arange(shape[2])}
    return xr.DataArray(values, coords, name=f"field{seed}", attrs={"units": "K"})


def years(time):
    return (time - np.datetime64("1970")) / np.timedelta64(31_557_600, "s")


def assert_same(found, expected, rtol=1e-8):
    """``centred`` may have any origin."""
    if isinstance(found, xr.Dataset):
        found, expected = found.drop_vars("centred"), expected.drop_vars("centred")
        assert found.dtypes == expected.dtypes
    xr.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-9)


@pytest.mark.parametrize("degree", [1, 2])
def test_trends_are_those_of_polyfit(degree):
    y = cube()
    trend = flx.fit("time", y, degree=degree, **YEARLY)
    numbered = y.assign_coords(time=years(y.time))
    theirs = numbered.polyfit("time", degree).polyfit_coefficients
    assert trend.params.dims == ("lat", "lon", "term")
    assert trend.term.values.tolist() == ["intercept", "time", "time^2"][: degree + 1]
    assert_allclose(trend.params, theirs.sortby("degree").transpose(..., "degree"), rtol=1e-6)
    assert_array_equal(trend.n_obs, y.count("time"))
    assert trend.status[0, 0] == flr.Status.TOO_FEW_ROWS
    fitted = xr.polyval(numbered.time, theirs).assign_coords(time=y.time)
    xr.testing.assert_allclose(flx.predict(trend, "time", y), fitted, rtol=0, atol=1e-7)
    detrended = flx.residuals(trend, "time", y)
    xr.testing.assert_allclose(detrended, y - fitted, rtol=0, atol=1e-7)
    assert (detrended.name, detrended.attrs) == (y.name, y.attrs)


@pytest.mark.parametrize("dim", ["time", ["lat", "lon"], ["lon", "time"], ...])
def test_one_field_on_another_is_cov_over_var(dim):
    x, y = cube(2), cube()
    weights = np.cos(np.deg2rad(y.lat)) * (1 + y.time.dt.month)
    slope = flx.fit(x, y, dim, weights=weights).params.sel(term=x.name, drop=True)
    x, dim = x.where(y.notnull()), None if dim is ... else dim
    cov, var = (xr.cov(x, other, dim, ddof=0, weights=weights) for other in (y, x))
    xr.testing.assert_allclose(slope, cov / var, rtol=1e-9)


def test_fields_of_any_types_and_dimensions_fit_exactly(kernel):
    y, u = cube(shape=(30, 9, 3)), cube(2, shape=(30, 9, 3)).astype(np.float32)
    v = cube(4, 0, (30, 9, 3)).isel(lon=0, drop=True).T
    count = (y.time.dt.month * y.lon**2 % 7 + y.time.dt.year).astype(np.int16)
    weights = abs(cube(6, 0, (30, 9, 3)))
    for solver in "normal", "lapack":
        fit = flx.fit([u, v, count.rename("count")], y, "time", weights=weights, solver=solver)
        for place in {"lat": 3, "lon": 1}, {"lat": 8, "lon": 2}:
            *X, own, w = (one.isel(place) for one in xr.broadcast(u, v, count, y, weights))
            single = flr.fit(np.stack(X, 1), own, weights=w, missing="drop")
            assert_fits_rows(single, np.stack(X, 1), own.values, w.values)
            assert_allclose(fit.params.isel(place), single.params, rtol=1e-9)
            assert_allclose(fit.pvalue.isel(place), single.pvalue, rtol=1e-6)


@pytest.mark.parametrize("chunks", [None, {"time": 7}])
@pytest.mark.parametrize("beside_a_field", [False, True])
def test_nanoseconds_keep_their_digits(kernel, chunks, beside_a_field):
    ticks = 1_790_000_000 * 10**9 + np.arange(48) ** 2
    y = cube(gaps=0).assign_coords(time=ticks.view("M8[ns]"))
    field = (1000 * cube(2, 0)).round().assign_coords(time=y.time)
    X = ["time", field][: 1 + beside_a_field]
    y = y.chunk(chunks) if chunks else y
    fit = flx.fit(X, y, **YEARLY)
    columns = np.c_[ticks, field[:, 2, 3].astype(int)][:, : len(X)]
    exact = exact_fit(columns, y[:, 2, 3])
    assert_allclose(fit.params[2, 3, 1], exact.coef[0] * 31_557_600e9, rtol=1e-10)
    assert_allclose(np.square(flx.residuals(fit, X, y)[:, 2, 3]).sum(), exact.rss, rtol=1e-9)


@given(
    orders=st.tuples(*[st.permutations(["time", "lat", "lon"])] * 2),
    dim=st.sampled_from(["time", ("time", "lon"), ("lon", "lat")]),
)
def test_the_order_of_dimensions_changes_no_answer(orders, dim):
    plain = cube(2).isel(lat=1, drop=True), cube()
    x, y = (
        one.transpose(*order, missing_dims="ignore").pipe(lambda a: a.copy(data=a.data.copy()))
        for one, order in zip(plain, orders, strict=True)
    )
    fit, expected = flx.fit(x, y, dim), flx.fit(*plain, dim)
    assert_same(fit.transpose(*expected.r2.dims, ...), expected)
    found = flx.residuals(fit, x, y)
    assert found.dims == y.dims
    assert_same(found.transpose(*plain[1].dims), flx.residuals(expected, *plain))


@pytest.mark.parametrize("order", list(permutations(["time", "lat", "lon"]))[::2])
def test_no_cube_is_copied(order):
    y, u = (cube(seed, 0, (1000, 60, 70)).transpose(*order) for seed in (0, 2))
    for X in "time", ["time", u, u.isel(lat=0, drop=True) ** 2]:
        flx.fit(X, y, weights=1 + y.lon, **YEARLY)  # imports are no part of it
        tracemalloc.start()
        flx.fit(X, y, weights=1 + y.lon, **YEARLY)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < y.nbytes / 4


OPTIONS = [
    {"cov_type": "hac"},
    {"cov_type": "cluster", "clusters": ["time.year", "time.month"]},
    {"cov_type": "hc3", "full_cov": True},
    {"intercept": False, "min_rows": 43},
    {"degree": 2, "ridge": 2.0, "scale": "range"},
    {"ridge": [0, 1e9]},
    {"lasso": 0.5, "bounds": (0, None)},
    {"lasso": [1e9, 0], "cv": "time.year"},
    {"lasso": [1.0, 0.1], "path": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("chunks", [None, {"lat": 3}, {"time": 5, "lon": 2}], ids=str)
def test_options_mean_what_they_do_in_fit(options, chunks):
    y = cube()
    lazy = y.chunk(chunks) if chunks else y
    found = quietly(lambda: flx.fit("time", lazy, **YEARLY, **options).compute())
    plain = dict(options)
    if "clusters" in plain:
        plain["clusters"] = tuple(y[name].values for name in plain["clusters"])
    if "cv" in plain:
        plain["cv"] = y[plain["cv"]].values
    expected = quietly(flr.fit, y.time.values, y.values, time_unit="year", missing="drop", **plain)
    for name in set(found.data_vars) - {"centred"}:
        assert_allclose(found[name], getattr(expected, name), rtol=1e-7, atol=1e-12, err_msg=name)
    assert ("lags" in found) == (options.get("cov_type") == "hac")
    predicted = flx.predict(found, y.time).transpose(..., "time", "lat", "lon")
    assert_allclose(predicted, expected.predict(y.time.values), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("chunks", [{}, {"time": 9, "lat": 3}])
def test_a_penalty_or_clusters_for_each_series(chunks):
    y = cube(gaps=0)
    ridge, clusters = 10.0 * y.lon, (y.time.dt.month + y.lon * y.time.dt.year) % 5
    lazy = y.chunk(chunks) if chunks else y
    for options in {"ridge": ridge}, {"cov_type": "cluster", "clusters": clusters}:
        found = flx.fit("time", lazy, **YEARLY, **options).isel(lon=3)
        own = {k: v.isel(lon=3) if k != "cov_type" else v for k, v in options.items()}
        assert_same(found.compute(), flx.fit("time", y.isel(lon=3), **YEARLY, **own))


def test_bounds_name_their_terms():
    for y in cube(), cube().chunk(time=9):
        fit = flx.fit("time", y, bounds=(None, {"time": 0.5}), **YEARLY)
        assert fit.params.sel(term="time").max() == 0.5


def test_lags_follow_the_dates_of_shuffled_rows():
    y = cube()
    shuffled = y.isel(time=np.random.default_rng(0).permutation(48))
    assert_same(*(flx.fit("time", one, cov_type="hac", **YEARLY) for one in (shuffled, y)))


@pytest.mark.parametrize(
    ("calendar", "days"),
    [("360_day", 360), ("noleap", 365), ("366_day", 366), ("julian", 365.25), ("standard", 365.25)],
)
def test_a_calendar_has_its_own_year(calendar, days):
    pytest.importorskip("cftime")
    time = xr.date_range("1970-01-01", periods=900, freq="5D", calendar=calendar, use_cftime=True)
    y = xr.DataArray(2 + 5.0 * np.arange(900), {"time": time})
    for unit, slope in ("day", 1), ("year", days), ("decade", 10 * days):
        fit = flx.fit("time", y[100:], "time", time_unit=unit)
        assert_allclose(fit.params, [2, slope], rtol=1e-12)
        assert_allclose(flx.predict(fit, "time", y), y, rtol=1e-12)
    with pytest.raises(TypeError, match=r"dates \(calendar .* time_unit"):
        flx.fit("time", y, "time")


def test_a_fit_predicts_after_a_file_a_selection_and_an_edit(tmp_path):
    pytest.importorskip("h5netcdf")
    y = cube().assign_coords(depth=5, area=lambda y: y.lat * y.lon)
    trend = flx.fit("time", y, degree=3, cov_type="hac", **YEARLY)
    trend.to_netcdf(tmp_path / "trend.nc", engine="h5netcdf")
    loaded = xr.load_dataset(tmp_path / "trend.nc", engine="h5netcdf")
    xr.testing.assert_identical(loaded, trend)
    assert set(loaded.coords) == {"lat", "lon", "term", "depth", "area"}
    expected = flx.residuals(trend, "time", y)
    assert_same(flx.residuals(loaded.isel(lat=2), "time", y.isel(lat=2)), expected.isel(lat=2))
    loaded["params"] = loaded.params.where(loaded.lon != 2, 0)
    assert_same(flx.residuals(loaded, "time", y), expected.where(y.lon != 2, y))


def test_features_are_matched_by_name_and_may_have_new_dimensions():
    u, v, y = cube(2), cube(4), cube()
    fit = flx.fit(xr.Dataset({"u": u, "v": v}), y, "time")
    cases = xr.DataArray([0.0, 1.0], dims="case")
    found = flx.predict(fit, {"other": v, "v": cases, "u": xr.DataArray(2.0)})
    assert_same(
        found,
        (fit.params * xr.concat([1 + 0 * cases, 2 + 0 * cases, cases], "term"))
        .sum("term", skipna=False)
        .transpose(*found.dims),
    )


def test_only_series_with_data_warrant_a_warning():
    y = cube()
    y[1:, 2, 2] = np.nan
    y[0, 2, 2] = 1
    for one in y, y.chunk(time=10):
        with pytest.warns(flr.FitWarning, match="^1 of 20 fits") as caught:
            flx.fit("time", one, **YEARLY).compute()
        assert len(caught) == 1
    with pytest.warns(flr.FitWarning, match="TOO_FEW_ROWS"):
        flr.fit(years(y.time), cube(), missing="drop")


@pytest.mark.parametrize(
    "chunks", [{"lat": 3}, {"time": 5}, {"time": (1, 40, 7), "lon": 2}], ids=str
)
@pytest.mark.parametrize("dim", ["time", ["time", "lon"]], ids=str)
def test_dask_is_lazy_and_changes_no_answer(chunks, dim):
    u, y = cube(2), cube()
    weights, options = 1 + y.lon, {"dim": dim, "time_unit": "day"}
    expected = flx.fit(["time", u], y, weights=weights, **options)

    def refuse(*_arguments, **_options):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        X = ["time", u.chunk(time=11, lat=1)]
        fit = flx.fit(X, y.chunk(chunks), weights=weights, **options)
        results = flx.predict(fit, X, y), flx.residuals(fit, X, y.chunk(chunks))
    assert_same(fit.compute(), expected)
    for found, function in zip(results, (flx.predict, flx.residuals), strict=True):
        assert found.chunks
        assert_same(found.compute(), function(expected, ["time", u], y))


def test_a_cube_is_detrended_into_a_file_a_few_chunks_at_a_time(tmp_path):
    pytest.importorskip("h5netcdf")
    from dask.callbacks import Callback
    from dask.sizeof import sizeof

    y = cube(shape=(2400, 6, 8))
    y.to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    held = []

    def note(_key, _result, _graph, state, _worker):
        held.append(sum(sizeof(one) for one in state["cache"].values() if type(one) is np.ndarray))

    with xr.open_dataarray(tmp_path / "in.nc", engine="h5netcdf", chunks={"time": 60}) as lazy:
        detrended = flx.residuals(flx.fit("time", lazy, **YEARLY), "time", lazy)
        with Callback(posttask=note):
            detrended.to_netcdf(tmp_path / "out.nc", engine="h5netcdf")
    assert max(held) < y.nbytes / 4
    written = xr.load_dataarray(tmp_path / "out.nc", engine="h5netcdf")
    assert_same(written, flx.residuals(flx.fit("time", y, **YEARLY), "time", y))


Y = cube()
SHIFTED = Y.assign_coords(lon=Y.lon + 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"dim": "tme"}, ValueError, "dim names 'tme', which y lacks"),
        ({"dim": []}, ValueError, "at least one"),
        ({"X": "year"}, ValueError, "X names 'year', which is none"),
        ({"X": []}, ValueError, "at least one feature"),
        ({"X": np.arange(48)}, TypeError, "X must be a DataArray"),
        ({"X": ["time", SHIFTED]}, ValueError, "coordinate 'lon' has other values in feature"),
        ({"X": Y.time[1:]}, ValueError, "dimension 'time' has 47 entries"),
        ({"y": Y.to_dataset()}, TypeError, "pick one variable"),
        ({"y": Y.rename(lon="term")}, ValueError, "needs the name 'term'"),
        ({"weights": abs(SHIFTED)}, ValueError, "'lon' has other values in weights"),
        ({"time_unit": None}, TypeError, "time_unit"),
        ({"cov_type": "hac", "dim": ["time", "lon"]}, ValueError, "needs time="),
        ({"ridge": flr.each(np.ones(5))}, TypeError, "pass a DataArray"),
        ({"ridge": Y.time.dt.month}, ValueError, "penalty for each series"),
        ({"clusters": "time.year"}, ValueError, "would ignore clusters"),
        ({"weight": "lon"}, TypeError, "weight"),
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_what_is_refused(change, error, message, is_lazy):
    arguments = {"X": "time", "y": Y.chunk(time=9) if is_lazy else Y} | YEARLY | change
    with pytest.raises(error, match=message):
        flx.fit(**arguments)


def test_what_predict_refuses():
    trend = flx.fit("time", Y, **YEARLY)
    for fit, X, y, error, message in [
        (trend, "time", SHIFTED, ValueError, "coordinate 'lon'"),
        (trend, "lat", Y, ValueError, r"the fit needs \['time'\]"),
        (trend.params, "time", Y, TypeError, "must be a Dataset"),
        (trend.sel(term=["time"]), "time", Y, ValueError, "all of its terms"),
    ]:
        with pytest.raises(error, match=message):
            flx.residuals(fit, X, y)
    with pytest.raises(TypeError, match="like="):
        flx.predict(trend, "time")


def test_later_calls_refuse_what_only_resembles_the_fitted_data():
    y = cube()
    trend = flx.fit("time", y, **YEARLY)
    with pytest.raises(ValueError, match=r"\['lat'\], but y has not"):
        flx.residuals(trend, "time", y.isel(lat=1))
    with pytest.raises(TypeError, match="was fitted as dates"):
        flx.predict(trend, xr.DataArray([2030, 2040], dims="time", name="time"))


def test_absorbed_months_are_those_of_the_core():
    y = cube(gaps=0)
    trend = flx.fit("time", y, **YEARLY, absorb="time.month")
    core = flr.fit(y.time.values, y.values, time_unit="year", absorb=y.time.dt.month.values)
    assert_allclose(trend.params.sel(term="time"), core.coef[..., 0])


@pytest.mark.parametrize("kind", ["numpy", "cftime", "periods", "text"])
def test_hac_follows_dates_that_are_not_the_index(kind):
    y = cube(gaps=0)
    x, days = cube(seed=3, gaps=0).isel(lat=0, lon=0, drop=True), y.indexes["time"]
    expected = flx.fit(x, y, "time", cov_type="hac").stderr
    dates = {
        "numpy": days,
        "cftime": y.convert_calendar("noleap").time.values,
        "periods": days.to_period("M"),
        "text": days.strftime("%Y-%m-%d"),
    }[kind]
    order = np.random.default_rng(0).permutation(48)
    x, y = (one.drop_vars("time").isel(time=order) for one in (x, y))
    y = y.assign_coords(date=("time", dates[order]))
    assert_allclose(flx.fit(x, y, "time", cov_type="hac").stderr, expected)
    with pytest.raises(ValueError, match="name one as time="):
        flx.fit(x, y.assign_coords(other=("time", days)), "time", cov_type="hac")


def test_predictions_need_the_kind_of_time_that_was_fitted(tmp_path):
    y = cube()
    kinds = {
        "dates": y.time,
        "durations": y.time - y.time[0],
        "noleap": y.convert_calendar("noleap").time,
        "360_day": y.convert_calendar("360_day", align_on="date").time,
    }
    kinds = {name: xr.DataArray(one.values, dims="time", name="t") for name, one in kinds.items()}
    for fitted in kinds.values():
        flx.fit(fitted, y, **YEARLY).to_netcdf(tmp_path / "fit.nc")
        fit = xr.load_dataset(tmp_path / "fit.nc")
        assert np.isfinite(flx.predict(fit, fitted)[:, 1:]).all()
        for other in (one for one in kinds.values() if one is not fitted):
            with pytest.raises(TypeError, match="was fitted as"):
                flx.predict(fit, other)
    trend = flx.fit("time", y, **YEARLY)
    standard = y.convert_calendar("standard", use_cftime=True).time
    periods = xr.DataArray(y.indexes["time"].to_period("M").to_numpy(), dims="time", name="time")
    for same in standard, periods:
        assert_allclose(flx.predict(trend, same), flx.predict(trend, y.time))


@pytest.mark.parametrize("chunks", [None, {"lat": 2}, {"time": 10}])
@pytest.mark.parametrize("absorb", [["time.month"], ["time.season", "ship"]])
def test_absorbed_fits_predict_as_the_core_does(absorb, chunks, tmp_path):
    y = cube().assign_coords(ship=("time", np.arange(48) % 5))
    x = 1e9 + cube(seed=3, gaps=0).isel(lat=0, lon=0, drop=True)
    keys = tuple(y[name].values for name in absorb)
    core = quietly(flr.fit, x.values, y.values, absorb=keys, missing="drop")
    given = y.chunk(chunks) if chunks else y
    fit = flx.fit(x, given, "time", absorb=absorb)
    expected = core.residuals(x.values, y.values, absorb=keys)
    assert_allclose(flx.residuals(fit, x, given), expected, atol=1e-10)
    fit.to_netcdf(tmp_path / "fit.nc")
    found = flx.predict(xr.load_dataset(tmp_path / "fit.nc").isel(lat=1), x, y.isel(lat=1))
    assert_allclose(found, core.predict(x.values, absorb=keys)[:, 1], atol=1e-10)


def test_the_keys_of_new_rows_are_found_or_asked_for():
    y = cube(gaps=0)
    fit = flx.fit("time", y, **YEARLY, absorb=y.time.dt.month)
    fitted = flx.predict(fit, y.time)
    assert_allclose(y - fitted, flx.residuals(fit, "time", y), atol=1e-10)
    assert flx.predict(fit, y.time, absorb=y.time.dt.month + 12).isnull().all()
    quarters = (y.time.dt.month - 1) // 3  # which is still named "month"
    fit = flx.fit("time", y, **YEARLY, absorb=quarters)
    with pytest.raises(ValueError, match="pass it as absorb="):
        flx.residuals(fit, "time", y)
    means = flx.residuals(fit, "time", y, absorb=quarters).groupby(quarters).mean()
    assert_allclose(means, 0, atol=1e-10)


def test_levels_that_the_data_do_not_connect_predict_nan():
    y = cube(gaps=0)
    half = xr.DataArray(np.arange(48) // 24, dims="time")
    fit = flx.fit("time", y, **YEARLY, absorb=[half, 2 * half + np.arange(48) % 2])
    assert flx.predict(fit, y.time, absorb=[half, 2 * half]).notnull().all()
    assert flx.predict(fit, y.time, absorb=[half, 2 - 2 * half]).isnull().all()
