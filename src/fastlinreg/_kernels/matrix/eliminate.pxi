# Elimination with pivots of a Gram matrix G in double-double, which also reveals its rank.
#
# This is Cholesky's factorisation applied to [G | I], so it gives the inverse of the factor. Each
# step takes one column of the design, and regresses the remaining columns on it.
# _solvers/lapack/factors.py drives it, when float64 is not accurate enough.
#
# Both halves of [G | I] share G's lower triangle, in a matrix (2, n, n) of high and low parts. In
# the columns that are already eliminated, row i holds a vector v: the combination of design columns
# that leaves the residual of column i. In the other columns it holds the cross-products of the
# residuals. So each pivot changes both halves by one outer product. The rows of several pivots are
# collected in a *panel*, and the caller applies them in one matrix product.
#
# `vec` is a SIMD vector of LANES floats (../vec.pxi), and `num` is a vector of double-double
# numbers (../double_double.pxi). all.pxi defines `read`, `write` and `repeated`, which load, store
# and broadcast a `num`.

cdef inline void exchange(double* a, double* b) noexcept nogil:
    a[0], b[0] = b[0], a[0]


cdef inline double rough_log2(double positive) noexcept nogil:
    """Return log2 to within 0.1, plus a constant, by reading the float's bits as an integer."""
    cdef int64_t bits
    memcpy(&bits, &positive, 8)
    return bits / 4503599627370496.0  # 2^52


