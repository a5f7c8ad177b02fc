# Kernels for absorbed fixed effects. A vector runs along a row, so all columns share each index.
# A *table* has a row for each level or problem, padded to whole vectors.

include "checks.pxi"


cdef int require_table(const double[:, ::1] table, Py_ssize_t rows, Py_ssize_t width) except -1:
    return require(table.shape[0] == rows and table.shape[1] == width and width % LANES == 0)


cdef inline Py_ssize_t vectors_for(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES


cdef inline void add_to(double* target, vec values) noexcept nogil:
    store(target, load(target) + values)


include "rows.pxi"
include "tables.pxi"
