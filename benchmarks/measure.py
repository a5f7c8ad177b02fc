"""Clocks, memory, and the limits of the machine."""

import os
import platform
import time
import timeit
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata

import numpy as np

import fastlinreg as flr

LIBRARIES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "numba",
    "pandas",
    "polars",
    "polars-ds",
    "statsmodels",
    "fereg",
    "pyfixest",
    "dask",
    "xarray",
    "duckdb",
    "spams-bin",
]


def settle():
    """Wait for idle threads of BLAS, OpenMP or TBB to stop spinning: they slow whoever is next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def best_time(call, seconds=0.5, at_least=2, calls=1):
    """The least time for one call, out of as many as fit in `seconds`."""
    settle()
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < deadline:
        times.append(timeit.timeit(call, number=calls) / calls)
    return min(times)


def best_times(*calls, seconds=0.1, rounds=2):
    """`best_time` of each, taken in turns so that a slow spell of the machine hits them all."""
    turns = [[best_time(call, seconds / rounds) for call in calls] for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def peak_allocation(call):
    """The most bytes that a call holds at once, its result included.

    The kernels take their scratch memory from Python, so tracemalloc sees it with NumPy's.
    """
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def require_agreement(what, ours, theirs, tolerance=1e-6):
    """Stop, rather than compare the times of different answers."""
    atol = tolerance * np.nanmax(np.abs(ours))
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=atol, strict=True, err_msg=what)


@dataclass(frozen=True)
class Limits:
    """Rates for each second, on all cores."""

    read: float  # bytes
    first_touch: float  # bytes written to fresh memory
    dgemm: float  # floating-point operations

    @classmethod
    def measure(cls):
        threads = flr.runtime_info()["threads"]
        values, square = np.ones(2**26), np.ones((2048, 2048))
        with ThreadPoolExecutor(threads) as pool:

            def on_parts(work, array):
                return list(pool.map(work, np.array_split(array, threads)))

            readers = [
                lambda: on_parts(np.max, values),
                lambda: values @ values,
                lambda: values.reshape(-1, 2048) @ square[0],
            ]
            read = min(best_time(reader, 0.3) for reader in readers)
            touch = best_time(lambda: on_parts(lambda part: part.fill(1), np.empty(2**24)))
        product = best_time(lambda: square @ square.copy(), 1)  # a copy, or NumPy may use dsyrk
        return cls(values.nbytes / read, 8 * 2**24 / touch, 2 * 2048**3 / product)

    def least_time(self, read, written, flops):
        """The time that no program beats, and what sets it."""
        memory = read / self.read + written / self.first_touch
        return max((memory, "memory"), (flops / self.dgemm, "arithmetic"))

    def __str__(self):
        return (
            f"reading {self.read / 1e9:.1f} GB/s, first touch {self.first_touch / 1e9:.1f} GB/s, "
            f"dgemm {self.dgemm / 1e9:.0f} GFLOP/s"
        )


def describe_machine():
    from cpuinfo import get_cpu_info
    from threadpoolctl import threadpool_info

    runtime = flr.runtime_info()
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')} kernel)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    installed = {
        package.name.replace("_", "-"): package.version for package in metadata.distributions()
    }
    versions = [f"{name} {installed[name]}" for name in LIBRARIES if name in installed]
    return {
        "CPU": f"{get_cpu_info().get('brand_raw', platform.machine())}, {os.cpu_count()} cores",
        "fastlinreg": f"{runtime['kernel']} kernel, {runtime['threads']} threads",
        "BLAS": ", ".join(sorted(blas)) or "the system's",
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }
