# Problems of too many terms for a lane each, in float64. One at a time, a vector runs along a row
# for the products and the elimination. The solver's lanes all get that outcome, to check and write.

include "../matrix/panels.pxi"
include "../matrix/cholesky.pxi"

cdef enum:
    SAMPLES = 4  # stretches of rows, whose mean is the origin
    SAMPLED_ROWS = 8

ctypedef struct Rectangle:  # of the features
    const char* values
    Py_ssize_t strides[2]

ctypedef struct ManyTerms:
    const RowsView* rows
    const ModelView* model
    const Lanes* lanes  # the problem is that of the first
    Cholesky factor  # its columns: the terms, the targets, the constant, and padding
    double* ones
    double* origin
    double* spare[2]  # each as long as a row of the factor
    double* copied  # features that are not plain float64, a column after another
    double* own  # one target's values, or the weights
    double roots[GRAM_ROWS]
    SignalTimer timer


cdef int make_many_terms(ManyTerms* p, Arena arena) except -1:
    cdef Py_ssize_t j, side = (p.model.width + 8) // 8 * 8
    make_cholesky(&p.factor, <double*>arena.take(8 * side * side), side, arena)
    p.ones = <double*>arena.take(8 * (4 * side + GRAM_ROWS))
    p.origin, p.spare[0], p.spare[1] = p.ones + side, p.ones + 2 * side, p.ones + 3 * side
    p.own = p.ones + 4 * side
    p.copied = <double*>arena.take(8 * PANEL * side)
    p.timer = SignalTimer(0)
    for j in range(side):
        p.ones[j] = 1
    return 0


