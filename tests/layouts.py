"""One problem, placed among others in each of the ways that lead to a different route.

A placing takes (X, y, weights, rng, options) and returns the Fit of that problem alone.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from checks import assert_exact, quietly
from exact import exact_fit
from scipy import sparse

import fastlinreg as flr
from fastlinreg._plan import forced

# Small calls go straight to double-double. A call of this many numbers tries float64 first.
CROWD = 20_000


def _noise(rng, shape, like):
    return (rng.random(shape) * 4 - 1).astype(like.dtype)


def _among(rng, values, count, at, axis):
    others = _noise(rng, (count, *values.shape), values)
    others[at] = values
    return np.ascontiguousarray(np.moveaxis(others, 0, axis))


def _between(rng, X, y, weights, before, after):
    """Add unrelated rows before and after the problem's."""

    def pad(values):
        ends = [_noise(rng, (count, *values.shape[1:]), values) for count in (before, after)]
        return np.concatenate([ends[0], values, ends[1]])

    ones = None if weights is None else np.r_[np.ones(before), weights, np.ones(after)]
    return pad(X), pad(y), ones


def _alone(X, y, weights, rng, options):
    return flr.fit(X, y, weights=weights, **options)


def _crowd(X):
    """How many problems of this size make a crowd."""
    return 3 + CROWD // (X.size + len(X))


def _stack(X, y, weights, rng, options):
    count = 8 + _crowd(X)
    X, y = _among(rng, X, count, 9, 0), _among(rng, y, count, 9, 0)
    return flr.fit(X, y, weights=weights, **options)[9]


def _stack_with_targets(X, y, weights, rng, options):
    count, y = _crowd(X) // 2 + 2, _among(rng, y, 3, 2, -1)
    X, y = _among(rng, X, count, 1, 0), _among(rng, y, count, 1, 0)
    return flr.fit(X, y, weights=weights, **options)[1, 2]


def _targets(count, X, y, weights, rng, options):
    count = count or 16 + _crowd(X)
    return flr.fit(X, _among(rng, y, count, count - 2, -1), weights=weights, **options)[count - 2]


