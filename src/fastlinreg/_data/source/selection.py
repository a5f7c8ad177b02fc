"""Selecting the rows of one problem that a fit uses, and reading blocks of them.

A layout hands a solver a ``Selection`` with all the rows of a problem: a whole matrix, a group or
a window. ``usable_rows`` narrows that selection to the rows that count, and attaches their weights.
Targets may differ in their rows, so it yields one selection for each set of targets that agree.
``view`` then reads the selected rows of X, y or the weights as float64.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, Array, Data, Operand, Pick, Sparse, Table
from ..._core.typing import AnyArray, Flags, Floats, Ints, RowIndex
from ..._kernels.rows import Rows
from ..._linalg import DOUBLE_DOUBLE, multiply_add
from ..usable import rows_that_count

BLOCK = 2**16  # the number of float64 values in a block that stays in the cache


class Reader(NamedTuple):
    """An X and the kernels' view of it. The kernels read a frame's columns faster than Python."""

    X: Operand
    rows: Rows


@dataclass
class Selection:
    """Some rows of one problem. In the methods, a ``part`` is a slice of the selected rows."""

    problem: int  # its number in a stack, or 0
    index: range | AnyArray  # the numbers of the selected rows in the caller's data
    threads: int | None
    reader: Reader | None = None
    weights: Floats | None = None  # positive; the caller's weights are these times 4**exponent
    exponent: int = 0
    within: AnyArray | None = None  # the rows' positions in the problem, if some were left out
    periods: Ints | None = None  # the cluster or time of each row of the problem, as in Groups

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def pick(self, part: slice) -> Pick:
        """Return the index that takes this part from the caller's data."""
        index = self.index[part]
        return slice(index.start, index.stop, index.step) if isinstance(index, range) else index

    def take(self, which: Flags) -> "Selection":
        """Return a selection of the flagged rows, without their periods."""
        kept = np.flatnonzero(which)
        index = kept + self.index.start if isinstance(self.index, range) else self.index[kept]
        weights = None if self.weights is None else self.weights[kept]
        return replace(self, index=index, weights=weights, within=None, periods=None)

    def span(self) -> range | None:
        """Return the rows from the first to the last, if the problem's rows are adjacent.

        The range includes any rows between them that were left out.
        """
        if isinstance(self.index, range):
            return self.index
        if self.within is None or np.ptp(self.index - self.within):
            return None
        return range(self.index[0], self.index[-1] + 1)

    def periods_of(self, part: slice) -> Ints:
        """Return the period of each row. By default, a row's period is its position."""
        places = np.arange(*part.indices(len(self))) if self.within is None else self.within[part]
        return places if self.periods is None else self.periods[places]

    def weights_of(self, part: slice) -> Floats:
        return np.ones(len(self.index[part])) if self.weights is None else self.weights[part]

    def roots(self, part: slice, parts: int) -> Floats:
        """Return the weights' square roots, with shape (parts, rows).

        ``parts`` is 1 for float64, or 2 for the high and low parts of a double-double.
        """
        weights = self.weights_of(part)[None]
        roots = np.zeros((parts, weights.size))
        roots[:1] = high = np.sqrt(weights)
        if parts == DOUBLE_DOUBLE and self.weights is not None:
            np.divide(multiply_add(high, -high, weights)[:1], 2 * high, roots[1:], where=high > 0)
        return roots


def _read_table(table: Table, reader: Rows, rows: Pick, columns: range) -> Floats:
    """Copy a block of a frame's adjacent columns in one call of the kernels."""
    picked = range(table.n_rows)[rows] if isinstance(rows, slice) else rows
    is_run = isinstance(picked, range) and picked.step == 1
    block = np.empty((len(picked), len(columns)), order="F")
    which = picked[0] if is_run and len(picked) else np.array(picked, np.int32)
    reader.read_features(0, which, columns.start, block)
    return block


def view(operand: Operand, selection: Selection, part: slice, columns: Pick = ALL) -> Floats:
    """Return a float64 block (rows, columns), which may share the caller's memory."""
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


class TargetFamily(NamedTuple):
    """Targets that use the same rows with the same weights, and so can share work on X."""

    targets: RowIndex
    usable: Flags | None  # a flag for each selected row, or None if every row counts


def target_families(
    data: Data, rows: Selection, *, drop: bool, eligible: Flags | bool = True
) -> Iterator[TargetFamily]:
    """Sort the targets into families by the rows that count for them.

    ``eligible`` can rule out further rows for all targets, such as rows without a key.
    """
    targets = np.arange(data.n_targets, dtype=np.int32)
    common = np.full(len(rows), eligible)
    if drop:
        common &= _has_all_features(data.X, rows)
    own_weights = data.weights is not None and data.weights.n_columns > 1
    if data.weights is not None and not own_weights:
        common &= rows_that_count(drop=drop, weights=view(data.weights, rows, ALL))[:, 0]
    if not (drop or own_weights):
        yield TargetFamily(targets, None if common.all() else common)
        return

    # A family is known by its rows, packed as bits, and by a digest of its own weights.
    families: dict[tuple[bytes, bytes], list[int]] = {}
    for some in _parallel.slices(data.n_targets, 16 * BLOCK // (len(rows) + 1) + 1):
        weights = view(data.weights, rows, ALL, some) if data.weights and own_weights else None
        y = view(data.y, rows, ALL, some) if drop else None
        usable = common & rows_that_count(drop=drop, weights=weights, y=y).T
        for at, bits in enumerate(np.packbits(usable, axis=1)):
            digest = b"" if weights is None else hashlib.sha256(weights[usable[at], at]).digest()
            families.setdefault((bits.tobytes(), digest), []).append(some.start + at)
    for (packed, _), members in families.items():
        flags = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(rows)).view(np.bool_)
        yield TargetFamily(targets[members], None if flags.all() else flags)


def _has_all_features(X: Operand, rows: Selection) -> Flags:
    if isinstance(X, Sparse):
        return rows_that_count(drop=True, X=X.matrix)[rows.pick(ALL), 0]
    complete = np.empty(len(rows), np.bool_)

    def check(part: slice) -> None:
        complete[part] = rows_that_count(drop=True, X=view(X, rows, part))[:, 0]

    _parallel.run(check, _parallel.slices(len(rows), BLOCK // (X.n_columns + 1) + 1), rows.threads)
    return complete


def usable_rows(data: Data, rows: Selection, drop: bool) -> Iterator[tuple[Selection, AnyArray]]:
    """For each family of targets, yield its rows with their weights, and the targets' numbers."""
    for targets, usable in target_families(data, rows, drop=drop):
        kept = rows
        if usable is not None:
            kept = replace(rows.take(usable), within=np.flatnonzero(usable), periods=rows.periods)
        if data.weights is not None:
            column = int(targets[0]) if data.weights.n_columns > 1 else 0
            weights = view(data.weights, kept, ALL, slice(column, column + 1))[:, 0]
            if (weights != 1).any():
                # Dividing by a power of 4 keeps the sums in range, and is exact for the roots too.
                exponent = int(np.frexp(weights.max())[1]) // 2
                kept = replace(kept, weights=np.ldexp(weights, -2 * exponent), exponent=exponent)
        yield kept, targets.astype(np.int64)
