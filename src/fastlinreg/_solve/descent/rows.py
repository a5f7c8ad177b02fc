"""One problem's rows, read a block at a time: their sums, and the fused pass."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import _parallel
from ..._core.data import Array, Data, Sparse, Table, remainder_in, remainder_of
from ..._core.options import Options
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Flags, Floats
from ..._kernels import build_of
from ..._kernels.rows import Rows

Result = TypeVar("Result")
_MOST_TASKS = 32  # each has its own sums, as long as a row
_TASK_ROWS = 384  # beside which those sums, and starting to fetch, cost little
_TASK_VALUES = 2**17
_CONVERTED_VALUES = 2**17  # in a block that stays in the cache once converted
_VIEWED_VALUES = 2**23  # in a block between two chances for Ctrl-C
_COLUMN_ROWS = 512  # a shorter stretch of a column is not worth fetching
_MOST_COLUMN_ROWS = 2**14  # whose residuals stay in the cache


class Survey(NamedTuple):
    """For each column: the weighted sums of (x - centre) * scale and of its square, the least and
    the greatest value, and whether all its values are stored."""

    first: Floats
    second: Floats
    low: Floats
    high: Floats
    stored: Flags


def _blank_survey(n_terms: int) -> Floats:
    return np.repeat([[0.0], [0.0], [np.inf], [-np.inf]], n_terms, axis=1)


class _RowBlock(NamedTuple):
    """The counterpart of the kernels' ``ColumnBlock``, for values stored row by row."""

    values: AnyArray
    weights: Floats

    def pull(self, *arrays: Floats | None) -> None:
        build_of("descent").pull_rows(self.values, self.weights, *arrays)

    def survey(self, *arrays: Floats) -> None:
        build_of("descent").survey_rows(self.values, self.weights, *arrays)


def _layout_of(data: Data, problem: int) -> tuple[AnyArray | None, bool]:
    """A problem's X if its rows can be used as they lie, and whether it is stored by columns."""
    X = data.X
    if not isinstance(X, Array):
        return None, isinstance(X, Table)
    view = X.values[np.unravel_index(problem, data.batch_shape or 1)[: X.row_axis]]
    if not _has_contiguous_rows(view):
        return None, abs(view.strides[0]) < abs(view.strides[1])
    usable = X.mask is None and view.dtype in (np.float32, np.float64) and view.flags.aligned
    return view if usable else None, False


