"""Well-conditioned problems of many terms, each in one call of a kernel (see many_terms.pxi)."""

import numpy as np

from ... import _parallel
from ..._core.memory import keep_freed_memory
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import unit_numbers
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec

_TRIED_FIRST = 4  # problems


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Returns the problems that float64 cannot solve; or the rest too, if the first all fail."""
    job, kernels = layout.job(spec), build_of("float64")
    spans, output = layout.spans(job, problems), Output(out, job.model, spec.largest_ridge)
    count = len(spans.units)
    needs = np.ones(count, np.uint8)
    work = (tasks.rows_in(job, spans) / count + job.width) * tasks.row_work(job.width)
    step = 1 + int(tasks.task_work(count * work) / work)
    keep_freed_memory(300 * job.width**2)

    def fit(task: slice) -> None:
        needs[task] = kernels.fit_many_terms(job.rows, job.model, output, spans.take(task))

    first = min(count, _TRIED_FIRST)
    _parallel.run(fit, _parallel.slices(first, min(step, first)), spec.threads)
    if not needs[:first].all():
        rest = [slice(start, start + step) for start in range(first, count, step)]
        _parallel.run(fit, rest, spec.threads)
    return unit_numbers(problems)[needs.reshape(len(problems), -1).any(axis=1)]
