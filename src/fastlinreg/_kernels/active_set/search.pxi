# The search for the set of free coefficients. all.pxi gives the objective and the method, and
# problem.pxi the types.
#
# Each round takes one Newton step on the free coefficients. Fixed coefficients are freed
# (*released*) only at the minimum over those that are free already, since freeing them sooner takes
# several times as many rounds.
#
# A lane starts *greedy*: it takes the whole Newton step, and fixes every coefficient that left its
# piece. That usually ends in a few rounds, but it can cycle. So a lane turns *careful* after
# GREEDY_ROUNDS, or when its free columns are dependent. A careful step stops at the first end of a
# piece that it meets, and the objective can then only fall.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes.

from libc.float cimport DBL_MAX

cdef enum:
    GREEDY_ROUNDS = 24
    MAX_IDLE_RELEASES = 5  # after so many in a row that move nothing, the gains are rounding
    # The search gives up after this many rounds, and so many more for each coefficient.
    MAX_ROUNDS = 100
    MAX_ROUNDS_PER_TERM = 20


cdef inline mask is_stationary(const ActiveSet* a, mask after_whole_step) noexcept nogil:
    """Return the lanes where the gradient of every free coefficient is within rounding of zero.

    Null members are exempt after a whole step, which has shown that they have nothing to gain.
    `wanted` serves as scratch.
    """
    cdef const FreeFactor* f = &a.factor
    cdef mask unconverged = no_lanes()
    cdef Py_ssize_t j, k
    for j in range(a.n):
        a.wanted[j] = a.free[j] & less(
            a.tolerance[j], absolute(rounded(sub(a.descent[j], a.slope[j])))
        )
    for k in range(f.count):
        a.wanted[f.order[k]] &= ~(f.null[k] & after_whole_step)
    for j in range(a.n):
        unconverged |= a.wanted[j]
    return ~unconverged


cdef inline mask release(ActiveSet* a, mask lanes, vec fraction) noexcept nogil:
    """Free the fixed coefficients whose gain is at least this fraction of the largest gain.

    Gains are compared for each unit of a column's norm, or of the total. Return the lanes where any
    coefficient was freed.
    """
    cdef Py_ssize_t j
    cdef Gain gain
    cdef mask gains, found = no_lanes()
    cdef vec least = splat(0)
    cdef const vec* unit = a.weights if a.has_total else a.norm
    cdef bint is_selective = lane_bits(lanes & less(splat(0), fraction))
    for j in range(a.n if is_selective else 0):
        gain = gain_of(a, j)
        gains = ~a.free[j] & less(a.tolerance[j], gain.rate)
        least = larger(masked(gains, gain.rate / unit[j] * fraction), least)
    for j in range(a.n if lane_bits(lanes) else 0):
        gain = gain_of(a, j)
        gains = lanes & ~a.free[j] & less(a.tolerance[j], gain.rate)
        if is_selective:
            gains &= ~less(gain.rate / unit[j], smaller(least, splat(DBL_MAX)))
        set_piece(a, j, gains, gain.positive)
        a.free[j] |= gains
        found |= gains
    return found


