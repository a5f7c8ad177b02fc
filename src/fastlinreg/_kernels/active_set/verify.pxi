# The check of the point that search() found, with a bound on its error. problem.pxi has the types.
#
# The point is the exact minimum of a nearby problem, whose gradient differs by what is left unmet
# of the optimality conditions. A fixed coefficient that meets its condition by a clear margin is
# fixed in the true solution too. The other fixed coefficients are *borderline*, and count as free
# here. The Newton step on the free and borderline coefficients is then the error of the point. The
# trace of their inverse Gram matrix tells how much rounding can add to that error.
#
# That trace, for columns of unit norm, is the *inflation*. The *amplification* is the factor by
# which a rounding error can grow in the coefficients. A *piece* is the interval between two kinks
# or bounds of a coefficient, and a *total* is a constraint on the sum of the coefficients.
#
# A lane that fails in float64 is solved again in double-double. One that fails there too gets the
# status NOT_CONVERGED.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes.

cdef extern from *:
    """
    /* The largest relative error that passes: a fifth of the promised 1e-8. */
    #define MAX_STEP 2e-9
    /* The largest relative move that may put a coefficient on the end of its piece. */
    #define MAX_SNAP 1e-10
    /* The amplification that keeps the promise of 1e-8, in float64 and in double-double. */
    #define MAX_AMPLIFICATION 4.5e5
    #define MAX_DD_AMPLIFICATION 4e22
    """
    const double MAX_STEP, MAX_SNAP, MAX_AMPLIFICATION, MAX_DD_AMPLIFICATION


cdef inline vec want_borderline(ActiveSet* a, vec margin) noexcept nogil:
    """Mark free and borderline coefficients as `wanted`, and put their unmet gradients in `step`.

    A gradient may be wrong by `margin` times its rounding error. Return how many times larger that
    rounding is than usual, which a total or an inexact lasso can cause.
    """
    cdef Py_ssize_t j
    cdef Gain gain
    cdef mask borderline
    cdef vec rank_slack = splat(0), extra_rounding = splat(1), size = a.y_norm, noise, error_bound
    for j in range(a.n):
        size = fmadd(absolute(rounded(a.coef[j])), a.norm[j], size)
    # A column that the rank rule calls dependent on free ones can still have this much gradient.
    for j in range(a.n if lane_bits(~a.penalised) else 0):
        noise = masked(less(splat(0), a.norm[j]), a.noise[j] / (a.norm[j] * a.norm[j]))
        rank_slack = larger(noise, rank_slack)
    rank_slack = square_root(smaller(rank_slack, splat(1))) * a.size * splat(4)
    rank_slack = masked(~a.penalised, rank_slack)
    for j in range(a.n):
        gain = gain_of(a, j)
        error_bound = fmadd(rank_slack, a.moved_norm[j], gradient_error(a, j, margin))
        borderline = ~a.free[j] & at_most(-error_bound, gain.rate)
        set_piece(a, j, borderline, gain.positive)
        a.wanted[j] = (a.free[j] | borderline) & ~is_eliminated(a, j)
        a.step[j] = masked_num(a.free[j] | less(splat(0), gain.rate), sub(a.descent[j], a.slope[j]))
        if a.has_total or a.lasso_rounding:
            error_bound = fmadd(rounded(a.lasso[j]), splat(a.lasso_rounding / 8), a.tolerance[j])
            error_bound /= a.rounding * a.moved_norm[j] * size
            error_bound = masked(a.wanted[j] & less(splat(0), a.moved_norm[j]), error_bound)
            extra_rounding = larger(error_bound, extra_rounding)
    return extra_rounding


