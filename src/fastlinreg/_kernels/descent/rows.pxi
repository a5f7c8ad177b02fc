# Passes over the rows of one problem, for data too wide or too sparse to summarise.
#
# Rows of weight 0 are absent, whatever they hold. The fused passes set, for each row,
# r = (x - centre) . coef - target, and add weight * r * (x - centre) to ``pull``. They return
# the weighted sums of r and of its square. Callers keep blocks to a few milliseconds.

from fastlinreg._kernels.rows cimport Rows, read_column

ctypedef fused real:
    float
    double

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    BAND = 4  # rows or columns that share one load of the vectors beside them
    PULL_BAND = 5  # the same in the fused pass over rows, where more would leave the second cache
    EARLY_ROWS = 1  # fetched while the band before pulls, so that memory works in both loops


cdef inline vec fetch(const real* source) noexcept nogil:
    if real is float:
        return load_narrow(source)
    else:
        return load(source)


cdef check_lengths(Py_ssize_t expected, tuple lengths):
    if any([length != expected for length in lengths]):
        raise ValueError("the arrays given to a kernel of the descent do not match")


def read_rows(Rows rows not None, Py_ssize_t problem, Py_ssize_t start, Py_ssize_t stop):
    """A float64 copy (rows, features) of some rows of a dense X, with NaN for missing values."""
    if not (0 <= problem < rows.view.n_batch and 0 <= start < stop <= rows.view.n_rows):
        raise ValueError("the block lies outside X")
    cdef Py_ssize_t n = rows.view.X.n_columns, j
    block = np.empty((stop - start, n))
    cdef double[:, ::1] out = block
    with nogil:
        for j in range(n):
            read_column(&rows.view.X, problem, j, NULL, start, stop - start, &out[0, j], n)
    return block


def pull_rows(
    const real[:, :] block,
    const double[::1] weights,
    const double[::1] targets,
    const double[::1] centre,
    const double[::1] coef,
    double[::1] pull,
):
    """The fused pass over contiguous rows: each is used twice while it is in the cache."""
    cdef Py_ssize_t m = block.shape[0], n = block.shape[1], whole = n - n % LANES
    check_lengths(m, (weights.shape[0], targets.shape[0]))
    check_lengths(n, (centre.shape[0], coef.shape[0], pull.shape[0]))
    if n > 1 and block.strides[1] != sizeof(real):
        raise ValueError("the rows of the block are not contiguous")
    cdef Py_ssize_t row = 0, ahead = PULL_BAND * block.strides[0], i, j, count
    cdef Py_ssize_t members[PULL_BAND]
    cdef const real* x[PULL_BAND]
    cdef vec sums[PULL_BAND]
    cdef double forces[PULL_BAND]
    cdef vec middle, factor, total
    cdef double residual, first = 0, second = 0
    with nogil:
        while True:
            count = 0
            while row < m and count < PULL_BAND:
                members[count] = row
                count += weights[row] > 0
                row += 1
            if count == 0:
                break
            for i in range(PULL_BAND):
                x[i] = &block[members[i if i < count else 0], 0] if block.shape[1] else NULL
                sums[i] = splat(0)
            j = 0
            while j < whole:
                middle, factor = load(&centre[j]), load(&coef[j])
                for i in range(PULL_BAND):
                    if i >= EARLY_ROWS:
                        prefetch(<const char*>(x[i] + j) + 1024)
                    sums[i] = fused(fetch(x[i] + j) - middle, factor, sums[i])
                j += LANES
            for i in range(PULL_BAND):
                forces[i] = 0
                if i < count:
                    residual = lane_sum(sums[i])
                    for j in range(whole, n):
                        residual += (x[i][j] - centre[j]) * coef[j]
                    residual -= targets[members[i]]
                    forces[i] = weights[members[i]] * residual
                    first += forces[i]
                    second += forces[i] * residual
            j = 0
            while j < whole:
                middle, total = load(&centre[j]), load(&pull[j])
                for i in range(PULL_BAND):
                    if i < EARLY_ROWS:
                        prefetch(<const char*>(x[i] + j) + ahead)
                    total = fused(fetch(x[i] + j) - middle, splat(forces[i]), total)
                store(&pull[j], total)
                j += LANES
            for j in range(whole, n):
                for i in range(PULL_BAND):
                    pull[j] += (x[i][j] - centre[j]) * forces[i]
    return first, second


