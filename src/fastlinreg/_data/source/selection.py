"""Which rows a fit uses, and reading blocks of them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, Array, Data, Operand, Pick, Sparse, Table
from ..._core.typing import AnyArray, Flags, Floats, Ints
from ..._kernels.rows import Rows
from ..._linalg import DOUBLE_DOUBLE, multiply_add

BLOCK = 2**16  # values


class Reader(NamedTuple):
    """The kernels' view of an X, by which they read many short columns faster than Python."""

    X: Operand
    rows: Rows


@dataclass
class Selection:
    """Some rows of one problem. A *part* is a slice of them."""

    problem: int
    index: range | AnyArray
    threads: int | None
    reader: Reader | None = None
    weights: Floats | None = None  # positive; the caller's are these times 4**exponent
    exponent: int = 0
    within: AnyArray | None = None  # where they lie among all of the problem's rows
    periods: Ints | None = None  # of all of the problem's rows, as in Groups

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def pick(self, part: slice) -> Pick:
        index = self.index[part]
        return slice(index.start, index.stop, index.step) if isinstance(index, range) else index

    def take(self, which: Flags) -> "Selection":
        kept = np.flatnonzero(which)
        index = kept + self.index.start if isinstance(self.index, range) else self.index[kept]
        weights = None if self.weights is None else self.weights[kept]
        return replace(self, index=index, weights=weights, within=None, periods=None)

    def periods_of(self, part: slice) -> Ints:
        places = np.arange(*part.indices(len(self))) if self.within is None else self.within[part]
        return places if self.periods is None else self.periods[places]

    def weights_of(self, part: slice) -> Floats:
        return np.ones(len(self.index[part])) if self.weights is None else self.weights[part]

    def roots(self, part: slice, parts: int) -> Floats:
        """The square roots of the weights, (parts, rows)."""
        weights = self.weights_of(part)[None]
        roots = np.zeros((parts, weights.size))
        roots[:1] = high = np.sqrt(weights)
        if parts == DOUBLE_DOUBLE and self.weights is not None:
            np.divide(multiply_add(high, -high, weights)[:1], 2 * high, roots[1:], where=high > 0)
        return roots


def _read_table(table: Table, reader: Rows, rows: Pick, columns: range) -> Floats:
    picked = range(table.n_rows)[rows] if isinstance(rows, slice) else rows
    is_run = isinstance(picked, range) and picked.step == 1
    block = np.empty((len(picked), len(columns)), order="F")
    which = picked[0] if is_run and len(picked) else np.array(picked, np.int32)
    reader.read_features(0, which, columns.start, block)
    return block


def view(operand: Operand, selection: Selection, part: slice, columns: Pick = ALL) -> Floats:
    """As ``operand.read`` for one problem, but without a copy where none is needed."""
    problem, rows, reader = selection.problem, selection.pick(part), selection.reader
    if isinstance(operand, Array) and operand.mask is None:
        values, axis = operand.values, operand.row_axis
        if values.ndim == axis + 2 and values.dtype == np.float64 and values.flags.aligned:
            matrix = values[np.unravel_index(problem, values.shape[:axis])]
            if not isinstance(rows, slice) and not isinstance(columns, slice):
                rows = rows[:, None]
            return np.asarray(matrix[rows, columns])
    if isinstance(operand, Table) and reader and reader.X is operand and isinstance(columns, slice):
        across = range(operand.n_columns)[columns]
        if across.step == 1 and operand.n_rows < 2**31:
            return _read_table(operand, reader.rows, rows, across)
    return np.asarray(operand.read(slice(problem, problem + 1), rows, columns)[0])


def usable_rows(data: Data, rows: Selection, drop: bool) -> Iterator[tuple[Selection, AnyArray]]:
    """The usable rows and their weights, with the targets that have the same."""
    targets = np.arange(data.n_targets)
    if data.weights is None and not drop:
        yield rows, targets
        return
    complete = _complete_rows(data.X, rows) if drop else np.ones(len(rows), np.bool_)
    own_weights = data.weights is not None and data.weights.n_columns > 1

    def weights_for(target: int) -> Floats:
        """With 0 for the rows that the target does not use."""
        weights = complete.astype(np.float64)
        if data.weights is not None:
            column = slice(target, target + 1) if own_weights else ALL
            weights = np.where(complete, view(data.weights, rows, ALL, column)[:, 0], 0.0)
        if drop:
            y = view(data.y, rows, ALL, slice(target, target + 1))[:, 0]
            weights[np.isnan(y) | np.isnan(weights)] = 0
        return weights

    families = [targets]
    if len(targets) > 1 and (drop or own_weights):
        by_weights: dict[bytes, list[int]] = {}
        for target in range(len(targets)):
            by_weights.setdefault(hashlib.sha256(weights_for(target).data).digest(), []).append(
                target
            )
        families = [np.array(family) for family in by_weights.values()]
    for family in families:
        weights, index, kept = weights_for(int(family[0])), rows.index, None
        if not weights.all():
            kept = np.flatnonzero(weights)
            index = kept + index.start if isinstance(index, range) else index[kept]
            weights = weights[kept]
        if (weights == 1).all():
            yield replace(rows, index=index, within=kept), family
        else:
            exponent = int(np.frexp(weights.max())[1]) // 2
            np.ldexp(weights, -2 * exponent, out=weights)
            yield (
                replace(rows, index=index, weights=weights, exponent=exponent, within=kept),
                family,
            )


def _complete_rows(X: Operand, rows: Selection) -> Flags:
    if isinstance(X, Sparse):
        complete = np.ones(X.matrix.shape[0], np.bool_)
        missing = np.flatnonzero(np.isnan(X.matrix.data))
        complete[np.searchsorted(X.matrix.indptr, missing, side="right") - 1] = False
        return complete[rows.pick(ALL)]
    complete = np.empty(len(rows), np.bool_)
    for part in _parallel.slices(len(rows), BLOCK // (X.n_columns + 1) + 1):
        complete[part] = ~np.isnan(view(X, rows, part)).any(axis=1)
    return complete
