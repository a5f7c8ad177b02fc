# Passes over the rows of one problem, for data too wide or too sparse to summarise.
#
# Rows of weight 0 are absent, whatever they hold. The fused passes set, for each row,
# r = (x - centre) . coef - target, and add to ``sums`` the weighted r * (x - centre), r and r * r.
# A centre of None is 0. Callers keep blocks to a few milliseconds.

ctypedef fused real:
    float
    double

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    # Rows or columns that share one load of the vectors beside them. More would leave the second
    # cache, and be more streams than the CPU fetches ahead by itself.
    BAND = 4
    AHEAD = 256  # stored values; short rows leave the CPU too busy to fetch that far by itself


cdef inline vec fetch(const real* source) noexcept nogil:
    if real is float:
        return load_narrow(source)
    else:
        return load(source)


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
    """Find the next rows that are present, and count them. The first fills the rest of the band."""
    cdef int i, count = 0
    while row[0] < weights.shape[0] and count < BAND:
        members[count] = row[0]
        count += weights[row[0]] > 0
        row[0] += 1
    for i in range(count, BAND):
        members[i] = members[0]
    return count


cdef check_block(const real[:, :] block, const double[::1] weights):
    check_lengths(block.shape[0], (weights.shape[0],))
    if block.shape[1] > 1 and block.strides[1] != sizeof(real):
        raise ValueError("the rows of the block are not contiguous")


cdef inline vec some_of(const real* source, Py_ssize_t count) noexcept nogil:
    return fetch(source) if count >= LANES else load_first(source, count, sizeof(real))


cdef inline void dot_band(
    const real** x, const double* centre, const double* coef, Py_ssize_t j, Py_ssize_t count,
    vec* sums,
) noexcept nogil:
    cdef vec middle = some_of(centre + j, count) if centre else splat(0)
    cdef vec factor = some_of(coef + j, count)
    cdef int i
    for i in range(BAND):
        sums[i] = fmadd(some_of(x[i] + j, count) - middle, factor, sums[i])


cdef inline void add_band(
    const real** x, const double* centre, double* grad, Py_ssize_t j, Py_ssize_t count,
    const vec* forces,
) noexcept nogil:
    cdef vec middle = some_of(centre + j, count) if centre else splat(0)
    cdef vec total = some_of(<const double*>grad + j, count)
    cdef int i
    for i in range(BAND):
        total = fmadd(some_of(x[i] + j, count) - middle, forces[i], total)
    store_first(grad + j, total, count)


cdef inline void add_bands(
    const real[:, :] block, const double[::1] weights, const double[::1] targets,
    const double* centre, const double* coef, double* grad, double* sums,
) noexcept nogil:
    cdef Py_ssize_t n = block.shape[1], whole = n - n % LANES, row = 0, i, j
    cdef Py_ssize_t members[BAND]
    cdef const real* x[BAND]
    cdef vec band[BAND]  # the rows' products with coef, then their forces
    cdef double residual, force
    cdef int count = take_band(weights, &row, members)
    while count:
        for i in range(BAND):
            x[i], band[i] = &block[members[i], 0] if n else NULL, splat(0)
        for j in range(whole // LANES):
            dot_band(x, centre, coef, j * LANES, LANES, band)
        if whole < n:
            dot_band(x, centre, coef, whole, n - whole, band)
        for i in range(BAND):
            residual = lane_sum(band[i]) - targets[members[i]]
            force = weights[members[i]] * residual if i < count else 0
            sums[0], sums[1], band[i] = sums[0] + force, sums[1] + force * residual, splat(force)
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
    """The fused pass over contiguous rows: each is used twice while it is in the cache."""
    cdef Py_ssize_t n = block.shape[1]
    check_block(block, weights)
    check_pass(block.shape[0], n, targets, centre, coef, sums)
    with nogil:
        if centre is None or n == 0:
            add_bands(block, weights, targets, NULL, &coef[0] if n else NULL, &sums[0], &sums[n])
        else:
            add_bands(block, weights, targets, &centre[0], &coef[0], &sums[0], &sums[n])


cdef inline bint add_sparse_rows(
    const real* values, const index* columns, const int64_t[::1] starts, const double* weights,
    const double* targets, double level, const double* centre, const double* coef, size_t n,
    double* sums,
) noexcept nogil:
    """Returns False at a column out of range."""
    cdef double residual, force, first = 0, second = 0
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
        residual -= targets[row] + level
        force = weights[row] * residual
        first += force
        second += force * residual
        for at in range(starts[row], starts[row + 1]):
            j = columns[at]
            sums[j] += (values[at] - centre[j] if centre else values[at]) * force
    sums[n] += first
    sums[n + 1] += second
    return True


def sparse_gradient(
    const real[::1] values,
    const index[::1] columns,
    const int64_t[::1] starts,
    const double[::1] weights,
    const double[::1] targets,
    double level,
    const double[::1] centre,
    const double[::1] coef,
    double[::1] sums,
):
    """The same over CSR rows, with `level` added to the targets. Only stored values are centred."""
    cdef Py_ssize_t m = weights.shape[0], n = coef.shape[0], row
    check_lengths(m, (starts.shape[0] - 1,))
    check_pass(m, n, targets, centre, coef, sums)
    check_lengths(values.shape[0], (columns.shape[0],))
    cdef bint valid = True
    if m == 0:
        return
    # Without values these are never read, but still have AHEAD added to them.
    cdef const real* stored = &values[0] if values.shape[0] else <const real*>&starts[0]
    cdef const index* where = &columns[0] if values.shape[0] else <const index*>&starts[0]
    cdef const double* factors = &coef[0] if n else NULL
    with nogil:
        for row in range(m + 1):
            valid &= <size_t>starts[row] <= <size_t>values.shape[0]
        if valid and (centre is None or n == 0):
            valid = add_sparse_rows(
                stored, where, starts, &weights[0], &targets[0], level, NULL, factors, n, &sums[0]
            )
        elif valid:
            valid = add_sparse_rows(
                stored, where, starts, &weights[0], &targets[0], level, &centre[0], factors, n,
                &sums[0],
            )
    if not valid:
        raise ValueError("the sparse X has a row or a column index out of range")
