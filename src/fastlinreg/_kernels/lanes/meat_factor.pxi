# The Cholesky factor of a sandwich's *meat*, which is the sum of the scores' outer products.
#
# The meat is positive semidefinite. It is singular if, say, there are no more clusters than
# parameters. The lanes cannot pivot, and without pivoting the factor of a singular matrix is
# unstable: a tiny pivot magnifies its own rounding error, and a later pivot comes out negative
# (Higham, 1990, "Analysis of the Cholesky decomposition of a semi-definite matrix").
#
# The factorisation notices that case. It then starts again with the diagonal raised by a few
# rounding errors, which makes the matrix definite and the factor stable. Other lanes keep their
# diagonal, because the raise would cost their smallest variances a digit.
#
# A matrix is stored as its lower triangle, row after row, with one problem in each lane.

cdef extern from *:
    """
    /* A pivot that falls to this share of its diagonal has cancelled. */
    #define SPENT_PIVOT 1e-14
    /* The most that the factor may leave out of an entry, as a share of the two diagonal ones. */
    #define MOST_LEFT_OUT 1e-13
    /* The share by which the diagonal is raised: more than the rounding of the sums. */
    #define DIAGONAL_RAISE 4e-15
    """
    const double SPENT_PIVOT, MOST_LEFT_OUT, DIAGONAL_RAISE


cdef mask try_factor(const vec* meat, Py_ssize_t slots, mask raised, vec* factor) noexcept nogil:
    """Write the factor, in which a pivot that has cancelled gives a column of zeros.

    Return the lanes in which those zeros leave out more than rounding.
    """
    cdef Py_ssize_t i, j, k
    cdef vec left, pivot, diagonal, allowed
    cdef vec least_share = masked(~raised, splat(SPENT_PIVOT))
    cdef mask has_pivot, missed = no_lanes()
    for i in range(slots):
        diagonal = meat[triangle(i) + i]
        for j in range(i + 1):
            left = meat[triangle(i) + j]
            for k in range(j):
                left -= factor[triangle(i) + k] * factor[triangle(j) + k]
            if j < i:
                pivot = factor[triangle(j) + j]
                has_pivot = less(splat(0), pivot)
                factor[triangle(i) + j] = masked(has_pivot, left / pivot)
            else:
                left += masked(raised, diagonal * splat(DIAGONAL_RAISE))
                has_pivot = less(diagonal * least_share, left)
                factor[triangle(i) + i] = masked(has_pivot, square_root(left))
            allowed = (diagonal + meat[triangle(j) + j]) * splat(MOST_LEFT_OUT)
            missed |= ~has_pivot & less(allowed, larger(left, -left))
    return missed


cdef void factor_meat(vec* meat, Py_ssize_t slots, vec* spare) noexcept nogil:
    """Replace the meat by its Cholesky factor. `spare` has room for a copy."""
    copy_vectors(spare, meat, triangle(slots))
    cdef mask missed = try_factor(spare, slots, no_lanes(), meat)
    if lane_bits(missed):
        try_factor(spare, slots, missed, meat)
