"""The workloads, shared by the comparison with peers and by asv."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import fastlinreg as flr

from . import data, panels

RATE = 0.1  # the learning rate of every descent; it is stable on all three
WINDOW = 252


@dataclass(frozen=True)
class Workload:
    name: str
    size: str
    make: Callable[[], dict]  # the arguments of the call
    function: str  # the public function that takes them
    flops: float  # the arithmetic that no method avoids
    calls: int = 1  # in one timing, where a single call is too short for the clock
    answer: str = "params"  # the figure of our `Fit` that the peers must match

    def run(self, arguments, **options):
        fit = getattr(flr, self.function)(**arguments, **options)
        if self.answer == "pvalue":  # it is derived on first use
            _ = fit.pvalue
        return fit


def expect_singular_problems():
    warnings.simplefilter("ignore", flr.FitWarning)


def gram_flops(rows, n):
    """One triangle of the products of n features and y, and their sums."""
    return rows * (n + 1) * (n + 3)


def solve_flops(n):
    """A Cholesky factor, its inverse for the standard errors, and two triangular solves."""
    return 2 * n**3 / 3 + 2 * n**2


def dimensions(*shape):
    return " x ".join(f"{length:,}" for length in shape)


def plain(name, *shape, make=data.regression, calls=1):
    problems, m, n = (1, *shape)[-3:]
    flops = problems * (gram_flops(m, n) + solve_flops(n))
    return Workload(name, dimensions(*shape), partial(make, *shape), "fit", flops, calls)


def wide(name, *shape, calls=1):
    problems, m, n = (1, *shape)[-3:]
    flops = problems * (gram_flops(n, m) + solve_flops(m) / 2 + 2 * m * n)

    def make():
        return data.regression(*shape) | {"intercept": False}

    return Workload(name, dimensions(*shape), make, "fit", flops, calls)


def targets(name, m, n, count, missing=0.0):
    def make():
        return data.many_targets(m, n, count, missing) | {"missing": "drop" if missing else "raise"}

    each = 2 * m * (n + 2) + 2 * n**2
    if missing:
        each += gram_flops(missing * m, n) + solve_flops(n)
    return Workload(name, f"{dimensions(m, n)}, {count:,} targets", make, "fit", count * each)


def groups(name, m, n, keys, shuffled, answer="params"):
    make = partial(data.grouped, m, n, keys, shuffled)
    flops = gram_flops(m, n) + keys * solve_flops(n)
    size = f"{dimensions(m, n)}, {keys:,} keys"
    return Workload(name, size, make, "fit_groups", flops, answer=answer)


def rolling(name, m, n, answer="params"):
    def make():
        return data.regression(m, n) | {"window": WINDOW}

    flops = 2 * gram_flops(m, n) + m * solve_flops(n)  # each row enters a window, and leaves one
    size = f"{dimensions(m, n)}, window {WINDOW}"
    return Workload(name, size, make, "fit_rolling", flops, answer=answer)


def newey_west(name, m, count, lags):
    def make():
        return data.trends(m, count) | {"cov_type": "hac", "lags": lags}

    # A row costs the fit and its residual, a running sum over the lags, and two squared scores.
    flops = count * m * (6 + 4 + 2 * 5)
    size = f"{dimensions(m, 1)}, {count:,} targets, {lags} lags"
    return Workload(name, size, make, "fit", flops, answer="stderr")


def clustered(name, m, n, count):
    def make():
        return data.clustered(m, n, count) | {"cov_type": "cluster"}

    flops = gram_flops(m, n) + m * 4 * (n + 1) + gram_flops(count, n)  # the fit, scores, products
    size = f"{dimensions(m, n)}, {count:,} clusters"
    return Workload(name, size, make, "fit", flops, answer="stderr")


def absorbed(name, m, n):
    move = panels.MOVES[name]
    size = f"{dimensions(m, n)}, {'three' if move else 'two'} keys, clustered"
    flops = gram_flops(m, n) + m * 8 * (n + 1)  # the fit, demeaning by one key, the scores
    return Workload(name, size, partial(panels.panel, move, m, n), "fit", flops)


def penalised(name, size, make, flops, answer="coef", **options):
    return Workload(name, size, lambda: make() | options, "fit", flops, answer=answer)


def constrained_targets(name, m, n, count, **options):
    size, flops = f"{dimensions(m, n)}, {count:,} targets", count * (2 * m * n + solve_flops(n))
    make = partial(data.mixtures, m, n, count)
    return penalised(name, size, make, flops, intercept=False, **options)


def ridge_list(name, m, n, candidates, *targets):
    count = math.prod(targets)
    size = f"{dimensions(m, n)}, {f'{count:,} targets, ' * bool(targets)}{candidates} ridges"
    flops = 2 * gram_flops(m, n) + 2 * m * n * (candidates + 2 * count)
    make = partial(data.correlated, m, n, targets)
    return penalised(name, size, make, flops, ridge=np.geomspace(0.1, 1e4, candidates))


def descent(name, steps, *shape):
    def make():
        return data.regression(*shape) | {"learning_rate": RATE, "max_iter": steps, "tol": 0}

    problems, m, n = (1, *shape)[-3:]
    on_summary = min(steps * 2 * n**2, math.log2(steps) * n**3)  # by steps, or by squaring
    flops = problems * min(gram_flops(m, n) + on_summary, steps * 4 * m * n)
    size = f"{dimensions(*shape)}, {steps} steps"
    return Workload(name, size, make, "gradient_descent", flops)


WORKLOADS = {
    workload.name: workload
    for workload in [
        plain("stack-tiny", 1_000_000, 16, 3),
        plain("stack-small", 100_000, 64, 8),
        plain("stack-medium", 4_000, 500, 32),
        plain("stack-singular", 50_000, 64, 8, make=data.singular),
        plain("tall", 2_000_000, 20),
        plain("tall-200", 200_000, 200),
        plain("one-small", 50, 2, calls=500),
        plain("one-tiny", 20, 1, calls=500),
        plain("one-100", 100, 5, calls=500),
        wide("one-small-wide", 20, 100, calls=100),
        wide("stack-wide", 20_000, 10, 30),
        wide("wide", 1_500, 6_000),
        plain("stack-350", 40, 2_000, 350),
        replace(plain("p-values", 1_000_000, 16, 3), answer="pvalue"),
        penalised(
            "sparse-ridge",
            dimensions(100_000, 5_000) + ", 10 in a row",
            partial(data.sparse_rows, 100_000, 5_000, 10),
            20 * 4 * 100_000 * 10,  # twenty conjugate steps
            ridge=1.0,
        ),
        targets("targets", 500, 10, 100_000),
        targets("targets-missing", 500, 10, 100_000, missing=0.05),
        groups("groups-shuffled", 4_000_000, 5, 50_000, shuffled=True),
        groups("groups-sorted", 4_000_000, 5, 50_000, shuffled=False),
        rolling("rolling", 1_000_000, 5),
        groups("slope-by-key", 5_000_000, 1, 2_000, shuffled=True, answer="coef"),
        rolling("rolling-beta", 2_000_000, 1, answer="coef"),
        newey_west("newey-west", 500, 100_000, lags=5),
        clustered("clustered", 5_000_000, 5, 500_000),
        absorbed("absorb-two", 2_000_000, 10),
        absorbed("absorb-three", 2_000_000, 10),
        absorbed("absorb-chain", 2_000_000, 10),
        ridge_list("ridge-list", 20_000, 300, 50),
        ridge_list("ridge-targets", 2_000, 400, 10, 5_000),
        penalised(
            "lasso-stack",
            dimensions(100_000, 64, 8),
            partial(data.regression, 100_000, 64, 8),
            100_000 * (gram_flops(64, 8) + solve_flops(8)),
            lasso=0.2,
        ),
        constrained_targets("lasso-targets", 100, 20, 100_000, lasso=0.01),
        constrained_targets("non-negative", 200, 8, 100_000, bounds=(0, None)),
        penalised(
            "lasso-cv",
            dimensions(20_000, 100) + ", 5 folds",
            partial(data.correlated, 20_000, 100),
            gram_flops(20_000, 100) + 500 * 2 * 100**2,
            lasso="auto",
        ),
        descent("descent-tall", 500, 100_000, 50),
        descent("descent-stack", 500, 10_000, 100, 8),
        descent("descent-wide", 50, 3_000, 12_000),
    ]
}
