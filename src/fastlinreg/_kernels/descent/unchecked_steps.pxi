# Unchecked steps: many plain steps on small quadratics, with no test of convergence between them.
#
# For a few terms, testing a step costs more than taking it. `Descent.try_unchecked` in steps.pxi
# decides how many steps are safe, and checks afterwards. The header of that file defines the
# symbols. Each lane of a `vec` (../vec.pxi) holds a different problem.
#
# Let R be the diagonal matrix of the preconditioner's square roots, and let R u be the total move
# since the first of these steps. One plain step is then
#
#     u <- (I - rate R H R) u + first_step - rate * level * R offset
#
# where first_step is -rate R times the first gradient. The matrix is symmetric and fixed, so a step
# is one product, which ../sizes.pxi unrolls for each size. Rounding errors are relative to u and
# not to the point, and every stretch of steps starts from a fresh gradient.
#
# With centred columns the offset is 0. Two steps u <- Mu + f are then one step
# u <- M^2 u + (Mf + f). Repeated squaring makes the cost of a stretch about the logarithm of its
# length.

cdef extern from *:
    """
    #define MAX_UNROLLED 12 /* terms: as many as with_up_to_12 takes */
    """
    enum: MAX_UNROLLED

cdef double LEVEL_FLOOR = 1e-150  # added to the level, so that it never becomes subnormal and slow

cdef struct Unchecked:
    vec matrix[MAX_UNROLLED * MAX_UNROLLED]  # the lower triangle of M, row after row
    vec first_step[MAX_UNROLLED]
    vec offsets[MAX_UNROLLED]  # R offset
    vec rate, level_rate  # the second is rate * level_precond
    vec total[MAX_UNROLLED]  # u. The steps update this and the next two fields.
    vec level, moved


cdef inline void step_unchecked_as(
    int n, Unchecked* unchecked, int64_t steps, bint has_offsets
) noexcept nogil:
    """Take these steps. `n` and `has_offsets` are constants wherever this is inlined."""
    cdef vec total[MAX_UNROLLED]
    cdef vec updated[MAX_UNROLLED]
    cdef vec level = unchecked.level, moved = unchecked.moved, level_move, level_pull
    cdef vec minus_rate = -unchecked.level_rate, decay = splat(1) + minus_rate
    cdef int i, j
    cdef int64_t _step
    for i in range(n):
        total[i] = unchecked.total[i]
    for _step in range(steps):
        level_pull = -unchecked.rate * level
        for i in range(n):
            updated[i] = fmadd(
                unchecked.offsets[i], level_pull, unchecked.first_step[i]
            ) if has_offsets else unchecked.first_step[i]
        for j in range(n):
            for i in range(n):
                updated[i] = fmadd(
                    unchecked.matrix[triangle(max(i, j)) + min(i, j)], total[j], updated[i]
                )
        level_move = splat(LEVEL_FLOOR)
        for i in range(n):
            if has_offsets:
                level_move = fmadd(unchecked.offsets[i], updated[i] - total[i], level_move)
            total[i] = updated[i]
        moved = fmadd(minus_rate, level, moved)
        level = fmadd(decay, level, level_move)
    for i in range(n):
        unchecked.total[i] = total[i]
    unchecked.level, unchecked.moved = level, moved


cdef inline void double_step(int n, Unchecked* unchecked) noexcept nogil:
    """Replace the step by one that does the work of two. The offsets must be 0."""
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
    """Start from u = 0, and take these steps for `n` terms."""
    cdef mask is_centred = ~no_lanes()
    cdef int64_t now
    cdef int i
    for i in range(n):
        is_centred &= equal(unchecked.offsets[i], splat(0))
        unchecked.total[i] = splat(0)
    if lane_bits(~is_centred):
        with_up_to_12(n, step_unchecked_as, unchecked, steps, True)
        return
    while steps:  # take the odd step and halve the rest, until a squaring would save too few
        now = steps % 2 if steps > 2 * n + 4 else steps
        with_up_to_12(n, step_unchecked_as, unchecked, now, False)
        steps = (steps - now) // 2
        if steps:
            with_up_to_12(n, double_step, unchecked)
