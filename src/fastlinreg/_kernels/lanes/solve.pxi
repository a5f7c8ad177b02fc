# The normal equation of the summary (summary.pxi) in each lane. With weights w, it minimises
#
#     sum(w * (y - intercept - X @ coef)**2) + ridge * sum((coef * unit)**2)
#
# where `unit` is 1, or each term's spread if `scale=` asks for that.
#
# Let G hold the centred cross-products of the terms and the targets, with the penalty added to its
# diagonal. The method is symmetric Gaussian elimination of [G | I] without pivoting, which is
# Gram-Schmidt orthogonalisation carried out on G; see Goodnight (1979), "A tutorial on the SWEEP
# operator". Both halves share one lower triangle, `table`. After pivot k, row k holds the
# combination of columns 0 to k that is orthogonal to the columns before k, and the pivot is that
# combination's squared length. So one elimination gives everything:
#
# - A pivot that rounding could explain (rank.pxi) marks a dependent column (singular.pxi).
# - A target's row ends as -coef, followed by RSS.
# - The rows divided by their lengths are an orthonormal basis, whose squares sum to the variances.
#
# A vector of parameters has *slots*: the constant, then the terms. A `local` vector refers to the
# summary's columns, about their origins. A `raw` vector refers to the caller's terms, about zero.
# Both are still in the summary's scaled units, and answer.pxi converts them. Some polynomials are
# first rewritten over other columns (change_basis.pxi), and `local` then refers to those.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows.

from fastlinreg._kernels.model cimport SCALE_MAX, SCALE_RANGE, SCALE_STANDARD, UNSCALED

cdef extern from *:
    """
    /* A trial elimination in float64 skips a pivot under this share of its column's squares. */
    #define TRIAL_PIVOT 1e-9
    /* The penalty that holds a constant column at exactly 0; see ENDLESS_PENALTY in rank.pxi. */
    #define PINNING_PENALTY 1e300
    /* The largest root of a polynomial's penalty. Sums of its squares stay in range. */
    #define MAX_PENALTY_ROOT 1e135
    """
    const double TRIAL_PIVOT, PINNING_PENALTY, MAX_PENALTY_ROOT

cdef enum:
    QUICK_TERMS = 64  # a solve of up to this many terms ends too soon to need a poll for Ctrl-C
    DD_COST = 12  # an operation in double-double takes about this many in float64

ctypedef struct Dependent:  # a column that the earlier ones explain, in some lanes
    Py_ssize_t index
    mask lanes
    vec pivot  # its squared length after them
    vec explained  # how much of that rounding could account for

ctypedef struct Solver:
    const ModelView* model
    Py_ssize_t n_slots  # the constant and the terms
    Summary given  # the caller's summary
    Summary summary  # the one being solved: `given`, or `moved` after a change of basis
    Summary moved
    # A polynomial's change of basis: each new column as a combination of the given terms, and of
    # the raw terms.
    bint changed_basis
    num* as_given
    num* as_raw
    num* penalty_matrix  # a lower triangle
    vec* penalty_root  # of each raw term
    num* table  # the lower triangle that is eliminated
    num* pivot_row  # a copy of the present pivot's row; scratch outside `eliminate`
    num* reciprocal  # of each pivot; 0 for a dependent column
    # For each column:
    vec* scale  # the power of two that multiplies it
    vec* origin
    vec* spread  # its sum of squares
    vec* noise  # how much of that rounding could explain
    vec* carried_noise  # the same as it passes into products; only for a polynomial
    vec* unit  # a coefficient times this is what is penalised, or kept small
    vec* penalty
    vec* inverse_diagonal  # the diagonal of inverse(G)
    # For each target, in the local and in the caller's basis, less the target's origin:
    num* local
    num* raw
    vec* rss
    vec* size  # the sum of the squares that cancel in RSS: y's, and each term's share of the fit
    # Orthonormal combinations of the slots, one in each row:
    num* local_basis
    num* raw_basis
    vec* variance  # of each parameter, over sigma^2
    # The null space (singular.pxi):
    Py_ssize_t n_dependent
    Dependent* dependent
    Py_ssize_t n_nulls
    num* nulls
    num* null_mix  # a generic combination of the null vectors; NULL unless it is wanted
    vec* error_bound  # of each entry of the newest null vector
    mask* aliased  # for each slot: the lanes where it takes part in a dependence
    vec rank
    vec hat_trace  # the trace of the hat matrix; only with a penalty
    vec inflation  # the sum of the terms' variance inflation factors
    mask spans_constant  # only without an intercept
    mask undecided  # float64 could not decide `spans_constant`
    bint any_penalty
    mask penalised
    mask singular
    mask finite  # the lanes whose design and weights are finite
    mask enough  # the lanes that have at least `min_rows` rows
    SignalTimer timer
    const Summary* recent  # under a half-life, the same rows at half of it; or NULL (decay.pxi)
    Constrained* constrained  # NULL without a lasso or a constraint
    vec lasso


