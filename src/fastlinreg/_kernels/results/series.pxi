# Reading the rows of several series into the lanes of vectors, for ar1.pxi.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES doubles, and each lane holds one *series*: a range
# of positions of one problem, for one of its targets. A *position* is a row's number in the order
# of time. A `Source` (../rows.pxd) describes the caller's X, y or weights, of any type and strides.

from fastlinreg._kernels.rows cimport (
    Rows, RowsView, Source, Stretch, offset_of, read_column, read_remainders,
)

# Rounding a long integer to float64 matters only if the values differ by under this share of them.
cdef double NARROW_SPREAD = 1e-4

ctypedef struct Lookahead:  # the memory that will be read next, to prefetch during the arithmetic
    const char* runs[LANES]
    Py_ssize_t step  # bytes that each run advances for LANES rows of one column

ctypedef struct SeriesLanes:
    Py_ssize_t batch[LANES]  # the problem of a stack, or 0
    Py_ssize_t start[LANES]  # the first position of the current block of rows
    Py_ssize_t count[LANES]  # the rows of the series within that block
    Py_ssize_t height  # the largest count
    bint is_aligned  # whether all lanes have the same start and count
    bint is_last  # whether this block ends the series
    const int32_t* order  # the row at each position, or NULL if the two are the same
    double* staging  # room for LANES columns of a block


cdef inline vec counts_of(const SeriesLanes* lanes) noexcept nogil:
    cdef double counts[LANES]
    cdef int lane
    for lane in range(LANES):
        counts[lane] = lanes.count[lane]
    return load(counts)


