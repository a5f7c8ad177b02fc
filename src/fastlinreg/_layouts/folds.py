"""The folds of cross-validation. Each is summarised once, and training sets are merges."""

from typing import NamedTuple

import numpy as np

from .._core.grouping import Groups
from .._core.typing import Floats, Ints, RowIndex
from .._kernels.families import LaneKernels
from . import tasks
from .job import Job, Spans, unit_numbers

_FEW_LABELS = 32  # up to which every span gets a fold for each, empty or not


def fold_starts(n_rows: Ints, n_folds: int) -> Ints:
    """(spans, folds + 1), among the usable rows. The first folds take a row more, as in KFold."""
    size, rest = np.divmod(n_rows[:, None], n_folds)
    starts: Ints = np.arange(n_folds + 1) * size + np.minimum(np.arange(n_folds + 1), rest)
    return starts


class Folds(NamedTuple):
    """Records (spans, folds, size). A span with fewer folds than others has empty ones."""

    held_out: Floats
    training: Floats
    whole: Floats  # (spans, size)


class ContiguousFolds:
    def __init__(self, job: Job, count: int) -> None:
        self.job, self.most, self.least = job, count, count

    def summarize(self, spans: Spans, kernels: LaneKernels) -> Folds:
        lengths = tasks.lengths_of(self.job, spans)
        first = 0 if spans.starts is None else spans.starts[:, None]
        borders = first + fold_starts(lengths, self.most)
        cells = _summarize_cells(self.job, spans, borders[:, :-1], borders[:, 1:], kernels)
        # Rows that are dropped do not count, or a fold could be left with none.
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
    """With positions sorted by label, a span's rows of one label are again a span."""

    least = 2

    def __init__(self, job: Job, codes: RowIndex, longest: int) -> None:
        groups = job.groups or Groups(np.array([0, job.data.n_rows]))
        rows = np.arange(groups.offsets[-1]) if groups.order is None else groups.order
        self.codes = codes[rows].astype(np.int64)
        by_label = np.argsort(self.codes, kind="stable")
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
        """(spans, folds), filled up with a label that no row has."""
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
    n_folds = starts.shape[1]
    nows = None if spans.nows is None else np.repeat(spans.nows, n_folds)
    cells = Spans(
        np.repeat(unit_numbers(spans.units), n_folds), starts.ravel(), stops.ravel(), nows
    )
    return tasks.summarize_spans(job, cells, kernels).reshape(len(starts), n_folds, -1)


def _with_training_sets(job: Job, cells: Floats, kernels: LaneKernels) -> Folds:
    """Merge the folds before each one with those after it. Nothing is ever subtracted."""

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
