"""One size at a time, from small to large, beside a plain NumPy expression."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import fastlinreg as flr

from . import data, peers
from .measure import best_time, require_agreement
from .report import duration, figure, times

ELEMENTS = 4_000_000  # of X, where a sweep holds the amount of data steady


@dataclass(frozen=True)
class Sweep:
    title: str
    sizes: list[int]
    make: Callable[[int], dict]
    peer: Callable[..., peers.Run] = peers.numpy_solve
    function: str = "fit"
    tolerance: float = 1e-6


def stack(m, n, make=data.regression):
    return make(max(ELEMENTS // (m * n), 1), m, n)


def stack_of_width(n, make=data.regression):
    return stack(max(4 * n, 16), n, make)


def weighted(n):
    arguments = stack_of_width(n)
    return arguments | {"weights": data.weights(arguments["y"].shape)}


def with_gaps(n):
    arguments = stack_of_width(n)
    arguments["y"][data.generator(3).random(arguments["y"].shape) < 0.05] = np.nan
    return arguments | {"missing": "drop"}


def numpy_weighted(X, y, weights=None, **_):
    A = peers.with_ones(X)

    def call():
        scaled = (A * (~np.isnan(y) if weights is None else weights)[..., None]).mT
        return np.linalg.solve(scaled @ A, scaled @ np.nan_to_num(y)[..., None])[..., 0]

    return peers.Run("NumPy", call)


def numpy_qr(X, y):
    """The normal equation would keep no digits of an ill-conditioned problem."""
    A = peers.with_ones(X)

    def call():
        Q, R = np.linalg.qr(A)
        return np.linalg.solve(R, Q.mT @ y[..., None])[..., 0]

    return peers.Run("NumPy", call)


def numpy_rolling(X, y, window):
    """Differences of running sums, which lose digits as they go."""
    B = np.column_stack([peers.with_ones(X), y])

    def call():
        totals = np.cumsum(B[:, :-1, None] * B[:, None, :], axis=0)
        sums = totals[window - 1 :].copy()
        sums[1:] -= totals[:-window]
        params = np.full((len(B), B.shape[1] - 1), np.nan)
        params[window - 1 :] = np.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]
        return params

    return peers.Run("NumPy", call)


def groups_of(size):
    keys = data.generator(2).permutation(800_000) // size
    return data.regression(800_000, 5) | {"groups": keys}


def small_stacks(make):
    return lambda n: make(max(ELEMENTS // 4 // (4 * n * n), 1), 4 * n, n)


WIDTHS = [2, 8, 32, 64, 65, 128]
SWEEPS = {
    "sweep-features": Sweep(
        "One problem, by features",
        [1, 2, 4, 8, 16, 32, 64, 65, 128, 256, 512, 1000, 2000],
        lambda n: data.regression(max(ELEMENTS // n, 3 * n), n),
    ),
    "sweep-rows": Sweep(
        "One problem of 8 features, by rows",
        [9, 16, 100, 1_000, 10_000, 100_000, 1_000_000, 4_000_000],
        lambda m: data.regression(m, 8),
    ),
    "sweep-stack-features": Sweep(
        "A stack with four rows to a feature, by features",
        [1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 65, 128, 256],
        stack_of_width,
    ),
    "sweep-stack-rows": Sweep(
        "A stack of 8 features, by rows",
        [9, 10, 16, 64, 256, 1_000, 10_000, 100_000],
        lambda m: stack(m, 8),
        tolerance=1e-2,  # among so many square problems, some are too hard for NumPy's way
    ),
    "sweep-batch": Sweep(
        "A stack of 64 x 8, by problems",
        [1, 2, 8, 10, 100, 1_000, 10_000],
        lambda problems: data.regression(problems, 64, 8),
    ),
    "sweep-targets": Sweep(
        "500 x 10, by targets",
        [1, 2, 8, 10, 100, 1_000, 10_000],
        lambda targets: data.many_targets(500, 10, targets),
        peers.pinv_product,
    ),
    "sweep-groups": Sweep(
        "800,000 x 5 in shuffled groups, by rows in a group",
        [10, 32, 100, 1_000, 10_000, 400_000],
        groups_of,
        peers.bincounts,
        "fit_groups",
    ),
    "sweep-window": Sweep(
        "200,000 x 5 rolling, by window",
        [12, 64, 252, 2_520, 25_200, 100_000],
        lambda window: data.regression(200_000, 5) | {"window": window},
        numpy_rolling,
        "fit_rolling",
    ),
    "sweep-weights": Sweep("A weighted stack, by features", WIDTHS, weighted, numpy_weighted),
    "sweep-missing": Sweep(
        "A stack with 5% of y missing, by features", WIDTHS, with_gaps, numpy_weighted
    ),
    "sweep-ill": Sweep(
        "An ill-conditioned stack, by features",
        WIDTHS,
        small_stacks(data.ill_conditioned),
        numpy_qr,
    ),
    "sweep-singular": Sweep(
        "A singular stack, by features", WIDTHS, small_stacks(data.singular), peers.numpy_pinv
    ),
}


def report_sweep(report, sweep):
    columns = {"size": 9, "time": 8, "ns an element": 8, "NumPy's": 8, "ratio": 6, "remark": 16}
    report.table(sweep.title, columns)
    last_size, last_each = 1, np.inf
    for size in sweep.sizes:
        arguments = sweep.make(size)
        call, run = partial(getattr(flr, sweep.function), **arguments), sweep.peer(**arguments)
        what = f"{sweep.title}: {size}"
        require_agreement(what, call().params, run.read(run.call()), sweep.tolerance)
        theirs, ours = best_time(run.call, 0.04, at_least=1), best_time(call, 0.04)
        nanoseconds = 1e9 / (arguments["X"].size + arguments["y"].size)
        each = ours * nanoseconds
        # The arithmetic for each element may grow with the size, but no faster.
        jumps = each > last_each * max(1.5, min(1.25 * size / last_size, 2.5))
        remark = ", ".join(["jumps"] * jumps + ["NumPy wins"] * (theirs < ours))
        figures = figure(each), figure(theirs * nanoseconds), times(theirs / ours)
        report.row(f"{size:,}", duration(ours), *figures, remark)
        last_size, last_each = size, each
