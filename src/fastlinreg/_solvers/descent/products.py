"""The fused pass over one problem's rows: their residuals, and X' times those."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Array, Data, Sparse, Table, remainder_in, remainder_of
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Floats
from ..._data.source.selection import Selection, view
from ..._kernels import build_of
from ..._spec import Spec

Result = TypeVar("Result")
_MOST_TASKS = 32  # each has its own sums, as long as a row
_TASK_ROWS = 384  # beside which those sums, and starting to fetch, cost little
_TASK_VALUES = 2**17
_CONVERTED_VALUES = 2**17  # in a block that stays in the cache once converted
_VIEWED_VALUES = 2**23  # in a block between two chances for Ctrl-C
_COLUMN_ROWS = 512  # a shorter stretch of a column is not worth fetching
_MOST_COLUMN_ROWS = 2**14  # whose residuals stay in the cache


class _RowBlock(NamedTuple):
    """The counterpart of the kernels' ``ColumnBlock``, for values stored row by row."""

    values: AnyArray
    weights: Floats

    def gradient_pass(self, y: Floats, centre: Floats | None, coef: Floats, sums: Floats) -> None:
        build_of("descent").dense_gradient(self.values, self.weights, y, centre, coef, sums)


def _layout_of(data: Data, problem: int) -> tuple[AnyArray | None, bool]:
    """A problem's X if its rows can be used as they lie, and whether it is stored by columns."""
    X = data.X
    if not isinstance(X, Array):
        return None, isinstance(X, Table)
    values = X.values[np.unravel_index(problem, data.batch_shape or 1)[: X.row_axis]]
    if not _has_contiguous_rows(values):
        return None, abs(values.strides[0]) < abs(values.strides[1])
    usable = X.mask is None and values.dtype in (np.float32, np.float64) and values.flags.aligned
    return values if usable else None, False


