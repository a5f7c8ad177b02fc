# The checks that decide whether a solution keeps the accuracy promise (docs/accuracy.md).
#
# A problem is first solved in float64, and `is_accurate` says in which lanes that answer may stand.
# Python solves the other lanes again in double-double. There `needs_residuals` finds the fits that
# are so close that RSS must be measured on the rows.
#
# The checks rest on one estimate. Cross-products that are off by a few eps move the standardised
# coefficients by about eps times `inflation`, the sum of the variance inflation factors. They move
# RSS by about eps times `size`, the sum of the squares that cancel in it. Each check takes a
# `Solver` (solve.pxi) that has just solved, and returns a mask of lanes. A *share* is a fraction of
# a sum of squares. A column's *allowance* is the sum of squares that rounding could explain in it
# (rank.pxi).
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows.

cdef extern from *:
    """
    /* Float64 keeps ten digits of the coefficients up to this inflation, and six digits of sigma
       while RSS is at least this share of the size. */
    #define MAX_INFLATION 1.5e4
    #define MIN_FLOAT64_RSS 3e-8
    /* Those limits hold for a chain of this many merges. Errors add up like a random walk. */
    #define USUAL_DEPTH 256.0
    /* A summary that will be merged must keep RSS at this share of the size. */
    #define MIN_MERGEABLE_RSS 1e-5
    /* Below this share of the size, RSS is measured on the rows even in double-double. */
    #define MIN_DD_RSS 1e-22
    #define FLOAT64_NOISE 0x1p-100 /* the rank rule's noise_share for float64 */
    /* Float64 has no scales, so sums of squares and of weights must lie well inside its range. */
    #define MAX_SQUARES 1e150
    #define MAX_WEIGHT 1e50
    /* Float64 stays this factor away from the allowances of the rank rule. */
    #define RANK_MARGIN 100.0
    /* A target needs a spread of about 1e-13 of its size, which is this far above its allowance. */
    #define TARGET_MARGIN 1e30
    /* Under these shares of its uncentred squares, a column is constant to float64, and to
       double-double sums of float64 values. */
    #define FLOAT64_CONSTANT 1e-22
    #define DD_CONSTANT 1e-42
    /* Integers whose mean square is under this are surely below 2**53, and so were read exactly. */
    #define EXACT_SQUARES 0x1p100
    /* Rounded integers keep the promise if (offset * inflation / spread)**2 is under this. */
    #define MAX_ROUNDED_OFFSET 1e8
    """
    const double MAX_INFLATION, MIN_FLOAT64_RSS, USUAL_DEPTH, MIN_MERGEABLE_RSS, MIN_DD_RSS
    const double FLOAT64_NOISE, MAX_SQUARES, MAX_WEIGHT, RANK_MARGIN, TARGET_MARGIN
    const double FLOAT64_CONSTANT, DD_CONSTANT, EXACT_SQUARES, MAX_ROUNDED_OFFSET


cdef inline mask within(vec value, double least, double most) noexcept nogil:
    """The lanes whose value lies strictly between the two limits; false for NaN."""
    return less(splat(least), value) & less(value, splat(most))


cdef inline mask interpolates(const Solver* solver) noexcept nogil:
    """The lanes without residual degrees of freedom, whose fit passes through every row."""
    return at_most(solver.summary.count[0], solver.rank) & ~solver.penalised


cdef inline vec rounding_of_fit(const Solver* solver, Py_ssize_t target) noexcept nogil:
    """The RSS that rounding alone would leave, had y been computed from the terms in its own type.
    """
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef const num* coef = solver.local + target * solver.n_slots + 1
    cdef double share = model.noise_share[model.n_features]
    cdef double rounding = model.rounding[model.n_features]
    # The offset of y is added once. Only the sum of the terms goes through several roundings.
    cdef vec total = total_squares(s, model.n_terms + target) * splat(rounding * rounding), part
    cdef Py_ssize_t j
    total = fmadd(solver.size[target], splat(max(share, FLOAT64_NOISE)), total)
    for j in range(model.n_features):
        part = rounded(coef[j]) * solver.given.origin[j]
        share = min(model.noise_share[j], FLOAT64_NOISE) if model.intercept else 0
        total = fmadd(part * part, rounded(s.weight[0]) * splat(share), total)
    return total


