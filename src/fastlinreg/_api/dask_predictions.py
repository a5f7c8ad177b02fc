"""Lazy predictions and residuals of a ``Fit`` at the rows of Dask frames or arrays.

A row's prediction depends on no other row. So the fit is sent to the workers once, and each chunk
of rows goes through the same steps as in ``Fit.predict`` and ``Fit.residuals``. Arguments that are
Dask collections are cut alike. Other arguments, such as the names of columns, go to every chunk.
"""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._core.checks import quoted
from .._core.typing import Floats
from .._result import observed, prediction
from .._result.fit import Fit
from .._result.naming import target_names
from .._result.new_data import read_points
from .dask_arrays import chunked, read_array
from .dask_tasks import located

# An argument's name, and the place of one of its items if it is a list of several keys.
Slot = tuple[str, int | None]


@dataclass(frozen=True)
class _PredictionCall:
    """One call of ``predict`` or ``residuals``, with its Dask collections taken out."""

    fit: Fit
    arguments: dict[str, Any]  # by name; only the residuals have a y
    slots: list[Slot]  # where the chunks of the collections belong among the arguments

    def evaluate(self, place: str, *chunks: Any) -> Floats:
        """Return the result for one chunk of each collection. ``place`` names them in errors."""
        given = dict(self.arguments)
        for (name, at), chunk in zip(self.slots, chunks, strict=True):
            given[name] = (
                chunk if at is None else (*given[name][:at], chunk, *given[name][at + 1 :])
            )
        with located(place):
            names = "X", "groups", "absorb", "unknown", "data"
            points = read_points(self.fit, *(given[name] for name in names))
            if "y" in given:
                values = observed.residuals(self.fit, points, given["y"], given["data"])
            else:
                values = prediction.predict(self.fit, points)
            if self.fit.formula is not None and points.source is not None:
                _refuse_lags(points.source)
        return values


def evaluate_lazily(fit: Fit, arguments: dict[str, Any]) -> Any:
    """Return lazy residuals if ``arguments`` has a y, which may be None, or else predictions."""
    _check_fit(fit)
    lazy: dict[Slot, Any] = {}
    for name, value in arguments.items():
        if dask.is_dask_collection(value):
            lazy[name, None] = value
        elif isinstance(value, list | tuple) and any(map(dask.is_dask_collection, value)):
            lazy |= {(name, at): item for at, item in enumerate(value)}
            arguments = arguments | {name: (None,) * len(value)}
        elif getattr(value, "shape", ()) and not _may_be_names(value):
            lazy[name, None] = value  # rows in memory, which only arrays can be paired with
    first = next((value for value in lazy.values() if dask.is_dask_collection(value)), None)
    if first is None:
        raise TypeError(
            "X or data must be a Dask frame or array; for rows in memory use Fit.predict or "
            "Fit.residuals"
        )
    # Dask supplies the parallelism, so each task keeps to one thread.
    fit = Fit(fit._estimates, fit._axes, fit._spec.changed(threads=1), fit._terms, fit._labels)
    call = _PredictionCall(
        fit, arguments | {name: None for name, at in lazy if at is None}, list(lazy)
    )
    return (_of_frames if hasattr(first, "divisions") else _of_arrays)(call, list(lazy.values()))


def _may_be_names(value: Any) -> bool:
    """Whether this is a pandas index or the like, as ``frame.columns`` gives."""
    return hasattr(value, "get_loc")


def _check_fit(fit: Fit) -> None:
    """Refuse a fit that does not give each row one value for each target."""
    if not isinstance(fit, Fit):
        raise TypeError(f"the first argument must be a Fit, got {type(fit).__name__}")
    axes = fit._axes
    if axes.layout == "rolling" and axes.batch:
        raise ValueError(
            "a rolling fit applies only to its own rows; for new ones, pass fit.last()"
        )
    if axes.candidates:
        raise ValueError("this fit has several candidates; pass one, as fit[i] or fit.best()")
    if axes.layout == "stack" and axes.batch:
        raise ValueError("this fit is a stack of problems; pass one of them, as fit[i]")


def _refuse_lags(encoder: Any) -> None:
    """Raise if a factor of the formula steps from row to row, as it would restart in each chunk."""
    for at, values in encoder.values.items():
        factor = encoder.formula.factors[at]
        if factor.follows_row_order(encoder.frame, encoder.spec, values):
            raise ValueError(
                f"the formula's {quoted(factor.text)} depends on other rows, and so on where the "
                "partitions are cut; make it a column, and fit again"
            )


def _of_frames(call: _PredictionCall, frames: list[Any]) -> Any:
    """Return a Dask series, or a frame for several targets, with the index of the rows."""
    import dask.dataframe as dd  # arrays need no pandas

    from .dask_frames import aligned

    if len(call.fit._axes.targets) > 1:
        raise ValueError("a frame holds one axis of targets, and this fit has more; pass arrays")
    pairs = zip(frames, call.slots, strict=True)
    frames = [aligned(frame, name, frames[0]) for frame, (name, _) in pairs]
    # A trial on no rows refuses missing columns before any work, and shows the result's type.
    empty = _of_partition(call, *map(dd.utils.make_meta, frames))
    shared = dask.delayed(call, traverse=False)
    return dd.map_partitions(_of_partition, shared, *frames, meta=empty, enforce_metadata=False)


def _of_partition(call: _PredictionCall, *frames: Any, partition_info: Any = None) -> Any:
    """Evaluate one partition. Dask fills in ``partition_info``."""
    import pandas

    place = f"partition {partition_info['number']} of " if partition_info else ""
    values, index = call.evaluate(f"{place}the Dask frame", *frames), frames[0].index
    if values.ndim == 1:
        return pandas.Series(
            values, index, name="residual" if "y" in call.arguments else "prediction"
        )
    return pandas.DataFrame(values, index, target_names(call.fit))


def _of_arrays(call: _PredictionCall, arrays: list[Any]) -> Any:
    """Return a Dask array of shape (rows, *targets), with the first Dask array's chunks of rows."""
    arrays = [read_array(array, name) for array, (name, _) in zip(arrays, call.slots, strict=True)]
    rows = next(array for array in arrays if isinstance(array, da.Array)).chunks[0]
    operands = []
    for number, (array, (name, _)) in enumerate(zip(arrays, call.slots, strict=True)):
        if not np.array_equal(array.shape[0], sum(rows), equal_nan=True):
            raise ValueError(
                f"{name} has {array.shape[0]} rows, but X has {sum(rows)}; where a size is nan, "
                "call compute_chunk_sizes() first"
            )
        whole_rows = chunked(array, (rows, *[-1] * (array.ndim - 1)))
        operands += [
            whole_rows,
            ("row", *(f"axis {axis} of {number}" for axis in range(1, array.ndim))),
        ]
    targets = {f"target {axis}": size for axis, size in enumerate(call.fit._axes.targets)}
    return da.blockwise(
        _of_block,
        ("row", *targets),
        *(dask.delayed(call, traverse=False), None),
        *operands,
        *(da.arange(len(rows), chunks=1), ("row",)),
        new_axes=targets,
        adjust_chunks={"row": rows},
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0,) * (1 + len(targets))),
    )


def _of_block(call: _PredictionCall, *blocks: Any) -> Floats:
    """Evaluate one chunk of rows. The last block holds only the chunk's number."""
    return call.evaluate(f"block {blocks[-1].item()} of the Dask arrays", *blocks[:-1])
