"""Arithmetic on the matrices of one large problem, in float64 or in double-double.

A double-double number is the unevaluated sum of two floats, its high and its low *part*, and has
about 32 digits. A dense matrix is an array (parts, rows, columns), with one part in float64 and two
in double-double. A sparse matrix is always double-double. It is a SciPy matrix whose complex values
stand for high + i * low, so that SciPy can slice and transpose it.

Float64 products go to BLAS, and factorisations to LAPACK (``cholesky.py``). Double-double products
go to the kernels of ``_kernels/matrix/``. A function that takes ``threads`` shares its work in our
own pool, and its result does not depend on their number.
"""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .. import _kernels, _parallel
from .._core.typing import Floats
from .._kernels.families import MatrixKernels
from .blas_threads import one_blas_thread
from .cholesky import inverse_root as inverse_root
from .cholesky import over_bands

Matrix: TypeAlias = Any  # dense or sparse
FLOAT64, DOUBLE_DOUBLE = 1, 2  # numbers of parts

# A task of the pool computes a tile of a product with this many rows and columns, which stays in
# the cache. A float64 product with fewer multiplications takes less time than waking a thread.
_TASK_ROWS, _TASK_COLUMNS, _LEAST_SHARED_PRODUCT = 128, 2048, 2**22
# A task of a sparse product does at least this many multiplications, or reads this many values.
_SPARSE_TASK_PRODUCTS, _SPARSE_TASK_VALUES = 2**15, 2**13
_LEAST_SPARSE_TASK_ROWS = 8 * _TASK_ROWS  # sparse rows are cheap, so a task takes more of them
# BLAS starts no threads for so few multiplications, so limiting its threads would only cost time.
_SURELY_SERIAL_PRODUCT = 2**13


def kernels() -> MatrixKernels:
    """Return the matrix kernels for the instruction set in use."""
    return _kernels.build_of("matrix")


def halves(a: Floats) -> tuple[Floats, Floats]:
    """Return the high and the low part. A float64 array gets a low part of zeros."""
    return a[0], a[1] if len(a) == DOUBLE_DOUBLE else np.broadcast_to(0.0, a.shape[1:])


def as_double_double(a: Floats) -> Floats:
    """Return a new contiguous copy with both parts."""
    out = np.zeros((DOUBLE_DOUBLE, *a.shape[1:]))
    out[: len(a)] = a
    return out


def transposed(a: Matrix) -> Matrix:
    return a.swapaxes(1, 2) if isinstance(a, np.ndarray) else a.T


def multiply_add(a: Floats, b: Floats, c: Floats | None = None) -> Floats:
    """Return a * b + c in double-double, element by element. ``b`` broadcasts to ``a``."""
    total = np.zeros((DOUBLE_DOUBLE, *a.shape[1:])) if c is None else as_double_double(c)
    b = np.broadcast_to(b, (len(b), *a.shape[1:]))
    whole = (
        np.ascontiguousarray(x) if len(x) == DOUBLE_DOUBLE else as_double_double(x)
        for x in (a, b, total)
    )
    kernels().multiply_add(*(x.reshape(DOUBLE_DOUBLE, x[0].size) for x in whole))
    return total


def add(a: Floats, b: Floats) -> Floats:
    """Return a + b, in the better of their precisions."""
    return a + b if len(a) == len(b) == FLOAT64 else multiply_add(a, np.ones((1,) * a.ndim), b)


def scale_columns(a: Matrix, factors: Floats) -> Matrix:
    """Return a copy of a dense or sparse matrix, with each column multiplied by its factor."""
    if isinstance(a, np.ndarray):
        return a * factors if len(a) == FLOAT64 else multiply_add(a, factors[None, None])
    a = a.tocsr(copy=True)
    values = multiply_add(np.stack([a.data.real, a.data.imag]), factors[None, a.indices])
    a.data.real, a.data.imag = values
    return a


def squared_norms(matrix: Floats) -> Floats:
    """Return the squared norm of each column of a dense matrix, in float64."""
    return np.asarray(np.einsum("ij,ij->j", matrix[0], matrix[0]))


