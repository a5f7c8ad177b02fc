"""Draw the pictures of docs/textbook.md: python examples/textbook.py docs/img"""

import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastlinreg as flr


def make_houses(count=60):
    """Size in square feet, bedrooms and price in thousands; the price levels off with size."""
    rng = np.random.default_rng(0)
    size = rng.uniform(600, 4000, count)
    bedrooms = np.clip(np.round(size / 900 + rng.normal(0.8, 0.9, count)), 1, 6)
    price = 620 * (1 - np.exp(-size / 1500)) + 12 * bedrooms - 80 + rng.normal(0, 15, count)
    return np.column_stack([size, bedrooms]), price


def draw_cost():
    """J against the step, for the four houses of the hand-written loop."""
    houses = [[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]]
    prices = [460, 232, 315, 178]
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    fit = flr.gradient_descent(
        houses, prices, learning_rate=0.1, scale="range", max_iter=100, tol=0
    )
    fit.plot_cost(ax=figure.subplots())
    return figure


def draw_scaling(X, y):
    """The contours of J over the two slopes, and the path of the descent across them."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    X, y = X - X.mean(axis=0), y - y.mean()  # centred, so that two parameters tell all
    panels = [
        ("Hundreds of square feet, and bedrooms", X / [100, 1]),
        ("Both divided by their standard deviation", X / X.std(axis=0)),
    ]
    for ax, (title, Z) in zip(figure.subplots(1, 2), panels, strict=True):
        options = {"intercept": False, "scale": None, "tol": 0}
        best = flr.fit(Z, y, intercept=False).params
        reach = 1.3 * np.abs(best).max()
        axes = [np.linspace(centre - reach, centre + reach, 200) for centre in best]
        grid = np.stack(np.meshgrid(*axes), axis=-1)
        costs = flr.cost(Z, y, grid, intercept=False)
        levels = costs.min() + (costs.max() - costs.min()) * np.linspace(0.02, 1, 12) ** 2
        ax.contour(*axes, costs, levels, colors="0.7", linewidths=0.8)

        start = best + reach * np.array([-0.35, -0.9])
        rate = 1.5 * flr.gradient_descent(Z, y, max_iter=0, **options).learning_rate
        descent = flr.gradient_descent(
            Z, y, learning_rate=rate, init=start, max_iter=20, history="params", **options
        )
        ax.plot(*descent.params_history.T, "o-", markersize=3, label="20 steps")
        ax.plot(*best, "*", color="C3", markersize=12, label="least cost")
        ax.set(title=title, xlabel="slope of size", ylabel="slope of bedrooms", aspect="equal")
        ax.legend(loc="upper right")
    return figure


def draw_rates(X, y):
    figure = Figure(figsize=(9, 4), layout="constrained")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", flr.FitWarning)  # some rates are meant to fail
        sweep = flr.gradient_descent(X, y, learning_rate=[*flr.LEARNING_RATES, 1.2], max_iter=400)
    sweep.plot_cost(ax=figure.subplots())
    return figure


def draw_polynomials(X, y):
    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.subplots()
    size, sizes = X[:, 0], np.linspace(400, 5000, 200)
    ax.plot(size, y, ".", color="0.5")
    for degree in (1, 2, 7):
        ax.plot(sizes, flr.fit(size, y, degree=degree).predict(sizes), label=f"degree={degree}")
    ax.set(xlabel="size (square feet)", ylabel="price (thousands)", ylim=(0, 800))
    ax.legend()
    return figure


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    X, y = make_houses()
    figures = {
        "cost": draw_cost(),
        "scaling": draw_scaling(X, y),
        "rates": draw_rates(X, y),
        "polynomials": draw_polynomials(X, y),
    }
    for name, figure in figures.items():
        path = folder / f"textbook-{name}.png"
        figure.savefig(path, dpi=110)
        print(path)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
