# Where few values are missing, a target's sums over its own rows are quickest found as the sums
# over all rows less those over its gaps. What that cancels is charged to its accuracy.

cdef enum:
    STEP = 16  # rows that a sweep takes at a time

ctypedef struct Tally:
    const double* products  # [row][column], padded to whole vectors; then a row of their sums
    const double* whole
    Py_ssize_t n_vectors
    Py_ssize_t n_steps  # a multiple of four
    uint16_t* gaps  # [target of the panel][step]: a bit for each row that the target lacks
    const double** missed  # the products of one target's gaps
    vec* own  # [lane][vector]


cdef int make_tally(
    Tally* tally, const double[:, ::1] products, Py_ssize_t n_rows, Py_ssize_t n_columns,
    Py_ssize_t n_targets, Arena arena,
) except -1:
    tally.products = NULL
    if products is None:
        return 0
    tally.n_vectors = (n_columns + LANES - 1) // LANES
    if products.shape[0] != n_rows + 1 or products.shape[1] != tally.n_vectors * LANES:
        raise ValueError("the products belong to another design")
    tally.products = &products[0, 0]
    tally.whole = &products[n_rows, 0]
    tally.n_steps = (n_rows // (4 * STEP) + 1) * 4
    cdef Py_ssize_t n_bytes = n_targets * tally.n_steps * sizeof(uint16_t)
    tally.gaps = <uint16_t*>memset(arena.take(n_bytes), 0, n_bytes)
    tally.missed = <const double**>arena.take(n_rows * sizeof(double*))
    tally.own = <vec*>arena.take(LANES * tally.n_vectors * sizeof(vec))
    return 0


cdef inline void note_gaps(
    const Tally* tally, Py_ssize_t target, Py_ssize_t step, vec bits
) noexcept nogil:
    """Each lane of `bits` holds a sum of 2**row over the rows of the step that it lacks."""
    cdef uint16_t* gaps = tally.gaps + target * tally.n_steps + step
    cdef int lane
    for lane in range(LANES):
        gaps[lane * tally.n_steps] = <uint16_t><int32_t>lanes_of(&bits)[lane]


cdef inline Py_ssize_t list_gaps(const Tally* tally, Py_ssize_t target) noexcept nogil:
    cdef const uint16_t* gaps = tally.gaps + target * tally.n_steps
    cdef Py_ssize_t word, row, count = 0
    cdef uint64_t bits
    cdef int i
    for word in range(tally.n_steps // 4):
        bits = 0
        for i in range(4):
            bits |= <uint64_t>gaps[4 * word + i] << i * STEP
        while bits:
            row = 4 * STEP * word + lowest_bit(bits)
            tally.missed[count] = tally.products + row * tally.n_vectors * LANES
            count += 1
            bits &= bits - 1
    return count


cdef inline void take_out_gaps(
    int width, const Tally* tally, Py_ssize_t n_gaps, Py_ssize_t first, vec* own
) noexcept nogil:
    cdef vec sums[12]
    cdef Py_ssize_t gap
    cdef int j
    for j in range(width):
        sums[j] = splat(0)
    for gap in range(n_gaps):
        for j in range(width):
            sums[j] += load(tally.missed[gap] + (first + j) * LANES)
    for j in range(width):
        own[first + j] = load(tally.whole + (first + j) * LANES) - sums[j]


cdef void read_tally(
    const Tally* tally, Py_ssize_t target, Py_ssize_t n_columns, vec* totals
) noexcept nogil:
    """The sums of a vector of targets over their own rows."""
    cdef vec square[LANES]
    cdef Py_ssize_t j, n_gaps, n = tally.n_vectors
    cdef int lane
    for lane in range(LANES):
        n_gaps, j = list_gaps(tally, target + lane), 0
        while j < n:
            with_up_to_12(min(n - j, 12), take_out_gaps, tally, n_gaps, j, tally.own + lane * n)
            j += 12
    for j in range(n):
        for lane in range(LANES):
            square[lane] = tally.own[lane * n + j]
        transpose(square)
        for lane in range(min(LANES, n_columns - j * LANES)):
            totals[j * LANES + lane] = square[lane]
