# When an answer in either precision can be trusted.

cdef extern from *:
    """
    /* What float64 may answer. An error of a few eps in the cross-products grows by the sum
       of the variance inflation factors in the coefficients, and by its cancellation in RSS. */
    #define MAX_INFLATION 1.5e4
    #define MIN_FLOAT64_RSS 3e-8
    /* Below this share RSS is lost even in double-double, and is measured on the rows. */
    #define MIN_DD_RSS 1e-22
    #define FLOAT64_NOISE 0x1p-100 /* the rank rule's noise_share for float64 */
    """
    const double MAX_INFLATION, MIN_FLOAT64_RSS, MIN_DD_RSS, FLOAT64_NOISE


cdef inline mask within(vec value, double least, double most) noexcept nogil:
    return less(splat(least), value) & less(value, splat(most))


cdef inline mask interpolates(const Solver* solver) noexcept nogil:
    return at_most(solver.summary.count[0], solver.rank) & ~solver.penalised


cdef inline vec rounding_of_fit(const Solver* solver, Py_ssize_t target) noexcept nogil:
    """The RSS that rounding would leave, had y been computed from the terms in its own type."""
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
    """The lanes where intercept + X @ coef would cancel, or y less that would."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef mask far = no_lanes()
    cdef Py_ssize_t j
    for j in range(model.width):
        if not is_product(model, j):
            far |= is_constant(s, j, model.far_share) & ~is_constant(s, j, 1e-42)
    return far


cdef inline mask is_accurate(const Solver* solver) noexcept nogil:
    """The lanes where float64 has kept the promise, or has nothing to answer."""
    return is_accurate_after(solver, splat(1))


cdef inline mask is_accurate_after(const Solver* solver, vec cancellation) noexcept nogil:
    """The same, if the sums of squares were so many times larger before they were centred."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, n = model.n_terms
    cdef vec near_null = splat(0), total = splat(0), exact
    cdef vec growth = solver.inflation * cancellation
    cdef vec least_rss = splat(MIN_FLOAT64_RSS) * cancellation
    cdef mask safe = ~solver.singular & within(rounded(s.weight[0]), 1e-50, 1e50)
    # Rounding errors of long chains of merges add up like a random walk.
    safe &= less(
        growth * growth * larger(s.depth[0], splat(256)), splat(256 * MAX_INFLATION * MAX_INFLATION)
    )
    for j in range(model.width):
        safe &= within(solver.spread[j], 1e-150, 1e150)
        total += solver.spread[j]
        if j < n:
            safe &= less(solver.noise[j] * splat(100), solver.spread[j])
            near_null = fmadd(solver.noise[j], solver.inverse_diagonal[j], near_null)
        else:
            safe &= less(solver.noise[j] * splat(1e30), solver.spread[j])
            safe &= interpolates(solver) | less(
                larger(solver.size[j - n] * least_rss, rounding_of_fit(solver, j - n)),
                solver.rss[j - n],
            )
            if not model.intercept:
                safe &= ~solver.undecided & ~(solver.spans_constant & is_constant(s, j, 1e-22))
        if model.rounding[min(j, n)] <= DD_ROUNDING:
            # Float64 rounds integers above 2**53, and counts of time of any size (ticks.py).
            # That must be lost in the rest.
            exact = splat(0 if model.rounding[min(j, n)] else 2.0**100)
            safe &= less(total_squares(s, j), rounded(s.weight[0]) * exact) | less(
                total_squares(s, j) * solver.inflation * solver.inflation,
                solver.spread[j] * splat(1e8),
            )
    safe &= less(near_null, splat(0.01))
    cdef vec largest = largest_squares(solver)
    for j in range(n):
        safe &= ~may_be_faint(solver, j, largest)
    return safe | (less(s.count[0], splat(model.min_rows)) & is_finite(total))


cdef inline mask is_mergeable(const Solver* solver) noexcept nogil:
    """The lanes whose float64 summary may join any others: well conditioned, y included.

    Its errors are then small in every direction beside its own sums of squares, which a merge
    only adds to.
    """
    cdef mask safe = is_accurate(solver) & solver.enough & ~interpolates(solver)
    cdef Py_ssize_t target
    for target in range(solver.model.tile):
        safe &= less(solver.size[target] * splat(1e-5), solver.rss[target])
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
    cdef mask perfect = at_most(most, solver.spread[column] * splat(model.perfect_share))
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
        squares = splat(16) * squares + splat(512) * solver.size[target]
        real |= less(squares * splat(DD_ROUNDING), solver.rss[target])
        real |= is_unresolved(solver, target)
    return real
