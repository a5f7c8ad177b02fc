"""The summaries of all pieces seen so far: the state of an Accumulator, and Dask's partial results.

Totals are never changed, only replaced. That makes an update atomic and a Dask task safe to
run twice.
"""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._core.data import Data
from .._core.estimates import Estimates, with_origins_if_needed
from .._core.memory import require_memory
from .._core.options import Options
from .._core.terms import Terms, terms_of
from .._core.typing import Floats
from .._inputs.columns import Columns
from .._inputs.keys import Keys, read_groups
from .._inputs.labels import Labels
from .._inputs.missing import refuse_missing
from .._reduce import merging
from .._reduce.job import MAX_LANE_TERMS, Job
from .._reduce.summaries import Summaries, record_size
from .._reduce.tasks import MAX_LANES
from .._result.fit import Fit
from .._solve import ladder

# Each shelf holds over this many times the groups of the next.
_SHELF_RATIO = 4


class Shelf(NamedTuple):
    """The records of some groups, in order of key."""

    keys: Keys | None  # None without groups
    records: Floats


def refuse_needing_rows(options: Options, remedy: str) -> None:
    """Raise for the options that take a second pass over the rows."""
    if options.cov_type != "classical":
        needy = f"cov_type={options.cov_type!r}"
    elif isinstance(options.ridge, tuple):
        needy = "a list for ridge"
    else:
        return
    raise ValueError(f"{needy} needs each row's residual, which sums over pieces lack; {remedy}")


@dataclass(slots=True, frozen=True)
class Totals:
    """A key may lie on several shelves, which are merged only when they are of like size.

    So a piece with few keys costs little however many there are in all, as in a
    log-structured merge tree.
    """

    options: Options  # those that shape a summary: intercept and degree
    columns: Columns
    tile: int
    ranges: bool
    rounding: Floats  # the coarsest that each feature came in
    target_rounding: float
    n_rows: int
    shelves: tuple[Shelf, ...]  # the largest first

    @classmethod
    def of(
        cls, data: Data, labels: Labels, groups: Any, frame: Any, options: Options, ranges: bool
    ) -> "Totals":
        """Summarise one piece."""
        layout = keys = None
        if groups is not None:
            layout, keys = read_groups(groups, frame, data, labels, options)
        job = Job(data, options, layout, ranges=ranges)
        require_memory(
            8 * record_size(job.width) * (job.n_units + 4 * MAX_LANES),
            f"the sums of products of {job.terms.count:,} terms",
            "use fewer features, groups or targets",
        )
        summaries = ladder.summarize(job)
        if not options.drop and not merging.is_finite(summaries):
            refuse_missing(data, labels)
        return cls(
            options,
            Columns.of(data, labels, keys),
            job.tile,
            job.ranges,
            summaries.rounding if data.n_rows else np.zeros(data.n_features),
            summaries.target_rounding if data.n_rows else 0.0,
            data.n_rows,
            (Shelf(keys, summaries.records),),
        )

    def __sizeof__(self) -> int:
        """Dask's scheduler asks, to know what moving these totals would cost."""
        return sum(shelf.records.nbytes for shelf in self.shelves)

    @property
    def terms(self) -> Terms:
        return terms_of(self.columns.n_features, self.options.degree)

    @property
    def n_targets(self) -> int:
        return math.prod(self.columns.target_shape)

    def merged(self, other: "Totals", threads: int | None) -> "Totals":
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

    def solve(self, options: Options) -> Fit:
        """The fit, without its warning."""
        columns = self.columns
        keys, records = reduce(lambda a, b: self._join(b, a, options.threads), self.shelves[::-1])
        if keys is not None and columns.keys is not None:
            keys = keys.renamed(columns.keys)
        shape = (*(columns.batch_shape if keys is None else [len(keys)]), *columns.target_shape)
        solving = replace(options, full_cov=options.full_cov or not shape)
        return Fit(
            with_origins_if_needed(partial(_solve, self._summaries(records)), solving),
            shape,
            len(columns.target_shape),
            options,
            self.terms,
            columns.labels,
            layout="stack" if keys is None else "groups",
            keys=keys,
        )

    def _summaries(self, records: Floats) -> Summaries:
        return Summaries(
            records,
            self.terms,
            self.tile,
            self.n_targets,
            self.options.intercept,
            self.rounding,
            self.target_rounding,
            self.ranges,
        )

    def _join(self, a: Shelf, b: Shelf, threads: int | None) -> Shelf:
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
        return Shelf(keys, merged.records)

    def _untiled(self) -> "Totals":
        shelves = tuple(
            Shelf(keys, merging.one_for_each_target(self._summaries(records)).records)
            for keys, records in self.shelves
        )
        return replace(self, tile=1, shelves=shelves)


def _size(shelf: Shelf) -> int:
    return 1 if shelf.keys is None else len(shelf.keys)


def _solve(summaries: Summaries, options: Options) -> Estimates:
    # The lanes solve eight summaries in the time of one, so with many they lead for longer.
    in_lanes = summaries.terms.count <= MAX_LANE_TERMS * min(max(len(summaries), 1), MAX_LANES)
    if in_lanes or summaries.needs_change_of_basis(options):
        return ladder.solve(summaries, options)
    from .._solve.large import solve_summaries  # SciPy is slow to import

    return solve_summaries(summaries, options)
