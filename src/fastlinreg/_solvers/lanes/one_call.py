"""A small call on plain arrays, by a solver that is kept between calls (see one_call.pxi)."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.data import Array, Data, Table
from ..._core.typing import AnyArray
from ..._data.plain import table_of
from ..._estimates import Estimates, NeedsOriginsError, Packing
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts.job import Job
from ..._layouts.precision import most_free_rows, precisions_for
from ..._layouts.tasks import ALWAYS_SHORT, piece_rows
from ..._spec import Spec


class OneCall:
    """For arrays with the types and features of ``data``; its answers are the usual routes'."""

    def __init__(self, spec: Spec, data: Data, is_wide: bool) -> None:
        job = Job(data, spec)
        like = Estimates.allocate(data.n_problems * data.n_targets, job.terms, spec)
        like.log_weights = None if data.weights is None else np.zeros(1)
        self.packing, self.is_wide = Packing(like), is_wide

        def prepared(precision: Any) -> Any:
            record = bytearray(self.packing.dtype.itemsize)
            output = Output(self.packing.unpack(record), job.model, spec.largest_ridge)
            # Each has its own view of the rows, which it points at one call's arrays after another.
            rows = Job(_without_values(data), spec).rows
            row_axis = len(data.batch_shape)
            return (
                build_of(precision).Prepared(rows, job.model, output, record, row_axis, is_wide).fit
            )

        self.rough = None if spec.degree > 1 else prepared("float64")
        self.exact = None if is_wide else prepared("double_double")
        self.most_rows = piece_rows(0, job.width) if data.weights is None else ALWAYS_SHORT
        self.free_rows = 0 if is_wide else most_free_rows(job.width)
        if data.batch_shape or data.target_shape:  # one precision, since they fall back one by one
            n_rows = (data.n_rows + 2 * job.width) * job.n_units - 2 * job.width
            is_exact = len(precisions_for(spec.degree, job.width, n_rows)) == 1
            self.rough, self.exact = (None, self.exact) if is_exact else (self.rough, None)
            self.free_rows = 0

    def solve(self, X: Any, y: AnyArray, weights: AnyArray | None) -> bytes | None:
        """The packed estimates; None if the usual routes must see to it."""
        if y.size > self.most_rows or not (weights is None or (weights.size and weights.min() > 0)):
            return None
        rough = self.rough if y.size > self.free_rows else None
        try:
            found: bytes | None = rough and rough(X, y, weights)
            found = found or (self.exact and self.exact(X, y, weights))
        except NeedsOriginsError:
            return None
        if found and weights is not None:
            return self.packing.with_log_weights(found, np.log(weights, dtype=np.float64).sum())
        return found


def _without_values(data: Data) -> Data:
    """A solver must not keep the caller's arrays alive."""

    def zeros(values: AnyArray) -> AnyArray:
        return np.broadcast_to(np.zeros((), values.dtype), values.shape)

    def blank(operand: Any) -> Any:
        if isinstance(operand, Table):
            return table_of([zeros(chunk.values) for (chunk,) in operand.columns])
        return operand and Array(zeros(operand.values), operand.row_axis)

    return replace(data, X=blank(data.X), y=blank(data.y), weights=blank(data.weights))
