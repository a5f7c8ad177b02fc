"""Rolling betas for a panel of stocks, without looking ahead.

Each day's hedge may use only what was known the evening before, which is what ``lag=1`` gives.
Needs pandas.
"""

import numpy as np
import pandas as pd

import fastlinreg as flr

FACTORS = ["market", "size"]


def make_panel(n_stocks=200, n_days=1000):
    """A row for each stock and trading day. Betas drift, and some returns are missing."""
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2020-01-01", periods=n_days)
    market, size = rng.normal(0, [[0.012], [0.006]], (2, n_days))
    beta = rng.uniform(0.5, 1.5, n_stocks) + rng.normal(0, 0.01, (n_days, n_stocks)).cumsum(axis=0)
    returns = beta * market[:, None] + rng.normal(0, 0.5, n_stocks) * size[:, None]
    returns += rng.normal(0, 0.01, returns.shape)
    returns[rng.random(returns.shape) < 0.01] = np.nan
    return pd.DataFrame(
        {
            "day": days.repeat(n_stocks),
            "stock": np.tile([f"S{number:03}" for number in range(n_stocks)], n_days),
            "market": market.repeat(n_stocks),
            "size": size.repeat(n_stocks),
            "excess_return": returns.ravel(),
            "true_beta": beta.ravel(),
        }
    )


def main():
    panel = make_panel()
    fit = flr.fit_rolling(
        FACTORS,
        "excess_return",
        window=126,
        time="day",
        groups="stock",
        lag=1,
        missing="drop",
        min_rows=100,  # a few missing returns should not cost a window its fit
        data=panel,
    )

    # There is one fit for each row, in the panel's order, so results are simply new columns.
    panel["beta"] = fit.coef[:, 0]
    panel["beta_stderr"] = fit.stderr[:, 1]
    panel["hedged_return"] = fit.residuals(panel[FACTORS], panel["excess_return"])

    known = panel[fit.ok]
    print(known[["day", "stock", "true_beta", "beta", "beta_stderr"]].tail().to_string(index=False))
    print(f"\n{len(known):,} betas; the other {len(panel) - len(known):,} rows are warming up")
    print(f"median error of beta: {(known['beta'] - known['true_beta']).abs().median():.3f}")
    print(f"daily volatility, unhedged: {known['excess_return'].std():.2%}")
    print(f"daily volatility, hedged:   {known['hedged_return'].std():.2%}")


if __name__ == "__main__":
    main()
