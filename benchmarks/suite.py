"""What asv tracks from commit to commit: time, peak memory, and the error on hard cases."""

import inspect
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

import fastlinreg as flr

from . import adapters, data
from .extras import SMALL_CALLS, accumulate, small_inputs, steps_after
from .workloads import WORKLOADS, expect_singular_problems

# asv takes any rise for a regression. Errors under this floor, a hundredth of what we promise,
# move with the order of a sum and say nothing.
ERROR_FLOOR = 1e-12


@cache  # asv calls `setup` again before every sample
def prepared(name):
    expect_singular_problems()
    if name == "hc3":
        arguments = WORKLOADS["stack-small"].make()
        return lambda: flr.fit(**arguments, cov_type="hc3")
    if name == "careful":
        arguments = data.ill_conditioned(25_000, 64, 8)
        return lambda: flr.fit(**arguments)
    if name == "update":
        arguments = data.regression(2_000_000, 10)
        return lambda: accumulate(**arguments, rows=100_000).fit()
    workload = WORKLOADS[name]
    arguments = workload.make()
    if arguments.keys() - inspect.signature(getattr(flr, workload.function)).parameters.keys():
        raise NotImplementedError  # asv then skips it, in a commit that lacks an option
    return lambda: [workload.run(arguments) for _ in range(workload.calls)]


class Workloads:
    params = (*WORKLOADS, "hc3", "careful", "update")
    param_names = ("workload",)
    # Several short rounds, which asv interleaves between commits, even out a noisy machine.
    rounds = 3
    repeat = (3, 10, 0.4)
    warmup_time = 0.05

    def setup(self, name):
        self.call = prepared(name)

    def time_call(self, name):
        self.call()

    def peakmem_call(self, name):
        self.call()


class Steps:
    """What follows a fit of a million problems."""

    params = tuple(steps_after(*data.regression(8, 16, 3).values()))
    param_names = ("step",)
    rounds, repeat = 3, (3, 10, 0.4)

    def setup(self, step):
        expect_singular_problems()
        self.call = _steps()[step][1]

    def time_step(self, step):
        self.call()


@cache
def _steps():
    return steps_after(*WORKLOADS["stack-tiny"].make().values())


class SmallCalls:
    params = tuple(SMALL_CALLS)
    param_names = ("call",)
    rounds, repeat = 3, (3, 10, 0.4)

    def setup(self, call):
        if "formula" in call and not hasattr(flr.Fit, "formula"):
            raise NotImplementedError
        self.call = partial(SMALL_CALLS[call], small_inputs())

    def time_call(self, call):
        self.call()


class Adapters:
    params = ("xarray", "polars")
    param_names = ("library",)
    rounds, repeat = 3, (3, 10, 0.4)

    def setup(self, library):
        if not find_spec(f"fastlinreg.{library}"):
            raise NotImplementedError
        make = adapters.cube_trends if library == "xarray" else adapters.residuals_over_keys
        self.call = make()[1]

    def time_call(self, library):
        self.call()


def timeraw_import():
    return "import fastlinreg", "import numpy"  # the second is not timed


timeraw_import.rounds = 3
timeraw_import.repeat = 4
timeraw_import.number = 1


def known_answer(X, coef):
    """Rows whose exact least-squares answer is `coef`, in any stretch of whole pairs.

    Each row comes twice, with opposite residuals. All values are integers that floats hold.
    """
    residuals = data.generator().integers(1, 100, len(X))[:, None] * [1, -1]
    X = np.repeat(X, 2, axis=0)
    return X.astype(float), (7 + X @ coef + residuals.ravel()).astype(float)


def hard_case(name):
    """Integer features, and the coefficients to recover."""
    base, first, second = data.generator(5).integers(-1000, 1000, (3, 4000))
    columns, coef = {
        "timestamps": ([4 * 10**12 + base, first], [2, -3]),
        "units": ([10**9 * base, first, second], [1, 10**9, -(10**9)]),
        "condition-1e3": ([10**3 * base, 10**3 * base + first, second], [2, -3, 1000]),
        "condition-1e9": ([10**9 * base, 10**9 * base + first, second], [2, -3, 1000]),
        "singular": ([base, 2 * base, first], [1, 2, -3]),  # the smallest solution
        "powers": ([(base % 21) ** power for power in range(1, 8)], [1] * 7),
    }[name]
    return np.column_stack(columns), np.array(coef)


def coefficients(layout, X, y):
    if layout == "single":
        return flr.fit(X, y).coef
    if layout == "stack":
        return flr.fit(X.reshape(40, 200, -1), y.reshape(40, 200)).coef
    if layout == "groups":
        return flr.fit_groups(X, y, np.arange(len(y)) // 2 % 40).coef
    if layout == "rolling":
        return flr.fit_rolling(X, y, 200).coef[199::2]
    return accumulate(X, y, rows=333).fit().coef


class Errors:
    params = (
        ("timestamps", "units", "condition-1e3", "condition-1e9", "singular", "powers"),
        ("single", "stack", "groups", "rolling", "pieces"),
    )
    param_names = ("case", "layout")
    unit = "relative error"

    def track_coef(self, case, layout):
        """In standardised units, relative to the largest coefficient or the spread of y."""
        expect_singular_problems()
        features, coef = hard_case(case)
        X, y = known_answer(features, coef)
        errors = np.abs(coefficients(layout, X, y) - coef) * X.std(axis=0)
        error = errors.max() / max(np.max(np.abs(coef) * X.std(axis=0)), y.std())
        if np.isnan(error):  # which asv would take for a skipped benchmark
            raise ArithmeticError(f"{case} has no answer as {layout}")
        return max(float(error), ERROR_FLOOR)
