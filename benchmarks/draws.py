"""What the families of the random-draw benchmark share: a drawn call, and the data to make one.

A family is a function from a random generator to a `Draw`. families.py lists and times them.
"""

from dataclasses import dataclass

import numpy as np

from .data import uniform
from .peers import Run

MOST_VALUES = 20_000_000  # in the input of one call, which keeps a whole run to a few minutes


@dataclass(frozen=True)
class Draw:
    """One call of fastlinreg, and the other ways to the same figures.

    The `read` of each `Run` turns its answer into an array, and these arrays must agree. With
    `minimises`, each is instead the value of an objective, and ours must be no higher than a
    peer's. That suits peers which stop short of the minimum.
    """

    description: str
    ours: Run
    peers: list[Run]
    minimises: bool = False


def ours(call, read):
    return Run("fastlinreg", call, read)


def params_and_errors(fit):
    return np.stack([fit.params, fit.stderr])


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def size(rng, low, high):
    """A log-uniform integer from `low` to `high`, both included."""
    return max(low, int(log_uniform(rng, low, max(low, high) + 1)))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def describe(shape, *details, **options):
    """Words for a call: its shape, the details that are not empty, and its options."""
    named = [
        name if isinstance(value, np.ndarray) else f"{name}={value}"
        for name, value in options.items()
    ]
    dimensions = " x ".join(f"{length:,}" for length in shape)
    return ", ".join([dimensions, *filter(None, details), *named])


def columns(rng, *shape):
    """Features on the last axis, which are correlated, in their own units and away from zero.

    All features share one factor, which gives each pair a correlation of up to 0.8. Their
    spreads run from 0.1 to 100, and their means lie 1 to 10 spreads from zero.
    """
    n, correlation = shape[-1], rng.uniform(0.1, 0.8)
    X = uniform(rng, shape)
    X += (correlation / (1 - correlation)) ** 0.5 * uniform(rng, (*shape[:-1], 1))
    X += rng.uniform(1, 10, n) * rng.choice([-1, 1], n) / (1 - correlation) ** 0.5
    X *= 10 ** rng.uniform(-1, 2, n) * (1 - correlation) ** 0.5
    return X


def target(rng, X, used=1.0):
    """A noisy y that depends on the share `used` of the features, and on at least one."""
    n = X.shape[-1]
    coef = rng.standard_normal(n) / X.reshape(-1, n)[:1_000].std(axis=0)
    coef[rng.permutation(n)[max(1, round(used * n)) :]] = 0
    noise = log_uniform(rng, 0.3, 3) * np.count_nonzero(coef) ** 0.5
    return 5 + np.einsum("...j,j->...", X, coef) + noise * uniform(rng, X.shape[:-1])


def keys(rng, m, count, at_least=1):
    """Shuffled codes of `count` groups of uneven size, each with `at_least` rows."""
    spare = (count * rng.random(m - count * at_least) ** rng.uniform(1, 2)).astype(np.int64)
    return rng.permutation(np.concatenate([np.arange(count).repeat(at_least), spare]))


def as_key(rng, codes):
    """The name of a type, and the codes as a key of that type which sorts as they do."""
    if pick(rng, "integer", "text") == "integer":
        return "integer", 1_000 + pick(rng, 1, 7, 1_009) * codes
    return "text", np.array([f"id{code:07}" for code in range(codes.max() + 1)], object)[codes]


def frame(rng, named, libraries=("pandas", "Polars")):
    """The name of one of the libraries, and its frame of these columns."""
    import pandas as pd
    import polars as pl

    library = pick(rng, *libraries)
    return library, pd.DataFrame(named) if library == "pandas" else pl.DataFrame(named)
