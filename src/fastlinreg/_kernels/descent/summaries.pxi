# The residual sum of squares at any parameters, computed from summaries in place of the rows.
#
# A *summary* holds the means and centred cross-products of one problem's columns, which are its
# terms and then y. The arguments are views of the records that _layouts/summaries.py describes:
#
#   gram    (summaries, 2, triangle)  the packed lower triangle of the centred cross-products
#   mean    (summaries, 2, columns)   the means of the scaled columns, less their origins
#   origin  (summaries, columns)
#
# An axis of length 2 holds the high and the low half of a double-double. Each lane of a `vec`
# (../vec.pxi) works on a different summary. A `num` (../double_double.pxi) is a pair of such
# vectors.

cdef inline void gather(
    vec* target, Py_ssize_t step, const double* first, const Py_ssize_t* offsets, Py_ssize_t count
) noexcept nogil:
    """Transpose a run of `count` values for each lane into every `step`-th vector of `target`.

    A lane's run starts `offsets[lane]` bytes after `first`.
    """
    cdef vec block[LANES]
    cdef Py_ssize_t done = 0, some, i
    while done < count:
        some = min(<Py_ssize_t>LANES, count - done)
        for i in range(LANES):
            block[i] = load_first(<const char*>(first + done) + offsets[i], some, sizeof(double))
        transpose(block)
        for i in range(LANES):
            if i < some:
                target[(done + i) * step] = block[i]
        done += LANES


cdef check_summaries(
    const double[:, :, :] gram, const double[:, :, :] mean, const double[:, :] origin
):
    check_lengths(gram.shape[0], (mean.shape[0], origin.shape[0]))
    check_lengths(2, (gram.shape[1], mean.shape[1]))
    check_lengths(origin.shape[1], (mean.shape[2],))
    check_lengths(triangle(origin.shape[1]), (gram.shape[2],))
    if origin.shape[1] > 1:
        check_lengths(sizeof(double), (gram.strides[2], mean.strides[2], origin.strides[1]))
    if gram.shape[0] > 1:
        check_lengths(gram.strides[0], (mean.strides[0], origin.strides[0]))


def residual_moments(
    const double[:, :, :] gram,
    const double[:, :, :] mean,
    const double[:, :] origin,
    const int64_t[::1] problems,
    const double[:, :] vectors,
    const double[::1] constants,
):
    """Return the centred sum of squares and the mean of the residuals constant + v . columns.

    Each row v of ``vectors`` belongs to the summary that ``problems`` names. The sum of squares is
    v'Gv, with G the cross-products. A nearly perfect fit cancels most of the digits of that sum, so
    it is computed in double-double.
    """
    cdef Py_ssize_t count = vectors.shape[0], width = vectors.shape[1], first = 0, i, some
    check_summaries(gram, mean, origin)
    check_lengths(count, (problems.shape[0], constants.shape[0]))
    check_lengths(width, (origin.shape[1],))
    for i in range(count):
        if not 0 <= problems[i] < gram.shape[0]:
            raise ValueError("a vector belongs to no summary")
    found = np.empty((2, count))
    cdef double[:, ::1] out = found
    cdef Arena arena = Arena()
    cdef num* vector = <num*>arena.take(3 * width * sizeof(num))
    cdef num* centre = vector + width
    cdef num* row = centre + width
    cdef vec* shift = <vec*>arena.take(width * sizeof(vec))
    cdef Py_ssize_t offsets[LANES]
    cdef num squares, level, half
    cdef int lane
    cdef SignalTimer timer = SignalTimer(0)
    memset(vector, 0, width * sizeof(num))
    with nogil:
        while first < count:
            some = min(<Py_ssize_t>LANES, count - first)
            for lane in range(LANES):
                offsets[lane] = problems[min(first + lane, count - 1)] * gram.strides[0]
            for lane in range(some):
                for i in range(width):
                    lanes_of(&vector[i].hi)[lane] = vectors[first + lane, i]
            gather(&centre.hi, 2, &mean[0, 0, 0], offsets, width)
            gather(&centre.lo, 2, &mean[0, 1, 0], offsets, width)
            gather(shift, 1, &origin[0, 0], offsets, width)
            squares, level = constant(0), widen(load_first(&constants[first], some, sizeof(double)))
            for i in range(width):
                gather(&row.hi, 2, &gram[0, 0, triangle(i)], offsets, i + 1)
                gather(&row.lo, 2, &gram[0, 1, triangle(i)], offsets, i + 1)
                level = mul_add(add(centre[i], widen(shift[i])), vector[i], level)
                # Row i of the triangle adds 2 v[i] (G[i, i] v[i] / 2 + G[i, :i] . v[:i]).
                half = mul_add(scaled(row[i], splat(0.5)), vector[i], dot(row, vector, i))
                squares = mul_add(scaled(half, splat(2)), vector[i], squares)
            store_first(&out[0, first], squares.hi, some)
            store_first(&out[1, first], level.hi, some)
            first += LANES
            check_signals(&timer, 20.0 * width * width)
    return np.maximum(found[0], 0), found[1]
