"""One family's problems, demeaned in batches that fit the cache and spread over the threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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

_BATCH_ROWS = 2**16
_LEAST_SHARED_ROWS = 2**19  # a batch so long has all the threads to itself
_DIGITS_TO_GO = 26  # of a squared error, when an iteration starts


@dataclass(slots=True)
class Batch:
    problems: slice
    places: slice  # among all the demeaned rows
    demeaned: Demeaned
    rank: Ints
    rank_in_errors: Ints


class Batches:
    """The demeaned rows as ``data``, with ``groups`` and ``dependence`` to fit them by."""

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
        empty: Any = np.empty if m * width < 2**19 else empty_on_huge_pages
        values = empty((m, width + (len(keys) > 2)))
        values[starts[-1] :] = np.nan
        weights = None if given.weights is None else np.ones(m)
        clusters = dependence.clusters if dependence and spec.cov_type == "cluster" else ()
        arranged, source = np.empty((len(clusters), 1, m), np.int32), Rows(given, spec.drop)

        def demean(at: int) -> Batch | None:
            panel, places = panels[at], slice(starts[at], starts[at + 1])
            progress = _Progress(lengths[at] * len(family.targets), advance)
            if not len(panel.rows):
                progress.report(1)
                return None
            for codes, out in zip(clusters, arranged, strict=True):
                panel.arrange(codes[0], out[0, places])
            with np.errstate(all="ignore"):
                found = Demeaned(
                    panel, given, source, family.targets, values[places], progress.report
                )
            if weights is not None:
                weights[places], found.weights = found.weights, None
            progress.report(1)
            ranks = absorbed_ranks(panel, found.probe, list(arranged[:, 0, places]))
            return Batch(cuts[at], places, found, *ranks)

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

    def _each(self, work: Callable[[int], Result], lengths: Sequence[int]) -> list[Result]:
        short = [at for at, length in enumerate(lengths) if length < _LEAST_SHARED_ROWS]
        found = dict(zip(short, _parallel.run(work, short, self.threads), strict=True))
        return [found[at] if at in found else work(at) for at in range(len(lengths))]

    def _restore_order(self, groups: Groups, dependence: Dependence, n_used: int) -> None:
        places = np.full(self.data.n_rows, -1, np.int32)
        for batch in self.batches:
            places[batch.demeaned.panel.rows] = batch.demeaned.panel.places + batch.places.start
        places[places < 0] = np.arange(n_used, len(places))

        def moved(codes: RowIndex) -> RowIndex:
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

    def gathered(self, read: Callable[[Batch], AnyArray], shape: tuple[int, ...] = ()) -> Floats:
        """A figure of each problem, from its batch; 0 for those without rows."""
        out = np.zeros((self.n_problems, *shape))
        with np.errstate(all="ignore"):
            for batch in self.batches:
                out[batch.problems] = read(batch)
        return out


def _rows_of(groups: Groups, problems: slice, usable: Flags | None) -> tuple[RowIndex, Ints]:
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
    """Counts a batch as done by the digits that its iteration has gained."""

    def __init__(self, total: int, advance: Callable[[int], object]) -> None:
        self.total, self.left, self.advance = total, total, advance

    def report(self, error_over_goal: float) -> None:
        share = min(math.log10(max(error_over_goal, 1)) / _DIGITS_TO_GO, 1)
        left = min(int(self.total * share), self.left)
        self.advance(self.left - left)
        self.left = left
