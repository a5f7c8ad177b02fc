"""What robust errors, the steps after a fit, and data in pieces may cost."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from functools import partial
from types import SimpleNamespace

import numpy as np

import fastlinreg as flr

from . import data
from .adapters import ADAPTERS
from .measure import best_time, best_times, peak_allocation, require_agreement
from .peers import columns_of, with_ones
from .report import Check, duration, megabytes
from .workloads import WORKLOADS

PIECE = 250_000  # rows


def against(ours, other):
    return f"{duration(ours)} against {duration(other)}", ours / other


def robust_errors():
    for name in ["stack-tiny", "stack-small", "stack-medium"]:
        arguments = WORKLOADS[name].make()
        default, robust = (
            partial(flr.fit, **arguments),
            partial(flr.fit, **arguments, cov_type="hc3"),
        )
        require_agreement("HC3", default().params, robust().params)
        seconds = best_times(robust, default, seconds=0.6)
        yield Check(f"{name}: time with HC3 over the default's", *against(*seconds), 3)
        extra, size = peak_allocation(robust) - peak_allocation(default), arguments["X"].nbytes
        measured = f"{megabytes(max(extra, 0))} beside {megabytes(size)}"
        yield Check(f"{name}: HC3's extra memory over X's", measured, max(extra, 0) / size, 0.1)


def steps_after(X, y):
    """The most fits that each may take, and its call on a ``Fit`` that has derived nothing yet."""
    plain, whole = flr.fit(X, y), flr.fit(X, y, full_cov=True)
    return {
        "predict": (1.5, lambda: copy(plain).predict(X)),
        "residuals": (1.5, lambda: copy(plain).residuals(X, y)),
        "cost": (1.5, lambda: flr.cost(X, y, plain.params)),
        "predict_interval": (5, lambda: copy(whole).predict_interval(X)),
        "conf_int": (2, lambda: copy(plain).conf_int()),
        "repr": (2, lambda: repr(copy(plain))),
        "to_frame()": (2, lambda: copy(plain).to_frame()),
        "to_frame(long=True)": (10, lambda: copy(plain).to_frame(long=True)),
        "ten ridges": (10, lambda: flr.fit(X, y, ridge=np.geomspace(0.01, 100, 10))),
    }


def following_steps():
    X, y = WORKLOADS["stack-tiny"].make().values()
    for name, (most, step) in steps_after(X, y).items():
        seconds = best_times(step, partial(flr.fit, X, y), seconds=0.3)
        yield Check(f"stack-tiny: {name} over the fit", *against(*seconds), most)


def small_inputs():
    import pandas as pd
    import polars as pl

    X, y = data.regression(100, 3).values()
    names, columns = columns_of(X, y)
    frame = pd.DataFrame(columns)
    return SimpleNamespace(
        X=X,
        y=y,
        names=names,
        formula="y ~ " + " + ".join(names),
        pandas=frame,
        polars=pl.DataFrame(columns),
        features=frame[names],
        target=frame["y"],
        row=frame[names][:1],
        fit=flr.fit(frame[names], frame["y"]),
        accumulator=flr.Accumulator().update(X, y),
    )


SMALL_CALLS = {
    "a fit of a pandas frame and series": lambda on: flr.fit(on.features, on.target),
    "a fit of names in a pandas frame": lambda on: flr.fit(on.names, "y", data=on.pandas),
    "a fit of names in a Polars frame": lambda on: flr.fit(on.names, "y", data=on.polars),
    "a fit of a formula": lambda on: flr.fit(on.formula, data=on.pandas),
    "predict for one row": lambda on: on.fit.predict(on.X[:1]),
    "predict for one row of a frame": lambda on: on.fit.predict(on.row),
    "update by one row": lambda on: on.accumulator.update(on.X[:1], on.y[:1]),
}


def small_calls():
    """Beside a repeated fit of the same arrays."""
    inputs = small_inputs()
    for name, call in SMALL_CALLS.items():
        seconds = best_times(partial(call, inputs), partial(flr.fit, inputs.X, inputs.y))
        yield Check(f"100 x 3: {name} over a fit of arrays", *against(*seconds), 5)


def stream(rows):
    """Fit fresh pieces of 10 features. Return the time in `update`, and the process's peak."""
    import resource

    accumulator, seconds = flr.Accumulator(), 0.0
    for seed in range(rows // PIECE):
        piece = data.regression(PIECE, 10, seed=seed)
        start = time.perf_counter()
        accumulator.update(**piece)
        seconds += time.perf_counter() - start
    fit = accumulator.fit()
    require_agreement("the stream", data.true_coef(10), fit.coef, tolerance=6 * fit.stderr.max())
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def streaming():
    def in_own_process(rows):
        # A child of the fork server, since our own children inherit our peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(stream, rows).result()

    (_, small_peak), (seconds, peak) = in_own_process(10**7), in_own_process(10**8)
    measured = f"{megabytes(peak)}; {duration(seconds)} in update"
    yield Check("streaming 100,000,000 x 10: the process's peak in MB", measured, peak / 1e6, 300)
    measured = f"{megabytes(peak)} against {megabytes(small_peak)}"
    yield Check("that peak over the peak at a tenth of the rows", measured, peak / small_peak, 1.05)


def accumulate(X, y, rows):
    accumulator = flr.Accumulator()
    for start in range(0, len(X), rows):
        accumulator.update(X[start : start + rows], y[start : start + rows])
    return accumulator


def updates():
    arguments = data.regression(2_000_000, 10)
    whole = partial(flr.fit, **arguments)
    for rows in [2_000_000, 100_000]:
        in_pieces = partial(accumulate, **arguments, rows=rows)
        require_agreement("update", whole().params, in_pieces().fit().params, 1e-10)
        seconds = best_times(in_pieces, whole, seconds=0.6)
        yield Check(f"2,000,000 x 10: update by {rows:,} rows over fit", *against(*seconds), 5)


def dask_tall():
    import dask.array as da
    from threadpoolctl import threadpool_limits

    import fastlinreg.dask

    X, y = data.regression(4_000_000, 20).values()
    X, A, y = (
        da.from_array(array, chunks=(PIECE, -1)[: array.ndim], name=False).persist()
        for array in (X, with_ones(X), y)
    )

    def theirs():
        with threadpool_limits(1):  # Dask's threads already fill every core
            return np.asarray(da.linalg.lstsq(A, y)[0])

    ours = partial(fastlinreg.dask.fit, X, y)
    require_agreement("Dask", ours().params, theirs())
    measured = against(best_time(theirs, at_least=1), best_time(ours, 1))
    yield Check("4,000,000 x 20: dask.array's lstsq over ours", *measured, 3, at_least=True)


EXTRAS = {
    "hc3": robust_errors,
    "following": following_steps,
    "small-calls": small_calls,
    "streaming": streaming,
    "update": updates,
    "dask": dask_tall,
} | ADAPTERS
