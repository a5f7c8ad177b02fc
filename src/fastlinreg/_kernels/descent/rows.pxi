# The least-squares gradient, in one pass over rows that are stored one after another.
#
# This serves data that are too wide or too sparse to summarise. For each row x, with target y and
# weight w, a pass does:
#
#     r            = (x - centre) . coef - y
#     sums[:n]    += w * r * (x - centre)      the gradient
#     sums[n]     += w * r
#     sums[n + 1] += w * r * r                 the weighted RSS
#
# Each row is used twice while it is in the cache, so X is read from memory only once. A row of
# weight 0 is skipped, whatever it holds. A centre of None stands for zeros. The caller,
# `Columns.gradient` in _data/source/dense.py, keeps each call to a few milliseconds and adds up the
# results.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES adjacent values of a row. Dense rows are taken in
# *bands* of BAND rows, which share each load of coef, centre and the gradient.

ctypedef fused real:
    float
    double

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    # A larger band would overflow the L2 cache, and be more streams than the CPU prefetches.
    BAND = 4
    AHEAD = 256  # how many sparse values to prefetch ahead. On short rows the CPU falls behind.


cdef check_lengths(Py_ssize_t expected, tuple lengths):
    if any([length != expected for length in lengths]):
        raise ValueError("the arrays given to a kernel of the descent do not match")


cdef check_pass(
    Py_ssize_t m, Py_ssize_t n, const double[::1] targets, const double[::1] centre,
    const double[::1] coef, double[::1] sums,
):
    check_lengths(m, (targets.shape[0],))
    check_lengths(n, (n if centre is None else centre.shape[0], coef.shape[0], sums.shape[0] - 2))


cdef inline int take_band(
    const double[::1] weights, Py_ssize_t* row, Py_ssize_t* members
) noexcept nogil:
    """Put the next rows that have weight in `members`, advance `row`, and return how many.

    A band that is not full is padded with copies of its first row.
    """
    cdef int i, count = 0
    while row[0] < weights.shape[0] and count < BAND:
        members[count] = row[0]
        count += weights[row[0]] > 0
        row[0] += 1
    for i in range(count, BAND):
        members[i] = members[0]
    return count


cdef inline vec some_of(const real* source, Py_ssize_t count) noexcept nogil:
    """Load up to LANES values as doubles. If `count` is less, the other lanes are 0."""
    if count < LANES:
        return load_first(source, count, sizeof(real))
    return load_narrow(source) if real is float else load(source)


cdef inline void dot_band(
    const real** x, const double* centre, const double* coef, Py_ssize_t j, Py_ssize_t count,
    vec* sums,
) noexcept nogil:
    """Add (x - centre) * coef to each row's sum, for `count` columns from column j on."""
    cdef vec middle = some_of(centre + j, count) if centre else splat(0)
    cdef vec factor = some_of(coef + j, count)
    cdef int i
    for i in range(BAND):
        sums[i] = fmadd(some_of(x[i] + j, count) - middle, factor, sums[i])


cdef inline void add_band(
    const real** x, const double* centre, double* grad, Py_ssize_t j, Py_ssize_t count,
    const vec* weighted,
) noexcept nogil:
    """Add each row's (x - centre) times its weighted residual to the same columns of `grad`."""
    cdef vec middle = some_of(centre + j, count) if centre else splat(0)
    cdef vec total = some_of(<const double*>grad + j, count)
    cdef int i
    for i in range(BAND):
        total = fmadd(some_of(x[i] + j, count) - middle, weighted[i], total)
    store_first(grad + j, total, count)


