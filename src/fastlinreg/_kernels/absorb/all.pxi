# The kernels that demean columns for absorbed fixed effects. _estimators/absorb/ calls them.
#
# Each file builds/absorb_*.pyx includes this one for one instruction set, after ../vec.pxi, which
# defines `vec` (a SIMD vector of LANES doubles) and its operations. A vector runs along a row of
# the data, so one lookup of a row's level serves LANES columns at once.
#
# A *table* is a C-contiguous array with a row for each level or for each problem. Its width is the
# number of data columns, padded to whole vectors.
#
#   checks.pxi  the checks of shapes and indexes, made before any unchecked loop
#   rows.pxi    the passes over the rows
#   tables.pxi  the arithmetic of conjugate gradients, and the preconditioner
#   scores.pxi  the sums of scores by cluster, for _cov/score_pass.py, which take the same tables

include "checks.pxi"


cdef int require_table(const double[:, ::1] table, Py_ssize_t rows, Py_ssize_t width) except -1:
    return require(table.shape[0] == rows and table.shape[1] == width and width % LANES == 0)


cdef inline Py_ssize_t vectors_for(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES


cdef inline void add_to(double* target, vec values) noexcept nogil:
    store(target, load(target) + values)


include "rows.pxi"
include "tables.pxi"
include "scores.pxi"
