# As columns.pxi, over the stored values of some CSR rows. `out` has a row for each column.

ctypedef fused index:
    int32_t
    int64_t


def add_sparse_figures(
    const double[::1] values,
    const index[::1] columns,
    const index[::1] starts,
    const double[::1] weights,
    const double[:, ::1] about,
    double[:, ::1] out,
):
    """Without `about`, take values into each column's count, weighted sum, least and greatest.

    With each column's scale and centre in `about`, add to its weight, and to its weighted sums of
    values * scale - centre and of their squares.
    """
    cdef Py_ssize_t m = weights.shape[0], n = out.shape[0], row, at, j
    cdef bint extent = about is None
    cdef double weight, value
    cdef double* own
    require(values.shape[0] == columns.shape[0] and starts.shape[0] == m + 1 and out.shape[1] == 4)
    require(extent or (about.shape[0] == n and about.shape[1] == 2))
    with nogil:
        for row in range(m):
            if starts[row] < 0 or starts[row + 1] > values.shape[0]:
                with gil:
                    raise ValueError("the sparse X has a row outside its values")
            weight = weights[row]
            for at in range(starts[row], starts[row + 1]):
                j, value = columns[at], values[at]
                if <size_t>j >= <size_t>n:
                    with gil:
                        raise ValueError("the sparse X has a column index out of range")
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
