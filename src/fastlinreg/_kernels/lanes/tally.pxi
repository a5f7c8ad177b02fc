# Where few values are missing, a target's sums over its own rows are quickest found as the sums
# over all rows less those over its gaps. What that cancels is charged to its accuracy.

ctypedef struct Tally:
    const double* products  # [row][column], padded to whole vectors; then a row of their sums
    const double* whole
    Py_ssize_t n_vectors
    vec* missed  # [target of the panel][vector]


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
    tally.missed = <vec*>arena.take(n_targets * tally.n_vectors * sizeof(vec))
    return 0


cdef inline void tally_gaps(
    const Tally* tally, Py_ssize_t target, Py_ssize_t top, uint64_t gaps
) noexcept nogil:
    """Bit row * LANES + lane of `gaps` marks that target + lane lacks row top + row."""
    cdef Py_ssize_t j, n_vectors = tally.n_vectors
    cdef const double* products
    cdef vec* missed
    cdef int bit
    while gaps:
        bit = lowest_bit(gaps)
        gaps &= gaps - 1
        products = tally.products + (top + bit // LANES) * n_vectors * LANES
        missed = tally.missed + (target + bit % LANES) * n_vectors
        for j in range(n_vectors):
            missed[j] += load(products + j * LANES)


cdef void read_tally(
    const Tally* tally, Py_ssize_t target, Py_ssize_t n_columns, vec* totals
) noexcept nogil:
    """The sums of a vector of targets over their own rows."""
    cdef vec square[LANES]
    cdef Py_ssize_t j
    cdef int lane
    for j in range(tally.n_vectors):
        for lane in range(LANES):
            square[lane] = (
                load(tally.whole + j * LANES) - tally.missed[(target + lane) * tally.n_vectors + j]
            )
        transpose(square)
        for lane in range(min(LANES, n_columns - j * LANES)):
            totals[j * LANES + lane] = square[lane]
