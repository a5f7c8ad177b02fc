# The rank rule in the kernels: how much of each column of a summary could be rounding error.
#
# _core/rank.py explains the rule, and applies it for the Python solvers. Its constants reach this
# file through `ModelView` (model.pxd). `Summary` is defined in summary.pxi, and `Solver` in
# solve.pxi. Every figure is a vector, with one problem in each lane. A *share* is a fraction of a
# sum of squares.
#
# Only the double-double build decides a rank. The float64 build computes the same allowances, and
# guards.pxi then hands any problem that comes near them on to double-double.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

from fastlinreg._kernels.model cimport NEAR_CONSTANT, NEAR_DEPENDENT, NEAR_ZERO

cdef extern from *:
    """
    #define DD_ROUNDING 0x1p-106 /* the unit roundoff of double-double */
    /* A column whose centred squares are under this share of its uncentred squares is constant to
       within the rounding of double-double sums. */
    #define EXACTLY_CONSTANT 1e-56
    /* A penalty this large leaves nothing of a coefficient whose column is scaled to about 1. */
    #define ENDLESS_PENALTY 1e250
    """
    const double DD_ROUNDING, EXACTLY_CONSTANT, ENDLESS_PENALTY


cdef inline vec arithmetic_noise(const Summary* s) noexcept nogil:
    """The share of a sum of squares that double-double may have got wrong.

    The error grows with the rows of a block, and with the chain of merges behind the summary.
    """
    return splat(DD_ROUNDING) * (splat(1024) + splat(4) * s.depth[0])


cdef inline mask is_constant(const Summary* s, Py_ssize_t column, double share) noexcept nogil:
    """The lanes where a column's centred squares are at most this share of its uncentred ones."""
    return at_most(centred_squares(s, column), total_squares(s, column) * splat(share))


cdef inline vec constant_allowance(
    const ModelView* model, Py_ssize_t feature, vec uncentred
) noexcept nogil:
    """The centred squares up to which a feature is a constant (`Allowance.alone` in rank.py)."""
    return uncentred * splat(model.constant_share[feature])


cdef inline vec hidden_allowance(const ModelView* model, vec centred) noexcept nogil:
    """The allowance for rounding that the caller has hidden by centring or scaling a column."""
    return centred * splat(model.dependent_share)


cdef inline void measure_columns(Solver* solver) noexcept nogil:
    """Set the scale, the origin and the allowance (`noise`) of each column of the given summary."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef const Product* product
    cdef bint polynomial = DOUBLE_DOUBLE and model.polynomial
    cdef Py_ssize_t j
    cdef vec uncentred, stored
    cdef double share
    for j in range(model.width):
        solver.origin[j] = (
            s.origin[j] if model.intercept or (polynomial and j < model.n_terms) else splat(0)
        )
        if is_product(model, j):  # the relative errors of its two factors add up
            product = product_of(model, j)
            solver.scale[j] = solver.scale[product.earlier] * solver.scale[product.feature]
            solver.noise[j] = solver.carried_noise[j] = (
                solver.carried_noise[product.earlier] * squares_about_origin(s, product.feature)
                + solver.carried_noise[product.feature] * squares_about_origin(s, product.earlier)
            ) / rounded(s.weight[0])
            continue
        uncentred = total_squares(s, j)
        solver.scale[j] = (
            blend(equal(uncentred, splat(0)), splat(1), s.scale[j]) if DOUBLE_DOUBLE else splat(1)
        )
        if j >= model.n_features:  # a target is taken exactly as given
            solver.noise[j] = uncentred * splat(EXACTLY_CONSTANT)
            continue
        stored = constant_allowance(model, j, uncentred)
        if not DOUBLE_DOUBLE:
            solver.noise[j] = stored
            continue
        stored = masked(
            at_most(centred_squares(s, j), stored), larger(stored, squares_about_origin(s, j))
        )
        share = model.noise_share_in_polynomial[j] if polynomial else model.noise_share[j]
        stored = larger(stored, uncentred * splat(share))
        solver.noise[j] = larger(stored, hidden_allowance(model, centred_squares(s, j)))
        if polynomial:  # dependent features have dependent products
            solver.carried_noise[j] = solver.noise[j] if model.n_features > 1 else stored
    for j in range(model.n_terms):
        solver.unit[j] = solver.scale[j]


cdef inline double constant_share_of(const ModelView* model, Py_ssize_t term) noexcept nogil:
    """The share that makes a term constant under a penalty. A product takes its last factor's."""
    if is_product(model, term):
        term = product_of(model, term).feature
    return model.penalised_constant_share[term]