def _targets_with_gaps(X, y, weights, rng, options, *, foreign):
    """The design has two more rows, on which the problem's target is missing."""
    wider, y, weights = _between(rng, X, y, weights, 1, 1)
    if not foreign:
        wider[[0, -1]] = X[[-1, len(X) // 2]]
    count = 16 + _crowd(X)
    Y = _among(rng, y, count, 1, -1)
    gaps = np.zeros(Y.shape, bool)
    gaps[[0, -1], 1] = True
    gaps[:, 2:] = rng.random((len(Y), count - 2)) < 0.05
    Y = np.where(gaps, np.nan, Y) if Y.dtype.kind == "f" else np.ma.array(Y, mask=gaps)
    return flr.fit(wider, Y, weights=weights, missing="drop", **options)[1]


def _group(X, y, weights, rng, options, *, shuffled):
    before, after = [3, 70, 1, len(y), 2100 + CROWD // (X.shape[1] + 2)], [len(y), 17, 40, 9]
    sizes = [*before, len(y), *after]
    keys = np.repeat(np.arange(len(sizes)), sizes)
    X, y, weights = _between(rng, X, y, weights, sum(before), sum(after))
    if shuffled:
        # Each group's rows keep their order, so that a bad first row stays first.
        mixed = rng.permutation(keys)
        rows = np.argsort(np.argsort(mixed, kind="stable"))
        X, y, keys, weights = X[rows], y[rows], mixed, None if weights is None else weights[rows]
    return flr.fit_groups(X, y, keys, weights=weights, **options)[len(before)]


def _window(kind, X, y, weights, rng, options):
    length = len(y)
    usable = length if weights is None else int(np.count_nonzero(weights))
    # An odd lead, so that the window straddles whatever blocks the rows are cut into.
    before = 0 if kind == "expanding" else length // 3 + 6
    X, y, weights = _between(rng, X, y, weights, before, 3)
    window = {"rows": length, "span": np.timedelta64(length, "s"), "expanding": None}[kind]
    time = np.arange(len(y)).astype("datetime64[s]") if kind == "span" else None
    fit = flr.fit_rolling(X, y, window, time=time, weights=weights, min_rows=usable, **options)
    return fit[before + length - 1]


def _periodic_window(X, y, weights, rng, options):
    """The rows repeat, so no neighbour is harder than the problem and sends it to a safer route."""
    length, periods = len(y), 3 + _crowd(X) // 8
    usable = length if weights is None else int(np.count_nonzero(weights))
    X, y = np.tile(X, (periods, 1)), np.tile(y, periods)
    weights = None if weights is None else np.tile(weights, periods)
    fit = flr.fit_rolling(X, y, length, weights=weights, min_rows=usable, **options)
    return fit[2 * length + length // 3]


def _sparse(X, y, weights, rng, options):
    # Every value is stored, since a NaN or a zero may be the point of the test.
    stored = sparse.csr_array(np.ones(X.shape, X.dtype))
    stored.data[:] = X.ravel()
    return flr.fit(stored, y, weights=weights, **options)


def _by_lapack(place, X, y, weights, rng, options):
    """Small problems on the route of large ones, where exact arithmetic can check it."""
    return place(X, y, weights, rng, options | {"solver": "lapack"})


def _by_route(name, place, *arguments):
    with forced(name):
        return place(*arguments)


_projected = partial(partial, _by_route, "many targets")


def _cuts(y):
    """Uneven pieces, one of them a single row."""
    return sorted({0, 1, len(y) // 3, len(y)})


def _accumulator(X, y, weights, rng, options):
    sums = flr.Accumulator(
        **{
            name: options.pop(name)
            for name in ("intercept", "degree", "missing", "time_unit")
            if name in options
        }
    )
    for piece in map(slice, _cuts(y), _cuts(y)[1:]):
        sums.update(X[piece], y[piece], weights=None if weights is None else weights[piece])
    return sums.fit(**options)


def _dask(X, y, weights, rng, options):
    dask_array = pytest.importorskip("dask.array")
    import dask

    import fastlinreg.dask

    chunks = (tuple(np.diff(_cuts(y))), X.shape[1])
    with dask.config.set(scheduler="synchronous"):
        return fastlinreg.dask.fit(dask_array.from_array(X, chunks), y, weights=weights, **options)


class Layout(NamedTuple):
    place: Callable
    least_rows: int = 1  # the problem's rows are repeated to reach this many

    def repeats(self, y):
        return -(-self.least_rows // len(y))

    def fit(self, X, y, *, weights=None, ridge=0, **options):
        """The problem's Fit. The penalty grows with the repeats, so the parameters stay."""
        X, y = (np.asarray(a, getattr(a, "dtype", np.float64)) for a in (X, y))
        repeats = self.repeats(y)
        X, y = np.tile(X.reshape(len(y), -1), (repeats, 1)), np.tile(y, repeats)
        weights = None if weights is None else np.tile(weights, repeats)
        options["ridge"] = ridge * repeats
        return quietly(self.place, X, y, weights, np.random.default_rng(99), options)

    def exact(self, X, y, *, ridge=0, **options):
        repeats = self.repeats(y)
        return exact_fit(X, y, ridge=ridge * repeats, repeats=repeats, **options)

    def check(self, X, y, **options):
        """Fit, hold the result to the accuracy promise, and return it."""
        fit = self.fit(X, y, **options)
        assert_exact(fit, self.exact(X, y, **options))
        return fit


LAYOUTS = {
    "alone": Layout(_alone),
    "tall": Layout(_alone, 40_000),
    "stack": Layout(_stack),
    "stack_of_blocks": Layout(_stack, 1_900),
    "stack_with_targets": Layout(_stack_with_targets),
    "few_targets": Layout(partial(_targets, 5)),
    "few_long_targets": Layout(partial(_targets, 11), 2_500),
    "many_targets": Layout(_projected(partial(_targets, None))),
    "many_long_targets": Layout(_projected(partial(_targets, 17)), 2_500),
    "targets_with_gaps": Layout(_projected(partial(_targets_with_gaps, foreign=False))),
    "targets_with_foreign_rows": Layout(_projected(partial(_targets_with_gaps, foreign=True))),
    "group": Layout(partial(_group, shuffled=True)),
    "long_group": Layout(partial(_group, shuffled=False), 2_500),
    "window": Layout(partial(_window, "rows")),
    "periodic_window": Layout(_periodic_window),
    "long_window": Layout(partial(_window, "rows"), 600),
    "long_periodic_window": Layout(_periodic_window, 600),
    "span": Layout(partial(_window, "span")),
    "expanding": Layout(partial(_window, "expanding"), 300),
    "sparse": Layout(_sparse),
    "lapack": Layout(partial(_by_lapack, _alone)),
    "long_lapack": Layout(partial(_by_lapack, _alone), 2_500),
    "lapack_targets": Layout(partial(_by_lapack, partial(_targets, 5))),
    "lapack_group": Layout(partial(_by_lapack, partial(_group, shuffled=True))),
    "accumulator": Layout(_accumulator),
    "long_accumulator": Layout(_accumulator, 40_000),
    "lapack_accumulator": Layout(partial(_by_lapack, _accumulator)),
    "dask": Layout(_dask),
}


IN_PIECES = ("accumulator", "long_accumulator", "lapack_accumulator", "dask")  # they keep no rows


def in_layouts(*names, but=()):
    """Run a test in the named layouts, or in all but some, as its argument ``layout``."""
    names = names or [name for name in LAYOUTS if name not in but]
    return pytest.mark.parametrize("layout", [LAYOUTS[name] for name in names], ids=names)
