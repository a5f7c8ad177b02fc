# Kernels for problems too wide for one lane each: here a vector runs along a row of a matrix.
# A double-double matrix comes as two float64 arrays, its high and its low parts.

include "../double_double.pxi"
include "../num.pxi"
include "panels.pxi"


cdef int require(bint shapes_agree) except -1:
    if not shapes_agree:
        raise ValueError("the arrays passed to a matrix kernel do not agree in shape")
    return 0


cdef inline void store_some(double* target, vec values, Py_ssize_t count) noexcept nogil:
    store_first(target, values, min(count, <Py_ssize_t>LANES))


cdef inline num read(const double* hi, const double* lo, Py_ssize_t count) noexcept nogil:
    return join(gather(hi, 8, count), gather(lo, 8, count))


cdef inline void write(double* hi, double* lo, num values, Py_ssize_t count) noexcept nogil:
    store_some(hi, values.hi, count)
    store_some(lo, values.lo, count)


cdef inline num repeated(double hi, double lo) noexcept nogil:
    return join(splat(hi), splat(lo))


def multiply_add(const double[:, ::1] a, const double[:, ::1] b, double[:, ::1] total):
    """total += a * b, element by element. Each is (2, n)."""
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