cdef inline void prefetch_row(
    const Lookahead* ahead, size_t row, Py_ssize_t n_columns
) noexcept nogil:
    """Prefetch one row's share of the next block."""
    cdef Py_ssize_t j
    for j in range(n_columns):
        prefetch(ahead.runs[row % LANES] + (row // LANES * n_columns + j) * ahead.step)


cdef inline void look_past(
    Lookahead* ahead, const SeriesLanes* lanes, const char** runs, const Stretch* s
) noexcept nogil:
    """Expect the rest of these contiguous runs next or, at their end, the following series."""
    cdef int lane
    cdef Py_ssize_t skip = LANES * (runs[1] - runs[0]) if lanes.is_last else lanes.height * s.stride
    for lane in range(LANES):
        ahead.runs[lane] = runs[lane] + skip
    ahead.step = LANES * s.size


cdef inline vec load_values(const char* at, Py_ssize_t count, int size) noexcept nogil:
    """Load up to LANES adjacent floats of `size` bytes. Lanes past `count` are 0."""
    if count >= LANES:
        return load(at) if size == 8 else load_narrow(at)
    return load_first(at, max(count, 0), size)


cdef void transpose_runs(
    const SeriesLanes* lanes, const char** runs, int size, Py_ssize_t width, vec* out,
    Py_ssize_t step,
) noexcept nogil:
    """Copy a contiguous run of `width` values per row into each lane of every `step`-th vector."""
    cdef vec square[LANES]
    cdef Py_ssize_t i, left, done = 0, total = lanes.height * width, common = total
    cdef int lane
    for lane in range(LANES):
        common = min(common, lanes.count[lane] * width)
    while done < total:
        for lane in range(LANES):
            if done + LANES <= common and size == 8:
                square[lane] = load(runs[lane] + done * 8)
            else:
                left = lanes.count[lane] * width - done
                square[lane] = load_values(runs[lane] + done * size, left, size)
        transpose(square)
        for i in range(LANES):  # `out` has room up to a multiple of LANES rows
            out[(done + i) * step] = square[i]
        done += LANES


cdef inline const char* address_in(
    const Source* array, Py_ssize_t batch, Py_ssize_t column
) noexcept nogil:
    """The address of row 0 of a column, in a source that is one array."""
    return array.stretches.values + offset_of(&array.batch, batch) + offset_of(
        &array.columns, column
    )


cdef void read_lanes(
    const Source* source, const SeriesLanes* lanes, const Py_ssize_t* columns, vec* out,
    Py_ssize_t step, Lookahead* ahead,
) noexcept nogil:
    """Read one column for each lane into every `step`-th vector of `out`, with NaN for nulls."""
    cdef const char* runs[LANES]
    cdef const Stretch* s = source.stretches
    cdef bint is_direct = not source.first_stretch and s.direct
    cdef bint side_by_side = is_direct and lanes.is_aligned
    cdef Py_ssize_t i, stride = s.stride
    cdef const char* at
    cdef int lane, size = s.size
    for lane in range(LANES if is_direct else 0):
        runs[lane] = address_in(source, lanes.batch[lane], columns[lane])
        side_by_side &= runs[lane] == runs[0] + lane * size
    if side_by_side:  # as in a cube whose first axis is time
        for i in range(lanes.height):
            at = runs[0] + stride * (
                lanes.order[lanes.start[0] + i] if lanes.order else lanes.start[0] + i
            )
            out[i * step] = load_values(at, LANES, size)
        for lane in range(LANES):  # the same rows of the series after the next
            ahead.runs[lane] = runs[0] + (lanes.start[0] + lane) * stride + 2 * LANES * size
        ahead.step = LANES * stride
        return
    is_direct = is_direct and stride == size and not lanes.order
    for lane in range(LANES):
        if is_direct:
            runs[lane] += lanes.start[lane] * stride
        elif (
            lane and lanes.is_aligned
            and lanes.batch[lane] == lanes.batch[0] and columns[lane] == columns[0]
        ):
            runs[lane] = runs[0]
        else:
            runs[lane] = <const char*>(lanes.staging + lane * lanes.height)
            read_column(
                source, lanes.batch[lane], columns[lane], lanes.order, lanes.start[lane],
                lanes.count[lane], <double*>runs[lane], 1,
            )
    if is_direct:
        look_past(ahead, lanes, runs, s)
    transpose_runs(lanes, runs, size if is_direct else 8, 1, out, step)


cdef bint read_whole_rows(
    const Source* X, const SeriesLanes* lanes, vec* out, Lookahead* ahead
) noexcept nogil:
    """Read all columns at once, row after row. Return False unless X is stored in that order."""
    cdef const char* runs[LANES]
    cdef const Stretch* s = X.stretches
    cdef int lane
    if (
        X.first_stretch or lanes.order or not s.direct or s.stride != X.n_columns * s.size
        or X.n_columns < 2 or X.columns.count != 1 or X.columns.strides[0] != s.size
    ):
        return False
    for lane in range(LANES):
        runs[lane] = address_in(X, lanes.batch[lane], 0) + lanes.start[lane] * s.stride
    look_past(ahead, lanes, runs, s)
    transpose_runs(lanes, runs, s.size, X.n_columns, out, 1)
    return True


cdef void subtract_origin(
    const Source* source, const SeriesLanes* lanes, const Py_ssize_t* columns, vec origin,
    vec* values, Py_ssize_t step,
) noexcept nogil:
    """Subtract `origin` from a column that was read, and restore the digits of long integers."""
    cdef Py_ssize_t i
    cdef int lane, narrow = 0
    if not lane_bits(~equal(origin, splat(0))):
        return
    for i in range(lanes.height):
        values[i * step] -= origin
    if source.long_integers:  # the first row tells, since the origin lies among the data
        narrow = lane_bits(~less(splat(NARROW_SPREAD) * absolute(origin), absolute(values[0])))
    for lane in range(LANES):
        if narrow >> lane & 1:
            read_remainders(
                source, lanes.batch[lane], columns[lane], lanes.order, lanes.start[lane],
                lanes.count[lane], lanes.staging, 1,
            )
            for i in range(lanes.count[lane]):
                lanes_of(values + i * step)[lane] += lanes.staging[i]
