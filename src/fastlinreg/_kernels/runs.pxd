# The plan of a rolling fit, as the solvers read it. runs.pyx defines the words used here.

from libc.stdint cimport int32_t

ctypedef struct Run:  # all fields are positions
    int32_t low  # where its first window starts
    int32_t split  # where its core starts
    int32_t first  # where its first window ends, inclusive
    int32_t stop  # where its last window ends, exclusive
    int32_t cursor  # the first position that receives its first window
    int32_t group_start
    int32_t group_stop


cdef class Runs:
    cdef Run* runs
    cdef Py_ssize_t capacity
    cdef readonly Py_ssize_t count
    cdef readonly Py_ssize_t reach
    cdef Py_ssize_t n_positions
    cdef Py_ssize_t length  # the rows of a window, where `starts` is NULL
    cdef const int32_t* starts  # the memory of `step_starts`; NULL where every row is a step
    cdef readonly object step_starts
    cdef int add(self, Run run) except -1 nogil
    cdef int plan_group(self, int32_t start, int32_t stop, Py_ssize_t lag) except -1 nogil


cdef inline Py_ssize_t window_start(
    const int32_t* starts, Py_ssize_t length, const Run* run, Py_ssize_t position
) noexcept nogil:
    """Where the window that ends here starts; negative if the next row has the same time."""
    return starts[position] if starts else max(run.group_start, position + 1 - length)
