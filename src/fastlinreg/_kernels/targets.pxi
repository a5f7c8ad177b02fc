# Many targets on one design, one target in each lane. What depends on the design alone comes
# as a table, so that all the work on a target is one product of the table with its values.
#
# Complete targets are projected on an orthonormal basis of the design, made in doubled
# precision: as accurate and as quick for a singular or polynomial design as for any other.
# Targets with gaps or weights of their own each get a summary, from a table of the rows' products.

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
    vec* sums


cdef int make_sweep(
    Sweep* sweep, const RowsView* rows, const ModelView* model, const OutputView* output,
    Py_ssize_t problem, targets, const double[:, :, ::1] table, const double[::1] row_factors,
    bint gaps, Arena arena,
) except -1:
    cdef const Source* y = &rows.y
    cdef Py_ssize_t lane, steps = (rows.n_rows + STEP - 1) // STEP
    sweep.n_slots = model.n_terms + 1
    sweep.n_columns = triangle(sweep.n_slots) if gaps else sweep.n_slots
    if (
        table.shape[0] != steps or table.shape[1] != sweep.n_columns or table.shape[2] != STEP
        or row_factors.shape[0] != steps * STEP or steps < 1 or rows.order or model.tile != 1
        or not 0 <= problem < rows.n_batch or output.n_entries != rows.n_batch * y.n_columns
        or not 0 <= targets.start <= targets.stop <= y.n_columns or output.ridges or output.score
    ):
        raise ValueError("the table, the targets and the output do not belong together")
    sweep.block.rows = rows
    sweep.block.readable = True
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
    sweep.n_sums = TARGET_PRODUCTS + sweep.n_slots + (sweep.n_columns if gaps else 0)
    # Where a target's rows are the nearer neighbours, it is read from top to bottom.
    sweep.panel = (
        2 * LANES if y.first_stretch or llabs(y.stretches.stride) < llabs(y.columns.strides[0])
        else PANEL
    )
    sweep.sums = <vec*>arena.take(sweep.panel // LANES * sweep.n_sums * sizeof(vec))
    return 0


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
    Sweep* sweep, bint gaps, Py_ssize_t target, Py_ssize_t top, vec* sums, vec* values,
    vec* weights,
) noexcept nogil:
    """Read a step of a vector of targets, shifted and weighted."""
    cdef const RowsView* rows = sweep.block.rows
    cdef const Stretch* y = rows.y.stretches
    cdef const double* factors = sweep.row_factors + top
    cdef const char* at
    cdef bint own_weights = gaps and rows.weighted and rows.weights.n_columns > 1
    cdef vec shift = sums[TARGET_SHIFT], squares = splat(0), count = splat(0), value, weight
    cdef mask present
    cdef int row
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


