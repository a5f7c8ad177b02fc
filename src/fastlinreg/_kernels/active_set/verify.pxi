# Checking the point that search() found.
#
# It is the exact minimum of a problem whose gradient differs by what is left of the optimality
# conditions. A fixed coefficient that meets its condition by a clear margin is fixed in the true
# solution too. The others are *doubtful*, and count as free. The Newton step on all those is then
# the error, and the trace of their inverse tells what rounding may add to it.

cdef extern from *:
    """
    #define MAX_STEP 2e-9 /* a fifth of the promise */
    #define MAX_SNAP 1e-10
    /* The amplification that keeps the promise of 1e-8, in float64 and in double-double. */
    #define MAX_AMPLIFICATION 4.5e5
    #define MAX_DD_AMPLIFICATION 4e22
    """
    const double MAX_STEP, MAX_SNAP, MAX_AMPLIFICATION, MAX_DD_AMPLIFICATION


cdef inline vec want_doubtful(ActiveSet* a, vec margin) noexcept nogil:
    """Also leave the unmet conditions in `step`. Return their tolerance beside the usual one."""
    cdef Py_ssize_t j
    cdef Gain gain
    cdef mask doubtful
    cdef vec blur = splat(0), excess = splat(1), size = a.y_norm, doubt
    for j in range(a.n):
        size = fmadd(absolute(rounded(a.coef[j])), a.norm[j], size)
    # By the rank rule, a column that depends on free ones has only this much of a gradient.
    for j in range(a.n if lane_bits(~a.penalised) else 0):
        blur = larger(masked(less(splat(0), a.norm[j]), a.noise[j] / (a.norm[j] * a.norm[j])), blur)
    blur = masked(~a.penalised, square_root(smaller(blur, splat(1))) * a.size * splat(4))
    for j in range(a.n):
        gain = gain_of(a, j)
        doubt = fmadd(blur, a.moved_norm[j], doubt_of(a, j, margin))
        doubtful = ~a.free[j] & at_most(-doubt, gain.rate)
        set_piece(a, j, doubtful, gain.positive)
        a.wanted[j] = (a.free[j] | doubtful) & ~is_eliminated(a, j)
        a.step[j] = masked_num(a.free[j] | less(splat(0), gain.rate), sub(a.descent[j], a.slope[j]))
        if a.has_total or a.lasso_rounding:
            doubt = fmadd(rounded(a.lasso[j]), splat(a.lasso_rounding / 8), a.tolerance[j])
            doubt /= a.rounding * a.moved_norm[j] * size
            excess = larger(masked(a.wanted[j] & less(splat(0), a.moved_norm[j]), doubt), excess)
    return excess


cdef inline void sum_diagonal(int size, ActiveSet* a) noexcept nogil:
    """That of the inverse, by place in the list. It goes to the factor's `work`."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t i, k, n = size or a.n
    cdef vec held[MAX_SMALL]
    cdef vec* diagonal = &held[0] if size else <vec*>f.work
    cdef vec part
    if size:
        invert_few(size, f)
    for k in range(size or f.count):
        diagonal[k] = splat(0)
        for i in range(k + 1):
            part = rounded(f.inverse[k * n + i])
            diagonal[i] = fmadd(part * part, rounded(f.reciprocal[k]), diagonal[i])
    copy_vectors(<vec*>f.work, diagonal, size)


cdef inline int measure_inverse(ActiveSet* a) except -1 nogil:
    cdef Factor* f = &a.factor
    cdef Py_ssize_t i, j, k, n = a.n
    cdef vec taken, eliminated_ridge = splat(0), shrinkage = splat(0)
    cdef vec inflation = splat(0), n_free = splat(0)
    cdef const vec* diagonal = <vec*>f.work
    cdef mask singular = no_lanes()
    for j in range(n):
        a.inverse_diagonal[j] = splat(0)
        eliminated_ridge = blend(is_eliminated(a, j), a.ridge[j], eliminated_ridge)
    if has_few(a):
        with_up_to_8(<int>n, sum_diagonal, a)
    else:
        invert_rows(a, f.count)
        sum_diagonal(0, a)
    for k in range(f.count):
        if a.has_total:
            taken = splat(0)
            for i in range(k + 1):
                taken += masked(f.member[i], rounded(f.inverse[k * n + i]) * a.ratio[f.order[i]])
            taken *= taken * rounded(f.reciprocal[k])
            shrinkage += masked(f.member[k], taken * eliminated_ridge)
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
    """Put on its end any coefficient that the rounding of y could have moved off it."""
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
        if a.has_total:  # in very large units, what the sum cannot see may still carry the fit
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
    cdef Py_ssize_t j
    cdef vec excess, reference = a.y_norm, error = splat(0), margin = splat(doubt_margin())
    for _ in range(1 + DOUBLE_DOUBLE):
        excess = want_doubtful(a, margin)
        update_factor(a)
        measure_inverse(a)
        if not lane_bits(a.singular & lanes):
            break
        # A narrow lead is no tie. The margin that errors can really cross is now known.
        margin = smaller(splat(4) * square_root(a.inflation + splat(a.n)), margin)
    for j in range(a.n):
        reference = larger(absolute(rounded(a.coef[j])) * a.norm[j], reference)
        error += absolute(rounded(a.step[j])) / a.moved_norm[j]
    # The trace bounds the step, and that is mostly enough.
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
    a.amplification = masked(less(splat(0), a.size), larger(a.inflation, splat(1)) * excess)
    a.verified &= at_most(error, reference * splat(MAX_STEP)) & less(
        a.amplification, splat(MAX_DD_AMPLIFICATION if DOUBLE_DOUBLE else MAX_AMPLIFICATION)
    )
    if a.has_total:
        a.verified &= close_gap(a)
    for j in range(a.n if a.has_total else 0):
        # Penalties share out a total by their ratios, which one that was cut off has lost.
        a.verified &= less(larger(a.ridge[j], rounded(a.lasso[j])), splat(MAX_PENALTY))
        # The sum's rounding falls on one coefficient.
        a.verified &= ~is_eliminated(a, j) | at_most(
            a.rounding * a.summed / a.weights[j] * a.norm[j], reference * splat(MAX_SNAP)
        )
    a.tied = no_lanes()
    if not DOUBLE_DOUBLE:
        a.verified &= ~a.singular
    elif lane_bits(a.singular & a.verified):
        settle_ties(a, a.singular & a.verified, reference)
    snap_to_ends(a, reference)
    return 0
