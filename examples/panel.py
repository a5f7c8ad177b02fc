"""The union wage premium in a panel of workers and firms, in a table of three specifications.

Able workers join unions more often, and so do those at firms that pay well. Each set of fixed
effects removes one of these biases; the true premium is 0.05. Needs pandas and formulaic.
"""

import numpy as np
import pandas as pd

import fastlinreg as flr


def make_panel(n_workers=20_000, n_firms=800, n_years=8):
    """Each year a tenth of the workers change firms, and a tenth are not interviewed."""
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(n_workers * n_years), n_years)
    job = (rng.random((n_workers, n_years)) < 0.1).cumsum(axis=1).ravel()
    firm = rng.integers(n_firms, size=(n_workers, n_years + 1))[worker, job]
    ability, pay = rng.normal(0, 0.3, n_workers)[worker], rng.normal(0, 0.15, n_firms)[firm]
    union = ability + 3 * pay + rng.normal(0, 0.5, len(firm)) > 0.4
    exper = rng.integers(30, size=n_workers)[worker] + year
    log_wage = 2.5 + 0.05 * union + 0.04 * exper - 0.0007 * exper**2 + 0.02 * year + ability + pay
    panel = pd.DataFrame({"worker": worker, "year": 2015 + year, "union": union, "exper": exper})
    panel["firm"] = [f"firm {number:03}" for number in firm]
    panel["wage"] = np.exp(log_wage + rng.normal(0, 0.1, len(firm)))
    return panel.sample(frac=0.9, random_state=0)


def main():
    panel = make_panel()
    # Experience rises by one each year, so worker and year effects leave only its square.
    formulas = {
        "(1)": "np.log(wage) ~ union + exper + I(exper**2) | year",
        "(2)": "np.log(wage) ~ union + I(exper**2) | worker + year",
        "(3)": "np.log(wage) ~ union + I(exper**2) | worker + firm + year",
    }
    fits = {
        title: flr.fit(formula, data=panel, cov_type="cluster", clusters="firm")
        for title, formula in formulas.items()
    }

    firms, effects = fits["(3)"].effects["firm"]
    print(
        f"{firms[effects.argmax()]} pays most; firm effects have a spread of {effects.std():.3f}\n"
    )
    print(flr.compare(fits))


if __name__ == "__main__":
    main()
