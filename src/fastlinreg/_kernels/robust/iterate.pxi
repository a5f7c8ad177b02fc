# The iteration for one M-estimate, on the columns of columns.pxi.
#
# Q is an orthonormal basis of the design and y the target, both times the roots of the caller's
# weights. With residuals r = y - Q @ coef and u = r / scale, the estimate is a fixed point of
#
#     Q' psi(u) = 0,    scale = median(|r|) / 0.6745.
#
# For a tuning constant c, Huber's psi is u clipped to [-c, c]. The bisquare's psi is
# u (1 - (u / c)^2)^2 within that range, and 0 outside. There are two kinds of step, both from
# Huber (1981, "Robust Statistics", section 7.8):
#
# - A step with *modified residuals* adds a multiple of Q' psi to coef, and needs no matrix.
# - A step with *modified weights* is a least-squares fit with the weights psi(u) / u. It costs a
#   Gram matrix, and copes better with outliers of high leverage.
#
# Huber's loss is convex, so it starts with the cheap kind. The bisquare has local minima, and its
# estimate is defined as the one that modified weights reach from Huber's.

cdef enum:
    CHEAP_STEPS = 40  # ordinary problems converge in half as many
    MAX_STEPS = 3000  # for each loss; a step that removes 1% of the error needs 2,000
    STEPS_IN_A_ROUND = 32  # a slow iteration is examined after each round
    MAX_TRIMMED_STEPS = 40  # from each start of the search for an exact fit

cdef double NORMAL_QUARTILE = 0.6744897501960817
# The last step changes the fitted values by no more than this many scales, as a root mean square.
# The fixed point is then within 1e-6 even if each step removes only a thousandth of the error.
cdef double TOLERANCE = 1e-9
cdef double ACCURACY = 1e-6  # that a converged fit promises, relative to the spread of y
cdef double SCALE_TOLERANCE = 1e-8  # the scale follows single rows, which move more than the mean
cdef double ROUNDING = 8 * DBL_EPSILON  # of a residual, relative to the fitted values
cdef double UNDERFLOW = 1e-290  # a smaller residual is 0
cdef double LONGEST_STRIDE = 1.5  # modified residuals descend with any multiple under 2
# The search for an exact fit goes on while each step leaves under this share of the median.
cdef double TRIMMED_PROGRESS = 0.85
# Residuals at the rounding of the stored y count as exact only if this far below the scale.
cdef double FAR_BELOW_SCALE = 1e-3
cdef double WEIGHT_OFF_THE_LINE = 1e-6  # far under 1, and far over LEAST_PIVOT
cdef double REACH_OF_A_SIDE = 3  # in medians; a start from one side leaves out the rows beyond
cdef double EXACT_ROW = 16  # a row on an exact line may be this many times the median's limit


ctypedef struct Problem:
    Py_ssize_t length  # vectors in a column
    Py_ssize_t n_used  # rows in use
    Py_ssize_t rank  # columns of `basis`
    vec* basis
    vec* target
    vec* residuals
    vec* saved_residuals
    vec* psi  # scale * psi(u), which is in the units of y
    vec* weights  # the robust ones
    vec* kept  # 1 for each row of a trimmed fit, else 0
    vec* scratch
    double* coef
    double* saved_coef
    double* step
    double* gram
    double median  # of the absolute residuals
    double spread  # the median size of the centred y
    double stored_rounding  # of a typical value of y
    double huber_tuning
    bint is_exact
    Py_ssize_t n_steps
    SignalTimer timer


cdef int measure(Problem* p) except -1 nogil:
    """Compute the residuals at the present coefficients, and their median size."""
    subtract_product(p.target, p.basis, p.coef, p.rank, p.length, p.residuals)
    p.median = median_size(p.residuals, p.length, p.n_used, p.median)
    return check_signals(&p.timer, 8 * (p.rank + 8) * p.length)


cdef double typical_value(Problem* p, const double* coef) noexcept nogil:
    """Return a bound on the root mean square of Q @ coef. Nothing is squared, lest it overflow."""
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(p.rank):
        total += fabs(coef[j])
    return total / sqrt(p.n_used)


cdef double residual_rounding(Problem* p) noexcept nogil:
    return ROUNDING * typical_value(p, p.coef) + UNDERFLOW


cdef bint is_resolved(Problem* p) noexcept nogil:
    """Return False if the fit has followed huge values, whose rounding hides ordinary residuals."""
    return p.spread == 0 or residual_rounding(p) <= ACCURACY * p.spread


