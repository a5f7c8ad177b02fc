"""The columns of a sparse X, served in sparse blocks."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._core.data import ALL, Pick, Sparse, remainder_of
from ..._core.typing import Floats
from ..._linalg import DOUBLE_DOUBLE, Matrix, multiply_add
from .dense import Columns, compact
from .selection import BLOCK, Selection


class SparseColumns(Columns):
    """Only columns that are stored in full get an origin, so zeros stay zeros.

    In any other column a zero is itself far from a large mean, so little cancels in centring.
    """

    sparse = True

    def __init__(self, operand: Sparse, rows: Selection, centred: bool) -> None:
        super().__init__(operand, rows, np.arange(operand.n_columns), centred)
        matrix = operand.matrix
        if len(rows) < matrix.shape[0] or not isinstance(rows.index, range):
            matrix = matrix[rows.pick(ALL)]
        values = matrix.data.astype(np.float64, copy=False)
        self.matrix: Any = sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        # What float64 lacks of integers above 2**53, in the same pattern.
        self.remainders: Any = None
        if operand.has_long_integers and (low := remainder_of(matrix.data)).any():
            self.remainders = sparse.csr_array((low, matrix.indices, matrix.indptr), matrix.shape)
        self.full = self._column_sums(None) == len(rows)

    def _column_sums(self, values: Floats | None) -> Any:
        return np.bincount(self.matrix.indices, values, self.count)

    def _stored_weights(self) -> Floats:
        return np.repeat(self.rows.weights_of(ALL), np.diff(self.matrix.indptr))

    def height(self, beside: int = 0) -> int:
        stored = self.matrix.nnz // len(self.rows)
        return max(BLOCK // (stored + beside + 1), 64)

    def width(self) -> int:
        return max(self.count // 16, BLOCK // 8)  # each slice of columns passes over all values

    def measure(self, sample: bool = False) -> None:
        super().measure()

    def _origin(self, mean: Floats) -> Floats:
        return np.where(self.full & self.centred, mean, 0.0)

    def _extent(self, step: int) -> tuple[Floats, Floats, Floats]:
        low, high = np.where(self.full, np.inf, 0.0), np.where(self.full, -np.inf, 0.0)
        np.minimum.at(low, self.matrix.indices, self.matrix.data)
        np.maximum.at(high, self.matrix.indices, self.matrix.data)
        weights = self.rows.weights_of(ALL)
        return low, high, (weights / weights.sum()) @ self.matrix

    def move_origin_to_a_row(self) -> None:
        super().move_origin_to_a_row()
        self.origin = self.origin * self.full

    def block(self, part: slice, parts: int, columns: Pick = ALL, constant: int = 0) -> Matrix:
        numbers = self.numbers[columns]
        block = self.matrix[part, compact(numbers)]
        where = numbers[block.indices]
        values = (block.data * self.scale[where])[None]
        if self.remainders is not None:
            low = self.remainders[part, compact(numbers)].data * self.scale[where]
            values = np.stack([values[0], low])
        if self.origin.any():
            values = multiply_add(values, np.ones((1, 1)), -self.origin[None, where])
        roots = self.rows.roots(part, DOUBLE_DOUBLE)
        if self.rows.weights is not None:
            values = multiply_add(values, np.repeat(roots, np.diff(block.indptr), axis=1))
        block = sparse.csr_array((_complex(values), block.indices, block.indptr), block.shape)
        if not constant:
            return block
        return sparse.hstack([sparse.csr_array(_complex(roots)[:, None]), block], format="csr")

    def moments(self, about: Floats) -> Floats:
        where, weights = self.matrix.indices, self._stored_weights()
        offsets = self.matrix.data * self.scale[where] - about[where]
        if self.remainders is not None:
            offsets += self.remainders.data * self.scale[where]
        unstored = ~self.full * np.maximum(self.rows.total_weight - self._column_sums(weights), 0)
        return np.array(
            [self._column_sums(weights * offsets**p) + unstored * (-about) ** p for p in (1, 2)]
        )


def _complex(values: Floats) -> Any:
    out = values[0].astype(np.complex128)
    out.imag = values[1] if len(values) == DOUBLE_DOUBLE else 0
    return out
