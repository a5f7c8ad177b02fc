cdef extern from *:
    """
    #if defined(__GNUC__) || defined(__clang__)
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address) noexcept nogil


cdef class Arena:
    cdef list blocks
    cdef char* next
    cdef Py_ssize_t left
    cdef void* take(self, Py_ssize_t n_bytes) except NULL


ctypedef struct Pulse:
    double work  # start it at 0


cdef int poll() except -1 nogil


cdef inline int beat(Pulse* pulse, double operations) except -1 nogil:
    """Count vector operations, and every so often give Ctrl-C its chance."""
    pulse.work += operations
    if pulse.work < 1e8:
        return 0
    pulse.work = 0
    return poll()