cdef double clip_residuals(Problem* p, double limit) noexcept nogil:
    """Fill `psi` for Huber's loss, and return the share of the rows that were not clipped."""
    cdef vec clipped = splat(0), r
    cdef Py_ssize_t i
    for i in range(p.length):
        r = p.residuals[i]
        p.psi[i] = larger(smaller(r, splat(limit)), splat(-limit))
        clipped = clipped + masked(less(splat(limit), absolute(r)), splat(1))
    return 1 - lane_sum(clipped) / p.n_used


cdef inline vec bisquare_root(vec residual, double limit) noexcept nogil:
    """Return 1 - (residual / limit)^2, or 0 beyond the limit. Its square is the weight."""
    cdef vec ratio = residual * splat(1 / limit)
    return larger(splat(1) - ratio * ratio, splat(0))


cdef void reweigh(Problem* p, bint bisquare, double limit) noexcept nogil:
    """Fill `weights` with psi(u) / u. `limit` is the tuning constant times the scale."""
    cdef Py_ssize_t i
    cdef vec root
    for i in range(p.length):
        if bisquare:
            root = bisquare_root(p.residuals[i], limit)
            p.weights[i] = root * root
        else:
            p.weights[i] = splat(limit) / larger(absolute(p.residuals[i]), splat(limit))


cdef int take_step(Problem* p, double stride) except -1 nogil:
    cdef Py_ssize_t j
    for j in range(p.rank):
        p.coef[j] += stride * p.step[j]
    return measure(p)


cdef int weighted_step(Problem* p, const vec* weights) except -1 nogil:
    """Add the weighted least-squares fit of the residuals. Return whether that fit is unique."""
    cdef Py_ssize_t j
    multiply(weights, p.residuals, p.length, p.psi)
    dot_products(p.basis, p.rank, p.psi, p.length, p.step)
    for j in range(p.rank):
        multiply(weights, p.basis + j * p.length, p.length, p.scratch)
        dot_products(p.basis, j + 1, p.scratch, p.length, p.gram + j * p.rank)
        check_signals(&p.timer, 4 * j * p.length)
    cdef bint is_unique = solve_in_place(p.gram, p.step, p.rank)
    take_step(p, 1)
    return is_unique


cdef int trimmed_step(Problem* p, double limit) except -1 nogil:
    """Fit the rows whose residual is at most `limit`. Return whether they determine the fit."""
    cdef Py_ssize_t i
    for i in range(p.length):
        p.kept[i] = masked(at_most(absolute(p.residuals[i]), splat(limit)), splat(1))
    return weighted_step(p, p.kept)


cdef int fit_other_rows(Problem* p) except -1 nogil:
    """Settle what the rows on an exact line leave open, such as the effect of a level without any.

    The rows off the line get a Huber fit with a scale of their own. Their weights are so small that
    they decide nothing else, and a last step on the line's rows removes even that influence.
    """
    cdef Py_ssize_t i, n_off
    cdef vec off = splat(0)
    cdef double scale = 0
    for i in range(p.length):
        off = off + (splat(1) - p.kept[i])
    n_off = <Py_ssize_t>lane_sum(off)
    for _ in range(MAX_STEPS if n_off else 0):
        for i in range(p.length):
            p.scratch[i] = p.residuals[i] * (splat(1) - p.kept[i])
        scale = median_size(p.scratch, p.length, n_off, scale) / NORMAL_QUARTILE
        reweigh(p, False, p.huber_tuning * scale + UNDERFLOW)
        for i in range(p.length):
            p.weights[i] = larger(p.weights[i] * splat(WEIGHT_OFF_THE_LINE), p.kept[i])
        weighted_step(p, p.weights)
        if typical_value(p, p.step) <= TOLERANCE * scale + residual_rounding(p):
            break
    return weighted_step(p, p.kept)


cdef int accept_if_exact(Problem* p, double stored_rounding) except -1 nogil:
    """If the median residual is only rounding, finish with a fit of the rows on the line."""
    cdef double limit = max(residual_rounding(p), stored_rounding)
    if p.median <= limit and is_resolved(p):
        p.is_exact = True
        if not trimmed_step(p, EXACT_ROW * limit):  # those rows leave a coefficient undetermined
            fit_other_rows(p)
    return p.is_exact


