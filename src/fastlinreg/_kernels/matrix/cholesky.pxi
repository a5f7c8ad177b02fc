# The inverse of a Cholesky factor in float64: the elimination of eliminate.pxi, without pivots.
# Unlike LAPACK's, it may run on the pool's threads, and leaves none spinning.

cdef enum:
    SOLVED_VECTORS = 3
    SOLVED_ROWS = 4


cdef bint factor_block(double* upper, Py_ssize_t depth) noexcept nogil:
    """Cholesky, in place in rows of GRAM_ROWS. The diagonal ends as its reciprocal."""
    cdef Py_ssize_t r, s, v
    cdef double* row
    cdef double pivot
    cdef vec total
    for r in range(depth):
        row = upper + r * GRAM_ROWS
        for s in range(r):
            total = splat(-upper[s * GRAM_ROWS + r])
            for v in range(r // LANES, depth // LANES):
                store(
                    row + v * LANES,
                    fused(total, load(upper + s * GRAM_ROWS + v * LANES), load(row + v * LANES)),
                )
        if not 0 < row[r] < INFINITY:
            return False
        pivot = 1 / first_lane(square_root(splat(row[r])))
        for v in range(r // LANES, depth // LANES):
            store(row + v * LANES, load(row + v * LANES) * splat(pivot))
        row[r] = pivot
    return True


cdef void substitute(const double* upper, Py_ssize_t depth, vec* panels) noexcept nogil:
    """Solve upper.T @ z = panels in place, for SOLVED_VECTORS panels."""
    cdef vec sums[SOLVED_ROWS * SOLVED_VECTORS]
    cdef Py_ssize_t band, top, s, i, v
    cdef const double* column
    for band in range(depth // SOLVED_ROWS):
        top = band * SOLVED_ROWS
        column = upper + top
        for i in range(SOLVED_ROWS):
            for v in range(SOLVED_VECTORS):
                sums[i * SOLVED_VECTORS + v] = splat(0)
        for s in range(top):
            for i in range(SOLVED_ROWS):
                for v in range(SOLVED_VECTORS):
                    sums[i * SOLVED_VECTORS + v] = fused(
                        splat(column[s * GRAM_ROWS + i]),
                        panels[v * PANEL + s],
                        sums[i * SOLVED_VECTORS + v],
                    )
        for i in range(SOLVED_ROWS):
            for v in range(SOLVED_VECTORS):
                panels[v * PANEL + top + i] -= sums[i * SOLVED_VECTORS + v]
        for s in range(top, top + SOLVED_ROWS):
            for v in range(SOLVED_VECTORS):
                panels[v * PANEL + s] *= splat(upper[s * GRAM_ROWS + s])
                for i in range(s + 1, top + SOLVED_ROWS):
                    panels[v * PANEL + i] -= splat(upper[s * GRAM_ROWS + i]) * panels[v * PANEL + s]


@cython.final
cdef class InverseFactor:
    """Turns the lower triangle of G into that of R, where R.T @ R is the inverse of G.

    The side is a multiple of 8. Above the diagonal, `matrix` may hold anything, and ends as 0.
    """

    cdef double[:, ::1] matrix
    cdef Arena arena
    cdef vec* panels
    cdef double* upper
    cdef Py_ssize_t side, depth
    cdef readonly Py_ssize_t step

    def __cinit__(self, double[:, ::1] matrix not None):
        require(matrix.shape[0] == matrix.shape[1] and matrix.shape[0] % 8 == 0)
        self.matrix, self.side, self.arena = matrix, matrix.shape[0], Arena()
        cdef Py_ssize_t n_bytes = sizeof(vec) * PANEL * (self.side // LANES + SOLVED_VECTORS)
        self.panels = <vec*>memset(self.arena.take(n_bytes), 0, n_bytes)
        self.upper = <double*>self.arena.take(8 * GRAM_ROWS * GRAM_ROWS)

    def finish(self):
        """Take all pivots on this thread, and tell whether they were positive."""
        cdef SignalTimer timer = SignalTimer(0)
        cdef bint positive = True
        with nogil:
            while positive and self.step < self.side:
                positive = self.take_pivots()
                self.update_share(0, 1)
                check_signals(&timer, <double>self.depth * self.side * self.side / LANES)
        return positive

    def fill_panel(self):
        """Take the next few. Before any more, each share of the rest must be updated."""
        cdef bint positive
        with nogil:
            positive = self.take_pivots()
        return positive

    def update(self, Py_ssize_t share, Py_ssize_t shares):
        require(0 <= share < shares)
        with nogil:
            self.update_share(share, shares)

    cdef void update_share(self, Py_ssize_t share, Py_ssize_t shares) noexcept nogil:
        cdef Py_ssize_t first = self.step // LANES
        add_triangle(self.panels, self.depth, -1, self.matrix, first, share, shares, NULL, 0)

    cdef bint take_pivots(self) noexcept nogil:
        cdef Py_ssize_t side = self.side, start = self.step, r, i, v, band
        # Deep panels spare a large matrix trips to memory, but are made by one thread.
        cdef Py_ssize_t depth = min(side - start, 32 if side < 512 else 64 if side < 2048 else 128)
        cdef Py_ssize_t stop = start + depth
        cdef double* rows = &self.matrix[0, 0] + start * side
        cdef double* corner
        cdef vec square[LANES]
        self.step, self.depth = stop, 0
        for r in range(depth):
            for i in range(depth):
                self.upper[r * GRAM_ROWS + i] = rows[i * side + start + r] if i >= r else 0
        if not factor_block(self.upper, depth):
            return False
        for r in range(depth):
            memset(rows + r * side + start, 0, 8 * (side - start))
            rows[r * side + start + r] = 1
            for v in range(stop // LANES):
                self.panels[v * PANEL + r] = load(rows + r * side + v * LANES)
        for v in range(stop // LANES, side // LANES):
            for band in range(depth // LANES):
                corner = &self.matrix[v * LANES, start + band * LANES]
                for i in range(LANES):
                    square[i] = load(corner + i * side)
                    store(corner + i * side, splat(0))
                transpose(square)
                memcpy(self.panels + v * PANEL + band * LANES, square, sizeof(square))
        for v in range((side // LANES + SOLVED_VECTORS - 1) // SOLVED_VECTORS):
            substitute(self.upper, depth, self.panels + v * SOLVED_VECTORS * PANEL)
        for r in range(depth):
            for v in range(stop // LANES):
                store(rows + r * side + v * LANES, self.panels[v * PANEL + r])
        self.depth = depth
        return True
