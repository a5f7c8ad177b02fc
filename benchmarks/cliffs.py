"""Look for inputs on which the time for each element jumps: python -m benchmarks.cliffs"""

import time
from functools import partial

import numpy as np

import fastlinreg as flr
from fastlinreg import _kernels

from . import data
from .edges import report_edges
from .extras import against
from .measure import best_time, best_times, describe_machine, settle
from .peers import columns_of
from .report import Check, Report, command_line, duration, times
from .sweeps import SWEEPS, report_sweep
from .workloads import WINDOW, WORKLOADS, dimensions, expect_singular_problems


def problem(layout, *shape):
    """A function and its arguments. After (rows, features) come the targets, keys or window."""
    if layout == "targets":
        return flr.fit, data.many_targets(*shape)
    if layout == "groups":
        return flr.fit_groups, data.grouped(*shape)
    if layout == "rolling":
        return flr.fit_rolling, data.regression(*shape[:2]) | {"window": shape[2]}
    return flr.fit, data.regression(*shape)


def compare_each_element(what, function, arguments, usual, bound):
    """Check the time for each element of X and y against that for the `usual` arguments."""
    seconds = best_times(partial(function, **arguments), partial(function, **usual))
    sizes = [np.prod(given["X"].shape) + np.prod(given["y"].shape) for given in (arguments, usual)]
    return Check(what, *against(seconds[0] / sizes[0], seconds[1] / sizes[1]), bound)


def other_forms(arguments):
    import pandas as pd
    import polars as pl

    X, y = arguments["X"], arguments["y"]
    yield "float32", {"X": X.astype(np.float32), "y": y.astype(np.float32)}
    yield "Fortran order", {"X": np.asfortranarray(X), "y": np.asfortranarray(y)}
    yield "weights", {"weights": data.weights(X.shape[:-1])}
    if y.ndim == 1:
        columns = columns_of(X, y)[1]
        for library in (pd, pl):
            frame = library.DataFrame(columns)
            yield f"{library.__name__} frame", {"X": frame[list(columns)[:-1]], "y": frame["y"]}
        # As a file is read: each chunk in memory of its own.
        parts = zip(np.array_split(X, 16), np.array_split(y, 16), strict=True)
        frame = pl.concat([pl.DataFrame(columns_of(*part)[1]) for part in parts], rechunk=False)
        yield "frame in 16 chunks", {"X": frame[list(columns)[:-1]], "y": frame["y"]}


def near():
    """Other sizes and forms of input cost at most twice the time for each element."""
    for layout, shape, *neighbours in [
        ("stack", (250_000, 16, 3), (250_000, 17, 3), (250_001, 15, 4)),
        ("stack", (25_000, 64, 8), (25_000, 65, 7), (25_000, 63, 9)),
        ("stack", (1_000, 500, 32), (1_000, 500, 33), (1_001, 501, 31)),
        ("tall", (600_000, 20), (600_001, 17), (400_000, 33)),
        ("tall", (50_000, 200), (50_001, 201)),
        ("targets", (500, 10, 25_000), (501, 7, 25_001)),
        ("groups", (1_000_000, 5, 12_500), (1_000_001, 7, 12_501)),
        ("rolling", (250_000, 5, WINDOW), (250_001, 7, WINDOW + 1)),
    ]:
        function, usual = problem(layout, *shape)
        name = f"{layout} {dimensions(*shape)}"
        for other in neighbours:
            arguments = problem(layout, *other)[1]
            yield compare_each_element(
                f"{name}: {dimensions(*other)}", function, arguments, usual, 2
            )
        for form, changes in other_forms(usual):
            yield compare_each_element(f"{name}: {form}", function, usual | changes, usual, 2)


