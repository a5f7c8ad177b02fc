"""Arithmetic on matrices in either precision.

A dense matrix is an array (parts, rows, columns): one part in float64, and a high and a
low part in double-double. A sparse matrix is always double-double: a SciPy matrix whose complex
values stand for hi + i * lo, so that SciPy can slice and transpose it.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np

from . import _kernels, _parallel
from ._core.memory import zeros_on_lines
from ._core.typing import Floats
from ._kernels.families import MatrixKernels

Matrix: TypeAlias = Any  # dense or sparse
Result = TypeVar("Result")
FLOAT64, DOUBLE_DOUBLE = 1, 2  # numbers of parts
_TASK_ROWS, _TASK_COLUMNS, _TASK_PRODUCTS = 128, 2048, 2**22
_SHARED_FACTOR = 256  # columns for each thread that shares a factorisation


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


def row_sums(a: Floats, factors: Floats) -> Floats:
    """a @ factors, for a vector of them, without waking the threads of BLAS."""
    return np.asarray(np.einsum("ij,j->i", a, factors))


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
    right = np.ascontiguousarray(b) if len(b) == DOUBLE_DOUBLE else as_double_double(b)
    if a.format == "csc":
        kernels().add_transposed_product(kernels().SparseRows(a.T), right, out)
        return out
    rows = kernels().SparseRows(a.tocsr())
    _parallel.run(
        lambda part: kernels().add_sparse_product(rows, part.start, right, out[:, part]),
        _parallel.slices(
            a.shape[0], max(8 * _TASK_ROWS, 2**15 * a.shape[0] // (right[0, :1].size * a.nnz + 1))
        ),
        threads,
    )
    return out


def float64_product(a: Floats, b: Floats) -> Floats:
    """a @ b of two plain matrices on this thread, where BLAS's own would go on spinning."""
    out = np.zeros((len(a), b.shape[1]))
    kernels().add_float64_product(_with_contiguous_rows(a), b, out)
    return out


def _with_contiguous_rows(a: Floats) -> Floats:
    return a if a.strides[1] == 8 and a.flags.aligned else np.require(a, requirements=["C", "A"])


def _shared_product(a: Floats, b: Floats, threads: int | None) -> Floats:
    if len(a) < 8 <= b.shape[1] and b.T.flags.c_contiguous:  # the right side is packed
        return _shared_product(b.T, a.T, threads).T
    out = np.zeros((len(a), b.shape[1]))
    is_small = a.size * b.shape[1] < _TASK_PRODUCTS
    _parallel.run(
        lambda part: kernels().add_float64_product(_with_contiguous_rows(a[part]), b, out[part]),
        _parallel.slices(len(a), len(a) + 1 if is_small else min(len(a) // 2 + 1, 2 * _TASK_ROWS)),
        threads,
    )
    return out


def inverse_root(
    gram: Floats, diagonal: Floats, threads: int | None, by_lapack: bool = False
) -> Floats | None:
    """The inverse of the Cholesky factor of a lower triangle, with this diagonal for its own.

    None if a pivot is not positive.
    """
    n = len(gram)
    if by_lapack:
        from scipy.linalg import lapack

        upper = gram.copy().T
        np.fill_diagonal(upper, diagonal)
        upper, failed = lapack.dpotrf(upper, overwrite_a=True)
        return None if failed else np.asarray(lapack.dtrtri(upper, overwrite_c=True)[0].T)
    side = n + -n % 8
    matrix = zeros_on_lines((side, side))
    _over_bands(lambda at: np.copyto(matrix[at, : at.stop], gram[at, : at.stop]), n, threads)
    np.fill_diagonal(matrix, np.append(diagonal, np.ones(side - n)))
    state = kernels().InverseFactor(matrix)
    shares = min(_parallel.thread_count(threads), side // _SHARED_FACTOR)
    while shares > 1 and side - state.step > _TASK_ROWS:
        if not state.take_pivots():
            return None
        _parallel.run(lambda share: state.fill_panels(share, shares), range(shares), threads)
        _parallel.run(lambda share: state.update(share, shares), range(shares), threads)
    return matrix[:n, :n] if state.finish() else None


def _over_bands(work: Callable[[slice], Result], n: int, threads: int | None) -> list[Result]:
    """Over bands of the rows of a lower triangle, the longest first."""
    bands = _parallel.slices(n, _TASK_ROWS if n > 2 * _SHARED_FACTOR else n + 1)
    return _parallel.run(work, bands[::-1], threads)


def square_times(root: Floats, b: Floats, threads: int | None) -> Floats:
    """root.T @ root @ b for a lower triangle, each band of which is read once."""

    def work(rows: slice) -> Floats:
        band = root[rows, : rows.stop]
        return float64_product(float64_product(band, b[: rows.stop]).T, band)

    total = np.zeros(b.shape[::-1])
    for part in _over_bands(work, len(root), threads):
        total[:, : part.shape[1]] += part
    return total.T


def mirror(lower: Floats, threads: int | None) -> None:
    """Copy the lower triangle to the upper."""

    def work(rows: slice) -> None:
        lower[: rows.start, rows] = lower[rows, : rows.start].T
        square = lower[rows, rows]
        square[:] = np.where(np.tri(len(square), dtype=np.bool_), square, square.T)

    _over_bands(work, len(lower), threads)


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
    columns = a.T.tocsr()
    rows = kernels().SparseRows(columns if columns.has_sorted_indices else columns.sorted_indices())
    # Each thread reads all of the values, and writes a band of the triangle of equal area.
    shares = min(_parallel.thread_count(threads), columns.nnz // 2**13 + 1)
    edges = np.rint(a.shape[0] * np.sqrt(np.linspace(0, 1, shares + 1))).astype(int).tolist()
    _parallel.run(
        lambda band: kernels().add_sparse_gram(rows, *band, out), list(pairwise(edges)), threads
    )
