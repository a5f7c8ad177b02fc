"""The columns of a sparse X, served in sparse blocks."""

from typing import Any

import numpy as np
from scipy import sparse

from ... import _parallel
from ..._core.data import ALL, Pick, Sparse, remainder_of
from ..._core.typing import Floats
from ..._linalg import DOUBLE_DOUBLE, Matrix, kernels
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
        values = np.require(matrix.data, np.float64, ["C", "A"])
        pattern = [
            np.require(a, matrix.indices.dtype, ["C", "A"]) for a in (matrix.indices, matrix.indptr)
        ]
        self.matrix: Any = sparse.csr_array((values, *pattern), matrix.shape)
        # What float64 lacks of integers above 2**53, in the same pattern.
        self.remainders: Any = None
        if operand.has_long_integers and (low := remainder_of(matrix.data)).any():
            self.remainders = sparse.csr_array((low, *pattern), matrix.shape)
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
        height = self.height() // 4  # whose indices are still in the cache once they are checked

        def work(share: slice) -> Floats:
            out = np.zeros((self.count, 4))
            if about is None:
                out[:, 2:] = np.inf, -np.inf
            for top in range(share.start, share.stop, height):
                end = min(top + height, share.stop)
                kernels().add_sparse_figures(
                    values,
                    matrix.indices,
                    matrix.indptr[top : end + 1],
                    weights[top:end],
                    about,
                    out,
                )
                _parallel.poll()
            return out.T

        count = min(max(matrix.nnz // max(4 * BLOCK, 16 * self.count), 1), 8)
        count -= count % 2 * (count > 1)
        return np.array(_parallel.run(work, _parallel.slices(m, -(-m // count)), self.rows.threads))

    def height(self, beside: int = 0) -> int:
        stored = self.matrix.nnz // len(self.rows)
        return max(2 * BLOCK // (stored + beside + 1), 64)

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
        matrix, remainders, numbers = self.matrix, self.remainders, self.numbers[columns]
        top, end, step = part.indices(len(self.rows))
        if len(numbers) < self.count or step != 1:
            matrix = matrix[part, compact(numbers)]
            remainders = remainders if remainders is None else remainders[part, compact(numbers)]
            top, end = 0, matrix.shape[0]
        starts = matrix.indptr[top : end + 1]
        new_starts = starts - starts[0] + constant * np.arange(len(starts))
        values, where = np.empty((new_starts[-1], 2)), np.empty(new_starts[-1], np.int64)
        kernels().centre_sparse(
            matrix.data,
            None if remainders is None else remainders.data,
            matrix.indices,
            starts,
            self.scale[numbers],
            self.origin[numbers],
            self.rows.roots(part, DOUBLE_DOUBLE),
            constant,
            values,
            where,
        )
        shape = len(starts) - 1, constant + len(numbers)
        return sparse.csr_array((values.view(np.complex128)[:, 0], where, new_starts), shape)

    def moments(self, about: Floats) -> Floats:
        values, centring = self.matrix.data, np.column_stack([self.scale, about])
        if self.remainders is not None:  # such values must be centred before they are rounded
            scale, centre = centring[self.matrix.indices].T
            values, centring[:] = (values * scale - centre) + self.remainders.data * scale, (1, 0)
        weight, first, second, _ = self._figures(values, self.rows.weights_of(ALL), centring).sum(0)
        unstored = ~self.full * np.maximum(self.rows.total_weight - weight, 0)
        return np.array([first - unstored * about, second + unstored * about**2])
