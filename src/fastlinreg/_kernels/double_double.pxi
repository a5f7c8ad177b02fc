# `num` in double-double: in each lane, the unevaluated sum hi + lo of two float64, about 106 bits.
#
# The operations rest on error-free transformations, which return a rounded result together with its
# exact error. They are Knuth's TwoSum, and the splitting and product of Dekker (1971), "A
# floating-point technique for extending the available precision". `accumulate` is the dot product
# of Ogita, Rump and Oishi (2005), "Accurate sum and dot product".
#
# Each rounding must happen as written, so the compiler may not contract or reorder these
# expressions (see setup.py). float64.pxi defines the same operations in float64, and `vec` comes
# from vec.pxi.

ctypedef struct num:
    vec hi
    vec lo

cdef enum:
    DOUBLE_DOUBLE = 1
    NUM_TILE = 2  # the side of a square of `num` sums that fits in the registers


cdef inline num join(vec hi, vec lo) noexcept nogil:
    cdef num out
    out.hi = hi
    out.lo = lo
    return out


cdef inline num widen(vec a) noexcept nogil:
    """A float64 as a `num`."""
    return join(a, splat(0))


cdef inline vec rounded(num a) noexcept nogil:
    """The nearest float64."""
    return a.hi


cdef inline vec remainder(num a) noexcept nogil:
    """What `rounded` leaves out."""
    return a.lo


cdef inline num two_sum(vec a, vec b) noexcept nogil:
    """a + b exactly."""
    cdef vec total = a + b
    cdef vec from_b = total - a
    return join(total, (a - (total - from_b)) + (b - from_b))


cdef inline num renormalized(vec hi, vec lo) noexcept nogil:
    """hi + lo exactly, given that |hi| >= |lo|."""
    cdef vec total = hi + lo
    return join(total, lo - (total - hi))


cdef inline vec upper_half(vec a) noexcept nogil:
    """The leading 26 bits of a, so that products of halves are exact."""
    cdef vec spread = a * splat(134217729.0)  # 2^27 + 1
    return spread - (spread - a)


cdef inline num two_product(num a, num b) noexcept nogil:
    """a * b, not yet normalised. Only the product of the two low parts is left out."""
    cdef vec product = a.hi * b.hi
    cdef vec error, a1, a2, b1, b2
    if HAS_FMA:
        error = fmadd(a.hi, b.hi, -product)
    else:
        a1 = upper_half(a.hi)
        b1 = upper_half(b.hi)
        a2 = a.hi - a1
        b2 = b.hi - b1
        error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    return join(product, fmadd(a.hi, b.lo, fmadd(a.lo, b.hi, error)))


cdef inline num difference(vec a, vec b) noexcept nogil:
    """a - b exactly."""
    return two_sum(a, -b)


cdef inline num add(num a, num b) noexcept nogil:
    cdef num total = two_sum(a.hi, b.hi)
    return renormalized(total.hi, total.lo + (a.lo + b.lo))


cdef inline num mul(num a, num b) noexcept nogil:
    cdef num product = two_product(a, b)
    return renormalized(product.hi, product.lo)


cdef inline num mul_add(num a, num b, num c) noexcept nogil:
    """a * b + c."""
    return add(two_product(a, b), c)


cdef inline num accumulate(num a, num b, num total) noexcept nogil:
    """total + a * b, left unnormalised: settle() the total every few dozen terms."""
    cdef num product = two_product(a, b)
    cdef num summed = two_sum(total.hi, product.hi)
    return join(summed.hi, total.lo + (summed.lo + product.lo))


cdef inline num settle(num total) noexcept nogil:
    """Normalise a total that `accumulate` has built."""
    return two_sum(total.hi, total.lo)


cdef inline num inverse(num a) noexcept nogil:
    """1 / a, by one Newton step from the float64 result."""
    cdef vec guess = splat(1) / a.hi
    cdef num missed = mul_add(a, widen(-guess), widen(splat(1)))
    return renormalized(guess, missed.hi * guess)


cdef inline num root_of(num a) noexcept nogil:
    """The square root of a, by one Newton step from the float64 result."""
    cdef vec guess = square_root(a.hi)
    cdef num missed = mul_add(widen(guess), widen(-guess), a)
    return renormalized(guess, masked(less(splat(0), guess), missed.hi / (guess + guess)))
