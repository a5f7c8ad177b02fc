"""A fit as a column of a table, through maketables itself."""

import numpy as np
import pandas as pd
import pytest

import fastlinreg as flr

maketables = pytest.importorskip("maketables")
pytest.importorskip("formulaic")


def panel():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x", "z", "y"])
    df["firm"], df["year"] = np.divmod(np.arange(400), 10)
    df["d"] = df.z + df.y
    df["y"] += df.x + df.d
    return df


def rows_of(*fits, **options):
    table = maketables.ETable(list(fits), **options).df
    return {
        name: [" ".join(cell.split()) for cell in cells] for (_, name), cells in table.iterrows()
    }


def test_least_squares_beside_instruments():
    df = panel()
    plain = flr.fit("y ~ x + d", data=df, cov_type="hc1")
    fit = flr.fit("y ~ x | firm + year | d ~ z", data=df, cov_type="cluster", clusters="firm")
    rows = rows_of(plain, fit, coef_fmt="b:.4f* \n (se:.4f)")
    for one, cell in zip((plain, fit), rows["d"], strict=True):
        assert cell == f"{one.params[-1]:.4f}*** ({one.stderr[-1]:.4f})"
    assert rows["Intercept"][1] == ""
    assert rows["firm"] == rows["year"] == ["-", "x"]
    assert rows["S.E. type"] == ["HC1", "clustered"]
    assert rows["Observations"] == ["400", "400"]
    assert rows["First-stage F"][0] == "-"
    assert float(rows["First-stage F"][1]) == pytest.approx(fit.first_stage_f[0], abs=0.05)
    assert rows_of(fit, model_stats=["n_clusters", "aic"])["Clusters"] == ["40"]
    assert "clustered" in maketables.ETable([plain, fit]).make("tex")


def test_an_undetermined_parameter_is_not_shown_as_an_estimate():
    with pytest.warns(flr.FitWarning):
        fit = flr.fit("y ~ x + I(2 * x) + z", data=panel())
    assert not any(map(str.isdigit, rows_of(fit)["x"][0]))


def test_a_batch_is_refused_and_its_fits_are_taken():
    fits = flr.fit("y + d ~ x", data=panel())
    with pytest.raises(ValueError, match=r"pass list\(fit\)"):
        maketables.ETable([fits])
    assert maketables.ETable(list(fits)).df.columns.get_level_values(0).tolist() == ["y", "d"]
