"""The loop over the problems of a stack, or over groups."""

from collections.abc import Callable

import numpy as np

from ... import _parallel
from ..._core.data import Data
from ..._core.estimates import Estimates
from ..._core.layouts import Groups
from ..._core.options import Options
from ..._reduce.dense import Rows
from ..._reduce.job import Job
from .batches import MAX_VALUES, fit_tall_batch, fit_wide_batch, suits_batches
from .problems import fit_problem


def fit_large(job: Job, estimates: Estimates) -> None:
    """Fill every entry of ``estimates``."""
    data, options, groups = job.data, job.options, job.groups
    if isinstance(options.ridge, tuple):
        estimates.ridge = np.full(len(estimates.status), max(options.ridge))
        estimates.loo_norm = np.full(len(estimates.status), np.nan)
    else:
        estimates.ridge = options.ridge
    if not len(estimates.status):
        return
    total = data.n_problems * data.n_rows if groups is None else int(groups.offsets[-1])
    # Overflow and NaN are what the guards look for, and end as a status or a careful rung.
    with _parallel.progress_bar(options.progress, total, " rows") as bar, np.errstate(all="ignore"):
        _fit_all(data, options, groups, estimates, bar)


def _fit_all(
    data: Data,
    options: Options,
    groups: Groups | None,
    estimates: Estimates,
    bar: Callable[[int], object],
) -> None:
    def rows_of(number: int) -> Rows:
        if groups is None:
            return Rows(number, range(data.n_rows), options.threads)
        start, stop = groups.offsets[number : number + 2]
        index = range(start, stop) if groups.order is None else groups.order[start:stop]
        return Rows(0, index, options.threads)

    m, n = data.n_rows, data.n_features
    batched = suits_batches(data, options, estimates)
    wide = batched and groups is None and 0 < m < n and m * n <= MAX_VALUES
    tall = batched and n * n <= MAX_VALUES
    tall = tall and not isinstance(options.ridge, tuple) and options.cov_type == "classical"
    size = max(MAX_VALUES // 4 // max((m + 8) * n if wide else n * n, 1), 1)
    for part in _parallel.slices(len(estimates.status) // data.n_targets, size):
        numbers = np.arange(part.start, part.stop)
        solved = np.zeros(len(numbers), np.bool_)
        if wide:
            solved = fit_wide_batch(data, options, part, estimates)
        elif tall:
            batch = [rows_of(number) for number in range(part.start, part.stop)]
            solved = fit_tall_batch(data, options, batch, part.start, estimates)
        lengths = m if groups is None else np.diff(groups.offsets[part.start : part.stop + 1])
        bar(int((lengths * solved).sum()))
        for number in numbers[~solved].tolist():
            rows = rows_of(number)
            share = _Share(bar, len(rows))
            fit_problem(data, options, rows, estimates, number * data.n_targets, share.advance)
            share.advance(len(rows))


class _Share:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Callable[[int], object], n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)
