"""The route for any layout's rows: problems side by side, or one after another."""

from itertools import islice

import numpy as np

from ... import _parallel
from ..._core.data import ALL
from ..._core.memory import keep_freed_memory
from ..._core.terms import count_terms
from ..._data.source.passes import Advance
from ..._data.source.selection import Selection, usable_rows
from ..._estimates import Estimates
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .factors import NeedsLapackError
from .folds import fit_with_folds
from .one_design import FarPowersError, fit_targets

# Up to these, a problem is better left to one thread: its matrices and its time are small.
_MOST_POOLED_TERMS, _MOST_POOLED_PRODUCTS = 1024, 4e9
_WAVE = 256  # problems


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Returns the problems that need a change of basis, which only the lanes have."""
    n = count_terms(layout.n_features, spec.degree)
    left: list[int] = []
    total = int(layout.lengths(spec, problems).sum())
    keep_freed_memory(32 * min(n, layout.longest) ** 2 + 200 * n + 2**21)
    lead = 4  # of fits that were done in the pool over those that had to leave it

    def fit(problem: int, rows: Selection, share: _Share, in_pool: bool) -> None:
        try:
            # Overflow and NaN are what the guards look for, and end as a status or more precision.
            with np.errstate(all="ignore"):
                _fit_problem(spec, layout, problem, rows, out, share.advance, in_pool)
        except FarPowersError:
            left.append(problem)
        share.advance(len(rows))

    def fit_in_pool(task: tuple[int, Selection, _Share]) -> bool:
        nonlocal lead
        if lead <= 0 or not n < len(task[1]) <= _MOST_POOLED_PRODUCTS / (n + 1) ** 2:
            return False
        try:
            fit(*task, in_pool=True)
        except NeedsLapackError:
            lead -= 2
            return False
        lead += 1
        return True

    selections = iter(layout.selections(spec, problems))
    pooled = _is_plain(spec, n) and len(problems) >= 2 * _parallel.thread_count(spec.threads)
    with _parallel.progress_bar(spec.progress, total, " rows") as bar:
        while wave := list(islice(selections, _WAVE if pooled else 1)):
            tasks = [(problem, rows, _Share(bar, len(rows))) for problem, rows in wave]
            done = _parallel.run(fit_in_pool, tasks, spec.threads) if pooled else [False]
            for task, is_done in zip(tasks, done, strict=True):
                if not is_done:
                    fit(*task, in_pool=False)
    return np.array(sorted(left), np.int64)


def _is_plain(spec: Spec, n: int) -> bool:
    """Whether a problem of full rank needs no threads of BLAS. Its bits are the same either way."""
    return (
        spec.solver == "normal"
        and spec.cov_type == "classical"
        and spec.degree == 1
        and not (spec.has_candidates or spec.is_constrained or spec.folds or spec.path)
        and n <= _MOST_POOLED_TERMS
    )


def _fit_problem(
    spec: Spec,
    layout: RowLayout,
    problem: int,
    rows: Selection,
    out: Estimates,
    advance: Advance,
    in_pool: bool,
) -> None:
    data, first = layout.data, problem * layout.data.n_targets
    codes = None if layout.folds is None else layout.folds[problem % len(layout.folds)]
    for usable, targets in usable_rows(data, rows, spec.drop):
        if codes is not None:
            usable = usable.take(codes[usable.pick(ALL)] >= 0)
        out.n_obs.reshape(spec.n_kept, -1)[:, first + targets] = len(usable)
        if out.n_clusters is not None and len(usable):
            changes = np.count_nonzero(np.diff(usable.periods_of(ALL)))
            out.n_clusters[first + targets] = 1 + changes
        if spec.folds or spec.lasso == "auto":
            fit_with_folds(data, spec, usable, codes, targets, out, first)
        else:
            fit_targets(data, spec, usable, targets, out, first, advance, in_pool)


class _Share:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Advance, n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)
