"""A prepared solver for small calls on plain arrays, which is kept from one call to the next.

Checking the options and allocating memory take far longer than a small fit. A ``OneCall`` does both
once, for one kind of call, and each fit is then one call of a kernel of the lanes
(``_kernels/lanes/one_call.pxi``). The kernel returns all estimates packed into one ``bytes``
record, which a ``Fit`` unpacks when it is first read. ``_plan.one_call`` decides which calls
qualify, and ``_api/small.py`` keeps the solvers.
"""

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
    """A solver for arrays with the types and the columns of ``data``.

    Its results have the same bits as those of the general way. ``is_wide`` selects the dual solver,
    for one problem with fewer rows than terms.
    """

    def __init__(self, spec: Spec, data: Data, *, is_wide: bool) -> None:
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

        self.in_float64 = None if spec.degree > 1 else prepared("float64")
        self.in_double_double = None if is_wide else prepared("double_double")
        # Longer problems are cut into pieces. Up to `free_rows`, double-double costs nothing extra.
        self.most_rows = piece_rows(0, job.width) if data.weights is None else ALWAYS_SHORT
        self.free_rows = 0 if is_wide else most_free_rows(job.width)
        if data.batch_shape or data.target_shape:  # a stack gets only the first precision
            n_rows = (data.n_rows + 2 * job.width) * job.n_units - 2 * job.width
            needs_double_double = len(precisions_for(spec.degree, job.width, n_rows)) == 1
            self.in_float64, self.in_double_double = (
                (None, self.in_double_double) if needs_double_double else (self.in_float64, None)
            )
            self.free_rows = 0

    def solve(self, X: Any, y: AnyArray, weights: AnyArray | None) -> bytes | None:
        """Return the packed estimates, or None if the call must go the general way."""
        if y.size > self.most_rows or not (weights is None or (weights.size and weights.min() > 0)):
            return None
        in_float64 = self.in_float64 if y.size > self.free_rows else None
        try:
            found: bytes | None = in_float64 and in_float64(X, y, weights)
            found = found or (self.in_double_double and self.in_double_double(X, y, weights))
        except NeedsOriginsError:
            return None
        if found and weights is not None:
            return self.packing.with_log_weights(found, np.log(weights, dtype=np.float64).sum())
        return found


def _without_values(data: Data) -> Data:
    """Return data of the same types and shapes, so that a kept solver holds no caller's array."""

    def zeros(values: AnyArray) -> AnyArray:
        return np.broadcast_to(np.zeros((), values.dtype), values.shape)

    def blank(operand: Any) -> Any:
        if isinstance(operand, Table):
            return table_of([zeros(chunk.values) for (chunk,) in operand.columns])
        return operand and Array(zeros(operand.values), operand.row_axis)

    return replace(data, X=blank(data.X), y=blank(data.y), weights=blank(data.weights))