cdef inline Py_ssize_t solver_size(const ModelView* model) noexcept nogil:
    """The number of vectors that `lay_out_solver` needs."""
    cdef Py_ssize_t width = model.width, slots = model.n_terms + 1
    cdef Py_ssize_t nums = triangle(width) + 2 * width + 2 * (model.tile + slots) * slots
    return 7 * width + 2 * model.tile + 3 * slots + (1 + DOUBLE_DOUBLE) * nums


cdef inline void lay_out_solver(Solver* solver, const ModelView* model, vec* memory) noexcept nogil:
    """Point the arrays that every solve needs into `memory`."""
    cdef Py_ssize_t width = model.width, slots = model.n_terms + 1
    solver.model = model
    solver.n_slots = slots
    solver.timer.work = 0
    solver.null_mix = NULL
    solver.recent = NULL
    solver.constrained = NULL
    solver.scale = memory
    solver.origin = solver.scale + width
    solver.spread = solver.origin + width
    solver.noise = solver.spread + width
    solver.unit = solver.noise + width
    solver.penalty = solver.unit + width
    solver.inverse_diagonal = solver.penalty + width
    solver.rss = solver.inverse_diagonal + width
    solver.size = solver.rss + model.tile
    solver.variance = solver.size + model.tile
    solver.error_bound = solver.variance + slots
    solver.aliased = <mask*>(solver.error_bound + slots)
    solver.table = <num*>(solver.error_bound + 2 * slots)
    solver.pivot_row = solver.table + triangle(width)
    solver.reciprocal = solver.pivot_row + width
    solver.local = solver.reciprocal + width
    solver.raw = solver.local + model.tile * slots
    solver.local_basis = solver.raw + model.tile * slots
    solver.raw_basis = solver.local_basis + slots * slots


cdef int make_solver(Solver* solver, const ModelView* model, Arena arena) except -1:
    """Allocate a solver, with the further arrays that the model and the precision need."""
    lay_out_solver(solver, model, <vec*>arena.take(solver_size(model) * sizeof(vec)))
    if DOUBLE_DOUBLE:
        solver.dependent = <Dependent*>arena.take(model.n_terms * sizeof(Dependent))
        solver.nulls = <num*>arena.take(6 * model.n_terms * solver.n_slots * sizeof(num))
    if model.polynomial:
        make_summary(&solver.moved, model, arena)
        solver.as_given = <num*>arena.take(2 * solver.n_slots * solver.n_slots * sizeof(num))
        solver.as_raw = solver.as_given + solver.n_slots * solver.n_slots
        solver.penalty_matrix = <num*>arena.take(triangle(model.n_terms) * sizeof(num))
        solver.penalty_root = <vec*>arena.take(2 * model.n_terms * sizeof(vec))
        solver.carried_noise = solver.penalty_root + model.n_terms
    solver.lasso = splat(0)
    if model.constrained:
        make_constrained(solver, arena)
    return 0


cdef inline int check_signals_if_large(Solver* solver, double squares) except -1 nogil:
    """Count the work of so many square matrices, and give Ctrl-C its chance now and then.

    A solve of hundreds of terms takes seconds.
    """
    if solver.model.n_terms <= QUICK_TERMS:
        return 0
    return check_signals(
        &solver.timer, squares * solver.n_slots * solver.n_slots * (DD_COST if DOUBLE_DOUBLE else 1)
    )


cdef inline num centre_of(const Summary* s, Py_ssize_t column) noexcept nogil:
    """A column's mean about zero."""
    return add(widen(s.origin[column]), s.mean[column])


cdef inline vec centred_squares(const Summary* s, Py_ssize_t column) noexcept nogil:
    return rounded(s.gram[triangle(column) + column])


