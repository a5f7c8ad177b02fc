# The dual solver of the lanes, for short problems with fewer rows (m) than terms (n).
#
# Let Z be the weighted terms and y a weighted target, both centred if there is an intercept. The
# minimiser of |y - Z b|^2 + ridge |b|^2 is b = Z'a, where a solves the m x m system
# (ZZ' + ridge I) a = y. Without a ridge, this b is the smallest of the exact fits.
# _solvers/lapack/dual.py does the same for one large problem, and explains the bound on the error
# that is used here. The solver runs in float64 only, and leaves any doubtful problem to others.
#
# Each `vec` (../vec.pxi) holds one value from each of several problems, one in each *lane*, and a
# `mask` picks lanes. A whole problem fits in one `Block` (block.pxi), laid out [column][row], with
# the terms before the targets. Triangles are packed by rows. `Answer` (answer.pxi) collects the
# results in *cells*, and `UnitLanes` (units.pxi) says which problem and targets each lane has.

cdef extern from *:
    """
    /* Sums of squares within this factor of 1 keep the products of a few of them in range. */
    #define DUAL_RANGE 1e60
    /* Up to this condition number of the system, float64 keeps about 8 digits. */
    #define DUAL_MAX_CONDITION 1e7
    /* The error allowed in a standardised coefficient: a fifth of the promise. */
    #define DUAL_PENALISED_ERROR 2e-11
    #define DUAL_UNPENALISED_ERROR 2e-9
    /* A spread survives the rounding of its offset if it holds this share of the squares. */
    #define DUAL_LEAST_CENTRED 1e-6
    /* Integers with a smaller mean square are exact in float64, with room for outliers. */
    #define DUAL_EXACT_SQUARE 0x1p90
    /* A probe's entry is missed if its fit is off by this, and by this many roundings. */
    #define DUAL_LEAST_MISS 1e-6
    #define DUAL_MISSED_ROUNDINGS 1e3
    """
    const double DUAL_RANGE, DUAL_MAX_CONDITION, DUAL_PENALISED_ERROR, DUAL_UNPENALISED_ERROR
    const double DUAL_LEAST_CENTRED, DUAL_EXACT_SQUARE, DUAL_LEAST_MISS, DUAL_MISSED_ROUNDINGS

ctypedef struct Dual:
    const ModelView* model
    Block block
    Answer answer
    vec* outer  # ZZ', then its Cholesky factor, then that factor's inverse: a lower triangle
    vec* means  # of each column
    vec* spreads  # the root of each column's sum of squares
    vec* roots  # of the rows' weights
    vec* side  # a right-hand side, and then its solution
    vec* spare
    double* probe  # generic coefficients, in units of the columns' spreads
    double least_miss


cdef int make_dual(
    Dual* d, const RowsView* rows, const ModelView* model, const OutputView* output, Arena arena
) except -1:
    """Allocate the solver's memory from the arena, or refuse a model that it cannot fit."""
    cdef Py_ssize_t j, n = model.n_terms
    if (
        DOUBLE_DOUBLE or model.polynomial or model.constrained or model.decays
        or output.local != NULL or output.ridges != NULL or rows.X.n_columns != n
        or (output.ridge > 0 and model.scale != UNSCALED)
    ):
        raise ValueError("the rows' side takes only plain features and one plain ridge")
    d.model = model
    make_block(&d.block, rows, model.tile, arena)
    make_answer(&d.answer, output, model, arena)
    d.outer = <vec*>arena.take(
        (triangle(BLOCK_ROWS) + 2 * model.width + 3 * BLOCK_ROWS) * sizeof(vec)
    )
    d.means = d.outer + triangle(BLOCK_ROWS)
    d.spreads = d.means + model.width
    d.roots = d.spreads + model.width
    d.side, d.spare = d.roots + BLOCK_ROWS, d.roots + 2 * BLOCK_ROWS
    d.probe = <double*>arena.take(n * sizeof(double))
    d.least_miss = DUAL_LEAST_MISS
    for j in range(n):
        d.probe[j] = 1.5 + sin((j + 1.0) * (j + 1)) if j % 2 else sin((j + 1.0) * (j + 1)) - 1.5
        d.least_miss = max(d.least_miss, DUAL_MISSED_ROUNDINGS * model.rounding[j])
    return 0


