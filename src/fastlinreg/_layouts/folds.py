"""The summaries that cross-validation needs: each fold, and the training set that goes with it.

A *summary* holds the count, means and centred cross-products of some rows, and a *record* is a
summary stored as one row of float64. A *span* is the range of rows of one problem, such as a group
or a window. A *cell* is one fold of one span. Each cell is summarised once, and a training set is
the merge of the span's other cells, so the rows are read once however many folds there are.

``ContiguousFolds`` serves ``cv=k``, and ``LabelledFolds`` a label for each row. Both have ``most``,
the largest number of folds in a span, and ``least``, the fewest non-empty folds that a span needs.
"""

from typing import NamedTuple

import numpy as np

from .._core.grouping import Groups
from .._core.typing import Floats, Ints, RowIndex
from .._kernels.families import LaneKernels
from . import tasks
from .job import Job, Spans, unit_numbers

# With up to this many labels, every span gets a cell for each, even if that cell is empty.
# With more, it is quicker to look up the labels that each span has.
_FEW_LABELS = 32


def fold_starts(n_rows: Ints, n_folds: int) -> Ints:
    """Return the borders of the folds, of shape (spans, folds + 1), for spans of so many rows.

    Where the rows do not divide evenly, the first folds take one more, as in scikit-learn's KFold.
    """
    size, rest = np.divmod(n_rows[:, None], n_folds)
    starts: Ints = np.arange(n_folds + 1) * size + np.minimum(np.arange(n_folds + 1), rest)
    return starts


class Folds(NamedTuple):
    """The records of some spans. A span with fewer folds than the others has empty records."""

    held_out: Floats  # (spans, folds, record size)
    training: Floats  # the same shape: all rows outside that fold
    whole: Floats  # (spans, record size): all rows


class ContiguousFolds:
    """Folds that cut each span into ``count`` runs of adjacent rows."""

    def __init__(self, job: Job, count: int) -> None:
        self.job, self.most, self.least = job, count, count

    def summarize(self, spans: Spans, kernels: LaneKernels) -> Folds:
        lengths = tasks.lengths_of(self.job, spans)
        first = 0 if spans.starts is None else spans.starts[:, None]
        borders = first + fold_starts(lengths, self.most)
        cells = _summarize_cells(self.job, spans, borders[:, :-1], borders[:, 1:], kernels)
        # Folds divide the usable rows, or one could be left empty. A record starts with its count,
        # which shows the spans that lost rows. Those are cut and summarised again.
        counts = cells[:, :, 0].sum(axis=1).astype(np.int64)
        if len(again := np.flatnonzero((counts < lengths) & (counts >= self.most))):
            part, borders = spans.take(again), borders[again]
            inner = np.ascontiguousarray(fold_starts(counts[again], self.most)[:, 1:-1])
            kernels.locate_rows(self.job.rows, self.job.model, part, inner)
            borders[:, 1:-1] = inner
            cells[again] = _summarize_cells(
                self.job, part, borders[:, :-1], borders[:, 1:], kernels
            )
        return _with_training_sets(self.job, cells, kernels)


class LabelledFolds:
    """Folds with one label each. ``codes`` numbers the label of each row.

    The rows are sorted by label, stably. A span's rows of one label are then adjacent, and can be
    summarised as a span of their own. ``longest`` is the most rows in any span.
    """

    least = 2

    def __init__(self, job: Job, codes: RowIndex, longest: int) -> None:
        groups = job.groups or Groups(np.array([0, job.data.n_rows]))
        rows = np.arange(groups.offsets[-1]) if groups.order is None else groups.order
        self.codes = codes[rows].astype(np.int64)
        by_label = np.argsort(self.codes, kind="stable")
        # One ascending integer for each (label, position), so that bisection finds any cell.
        self.keys = self.codes[by_label] * len(rows) + by_label
        in_order = Groups(np.array([0, len(rows)]), rows[by_label].astype(np.int32), shared=True)
        self.job = Job(job.data, job.spec, in_order, tile=1)
        self.n_labels = int(self.codes.max(initial=0)) + 1
        self.most = self.n_labels if self.n_labels <= _FEW_LABELS else min(self.n_labels, longest)

    def summarize(self, spans: Spans, kernels: LaneKernels) -> Folds:
        lengths = tasks.lengths_of(self.job, spans)
        starts = np.zeros_like(lengths) if spans.starts is None else spans.starts
        keys = self._labels_in(starts, lengths) * len(self.codes) + starts[:, None]
        ends = self.keys.searchsorted(keys), self.keys.searchsorted(keys + lengths[:, None])
        return _with_training_sets(
            self.job, _summarize_cells(self.job, spans, *ends, kernels), kernels
        )

    def _labels_in(self, starts: Ints, lengths: Ints) -> Ints:
        """Return the labels of each span, as (1 or spans, folds), padded with an unused label."""
        if self.n_labels <= _FEW_LABELS:
            return np.arange(self.n_labels)[None]
        found = [np.unique(self.codes[a : a + n]) for a, n in zip(starts, lengths, strict=True)]
        labels = np.full((len(found), max(map(len, found)) or 1), self.n_labels)
        for row, own in zip(labels, found, strict=True):
            row[: len(own)] = np.where(own < 0, self.n_labels, own)
        return labels


def _summarize_cells(
    job: Job, spans: Spans, starts: Ints, stops: Ints, kernels: LaneKernels
) -> Floats:
    """Summarise the cells whose rows run from ``starts`` to ``stops``, both (spans, folds)."""
    n_folds = starts.shape[1]
    nows = None if spans.nows is None else np.repeat(spans.nows, n_folds)
    cells = Spans(
        np.repeat(unit_numbers(spans.units), n_folds), starts.ravel(), stops.ravel(), nows
    )
    return tasks.summarize_spans(job, cells, kernels).reshape(len(starts), n_folds, -1)


def _with_training_sets(job: Job, cells: Floats, kernels: LaneKernels) -> Folds:
    """Form each training set by merging the folds before its own with the folds after it.

    Subtracting a fold from the whole would be simpler, but cancels if that fold holds an outlier.
    """

    def merged(a: Floats, b: Floats) -> Floats:
        out = np.array(a, order="C")
        kernels.merge_records(job.model, out, np.ascontiguousarray(b), out)
        return out

    n_folds, training = cells.shape[1], np.empty_like(cells)
    before = cells[:, 0]
    for fold in range(1, n_folds):
        training[:, fold], before = before, merged(before, cells[:, fold])
    after = cells[:, -1]
    for fold in range(n_folds - 2, 0, -1):
        training[:, fold], after = merged(training[:, fold], after), merged(after, cells[:, fold])
    training[:, 0] = after
    return Folds(cells, training, np.ascontiguousarray(before))