cdef inline mask is_far_from_zero(const Solver* solver) noexcept nogil:
    """The lanes where a column varies, but so far from zero that predictions would cancel."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef mask far = no_lanes()
    cdef Py_ssize_t j
    for j in range(model.width):
        if not is_product(model, j):
            far |= is_constant(s, j, model.far_share) & ~is_constant(s, j, DD_CONSTANT)
    return far


cdef inline mask is_accurate(const Solver* solver) noexcept nogil:
    """The lanes where float64 has kept the promise, or that have too few rows for an answer."""
    return is_accurate_after(solver, splat(1))


cdef inline mask is_accurate_after(const Solver* solver, vec cancellation) noexcept nogil:
    """`is_accurate`, for sums of squares that were `cancellation` times larger before centring."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, n = model.n_terms
    cdef vec near_null = splat(0), total = splat(0), exact
    cdef vec growth = solver.inflation * cancellation
    cdef vec least_rss = splat(MIN_FLOAT64_RSS) * cancellation
    cdef mask safe = ~solver.singular & within(rounded(s.weight[0]), 1 / MAX_WEIGHT, MAX_WEIGHT)
    safe &= less(
        growth * growth * larger(s.depth[0], splat(USUAL_DEPTH)),
        splat(USUAL_DEPTH * MAX_INFLATION * MAX_INFLATION),
    )
    for j in range(model.width):
        safe &= within(solver.spread[j], 1 / MAX_SQUARES, MAX_SQUARES)
        total += solver.spread[j]
        if j < n:
            safe &= less(solver.noise[j] * splat(RANK_MARGIN), solver.spread[j])
            near_null = fmadd(solver.noise[j], solver.inverse_diagonal[j], near_null)
        else:
            safe &= less(solver.noise[j] * splat(TARGET_MARGIN), solver.spread[j])
            safe &= interpolates(solver) | less(
                larger(solver.size[j - n] * least_rss, rounding_of_fit(solver, j - n)),
                solver.rss[j - n],
            )
            if not model.intercept:
                safe &= ~solver.undecided
                safe &= ~(solver.spans_constant & is_constant(s, j, FLOAT64_CONSTANT))
        if model.rounding[min(j, n)] <= DD_ROUNDING:
            # Float64 rounds integers above 2**53, and counts of time of any size (ticks.py).
            # That rounding must be negligible beside the column's spread.
            exact = splat(0 if model.rounding[min(j, n)] else EXACT_SQUARES)
            safe &= less(total_squares(s, j), rounded(s.weight[0]) * exact) | less(
                total_squares(s, j) * solver.inflation * solver.inflation,
                solver.spread[j] * splat(MAX_ROUNDED_OFFSET),
            )
    safe &= less(near_null, splat(1 / RANK_MARGIN))
    cdef vec largest = largest_squares(solver)
    for j in range(n):
        safe &= ~may_be_faint(solver, j, largest)
    return safe | (less(s.count[0], splat(model.min_rows)) & is_finite(total))


cdef inline mask is_mergeable(const Solver* solver) noexcept nogil:
    """The lanes whose float64 summary may be merged with any others.

    The summary must be well conditioned with y as one of its columns. Its errors are then small in
    every direction beside its own sums of squares, and a merge only adds to those sums.
    """
    cdef mask safe = is_accurate(solver) & solver.enough & ~interpolates(solver)
    cdef Py_ssize_t target
    for target in range(solver.model.tile):
        safe &= less(solver.size[target] * splat(MIN_MERGEABLE_RSS), solver.rss[target])
    return safe & less(solver.inflation, splat(MAX_INFLATION / 10))


cdef inline mask needs_residuals(const Solver* solver) noexcept nogil:
    """The lanes whose fit is so nearly perfect that the summary cannot tell their RSS."""
    cdef mask lost = no_lanes()
    cdef Py_ssize_t target
    for target in range(solver.model.tile):
        lost |= less(splat(0), solver.size[target]) & less(
            solver.rss[target], solver.size[target] * splat(MIN_DD_RSS)
        )
    return lost & solver.enough & solver.finite & ~interpolates(solver)


cdef inline mask is_perfect(const Solver* solver, Py_ssize_t target) noexcept nogil:
    """The lanes whose summary proves that the residuals are no more than the last bits of y."""
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t column = model.n_terms + target
    cdef vec most = larger(solver.rss[target], solver.size[target] * splat(model.rss_error))
    cdef vec last_bits = total_squares(&solver.summary, column) * splat(FLOAT64_EPS * FLOAT64_EPS)
    cdef mask perfect = at_most(
        most, fmadd(solver.spread[column], splat(model.perfect_share), last_bits)
    )
    if model.rounding[model.n_features] == 0:  # the last bit of an integer is 1, however large
        perfect &= at_most(
            in_callers_squares(solver, column, most),
            rounded(solver.summary.weight[0]) * splat(model.perfect_integer_variance),
        )
    return perfect


cdef inline mask is_unresolved(const Solver* solver, Py_ssize_t target) noexcept nogil:
    """The lanes whose residuals may be real, but whose summary cannot give six digits of sigma."""
    return (
        less(solver.rss[target], solver.size[target] * splat(solver.model.resolved_share))
        & less(splat(0), solver.size[target]) & ~is_perfect(solver, target) & ~interpolates(solver)
    )


cdef inline mask has_real_residuals(const Solver* solver) noexcept nogil:
    """The lanes where some target's residuals may be more than the last bits of y."""
    cdef mask real = no_lanes()
    cdef Py_ssize_t target
    cdef vec squares
    for target in range(solver.model.tile):
        squares = total_squares(&solver.summary, solver.model.n_terms + target)
        # About two roundings of y itself, and the worst error of the summary's RSS.
        squares = splat(16) * squares + splat(512) * solver.size[target]
        real |= less(squares * splat(DD_ROUNDING), solver.rss[target])
        real |= is_unresolved(solver, target)
    return real
