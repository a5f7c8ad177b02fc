# Ordinary fits (small.pxi) in windows of so many rows. Each step of rolling.pxi is so short here
# that each stage takes a batch of them, and each lane stores a batch's answers together.

cdef enum:
    BATCH = 16  # steps; a multiple of LANES that divides BLOCK_ROWS


cdef int make_plain_windows(Roller* roller, Arena arena) except -1:
    cdef const Answer* answer = &roller.finisher.answer
    roller.is_plain = is_small(answer, roller.model, splat(answer.output.ridge)) and not (
        roller.starts or roller.model.decays
    )
    cdef Py_ssize_t n_bytes = 2 * BATCH * answer.n_cells * sizeof(vec)
    if roller.is_plain:
        roller.prefixes = <vec*>arena.take((1 + BATCH) * summary_size(roller.model) * sizeof(vec))
        roller.cells = <vec*>memset(arena.take(n_bytes), 0, n_bytes)
    return 0


cdef inline void append_as(
    int size, const Reducer* given, vec* memory, Py_ssize_t row, Py_ssize_t count, int direction
) noexcept nogil:
    cdef ModelView model = given.model[0]
    cdef Reducer reducer
    cdef vec room[(MAX_SMALL + 2) * (MAX_SMALL + 8)]
    cdef num gap[MAX_SMALL + 1]
    cdef Summary before, after, one
    cdef Py_ssize_t j
    fix_constants(&model, size, False)
    one = summary_at(&model, room)
    reducer.model = reducer.merger.model = &model
    reducer.merger.gap = gap
    reducer.block.rows, reducer.block.uniform = given.block.rows, given.block.uniform
    reducer.block.values, reducer.block.weight = given.block.values, given.block.weight
    reducer.block.decay = NULL
    one.depth[0] = splat(0)
    for j in range(model.width):
        one.mean[j] = constant(0)
    for j in range(count):
        before = summary_at(&model, memory)
        memory += direction * summary_size(&model)
        after = summary_at(&model, memory)
        append_inline(&reducer, one, &after, &before, NULL, row + direction * j)


cdef void append_rows(
    const Reducer* reducer, vec* memory, Py_ssize_t row, Py_ssize_t count, int direction
) noexcept nogil:
    """Extend the summary at `memory` by the block's rows from `row` on, forwards (1) or backwards
    (-1). The summaries that come of it follow each other in that direction."""
    if not DOUBLE_DOUBLE:
        with_up_to_8(<int>reducer.model.n_terms, append_as, reducer, memory, row, count, direction)


cdef void align_suffixes(const Roller* roller, int used, Py_ssize_t steps) noexcept nogil:
    """Make suffix i that of the window which ends at step i. Only filling windows lag behind."""
    cdef const Track* track = roller.tracks + ROWS
    cdef const Run* run
    cdef Summary out, source
    cdef Py_ssize_t step, built = 0
    cdef int lane
    for lane in range(used):
        built = max(built, roller.run[lane].split - roller.run[lane].low)
    for step in range(built + 1, steps):
        out = suffix_at(track, step)
        clear_summary(roller.model, &out)
    for lane in range(used):
        run = roller.run + lane
        if run.low == run.split or run.low == run.first + 1 - roller.length:
            continue
        for step in range(run.stop - run.first - 1, 0, -1):
            out = suffix_at(track, step)
            source = suffix_at(
                track, window_start(NULL, roller.length, run, run.first + step) - run.low
            )
            copy_lane(roller.model, &out, lane, &source, lane)


cdef inline void turn_cell(vec* out, const vec* cells, Py_ssize_t stride) noexcept nogil:
    """From a lane for each run and a vector for each step, to the other way round."""
    cdef vec square[LANES]
    cdef int lane
    for lane in range(LANES):
        square[lane] = cells[lane * stride]
    transpose(square)
    for lane in range(LANES):
        out[lane * stride] = square[lane]


cdef inline void hand_out_batch(
    Roller* roller, const UnitLanes* units, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    cdef Answer answer = roller.finisher.answer
    cdef const RowsView* rows = &roller.tracks[ROWS].rows
    cdef Py_ssize_t entries[LANES]
    cdef Py_ssize_t at, j, first, left, stride = answer.n_cells
    cdef vec* turned = roller.cells + BATCH * stride
    cdef const Run* run
    cdef int lane
    for at in range((count + LANES - 1) // LANES):
        first = at * LANES * stride
        for j in range(CELL_STATUS + 1):
            turn_cell(turned + first + j, roller.cells + first + j, stride)
        for j in range(CELL_PARAMS, answer.at_negligible):
            turn_cell(turned + first + j, roller.cells + first + j, stride)
    for lane in range(units.used):
        run = roller.run + lane
        first, answer.cells = run.cursor + step, turned + lane * stride
        left = min(count, min(run.stop - run.first, run.group_stop - run.cursor) - step)
        while left > 0:
            for j in range(LANES):
                entries[j] = (
                    row_at(rows, first + j) * units.n_targets + units.lanes.target[lane]
                    if j < left else -1
                )
            write_target(&answer, NULL, 0, entries)
            first, left, answer.cells = first + LANES, left - LANES, answer.cells + LANES * stride


cdef int roll_plain(Roller* roller, const UnitLanes* units, SignalTimer* timer) except -1 nogil:
    """Go on from the suffixes. Return the lanes that need more precision, as bits."""
    cdef const ModelView* model = roller.model
    cdef Track* track = roller.tracks + ROWS
    cdef Answer answer = roller.finisher.answer
    cdef Summary suffix, last = track.prefix, start = summary_at(model, roller.prefixes)
    cdef Summary prefix = summary_at(model, roller.prefixes + summary_size(model))
    cdef Parts rows = Parts(&suffix, &prefix, splat(1))
    cdef Py_ssize_t at, count, step = 0, steps = longest(&units.lanes)
    cdef mask safe[BATCH]
    cdef mask unsafe = no_lanes()
    cdef vec lengths
    cdef int all_used = (1 << units.used) - 1
    for at in range(LANES):
        lanes_of(&lengths)[at] = units.lanes.length[at]
    answer.cells = roller.cells
    align_suffixes(roller, units.used, steps)
    while step < steps and lane_bits(unsafe) & all_used != all_used:
        if step % BLOCK_ROWS == 0:
            pack(&track.reducer.block, &units.lanes, step, min(steps - step, BLOCK_ROWS))
        count, suffix = min(steps - step, BATCH), suffix_at(track, step)
        copy_summary(model, &start, &last)
        append_rows(&track.reducer, roller.prefixes, step % BLOCK_ROWS, count, 1)
        last = summary_at(model, roller.prefixes + count * summary_size(model))
        answer_small(&answer, model, &rows, NULL, count, safe)
        for at in range(count):
            unsafe |= ~safe[at] & less(splat(step + at), lengths)
        hand_out_batch(roller, units, step, count)
        step += count
    check_signals(timer, 8.0 * steps * block_cost(model) / BLOCK_ROWS)
    return lane_bits(unsafe)