cdef inline vec total_squares(const Summary* s, Py_ssize_t column) noexcept nogil:
    """A column's weighted sum of squares about zero."""
    cdef vec centre = s.origin[column] + rounded(s.mean[column])
    return fmadd(rounded(s.weight[0]) * centre, centre, centred_squares(s, column))


cdef inline vec squares_about_origin(const Summary* s, Py_ssize_t column) noexcept nogil:
    cdef vec mean = rounded(s.mean[column])
    return fmadd(rounded(s.weight[0]) * mean, mean, centred_squares(s, column))


cdef inline bint has_changed_basis(const Solver* solver) noexcept nogil:
    return DOUBLE_DOUBLE and solver.changed_basis


cdef inline void set_up_table(Solver* solver) noexcept nogil:
    """Copy the cross-products into the table. Without an intercept they are taken about zero."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t i, j
    for i in range(triangle(model.width)):
        solver.table[i] = s.gram[i]
    for j in range(model.width):
        if not model.intercept:
            solver.pivot_row[j] = centre_of(s, j)
            add_multiple(
                solver.table + triangle(j), mul(s.weight[0], solver.pivot_row[j]),
                solver.pivot_row, j + 1,
            )
        solver.spread[j] = rounded(solver.table[triangle(j) + j])
    check_rows(solver)


cdef inline void check_rows(Solver* solver) noexcept nogil:
    """Find the lanes whose design is finite, and the lanes that have enough rows."""
    cdef const Summary* s = &solver.summary
    cdef vec design = rounded(s.weight[0])
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        design += solver.spread[j]
    solver.finite = is_finite(design)
    solver.enough = at_most(splat(solver.model.min_rows), s.count[0]) & less(
        splat(0), rounded(s.weight[0])
    )


cdef void choose_penalties(Solver* solver, vec ridge) noexcept nogil:
    """Find the unit of each of the caller's terms, and the penalty that it adds to the diagonal.

    A term that is constant but for rounding keeps the caller's unit, since its spread would blow it
    up.
    """
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef Py_ssize_t j
    cdef vec unit
    cdef mask flat
    if DOUBLE_DOUBLE:
        ridge *= s.weight_scale[0]
    if DOUBLE_DOUBLE and model.polynomial and model.scale != UNSCALED:
        copy_summary(model, &solver.moved, s)
        s = &solver.moved
        memset(solver.penalty_root, 0, model.n_features * sizeof(vec))
        move_origin(model, s, solver.penalty_root)  # to zero, for the raw terms' spreads
    for j in range(model.n_terms):
        if model.scale == SCALE_STANDARD:
            unit = square_root(centred_squares(s, j) / rounded(s.weight[0]))
        elif model.scale == SCALE_RANGE:
            unit = s.high[j] * solver.scale[j] - s.low[j] * solver.scale[j]
        elif model.scale == SCALE_MAX:
            unit = larger(absolute(s.high[j]), absolute(s.low[j])) * solver.scale[j]
        else:
            unit = splat(0)
        flat = no_lanes()
        if model.scale in (SCALE_STANDARD, SCALE_RANGE) or (
            model.scale == SCALE_MAX and constant_share_of(model, j) > 1  # noise about zero
        ):
            flat = is_constant(s, j, constant_share_of(model, j))
        if DOUBLE_DOUBLE and model.scale == SCALE_STANDARD and is_product(model, j):
            # A product of indicators may be all zeros, of which the move leaves rounding errors.
            flat |= at_most(
                centred_squares(s, j),
                squares_about_origin(&solver.given, j) * arithmetic_noise(s) * splat(64),
            )
        unit = masked(~flat, unit)
        unit = blend(less(splat(0), unit), unit, solver.scale[j])
        solver.unit[j] = blend(solver.penalised, unit, solver.scale[j])
        solver.penalty[j] = masked(solver.penalised, ridge * unit * unit)
        if DOUBLE_DOUBLE and model.intercept:  # an endless penalty gives a constant exactly 0
            solver.penalty[j] = blend(
                flat & solver.penalised, splat(PINNING_PENALTY), solver.penalty[j]
            )
        if DOUBLE_DOUBLE and model.polynomial:  # a root stays in range where its square would not
            solver.penalty_root[j] = masked(
                solver.penalised, smaller(square_root(ridge) * unit, splat(MAX_PENALTY_ROOT))
            )


cdef inline void add_penalty(Solver* solver) noexcept nogil:
    cdef Py_ssize_t j, n = solver.model.n_terms
    cdef num* diagonal
    if has_changed_basis(solver):
        add_multiple(solver.table, constant(1), solver.penalty_matrix, triangle(n))
        for j in range(n):
            solver.noise[j] += solver.penalty[j] * arithmetic_noise(&solver.summary)
        return
    for j in range(n):
        diagonal = solver.table + triangle(j) + j
        diagonal[0] = add(diagonal[0], widen(solver.penalty[j]))


cdef inline int eliminate(Solver* solver, bint trial) except -1 nogil:
    """Eliminate the terms from the table, and find the rank and the null space.

    A `trial` only needs the pivots' rows, for `find_constant`. It skips the null space, and in
    float64 it also skips the pivots that are too small to trust.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t i, j, k, width = model.width
    cdef num* table = solver.table
    cdef num* pivot_row = solver.pivot_row
    cdef vec* inverse_diagonal = solver.inverse_diagonal
    cdef num* row
    cdef num pivot, reciprocal, factor
    cdef vec explained, rank = splat(model.intercept)
    cdef mask null, used_up, faint
    cdef bint skips_small_pivots = trial and not DOUBLE_DOUBLE
    solver.n_nulls = solver.n_dependent = 0
    solver.singular = no_lanes()
    for k in range(model.n_terms):
        row = table + triangle(k)
        pivot = row[k]
        row[k] = constant(1)
        inverse_diagonal[k] = splat(0)
        explained = solver.spread[k] * splat(TRIAL_PIVOT) if skips_small_pivots else splat(0)
        for j in range(k + 1):
            pivot_row[j] = row[j]
            if DOUBLE_DOUBLE:
                explained = fmadd(rounded(row[j]) * rounded(row[j]), solver.noise[j], explained)
        null = at_most(rounded(pivot), explained)
        if DOUBLE_DOUBLE:
            # Once the rank has reached the number of rows, every further column is dependent.
            used_up = at_most(solver.summary.count[0], rank)
            if solver.any_penalty:
                faint = is_penalty_faint(solver, k, rounded(pivot), explained)
                used_up &= faint | ~solver.penalised
            null |= used_up
            if not trial and lane_bits(null & solver.enough & solver.finite):
                note_dependent(solver, k, null, rounded(pivot), explained)
        solver.singular |= null
        rank += masked(~null, splat(1))
        reciprocal = solver.reciprocal[k] = masked_num(~null, inverse(pivot))
        for j in range(k + 1):
            inverse_diagonal[j] = fmadd(
                rounded(row[j]) * rounded(row[j]), rounded(reciprocal), inverse_diagonal[j]
            )
        for i in range(k + 1, width):
            row = table + triangle(i)
            pivot_row[i] = row[k]
            factor = mul(negated(row[k]), reciprocal)
            row[k] = constant(0)
            add_multiple(row, factor, pivot_row, i + 1)
        check_signals_if_large(solver, 1)
    count_rank(solver, rank)
    if DOUBLE_DOUBLE and not trial:
        find_null_space(solver)
        if solver.any_penalty:
            # A penalty lost beside dependent columns still picks the smallest solution.
            faint = is_limit_reached(solver)
            solver.singular &= ~faint
            rank = smaller(splat(model.n_terms + model.intercept), solver.summary.count[0])
            solver.rank = blend(faint, rank, solver.rank)
    return 0


