# The kernels for one large or sparse problem, which _linalg and _data/source/ call.
#
# In the lane kernels a vector holds one value from each of several problems. Here it runs along a
# row of one matrix instead. `vec` is a SIMD vector of LANES floats (../vec.pxi), and `num` is a
# vector of double-double numbers (../double_double.pxi). A double-double matrix is passed as two
# float64 arrays, its high and its low *parts*, often as the first axis of one array. `Arena`
# (scratch memory) and `SignalTimer` (polling for Ctrl-C) come from ../support.pxd.
#
#   columns.pxi    statistics and centring of dense columns
#   gram.pxi       their float64 Gram matrix, by the tiles of panels.pxi
#   product.pxi    dense products in double-double
#   eliminate.pxi  pivoted elimination in double-double
#   sparse.pxi     statistics, centring and products of sparse matrices
#
# Every entry point checks its shapes, and then releases the GIL. This file has the shared helpers.

include "../double_double.pxi"
include "../num.pxi"
include "panels.pxi"


cdef int require(bint shapes_agree) except -1:
    """Refuse arrays of the wrong shapes, since the loops index them without checks."""
    if not shapes_agree:
        raise ValueError("the arrays passed to a matrix kernel do not agree in shape")
    return 0


cdef inline void store_some(double* target, vec values, Py_ssize_t count) noexcept nogil:
    """Store the first `count` lanes, or all lanes if `count` is larger."""
    store_first(target, values, min(count, <Py_ssize_t>LANES))


cdef inline num read(const double* hi, const double* lo, Py_ssize_t count) noexcept nogil:
    """Load up to `count` consecutive double-double numbers. The other lanes hold 0."""
    return join(gather(hi, 8, count), gather(lo, 8, count))


cdef inline void write(double* hi, double* lo, num values, Py_ssize_t count) noexcept nogil:
    store_some(hi, values.hi, count)
    store_some(lo, values.lo, count)


cdef inline num repeated(double hi, double lo) noexcept nogil:
    """Return one double-double number in every lane."""
    return join(splat(hi), splat(lo))


def multiply_add(const double[:, ::1] a, const double[:, ::1] b, double[:, ::1] total):
    """Add a * b to `total`, element by element in double-double. Each array is (2, n)."""
    cdef Py_ssize_t n = total.shape[1], v, i
    cdef num product
    require(a.shape[0] == b.shape[0] == total.shape[0] == 2 and a.shape[1] == b.shape[1] == n)
    with nogil:
        for v in range(vectors_for(n)):
            i = v * LANES
            product = mul_add(
                read(&a[0, i], &a[1, i], n - i),
                read(&b[0, i], &b[1, i], n - i),
                read(&total[0, i], &total[1, i], n - i),
            )
            write(&total[0, i], &total[1, i], product, n - i)


include "columns.pxi"
include "product.pxi"
include "gram.pxi"
include "eliminate.pxi"
include "sparse.pxi"
