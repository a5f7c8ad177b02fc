# The products of a design's columns with many targets, in one pass over the targets.
#
# This is the inner loop of targets.pxi, a matrix product with one target in each lane. The targets
# usually dwarf the design, so each of their values is read from memory only once. They are taken a
# *panel* at a time, and the rows a *step* of STEP rows at a time. The design comes as a table of
# shape (steps, columns, STEP).
#
# Each step of two vectors of targets is first *staged*: converted to float64, shifted by the
# target's first value so that its squares do not cancel, weighted, and cleared where it is missing.
# The staged values are then multiplied by the table's columns, with the sums held in registers.
# `Block` and `pack_column` (block.pxi, pack.pxi) read the targets that vectors cannot load
# directly.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES floats, and a *lane* is one place in it.

from libc.stdlib cimport llabs

cdef enum:
    HELD = 6 + 6 * (TILE >> 2)  # this many columns' sums with two vectors stay in registers
    TARGET_PANEL = 256  # the targets in a panel, where a row's targets are adjacent in memory

cdef enum:  # the sums of a vector of targets
    TARGET_SHIFT  # the first value present, subtracted from all
    TARGET_SQUARES
    TARGET_COUNT
    TARGET_PRODUCTS  # with each slot; then, with gaps, the weighted sum of each table column

table_step = STEP

ctypedef struct Upcoming:  # a step of two vectors of targets, fetched during the arithmetic
    const char* at
    Py_ssize_t stride

ctypedef struct PanelProduct:
    Block block
    Lanes lanes
    bint intercept  # whether targets are shifted
    bint gaps  # whether targets differ in their rows or weights
    const char* adjacent  # the problem's y, if a row's targets are adjacent native floats
    const double* table
    const double* row_factors  # weights with gaps, else their roots; 0 for an absent row
    Py_ssize_t n_slots  # the constant and the terms
    Py_ssize_t n_columns  # of the table: the slots, and with gaps perhaps their products
    Py_ssize_t n_sums  # for each vector of targets
    Py_ssize_t panel  # the targets in a panel
    Downdate downdate
    vec* sums


