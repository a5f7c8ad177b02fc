# The second pass over the rows, for the figures that no summary holds.
#
# Those figures are robust and leave-one-out errors, and the RSS of a nearly perfect fit. The pass
# packs each block again (reduce.pxi), and computes each row's residual e from the solution in the
# `Solver` (solve.pxi). The solver's orthonormal basis turns a row into a vector q, whose squared
# length is the row's leverage h. The results are plain sums over the rows, so the pieces of a long
# problem add up.
#
# The robust covariances are the sandwiches of White (1980) and of MacKinnon and White (1985):
#
#     cov = inv(X'X) @ sum(a**2 * x x') @ inv(X'X)
#
# Here a is e for HC0 and HC1, e / sqrt(1 - h) for HC2, and e / (1 - h) for HC3. The last is also
# the leave-one-out error. The middle factor is the *meat*, and is kept in the orthonormal basis.
# Clustered and Newey-West errors sum their meat in bartlett.pxi.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows.

from fastlinreg._kernels.model cimport CLASSICAL, HAC, HC0, HC1, HC2, HC3, LEAVE_ONE_OUT

cdef extern from *:
    """
    /* A leverage this near 1 counts as 1 in double-double, and is too near for float64. */
    #define DD_LEVERAGE_GAP 1e-20
    #define FLOAT64_LEVERAGE_GAP 1e-4
    """
    const double DD_LEVERAGE_GAP, FLOAT64_LEVERAGE_GAP

cdef enum:  # the sums of one target
    SUM_RSS
    SUM_SCORE  # the squares of the adjusted residuals: the leave-one-out score
    SUM_CELLS  # the number of clusters or periods
    SUM_LEVERED  # rows whose leverage is too near 1 for this precision
    SUM_DECAY  # this and the next two serve a half-life (decay.pxi)
    SUM_SQUARED_DECAY
    SUM_DECAYED_LEVERAGE
    SUM_VARIANCES  # one for each slot; then, for a covariance, the triangle of the sandwich's meat

cdef enum:
    # The rows and columns of its result that combine() holds in registers.
    STRIP = 4 + 4 * (NUM_TILE >> 2)
    ABREAST = 3 - 2 * DOUBLE_DOUBLE

ctypedef struct ResidualPass:
    Py_ssize_t n_sums  # for each target
    bint keep_meat
    vec* sums
    num* orthonormal  # the block in the orthonormal basis
    num* influence  # of a unit residual in each row on each parameter
    num* residual
    num* meat
    num* ignored  # takes the column sums of `centre_block`, which this pass does not need
    vec* one_minus_h  # 1 - leverage
    vec* adjusted  # the residuals, adjusted for leverage
    Bartlett* bartlett  # one for each target, where rows depend on each other
    vec* gaps  # for each row, how many periods it lies after the row before


cdef inline Py_ssize_t count_sums(const ModelView* model, bint keep_meat) noexcept nogil:
    """The number of sums for each target."""
    cdef Py_ssize_t slots = model.n_terms + 1
    return SUM_VARIANCES + slots + (triangle(slots) if keep_meat else 0)


cdef inline bint is_robust(const ModelView* model) noexcept nogil:
    """Whether the standard errors use each row's own residual."""
    return model.errors in (HC0, HC1, HC2, HC3, HAC)


cdef inline bint has_sandwich(const ModelView* model) noexcept nogil:
    """Whether the covariance is inverse @ meat @ inverse."""
    return is_robust(model) or (model.decays and model.errors == CLASSICAL)


cdef inline bint needs_leverage(const ModelView* model) noexcept nogil:
    """Whether the model needs the solver's orthonormal basis, and so a second pass."""
    return model.errors != CLASSICAL or model.decays


cdef int make_residual_pass(
    ResidualPass* residuals, const ModelView* model, bint keep_root, Arena arena
) except -1:
    """Allocate the sums and the scratch. `keep_root` says that the whole covariance is wanted."""
    cdef Py_ssize_t slots = model.n_terms + 1, column = STRIDE * sizeof(num)
    residuals.keep_meat = (keep_root and has_sandwich(model)) or model.errors == HAC
    residuals.bartlett = NULL
    residuals.n_sums = count_sums(model, residuals.keep_meat)
    residuals.sums = <vec*>arena.take(model.tile * residuals.n_sums * sizeof(vec))
    residuals.residual = <num*>arena.take(column)
    residuals.ignored = <num*>arena.take(model.width * sizeof(num))
    if needs_leverage(model):
        residuals.orthonormal = <num*>arena.take(slots * column)
        residuals.influence = <num*>arena.take(slots * column)
        residuals.meat = <num*>arena.take(triangle(slots) * sizeof(num))
        residuals.one_minus_h = <vec*>arena.take(2 * BLOCK_ROWS * sizeof(vec))
        residuals.adjusted = residuals.one_minus_h + BLOCK_ROWS
    return 0


