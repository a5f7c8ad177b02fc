"""The tasks that Dask's workers run, and the tree that merges their results.

A block that holds all rows of its problems is fitted directly (``fit_block``). Otherwise each block
is reduced to ``Totals``: the count, means and cross-products of each problem or group. Totals merge
exactly as in an ``Accumulator``, and the last task solves them.

Each task uses one core, since Dask supplies the parallelism. No task changes its arguments, since
Dask may share them between tasks.
"""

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

FAN_IN = 8  # how many totals one task merges: few enough to hold, and the tree stays shallow


def later(function: Any, *settings: Any) -> Any:
    """Return a delayed function, with its first arguments bound to ``settings``.

    Dask would search ordinary arguments for collections, and take a ``Spec`` apart.
    """
    # Do not pass name=. Under delayed_pure, tasks with different settings would then share a key.
    return dask.delayed(partial(function, *settings))


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Name the block in any error, since its message counts rows from the start of that block."""
    try:
        yield
    except MemoryError:  # ours is also a ValueError, and must keep both types
        raise
    except ValueError as error:
        raise ValueError(f"in {place}: {error}") from None


def fit_block(
    clusters: Any, time: Any, cv: Any, spec: Spec, place: str, X: Any, y: Any, weights: Any
) -> Fit:
    """Fit a block that holds all rows of its problems. ``place`` names it in errors."""
    with _located(place):
        data, labels = read_data(X, y, weights, None, spec)
        dependence = read_dependence(clusters, time, None, data, labels, spec)
        layout = RowLayout(data)
        layout.folds = read_folds(cv, None, data, labels, spec)
        return run(spec, layout, labels, dependence=dependence)


def summarize(spec: Spec, place: str, X: Any, y: Any, weights: Any, *keys: Any) -> Totals:
    """Reduce a block of rows to totals, by group if there are ``keys``."""
    with _located(place):
        data, labels = read_data(X, y, weights, None, spec, stack=not keys)
        # Constraints play no part in the totals, and are matched to the terms in the last task.
        spec = spec.changed(bounds=None, total=None)
        return Totals.of(data, labels, keys or None, None, spec, ranges=False)


def merge(*parts: Totals) -> Totals:
    return reduce(lambda a, b: a.merged(b, threads=1), parts)


def merge_and_solve(parts: list[Any], spec: Spec) -> Any:
    """Merge delayed totals in a tree, and return the delayed fit.

    The tree depends only on the number of parts, so every scheduler gives the same bits.
    """
    while len(parts) > 1:
        parts = [later(merge)(*parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return later(fit_totals, spec)(parts[0])
