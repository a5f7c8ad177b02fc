"""Fit four houses, then a million regressions at once, and time them beside NumPy."""

import timeit
import warnings

import numpy as np

import fastlinreg as flr


def four_houses():
    features = ["size", "bedrooms", "floors", "age"]
    X = [[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]]
    prices = [460, 232, 315, 178]

    print("Four houses, five parameters: inverting X'X would return noise.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = flr.fit(X, prices)
    for name, value in zip(["intercept", *features], fit.params, strict=True):
        print(f"  {name:<10}{value:12.6f}")
    print(f"  fitted prices: {fit.predict(X).round(6)}")
    for warning in caught:
        print(f"  It warns: {warning.message}")


def a_million_problems(problems=1_000_000, rows=16, features=3):
    rng = np.random.default_rng(0)
    X = rng.random((problems, rows, features))
    y = np.einsum("pij,pj->pi", X, rng.normal(size=(problems, features)))
    y += 2 + rng.random((problems, rows))
    A = np.concatenate([np.ones((problems, rows, 1)), X], axis=2)

    def with_numpy():
        At = A.transpose(0, 2, 1)
        return np.linalg.solve(At @ A, At @ y[..., None])[..., 0]

    print(f"\n{problems:,} problems of {rows} rows and {features} features:")
    difference = np.abs(flr.fit(X, y).params - with_numpy()).max()
    ours = min(timeit.repeat(lambda: flr.fit(X, y), number=1, repeat=2))
    numpys = min(timeit.repeat(with_numpy, number=1, repeat=2))
    print(f"  fastlinreg {1000 * ours:6.0f} ms, with input checks and standard errors")
    print(f"  NumPy      {1000 * numpys:6.0f} ms, coefficients only")
    print(f"  {numpys / ours:.1f} times as fast; the answers differ by at most {difference:.0e}")
    print("  kernel {kernel}, {threads} threads".format_map(flr.runtime_info()))


if __name__ == "__main__":
    four_houses()
    a_million_problems()
