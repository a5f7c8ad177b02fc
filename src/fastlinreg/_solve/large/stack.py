"""The loop over the problems of a stack, or over groups."""

import numpy as np

from ..._core.data import Table
from ..._core.estimates import Estimates
from ..._core.typing import Ints
from ..._reduce.dense import Rows
from ..._reduce.job import Job
from ..._reduce.passes import Advance
from .problems import FarPowersError, fit_problem


def fit_large(job: Job, problems: Ints, estimates: Estimates, advance: Advance) -> Ints:
    """Fill the entries of these problems, one at a time. Return those that need the lanes."""
    left = []
    data, options, groups = job.data, job.options, job.groups
    if isinstance(data.X, Table):
        data.X.reader = job.rows
    for number in problems.tolist():
        if groups is None:
            rows = Rows(number, range(data.n_rows), options.threads)
        else:
            start, stop = groups.offsets[number : number + 2]
            index = range(start, stop) if groups.order is None else groups.order[start:stop]
            rows = Rows(0, index, options.threads)
        share = _Share(advance, len(rows))
        # Overflow and NaN are what the guards look for, and end as a status or a careful rung.
        with np.errstate(all="ignore"):
            try:
                fit_problem(data, options, rows, estimates, number * data.n_targets, share.advance)
            except FarPowersError:
                left.append(number)
        share.advance(len(rows))
    return np.array(left, np.int64)


class _Share:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Advance, n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)
