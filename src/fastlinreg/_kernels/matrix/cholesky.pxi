# The inverse of a Cholesky factor in float64: the elimination of eliminate.pxi, without pivots.
# Unlike LAPACK's, it may run on the pool's threads, and leaves none spinning.

cdef enum:
    SOLVED_VECTORS = 3
    SOLVED_ROWS = 4

# It turns the lower triangle of G into that of R, where R.T @ R is the inverse of G. The side is a
# multiple of 8. Above the diagonal, `matrix` may hold anything, and ends as 0.
ctypedef struct Cholesky:
    double* matrix
    Py_ssize_t side
    Py_ssize_t step  # pivots taken
    Py_ssize_t depth  # of them, in the panels
    vec* panels
    double* upper


cdef int make_cholesky(Cholesky* state, double* matrix, Py_ssize_t side, Arena arena) except -1:
    cdef Py_ssize_t n_bytes = sizeof(vec) * PANEL * (side // LANES + SOLVED_VECTORS)
    state.matrix, state.side, state.step, state.depth = matrix, side, 0, 0
    state.panels = <vec*>memset(arena.take(n_bytes), 0, n_bytes)
    state.upper = <double*>arena.take(8 * GRAM_ROWS * GRAM_ROWS)
    return 0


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
                    fmadd(total, load(upper + s * GRAM_ROWS + v * LANES), load(row + v * LANES)),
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
                    sums[i * SOLVED_VECTORS + v] = fmadd(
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


cdef bint take_pivots(Cholesky* state) noexcept nogil:
    cdef Py_ssize_t side = state.side, start = state.step, r, i
    # Deep panels spare a large matrix trips to memory, but cost more to fill.
    cdef Py_ssize_t depth = min(side - start, 32 if side < 512 else 64 if side < 1280 else 128)
    cdef double* rows = state.matrix + start * side
    state.step, state.depth = start + depth, 0
    for r in range(depth):
        for i in range(depth):
            state.upper[r * GRAM_ROWS + i] = rows[i * side + start + r] if i >= r else 0
    if not factor_block(state.upper, depth):
        return False
    for r in range(depth):
        memset(rows + r * side + start, 0, 8 * (side - start))
        rows[r * side + start + r] = 1
    state.depth = depth
    return True


cdef void fill_panels(const Cholesky* state, Py_ssize_t share, Py_ssize_t shares) noexcept nogil:
    """From the pivots' rows up to the diagonal, and from their columns below it."""
    cdef Py_ssize_t side = state.side, depth = state.depth, start = state.step - depth
    cdef Py_ssize_t sets = (side // LANES + SOLVED_VECTORS - 1) // SOLVED_VECTORS
    cdef Py_ssize_t at, first, stop, v, r, i, band, before = state.step // LANES
    cdef double* rows = state.matrix + start * side
    cdef double* corner
    cdef vec square[LANES]
    for at in range(sets * share // shares, sets * (share + 1) // shares):
        first, stop = at * SOLVED_VECTORS, min((at + 1) * SOLVED_VECTORS, side // LANES)
        for v in range(first, min(stop, before)):
            for r in range(depth):
                state.panels[v * PANEL + r] = load(rows + r * side + v * LANES)
        for v in range(max(first, before), stop):
            for band in range(depth // LANES):
                corner = state.matrix + v * LANES * side + start + band * LANES
                for i in range(LANES):
                    prefetch(corner + (i + SOLVED_VECTORS * LANES) * side)
                    square[i] = load(corner + i * side)
                    store(corner + i * side, splat(0))
                transpose(square)
                copy_vectors(state.panels + v * PANEL + band * LANES, square, LANES)
        substitute(state.upper, depth, state.panels + first * PANEL)
        for v in range(first, min(stop, before)):
            for r in range(depth):
                store(rows + r * side + v * LANES, state.panels[v * PANEL + r])


cdef void update_rest(const Cholesky* state, Py_ssize_t share, Py_ssize_t shares) noexcept nogil:
    add_triangle(
        state.panels, state.depth, -1, state.matrix, state.side, state.step // LANES, share, shares,
        NULL, 0,
    )


cdef int take_all_pivots(Cholesky* state, SignalTimer* timer) except -1 nogil:
    """Tell whether they were positive."""
    while state.step < state.side:
        if not take_pivots(state):
            return False
        fill_panels(state, 0, 1)
        update_rest(state, 0, 1)
        check_signals(timer, <double>state.depth * state.side * state.side / LANES)
    return True
