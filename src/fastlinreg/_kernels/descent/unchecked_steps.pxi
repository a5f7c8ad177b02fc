# Unchecked steps: plain steps on small quadratics, with no test of convergence between them.
#
# Let u be the move since the first of these steps, over the root of the preconditioner. A step is
#
#     u <- (I - rate R H R) u + push - rate * level * lean
#
# where R holds the roots, push is -rate R times the first gradient, and lean is R offset. The
# matrix is symmetric and fixed, so a step is one product, unrolled for each size. Its rounding
# is relative to u, not to the point, and every stretch starts from a fresh gradient.

cdef extern from *:
    """
    #define MAX_UNROLLED 12 /* terms: as many as with_up_to_12 takes */
    """
    enum: MAX_UNROLLED

cdef struct Unchecked:
    vec matrix[MAX_UNROLLED * MAX_UNROLLED]  # its lower triangle, row after row
    vec push[MAX_UNROLLED]
    vec lean[MAX_UNROLLED]
    vec way[MAX_UNROLLED]  # u at the end
    vec rate, level_rate
    vec level, travel  # updated


cdef inline void step_unchecked_as(
    int n, Unchecked* unchecked, int64_t steps, bint leans
) noexcept nogil:
    cdef vec way[MAX_UNROLLED]
    cdef vec onward[MAX_UNROLLED]
    cdef vec level = unchecked.level, travel = unchecked.travel, lift, force
    cdef vec back = -unchecked.level_rate, decay = splat(1) + back
    cdef int i, j
    cdef int64_t _step
    for i in range(n):
        way[i] = splat(0)
    for _step in range(steps):
        force = -unchecked.rate * level
        for i in range(n):
            onward[i] = fused(
                unchecked.lean[i], force, unchecked.push[i]
            ) if leans else unchecked.push[i]
        for j in range(n):
            for i in range(n):
                onward[i] = fused(
                    unchecked.matrix[triangle(max(i, j)) + min(i, j)], way[j], onward[i]
                )
        lift = splat(1e-150)  # keeps a level that shrinks for ever from becoming subnormal
        for i in range(n):
            if leans:
                lift = fused(unchecked.lean[i], onward[i] - way[i], lift)
            way[i] = onward[i]
        travel = fused(back, level, travel)
        level = fused(decay, level, lift)
    for i in range(n):
        unchecked.way[i] = way[i]
    unchecked.level, unchecked.travel = level, travel


cdef void take_unchecked_steps(Unchecked* unchecked, int n, int64_t steps) noexcept nogil:
    cdef mask upright = ~no_lanes()
    cdef int i
    for i in range(n):
        upright &= equal(unchecked.lean[i], splat(0))
    if lane_bits(~upright):
        with_up_to_12(n, step_unchecked_as, unchecked, steps, True)
    else:  # centred columns leave the level to itself
        with_up_to_12(n, step_unchecked_as, unchecked, steps, False)