def row_sums(a: Floats, factors: Floats) -> Floats:
    """Return a @ factors for a plain matrix and a vector, without waking the threads of BLAS."""
    return np.asarray(np.einsum("ij,j->i", a, factors))


def densified(a: Matrix) -> Floats:
    if isinstance(a, np.ndarray):
        return a
    values = a.toarray()
    return np.stack([values.real, values.imag])


def multiply(a: Matrix, b: Matrix, threads: int | None, plus: Floats | None = None) -> Floats:
    """Return a @ b + plus, in the better of their precisions. At most one factor may be sparse."""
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
            a.shape[0],
            max(
                _LEAST_SPARSE_TASK_ROWS,
                _SPARSE_TASK_PRODUCTS * a.shape[0] // (right[0, :1].size * a.nnz + 1),
            ),
        ),
        threads,
    )
    return out


def float64_product(a: Floats, b: Floats, out: Floats | None = None) -> Floats:
    """Return a @ b for two plain float64 matrices, computed by BLAS on this thread alone.

    NumPy's ``matmul`` makes the call, since it releases the GIL and SciPy's ``dgemm`` does not.
    Overflow is silent, because the solvers test their results for it.
    """
    is_tiny = a.size * b.shape[1] <= _SURELY_SERIAL_PRODUCT
    with nullcontext() if is_tiny else one_blas_thread(), np.errstate(all="ignore"):
        return np.asarray(np.matmul(a, b, out=out))


def _shared_product(a: Floats, b: Floats, threads: int | None) -> Floats:
    """Return a @ b in float64. The threads share bands of rows, cut by the shape alone."""
    if a.size * b.shape[1] < _LEAST_SHARED_PRODUCT:
        return float64_product(a, b)
    out = np.empty((len(a), b.shape[1]))
    bands = _parallel.slices(len(a), min(len(a) // 2 + 1, 2 * _TASK_ROWS))
    _parallel.run(lambda band: float64_product(a[band], b, out[band]), bands, threads)
    return out


def square_times(root: Floats, b: Floats, threads: int | None) -> Floats:
    """Solve G x = b as root.T @ root @ b, where ``root`` is G's triangle from ``inverse_root``."""

    def of_band(rows: slice) -> Floats:  # each band is read from memory once, and used twice
        band = root[rows, : rows.stop]
        return float64_product(float64_product(band, b[: rows.stop]).T, band)

    total = np.zeros(b.shape[::-1])
    with one_blas_thread():
        for part in over_bands(of_band, len(root), threads):
            total[:, : part.shape[1]] += part
    return total.T


def mirror(lower: Floats, threads: int | None) -> None:
    """Make a matrix symmetric in place, by copying its lower triangle to the upper."""

    def copy_band(rows: slice) -> None:
        lower[: rows.start, rows] = lower[rows, : rows.start].T
        square = lower[rows, rows]
        square[:] = np.where(np.tri(len(square), dtype=np.bool_), square, square.T)

    over_bands(copy_band, len(lower), threads)


def add_product(
    a: Floats, b: Floats, out: Floats, threads: int | None, reach: int | None = None
) -> None:
    """Add a @ b to the double-double matrix ``out``.

    With ``reach``, only the first reach + i columns of row i are computed. So a reach of 1 gives
    the lower triangle.
    """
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
    """Add a @ a.T to the lower triangle of the double-double matrix ``out``."""
    if isinstance(a, np.ndarray):
        add_product(a, transposed(a), out, threads, reach=1)
        return
    columns = a.T.tocsr()
    rows = kernels().SparseRows(columns if columns.has_sorted_indices else columns.sorted_indices())
    # Each thread reads all of the values, and writes a band of the triangle of equal area.
    shares = min(_parallel.thread_count(threads), columns.nnz // _SPARSE_TASK_VALUES + 1)
    edges = np.rint(a.shape[0] * np.sqrt(np.linspace(0, 1, shares + 1))).astype(int).tolist()
    _parallel.run(
        lambda band: kernels().add_sparse_gram(rows, *band, out), list(pairwise(edges)), threads
    )
