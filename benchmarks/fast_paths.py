"""Switch off each fast path in turn, and print its gain: python -m benchmarks.fast_paths

A fast path is code that only makes some calls quicker, since a more general way gives the same
answer. It is worth its upkeep only if it makes a whole call at least 1.5 times as fast. Each path
is timed on a call that it was written for, on every instruction set that the CPU has.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np

import fastlinreg as flr

from . import data
from .measure import best_time, require_agreement
from .report import Report, command_line, duration, times
from .workloads import WORKLOADS, dimensions, expect_singular_problems

LEAST_GAIN = 1.5


@dataclass(frozen=True)
class FastPath:
    name: str
    size: str
    prepare: Callable[[], Callable]  # makes the data, and returns the call
    switched_off: Callable[[], AbstractContextManager]
    calls: int = 1  # in one timing, where a single call is too short for the clock


def without_route(name):
    def switched_off():
        from fastlinreg._plan import forced

        return forced(off=(name,))

    return switched_off


def replaced(target, value):
    return partial(mock.patch, f"fastlinreg.{target}", value)


def without_unchecked_steps():
    from fastlinreg._kernels import build_of

    return mock.patch.object(build_of("descent"), "max_unchecked_terms", 0)


def on_workload(name, workload, switched_off):
    workload = WORKLOADS[workload]
    return FastPath(
        name,
        workload.size,
        lambda: partial(workload.run, workload.make()),
        switched_off,
        workload.calls,
    )


def on_arrays(name, shape, switched_off, function=flr.fit, note="", calls=1, **options):
    def prepare():
        return partial(function, **data.regression(*shape), **options)

    return FastPath(name, dimensions(*shape) + note, prepare, switched_off, calls)


def on_targets(name, shape, switched_off, note="", **options):
    def prepare():
        return partial(flr.fit, **data.many_targets(*shape), **options)

    size = f"{dimensions(*shape[:2])}, {shape[2]:,} targets{note}"
    return FastPath(name, size, prepare, switched_off)


def descent_on_columns(X, y):
    """Return a descent on a Fortran-ordered copy of X."""
    options = {"method": "conjugate", "max_iter": 15, "tol": 0}
    return partial(flr.gradient_descent, np.asfortranarray(X), y, **options)


def targets_in_a_frame(X, y):
    import polars as pl

    return partial(flr.fit, X, pl.DataFrame(y, orient="row"))


def with_an_instrument(X, y):
    """Return a fit in which the last column of X is the instrument for the one before it."""
    X, D, Z = X[:, :-2], X[:, -2] + X[:, -1], X[:, -1]
    return partial(flr.fit, X, y, endogenous=D, instruments=Z, cov_type="hc1")


def cost_at_ones(X, y):
    return flr.cost(X, y, np.ones(X.shape[-1] + 1))


def on_words(name, shape, switched_off, lasso, copies=0):
    """A lasso on rows like those of a text. The first columns of X are there twice."""

    def prepare():
        from scipy import sparse

        (m, n), rng, length = shape, np.random.default_rng(0), 20
        words = (n ** rng.random(m * length)).astype(np.int32) - 1
        X = sparse.csr_array((rng.random(len(words)), words, np.arange(m + 1) * length), shape)
        X.sum_duplicates()
        y = X @ rng.standard_normal(n) + rng.standard_normal(m)
        return partial(flr.fit, sparse.hstack([X, X[:, :copies]], "csr"), y, lasso=lasso)

    return FastPath(name, f"{dimensions(*shape)}, sparse", prepare, switched_off)


def in_lasso(target, value):
    return replaced(f"_solvers.lapack.{target}", value)


WITHOUT_COLUMN_SOLVER = in_lasso("working_set._LARGEST_SET", math.inf)
RIDGES = np.geomspace(0.1, 1e4, 30)
MANY_TARGETS = without_route("many targets")
PATHS = [
    on_workload("targets-projected", "targets", MANY_TARGETS),
    on_workload("targets-with-gaps", "targets-missing", MANY_TARGETS),
    on_workload(
        "targets-downdate", "targets-missing", replaced("_solvers.lanes.targets.FEW_GAPS", 0)
    ),
    on_workload("targets-newey-west", "newey-west", MANY_TARGETS),
    on_workload("targets-constrained", "non-negative", MANY_TARGETS),
    on_targets(
        "targets-one-covariance",
        (500, 10, 20_000),
        replaced("_plan._LEAST_SHARING", math.inf),
        ", full_cov",
        full_cov=True,
    ),
    on_targets(
        "targets-float64-basis",
        (4_000, 80, 300),
        replaced("_solvers.lanes.targets._LEAST_TERMS_FOR_FLOAT64", math.inf),
    ),
    on_workload("wide-in-lanes", "stack-wide", without_route("wide in the lanes")),
    on_workload("sums-by-key", "slope-by-key", without_route("sums by key")),
    on_arrays(
        "sliding-windows",
        (50_000, 5),
        without_route("sliding windows"),
        flr.fit_rolling,
        ", window 252",
        window=252,
    ),
    on_arrays(
        "expanding-moments",
        (40_000, 3),
        without_route("fourth moments"),
        flr.fit_rolling,
        ", expanding, HC1",
        window=None,
        cov_type="hc1",
    ),
    on_arrays(
        "cluster-scores",
        (100_000, 20),
        replaced("_cov.scores._LEAST_PRODUCTS", math.inf),
        note=", two keys of clusters",
        cov_type="cluster",
        clusters=(np.arange(100_000) % 5_000, np.arange(100_000) % 23),
    ),
    on_arrays(
        "robust-scores",
        (100_000, 80),
        replaced("_cov.scores._FEATURES_FOR_HC", ()),
        note=", HC1",
        cov_type="hc1",
    ),
    FastPath(
        "instruments-lone",
        dimensions(300_000, 5) + ", one instrument, HC1",
        lambda: with_an_instrument(**data.regression(300_000, 7)),
        replaced("_estimators.instruments.lone._MOST_COLUMNS", 0),
    ),
    on_targets(
        "absorb-stacked-targets",
        (360, 1, 500, 0.1),
        replaced("_estimators.absorb.stacked._FAMILY_VALUES", 0),
        " with gaps, absorbed",
        missing="drop",
        absorb=np.arange(360) % 60,
    ),
    on_targets(
        "absorb-indicators",
        (360, 1, 5_000, 0.1),
        replaced("_estimators.absorb.indicators._MOST_COLUMNS", 0),
        " with gaps, 12 levels",
        missing="drop",
        absorb=np.arange(360) % 12,
    ),
    FastPath(
        "polars-wide-frame",
        dimensions(250, 5) + ", 50,000 targets",
        lambda: targets_in_a_frame(**data.many_targets(250, 5, 50_000)),
        replaced("_data.buffers._MANY_COLUMNS", math.inf),
    ),
    on_arrays("lanes-of-many-terms", (64, 300, 128), without_route("lanes")),
    on_arrays(
        "thread-for-each",
        (16, 900, 600),
        replaced("_solvers.lapack.problems._LEAST_POOLED_WORK", math.inf),
    ),
    on_workload("prepared-call", "one-100", without_route("bounded descent")),  # any switch does
    on_words("lasso-by-columns", (10_000, 5_000), WITHOUT_COLUMN_SOLVER, 2e-4),
    on_arrays("net-on-rows", (100, 4_000), WITHOUT_COLUMN_SOLVER, lasso=1e-3, ridge=100),
    on_words(
        "lasso-float64-sums", (50_000, 300), in_lasso("gram_solver._MOST_SPARSE_TERMS", 0), 2e-3
    ),
    on_words(
        "lasso-copies",
        (5_000, 500),
        in_lasso("working_set._TargetPath.merge_copies", lambda path: False),
        5e-4,
        copies=3,
    ),
    on_workload("bounded-descent", "sparse-ridge", without_route("bounded descent")),
    FastPath(
        "empty-columns",
        dimensions(3_000, 100_000) + ", 5 in a row",
        lambda: partial(flr.fit, **data.sparse_rows(3_000, 100_000, 5), ridge=1.0),
        replaced("_solvers.descent.bounded._FEW_PER_COLUMN", 0),
    ),
    on_arrays(
        "ridges-in-lanes",
        (5_000, 100, 8),
        replaced("_solvers.lanes.spans._choose_by_spectrum", lambda job, spans, out: spans),
        note=", 30 ridges",
        ridge=RIDGES,
    ),
    on_arrays(
        "ridges-tall",
        (3_000, 300),
        replaced("_solvers.lapack.spectral.leave_one_out", lambda *_, **__: np.empty((0, 1))),
        note=", 30 ridges",
        ridge=RIDGES,
    ),
    on_arrays(
        "ridges-wide",
        (500, 3_000),
        replaced("_solvers.lapack.dual._LEAST_SPECTRAL", math.inf),
        note=", 30 ridges",
        ridge=RIDGES,
    ),
    on_workload(
        "ridges-screened",
        "ridge-targets",
        replaced("_solvers.lapack.spectral._LEAST_SCREENED", math.inf),
    ),
    on_workload("descent-unchecked-steps", "descent-stack", without_unchecked_steps),
    on_arrays(
        "descent-krylov-reuse",
        (3_000, 1_500),
        replaced("_solvers.descent.krylov.MIN_VALUES", math.inf),
        flr.gradient_descent,
        ", five rates",
        learning_rate=[0.01, 0.02, 0.05, 0.1, 0.2],
        max_iter=50,
        tol=0,
    ),
    FastPath(
        "descent-by-columns",
        dimensions(3_000, 1_500) + ", Fortran order",
        lambda: descent_on_columns(**data.regression(3_000, 1_500)),
        replaced("_data.source.dense.is_stored_by_columns", lambda X: False),
    ),
    on_arrays(
        "cost-direct",
        (100_000, 50),
        replaced("_solvers.descent.costs._direct_costs", lambda *_, **__: None),
        cost_at_ones,
    ),
    on_arrays(
        "cost-small",
        (100, 3),
        replaced("_solvers.descent.costs._SMALL_VALUES", 0),
        cost_at_ones,
        calls=100,
    ),
]


def measure(path, call):
    """Return the call's time with the path and without it, once their answers have agreed."""

    def answer_and_time():
        result = call()
        seconds = best_time(call, 0.15, at_least=2, calls=path.calls)
        return np.asarray(getattr(result, "params", result)), seconds

    answer, with_path = answer_and_time()
    with path.switched_off():
        other, without = answer_and_time()
    require_agreement(path.name, answer, other)
    return with_path, without


def main():
    from fastlinreg import _kernels

    paths = {path.name: path for path in PATHS}
    options = command_line(__doc__.splitlines()[0], paths).parse_args()
    expect_singular_problems()
    report = Report(options.markdown)
    columns = {"fast path": 23, "call": 40, "kernel": 8, "with": 8, "without": 8, "gain": 6}
    report.table("The gain of each fast path", columns | {"verdict": 10})
    for name in options.names:
        path = paths[name]
        call = path.prepare()
        for kernel in flr.runtime_info()["kernels"]:
            with mock.patch.object(_kernels, "active", kernel):
                with_path, without = measure(path, call)
            gain = without / with_path
            verdict = "" if gain >= LEAST_GAIN else f"UNDER {LEAST_GAIN}x"
            figures = duration(with_path), duration(without), times(gain)
            report.row(name, path.size, kernel, *figures, verdict)


if __name__ == "__main__":
    main()
