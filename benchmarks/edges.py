"""Calls away from the workloads, at the shapes and options that suit the peers best."""

from functools import partial

import numpy as np

import fastlinreg as flr

from . import data, panels, peers
from .measure import best_times, require_agreement
from .report import duration, times
from .sweeps import numpy_weighted
from .workloads import dimensions


def plain(*shape):
    return dimensions(*shape), data.regression(*shape), peers.numpy_solve


def wide(*shape):
    arguments = data.regression(*shape) | {"intercept": False}
    return f"{dimensions(*shape)}, no intercept", arguments, peers.numpy_dual


def weighted(*shape):
    arguments = data.regression(*shape)
    weights = data.weights(arguments["y"].shape)
    return f"{dimensions(*shape)}, weights", arguments | {"weights": weights}, numpy_weighted


def robust(m, n):
    arguments = data.regression(m, n) | {"cov_type": "hc1"}
    return f"{dimensions(m, n)}, HC1", arguments, peers.numpy_sandwich


def clustered(m, n):
    arguments = data.clustered(m, n, m // 30) | {"cov_type": "cluster"}
    return f"{dimensions(m, n)}, clustered", arguments, peers.numpy_sandwich


def targets(m, n, count):
    size = f"{dimensions(m, n)}, {count:,} targets"
    return size, data.many_targets(m, n, count), peers.pinv_product


def curves(m, count):
    def peer(X, y, **_):
        return peers.masked_products(X ** [1, 2], y)

    arguments = data.many_targets(m, 1, count, 0.1) | {"missing": "drop", "degree": 2}
    return f"{dimensions(m, 1)}, degree 2, {count:,} targets with gaps", arguments, peer


def sparse(m, n, ridge):
    size = f"sparse {dimensions(m, n)}, ridge {ridge:g}"
    return size, data.sparse_rows(m, n, 10) | {"ridge": ridge}, peers.sklearn_sparse_ridge


def panel(name, m):
    arguments = panels.panel(panels.MOVES[name], m, 10)
    return f"{name}, {dimensions(m, 10)}", arguments, peers.fereg_absorbed


CASES = [
    partial(plain, 100, 5),
    partial(plain, 1_000, 8),
    partial(plain, 10_000, 8),
    partial(plain, 10, 64, 8),
    partial(weighted, 100, 5),
    partial(plain, 70, 64),
    partial(plain, 500, 100),
    partial(plain, 1_010, 1_000),
    partial(plain, 5_000, 1_000),
    partial(plain, 60, 512, 128),
    partial(robust, 3_000, 30),
    partial(robust, 20_000, 300),
    partial(clustered, 3_000, 30),
    partial(clustered, 20_000, 300),
    partial(wide, 60, 30_000),
    partial(wide, 300, 2_000),
    partial(wide, 20, 200, 1_000),
    partial(targets, 500, 10, 10),
    partial(targets, 500, 10, 1_000),
    partial(targets, 500, 100, 20_000),
    partial(curves, 360, 20_000),
    partial(sparse, 100_000, 5_000, 0.0),
    partial(sparse, 100_000, 5_000, 1e-6),
    partial(sparse, 20_000, 500, 1.0),
    partial(sparse, 2_000, 50_000, 1.0),
    partial(panel, "absorb-two", 20_000),
    partial(panel, "absorb-three", 20_000),
    partial(panel, "absorb-chain", 20_000),
]


FIGURES = {peers.sklearn_sparse_ridge: "coef", peers.numpy_sandwich: "stderr"}
STEP_SIZES = [(300, 6), (400_000, 30), (20_000, 300)]


def later_steps(m, n):
    """Each of our calls, with the same in a line of NumPy."""
    X, y = data.regression(m, n).values()
    fit = flr.fit(X, y)
    params, coef, bias = fit.params, fit.coef, fit.intercept
    return {
        "predict": (partial(fit.predict, X), lambda: X @ coef + bias),
        "residuals": (partial(fit.residuals, X, y), lambda: y - (X @ coef + bias)),
        "cost": (partial(flr.cost, X, y, params), lambda: np.mean((X @ coef + bias - y) ** 2) / 2),
    }


def report_edges(report):
    def row(what, ours, name, peer):
        mine, theirs = best_times(ours, peer)
        report.row(what, duration(mine), f"{name} {duration(theirs)}", times(theirs / mine))

    columns = {"call": 40, "fastlinreg": 8, "peer": 24, "ratio": 6}
    report.table("Away from the workloads", columns)
    for case in CASES:
        what, arguments, peer = case()
        ours, run = partial(flr.fit, **arguments), peer(**arguments)
        figure = getattr(ours(), FIGURES.get(peer, "params"))
        require_agreement(what, figure, run.read(run.call()), 1e-5)
        row(what, ours, run.name, run.call)
    for shape in STEP_SIZES:
        for step, (ours, peer) in later_steps(*shape).items():
            require_agreement(step, ours(), peer())
            row(f"{step}, {dimensions(*shape)}", ours, "NumPy", peer)