cdef inline void multiply_table(
    const double* table, Py_ssize_t n_columns, const vec* values, vec* sums, vec* other_sums
) noexcept nogil:
    """Add each table column's product with two staged vectors of targets to their sums."""
    cdef vec held[2 * HELD]
    cdef vec first, second, entry
    cdef Py_ssize_t column
    cdef int part, row
    for part in range(STEP // HELD):
        for row in range(HELD):
            held[row] = values[part * HELD + row]
            held[HELD + row] = values[STEP + part * HELD + row]
        for column in range(n_columns):
            first = sums[column]
            second = other_sums[column]
            for row in range(HELD):
                entry = splat(table[column * STEP + part * HELD + row])
                first = fused(entry, held[row], first)
                second = fused(entry, held[HELD + row], second)
            sums[column] = first
            other_sums[column] = second


cdef inline int sweep_panel(
    Sweep* sweep, bint gaps, Py_ssize_t first, Py_ssize_t count, Pulse* pulse
) except -1 nogil:
    cdef vec values[2 * STEP]
    cdef vec weights[2 * STEP]
    cdef Py_ssize_t i, step, n_sums = sweep.n_sums, pairs = (count + 2 * LANES - 1) // (2 * LANES)
    cdef const double* table
    cdef vec* sums
    memset(sweep.sums, 0, 2 * pairs * n_sums * sizeof(vec))
    for i in range(2 * pairs):
        sweep.sums[i * n_sums + TARGET_SHIFT] = splat(NAN if sweep.intercept else 0)
    for step in range((sweep.block.rows.n_rows + STEP - 1) // STEP):
        table = sweep.table + step * sweep.n_columns * STEP
        for i in range(pairs):
            sums = sweep.sums + 2 * i * n_sums
            stage(sweep, gaps, first + 2 * i * LANES, step * STEP, sums, values, weights)
            stage(
                sweep, gaps, first + (2 * i + 1) * LANES, step * STEP, sums + n_sums,
                values + STEP, weights + STEP,
            )
            sums += TARGET_PRODUCTS
            multiply_table(table, sweep.n_slots, values, sums, sums + n_sums)
            if gaps:
                sums += sweep.n_slots
                multiply_table(table, sweep.n_columns, weights, sums, sums + n_sums)
        beat(pulse, 2.0 * pairs * STEP * sweep.n_columns)
    return 0


cdef inline void number_entries(
    Py_ssize_t* entries, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        entries[lane] = first + lane if lane < count else -1


cdef inline vec map_row(const double* row, const vec* z, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t i
    for i in range(count):
        total = fused(splat(row[i]), z[i], total)
    return total


def project_targets(
    Rows rows not None, Model model not None, Output output not None, Py_ssize_t problem, targets,
    basis,
):
    """Fit a range of complete targets from the design's `Basis` (_solve/targets.py)."""
    if DOUBLED:
        raise TypeError("a projection needs only plain precision")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef const double[:, ::1] maps = basis.maps
    cdef const double[::1] unit_errors = basis.unit_errors
    cdef const double[::1] origin = basis.origin
    cdef double n_obs = basis.n_obs, rank = basis.rank, inflation = basis.inflation
    cdef double status = basis.status, least_weak = basis.least_weak_share
    cdef Py_ssize_t k = view.n_terms + view.intercept, slots = view.n_terms + 1
    cdef Py_ssize_t j, done, count, first = targets.start, stop = targets.stop, start = first
    cdef bint penalised = output.view.ridge > 0
    cdef Py_ssize_t entries[LANES]
    cdef Sweep sweep
    cdef Answer answer
    cdef Pulse pulse = Pulse(0)
    cdef const vec* sums
    cdef const vec* z
    cdef vec squares, tss, rss, part, shift, reach
    cdef mask safe
    make_sweep(
        &sweep, &rows.view, view, &output.view, problem, targets, basis.table, basis.roots, False,
        arena,
    )
    make_answer(&answer, &output.view, view, arena)
    if (
        maps.shape[0] != 2 * k + view.n_terms + 1 or maps.shape[1] != slots or output.view.root
        or unit_errors.shape[0] != k or origin.shape[0] != view.n_features
    ):
        raise ValueError("the basis belongs to another model")
    cdef vec* cells = answer.cells
    cells[CELL_COUNT] = splat(n_obs)
    cells[CELL_RANK] = splat(rank)
    cells[CELL_STATUS] = splat(status)
    cells[CELL_INFLATION] = splat(inflation)
    for j in range(view.n_features):
        cells[CELL_PARAMS + 3 * k + j] = splat(origin[j])
    result = bytearray(stop - start)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < stop:
            count = min(sweep.panel, stop - first)
            sweep_panel(&sweep, False, first, count, &pulse)
            done = 0
            while done < count:
                sums = sweep.sums + done // LANES * sweep.n_sums
                z = sums + TARGET_PRODUCTS
                squares = sums[TARGET_SQUARES]
                shift = sums[TARGET_SHIFT]
                rss = tss = squares - z[0] * z[0]
                reach = absolute(z[0])
                for j in range(1, slots):
                    rss -= z[j] * z[j]
                    reach += absolute(z[j])
                for j in range(view.n_terms if penalised else 0):
                    part = map_row(&maps[2 * k + j, 0], z, slots)
                    rss -= part * part
                safe = within(squares, 1e-150, 1e150) & less(squares, tss * splat(1e3))
                if penalised or rank < n_obs:
                    safe &= less(squares * splat(MIN_PLAIN_RSS), rss)
                else:
                    rss = splat(0)
                part = map_row(&maps[2 * k + view.n_terms, 0], z, slots)
                safe &= at_most(squares * splat(least_weak), part * part)
                safe |= equal(squares, splat(0)) & equal(reach, splat(0))  # a constant target
                cells[CELL_UNEXPLAINED] = rss / tss
                cells[CELL_RESID_NORM] = square_root(rss)
                for j in range(2 * k if output.view.local else k):
                    part = map_row(&maps[j, 0], z, slots)
                    if view.intercept and j in (0, k):
                        part += shift
                    cells[CELL_PARAMS + (j if j < k else k + j)] = part
                for j in range(k):
                    cells[CELL_PARAMS + k + j] = cells[CELL_RESID_NORM] * splat(unit_errors[j])
                number_entries(
                    entries, problem * rows.view.y.n_columns + first + done, count - done
                )
                write_target(&answer, NULL, 0, entries)
                mark(needs + first + done - start, ~safe, min(LANES, count - done), DOUBLED_PRECISION)
                done += LANES
            first += count
    return result


cdef mask summarize_sums(
    const ModelView* model, const Summary* s, const vec* sums, const double* origin, double depth
) noexcept nogil:
    """Centre a vector of targets' sums. Return the lanes whose y survives that."""
    cdef Py_ssize_t i, j, n = model.n_terms
    cdef const vec* with_y = sums + TARGET_PRODUCTS
    cdef const vec* totals = with_y + n + 1  # the weights, the features, their triangle
    cdef vec reciprocal = rounded(inverse_or_zero(widen(totals[0]))), total, product
    cdef vec loss = splat(1)
    s.count[0] = sums[TARGET_COUNT]
    s.weight[0] = widen(totals[0])
    for i in range(n + 1):
        total = totals[i + 1] if i < n else with_y[0]
        s.origin[i] = splat(origin[i]) if i < n else keep(less(splat(0), totals[0]), sums[0])
        s.mean[i] = widen(total * reciprocal)
        for j in range(i + 1):
            if i < n:
                product = totals[n + 1 + triangle(i) + j]
            else:
                product = with_y[j + 1] if j < n else sums[TARGET_SQUARES]
            s.gram[triangle(i) + j] = widen(product - total * rounded(s.mean[j]))
        if i < n:
            loss = larger(product / centred_squares(s, i), loss)
    s.depth[0] = splat(depth) * loss * loss  # what centring cancels counts as rounding
    return at_most(sums[TARGET_SQUARES], centred_squares(s, n) * splat(30))


def fit_gapped_targets(
    Rows rows not None, Model model not None, Output output not None, Py_ssize_t problem, targets,
    const double[:, :, ::1] table, const double[::1] weights, const double[::1] origin,
):
    """Fit a range of targets, each on its own rows; as fit_units.

    The table's columns are 1, the features less `origin`, and the triangle of their products.
    """
    if DOUBLED:
        raise TypeError("the table holds only plain precision")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Py_ssize_t done, count, first = targets.start, stop = targets.stop, start = first
    cdef Py_ssize_t entries[LANES]
    cdef Sweep sweep
    cdef Solver solver
    cdef Answer answer
    cdef Summary summary
    cdef Pulse pulse = Pulse(0)
    cdef mask safe
    if view.polynomial or view.ranges or not 0 < origin.shape[0] == view.n_features:
        raise ValueError("a table holds features alone")
    make_sweep(&sweep, &rows.view, view, &output.view, problem, targets, table, weights, True, arena)
    make_summary(&summary, view, arena)
    make_solver(&solver, view, arena)
    make_answer(&answer, &output.view, view, arena)
    result = bytearray(stop - start)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < stop:
            count = min(sweep.panel, stop - first)
            sweep_panel(&sweep, True, first, count, &pulse)
            done = 0
            while done < count:
                safe = summarize_sums(
                    view, &summary, sweep.sums + done // LANES * sweep.n_sums, &origin[0],
                    max(rows.view.n_rows, 256),
                )
                if is_small(&answer, view):
                    safe &= answer_small(&answer, view, &summary, NULL)
                else:
                    solve(&solver, &summary, splat(output.view.ridge), output.view.root != NULL)
                    safe &= is_accurate(&solver)
                    fill_answer(&answer, &solver, NULL)
                number_entries(
                    entries, problem * rows.view.y.n_columns + first + done, count - done
                )
                write_target(&answer, &solver, 0, entries)
                mark(needs + first + done - start, ~safe, min(LANES, count - done), DOUBLED_PRECISION)
                done += LANES
            first += count
    return result


def whiten_design(
    Rows rows not None, Model model not None, span, double ridge, double[:, ::1] columns,
    double[:, :, ::1] maps, double[::1] origin, uint8_t[::1] aliased,
):
    """Orthonormalise one design, and return its rows, rank and inflation; None if it has no fit.

    `columns` takes the basis and then the roots of the weights. `maps` takes, for each basis
    vector, its parameters, its local parameters and the roots of its penalties.
    """
    if not DOUBLED:
        raise TypeError("a basis needs doubled precision")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Units units
    cdef Lanes parts
    cdef Reducer reducer
    cdef Solver solver
    cdef Inspector inspector
    cdef Summary summary
    cdef Pulse pulse = Pulse(0)
    cdef Py_ssize_t j, k, row, count, done = 0, slots = view.n_terms + 1
    cdef const num* column
    cdef vec unit, lift
    cdef int lane
    make_units(&units, span, view, &rows.view, rows.view.y.n_columns, NULL)
    if (
        units.spans.count != 1 or units.spans.starts or columns.shape[0] != slots + 1
        or columns.shape[1] < rows.view.n_positions or maps.shape[0] != 3
        or maps.shape[1] != slots or maps.shape[2] != slots or aliased.shape[0] != slots
        or origin.shape[0] != view.n_features
    ):
        raise ValueError("the arrays do not fit this design")
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    make_solver(&solver, view, arena)
    make_inspector(&inspector, view, False, arena)
    with nogil:
        take_units(&units, &rows.view, 0)
        summarize_problems(&reducer, &units.lanes, 1, &summary, &pulse)
        solve(&solver, &summary, splat(ridge), True)
        lift = square_root(summary.weight_scale[0])
        spread_over_lanes(&parts, &units.lanes, 0)
        while done < parts.length[0]:
            count = min(parts.length[0] - done, BLOCK_ROWS)
            pack(&reducer.block, &parts, done, count)
            centre_for(&reducer, &solver, inspector.ignored)
            for k in range(slots + 1):
                column = reducer.slots
                if k < slots:
                    column = inspector.residual
                    combine(
                        inspector.residual, solver.local_basis + k * slots, 1, reducer.slots,
                        k + 1, count,
                    )
                for row in range(count):
                    unit = rounded(column[row]) / (splat(1) if k < slots else lift)
                    for lane in range(LANES):
                        if done + row < parts.length[lane]:
                            columns[k, parts.start[lane] + done + row] = lanes_of(&unit)[lane]
            done += count
            beat(&pulse, block_cost(view))
        for k in range(slots):
            shorten(&solver, solver.local_basis + k * slots, solver.plain_basis + k * slots)
            for j in range(slots):
                unit = in_user_units(&solver, lift, j, splat(1))
                maps[0, j, k] = first_lane(rounded(solver.plain_basis[k * slots + j]) * unit)
                maps[1, j, k] = first_lane(rounded(solver.local_basis[k * slots + j]) * unit)
                unit = square_root(solver.penalty[j - 1]) if j and ridge else splat(0)
                maps[2, j, k] = first_lane(rounded(solver.plain_basis[k * slots + j]) * unit)
            aliased[k] = lane_bits(solver.aliased[k]) & 1
        for j in range(view.n_features):
            origin[j] = first_lane(solver.origin[j] / solver.scale[j])
    if not lane_bits(solver.finite & solver.enough) & 1:
        return None
    return (
        int(first_lane(summary.count[0])), int(first_lane(solver.rank)),
        first_lane(solver.inflation), bool(lane_bits(solver.singular) & 1),
    )


cdef inline double first_lane(vec v) noexcept nogil:
    return lanes_of(&v)[0]
