# The radix sort of grouping.pyx, which dictionary.pyx uses to put its keys in order.

from libc.stdint cimport int32_t, int64_t

from fastlinreg._kernels.support cimport SignalTimer


cdef int radix_sort(
    const int64_t* clock, int32_t* rows, Py_ssize_t n, int32_t* spare, SignalTimer* timer
) except -1 nogil