def growth():
    """Ten times the data takes about ten times as long, and ten times the window no longer."""
    for what, layout, small, large, bound in [
        ("rows", "tall", (400_000, 20), (4_000_000, 20), 1.5),
        ("problems", "stack", (12_000, 64, 8), (120_000, 64, 8), 1.5),
        ("targets", "targets", (500, 10, 12_000), (500, 10, 120_000), 1.5),
        ("groups", "groups", (800_000, 5, 10_000), (8_000_000, 5, 100_000), 1.5),
        ("rolling rows", "rolling", (200_000, 5, WINDOW), (2_000_000, 5, WINDOW), 1.5),
        ("window", "rolling", (1_000_000, 5, WINDOW), (1_000_000, 5, 10 * WINDOW), 1.25),
    ]:
        function, usual = problem(layout, *small)
        arguments = problem(layout, *large)[1]
        name = f"ten times the {what}: time for each element"
        yield compare_each_element(name, function, arguments, usual, bound)


def busy_cores(call):
    settle()
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(5):
        call()
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def keys():
    """A huge group uses every core, and text keys add no more than `group_by` takes."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    arguments = data.grouped(2_000_000, 5, 25_000)
    numbers = arguments["groups"]
    skewed = np.where(data.generator(4).random(len(numbers)) < 0.9, 0, numbers)
    threads = flr.runtime_info()["threads"]
    for order, groups in [("shuffled", skewed), ("sorted", np.sort(skewed))]:
        busy = busy_cores(partial(flr.fit_groups, **arguments | {"groups": groups}))
        what = f"90% of the rows in one group, {order}: cores in use"
        yield Check(what, f"{busy:.2f} of {threads}", busy / threads, 0.75, at_least=True)

    text = ("store-" + pl.Series(numbers).cast(pl.String)).to_list()
    in_pandas, in_polars = pd.DataFrame({"key": text}), pl.DataFrame({"key": text})
    in_arrow = pa.table({"key": text})
    for library, frame, group_by in [
        ("pandas", in_pandas, lambda: in_pandas.groupby("key").size()),
        ("Polars", in_polars, lambda: in_polars.group_by("key").len()),
        ("Arrow", in_arrow, lambda: in_arrow.group_by("key").aggregate([([], "count_all")])),
    ]:
        by_text, by_number, theirs = best_times(
            partial(flr.fit_groups, **arguments | {"groups": frame["key"]}),
            partial(flr.fit_groups, **arguments),
            group_by,
        )
        added = max(by_text - by_number, 0)
        yield Check(f"time that text keys add, over {library} group_by", *against(added, theirs), 1)


def careful():
    """Doubled precision for every problem costs at most six times the usual."""
    hard, easy = data.ill_conditioned(100_000, 64, 8), data.regression(100_000, 64, 8)
    yield compare_each_element("stack-small, all ill-conditioned", flr.fit, hard, easy, 6)


def report_kernels(report):
    """Each workload on every kernel that the CPU can run, and on one thread against two."""
    from threadpoolctl import threadpool_limits

    kernels, active = flr.runtime_info()["kernels"], _kernels.active
    threads = {"1 thread": 8, "2 threads": 8, "gain": 5, "serial share": 5}
    report.table("Kernels and threads", {"workload": 15} | dict.fromkeys(kernels, 8) | threads)
    for workload in WORKLOADS.values():
        call = partial(workload.run, workload.make())
        timed = partial(best_time, seconds=0.15, calls=workload.calls)
        seconds = []
        for kernel in kernels:
            _kernels.active = kernel
            seconds.append(timed(call))
        _kernels.active = active
        for count in (1, 2):
            with threadpool_limits(count):
                seconds.append(timed(partial(call, threads=count)))
        gain = seconds[-2] / seconds[-1]
        serial = min(max(2 / gain - 1, 0), 1)  # by Amdahl's law; waiting for memory counts too
        report.row(workload.name, *map(duration, seconds), times(gain), f"{serial:.0%}")


CHECKS = {"near": near, "growth": growth, "keys": keys, "careful": careful}


def main():
    options = command_line(__doc__, [*CHECKS, *SWEEPS, "edges", "kernels"]).parse_args()
    expect_singular_problems()
    report = Report(options.markdown)
    report.facts(describe_machine())
    for name in options.names:
        if name in CHECKS:
            report.checks(CHECKS[name].__doc__.rstrip("."), CHECKS[name]())
        elif name in SWEEPS:
            report_sweep(report, SWEEPS[name])
        elif name == "edges":
            report_edges(report)
        else:
            report_kernels(report)


if __name__ == "__main__":
    main()
