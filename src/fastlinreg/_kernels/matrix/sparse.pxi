# The statistics, centring and products of a sparse matrix, over its stored values alone.
#
# Matrices are in SciPy's CSR format: row i has the values at starts[i] up to starts[i + 1], and
# `columns` gives the column of each. The indexes come from the caller, so they are checked before
# use. _data/source/sparse.py calls the first two kernels, on the caller's own values. The products,
# which _linalg calls, take centred double-double values.
#
# `vec` is a SIMD vector of LANES floats (../vec.pxi), and `num` is a vector of double-double
# numbers (../double_double.pxi). A dense double-double matrix is an array (2, rows, columns) of
# high and low parts. The helpers are in all.pxi.

ctypedef fused index:
    int32_t
    int64_t


cdef int check_stored(
    const index[::1] columns, const index[::1] starts, size_t n_values, size_t n_columns
) except -1 nogil:
    """Raise unless the rows lie in order within `n_values`, and every column is in range."""
    cdef Py_ssize_t last = starts.shape[0] - 1, at
    cdef bint valid = last >= 0 and 0 <= starts[0] and <size_t>starts[last] <= n_values
    cdef index least = 0, largest = 0
    for at in range(last):
        valid &= starts[at] <= starts[at + 1]
    if valid and n_values == <size_t>columns.shape[0]:
        for at in range(starts[0], starts[last]):
            least, largest = min(least, columns[at]), max(largest, columns[at])
        if least == 0 and (<size_t>largest < n_columns or starts[0] == starts[last]):
            return 0
    with gil:
        raise ValueError("the sparse X has a row or a column index out of range")


def add_sparse_figures(
    const double[::1] values,
    const index[::1] columns,
    const index[::1] starts,
    const double[::1] weights,
    const double[:, ::1] about,
    double[:, ::1] out,
):
    """Add the stored values of some rows to four figures for each column, in `out` (columns, 4).

    Without `about`, the figures are the count, the weighted sum, the least and the greatest value.
    Otherwise `about` holds each column's scale and centre. The figures are then the sum of the
    weights, and the weighted sums of values * scale - centre and of their squares.
    """
    cdef Py_ssize_t m = weights.shape[0], n = out.shape[0], row, at, j
    cdef bint extent = about is None
    cdef double weight, value
    cdef double* own
    require(starts.shape[0] == m + 1 and out.shape[1] == 4)
    require(extent or (about.shape[0] == n and about.shape[1] == 2))
    with nogil:
        check_stored(columns, starts, values.shape[0], n)
        for row in range(m):
            weight = weights[row]
            for at in range(starts[row], starts[row + 1]):
                j, value = columns[at], values[at]
                own = &out[j, 0]
                if extent:
                    own[0] += 1
                    own[2] = first_lane(smaller(splat(own[2]), splat(value)))
                    own[3] = first_lane(larger(splat(own[3]), splat(value)))
                else:
                    value = value * about[j, 0] - about[j, 1]
                    own[0] += weight
                    own[2] += weight * value * value
                own[1] += weight * value


def centre_sparse(
    const double[::1] hi,
    const double[::1] lo,
    const index[::1] columns,
    const index[::1] starts,
    const double[::1] scale,
    const double[::1] origin,
    const double[:, :] roots,
    bint constant,
    double[:, ::1] out,
    int64_t[::1] out_columns,
):
    """Write (values * scale - origin) * roots for the stored values, which are hi + lo.

    `roots` (2, rows) holds the square roots of the weights. `out` (values, 2) gets double-double
    results, and `out_columns` their columns. With `constant`, each row begins with its root, in a
    new column 0. The origin must be 0 for any column that is not stored in every row.
    """
    cdef Py_ssize_t m = roots.shape[1], n = scale.shape[0], row, at, j, to = 0
    cdef bint has_lo = lo is not None, plain
    cdef num root, value
    require(starts.shape[0] == m + 1 and origin.shape[0] == n and roots.shape[0] == 2)
    require(out.shape[1] == 2 and (not has_lo or lo.shape[0] == hi.shape[0]))
    require(out.shape[0] == out_columns.shape[0] == starts[m] - starts[0] + constant * m)
    with nogil:
        check_stored(columns, starts, hi.shape[0], n)
        for row in range(m):
            root = repeated(roots[0, row], roots[1, row])
            plain = roots[0, row] == 1 and roots[1, row] == 0 and not has_lo
            if constant:
                out[to, 0], out[to, 1], out_columns[to] = roots[0, row], roots[1, row], 0
                to += 1
            for at in range(starts[row], starts[row + 1]):
                j = columns[at]
                out[to, 0], out[to, 1], out_columns[to] = hi[at] * scale[j], 0, j + constant
                if origin[j] or not plain:
                    value = repeated(out[to, 0], lo[at] * scale[j] if has_lo else 0)
                    value = mul(add(value, widen(splat(-origin[j]))), root)
                    write_some(&out[to, 0], &out[to, 1], value, 1)
                to += 1


