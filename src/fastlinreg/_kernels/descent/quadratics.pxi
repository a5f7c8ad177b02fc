# The objectives that steps.pxi minimises: quadratics p'Hp / 2 - b'p in a *point* p.
#
# A descent needs only two operations, the gradient Hp - b and the product of H with a direction.
# `MatrixQuadratics` computes them from stored cross-products, and `RowQuadratic` by calling Python
# functions that pass over the rows.
#
# A point is an array of `vec`, the SIMD vector of ../vec.pxi, whose LANES elements are its *lanes*.
# There are two layouts, and the same loops serve both:
#
# - Small problems run *side by side*, one in each lane. Vector j holds coordinate j of each.
# - A large problem runs *alone*. Its coordinates fill the lanes of successive vectors, and a scalar
#   of the problem is a vector with the same value in every lane.

import numpy as np

cdef enum:
    MAX_SIDE_BY_SIDE = 24  # terms; beyond it a matrix for each lane overflows the L1 cache
    PANEL = 4  # vectors of a product that are summed at once, in registers

# H has a diagonal of ones, so a smaller curvature along a unit vector is only rounding.
cdef double LEAST_CURVATURE = 1e-15


cdef class Quadratics:
    """`count` quadratics in `n_terms` unknowns, and the layout of their points."""

    cdef Arena arena
    cdef Py_ssize_t count, n_terms, n_vectors
    cdef int n_at_once  # problems that run at once
    cdef bint alone
    cdef double product_work  # the vector operations in one product with H

    cdef lay_out(self, Py_ssize_t count, Py_ssize_t n_terms, bint alone):
        self.arena = Arena()
        self.count, self.n_terms, self.alone = count, n_terms, alone
        self.n_at_once = 1 if alone else LANES
        self.n_vectors = (n_terms + LANES - 1) // LANES if alone else n_terms

    cdef vec* zeros(self, Py_ssize_t n_vectors) except NULL:
        """Allocate zeroed vectors, with padding for the last panel of a product."""
        cdef Py_ssize_t n_bytes = (n_vectors + PANEL) * sizeof(vec)
        return <vec*>memset(self.arena.take(n_bytes), 0, n_bytes)

    @cython.final
    cdef inline void put(
        self, vec* point, int lane, const double* values, Py_ssize_t stride
    ) noexcept nogil:
        """Copy coordinates that lie `stride` bytes apart into one problem's place in a point."""
        cdef const char* start = <const char*>values
        cdef Py_ssize_t j
        for j in range(self.n_terms):
            lanes_of(point)[j * self.n_at_once + lane] = (<const double*>(start + j * stride))[0]

    @cython.final
    cdef inline void get(
        self, const vec* point, int lane, double* values, Py_ssize_t stride
    ) noexcept nogil:
        """The reverse of `put`."""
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
        """Turn a sum over a point's vectors into the sum over each problem's coordinates."""
        return splat(lane_sum(partial)) if self.alone else partial

    @cython.final
    cdef inline vec greatest(self, vec partial) noexcept nogil:
        """The same as `total`, for a maximum."""
        cdef vec lanes = partial
        cdef int lane
        if self.alone:
            for lane in range(LANES):
                partial = larger(partial, splat(lanes_of(&lanes)[lane]))
        return partial

    cdef void load_problem(self, int lane, Py_ssize_t problem) noexcept nogil:
        """Make this problem the one that the lane computes with."""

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
    """Quadratics from cross-products. Each row of the arguments describes one problem.

    A row of ``gram`` is the packed lower triangle of the centred cross-products of [terms, y].
    ``factors`` standardises those columns, and ``means`` undoes the centring if there is no
    intercept.

    Entry (i, j) of [[H, -b], [-b', .]] is gram[i, j] factors[i] factors[j] + means[i] means[j],
    and H has ``penalty`` added to its diagonal. ``means`` and ``penalty`` may be None.
    """

    cdef const double[:, :] gram, factors, means, penalty
    cdef bint has_means, has_penalty
    # H is cut into panels that are PANEL vectors high, and each is stored column by column.
    cdef vec* panels
    cdef Py_ssize_t* row_starts  # where each row of H starts in the panels, counted in doubles
    cdef vec* rhs  # b
    cdef vec* no_rhs  # zeros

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
        self.lay_out(count, n, n > MAX_SIDE_BY_SIDE)
        self.product_work = <double>n * self.n_vectors
        self.panels = self.zeros((self.n_vectors + PANEL) * n)
        self.rhs = self.zeros(self.n_vectors)
        self.no_rhs = self.zeros(self.n_vectors)
        self.row_starts = <Py_ssize_t*>self.arena.take(n * sizeof(Py_ssize_t))
        height = PANEL * LANES // self.n_at_once
        for i in range(n):
            self.row_starts[i] = i // height * n * PANEL * LANES + i % height * self.n_at_once

    cdef inline double* entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        """Return the address of the first lane's H[i, j]. The other lanes' values follow it."""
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
        """Set out to H point - rhs. A constant `alone` gives each layout its own compiled loop."""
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
        curvature[0] = masked(less(self.total(length) * splat(LEAST_CURVATURE), along), along)
        return 0


@cython.final
cdef class RowQuadratic(Quadratics):
    """One quadratic, given by Python functions that pass over its rows.

    ``gradient(point)`` returns an array. ``hessian_times(direction)`` returns an array and the
    curvature along that direction.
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
