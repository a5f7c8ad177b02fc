"""The columns of a sparse X, served in sparse blocks."""

from typing import Any

import numpy as np
from scipy import sparse

from ... import _parallel
from ..._core.data import ALL, Pick, Sparse, remainder_of
from ..._core.typing import Floats
from ..._linalg import DOUBLE_DOUBLE, Matrix, kernels, multiply_add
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
        shares = rows.weights_of(ALL) / rows.total_weight
        count, mean, low, high = self._figures(values, shares, None).swapaxes(0, 1)
        self.n_stored, mean = count.sum(axis=0), mean.sum(axis=0)
        self.full = self.n_stored == len(rows)
        low = np.minimum(low.min(axis=0), np.where(self.full, np.inf, 0.0))
        high = np.maximum(high.max(axis=0), np.where(self.full, -np.inf, 0.0))
        self._found_extent = np.where(np.isnan(mean), np.nan, low), high, mean

    def _figures(self, values: Floats, weights: Floats, about: Floats | None) -> Floats:
        """The kernel's figures for a few shares of the rows: (shares, 4, columns)."""
        matrix, m = self.matrix, len(self.rows)
        stored = [np.require(a, requirements=["C", "A"]) for a in (values, matrix.indices)]
        starts = np.require(matrix.indptr, matrix.indices.dtype, ["C", "A"])

        def work(share: slice) -> Floats:
            out = np.zeros((self.count, 4))
            if about is None:
                out[:, 2:] = np.inf, -np.inf
            for top in range(share.start, share.stop, 64 * self.height()):
                end = min(top + 64 * self.height(), share.stop)
                kernels().add_sparse_figures(
                    *stored, starts[top : end + 1], weights[top:end], about, out
                )
                _parallel.poll()
            return out.T

        count = min(max(matrix.nnz // max(4 * BLOCK, 16 * self.count), 1), 8)
        count -= count % 2 * (count > 1)
        return np.array(_parallel.run(work, _parallel.slices(m, -(-m // count)), self.rows.threads))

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
        return self._found_extent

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
        values, centring = self.matrix.data, np.column_stack([self.scale, about])
        if self.remainders is not None:  # such values must be centred before they are rounded
            scale, centre = centring[self.matrix.indices].T
            values, centring[:] = (values * scale - centre) + self.remainders.data * scale, (1, 0)
        weight, first, second, _ = self._figures(values, self.rows.weights_of(ALL), centring).sum(0)
        unstored = ~self.full * np.maximum(self.rows.total_weight - weight, 0)
        return np.array([first - unstored * about, second + unstored * about**2])


def _complex(values: Floats) -> Any:
    out = values[0].astype(np.complex128)
    out.imag = values[1] if len(values) == DOUBLE_DOUBLE else 0
    return out
