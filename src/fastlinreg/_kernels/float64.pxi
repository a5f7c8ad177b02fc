# `num` in float64: a plain `vec` (vec.pxi), with one float64 in each lane.
#
# Kernels that are written on `num` compile in two precisions. This file gives them the quick one,
# in which each operation is a single instruction or none. double_double.pxi defines the same
# operations with twice the digits, and explains each.

ctypedef vec num

cdef enum:
    DOUBLE_DOUBLE = 0
    NUM_TILE = TILE  # the side of a square of `num` sums that fits in the registers


cdef inline num widen(vec a) noexcept nogil:
    return a


cdef inline num join(vec hi, vec lo) noexcept nogil:
    return hi


cdef inline vec rounded(num a) noexcept nogil:
    return a


cdef inline vec remainder(num a) noexcept nogil:
    return splat(0)


cdef inline num difference(vec a, vec b) noexcept nogil:
    return a - b


cdef inline num add(num a, num b) noexcept nogil:
    return a + b


cdef inline num mul(num a, num b) noexcept nogil:
    return a * b


cdef inline num mul_add(num a, num b, num c) noexcept nogil:
    return fmadd(a, b, c)


cdef inline num accumulate(num a, num b, num total) noexcept nogil:
    return fmadd(a, b, total)


cdef inline num settle(num total) noexcept nogil:
    return total


cdef inline num inverse(num a) noexcept nogil:
    return splat(1) / a


cdef inline num root_of(num a) noexcept nogil:
    return square_root(a)
