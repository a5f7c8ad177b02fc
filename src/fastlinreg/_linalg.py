"""Arithmetic on matrices in either precision.

A dense matrix is an array (parts, rows, columns): one part in float64, and a high and a
low part in double-double. A sparse matrix is always double-double: a SciPy matrix whose complex
values stand for hi + i * lo, so that SciPy can slice and transpose it.
"""

from typing import Any, TypeAlias

import numpy as np

from . import _kernels, _parallel
from ._core.typing import Floats
from ._kernels.families import MatrixKernels

Matrix: TypeAlias = Any  # dense or sparse
FLOAT64, DOUBLE_DOUBLE = 1, 2  # numbers of parts
_TASK_ROWS, _TASK_COLUMNS, _TASK_PRODUCTS = 128, 2048, 2**22


def kernels() -> MatrixKernels:
    return _kernels.build_of("matrix")


def halves(a: Floats) -> tuple[Floats, Floats]:
    return a[0], a[1] if len(a) == DOUBLE_DOUBLE else np.broadcast_to(0.0, a.shape[1:])


def as_double_double(a: Floats) -> Floats:
    """A new contiguous copy with both parts."""
    out = np.zeros((DOUBLE_DOUBLE, *a.shape[1:]))
    out[: len(a)] = a
    return out


def transposed(a: Matrix) -> Matrix:
    return a.swapaxes(1, 2) if isinstance(a, np.ndarray) else a.T


def multiply_add(a: Floats, b: Floats, c: Floats | None = None) -> Floats:
    """a * b + c in double-double, element by element. ``b`` broadcasts to ``a``."""
    total = np.zeros((DOUBLE_DOUBLE, *a.shape[1:])) if c is None else as_double_double(c)
    b = np.broadcast_to(b, (len(b), *a.shape[1:]))
    whole = (
        np.ascontiguousarray(x) if len(x) == DOUBLE_DOUBLE else as_double_double(x)
        for x in (a, b, total)
    )
    kernels().multiply_add(*(x.reshape(DOUBLE_DOUBLE, x[0].size) for x in whole))
    return total


def add(a: Floats, b: Floats) -> Floats:
    """a + b, in the better of their precisions."""
    return a + b if len(a) == len(b) == FLOAT64 else multiply_add(a, np.ones((1,) * a.ndim), b)


def scale_columns(a: Matrix, factors: Floats) -> Matrix:
    if isinstance(a, np.ndarray):
        return a * factors if len(a) == FLOAT64 else multiply_add(a, factors[None, None])
    a = a.tocsr(copy=True)
    values = multiply_add(np.stack([a.data.real, a.data.imag]), factors[None, a.indices])
    a.data.real, a.data.imag = values
    return a


def squared_norms(matrix: Floats) -> Floats:
    """Of the columns of a dense (parts, rows, columns)."""
    return np.asarray(np.einsum("ij,ij->j", matrix[0], matrix[0]))


def densified(a: Matrix) -> Floats:
    if isinstance(a, np.ndarray):
        return a
    values = a.toarray()
    return np.stack([values.real, values.imag])


def multiply(a: Matrix, b: Matrix, threads: int | None, plus: Floats | None = None) -> Floats:
    """a @ b + plus, in the better of their precisions. At most one is sparse."""
    if not isinstance(b, np.ndarray):
        start = None if plus is None else transposed(plus)
        return multiply(b.T, transposed(a), threads, start).swapaxes(1, 2)
    if isinstance(a, np.ndarray) and len(a) == len(b) == FLOAT64:
        if min(a.shape[1], b.shape[2]) == 1:
            product: Floats = np.einsum("pij,pjk->pik", a, b)
        else:
            product = _shared_product(a[0], b[0], threads)[None]
        return product if plus is None else add(product, plus)
    out = (
        np.zeros((DOUBLE_DOUBLE, a.shape[-2], b.shape[2]))
        if plus is None
        else as_double_double(plus)
    )
    if isinstance(a, np.ndarray):
        add_product(a, b, out, threads)
        return out
    rows = kernels().SparseRows(a.tocsr())
    right = np.ascontiguousarray(b) if len(b) == DOUBLE_DOUBLE else as_double_double(b)
    _parallel.run(
        lambda part: kernels().add_sparse_product(rows, part.start, right, out[:, part]),
        _parallel.slices(a.shape[0], 8 * _TASK_ROWS),
        threads,
    )
    return out


def float64_product(a: Floats, b: Floats) -> Floats:
    """a @ b of two plain matrices on this thread, where BLAS's own would go on spinning."""
    out = np.zeros((len(a), b.shape[1]))
    kernels().add_float64_product(np.ascontiguousarray(a), b, out)
    return out


def _shared_product(a: Floats, b: Floats, threads: int | None) -> Floats:
    if len(a) < 8 <= b.shape[1] and b.T.flags.c_contiguous:  # the right side is packed
        return _shared_product(b.T, a.T, threads).T
    out = np.zeros((len(a), b.shape[1]))
    is_small = a.size * b.shape[1] < _TASK_PRODUCTS
    _parallel.run(
        lambda part: kernels().add_float64_product(np.ascontiguousarray(a[part]), b, out[part]),
        _parallel.slices(len(a), len(a) + 1 if is_small else min(len(a) // 2 + 1, 2 * _TASK_ROWS)),
        threads,
    )
    return out


def add_product(
    a: Floats, b: Floats, out: Floats, threads: int | None, reach: int | None = None
) -> None:
    """out += a @ b in double-double; if given, in the first reach + i columns of row i."""
    (a_hi, a_lo), (b_hi, b_lo) = halves(a), halves(b)
    first = b.shape[2] if reach is None else reach

    def work(task: tuple[slice, slice]) -> None:
        rows, columns = task
        operands = a_hi[rows], a_lo[rows], b_hi[:, columns], b_lo[:, columns]
        kernels().add_product(*operands, out[:, rows, columns], first + rows.start - columns.start)

    tasks = [
        (rows, columns)
        for rows in reversed(_parallel.slices(a.shape[1], _TASK_ROWS))  # the longest first
        for columns in _parallel.slices(min(b.shape[2], first + rows.stop), _TASK_COLUMNS)
    ]
    _parallel.run(work, tasks, threads)


def add_outer(a: Matrix, out: Floats, threads: int | None) -> None:
    """Add a @ a.T to the lower triangle of a double-double matrix."""
    if isinstance(a, np.ndarray):
        add_product(a, transposed(a), out, threads, reach=1)
        return
    rows, columns = (kernels().SparseRows(x.tocsr().sorted_indices()) for x in (a, a.T))
    _parallel.run(
        lambda part: kernels().add_sparse_gram(rows, columns, part.start, part.stop, out),
        _parallel.slices(a.shape[0], _TASK_ROWS // 4),
        threads,
    )
