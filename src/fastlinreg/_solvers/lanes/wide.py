"""The route for short problems that have fewer rows (m) than terms (n).

The general route would factor an n x n matrix and find its null space, in double-double. Here each
SIMD lane solves the m x m dual system of one problem in float64 instead;
``_kernels/lanes/dual.pxi`` has the method. The kernel works on *units*, each of which is one
problem with a *tile* of its targets.
"""

import numpy as np

from ... import _parallel
from ..._core.typing import Ints
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import unit_numbers
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec

MAX_ROWS = 64  # the kernel holds a whole problem in one block of rows
MAX_TERMS = 8192  # that block takes up to 4 kB for each term, and each thread has one


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit these problems, and return those that the kernel left to later routes.

    It leaves a problem if float64 is not accurate enough, or if the data determine some
    coefficient.
    """
    job, kernels = layout.job(spec), build_of("float64")
    spans, output = layout.spans(job, problems), Output(out, job.model, spec.largest_ridge)
    needs = np.empty(len(spans.units), np.uint8)

    def fit(task: slice) -> None:
        part = spans.take(task)
        needs[task] = kernels.fit_wide_units(job.rows, job.model, output, part)
        advance(tasks.rows_in(job, part))

    # A task is a whole number of sets of problems that fill the lanes.
    work = min(layout.longest, MAX_ROWS) ** 2 * job.width / 16
    sets = max(1, round(tasks.task_work(len(needs) * work) / (work * tasks.MAX_LANES + 1)))
    with _parallel.progress_bar(spec.progress, tasks.rows_in(job, spans), " rows") as advance:
        _parallel.run(fit, _parallel.slices(len(needs), sets * tasks.MAX_LANES), spec.threads)
    left: Ints = np.unique(unit_numbers(spans.units)[needs > 0] // job.n_tiles)
    out.aliased.reshape(layout.n_problems, -1)[left] = False  # some of their tiles were written
    return left
