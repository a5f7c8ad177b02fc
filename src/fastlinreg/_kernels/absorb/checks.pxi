# Checks of shapes and indexes, for the kernels of this folder, ../robust/ and ../levels.pyx.
#
# Those kernels index without bounds checks, so each entry point first calls these functions on all
# its arguments. A failure is a bug in the calling Python, and never the fault of the user's data.
# The file that includes this one provides the integer types.


cdef int require(bint agree) except -1:
    if not agree:
        raise ValueError("the arrays passed to a kernel do not agree")
    return 0


cdef int require_below(const int32_t[::1] numbers, Py_ssize_t stop) except -1:
    """Require 0 <= number < stop for all numbers."""
    cdef int32_t outside = 0, limit = <int32_t>min(stop, 2**31 - 1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            outside |= (numbers[i] < 0) | (numbers[i] >= limit)
    return require(not outside)


cdef int require_offsets(const int64_t[::1] offsets, Py_ssize_t stop) except -1:
    """Require offsets that ascend from 0 or more to at most `stop`."""
    cdef Py_ssize_t i
    cdef bint ascend = offsets.shape[0] > 0
    for i in range(offsets.shape[0]):
        ascend &= (offsets[i - 1] if i else 0) <= offsets[i] <= stop
    return require(ascend)