cdef inline int measure_inverse(ActiveSet* a) except -1 nogil:
    """Compute `singular`, `n_free`, `inflation` and `inverse_diagonal` from the factor.

    `hat_trace` is left as the shrinkage of the ridge, trace(inverse(G) @ ridge), which
    snap_to_ends() subtracts from the final `n_free`.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t i, j, k, n = a.n
    cdef vec part, eliminated_part, eliminated_ridge = splat(0), shrinkage = splat(0)
    cdef vec inflation = splat(0), n_free = splat(0)
    cdef vec* diagonal = <vec*>f.work
    cdef mask singular = no_lanes()
    for j in range(n):
        a.inverse_diagonal[j] = splat(0)
        eliminated_ridge = blend(is_eliminated(a, j), a.ridge[j], eliminated_ridge)
    invert_rows(a, f.count)
    for k in range(f.count):
        diagonal[k] = splat(0)
        for i in range(k + 1):
            part = rounded(f.inverse[k * n + i])
            diagonal[i] = fmadd(part * part, rounded(f.reciprocal[k]), diagonal[i])
        if a.has_total:
            eliminated_part = splat(0)
            for i in range(k + 1):
                part = rounded(f.inverse[k * n + i]) * a.ratio[f.order[i]]
                eliminated_part += masked(f.member[i], part)
            eliminated_part *= eliminated_part * rounded(f.reciprocal[k])
            shrinkage += masked(f.member[k], eliminated_part * eliminated_ridge)
        singular |= f.null[k]
        n_free += masked(f.member[k] & ~f.null[k], splat(1))
    for k in range(f.count):
        j = f.order[k]
        a.inverse_diagonal[j] = diagonal[k]
        inflation += masked(f.member[k], diagonal[k] * a.moved_norm[j] * a.moved_norm[j])
        shrinkage += masked(a.free[j], diagonal[k] * a.ridge[j])
    a.singular, a.n_free, a.inflation, a.hat_trace = singular, n_free, inflation, shrinkage
    return 0


cdef inline void snap_to_ends(ActiveSet* a, vec reference) noexcept nogil:
    """Put on the end of its piece any coefficient that the rounding of y could have moved off it.

    Users test for exact zeros, so 1e-17 will not do. `n_free` and `hat_trace` are then completed.
    """
    cdef Py_ssize_t j
    cdef vec inside = splat(-a.has_total), near
    cdef vec error = larger(a.rounding, splat(FLOAT64_EPS / 2)) * a.size
    cdef mask low, high
    error = blend(
        a.tied, reference * splat(100 * PULL), error * larger(a.inflation, splat(1))
    )
    error = smaller(error, reference * splat(MAX_SNAP))
    for j in range(a.n):
        near = masked(less(splat(0), a.moved_norm[j]), error / a.moved_norm[j])
        if a.has_total:  # a snap must change neither the fit nor the sum
            near = smaller(
                reference * splat(MAX_SNAP) / a.norm[j],
                splat(4 * FLOAT64_EPS) * a.summed / a.weights[j],
            )
        low = at_most(exceeds_by(a.coef[j], a.floor[j]), near)
        high = at_most(-near, exceeds_by(a.coef[j], a.ceiling[j]))
        a.coef[j] = blend_num(
            (low | high) & (a.free[j] | a.aliased[j]),
            widen(blend(low, a.floor[j], a.ceiling[j])), a.coef[j],
        )
        inside += masked(is_inside(a, j), splat(1))
    a.n_free = smaller(larger(inside, splat(0)), a.n_free)
    a.hat_trace = larger(a.n_free - a.hat_trace, splat(0))


cdef int verify(ActiveSet* a, mask lanes) except -1 nogil:
    """Check `coef` in these lanes, settle any ties, and fill the results in the ActiveSet."""
    cdef Py_ssize_t j
    cdef vec extra_rounding, reference = a.y_norm, error = splat(0)
    cdef vec margin = splat(gradient_margin())
    for _ in range(1 + DOUBLE_DOUBLE):
        extra_rounding = want_borderline(a, margin)
        update_factor(a)
        measure_inverse(a)
        if not lane_bits(a.singular & lanes):
            break
        # The first margin was the worst case, and may have made too many coefficients borderline.
        # The inflation now tells how far errors really reach, so try again with that margin.
        margin = smaller(splat(4) * square_root(a.inflation + splat(a.n)), margin)
    for j in range(a.n):
        reference = larger(absolute(rounded(a.coef[j])) * a.norm[j], reference)
        error += absolute(rounded(a.step[j])) / a.moved_norm[j]
    # The trace gives a cheap bound on the step. The step itself is needed only if that fails.
    error *= a.inflation
    a.verified = lanes
    if lane_bits(lanes & (a.singular | ~at_most(error, reference * splat(MAX_STEP)))):
        a.verified &= ~solve_step(a)
        error = splat(0)
        for j in range(a.n):
            error += absolute(rounded(a.step[j])) * a.norm[j]
    for j in range(a.n if DOUBLE_DOUBLE else 0):
        a.aliased[j], a.tie[j] = no_lanes(), constant(0)
    # At zero, with a target of zeros, there is no rounding to amplify.
    a.amplification = masked(less(splat(0), a.size), larger(a.inflation, splat(1)) * extra_rounding)
    a.verified &= at_most(error, reference * splat(MAX_STEP)) & less(
        a.amplification, splat(MAX_DD_AMPLIFICATION if DOUBLE_DOUBLE else MAX_AMPLIFICATION)
    )
    if a.has_total:
        a.verified &= close_gap(a)
    for j in range(a.n if a.has_total else 0):
        # Huge penalties share out a total by their ratios, which MAX_PENALTY would have changed.
        a.verified &= less(larger(a.ridge[j], rounded(a.lasso[j])), splat(MAX_PENALTY))
        # The rounding of the sum falls on the eliminated coefficient, and must not harm the fit.
        a.verified &= ~is_eliminated(a, j) | at_most(
            a.rounding * a.summed / a.weights[j] * a.norm[j], reference * splat(MAX_SNAP)
        )
    a.tied = no_lanes()
    if not DOUBLE_DOUBLE:
        a.verified &= ~a.singular  # only double-double can tell a tie from a near one
    elif lane_bits(a.singular & a.verified):
        settle_ties(a, a.singular & a.verified, reference)
    snap_to_ends(a, reference)
    return 0
