# A bowl is a quadratic cost, p'Hp/2 - b'p, as the descent sees it: through products with H.
#
# A point is an array of vectors. Small problems run side by side, one in each lane, and vector
# j holds coordinate j of each. A large problem runs *alone*: its coordinates fill the lanes,
# and every lane carries the same copy of its scalars. The same loops serve both.

import numpy as np

cdef enum:
    MOST_SIDE_BY_SIDE = 24  # terms; beyond it a matrix for each lane overflows the L1 cache
    PANEL = 4  # vectors of a product that are summed at once


cdef class Bowls:
    cdef Arena arena
    cdef Py_ssize_t count, n_terms, n_vectors
    cdef int n_seats  # problems that run at once
    cdef bint alone
    cdef double product_work

    cdef lay_out(self, Py_ssize_t count, Py_ssize_t n_terms, bint alone):
        self.arena = Arena()
        self.count, self.n_terms, self.alone = count, n_terms, alone
        self.n_seats = 1 if alone else LANES
        self.n_vectors = (n_terms + LANES - 1) // LANES if alone else n_terms

    cdef vec* zeros(self, Py_ssize_t n_vectors) except NULL:
        cdef Py_ssize_t n_bytes = (n_vectors + PANEL) * sizeof(vec)
        return <vec*>memset(self.arena.take(n_bytes), 0, n_bytes)

    @cython.final
    cdef inline void put(self, vec* point, int seat, const double* values) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_terms):
            lanes_of(point)[j * self.n_seats + seat] = values[j]

    @cython.final
    cdef inline void get(self, const vec* point, int seat, double* values) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_terms):
            values[j] = lanes_of(point)[j * self.n_seats + seat]

    @cython.final
    cdef inline void put_scalar(self, vec* scalar, int seat, double value) noexcept nogil:
        if self.alone:
            scalar[0] = splat(value)
        else:
            lanes_of(scalar)[seat] = value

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

    cdef void seat(self, int seat, Py_ssize_t problem) noexcept nogil:
        pass

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        """Set out to H point - b."""
        with gil:
            raise NotImplementedError

    cdef int bend(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        """Set out to H direction, and curvature to direction'out, or 0 if rounding hides it."""
        with gil:
            raise NotImplementedError


@cython.final
cdef class MatrixBowls(Bowls):
    """Bowls given by symmetric matrices (problems, terms, terms) and by b (problems, terms)."""

    cdef const double[:, :, ::1] matrices
    cdef const double[:, ::1] pulls
    cdef vec* panels  # H, as PANEL vectors of its column 0, of its column 1, ...; then the next
    cdef vec* pull
    cdef vec* no_pull

    def __init__(self, const double[:, :, ::1] matrices, const double[:, ::1] pulls):
        cdef Py_ssize_t count = pulls.shape[0], n = pulls.shape[1]
        if (matrices.shape[0], matrices.shape[1], matrices.shape[2]) != (count, n, n):
            raise ValueError("the matrices do not match their right-hand sides")
        self.matrices, self.pulls = matrices, pulls
        self.lay_out(count, n, n > MOST_SIDE_BY_SIDE)
        self.product_work = <double>n * self.n_vectors
        self.panels = self.zeros((self.n_vectors + PANEL) * n)
        self.pull = self.zeros(self.n_vectors)
        self.no_pull = self.zeros(self.n_vectors)

    cdef void seat(self, int seat, Py_ssize_t problem) noexcept nogil:
        cdef Py_ssize_t n = self.n_terms, stride = self.n_seats, first = 0, i, j
        cdef Py_ssize_t height = PANEL * LANES // stride
        cdef double* target = lanes_of(self.panels) + seat
        cdef const double* column
        while first < n:
            for j in range(n):
                column = &self.matrices[problem, j, first]
                for i in range(min(height, n - first)):
                    target[i * stride] = column[i]
                target += PANEL * LANES
            first += height
        self.put(self.pull, seat, &self.pulls[problem, 0])

    cdef inline void multiply(
        self, const vec* point, const vec* pull, vec* out, bint alone
    ) noexcept nogil:
        cdef const vec* entry = self.panels
        cdef vec sums[PANEL]
        cdef vec coordinate
        cdef Py_ssize_t first = 0, i, j
        while first < self.n_vectors:
            for i in range(PANEL):
                sums[i] = -pull[first + i]
            for j in range(self.n_terms):
                coordinate = splat(lanes_of(point)[j]) if alone else point[j]
                for i in range(PANEL):
                    sums[i] = fused(entry[i], coordinate, sums[i])
                entry += PANEL
            for i in range(PANEL):
                out[first + i] = sums[i]
            first += PANEL

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        if self.alone:
            self.multiply(point, self.pull, out, True)
        else:
            self.multiply(point, self.pull, out, False)
        return 0

    cdef int bend(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        cdef vec along = splat(0), length = splat(0)
        cdef Py_ssize_t j
        self.multiply(direction, self.no_pull, out, self.alone)
        for j in range(self.n_vectors):
            along = fused(direction[j], out[j], along)
            length = fused(direction[j], direction[j], length)
        along = self.total(along)
        curvature[0] = keep(less(self.total(length) * splat(1e-15), along), along)
        return 0


@cython.final
cdef class RowBowl(Bowls):
    """One bowl, given by Python functions that pass over its rows.

    ``gradient(point)`` returns an array, and ``bend(direction)`` an array and the curvature.
    """

    cdef object gradient_of, bend_of

    def __init__(self, Py_ssize_t n_terms, gradient, bend):
        self.gradient_of, self.bend_of = gradient, bend
        self.lay_out(1, n_terms, True)
        self.product_work = INFINITY  # every pass is worth a report

    cdef object to_array(self, const vec* point):
        array = np.empty(self.n_terms)
        cdef double[::1] values = array
        self.get(point, 0, &values[0])
        return array

    cdef from_array(self, const double[::1] values, vec* point):
        if values.shape[0] != self.n_terms:
            raise ValueError("a product does not match the terms")
        self.put(point, 0, &values[0])

    cdef int gradient(self, const vec* point, vec* out) except -1 nogil:
        with gil:
            self.from_array(self.gradient_of(self.to_array(point)), out)
        return 0

    cdef int bend(self, const vec* direction, vec* out, vec* curvature) except -1 nogil:
        with gil:
            product, along = self.bend_of(self.to_array(direction))
            self.from_array(product, out)
            curvature[0] = splat(along)
        return 0
