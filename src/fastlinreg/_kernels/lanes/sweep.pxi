# Multiplying a table of the design's columns with a panel of targets, in one pass over them.

from libc.stdlib cimport llabs

cdef enum:
    STEP = 16  # rows at a time; a table is laid out (steps, columns, STEP)
    HELD = 4 + 4 * (TILE >> 2)  # rows of two vectors that stay in registers
    PANEL = 256  # targets that go through the rows together, where a row's targets are adjacent

cdef enum:  # the sums of a vector of targets
    TARGET_SHIFT  # the first value present, subtracted from all
    TARGET_SQUARES
    TARGET_COUNT
    TARGET_PRODUCTS  # with each slot; then, with gaps, the weighted sum of each table column

table_step = STEP

ctypedef struct Sweep:
    Block block
    Lanes lanes
    bint intercept
    bint gaps
    bint adjacent  # and native floats
    const double* table
    const double* row_factors  # weights with gaps, else their roots; 0 for an absent row
    Py_ssize_t n_slots
    Py_ssize_t n_columns
    Py_ssize_t n_sums
    Py_ssize_t panel
    Tally tally
    vec* sums


cdef int make_sweep(
    Sweep* sweep, const RowsView* rows, const ModelView* model, const OutputView* output,
    Py_ssize_t problem, targets, const double[:, :, ::1] table, const double[::1] row_factors,
    bint gaps, const double[:, ::1] products, Arena arena,
) except -1:
    cdef const Source* y = &rows.y
    cdef Py_ssize_t lane, steps = (rows.n_rows + STEP - 1) // STEP
    sweep.n_slots = model.n_terms + 1
    sweep.n_columns = triangle(sweep.n_slots) if gaps and products is None else sweep.n_slots
    if (
        table.shape[0] != steps or table.shape[1] != sweep.n_columns or table.shape[2] != STEP
        or row_factors.shape[0] != steps * STEP or steps < 1 or rows.order or model.tile != 1
        or not 0 <= problem < rows.n_batch or output.n_entries != rows.n_batch * y.n_columns
        or not 0 <= targets.start <= targets.stop <= y.n_columns or output.ridges or output.score
    ):
        raise ValueError("the table, the targets and the output do not belong together")
    sweep.block.rows = rows
    sweep.block.readable = True
    sweep.block.brief = False
    for lane in range(LANES):
        sweep.lanes.batch[lane] = problem
    sweep.intercept = model.intercept
    sweep.gaps = gaps
    sweep.adjacent = (
        not y.first_stretch and y.stretches.direct and y.columns.count == 1
        and y.columns.strides[0] == y.stretches.size
    )
    sweep.table = &table[0, 0, 0]
    sweep.row_factors = &row_factors[0]
    sweep.n_sums = TARGET_PRODUCTS + sweep.n_slots + (triangle(sweep.n_slots) if gaps else 0)
    # Where a target's rows are the nearer neighbours, it is read from top to bottom.
    sweep.panel = (
        2 * LANES if y.first_stretch or llabs(y.stretches.stride) < llabs(y.columns.strides[0])
        else PANEL
    )
    sweep.sums = <vec*>arena.take(sweep.panel // LANES * sweep.n_sums * sizeof(vec))
    return make_tally(
        &sweep.tally, products, rows.n_rows, triangle(sweep.n_slots), sweep.panel, arena
    )


cdef inline void read_adjacent(
    const char* at, Py_ssize_t stride, int size, vec* out
) noexcept nogil:
    cdef int row
    for row in range(STEP):
        out[row] = load_sized(at + row * stride, size)
        prefetch(at + (row + STEP) * stride)


cdef void read_scattered(
    Sweep* sweep, const Source* source, Py_ssize_t target, Py_ssize_t top, vec* out
) noexcept nogil:
    cdef Py_ssize_t columns[LANES]
    cdef Block* block = &sweep.block
    cdef int lane
    block.count = min(STEP, block.rows.n_rows - top)
    for lane in range(LANES):
        columns[lane] = min(target + lane, source.n_columns - 1)
        block.first[lane] = top
        block.left[lane] = block.count
    pack_column(block, source, &sweep.lanes, columns, out)


cdef inline void stage(
    Sweep* sweep, bint gaps, Py_ssize_t first, Py_ssize_t target, Py_ssize_t top, vec* sums,
    vec* values, vec* weights,
) noexcept nogil:
    """Read a step of a vector of targets, shifted and weighted. The panel starts at `first`."""
    cdef const RowsView* rows = sweep.block.rows
    cdef const Stretch* y = rows.y.stretches
    cdef const double* factors = sweep.row_factors + top
    cdef const char* at
    cdef bint own_weights = gaps and rows.weighted and rows.weights.n_columns > 1
    cdef vec shift = sums[TARGET_SHIFT], squares = splat(0), count = splat(0), value, weight
    cdef mask present
    cdef uint8_t lacking[STEP]
    cdef uint64_t bits
    cdef int row, half
    if sweep.adjacent and top + STEP <= rows.n_rows and target + LANES <= rows.y.n_columns:
        at = y.values + offset_of(&rows.y.batch, sweep.lanes.batch[0])
        at += top * y.stride + target * y.size
        if y.size == 8:
            read_adjacent(at, y.stride, 8, values)
        else:
            read_adjacent(at, y.stride, 4, values)
    else:
        read_scattered(sweep, &rows.y, target, top, values)
    if own_weights:
        read_scattered(sweep, &rows.weights, target, top, weights)
    for row in range(STEP):
        value = values[row]
        weight = splat(factors[row])
        present = ~equal(weight, splat(0))
        if own_weights:
            weight = weights[row]
            present &= ~equal(weight, splat(0))
        if gaps:
            lacking[row] = lane_bits(present & ~equal(value, value))
        if gaps and rows.drop:
            present &= equal(value, value) & equal(weight, weight)
        if gaps or top == 0 or lane_bits(~equal(shift, shift)):
            shift = choose(present & ~equal(shift, shift), value, shift)
        value = keep(present, value - shift)
        if gaps:
            weight = weights[row] = keep(present, weight)
            count += keep(present, splat(1))
            values[row] = weight * value
            squares = fused(values[row], value, squares)
        else:
            values[row] = weight * value
            squares = fused(values[row], values[row], squares)
    sums[TARGET_SHIFT] = shift
    sums[TARGET_SQUARES] += squares
    sums[TARGET_COUNT] += count
    if gaps and sweep.tally.products:
        for half in range(2):
            bits = 0
            for row in range(STEP // 2):
                bits |= <uint64_t>lacking[half * STEP // 2 + row] << row * LANES
            tally_gaps(&sweep.tally, target - first, top + half * STEP // 2, bits)


cdef inline void multiply_columns(
    const double* table, int n_columns, const vec* held, vec* sums, vec* other_sums
) noexcept nogil:
    cdef vec totals[HELD]
    cdef vec entry
    cdef int column, row
    for column in range(n_columns):
        totals[2 * column] = sums[column]
        totals[2 * column + 1] = other_sums[column]
    for row in range(HELD):
        for column in range(n_columns):
            entry = splat(table[column * STEP + row])
            totals[2 * column] = fused(entry, held[row], totals[2 * column])
            totals[2 * column + 1] = fused(entry, held[HELD + row], totals[2 * column + 1])
    for column in range(n_columns):
        sums[column] = totals[2 * column]
        other_sums[column] = totals[2 * column + 1]


cdef inline void multiply_table(
    const double* table, Py_ssize_t n_columns, const vec* values, vec* sums, vec* other_sums
) noexcept nogil:
    """Add each table column's product with two staged vectors of targets to their sums."""
    cdef vec held[2 * HELD]
    cdef Py_ssize_t j
    cdef int part, row
    for part in range(STEP // HELD):
        for row in range(HELD):
            held[row] = values[part * HELD + row]
            held[HELD + row] = values[STEP + part * HELD + row]
        j = 0
        while j + HELD // 2 <= n_columns:  # several at once, so that no addition waits
            multiply_columns(table + j * STEP, HELD // 2, held, sums + j, other_sums + j)
            j += HELD // 2
        while j < n_columns:
            multiply_columns(table + j * STEP, 1, held, sums + j, other_sums + j)
            j += 1
        table += HELD


cdef inline int sweep_panel(
    Sweep* sweep, bint gaps, Py_ssize_t first, Py_ssize_t count, Pulse* pulse
) except -1 nogil:
    cdef vec values[2 * STEP]
    cdef vec weights[2 * STEP]
    cdef Py_ssize_t i, step, n_sums = sweep.n_sums, pairs = (count + 2 * LANES - 1) // (2 * LANES)
    cdef const double* table
    cdef vec* sums
    memset(sweep.sums, 0, 2 * pairs * n_sums * sizeof(vec))
    if sweep.tally.products:
        memset(sweep.tally.missed, 0, sweep.panel * sweep.tally.n_vectors * sizeof(vec))
    for i in range(2 * pairs):
        sweep.sums[i * n_sums + TARGET_SHIFT] = splat(NAN if sweep.intercept else 0)
    for step in range((sweep.block.rows.n_rows + STEP - 1) // STEP):
        table = sweep.table + step * sweep.n_columns * STEP
        for i in range(pairs):
            sums = sweep.sums + 2 * i * n_sums
            stage(sweep, gaps, first, first + 2 * i * LANES, step * STEP, sums, values, weights)
            stage(
                sweep, gaps, first, first + (2 * i + 1) * LANES, step * STEP, sums + n_sums,
                values + STEP, weights + STEP,
            )
            sums += TARGET_PRODUCTS
            multiply_table(table, sweep.n_slots, values, sums, sums + n_sums)
            if gaps and not sweep.tally.products:
                sums += sweep.n_slots
                multiply_table(table, sweep.n_columns, weights, sums, sums + n_sums)
        beat(pulse, 2.0 * pairs * STEP * sweep.n_columns)
    return 0
