# The state of an active-set solve: the problem, the present point, and the gradient there. all.pxi
# gives the objective, and defines lanes, pieces, and free and fixed coefficients.
#
# Every array has one element for each coefficient, and each element holds all lanes. Matrices are n
# by n, in row-major order. `vec` and `mask` come from ../vec.pxi, and `num` from ../num.pxi.
#
# A total is enforced by *eliminating* one free coefficient, which takes up whatever the others
# leave. A move of any other coefficient then moves the eliminated one too, so the gradient and the
# Hessian are reduced along the constraint.

cdef extern from *:
    """
    #define FLOAT64_EPS 0x1p-52
    /* Penalties stop here, where they outweigh any column and their products stay finite. */
    #define MAX_PENALTY 1e200
    """
    const double FLOAT64_EPS, MAX_PENALTY

cdef enum:
    # How many sums subtract_strip keeps in registers. With one lane the compiler packs them into
    # vectors, so more fit. A double-double sum takes two registers.
    STRIP_SUMS = (4 + 28 * (1 // LANES)) >> DOUBLE_DOUBLE

# G = L D L' on an ordered list of coefficients. The lanes share the list, and each lane takes
# part only where it is a `member`. The arrays are indexed by place in the list.
ctypedef struct FreeFactor:
    Py_ssize_t count  # the length of the list
    Py_ssize_t n_inverted  # how many rows of `inverse` are up to date
    Py_ssize_t* order  # the coefficient at each place; n more elements are scratch for ties.pxi
    mask* member
    mask* null  # the lanes in which the column depends on earlier members
    vec* null_limit  # a pivot up to this size counts as 0
    num* reciprocal  # of the pivot; 0 unless the coefficient is a member and not null
    num* table  # L below the diagonal, and D L' on and above it
    num* inverse  # of L; the row of a null member is a null vector of G
    num* work  # scratch

ctypedef struct ActiveSet:
    Py_ssize_t n  # the number of coefficients, which is also the stride of the matrices
    # The caller fills this group, and calls take_gram() after changing any of the first three.
    num* gram  # both triangles, with any ridge on the diagonal
    vec* ridge
    vec* noise  # the part of each column's sum of squares that rounding could explain
    vec* unit  # among tied solutions, the one with the least norm of coef * unit is chosen
    num* cross
    num* lasso
    vec* lower
    vec* upper
    vec* weights  # of the coefficients in the total; powers of two
    bint has_total
    vec total
    vec y_norm
    vec rounding  # the error of a sum of products, relative to the size of its terms
    double lasso_rounding  # the relative error of `lasso`
    mask penalised  # the lanes with a penalty, where the rank rule does not apply
    vec most_free  # an upper bound on the rank of G
    num* coef  # the start, and then the solution

    # The state of the search.
    vec* norm  # of each column
    mask has_lasso
    mask* free
    vec* floor  # the lower end of a free coefficient's piece
    vec* ceiling  # and its upper end
    num* slope  # the derivative of the lasso term on that piece
    num* descent  # minus the gradient of the quadratic part, along the total's constraint
    vec* tolerance  # the rounding error of `descent`
    vec size  # the norm of y plus the norms of the fit's terms, to which errors are relative
    num* step  # minus the whole gradient, which solve_step() turns into the Newton step
    mask* wanted  # the members of the next factor
    FreeFactor factor
    SignalTimer timer

    # These serve a total.
    vec eliminated  # the index of the eliminated coefficient, or -1
    vec* ratio  # how far the eliminated coefficient falls when each other one rises by 1
    num* eliminated_column  # of G
    num eliminated_square  # its diagonal entry
    vec eliminated_noise
    num multiplier  # the Lagrange multiplier of the total
    vec* moved_norm  # a column's norm plus `ratio` times the eliminated one's; else just `norm`
    vec summed  # the sum of the magnitudes in the total, to which its error is relative

    # The results of verify().
    vec* inverse_diagonal  # of G on the free coefficients
    vec n_free
    vec hat_trace  # the trace of the hat matrix: n_free, less the shrinkage of a ridge
    vec inflation  # the sum of the free coefficients' variance inflation factors
    vec amplification  # how much a rounding error can grow in the coefficients
    mask singular  # the columns that are free, or nearly so, are dependent
    mask verified
    mask tied  # there are several solutions
    mask* aliased  # the coefficient differs between them
    num* tie  # a generic difference between solutions
    ActiveSet* among_ties  # a second problem, for the projections of ties.pxi


cdef int make_active_set(ActiveSet* a, Py_ssize_t n, bint finds_ties, Arena arena) except -1:
    """Allocate everything but `gram`, which the caller provides."""
    cdef FreeFactor* f = &a.factor
    memset(a, 0, sizeof(ActiveSet))
    a.n = n
    # The arrays of each type are cut from one block. Only the two matrices are unmet uncleared.
    cdef vec* vectors = <vec*>arena.take(14 * n * sizeof(vec))
    cdef num* numbers = <num*>arena.take((10 + 2 * n) * n * sizeof(num))
    cdef mask* masks = <mask*>arena.take(5 * n * sizeof(mask))
    memset(vectors, 0, 14 * n * sizeof(vec))
    memset(numbers, 0, 10 * n * sizeof(num))
    memset(masks, 0, 5 * n * sizeof(mask))
    a.ridge, a.noise, a.unit, a.lower = vectors, vectors + n, vectors + 2 * n, vectors + 3 * n
    a.upper, a.weights, a.norm = vectors + 4 * n, vectors + 5 * n, vectors + 6 * n
    a.floor, a.ceiling, a.ratio = vectors + 7 * n, vectors + 8 * n, vectors + 9 * n
    a.moved_norm, a.tolerance = vectors + 10 * n, vectors + 11 * n
    a.inverse_diagonal, f.null_limit = vectors + 12 * n, vectors + 13 * n
    a.cross, a.lasso, a.coef, a.slope = numbers, numbers + n, numbers + 2 * n, numbers + 3 * n
    a.eliminated_column, a.descent, a.step = numbers + 4 * n, numbers + 5 * n, numbers + 6 * n
    a.tie, f.reciprocal, f.work = numbers + 7 * n, numbers + 8 * n, numbers + 9 * n
    f.table, f.inverse = numbers + 10 * n, numbers + (10 + n) * n
    a.free, a.wanted, a.aliased = masks, masks + n, masks + 2 * n
    f.member, f.null = masks + 3 * n, masks + 4 * n
    f.order = <Py_ssize_t*>arena.take(2 * n * sizeof(Py_ssize_t))
    if DOUBLE_DOUBLE and finds_ties:  # these pages stay untouched unless there are ties
        a.among_ties = <ActiveSet*>arena.take(sizeof(ActiveSet))
        make_active_set(a.among_ties, n, finds_ties=False, arena=arena)
        a.among_ties.gram = <num*>arena.take(n * n * sizeof(num))
    return 0


cdef void take_gram(ActiveSet* a) noexcept nogil:
    """Take note of a new `gram`: measure its columns, and discard the factor."""
    cdef Py_ssize_t j
    a.factor.count = a.factor.n_inverted = 0
    a.eliminated = splat(-1)
    for j in range(a.n):
        a.norm[j] = a.moved_norm[j] = square_root(rounded(a.gram[j * a.n + j]))


cdef inline double gradient_margin() noexcept nogil:
    """Return by how many times its rounding error a gradient can be wrong in a verified solution.

    That is about the root of the largest amplification that verify() accepts.
    """
    return 2e11 if DOUBLE_DOUBLE else 1e3


cdef inline vec exceeds_by(num value, vec end) noexcept nogil:
    """Return value - end, where the end may be infinite."""
    return (rounded(value) - end) + remainder(value)


cdef inline void subtract_strip(
    int width, num* out, const num* factors, const num* rows, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Do subtract_rows() for a constant `width`, so that the sums stay in registers."""
    cdef vec hi[STRIP_SUMS]
    cdef vec lo[STRIP_SUMS]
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
    """Compute out -= factors @ rows, where `rows` is `count` by `width`, with this stride."""
    cdef Py_ssize_t j = 0
    while j + STRIP_SUMS <= width:
        subtract_strip(STRIP_SUMS, out + j, factors, rows + j, stride, count)
        j += STRIP_SUMS
    while j + 2 <= width:
        subtract_strip(2, out + j, factors, rows + j, stride, count)
        j += 2
    if j < width:
        subtract_strip(1, out + j, factors, rows + j, stride, count)


cdef inline mask is_eliminated(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    return equal(a.eliminated, splat(j))


cdef inline void set_piece(ActiveSet* a, Py_ssize_t j, mask lanes, mask positive) noexcept nogil:
    """Choose the piece of coefficient j in these lanes: the positive side of zero, or the negative.

    Without a lasso there is no kink, and the piece is the whole range between the bounds.
    """
    cdef mask kinked = less(splat(0), rounded(a.lasso[j]))
    a.floor[j] = blend(
        lanes, blend(kinked & positive, larger(a.lower[j], splat(0)), a.lower[j]), a.floor[j]
    )
    a.ceiling[j] = blend(
        lanes, blend(kinked & ~positive, smaller(a.upper[j], splat(0)), a.upper[j]), a.ceiling[j]
    )
    a.slope[j] = blend_num(lanes, blend_num(positive, a.lasso[j], negated(a.lasso[j])), a.slope[j])


cdef inline mask is_inside(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    """Return the lanes where coefficient j lies strictly inside its piece."""
    return less(splat(0), exceeds_by(a.coef[j], a.floor[j])) & less(
        exceeds_by(a.coef[j], a.ceiling[j]), splat(0)
    )


cdef inline num clipped(num value, vec lower, vec upper) noexcept nogil:
    value = blend_num(at_most(splat(0), exceeds_by(value, lower)), value, widen(lower))
    return blend_num(less(splat(0), exceeds_by(value, upper)), widen(upper), value)


cdef inline num total_gap(const ActiveSet* a) noexcept nogil:
    """Return the total less the weighted sum of the coefficients."""
    cdef num gap = widen(a.total)
    cdef Py_ssize_t j
    for j in range(a.n):
        gap = sub(gap, scaled(a.coef[j], a.weights[j]))
    return gap


cdef void make_feasible(ActiveSet* a, mask lanes) noexcept nogil:
    """Move the point onto the constraints, and free every coefficient that lies inside a piece."""
    cdef Py_ssize_t j
    cdef num gap, moved
    cdef mask here, has_free = no_lanes()
    for j in range(a.n):
        a.coef[j] = blend_num(lanes, clipped(a.coef[j], a.lower[j], a.upper[j]), a.coef[j])
    if a.has_total:
        gap = total_gap(a)
    for j in range(a.n):
        if a.has_total:  # each coefficient in turn absorbs as much of the gap as it can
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
    for j in range(a.n if a.has_total else 0):  # even at a vertex, one must be free to eliminate
        here = lanes & ~has_free & less(a.lower[j], a.upper[j])
        a.free[j] |= here
        has_free |= here


cdef void eliminate_one(ActiveSet* a) noexcept nogil:
    """Choose the coefficient to eliminate, and fill the fields that depend on it.

    The best is the free coefficient whose moves disturb the fit least. A larger column would swamp
    the others in the reduced Hessian.
    """
    cdef Py_ssize_t i, j, n = a.n
    cdef vec cost, best = splat(-1), least = splat(INFINITY), weight = splat(1), norm = splat(0)
    cdef mask here
    for j in range(n):
        # The present choice gets a discount, since a change costs a whole factorisation.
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
    """Move the eliminated coefficient so that the total holds.

    Return the lanes where that coefficient is still within its piece, up to rounding.
    """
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


cdef void find_descent(ActiveSet* a) noexcept nogil:
    """Compute `descent`, its `tolerance`, `size` and the total's `multiplier` at `coef`."""
    cdef Py_ssize_t j, n = a.n
    cdef vec size = a.y_norm, rounding = a.rounding
    cdef vec eliminated_weight = splat(0), eliminated_lasso = splat(0)
    cdef num unmet = constant(0)
    cdef mask here
    for j in range(n):
        a.descent[j] = a.cross[j]
        size = fmadd(absolute(rounded(a.coef[j])), a.moved_norm[j], size)
    subtract_rows(a.descent, n, a.coef, a.gram, n, n)
    a.size = size
    for j in range(n):
        a.tolerance[j] = rounding * fmadd(a.moved_norm[j], size, rounded(a.lasso[j]))
    if not a.has_total:
        return
    for j in range(a.n):
        here = is_eliminated(a, j)
        unmet = blend_num(here, sub(a.descent[j], a.slope[j]), unmet)
        eliminated_weight = blend(here, a.weights[j], eliminated_weight)
        eliminated_lasso = blend(here, rounded(a.lasso[j]), eliminated_lasso)
    a.multiplier = scaled(unmet, splat(1) / eliminated_weight)
    for j in range(a.n):
        a.descent[j] = sub(a.descent[j], scaled(unmet, a.ratio[j]))
        a.tolerance[j] += a.rounding * a.ratio[j] * eliminated_lasso


ctypedef struct Gain:  # what moving a fixed coefficient in its better direction would bring
    vec rate  # how fast the objective falls; -inf if the coefficient cannot move
    mask positive  # it would move on the positive side of zero


cdef inline Gain gain_of(const ActiveSet* a, Py_ssize_t j) noexcept nogil:
    """Compare moving fixed coefficient j up and down, and return the gain of the better move."""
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
