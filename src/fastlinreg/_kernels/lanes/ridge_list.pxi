# Choosing among ridges by leave-one-out error, from one eigendecomposition for each problem.
# _solvers/lapack/spectral.py has the method. Here the eigenvectors come from Jacobi's rotations,
# which need no branch, and so suit the lanes.

ctypedef struct Spectrum:
    num* shares  # a square, whose diagonal ends as the eigenvalues
    num* projections  # of each target on each row of the solver's basis
    num* filters  # for each candidate and row
    num* shrunk
    num* columns  # a block in the basis, and then its squares
    num* fitted  # and then the leverages
    vec* weights
    vec* scores  # for each candidate and target
    vec* least  # 1 - leverage, for each candidate


cdef inline void rotate(
    num* a, num* b, Py_ssize_t count, Py_ssize_t stride, vec cosine, vec sine
) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec x, y
    for i in range(count):
        x, y = rounded(a[i * stride]), rounded(b[i * stride])
        a[i * stride], b[i * stride] = widen(cosine * x - sine * y), widen(sine * x + cosine * y)


cdef mask diagonalise(Spectrum* e, Solver* solver, mask lanes) noexcept nogil:
    """Rotate the solver's basis until the penalty is diagonal too. Return where it is."""
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, p, q, slots = solver.n_slots, n = slots - 1, tile = solver.model.tile
    cdef num* basis = solver.local_basis
    cdef num* shares = e.shares
    cdef num cross
    cdef vec off, gap, tangent, cosine
    cdef mask turns, restless = lanes
    for p in range(slots):
        for j in range(n):
            e.shrunk[j] = scaled(basis[p * slots + j + 1], solver.penalty[j])
        for q in range(p + 1):
            shares[p * slots + q] = shares[q * slots + p] = dot(e.shrunk, basis + q * slots + 1, q)
    for q in range(tile):
        for j in range(n):
            cross = s.gram[triangle(n + q) + j]
            if not solver.model.intercept:
                cross = mul_add(mul(s.weight[0], centre_of(s, n + q)), centre_of(s, j), cross)
            e.shrunk[j] = cross
        for p in range(1, slots):
            e.projections[q * slots + p] = dot(e.shrunk, basis + p * slots + 1, p)
        e.projections[q * slots] = mul(mul(s.mean[n + q], s.weight[0]), basis[0])
    for _ in range(30):
        restless = no_lanes()
        for p in range(1, slots):
            for q in range(p + 1, slots):
                off = rounded(shares[p * slots + q])
                gap = rounded(shares[q * slots + q]) * rounded(shares[p * slots + p])
                turns = lanes & less(absolute(gap) * splat(1e-28), off * off)
                if not lane_bits(turns):
                    continue
                restless |= turns
                gap = (rounded(shares[q * slots + q]) - rounded(shares[p * slots + p])) * splat(0.5)
                tangent = square_root(fmadd(gap, gap, off * off))
                tangent = blend(less(gap, splat(0)), gap - tangent, gap + tangent)
                tangent = masked(turns, off / tangent)
                cosine = splat(1) / square_root(fmadd(tangent, tangent, splat(1)))
                rotate(shares + p * slots, shares + q * slots, slots, 1, cosine, tangent * cosine)
                rotate(shares + p, shares + q, slots, slots, cosine, tangent * cosine)
                rotate(basis + p * slots, basis + q * slots, slots, 1, cosine, tangent * cosine)
                rotate(e.projections + p, e.projections + q, tile, slots, cosine, tangent * cosine)
                shares[p * slots + q] = shares[q * slots + p] = widen(masked(~turns, off))
        if not lane_bits(restless):
            break
    return lanes & ~restless


cdef void score_block(
    Spectrum* e, const Solver* solver, const Reducer* reducer, Py_ssize_t n_ridges
) noexcept nogil:
    cdef Py_ssize_t j, k, row, target, slots = solver.n_slots, count = reducer.block.count
    cdef Py_ssize_t tile = solver.model.tile
    cdef num* squares = e.columns + slots * STRIDE
    cdef const num* y
    cdef vec least, error, total
    for j in range(slots):
        combine(e.columns + j * STRIDE, solver.local_basis + j * slots, reducer.slots, slots, count)
        for row in range(j * STRIDE, j * STRIDE + count):
            squares[row] = mul(e.columns[row], e.columns[row])
    for k in range(n_ridges):
        combine(e.fitted, e.filters + k * slots, squares, slots, count)
        least = e.least[k]
        for row in range(count):
            error = splat(1) - rounded(e.fitted[row])
            least, e.weights[row] = smaller(error, least), splat(1) / error
        e.least[k] = least
        for target in range(tile):
            for j in range(slots):
                e.shrunk[j] = mul(e.filters[k * slots + j], e.projections[target * slots + j])
            combine(e.fitted, e.shrunk, e.columns, slots, count)
            y, total = slot_of(reducer, slots - 1 + target), splat(0)
            for row in range(count):
                error = (rounded(y[row]) - rounded(e.fitted[row])) * e.weights[row]
                total = fmadd(error, error, total)
            e.scores[k * tile + target] += total


