"""Fits of Dask arrays, for ``fastlinreg.dask``.

X has shape (*batch, rows, features), and y has shape (*batch, rows, *targets). The batch axes and
the row axis are the *shared* axes. All arrays are first rechunked so that their blocks pair up
along those, with the features in one chunk.

Each block of problems and targets is then fitted apart, and the fits are joined. If its rows are
one chunk, one task fits it, and every option works. Otherwise its chunks of rows are summarised and
merged (``dask_tasks.py``), which rules out the options that need the rows again.

After a boolean filter, Dask does not know the sizes of chunks, and shows them as NaN. Finding them
costs a pass over the data. So such arrays are first assumed to be cut alike, and each task checks
that they are.
"""

import math
from functools import partial
from itertools import product
from typing import Any

import dask
import dask.array as da
import numpy as np

from .. import _plan
from .._core.checks import quoted
from .._core.penalties import Each
from .._data.arrays import as_array, real_array
from .._layouts.totals import PieceLayout
from .._result.fit import Fit
from .._result.joining import join_blocks
from .._spec import Spec
from . import dask_groups, dask_tasks

Arrays = dict[str, Any]  # by argument: X, y, and then any weights and group keys
Index = tuple[int, ...]  # of a block


class _CutDifferentlyError(Exception):
    """A task found that blocks of unknown size differ in size between the arrays."""


def fit_arrays(
    X: Any, y: Any, weights: Any, keys: list[Any], spec: Spec, row_keys: tuple[Any, ...]
) -> Fit:
    """Fit Dask arrays. ``keys`` are the group keys, and ``row_keys`` is (clusters, time, cv)."""
    given = {"X": X, "y": y} | ({} if weights is None else {"weights": weights})
    given |= {f"groups[{at}]" if keys[1:] else "groups": key for at, key in enumerate(keys)}
    arrays = {what: read_array(value, what) for what, value in given.items()}
    if arrays["X"].ndim == 0:
        raise ValueError("X must have shape (rows,) or (..., rows, features), got a scalar")
    if arrays["X"].ndim == 1:
        arrays["X"] = arrays["X"][:, None]
    if keys and arrays["X"].ndim > 2:
        raise ValueError(f"X must have shape (rows, features) here, got {arrays['X'].shape}")
    if _may_pair(arrays):
        try:
            return _compute(_cut_alike(arrays), spec, row_keys)
        except _CutDifferentlyError:
            pass
    # compute_chunk_sizes works in place, hence the copy.
    sized = {
        what: array.copy().compute_chunk_sizes() if math.isnan(array.size) else array
        for what, array in arrays.items()
    }
    return _compute(_cut_alike(sized), spec, row_keys)


def read_array(value: Any, what: str) -> Any:
    """Return the argument ``what`` as a Dask array or a NumPy array, after checking its type."""
    is_key = what.startswith(("groups", "absorb"))
    # Dates pass here. Each block converts them by time_unit, or refuses them without one.
    is_dated = what == "X" and getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")
    if dask.is_dask_collection(value):
        array = getattr(value, "data", value)  # xarray wraps its array
        if not isinstance(array, da.Array):
            raise TypeError(
                f"{what} is a lazy {type(value).__name__} among arrays; pass Dask frames for all "
                "arguments, or convert a frame with to_dask_array() and a Dataset with "
                "to_dataarray()"
            )
        if not (is_key or is_dated):
            real_array(np.empty(0, array.dtype), what)  # refuses a wrong type before any work
        return array
    if isinstance(value, str):
        raise TypeError(f"{what} is the text {quoted(value)}; a column's name needs data=frame")
    if is_key and isinstance(value, list | tuple):
        return np.fromiter(value, object, len(value))
    array, mask = as_array(value, what) if is_key or is_dated else real_array(value, what)
    return array if mask is None else np.ma.array(array, mask=mask)


