# The lasso and constraints for the problem in each SIMD lane. solve() comes here in place of the
# normal equation. This file turns a summary into the problem of ../active_set/all.pxi, and leaves
# the solution in the Solver as the normal equation would, so every layout can have these options.
#
# A *summary* (summary.pxi) holds the means and centred cross-products of the terms and of a *tile*
# of targets. The targets share one Gram matrix, and are solved in turn. A *slot* is the constant or
# a term. Solver is defined in solve.pxi, and ActiveSet in ../active_set/problem.pxi.
#
# The user's objective is (RSS + ridge * |coef * unit|^2) / 2W + lasso * sum(|coef * unit|), with W
# the sum of the weights, and `unit` set by the option `scale`. The active set minimises W times
# that. In double-double every column is also scaled by a power of two, `solver.scale`.

from libc.math cimport sqrt

cdef extern from *:
    """
    /* A unit that differs by more than this from the column's spread was not taken from it. */
    #define UNIT_AGREEMENT 1e-9
    /* This keeps the scaling of a tie finite where there is none. */
    #define LEAST_TIE_NOISE 1e-200
    """
    const double UNIT_AGREEMENT, LEAST_TIE_NOISE

# The targets of a normal equation share these figures. Here each target has its own free set.
ctypedef struct TargetFigures:
    vec rank
    vec hat_trace
    vec inflation
    mask tied
    mask unverified

ctypedef struct Constrained:
    ActiveSet active
    num* lasso_unit  # W times each term's unit: the factor from the user's lasso to the solver's
    TargetFigures* figures  # for each target
    mask* aliased  # for each target and slot
    num* null_mix  # for each target and slot: a generic difference between tied solutions
    bint is_warm  # on a path: the summary is unchanged, so start from the last solution
    vec ridge  # the one on the diagonal of the Gram matrix


cdef int make_constrained(Solver* solver, Arena arena) except -1:
    """Allocate `solver.constrained`."""
    cdef Py_ssize_t n = solver.model.n_terms, tile = solver.model.tile, slots = solver.n_slots
    cdef Constrained* c = <Constrained*>arena.take(sizeof(Constrained))
    make_active_set(&c.active, n, finds_ties=True, arena=arena)
    c.active.gram = <num*>arena.take(n * n * sizeof(num))
    c.active.has_total = solver.model.has_total
    c.lasso_unit = <num*>arena.take(n * sizeof(num))
    c.figures = <TargetFigures*>arena.take(tile * sizeof(TargetFigures))
    c.aliased = <mask*>arena.take(tile * slots * sizeof(mask))
    c.null_mix = <num*>arena.take(tile * slots * sizeof(num))
    c.is_warm = False
    # These fits have no standard errors, but the code that computes them still reads these arrays.
    memset(solver.local_basis, 0, 2 * slots * slots * sizeof(num))
    memset(solver.variance, 0, slots * sizeof(vec))
    solver.constrained = c
    return 0


cdef num exact_unit(const Solver* solver, Py_ssize_t j) noexcept nogil:
    """Return the unit of term j in full precision.

    A column and its multiple tie under a scaled lasso. Units rounded to float64 would break the
    tie.
    """
    cdef const Summary* s = &solver.summary
    cdef num unit = widen(solver.unit[j]), exact = unit
    if solver.model.scale == SCALE_STANDARD:
        exact = root_of(mul(s.gram[triangle(j) + j], inverse(s.weight[0])))
    elif solver.model.scale == SCALE_RANGE:
        exact = scaled(difference(s.high[j], s.low[j]), solver.scale[j])
    cdef mask agree = less(
        absolute(rounded(sub(exact, unit))), rounded(unit) * splat(UNIT_AGREEMENT)
    )
    return blend_num(agree, exact, unit)


