# The design's sums for a target with *gaps* (missing rows): the full sums, less those of the gaps.
#
# Many targets that each miss a few values each need their own X'X. Subtracting the products of the
# missing rows is far quicker than adding those of the present rows. targets.pxi charges the
# cancellation to the summary's accuracy.
#
# panel_product.pxi notes each target's gaps as bits, while it reads the targets in *steps* of STEP
# rows. `products` holds, for each row of the design, its weight, its features and their products.
# In this file alone a vector runs along such a row, and `read_downdate` transposes the results back
# to one target in each lane.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES floats, and a *lane* is one place in it.

cdef enum:
    STEP = 16  # rows that a panel product takes at a time

ctypedef struct Downdate:
    const double* products  # [row][column], padded to whole vectors; then a row of their sums
    const double* whole  # that row of sums
    Py_ssize_t n_vectors  # in a row of `products`
    Py_ssize_t n_steps  # a multiple of four, so that a target's bits fill whole 64-bit words
    uint16_t* gaps  # [target of the panel][step]: a bit for each row that the target lacks
    const double** missed  # the products of one target's gaps
    vec* own  # [lane][vector]


cdef int make_downdate(
    Downdate* downdate, const double[:, ::1] products, Py_ssize_t n_rows, Py_ssize_t n_columns,
    Py_ssize_t n_targets, Arena arena,
) except -1:
    """Allocate room for the gaps of a panel of `n_targets` targets.

    `products` of None switches it off.
    """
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
    """Record the gaps of a vector of targets in one step.

    Each lane of `bits` is the sum of 2**row over the rows that its target lacks.
    """
    cdef uint16_t* gaps = downdate.gaps + target * downdate.n_steps + step
    cdef int lane
    for lane in range(LANES):
        gaps[lane * downdate.n_steps] = <uint16_t><int32_t>lanes_of(&bits)[lane]


cdef inline Py_ssize_t list_gaps(const Downdate* downdate, Py_ssize_t target) noexcept nogil:
    """Point `missed` at the products of each row that this target lacks, and return their number.
    """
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
    """Write to `own` the total less the listed gaps, for `width` vectors from vector `first` on."""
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
    """Write to `totals` the sums over each target's own rows, for LANES targets from `target` on.
    """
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
