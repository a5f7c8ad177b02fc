# The choice among many ridges by exact leave-one-out error, for the problem in each SIMD lane. One
# eigendecomposition serves all candidates, so none needs a solve of its own.
#
# The method. Solve once with the least positive ridge, whose penalty matrix is P. The solver then
# has a basis R, one vector in each row, with R (X'X + P) R' = I. Diagonalise R P R' = Q diag(e) Q',
# and let Z = X R' Q. The eigenvalues e lie between 0 and 1. Under a ridge that is c times as large,
#
#     filter f = 1 / (1 + (c - 1) e),    fitted = Z diag(f) Z'y,    leverage h = Z^2 f,
#
# and a row's leave-one-out error is (y - fitted) / (1 - h). A candidate's *score* is the sum of
# their squares. R is accurate whatever the columns' units, which the eigenvectors of X'X are not.
#
# The eigenvectors come from the cyclic Jacobi method (Golub and Van Loan, 2013, "Matrix
# Computations", section 8.5). Its rotations run in a fixed order, and so suit the lanes.
#
# The rows are read twice: once for their summary, and once, in blocks, for the scores. A *slot* is
# the constant (slot 0) or a term, and a *tile* is a set of targets that share one design. In a
# block, each slot is a column of STRIDE elements. Solver is defined in solve.pxi, Reducer in
# reduce.pxi, and UnitLanes in units.pxi. Only the float64 build runs this, so a `num` is a `vec`.

cdef extern from *:
    """
    /* An off-diagonal entry counts as 0 once its square is this small a part of the product of its
       two diagonal entries. That is about 50 roundings. */
    #define JACOBI_TOLERANCE 1e-28
    /* 1 - leverage and the residuals must be this many times their errors, which keeps 7 digits. */
    #define SCORE_MARGIN 1e7
    """
    const double JACOBI_TOLERANCE, SCORE_MARGIN

cdef enum:
    MAX_JACOBI_SWEEPS = 30  # under 10 are usual

ctypedef struct Spectrum:
    num* penalty  # (slots, slots): R P R', whose diagonal ends as the eigenvalues
    num* projections  # (targets, slots): Z'y
    num* filters  # (candidates, slots)
    num* work  # (slots,)
    num* columns  # (2, slots, STRIDE): a block of Z, and its squares
    num* fitted  # (STRIDE,): a block's leverages, and then its fitted values
    vec* row_factors  # (STRIDE,): 1 / (1 - leverage)
    vec* scores  # (candidates, targets)
    vec* least_slack  # (candidates,): the least 1 - leverage of any row


cdef int make_spectrum(
    Spectrum* e, const ModelView* model, Py_ssize_t n_ridges, Arena arena
) except -1:
    cdef Py_ssize_t slots = model.n_terms + 1
    e.penalty = <num*>arena.take((slots + model.tile + n_ridges + 1) * slots * sizeof(num))
    e.projections = e.penalty + slots * slots
    e.filters = e.projections + model.tile * slots
    e.work = e.filters + n_ridges * slots
    e.columns = <num*>arena.take(2 * slots * STRIDE * sizeof(num))
    # centre_for borrows this array for a value of each column.
    e.fitted = <num*>arena.take(max(<Py_ssize_t>STRIDE, model.width) * sizeof(num))
    e.row_factors = <vec*>arena.take((STRIDE + n_ridges * (1 + model.tile)) * sizeof(vec))
    e.least_slack = e.row_factors + STRIDE
    e.scores = e.least_slack + n_ridges
    return 0


cdef inline void rotate(
    num* a, num* b, Py_ssize_t count, Py_ssize_t stride, vec cosine, vec sine
) noexcept nogil:
    """Apply a plane rotation to two vectors of `count` elements, which lie `stride` apart."""
    cdef Py_ssize_t i
    cdef vec x, y
    for i in range(count):
        x, y = rounded(a[i * stride]), rounded(b[i * stride])
        a[i * stride], b[i * stride] = widen(cosine * x - sine * y), widen(sine * x + cosine * y)


cdef void express_in_basis(Spectrum* e, const Solver* solver) noexcept nogil:
    """Compute R P R' and R X'y. R is lower triangular, and the constant has no penalty."""
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, p, q, target, slots = solver.n_slots, n = slots - 1
    cdef const num* basis = solver.local_basis
    cdef num* projections
    for p in range(slots):
        for j in range(n):
            e.work[j] = scaled(basis[p * slots + j + 1], solver.penalty[j])
        for q in range(p + 1):
            e.penalty[p * slots + q] = dot(e.work, basis + q * slots + 1, q)
            e.penalty[q * slots + p] = e.penalty[p * slots + q]
    for target in range(solver.model.tile):
        for j in range(n):
            e.work[j] = s.gram[triangle(n + target) + j]
            if not solver.model.intercept:  # the summary's products are centred, so undo that
                e.work[j] = mul_add(
                    mul(s.weight[0], centre_of(s, n + target)), centre_of(s, j), e.work[j]
                )
        projections = e.projections + target * slots
        projections[0] = mul(mul(s.mean[n + target], s.weight[0]), basis[0])
        for p in range(1, slots):
            projections[p] = dot(e.work, basis + p * slots + 1, p)


