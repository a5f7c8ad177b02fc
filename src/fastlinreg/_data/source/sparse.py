"""``Columns`` for a sparse X. No method visits the zeros.

The selected rows are held as a float64 CSR matrix, which shares the caller's memory where it can.
dense.py describes the interface. A block is a CSR matrix too. Its values are double-doubles, stored
as complex numbers: the real part is the high half, and the imaginary part is the low half.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, Pick, Sparse, remainder_of
from ..._core.typing import AnyArray, Floats
from ..._kernels import build_of
from ..._linalg import DOUBLE_DOUBLE, Matrix, kernels, multiply, multiply_add
from .dense import MAX_TASKS, Columns, compact
from .selection import BLOCK, Selection

_LEAST_SHARED_VALUES = 2**17  # a pass over fewer values ends before a second thread could help
# A pass gets two tasks for each so many stored values, in all and for each column.
_PAIR_VALUES, _PAIR_VALUES_PER_COLUMN = 2**20, 32


class _SparseBlock(NamedTuple):
    """Adjacent rows for one call of a kernel."""

    part: slice
    starts: AnyArray  # their part of the matrix's ``indptr``
    weights: Floats  # which sum to 1 over all blocks


class SparseColumns(Columns):
    """All the columns of a sparse X, on a selection of rows.

    Subtracting an origin would fill in the zeros, so only a *full* column, which has a stored value
    in every row, gets one. Other columns do not need one: a column with a zero and a large mean
    also has a large spread, so little cancels when a solver centres its sums.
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
        # Integers above 2**53 do not fit in float64. This matrix holds what rounding took off them.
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
        """Return four figures of each column's stored values, as (shares of rows, 4, columns).

        Without ``about``, they are the count, the weighted sum, the minimum and the maximum.
        Otherwise ``about`` holds a scale and a centre for each column. The first three are then the
        sums of the weights, of the weighted deviations from the centre, and of their squares.
        """
        matrix, m = self.matrix, len(self.rows)
        height = self.height() // 4  # the indices are checked first, and should stay in the cache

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

        # Each share must outweigh its own sums. An even number suits two threads.
        count = min(max(matrix.nnz // max(4 * BLOCK, 16 * self.count), 1), 8)
        count -= count % 2 * (count > 1)
        return np.array(_parallel.run(work, _parallel.slices(m, -(-m // count)), self.rows.threads))

    @property
    def n_values(self) -> int:
        return int(self.matrix.nnz)

    def height(self, beside: int = 0) -> int:
        stored = self.matrix.nnz // len(self.rows)
        return max(2 * BLOCK // (stored + beside + 1), 64)

    def width(self) -> int:
        return max(self.count // 16, BLOCK // 8)  # each slice of columns passes over all values

    def measure(self, sample: bool = False) -> None:
        super().measure()  # the constructor has read every value, so a sample would save nothing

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
        if self.remainders is not None:
            values, centring[:, 1] = self._centred_exactly(about / self.scale), 0
        weight, first, second, _ = self._figures(values, self.rows.weights_of(ALL), centring).sum(0)
        # The zeros of a column each deviate from the point by -about.
        unstored = ~self.full * np.maximum(self.rows.total_weight - weight, 0)
        return np.array([first - unstored * about, second + unstored * about**2])

    def _centred_exactly(self, centre: Floats) -> Floats:
        """Return the stored long integers less their column's centre, rounded only after that."""
        return np.asarray((self.matrix.data - centre[self.matrix.indices]) + self.remainders.data)

    def _centred_in_pass(self, centre: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the values that a pass should read, and the centre that it must still subtract."""
        if self.remainders is not None and centre is not None:
            return self._centred_exactly(centre), None
        return self.matrix.data, centre

    def _gradient_sums(
        self, coef: Floats, targets: Floats, centre: Floats | None, shift: float
    ) -> list[Floats]:
        values, centre = self._centred_in_pass(centre)

        def work(task: list[_SparseBlock]) -> Floats:
            sums = np.zeros(self.count + 2)
            for part, starts, weights in task:
                _parallel.poll()
                stored = values, self.matrix.indices, starts
                build_of("descent").sparse_gradient(
                    *stored, weights, targets[part], shift, centre, coef, sums
                )
            return sums

        return _parallel.run(work, self.tasks, self.rows.threads)

    def pass_for(self, steps: Any, centre: Floats | None) -> Callable[[], object]:
        """Return a function that gives all the rows to a ``PairedSteps`` of the descent kernels."""
        values, centre = self._centred_in_pass(centre)
        threads = _parallel.thread_count(self.rows.threads)

        def work(task: int) -> None:
            for _, starts, weights in self.tasks[task]:
                _parallel.poll()
                steps.add_rows(task, values, self.matrix.indices, starts, weights, centre)

        return partial(_parallel.run, work, range(len(self.tasks)), threads)

    def precise_gradient(self, coef: Floats, targets: Floats) -> Floats:
        """Return the first result of ``gradient``, from residuals and sums in double-double."""
        constant, threads = int(self.centred), self.rows.threads
        remainder = self.centring[1] * constant
        level = -np.einsum("j,j", remainder, coef)
        slots = np.append([level][:constant], coef / self.scale)[None, :, None]
        sums = np.zeros((DOUBLE_DOUBLE, constant + self.count, 1))
        for part in _parallel.slices(len(self.rows), self.height()):
            block = self.block(part, DOUBLE_DOUBLE, constant=constant)
            weighted = multiply_add(self.rows.roots(part, DOUBLE_DOUBLE), -targets[None, part])
            residuals = multiply(block, slots, threads, weighted[:, :, None])
            sums = multiply(block.T, residuals, threads, sums)
        gradient = sums[0, constant:, 0] / self.scale - remainder * sums[0, 0, 0]
        return np.asarray(gradient / self.rows.total_weight)

    @cached_property
    def tasks(self) -> list[list[_SparseBlock]]:
        """The blocks of rows in each task of a pass. Blocks hold equal numbers of values."""
        indptr, weights = self.matrix.indptr, self.rows.weights_of(ALL) / self.rows.total_weight
        # Each task must outweigh its own sums. An even number suits two threads.
        pairs = self.n_values // max(_PAIR_VALUES, _PAIR_VALUES_PER_COLUMN * self.count)
        n_blocks = max(2 * pairs, 1 + (self.n_values >= _LEAST_SHARED_VALUES))
        size = self.n_values // n_blocks + 1
        cuts = np.searchsorted(indptr, np.arange(size, self.n_values, size))
        blocks = [
            _SparseBlock(slice(top, end), indptr[top : end + 1], weights[top:end])
            for top, end in pairwise(np.unique([0, *cuts, len(self.rows)]).tolist())
        ]
        return [blocks[at] for at in _parallel.slices(len(blocks), -(-len(blocks) // MAX_TASKS))]
