"""Fitting and predicting on Dask's arrays, as a graph of tasks that is not yet computed.

The arrays have the axes (*batch, *rows, *targets), as in ``blocks.py``. How a fit runs depends on
whether the chunks cut the rows:

- If they do not, each block is fitted by itself.
- If they do, each block is reduced to sums, which are merged and then solved.
- If the options need more than sums, as robust errors do, the rows are first rechunked into one.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.graph_manipulation import bind

from ... import _plan
from ..._core import empty_series
from ..._layouts.totals import PieceLayout, Totals
from ..._result.fit import Fit
from ..._result.warning import warn_about
from ..._spec import Spec, read_spec
from .. import dask_tasks
from ..row_options import KEYS
from ..run import fit_totals
from .arguments import DimRoles
from .blocks import Figures, Fitting, Predicting


def fit(call: Fitting, arrays: list[Any]) -> tuple[Fit, dict[str, Any]]:
    """Return an empty fit, which has the options and the terms' names, and the lazy figures."""
    if call.options.get("progress"):
        raise ValueError("progress=True has nothing to show in a lazy fit; use Dask's ProgressBar")
    call = replace(call, options={"threads": 1} | call.options)
    roles, shape = call.roles, np.broadcast_shapes(*(array.shape for array in arrays))
    axes, rows = tuple(range(len(shape))), _row_axes(roles)
    entries = tuple(axis for axis in axes if axis not in rows)
    empty = _fit_nothing(call, arrays, shape)
    chunks = _chunks_of(arrays, shape)
    is_cut = any(len(chunks[axis]) > 1 for axis in rows)
    if is_cut and (spec := _spec_for_pieces(call)):
        spec = spec.changed(bounds=empty._spec.bounds)  # in the order of the terms
        parts = _blockwise(partial(_summarize, call, spec), axes, _cut(arrays, chunks))
        parts = da.reduction(
            parts,
            _keep,
            _merge,
            axis=rows,
            keepdims=True,
            dtype=object,
            split_every=dask_tasks.FAN_IN,
            concatenate=False,
            meta=np.empty((0,) * len(axes), object),
        )
        fits = _blockwise(partial(_solve, call, spec), entries, [parts])
    else:
        if is_cut:  # each series is gathered into one block, and the blocks hold fewer series
            wanted = tuple(-1 if axis in rows else "auto" for axis in axes)
            chunks = da.core.normalize_chunks(wanted, shape, dtype=float, previous_chunks=chunks)
        fits = _blockwise(partial(_fit_block, call), entries, _cut(arrays, chunks))
    figures = {}
    for name, sample in call.figures(empty).items():
        own = dict(enumerate(sample.shape[len(entries) + 1 :], len(axes)))
        meta = np.empty((0,) * (len(entries) + len(own)), sample.dtype)
        pick = partial(_pick, name)
        figures[name] = da.blockwise(
            pick, (*entries, *own), fits, entries, new_axes=own, meta=meta, token=name
        )
    return empty, figures


def predict(call: Predicting, fitted: list[Any], arrays: list[Any]) -> Any:
    """Return lazy predictions or residuals. ``fitted`` holds ``params`` and ``centred``."""
    call = replace(call, spec=call.spec.changed(threads=1))
    shape = np.broadcast_shapes(fitted[0].shape[:-1], *(array.shape for array in arrays))
    axes, chunks = tuple(range(len(shape))), _chunks_of([*arrays, fitted[0][..., 0]], shape)
    if isinstance(fitted[0], da.Array) and any(len(chunks[at]) > 1 for at in _row_axes(call.roles)):
        # The fit has read every chunk before the first residual is known. Reading them again,
        # and only then, keeps Dask from holding the whole cube in between.
        arrays = [bind(one, fitted) if isinstance(one, da.Array) else one for one in arrays]
    pairs: list[Any] = []
    for own, array in enumerate(_cut(fitted, (*chunks, -1)), len(axes)):
        pairs += [array, (*axes, own)]
    for array in _cut(arrays, chunks):
        pairs += [array, axes]
    meta = np.empty((0,) * len(axes))
    return da.blockwise(call, axes, *pairs, concatenate=True, meta=meta, token="predict")


