"""The first pass of a Dask fit by group, which is the only pass unless the groups are very many.

Each chunk of rows is reduced to ``Totals``, which hold a *record* of sums for each group, and the
totals are merged in a tree (``dask_tasks.py``). The root of that tree holds the records of all
groups on one worker. So a task whose records outgrow ``MOST_BYTES`` gives up on them, and
``dask_shuffle.py`` then fits the groups in a second pass.

The number of groups is unknown until the data has been read. The first pass therefore always
samples the keys too, so that a second pass can cut them into ranges of equal size.
"""

import zlib
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._core.data import Data
from .._core.grouping import Groups
from .._core.typing import Ints
from .._data.arguments import read_data
from .._data.keys.keys import Keys, read_groups
from .._data.labels import Labels
from .._layouts.job import Job
from .._layouts.summaries import record_size
from .._layouts.totals import Totals
from .._result.fit import Fit
from .._spec import Spec
from . import dask_tasks
from .run import fit_totals

# The most bytes of records that a task of the tree returns. A merge holds about ten times as many.
MOST_BYTES = 2**25
# A shuffle moves about MOST_BYTES for each range of keys, as estimated from this many samples.
SAMPLES_IN_RANGE = 16


class Tally(NamedTuple):
    """What the first pass knows of some chunks."""

    # If they are not complete, the totals have lost their groups. They still describe the columns,
    # the type of the keys and the number of rows.
    totals: Totals
    is_complete: bool
    sample: Keys  # drawn in proportion to the bytes that a shuffle would move
    counts: Ints  # how often each key of the sample was drawn


class GroupedChunk(NamedTuple):
    """A chunk of rows, checked and sorted by key."""

    spec: Spec
    data: Data
    labels: Labels
    groups: Groups
    keys: Keys

    @classmethod
    def read(cls, spec: Spec, X: Any, y: Any, weights: Any, *keys: Any) -> "GroupedChunk":
        data, labels = read_data(X, y, weights, None, spec, stack=False)
        groups, found = read_groups(keys, None, data, labels, spec)
        return cls(dask_tasks.unconstrained(spec), data, labels, groups, found)

    def summarize(self, groups: Groups, keys: Keys) -> Totals:
        return Totals.of_groups(self.data, self.labels, groups, keys, self.spec, ranges=False)

    @property
    def record_bytes(self) -> int:
        """The size of one group's records, for all targets."""
        job = Job(self.data, self.spec)
        return 8 * record_size(job.width) * job.n_tiles

    @property
    def row_bytes(self) -> Ints:
        """The size of each group's rows."""
        return 8 * (self.data.n_features + self.data.n_targets) * np.diff(self.groups.offsets)


def first_pass(chunks: dask_tasks.Chunks, spec: Spec) -> Any:
    """Return the delayed ``Fit``, or the delayed ``Tally`` if the groups prove too many."""
    root = dask_tasks.tree(_merge, chunks(_tally))
    return dask_tasks.later(_solve_if_complete, spec)(root)


def without_origins(keys: Keys) -> Keys:
    """Forget the frame library's types, since a categorical type lists every category."""
    return Keys([column._replace(origin=None) for column in keys.columns])


def _tally(spec: Spec, place: str, *arguments: Any) -> Tally:
    """Summarise one chunk, unless it has too many groups, and sample its keys."""
    with dask_tasks.located(place):
        chunk = GroupedChunk.read(spec, *arguments)
        groups, keys, record_bytes = chunk.groups, chunk.keys, chunk.record_bytes
        if not (is_complete := len(keys) * record_bytes <= MOST_BYTES):
            # Summing the rows as one group finds any missing value while its place is known.
            groups, keys = Groups(np.array([0, chunk.data.n_rows])), keys.take([0])
        totals = chunk.summarize(groups, keys)
    # A key is drawn at every so many bytes. The start depends on the place, or chunks that are
    # alike would all draw the same keys.
    sizes = np.minimum(chunk.row_bytes, record_bytes)
    start = zlib.crc32(place.encode()) / 2**32
    draws = np.floor(start + np.cumsum(sizes) * SAMPLES_IN_RANGE / MOST_BYTES).astype(np.int64)
    counts = np.diff(draws, prepend=0)
    drawn = np.flatnonzero(counts)
    return Tally(totals, is_complete, without_origins(chunk.keys.take(drawn)), counts[drawn])


def _merge(*parts: Tally) -> Tally:
    return reduce(_merge_two, parts)


def _merge_two(a: Tally, b: Tally) -> Tally:
    totals = a.totals.merged(b.totals, threads=1)
    is_complete = a.is_complete and b.is_complete and totals.n_bytes <= MOST_BYTES
    sample, where_a, where_b = a.sample.union(b.sample)
    counts = np.zeros(len(sample), np.int64)
    counts[where_a] += a.counts
    counts[where_b] += b.counts
    return Tally(totals if is_complete else totals.take(range(1)), is_complete, sample, counts)


def _solve_if_complete(spec: Spec, tally: Tally) -> Fit | Tally:
    return fit_totals(spec, tally.totals) if tally.is_complete else tally