cdef mask diagonalise(Spectrum* e, Solver* solver, mask lanes) noexcept nogil:
    """Rotate `penalty` until it is diagonal, and the solver's basis and `projections` with it.

    Each rotation zeroes the entry (p, q). Return those of `lanes` that converged.
    """
    cdef Py_ssize_t p, q, slots = solver.n_slots, tile = solver.model.tile
    cdef num* basis = solver.local_basis
    cdef num* matrix = e.penalty
    cdef vec first, second, off_diagonal, half_gap, radius, tangent, cosine, sine
    cdef mask rotates, unconverged = lanes
    for _ in range(MAX_JACOBI_SWEEPS):
        unconverged = no_lanes()
        for p in range(1, slots):
            for q in range(p + 1, slots):
                first, second = rounded(matrix[p * slots + p]), rounded(matrix[q * slots + q])
                off_diagonal = rounded(matrix[p * slots + q])
                rotates = lanes & less(
                    absolute(first * second) * splat(JACOBI_TOLERANCE), off_diagonal * off_diagonal
                )
                if not lane_bits(rotates):
                    continue
                unconverged |= rotates
                # Of the two angles that would do, take the smaller, in a form that cannot cancel.
                half_gap = (second - first) * splat(0.5)
                radius = square_root(fmadd(half_gap, half_gap, off_diagonal * off_diagonal))
                radius = blend(less(half_gap, splat(0)), -radius, radius)
                tangent = masked(rotates, off_diagonal / (half_gap + radius))
                cosine = splat(1) / square_root(fmadd(tangent, tangent, splat(1)))
                sine = tangent * cosine
                rotate(matrix + p * slots, matrix + q * slots, slots, 1, cosine, sine)
                rotate(matrix + p, matrix + q, slots, slots, cosine, sine)
                rotate(basis + p * slots, basis + q * slots, slots, 1, cosine, sine)
                rotate(e.projections + p, e.projections + q, tile, slots, cosine, sine)
                matrix[p * slots + q] = widen(masked(~rotates, off_diagonal))
                matrix[q * slots + p] = matrix[p * slots + q]
        if not lane_bits(unconverged):
            break
    return lanes & ~unconverged


cdef void score_block(
    Spectrum* e, const Solver* solver, const Reducer* reducer, Py_ssize_t n_ridges
) noexcept nogil:
    """Add the squared leave-one-out errors of the reducer's centred block to every score."""
    cdef Py_ssize_t j, k, row, target, slots = solver.n_slots, count = reducer.block.count
    cdef Py_ssize_t tile = solver.model.tile
    cdef num* squares = e.columns + slots * STRIDE
    cdef const num* y
    cdef vec slack, least, error, total
    for j in range(slots):
        combine(e.columns + j * STRIDE, solver.local_basis + j * slots, reducer.slots, slots, count)
        for row in range(j * STRIDE, j * STRIDE + count):
            squares[row] = mul(e.columns[row], e.columns[row])
    for k in range(n_ridges):
        combine(e.fitted, e.filters + k * slots, squares, slots, count)
        least = e.least_slack[k]
        for row in range(count):
            slack = splat(1) - rounded(e.fitted[row])
            least, e.row_factors[row] = smaller(slack, least), splat(1) / slack
        e.least_slack[k] = least
        for target in range(tile):
            for j in range(slots):
                e.work[j] = mul(e.filters[k * slots + j], e.projections[target * slots + j])
            combine(e.fitted, e.work, e.columns, slots, count)
            y, total = slot_of(reducer, slots - 1 + target), splat(0)
            for row in range(count):
                error = (rounded(y[row]) - rounded(e.fitted[row])) * e.row_factors[row]
                total = fmadd(error, error, total)
            e.scores[k * tile + target] += total


