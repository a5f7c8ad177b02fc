# The median absolute value of a column (see columns.pxi), found by counting instead of sorting.
#
# Each pass counts the values up to a *pivot*, and notes the nearest value on either side. Those
# narrow a bracket about the median, and the next pivot is interpolated within the bracket. A pass
# has no branches and moves no data. Late in an iteration the last median is such a good pivot that
# one pass is enough.

cdef enum:
    INTERPOLATED_PASSES = 6  # after so many, every other pass bisects, which bounds the worst case

# Near the median of |normal noise|, this share of the values lies in each unit of log(value).
cdef double DENSITY_AT_MEDIAN = 0.43


cdef inline double halfway_in_bits(double low, double high) noexcept nogil:
    """Return the middle one of all floats from `low` to `high`, which are not negative."""
    cdef uint64_t a, b
    memcpy(&a, &low, 8)
    memcpy(&b, &high, 8)
    a += (b - a) // 2
    memcpy(&low, &a, 8)
    return low


cdef double median_size(
    const vec* column, Py_ssize_t length, Py_ssize_t n_used, double pivot
) noexcept nogil:
    """Return the median absolute value of the `n_used` rows in use, from a first guess `pivot`.

    The other rows hold 0. The result is not finite if the values have overflowed.
    """
    cdef Py_ssize_t i, passes = 0, count, middle = n_used // 2
    # Sorted from 0, value number n_low is `low` and value number n_high - 1 is `high`.
    cdef Py_ssize_t n_low = 0, n_high = n_used
    cdef double low = 0, high = INFINITY
    cdef vec size, below, above, counts
    cdef mask is_below
    while True:
        below, above, counts = splat(0), splat(INFINITY), splat(0)
        for i in range(length):
            size = absolute(column[i])
            is_below = at_most(size, splat(pivot))
            counts = counts + masked(is_below, splat(1))
            below = larger(masked(is_below, size), below)
            above = smaller(blend(is_below, splat(INFINITY), size), above)
        count = <Py_ssize_t>lane_sum(counts) - (length * LANES - n_used)
        if count > middle:
            high, n_high = largest_lane(below), count
            if n_used % 2 and count == middle + 1:
                return high
        else:
            low, n_low = -largest_lane(-above), count
            if count == middle:
                return low if n_used % 2 else low / 2 + largest_lane(below) / 2
        if not low < high:  # the middle values tie
            return high
        passes += 1
        if high == INFINITY:
            pivot = low * (1 + (middle - n_low - 0.5) / (DENSITY_AT_MEDIAN * n_used))
        else:
            pivot = low + (high - low) * ((middle - n_low - 0.5) / (n_high - n_low - 1))
        if not low <= pivot < high or (passes > INTERPOLATED_PASSES and passes % 2):
            pivot = halfway_in_bits(low, high)