cdef void settle_noise(Solver* solver) noexcept nogil:
    """Add the arithmetic's own noise to the allowances, and clear each column within its own."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t i, j
    cdef mask flat
    cdef num* entry
    cdef vec floor = arithmetic_noise(s), own
    for j in range(model.width):
        if j < model.n_terms:
            own = floor * (squares_about_origin(s, j) if model.intercept else solver.spread[j])
            # The penalised answer is unique, whatever the rounding of the input.
            solver.noise[j] = blend(
                solver.penalised, larger(own, total_squares(s, j) * splat(EXACTLY_CONSTANT)),
                larger(solver.noise[j], own),
            )
        flat = at_most(solver.spread[j], solver.noise[j])
        if j < model.n_terms and solver.any_penalty:
            flat |= less(splat(ENDLESS_PENALTY), solver.penalty[j])
            if not has_changed_basis(solver):
                solver.penalty[j] = blend(flat & solver.penalised, splat(1), solver.penalty[j])
            solver.noise[j] = blend(
                solver.penalised, masked(~flat, floor * solver.spread[j]), solver.noise[j]
            )
        if lane_bits(flat):
            solver.spread[j] = masked(~flat, solver.spread[j])
            for i in range(model.width):
                entry = entry_of(solver.table, i, j)
                entry[0] = masked_num(~flat, entry[0])


cdef inline vec in_callers_squares(const Solver* solver, Py_ssize_t j, vec squares) noexcept nogil:
    """Undo the power of two by which double-double scales feature j."""
    return squares / solver.scale[j] / solver.scale[j] if DOUBLE_DOUBLE else squares


cdef inline vec largest_squares(const Solver* solver) noexcept nogil:
    """The uncentred squares of the largest feature, in the caller's units."""
    cdef vec largest = splat(0)
    cdef Py_ssize_t j
    for j in range(solver.model.n_features):
        largest = larger(in_callers_squares(solver, j, total_squares(&solver.given, j)), largest)
    return largest


cdef inline mask may_be_faint(const Solver* solver, Py_ssize_t j, vec largest) noexcept nogil:
    """A quick test for float64, which holds wherever `is_faint` does."""
    cdef const ModelView* model = solver.model
    cdef double most = max(model.faint_variance[j], model.largest_noise_variance)
    return less(
        centred_squares(&solver.given, j),
        smaller(
            largest * splat(model.faint_share[j]), rounded(solver.given.weight[0]) * splat(most)
        ),
    )


cdef inline mask is_faint(const Solver* solver, Py_ssize_t j, vec largest) noexcept nogil:
    """The lanes where feature j is tiny, both in itself and beside the `largest_squares`."""
    cdef const ModelView* model = solver.model
    cdef vec squares = in_callers_squares(solver, j, centred_squares(&solver.given, j))
    cdef vec variance = squares / rounded(solver.given.weight[0]), share = squares / largest
    cdef mask is_noise_of_largest = less(variance, splat(model.largest_noise_variance)) & within(
        share, model.least_noise_share, model.most_noise_share
    )
    return less(share, splat(model.faint_share[j])) & (
        within(variance, model.smallest_noise_variance, model.faint_variance[j])
        | is_noise_of_largest & less(splat(model.smallest_noise_variance), variance)
    )


cdef vec suspicion(const Solver* solver, Py_ssize_t j, vec largest) noexcept nogil:
    """Why feature j of a solved problem might be rounding noise, as `suspicion` in rank.py."""
    cdef const ModelView* model = solver.model
    cdef vec squares = centred_squares(&solver.given, j)
    cdef vec uncentred = total_squares(&solver.given, j)
    cdef vec inflation = solver.inverse_diagonal[j] * solver.spread[j]
    cdef mask varies = less(constant_allowance(model, j, uncentred), squares)
    cdef mask near_constant = less(squares, uncentred * splat(model.near_constant_share))
    cdef mask near_dependent = less(splat(1), inflation * splat(model.suspect_tolerance[j]))
    cdef mask penalised = (
        solver.constrained.active.penalised if solver.constrained else solver.penalised
    )
    if solver.recent:  # a spread that is faint only because its rows are old is no noise
        varies &= ~has_decayed(
            squares, centred_squares(solver.recent, j), &solver.given, solver.recent, FADING
        )
    return blend(
        varies & is_faint(solver, j, largest),
        blend(near_constant, splat(NEAR_CONSTANT), splat(NEAR_ZERO)),
        masked(near_dependent & ~penalised, splat(NEAR_DEPENDENT)),
    )
