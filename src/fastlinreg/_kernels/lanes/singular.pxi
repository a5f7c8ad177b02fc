# The null space of a singular problem, and the solution with the smallest coefficients.
#
# "Smallest" is in the caller's units, which may differ by hundreds of orders of magnitude, and a
# direct projection would drown in its own rounding. So the null vectors are first brought into
# echelon form on the columns where they are largest in those units. Clearing a solution there
# leaves it nearly the smallest, and what remains is a well-conditioned projection.

from libc.math cimport sin

ctypedef struct Null:
    num* local
    num* raw
    num* measure  # its product with a raw vector is the multiple of this one to take away


cdef inline Null null_at(const Solver* solver, Py_ssize_t index, bint orthogonal) noexcept nogil:
    cdef Null null
    null.local = solver.nulls + (2 * index + orthogonal) * 3 * solver.n_slots
    null.raw = null.local + solver.n_slots
    null.measure = null.raw + solver.n_slots
    return null


cdef void take_away(const Solver* solver, Null null, num* local, num* raw) noexcept nogil:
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
        raw[j] = masked_num(~at_most(absolute(rounded(raw[j])), before * splat(1e-24)), raw[j])


cdef void shorten(const Solver* solver, num* local, num* raw) noexcept nogil:
    """Make a solution the smallest."""
    cdef Py_ssize_t i
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, False), local, raw)
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, True), local, raw)


cdef void shorten_solution(const Solver* solver, num* local, num* raw, vec size) noexcept nogil:
    """Make a solution the smallest, given the sum of squares of its terms and target.

    The smallest coefficients of raw powers can be huge in the local basis, and would cancel in
    predictions. `local` then stays as it is: it agrees wherever the data determine a prediction.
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
    """Multiply by each column's unit, and bring the largest near 1. The intercept is free."""
    cdef vec most = splat(0)
    cdef Py_ssize_t j
    out[0] = constant(0)
    for j in range(1, solver.n_slots):
        out[j] = mul(raw[j], widen(smaller(solver.unit[j - 1], splat(1e280))))
        most = larger(absolute(rounded(out[j])), most)
    most = unit_scale(most)
    for j in range(1, solver.n_slots):
        out[j] = scaled(out[j], most)


cdef void normalize_measure(const Solver* solver, Null null) noexcept nogil:
    cdef num reciprocal = inverse_or_zero(dot(null.measure, null.raw, solver.n_slots))
    cdef Py_ssize_t j
    for j in range(solver.n_slots):
        null.measure[j] = mul(null.measure[j], reciprocal)


cdef void add_to_echelon(Solver* solver) noexcept nogil:
    """Give the newest null vector a pivot of its own, which is 0 in all the others."""
    cdef Null new = null_at(solver, solver.n_nulls, False), old
    cdef vec size, most = splat(0)
    cdef mask found = no_lanes(), here
    cdef Py_ssize_t i, j
    for i in range(solver.n_nulls):
        take_away(solver, null_at(solver, i, False), new.local, new.raw)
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
        old = null_at(solver, i, False)
        take_away(solver, new, old.local, old.raw)
    solver.n_nulls += 1


cdef int find_null_space(Solver* solver) except -1 nogil:
    cdef Null null
    cdef Py_ssize_t i, j
    if solver.null_mix:
        memset(solver.null_mix, 0, solver.n_slots * sizeof(num))
    for i in range(solver.n_dependent):
        add_null(solver, solver.dependent + i)
        check_signals_if_large(solver, 6)
    for i in range(solver.n_nulls):
        null = null_at(solver, i, True)
        memcpy(null.local, null_at(solver, i, False).local, 2 * solver.n_slots * sizeof(num))
        for j in range(i):
            take_away(solver, null_at(solver, j, True), null.local, null.raw)
        weigh_by_units(solver, null.raw, null.measure)
        weigh_by_units(solver, null.measure, null.measure)
        normalize_measure(solver, null)
        check_signals_if_large(solver, 3)
    return 0


cdef mask is_second_intercept(const Solver* solver, Py_ssize_t k, vec raw_constant) noexcept nogil:
    """The lanes where dependent column k leaves the intercept determined, although it is constant.

    A column of ones is taken for the caller's own intercept. Any other constant could have an
    effect, which the data cannot tell from the intercept.
    `raw_constant` is the first entry of the column's null vector: minus its scaled value.
    """
    cdef vec value = -raw_constant / solver.scale[k]
    if is_product(solver.model, k):  # about an origin of 1, an even power has the other sign
        value = absolute(value)
    return at_most(solver.spread[k], splat(0)) & less(
        absolute(value - splat(1)), splat(solver.model.span_cancellation)
    )


