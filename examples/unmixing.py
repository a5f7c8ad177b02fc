"""Unmix an image: the share of each material in every pixel, from that pixel's spectrum.

python examples/unmixing.py [FOLDER]    # also writes unmixing.png there
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastlinreg as flr

MATERIALS = ["water", "plants", "soil"]
rng = np.random.default_rng(0)

# A made-up scene: a river through fields, seen in 60 bands.
microns = np.linspace(0.4, 2.4, 60)
spectra = np.column_stack(
    [
        0.1 * np.exp(-3 * (microns - 0.4)),
        0.05 + 0.45 / (1 + np.exp(-40 * (microns - 0.72))) * np.exp(-((microns - 0.9) ** 2)),
        0.1 + 0.25 * np.tanh(microns - 0.3),
    ]
)
north, east = np.mgrid[0:1:300j, 0:1:400j]
water = np.clip(1.6 - 18 * np.abs(north - 0.5 - 0.2 * np.sin(7 * east)), 0, 1)
plants = (1 - water) * np.clip(0.5 + np.sin(14 * east) * np.cos(11 * north), 0, 1)
truth = np.stack([water, plants, 1 - water - plants], axis=-1)
image = np.moveaxis(truth @ spectra.T, -1, 0) + 0.03 * rng.normal(size=(60, 300, 400))

# Bands are the rows, and each pixel is a target. Shares are not negative, and sum to 1.
fit = flr.fit(spectra, image, bounds=(0, None), total=1, intercept=False)
plain = flr.fit(spectra, image, intercept=False)

assert fit.ok.all()
for name, one in ("constrained", fit), ("plain", plain):
    error = np.sqrt(np.mean((one.coef - truth) ** 2))
    print(f"{name}: error {error:.3f}, {(one.coef < 0).mean():.0%} of the shares negative")

figure = Figure(figsize=(8, 3.9), layout="constrained")
axes = figure.subplots(2, 3, subplot_kw={"xticks": [], "yticks": []})
for row, title, shares in zip(axes, ["true", "fitted"], [truth, fit.coef], strict=True):
    row[0].set_ylabel(title)
    for at, ax in enumerate(row):
        picture = ax.imshow(shares[..., at], vmin=0, vmax=1)
        axes[0, at].set_title(MATERIALS[at])
figure.colorbar(picture, ax=axes, label="share")
if len(sys.argv) > 1:
    figure.savefig(Path(sys.argv[1]) / "unmixing.png", dpi=80)
