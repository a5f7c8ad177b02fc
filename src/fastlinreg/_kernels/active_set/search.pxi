# Finding the free coefficients.
#
# Coefficients are freed only at the minimum over those that are free already. The first rounds are
# *greedy*: a whole Newton step, which fixes every coefficient that left its piece. That mostly ends
# in a few rounds, but can cycle. A lane that has not ended goes on by the primal active-set method,
# whose steps stop at the first end that they meet. The objective then only falls.

cdef enum:
    GREEDY_ROUNDS = 24
    MAX_IDLE_RELEASES = 5  # in a row, that move nothing: what is left is rounding


cdef inline mask is_stationary(const ActiveSet* a, mask after_whole_step) noexcept nogil:
    """A whole step has shown that the null coefficients have nothing to gain."""
    cdef const Factor* f = &a.factor
    cdef mask restless = no_lanes()
    cdef Py_ssize_t j, k
    for j in range(a.n):
        a.wanted[j] = a.free[j] & less(
            a.tolerance[j], absolute(rounded(sub(a.descent[j], a.slope[j])))
        )
    for k in range(f.count):
        a.wanted[f.order[k]] &= ~(f.null[k] & after_whole_step)
    for j in range(a.n):
        restless |= a.wanted[j]
    return ~restless


cdef inline mask release(ActiveSet* a, mask lanes, vec share) noexcept nogil:
    """Free those that gain at least this share of the most. Return the lanes that have any."""
    cdef Py_ssize_t j
    cdef Gain gain
    cdef mask gains, found = no_lanes()
    cdef vec least = splat(0)
    cdef const vec* unit = a.weights if a.has_total else a.norm
    cdef bint is_choosy = lane_bits(lanes & less(splat(0), share))
    for j in range(a.n if is_choosy else 0):
        gain = gain_of(a, j)
        gains = ~a.free[j] & less(a.tolerance[j], gain.rate)
        least = larger(masked(gains, gain.rate / unit[j] * share), least)
    for j in range(a.n if lane_bits(lanes) else 0):
        gain = gain_of(a, j)
        gains = lanes & ~a.free[j] & less(a.tolerance[j], gain.rate)
        if is_choosy:
            gains &= ~less(gain.rate / unit[j], smaller(least, splat(1e300)))
        set_piece(a, j, gains, gain.positive)
        a.free[j] |= gains
        found |= gains
    return found