class DenseRows:
    """The terms of one problem. Contiguous floats are viewed; the rest is converted at each use."""

    def __init__(self, data: Data, options: Options, problem: int, origin: Floats | None) -> None:
        self.X, self.problem, self.origin = data.X, problem, origin
        self.terms = terms_of(data.n_features, options.degree)
        self.threads, self.n_terms = options.threads, self.terms.count
        self.n_values = data.n_rows * self.n_terms
        self.view, self.by_columns, self.direction = None, False, -1
        if self.terms.degree == 1 and origin is None:
            self.view, self.by_columns = _layout_of(data, problem)
        self.source = Rows(data, False) if self.by_columns or isinstance(data.X, Table) else None
        width = max(self.n_terms, 1)
        self.converted_rows = max(_CONVERTED_VALUES // width, 4)
        least = max(_TASK_VALUES // width, 16)
        self.block_rows = self.converted_rows
        if self.view is not None:
            self.block_rows = max(_VIEWED_VALUES // width, 4)
            least = max(least, min(_TASK_ROWS, data.n_rows // 4))
        elif self.by_columns:
            least = max(least, _COLUMN_ROWS)
            self.block_rows = min(least, _MOST_COLUMN_ROWS)
        self.tasks = _parallel.slices(data.n_rows, max(least, -(-data.n_rows // _MOST_TASKS)))

    def _features(self, rows: slice) -> Floats:
        if self.source is None:
            return self.X.read(slice(self.problem, self.problem + 1), rows)[0, :]
        # Thousands of short columns are too many for a Python loop.
        block = np.empty((rows.stop - rows.start, self.X.n_columns))
        self.source.read_features(self.problem, rows.start, 0, block)
        return block

    def _converted(self, rows: slice) -> Floats:
        block = self._features(rows)
        with np.errstate(all="ignore"):  # rows that are absent may hold anything
            if self.origin is not None:
                low = remainder_in(self.X, block, slice(self.problem, self.problem + 1), rows)
                block = block - self.origin if low is None else (block - self.origin) + low[0]
            terms = self.terms.expand(block)
        return np.ascontiguousarray(terms)

    def _blocks(self, task: slice, weights: Floats) -> Iterator[tuple[slice, Any]]:
        """A task's rows, in blocks that have the passes ``pull`` and ``survey``."""
        for start in range(task.start, task.stop, self.block_rows):
            _parallel.poll()
            rows = slice(start, min(start + self.block_rows, task.stop))
            if self.by_columns:
                make = build_of("descent").ColumnBlock
                yield rows, make(self.source, self.problem, start, weights[rows])
            else:
                values = self._converted(rows) if self.view is None else self.view[rows]
                yield rows, _RowBlock(values, weights[rows])

    def _map(self, work: Callable[[slice], Result]) -> list[Result]:
        # Each pass starts where the last one ended, on rows that are still in the cache.
        step = self.direction = -self.direction
        return _parallel.run(work, self.tasks[::step], self.threads)[::step]

    def pull(
        self, weights: Floats, targets: Floats, centre: Floats | None, coef: Floats
    ) -> tuple[Floats, float, float]:
        """The fused pass of descent/rows.pxi: the pull, and the sums of r and of its square."""

        def work(task: slice) -> Floats:
            sums = np.zeros(self.n_terms + 2)
            for rows, block in self._blocks(task, weights):
                block.pull(targets[rows], centre, coef, sums)
            return sums

        return _merged(self._map(work))

    def typical(self, weights: Floats) -> Floats:
        """A guess at the columns' means that takes no pass."""
        heaviest = int(weights.argmax())
        row: Floats = self._converted(slice(heaviest, heaviest + 1))[0]
        return row

    def survey(self, weights: Floats, centre: Floats, scale: Floats) -> Survey:
        def work(task: slice) -> Floats:
            found = _blank_survey(self.n_terms)
            for _, block in self._blocks(task, weights):
                block.survey(centre, scale, found)
            return found

        total, *others = self._map(work)
        for found in others:
            total[:2] += found[:2]
            np.minimum(total[2], found[2], out=total[2])
            np.maximum(total[3], found[3], out=total[3])
        return Survey(total[0], total[1], total[2], total[3], np.ones(self.n_terms, np.bool_))

    def rows_with_nan(self) -> Flags:
        def work(task: slice) -> list[Any]:
            # The features, since a term can be NaN for an infinity times 0.
            starts = range(task.start, task.stop, self.converted_rows)
            blocks = (slice(start, min(start + self.converted_rows, task.stop)) for start in starts)
            return [np.isnan(self._features(rows)).any(axis=1) for rows in blocks]

        return np.concatenate([part for parts in self._map(work) for part in parts])


class SparseRows:
    """As ``DenseRows``, for a CSR matrix. Its zeros are never visited."""

    def __init__(self, X: Sparse, options: Options, origin: Floats | None) -> None:
        """Only columns that are stored in full may have an origin."""
        self.matrix, self.threads = X.matrix, options.threads
        if origin is not None:
            self.matrix = X.matrix.astype(np.float64)
            self.matrix.data -= origin[X.matrix.indices]
            self.matrix.data += remainder_of(X.matrix.data)
        self.n_terms, self.n_values = X.n_columns, int(X.matrix.nnz)
        self.starts = X.matrix.indptr.astype(np.int64)
        # Blocks hold equal numbers of values, enough to outweigh sums as long as a row.
        size = max(_TASK_VALUES, 2 * self.n_terms)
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
        part = slice(starts[0], starts[-1])
        values = self.matrix.data[part]
        values = np.require(
            values, np.float32 if values.dtype == np.float32 else np.float64, ["C", "A"]
        )
        return values, np.ascontiguousarray(self.matrix.indices[part]), starts - starts[0]

    def pull(
        self, weights: Floats, targets: Floats, centre: Floats | None, coef: Floats
    ) -> tuple[Floats, float, float]:
        def work(task: list[slice]) -> Floats:
            sums = np.zeros(self.n_terms + 2)
            for rows in task:
                build_of("descent").pull_sparse(
                    *self._stored(rows), weights[rows], targets[rows], centre, coef, sums
                )
            return sums

        return _merged(_parallel.run(work, self.tasks, self.threads))

    def _present(self, weights: Floats) -> Iterator[tuple[Floats, AnyArray, Floats]]:
        """The values in rows that have weight, with their columns and weights."""
        for rows in self.blocks:
            values, columns, starts = self._stored(rows)
            each = np.repeat(weights[rows], np.diff(starts))
            present = each > 0
            yield values[present].astype(np.float64, copy=False), columns[present], each[present]

    def typical(self, weights: Floats) -> Floats:
        return np.zeros(self.n_terms)

    def survey(self, weights: Floats, centre: Floats, scale: Floats) -> Survey:
        n = self.n_terms
        first, second, low, high = _blank_survey(n)
        count, weight = np.zeros(n), np.zeros(n)
        for values, columns, each in self._present(weights):
            centred = (values - centre[columns]) * scale[columns]
            for power, total in enumerate((weight, first, second)):
                total += np.bincount(columns, each * centred**power, n)
            count += np.bincount(columns, minlength=n)
            np.minimum.at(low, columns, values)
            np.maximum.at(high, columns, values)
        stored = count == np.count_nonzero(weights)
        gaps = ~stored
        of_zeros, zero = (weights.sum() - weight[gaps]).clip(0), -centre[gaps] * scale[gaps]
        first[gaps] += of_zeros * zero
        second[gaps] += of_zeros * zero * zero
        low[gaps], high[gaps] = low[gaps].clip(max=0), high[gaps].clip(0)
        return Survey(first, second, low, high, stored)

    def rows_with_nan(self) -> Flags:
        found = np.zeros(len(self.starts) - 1, np.bool_)
        for rows in self.blocks:
            values, _, starts = self._stored(rows)
            at = np.flatnonzero(np.isnan(values))
            found[rows.start + np.searchsorted(starts, at, side="right") - 1] = True
        return found


def _has_contiguous_rows(block: AnyArray) -> bool:
    return block.shape[1] < 2 or block.strides[1] == block.itemsize


def _merged(parts: list[Floats]) -> tuple[Floats, float, float]:
    total = parts[0]
    for part in parts[1:]:
        total += part
    return total[:-2], float(total[-2]), float(total[-1])
