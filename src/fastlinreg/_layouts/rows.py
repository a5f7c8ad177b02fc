"""Stacks and groups: the layouts that keep their rows, and so can serve every solver.

layout.py defines problems, entries and summaries. A ``RowLayout`` offers its rows in two forms:

- The kernels take a ``Job`` and ``Spans``. Their *unit* of work is one problem with one *tile* of
  targets, which is a few targets that are summarised together. A *span* is the range of positions
  that holds a unit's rows, where a *position* numbers the rows in order of group.
- Solvers in Python take a ``Selection`` of rows for each problem.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from .. import _parallel
from .._core.caching import cached_property
from .._core.data import Data, Sparse
from .._core.grouping import Groups
from .._core.typing import Floats, Ints, RowIndex
from .._data.source.selection import Reader, Selection
from .._kernels.rows import Rows
from .._spec import Spec
from . import tasks
from .job import Job, Spans, unit_numbers
from .layout import Layout, Problems
from .log_weights import sum_log_weights
from .precision import MORE_PRECISION, needing, precisions_for
from .summaries import Summaries, record_size

_STACK, _TARGETS = frozenset({"stack"}), frozenset({"stack", "targets"})


class RowLayout(Layout):
    """A stack of problems with all their rows or, given ``groups``, a problem for each group."""

    _job: Job | None = None
    # False if the caller can do without the figures that only a factored matrix gives.
    needs_factor = True
    folds: RowIndex | None = None  # given labels for cv: their codes (1 or problems, rows)

    def __init__(self, data: Data, groups: Groups | None = None) -> None:
        self.data, self.groups = data, groups
        self.n_features, self.target_shape = data.n_features, data.target_shape
        if groups is None:
            self.batch_shape, self.longest = data.batch_shape, data.n_rows
            self.traits = _TARGETS if data.target_shape else _STACK
        else:
            self.name, self.traits = "groups", frozenset({"groups"})
            self.batch_shape = data.batch_shape if groups.shared else (len(groups.offsets) - 1,)
            self.traits |= {"unsorted periods"} if groups.n_unsorted else set()
            self.longest = int(np.diff(groups.offsets).max(initial=0))
        if isinstance(data.X, Sparse):
            self.traits |= {"sparse"}
        if data.weights is not None and data.weights.n_columns > 1:
            self.traits |= {"weights for each target"}
        self.is_lone = self.traits is _STACK and not self.batch_shape

    @property
    def rounding(self) -> Floats:
        return self.data.X.rounding

    def with_rounding(self, rounding: Floats) -> Self:
        coarser = copy.copy(self)
        coarser.data, coarser._job = replace(self.data, X=self.data.X.with_rounding(rounding)), None
        return coarser

    def job(self, spec: Spec) -> Job:
        """Return the rows and the spec in the form that the kernels take. The last job is kept."""
        if self._job is None or self._job.spec is not spec:
            self._job = self._new_job(spec)
        return self._job

    def _new_job(self, spec: Spec) -> Job:
        # A descent steps for each target apart.
        return Job(self.data, spec, self.groups, tile=1 if spec.solver == "descent" else None)

    def spans(self, job: Job, problems: Problems) -> Spans:
        """Return the spans of these problems, one for each tile of their targets."""
        if len(problems) == job.n_problems:
            return job.spans()
        first_units = unit_numbers(problems)[:, None] * job.n_tiles
        return job.spans((first_units + np.arange(job.n_tiles)).ravel())

    def lengths(self, spec: Spec, problems: Problems) -> Ints:
        """Return the number of rows of each of these problems, before any row is dropped."""
        if self.groups is None:
            return np.full(len(problems), self.data.n_rows)
        starts, stops = self.groups.bounds(unit_numbers(problems))
        return stops - starts

    def selections(self, spec: Spec, problems: Problems) -> Iterator[tuple[int, Selection]]:
        """Yield the number of each of these problems, with its rows."""
        for problem in unit_numbers(problems).tolist():
            if self.groups is None:
                yield (
                    problem,
                    Selection(problem, range(self.data.n_rows), spec.threads, self._reader),
                )
            else:
                own = 0 if self.groups.shared else problem
                start, stop = self.groups.offsets[own : own + 2]
                yield (
                    problem,
                    self._select(spec, start, stop, problem * bool(self.data.batch_shape)),
                )

    def _select(self, spec: Spec, start: int, stop: int, problem: int = 0) -> Selection:
        """Return the rows at a range of positions. ``problem`` picks the design of a stack."""
        assert self.groups is not None
        order, periods = self.groups.order, self.groups.periods
        index = range(start, stop) if order is None else order[start:stop]
        periods = None if periods is None else periods[start:stop]
        return Selection(problem, index, spec.threads, self._reader, periods=periods)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.data.X, Rows(self.data, drop=False))

    def ranges(self) -> tuple[Ints, Ints, Ints]:
        """Return the problems that have rows, and the positions at which each starts and stops."""
        problems = np.arange(self.n_problems)
        groups = self.groups or Groups(np.array([0, self.data.n_rows]), shared=True)
        return problems, *groups.bounds(problems)

    def log_weights(self, spec: Spec, n_obs: Ints) -> Floats | None:
        if self.data.weights is None:
            return None
        return sum_log_weights(spec, self.data, self.groups, self.ranges, n_obs)

    @property
    def rows_per_problem(self) -> float:
        return self.data.n_rows / (1 if self.groups is None else max(self.n_problems, 1))

    def summarize(self, spec: Spec, entries: slice) -> tuple[slice | Ints, Summaries]:
        job = self.job(spec)
        return entries, summarize(job, job.spans(entries))


def summarize(job: Job, spans: Spans) -> Summaries:
    """Return a summary of each span, accurate enough for its own fit and for any merge.

    Each summary is tried in the cheapest precision first. The kernels flag those that must be made
    again in double-double. Short spans are shared among the threads whole, and long spans in
    pieces.
    """
    records = np.empty((len(spans.units), record_size(job.width)))
    summaries = Summaries.of(job, records)
    precisions = precisions_for(
        job.spec.degree, job.width, tasks.rows_in(job, spans) + 2 * job.width * len(records)
    )
    model = summaries.model()

    def summarize_short(task: slice | Ints) -> None:
        part, out = spans.take(task), records[task]
        needs = precisions[0].summarize_units(job.rows, model, part, out, check=True)
        if MORE_PRECISION in needs:
            again = needing(needs, MORE_PRECISION)
            refined = out[again]
            precisions[1].summarize_units(job.rows, model, part.take(again), refined)
            out[again] = refined
        if not isinstance(task, slice):
            records[task] = out

    short, long = tasks.split(job, spans)
    _parallel.run(summarize_short, short, job.spec.threads)  # type: ignore[arg-type]
    for kernels in precisions:
        if len(long):
            found = tasks.summarize_long(job, spans.take(long), kernels, _parallel.no_progress)
            records[long] = found
            long = long[needing(kernels.check_mergeable(model, found), MORE_PRECISION)]
    return summaries
