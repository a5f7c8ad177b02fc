# A quadratic objective, p'Hp/2 - b'p, as the descent sees it: through products with H.
#
# A point is an array of vectors. Small problems run side by side, one in each lane, and vector
# j holds coordinate j of each. A large problem runs *alone*: its coordinates fill the lanes,
# and every lane carries the same copy of its scalars. The same loops serve both.

import numpy as np

cdef enum:
    MOST_SIDE_BY_SIDE = 24  # terms; beyond it a matrix for each lane overflows the L1 cache
    PANEL = 4  # vectors of a product that are summed at once


cdef class Quadratics:
    cdef Arena arena
    cdef Py_ssize_t count, n_terms, n_vectors
    cdef int n_at_once  # problems that run at once
    cdef bint alone
    cdef double product_work

    cdef lay_out(self, Py_ssize_t count, Py_ssize_t n_terms, bint alone):
        self.arena = Arena()
        self.count, self.n_terms, self.alone = count, n_terms, alone
        self.n_at_once = 1 if alone else LANES
        self.n_vectors = (n_terms + LANES - 1) // LANES if alone else n_terms

    cdef vec* zeros(self, Py_ssize_t n_vectors) except NULL:
        cdef Py_ssize_t n_bytes = (n_vectors + PANEL) * sizeof(vec)
        return <vec*>memset(self.arena.take(n_bytes), 0, n_bytes)

    @cython.final
    cdef inline void put(
        self, vec* point, int lane, const double* values, Py_ssize_t stride
    ) noexcept nogil:
        cdef const char* start = <const char*>values
        cdef Py_ssize_t j
        for j in range(self.n_terms):
            lanes_of(point)[j * self.n_at_once + lane] = (<const double*>(start + j * stride))[0]

    @cython.final
    cdef inline void get(
        self, const vec* point, int lane, double* values, Py_ssize_t stride
    ) noexcept nogil:
        cdef char* start = <char*>values
        cdef Py_ssize_t j
        for j in range(self.n_terms):
            (<double*>(start + j * stride))[0] = lanes_of(point)[j * self.n_at_once + lane]

    @cython.final
    cdef inline void put_scalar(self, vec* scalar, int lane, double value) noexcept nogil:
        if self.alone:
            scalar[0] = splat(value)
        else:
            lanes_of(scalar)[lane] = value

    @cython.final
    cdef inline vec total(self, vec partial) noexcept nogil:
        """Finish a sum over a point's vectors."""
        return splat(lane_sum(partial)) if self.alone else partial

    @cython.final
    cdef inline vec greatest(self, vec partial) noexcept nogil:
        cdef vec lanes = partial
        cdef int lane
        if self.alone:
            for lane in range(LANES):
                partial = larger(partial, splat(lanes_of(&lanes)[lane]))
        return partial

    cdef void load_problem(self, int lane, Py_ssize_t problem) noexcept nogil:
        pass

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        """Set out to H point - b."""
        with gil:
            raise NotImplementedError

    cdef int hessian_times(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        """Set out to H direction, and curvature to direction'out, or 0 if rounding hides it."""
        with gil:
            raise NotImplementedError


@cython.final
cdef class MatrixQuadratics(Quadratics):
    """Quadratics given by the lower triangles of the cross-products of [terms, y], one in each row.

    Entry (i, j) of [[H, -b], [-b', .]] is gram[i, j] factors[i] factors[j] + means[i] means[j],
    and H has ``penalty`` added to its diagonal. ``means`` and ``penalty`` may be None.
    """

    cdef const double[:, :] gram, factors, means, penalty
    cdef bint has_means, has_penalty
    cdef vec* panels  # H, as PANEL vectors of its column 0, of its column 1, ...; then the next
    cdef Py_ssize_t* row_starts  # in the panels, counted in doubles
    cdef vec* rhs
    cdef vec* no_rhs

    def __init__(
        self,
        const double[:, :] gram not None,
        const double[:, :] factors not None,
        const double[:, :] means,
        const double[:, :] penalty,
    ):
        cdef Py_ssize_t count = factors.shape[0], n = factors.shape[1] - 1, height, i
        self.has_means, self.has_penalty = means is not None, penalty is not None
        if (
            n < 0
            or (gram.shape[0], gram.shape[1]) != (count, triangle(n + 1))
            or (self.has_means and (means.shape[0], means.shape[1]) != (count, n + 1))
            or (self.has_penalty and (penalty.shape[0], penalty.shape[1]) != (count, n))
        ):
            raise ValueError("the arrays of the quadratics do not match")
        self.gram, self.factors, self.means, self.penalty = gram, factors, means, penalty
        self.lay_out(count, n, n > MOST_SIDE_BY_SIDE)
        self.product_work = <double>n * self.n_vectors
        self.panels = self.zeros((self.n_vectors + PANEL) * n)
        self.rhs = self.zeros(self.n_vectors)
        self.no_rhs = self.zeros(self.n_vectors)
        self.row_starts = <Py_ssize_t*>self.arena.take(n * sizeof(Py_ssize_t))
        height = PANEL * LANES // self.n_at_once
        for i in range(n):
            self.row_starts[i] = i // height * n * PANEL * LANES + i % height * self.n_at_once

    cdef inline double* entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        """Where H[i, j] of the first lane lies. Those of the others follow."""
        return lanes_of(self.panels + j * PANEL) + self.row_starts[i]

    cdef inline double product(self, Py_ssize_t problem, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        cdef double factor = self.factors[problem, i] * self.factors[problem, j]
        cdef double value = self.gram[problem, triangle(i) + j] * factor
        return value + self.means[problem, i] * self.means[problem, j] if self.has_means else value

    cdef void load_problem(self, int lane, Py_ssize_t problem) noexcept nogil:
        cdef Py_ssize_t n = self.n_terms, i, j
        cdef double value
        for i in range(n):
            for j in range(i + 1):
                value = self.product(problem, i, j)
                self.entry(i, j)[lane] = value
                self.entry(j, i)[lane] = value
            if self.has_penalty:
                self.entry(i, i)[lane] += self.penalty[problem, i]
            lanes_of(self.rhs)[i * self.n_at_once + lane] = -self.product(problem, n, i)

    cdef inline void multiply(
        self, const vec* point, const vec* rhs, vec* out, bint alone
    ) noexcept nogil:
        cdef const vec* entry = self.panels
        cdef vec sums[PANEL]
        cdef vec coordinate
        cdef Py_ssize_t first = 0, i, j
        while first < self.n_vectors:
            for i in range(PANEL):
                sums[i] = -rhs[first + i]
            for j in range(self.n_terms):
                coordinate = splat(lanes_of(point)[j]) if alone else point[j]
                for i in range(PANEL):
                    sums[i] = fmadd(entry[i], coordinate, sums[i])
                entry += PANEL
            for i in range(PANEL):
                out[first + i] = sums[i]
            first += PANEL

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        if self.alone:
            self.multiply(point, self.rhs, out, True)
        else:
            self.multiply(point, self.rhs, out, False)
        return 0

    cdef int hessian_times(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        cdef vec along = splat(0), length = splat(0)
        cdef Py_ssize_t j
        self.multiply(direction, self.no_rhs, out, self.alone)
        for j in range(self.n_vectors):
            along = fmadd(direction[j], out[j], along)
            length = fmadd(direction[j], direction[j], length)
        along = self.total(along)
        curvature[0] = masked(less(self.total(length) * splat(1e-15), along), along)
        return 0


@cython.final
cdef class RowQuadratic(Quadratics):
    """One quadratic, given by Python functions that pass over its rows.

    ``gradient(point)`` returns an array; ``hessian_times(direction)``, one and the curvature.
    """

    cdef object gradient_of, product_of

    def __init__(self, Py_ssize_t n_terms, gradient, hessian_times):
        self.gradient_of, self.product_of = gradient, hessian_times
        self.lay_out(1, n_terms, True)
        self.product_work = INFINITY  # every pass is worth a report

    cdef object to_array(self, const vec* point):
        array = np.empty(self.n_terms)
        cdef double[::1] values = array
        if self.n_terms:
            self.get(point, 0, &values[0], sizeof(double))
        return array

    cdef from_array(self, const double[::1] values, vec* point):
        if values.shape[0] != self.n_terms:
            raise ValueError("a product does not match the terms")
        if self.n_terms:
            self.put(point, 0, &values[0], sizeof(double))

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        with gil:
            self.from_array(self.gradient_of(self.to_array(point)), out)
        return 0

    cdef int hessian_times(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        with gil:
            product, along = self.product_of(self.to_array(direction))
            self.from_array(product, out)
            curvature[0] = splat(along)
        return 0