cdef inline void add_bands(
    const real[:, :] block, const double[::1] weights, const double[::1] targets,
    const double* centre, const double* coef, double* grad, double* sums,
) noexcept nogil:
    """Run the pass over a block. `sums` points at the two sums of residuals."""
    cdef Py_ssize_t n = block.shape[1], whole = n - n % LANES, row = 0, i, j
    cdef Py_ssize_t members[BAND]
    cdef const real* x[BAND]
    cdef vec band[BAND]  # the rows' products with coef, and then their weighted residuals
    cdef double residual, weighted_residual
    cdef int count = take_band(weights, &row, members)
    while count:
        for i in range(BAND):
            x[i], band[i] = &block[members[i], 0] if n else NULL, splat(0)
        # Predict each row of the band.
        for j in range(whole // LANES):
            dot_band(x, centre, coef, j * LANES, LANES, band)
        if whole < n:
            dot_band(x, centre, coef, whole, n - whole, band)
        # Find the residuals. The copies that pad the band get a weight of 0.
        for i in range(BAND):
            residual = lane_sum(band[i]) - targets[members[i]]
            weighted_residual = weights[members[i]] * residual if i < count else 0
            sums[0] += weighted_residual
            sums[1] += weighted_residual * residual
            band[i] = splat(weighted_residual)
        # Add the rows to the gradient.
        for j in range(whole // LANES):
            add_band(x, centre, grad, j * LANES, LANES, band)
        if whole < n:
            add_band(x, centre, grad, whole, n - whole, band)
        count = take_band(weights, &row, members)


def dense_gradient(
    const real[:, :] block,
    const double[::1] weights,
    const double[::1] targets,
    const double[::1] centre,
    const double[::1] coef,
    double[::1] sums,
):
    """Add a block of float32 or float64 rows to `sums`. Each row must be contiguous."""
    cdef Py_ssize_t n = block.shape[1]
    if n > 1 and block.strides[1] != sizeof(real):
        raise ValueError("the rows of the block are not contiguous")
    check_lengths(block.shape[0], (weights.shape[0],))
    check_pass(block.shape[0], n, targets, centre, coef, sums)
    with nogil:
        if centre is None or n == 0:
            add_bands(block, weights, targets, NULL, &coef[0] if n else NULL, &sums[0], &sums[n])
        else:
            add_bands(block, weights, targets, &centre[0], &coef[0], &sums[0], &sums[n])


cdef inline bint are_within(const index[::1] starts, size_t n_values) noexcept nogil:
    """Tell whether every row of a CSR matrix starts and ends among the stored values."""
    cdef index least = 0, largest = 0
    cdef Py_ssize_t row
    for row in range(starts.shape[0]):
        least, largest = min(least, starts[row]), max(largest, starts[row])
    return least == 0 and <size_t>largest <= n_values


cdef inline bint add_sparse_rows(
    const double* values, const index* columns, const index[::1] starts, const double* weights,
    const double* targets, double shift, const double* centre, const double* coef, size_t n,
    double* sums,
) noexcept nogil:
    """Run the pass over CSR rows. Return False if a column's index is out of range."""
    cdef double residual, weighted_residual, total = 0, squares = 0
    cdef Py_ssize_t row, at
    cdef size_t j
    for row in range(starts.shape[0] - 1):
        if not weights[row] > 0:
            continue
        residual = 0
        for at in range(starts[row] + AHEAD, starts[row] + AHEAD + 16, 8):
            prefetch(values + at)
            prefetch(columns + at)
        for at in range(starts[row], starts[row + 1]):
            j = columns[at]
            if j >= n:
                return False
            residual += (values[at] - centre[j] if centre else values[at]) * coef[j]
        residual -= targets[row] + shift
        weighted_residual = weights[row] * residual
        total += weighted_residual
        squares += weighted_residual * residual
        for at in range(starts[row], starts[row + 1]):
            j = columns[at]
            sums[j] += (values[at] - centre[j] if centre else values[at]) * weighted_residual
    sums[n] += total
    sums[n + 1] += squares
    return True


def sparse_gradient(
    const double[::1] values,
    const index[::1] columns,
    const index[::1] starts,
    const double[::1] weights,
    const double[::1] targets,
    double shift,
    const double[::1] centre,
    const double[::1] coef,
    double[::1] sums,
):
    """Add the rows of a CSR matrix to `sums`, with `shift` added to every target.

    Only stored values are centred, so a column with unstored zeros must have a centre of 0.
    """
    cdef Py_ssize_t m = weights.shape[0], n = coef.shape[0]
    check_lengths(m, (starts.shape[0] - 1,))
    check_pass(m, n, targets, centre, coef, sums)
    check_lengths(values.shape[0], (columns.shape[0],))
    cdef bint valid
    if m == 0:
        return
    # An empty matrix is never read. These still need a real address, for the prefetches.
    cdef const double* stored = &values[0] if values.shape[0] else <const double*>&starts[0]
    cdef const index* where = &columns[0] if values.shape[0] else <const index*>&starts[0]
    cdef const double* factors = &coef[0] if n else NULL
    with nogil:
        valid = are_within(starts, values.shape[0])
        if valid and (centre is None or n == 0):
            valid = add_sparse_rows(
                stored, where, starts, &weights[0], &targets[0], shift, NULL, factors, n, &sums[0]
            )
        elif valid:
            valid = add_sparse_rows(
                stored, where, starts, &weights[0], &targets[0], shift, &centre[0], factors, n,
                &sums[0],
            )
    if not valid:
        raise ValueError("the sparse X has a row or a column index out of range")
