"""One small problem in plain arrays, by a solver that is kept between calls (see one_call.pxi)."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.data import Array, Data
from ..._core.typing import AnyArray
from ..._estimates import Estimates, Packing
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts.job import Job
from ..._layouts.precision import most_free_rows
from ..._spec import Spec


class OneCall:
    """For arrays with the types and features of ``data``; its answers are the usual routes'."""

    def __init__(self, spec: Spec, data: Data, is_wide: bool) -> None:
        job = Job(data, spec)
        like = Estimates.allocate(1, job.terms, spec)
        like.log_weights = None if data.weights is None else np.zeros(1)
        self.packing = Packing(like)

        def prepared(precision: Any) -> Any:
            record = bytearray(self.packing.dtype.itemsize)
            output = Output(self.packing.unpack(record), job.model, spec.largest_ridge)
            # Each has its own view of the rows, which it points at one call's arrays after another.
            rows = Job(_without_values(data), spec).rows
            return build_of(precision).Prepared(rows, job.model, output, record, is_wide).fit

        self.rough = None if spec.degree > 1 else prepared("float64")
        self.exact = None if is_wide else prepared("double_double")
        self.free_rows = 0 if is_wide else most_free_rows(job.width)

    def solve(self, X: AnyArray, y: AnyArray, weights: AnyArray | None) -> bytes | None:
        """The packed estimates; None if the usual routes must see to it."""
        if weights is not None and not (weights.size and weights.min() > 0):
            return None
        rough = self.rough if y.size > self.free_rows else None
        found: bytes | None = rough and rough(X, y, weights)
        found = found or (self.exact and self.exact(X, y, weights))
        if found and weights is not None:
            return self.packing.with_log_weights(found, np.log(weights, dtype=np.float64).sum())
        return found


def _without_values(data: Data) -> Data:
    """A solver must not keep the caller's arrays alive."""
    given: dict[str, Any] = {"X": data.X, "y": data.y, "weights": data.weights}
    zeros: dict[str, Any] = {
        name: Array(np.zeros_like(one.values), 0) for name, one in given.items() if one is not None
    }
    return replace(data, **zeros)