cdef inline vec room_for_step(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    """Return the multiple of `step` at which coefficient j meets the end of its piece."""
    cdef vec step = rounded(a.step[j])
    cdef vec end = blend(less(splat(0), step), a.ceiling[j], a.floor[j])
    return blend(
        a.free[j] & ~equal(step, splat(0)), larger(-exceeds_by(a.coef[j], end) / step, splat(0)),
        splat(INFINITY),
    )


ctypedef struct Move:  # what a step did
    mask blocked  # some coefficient reached the end of its piece, and was fixed
    mask moved  # the fit changed by more than rounding
    mask runs_away  # the step was unbounded, and no piece ended it


cdef inline Move take_step(ActiveSet* a, mask lanes, mask greedy, mask unbounded) noexcept nogil:
    """Move along `step`, and fix the coefficients that reach or pass the end of their piece.

    A greedy lane takes the whole step, and a careful lane stops at the first end.
    """
    cdef Py_ssize_t j
    cdef bint any_careful = lane_bits(lanes & ~greedy)
    cdef vec length = blend(unbounded, splat(INFINITY), splat(1)), longest = splat(0), step
    cdef mask meets, above, below
    cdef Move move
    move.blocked = move.moved = no_lanes()
    for j in range(a.n if any_careful else 0):
        length = blend(greedy, length, smaller(room_for_step(a, j), length))
    move.runs_away = lanes & ~is_finite(length)
    lanes &= ~move.runs_away
    for j in range(a.n):
        step = rounded(a.step[j])
        meets = ~greedy & at_most(room_for_step(a, j), length) if any_careful else no_lanes()
        longest = larger(absolute(step) * a.moved_norm[j], longest)
        a.coef[j] = blend_num(lanes, mul_add(widen(length), a.step[j], a.coef[j]), a.coef[j])
        above = less(splat(0), exceeds_by(a.coef[j], a.ceiling[j])) | (meets & less(splat(0), step))
        below = less(exceeds_by(a.coef[j], a.floor[j]), splat(0)) | (meets & less(step, splat(0)))
        meets = lanes & a.free[j] & (above | below)
        a.coef[j] = blend_num(meets, widen(blend(above, a.ceiling[j], a.floor[j])), a.coef[j])
        a.free[j] &= ~meets
        move.blocked |= meets
    move.moved = less(a.rounding * a.size, length * longest)
    return move


cdef mask meet_total(ActiveSet* a, mask lanes) noexcept nogil:
    """Let an eliminated coefficient meet the total. Return the lanes where it stays in its piece.
    """
    cdef mask has_free = no_lanes()
    cdef Py_ssize_t j
    for j in range(a.n):
        has_free |= a.free[j]
    if lane_bits(lanes & ~has_free):
        make_feasible(a, lanes & ~has_free)
    eliminate_one(a)
    return close_gap(a)


cdef int search(ActiveSet* a, mask live) except -1 nogil:
    """Move `coef` to the minimum in the `live` lanes, and leave `descent` at that point.

    A lane drops out when it is at its minimum or makes no progress. verify() tells which it was.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, rounds = 0
    cdef mask greedy = live, took_whole_step = no_lanes(), feasible = ~no_lanes()
    cdef mask stationary, released, unbounded, turns_careful
    cdef mask is_wide = less(a.most_free, splat(a.n))
    cdef vec idle = splat(0)  # how many releases in a row have moved nothing
    cdef Move move
    a.has_lasso = no_lanes()
    for j in range(a.n):
        a.has_lasso |= less(splat(0), rounded(a.lasso[j]))
    make_feasible(a, ~no_lanes())
    while True:
        if a.has_total:
            feasible = meet_total(a, live)
        find_descent(a)
        count_work(a, 4 * a.n * a.n)
        live &= less(idle, splat(MAX_IDLE_RELEASES))
        if rounds > MAX_ROUNDS + MAX_ROUNDS_PER_TERM * a.n:
            return 0
        stationary = is_stationary(a, took_whole_step) & feasible
        # A greedy lane frees every coefficient that gains, unless the columns outnumber the rank.
        # Other lanes free those that gain half as much as the best, or the best alone if idle.
        released = release(
            a, live & stationary,
            masked(~greedy | is_wide, blend(less(splat(0), idle), splat(1), splat(0.5))),
        )
        live &= released | ~stationary
        if not lane_bits(live):
            return 0
        idle += masked(stationary & released, splat(1))
        for j in range(a.n):
            a.wanted[j] = a.free[j] & ~is_eliminated(a, j)
            a.step[j] = sub(a.descent[j], a.slope[j])
        update_factor(a)
        unbounded = solve_step(a) & live
        rounds += 1
        # Among dependent columns, a whole step would go astray.
        turns_careful = greedy & (unbounded if rounds <= GREEDY_ROUNDS else live)
        for k in range(f.count):
            turns_careful |= greedy & live & f.null[k]
        greedy &= ~turns_careful
        move = take_step(a, live & (feasible | greedy), greedy, unbounded)
        took_whole_step = ~move.blocked & feasible & ~unbounded
        idle = masked(~move.moved, idle + masked(~move.blocked & ~released, splat(1)))
        live &= ~move.runs_away
        if a.has_total and lane_bits(live & ~greedy & ~feasible):
            make_feasible(a, live & ~greedy & ~feasible)
