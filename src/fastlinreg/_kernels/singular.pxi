# The null space of a singular problem, and the solution with the smallest coefficients.
#
# A null vector is stored three times over: in the local basis, in the plain one, and as the
# dual that measures how much of it a plain vector holds, in the caller's units.

cdef void remove_nulls(const Solver* solver, num* local, num* plain) noexcept nogil:
    cdef Py_ssize_t i, slots = solver.n_slots
    cdef const num* null
    cdef num amount
    for i in range(solver.n_nulls):
        null = solver.nulls + 3 * i * slots
        amount = negated(dot(null + 2 * slots, plain, slots))
        add_multiple(local, amount, null, slots)
        add_multiple(plain, amount, null + slots, slots)


cdef void shorten(const Solver* solver, num* local, num* plain) noexcept nogil:
    """Make a solution the smallest. The second sweep removes what rounding left of the first."""
    remove_nulls(solver, local, plain)
    remove_nulls(solver, local, plain)


cdef void write_dual(const Solver* solver, const num* plain, num* dual) noexcept nogil:
    cdef Py_ssize_t j, slots = solver.n_slots
    cdef vec most
    cdef num reciprocal
    dual[0] = constant(0)  # the intercept is free
    for j in range(1, slots):
        dual[j] = plain[j]
    for _ in range(2):  # by the square of each scale, in steps that stay in range
        most = splat(0)
        for j in range(1, slots):
            dual[j] = scaled(dual[j], smaller(solver.scale[j - 1], splat(1e290)))
            most = larger(absolute(rounded(dual[j])), most)
        most = unit_scale(most)
        for j in range(1, slots):
            dual[j] = scaled(dual[j], most)
    reciprocal = inverse_or_zero(dot(dual, plain, slots))
    for j in range(1, slots):
        dual[j] = mul(dual[j], reciprocal)


cdef void add_null(Solver* solver, Py_ssize_t k, mask null, vec noise) noexcept nogil:
    """Record row k as a null vector of these lanes; `noise` is the length that rounding explains.

    Entries that rounding explains are cleared. They name no dependence, and in a column of tiny
    units they would pass for the largest part of the vector.
    """
    cdef const ModelView* model = solver.model
    cdef const num* row = solver.table + triangle(k)
    cdef const Shift* shift
    cdef Py_ssize_t j, slots = solver.n_slots
    cdef num* local = solver.nulls + 3 * solver.n_nulls * slots
    cdef num* plain = local + slots
    cdef vec* doubt = solver.doubt
    cdef mask matters
    for j in range(slots):
        local[j] = plain[j] = constant(0)
        doubt[j] = splat(0)
    doubt[0] = square_root(noise / rounded(solver.summary.weight[0]))
    for j in range(k + 1):
        doubt[j + 1] = square_root(noise * solver.inverse_diagonal[j])
        matters = null & less(doubt[j + 1], absolute(rounded(row[j])))
        local[j + 1] = kept(matters, row[j])
        doubt[j + 1] = keep(matters, doubt[j + 1])
        doubt[0] += doubt[j + 1] * absolute(rounded(solver.summary.mean[j]))
    to_plain_basis(solver, local, plain, k + 1)
    for j in range(model.n_shifts):
        shift = model.shifts + j
        doubt[shift.lower] += doubt[shift.higher] * absolute(solver.origin[shift.feature])
    # A constant column gets 0 by convention, which leaves the intercept determined.
    solver.aliased[0] |= less(doubt[0], absolute(rounded(plain[0]))) & less(
        splat(0), solver.spread[k]
    )
    for j in range(1, k + 2):
        matters = less(doubt[j], absolute(rounded(plain[j])))
        plain[j] = kept(matters, plain[j])
        solver.aliased[j] |= matters
    remove_nulls(solver, local, plain)
    write_dual(solver, plain, plain + slots)
    solver.n_nulls += 1


cdef num misfit(Solver* solver, const num* local, Py_ssize_t target) noexcept nogil:
    """RSS at these parameters. Moving along a null vector changes it, if only by rounding."""
    cdef const Summary* s = &solver.summary
    cdef const num* coef = local + 1
    cdef Py_ssize_t j, n = solver.model.n_terms
    cdef num total = s.gram[triangle(target) + target]
    cdef num cross, level = centre_of(s, target)
    for j in range(n):
        cross = sub(dot(s.gram + triangle(j), coef, j), s.gram[triangle(target) + j])
        cross = mul_add(s.gram[triangle(j) + j], coef[j], add(cross, cross))
        total = mul_add(cross, coef[j], total)
        level = mul_add(negated(coef[j]), centre_of(s, j), level)
    return total if solver.model.intercept else mul_add(mul(s.weight[0], level), level, total)