cdef inline void count_rank(Solver* solver, vec n_pivots) noexcept nogil:
    """Set the rank, and under a penalty also the trace of the hat matrix."""
    solver.rank = smaller(n_pivots, solver.summary.count[0])
    if solver.any_penalty:
        solver.hat_trace = n_pivots - shrinkage(solver)
        if solver.model.intercept:  # which takes a whole degree of freedom, whatever the rounding
            solver.hat_trace = larger(solver.hat_trace, splat(1))


cdef vec shrinkage(const Solver* solver) noexcept nogil:
    """The degrees of freedom that the penalty takes away: the trace of inverse(G) @ penalty."""
    cdef Py_ssize_t k
    cdef vec total = splat(0)
    for k in range(solver.model.n_terms):
        if has_changed_basis(solver):
            total += rounded(solver.reciprocal[k]) * rounded(
                quadratic_form(solver.penalty_matrix, solver.table + triangle(k), k + 1)
            )
        else:
            total += solver.inverse_diagonal[k] * solver.penalty[k]
    return total


cdef num quadratic_form(const num* lower, const num* vector, Py_ssize_t count) noexcept nogil:
    """v' A v, for a symmetric A whose lower triangle is stored by rows."""
    cdef num total = constant(0), cross
    cdef Py_ssize_t j
    for j in range(count):
        cross = dot(lower + triangle(j), vector, j)
        cross = mul_add(lower[triangle(j) + j], vector[j], add(cross, cross))
        total = mul_add(cross, vector[j], total)
    return total