class DenseRows:
    """The terms of one problem. Contiguous floats are viewed; the rest is converted at each use."""

    def __init__(self, data: Data, spec: Spec, rows: Selection, origin: Floats | None) -> None:
        self.X, self.rows, self.origin, n_rows = data.X, rows, origin, len(rows)
        self.terms = terms_of(data.n_features, spec.degree)
        self.threads, self.n_terms = spec.threads, self.terms.count
        self.n_values = n_rows * self.n_terms
        self.view, self.by_columns, self.direction = None, False, -1
        if self.terms.degree == 1 and origin is None and isinstance(rows.index, range):
            self.view, self.by_columns = _layout_of(data, rows.problem)
        width = max(self.n_terms, 1)
        least = max(_TASK_VALUES // width, 16)
        self.block_rows = max(_CONVERTED_VALUES // width, 4)
        if self.view is not None:
            self.block_rows = max(_VIEWED_VALUES // width, 4)
            least = max(least, min(_TASK_ROWS, n_rows // 4))
        elif self.by_columns:
            least = max(least, _COLUMN_ROWS)
            self.block_rows = min(least, _MOST_COLUMN_ROWS)
        self.tasks = _parallel.slices(n_rows, max(least, -(-n_rows // _MOST_TASKS)))

    def _converted(self, rows: slice) -> Floats:
        block = view(self.X, self.rows, rows)
        with np.errstate(all="ignore"):  # rows that are absent may hold anything
            if self.origin is not None:
                problem = slice(self.rows.problem, self.rows.problem + 1)
                low = remainder_in(self.X, block, problem, self.rows.pick(rows))
                block = block - self.origin if low is None else (block - self.origin) + low[0]
            terms = self.terms.expand(block)
        return np.ascontiguousarray(terms)

    def _blocks(self, task: slice, weights: Floats) -> Iterator[tuple[slice, Any]]:
        """A task's rows, in blocks that each have a ``gradient_pass``."""
        for start in range(task.start, task.stop, self.block_rows):
            _parallel.poll()
            rows = slice(start, min(start + self.block_rows, task.stop))
            if self.by_columns:
                assert self.rows.reader is not None
                place = self.rows.reader.rows, self.rows.problem, self.rows.index[start]
                yield rows, build_of("descent").ColumnBlock(*place, weights[rows])
            else:
                own = self.rows.pick(rows)
                values = self._converted(rows) if self.view is None else self.view[own]
                yield rows, _RowBlock(values, weights[rows])

    def _map(self, work: Callable[[slice], Result]) -> list[Result]:
        # Each pass starts where the last one ended, on rows that are still in the cache.
        step = self.direction = -self.direction
        return _parallel.run(work, self.tasks[::step], self.threads)[::step]

    def gradient_pass(
        self,
        weights: Floats,
        targets: Floats,
        centre: Floats | None,
        coef: Floats,
        level: float = 0.0,
    ) -> tuple[Floats, float, float]:
        """The fused pass of descent/rows.pxi: X.T @ r, and the sums of r and of its square.

        ``level`` is added to the targets.
        """

        def work(task: slice) -> Floats:
            sums = np.zeros(self.n_terms + 2)
            for rows, block in self._blocks(task, weights):
                block.gradient_pass(targets[rows] + level, centre, coef, sums)
            return sums

        return _merged(self._map(work))


class SparseRows:
    """As ``DenseRows``, for a CSR matrix. Its zeros are never visited."""

    def __init__(self, X: Sparse, rows: Selection, origin: Floats | None) -> None:
        """Only columns that are stored in full may have an origin."""
        is_whole = isinstance(rows.index, range) and len(rows) == X.matrix.shape[0]
        matrix = X.matrix if is_whole else X.matrix[rows.pick(ALL)]
        self.matrix, self.threads = matrix, _parallel.thread_count(rows.threads)
        if origin is not None:
            self.matrix = matrix.astype(np.float64)
            self.matrix.data -= origin[matrix.indices]
            self.matrix.data += remainder_of(matrix.data)
        self.n_terms, self.n_values = X.n_columns, int(matrix.nnz)
        self.starts = np.require(matrix.indptr, np.int64, ["C", "A"])
        # Blocks hold equal numbers of values, enough to outweigh sums as long as a row.
        pairs = self.n_values // max(3 * _TASK_VALUES, 4 * self.n_terms)
        size = self.n_values // max(2 * pairs, 1) + 1
        cuts = np.searchsorted(self.starts, np.arange(size, self.n_values, size))
        borders = np.unique([0, *cuts, len(self.starts) - 1]).tolist()
        self.blocks = list(map(slice, borders[:-1], borders[1:]))
        per_task = -(-len(self.blocks) // _MOST_TASKS)
        self.tasks = [
            self.blocks[part] for part in _parallel.slices(len(self.blocks), per_task or 1)
        ]

    def _stored(self, rows: slice) -> tuple[AnyArray, AnyArray, AnyArray]:
        _parallel.poll()
        starts = self.starts[rows.start : rows.stop + 1]
        values, columns = self.matrix.data, self.matrix.indices
        kind = np.float32 if values.dtype == np.float32 else np.float64
        if values.dtype == kind and all(
            a.flags.c_contiguous & a.flags.aligned for a in (values, columns)
        ):
            return values, columns, starts
        part = slice(starts[0], starts[-1])
        return np.array(values[part], kind), np.array(columns[part]), starts - starts[0]

    def gradient_pass(
        self,
        weights: Floats,
        targets: Floats,
        centre: Floats | None,
        coef: Floats,
        level: float = 0.0,
    ) -> tuple[Floats, float, float]:
        def work(task: list[slice]) -> Floats:
            sums = np.zeros(self.n_terms + 2)
            for rows in task:
                build_of("descent").sparse_gradient(
                    *self._stored(rows), weights[rows], targets[rows], level, centre, coef, sums
                )
            return sums

        return _merged(_parallel.run(work, self.tasks, self.threads))


def _has_contiguous_rows(block: AnyArray) -> bool:
    return block.shape[1] < 2 or block.strides[1] == block.itemsize


def _merged(parts: list[Floats]) -> tuple[Floats, float, float]:
    total = parts[0]
    for part in parts[1:]:
        total += part
    return total[:-2], float(total[-2]), float(total[-1])