cdef int make_room_for_cells(
    ResidualPass* residuals, const ModelView* model, Py_ssize_t most_lags, Arena arena
) except -1:
    """Allocate what clustered and Newey-West errors need besides (bartlett.pxi)."""
    cdef Py_ssize_t target, slots = model.n_terms + 1
    residuals.bartlett = <Bartlett*>arena.take(model.tile * sizeof(Bartlett))
    residuals.gaps = <vec*>arena.take(BLOCK_ROWS * sizeof(vec))
    for target in range(model.tile):
        make_bartlett(residuals.bartlett + target, slots, most_lags, arena)
        residuals.bartlett[target].meat = (
            residuals.sums + target * residuals.n_sums + SUM_VARIANCES + slots
        )
    return 0


# A strided matrix: factor j of combination i is first[i * across + j * down].
ctypedef struct Factors:
    const num* first
    Py_ssize_t across
    Py_ssize_t down


cdef inline void combine_strip(
    num* out, Factors factors, const num* columns, Py_ssize_t n_columns, int height, int width
) noexcept nogil:
    """Compute `width` linear combinations of the block's columns, for `height` rows.

    Both sizes must be constants, so that the results stay in registers.
    """
    cdef num sums[STRIP * ABREAST]
    cdef num held[ABREAST]
    cdef Py_ssize_t j
    cdef int i, row
    for i in range(width):  # nested, since compilers unroll only short loops
        for row in range(height):
            sums[i * height + row] = constant(0)
    for j in range(n_columns):
        for i in range(width):
            held[i] = factors.first[i * factors.across + j * factors.down]
        for row in range(height):
            for i in range(width):
                sums[i * height + row] = accumulate(
                    held[i], columns[j * STRIDE + row], sums[i * height + row]
                )
    for i in range(width):
        for row in range(height):
            out[i * STRIDE + row] = settle(sums[i * height + row])


cdef inline void combine_abreast(
    num* out, Factors factors, const num* columns, Py_ssize_t n_columns, Py_ssize_t count, int width
) noexcept nogil:
    """Compute `width` linear combinations of the block's columns, for all `count` rows."""
    cdef Py_ssize_t row = 0
    while row + STRIP <= count:
        combine_strip(out + row, factors, columns + row, n_columns, STRIP, width)
        row += STRIP
    while row < count:
        combine_strip(out + row, factors, columns + row, n_columns, 1, width)
        row += 1


cdef void combine(
    num* out, const num* factors, const num* columns, Py_ssize_t n_columns, Py_ssize_t count
) noexcept nogil:
    """out = the sum over j of factors[j] times the block's column j."""
    combine_abreast(out, Factors(factors, 0, 1), columns, n_columns, count, 1)


cdef inline void apply_to_strip(
    num* out, const num* lower, bint transposed, const num* columns, Py_ssize_t side,
    Py_ssize_t count,
) noexcept nogil:
    """`apply_triangle` for a few rows. The zeros of the triangle are skipped."""
    cdef Py_ssize_t k = 0, first, stop
    cdef Factors factors
    cdef int width
    while k < side:
        width = ABREAST if k + ABREAST <= side else 1
        if transposed:
            first, stop, factors = k, side, Factors(lower + k * side + k, 1, side)
        else:
            first, stop, factors = 0, k + width, Factors(lower + k * side, side, 1)
        if width == ABREAST:
            combine_abreast(
                out + k * STRIDE, factors, columns + first * STRIDE, stop - first, count, ABREAST
            )
        else:
            combine_abreast(
                out + k * STRIDE, factors, columns + first * STRIDE, stop - first, count, 1
            )
        k += width


cdef void apply_triangle(
    num* out, const num* lower, bint transposed, const num* columns, Py_ssize_t side,
    Py_ssize_t count,
) noexcept nogil:
    """Multiply each row of a block by a lower triangular matrix, or by its transpose.

    The matrix is stored as a square of this `side`.
    """
    cdef Py_ssize_t row = 0
    while row < count:  # a strip of all columns stays in the first cache
        row = max(min(row, count - STRIP), 0)  # the last overlaps the one before
        apply_to_strip(
            out + row, lower, transposed, columns + row, side, min(count, <Py_ssize_t>STRIP)
        )
        row += STRIP


