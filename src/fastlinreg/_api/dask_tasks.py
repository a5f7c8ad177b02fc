"""What Dask's workers run. Each task takes one core and changes none of its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import dask

from .._core.options import Options
from .._core.terms import terms_of
from .._inputs.data import read_data
from .._inputs.missing import refuse_missing
from .._result.fit import Fit
from .._solve import normal
from .totals import Totals

FAN_IN = 8  # totals that one task merges


def later(function: Any, *settings: Any) -> Any:
    """A delayed function. Settings are bound first, or Dask would search them for collections."""
    # No name=: under delayed_pure it would stand for the settings in the tasks' keys.
    return dask.delayed(partial(function, *settings))


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Rows are numbered within their block, so an error must say which block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {place}: {error}") from None


def fit_block(options: Options, place: str, X: Any, y: Any, weights: Any) -> Fit:
    """Fit problems that have all their rows here."""
    with _located(place):
        data, labels = read_data(X, y, weights, None, options)
        estimates = normal.fit(data, options)
        if not options.drop:
            refuse_missing(data, labels, estimates)
    terms = terms_of(data.n_features, options.degree)
    shape = data.batch_shape + data.target_shape
    return Fit(estimates, shape, len(data.target_shape), options, terms, labels)


def summarize(options: Options, place: str, X: Any, y: Any, weights: Any, *keys: Any) -> Totals:
    with _located(place):
        data, labels = read_data(X, y, weights, None, options, stack=not keys)
        return Totals.of(data, labels, keys or None, None, options, ranges=False)


def merge(*parts: Totals) -> Totals:
    return reduce(lambda a, b: a.merged(b, threads=1), parts)


def solve(options: Options, totals: Totals) -> Fit:
    return totals.solve(options)


def merge_and_solve(parts: list[Any], options: Options) -> Any:
    """A delayed fit of delayed totals. The tree is fixed, so any scheduler gives the same bits."""
    while len(parts) > 1:
        parts = [later(merge)(*parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return later(solve, options)(parts[0])
