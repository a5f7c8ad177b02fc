"""The route of the lanes for stored summaries, such as those of an ``Accumulator``.

A *summary* holds a problem's count of rows, means and centred cross-products. Its rows are gone, so
a float64 solution that proved inaccurate could not be repaired. The summaries are therefore solved
in double-double from the start, one in each SIMD lane.
"""

import numpy as np

from ... import _parallel
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Spans
from ..._layouts.layout import NONE, Problems
from ..._layouts.totals import PieceLayout
from ..._spec import Spec
from ..penalty import solving_order, write_penalties
from .paths import candidate_penalties, entries_per_task


def fit_summaries(spec: Spec, layout: PieceLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all problems of the layout, and leave none to later routes."""
    if spec.is_constrained or spec.has_each or spec.path:
        _fit_each_target(spec, layout, out)
    else:
        _fit_tiles(spec, layout, out)
    return NONE


def _fit_tiles(spec: Spec, layout: PieceLayout, out: Estimates) -> None:
    """Solve the summaries as they are stored, where several targets may share one."""
    summaries, kernels = layout.summaries, build_of("double_double")
    count, model = len(summaries), summaries.model(spec)
    # Summaries of one target each can be treated as so many problems of one target.
    n_targets = 1 if summaries.tile == 1 else summaries.n_targets
    output = Output(out, model, spec.largest_ridge)

    def solve_some(task: slice) -> None:
        units = Spans(range(count)[task])
        kernels.solve_records(model, output, summaries.records[task], units, n_targets)

    vector_work = 16 * tasks.solve_work(summaries.width)  # all lanes, in double-double
    step = tasks.MAX_LANES * (1 + int(tasks.LEAST_WORK / vector_work))
    _parallel.run(solve_some, _parallel.slices(count, step), spec.threads)


def _fit_each_target(spec: Spec, layout: PieceLayout, out: Estimates) -> None:
    """Give each target a summary of its own, and solve that for each of its penalties."""
    kernels, count = build_of("double_double"), layout.n_problems * layout.n_targets
    summaries = layout.summarize(spec, slice(count))[1]
    model = summaries.model(spec)

    def fit_task(task: slice) -> None:
        entries, records = np.arange(task.start, task.stop), summaries.records[task]
        penalties = candidate_penalties(spec, model, records, entries, kernels)
        if spec.path:
            write_penalties(spec, out, entries, penalties, None)
        output, order = Output(out, model, 0.0), solving_order(penalties)
        kernels.fit_path(model, output, records, penalties, order, entries)

    step = entries_per_task(count, summaries.records.shape[1] * spec.n_kept)
    _parallel.run(fit_task, _parallel.slices(count, step), spec.threads)
