# The null space of a singular problem, and the solution with the smallest coefficients.
#
# `eliminate` (solve.pxi) finds each dependent column, and leaves in its row a combination of
# columns that is null. Any multiple of such a *null vector* can be added to a solution without
# changing the fit. Among those solutions we return the one with the least sum of squared
# coefficients, as the pseudoinverse does. The intercept is not counted in that sum.
#
# The sum is in the caller's units, which may differ by hundreds of orders of magnitude, and a
# direct projection would drown in its own rounding. So the projection has two stages:
#
# 1. The null vectors are brought into echelon form, each on the column where it is largest in the
#    caller's units. Clearing a solution in those columns leaves it nearly the smallest.
# 2. The vectors are orthogonalised by Gram-Schmidt, and a well-conditioned projection removes the
#    rest.
#
# Only the double-double build runs this file. A lane without a given dependence holds zeros in that
# null vector. `Solver` is defined in solve.pxi. A vector of parameters has a *slot* for the
# constant and for each term. Its `local` form refers to the columns about their origins, and its
# `raw` form to the caller's terms about zero.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

from libc.math cimport sin

cdef extern from *:
    """
    /* An entry that a subtraction shrinks to this part of its size has cancelled exactly. */
    #define CANCELLED 1e-24
    #define MAX_UNIT 1e280 /* keeps a coefficient times its unit in range */
    /* A ridge that moves a coefficient by under this share is within the accuracy promise. */
    #define NEGLIGIBLE_SHRINKAGE 1e-10
    /* A pivot is lost if its noise is over this share of it, and over 256 times its shrinkage. */
    #define NOISY_PIVOT 1e-11
    /* A squared length that falls to this share of the pivot is 0 but for float64's rounding. */
    #define SPENT_PIVOT 1e-12
    #define LEAST_NOISE 1e-200 /* keeps the noise of an exact null vector above 0 */
    """
    const double CANCELLED, MAX_UNIT, NEGLIGIBLE_SHRINKAGE, NOISY_PIVOT, SPENT_PIVOT, LEAST_NOISE

ctypedef struct Null:  # a null vector
    num* local
    num* raw
    num* measure  # its product with a raw solution is the multiple of this vector to take away


cdef inline Null null_at(const Solver* solver, Py_ssize_t index, bint orthogonal) noexcept nogil:
    """Null vector `index`, in its echelon form or in its orthogonal form."""
    cdef Null null
    null.local = solver.nulls + (2 * index + orthogonal) * 3 * solver.n_slots
    null.raw = null.local + solver.n_slots
    null.measure = null.raw + solver.n_slots
    return null


cdef void take_away(const Solver* solver, Null null, num* local, num* raw) noexcept nogil:
    """Subtract from a vector the multiple of `null` that `null.measure` finds in it."""
    cdef num amount = negated(dot(null.measure, raw, solver.n_slots))
    cdef vec before
    cdef Py_ssize_t j
    if not lane_bits(~equal(rounded(amount), splat(0))):
        return
    add_multiple(local, amount, null.local, solver.n_slots)
    for j in range(solver.n_slots):
        before = absolute(rounded(raw[j]))
        raw[j] = mul_add(amount, null.raw[j], raw[j])
        # What cancels must become exactly 0, or large units would make much of the remainder.
        raw[j] = masked_num(~at_most(absolute(rounded(raw[j])), before * splat(CANCELLED)), raw[j])


cdef void shorten(const Solver* solver, num* local, num* raw) noexcept nogil:
    """Move a solution along the null vectors until it is the smallest."""
    cdef Py_ssize_t i
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, orthogonal=False), local, raw)
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, orthogonal=True), local, raw)


cdef void shorten_solution(const Solver* solver, num* local, num* raw, vec size) noexcept nogil:
    """Make a target's solution the smallest.

    `size` is the sum of the squares that cancel in the target's RSS.

    The smallest coefficients of raw powers can be huge in the local basis, and would cancel in
    predictions. `local` then stays as it was, since both solutions agree wherever the data
    determine a prediction.
    """
    cdef num* before = solver.pivot_row
    cdef Py_ssize_t j
    cdef vec after = splat(0)
    memcpy(before, local, solver.n_slots * sizeof(num))
    shorten(solver, local, raw)
    if not solver.model.polynomial:
        return
    for j in range(1, solver.n_slots):
        after = fmadd(rounded(local[j]) * rounded(local[j]), solver.spread[j - 1], after)
    for j in range(solver.n_slots):
        local[j] = blend_num(less(size, after * splat(solver.model.far_share)), before[j], local[j])


