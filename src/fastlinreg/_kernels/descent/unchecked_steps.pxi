# Unchecked steps: plain steps on small quadratics, with no test of convergence between them.
#
# Let u be the move since the first of these steps, over the root of the preconditioner. A step is
#
#     u <- (I - rate R H R) u + first_step - rate * level * R offset
#
# where R holds the roots, first_step is -rate R times the first gradient. The
# matrix is symmetric and fixed, so a step is one product, unrolled for each size. Its rounding
# is relative to u, not to the point, and every stretch starts from a fresh gradient.
#
# With centred columns the offset is 0, and two steps are one of the same form, with the matrix
# squared. A long stretch is halved in that way until few steps are left.

cdef extern from *:
    """
    #define MAX_UNROLLED 12 /* terms: as many as with_up_to_12 takes */
    """
    enum: MAX_UNROLLED

cdef struct Unchecked:
    vec matrix[MAX_UNROLLED * MAX_UNROLLED]  # its lower triangle, row after row
    vec first_step[MAX_UNROLLED]
    vec offsets[MAX_UNROLLED]
    vec rate, level_rate
    vec total[MAX_UNROLLED]  # u; this and the next two are updated
    vec level, moved


cdef inline void step_unchecked_as(
    int n, Unchecked* unchecked, int64_t steps, bint has_offsets
) noexcept nogil:
    cdef vec total[MAX_UNROLLED]
    cdef vec onward[MAX_UNROLLED]
    cdef vec level = unchecked.level, moved = unchecked.moved, lift, force
    cdef vec back = -unchecked.level_rate, decay = splat(1) + back
    cdef int i, j
    cdef int64_t _step
    for i in range(n):
        total[i] = unchecked.total[i]
    for _step in range(steps):
        force = -unchecked.rate * level
        for i in range(n):
            onward[i] = fmadd(
                unchecked.offsets[i], force, unchecked.first_step[i]
            ) if has_offsets else unchecked.first_step[i]
        for j in range(n):
            for i in range(n):
                onward[i] = fmadd(
                    unchecked.matrix[triangle(max(i, j)) + min(i, j)], total[j], onward[i]
                )
        lift = splat(1e-150)  # keeps a level that shrinks for ever from becoming subnormal
        for i in range(n):
            if has_offsets:
                lift = fmadd(unchecked.offsets[i], onward[i] - total[i], lift)
            total[i] = onward[i]
        moved = fmadd(back, level, moved)
        level = fmadd(decay, level, lift)
    for i in range(n):
        unchecked.total[i] = total[i]
    unchecked.level, unchecked.moved = level, moved


cdef inline void double_step(int n, Unchecked* unchecked) noexcept nogil:
    cdef vec whole[MAX_UNROLLED * MAX_UNROLLED]
    cdef vec first_step[MAX_UNROLLED]
    cdef vec total
    cdef int i, j, k
    for i in range(n):
        first_step[i] = unchecked.first_step[i]
        for j in range(i + 1):
            whole[i * n + j] = whole[j * n + i] = unchecked.matrix[triangle(i) + j]
    for i in range(n):
        for j in range(n):
            unchecked.first_step[i] = fmadd(
                whole[i * n + j], first_step[j], unchecked.first_step[i]
            )
        for j in range(i + 1):
            total = splat(0)
            for k in range(n):
                total = fmadd(whole[i * n + k], whole[j * n + k], total)
            unchecked.matrix[triangle(i) + j] = total
    unchecked.level_rate *= splat(2) - unchecked.level_rate


cdef void take_unchecked_steps(Unchecked* unchecked, int n, int64_t steps) noexcept nogil:
    cdef mask is_centred = ~no_lanes()
    cdef int64_t now
    cdef int i
    for i in range(n):
        is_centred &= equal(unchecked.offsets[i], splat(0))
        unchecked.total[i] = splat(0)
    if lane_bits(~is_centred):
        with_up_to_12(n, step_unchecked_as, unchecked, steps, True)
        return
    while steps:  # centred columns leave the level to itself
        now = steps % 2 if steps > 2 * n + 4 else steps
        with_up_to_12(n, step_unchecked_as, unchecked, now, False)
        steps = (steps - now) // 2
        if steps:
            with_up_to_12(n, double_step, unchecked)