cdef int set_up_design(
    Solver* solver, const Summary* summary, vec ridge, mask penalised
) except -1 nogil:
    """Fill the part of the ActiveSet that the targets share: the Gram matrix, with this ridge.

    `penalised` marks the lanes that have a ridge or a lasso.
    """
    cdef const ModelView* model = solver.model
    cdef Constrained* c = solver.constrained
    cdef ActiveSet* a = &c.active
    cdef Py_ssize_t i, j, n = model.n_terms
    solver.given = solver.summary = summary[0]
    solver.any_penalty, solver.penalised = True, penalised
    solver.changed_basis = DOUBLE_DOUBLE and model.polynomial
    c.ridge, a.penalised = ridge, penalised
    a.most_free = blend(less(splat(0), ridge), splat(n), summary.count[0] - splat(model.intercept))
    measure_columns(solver)
    choose_penalties(solver, splat(0))  # for the units, and to mark the constant columns
    if has_changed_basis(solver):
        change_to_raw_basis(solver)
    set_up_table(solver)
    a.rounding = splat(FLOAT64_EPS * (8 + sqrt(n)))  # of the summary, and of a sum
    if DOUBLE_DOUBLE:
        settle_noise(solver)
        ridge *= summary.weight_scale[0]
        a.rounding = arithmetic_noise(summary)
    for j in range(n):
        for i in range(j + 1):
            a.gram[j * n + i] = a.gram[i * n + j] = solver.table[triangle(j) + i]
        a.ridge[j] = smaller(
            masked(less(splat(0), ridge), ridge * solver.unit[j] * solver.unit[j]),
            splat(MAX_PENALTY),
        )
        a.gram[j * n + j] = add(a.gram[j * n + j], widen(a.ridge[j]))
        a.noise[j], a.unit[j], a.weights[j] = solver.noise[j], solver.unit[j], solver.scale[j]
        c.lasso_unit[j] = mul(
            exact_unit(solver, j) if DOUBLE_DOUBLE else widen(solver.unit[j]), summary.weight[0]
        )
    take_gram(a)
    solver.penalised = ~no_lanes()  # this tells the later stages to give no inference
    solver.spans_constant = solver.undecided = no_lanes()
    return 0


cdef inline void set_up_target(Solver* solver, Py_ssize_t column, vec lasso) noexcept nogil:
    """Fill the rest of the ActiveSet, for the target in this column of the summary."""
    cdef const ModelView* model = solver.model
    cdef Constrained* c = solver.constrained
    cdef ActiveSet* a = &c.active
    cdef vec y_scale = solver.scale[column], scale
    cdef Py_ssize_t j
    lasso *= y_scale
    a.y_norm, a.total = square_root(solver.spread[column]), splat(model.total) * y_scale
    for j in range(model.n_terms):
        a.cross[j] = solver.table[triangle(column) + j]
        a.lasso[j] = blend_num(
            less(lasso * rounded(c.lasso_unit[j]), splat(MAX_PENALTY)),
            mul(widen(lasso), c.lasso_unit[j]),
            widen(masked(less(splat(0), lasso), splat(MAX_PENALTY))),
        )
        scale = splat(1)
        if DOUBLE_DOUBLE:  # the scale stays a finite, normal power of two
            scale = smaller(larger(y_scale / solver.scale[j], splat(2.0**-1022)), splat(2.0**1023))
        a.lower[j], a.upper[j] = splat(model.lower[j]) * scale, splat(model.upper[j]) * scale
        if not c.is_warm:
            a.coef[j] = constant(0)


