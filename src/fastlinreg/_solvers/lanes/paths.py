"""The route of the lanes for lists of penalties: whole paths, and the choice by cross-validation.

A *summary* holds the count, means and centred cross-products of some rows, as one flat *record*.
Each fold is summarised once, and each training set is a merge of the other folds
(``_layouts/folds.py``). All further work is on summaries: the kernels of
``_kernels/lanes/paths.pxi`` solve a training set for every *candidate* penalty in turn, starting
each from the last, and score it on the summary of the fold left out.

Every *entry*, which is one target of one problem, has summaries of its own here. ``Spans`` list
entries with their ranges of rows. An array of ``penalties`` has the shape (2, candidates, entries),
with the ridges before the lassos. If any step of an entry needs double-double, its folds, its path
and its final fit are all repeated in that precision.
"""

from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.memory import require_memory
from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from ..._kernels.families import LaneKernels
from ..._kernels.model import Model, Output
from ..._layouts import tasks
from ..._layouts.folds import ContiguousFolds, Folds, LabelledFolds
from ..._layouts.job import Job, Spans, unit_numbers
from ..._layouts.layout import NONE, Problems
from ..._layouts.precision import MORE_PRECISION, needing, precisions_for, with_fallback
from ..._layouts.rows import RowLayout
from ..._layouts.summaries import record_size
from ..._spec import Spec
from ..penalty import mean_of_folds, scale_auto_steps, solving_order, write_penalties
from .spans import fit_spans

