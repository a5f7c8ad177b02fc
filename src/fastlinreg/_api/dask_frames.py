"""Fits of Dask frames: each partition is summarised where it lies, and no row moves."""

from functools import partial
from typing import Any

import dask.dataframe as dd
import pandas

from .._core.options import Options
from .._inputs.frames import Frame, Series, resolve
from .._inputs.options import is_number
from .._result.fit import Fit
from . import dask_tasks
from .totals import Totals, refuse_needing_rows


def fit_frames(X: Any, y: Any, weights: Any, keys: list[Any], data: Any, options: Options) -> Fit:
    if data is not None and not isinstance(data, dd.DataFrame):
        raise TypeError(
            f"data must be a Dask frame, got {type(data).__name__}; "
            "for a frame in memory use fastlinreg.fit or fit_groups"
        )
    refuse_needing_rows(options, "use one ridge and classical errors, or fit in memory")
    X = _columns(X, data, "X")
    y = _columns(y, data, "y", like=X)
    if weights is not None and not (
        is_number(weights) and weights not in getattr(data, "columns", ())
    ):
        weights = _columns(weights, data, "weights", like=X)
    arguments = [X, y, weights, *(_columns(key, data, "groups", like=X) for key in keys)]
    # A trial on no rows refuses wrong types before any work.
    empty = [dd.utils.make_meta(one) if _is_lazy(one) else one for one in arguments]
    dask_tasks.summarize(options, "the Dask frame", *empty)
    # One expression over all arguments, so that Dask reads only their columns, and once.
    summed = dd.map_partitions(
        partial(_summarize, options), *arguments, meta=(None, object), enforce_metadata=False
    )
    parts = [dask_tasks.later(_unwrap)(part) for part in summed.to_delayed()]
    fit: Fit = dask_tasks.merge_and_solve(parts, options).compute()
    return fit


def _is_lazy(value: Any) -> bool:
    return isinstance(value, dd.DataFrame | dd.Series)


def _columns(value: Any, data: Any, what: str, like: Any = None) -> Any:
    """An argument as a Dask frame or series, with the partitions of ``like``."""
    if not _is_lazy(value) and not hasattr(value, "__dask_graph__"):
        header = None if data is None else Frame(dd.utils.make_meta(data), "pandas")
        found = resolve(value, header, what)
        if header and isinstance(found, Frame) and found.native is header.native:
            value = data[[header.labels[at] for at in found.picked]]
        elif header and isinstance(found, Series) and not hasattr(value, "shape"):
            value = data[found.native.name]
    if not _is_lazy(value):
        raise TypeError(
            f"{what} must be a Dask frame or series, or name columns of data, as the other "
            f"arguments do; got {type(value).__name__}"
        )
    if like is None:
        return value
    if value.known_divisions and like.known_divisions and value.divisions != like.divisions:
        return value.repartition(divisions=like.divisions, force=True)
    if value.npartitions != like.npartitions:
        raise ValueError(
            f"{what} has {value.npartitions} partition(s) and X has {like.npartitions}, with no "
            "known divisions to align them by; take both from one frame"
        )
    return value


def _summarize(options: Options, *arguments: Any, partition_info: Any = None) -> Any:
    place = f"partition {partition_info['number']} of the Dask frame"
    return pandas.Series([dask_tasks.summarize(options, place, *arguments)], dtype=object)


def _unwrap(partition: Any) -> Totals:
    totals: Totals = partition.iloc[0]
    return totals