cdef mask centre_rows(Dual* d, vec weight, vec* largest, vec* noise) noexcept nogil:
    """Centre and weigh the block in place. Return the lanes whose columns suit float64.

    `weight` is the sum of the rows' weights. `largest` gets the greatest spread of a term, and
    `noise` the greatest sum of squares that a term's rounding could explain.
    """
    cdef const ModelView* model = d.model
    cdef Block* block = &d.block
    cdef Py_ssize_t j, row, m = block.count, n = model.n_terms
    cdef vec* column
    cdef vec mean, squares, total, own
    cdef mask safe = ~no_lanes()
    largest[0] = noise[0] = splat(0)
    for j in range(model.width):
        column = block.values + j * STRIDE
        mean = weighted_sum(column, NULL if block.uniform else block.weight, m) / weight
        d.means[j] = mean
        if model.intercept or not block.uniform:
            own = mean if model.intercept else splat(0)
            for row in range(m):
                column[row] = (column[row] - own) * d.roots[row]
        squares = total = weighted_sum(column, column, m)
        if model.intercept:
            total = fmadd(weight * mean, mean, squares)
        elif j >= n:  # y must have a spread, since the columns may span a constant
            squares -= weight * mean * mean
            safe &= less(total * splat(DUAL_LEAST_CENTRED), squares)
        d.spreads[j] = square_root(squares)
        safe &= within(squares, 1 / DUAL_RANGE, DUAL_RANGE)
        # Data far from zero must be kept about an origin, and large integers need their last bits.
        safe &= less(total * splat(model.far_share), squares)
        if model.rounding[min(j, n)] == 0:
            safe &= less(total, weight * splat(DUAL_EXACT_SQUARE))
        elif model.rounding[min(j, n)] <= DD_ROUNDING:  # dates are rounded at any size
            safe &= less(total * splat(DUAL_LEAST_CENTRED), squares)
        if j < n:
            own = constant_allowance(model, j, total) + hidden_allowance(model, squares)
            safe &= less(own * splat(4), squares)
            largest[0], noise[0] = larger(d.spreads[j], largest[0]), larger(own, noise[0])
    return safe


cdef inline void outer_tile(Dual* d, Py_ssize_t top, Py_ssize_t left) noexcept nogil:
    """Compute TILE x TILE entries of ZZ'. A tile on the edge repeats the last row."""
    cdef vec sums[TILE * TILE]
    cdef Py_ssize_t rows[TILE]
    cdef Py_ssize_t columns[TILE]
    cdef Py_ssize_t term, last = d.block.count - 1
    cdef const vec* values = d.block.values
    cdef Ahead ahead = d.block.ahead
    cdef int i, j
    for i in range(TILE):
        rows[i], columns[i] = min(top + i, last), min(left + i, last)
        for j in range(TILE):
            sums[i * TILE + j] = splat(0)
    for term in range(d.model.n_terms):
        look_ahead(&ahead)
        for i in range(TILE):
            for j in range(TILE):
                sums[i * TILE + j] = fmadd(values[rows[i]], values[columns[j]], sums[i * TILE + j])
        values += STRIDE
    d.block.ahead = ahead
    for i in range(TILE):
        for j in range(TILE):
            if columns[j] <= rows[i]:
                d.outer[triangle(rows[i]) + columns[j]] = sums[i * TILE + j]