cdef void centre_for(Reducer* reducer, const Solver* solver, num* ignored) noexcept nogil:
    """Fill the slots from a packed block, in the scales, origins and columns of a solution."""
    cdef Py_ssize_t j, n = solver.model.n_terms
    if DOUBLE_DOUBLE:
        apply_scales(reducer, &solver.given)
    centre_block(reducer, solver.origin, ignored, NULL)
    if has_changed_basis(solver):
        for j in range(n):
            combine(
                reducer.spare_slots + j * STRIDE, solver.as_given + (j + 1) * (n + 1),
                reducer.slots, n + 1, reducer.block.count,
            )
        memcpy(slot_of(reducer, 0), reducer.spare_slots, n * STRIDE * sizeof(num))


cdef inline void find_residuals(
    num* out, const Reducer* reducer, const Solver* solver, Py_ssize_t target
) noexcept nogil:
    """The weighted residuals of a block that has been centred for this solution."""
    cdef Py_ssize_t row, slots = solver.n_slots, count = reducer.block.count
    cdef const num* y = slot_of(reducer, solver.model.n_terms + target)
    combine(out, solver.local + target * slots, reducer.slots, slots, count)
    for row in range(count):
        out[row] = sub(y[row], out[row])


cdef void measure_leverage(
    ResidualPass* residuals, const Reducer* reducer, const Solver* solver
) noexcept nogil:
    """Fill `orthonormal` and `one_minus_h` for a centred block, and `influence` for a sandwich."""
    cdef Py_ssize_t k, row, slots = solver.n_slots
    cdef Py_ssize_t count = reducer.block.count
    cdef num* leverage = residuals.residual
    cdef num* column
    apply_triangle(residuals.orthonormal, solver.local_basis, False, reducer.slots, slots, count)
    for row in range(count):
        leverage[row] = constant(0)
    for k in range(slots):
        column = residuals.orthonormal + k * STRIDE
        for row in range(count):
            leverage[row] = mul_add(column[row], column[row], leverage[row])
    for row in range(count):
        residuals.one_minus_h[row] = rounded(sub(constant(1), leverage[row]))
    if has_sandwich(solver.model) and has_changed_basis(solver):  # raw_basis is no triangle
        for k in range(slots):
            combine_abreast(
                residuals.influence + k * STRIDE, Factors(solver.raw_basis + k, 0, slots),
                residuals.orthonormal, slots, count, 1,
            )
    elif has_sandwich(solver.model):
        apply_triangle(
            residuals.influence, solver.raw_basis, True, residuals.orthonormal, slots, count
        )


cdef void sum_robust(
    ResidualPass* residuals, const Solver* solver, vec* sums, const Block* block
) noexcept nogil:
    """Add a block to one target's sums: the leave-one-out score, and each parameter's variance."""
    cdef int errors = solver.model.errors
    cdef Py_ssize_t j, row, slots = solver.n_slots, count = block.count
    cdef vec* adjusted = residuals.adjusted
    cdef vec one_minus_h, part, total
    cdef mask alone, any_alone = no_lanes()
    for row in range(count):
        adjusted[row] = rounded(residuals.residual[row])
        if solver.model.decays:
            part = block.decay[row]
            sums[SUM_DECAY] += part
            sums[SUM_SQUARED_DECAY] += part * part
            sums[SUM_DECAYED_LEVERAGE] += part * (splat(1) - residuals.one_minus_h[row])
            if errors == CLASSICAL:
                adjusted[row] = square_root(part)
        if errors in (HC2, HC3, LEAVE_ONE_OUT):
            one_minus_h = residuals.one_minus_h[row]
            alone = less(
                one_minus_h, splat(DD_LEVERAGE_GAP if DOUBLE_DOUBLE else FLOAT64_LEVERAGE_GAP)
            )
            any_alone |= alone
            adjusted[row] = masked(
                ~alone, adjusted[row] / (square_root(one_minus_h) if errors == HC2 else one_minus_h)
            )
        sums[SUM_SCORE] = fmadd(adjusted[row], adjusted[row], sums[SUM_SCORE])
    sums[SUM_LEVERED] += masked(any_alone, splat(1))
    if errors == LEAVE_ONE_OUT:
        return
    for j in range(slots):
        total = splat(0)
        for row in range(count):
            part = rounded(residuals.influence[j * STRIDE + row]) * adjusted[row]
            total += part * part
        if DOUBLE_DOUBLE and lane_bits(any_alone):
            # A row that the fit must pass through says nothing of its own error.
            for row in range(count):
                part = rounded(residuals.influence[j * STRIDE + row])
                alone = less(residuals.one_minus_h[row], splat(DD_LEVERAGE_GAP))
                alone &= less(solver.variance[j] * splat(DD_LEVERAGE_GAP), part * part)
                total = blend(alone, splat(NAN), total)
        sums[SUM_VARIANCES + j] += total


