# The declarations that arrow.pyx shares with dictionary.pyx, which reads Arrow text directly.

from libc.stdint cimport int64_t

# One chunk of a column, as the Arrow C data interface lays it out. The chunk has `length` values,
# which begin `offset` values into its buffers. Calling `release` gives the memory back.
cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data


cdef class Loan:
    cdef ArrowArray array
    cdef readonly str format  # Arrow's code for the type, such as "g" for float64
    cdef readonly int64_t length, offset