cdef void weigh_by_units(const Solver* solver, const num* raw, num* out) noexcept nogil:
    """Set `out` to `raw` in the caller's units, scaled so that its largest entry is near 1.

    The intercept gets 0, since it is no part of the norm.
    """
    cdef vec most = splat(0)
    cdef Py_ssize_t j
    out[0] = constant(0)
    for j in range(1, solver.n_slots):
        out[j] = mul(raw[j], widen(smaller(solver.unit[j - 1], splat(MAX_UNIT))))
        most = larger(absolute(rounded(out[j])), most)
    most = unit_scale(most)
    for j in range(1, solver.n_slots):
        out[j] = scaled(out[j], most)


cdef void normalize_measure(const Solver* solver, Null null) noexcept nogil:
    """Scale a measure so that it finds exactly one of its own null vector."""
    cdef num reciprocal = inverse_or_zero(dot(null.measure, null.raw, solver.n_slots))
    cdef Py_ssize_t j
    for j in range(solver.n_slots):
        null.measure[j] = mul(null.measure[j], reciprocal)


cdef void add_to_echelon(Solver* solver) noexcept nogil:
    """Give the newest null vector a pivot of its own, which is 0 in all the others."""
    cdef Null new = null_at(solver, solver.n_nulls, orthogonal=False), old
    cdef vec size, most = splat(0)
    cdef mask found = no_lanes(), here
    cdef Py_ssize_t i, j
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, orthogonal=False), new.local, new.raw)
    weigh_by_units(solver, new.raw, new.measure)
    for j in range(solver.n_slots):
        most = larger(absolute(rounded(new.measure[j])), most)
    for j in range(solver.n_slots):
        size = absolute(rounded(new.measure[j]))
        here = equal(size, most) & less(splat(0), size) & ~found
        found |= here
        new.measure[j] = masked_num(here, new.measure[j])
    normalize_measure(solver, new)
    for i in range(solver.n_nulls):
        old = null_at(solver, i, orthogonal=False)
        take_away(solver, new, old.local, old.raw)
    solver.n_nulls += 1


cdef int find_null_space(Solver* solver) except -1 nogil:
    """Build both forms of the null vectors, from the dependent columns that `eliminate` noted."""
    cdef Null null, echelon
    cdef Py_ssize_t i, j
    if solver.null_mix:
        memset(solver.null_mix, 0, solver.n_slots * sizeof(num))
    for i in range(solver.n_dependent):
        add_null(solver, solver.dependent + i)
        check_signals_if_large(solver, 6)
    for i in range(solver.n_nulls):
        null = null_at(solver, i, orthogonal=True)
        echelon = null_at(solver, i, orthogonal=False)
        memcpy(null.local, echelon.local, 2 * solver.n_slots * sizeof(num))  # with `raw`
        for j in range(i):
            take_away(solver, null_at(solver, j, orthogonal=True), null.local, null.raw)
        weigh_by_units(solver, null.raw, null.measure)
        weigh_by_units(solver, null.measure, null.measure)
        normalize_measure(solver, null)
        check_signals_if_large(solver, 3)
    return 0


cdef mask is_second_intercept(const Solver* solver, Py_ssize_t k, vec raw_constant) noexcept nogil:
    """The lanes where dependent column k is constant, but leaves the intercept determined.

    A column of ones is taken for the caller's own intercept, and a constant within the column's own
    allowance is zeros. Any other constant could have an effect, which the data cannot tell from the
    intercept. `raw_constant` is the first entry of the column's null vector: minus its scaled
    value.
    """
    cdef vec value = -raw_constant / solver.scale[k]
    if is_product(solver.model, k):  # about an origin of 1, an even power has the other sign
        value = absolute(value)
    cdef mask is_ones = less(absolute(value - splat(1)), splat(solver.model.span_cancellation))
    cdef mask is_zeros = less(
        raw_constant * raw_constant * rounded(solver.summary.weight[0]), solver.noise[k]
    )
    return at_most(solver.spread[k], splat(0)) & (is_ones | is_zeros)


