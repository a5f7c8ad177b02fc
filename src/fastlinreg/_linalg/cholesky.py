"""The float64 Cholesky factorisation of a large matrix, by LAPACK through ``scipy.linalg``.

The solvers keep the inverse of the factor, because they need the diagonal of the matrix's inverse
for standard errors and for bounds on their own error. Each solve is then two matrix products.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np

from .. import _parallel
from .._core.typing import Floats
from .blas_threads import blas_threads_for

Result = TypeVar("Result")
_BAND_ROWS = 128  # of a triangle; a band of them stays in the cache
_LEAST_SHARED_BANDS = 5  # fewer take less time than waking a thread
_LEAST_HALVED, _MOST_HALVED = 64, 640  # the orders of the triangles that are inverted by halves
_IS_LOWER = np.tri(_BAND_ROWS, dtype=np.bool_)


def over_bands(work: Callable[[slice], Result], order: int, threads: int | None) -> list[Result]:
    """Run ``work`` on each band of rows of a lower triangle, the longest band first."""
    bands = _parallel.slices(order, _BAND_ROWS)[::-1]
    return _parallel.run(work, bands, threads if len(bands) >= _LEAST_SHARED_BANDS else 1)


def inverse_root(gram: Floats, diagonal: Floats, threads: int | None = None) -> Floats | None:
    """Return the inverse R of the lower Cholesky factor of G, so that R.T @ R is G's inverse.

    G has the values of ``gram`` below its diagonal, and ``diagonal`` on it. The result is None if
    G is not positive definite. LAPACK's ``dpotrf`` and ``dtrtri`` do the work, and our
    ``threads`` only copy the matrix.
    """
    from scipy.linalg import lapack  # SciPy is slow to load, and small fits never need it

    root = np.zeros(gram.shape)

    def copy_band(rows: slice) -> None:
        root[rows, : rows.start] = gram[rows, : rows.start]
        size = rows.stop - rows.start
        np.copyto(root[rows, rows], gram[rows, rows], where=_IS_LOWER[:size, :size])

    over_bands(copy_band, len(root), threads)
    np.fill_diagonal(root, diagonal)
    if not len(root):
        return root
    upper = root.T  # the same memory, in Fortran's order
    with blas_threads_for(len(root)):
        if _parallel.in_task() and (dpotrf := _without_gil("dpotrf", b"U")):
            failed = dpotrf(upper)
        else:
            failed = lapack.dpotrf(upper, clean=False, overwrite_a=True)[1]
        if not failed:
            _invert_triangle(root)
    # Some builds of LAPACK accept a pivot that is NaN or infinite.
    return None if failed or not (root.diagonal() > 0).all() else root


@np.errstate(all="ignore")
def _invert_triangle(lower: Floats) -> None:
    """Invert a lower triangle without zeros on its diagonal, in place.

    OpenBLAS's ``dtrtri`` takes moderate orders one column at a time. Those are twice as quick by
    halves, which leaves most of the work to matrix products.
    """
    from scipy.linalg import lapack

    if len(lower) <= _LEAST_HALVED:
        lower[:] = lapack.dtrtri(lower.T)[0].T
    elif len(lower) <= _MOST_HALVED:
        half = len(lower) // 2
        first, second, corner = lower[:half, :half], lower[half:, half:], lower[half:, :half]
        _invert_triangle(first)
        _invert_triangle(second)
        np.matmul(second, -(corner @ first), out=corner)
    elif _parallel.in_task() and (dtrtri := _without_gil("dtrtri", b"U", b"N")):
        dtrtri(lower.T)
    else:
        lapack.dtrtri(lower.T, overwrite_c=True)


@cache
def _without_gil(name: str, *flags: bytes) -> Callable[[Floats], int] | None:
    """Return a LAPACK routine that works in place on a square matrix in Fortran's order.

    The wrappers in ``scipy.linalg.lapack`` hold the GIL, so threads could not factor side by side.
    ``cython_lapack`` exports the addresses of the same routines, and ctypes releases the GIL for
    a call. The routine must take (*flags, n, a, lda, info), and the function returns ``info``.
    The result is None if this SciPy's LAPACK takes integers other than C's ``int``.
    """
    from scipy.linalg import cython_lapack

    capsule = vars(cython_lapack)["__pyx_capi__"][name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    if not signature.endswith(b", int *, int *)"):
        return None
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(flags) + 4))(address)

    def call(matrix: Floats) -> int:
        order, info = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
        routine(*flags, order, matrix.ctypes.data, order, ctypes.byref(info))
        return info.value

    return call
