"""Picking and joining the columns of dense operands, without copying their values.

An *operand* is the view of X or y that _core/data.py defines. Columns that come from several
operands make a ``Table``, or ``Fields`` if they have the batch axes of a stack. Each column keeps
its type, and any rounding that was declared for it.
"""

from collections.abc import Sequence

import numpy as np

from .._core.data import Array, Chunk, Dense, Fields, Operand, Table


def pick_columns(operand: Operand, columns: range) -> Operand:
    """Return some adjacent columns of an X."""
    part = slice(columns.start, columns.stop)
    picked: Operand
    if isinstance(operand, Array):
        mask = None if operand.mask is None else operand.mask[..., part]
        picked = Array(operand.values[..., part], operand.row_axis, mask, operand.rate)
    elif isinstance(operand, Table):
        picked = Table(operand.columns[part], operand.n_rows)
        picked = picked if columns else Array(np.empty((operand.n_rows, 0)), 0)
    else:
        assert isinstance(operand, Fields)
        first = operand.arrays[0]
        none = Array(np.empty((*first.values.shape, 0)), first.row_axis)
        picked = Fields(operand.arrays[part]) if columns else none
    if operand.has_declared_rounding:
        return picked.with_rounding(operand.rounding[part])
    return picked


def join_columns(operands: Sequence[Operand]) -> Operand:
    """Return the columns of several X side by side. They must have the same batch axes and rows."""
    operands = [one for one in operands if one.n_columns]
    first = operands[0]
    if len(operands) == 1:
        return first
    joined: Operand
    if isinstance(first, Fields) or (isinstance(first, Array) and first.row_axis):
        joined = Fields([field for one in operands for field in _fields_of(one)])
    else:
        columns = [chunks for one in operands for chunks in _chunks_of(one)]
        joined = Table(columns, sum(len(chunk.values) for chunk in columns[0]))
    if any(one.has_declared_rounding for one in operands):
        return joined.with_rounding(np.concatenate([one.rounding for one in operands]))
    return joined


def as_targets(X: Operand) -> Dense:
    """Return the columns of an X as a y. Several columns of a stack have to be copied."""
    if isinstance(X, Array | Table):
        return X
    first, *others = _fields_of(X)
    return (
        Array(X.read().reshape(*first.values.shape, X.n_columns), first.row_axis)
        if others
        else first
    )


def _chunks_of(operand: Operand) -> list[list[Chunk]]:
    """Return the columns of an X without batch axes, as a ``Table`` holds them."""
    if isinstance(operand, Table):
        return operand.columns
    assert isinstance(operand, Array)
    shape = len(operand.values), operand.n_columns  # a y may lack the axis of columns
    masks = [None] * shape[1] if operand.mask is None else operand.mask.reshape(shape).T
    columns = zip(operand.values.reshape(shape).T, masks, strict=True)
    return [[Chunk(*pair, rate=operand.rate)] for pair in columns]


def _fields_of(operand: Operand) -> list[Array]:
    """Return the columns of a stack's X, as ``Fields`` holds them. A masked value becomes NaN."""
    if isinstance(operand, Fields):
        return operand.arrays
    assert isinstance(operand, Array)
    values, rate = operand.values, operand.rate
    if operand.mask is not None:
        values, rate = operand.read().reshape(values.shape), None
    return [Array(column, operand.row_axis, None, rate) for column in np.moveaxis(values, -1, 0)]
