# A change of basis for a polynomial whose penalty, or lack of an intercept, refers to raw powers.
#
# Far from zero, the fit is well conditioned only in the powers of x - origin, which the summary
# holds. A ridge is well conditioned only in the powers of x, whose coefficients it penalises. This
# file finds new columns in which both parts of the objective are well conditioned at once.
#
# The Taylor shift between the two sets of powers is a matrix of small integers, scaled on both
# sides. Gaussian elimination with complete pivoting factors such a matrix accurately in every
# entry. After that elimination, each heavily penalised coefficient belongs to one new column.
# Having no intercept is treated as an infinite penalty on the constant.
#
# The new columns are the rows of two square matrices in `Solver` (solve.pxi). `as_given` writes
# each as a combination of the summary's columns, and `as_raw` as a combination of the raw terms.
# Only the double-double build runs this file.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows. A *slot* is the constant or
# one term.

cdef extern from *:
    """
    /* A penalty's root may be this many times its column's norm, before it takes a pivot. */
    #define MAX_PENALTY_RATIO 1e3
    /* Floors that keep the norms of constant features, and of their products, above 0. */
    #define LEAST_FEATURE_NORM 1e-20
    #define LEAST_PRODUCT_NORM 1e-150
    """
    const double MAX_PENALTY_RATIO, LEAST_FEATURE_NORM, LEAST_PRODUCT_NORM


cdef void combine_rows(
    num* out, const num* factors, const num* rows, Py_ssize_t n_rows, Py_ssize_t width
) noexcept nogil:
    """out = factors @ rows, skipping the factors that are 0 in every lane."""
    cdef Py_ssize_t i
    for i in range(width):
        out[i] = constant(0)
    for i in range(n_rows):
        if is_nonzero(factors[i]):
            add_multiple(out, factors[i], rows + i * width, width)


cdef inline bint is_nonzero(num value) noexcept nogil:
    return lane_bits(~equal(rounded(value), splat(0))) != 0


cdef void shift_terms(const Solver* solver, num* same, num* shifted, double sign) noexcept nogil:
    """Set `same` to the identity, and `shifted` to the matrix of the Taylor shift.

    Row i of `shifted` writes term i of x + sign * origin as a combination of the terms of x.
    """
    cdef const ModelView* model = solver.model
    cdef const Shift* shift
    cdef Py_ssize_t i, j, slots = solver.n_slots
    cdef num* row
    memset(same, 0, slots * slots * sizeof(num))
    memset(shifted, 0, slots * slots * sizeof(num))
    for i in range(slots):
        row = shifted + i * slots
        same[i * slots + i] = row[i] = constant(1)
        for j in range(model.n_shifts):
            shift = model.shifts + j
            if shift.higher <= i and is_nonzero(row[shift.higher]):
                row[shift.lower] = mul_add(
                    widen(splat(sign) * solver.given.origin[shift.feature]), row[shift.higher],
                    row[shift.lower],
                )


