# What the unchecked loops of the absorbing kernels rely on.


cdef int require(bint agree) except -1:
    if not agree:
        raise ValueError("the arrays passed to an absorbing kernel do not agree")
    return 0


cdef int require_below(const int32_t[::1] numbers, Py_ssize_t stop) except -1:
    cdef int32_t outside = 0, limit = <int32_t>min(stop, 2**31 - 1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            outside |= (numbers[i] < 0) | (numbers[i] >= limit)
    return require(not outside)


cdef int require_offsets(const int64_t[::1] offsets, Py_ssize_t stop) except -1:
    cdef Py_ssize_t i
    cdef bint ascend = offsets.shape[0] > 0
    for i in range(offsets.shape[0]):
        ascend &= (offsets[i - 1] if i else 0) <= offsets[i] <= stop
    return require(ascend)