cdef vec invert_outer(Dual* d, vec weight, vec ridge, vec* size) noexcept nogil:
    """Form the system, and leave the inverse of its Cholesky factor in `outer`.

    The result is the trace of the system's inverse, which bounds its norm. `size` gets the largest
    diagonal entry of ZZ'.
    """
    cdef Py_ssize_t i, j, top, left, m = d.block.count
    cdef vec* outer = d.outer
    cdef vec* row
    cdef vec lift, pivot, trace = splat(0)
    for top in range((m + TILE - 1) // TILE):
        for left in range(top + 1):
            outer_tile(d, top * TILE, left * TILE)
    size[0] = splat(0)
    for i in range(m):
        size[0] = larger(outer[triangle(i) + i], size[0])
    # The constant's direction, and that of an absent row, get an ordinary eigenvalue.
    lift = size[0] / weight if d.model.intercept else splat(0)
    for i in range(m):
        row = outer + triangle(i)
        row[i] += blend(less(splat(0), d.roots[i]), ridge, size[0])
        for j in range(i + 1 if d.model.intercept else 0):
            row[j] = fmadd(lift * d.roots[i], d.roots[j], row[j])
        # With the inverse M of the rows before, this row of the factor is M @ row.
        for j in range(i):
            d.spare[j] = weighted_sum(outer + triangle(j), row, j + 1)
        pivot = splat(1) / square_root(row[i] - weighted_sum(d.spare, d.spare, i))
        memset(row, 0, i * sizeof(vec))
        for j in range(i):
            add_multiple(<num*>row, widen(-pivot * d.spare[j]), <num*>(outer + triangle(j)), j + 1)
        row[i] = pivot
        trace += masked(less(splat(0), d.roots[i]), weighted_sum(row, row, i + 1))
    return trace


cdef void solve_side(Dual* d) noexcept nogil:
    """Replace the right-hand side in `side` by the system's solution."""
    cdef Py_ssize_t i, m = d.block.count
    for i in range(m):
        d.spare[i] = weighted_sum(d.outer + triangle(i), d.side, i + 1)
    memset(d.side, 0, m * sizeof(vec))
    for i in range(m):
        add_multiple(<num*>d.side, widen(d.spare[i]), <num*>(d.outer + triangle(i)), i + 1)


cdef mask leaves_all_open(Dual* d) noexcept nogil:
    """Return the lanes in which the data determine no coefficient, so that all are aliased.

    The test fits the predictions of the probe. A coefficient that the data determine would come
    back unchanged.
    """
    cdef Py_ssize_t j, m = d.block.count
    cdef const vec* values = d.block.values
    cdef vec found
    cdef mask missed = ~no_lanes()
    memset(d.side, 0, m * sizeof(vec))
    for j in range(d.model.n_terms):
        add_multiple(
            <num*>d.side, widen(splat(d.probe[j]) / d.spreads[j]), <num*>(values + j * STRIDE), m
        )
    solve_side(d)
    for j in range(d.model.n_terms):
        found = weighted_sum(values + j * STRIDE, d.side, m) * d.spreads[j]
        missed &= less(splat(d.least_miss), absolute(found - splat(d.probe[j])))
    return missed


cdef mask solve_dual(Dual* d, const Lanes* lanes) noexcept nogil:
    """Read the lanes' problems and fill the answer. Return the lanes where that is accurate."""
    cdef const ModelView* model = d.model
    cdef Block* block = &d.block
    cdef Py_ssize_t j, row, target, m = longest(lanes), n = model.n_terms, k = n + model.intercept
    cdef vec ridge = splat(d.answer.output.ridge), weight = splat(0), count = splat(0)
    cdef vec largest, noise, size, trace, gain, tss, squares, level, coef
    cdef vec* cells
    cdef bint penalised = d.answer.output.ridge > 0
    if not 0 < m <= BLOCK_ROWS:
        return no_lanes()
    pack(block, lanes, 0, m)
    for row in range(m):
        level = splat(1) if block.uniform else block.weight[row]
        d.roots[row] = level if block.uniform else square_root(level)
        weight, count = weight + level, count + masked(is_present(block, row), splat(1))
    cdef mask safe = centre_rows(d, weight, &largest, &noise)
    safe &= at_most(splat(model.min_rows), count) & less(count, splat(n))
    if not lane_bits(safe):
        return safe
    trace = invert_outer(d, weight, ridge, &size)
    safe &= less(trace * size, splat(DUAL_MAX_CONDITION)) & less(ridge, splat(DUAL_RANGE))
    if penalised:  # with ridge * trace near 1, the columns might not span a constant
        safe &= less(ridge * trace, splat(0.5)) if not model.intercept else ~no_lanes()
    else:  # the rows must be independent by more than the columns' noise
        safe &= less(trace * noise, splat(0.25)) & leaves_all_open(d)
    cdef double allowed = DUAL_PENALISED_ERROR if penalised else DUAL_UNPENALISED_ERROR
    gain = splat(16 * FLOAT64_EPS / allowed) * (size + ridge) * largest
    for target in range(model.tile):
        cells = d.answer.cells + target * d.answer.n_cells
        memcpy(d.side, block.values + (n + target) * STRIDE, m * sizeof(vec))
        solve_side(d)
        tss = d.spreads[n + target] * d.spreads[n + target]
        squares = weighted_sum(d.side, d.side, m)
        safe &= at_most(gain * gain * trace * squares, tss)
        level = d.means[n + target]
        for j in range(n):
            coef = weighted_sum(block.values + j * STRIDE, d.side, m)
            cells[CELL_PARAMS + model.intercept + j] = coef
            level -= d.means[j] * coef
        if model.intercept:
            cells[CELL_PARAMS] = level
        for j in range(k):
            cells[CELL_PARAMS + k + j] = splat(NAN)
        cells[CELL_RESID_NORM] = ridge * square_root(squares)
        cells[CELL_UNEXPLAINED] = ridge * ridge * squares / tss
        cells[CELL_INFLATION], cells[CELL_SPANS_CONSTANT] = splat(INFINITY), splat(1)
        cells[CELL_COUNT] = cells[CELL_RANK] = count
        cells[CELL_STATUS] = splat(0 if penalised else STATUS_RANK_DEFICIENT)
        cells[CELL_DF_RESID] = ridge * (trace - splat(model.intercept) / (size + ridge))
    return safe


cdef void write_dual(Dual* d, UnitLanes* units, mask safe) noexcept nogil:
    """Store the answers of the `safe` lanes. Without a ridge, all their terms are aliased."""
    cdef const OutputView* output = d.answer.output
    cdef Py_ssize_t entry, count, n = d.model.n_terms
    cdef int lane
    for lane in range(LANES):
        if not (lane_bits(safe) >> lane) & 1:
            units.problem[lane] = -1
        if units.problem[lane] >= 0 and not output.ridge:
            entry = units.problem[lane] * units.n_targets + units.lanes.target[lane]
            count = min(units.tile, units.n_targets - units.lanes.target[lane])
            memset(output.aliased + entry * n, 1, count * n)
    write_answer(&d.answer, NULL, d.model.tile, units.problem, units.lanes.target, units.n_targets)


def fit_wide_units(Rows rows not None, Model model not None, Output output not None, spans):
    """Fit spans of fewer rows than terms, and return a byte for each.

    The byte is 0 if the span's fit was written, and MORE_PRECISION if another route must do it.
    """
    cdef Arena arena = Arena()
    cdef UnitLanes units
    cdef Dual dual
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t first = 0
    cdef mask safe
    make_units(&units, spans, &model.view, &rows.view, rows.view.y.n_columns, &output.view)
    make_dual(&dual, &rows.view, &model.view, &output.view, arena)
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count and not DOUBLE_DOUBLE:
            take_units(&units, &rows.view, first)
            safe = solve_dual(&dual, &units.lanes)
            write_dual(&dual, &units, safe)
            mark(needs + first, ~safe, units.used, MORE_PRECISION)
            check_signals(&timer, BLOCK_ROWS * BLOCK_ROWS * model.view.width)
            first += LANES
    return result
