"""The route for any layout's rows: one problem after another."""

import numpy as np

from ... import _parallel
from ..._core.data import ALL
from ..._data.source.passes import Advance
from ..._data.source.selection import usable_rows
from ..._estimates import Estimates
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .folds import fit_with_folds
from .one_design import FarPowersError, fit_targets


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Returns the problems that need a change of basis, which only the lanes have."""
    data, left = layout.data, []
    total = int(layout.lengths(spec, problems).sum())
    # Overflow and NaN are what the guards look for, and end as a status or a higher precision.
    with _parallel.progress_bar(spec.progress, total, " rows") as bar, np.errstate(all="ignore"):
        for problem, rows in layout.selections(spec, problems):
            first, share = problem * data.n_targets, _Share(bar, len(rows))
            codes = None if layout.folds is None else layout.folds[problem % len(layout.folds)]
            try:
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
                        fit_targets(data, spec, usable, targets, out, first, share.advance)
            except FarPowersError:
                left.append(problem)
            share.advance(len(rows))
    return np.array(sorted(left), np.int64)


class _Share:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Advance, n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)
