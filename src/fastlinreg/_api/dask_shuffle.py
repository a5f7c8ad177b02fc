"""The second pass of a Dask fit by group, for more groups than one worker should hold.

The first pass (``dask_groups.py``) has sampled the keys. *Splitters* from that sample cut the
sorted keys into *ranges* of about equal size, as in a sample sort. Then:

1. Each chunk of rows is cut into a ``Parcel`` for each range. A group travels as its rows or as its
   record of sums, whichever is smaller. So a parcel is never larger than its rows, and a key with a
   great many rows costs one record for each chunk.
2. The parcels are pickled into the rows of a Dask frame, and Dask's own shuffle brings those of one
   range together.
3. Each range is summarised and solved apart, in several steps if its records would be too large.
   Parcels are taken in the order of their chunks, so the bits do not depend on when they arrive.
4. The fits of the ranges are joined end to end, which leaves the keys in ascending order.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas

from .._core.grouping import Groups
from .._core.penalties import Each
from .._core.typing import Flags, Floats, Ints
from .._data.arguments import read_data
from .._data.keys.keys import Keys
from .._data.keys.sorting import sort_integers
from .._layouts.totals import Totals
from .._result.fit import Fit
from .._result.joining import join_blocks
from .._spec import Spec
from . import dask_groups, dask_tasks
from .dask_groups import SAMPLES_IN_RANGE, GroupedChunk, Tally, without_origins
from .dask_tasks import later
from .run import fit_totals

# The columns of the frame that is shuffled. Dask would take a column of objects for text.
_COLUMNS = {"range": "int64", "chunk": "int64", "parcel": "large_binary[pyarrow]"}


class Parcel(NamedTuple):
    """What one chunk holds of some keys."""

    totals: Totals  # of the groups that travel as records, on one shelf
    keys: Keys  # of the groups that travel as rows
    offsets: Ints  # where the rows of each of those groups start, and where the last ends
    rows: list[Any]  # X, y and the weights of those rows, in the caller's types

    @property
    def summed_keys(self) -> Keys:
        keys = self.totals.shelves[0].keys
        assert keys is not None
        return keys

    def split(self, splitters: Keys) -> dict[int, "Parcel"]:
        """Return a parcel for each range that is not empty, by the number of the range."""
        parcels = {}
        cuts = zip(_cut(self.summed_keys, splitters), _cut(self.keys, splitters), strict=True)
        for number, (summed, sent) in enumerate(cuts):
            if summed or sent:
                offsets = self.offsets[sent.start : sent.stop + 1]
                rows = [_take_rows(one, slice(offsets[0], offsets[-1])) for one in self.rows]
                totals, keys = self.totals.take(summed), self.keys.take(sent)
                parcels[number] = Parcel(totals, keys, offsets - offsets[0], rows)
        return parcels


def fit_ranges(tally: Tally, chunks: dask_tasks.Chunks, spec: Spec) -> Fit:
    """Read the chunks again, and fit each range of keys on some worker."""
    ranges_so_far = (np.cumsum(tally.counts) - tally.counts) // SAMPLES_IN_RANGE
    splitters = tally.sample.take(np.flatnonzero(np.diff(ranges_so_far, prepend=0)))
    packed = chunks(partial(_pack, splitters))
    frames = [later(_as_frame, number)(parcels) for number, parcels in enumerate(packed)]
    parcels = dd.from_delayed(frames, meta=_as_frame(0, {}), verify_meta=False)
    # Given divisions, ``set_index`` shuffles each range to a partition of its own.
    ranges = parcels.set_index("range", divisions=list(range(len(splitters) + 2))).to_delayed()

    # ``each`` pairs its values with the groups by position, so a range must know where it starts.
    counts = [later(_count_groups)(one) for one in ranges] if spec.has_each else []
    record_bytes = tally.totals.take(range(1)).n_bytes // len(tally.totals.shelves)
    most_groups = max(dask_groups.MOST_BYTES // record_bytes, 1)
    solve = later(_solve, spec, replace(tally.totals, shelves=()), most_groups)
    found = dask.compute(*(solve(one, number, *counts) for number, one in enumerate(ranges)))
    return _join([fit for fits in found for fit in fits], tally.totals)


def _pack(splitters: Keys, spec: Spec, place: str, *arguments: Any) -> dict[int, bytes]:
    """Cut a chunk into pickled parcels, by the number of their range. Empty ones are left out."""
    with dask_tasks.located(place):
        chunk = GroupedChunk.read(spec, *arguments)
        keys, is_long = without_origins(chunk.keys), chunk.row_bytes > chunk.record_bytes
        long_keys, short_keys = (keys.take(np.flatnonzero(one)) for one in (is_long, ~is_long))
        totals = chunk.summarize(_some_groups(chunk.groups, is_long), long_keys)
    short = _some_groups(chunk.groups, ~is_long)
    rows = [_take_rows(argument, short.order) for argument in arguments[:3]]
    parcels = Parcel(totals, short_keys, short.offsets, rows).split(splitters)
    return {number: pickle.dumps(one, pickle.HIGHEST_PROTOCOL) for number, one in parcels.items()}


def _some_groups(groups: Groups, kept: Flags) -> Groups:
    sizes = np.diff(groups.offsets)
    positions = np.flatnonzero(np.repeat(kept, sizes)).astype(np.int32)
    order = positions if groups.order is None else groups.order[positions]
    return Groups(np.concatenate([[0], np.cumsum(sizes[kept])]), order)


def _cut(keys: Keys, splitters: Keys) -> list[range]:
    """Return the positions of the keys in each range. A splitter is the first key of its range."""
    _, of_keys, of_splitters = keys.union(splitters)
    borders = [0, *np.searchsorted(of_keys, of_splitters).tolist(), len(keys)]
    return [range(start, stop) for start, stop in pairwise(borders)]


def _take_rows(argument: Any, index: Any) -> Any:
    """Take rows, by a slice or by positions, from a pandas object or an array."""
    if isinstance(argument, pandas.DataFrame | pandas.Series):
        rows = argument.iloc[index]
        return rows if isinstance(index, slice) else rows.reset_index(drop=True)
    if not np.ndim(argument):  # one weight for all rows, or None
        return argument
    # An array of weights may have length 1 too.
    return argument[index if isinstance(index, slice) else index % max(len(argument), 1)]


def _concatenate(parts: tuple[Any, ...]) -> Any:
    """Join the results of ``_take_rows``."""
    if isinstance(parts[0], pandas.DataFrame | pandas.Series):
        return pandas.concat(parts, ignore_index=True)
    if not np.ndim(parts[0]):
        return parts[0]
    library: Any = np.ma if any(map(np.ma.isMA, parts)) else np
    return library.concatenate(parts)


def _as_frame(chunk: int, parcels: dict[int, bytes]) -> Any:
    columns = list(parcels), [chunk] * len(parcels), list(parcels.values())
    typed = zip(_COLUMNS.items(), columns, strict=True)
    return pandas.DataFrame({name: pandas.array(values, kind) for (name, kind), values in typed})


def _unpack(partition: Any) -> list[Parcel]:
    """Return the parcels of one range, in the order of their chunks."""
    pickles = partition["parcel"].array
    return [pickle.loads(pickles[row]) for row in np.argsort(partition["chunk"].to_numpy())]


def _union(keys: Iterable[Any]) -> Keys:
    """Return the keys that occur in any of these sets, in ascending order."""
    union: Keys = reduce(lambda ours, theirs: ours.union(theirs)[0], keys)
    return union


def _keys_in(parcels: list[Parcel]) -> Keys:
    return _union(keys for one in parcels for keys in (one.keys, one.summed_keys))


def _count_groups(partition: Any) -> int:
    return len(_keys_in(_unpack(partition))) if len(partition) else 0


def _solve(
    spec: Spec, whole: Totals, most_groups: int, partition: Any, number: int, *counts: int
) -> list[Fit]:
    """Fit range ``number``, in steps of at most ``most_groups``.

    ``whole`` describes all the data, and holds no groups. ``counts`` are the groups in every range,
    and are given only if the spec has ``each``.
    """
    if not len(partition):  # the data has changed since the first pass
        return []
    shape, start = (sum(counts), *whole.columns.target_shape), sum(counts[:number])
    fits = []
    for keys, parcels in _in_steps(_unpack(partition), most_groups):
        totals = _summarize(spec, keys, parcels)
        # The rank rule follows the coarsest type in any chunk, whichever keys that chunk has.
        totals = replace(whole, shelves=totals.shelves, tile=totals.tile)
        own_spec = spec.with_each(partial(_part_of_each, shape, slice(start, start + len(keys))))
        fits.append(fit_totals(own_spec, totals))
        start += len(keys)
    return fits


def _in_steps(parcels: list[Parcel], most_groups: int) -> Iterator[tuple[Keys, list[Parcel]]]:
    """Cut a range into smaller ones, and yield the keys and the parcels of each."""
    keys = _keys_in(parcels)
    if len(keys) <= most_groups:
        yield keys, parcels
        return
    splitters = keys.take(range(most_groups, len(keys), most_groups))
    pieces = [one.split(splitters) for one in parcels]
    for step, own in enumerate(_cut(keys, splitters)):
        yield keys.take(own), [some[step] for some in pieces if step in some]


def _part_of_each(shape: tuple[int, ...], groups: slice, each: Each, name: str) -> Floats:
    return each.broadcast(shape, name)[groups]


def _summarize(spec: Spec, keys: Keys, parcels: list[Parcel]) -> Totals:
    """Return the totals of some parcels, whose keys together are ``keys``."""
    parts = [one.totals for one in parcels if len(one.summed_keys)]
    if with_rows := [one for one in parcels if len(one.keys)]:
        codes = [keys.match(one.keys).repeat(np.diff(one.offsets)) for one in with_rows]
        groups, used = sort_integers([np.concatenate(codes)], threads=1)
        X, y, weights = map(_concatenate, zip(*(one.rows for one in with_rows), strict=True))
        data, labels = read_data(X, y, weights, None, spec, stack=False)
        spec = dask_tasks.unconstrained(spec)
        parts.append(Totals.of_groups(data, labels, groups, keys.take(used), spec, ranges=False))
    return dask_tasks.merge(*parts)


def _join(fits: list[Fit], whole: Totals) -> Fit:
    """Join the fits of the ranges, and give the keys back the types that they came in."""
    joined = join_blocks(fits, (len(fits), *[1] * len(whole.columns.target_shape)))
    keys, typed = _union(fit._axes.keys for fit in fits), whole.joined(1)[1]
    assert typed is not None
    pairs = zip(keys.columns, typed.columns, strict=True)
    axes = joined._axes._replace(
        keys=Keys([key._replace(origin=like.origin) for key, like in pairs])
    )
    return Fit(joined._estimates, axes, joined._spec, joined._terms, joined._labels)
