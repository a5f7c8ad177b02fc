"""What Dask's workers run. Each task takes one core and changes none of its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import dask

from .._data.arguments import read_data
from .._data.dependence import read_dependence
from .._data.folds import read_folds
from .._layouts.rows import RowLayout
from .._layouts.totals import Totals
from .._result.fit import Fit
from .._spec import Spec
from .run import fit_totals, run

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


def fit_block(
    clusters: Any, time: Any, cv: Any, spec: Spec, place: str, X: Any, y: Any, weights: Any
) -> Fit:
    """Fit problems that have all their rows here."""
    with _located(place):
        data, labels = read_data(X, y, weights, None, spec)
        dependence = read_dependence(clusters, time, None, data, labels, spec)
        layout = RowLayout(data)
        layout.folds = read_folds(cv, None, data, labels, spec)
        return run(spec, layout, labels, dependence=dependence)


def summarize(spec: Spec, place: str, X: Any, y: Any, weights: Any, *keys: Any) -> Totals:
    with _located(place):
        data, labels = read_data(X, y, weights, None, spec, stack=not keys)
        spec = spec.changed(bounds=None, total=None)  # their names are matched only at the end
        return Totals.of(data, labels, keys or None, None, spec, ranges=False)


def merge(*parts: Totals) -> Totals:
    return reduce(lambda a, b: a.merged(b, threads=1), parts)


def merge_and_solve(parts: list[Any], spec: Spec) -> Any:
    """A delayed fit of delayed totals. The tree is fixed, so any scheduler gives the same bits."""
    while len(parts) > 1:
        parts = [later(merge)(*parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return later(fit_totals, spec)(parts[0])
