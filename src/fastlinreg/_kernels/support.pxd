# Prefetching, scratch memory and Ctrl-C, for every kernel. support.pyx explains them.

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


ctypedef struct SignalTimer:
    double work  # start it at 0


cdef int poll() except -1 nogil


cdef inline int check_signals(SignalTimer* timer, double operations) except -1 nogil:
    """Count vector operations, and every so often give Ctrl-C its chance."""
    timer.work += operations
    if timer.work < 1e8:  # about a tenth of a second
        return 0
    timer.work = 0
    return poll()
