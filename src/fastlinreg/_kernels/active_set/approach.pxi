# The quick way to the minimum of one large problem, in float64 and without a total. lone.pxi
# includes this file. all.pxi gives the objective, and defines pieces and free coefficients.
#
# This is the active-set method of search.pxi, arranged so that each coefficient that is freed or
# fixed costs one update of the factor (updates.pxi):
#
# - Coefficients are released in batches, those that gain most first. A batch is twice as large as
#   the part of the last one that stayed free. So independent columns come in by the hundred, and
#   nearly dependent ones singly, as in Lawson and Hanson's method for non-negative least squares.
# - A Newton step is projected on the pieces, and halved until that lowers the objective most. One
#   step can therefore fix many coefficients, and the method cannot cycle.
# - The factor holds no null members. A dependent column is exchanged for a member, by a step along
#   its null vector.
#
# Nothing here decides a result. search() goes on from wherever this stops, and verify() checks.
# In this file, `step` holds minus the gradient of the free coefficients.

from libc.stdlib cimport qsort

cdef enum:
    MOST_HALVINGS = 6  # of a projected step

ctypedef struct Ranked:  # a coefficient with a number, by which a list of them can be sorted
    double value
    Py_ssize_t index


cdef int by_falling_value(const void* one, const void* other) noexcept nogil:
    cdef const Ranked* a = <const Ranked*>one
    cdef const Ranked* b = <const Ranked*>other
    return (a.value < b.value) - (b.value < a.value) or (a.index > b.index) - (b.index > a.index)


cdef void measure_gradient(ActiveSet* a) noexcept nogil:
    """Compute `descent`, `size` and `step`, from only the rows of G whose coefficient is not 0."""
    cdef Py_ssize_t j, n = a.n
    memcpy(a.descent, a.cross, n * sizeof(num))
    a.size = a.y_norm
    for j in range(n):
        if rounded(a.coef[j]) != 0:
            add_multiple(a.descent, negated(a.coef[j]), a.gram + j * n, n)
            a.size += absolute(rounded(a.coef[j])) * a.norm[j]
    for j in range(n):
        a.tolerance[j] = a.rounding * fmadd(a.norm[j], a.size, rounded(a.lasso[j]))
        a.step[j] = sub(a.descent[j], a.slope[j])


cdef Py_ssize_t release_batch(ActiveSet* a, Ranked* released, Py_ssize_t most) noexcept nogil:
    """Free up to `most` coefficients that gain, list them in `released`, and return their number.
    """
    cdef Py_ssize_t i, j, count = 0
    cdef double rate
    for j in range(a.n):
        rate = 0 if lane_bits(a.free[j]) else gain_of(a, j).rate
        if rate > a.tolerance[j] and a.norm[j] > 0:
            released[count] = Ranked(rate / a.norm[j], j)
            count += 1
            if most == 1 and count == 2:  # the best so far is enough, and needs no sort
                released[0], count = released[released[1].value > released[0].value], 1
    qsort(released, count, sizeof(Ranked), by_falling_value)
    for i in range(min(count, most)):
        j = released[i].index
        set_piece(a, j, ~no_lanes(), gain_of(a, j).positive)
        a.free[j], a.step[j] = ~no_lanes(), sub(a.descent[j], a.slope[j])
    return min(count, most)