cdef inline num read_some(const double* hi, const double* lo, Py_ssize_t count) noexcept nogil:
    """Do as `read` does, but load a lone value without a mask, which stalls after a nearby store.
    """
    return repeated(hi[0], lo[0]) if count == 1 else read(hi, lo, count)


cdef inline void write_some(double* hi, double* lo, num values, Py_ssize_t count) noexcept nogil:
    if count == 1:
        hi[0], lo[0] = first_lane(values.hi), first_lane(values.lo)
    else:
        write(hi, lo, values, count)


@cython.final
cdef class SparseRows:
    """A checked CSR matrix whose complex values stand for hi + i * lo."""

    cdef const int64_t[::1] starts
    cdef const int64_t[::1] columns
    cdef const double[::1] values
    cdef Py_ssize_t height, width

    def __cinit__(self, matrix):
        require(matrix.format == "csr" and matrix.dtype == "complex128")
        self.starts = matrix.indptr.astype("int64", copy=False)
        self.columns = matrix.indices.astype("int64", copy=False)
        self.values = matrix.data.view("float64")
        self.height, self.width = matrix.shape
        require(self.starts.shape[0] == self.height + 1)
        check_stored(self.columns, self.starts, self.values.shape[0] // 2, self.width)

    cdef inline num value(self, Py_ssize_t at) noexcept nogil:
        return repeated(self.values[2 * at], self.values[2 * at + 1])


def add_sparse_product(
    SparseRows a not None, Py_ssize_t top, const double[:, :, ::1] b, double[:, :, :] out
):
    """Add the rows of a @ b from `top` on to `out`, which has contiguous rows."""
    cdef Py_ssize_t q = b.shape[2], i, at, row, v, j
    cdef num total, factor
    cdef SignalTimer timer = SignalTimer(0)
    require(0 <= top <= a.height - out.shape[1] and b.shape[1] == a.width and out.shape[2] == q)
    require(b.shape[0] == out.shape[0] == 2 and (q < 2 or out.strides[2] == 8))
    with nogil:
        for i in range(out.shape[1]):
            for v in range(vectors_for(q)):
                j = v * LANES
                total = read_some(&out[0, i, j], &out[1, i, j], q - j)
                for at in range(a.starts[top + i], a.starts[top + i + 1]):
                    row = a.columns[at]
                    factor = read_some(&b[0, row, j], &b[1, row, j], q - j)
                    total = mul_add(a.value(at), factor, total)
                write_some(&out[0, i, j], &out[1, i, j], total, q - j)
                check_signals(&timer, 50 * (a.starts[top + i + 1] - a.starts[top + i]))


def add_transposed_product(
    SparseRows a not None, const double[:, :, ::1] b, double[:, :, ::1] out
):
    """Add a.T @ b to `out`."""
    cdef Py_ssize_t q = b.shape[2], i, at, row, v, j
    cdef num total, factor
    cdef SignalTimer timer = SignalTimer(0)
    require(b.shape[1] == a.height and out.shape[1] == a.width and out.shape[2] == q)
    require(b.shape[0] == out.shape[0] == 2)
    with nogil:
        for i in range(a.height):
            for v in range(vectors_for(q)):
                j = v * LANES
                factor = read_some(&b[0, i, j], &b[1, i, j], q - j)
                for at in range(a.starts[i], a.starts[i + 1]):
                    row = a.columns[at]
                    total = read_some(&out[0, row, j], &out[1, row, j], q - j)
                    total = mul_add(a.value(at), factor, total)
                    write_some(&out[0, row, j], &out[1, row, j], total, q - j)
                check_signals(&timer, 50 * (a.starts[i + 1] - a.starts[i]))


cdef inline Py_ssize_t place_in(size_t place, size_t count) noexcept nogil:
    """Return `place` if it is from 0 to count - 1, and otherwise `count`, which is a spare place.
    """
    return min(place, count)


def add_sparse_gram(
    SparseRows a not None, Py_ssize_t top, Py_ssize_t bottom, double[:, :, ::1] out
):
    """Add rows `top` to `bottom` of the lower triangle of a.T @ a to `out`.

    The columns within each row of `a` must ascend. Each stored value is multiplied with the *run*
    of values from the start of its row up to itself. A counting sort first orders the runs by the
    column in which they end.
    """
    require(a.width == out.shape[1] == out.shape[2] and out.shape[0] == 2)
    require(0 <= top <= bottom <= a.width)
    if not a.values.shape[0]:
        return
    cdef const int64_t* columns = &a.columns[0]
    cdef const double* values = &a.values[0]
    cdef Py_ssize_t count = bottom - top, row, at, i, k, other
    cdef double* hi
    cdef double* lo
    cdef num factor, value
    cdef Arena arena = Arena()
    # The values are taken column by column, so that a row of `out` stays in the cache.
    cdef int64_t* ends = <int64_t*>memset(arena.take(8 * (count + 2)), 0, 8 * (count + 2))
    with nogil:
        for at in range(a.starts[0], a.starts[a.height]):
            ends[place_in(columns[at] - top, count) + 1] += 1
        for i in range(count):
            ends[i + 1] += ends[i]
    cdef Py_ssize_t n_runs = ends[count]
    cdef int64_t* runs = <int64_t*>arena.take(16 * (n_runs + 1))  # from a row's start to a value
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        for row in range(a.height):
            for at in range(a.starts[row], a.starts[row + 1]):
                i = place_in(columns[at] - top, count)
                runs[2 * ends[i]], runs[2 * ends[i] + 1] = a.starts[row], at
                ends[i] += i < count
        for k in range(n_runs):
            at = runs[2 * min(k + 8, n_runs - 1)]
            prefetch(columns + at)
            prefetch(values + 2 * at)
            prefetch(values + 2 * at + 8)
            at = runs[2 * k + 1]
            hi, lo, factor = &out[0, columns[at], 0], &out[1, columns[at], 0], a.value(at)
            for other in range(runs[2 * k], at + 1):
                i, value = columns[other], repeated(values[2 * other], values[2 * other + 1])
                write_some(hi + i, lo + i, mul_add(factor, value, repeated(hi[i], lo[i])), 1)
            check_signals(&timer, 10 * (at + 1 - runs[2 * k]))


def add_picked_gram(
    const double[::1] values,
    const index[::1] columns,
    const index[::1] starts,
    const int32_t[::1] places,
    const double[::1] roots,
    const double[::1] y,
    double[:, ::1] out,
):
    """Add the float64 products of some columns of CSR rows to `out`.

    Column j has the place `places[j]`, or is left out if that is negative. Each row is multiplied
    by its root, and then followed by that root and by its `y`, in the last two places. The product
    of two places goes to only one side of the diagonal, so the caller must add the two sides.
    """
    cdef Py_ssize_t m = roots.shape[0], side = out.shape[0], row, at, i, j, count
    cdef double* own
    require(starts.shape[0] == m + 1 and y.shape[0] == m and out.shape[1] == side >= 2)
    for j in range(places.shape[0]):
        require(places[j] < side)
    cdef Arena arena = Arena()
    cdef double* picked = <double*>arena.take((side + 2) * sizeof(double))
    cdef int32_t* where = <int32_t*>arena.take((side + 2) * sizeof(int32_t))
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        check_stored(columns, starts, values.shape[0], places.shape[0])
        for row in range(m):
            picked[0], picked[1], where[0], where[1] = y[row], roots[row], side - 1, side - 2
            count = 2
            for at in range(starts[row], starts[row + 1]):  # a branch would often be mispredicted
                picked[count], where[count] = values[at] * roots[row], places[columns[at]]
                count += (where[count] >= 0) & (count <= side)
            for i in range(count):
                own = &out[where[i], 0]
                for j in range(i + 1):
                    own[where[j]] += picked[i] * picked[j]
            check_signals(&timer, 4 * count * count)
