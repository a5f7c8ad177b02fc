"""The tasks that Dask's workers run, and the tree that merges their results.

A block that holds all rows of its problems is fitted directly (``fit_block``). Otherwise each block
is reduced to ``Totals``: the count, means and cross-products of each problem. Totals merge
exactly as in an ``Accumulator``, and the last task solves them. ``dask_groups.py`` does the same
for groups.

Each task uses one core, since Dask supplies the parallelism. No task changes its arguments, since
Dask may share them between tasks.
"""

from collections.abc import Callable, Iterator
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

# Applies a task to every chunk of rows, and returns the delayed results in order. The task receives
# the spec, the chunk's name for errors, and then the chunk's X, y, weights and group keys.
Chunks = Callable[[Callable[..., Any]], list[Any]]


def later(function: Any, *settings: Any) -> Any:
    """Return a delayed function, with its first arguments bound to ``settings``.

    Dask would search ordinary arguments for collections, and take a ``Spec`` apart.
    """
    # Do not pass name=. Under delayed_pure, tasks with different settings would then share a key.
    return dask.delayed(partial(function, *settings))


@contextmanager
def located(place: str) -> Iterator[None]:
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
    with located(place):
        data, labels = read_data(X, y, weights, None, spec)
        dependence = read_dependence(clusters, time, None, data, labels, spec)
        layout = RowLayout(data)
        layout.folds = read_folds(cv, None, data, labels, spec)
        return run(spec, layout, labels, dependence=dependence)


def summarize(spec: Spec, place: str, X: Any, y: Any, weights: Any, *keys: Any) -> Totals:
    """Reduce a block of rows to totals, by group if there are ``keys``."""
    with located(place):
        data, labels = read_data(X, y, weights, None, spec, stack=not keys)
        return Totals.of(data, labels, keys or None, None, unconstrained(spec), ranges=False)


def unconstrained(spec: Spec) -> Spec:
    """Constraints play no part in the totals, and are matched to the terms in the last task."""
    return spec.changed(bounds=None, total=None)


def merge(*parts: Totals) -> Totals:
    return reduce(lambda a, b: a.merged(b, threads=1), parts)


def tree(combine: Callable[..., Any], parts: list[Any]) -> Any:
    """Combine delayed parts in a tree, and return its delayed root.

    The tree depends only on the number of parts, so every scheduler gives the same bits.
    """
    while len(parts) > 1:
        parts = [later(combine)(*parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return parts[0]


def merge_and_solve(chunks: Chunks, spec: Spec) -> Any:
    """Return the delayed fit of chunks without groups."""
    return later(fit_totals, spec)(tree(merge, chunks(summarize)))
