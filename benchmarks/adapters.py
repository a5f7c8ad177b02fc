"""The xarray and Polars modules, beside those libraries' own ways."""

import numpy as np

from . import data
from .measure import best_time, require_agreement
from .report import Check, duration

CUBE, MISSING = (480, 150, 300), 0.2
ROWS, FEATURES, KEYS = 4_000_000, 5, 50_000


def _check(what, ours, theirs, must):
    slow, quick = best_time(theirs, at_least=2), best_time(ours, 1)
    return Check(what, f"{duration(slow)} against {duration(quick)}", slow / quick, must, True)


def make_cube(shape, missing):
    """Monthly float32 values, of which a share is missing at random."""
    import xarray as xr

    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape, np.float32)
    values += np.arange(shape[0])[:, None, None] * rng.normal(0, 0.01, shape[1:])
    values[rng.random(shape) < missing] = np.nan
    time = xr.date_range("1985", periods=shape[0], freq="MS", unit="ns")
    return xr.DataArray(values, {"time": time}, ("time", "lat", "lon"))


def cube_trends(shape=CUBE, missing=MISSING):
    """The cube, and our call."""
    import fastlinreg.xarray as flx

    cube = make_cube(shape, missing)
    return cube, lambda: flx.fit("time", cube, "time", time_unit="year")


def xarray_cube(shape=CUBE, missing=MISSING):
    cube, ours = cube_trends(shape, missing)

    def theirs():
        return cube.polyfit("time", 1)

    per_year = theirs().polyfit_coefficients.sel(degree=1) * 365.25 * 86400e9
    require_agreement("polyfit", ours().params.sel(term="time").values, per_year.values)
    size = " x ".join(map(str, shape))
    yield _check(f"{size}, {missing:.0%} missing: xarray's polyfit over ours", ours, theirs, 50)


def residuals_over_keys(rows=ROWS, n=FEATURES, keys=KEYS):
    """The frame, and our call."""
    import polars as pl

    import fastlinreg.polars as flp

    X, y, groups = data.grouped(rows, n, keys, shuffled=True).values()
    names = [f"x{at}" for at in range(n)]
    frame = pl.DataFrame(X, names).with_columns(y=y, key=groups)
    return frame, lambda: frame.select(flp.residuals(names, "y").over("key")).to_series()


def polars_residuals(rows=ROWS, n=FEATURES, keys=KEYS):
    import polars_ds as pds

    frame, ours = residuals_over_keys(rows, n, keys)
    names = frame.columns[:n]

    def theirs():
        both = pds.lin_reg(*names, target="y", add_bias=True, return_pred=True)
        return frame.select(both.over("key").struct.field("resid")).to_series()

    require_agreement("polars-ds", ours().to_numpy(), theirs().to_numpy())
    what = f"{rows:,} x {n}, residuals over {keys:,} keys: polars-ds over ours"
    yield _check(what, ours, theirs, 5)


ADAPTERS = {"xarray": xarray_cube, "polars": polars_residuals}