cdef mask write_null(
    Solver* solver, Null null, Py_ssize_t k, mask lanes, vec noise, bint name_columns
) noexcept nogil:
    """Copy column k's null vector from `pivot_row` to `null`, without insignificant entries.

    An entry is insignificant if a squared length of `noise` could account for it. With
    `name_columns`, the slots that remain are marked as aliased. Return the lanes that lost an
    entry.
    """
    cdef const ModelView* model = solver.model
    cdef const num* row = solver.pivot_row
    cdef const Shift* shift
    cdef vec* error_bound = solver.error_bound
    cdef mask matters, lost = no_lanes()
    cdef Py_ssize_t i, j
    null.local[0] = constant(0)
    error_bound[0] = square_root(noise / rounded(solver.summary.weight[0]))
    for j in range(model.n_terms):
        error_bound[j + 1] = square_root(noise * solver.inverse_diagonal[j])
        matters = lanes & less(error_bound[j + 1], absolute(rounded(row[j])))
        lost |= lanes & ~matters & ~equal(rounded(row[j]), splat(0))
        null.local[j + 1] = masked_num(matters, row[j])
        error_bound[j + 1] = masked(matters, error_bound[j + 1])
        error_bound[0] += error_bound[j + 1] * absolute(rounded(solver.summary.mean[j]))
    to_raw_basis(solver, null.local, null.raw, model.n_terms)
    if has_changed_basis(solver):
        error_bound = solver.variance  # free until read_basis
        for j in range(solver.n_slots):
            error_bound[j] = splat(0)
            for i in range(1 - model.intercept, solver.n_slots):
                error_bound[j] += solver.error_bound[i] * absolute(
                    rounded(solver.as_raw[i * solver.n_slots + j])
                )
    else:
        for j in range(model.n_shifts):
            shift = model.shifts + j
            error_bound[shift.lower] += error_bound[shift.higher] * absolute(
                solver.origin[shift.feature]
            )
    for j in range(solver.n_slots):
        matters = less(error_bound[j], absolute(rounded(null.raw[j])))
        if j:
            null.raw[j] = masked_num(matters, null.raw[j])
        else:
            matters &= ~is_second_intercept(solver, k, rounded(null.raw[0]))
        if name_columns:
            solver.aliased[j] |= matters
    return lost


cdef mask is_penalty_faint(
    const Solver* solver, Py_ssize_t k, vec pivot, vec explained
) noexcept nogil:
    """The lanes whose ridge is too small to hold column k, once the rows are used up.

    There the limit of a vanishing ridge, which is the smallest solution, is nearer to the true
    answer than elimination on this pivot would come.
    """
    cdef vec shrinkage = splat(0)
    cdef Py_ssize_t j
    for j in range(k):
        shrinkage += solver.inverse_diagonal[j] * solver.penalty[j]
    return less(splat(256) * shrinkage * pivot, explained) & less(
        splat(NOISY_PIVOT) * pivot, explained
    )


cdef mask is_limit_reached(const Solver* solver) noexcept nogil:
    """The penalised lanes where the penalty shrinks nothing, and only chooses among equal fits."""
    cdef mask shrinks = no_lanes()
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        shrinks |= less(splat(0), solver.spread[j]) & less(
            splat(NEGLIGIBLE_SHRINKAGE), solver.inverse_diagonal[j] * solver.penalty[j]
        )
    return solver.penalised & ~shrinks


cdef void note_dependent(
    Solver* solver, Py_ssize_t k, mask lanes, vec pivot, vec explained
) noexcept nogil:
    """Record dependent column k for `add_null`.

    This must happen before the elimination overwrites its products with the later columns.
    """
    cdef Dependent* column = solver.dependent + solver.n_dependent
    cdef num* later = null_at(solver, solver.n_dependent, orthogonal=False).measure
    cdef Py_ssize_t i
    column.index = k
    column.lanes = lanes
    column.pivot = pivot
    column.explained = explained
    for i in range(k + 1, solver.model.n_terms):
        later[i] = solver.table[triangle(i) + k]
    solver.n_dependent += 1


cdef vec regress_on_later(Solver* solver, const Dependent* column, mask lanes) noexcept nogil:
    """Remove from `pivot_row` what the later columns explain, and return its squared length.

    With few rows, a column can pass for a rounded copy of earlier ones by chance. The later columns
    then make its vector exactly null.
    """
    cdef const num* later = null_at(solver, solver.n_nulls, orthogonal=False).measure
    cdef const num* row
    cdef Py_ssize_t i, first = column.index + 1
    cdef vec length = column.pivot
    cdef num product, amount
    for i in range(first, solver.model.n_terms):
        row = solver.table + triangle(i)
        product = masked_num(lanes, dot(row + first, later + first, i + 1 - first))
        amount = negated(mul(product, solver.reciprocal[i]))
        add_multiple(solver.pivot_row, amount, row, i + 1)
        length += rounded(amount) * rounded(product)
    return masked(less(column.pivot * splat(SPENT_PIVOT), length), length)


