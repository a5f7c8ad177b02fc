# The Newton step on the free coefficients, through a factor G = L D L' of their Gram matrix.
# problem.pxi defines ActiveSet and FreeFactor, and all.pxi describes the method.
#
# The factor is kept from step to step, and is recomputed only from the first place in its list that
# has changed. New members join at the end, so the coefficients that stay free gather at the front
# and are factored once. There is no pivoting, since the lanes share one order. A column that
# depends on earlier members is marked *null*, and gets a reciprocal pivot of 0.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

cdef extern from *:
    """
    /* In float64, a pivot under this fraction of its column's squares has too few digits. */
    #define LEAST_FLOAT64_PIVOT 1e-10
    """
    const double LEAST_FLOAT64_PIVOT

cdef enum:
    DOUBLE_DOUBLE_COST = 12  # of a product, in float64 products
    FACTOR_PANEL = 64  # columns that are finished together, while they are in the cache


cdef inline num reduced_hessian(const ActiveSet* a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return entry (i, j) of the Hessian under a total, where the eliminated coefficient moves too.
    """
    cdef num entry = a.gram[i * a.n + j]
    cdef num across = sub(a.eliminated_column[i], scaled(a.eliminated_square, a.ratio[i]))
    return sub(sub(entry, scaled(a.eliminated_column[j], a.ratio[i])), scaled(across, a.ratio[j]))


cdef inline int invert_rows(ActiveSet* a, Py_ssize_t stop) except -1 nogil:
    """Compute the rows of L's inverse up to `stop`, in strips of columns that stay in the cache."""
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, n = a.n, first = f.n_inverted, left = 0
    for k in range(first, stop):
        for j in range(min(k + STRIP_SUMS, n)):  # later rows read a few of the zeros
            f.inverse[k * n + j] = constant(0)
        f.inverse[k * n + k] = constant(1)
    while left < stop:
        for k in range(max(first, left + 1), stop):
            subtract_rows(
                f.inverse + k * n + left, min(k - left, <Py_ssize_t>STRIP_SUMS),
                f.table + k * n + left, f.inverse + left * n + left, n, k - left,
            )
        count_work(a, STRIP_SUMS * (stop - first) * stop)
        left += STRIP_SUMS
    f.n_inverted = stop
    return 0


cdef inline num take_pivot(ActiveSet* a, Py_ssize_t k, num pivot) noexcept nogil:
    """Decide whether the member at place k is null, and store and return its reciprocal pivot.

    In double-double, row k of the inverse must be up to date. Float64 only guesses, and leaves any
    lane with a null member to double-double.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t i, j = f.order[k]
    cdef vec part, noise
    cdef vec null_limit = a.moved_norm[j] * a.moved_norm[j] * splat(LEAST_FLOAT64_PIVOT)
    if DOUBLE_DOUBLE:  # the rank rule: the noise of the columns that combine to this pivot
        null_limit = splat(0)
        for i in range(k + 1):
            j, part = f.order[i], rounded(f.inverse[k * a.n + i])
            noise = a.noise[j]
            if a.has_total:
                noise = fmadd(a.ratio[j] * a.eliminated_noise, a.ratio[j], noise)
            null_limit += masked(f.member[i], part * part * noise)
    f.null_limit[k] = null_limit
    f.null[k] = f.member[k] & ~less(null_limit, rounded(pivot))
    pivot = masked_num(f.member[k] & less(null_limit, rounded(pivot)), inverse(pivot))
    f.reciprocal[k] = pivot
    return pivot


cdef Py_ssize_t list_members(ActiveSet* a) noexcept nogil:
    """Make the factor's list hold the `wanted` coefficients, and clear `wanted`.

    Members that stay keep their order. Return the first place that changed.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, first = 0, before = f.count
    while first < before and not lane_bits(f.member[first] ^ a.wanted[f.order[first]]):
        a.wanted[f.order[first]] = no_lanes()
        first += 1
    f.count = first
    for k in range(first, before + a.n):
        j = f.order[k] if k < before else k - before
        if lane_bits(a.wanted[j]):
            f.order[f.count], f.member[f.count] = j, a.wanted[j]
            a.wanted[j] = no_lanes()
            f.count += 1
    return first


cdef int update_factor(ActiveSet* a) except -1 nogil:
    """Factor G on the `wanted` coefficients, reusing the part that has not changed."""
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, left, stop, n = a.n, start = list_members(a)
    cdef num* row
    # Copies, since a store of a mask could change any field, as far as the compiler knows.
    cdef num* table = f.table
    cdef const Py_ssize_t* order = f.order
    cdef const mask* member = f.member
    cdef const num* given
    cdef num reciprocal
    cdef bint has_total = a.has_total
    f.n_inverted = min(f.n_inverted, start)
    while start < f.count:
        stop = min(start + FACTOR_PANEL, f.count)
        # Load the whole panel first, so that no load waits for a division.
        for k in range(stop):
            row, given = table + k * n, a.gram + order[k] * n
            for j in range(max(k, start), stop):
                row[j] = masked_num(
                    member[k] & member[j],
                    reduced_hessian(a, order[k], order[j]) if has_total else given[order[j]],
                )
        # Then eliminate. Rows before `start` are already final to the left of the panel.
        for k in range(stop):
            row, left = table + k * n, max(k, start)
            subtract_rows(row + left, stop - left, row, table + left, n, k)
            if DOUBLE_DOUBLE and k >= start:
                invert_rows(a, k + 1)
            reciprocal = take_pivot(a, k, row[k]) if k >= start else f.reciprocal[k]
            for j in range(max(k + 1, start), stop):
                table[j * n + k] = mul(row[j], reciprocal)
        count_work(a, (stop - start) * stop * stop)
        start = stop
    return 0


cdef inline int count_work(ActiveSet* a, double products) except -1 nogil:
    """Count so many multiplications towards the next look for Ctrl-C."""
    return check_signals(&a.timer, products * (DOUBLE_DOUBLE_COST if DOUBLE_DOUBLE else 1))


cdef inline vec gradient_error(const ActiveSet* a, Py_ssize_t j, vec margin) noexcept nogil:
    """Bound the error of coefficient j's gradient, if its rounding grows by `margin`."""
    return fmadd(a.tolerance[j], margin, rounded(a.lasso[j]) * splat(a.lasso_rounding))


cdef inline vec error_along_null(const ActiveSet* a, Py_ssize_t k) noexcept nogil:
    """Bound the error of the slope along the null vector of the member at place k."""
    cdef const FreeFactor* f = &a.factor
    cdef vec error_bound = splat(0)
    cdef Py_ssize_t i
    if not DOUBLE_DOUBLE:  # float64 does not keep the inverse up to date
        return gradient_error(a, f.order[k], splat(gradient_margin()))
    for i in range(k + 1):
        error_bound += masked(
            f.member[i],
            absolute(rounded(f.inverse[k * a.n + i])) * gradient_error(a, f.order[i], splat(4))
        )
    return error_bound


cdef mask solve_step(ActiveSet* a) noexcept nogil:
    """Turn `step` from minus the gradient into the Newton step. Null members do not move.

    The quadratic is level along a null vector, but the lasso may fall there. In that case the step
    follows the null vector instead, and is *unbounded*: only the end of a piece can stop it. Return
    the lanes with such a step.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, n = a.n, count = f.count
    cdef num* work = f.work
    cdef num eliminated_move = constant(0)
    cdef mask falls, unbounded = no_lanes()
    for k in range(count):
        work[k] = masked_num(f.member[k], a.step[f.order[k]])
    # Solve with L. What is left at a null member is the slope along its null vector.
    for k in range(count):
        if lane_bits(f.null[k]):
            falls = less(error_along_null(a, k), absolute(rounded(work[k])))
            falls &= f.null[k] & a.has_lasso
            work[k] = masked_num(falls | ~f.null[k], work[k])
            unbounded |= falls
        add_multiple(
            work + k + 1, negated(mul(work[k], f.reciprocal[k])), f.table + k * n + k + 1,
            count - k - 1,
        )
    # Divide by D, or keep only the null members in an unbounded lane. Then solve with L'.
    for k in range(count):
        work[k] = blend_num(
            unbounded, masked_num(f.null[k], work[k]), mul(work[k], f.reciprocal[k])
        )
    for j in range(n):
        a.step[j] = constant(0)
    for k in range(count - 1, -1, -1):
        add_multiple(work, negated(work[k]), f.table + k * n, k)
        a.step[f.order[k]] = work[k]
    if not a.has_total:
        return unbounded
    # The eliminated coefficient moves against the others.
    for k in range(count - 1, -1, -1):
        eliminated_move = sub(eliminated_move, scaled(a.step[f.order[k]], a.ratio[f.order[k]]))
    for j in range(a.n):
        a.step[j] = blend_num(is_eliminated(a, j), eliminated_move, a.step[j])
    return unbounded
