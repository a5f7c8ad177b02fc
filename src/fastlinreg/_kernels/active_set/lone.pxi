# The entry point for one large lasso or constrained problem. _solvers/lapack/gram_solver.py
# prepares its Gram matrix, and all.pxi gives the objective and the method. In float64, approach.pxi
# first does most of the search, with a factor that it updates.
#
# These builds have one lane (one_lane.pxi), so a `vec` is a double, and a `num` is a double or a
# pair of them. NumPy arrays can therefore be copied straight into the ActiveSet of problem.pxi.

from libc.string cimport memmove

import numpy as np

include "../num.pxi"
include "all.pxi"
include "updates.pxi"
include "approach.pxi"

cdef enum:
    ALIGNMENT = 64  # bytes, in a line of the cache


cdef int copy_in(void* out, const double[::1] values, Py_ssize_t n_bytes) except -1:
    """Copy an array into the solver's memory, after checking its length."""
    if values.shape[0] * <Py_ssize_t>sizeof(double) != n_bytes:
        raise ValueError("the arrays of a problem differ in their length")
    memcpy(out, &values[0], n_bytes)
    return 0


cdef class NumpyArena(Arena):
    """An arena whose blocks are NumPy arrays, of just the sizes that were asked for.

    NumPy asks the system for huge pages. With small pages, the first touch of a large factor would
    take longer than its arithmetic.
    """

    cdef void* take(self, Py_ssize_t n_bytes) except NULL:
        cdef unsigned char[::1] block = np.empty(n_bytes + ALIGNMENT, np.uint8)
        self.blocks.append(block)
        return &block[ALIGNMENT - 1 - (<size_t>&block[0] - 1) % ALIGNMENT]


@cython.final
cdef class Quadratic:
    """One Gram matrix with its constraints, to be minimised under one penalty after another.

    The arguments fill the fields of ActiveSet that have the same names, and `total` may be None.
    All arrays are flat. In double-double, each number of `gram`, `cross` and `coef` is a pair. The
    diagonal of `gram` holds the ridge while minimise() runs.
    """

    cdef ActiveSet state
    cdef Arena arena
    cdef double[::1] gram  # keeps the caller's matrix alive
    cdef num* diagonal  # of that matrix, without a ridge
    cdef Ranked* scratch

    def __cinit__(
        self, double[::1] gram not None, cross, double y_norm, unit, lower, upper, weights, total,
        double rounding, double lasso_rounding, double most_free,
    ):
        cdef ActiveSet* a = &self.state
        cdef Py_ssize_t j, n = len(unit)
        if n < 1 or gram.shape[0] != n * n * (1 + DOUBLE_DOUBLE):
            raise ValueError("the matrix belongs to another problem")
        self.arena, self.gram = NumpyArena(), gram
        make_active_set(a, n, finds_ties=True, arena=self.arena)
        a.gram = <num*>&gram[0]
        self.diagonal = <num*>self.arena.take(n * sizeof(num))
        self.scratch = <Ranked*>self.arena.take(2 * n * sizeof(Ranked))
        for j in range(n):
            self.diagonal[j], a.ridge[j] = a.gram[j * n + j], NAN
        copy_in(a.cross, cross, n * sizeof(num))
        copy_in(a.unit, unit, n * sizeof(vec))
        copy_in(a.lower, lower, n * sizeof(vec))
        copy_in(a.upper, upper, n * sizeof(vec))
        copy_in(a.weights, weights, n * sizeof(vec))
        a.has_total, a.total = total is not None, total or 0
        a.most_free = most_free
        a.y_norm, a.rounding, a.lasso_rounding = y_norm, rounding, lasso_rounding

    def minimise(
        self, const double[::1] ridge, const double[::1] lasso, const double[::1] noise,
        bint penalised, double[::1] coef not None, double[::1] tie not None,
    ):
        """Move `coef` from its start to the solution, under a ridge and a lasso for each term.

        `tie` receives a generic difference between solutions, which is 0 unless a term is aliased.
        Return whether the solution is verified, and then its `amplification`, `inflation`,
        `n_free`, `hat_trace` and `multiplier`, as ActiveSet defines them.
        """
        cdef ActiveSet* a = &self.state
        cdef Py_ssize_t j, n = a.n
        cdef bint changed = False
        if not n == ridge.shape[0] == lasso.shape[0] == noise.shape[0] == tie.shape[0]:
            raise ValueError("the arrays of a problem differ in their length")
        copy_in(a.coef, coef, n * sizeof(num))
        a.penalised = ~no_lanes() if penalised else no_lanes()
        with nogil:
            for j in range(n):
                changed |= a.ridge[j] != ridge[j] or a.noise[j] != noise[j]
                a.ridge[j], a.noise[j], a.lasso[j] = ridge[j], noise[j], widen(lasso[j])
                a.gram[j * n + j] = add(self.diagonal[j], widen(ridge[j]))
            if changed:
                take_gram(a)
            if not (DOUBLE_DOUBLE or a.has_total):
                approach(a, self.scratch)
            search(a, ~no_lanes())
            verify(a, ~no_lanes())
            for j in range(n):
                a.gram[j * n + j] = self.diagonal[j]
                tie[j] = rounded(a.tie[j])
                if lane_bits(a.aliased[j]) and tie[j] == 0:
                    tie[j] = 1e-300  # the caller takes any non-zero entry to mean aliased
            memcpy(&coef[0], a.coef, n * sizeof(num))
        return (
            lane_bits(a.verified) != 0, a.amplification, a.inflation, a.n_free, a.hat_trace,
            rounded(a.multiplier),
        )
