# The problem, the present point, and the gradient there.

cdef extern from *:
    """
    #define FLOAT64_EPS 0x1p-52
    /* Penalties stop here, where they outweigh any column and their products stay finite. */
    #define MAX_PENALTY 1e200
    """
    const double FLOAT64_EPS, MAX_PENALTY

cdef enum:
    # Sums that stay in registers. With one lane, the compiler makes vectors of them.
    ABREAST_SUMS = (4 + 28 * (1 // LANES)) >> DOUBLE_DOUBLE

ctypedef struct Factor:  # G = L D L' on a list of coefficients; arrays are by place in that list
    Py_ssize_t count
    Py_ssize_t n_inverted  # the rows of `inverse` that are up to date
    Py_ssize_t* order
    mask* member  # the lanes in which it takes part
    mask* null  # those in which earlier members explain it
    vec* explained  # the pivot up to which it counts as null
    num* reciprocal  # of the pivot; 0 unless it is a member and not null
    num* table  # L below the diagonal, and D L' from it on
    num* inverse  # of L
    num* work

ctypedef struct ActiveSet:
    Py_ssize_t n  # which is also the stride of the matrices
    # The caller fills these, and calls take_gram() whenever it has changed the first three.
    num* gram  # both halves, with any ridge on the diagonal
    vec* ridge
    vec* noise  # of each column, by the rank rule
    vec* unit  # ties go to the least norm of coef * unit
    num* cross
    num* lasso
    vec* lower
    vec* upper
    vec* weights  # powers of two
    bint has_total
    vec total
    vec y_norm
    vec rounding  # of a sum of products, beside the size of its terms
    double lasso_rounding
    mask penalised  # where the rank rule does not apply
    vec most_free  # no more columns than this are independent
    num* coef  # the start, and then the solution

    vec* norm  # of each column
    mask has_lasso
    mask* free
    vec* floor  # the ends of a free coefficient's piece
    vec* ceiling
    num* slope  # of the lasso on that piece
    # With a total, one free coefficient is *eliminated*: it takes up what the others leave.
    vec eliminated  # its index
    vec* ratio  # by how much it falls when each one rises by 1
    num* eliminated_column
    num eliminated_square
    vec eliminated_noise
    num multiplier  # of the total
    vec* moved_norm  # of a column, together with the eliminated one's share
    vec summed  # the size of the terms of the total

    num* descent  # minus the gradient of the quadratic, along the total's constraint
    vec* tolerance  # its rounding error
    vec size  # of y and of the terms of the fit
    num* step
    mask* wanted  # who is to be in the factor
    Factor factor
    SignalTimer timer

    # What verify() found:
    vec* inverse_diagonal
    vec n_free
    vec hat_trace
    vec inflation
    vec amplification  # of a rounding error, in the coefficients
    mask singular  # the coefficients that are free, or nearly so, are dependent
    mask verified
    mask tied
    mask* aliased
    num* tie  # a generic direction among the solutions
    ActiveSet* among_ties


cdef int make_active_set(ActiveSet* a, Py_ssize_t n, bint finds_ties, Arena arena) except -1:
    """The caller provides `gram`."""
    cdef vec* vectors = <vec*>arena.take(14 * n * sizeof(vec))
    cdef num* numbers = <num*>arena.take((10 + 2 * n) * n * sizeof(num))
    cdef mask* masks = <mask*>arena.take(5 * n * sizeof(mask))
    cdef Factor* f = &a.factor
    memset(a, 0, sizeof(ActiveSet))
    memset(vectors, 0, 14 * n * sizeof(vec))
    memset(numbers, 0, 10 * n * sizeof(num))
    memset(masks, 0, 5 * n * sizeof(mask))
    a.n = n
    a.ridge, a.noise, a.unit, a.lower = vectors, vectors + n, vectors + 2 * n, vectors + 3 * n
    a.upper, a.weights, a.norm = vectors + 4 * n, vectors + 5 * n, vectors + 6 * n
    a.floor, a.ceiling, a.ratio = vectors + 7 * n, vectors + 8 * n, vectors + 9 * n
    a.moved_norm, a.tolerance = vectors + 10 * n, vectors + 11 * n
    a.inverse_diagonal, f.explained = vectors + 12 * n, vectors + 13 * n
    a.cross, a.lasso, a.coef, a.slope = numbers, numbers + n, numbers + 2 * n, numbers + 3 * n
    a.eliminated_column, a.descent, a.step = numbers + 4 * n, numbers + 5 * n, numbers + 6 * n
    a.tie, f.reciprocal, f.work = numbers + 7 * n, numbers + 8 * n, numbers + 9 * n
    f.table, f.inverse = numbers + 10 * n, numbers + (10 + n) * n
    a.free, a.wanted, a.aliased = masks, masks + n, masks + 2 * n
    f.member, f.null = masks + 3 * n, masks + 4 * n
    f.order = <Py_ssize_t*>arena.take(2 * n * sizeof(Py_ssize_t))
    if DOUBLE_DOUBLE and finds_ties:  # its pages stay untouched unless there are any
        a.among_ties = <ActiveSet*>arena.take(sizeof(ActiveSet))
        make_active_set(a.among_ties, n, False, arena)
        a.among_ties.gram = <num*>arena.take(n * n * sizeof(num))
    return 0


cdef void take_gram(ActiveSet* a) noexcept nogil:
    cdef Py_ssize_t j
    a.factor.count = a.factor.n_inverted = 0
    a.eliminated = splat(-1)
    for j in range(a.n):
        a.norm[j] = a.moved_norm[j] = square_root(rounded(a.gram[j * a.n + j]))


cdef inline bint has_few(const ActiveSet* a) noexcept nogil:
    """Whether the work on matrices is unrolled (sizes.pxi). The factor then lists all coefficients
    in order, members or not. A function that serves both cases takes a `size`: n, or else 0."""
    return LANES > 1 and not DOUBLE_DOUBLE and 0 < a.n <= MAX_SMALL


cdef inline Py_ssize_t listed_at(int size, const Factor* f, Py_ssize_t k) noexcept nogil:
    return k if size else f.order[k]


cdef inline double doubt_margin() noexcept nogil:
    """The root of the most amplification that may pass: an error moves a gradient by so much."""
    return 2e11 if DOUBLE_DOUBLE else 1e3


cdef inline vec exceeds_by(num value, vec end) noexcept nogil:
    """value - end, where the end may be infinite."""
    return (rounded(value) - end) + remainder(value)


cdef inline void subtract_abreast(
    int width, num* out, const num* factors, const num* rows, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    cdef vec hi[ABREAST_SUMS]
    cdef vec lo[ABREAST_SUMS]
    cdef num factor, total
    cdef Py_ssize_t i
    cdef int j
    for j in range(width):
        hi[j], lo[j] = rounded(out[j]), remainder(out[j])
    for i in range(count):
        factor = negated(factors[i])
        for j in range(width):
            total = mul_add(factor, rows[i * stride + j], join(hi[j], lo[j]))
            hi[j], lo[j] = rounded(total), remainder(total)
    for j in range(width):
        out[j] = join(hi[j], lo[j])


cdef inline void subtract_rows(
    num* out, Py_ssize_t width, const num* factors, const num* rows, Py_ssize_t stride,
    Py_ssize_t count,
) noexcept nogil:
    """out -= factors @ rows."""
    cdef Py_ssize_t j = 0
    while j + ABREAST_SUMS <= width:
        subtract_abreast(ABREAST_SUMS, out + j, factors, rows + j, stride, count)
        j += ABREAST_SUMS
    while LANES == 1 and j + 8 <= width:
        subtract_abreast(min(8, ABREAST_SUMS), out + j, factors, rows + j, stride, count)
        j += 8
    while j + 2 <= width:
        subtract_abreast(2, out + j, factors, rows + j, stride, count)
        j += 2
    if j < width:
        subtract_abreast(1, out + j, factors, rows + j, stride, count)


cdef inline mask is_eliminated(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    return equal(a.eliminated, splat(j))


cdef inline void set_piece(ActiveSet* a, Py_ssize_t j, mask lanes, mask positive) noexcept nogil:
    """Put a coefficient on one side of zero. Without a lasso, its piece is all of its range."""
    cdef mask kinked = less(splat(0), rounded(a.lasso[j]))
    a.floor[j] = blend(
        lanes, blend(kinked & positive, larger(a.lower[j], splat(0)), a.lower[j]), a.floor[j]
    )
    a.ceiling[j] = blend(
        lanes, blend(kinked & ~positive, smaller(a.upper[j], splat(0)), a.upper[j]), a.ceiling[j]
    )
    a.slope[j] = blend_num(lanes, blend_num(positive, a.lasso[j], negated(a.lasso[j])), a.slope[j])


cdef inline mask is_inside(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    return less(splat(0), exceeds_by(a.coef[j], a.floor[j])) & less(
        exceeds_by(a.coef[j], a.ceiling[j]), splat(0)
    )


cdef inline num clipped(num value, vec lower, vec upper) noexcept nogil:
    value = blend_num(at_most(splat(0), exceeds_by(value, lower)), value, widen(lower))
    return blend_num(less(splat(0), exceeds_by(value, upper)), widen(upper), value)


cdef inline num total_gap(const ActiveSet* a) noexcept nogil:
    cdef num gap = widen(a.total)
    cdef Py_ssize_t j
    for j in range(a.n):
        gap = sub(gap, scaled(a.coef[j], a.weights[j]))
    return gap


cdef void make_feasible(ActiveSet* a, mask lanes) noexcept nogil:
    """Move the point onto the constraints, and free whatever lies inside a piece."""
    cdef Py_ssize_t j
    cdef num gap, moved
    cdef mask here, has_free = no_lanes()
    for j in range(a.n):
        a.coef[j] = blend_num(lanes, clipped(a.coef[j], a.lower[j], a.upper[j]), a.coef[j])
    if a.has_total:
        gap = total_gap(a)
    for j in range(a.n):
        if a.has_total:  # each takes as much of the gap as it can
            moved = add(a.coef[j], scaled(gap, splat(1) / a.weights[j]))
            moved = clipped(moved, a.lower[j], a.upper[j])
            gap = sub(gap, scaled(sub(moved, a.coef[j]), a.weights[j]))
            a.coef[j] = blend_num(lanes, moved, a.coef[j])
        set_piece(
            a, j, lanes,
            less(splat(0), rounded(a.coef[j]))
            | (equal(rounded(a.coef[j]), splat(0)) & less(splat(0), a.upper[j])),
        )
        a.free[j] = (a.free[j] & ~lanes) | (lanes & is_inside(a, j))
        has_free |= a.free[j]
    for j in range(a.n if a.has_total else 0):  # even at a vertex, one must be eliminated
        here = lanes & ~has_free & less(a.lower[j], a.upper[j])
        a.free[j] |= here
        has_free |= here


cdef void eliminate_one(ActiveSet* a) noexcept nogil:
    """Take the free coefficient whose moves disturb the fit least, so that nothing cancels."""
    cdef Py_ssize_t i, j, n = a.n
    cdef vec cost, best = splat(-1), least = splat(INFINITY), weight = splat(1), norm = splat(0)
    cdef mask here
    for j in range(n):
        # The present one is favoured, since a change costs a whole factor.
        cost = a.norm[j] / a.weights[j] * blend(is_eliminated(a, j), splat(0.25), splat(1))
        here = a.free[j] & (less(cost, least) | less(best, splat(0)))
        best, least = blend(here, splat(j), best), blend(here, cost, least)
    if not lane_bits(~equal(best, a.eliminated)):
        return
    a.eliminated = best
    a.factor.count = a.factor.n_inverted = 0
    for j in range(n):
        here = is_eliminated(a, j)
        weight, norm = blend(here, a.weights[j], weight), blend(here, a.norm[j], norm)
        a.eliminated_noise = blend(here, a.noise[j], a.eliminated_noise)
        a.eliminated_square = blend_num(here, a.gram[j * n + j], a.eliminated_square)
        for i in range(n if lane_bits(here) else 0):
            a.eliminated_column[i] = blend_num(here, a.gram[j * n + i], a.eliminated_column[i])
    for j in range(n):
        a.ratio[j] = a.weights[j] / weight
        a.moved_norm[j] = fmadd(a.ratio[j], norm, a.norm[j])


cdef mask close_gap(ActiveSet* a) noexcept nogil:
    """Let the eliminated coefficient meet the total. Return the lanes where its piece allows it."""
    cdef num gap = total_gap(a)
    cdef mask here, within = no_lanes()
    cdef vec slack
    cdef Py_ssize_t j
    a.summed = absolute(a.total)
    for j in range(a.n):
        a.summed = fmadd(absolute(rounded(a.coef[j])), a.weights[j], a.summed)
    for j in range(a.n):
        here = is_eliminated(a, j)
        if lane_bits(here):
            a.coef[j] = add(a.coef[j], masked_num(here, scaled(gap, splat(1) / a.weights[j])))
            slack = a.rounding * a.summed / a.weights[j]
            within |= here & at_most(-slack, exceeds_by(a.coef[j], a.floor[j])) & at_most(
                exceeds_by(a.coef[j], a.ceiling[j]), slack
            )
    return within


cdef inline void find_plain_descent(int size, ActiveSet* a) noexcept nogil:
    cdef Py_ssize_t j, n = size or a.n
    cdef vec terms = a.y_norm, rounding = a.rounding
    cdef num held[MAX_SMALL]
    cdef num* sums = &held[0] if size else a.descent
    for j in range(n):
        sums[j] = a.cross[j]
        terms = fmadd(absolute(rounded(a.coef[j])), a.moved_norm[j], terms)
    for j in range(size):
        add_multiple(sums, negated(a.coef[j]), a.gram + j * n, n)
    for j in range(size):
        a.descent[j] = sums[j]
    if not size:
        subtract_rows(sums, n, a.coef, a.gram, n, n)
    a.size = terms
    for j in range(n):
        a.tolerance[j] = rounding * fmadd(a.moved_norm[j], terms, rounded(a.lasso[j]))


cdef void find_descent(ActiveSet* a) noexcept nogil:
    cdef Py_ssize_t j
    cdef vec own = splat(0), shared_lasso = splat(0)
    cdef num left = constant(0)
    cdef mask here
    if has_few(a):
        with_up_to_8(<int>a.n, find_plain_descent, a)
    else:
        find_plain_descent(0, a)
    if not a.has_total:
        return
    for j in range(a.n):
        here = is_eliminated(a, j)
        left = blend_num(here, sub(a.descent[j], a.slope[j]), left)
        own = blend(here, a.weights[j], own)
        shared_lasso = blend(here, rounded(a.lasso[j]), shared_lasso)
    a.multiplier = scaled(left, splat(1) / own)
    for j in range(a.n):
        a.descent[j] = sub(a.descent[j], scaled(left, a.ratio[j]))
        a.tolerance[j] += a.rounding * a.ratio[j] * shared_lasso


ctypedef struct Gain:  # of moving a fixed coefficient the better way
    vec rate  # at which the objective falls; -inf if it cannot move
    mask positive  # the side of zero that it moves into


cdef inline Gain gain_of(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    cdef vec value = rounded(a.coef[j]), never = splat(-INFINITY)
    cdef vec above = rounded(sub(a.descent[j], a.lasso[j]))
    cdef vec below = rounded(add(a.descent[j], a.lasso[j]))
    cdef mask up_is_positive = at_most(splat(0), value), down_is_positive = less(splat(0), value)
    cdef vec up = blend(less(value, a.upper[j]), blend(up_is_positive, above, below), never)
    cdef vec down = blend(less(a.lower[j], value), -blend(down_is_positive, above, below), never)
    cdef mask rises = less(down, up)
    cdef Gain gain  # Cython's constructor would need a mask as a Python integer
    gain.rate = larger(up, down)
    gain.positive = (rises & up_is_positive) | (~rises & down_is_positive)
    return gain