cdef void add_null(Solver* solver, const Dependent* column) noexcept nogil:
    """Turn a dependent column into a null vector.

    Entries that the vector's own length could account for are cleared. Such entries name no real
    dependence, and in a column of tiny units they would pass for the largest part of the vector.
    """
    cdef Null null = null_at(solver, solver.n_nulls, orthogonal=False)
    cdef num* row = solver.pivot_row
    cdef vec floor = splat(0), noise, pivot = column.pivot, explained = column.explained
    cdef mask spoilt, exact, lanes = column.lanes
    cdef Py_ssize_t j, k = column.index
    for j in range(solver.model.n_terms):
        row[j] = solver.table[triangle(k) + j] if j <= k else constant(0)
        floor += rounded(row[j]) * rounded(row[j]) * larger(
            squares_about_origin(&solver.summary, j), solver.spread[j]
        )
    floor *= arithmetic_noise(&solver.summary)
    if lane_bits(lanes & less(floor, pivot)):
        pivot = regress_on_later(solver, column, lanes & less(floor, pivot))
    # The vector's squared errors are within a wide margin (1000) of its own squared length, and
    # within its allowance.
    noise = smaller(larger(splat(1000) * pivot, floor), explained)
    spoilt = write_null(solver, null, k, lanes, noise, name_columns=True)
    if lane_bits(spoilt):
        # Among nearly dependent columns, clearing some entries can leave a vector that is not null.
        # If its length is then over ten times the errors, all entries are put back.
        spoilt &= less(splat(100) * noise, rounded(misfit(solver, null.local, -1)))
        if lane_bits(spoilt):
            write_null(solver, null, k, lanes, masked(~spoilt, noise), name_columns=False)
    if solver.null_mix:
        add_to_mix(solver, null.local, k)
    # Among nearly dependent columns, the errors of an exactly null vector cancel each other.
    # Clearing only some of them would spoil the residuals, so the local vector keeps them all.
    exact = lanes & at_most(column.pivot, floor)
    for j in range(solver.model.n_terms):
        if solver.model.intercept:
            null.local[0] = mul_add(
                masked_num(exact, sub(null.local[j + 1], row[j])), solver.summary.mean[j],
                null.local[0],
            )
        null.local[j + 1] = blend_num(exact, row[j], null.local[j + 1])
    add_to_echelon(solver)


cdef void add_to_mix(Solver* solver, const num* null, Py_ssize_t column) noexcept nogil:
    """Add a null vector, divided by its own noise, to `null_mix`, as `null_test` in rank.py does.

    The factors follow no pattern, so a row that breaks any dependence also breaks the mix.
    """
    cdef vec noise = splat(LEAST_NOISE), part
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        part = rounded(null[j + 1])
        noise += part * part * (
            solver.noise[j] + solver.spread[j] * splat(solver.model.null_floor)
        ) / rounded(solver.summary.weight[0])
    part = splat(1 + 0.5 * sin((column + 1) * (column + 1))) / square_root(noise)
    add_multiple(solver.null_mix, widen(part), null, solver.n_slots)


cdef num misfit(Solver* solver, const num* local, Py_ssize_t target) noexcept nogil:
    """The RSS at the parameters `local`.

    `target` is the target's column, or -1 for a target of zeros.
    """
    cdef const Summary* s = &solver.summary
    cdef const num* coef = local + 1
    cdef Py_ssize_t j
    cdef num total = constant(0), level = constant(0), cross
    if target >= 0:
        total = s.gram[triangle(target) + target]
        level = centre_of(s, target)
    for j in range(solver.model.n_terms):
        cross = dot(s.gram + triangle(j), coef, j)
        if target >= 0:
            cross = sub(cross, s.gram[triangle(target) + j])
        cross = mul_add(s.gram[triangle(j) + j], coef[j], add(cross, cross))
        total = mul_add(cross, coef[j], total)
        level = mul_add(negated(coef[j]), centre_of(s, j), level)
    return total if solver.model.intercept else mul_add(mul(s.weight[0], level), level, total)