cdef inline void read_constrained(Solver* solver, Py_ssize_t target, mask lanes) noexcept nogil:
    """Copy the solution of one target, and its figures, from the ActiveSet to the Solver."""
    cdef const ModelView* model = solver.model
    cdef Constrained* c = solver.constrained
    cdef const ActiveSet* a = &c.active
    cdef Py_ssize_t j, n = model.n_terms, slots = solver.n_slots
    cdef num* local = solver.local + target * slots
    cdef num* mix = c.null_mix + target * slots
    cdef vec size = solver.spread[n + target], noise = splat(LEAST_TIE_NOISE), part
    local[0] = solver.summary.mean[n + target] if model.intercept else constant(0)
    for j in range(n):
        local[j + 1], part = add(a.coef[j], constant(0)), rounded(a.coef[j])  # no negative zero
        size = fmadd(part * part, solver.spread[j], size)
        solver.inverse_diagonal[j] = larger(a.inverse_diagonal[j], solver.inverse_diagonal[j])
    solver.rss[target], solver.size[target] = rounded(misfit(solver, local, n + target)), size
    to_raw_basis(solver, local, solver.raw + target * slots, n)
    cdef TargetFigures* figures = &c.figures[target]
    figures.rank = a.n_free + splat(model.intercept)
    figures.hat_trace = a.hat_trace + splat(model.intercept)
    figures.inflation = a.inflation + splat(n) - a.n_free
    figures.tied, figures.unverified = a.tied, lanes & ~a.verified
    solver.inflation = larger(a.amplification, solver.inflation)
    solver.singular |= lanes & ~a.verified
    if not DOUBLE_DOUBLE:
        return
    solver.n_nulls |= lane_bits(a.tied) != 0
    c.aliased[target * slots] = no_lanes()
    for j in range(n):
        c.aliased[target * slots + j + 1], part = a.aliased[j], rounded(a.tie[j])
        noise += part * part * (solver.noise[j] + solver.spread[j] * splat(model.null_floor)) / (
            rounded(solver.summary.weight[0])
        )
    for j in range(n):  # in units of its own noise, as singular.pxi scales a null vector
        mix[j + 1] = mul(a.tie[j], widen(splat(1) / square_root(noise)))
    mix[0] = negated(dot(solver.summary.mean, mix + 1, n)) if model.intercept else constant(0)


cdef int solve_constrained(Solver* solver, const Summary* summary, vec ridge) except -1 nogil:
    """Solve for every target of the summary, under this ridge and `solver.lasso`.

    The Solver's `singular` and `inflation`, which the accuracy guards read, end as the worst of the
    targets. take_figures() later replaces them with one target's own.
    """
    cdef Constrained* c = solver.constrained
    cdef ActiveSet* a = &c.active
    cdef Py_ssize_t j, target, n = solver.model.n_terms
    cdef mask lanes, penalised = less(splat(0), ridge) | less(splat(0), solver.lasso)
    if not c.is_warm or lane_bits(~equal(ridge, c.ridge) | (penalised ^ a.penalised)):
        set_up_design(solver, summary, ridge, penalised)
    solver.singular, solver.inflation, solver.n_nulls = no_lanes(), splat(0), 0
    for j in range(n):
        solver.inverse_diagonal[j] = splat(0)
    for target in range(solver.model.tile):
        lanes = solver.finite & solver.enough & is_finite(solver.spread[n + target])
        set_up_target(solver, n + target, solver.lasso)
        search(a, lanes)
        verify(a, lanes)
        read_constrained(solver, target, lanes)
    # The guards compare this with their own limit, so convert it from the active set's limit.
    solver.inflation *= splat(MAX_INFLATION / MAX_AMPLIFICATION)
    solver.rank = solver.hat_trace = c.figures[0].hat_trace
    return 0


cdef inline void take_figures(Solver* solver, Py_ssize_t target) noexcept nogil:
    """Put one target's figures in the Solver, before that target is written."""
    cdef const Constrained* c = solver.constrained
    cdef const TargetFigures* own = c.figures + target
    solver.rank, solver.hat_trace, solver.inflation = own.rank, own.hat_trace, own.inflation
    solver.singular = own.tied
    if DOUBLE_DOUBLE:
        solver.null_mix = c.null_mix + target * solver.n_slots


cdef int largest_lasso(Solver* solver, const Summary* summary, vec* out) except -1 nogil:
    """Find the least lasso at which every coefficient is as near to zero as its bounds allow.

    That is the largest gain at that point, in the user's units. A total is ignored.
    """
    cdef Constrained* c = solver.constrained
    cdef ActiveSet* a = &c.active
    cdef Py_ssize_t j, n = solver.model.n_terms
    cdef vec most = splat(0)
    set_up_design(solver, summary, splat(0), ~no_lanes())
    set_up_target(solver, n, splat(0))
    a.has_total = False
    make_feasible(a, ~no_lanes())
    find_descent(a)
    for j in range(n):
        most = larger(gain_of(a, j).rate / rounded(c.lasso_unit[j]), most)
    out[0] = most / solver.scale[n] * splat(1 + 8 * FLOAT64_EPS)  # rounded upwards
    return 0
