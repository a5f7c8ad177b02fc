# Inference under a half-life. An old row is less relevant, not noisier, so its decay d is no
# precision weight. With A = X'DWX and B = X'D^2WX,
#
#     sigma^2 = RSS / (sum(d) - trace(inv(A) B)),    cov = sigma^2 inv(A) B inv(A).
#
# B is the summary of the same rows at half the half-life, called `recent` here.

cdef extern from *:
    """
    /* A column has faded away once the mean decay of its sum of squares is under 2^-100. */
    #define FADED 0x1p-100
    """
    const double FADED


cdef inline mask has_faded(
    vec squares, vec recent_squares, const Summary* s, const Summary* recent
) noexcept nogil:
    return at_most(
        recent_squares * rounded(s.weight[0]), squares * rounded(recent.weight[0]) * splat(FADED)
    )


cdef inline mask any_faded(
    const ModelView* model, const Summary* s, const Summary* recent
) noexcept nogil:
    cdef mask faded = no_lanes()
    cdef Py_ssize_t j
    for j in range(model.n_terms):
        faded |= less(splat(0), centred_squares(s, j)) & has_faded(
            centred_squares(s, j), centred_squares(recent, j), s, recent
        )
    return faded


cdef void clear_faded(
    const ModelView* model, const Summary* s, const Summary* recent
) noexcept nogil:
    """Make constant the terms that vary only in rows that have faded away."""
    cdef Py_ssize_t i, j
    cdef mask constant_now, zero_now
    cdef num* entry
    for j in range(model.n_terms):
        constant_now = has_faded(centred_squares(s, j), centred_squares(recent, j), s, recent)
        if not lane_bits(constant_now):
            continue
        zero_now = has_faded(total_squares(s, j), total_squares(recent, j), s, recent)
        s.origin[j], s.mean[j] = keep(~zero_now, s.origin[j]), kept(~zero_now, s.mean[j])
        for i in range(model.width):
            entry = entry_of(s.gram, i, j)
            entry[0] = kept(~constant_now, entry[0])


cdef inline void sum_decayed(
    const Solver* solver, const Summary* recent, vec* sums, bint keep_meat, num* scratch
) noexcept nogil:
    """Fill the sums that a pass over the rows would, from the solver's basis and `recent`.

    That is over the solver's columns. `scratch` has room for 2 * slots * (slots + 1) numbers.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t i, j, k, n_plain, slots = solver.n_slots, first = 1 - model.intercept
    cdef num* means = scratch  # of the slots, about the solver's origin
    cdef num* row = means + slots
    cdef num* meat = row + slots  # basis @ B @ basis.T, both triangles
    cdef num* level = meat + slots * slots  # each basis vector's mean
    cdef const num* basis
    cdef num total, along
    cdef vec ratio = solver.given.weight_scale[0] / recent.weight_scale[0] if DOUBLED else splat(1)
    cdef vec trace = splat(0)
    means[0] = constant(1)
    for j in range(model.n_terms):
        means[j + 1] = add(
            difference(recent.origin[j], solver.summary.origin[j] if model.intercept else splat(0)),
            recent.mean[j],
        )
    for i in range(first, slots):
        basis = solver.local_basis + i * slots
        level[i] = dot(basis, means, i + 1)
        along = mul(level[i], recent.weight[0])
        for j in range(i):
            total = constant(0)
            for k in range(i):
                total = accumulate(basis[k + 1], entry_of(recent.gram, j, k)[0], total)
            row[j] = settle(total)
        for j in range(first, i + 1):
            total = mul_add(along, level[j], dot(solver.local_basis + j * slots + 1, row, j))
            meat[i * slots + j] = meat[j * slots + i] = scaled(total, ratio)
        trace += rounded(meat[i * slots + i])
    sums[SUM_DECAY] = solver.given.decayed_count[0]
    sums[SUM_SQUARED_DECAY] = recent.decayed_count[0]
    sums[SUM_DECAYED_LEVERAGE] = trace
    sums[SUM_LEVERED] = splat(0)
    for j in range(first, slots):
        n_plain = first if has_changed_basis(solver) else j  # the first vector that moves j
        total = constant(0)
        for i in range(n_plain, slots):
            along = constant(0)
            for k in range(n_plain, i):
                along = accumulate(meat[i * slots + k], solver.plain_basis[k * slots + j], along)
            along = settle(along)
            along = mul_add(
                meat[i * slots + i], solver.plain_basis[i * slots + j], add(along, along)
            )
            total = mul_add(along, solver.plain_basis[i * slots + j], total)
        sums[SUM_VARIANCES + j] = rounded(total)
    for i in range(slots if keep_meat else 0):
        for j in range(i + 1):
            sums[SUM_VARIANCES + slots + triangle(i) + j] = (
                rounded(meat[i * slots + j]) if j >= first else splat(0)
            )


cdef inline vec effective_rows_of(const vec* sums) noexcept nogil:
    return sums[SUM_DECAY] * (sums[SUM_DECAY] / sums[SUM_SQUARED_DECAY])


cdef inline mask is_divisor_accurate(const Solver* solver, const vec* sums) noexcept nogil:
    """The lanes where the divisor of RSS has not cancelled, or is not used."""
    return less(sums[SUM_DECAYED_LEVERAGE], sums[SUM_DECAY] * splat(1 - 1e-4)) | ~less(
        solver.hat_trace if solver.any_penalty else solver.rank, effective_rows_of(sums)
    )
