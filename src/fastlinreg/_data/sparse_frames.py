"""Reading a pandas frame of sparse columns, as ``get_dummies(sparse=True)`` makes, as a matrix.

pandas stores each sparse column as the positions and values that differ from a *fill value*. If
that value is 0, the columns are those of a CSC matrix, and X never has to be made dense.
"""

from typing import Any

import numpy as np

from .._core.data import EXACT_INTEGERS, Sparse, rounding_of
from .._core.memory import require_memory
from .arrays import REAL_KINDS
from .buffers import real_chunks
from .frames import Frame, Series


def as_sparse(frame: Frame, columns: list[Series], what: str, *, admitted: bool) -> Sparse | None:
    """Return the frame as a sparse matrix, or None if it should be read as dense columns.

    The matrix is built if the calling function has ``admitted`` one, and most columns are sparse
    with a fill value of 0. Otherwise this function checks that the dense columns fit in memory.
    """
    if frame.library != "pandas":
        return None
    import pandas

    arrays = [column.native.array for column in columns]
    packed = [array for array in arrays if isinstance(array, pandas.arrays.SparseArray)]
    if not packed:
        return None
    if admitted and 2 * sum(map(_leaves_out_zeros, packed)) > len(columns):
        return _stack(columns, what)
    require_memory(
        sum(len(array) * array.sp_values.itemsize for array in packed),
        f"the sparse columns of {what}, made dense",
        "only the X of fit and gradient_descent stays sparse, and only with a fill value of 0",
    )
    return None


def _leaves_out_zeros(array: Any) -> bool:
    """Return True for a sparse array of real numbers whose fill value is 0."""
    fill = getattr(array, "fill_value", None)
    is_zero = isinstance(fill, int | float | np.number | np.bool_) and fill == 0
    return bool(is_zero) and array.sp_values.dtype.kind in REAL_KINDS


def _stack(columns: list[Series], what: str) -> Sparse | None:
    """Join sparse and dense columns into a CSR matrix, or return None if that would lose digits.

    The matrix is float64, but each column keeps the rounding of the type that it came in.
    """
    from scipy.sparse import csc_array

    rows, values, rounding = [], [], []
    for column in columns:
        if _leaves_out_zeros(array := column.native.array):
            places, stored = array.sp_index.to_int_index().indices, array.sp_values
            rounding.append(rounding_of(stored.dtype))
        else:
            chunks = real_chunks(column, f"column {column.name!r} of {what}")
            rounding.append(rounding_of(chunks[0].values.dtype))
            dense = np.concatenate([chunk.read(slice(None)) for chunk in chunks])
            places = np.flatnonzero(dense).astype(np.int32)
            stored = dense[places]
        if (
            stored.dtype.kind in "iu"
            and np.abs(stored.astype(float)).max(initial=0) >= EXACT_INTEGERS
        ):
            return None  # a matrix of floats would round them
        rows.append(places)
        values.append(stored)
    starts = np.cumsum([0, *map(len, rows)])
    parts = np.concatenate(values, dtype=np.float64), np.concatenate(rows), starts
    matrix = csc_array(parts, shape=(len(columns[0].native), len(columns)))
    return Sparse(matrix.tocsr()).with_rounding(np.array(rounding))
