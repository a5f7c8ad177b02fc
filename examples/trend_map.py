"""Map the robust trend of a cloudy field, and where it is significant.

The sea is made up: it warms at its own rate in each place, under a seasonal cycle and noise that
lasts for months. Some clouds were masked. Others, more of them in the early years, were taken for a
cold sea. Needs xarray and matplotlib. Usage: python trend_map.py [folder for the picture]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import fastlinreg as flr
import fastlinreg.xarray as flx


def make_sea():
    """Forty years of monthly temperatures, with land and masked clouds as NaN, and their trend."""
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
    is_missed = rng.random(sea.shape) < np.linspace(0.1, 0.02, len(time))[:, None, None]
    sea -= is_missed * rng.uniform(3, 12, sea.shape)
    is_land = bump(25, 60, 24) + bump(-20, 255, 17) > 0.5
    return sea.where(~is_land).where(rng.random(sea.shape) > 0.1), per_decade


def main(folder):
    sst, true_trend = make_sea()
    angle = 2 * np.pi * sst.time.dt.month / 12
    features = {"time": "time", "sin": np.sin(angle), "cos": np.cos(angle)}

    def trend_of(**options):
        # A place with few clear months would get p-values that are too small.
        fit = flx.fit(features, sst, dim="time", time_unit="decade", min_rows=40, **options)
        return fit.sel(term="time", drop=True)

    # The bisquare ignores the missed clouds, where Huber's loss would only limit their pull. The
    # noise lasts, so classical errors would find trends where there are none.
    plain, robust = trend_of(), trend_of(loss="bisquare", cov_type="ar1")
    # Of the places that pass this test, about 5% at most are false discoveries.
    adjusted = flr.adjust_pvalues(robust.pvalue).stack(place=["lat", "lon"])
    unclear = adjusted[adjusted >= 0.05]

    figure, axes = plt.subplots(2, figsize=(10, 7), layout="constrained", sharex=True)
    titles = "Least squares", "Bisquare; dotted where not significant after correction"
    for ax, trend, title in zip(axes, (plain, robust), titles, strict=True):
        image = trend.params.plot(ax=ax, vmax=0.5, add_colorbar=False)
        ax.set(title=title, xlabel="longitude", ylabel="latitude", facecolor="0.75")
    axes[1].scatter(unclear.lon, unclear.lat, s=2, color="0.2", linewidths=0)
    figure.colorbar(image, ax=axes, label="°C per decade")
    figure.suptitle("Trend of a made-up sea, 1985 to 2024")
    figure.savefig(folder / "trend_map.png", dpi=120)

    for name, trend in (("least squares", plain), ("bisquare", robust)):
        print(f"{name}: mean error {float((trend.params - true_trend).mean()):+.3f} °C per decade")
    n_sea = int(robust.params.count())
    print(f"{n_sea - len(unclear):,} of {n_sea:,} places have a trend; see {folder}/trend_map.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
