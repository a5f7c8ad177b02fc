# Coasting: plain steps on small bowls, with nothing measured between them.
#
# Let u be the way gone since the first of these steps, over the root of the gain. Then a step is
#
#     u <- (I - rate R H R) u + push - rate * level * lean
#
# where R holds the roots, push is -rate R times the first gradient, and lean is R offset. The
# matrix is symmetric and fixed, so a step is one product, unrolled for each size. Its rounding
# is relative to u, not to the point, and every stretch starts from a fresh gradient.

cdef extern from *:
    """
    #define MOST_COASTING 12 /* terms: as many as with_up_to_12 takes */
    """
    enum: MOST_COASTING

cdef struct Coast:
    vec matrix[MOST_COASTING * MOST_COASTING]  # its lower triangle, row after row
    vec push[MOST_COASTING]
    vec lean[MOST_COASTING]
    vec way[MOST_COASTING]  # u at the end
    vec rate, level_rate
    vec level, travel  # updated


cdef inline void coast_as(int n, Coast* coast, int64_t steps, bint leans) noexcept nogil:
    cdef vec way[MOST_COASTING]
    cdef vec onward[MOST_COASTING]
    cdef vec level = coast.level, travel = coast.travel, lift, force
    cdef vec back = -coast.level_rate, decay = splat(1) + back
    cdef int i, j
    cdef int64_t _step
    for i in range(n):
        way[i] = splat(0)
    for _step in range(steps):
        force = -coast.rate * level
        for i in range(n):
            onward[i] = fused(coast.lean[i], force, coast.push[i]) if leans else coast.push[i]
        for j in range(n):
            for i in range(n):
                onward[i] = fused(coast.matrix[triangle(max(i, j)) + min(i, j)], way[j], onward[i])
        lift = splat(1e-150)  # keeps a level that shrinks for ever from becoming subnormal
        for i in range(n):
            if leans:
                lift = fused(coast.lean[i], onward[i] - way[i], lift)
            way[i] = onward[i]
        travel = fused(back, level, travel)
        level = fused(decay, level, lift)
    for i in range(n):
        coast.way[i] = way[i]
    coast.level, coast.travel = level, travel


cdef void take_coasting_steps(Coast* coast, int n, int64_t steps) noexcept nogil:
    cdef mask upright = ~no_lanes()
    cdef int i
    for i in range(n):
        upright &= equal(coast.lean[i], splat(0))
    if lane_bits(~upright):
        with_up_to_12(n, coast_as, coast, steps, True)
    else:  # centred columns leave the level to itself
        with_up_to_12(n, coast_as, coast, steps, False)
