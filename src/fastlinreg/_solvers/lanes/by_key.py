"""The route for few groups of few columns, whose rows are summed where they lie.

The general route sorts the rows by group, which costs more than a narrow fit itself. If the sums of
all groups fit in the cache, one pass can instead add each row to the sums of its key
(``_kernels/lanes/by_key.pxi``). Each thread does that for a piece of the rows, and gets a *summary*
of every group: its count, means and centred cross-products, stored as one flat *record*. The
pieces' summaries are merged in a fixed order, and solved in float64.
"""

import numpy as np

from ... import _parallel
from ..._core.grouping import UnsortedGroups
from ..._core.typing import Floats
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts.job import Job, Spans
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._layouts.summaries import Summaries, record_size
from ..._spec import Spec

MAX_WIDTH = 8  # the most features and targets for which the kernel is unrolled
# The rows are cut into pieces, in which a group has about this many rows on average. Fewer would
# not repay merging the pieces' sums, and more would let the rounding of a running sum grow.
_LEAST_ROWS, _MOST_ROWS = 256, 2**14
_USUAL_PIECES, _LEAST_PIECE = 8, 2**18  # enough for the threads; and the rows of any further piece
# RSS keeps six digits if its share of the sums that cancel is this, times the root of the number
# of additions behind them. MIN_FLOAT64_RSS in lanes/guards.pxi is the same limit at 256 additions.
_RSS_ROUNDING = 2e-9


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all groups, and return those for which float64 was not accurate enough.

    Data that the kernel cannot take, such as weighted or sorted rows, is handed on whole.
    """
    groups, data, count = layout.groups, layout.data, layout.n_problems
    if not (isinstance(groups, UnsortedGroups) and groups.keys is not None):
        return problems
    job, kernels, keys = Job(data, spec, tile=data.n_targets), build_of("float64"), groups.keys
    if job.width > MAX_WIDTH or (spec.drop and job.tile > 1) or data.weights is not None:
        return problems

    def summarize(piece: slice) -> Floats:
        records = np.empty((count, record_size(job.width)))
        kernels.summarize_by_key(
            job.rows, job.model, piece.start, keys[piece], groups.low, groups.group_of, records
        )
        return records

    each = data.n_rows // count
    for_accuracy = min(each // _MOST_ROWS, data.n_rows // _LEAST_PIECE)
    n_pieces = max(min(each // _LEAST_ROWS, _USUAL_PIECES), 2, for_accuracy)
    pieces = _parallel.slices(data.n_rows, -(-data.n_rows // (n_pieces + n_pieces % 2)))
    total, *others = _parallel.run(summarize, pieces, spec.threads)
    for records in others:
        kernels.merge_records(job.model, total, records, total)
    output = Output(out, job.model, spec.largest_ridge)
    needs = kernels.solve_records(job.model, output, total, Spans(range(count)), data.n_targets)
    least = _RSS_ROUNDING * np.sqrt(Summaries.of(job, total).depth)[:, None]
    is_cancelled = out.unexplained.reshape(count, -1) < least * out.inflation.reshape(count, -1)
    return np.flatnonzero(np.frombuffer(needs, np.bool_) | is_cancelled.any(axis=1))
