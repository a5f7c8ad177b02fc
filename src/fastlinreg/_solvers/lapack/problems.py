"""The entry point of the LAPACK route for layouts that keep their rows.

It takes the problems one by one, finds the rows that each target uses, and passes them to
``one_design.py``, or to ``folds.py`` if penalties must be cross-validated.

Threads are used in one of two ways. A large or lone problem is shared by all threads, inside each
pass over its rows. In a stack of moderate problems, each thread takes whole problems instead, and
BLAS is limited to one thread meanwhile. The bits of the result are the same either way.
"""

from contextlib import nullcontext
from itertools import islice

import numpy as np

from ... import _parallel
from ..._core.data import ALL
from ..._core.memory import keep_freed_memory
from ..._data.source.passes import Advance
from ..._data.source.selection import Selection, usable_rows
from ..._estimates import Estimates
from ..._layouts.layout import NONE, Problems
from ..._layouts.rows import RowLayout
from ..._linalg.blas_threads import one_blas_thread
from ..._spec import Spec
from .. import costs
from ..lanes.far_powers import fit_far_powers
from .folds import fit_with_folds
from .one_design import FarPowersError, fit_targets

# The range of arithmetic, in the units of costs.py, in which a problem gets a thread to itself.
# Below it, the threads would mostly wait for the GIL. Above it, they share one problem as well.
_LEAST_POOLED_WORK, _MOST_POOLED_WORK = costs.LAPACK_OVERHEAD, 4e9
_MOST_POOLED_ORDER = 1024  # each thread holds its own matrices, of up to 64 MB at this order
_WAVE = 256  # the number of problems whose rows are listed at one time


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit these problems, and leave none to later routes."""
    n, lengths = costs.n_terms(spec, layout), layout.lengths(spec, problems)
    order = min(n, layout.longest)  # of the largest matrix that is factored
    keep_freed_memory(32 * order**2 + 200 * n + 2**21)
    is_stack = len(problems) > 1 and order <= _MOST_POOLED_ORDER
    work = costs.lapack_arithmetic(lengths, n)
    is_pooled = (
        is_stack
        and len(problems) >= 2 * _parallel.thread_count(spec.threads)
        and work.mean() >= _LEAST_POOLED_WORK
        and work.max() <= _MOST_POOLED_WORK
    )
    far_powers: list[int] = []

    def fit(task: tuple[int, Selection]) -> None:
        problem, rows = task
        progress = _ProblemProgress(bar, len(rows))
        # The solver tests for overflow and NaN, and answers them with a status or more precision.
        with one_blas_thread() if is_stack else nullcontext(), np.errstate(all="ignore"):
            try:
                _fit_problem(spec, layout, problem, rows, out, progress.advance)
            except FarPowersError:
                far_powers.append(problem)
        progress.advance(len(rows))

    selections = iter(layout.selections(spec, problems))
    with _parallel.progress_bar(spec.progress, int(lengths.sum()), " rows") as bar:
        while wave := list(islice(selections, _WAVE if is_pooled else 1)):
            _parallel.run(fit, wave, spec.threads)
    if far_powers:
        fit_far_powers(spec, layout, np.array(sorted(far_powers), np.int64), out)
    return NONE


def _fit_problem(
    spec: Spec, layout: RowLayout, problem: int, rows: Selection, out: Estimates, advance: Advance
) -> None:
    """Fit all targets of one problem. Targets with the same usable rows share a factorisation."""
    data, first = layout.data, problem * layout.data.n_targets
    fold_codes = None if layout.folds is None else layout.folds[problem % len(layout.folds)]
    for usable, targets in usable_rows(data, rows, spec.drop):
        if fold_codes is not None:  # a row without a fold has a negative code, and is left out
            usable = usable.take(fold_codes[usable.pick(ALL)] >= 0)
        out.n_obs.reshape(spec.n_kept, -1)[:, first + targets] = len(usable)
        if out.n_clusters is not None and len(usable):  # the rows are sorted by cluster
            changes = np.count_nonzero(np.diff(usable.periods_of(ALL)))
            out.n_clusters[first + targets] = 1 + changes
        if spec.folds or spec.lasso == "auto":
            fit_with_folds(data, spec, usable, fold_codes, targets, out, first)
        else:
            fit_targets(data, spec, usable, targets, out, first, advance)


class _ProblemProgress:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Advance, n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)
