# Operations on `num` that read the same in both precisions.
#
# A `num` has a number in each *lane* of a SIMD vector (vec.pxi), in the precision of the build.
# float64.pxi or double_double.pxi defines it, with the basic operations. Kernels that are written
# on `num` compile to both.

cdef inline num constant(double a) noexcept nogil:
    """The same number in every lane."""
    return widen(splat(a))


cdef inline num negated(num a) noexcept nogil:
    return join(-rounded(a), -remainder(a))


cdef inline num sub(num a, num b) noexcept nogil:
    return add(a, negated(b))


cdef inline num scaled(num a, vec power_of_two) noexcept nogil:
    """a times a power of two, which is exact."""
    return join(rounded(a) * power_of_two, remainder(a) * power_of_two)


cdef inline num masked_num(mask where, num a) noexcept nogil:
    """a in these lanes, and 0 in the others."""
    return join(masked(where, rounded(a)), masked(where, remainder(a)))


cdef inline num blend_num(mask where, num a, num b) noexcept nogil:
    """a in these lanes, and b in the others."""
    return join(blend(where, rounded(a), rounded(b)), blend(where, remainder(a), remainder(b)))


cdef inline num inverse_or_zero(num a) noexcept nogil:
    """1 / a, or 0 where a is not positive."""
    return masked_num(~at_most(rounded(a), splat(0)), inverse(a))


cdef inline num dot(const num* a, const num* b, Py_ssize_t count) noexcept nogil:
    cdef num total = constant(0)
    cdef Py_ssize_t i
    for i in range(count):
        total = accumulate(a[i], b[i], total)
    return settle(total)


cdef inline void add_multiple(
    num* target, num factor, const num* source, Py_ssize_t count
) noexcept nogil:
    """target += factor * source, over `count` elements."""
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = mul_add(factor, source[i], target[i])


cdef inline Py_ssize_t triangle(Py_ssize_t row) noexcept nogil:
    """Where a row starts in a lower triangle stored row after row."""
    return (row * (row + 1)) >> 1
