"""Panels with absorbed keys; at sizes other than the workloads': python -m benchmarks.panels"""

from functools import partial
from importlib import import_module

import numpy as np

import fastlinreg as flr

from .measure import best_time, peak_allocation, require_agreement
from .report import Report, command_line, duration, megabytes, times

YEARS = 10
COLUMNS = {"workload": 16, "size": 16, "fastlinreg": 8, "peer": 16, "ratio": 6, "peak memory": 8}


def at_random(rng, workers, firms):
    return rng.integers(firms, size=(workers, YEARS))


def to_the_next_firm(rng, workers, firms):
    """A chain, along which information spreads one firm for each step of an iteration."""
    moves = (rng.random((workers, YEARS)) < 0.2).cumsum(axis=1)
    return np.minimum(rng.integers(firms, size=(workers, 1)) + moves, firms - 1)


def seldom(rng, workers, firms):
    """Few movers, and firms of very different sizes, as in registers of employment."""
    job = (rng.random((workers, YEARS)) < 0.05).cumsum(axis=1).clip(max=YEARS - 1)
    return np.take_along_axis(at_random(rng, workers, firms), job, axis=1) ** 2 // firms


MOVES = {"absorb-two": None, "absorb-three": at_random, "absorb-chain": to_the_next_firm}
MOVES["absorb-movers"] = seldom


def panel(move, m=2_000_000, n=10):
    """The arguments of `fit`: shuffled rows of workers and years, and a firm for each 250."""
    rng = np.random.default_rng(0)
    keys = list(np.divmod(np.arange(m), YEARS))
    keys += [] if move is None else [move(rng, m // YEARS, max(m // 250, 2)).ravel()]
    order = rng.permutation(m)
    keys, X = tuple(key[order] for key in keys), rng.standard_normal((m, n))
    effects = sum(rng.standard_normal(key.max() + 1)[key] for key in keys)
    X[:, 0] += effects / 2
    y = X @ np.linspace(1, 2, n) + effects + rng.standard_normal(m)
    return {"X": X, "y": y, "absorb": keys, "cov_type": "cluster", "clusters": keys[0]}


def feols(library, X, y, absorb, **_):
    """fereg and pyfixest take the same call. Making the frame is not timed."""
    import pandas as pd

    features = {f"x{at}": column for at, column in enumerate(X.T)}
    keys = {f"key{at}": key for at, key in enumerate(absorb)}
    formula = f"y ~ {' + '.join(features)} | {' + '.join(keys)}"
    frame = pd.DataFrame(features | keys | {"y": y})
    sparing = {"copy_data": False, "store_data": False, "lean": True}
    return partial(import_module(library).feols, formula, frame, vcov={"CRV1": "key0"}, **sparing)


def main():
    parser = command_line(__doc__, list(MOVES))
    parser.add_argument("--rows", type=int, default=2_000_000, help="a multiple of 10")
    parser.add_argument("--features", type=int, default=10)
    parser.add_argument("--peer", choices=["fereg", "pyfixest"], default="fereg")
    options = parser.parse_args()
    report = Report(options.markdown)
    report.table("Absorbed keys, with errors clustered by worker", COLUMNS)
    for name in options.names:
        arguments = panel(MOVES[name], options.rows, options.features)
        ours, theirs = partial(flr.fit, **arguments), feols(options.peer, **arguments)
        fit, other = ours(), theirs()
        require_agreement("slopes", fit.params, np.asarray(other.coef()))
        # Peers count one redundancy for each key, whatever the connected sets.
        require_agreement("errors", fit.stderr, np.asarray(other.se()), tolerance=1e-4)
        del fit, other
        seconds, peer = best_time(ours, 1), best_time(theirs, 1)
        report.row(
            name,
            f"{options.rows:,} x {options.features}",
            duration(seconds),
            f"{options.peer} {duration(peer)}",
            times(peer / seconds),
            megabytes(peak_allocation(ours)),
        )


if __name__ == "__main__":
    main()