def _may_pair(arrays: Arrays) -> bool:
    """Whether the arrays' blocks could pair up without finding their unknown sizes.

    That needs every unknown size to lie on a shared axis, with the same number of blocks in each
    array. It holds trivially if all sizes are known.
    """
    X = arrays["X"]
    shared = X.ndim - 1
    for array in arrays.values():
        if any(map(math.isnan, array.shape[shared:])):
            return False
        if array.ndim and (math.isnan(X.size) or math.isnan(array.size)):
            # For X and for this array: the number of blocks on each unknown axis, and 0 elsewhere.
            unknown = [
                [
                    len(sizes) * math.isnan(sum(sizes))
                    for sizes in getattr(one, "chunks", ())[:shared]
                ]
                for one in (X, array)
            ]
            if unknown[0] != unknown[1] or array.shape[:shared].count(1):
                return False
    return True


def _cut_alike(arrays: Arrays) -> Arrays:
    """Check the shapes, and give all arrays the same chunks on the axes that they share."""
    X, y = arrays["X"], arrays["y"]
    rows, shared = X.shape[:-1], X.ndim - 1
    if not _same_shape(y.shape[:shared], rows):
        raise ValueError(
            f"y has shape {y.shape}, but X has shape {X.shape}, "
            f"so the shape of y must begin with {rows}: one value for each row"
        )
    # Of X and y, the one with more columns keeps its chunks, so that less data moves.
    lazy = [array for array in (X, y) if isinstance(array, da.Array)]
    if not lazy:
        raise TypeError(
            "X or y must be a Dask array or frame; for data in memory use fastlinreg.fit or "
            "fit_groups"
        )
    chunks = max(lazy, key=lambda array: math.prod(array.shape[shared:])).chunks[:shared]
    target_chunks = y.chunks[shared:] if isinstance(y, da.Array) else y.shape[shared:]
    cut = {"X": chunked(X, (*chunks, -1)), "y": chunked(y, (*chunks, *target_chunks))}
    for what, array in list(arrays.items())[2:]:
        if _same_shape(array.shape, rows):
            cut[what] = chunked(array, chunks)
        elif what != "weights":
            raise ValueError(f"{what} has shape {array.shape}, but must have shape {rows}")
        elif _same_shape(array.shape, y.shape):
            cut[what] = chunked(array, cut["y"].chunks)
        else:
            cut[what] = _broadcast_weights(array, rows, chunks)
    return cut


