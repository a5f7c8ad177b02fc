"""A price elasticity for each store and product, joined back to the table of sales.

The elasticity is the slope of log units on log price. Needs pandas.
"""

import numpy as np
import pandas as pd

import fastlinreg as flr

KEYS = ["store", "product"]


def make_sales(n_stores=50, n_products=40, n_weeks=104):
    """A row for each store, product and week, in no particular order."""
    rng = np.random.default_rng(0)
    stores = [f"store {number:02}" for number in range(n_stores)]
    levels = [stores, range(n_products), range(n_weeks)]
    sales = pd.MultiIndex.from_product(levels, names=[*KEYS, "week"]).to_frame(index=False)
    rows = len(sales)
    sales["true_elasticity"] = rng.uniform(-3, -0.5, n_stores * n_products).repeat(n_weeks)
    sales["price"] = (5 * rng.lognormal(0, 0.15, rows)).round(2)
    sales.loc[(sales["store"] == "store 07") & (sales["product"] == 3), "price"] = 4.99
    sales["promoted"] = rng.random(rows) < 0.15
    demand = 200 * (sales["price"] / 5) ** sales["true_elasticity"] * 1.4 ** sales["promoted"]
    sales["units"] = rng.poisson(demand * rng.lognormal(0, 0.1, rows))
    return sales.sample(frac=1, random_state=0)


def main():
    sales = make_sales()
    sales["log_price"], sales["log_units"] = np.log(sales["price"]), np.log(sales["units"])

    # One store never changed one product's price. The call warns about it, and fits the rest.
    fit = flr.fit_groups(["log_price", "promoted"], "log_units", KEYS, data=sales)

    # Its slope of 0 is no elasticity, so keep only the fits that ended OK.
    slopes = fit[fit.ok].to_frame()[[*KEYS, "log_price"]]
    sales = sales.merge(slopes.rename(columns={"log_price": "elasticity"}), on=KEYS, how="left")
    sales["revenue_change"] = 1.05 ** (1 + sales["elasticity"]) - 1

    shown = [*KEYS, "week", "price", "units", "true_elasticity", "elasticity", "revenue_change"]
    print(sales[shown].head().to_string(index=False))
    error = (sales["elasticity"] - sales["true_elasticity"]).abs().median()
    print(f"\n{fit.ok.sum():,} of {len(fit):,} elasticities found; median error {error:.3f}")
    gains = (sales["revenue_change"].dropna() > 0).mean()
    print(f"a price 5% higher would raise revenue for {gains:.0%} of them")


if __name__ == "__main__":
    main()