cdef void find_constant(Solver* solver) noexcept nogil:
    """Decide whether the terms of a model without an intercept span the constant.

    The terms must have been eliminated without a penalty. A column of ones is regressed on them,
    and they span it if no more is left than their rounding explains, or than their own cancellation
    could hide.
    """
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, n = solver.model.n_terms
    cdef num* means = solver.pivot_row
    cdef num* coef = solver.local
    cdef const num* row
    cdef vec weight = rounded(s.weight[0]), noise = splat(0), parts = splat(0), square, missed
    for j in range(n):
        means[j], coef[j] = centre_of(s, j), constant(0)
    for j in range(n):
        row = solver.table + triangle(j)
        add_multiple(
            coef, mul(mul(dot(row, means, j + 1), s.weight[0]), solver.reciprocal[j]), row, j + 1
        )
    for j in range(n):
        square = rounded(coef[j]) * rounded(coef[j])
        noise = fmadd(square, solver.noise[j], noise)
        parts = fmadd(square, centred_squares(s, j), parts)
    missed = rounded(sub(constant(1), dot(coef, means, n)))
    missed = fmadd(weight * missed, missed, rounded(quadratic_form(s.gram, coef, n)))
    solver.spans_constant = at_most(s.count[0], solver.rank) | at_most(
        missed,
        smaller(noise, weight * splat(solver.model.span_cap))
        + smaller(parts, weight) * splat(solver.model.span_cancellation)
        + hidden_allowance(solver.model, weight),
    )
    solver.undecided = solver.singular & ~solver.spans_constant


cdef inline void to_raw_basis(
    const Solver* solver, num* local, num* raw, Py_ssize_t used
) noexcept nogil:
    """Complete the constant of `local`, and write the same parameters about zero to `raw`.

    Only the first `used` terms take part. On entry, `local[0]` is the fitted value at the means.
    """
    cdef const ModelView* model = solver.model
    cdef const Shift* shift
    cdef Py_ssize_t j
    if model.intercept:
        local[0] = sub(local[0], dot(solver.summary.mean, local + 1, used))
    if has_changed_basis(solver):
        combine_rows(raw, local, solver.as_raw, used + 1, solver.n_slots)
        return
    for j in range(used + 1):
        raw[j] = local[j]
    if not model.intercept:
        return
    if not (DOUBLE_DOUBLE and model.polynomial):
        for j in range(used):
            raw[0] = mul_add(widen(-solver.origin[j]), local[j + 1], raw[0])
        return
    for j in range(model.n_shifts):
        shift = model.shifts + j
        if shift.higher <= used:
            raw[shift.lower] = mul_add(
                widen(-solver.origin[shift.feature]), raw[shift.higher], raw[shift.lower]
            )


cdef inline void read_solutions(Solver* solver) noexcept nogil:
    """Read each target's parameters and RSS from its row of the eliminated table."""
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t j, target, n = model.n_terms
    cdef num* local
    cdef num* raw
    cdef const num* row
    cdef num rss
    cdef vec size
    for target in range(model.tile):
        row = solver.table + triangle(n + target)
        local = solver.local + target * solver.n_slots
        raw = solver.raw + target * solver.n_slots
        local[0] = solver.summary.mean[n + target] if model.intercept else constant(0)
        rss = row[n + target]
        size = solver.spread[n + target]
        for j in range(n):
            local[j + 1] = sub(constant(0), row[j])  # never a negative zero
            size = fmadd(rounded(row[j]) * rounded(row[j]), solver.spread[j], size)
        # Without an intercept the table is about zero, and cancels more than the summary does.
        if has_changed_basis(solver) or (DOUBLE_DOUBLE and not model.intercept):
            rss = misfit(solver, local, n + target)
        elif solver.any_penalty:
            for j in range(n):
                rss = mul_add(mul(row[j], widen(solver.penalty[j])), local[j + 1], rss)
        to_raw_basis(solver, local, raw, n)
        if DOUBLE_DOUBLE and solver.n_nulls:
            shorten_solution(solver, local, raw, size)
            # Moving along a null vector changes RSS, if only by rounding.
            rss = blend_num(
                solver.singular | solver.penalised, misfit(solver, local, n + target), rss
            )
        solver.rss[target] = rounded(rss)
        solver.size[target] = size