cdef inline vec room_for_step(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    """The length of the step at which a coefficient meets the end of its piece."""
    cdef vec step = rounded(a.step[j])
    cdef vec end = blend(less(splat(0), step), a.ceiling[j], a.floor[j])
    return blend(
        a.free[j] & ~equal(step, splat(0)), larger(-exceeds_by(a.coef[j], end) / step, splat(0)),
        splat(INFINITY),
    )


ctypedef struct Move:
    mask blocked  # some coefficient was fixed
    mask moved  # by more than rounding
    mask lost  # nothing ended an endless step


cdef inline Move take_step(ActiveSet* a, mask lanes, mask greedy, mask endless) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint any_careful = lane_bits(lanes & ~greedy)
    cdef vec length = blend(endless, splat(INFINITY), splat(1)), longest = splat(0), step
    cdef mask meets, above, below
    cdef Move move
    move.blocked = move.moved = no_lanes()
    for j in range(a.n if any_careful else 0):
        length = blend(greedy, length, smaller(room_for_step(a, j), length))
    move.lost = lanes & ~is_finite(length)
    lanes &= ~move.lost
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
    """Eliminate a coefficient, and return the lanes where it is then within its piece."""
    cdef mask has_free = no_lanes()
    cdef Py_ssize_t j
    for j in range(a.n):
        has_free |= a.free[j]
    if lane_bits(lanes & ~has_free):
        make_feasible(a, lanes & ~has_free)
    eliminate_one(a)
    return close_gap(a)


cdef inline mask is_at_rest(const ActiveSet* a, Py_ssize_t j, vec value) noexcept nogil:
    return equal(value, splat(0)) | equal(value, a.lower[j]) | equal(value, a.upper[j])


cdef mask is_nearly_diagonal(ActiveSet* a) noexcept nogil:
    """The lanes where a column's squared correlations sum to under a quarter, on average."""
    cdef Py_ssize_t i, j, n = a.n
    cdef vec* reciprocal = a.inverse_diagonal
    cdef vec total = splat(0), own, entry
    for j in range(n):
        reciprocal[j], own = splat(1) / rounded(a.gram[j * n + j]), splat(0)
        for i in range(j):
            entry = rounded(a.gram[j * n + i])
            own = fmadd(entry * entry, reciprocal[i], own)
        total = fmadd(own, reciprocal[j], total)
    return less(total, splat(n / 8.0))


cdef inline void sweep_coordinates(
    Py_ssize_t n, ActiveSet* a, num* descent, mask lanes
) noexcept nogil:
    """Coordinate descent, until no coefficient comes or goes. It spares most of the factors.

    `descent` is room for n numbers, which stay in registers if n is a small constant.
    """
    cdef Py_ssize_t j
    cdef vec before, after, shrunk
    cdef vec* reciprocal = a.inverse_diagonal
    cdef mask changed
    for j in range(n):
        reciprocal[j] = masked(
            lanes & less(splat(0), a.norm[j]), splat(1) / rounded(a.gram[j * n + j])
        )
        a.coef[j] = clipped(widen(rounded(a.coef[j])), a.lower[j], a.upper[j])
        descent[j] = a.cross[j]
    subtract_rows(descent, n, a.coef, a.gram, n, n)
    for _ in range(4 + min(n // 16, (1 << 28) // (n * n + 1))):  # Ctrl-C has to wait for these
        changed = no_lanes()
        for j in range(n):
            before = rounded(a.coef[j])
            after = fmadd(rounded(descent[j]), reciprocal[j], before)
            shrunk = rounded(a.lasso[j]) * reciprocal[j]
            after -= larger(smaller(after, shrunk), -shrunk)
            after = smaller(larger(after, a.lower[j]), a.upper[j])
            changed |= is_at_rest(a, j, before) ^ is_at_rest(a, j, after)
            a.coef[j] = widen(after)
            if LANES > 1 or lane_bits(~equal(before, after)):
                add_multiple(descent, widen(before - after), a.gram + j * n, n)
        if not lane_bits(changed):
            break


cdef int search(ActiveSet* a, mask live) except -1 nogil:
    """Go from `coef` to the minimum, and leave `descent` at it. verify() says if that worked."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, rounds = 0
    cdef mask greedy = live, whole = no_lanes(), feasible = ~no_lanes()
    cdef mask stationary, released, endless, wary
    cdef mask is_wide = less(a.most_free, splat(a.n))
    cdef vec idle = splat(0)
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
        if rounds > 100 + 20 * a.n:
            return 0
        stationary = is_stationary(a, whole) & feasible
        # A greedy lane frees all, if they could be independent. A careful one frees those that
        # gain half as much as the best, and an idle one the best alone.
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
        endless = solve_step(a) & live
        rounds += 1
        # Among dependent columns, a whole step would go astray.
        wary = greedy & (endless if rounds <= GREEDY_ROUNDS else live)
        for k in range(f.count):
            wary |= greedy & live & f.null[k]
        greedy &= ~wary
        move = take_step(a, live & (feasible | greedy), greedy, endless)
        whole = ~move.blocked & feasible & ~endless
        idle = masked(~move.moved, idle + masked(~move.blocked & ~released, splat(1)))
        live &= ~move.lost
        if a.has_total and lane_bits(live & ~greedy & ~feasible):
            make_feasible(a, live & ~greedy & ~feasible)
