# Where few values are missing, a target's sums over its own rows are quickest found as the sums
# over all rows less those over its gaps. What that cancels is charged to its accuracy.

cdef enum:
    STEP = 16  # rows that a panel product takes at a time

ctypedef struct Downdate:
    const double* products  # [row][column], padded to whole vectors; then a row of their sums
    const double* whole
    Py_ssize_t n_vectors
    Py_ssize_t n_steps  # a multiple of four
    uint16_t* gaps  # [target of the panel][step]: a bit for each row that the target lacks
    const double** missed  # the products of one target's gaps
    vec* own  # [lane][vector]


cdef int make_downdate(
    Downdate* downdate, const double[:, ::1] products, Py_ssize_t n_rows, Py_ssize_t n_columns,
    Py_ssize_t n_targets, Arena arena,
) except -1:
    downdate.products = NULL
    if products is None:
        return 0
    downdate.n_vectors = (n_columns + LANES - 1) // LANES
    if products.shape[0] != n_rows + 1 or products.shape[1] != downdate.n_vectors * LANES:
        raise ValueError("the products belong to another design")
    downdate.products = &products[0, 0]
    downdate.whole = &products[n_rows, 0]
    downdate.n_steps = (n_rows // (4 * STEP) + 1) * 4
    cdef Py_ssize_t n_bytes = n_targets * downdate.n_steps * sizeof(uint16_t)
    downdate.gaps = <uint16_t*>memset(arena.take(n_bytes), 0, n_bytes)
    downdate.missed = <const double**>arena.take(n_rows * sizeof(double*))
    downdate.own = <vec*>arena.take(LANES * downdate.n_vectors * sizeof(vec))
    return 0


cdef inline void note_gaps(
    const Downdate* downdate, Py_ssize_t target, Py_ssize_t step, vec bits
) noexcept nogil:
    """Each lane of `bits` holds a sum of 2**row over the rows of the step that it lacks."""
    cdef uint16_t* gaps = downdate.gaps + target * downdate.n_steps + step
    cdef int lane
    for lane in range(LANES):
        gaps[lane * downdate.n_steps] = <uint16_t><int32_t>lanes_of(&bits)[lane]


cdef inline Py_ssize_t list_gaps(const Downdate* downdate, Py_ssize_t target) noexcept nogil:
    cdef const uint16_t* gaps = downdate.gaps + target * downdate.n_steps
    cdef Py_ssize_t word, row, count = 0
    cdef uint64_t bits
    cdef int i
    for word in range(downdate.n_steps // 4):
        bits = 0
        for i in range(4):
            bits |= <uint64_t>gaps[4 * word + i] << i * STEP
        while bits:
            row = 4 * STEP * word + lowest_bit(bits)
            downdate.missed[count] = downdate.products + row * downdate.n_vectors * LANES
            count += 1
            bits &= bits - 1
    return count


cdef inline void take_out_gaps(
    int width, const Downdate* downdate, Py_ssize_t n_gaps, Py_ssize_t first, vec* own
) noexcept nogil:
    cdef vec sums[12]
    cdef Py_ssize_t gap
    cdef int j
    for j in range(width):
        sums[j] = splat(0)
    for gap in range(n_gaps):
        for j in range(width):
            sums[j] += load(downdate.missed[gap] + (first + j) * LANES)
    for j in range(width):
        own[first + j] = load(downdate.whole + (first + j) * LANES) - sums[j]


cdef void read_downdate(
    const Downdate* downdate, Py_ssize_t target, Py_ssize_t n_columns, vec* totals
) noexcept nogil:
    """The sums of a vector of targets over their own rows."""
    cdef vec square[LANES]
    cdef Py_ssize_t j, n_gaps, n = downdate.n_vectors
    cdef int lane
    for lane in range(LANES):
        n_gaps, j = list_gaps(downdate, target + lane), 0
        while j < n:
            with_up_to_12(
                min(n - j, 12), take_out_gaps, downdate, n_gaps, j, downdate.own + lane * n
            )
            j += 12
    for j in range(n):
        for lane in range(LANES):
            square[lane] = downdate.own[lane * n + j]
        transpose(square)
        for lane in range(min(LANES, n_columns - j * LANES)):
            totals[j * LANES + lane] = square[lane]
