"""The demeaned rows of one family of targets, in the form that a solver takes.

A *problem* is one group, or the whole data without groups. Consecutive problems form a *batch*,
which is sorted (panel.py) and demeaned (demean.py) as one piece of work. All batches write into one
float64 array of shape (rows, features + targets), problem after problem. A row's index in that
array is its *place*. Rows that the family does not use, and singletons, are left out.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ... import _parallel
from ..._core.data import EPS, Array, Data
from ..._core.effects import KeyCodes
from ..._core.grouping import Dependence, Groups
from ..._core.memory import empty_on_huge_pages, require_memory
from ..._core.typing import AnyArray, Flags, Floats, Ints, RowIndex
from ..._data.source.selection import TargetFamily
from ..._kernels.rows import Rows
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .degrees_of_freedom import absorbed_ranks
from .demean import Demeaned
from .panel import Panel

Result = TypeVar("Result")

_BATCH_ROWS = 2**16  # about as many as the cache holds; a problem is never cut
_MIN_ROWS_FOR_ALL_THREADS = 2**19  # a shorter batch runs on one thread, beside other batches
_MIN_VALUES_FOR_HUGE_PAGES = 2**19  # 4 MiB
# For the progress bar: the decimal digits that a squared error must lose during an iteration.
_DIGITS_TO_GO = 26


@dataclass(slots=True)
class DemeanedBatch:
    """The outcome of demeaning one batch."""

    problems: slice
    places: slice  # among all the demeaned rows
    demeaned: Demeaned
    ranks: tuple[Ints, Ints]  # of each problem, as ``absorbed_ranks`` returns them


class DemeanedRows:
    """Demeans all problems for one family of targets, on construction.

    Afterwards ``data``, ``groups`` and ``dependence`` describe the demeaned rows to a solver, and
    ``batches`` holds what the demeaning found. ``singletons`` lists the caller's rows that were
    dropped for being alone in a level. ``has_gaps`` tells that ``data`` also has rows of NaN, which
    the solver must drop. ``given`` holds the caller's rows, and ``targets`` the family's columns
    of their y. ``advance`` is called with each count of rows that are done.
    """

    def __init__(
        self,
        spec: Spec,
        layout: RowLayout,
        keys: tuple[KeyCodes, ...],
        dependence: Dependence | None,
        family: TargetFamily,
        advance: Callable[[int], object],
    ) -> None:
        self.threads, self.n_problems, given = spec.threads, layout.n_problems, layout.data
        self.given, self.targets = given, family.targets
        groups = layout.groups or Groups(np.array([0, given.n_rows]), shared=True)
        marks = groups.offsets.searchsorted(np.arange(0, groups.offsets[-1], _BATCH_ROWS))
        cuts = [slice(*ends) for ends in pairwise(np.unique([0, *marks, self.n_problems]).tolist())]
        lengths = [int(groups.offsets[cut.stop] - groups.offsets[cut.start]) for cut in cuts]
        panels = self._each(
            lambda at: Panel(*_rows_of(groups, cuts[at], family.usable), keys, spec.threads),
            lengths,
        )
        self.singletons = [panel.singletons.rows for panel in panels if panel.singletons]
        self.n_singletons = np.concatenate([[0], *(panel.n_singletons for panel in panels)])[1:]
        starts = np.cumsum([0, *(len(panel.rows) for panel in panels)]).tolist()
        sizes = np.concatenate([[0], *(np.diff(panel.borders) for panel in panels)])

        # A lag steps over the rows that were dropped too, so HAC errors need them, as NaN.
        m = given.n_rows if spec.cov_type == "hac" else starts[-1]
        n, width = given.n_features, given.n_features + len(family.targets)
        require_memory(8 * m * (width + 1 + len(keys)), "the demeaned columns")
        empty: Any = np.empty if m * width < _MIN_VALUES_FOR_HUGE_PAGES else empty_on_huge_pages
        values = empty((m, width + (len(keys) > 2)))  # the last column may be the probe
        values[starts[-1] :] = np.nan
        weights = None if given.weights is None else np.ones(m)
        clusters = dependence.clusters if dependence and spec.cov_type == "cluster" else ()
        arranged, source = np.empty((len(clusters), 1, m), np.int32), Rows(given, spec.drop)
        # The absorbed key, if any, that each key of clusters repeats. A panel has sorted its codes.
        repeated = [
            next((at for at, key in enumerate(keys) if np.array_equal(key.codes, codes[0])), None)
            for codes in clusters
        ]

        def demean(at: int) -> DemeanedBatch | None:
            """Demean one batch into its places. Return None if the batch has no rows."""
            panel, places = panels[at], slice(starts[at], starts[at + 1])
            progress = _Progress(lengths[at] * len(family.targets), advance)
            if not len(panel.rows):
                progress.report(1)
                return None
            sorted_clusters = list(arranged[:, 0, places])
            for codes, key, out in zip(clusters, repeated, sorted_clusters, strict=True):
                if key is None:
                    panel.arrange(codes[0], out)
                else:
                    np.subtract(panel.codes[key], panel.nodes[key].start, out=out)
            with np.errstate(all="ignore"):
                found = Demeaned(
                    panel, given, source, family.targets, values[places], progress.report
                )
            if weights is not None:
                weights[places], found.weights = found.weights, None
            progress.report(1)
            ranks = absorbed_ranks(panel, found.probe, sorted_clusters, repeated)
            return DemeanedBatch(cuts[at], places, found, ranks)

        self.batches = [batch for batch in self._each(demean, lengths) if batch]
        self.has_gaps = m > starts[-1]
        self.data = Data(
            Array(values[:, :n], 0).with_rounding(np.maximum(given.X.rounding, EPS)),
            Array(values[:, n:width] if given.target_shape else values[:, n], 0),
            None if weights is None else Array(weights, 0),
            (),
            family.targets.shape if given.target_shape else (),
            m,
            n,
        )
        self.groups = None if layout.groups is None else Groups(sizes.cumsum())
        self.dependence = Dependence(tuple(arranged), None) if clusters else None
        if spec.cov_type == "hac":
            assert dependence is not None
            self._restore_order(groups, dependence, starts[-1])
        for batch in self.batches:
            batch.demeaned.panel.forget_rows()

    def narrowed(self, given: Data, columns: list[int]) -> "DemeanedRows":
        """Return the outcome for another regression among the same columns, to recover effects.

        ``columns`` lists the features and then the targets of ``given``, by their numbers among the
        demeaned columns.
        """
        own = copy.copy(self)
        own.given, own.targets = given, np.arange(given.n_targets, dtype=np.int32)
        own.batches = [
            replace(batch, demeaned=batch.demeaned.narrowed(given, columns))
            for batch in self.batches
        ]
        return own

    def _each(self, work: Callable[[int], Result], lengths: Sequence[int]) -> list[Result]:
        """Call ``work`` with the number of each batch, given how many rows each has."""
        short = [at for at, length in enumerate(lengths) if length < _MIN_ROWS_FOR_ALL_THREADS]
        found = dict(zip(short, _parallel.run(work, short, self.threads), strict=True))
        return [found[at] if at in found else work(at) for at in range(len(lengths))]

    def _restore_order(self, groups: Groups, dependence: Dependence, n_used: int) -> None:
        """Make ``groups`` list the places in the caller's order, which HAC errors depend on.

        The rows that were dropped get the places from ``n_used`` on, which hold NaN.
        """
        places = np.full(self.data.n_rows, -1, np.int32)
        for batch in self.batches:
            places[batch.demeaned.panel.rows] = batch.demeaned.panel.places + batch.places.start
        places[places < 0] = np.arange(n_used, len(places))

        def moved(codes: RowIndex) -> RowIndex:
            """Return codes of the caller's rows in order of place."""
            out = np.empty_like(codes)
            out[0, places] = codes[0]
            return out

        clusters, time = dependence
        self.dependence = Dependence(
            tuple(map(moved, clusters)), None if time is None else moved(time)
        )
        if groups.order is None:
            self.groups = groups.in_order(places[: groups.offsets[-1]])
        else:
            self.groups = groups.in_order(places[groups.order])

    def gathered(
        self, read: Callable[[DemeanedBatch], AnyArray], shape: tuple[int, ...] = ()
    ) -> Floats:
        """Collect an array (problems, *shape) from the batches. Batches without rows give 0."""
        out = np.zeros((self.n_problems, *shape))
        for batch in self.batches:
            out[batch.problems] = read(batch)
        return out


def _rows_of(groups: Groups, problems: slice, usable: Flags | None) -> tuple[RowIndex, Ints]:
    """Return the caller's usable rows, problem after problem, and each problem's count."""
    offsets = groups.offsets[problems.start : problems.stop + 1]
    if groups.order is None:
        rows = np.arange(offsets[0], offsets[-1], dtype=np.int32)
    else:
        rows = groups.order[offsets[0] : offsets[-1]]
    if usable is None:
        return rows, np.diff(offsets)
    kept = np.flatnonzero(usable.take(rows))
    return rows[kept], np.diff(kept.searchsorted(offsets - offsets[0]))


class _Progress:
    """Reports a batch's progress, by the digits that its iteration has gained."""

    def __init__(self, total: int, advance: Callable[[int], object]) -> None:
        self.total, self.left, self.advance = total, total, advance

    def report(self, error_over_goal: float) -> None:
        """Advance the bar. A ratio of 1 or less completes the batch."""
        share = min(math.log10(max(error_over_goal, 1)) / _DIGITS_TO_GO, 1)
        left = min(int(self.total * share), self.left)
        self.advance(self.left - left)
        self.left = left