cdef mask write_null(
    Solver* solver, Null null, Py_ssize_t k, mask lanes, vec noise, bint name_columns
) noexcept nogil:
    """Copy column k's vector, in `pivot_row`, without the entries that a squared
    length of `noise` explains. Return the lanes that lost any.
    """
    cdef const ModelView* model = solver.model
    cdef const num* row = solver.pivot_row
    cdef const Shift* shift
    cdef vec* doubt = solver.doubt
    cdef mask matters, lost = no_lanes()
    cdef Py_ssize_t i, j
    null.local[0] = constant(0)
    doubt[0] = square_root(noise / rounded(solver.summary.weight[0]))
    for j in range(model.n_terms):
        doubt[j + 1] = square_root(noise * solver.inverse_diagonal[j])
        matters = lanes & less(doubt[j + 1], absolute(rounded(row[j])))
        lost |= lanes & ~matters & ~equal(rounded(row[j]), splat(0))
        null.local[j + 1] = masked_num(matters, row[j])
        doubt[j + 1] = masked(matters, doubt[j + 1])
        doubt[0] += doubt[j + 1] * absolute(rounded(solver.summary.mean[j]))
    to_raw_basis(solver, null.local, null.raw, model.n_terms)
    if has_changed_basis(solver):
        doubt = solver.variance  # free until read_basis
        for j in range(solver.n_slots):
            doubt[j] = splat(0)
            for i in range(1 - model.intercept, solver.n_slots):
                doubt[j] += solver.doubt[i] * absolute(
                    rounded(solver.as_raw[i * solver.n_slots + j])
                )
    else:
        for j in range(model.n_shifts):
            shift = model.shifts + j
            doubt[shift.lower] += doubt[shift.higher] * absolute(solver.origin[shift.feature])
    for j in range(solver.n_slots):
        matters = less(doubt[j], absolute(rounded(null.raw[j])))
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
    """Once the rows are used up, only the penalty holds column k. In these lanes it is so faint
    that its limit, the smallest solution, is nearer the answer than this pivot would lead."""
    cdef vec shrinkage = splat(0)
    cdef Py_ssize_t j
    for j in range(k):
        shrinkage += solver.inverse_diagonal[j] * solver.penalty[j]
    return less(splat(256) * shrinkage * pivot, explained) & less(splat(1e-11) * pivot, explained)


cdef mask is_limit_reached(const Solver* solver) noexcept nogil:
    """The penalised lanes where the penalty does nothing but choose among equal fits."""
    cdef mask hangs = no_lanes()
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        hangs |= less(splat(0), solver.spread[j]) & less(
            splat(1e-10), solver.inverse_diagonal[j] * solver.penalty[j]
        )
    return solver.penalised & ~hangs


cdef void note_dependent(
    Solver* solver, Py_ssize_t k, mask lanes, vec pivot, vec explained
) noexcept nogil:
    """Keep what add_null needs of a column, whose products with later ones are about to go."""
    cdef Dependent* column = solver.dependent + solver.n_dependent
    cdef num* later = null_at(solver, solver.n_dependent, False).measure
    cdef Py_ssize_t i
    column.index = k
    column.lanes = lanes
    column.pivot = pivot
    column.explained = explained
    for i in range(k + 1, solver.model.n_terms):
        later[i] = solver.table[triangle(i) + k]
    solver.n_dependent += 1


cdef vec regress_on_later(Solver* solver, const Dependent* column, mask lanes) noexcept nogil:
    """Take what later columns explain out of `pivot_row` too, and return its squared length.

    With few rows, a column can pass for a rounded copy of earlier ones by chance. The later
    columns then make its vector exactly null.
    """
    cdef const num* later = null_at(solver, solver.n_nulls, False).measure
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
    return masked(less(column.pivot * splat(1e-12), length), length)


cdef void add_null(Solver* solver, const Dependent* column) noexcept nogil:
    """Turn a dependent column into a null vector.

    Entries no larger than its length can account for are cleared. They name no dependence, and
    in a column of tiny units they would pass for the largest part of the vector.
    """
    cdef Null null = null_at(solver, solver.n_nulls, False)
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
    noise = smaller(larger(splat(1000) * pivot, floor), explained)
    spoilt = write_null(solver, null, k, lanes, noise, True)
    if lane_bits(spoilt):
        # Among nearly dependent columns, clearing some entries can leave a vector that is not null.
        spoilt &= less(splat(100) * noise, rounded(misfit(solver, null.local, -1)))
        if lane_bits(spoilt):
            write_null(solver, null, k, lanes, masked(~spoilt, noise), False)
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
    """Add a null vector, in units of its own noise: as null_test in _core/rank.py."""
    cdef vec noise = splat(1e-200), part
    cdef Py_ssize_t j
    for j in range(solver.model.n_terms):
        part = rounded(null[j + 1])
        noise += part * part * (
            solver.noise[j] + solver.spread[j] * splat(solver.model.null_floor)
        ) / rounded(solver.summary.weight[0])
    part = splat(1 + 0.5 * sin((column + 1) * (column + 1))) / square_root(noise)
    add_multiple(solver.null_mix, widen(part), null, solver.n_slots)


cdef num misfit(Solver* solver, const num* local, Py_ssize_t target) noexcept nogil:
    """RSS at these parameters, for a target's column or, given -1, for a target of zeros."""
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
