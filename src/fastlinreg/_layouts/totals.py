"""``Totals``: the summaries of all the pieces of a data set that have been seen so far.

Totals are the state of an ``Accumulator``, and the partial results of a Dask fit. Each piece of
rows is reduced to one *summary* for each group: its count, means and centred cross-products
(summaries.py). Summaries of the same group merge exactly, so the rows can then be forgotten.
``Totals.joined`` finally gives a ``PieceLayout``, which the plan solves like any other layout.

Totals are never changed, only replaced. So an update is atomic, and a Dask task is safe to run
twice.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.caching import cached_property
from .._core.data import Data
from .._core.grouping import Groups
from .._core.memory import require_memory
from .._core.terms import Terms, terms_of
from .._core.typing import Floats, Ints
from .._data.keys.keys import Keys, read_groups
from .._data.labels import NO_LABELS, Labels
from .._data.missing import refuse_missing
from .._data.schema import Schema
from .._kernels import build_of
from .._spec import Spec
from . import merging
from .job import ONLY_UNIT, Job
from .layout import Layout
from .log_weights import sum_log_weights
from .precision import most_free_rows
from .rows import RowLayout, summarize
from .summaries import Summaries, record_size
from .tasks import MAX_LANES

# Each shelf holds over this many times the groups of the next.
_SHELF_RATIO = 4


class PieceLayout(Layout):
    """Problems of which only the summaries are left, and no rows."""

    traits = frozenset({"pieces"})
    longest = 0
    summed_log_weights: Floats | None = None

    def __init__(
        self, summaries: Summaries, batch_shape: tuple[int, ...], target_shape: tuple[int, ...]
    ) -> None:
        self.summaries, self.batch_shape, self.target_shape = summaries, batch_shape, target_shape
        self.n_features = summaries.terms.n_features

    @property
    def rounding(self) -> Floats:
        return self.summaries.rounding

    def with_rounding(self, rounding: Floats) -> Self:
        summaries = replace(self.summaries, rounding=rounding)
        return type(self)(summaries, self.batch_shape, self.target_shape)

    def log_weights(self, spec: Spec, n_obs: Ints) -> Floats | None:
        return None if self.summed_log_weights is None else self.summed_log_weights.flatten()

    @cached_property
    def _of_each_entry(self) -> Summaries:
        return merging.one_for_each_target(self.summaries)

    def summarize(self, spec: Spec, entries: slice) -> tuple[slice | Ints, Summaries]:
        return entries, self._of_each_entry.take(entries)


class Shelf(NamedTuple):
    """The records of some groups, in order of key."""

    keys: Keys | None  # None without groups
    records: Floats
    log_weights: Floats | None = None  # (problems, targets), if any piece had weights


@dataclass(slots=True, frozen=True)
class Totals:
    """The merged summaries of some pieces, kept on *shelves*.

    Merging each piece into one sorted table would cost time for every key ever seen. So a key may
    lie on several shelves, and two shelves are merged only when they are of like size, as in a
    log-structured merge tree. A piece with few keys then costs little, however many keys there are
    in all.
    """

    spec: Spec  # of its options, `intercept` and `degree` shape a summary
    columns: Schema
    tile: int  # the targets in each summary
    ranges: bool  # whether summaries keep each term's least and greatest value
    rounding: Floats  # the coarsest that each feature came in
    target_rounding: float
    n_rows: int
    shelves: tuple[Shelf, ...]  # the largest first

    @classmethod
    def of(
        cls, data: Data, labels: Labels, groups: Any, frame: Any, spec: Spec, ranges: bool
    ) -> "Totals":
        """Summarise one piece."""
        layout = keys = None
        if groups is not None:
            layout, keys = read_groups(groups, frame, data, labels, spec)
        return cls.of_groups(data, labels, layout, keys, spec, ranges=ranges)

    @classmethod
    def of_groups(
        cls,
        data: Data,
        labels: Labels,
        layout: Groups | None,
        keys: Keys | None,
        spec: Spec,
        *,
        ranges: bool,
    ) -> "Totals":
        """Summarise a piece whose rows are already sorted into groups, if it has any."""
        job = Job(data, spec, layout, ranges=ranges)
        require_memory(
            8 * record_size(job.width) * (job.n_units + 4 * MAX_LANES),
            f"the sums of products of {job.terms.count:,} terms",
            "use fewer features, groups or targets",
        )
        summaries = summarize(job, job.spans())
        if not spec.drop and not merging.is_finite(summaries.records, job.width):
            refuse_missing(data, labels)
        logs = None
        if data.weights is not None:
            logs = sum_log_weights(spec, data, layout, RowLayout(data, layout).ranges, None)
            logs = logs.reshape(job.n_problems, data.n_targets)
        return cls(
            spec,
            Schema.of(data, labels, keys),
            job.tile,
            job.ranges,
            summaries.rounding if data.n_rows else np.zeros(data.n_features),
            summaries.target_rounding if data.n_rows else 0.0,
            data.n_rows,
            (Shelf(keys, summaries.records, logs),),
        )

    def with_few_rows(self, data: Data, labels: Labels) -> "Totals | None":
        """As ``merged`` with ``Totals.of`` a piece without keys, in a fifth of the time.

        None unless the piece is like the others, unweighted, finite, and quick in double-double.
        """
        columns, (shelf, *_) = self.columns, self.shelves
        shape = data.n_features, data.target_shape, data.weights, shelf.keys, columns.labels.formula
        if shape != (columns.n_features, (), None, None, None) or columns.target_shape:
            return None
        if labels is not NO_LABELS and labels.without_index() != columns.labels:
            return None
        job, kernels = Job(data, self.spec, ranges=self.ranges), build_of("double_double")
        width = job.width
        if not 0 < data.n_rows <= most_free_rows(width) - 2 * width:
            return None
        records = np.empty_like(shelf.records)
        kernels.summarize_units(job.rows, job.model, ONLY_UNIT, records)
        if not (self.spec.drop or merging.is_finite(records, width)):
            return None
        kernels.merge_records(job.model, shelf.records, records, records)
        return Totals(
            self.spec,
            columns,
            self.tile,
            self.ranges,
            np.maximum(self.rounding, job.rounding),
            max(self.target_rounding, data.target_rounding),
            self.n_rows + data.n_rows,
            (Shelf(None, records, shelf.log_weights),),
        )

    def take(self, groups: range) -> "Totals":
        """Return totals with copies of only these groups of each shelf."""
        n_tiles, shelves = -(-self.n_targets // self.tile), []
        for keys, records, logs in self.shelves:
            assert keys is not None
            index = np.arange(groups.start, min(groups.stop, len(keys)))
            units = (index[:, None] * n_tiles + np.arange(n_tiles)).ravel()
            shelves.append(
                Shelf(keys.take(index), records[units], None if logs is None else logs[index])
            )
        return replace(self, shelves=tuple(shelves))

    def __sizeof__(self) -> int:
        """Dask's scheduler asks, to know what moving these totals would cost."""
        return self.n_bytes

    @property
    def n_bytes(self) -> int:
        return sum(shelf.records.nbytes for shelf in self.shelves)

    @property
    def terms(self) -> Terms:
        return terms_of(self.columns.n_features, self.spec.degree)

    @property
    def n_targets(self) -> int:
        return math.prod(self.columns.target_shape)

    def merged(self, other: "Totals", threads: int | None) -> "Totals":
        """The totals of the pieces of both. It raises if their columns or keys do not match."""
        columns = self.columns.joined(other.columns)
        ours, theirs = self.shelves[0].keys, other.shelves[0].keys
        if ours is not None and theirs is not None:
            # Refuse now what a later merge of shelves would, whichever way round.
            ours.can_compare(theirs)
            theirs.can_compare(ours)
        if self.tile != other.tile:
            return self._untiled().merged(other._untiled(), threads)
        shelves: list[Shelf] = []
        for shelf in sorted(self.shelves + other.shelves, key=_size, reverse=True):
            while shelves and not 0 < _SHELF_RATIO * _size(shelf) < _size(shelves[-1]):
                shelf = self._join(shelves.pop(), shelf, threads)
            shelves.append(shelf)
        return replace(
            self,
            columns=columns,
            rounding=np.maximum(self.rounding, other.rounding),
            target_rounding=max(self.target_rounding, other.target_rounding),
            n_rows=self.n_rows + other.n_rows,
            shelves=tuple(shelves),
        )

    def joined(self, threads: int | None) -> tuple[PieceLayout, Keys | None]:
        """Merge all shelves, and return them as one layout with its keys."""
        columns = self.columns
        keys, records, logs = reduce(lambda a, b: self._join(b, a, threads), self.shelves[::-1])
        if keys is not None and columns.keys is not None:
            keys = keys.renamed(columns.keys)
        batch_shape = columns.batch_shape if keys is None else (len(keys),)
        layout = PieceLayout(self._summaries(records), batch_shape, columns.target_shape)
        layout.summed_log_weights = logs
        layout.name = "stack" if keys is None else "groups"
        return layout, keys

    def _summaries(self, records: Floats) -> Summaries:
        return Summaries(
            records,
            self.terms,
            self.tile,
            self.n_targets,
            self.spec.intercept,
            self.rounding,
            self.target_rounding,
            self.ranges,
        )

    def _join(self, a: Shelf, b: Shelf, threads: int | None) -> Shelf:
        """Merge two shelves into one that has the keys of both."""
        if a.keys is None or b.keys is None:
            keys, count = None, math.prod(self.columns.batch_shape)
            where_a = where_b = np.arange(count)
        elif not len(b.keys):
            return a
        else:
            keys, where_a, where_b = a.keys.union(b.keys)
            count = len(keys)
        ours, theirs = self._summaries(a.records), self._summaries(b.records)
        merged = merging.merge_problems(ours, theirs, where_a, where_b, count, threads)
        logs = None
        for where, own in ((where_a, a.log_weights), (where_b, b.log_weights)):
            if own is not None:
                logs = np.zeros((count, self.n_targets)) if logs is None else logs
                logs[where] += own
        return Shelf(keys, merged.records, logs)

    def _untiled(self) -> "Totals":
        """Return the same totals with one target in each summary.

        Any two totals can merge in that form.
        """
        shelves = tuple(
            Shelf(keys, merging.one_for_each_target(self._summaries(records)).records, logs)
            for keys, records, logs in self.shelves
        )
        return replace(self, tile=1, shelves=shelves)


def _size(shelf: Shelf) -> int:
    """The number of groups on a shelf."""
    return 1 if shelf.keys is None else len(shelf.keys)
