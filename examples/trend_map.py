"""Map the trend of a field, and where it is significant.

The sea is made up: it warms at its own rate in each place, under a seasonal cycle and noise that
lasts for months. Needs xarray and matplotlib. Usage: python trend_map.py [folder for the picture]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import fastlinreg.xarray as flx


def make_sea():
    """Forty years of monthly temperatures, with land and cloudy months as NaN."""
    rng = np.random.default_rng(0)
    time = xr.date_range("1985-01-01", periods=480, freq="MS")
    lat, lon = np.arange(-58.5, 60, 3), np.arange(1.5, 360, 3)
    noise = rng.normal(0, 0.4, (len(time), len(lat), len(lon)))
    for month in range(1, len(time)):
        noise[month] += 0.6 * noise[month - 1]
    sea = xr.DataArray(noise, {"time": time, "lat": lat, "lon": lon}, name="sst")

    def bump(lat, lon, size):
        return np.exp(-(((sea.lat - lat) / size) ** 2) - ((sea.lon - lon) / (2 * size)) ** 2)

    per_decade = 0.1 + sea.lat / 500 + 0.2 * bump(15, 170, 18) - 0.45 * bump(42, 315, 14)
    season = sea.lat / 15 * np.cos(2 * np.pi * (sea.time.dt.month - 8) / 12)
    sea += 28 - sea.lat**2 / 150 + season + per_decade * (sea.time.dt.year - 2005) / 10
    is_land = bump(25, 60, 24) + bump(-20, 255, 17) > 0.5
    return sea.where(~is_land).where(rng.random(sea.shape) > 0.1)


def main(folder):
    sst = make_sea()
    angle = 2 * np.pi * sst.time.dt.month / 12
    features = {"time": "time", "sin": np.sin(angle), "cos": np.cos(angle)}
    # The noise lasts, so classical errors would find trends where there are none.
    fit = flx.fit(features, sst, dim="time", time_unit="decade", cov_type="hac", lags=12)
    trend = fit.sel(term="time", drop=True)

    _, ax = plt.subplots(figsize=(10, 4), layout="constrained")
    ax.set_facecolor("0.75")
    trend.params.plot(ax=ax, cbar_kwargs={"label": "°C per decade"})
    unclear = trend.pvalue.stack(place=["lat", "lon"]).pipe(lambda p: p[p >= 0.05])
    ax.scatter(unclear.lon, unclear.lat, s=2, color="0.2", linewidths=0)
    ax.set(title="Trend of a made-up sea, 1985 to 2024; dotted where p ≥ 0.05")
    ax.set(xlabel="longitude", ylabel="latitude")
    plt.savefig(folder / "trend_map.png", dpi=120)

    n_sea = int(trend.params.count())
    print(f"{n_sea - len(unclear):,} of {n_sea:,} places have a trend; see {folder}/trend_map.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