@cython.boundscheck(False)  # a function that returns a vector has no way to fail
cdef vec set_filters(
    Spectrum* e, const Solver* solver, const double[::1] ridges, double least_ridge
) noexcept nogil:
    """Compute each candidate's filters from the eigenvalues, and reset the scores.

    Return an estimate of the relative error of a fitted value or a leverage.
    """
    cdef Py_ssize_t j, k, slots = solver.n_slots
    cdef vec eigenvalue
    cdef vec low = splat(INFINITY), high = splat(0), max_filter = splat(1), growth = splat(0)
    for j in range(slots):
        eigenvalue = larger(rounded(e.penalty[j * slots + j]), splat(0))
        low, high = smaller(eigenvalue, low) if j else low, larger(eigenvalue, high)
        for k in range(ridges.shape[0]):
            e.filters[k * slots + j] = widen(
                splat(1) / fmadd(splat(ridges[k] / least_ridge - 1), eigenvalue, splat(1))
            )
            max_filter = larger(absolute(rounded(e.filters[k * slots + j])), max_filter)
    for k in range(ridges.shape[0]):
        e.least_slack[k] = splat(1)
        growth = larger(splat(ridges[k] / least_ridge) * high, growth)
    memset(e.scores, 0, ridges.shape[0] * solver.model.tile * sizeof(vec))
    # The first term is the error of R. The second is that of the eigenvalues, seen in a filter.
    return splat(FLOAT64_EPS) * fmadd(solver.inflation, max_filter, smaller(high / low, growth))


def choose_ridges(
    Rows rows not None, Model model not None, spans, const double[::1] ridges,
    double[::1] chosen_ridge, double[::1] norm,
):
    """Write the best of `ridges` for each problem and target, and the root of its score.

    `spans` lists the *units* to do: a unit is one problem with one tile of its targets.
    `chosen_ridge` and `norm` have the shape (problems, targets), flattened. Return a byte for each
    unit. It is MORE_PRECISION if a score would have had under 7 digits, and then nothing is written
    for the unit.
    """
    if DOUBLE_DOUBLE:
        raise TypeError("the rotations are in float64")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Lanes spread
    cdef Reducer reducer
    cdef Solver solver
    cdef Summary summary
    cdef Spectrum e
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t k, target, entry, done, count, first = 0, n_ridges = ridges.shape[0]
    cdef Py_ssize_t slots = view.n_terms + 1, n_targets = rows.view.y.n_columns
    cdef double least_ridge = min([ridge for ridge in ridges if ridge > 0], default=0)
    cdef const Lanes* lanes
    cdef vec error, error_bound, least_score, score, best, best_ridge
    cdef mask accurate, better
    cdef int lane
    if not least_ridge or view.constrained or view.decays or norm.shape[0] != chosen_ridge.shape[0]:
        raise ValueError("expected positive ridges, and room for each entry")
    make_units(&units, spans, view, &rows.view, n_targets, NULL, norm.shape[0] // max(n_targets, 1))
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    make_solver(&solver, view, arena)
    make_spectrum(&e, view, n_ridges, arena)
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, &rows.view, first)
            summarize_problems(&reducer, &units.lanes, units.used, &summary, &timer)
            solve(&solver, &summary, splat(least_ridge), keep_basis=True)
            express_in_basis(&e, &solver)
            accurate = diagonalise(&e, &solver, is_accurate(&solver) & solver.enough)
            error, lanes, done = set_filters(&e, &solver, ridges, least_ridge), &units.lanes, 0
            if units.used == 1:  # all lanes then hold the one problem, and can share its rows
                spread_over_lanes(&spread, lanes, 0, 0, lanes.length[0])
                lanes = &spread
            while done < longest(lanes) and lane_bits(accurate):
                count = min(longest(lanes) - done, BLOCK_ROWS)
                pack(&reducer.block, lanes, done, count)
                centre_for(&reducer, &solver, e.fitted)
                score_block(&e, &solver, &reducer, n_ridges)
                check_signals(&timer, block_cost(view) + count * n_ridges * slots * view.tile)
                done += count
            # Join the lanes' shares of a lone problem, and check that each score has its digits.
            for k in range(n_ridges):
                for target in range(view.tile if units.used == 1 else 0):
                    entry = k * view.tile + target
                    e.scores[entry] = splat(lane_sum(e.scores[entry]))
                error_bound = splat(SCORE_MARGIN) * error / e.least_slack[k]
                accurate &= within(error_bound, 0, 1)
                for target in range(view.tile):
                    least_score = error_bound * error_bound * solver.spread[slots - 1 + target]
                    accurate &= less(least_score, e.scores[k * view.tile + target])
            if units.used == 1 and lane_bits(~accurate):
                accurate = no_lanes()
            # The first of the least scores wins.
            for target in range(view.tile):
                best, best_ridge = splat(INFINITY), splat(0)
                for k in range(n_ridges):
                    score = e.scores[k * view.tile + target]
                    better = less(score, best)
                    best = blend(better, score, best)
                    best_ridge = blend(better, splat(ridges[k]), best_ridge)
                best = square_root(best)
                for lane in range(units.used):
                    entry = units.lanes.target[lane] + target
                    if entry < n_targets and (lane_bits(accurate) >> lane) & 1:
                        entry += units.problem[lane] * n_targets
                        chosen_ridge[entry] = lanes_of(&best_ridge)[lane]
                        norm[entry] = lanes_of(&best)[lane]
            mark(needs + first, ~accurate, units.used, MORE_PRECISION)
            check_signals(&timer, 50.0 * slots * slots * slots)
            first += LANES
    return result
