# Standard errors under a half-life, from summaries alone.
#
# A half-life multiplies each row's weight by a decay d. An old row is less relevant, but no
# noisier, so d is not a precision weight and the usual formulas would give far too narrow
# intervals. Let D and W be the diagonal matrices of the decays and of the caller's weights. With
# A = X'DWX and B = X'D^2WX,
#
#     sigma^2 = RSS / (sum(d) - trace(inv(A) B)),    cov = sigma^2 inv(A) B inv(A).
#
# A is the summary (summary.pxi) that the `Solver` (solve.pxi) has solved. B is the summary of the
# same rows at half the half-life, called `recent` here. The results go to the array of sums that
# residual_pass.pxi defines, so that answer.pxi treats them like any other sandwich.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows. A *slot* is the constant or
# one term.

cdef extern from *:
    """
    /* A column has decayed away once the mean decay of its sum of squares is under 2^-100. */
    #define DECAYED 0x1p-100
    /* Under this mean decay, a column varies in old rows, while noise would vary in all. */
    #define FADING 1e-4
    /* The divisor of RSS keeps its digits while it is at least this share of sum(d). */
    #define MIN_DIVISOR 1e-4
    """
    const double DECAYED, FADING, MIN_DIVISOR


cdef inline mask has_decayed(
    vec squares, vec recent_squares, const Summary* s, const Summary* recent, double limit
) noexcept nogil:
    """The lanes where the mean decay of the rows behind a sum of squares is under `limit`."""
    return at_most(
        recent_squares * rounded(s.weight[0]), squares * rounded(recent.weight[0]) * splat(limit)
    )


cdef void clear_decayed(
    const ModelView* model, const Summary* s, const Summary* recent
) noexcept nogil:
    """Make each term of `s` a constant if it varies only in rows that have decayed away."""
    cdef Py_ssize_t i, j
    cdef mask constant_now, zero_now
    cdef num* entry
    for j in range(model.n_terms):
        constant_now = has_decayed(
            centred_squares(s, j), centred_squares(recent, j), s, recent, DECAYED
        )
        if not lane_bits(constant_now):
            continue
        zero_now = has_decayed(total_squares(s, j), total_squares(recent, j), s, recent, DECAYED)
        s.origin[j], s.mean[j] = masked(~zero_now, s.origin[j]), masked_num(~zero_now, s.mean[j])
        for i in range(model.width):
            entry = entry_of(s.gram, i, j)
            entry[0] = masked_num(~constant_now, entry[0])


cdef enum:  # which factors of a product a @ b.T are lower triangles
    LEFT_LOWER
    RIGHT_LOWER
    LEFT_LOWER_RIGHT_UPPER


