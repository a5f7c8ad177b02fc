"""Fits of Dask frames, for ``fastlinreg.dask``.

Each partition is reduced where it lies to ``Totals``: the count, means and cross-products of each
group. Only those are merged (``dask_tasks.py``), unless the groups are very many
(``dask_groups.py``).

An argument is either a Dask frame or series of its own, or names columns of ``data``. Named
arguments all share one lazy table, and each task picks their columns out of its partition.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.dataframe as dd
import pandas

from .. import _plan
from .._core.checks import is_number
from .._data.frames import Frame, Series, recognise, resolve
from .._layouts.totals import PieceLayout
from .._result.fit import Fit
from .._spec import Spec
from . import dask_groups, dask_tasks
from .dask_shuffle import fit_ranges

# The columns that an argument names: one as a series, several as a frame, or None for no names.
Names = str | tuple[str, ...] | None


def fit_frames(X: Any, y: Any, weights: Any, keys: list[Any], data: Any, spec: Spec) -> Fit:
    """Fit Dask frames, with one regression for each group if there are ``keys``."""
    if data is not None and not isinstance(data, dd.DataFrame):
        raise TypeError(
            f"data must be a Dask frame, got {type(data).__name__}; "
            "for a frame in memory use fastlinreg.fit or fit_groups"
        )
    _plan.check(spec, PieceLayout.traits)
    given = [X, y, weights, *keys]
    roles = ["X", "y", "weights", *["groups"] * len(keys)]
    names = [_names_in(data, value, what) for value, what in zip(given, roles, strict=True)]
    # All names share one projection: Dask's optimiser fails on several of a categorized frame.
    wanted = {name for one in names for name in ([one] if isinstance(one, str) else one or ())}
    table = None if data is None else data[[label for label in data if str(label) in wanted]]
    arguments: list[Any] = []
    for value, name, what in zip(given, names, roles, strict=True):
        if name is None and what == "weights" and (value is None or is_number(value)):
            arguments.append(value)
        else:
            like = arguments[0] if arguments else None
            arguments.append(aligned(value if name is None else table, what, like))
    # A trial on no rows refuses wrong types before any work.
    empty = [dd.utils.make_meta(one) if _is_lazy(one) else one for one in arguments]
    dask_tasks.summarize(spec, "the Dask frame", *map(_pick, empty, names))

    def chunks(task: Callable[..., Any]) -> list[Any]:
        # One expression over all arguments, so that Dask reads only their columns, and once.
        run = partial(_run_partition, task, spec, names)
        results = dd.map_partitions(run, *arguments, meta=(None, object), enforce_metadata=False)
        # The full optimiser would fuse each source's small partitions, after we have paired them.
        partitions = results.simplify().to_delayed(optimize_graph=False)
        return [dask_tasks.later(_unwrap)(part) for part in partitions]

    reduce_rows = dask_groups.first_pass if keys else dask_tasks.merge_and_solve
    result = reduce_rows(chunks, spec).compute()
    return result if isinstance(result, Fit) else fit_ranges(result, chunks, spec)


def _is_lazy(value: Any) -> bool:
    return isinstance(value, dd.DataFrame | dd.Series)


def _names_in(data: Any, value: Any, what: str) -> Names:
    """Return the columns of ``data`` that an argument names, or None if it is not names."""
    if data is None or hasattr(value, "__dask_graph__"):
        return None
    found = resolve(value, Frame(dd.utils.make_meta(data), "pandas"), what)
    if isinstance(found, Frame) and not isinstance(recognise(value, what), Frame):
        return found.names(what)
    if isinstance(found, Series) and not isinstance(recognise(value, what), Series):
        return found.name
    return None


def _pick(partition: Any, names: Names) -> Any:
    """Take the named columns from a pandas partition, or all of it if ``names`` is None."""
    if names is None:
        return partition
    frame = Frame(partition, "pandas", partition.index)
    found = frame.select([names] if isinstance(names, str) else names, "data")
    return found.native.iloc[:, found.picked[0] if isinstance(names, str) else list(found.picked)]


def aligned(value: Any, what: str, like: Any) -> Any:
    """Return a Dask frame or series with the same partitions as ``like``, which is X or None."""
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


def _run_partition(
    task: Callable[..., Any],
    spec: Spec,
    names: list[Names],
    *arguments: Any,
    partition_info: Any = None,
) -> Any:
    """Run a task on one partition. ``map_partitions`` needs the result wrapped in a series.

    Dask fills in ``partition_info``.
    """
    place = f"partition {partition_info['number']} of the Dask frame"
    return pandas.Series([task(spec, place, *map(_pick, arguments, names))], dtype=object)


def _unwrap(partition: Any) -> Any:
    return partition.iloc[0]