@cython.final
cdef class Elimination:
    """The state of one elimination. Every array is overwritten, and follows the pivot order.

    `diagonal` starts as that of G, and holds each column's residual sum of squares. `noise` is the
    sum of squares that rounding could explain in each column. For each step, `order` gets the
    column that was taken, and `live` gets 1 if that was independent and 0 if it was null.

    The next pivot is the column with the largest log2(residual sum of squares) + priority. It is
    null if that sum is at most sum(v^2 * noise), or once `rank_limit` pivots have been taken.
    Row k of `matrix` ends as step k's v, in the original order of columns; unless null, it is
    divided by the residual's norm. Column r of `lower`, if given, gets the r-th Cholesky column.
    """

    cdef double[:, :, ::1] matrix, panel, lower
    cdef double[:, ::1] residual
    cdef double[::1] noise, priority
    cdef int64_t[::1] order
    cdef uint8_t[::1] live
    cdef Py_ssize_t n, rank_limit, pending
    cdef bint keep_lower
    cdef readonly Py_ssize_t step, rank

    def __cinit__(self, matrix, diagonal, noise, priority, order, live, panel, rank_limit, lower):
        self.n = n = len(order)
        self.keep_lower = lower is not None
        require(matrix.shape == (2, n, n) and diagonal.shape == (2, n))
        require(noise.shape == priority.shape == live.shape == (n,))
        require(panel.shape[::2] == (2, n) and panel.shape[1] > 0)
        require(lower is None or lower.shape == matrix.shape)
        self.matrix, self.residual, self.panel, self.lower = matrix, diagonal, panel, lower
        self.noise, self.priority, self.order, self.live = noise, priority, order, live
        self.rank_limit = rank_limit
        for i in range(n):
            self.order[i] = i

    def fill_panel(self):
        """Take pivots until the panel is full, and return their number.

        The caller then subtracts panel.T @ panel from the lower triangle's rows from `step` on.
        """
        cdef SignalTimer timer
        timer.work = 0
        self.pending = 0
        with nogil:
            while self.step < self.n and self.pending < self.panel.shape[1]:
                self.bring_forward(self.best_pivot())
                self.collect_row()
                self.finish_row()
                self.step += 1
                check_signals(&timer, 100 * self.n)  # a rough count of the step's operations
        return self.pending

    cdef Py_ssize_t best_pivot(self) noexcept nogil:
        """Return the place of the column to take next."""
        cdef Py_ssize_t best = self.step, i
        cdef double score, top = -INFINITY
        for i in range(self.step, self.n):
            # A spent column goes at once, before it can pick up noise from smaller ones.
            if self.residual[0, i] <= self.noise[i] or self.rank == self.rank_limit:
                return i
            score = rough_log2(self.residual[0, i]) + self.priority[i]
            if score > top:
                best, top = i, score
        return best

    cdef void bring_forward(self, Py_ssize_t other) noexcept nogil:
        """Exchange the column at `other` with the one at this step, in every array."""
        cdef Py_ssize_t k = self.step, part, i
        if other == k:
            return
        for part in range(2):
            for i in range(k):
                exchange(&self.matrix[part, k, i], &self.matrix[part, other, i])
            for i in range(k + 1, other):
                exchange(&self.matrix[part, i, k], &self.matrix[part, other, i])
            for i in range(other + 1, self.n):
                exchange(&self.matrix[part, i, k], &self.matrix[part, i, other])
            for i in range(self.pending):
                exchange(&self.panel[part, i, k], &self.panel[part, i, other])
            exchange(&self.residual[part, k], &self.residual[part, other])
        exchange(&self.noise[k], &self.noise[other])
        exchange(&self.priority[k], &self.priority[other])
        self.order[k], self.order[other] = self.order[other], self.order[k]

    cdef void collect_row(self) noexcept nogil:
        """Move the pivot's row and column to the panel's free row, and bring them up to date."""
        cdef Py_ssize_t k = self.step, n = self.n, free = self.pending, part, i, v, j
        cdef double* hi = &self.panel[0, free, 0]
        cdef double* lo = &self.panel[1, free, 0]
        cdef num factor, source
        for part in range(2):
            memcpy(&self.panel[part, free, 0], &self.matrix[part, k, 0], 8 * (k + 1))
            for i in range(k + 1, n):
                self.panel[part, free, i] = self.matrix[part, i, k]
                self.matrix[part, i, k] = 0
        for i in range(free):
            factor = repeated(-self.panel[0, i, k], -self.panel[1, i, k])
            self.panel[0, i, k] = self.panel[1, i, k] = 0
            for v in range(vectors_for(n)):
                j = v * LANES
                source = read(&self.panel[0, i, j], &self.panel[1, i, j], n - j)
                write(hi + j, lo + j, mul_add(factor, source, read(hi + j, lo + j, n - j)), n - j)
        hi[k], lo[k] = 1, 0

    cdef void finish_row(self) noexcept nogil:
        """Decide whether the pivot is null, and store its row. A live one joins the panel."""
        cdef Py_ssize_t k = self.step, n = self.n, free = self.pending, part, i, v, j
        cdef double* hi = &self.panel[0, free, 0]
        cdef double* lo = &self.panel[1, free, 0]
        cdef double noise = 0
        cdef num norm, factor, value, left
        for i in range(k + 1):
            noise += hi[i] * hi[i] * self.noise[i]
        self.live[k] = self.residual[0, k] > noise and self.rank < self.rank_limit
        if self.live[k]:
            norm = root_of(repeated(self.residual[0, k], self.residual[1, k]))
            factor = inverse(norm)
            for v in range(vectors_for(n)):
                j = v * LANES
                value = mul(factor, read(hi + j, lo + j, n - j))
                write(hi + j, lo + j, value, n - j)
                left = read(&self.residual[0, j], &self.residual[1, j], n - j)
                left = mul_add(negated(value), value, left)
                write(&self.residual[0, j], &self.residual[1, j], left, n - j)
            if self.keep_lower:
                self.lower[0, self.order[k], self.rank] = first_lane(norm.hi)
                self.lower[1, self.order[k], self.rank] = first_lane(norm.lo)
                for i in range(k + 1, n):
                    self.lower[0, self.order[i], self.rank] = hi[i]
                    self.lower[1, self.order[i], self.rank] = lo[i]
            self.rank += 1
            self.pending += 1
        for part in range(2):
            for i in range(n):
                self.matrix[part, k, self.order[i]] = self.panel[part, free, i] if i <= k else 0