cdef inline void multiply_square(
    num* out, const num* a, Factors b, Py_ssize_t size, int shape, bint whole, int side
) noexcept nogil:
    """Write the lower triangle of a @ b.T, or the `whole` product, for square matrices.

    `shape` says which factors are triangular, so that their zeros are skipped. The product is
    computed in tiles whose `side` is a constant.
    """
    cdef num sums[NUM_TILE * NUM_TILE]
    cdef Py_ssize_t rows[NUM_TILE]
    cdef Py_ssize_t columns[NUM_TILE]
    cdef Py_ssize_t top, left, k, start, stop
    cdef int i, j
    for top in range((size + side - 1) // side):
        for left in range((size + side - 1) // side if whole else top + 1):
            for i in range(side):  # a tile on the edge repeats its last row or column
                rows[i], columns[i] = min(top * side + i, size - 1), min(left * side + i, size - 1)
                for j in range(side):
                    sums[i * side + j] = constant(0)
            start = columns[0] if shape == LEFT_LOWER_RIGHT_UPPER else 0
            stop = columns[side - 1] if shape == RIGHT_LOWER else rows[side - 1]
            for k in range(start, stop + 1):
                for i in range(side):
                    for j in range(side):
                        sums[i * side + j] = accumulate(
                            a[rows[i] * size + k], b.first[columns[j] * b.across + k * b.down],
                            sums[i * side + j],
                        )
            for i in range(side):
                for j in range(side):
                    out[rows[i] * size + columns[j]] = settle(sums[i * side + j])


cdef inline void sum_decayed(
    const Solver* solver, const Summary* recent, vec* sums, bint keep_meat, num* scratch, int side
) noexcept nogil:
    """Fill the sums that a pass over the rows would give, from the solver's basis and `recent`.

    `recent` must be written over the solver's own columns. `scratch` has room for two square
    matrices of the slots.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t i, j, slots = solver.n_slots
    cdef num* meat = scratch  # B, and then basis @ B @ basis.T
    cdef num* product = scratch + slots * slots
    cdef num* means = product  # of the slots, about the solver's origin
    cdef const num* raw = solver.raw_basis
    cdef bint dense = has_changed_basis(solver)
    cdef num total
    cdef vec ratio = (
        solver.given.weight_scale[0] / recent.weight_scale[0] if DOUBLE_DOUBLE else splat(1)
    )
    cdef vec trace = splat(0)
    means[0] = constant(1)
    for j in range(model.n_terms):
        means[j + 1] = add(
            difference(recent.origin[j], solver.summary.origin[j] if model.intercept else splat(0)),
            recent.mean[j],
        )
    for i in range(slots):
        total = mul(means[i], recent.weight[0])
        meat[i * slots] = meat[i] = scaled(total, ratio)
        for j in range(1, i + 1):
            meat[i * slots + j] = meat[j * slots + i] = scaled(
                mul_add(total, means[j], recent.gram[triangle(i - 1) + j - 1]), ratio
            )
    multiply_square(
        product, solver.local_basis, Factors(meat, slots, 1), slots, LEFT_LOWER, whole=False,
        side=side,
    )
    multiply_square(
        meat, product, Factors(solver.local_basis, slots, 1), slots, RIGHT_LOWER, whole=False,
        side=side,
    )
    for i in range(slots):
        trace += rounded(meat[i * slots + i])
        for j in range(i + 1 if keep_meat else 0):
            sums[SUM_VARIANCES + slots + triangle(i) + j] = rounded(meat[i * slots + j])
        # A quadratic form is twice that of the lower triangle with half the diagonal.
        meat[i * slots + i] = scaled(meat[i * slots + i], splat(0.5))
        for j in range(i + 1, min(i + side, slots)):
            meat[i * slots + j] = constant(0)
    multiply_square(
        product, meat, Factors(raw, 1, slots), slots,
        LEFT_LOWER if dense else LEFT_LOWER_RIGHT_UPPER, dense, side,
    )
    for j in range(slots):
        total = constant(0)
        for i in range(0 if dense else j, slots):
            total = mul_add(product[i * slots + j], raw[i * slots + j], total)
        sums[SUM_VARIANCES + j] = splat(2) * rounded(total)
    sums[SUM_DECAY] = solver.given.decayed_count[0]
    sums[SUM_SQUARED_DECAY] = recent.decayed_count[0]
    sums[SUM_DECAYED_LEVERAGE] = trace
    sums[SUM_LEVERED] = splat(0)


cdef inline vec effective_rows_of(const vec* sums) noexcept nogil:
    """Kish's effective sample size, sum(d)**2 / sum(d**2)."""
    return sums[SUM_DECAY] * (sums[SUM_DECAY] / sums[SUM_SQUARED_DECAY])


cdef inline mask is_divisor_accurate(const Solver* solver, const vec* sums) noexcept nogil:
    """The lanes where the divisor of RSS has not cancelled, or is not used."""
    return less(sums[SUM_DECAYED_LEVERAGE], sums[SUM_DECAY] * splat(1 - MIN_DIVISOR)) | ~less(
        solver.hat_trace if solver.any_penalty else solver.rank, effective_rows_of(sums)
    )


cdef inline mask is_decay_accurate(
    const Solver* solver, const Summary* recent, const vec* sums
) noexcept nogil:
    """The lanes where float64 may answer: the divisor is accurate, and no column has decayed away.
    """
    cdef const Summary* s = &solver.given
    cdef mask accurate = is_divisor_accurate(solver, sums)
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        accurate &= ~less(splat(0), centred_squares(s, j)) | ~has_decayed(
            centred_squares(s, j), centred_squares(recent, j), s, recent, DECAYED
        )
    return accurate | ~solver.enough