cdef Rectangle read_features(ManyTerms* p, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef const Source* X = &p.rows.X
    cdef const Stretch* home = X.stretches
    cdef Py_ssize_t j, batch = p.lanes.batch[0]
    cdef Rectangle found
    if home.direct and home.size == 8 and not (X.first_stretch or p.rows.order) and (
        X.columns.count == 1
    ):
        found.values = home.values + offset_of(&X.batch, batch) + first * home.stride
        found.strides[0], found.strides[1] = home.stride, X.columns.strides[0]
        return found
    for j in range(p.model.n_terms):
        read_column(X, batch, j, p.rows.order, first, count, p.copied + j * PANEL, 1)
    found.values, found.strides[0], found.strides[1] = <const char*>p.copied, 8, 8 * PANEL
    return found


cdef inline void read_own(
    ManyTerms* p, const Source* source, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    column = min(p.lanes.target[0] + column, source.n_columns - 1)
    read_column(source, p.lanes.batch[0], column, p.rows.order, first, count, p.own, 1)


cdef void sample_origin(ManyTerms* p) noexcept nogil:
    cdef Py_ssize_t at, first, row, j, n = p.model.n_terms, length = p.lanes.length[0]
    cdef Py_ssize_t count = min(length, <Py_ssize_t>SAMPLED_ROWS)
    cdef double share = 1.0 / (SAMPLES * count)
    cdef Rectangle x
    memset(p.origin, 0, 8 * p.factor.side)
    for at in range(SAMPLES):
        first = p.lanes.start[0] + (length - count) * (2 * at + 1) // (2 * SAMPLES)
        x = read_features(p, first, count)
        for row in range(count):
            for j in range(n):
                p.origin[j] += share * read_sized(
                    x.values + row * x.strides[0] + j * x.strides[1], 8
                )
        for j in range(p.model.tile):
            read_own(p, &p.rows.y, j, first, count)
            for row in range(count):
                p.origin[n + j] += share * p.own[row]


cdef inline double* panel_column(const ManyTerms* p, Py_ssize_t column) noexcept nogil:
    """Its rows lie LANES apart."""
    return lanes_of(p.factor.panels + column // LANES * PANEL) + column % LANES


cdef Py_ssize_t multiply_rows(ManyTerms* p) except -1 nogil:
    """Sum the products about the origin. Count the rows, or give 0 if a value is not finite."""
    cdef Py_ssize_t n = p.model.n_terms, width = p.model.width, side = p.factor.side
    cdef Py_ssize_t first = p.lanes.start[0], stop = first + p.lanes.length[0]
    cdef Py_ssize_t count, row, j, ahead, present = 0
    cdef double* column
    cdef Rectangle x
    memset(p.factor.matrix, 0, 8 * side * side)
    memset(p.factor.panels + n // LANES * PANEL, 0, (side - n // LANES * LANES) * PANEL * 8)
    while first < stop:
        count = next_block(stop - first, GRAM_ROWS)
        if p.rows.weighted:
            read_own(p, &p.rows.weights, 0, first, count)
        for row in range(count):
            p.roots[row] = first_lane(square_root(splat(p.own[row]))) if p.rows.weighted else 1
            present += p.roots[row] != 0
        x = read_features(p, first, count)
        pack_panels(x.values, x.strides, count, n, p.ones, p.origin, p.roots, NULL, p.factor.panels)
        for j in range(n, width + 1):
            column = panel_column(p, j)
            if j < width:
                read_own(p, &p.rows.y, j - n, first, count)
            for row in range(count):
                column[row * LANES] = p.roots[row] * (p.own[row] - p.origin[j] if j < width else 1)
        first += count
        ahead = min(stop - first, count) * 8 * n if x.strides[0] == 8 * n else 0
        add_triangle(
            p.factor.panels, count, 1, p.factor.matrix, side, 0, 0, 1,
            x.values + count * x.strides[0], ahead,
        )
        for j in range(width):
            if not -INFINITY < p.factor.matrix[width * side + j] < INFINITY:
                return 0
        check_signals(&p.timer, <double>count * side * side / LANES)
    return present


cdef double centre_products(ManyTerms* p, const Summary* s) noexcept nogil:
    """Fill the summary, but for its products off the diagonal. Return the most that cancelled."""
    cdef Py_ssize_t i, j, width = p.model.width, side = p.factor.side
    cdef const double* sums = p.factor.matrix + width * side
    cdef double* means = p.spare[0]
    cdef double* row
    cdef double before, cancellation = 1
    s.weight[0], s.depth[0] = splat(sums[width]), splat(GRAM_ROWS + p.lanes.length[0] // GRAM_ROWS)
    for i in range(width):
        row, means[i] = p.factor.matrix + i * side, sums[i] / sums[width]
        before = row[i]
        for j in range(i + 1):
            row[j] -= sums[i] * means[j]
        cancellation = max(cancellation, before / row[i])
        s.origin[i], s.mean[i] = splat(p.origin[i]), splat(means[i])
        s.gram[triangle(i) + i] = splat(row[i])
    return cancellation


cdef void eliminate_target(ManyTerms* p, num* out, Py_ssize_t column) noexcept nogil:
    """From the target's products in `out`, to -coef and RSS there."""
    cdef Py_ssize_t i, v, n = p.model.n_terms
    cdef double* products = p.spare[0]
    cdef double* coef = p.spare[1]
    cdef const double* row
    cdef vec total
    memset(coef, 0, 8 * p.factor.side)
    memset(products, 0, 8 * p.factor.side)
    for i in range(n):
        products[i] = first_lane(out[i])
    for i in range(n):
        row, total = p.factor.matrix + i * p.factor.side, splat(0)
        for v in range(vectors_for(i + 1)):
            total = fmadd(load(row + v * LANES), load(products + v * LANES), total)
        total = splat(lane_sum(total))
        out[column] -= total * total
        for v in range(vectors_for(i + 1)):
            store(coef + v * LANES, fmadd(total, load(row + v * LANES), load(coef + v * LANES)))
    for i in range(n):
        out[i] = splat(-coef[i])


cdef int eliminate_many(ManyTerms* p, Solver* solver) except -1 nogil:
    """Leave the solver's table as eliminate() would. Tell whether all pivots were positive."""
    cdef Py_ssize_t i, j, n = p.model.n_terms, side = p.factor.side
    cdef double* row
    cdef double* squares = p.spare[0]
    cdef double unit
    for i in range(side):
        row = p.factor.matrix + i * side
        if i < n:
            row[i] += first_lane(solver.penalty[i]) if solver.any_penalty else 0
            continue
        for j in range(i + 1 if i < p.model.width else 0):
            solver.table[triangle(i) + j] = splat(row[j])
        memset(row, 0, 8 * side)
        row[i] = 1
    p.factor.step = 0
    if not take_all_pivots(&p.factor, &p.timer):
        return False
    memset(squares, 0, 8 * n)
    for i in range(n):
        row = p.factor.matrix + i * side
        solver.reciprocal[i], unit = splat(row[i] * row[i]), 1 / row[i]
        for j in range(i + 1):
            squares[j] += row[j] * row[j]
        for j in range(i + 1):
            solver.table[triangle(i) + j] = splat(row[j] * unit)
    for j in range(n):
        solver.inverse_diagonal[j] = splat(squares[j])
    for i in range(n, p.model.width):
        eliminate_target(p, solver.table + triangle(i), i)
    solver.n_nulls, solver.singular = 0, no_lanes()
    count_rank(solver, splat(n + 1))
    return True


cdef int solve_many(
    ManyTerms* p, Solver* solver, const Summary* s, const Answer* answer, vec ridge
) except -1 nogil:
    """Tell whether the answer may stand."""
    cdef Py_ssize_t j
    if p.lanes.length[0] <= p.model.n_terms:
        return False
    sample_origin(p)
    cdef Py_ssize_t count = multiply_rows(p)
    if count <= p.model.n_terms:
        return False
    s.count[0] = splat(count)
    cdef double cancellation = centre_products(p, s)
    start_solving(solver, s, lane_bits(less(splat(0), ridge)) != 0, ridge)
    for j in range(p.model.width):
        solver.spread[j] = centred_squares(s, j)
    check_rows(solver)
    if not eliminate_many(p, solver):
        return False
    read_solutions(solver)
    read_basis(solver, answer.output.root != NULL)
    return lane_bits(can_answer(answer, solver, splat(cancellation))) != 0


def fit_many_terms(Rows rows not None, Model model not None, Output output not None, spans):
    """As fit_units, for classical errors beside an intercept. It stores only accurate units."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef ManyTerms problem
    cdef Solver solver
    cdef Answer answer
    cdef Py_ssize_t at
    cdef int lane
    if (
        not view.intercept or view.polynomial or view.constrained or view.decays or view.ranges
        or view.errors != CLASSICAL or rows.view.decay or rows.view.X.n_columns != view.n_terms
    ):
        raise ValueError("this model is not for the kernel of many terms")
    make_units(&units, spans, view, &rows.view, rows.view.y.n_columns, &output.view)
    problem.rows, problem.model, problem.lanes = &rows.view, view, &units.lanes
    make_many_terms(&problem, arena)
    make_solver(&solver, view, arena)
    make_answer(&answer, &output.view, view, arena)
    cdef Summary summary = summary_at(view, <vec*>arena.take(summary_size(view) * sizeof(vec)))
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        for at in range(units.spans.count):
            take_units(&units, &rows.view, at)
            units.used = 1
            for lane in range(1, LANES):
                units.problem[lane] = -1
            if not solve_many(
                &problem, &solver, &summary, &answer, take_penalties(&solver, &units, &output.view)
            ):
                needs[at] = MORE_PRECISION
                continue
            fill_answer(&answer, &solver, NULL)
            write_answer(
                &answer, &solver, units.tile, units.problem, units.lanes.target, units.n_targets
            )
    return result
