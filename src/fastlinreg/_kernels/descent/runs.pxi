# The state of a *run*, which is the descent of one problem at one rate.
#
# Python holds runs as a NumPy array of dtype RUN. While steps.pxi works on them, each run's scalars
# lie in one lane of the SIMD vectors (`vec`, from ../vec.pxi) of a `LaneState`. The header of
# steps.pxi defines the level, the preconditioners and the fall of a step.

cdef struct Run:
    int64_t problem  # its number among the quadratics
    int64_t history_row
    int64_t steps  # taken so far; a run can be resumed
    double rate
    double level_precond  # the intercept's preconditioner
    double level
    double moved  # how far the intercept has moved
    double tol  # stop when no coordinate of the gradient is larger
    double least_fall  # stop when a step lowers the cost by no more than this
    double noise  # a step that raises the cost by more than this is a real rise, and no such stop
    double rise_left  # stop when the cost has risen by this much more
    double fall  # how much the last step lowered the cost; NaN before the first step
    double grad_max  # the gradient's largest coordinate where the run stopped

cdef double TINY_RATIO = 1e-100  # a smaller ratio becomes 0, since subnormal squares are slow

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
    """Bound the fall of a plain step from a point whose gradient is within tol."""
    cdef vec total = s.level_precond, reach
    cdef Py_ssize_t j
    for j in range(n_terms):
        reach = splat(1) + absolute(offset[j])
        total = fmadd(precond[j] * reach, reach, total)
    return s.rate * total * s.tol * s.tol


cdef inline int64_t steps_above(
    vec floor, vec fall, vec earlier, int lanes, int64_t most
) noexcept nogil:
    """Predict for how many steps, up to `most`, the falls in all these lanes stay above a floor.

    `fall` and `earlier` are the last two. The falls are a sum of geometric sequences, so they will
    shrink no faster than they just did. The ratio is squared each time the steps are doubled.
    """
    cdef vec ratio = smaller(fall / earlier, splat(1))
    cdef mask no_floor = less(floor, splat(0)) & less(floor, fall)
    cdef int64_t steps = 1
    while steps < 2 * most and not lanes & ~lane_bits(no_floor | less(floor, fall * ratio)):
        ratio = masked(less(splat(TINY_RATIO), ratio), ratio)
        ratio = ratio * ratio
        steps *= 2
    return min(steps // 2, most)
