# Linear algebra on the columns of one problem, with a vector running along the rows.
#
# A *column* is `length` vectors (see ../vec.pxi), and a matrix is columns one after another. Rows
# that are not in use, and those that pad the last vector, hold 0 in every column.

# A pivot under this share of its diagonal entry means that the weighted rows lack that direction.
cdef double LEAST_PIVOT = 1e-12


cdef inline double largest_lane(vec v) noexcept nogil:
    cdef double found = first_lane(v)
    cdef int lane
    for lane in range(1, LANES):
        found = max(found, lanes_of(&v)[lane])
    return found


cdef double largest_size(const vec* column, Py_ssize_t length) noexcept nogil:
    """Return the largest absolute value in a column."""
    cdef vec found = splat(0)
    cdef Py_ssize_t i
    for i in range(length):
        found = larger(absolute(column[i]), found)
    return largest_lane(found)


cdef double norm_of(const vec* column, Py_ssize_t length) noexcept nogil:
    """Return the Euclidean norm of a column, even if its squares would overflow."""
    cdef vec unit = unit_scale(splat(largest_size(column, length))), squares = splat(0)
    cdef Py_ssize_t i
    for i in range(length):
        squares = fmadd(column[i] * unit, column[i] * unit, squares)
    return sqrt(lane_sum(squares)) / first_lane(unit)


cdef void multiply(const vec* a, const vec* b, Py_ssize_t length, vec* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        out[i] = a[i] * b[i]


cdef void rescale(vec* column, Py_ssize_t length, double factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        column[i] = column[i] * splat(factor)


cdef void dot_products(
    const vec* matrix, Py_ssize_t count, const vec* column, Py_ssize_t length, double* out
) noexcept nogil:
    """Write the product of `column` with each of the `count` columns of `matrix` to `out`.

    Four columns go together, so that their additions overlap. The last column fills up a short set.
    """
    cdef Py_ssize_t first, i, j
    cdef const vec* four[4]
    cdef vec sums[4]
    for first in range(0, count, 4):
        for j in range(4):
            four[j], sums[j] = matrix + min(first + j, count - 1) * length, splat(0)
        for i in range(length):
            for j in range(4):
                sums[j] = fmadd(four[j][i], column[i], sums[j])
        for j in range(4):
            if first + j < count:
                out[first + j] = lane_sum(sums[j])


cdef void subtract_product(
    const vec* column, const vec* matrix, const double* coef, Py_ssize_t count, Py_ssize_t length,
    vec* out,
) noexcept nogil:
    """Write column - matrix @ coef to `out`, taking four columns of `matrix` in each pass."""
    cdef Py_ssize_t first, i, j
    cdef const vec* four[4]
    cdef vec factors[4]
    cdef vec value
    if not count:
        copy_vectors(out, column, length)
    for first in range(0, count, 4):
        for j in range(4):
            four[j] = matrix + min(first + j, count - 1) * length
            factors[j] = splat(-coef[first + j] if first + j < count else 0)
        for i in range(length):
            value = column[i]
            for j in range(4):
                value = fmadd(four[j][i], factors[j], value)
            out[i] = value
        column = out


cdef Py_ssize_t orthonormalise(
    vec* matrix, Py_ssize_t count, Py_ssize_t rank, Py_ssize_t length, double* scratch,
    SignalTimer* timer,
) except -1 nogil:
    """Overwrite the first columns with an orthonormal basis of at most `rank`, and count them.

    This is the modified Gram-Schmidt method. In a singular matrix, the column with the most left
    goes next. `scratch` has room for `count` numbers.
    """
    cdef Py_ssize_t done, i, j, best
    cdef vec* column
    cdef vec* other
    cdef double squares, most
    for done in range(rank):
        column, best, most = matrix + done * length, done, 0
        for j in range(done, count if rank < count else done + 1):
            dot_products(matrix + j * length, 1, matrix + j * length, length, &squares)
            if squares > most:
                best, most = j, squares
        if most == 0:
            return done
        other = matrix + best * length
        for i in range(length if best != done else 0):
            column[i], other[i] = other[i], column[i]
        rescale(column, length, 1 / sqrt(most))
        dot_products(column + length, count - done - 1, column, length, scratch)
        for j in range(count - done - 1):
            other = column + (j + 1) * length
            for i in range(length):
                other[i] = fmadd(column[i], splat(-scratch[j]), other[i])
        check_signals(timer, 8 * (count - done) * length)
    return rank


cdef bint solve_in_place(double* gram, double* right, Py_ssize_t size) noexcept nogil:
    """Overwrite `right` with the solution of gram @ x = right. Return whether that is unique.

    `gram` is symmetric and positive semi-definite. Its lower triangle, by rows, is overwritten
    with the Cholesky factor, whose diagonal is kept as reciprocals. An unknown with no pivot is 0.
    """
    cdef Py_ssize_t i, j, p
    cdef double* row
    cdef double value
    cdef bint is_unique = True
    for i in range(size):
        row = gram + i * size
        for j in range(i + 1):
            value = row[j]
            for p in range(j):
                value -= row[p] * gram[j * size + p]
            if j < i:
                row[j] = value * gram[j * size + j]
                right[i] -= row[j] * right[j]
            elif value > LEAST_PIVOT * max(row[i], LEAST_PIVOT):
                row[i] = 1 / sqrt(value)
            else:
                row[i], is_unique = 0, False
        right[i] *= row[i]
    for i in range(size - 1, -1, -1):
        right[i] *= gram[i * size + i]
        for p in range(i):
            right[p] -= gram[i * size + p] * right[i]
    return is_unique