cdef void sum_meat(
    ResidualPass* residuals, Py_ssize_t slots, vec* sums, Py_ssize_t count, num* scratch
) noexcept nogil:
    """Add a block to the meat. It reads the adjusted residuals that `sum_robust` left."""
    cdef Py_ssize_t j, row
    for j in range(slots):
        for row in range(count):
            scratch[j * STRIDE + row] = mul(
                residuals.orthonormal[j * STRIDE + row], widen(residuals.adjusted[row])
            )
    cross_products(scratch, slots, count, residuals.meat, NULL, nothing_ahead(scratch))
    for j in range(triangle(slots)):
        sums[SUM_VARIANCES + slots + j] += rounded(residuals.meat[j])


cdef int add_residual_sums(
    ResidualPass* residuals, Reducer* reducer, const Solver* solver, const Lanes* lanes,
    SignalTimer* timer
) except -1 nogil:
    """Read all rows of the lanes, and set each target's sums.

    If the model needs leverage, the solver must have kept its basis.
    """
    cdef const ModelView* model = solver.model
    cdef Py_ssize_t done = 0, length = longest(lanes), count, row, target, slots = solver.n_slots
    cdef num* residual = residuals.residual
    cdef vec* sums
    cdef vec total
    cdef double usual_pace = reducer.block.values_in_turn
    reducer.block.values_in_turn = 8 * LINES_IN_TURN  # only packing and centring fetch ahead here
    memset(residuals.sums, 0, model.tile * residuals.n_sums * sizeof(vec))
    while done < length:
        count = min(length - done, BLOCK_ROWS)
        pack(&reducer.block, lanes, done, count)
        centre_for(reducer, solver, residuals.ignored)
        if residuals.bartlett:
            apply_triangle(
                residuals.orthonormal, solver.local_basis, False, reducer.slots, slots, count
            )
            find_gaps(residuals.gaps, &reducer.block, lanes)
        elif needs_leverage(model):
            measure_leverage(residuals, reducer, solver)
        for target in range(model.tile):
            sums = residuals.sums + target * residuals.n_sums
            find_residuals(residual, reducer, solver, target)
            total = splat(0)
            for row in range(count):
                total += rounded(residual[row]) * rounded(residual[row])
            sums[SUM_RSS] += total
            if residuals.bartlett:
                add_scores(
                    residuals.bartlett + target, reducer, residuals.orthonormal, residual,
                    residuals.gaps,
                )
                continue
            if needs_leverage(model):
                sum_robust(residuals, solver, sums, &reducer.block)
            if residuals.keep_meat:
                # A covariance has a summary for each target, so the slots are free by now.
                sum_meat(residuals, slots, sums, count, reducer.slots)
        done += count
        check_signals(timer, 3 * block_cost(model))
    reducer.block.values_in_turn = usual_pace
    for target in range(model.tile if residuals.bartlett else 0):
        end_bartlett(residuals.bartlett + target, reducer.block.rows, lanes)
        sums = residuals.sums + target * residuals.n_sums
        sums[SUM_CELLS] = residuals.bartlett[target].n_cells[0]
    return 0


cdef int sum_with_overlaps(
    ResidualPass* residuals, Reducer* reducer, const Solver* solver, const Lanes* lanes,
    Py_ssize_t lags, Py_ssize_t stop, vec* spare, SignalTimer* timer,
) except -1 nogil:
    """Set the Newey-West sums over the pairs of rows whose first row belongs to the lane.

    These are the sums over the lane's rows and the next `lags` rows, less the sums over those next
    rows alone. The problem's rows end at `stop`. The pieces of one long series then add up.
    """
    cdef Lanes longer = lanes[0], beyond = lanes[0]
    cdef Py_ssize_t j, count = solver.model.tile * residuals.n_sums
    cdef int lane, turn
    for lane in range(LANES):
        beyond.start[lane] = lanes.start[lane] + lanes.length[lane]
        beyond.length[lane] = min(lags, stop - beyond.start[lane])
        longer.length[lane] += beyond.length[lane]
    for turn in range(2):
        for j in range(solver.model.tile):
            start_bartlett(residuals.bartlett + j, splat(lags))
        add_residual_sums(residuals, reducer, solver, &longer if turn else &beyond, timer)
        if not turn:
            copy_vectors(spare, residuals.sums, count)
    for j in range(count):
        residuals.sums[j] -= spare[j]
    return 0


cdef inline mask are_residual_sums_accurate(
    const ResidualPass* residuals, const Solver* solver
) noexcept nogil:
    """The lanes whose sums float64 may report: no leverage is too near 1, and no divisor cancelled.
    """
    cdef const ModelView* model = solver.model
    cdef vec levered = splat(0)
    cdef Py_ssize_t target
    for target in range(model.tile):
        levered += residuals.sums[target * residuals.n_sums + SUM_LEVERED]
    if model.decays:
        return equal(levered, splat(0)) & is_divisor_accurate(solver, residuals.sums)
    return equal(levered, splat(0))
