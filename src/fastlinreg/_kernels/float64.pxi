# `num` in float64: one float64 in each lane. double_double.pxi has the same operations.

ctypedef vec num

cdef enum:
    DOUBLE_DOUBLE = 0
    NUM_TILE = TILE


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