cdef int find_exact_fit(Problem* p) except -1 nogil:
    """Look for a line through over half of the rows. If none is found, the fit stays as it was.

    Such a line is a fixed point with a scale of 0, but many outliers can hold the iteration at
    another one. The search refits the closer half of the rows for as long as that pays. Those are
    the concentration steps of Rousseeuw and Van Driessen (2006, "Computing LTS regression for large
    data sets"). It starts three times: from the rows below the fit, from those above the fit, and
    from the closer half.
    """
    cdef double before, median = p.median
    cdef double stored = min(p.stored_rounding, FAR_BELOW_SCALE * median)
    cdef Py_ssize_t i, side
    cdef vec distance
    cdef mask is_kept
    if p.n_used // 2 < p.rank:  # a line goes through any half of so few rows
        return False
    memcpy(p.saved_coef, p.coef, p.rank * sizeof(double))
    copy_vectors(p.saved_residuals, p.residuals, p.length)
    for side in range(-1, 2):
        for i in range(p.length if side else 0):
            distance = p.residuals[i] * splat(side)
            is_kept = less(splat(0), distance) & less(distance, splat(REACH_OF_A_SIDE * median))
            p.kept[i] = masked(is_kept, splat(1))
        for i in range(MAX_TRIMMED_STEPS):
            before = p.median
            if side and not i:
                weighted_step(p, p.kept)
            else:
                trimmed_step(p, before)
            if accept_if_exact(p, stored):
                return True
            if not p.median < TRIMMED_PROGRESS * before:
                break
        memcpy(p.coef, p.saved_coef, p.rank * sizeof(double))
        copy_vectors(p.residuals, p.saved_residuals, p.length)
        p.median = median
    return False


cdef int converge(Problem* p, bint bisquare, double tuning) except -1 nogil:
    """Step from the present coefficients to a fixed point. Return whether one was reached.

    The median is not smooth, so the scale can swing between two values for ever. A round with many
    such reversals halves the share of each change that the scale follows.
    """
    cdef double scale = p.median / NORMAL_QUARTILE, following = 1, gap = 0
    cdef double stride, noise, last_gap
    cdef Py_ssize_t steps, reversals = 0
    for steps in range(1, MAX_STEPS + 1):
        noise = residual_rounding(p)
        if accept_if_exact(p, 0):
            return True
        if not scale < INFINITY:
            return False
        if bisquare or steps > CHEAP_STEPS:
            reweigh(p, bisquare, tuning * scale)
            if not (weighted_step(p, p.weights) or bisquare):
                return False  # Huber's weights are never 0, so some have been lost in rounding
        else:  # Newton's step, if the clipped rows were spread evenly over the design
            stride = 1 / max(clip_residuals(p, tuning * scale), 1 / LONGEST_STRIDE)
            dot_products(p.basis, p.rank, p.psi, p.length, p.step)
            take_step(p, stride)
        p.n_steps += 1
        last_gap, gap = gap, p.median / NORMAL_QUARTILE - scale
        if (
            typical_value(p, p.step) <= TOLERANCE * min(tuning, 1.0) * scale + noise
            and fabs(gap) <= SCALE_TOLERANCE * scale + noise
        ):
            find_exact_fit(p)
            return True
        reversals += (gap < 0) != (last_gap < 0)
        scale = p.median / NORMAL_QUARTILE - (1 - following) * gap
        if steps % STEPS_IN_A_ROUND == 0:
            if find_exact_fit(p):
                return True
            if reversals >= STEPS_IN_A_ROUND // 8:
                following /= 2
            reversals = 0
    return False


cdef double score_rows(Problem* p, bint bisquare, double limit) noexcept nogil:
    """Fill `psi`, put its derivative psi' in `weights`, and return the factor of Huber's errors.

    The factor is K / mean(psi'), with K = 1 + (rank / n) var(psi') / mean(psi')^2. It multiplies
    the classical errors of a least-squares fit whose residuals are `psi`.
    """
    cdef vec total = splat(0), squares = splat(0), root, slope
    cdef Py_ssize_t i, n_unused = p.length * LANES - p.n_used
    if not bisquare:
        clip_residuals(p, limit)
    for i in range(p.length):
        if bisquare:
            root = bisquare_root(p.residuals[i], limit)
            p.psi[i] = p.residuals[i] * root * root
            slope = root * (splat(5) * root - splat(4))
        else:
            slope = masked(at_most(absolute(p.residuals[i]), splat(limit)), splat(1))
        p.weights[i], total, squares = slope, total + slope, fmadd(slope, slope, squares)
    # A row that is not in use has a residual of 0, and so has added 1 to each sum.
    cdef double mean = (lane_sum(total) - n_unused) / p.n_used
    cdef double variance = (lane_sum(squares) - n_unused) / p.n_used - mean * mean
    return (1 + variance / (mean * mean) * p.rank / p.n_used) / mean if mean > 0 else NAN