cdef inline void read_basis(Solver* solver, bint keep_basis) noexcept nogil:
    """Find the parameters' variances and the sum of the variance inflation factors.

    A variance is a sum over the orthogonal combinations that the elimination left in the table.
    With `keep_basis`, those combinations are also normalised and kept, for leverages and the
    covariance.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t j, k, n_raw, slots = solver.n_slots
    cdef num* local = solver.local_basis
    cdef num* raw = solver.raw_basis
    cdef const num* row
    cdef num reciprocal, length
    cdef vec inflation = splat(0), part
    for k in range(slots):
        solver.variance[k] = splat(0)
    for k in range(slots):
        if k == 0:
            reciprocal = inverse(solver.summary.weight[0]) if model.intercept else constant(0)
            local[0] = constant(1)
        else:
            reciprocal = solver.reciprocal[k - 1]
            local[0] = constant(0)
            row = solver.table + triangle(k - 1)
            for j in range(k):
                local[j + 1] = row[j]
            inflation = fmadd(solver.inverse_diagonal[k - 1], solver.spread[k - 1], inflation)
        to_raw_basis(solver, local, raw, k)
        n_raw = slots if has_changed_basis(solver) else k + 1
        for j in range(n_raw):
            part = rounded(raw[j])
            solver.variance[j] = fmadd(part * part, rounded(reciprocal), solver.variance[j])
        if keep_basis:
            length = root_of(reciprocal)
            for j in range(slots):
                local[j] = mul(local[j], length) if j <= k else constant(0)
                raw[j] = mul(raw[j], length) if j < n_raw else constant(0)
            local += slots
            raw += slots
    if solver.any_penalty:
        for j in range(model.n_terms):
            inflation = fmadd(solver.inverse_diagonal[j], solver.penalty[j], inflation)
    solver.inflation = inflation


cdef int find_constant_beside_penalty(Solver* solver) except -1 nogil:
    """Run `find_constant` for a penalised model, on a trial elimination without the penalty."""
    cdef mask penalised = solver.penalised
    solver.any_penalty, solver.penalised = False, no_lanes()
    set_up_table(solver)
    if DOUBLE_DOUBLE:
        settle_noise(solver)
    eliminate(solver, trial=True)
    find_constant(solver)
    solver.any_penalty, solver.penalised = True, penalised
    return 0


cdef inline void start_solving(
    Solver* solver, const Summary* summary, bint any_penalty, vec ridge
) noexcept nogil:
    """Measure the columns, and choose their penalties."""
    cdef const ModelView* model = solver.model
    solver.given = solver.summary = summary[0]
    solver.any_penalty = any_penalty
    solver.penalised = less(splat(0), ridge) if any_penalty else no_lanes()
    solver.changed_basis = DOUBLE_DOUBLE and model.polynomial and (
        any_penalty or not model.intercept
    )
    measure_columns(solver)
    if any_penalty:
        choose_penalties(solver, ridge)


cdef inline int solve_inline(
    Solver* solver, const Summary* summary, bint any_penalty, vec ridge, bint keep_basis
) except -1 nogil:
    """The body of `solve`, which small.pxi inlines once for each number of features."""
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t j
    start_solving(solver, summary, any_penalty, ridge)
    if has_changed_basis(solver):
        change_basis(solver)
    if any_penalty and not model.intercept:
        find_constant_beside_penalty(solver)
    set_up_table(solver)
    if DOUBLE_DOUBLE:
        settle_noise(solver)
        for j in range(solver.n_slots):
            solver.aliased[j] = no_lanes()
    if any_penalty:
        add_penalty(solver)
    eliminate(solver, trial=False)
    if not (any_penalty or model.intercept):
        find_constant(solver)
    read_solutions(solver)
    read_basis(solver, keep_basis)
    return 0


cdef int solve(Solver* solver, const Summary* summary, vec ridge, bint keep_basis) except -1 nogil:
    """Solve the summary of each lane with that lane's ridge, or its lasso and constraints."""
    if solver.constrained:
        return solve_constrained(solver, summary, ridge)
    return solve_inline(solver, summary, lane_bits(less(splat(0), ridge)) != 0, ridge, keep_basis)