cdef int make_panel_product(
    PanelProduct* panels, const RowsView* rows, const ModelView* model, const OutputView* output,
    Py_ssize_t problem, targets, const double[:, :, ::1] table, const double[::1] row_factors,
    bint gaps, const double[:, ::1] products, Arena arena,
) except -1:
    """Check the table against the rows and the output, and allocate the sums of one panel.

    `gaps` says that targets differ in their rows or weights. `products` is for downdate.pxi, or
    None.
    """
    cdef const Source* y = &rows.y
    cdef Py_ssize_t lane, steps = (rows.n_rows + STEP - 1) // STEP
    panels.n_slots = model.n_terms + 1
    panels.n_columns = triangle(panels.n_slots) if gaps and products is None else panels.n_slots
    if (
        table.shape[0] != steps or table.shape[1] != panels.n_columns or table.shape[2] != STEP
        or row_factors.shape[0] != steps * STEP or steps < 1 or rows.order or model.tile != 1
        or not 0 <= problem < rows.n_batch or output.n_entries != rows.n_batch * y.n_columns
        or not 0 <= targets.start <= targets.stop <= y.n_columns or output.score
    ):
        raise ValueError("the table, the targets and the output do not belong together")
    panels.block.rows = rows
    panels.block.readable = True
    panels.block.brief = False
    panels.block.gather.picked = NULL
    for lane in range(LANES):
        panels.lanes.batch[lane] = problem
    panels.intercept = model.intercept
    panels.gaps = gaps
    panels.adjacent = NULL
    if (
        not y.first_stretch and y.stretches.direct and y.columns.count == 1
        and y.columns.strides[0] == y.stretches.size
        and (y.stretches.size == 8 or not rows.weighted or rows.weights.n_columns == 1)
    ):
        panels.adjacent = y.stretches.values + offset_of(&y.batch, problem)
    panels.table = &table[0, 0, 0]
    panels.row_factors = &row_factors[0]
    panels.n_sums = TARGET_PRODUCTS + panels.n_slots + (triangle(panels.n_slots) if gaps else 0)
    # If each target's own rows are adjacent in memory, a narrow panel reads them in order.
    panels.panel = (
        2 * LANES if y.first_stretch or llabs(y.stretches.stride) < llabs(y.columns.strides[0])
        else TARGET_PANEL
    )
    panels.sums = <vec*>arena.take(panels.panel // LANES * panels.n_sums * sizeof(vec))
    return make_downdate(
        &panels.downdate, products, rows.n_rows, triangle(panels.n_slots), panels.panel, arena
    )


cdef void read_scattered(
    PanelProduct* panels, const Source* source, Py_ssize_t target, Py_ssize_t top, vec* out
) noexcept nogil:
    """Read one step of a vector of columns of `source`, from row `top` on.

    The source may have any type and strides.
    """
    cdef Py_ssize_t columns[LANES]
    cdef Block* block = &panels.block
    cdef int lane
    block.count = min(STEP, block.rows.n_rows - top)
    for lane in range(LANES):
        columns[lane] = min(target + lane, source.n_columns - 1)
        block.first[lane] = top
        block.left[lane] = block.count
    pack_column(block, source, &panels.lanes, columns, out)


cdef inline mask present_in(
    const RowsView* rows, bint gaps, vec value, vec weight, double factor
) noexcept nogil:
    """The lanes in which a row counts, by the rule of `weigh_rows` in pack.pxi.

    `factor` is the row's shared weight.
    """
    cdef mask present = ~equal(splat(factor), splat(0))
    if gaps:
        present &= ~equal(weight, splat(0))
    if gaps and rows.drop:
        present &= equal(value, value) & equal(weight, weight)
    return present


cdef inline vec stage_from(
    const PanelProduct* panels, bint gaps, bint own_weights, const char* at, Py_ssize_t stride,
    int size, const double* factors, vec* sums, vec* values, vec* weights,
) noexcept nogil:
    """Stage one step of floats of this `size`, and add their squares and count to `sums`.

    With `gaps`, `weights` receives each row's weight, and the result marks the missing rows as
    `note_gaps` takes them.
    """
    cdef const RowsView* rows = panels.block.rows
    cdef vec shift = sums[TARGET_SHIFT], count = splat(0), lacking = splat(0), value, weight
    cdef vec squares[4]  # independent, so that no addition waits for the last
    cdef mask present
    cdef int row
    for row in range(STEP if lane_bits(~equal(shift, shift)) else 0):
        value = load_sized(at + row * stride, size)
        weight = weights[row] if own_weights else splat(1)
        present = present_in(rows, gaps, value, weight, factors[row])
        shift = blend(present & ~equal(shift, shift), value, shift)
    for row in range(4):
        squares[row] = splat(0)
    for row in range(STEP):
        value = load_sized(at, size)
        at += stride
        weight = weights[row] if own_weights else splat(1)
        present = present_in(rows, gaps, value, weight, factors[row])
        weight = weight if own_weights else splat(factors[row])
        value = masked(present, value - shift)
        if gaps:
            weight = weights[row] = masked(present, weight)
            count += masked(present, splat(1))
            lacking += masked(~present & ~equal(splat(factors[row]), splat(0)), splat(1 << row))
        values[row] = weight * value
        squares[row % 4] = fmadd(values[row], value if gaps else values[row], squares[row % 4])
    sums[TARGET_SHIFT] = shift
    sums[TARGET_SQUARES] += (squares[0] + squares[1]) + (squares[2] + squares[3])
    sums[TARGET_COUNT] += count
    return lacking


cdef inline void stage_plainly(
    const char* at, Py_ssize_t stride, vec* sums, vec* values
) noexcept nogil:
    """`stage_from` for complete float64 rows of weight 1, once each target has its shift."""
    cdef vec shift = sums[TARGET_SHIFT]
    cdef vec squares[4]
    cdef int row
    for row in range(STEP):
        values[row] = load(at + row * stride) - shift
        squares[row % 4] = fmadd(
            values[row], values[row], squares[row % 4] if row >= 4 else splat(0)
        )
    sums[TARGET_SQUARES] += (squares[0] + squares[1]) + (squares[2] + squares[3])


cdef inline bint is_plain_step(const PanelProduct* panels, Py_ssize_t step) noexcept nogil:
    """Whether complete targets lie side by side as float64, in rows of weight 1."""
    cdef bint plain = panels.adjacent != NULL and panels.block.rows.y.stretches.size == 8
    cdef int row
    plain &= not panels.gaps
    for row in range(STEP):
        plain &= panels.row_factors[step * STEP + row] == 1
    return plain


cdef inline bint is_adjacent(
    const PanelProduct* panels, Py_ssize_t target, Py_ssize_t top
) noexcept nogil:
    """Whether a whole step of this vector of targets can be loaded where it lies."""
    cdef const RowsView* rows = panels.block.rows
    return panels.adjacent and top + STEP <= rows.n_rows and target + LANES <= rows.y.n_columns


cdef inline vec stage_as(
    PanelProduct* panels, bint gaps, Py_ssize_t target, Py_ssize_t top, vec* sums, vec* values,
    vec* weights,
) noexcept nogil:
    """The body of `stage`, inlined once with gaps and once without."""
    cdef const RowsView* rows = panels.block.rows
    cdef const Stretch* y = rows.y.stretches
    cdef const double* factors = panels.row_factors + top
    cdef const char* at = <const char*>values
    cdef Py_ssize_t stride = sizeof(vec)
    if is_adjacent(panels, target, top):
        at, stride = panels.adjacent + top * y.stride + target * y.size, y.stride
        if y.size == 4:
            return stage_from(panels, gaps, False, at, stride, 4, factors, sums, values, weights)
    else:
        read_scattered(panels, &rows.y, target, top, values)
    if gaps and rows.weighted and rows.weights.n_columns > 1:
        read_scattered(panels, &rows.weights, target, top, weights)
        return stage_from(panels, gaps, True, at, stride, 8, factors, sums, values, weights)
    return stage_from(panels, gaps, False, at, stride, 8, factors, sums, values, weights)


cdef void stage(
    PanelProduct* panels, Py_ssize_t first, Py_ssize_t target, Py_ssize_t step, vec* sums,
    vec* values, vec* weights,
) noexcept nogil:
    """Read a step of a vector of targets, shifted and weighted. The panel starts at `first`."""
    cdef vec lacking
    if not panels.gaps:
        stage_as(panels, False, target, step * STEP, sums, values, weights)
        return
    lacking = stage_as(panels, True, target, step * STEP, sums, values, weights)
    if panels.downdate.products:
        note_gaps(&panels.downdate, target - first, step, lacking)


cdef inline void multiply_columns(
    int n_columns, const double* table, const vec* values, vec* sums, vec* other_sums,
    Py_ssize_t n_rows, Upcoming ahead,
) noexcept nogil:
    """`multiply_table` for a constant number of columns, whose sums stay in registers."""
    cdef vec totals[12][2]
    cdef vec entry
    cdef Py_ssize_t row
    cdef int column
    for column in range(n_columns):
        totals[column][0], totals[column][1] = sums[column], other_sums[column]
    for row in range(n_rows):  # not a constant: unrolled, it would spill its sums
        for column in range(LINES_IN_TURN):
            prefetch(ahead.at + row * ahead.stride + CACHE_LINE * column)
        for column in range(n_columns):
            entry = splat(table[column * STEP + row])
            totals[column][0] = fmadd(entry, values[row], totals[column][0])
            totals[column][1] = fmadd(entry, values[STEP + row], totals[column][1])
    for column in range(n_columns):
        sums[column], other_sums[column] = totals[column][0], totals[column][1]


cdef void multiply_table(
    const double* table, Py_ssize_t n_columns, const vec* values, vec* sums, vec* other_sums,
    Py_ssize_t n_rows, Upcoming ahead,
) noexcept nogil:
    """Add each table column's product with two staged vectors of targets to their sums."""
    cdef Py_ssize_t j = 0, width
    while j < n_columns:
        width = next_block(n_columns - j, HELD)
        with_up_to_12(
            width, multiply_columns, table + j * STEP, values, sums + j, other_sums + j, n_rows,
            ahead,
        )
        j += width


cdef inline Upcoming values_to_come(
    const PanelProduct* panels, Py_ssize_t first, Py_ssize_t turn, Py_ssize_t pairs
) noexcept nogil:
    """The values that will be staged a few turns after this one.

    A turn is one step of two vectors of targets, and a step of the panel has `pairs` turns.
    """
    cdef const Stretch* y = panels.block.rows.y.stretches
    if not panels.adjacent:
        return Upcoming(<const char*>panels.sums, 0)
    turn += 32 // LANES
    first += turn % pairs * 2 * LANES
    return Upcoming(panels.adjacent + turn // pairs * STEP * y.stride + first * y.size, y.stride)


cdef int multiply_panel(
    PanelProduct* panels, Py_ssize_t first, Py_ssize_t count, SignalTimer* timer
) except -1 nogil:
    """Set `panels.sums` for `count` targets from `first` on, over all rows."""
    cdef vec values[2 * STEP]
    cdef vec weights[2 * STEP]
    cdef Py_ssize_t i, step, n_sums = panels.n_sums, pairs = (count + 2 * LANES - 1) // (2 * LANES)
    cdef const double* table
    cdef vec* sums
    cdef Py_ssize_t n_rows
    cdef Py_ssize_t target, n_plain, stride = panels.block.rows.y.stretches.stride
    cdef const char* at
    cdef bint shifted = False
    cdef Upcoming ahead
    memset(panels.sums, 0, 2 * pairs * n_sums * sizeof(vec))
    for i in range(2 * pairs):
        panels.sums[i * n_sums + TARGET_SHIFT] = splat(NAN if panels.intercept else 0)
    for step in range((panels.block.rows.n_rows + STEP - 1) // STEP):
        table = panels.table + step * panels.n_columns * STEP
        n_rows = min(panels.block.rows.n_rows - step * STEP, STEP)
        n_plain = 0
        if is_plain_step(panels, step):
            n_plain, shifted = count // (2 * LANES) if shifted else 0, True
        for i in range(pairs):
            sums, target = panels.sums + 2 * i * n_sums, first + 2 * i * LANES
            if i < n_plain:
                at = panels.adjacent + step * STEP * stride + 8 * target
                stage_plainly(at, stride, sums, values)
                stage_plainly(at + sizeof(vec), stride, sums + n_sums, values + STEP)
            else:
                stage(panels, first, target, step, sums, values, weights)
                stage(
                    panels, first, target + LANES, step, sums + n_sums, values + STEP,
                    weights + STEP,
                )
            sums += TARGET_PRODUCTS
            ahead = values_to_come(panels, first, step * pairs + i, pairs)
            multiply_table(table, panels.n_slots, values, sums, sums + n_sums, n_rows, ahead)
            if panels.gaps and not panels.downdate.products:
                sums += panels.n_slots
                multiply_table(table, panels.n_columns, weights, sums, sums + n_sums, n_rows, ahead)
        check_signals(timer, 2.0 * pairs * STEP * panels.n_columns)
    return 0