cdef void start_basis(Solver* solver, vec* norms) noexcept nogil:
    """Start with the summary's own columns, and write a typical size of each to `norms`."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef const Product* product
    cdef Py_ssize_t j
    shift_terms(solver, solver.as_given, solver.as_raw, -1)
    norms[0] = splat(1)
    for j in range(model.n_terms):
        if is_product(model, j):
            product = product_of(model, j)
            norms[j + 1] = larger(
                norms[product.earlier + 1] * norms[product.feature + 1], splat(LEAST_PRODUCT_NORM)
            )
        else:
            norms[j + 1] = larger(
                square_root(squares_about_origin(s, j) / rounded(s.weight[0])),
                splat(LEAST_FEATURE_NORM),
            )


cdef mask pivot_on_largest(
    Solver* solver, const vec* norms, const vec* weights, Py_ssize_t first_term,
    Py_ssize_t n_terms, vec least, mask* is_open, vec* picked,
) noexcept nogil:
    """Take one step of the elimination, in the lanes where some entry exceeds `least`.

    The candidates are the entries of `as_raw` for `n_terms` raw terms from `first_term` on, in the
    columns that `is_open` marks as not yet chosen. An entry's size is multiplied by its term's
    weight and divided by its column's norm. Return the lanes that found a pivot, and write that
    pivot's column to `picked`.
    """
    cdef Py_ssize_t i, j, slots = solver.n_slots
    cdef num* given = solver.local
    cdef num* raw = solver.raw
    cdef num* row
    cdef vec size, before, most = least, term = splat(-1)
    cdef num pivot = constant(0), factor
    cdef mask here, found
    picked[0] = splat(-1)
    for i in range(slots):
        row = solver.as_raw + i * slots + first_term
        for j in range(n_terms):
            size = absolute(rounded(row[j])) * weights[j]
            here = is_open[i] & less(most * norms[i], size)
            if lane_bits(here):
                most = blend(here, size / norms[i], most)
                pivot = blend_num(here, row[j], pivot)
                picked[0] = blend(here, splat(i), picked[0])
                term = blend(here, splat(first_term + j), term)
    found = at_most(splat(0), term)
    if not lane_bits(found):
        return found
    for j in range(slots):
        given[j] = raw[j] = constant(0)
    for i in range(slots):
        here = equal(picked[0], splat(i))
        is_open[i] &= ~here
        for j in range(slots if lane_bits(here) else 0):
            given[j] = blend_num(here, solver.as_given[i * slots + j], given[j])
            raw[j] = blend_num(here, solver.as_raw[i * slots + j], raw[j])
    pivot = masked_num(found, inverse(pivot))
    for i in range(slots):
        row, factor = solver.as_raw + i * slots, constant(0)
        for j in range(first_term, first_term + n_terms):
            factor = blend_num(is_open[i] & equal(term, splat(j)), row[j], factor)
        if is_nonzero(factor):
            factor = mul(negated(factor), pivot)
            add_multiple(solver.as_given + i * slots, factor, given, slots)
            for j in range(slots):
                before = absolute(rounded(row[j]))
                row[j] = mul_add(factor, raw[j], row[j])
                # What cancels is exactly 0, and a heavy penalty would make much of its rounding.
                row[j] = masked_num(
                    ~at_most(absolute(rounded(row[j])), before * splat(CANCELLED)), row[j]
                )
    return found


cdef int find_basis(Solver* solver) except -1 nogil:
    """Fill `as_given` and `as_raw`. The solver's other arrays serve as scratch."""
    cdef Py_ssize_t i, j, slots = solver.n_slots
    cdef vec* norms = solver.error_bound
    cdef mask* is_open = solver.aliased
    cdef vec picked, one = splat(1)
    cdef vec least = splat(MAX_PENALTY_RATIO) * square_root(rounded(solver.given.weight[0]))
    cdef mask here
    start_basis(solver, norms)
    for i in range(slots):
        is_open[i] = ~no_lanes()
    if not solver.model.intercept:
        # Only the pivot's column keeps a raw constant. The first column takes its place.
        pivot_on_largest(solver, norms, &one, 0, 1, splat(0), is_open, &picked)
        for i in range(1, slots):
            here, is_open[i] = equal(picked, splat(i)), ~no_lanes()
            norms[i] = blend(here, norms[0], norms[i])
            for j in range(slots if lane_bits(here) else 0):
                solver.as_given[i * slots + j] = blend_num(
                    here, solver.as_given[j], solver.as_given[i * slots + j]
                )
                solver.as_raw[i * slots + j] = blend_num(
                    here, solver.as_raw[j], solver.as_raw[i * slots + j]
                )
    is_open[0] = no_lanes()
    while solver.any_penalty and lane_bits(
        pivot_on_largest(solver, norms, solver.penalty_root, 1, slots - 1, least, is_open, &picked)
    ):
        check_signals_if_large(solver, 3)  # a step makes about three passes over a square matrix
    return 0


