"""From a panel to a paper: an event-study figure, and a table of least squares and instruments.

Half of the counties are drawn by lot to get a subsidy for broadband from 2015 on. The event study
shows that their employment moves only afterwards. Booming counties also buy more broadband by
themselves, so least squares overstates its effect. The lottery, as an instrument, finds the true
0.2. Needs pandas, formulaic, matplotlib and maketables.

Usage: python event_study.py [folder for the figure and the table]
"""

import sys
from pathlib import Path

import maketables
import numpy as np
import pandas as pd

import fastlinreg as flr


def make_panel(n_counties=600, n_years=11):
    """Coverage in the subsidised counties rises for three years, and then stays."""
    rng = np.random.default_rng(1)
    county, step = np.divmod(np.arange(n_counties * n_years), n_years)
    panel = pd.DataFrame({"county": county, "year": 2010 + step})
    panel["drawn"] = (rng.permutation(n_counties) % 2)[county]
    panel["subsidy"] = panel["drawn"] * np.clip((panel["year"] - 2014) / 3, 0, 1)
    size, boom = rng.normal(size=n_counties)[county], rng.normal(0, 0.1, len(panel))
    panel["broadband"] = 0.3 * panel["subsidy"] + 0.03 * step + 0.05 * size + boom
    noise = 0.4 * boom + rng.normal(0, 0.04, len(panel))
    panel["employment"] = np.exp(9 + size + 0.01 * step + 0.2 * panel["broadband"] + noise)
    return panel


def main(folder):
    options = {"data": make_panel(), "cov_type": "cluster", "clusters": "county"}

    study = flr.fit("np.log(employment) ~ i(year, drawn, ref=2014) | county + year", **options)
    before = study.test([f"year::{year}:drawn" for year in range(2010, 2014)])
    print(f"No trend before the subsidy: p = {before.pvalue:.2f}\n")
    ax = study.plot_coef("year")
    ax.set_ylabel("effect on log employment")
    ax.figure.savefig(folder / "event_study.png", dpi=100)

    plain = flr.fit("np.log(employment) ~ broadband | county + year", **options)
    instrumented = flr.fit(
        "np.log(employment) ~ 1 | county + year | broadband ~ subsidy", **options
    )
    table = maketables.ETable(
        [plain, instrumented],
        model_heads=["Least squares", "Instrumented"],
        labels={"np.log(employment)": "Log employment", "broadband": "Broadband coverage"},
    )
    (folder / "table.tex").write_text(table.make("tex"), encoding="utf-8")
    print(table.df.to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