def _row_axes(roles: DimRoles) -> tuple[int, ...]:
    return tuple(map(roles.order.index, roles.rows))


def _fit_nothing(call: Fitting, arrays: list[Any], shape: tuple[int, ...]) -> Fit:
    """Fit no series at all, so that bad options and types raise now, and not in a task.

    The arrays get one more axis of targets, of length 0.
    """
    roles = call.roles
    shape = (*(size if axis in _row_axes(roles) else 1 for axis, size in enumerate(shape)), 1)
    samples, slots = [], [None] * (len(call.features) + 1) + list(call.slots)
    for slot, array in zip(slots, arrays, strict=True):
        if slot == "absorb":  # the shape of the result depends on the real levels
            samples.append(np.asarray(array)[..., None])
        elif slot in KEYS:
            samples.append(np.arange(math.prod(shape)).reshape(shape))
        else:
            samples.append(np.zeros((1,) * len(shape), array.dtype))
    wider = replace(call, roles=roles._replace(targets=(*roles.targets, None)))
    return wider.fit(np.empty((*shape[:-1], 0), arrays[0].dtype), *samples[1:])


def _chunks_of(arrays: list[Any], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Common chunks for all arrays. Along each axis, the largest lazy array keeps its own."""
    lazy = sorted((one for one in arrays if isinstance(one, da.Array)), key=lambda one: -one.size)
    return tuple(
        next((one.chunks[axis] for one in lazy if one.shape[axis] == size), (size,))
        for axis, size in enumerate(shape)
    )


def _cut(arrays: list[Any], chunks: tuple[Any, ...]) -> list[Any]:
    """The arrays as Dask's, with these chunks along every axis that they do not broadcast along."""

    def cut(array: Any) -> Any:
        own = tuple(1 if size == 1 else one for size, one in zip(array.shape, chunks, strict=True))
        return array.rechunk(own) if isinstance(array, da.Array) else da.from_array(array, own)

    return list(map(cut, arrays))


def _blockwise(function: Any, out: tuple[int, ...], arrays: list[Any]) -> Any:
    """Apply a ``partial`` to matching blocks, giving a Dask array of objects with the axes ``out``.

    Along the axes that ``out`` lacks, the function gets its blocks in nested lists of one item.
    """
    pairs = (item for array in arrays for item in (array, tuple(range(array.ndim))))
    meta = np.empty((0,) * len(out), object)
    return da.blockwise(function, out, *pairs, meta=meta, token=function.func.__name__.strip("_"))


def _spec_for_pieces(call: Fitting) -> Spec | None:
    """The spec of the call, if sums over chunks are enough to fit it, and otherwise None."""
    if set(call.slots) - {"weights"} or (spec := read_spec(call.options)).has_candidates:
        return None
    try:
        _plan.check(spec, PieceLayout.traits)
    except ValueError:
        return None
    return spec


def _fit_block(call: Fitting, *blocks: Any) -> Figures:
    return call.figures(call.fit(*flatten(blocks)))


def _summarize(call: Fitting, spec: Spec, *blocks: Any) -> Totals:
    given = call.arguments(*blocks)
    return dask_tasks.summarize(spec, "a chunk", given["X"], given["y"], given.get("weights"))


def _keep(totals: Totals, axis: Any, keepdims: bool) -> Totals:
    """The first step of Dask's reduction, which has nothing to do: each block is already a sum."""
    return totals


def _merge(parts: Any, axis: Any, keepdims: bool) -> Totals:
    return dask_tasks.merge(*flatten([parts]))


def _solve(call: Fitting, spec: Spec, totals: Any) -> Figures:
    result = fit_totals(spec, *flatten([totals]))
    with empty_series.expected():
        warn_about(result)
    return call.figures(result)


def _pick(name: str, figures: Figures) -> Any:
    return figures[name]