Splitter = ContiguousFolds | LabelledFolds
_MOST_VALUES = 2**19  # the size of a task's summaries, which then stay in the cache
_LEAST_SHARED_WIDTH = (
    32  # from this many columns, one problem's path is worth sharing among threads
)


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit these problems, and leave none to later routes."""
    job = layout.job(spec).with_spec(spec, tile=1)
    total = len(problems) * layout.n_targets
    with _parallel.progress_bar(spec.progress, total, " fits") as advance:
        for splitter, own in _splitters(job, layout, problems):
            _fit_spans(job, splitter, layout.spans(job, own), out, advance)
    return NONE


def _splitters(
    job: Job, layout: RowLayout, problems: Problems
) -> Iterator[tuple[Splitter | None, Problems]]:
    """Yield each way of cutting rows into folds, with the problems that it serves.

    The splitter is None for a path that is not cross-validated.
    """
    folds, codes = job.spec.folds, layout.folds
    if codes is None:
        yield ContiguousFolds(job, folds) if isinstance(folds, int) else None, problems
    elif len(codes) == 1:
        yield LabelledFolds(job, codes[0], layout.longest), problems
    else:
        for problem in unit_numbers(problems).tolist():
            yield LabelledFolds(job, codes[problem], layout.longest), np.array([problem])


def _fit_spans(
    job: Job, splitter: Splitter | None, spans: Spans, out: Estimates, advance: tasks.Advance
) -> None:
    """Share these entries among the threads. Each falls back to double-double by itself."""
    spec, count, n_folds = job.spec, len(spans.units), splitter.most if splitter else 0
    n_solves, size = (n_folds + 1) * spec.n_candidates, record_size(job.width)
    values = (2 * n_folds + 1) * size + 3 * n_solves
    require_memory(
        16 * min(count, 4 * tasks.MAX_LANES) * values,
        f"{n_folds:,} folds of {job.terms.count:,} terms",
        "use fewer folds",
    )
    precisions = precisions_for(
        spec.degree, job.width, tasks.rows_in(job, spans) + 2 * job.width * n_solves * count
    )

    def attempt(kernels: LaneKernels, part: Spans) -> bytearray:
        return _fit_some(job, splitter, part, out, kernels)

    def fit_task(task: slice) -> None:
        with_fallback(precisions, spans.take(task), attempt)
        advance(task.stop - task.start)

    _parallel.run(fit_task, _parallel.slices(count, entries_per_task(count, values)), spec.threads)


def entries_per_task(count: int, values: int) -> int:
    """Return how many of ``count`` entries make a task, if each holds so many ``values``.

    A task is large enough to repay its Python, and small enough for the cache and for the threads.
    """
    return tasks.MAX_LANES * max(min(_MOST_VALUES // values, count // 8) // tasks.MAX_LANES, 1)


def _fit_some(
    job: Job, splitter: Splitter | None, spans: Spans, out: Estimates, kernels: LaneKernels
) -> bytearray:
    """Choose penalties for some entries and fit them, in the precision of ``kernels``.

    The result has a byte for each entry, which tells whether it needs more precision.
    """
    spec, entries = job.spec, unit_numbers(spans.units)
    folds = splitter.summarize(spans, kernels) if splitter else None
    whole = folds.whole if folds else tasks.summarize_spans(job, spans, kernels)
    penalties = candidate_penalties(spec, job.model, whole, entries, kernels)
    errors, needs = None, np.zeros(len(entries), np.uint8)
    if splitter and folds:
        errors = _cross_validate(job, folds, penalties, needs, kernels)
        too_few = np.count_nonzero(folds.held_out[:, :, 0], axis=1) < splitter.least
        errors[:, too_few | (whole[:, 0] < spec.min_rows)] = np.nan
    penalties = write_penalties(spec, out, entries, penalties, errors)
    if spec.halflife:  # sigma needs a pass over the rows
        for part in (out.of_candidate(at, spec) for at in range(spec.n_kept)):
            fit_spans(job, spans, Output(part, job.model, part.ridge), _parallel.no_progress)
    else:
        output, order = Output(out, job.model, 0.0), solving_order(penalties)
        found = kernels.fit_path(job.model, output, whole, penalties, order, entries)
        needs |= np.frombuffer(found, np.uint8)
    if splitter and not spec.path:
        lacking = entries[too_few]
        out.mark_unsolved(lacking[out.status[lacking] != Status.NONFINITE], Status.TOO_FEW_ROWS)
    return bytearray(needs)


def candidate_penalties(
    spec: Spec, model: Model, records: Floats, entries: Ints, kernels: LaneKernels
) -> Floats:
    """Return the entries' candidates. ``lasso="auto"`` derives them from each entry's summary."""
    penalties = spec.penalties(entries)
    if spec.lasso == "auto":
        largest = np.empty(len(entries))
        kernels.largest_lassos(model, records, largest)
        scale_auto_steps(penalties, largest)
    return penalties


def _cross_validate(
    job: Job, folds: Folds, penalties: Floats, needs: np.ndarray, kernels: LaneKernels
) -> Floats:
    """Return the root of the folds' mean squared error, as (candidates, entries).

    Entries whose errors need double-double are marked in ``needs``.
    """
    is_used = folds.held_out[:, :, 0] > 0
    owners = np.nonzero(is_used)[0]
    errors = np.full((penalties.shape[1], *is_used.shape), np.nan)
    training, held_out = folds.training[is_used], folds.held_out[is_used]
    model = job.with_spec(job.spec.changed(min_rows=1), tile=1).model
    order, found = solving_order(penalties), np.empty((len(errors), len(owners)))

    def score(task: tuple[slice, Ints]) -> None:
        cells, which = task
        own = np.ascontiguousarray(penalties[:, which][:, :, owners[cells]])
        scores, steps = np.empty(own.shape[1:]), np.arange(len(which))
        short = kernels.score_path(model, training[cells], own, steps, held_out[cells], scores)
        needs[owners[cells][needing(short, MORE_PRECISION)]] = MORE_PRECISION
        found[which, cells] = scores

    # The folds of one problem do not fill the lanes, so threads share its candidates instead.
    is_long = len(owners) <= tasks.MAX_LANES and job.width >= _LEAST_SHARED_WIDTH
    stretches = np.array_split(order, min(4, len(order)) if is_long else 1)[::-1]
    step = tasks.MAX_LANES if len(is_used) <= tasks.MAX_LANES else max(len(owners), 1)
    cut = [(cells, which) for cells in _parallel.slices(len(owners), step) for which in stretches]
    _parallel.run(score, cut, job.spec.threads)
    errors[:, is_used] = found
    return mean_of_folds(errors, is_used)
