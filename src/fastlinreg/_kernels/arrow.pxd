from libc.stdint cimport int64_t

# As laid out by the Arrow specification.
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
    cdef readonly str format
    cdef readonly int64_t length, offset