cdef void rewrite_summary(
    const Solver* solver, const Summary* out, const Summary* s
) noexcept nogil:
    """Write to `out` the summary `s` over the new columns.

    `s` must have the given summary's origins.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t i, j, k, n = model.n_terms, slots = solver.n_slots
    cdef num* products = solver.pivot_row  # of one new column with each old one
    cdef const num* column
    copy_summary(model, out, s)
    for i in range(n):
        column = solver.as_given + (i + 1) * slots + 1  # its terms, which follow its constant
        out.origin[i] = splat(0)
        out.mean[i] = add((column - 1)[0], dot(column, s.mean, n))
        for j in range(model.width):
            products[j] = constant(0)
        for k in range(n):
            for j in range(model.width if is_nonzero(column[k]) else 0):
                products[j] = mul_add(column[k], entry_of(s.gram, k, j)[0], products[j])
        for j in range(i + 1):
            out.gram[triangle(i) + j] = dot(solver.as_given + (j + 1) * slots + 1, products, n)
        for j in range(n, model.width):
            out.gram[triangle(j) + i] = products[j]


cdef void enter_basis(Solver* solver) noexcept nogil:
    """Make the solver work on the new columns: rewrite its summary and its allowances."""
    cdef Py_ssize_t i, j, n = solver.model.n_terms, slots = solver.n_slots
    cdef vec part
    rewrite_summary(solver, &solver.moved, &solver.given)
    solver.summary = solver.moved
    memcpy(solver.carried_noise, solver.noise, n * sizeof(vec))
    for i in range(n):
        solver.noise[i] = splat(0)
        for j in range(n):
            part = rounded(solver.as_given[(i + 1) * slots + j + 1])
            solver.noise[i] = fmadd(part * part, solver.carried_noise[j], solver.noise[i])


cdef void change_to_raw_basis(Solver* solver) noexcept nogil:
    """Take the raw terms themselves as the new columns.

    A lasso and bounds apply to the raw coefficients one by one, so no other basis would serve.
    """
    shift_terms(solver, solver.as_raw, solver.as_given, 1)
    enter_basis(solver)


cdef int change_basis(Solver* solver) except -1 nogil:
    """Find the new columns, and write the problem and the penalty over them."""
    cdef Py_ssize_t i, j, n = solver.model.n_terms, slots = solver.n_slots
    cdef num* weighted = solver.pivot_row
    cdef num* row
    find_basis(solver)
    enter_basis(solver)
    for i in range(n if solver.any_penalty else 0):
        row = solver.penalty_matrix + triangle(i)
        for j in range(n):
            weighted[j] = mul(
                mul(solver.as_raw[(i + 1) * slots + j + 1], widen(solver.penalty_root[j])),
                widen(solver.penalty_root[j]),
            )
        for j in range(i + 1):
            row[j] = dot(weighted, solver.as_raw + (j + 1) * slots + 1, n)
        solver.penalty[i] = rounded(row[i])
        check_signals_if_large(solver, 1)
    return 0


cdef inline const num* over_given_terms(
    const Solver* solver, const num* local, mask far, num* out
) noexcept nogil:
    """Return `local` as parameters of a constant and the summary's terms about their origins.

    `out` is scratch that may hold the result. A model without an intercept or products gains a
    constant by this move. The move rounds, so it is made only in the `far` lanes.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t j
    if has_changed_basis(solver):
        combine_rows(out, local, solver.as_given, solver.n_slots, solver.n_slots)
    elif model.intercept:
        return local
    else:
        out[0] = constant(0)
        for j in range(model.n_terms):
            out[j + 1] = local[j + 1]
            out[0] = mul_add(local[j + 1], widen(masked(far, solver.given.origin[j])), out[0])
    return out