def _same_shape(shape: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Whether two shapes agree, counting unknown sizes as equal to each other."""
    return np.array_equal(shape, other, equal_nan=True)


def chunked(array: Any, chunks: tuple[Any, ...]) -> Any:
    """Return a Dask array with these chunks. Axes of unknown size stay as they are."""
    if not isinstance(array, da.Array):
        return da.from_array(array, chunks, name=False, asarray=False)
    return array.rechunk({at: cut for at, cut in enumerate(chunks) if not np.isnan(cut).any()})


def _broadcast_weights(weights: Any, rows: tuple[int, ...], chunks: tuple[Any, ...]) -> Any:
    """Give weights the shared axes. Axes of length 1 stay so, and broadcast within each block."""
    shape = (1,) * (len(rows) - weights.ndim) + weights.shape
    if len(shape) > len(rows) or any(s not in (1, n) for s, n in zip(shape, rows, strict=True)):
        raise ValueError(
            f"weights has shape {weights.shape}, which must broadcast to {rows}, or be that of y"
        )
    cuts = tuple(1 if size == 1 else cut for size, cut in zip(shape, chunks, strict=True))
    return chunked(weights[(None,) * (len(rows) - weights.ndim)], cuts)


def _compute(arrays: Arrays, spec: Spec, row_keys: tuple[Any, ...]) -> Fit:
    """Build the tasks for arrays that are cut alike, run them, and join their fits."""
    axis = arrays["X"].ndim - 2  # of the rows
    counts = arrays["y"].numblocks
    grouped = any(what.startswith("groups") for what in arrays)
    whole_rows = counts[axis] == 1 and not grouped
    if not whole_rows:
        _plan.check(
            spec, PieceLayout.traits, "without groups, rechunk so that the rows are one chunk"
        )
    # Optimising each array's graph apart would repeat the work that they share.
    blocks = {what: array.to_delayed(optimize_graph=False) for what, array in arrays.items()}
    unknown_axes = [at for at in range(axis + 1) if math.isnan(arrays["X"].shape[at])]
    unsized_arrays = [what for what, array in arrays.items() if math.isnan(array.size)]

    def task(function: Any, spec: Spec, index: Index) -> Any:
        found = {what: _block_at(grid, index) for what, grid in blocks.items()}
        place = f"block {index} of the Dask arrays"
        return dask_tasks.later(_run_block, function, spec, place, unknown_axes, unsized_arrays)(
            found
        )

    def along_rows(spec: Spec, batch: Index, targets: Index) -> dask_tasks.Chunks:
        indexes = [(*batch, row, *targets) for row in range(counts[axis])]
        return lambda function: [task(function, spec, index) for index in indexes]

    if spec.has_dependent_rows or spec.folds:  # compute these now: they are small beside X
        row_keys = tuple(dask.compute(one, traverse=_is_pair(one))[0] for one in row_keys)
    fits, sources = [], []
    for batch in product(*map(range, counts[:axis])):
        for targets in product(*map(range, counts[axis + 1 :])):
            part = _spec_of_block(spec, arrays["y"], axis, (*batch, *targets), grouped)
            if whole_rows:
                own = [_keys_of_block(one, arrays["X"], batch) for one in row_keys]
                fits.append(task(partial(dask_tasks.fit_block, *own), part, (*batch, 0, *targets)))
                continue
            sources.append((along_rows(part, batch, targets), part))
            reduce_rows = dask_groups.first_pass if grouped else dask_tasks.merge_and_solve
            fits.append(reduce_rows(*sources[-1]))
    fits = list(dask.compute(*fits))
    for at, result in enumerate(fits):
        if isinstance(result, dask_groups.Tally):
            from .dask_shuffle import fit_ranges  # other fits of arrays need no pandas

            fits[at] = fit_ranges(result, *sources[at])
    return join_blocks(fits, (*((1,) if grouped else counts[:axis]), *counts[axis + 1 :]))


def _spec_of_block(
    spec: Spec, y: Any, row_axis: int, block: tuple[int, ...], grouped: bool
) -> Spec:
    """Return the spec for one block of problems and targets, with its part of any ``each``.

    ``block`` is its index along the batch and target axes. An axis of groups is never cut.
    """
    if not spec.has_each:
        return spec
    chunks = y.chunks[:row_axis] + y.chunks[row_axis + 1 :]
    own = tuple(
        slice(*np.cumsum([0, *sizes])[at : at + 2]) for sizes, at in zip(chunks, block, strict=True)
    )

    def cut(each: Each, name: str) -> Any:
        leading = np.asarray(each.values).shape[: -len(chunks) or None]
        whole: Any = each.broadcast((*leading[-1:] * grouped, *map(sum, chunks)), name)
        return whole[..., *own]

    return spec.with_each(cut)


def _is_pair(keys: Any) -> bool:
    """Whether this could be a list of one or two keys, as for two-way clusters."""
    return isinstance(keys, list | tuple) and len(keys) <= 2


def _keys_of_block(keys: Any, X: Any, batch: tuple[int, ...]) -> Any:
    """Return the clusters, times or folds for one block of problems. Shared ones stay whole."""
    if _is_pair(keys):
        return type(keys)(_keys_of_block(one, X, batch) for one in keys)
    if not batch or getattr(keys, "ndim", 1) < 2:
        return keys
    ends = [np.cumsum([0, *chunks]) for chunks in X.chunks]
    own = tuple(slice(*ends[axis][at : at + 2]) for axis, at in enumerate(batch))
    return np.broadcast_to(keys, X.shape[:-1])[own]


def _block_at(grid: Any, index: tuple[int, ...]) -> Any:
    """Pick a block from a grid. An axis with one block, such as X's features, serves any index."""
    return grid[tuple(index[axis] if count > 1 else 0 for axis, count in enumerate(grid.shape))]


def _run_block(
    function: Any,
    spec: Spec,
    place: str,
    unknown_axes: list[int],
    unsized_arrays: list[str],
    found: Arrays,
) -> Any:
    """Run a task on one block of each array, after checking that their unknown sizes agree."""
    if any(len({found[what].shape[axis] for what in unsized_arrays}) > 1 for axis in unknown_axes):
        raise _CutDifferentlyError
    keys = [block for what, block in found.items() if what.startswith("groups")]
    return function(spec, place, found["X"], found["y"], found.get("weights"), *keys)
