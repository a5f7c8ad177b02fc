# The entry point for one large problem, which _solvers/lapack/working_set.py sets up.

include "../num.pxi"
include "../sizes.pxi"
include "all.pxi"


cdef int copy_in(void* out, const double[::1] values, Py_ssize_t n_bytes) except -1:
    if values.shape[0] * <Py_ssize_t>sizeof(double) != n_bytes:
        raise ValueError("the arrays of a problem differ in their length")
    memcpy(out, &values[0], n_bytes)
    return 0


@cython.final
cdef class Quadratic:
    """One Gram matrix with its constraints, to be minimised under one penalty after another.

    In double-double, each number of `gram`, `cross` and `coef` is a pair. All arrays are flat.
    """

    cdef ActiveSet state
    cdef Arena arena
    cdef double[::1] gram
    cdef num* diagonal

    def __cinit__(
        self, double[::1] gram not None, cross, double y_norm, unit, lower, upper, weights, total,
        double rounding, double lasso_rounding, double most_free,
    ):
        cdef ActiveSet* a = &self.state
        cdef Py_ssize_t j, n = len(unit)
        if n < 1 or gram.shape[0] != n * n * (1 + DOUBLE_DOUBLE):
            raise ValueError("the matrix belongs to another problem")
        self.arena, self.gram = Arena(), gram
        make_active_set(a, n, True, self.arena)
        a.gram = <num*>&gram[0]
        self.diagonal = <num*>self.arena.take(n * sizeof(num))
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
        """Go from `coef` to the solution, and write `tie`, which is 0 unless a term is aliased.

        Return whether it is verified, and its amplification, inflation, rank, hat trace and
        multiplier.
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
                sweep_coordinates(n, a, a.descent, ~no_lanes())
            search(a, ~no_lanes())
            verify(a, ~no_lanes())
            for j in range(n):
                tie[j] = rounded(a.tie[j])
                if lane_bits(a.aliased[j]) and tie[j] == 0:
                    tie[j] = 1e-300
            memcpy(&coef[0], a.coef, n * sizeof(num))
        return (
            lane_bits(a.verified) != 0, a.amplification, a.inflation, a.n_free, a.hat_trace,
            rounded(a.multiplier),
        )