cdef Py_ssize_t queue_free(ActiveSet* a, Ranked* queue) noexcept nogil:
    """List the free coefficients that the factor lacks after its members. Return the whole count.

    Those least likely to be fixed again come first, since a late member is cheaper to remove.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, count = 0
    cdef double value
    memcpy(a.wanted, a.free, a.n * sizeof(mask))
    for k in range(f.count):
        a.wanted[f.order[k]] = no_lanes()
    for j in range(a.n):
        if lane_bits(a.wanted[j]):
            if lane_bits(is_inside(a, j)):
                value = absolute(rounded(a.coef[j])) * a.norm[j]
            else:  # it has just been released
                value = -a.norm[j] / absolute(rounded(a.step[j]))
            queue[count] = Ranked(value if value == value else 0, j)
            count += 1
    qsort(queue, count, sizeof(Ranked), by_falling_value)
    for k in range(count):
        f.order[f.count + k] = queue[k].index
    return f.count + count


cdef inline double room_along(const ActiveSet* a, Py_ssize_t j, double move) noexcept nogil:
    """Return the multiple of `move` at which coefficient j meets the end of its piece."""
    if move == 0:
        return INFINITY
    return ((a.ceiling[j] if move > 0 else a.floor[j]) - rounded(a.coef[j])) / move


cdef double least_room(const ActiveSet* a, const double* moves, Py_ssize_t count) noexcept nogil:
    cdef double least = INFINITY
    cdef Py_ssize_t k
    for k in range(count):
        least = min(room_along(a, a.factor.order[k], moves[k]), least)
    return least


cdef double projected_length(ActiveSet* a, const double* moves, Ranked* cuts) noexcept nogil:
    """Choose the multiple of the Newton step whose projection has the lowest objective.

    With d the step, r minus the gradient and c what the projection adds, a multiple t changes the
    objective by (t**2 / 2 - t) r'd - (1 - t) r'c + c'Gc / 2. Few entries of c are not 0.
    """
    cdef const Py_ssize_t* order = a.factor.order
    cdef Py_ssize_t i, j, k, n_cuts, count = a.factor.count
    cdef double first = min(least_room(a, moves, count), 1.0), best = first, length = 1
    cdef double decrement = 0, lowest, change, value, cut, across
    for k in range(count):
        decrement += rounded(a.step[order[k]]) * moves[k]
    lowest = (first / 2 - 1) * first * decrement
    for _ in range(MOST_HALVINGS):
        if length <= first:
            break
        change, n_cuts = (length / 2 - 1) * length * decrement, 0
        for k in range(count):
            j = order[k]
            value = fmadd(length, moves[k], rounded(a.coef[j]))
            cut = min(max(value, a.floor[j]), a.ceiling[j]) - value
            if cut:
                across = cut * a.norm[j] * a.norm[j] / 2 - (1 - length) * rounded(a.step[j])
                for i in range(n_cuts):
                    across += cuts[i].value * rounded(a.gram[j * a.n + cuts[i].index])
                change += cut * across
                cuts[n_cuts] = Ranked(cut, j)
                n_cuts += 1
        if change < lowest:
            lowest, best = change, length
        elif best != first:
            break
        length /= 2
    return best


cdef bint move_and_fix(
    ActiveSet* a, const double* moves, Py_ssize_t count, double length
) noexcept nogil:
    """Take a multiple of `moves`, and fix what meets the end of its piece. Tell if anything did."""
    cdef Py_ssize_t j, k
    cdef double value, end
    cdef bint is_blocked = False
    for k in range(count):
        j = a.factor.order[k]
        value = end = fmadd(length, moves[k], rounded(a.coef[j]))
        if room_along(a, j, moves[k]) <= length:
            end = a.ceiling[j] if moves[k] > 0 else a.floor[j]
            add_multiple(a.step, widen(value - end), a.gram + j * a.n, a.n)
            a.free[j], is_blocked = no_lanes(), True
        a.coef[j] = widen(min(max(end, a.floor[j]), a.ceiling[j]))
    return is_blocked


cdef bint take_newton_step(ActiveSet* a, Ranked* scratch) noexcept nogil:
    """Take a projected Newton step on the members. Return whether it reached their minimum."""
    cdef FreeFactor* f = &a.factor
    cdef double* moves = <double*>f.work
    cdef Py_ssize_t k
    for k in range(f.count):
        moves[k] = rounded(a.step[f.order[k]])
    solve_with_factor(a, moves)
    cdef double length = projected_length(a, moves, scratch)
    for k in range(f.count):
        a.step[f.order[k]] = scaled(a.step[f.order[k]], 1 - length)
    return not move_and_fix(a, moves, f.count, length)


cdef bint take_null_step(ActiveSet* a) noexcept nogil:
    """Go downhill along the null vector of the coefficient that append_members() stopped at.

    Return False, without a move, unless the objective clearly falls up to the end of some piece.
    """
    cdef FreeFactor* f = &a.factor
    cdef double* moves = <double*>f.work
    cdef Py_ssize_t k, count = f.count + 1
    cdef double fall = 0, error = 0, curvature = rounded(f.table[f.count * a.n + f.count])
    memset(moves, 0, count * sizeof(double))
    moves[f.count] = 1
    solve_with_upper(a, moves, count)
    for k in range(count):
        fall += moves[k] * rounded(a.step[f.order[k]])
        error += absolute(moves[k]) * a.tolerance[f.order[k]]
    for k in range(count if fall < 0 else 0):
        moves[k] = -moves[k]
    cdef double length = least_room(a, moves, count)
    if not absolute(fall) > error + length * absolute(curvature):
        return False
    return move_and_fix(a, moves, count, length)


cdef int approach(ActiveSet* a, Ranked* scratch) except -1 nogil:
    """Move `coef` to the minimum or near it, and leave the factor of its free coefficients.

    `scratch` has 2 n elements.
    """
    cdef FreeFactor* f = &a.factor
    cdef Ranked* released = scratch + a.n
    cdef Py_ssize_t j, k, before, count, batch, n_released = 0, first_changed = a.n
    cdef bint is_waiting
    cdef double start = 0  # of the first coefficient that was released
    for k in range(f.count - 1, -1, -1):  # search() may have left null members
        if lane_bits(f.null[k]):
            f.count, f.n_inverted = k, min(f.n_inverted, k)
    make_feasible(a, ~no_lanes())
    measure_gradient(a)
    for _ in range(MAX_ROUNDS + MAX_ROUNDS_PER_TERM * a.n):
        first_changed = min(drop_fixed_members(a), first_changed)
        before, count = f.count, queue_free(a, scratch)
        append_members(a, count)
        count_work(a, 4 * a.n * count)
        if before == f.count < count:
            if take_null_step(a):
                continue
            break
        # Coefficients that were released behind a dependent one wait for a later batch.
        is_waiting = False
        for k in range(f.count, count):
            j = f.order[k]
            a.free[j] = is_inside(a, j)
            is_waiting |= lane_bits(a.free[j])
        if is_waiting or not take_newton_step(a, scratch):
            continue
        batch = 0 if n_released else f.count // 4
        for k in range(n_released):
            batch += 2 * lane_bits(a.free[released[k].index])
        if n_released == 1 and not batch and rounded(a.coef[released[0].index]) == start:
            break  # its gain was rounding
        measure_gradient(a)
        batch = min(batch, <Py_ssize_t>(a.most_free - f.count) // 2 if a.most_free < a.n else a.n)
        n_released = release_batch(a, released, max(batch, 1))
        if not n_released:
            break
        start = rounded(a.coef[released[0].index])
    return complete_factor(a, first_changed)