@cython.boundscheck(False)  # a function that returns a vector has no way to fail
cdef vec set_filters(
    Spectrum* e, const Solver* solver, const double[::1] ridges, double base
) noexcept nogil:
    """Also clear the scores. Return the relative error of a fit or a leverage."""
    cdef Py_ssize_t j, k, slots = solver.n_slots
    cdef vec share, low = splat(INFINITY), high = splat(0), widest = splat(1), growth = splat(0)
    for j in range(slots):
        share = larger(rounded(e.shares[j * slots + j]), splat(0))
        low, high = smaller(share, low) if j else low, larger(share, high)
        for k in range(ridges.shape[0]):
            e.filters[k * slots + j] = widen(
                splat(1) / fmadd(splat(ridges[k] / base - 1), share, splat(1))
            )
            widest = larger(absolute(rounded(e.filters[k * slots + j])), widest)
    for k in range(ridges.shape[0]):
        e.least[k], growth = splat(1), larger(splat(ridges[k] / base) * high, growth)
    memset(e.scores, 0, ridges.shape[0] * solver.model.tile * sizeof(vec))
    return splat(FLOAT64_EPS) * fmadd(solver.inflation, widest, smaller(high / low, growth))


def choose_ridges(
    Rows rows not None, Model model not None, spans, const double[::1] ridges,
    double[::1] chosen_ridge, double[::1] norm,
):
    """Write each entry's best ridge and its norm of leave-one-out errors; as fit_units.

    A unit whose errors would have under 7 digits is left alone.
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
    cdef double base = min([ridge for ridge in ridges if ridge > 0], default=0)
    cdef const Lanes* lanes
    cdef vec error, doubt, score, best, pick
    cdef mask safe, better
    cdef int lane
    if not base or view.constrained or view.decays or norm.shape[0] != chosen_ridge.shape[0]:
        raise ValueError("expected positive ridges, and room for each entry")
    make_units(&units, spans, view, &rows.view, n_targets, NULL, norm.shape[0] // max(n_targets, 1))
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    make_solver(&solver, view, arena)
    e.shares = <num*>arena.take((slots + view.tile + n_ridges + 1) * slots * sizeof(num))
    e.projections = e.shares + slots * slots
    e.filters = e.projections + view.tile * slots
    e.shrunk = e.filters + n_ridges * slots
    e.columns = <num*>arena.take(2 * slots * STRIDE * sizeof(num))
    e.fitted = <num*>arena.take(max(<Py_ssize_t>STRIDE, view.width) * sizeof(num))
    e.weights = <vec*>arena.take((STRIDE + n_ridges * (1 + view.tile)) * sizeof(vec))
    e.least = e.weights + STRIDE
    e.scores = e.least + n_ridges
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, &rows.view, first)
            summarize_problems(&reducer, &units.lanes, units.used, &summary, &timer)
            solve(&solver, &summary, splat(base), True)
            safe = diagonalise(&e, &solver, is_accurate(&solver) & solver.enough)
            error, lanes, done = set_filters(&e, &solver, ridges, base), &units.lanes, 0
            if units.used == 1:  # all lanes then hold the one problem, and can share its rows
                spread_over_lanes(&spread, lanes, 0, 0, lanes.length[0])
                lanes = &spread
            while done < longest(lanes) and lane_bits(safe):
                count = min(longest(lanes) - done, BLOCK_ROWS)
                pack(&reducer.block, lanes, done, count)
                centre_for(&reducer, &solver, e.fitted)
                score_block(&e, &solver, &reducer, n_ridges)
                check_signals(&timer, block_cost(view) + count * n_ridges * slots * view.tile)
                done += count
            for k in range(n_ridges):
                for target in range(view.tile if units.used == 1 else 0):
                    entry = k * view.tile + target
                    e.scores[entry] = splat(lane_sum(e.scores[entry]))
                doubt = splat(1e7) * error / e.least[k]
                safe &= within(doubt, 0, 1)
                for target in range(view.tile):
                    score = doubt * doubt * solver.spread[slots - 1 + target]
                    safe &= less(score, e.scores[k * view.tile + target])
            if units.used == 1 and lane_bits(~safe):
                safe = no_lanes()
            for target in range(view.tile):
                best, pick = splat(INFINITY), splat(0)
                for k in range(n_ridges):
                    score = e.scores[k * view.tile + target]
                    better = less(score, best)
                    best, pick = blend(better, score, best), blend(better, splat(ridges[k]), pick)
                best = square_root(best)
                for lane in range(units.used):
                    entry = units.lanes.target[lane] + target
                    if entry < n_targets and (lane_bits(safe) >> lane) & 1:
                        entry += units.problem[lane] * n_targets
                        chosen_ridge[entry] = lanes_of(&pick)[lane]
                        norm[entry] = lanes_of(&best)[lane]
            mark(needs + first, ~safe, units.used, MORE_PRECISION)
            check_signals(&timer, 50.0 * slots * slots * slots)
            first += LANES
    return result
