# A run is the descent of one problem at one rate.

cdef struct Run:
    int64_t problem
    int64_t history_row
    int64_t steps  # taken so far; a run can be resumed
    double rate
    double level_precond  # the intercept's preconditioner
    double level
    double moved  # how far the intercept has moved
    double tol  # stop when no coordinate of the gradient is larger
    double least_fall  # stop when a step takes off no more than this...
    double noise  # ...unless it adds more than this
    double rise_left  # stop when the cost has risen by this much
    double fall  # what the last step took off; NaN before the first
    double grad_max  # the gradient's largest coordinate where the run stopped

RUN = np.dtype({
    "names": "problem history_row steps rate level_precond level moved tol least_fall noise "
             "rise_left fall grad_max".split(),
    "formats": ["i8"] * 3 + ["f8"] * 10,
})

cdef struct LaneState:  # the scalars of the runs in the lanes
    vec steps, rate, level_precond, level, moved, tol, least_fall, noise, rise_left, fall


cdef inline vec fall_at_tol(
    const LaneState* s, const vec* precond, const vec* offset, Py_ssize_t n_terms
) noexcept nogil:
    """The most that a plain step can take off where no coordinate of the gradient exceeds tol."""
    cdef vec total = s.level_precond, reach
    cdef Py_ssize_t j
    for j in range(n_terms):
        reach = splat(1) + absolute(offset[j])
        total = fmadd(precond[j] * reach, reach, total)
    return s.rate * total * s.tol * s.tol


cdef inline int64_t steps_above(
    vec floor, vec fall, vec earlier, int lanes, int64_t most
) noexcept nogil:
    """How many more falls, up to ``most``, should stay above a floor, given the last two.

    Falls are a sum of geometric series, so they shrink no faster than they just did.
    """
    cdef vec ratio = smaller(fall / earlier, splat(1))
    cdef mask no_floor = less(floor, splat(0)) & less(floor, fall)
    cdef int64_t steps = 1
    while steps < 2 * most and not lanes & ~lane_bits(no_floor | less(floor, fall * ratio)):
        ratio = masked(less(splat(1e-100), ratio), ratio)  # subnormal numbers are slow
        ratio = ratio * ratio
        steps *= 2
    return min(steps // 2, most)
