"""A few narrow groups, whose rows are summed where they lie, and never sorted (see by_key.pxi)."""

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

MAX_WIDTH = 8  # columns, as in the kernels
_LEAST_ROWS, _MOST_ROWS = 256, 2**14  # of each group in a piece, on average
_RSS_ROUNDING = 2e-9  # as MIN_FLOAT64_RSS, for each root of a summary's depth


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Returns the groups that float64 cannot solve."""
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
    n_pieces = max(min(each // _LEAST_ROWS, 8), 2, min(each // _MOST_ROWS, data.n_rows >> 18))
    pieces = _parallel.slices(data.n_rows, -(-data.n_rows // (n_pieces + n_pieces % 2)))
    total, *others = _parallel.run(summarize, pieces, spec.threads)
    for records in others:
        kernels.merge_records(job.model, total, records, total)
    output = Output(out, job.model, spec.largest_ridge)
    needs = kernels.solve_records(job.model, output, total, Spans(range(count)), data.n_targets)
    least = _RSS_ROUNDING * np.sqrt(Summaries.of(job, total).depth)[:, None]
    is_cancelled = out.unexplained.reshape(count, -1) < least * out.inflation.reshape(count, -1)
    return np.flatnonzero(np.frombuffer(needs, np.bool_) | is_cancelled.any(axis=1))
