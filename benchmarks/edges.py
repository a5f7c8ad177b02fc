"""Calls away from the workloads, at the shapes and options that suit the peers best."""

from functools import partial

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


def report_edges(report):
    columns = {"call": 40, "fastlinreg": 8, "peer": 24, "ratio": 6}
    report.table("Away from the workloads", columns)
    for case in CASES:
        what, arguments, peer = case()
        ours, run = partial(flr.fit, **arguments), peer(**arguments)
        figure = "coef" if peer is peers.sklearn_sparse_ridge else "params"
        require_agreement(what, getattr(ours(), figure), run.read(run.call()), 1e-5)
        mine, theirs = best_times(ours, run.call)
        report.row(what, duration(mine), f"{run.name} {duration(theirs)}", times(theirs / mine))