def pull_sparse(
    const real[::1] values,
    const index[::1] columns,
    const int64_t[::1] starts,
    const double[::1] weights,
    const double[::1] targets,
    const double[::1] centre,
    const double[::1] coef,
    double[::1] pull,
):
    """The same over CSR rows. Only stored values are centred."""
    cdef Py_ssize_t m = weights.shape[0], n = coef.shape[0], row, at, j
    check_lengths(m, (starts.shape[0] - 1, targets.shape[0]))
    check_lengths(n, (centre.shape[0], pull.shape[0]))
    check_lengths(values.shape[0], (columns.shape[0],))
    cdef double residual, force, first = 0, second = 0
    with nogil:
        for row in range(m):
            if not weights[row] > 0:
                continue
            if starts[row] < 0 or starts[row + 1] > values.shape[0]:
                with gil:
                    raise ValueError("the sparse X has a row outside its values")
            residual = 0
            for at in range(starts[row], starts[row + 1]):
                j = columns[at]
                if <size_t>j >= <size_t>n:
                    with gil:
                        raise ValueError("the sparse X has a column index out of range")
                residual += (values[at] - centre[j]) * coef[j]
            residual -= targets[row]
            force = weights[row] * residual
            first += force
            second += force * residual
            for at in range(starts[row], starts[row + 1]):
                j = columns[at]
                pull[j] += (values[at] - centre[j]) * force
    return first, second


cdef inline bint take_band(
    const real[:, ::1] block, const double[::1] weights, Py_ssize_t* row, const real** x,
    double* weight,
) noexcept nogil:
    """Point at the next rows that are present, if any. The first fills the band, at no weight."""
    cdef int i, count = 0
    while row[0] < block.shape[0] and count < BAND:
        x[count], weight[count] = &block[row[0], 0], weights[row[0]]
        count += weight[count] > 0
        row[0] += 1
    for i in range(count, BAND):
        x[i], weight[i] = x[0], 0
    return count > 0


def survey_rows(const real[:, ::1] block, const double[::1] weights, double[:, ::1] found):
    """Update the rows of ``found``: each column's weighted sum, least and greatest value."""
    cdef Py_ssize_t n = block.shape[1], row = 0, i, j
    check_lengths(block.shape[0], (weights.shape[0],))
    check_lengths(n, (found.shape[1],))
    check_lengths(3, (found.shape[0],))
    if n == 0:
        return
    cdef double* sums = &found[0, 0]
    cdef double* low = &found[1, 0]
    cdef double* high = &found[2, 0]
    cdef const real* x[BAND]
    cdef double weight[BAND]
    cdef double value, total, least, most
    with nogil:
        while take_band(block, weights, &row, x, weight):
            for j in range(n):
                total, least, most = sums[j], low[j], high[j]
                for i in range(BAND):
                    value = x[i][j]
                    total += weight[i] * value
                    least = value if value < least else least
                    most = value if value > most else most
                sums[j], low[j], high[j] = total, least, most


def spread_rows(
    const real[:, ::1] block,
    const double[::1] weights,
    const double[::1] centre,
    const double[::1] scale,
    double[:, ::1] found,
):
    """Add to the rows of ``found`` the weighted sums of (x - centre) * scale and of its square."""
    cdef Py_ssize_t n = block.shape[1], row = 0, i, j
    check_lengths(block.shape[0], (weights.shape[0],))
    check_lengths(n, (centre.shape[0], scale.shape[0], found.shape[1]))
    check_lengths(2, (found.shape[0],))
    if n == 0:
        return
    cdef double* sums = &found[0, 0]
    cdef double* squares = &found[1, 0]
    cdef const double* middle = &centre[0]
    cdef const double* factor = &scale[0]
    cdef const real* x[BAND]
    cdef double weight[BAND]
    cdef double value, total, total_square
    with nogil:
        while take_band(block, weights, &row, x, weight):
            for j in range(n):
                total, total_square = sums[j], squares[j]
                for i in range(BAND):
                    value = (x[i][j] - middle[j]) * factor[j]
                    total += weight[i] * value
                    total_square += weight[i] * value * value
                sums[j], squares[j] = total, total_square
