# Rolling windows: one run (see runs.pyx) in each lane.

from fastlinreg._kernels.runs cimport Run, Runs, window_start

ctypedef struct Roller:
    Reducer reducer
    Solver solver
    Answer answer
    const RowsView* rows
    RowsView unfaded
    const int32_t* starts
    Py_ssize_t length
    Run run[LANES]
    vec* suffixes  # summary r holds positions low + r to split
    Summary row
    Summary prefix  # with the core
    Summary picked
    Summary window


cdef inline Summary suffix_at(const Roller* roller, Py_ssize_t index) noexcept nogil:
    cdef const ModelView* model = roller.reducer.model
    return summary_at(model, roller.suffixes + index * summary_size(model))


cdef void append_row(
    Roller* roller, const Summary* out, const Summary* s, Py_ssize_t row
) noexcept nogil:
    """out = s and one row of the block."""
    cdef Reducer* reducer = &roller.reducer
    cdef const ModelView* model = reducer.model
    cdef Summary one = roller.row
    cdef const Product* product
    cdef mask present = is_present(&reducer.block, row)
    cdef vec value, weight = splat(1) if reducer.block.uniform else reducer.block.weight[row]
    cdef Py_ssize_t j
    one.count[0] = keep(present, splat(1))
    if DOUBLED:
        one.weight_scale[0] = unit_scale(weight)
        weight *= one.weight_scale[0]
    one.weight[0] = widen(weight)
    for j in range(model.width):
        if is_product(model, j):
            product = product_of(model, j)
            one.mean[j] = mul(one.mean[product.earlier], one.mean[product.feature])
            continue
        value = values_of(reducer, j)[row]
        if DOUBLED:
            one.scale[j] = unit_scale(absolute(value))
            value *= one.scale[j]
        if has_origin(model, j):
            one.origin[j] = value
        else:
            one.mean[j] = widen(value)
    if model.ranges:
        clear_ranges(model, &one)
        widen_ranges(reducer, &one, row, present)
    merge_into(&reducer.merger, out, s, &one, True)


cdef void build_suffixes(Roller* roller, Lanes* lanes) noexcept nogil:
    cdef Summary later, earlier
    cdef Py_ssize_t row, count, stop
    cdef int lane
    for lane in range(LANES):
        lanes.start[lane] = roller.run[lane].low
        lanes.length[lane] = roller.run[lane].split - roller.run[lane].low
        lanes.now[lane] = roller.run[lane].first
    roller.reducer.block.rows = roller.rows
    stop = longest(lanes)
    later = suffix_at(roller, stop)
    clear_summary(roller.reducer.model, &later)
    while stop:
        count = min(stop, BLOCK_ROWS)
        stop -= count
        pack(&roller.reducer.block, lanes, stop, count)
        for row in range(count - 1, -1, -1):
            earlier = suffix_at(roller, stop + row)
            append_row(roller, &earlier, &later, row)
            later = earlier


cdef inline int pick_suffixes(
    Roller* roller, Py_ssize_t step, int used, Summary* suffix
) noexcept nogil:
    """Find the suffix of each window that ends at this step, and return those lanes as bits."""
    cdef const ModelView* model = roller.reducer.model
    cdef Py_ssize_t index[LANES]
    cdef Py_ssize_t start, common = 0
    cdef const Run* run
    cdef Summary other
    cdef int lane, ending = 0, astray = 0
    for lane in range(used):
        run = roller.run + lane
        if run.first + step < run.stop:
            start = window_start(roller.starts, roller.length, run, run.first + step)
            if start >= 0:
                ending |= 1 << lane
                index[lane] = start - run.low
                common = max(common, index[lane])
    for lane in range(used):
        run = roller.run + lane
        # Past its split, all of a lane's suffixes are alike: empty.
        if (ending >> lane) & 1 and index[lane] < min(common, run.split - run.low):
            astray |= 1 << lane
    suffix[0] = suffix_at(roller, common)
    if ending and (astray or roller.rows.decay):
        copy_summary(model, &roller.picked, suffix)
        suffix[0] = roller.picked
        for lane in range(used):
            if (astray >> lane) & 1:
                other = suffix_at(roller, index[lane])
                copy_lane(model, suffix, lane, &other, lane)
    return ending


cdef inline void hand_out(Roller* roller, const Units* units, int ending) noexcept nogil:
    """Write each ending window to all the rows of the step that receives it."""
    cdef Py_ssize_t rows[LANES]
    cdef Run* run
    cdef int lane
    while ending:
        for lane in range(LANES):
            run = roller.run + lane
            rows[lane] = -1
            if (ending >> lane) & 1 and run.cursor < run.group_stop:
                rows[lane] = row_at(roller.rows, run.cursor)
                run.cursor += 1
                if roller.starts and roller.starts[run.cursor - 1] < 0:
                    continue
            ending &= ~(1 << lane)
        write_answer(&roller.answer, &roller.solver, rows, units.lanes.target, units.n_targets)


cdef vec fading_at(const Roller* roller, Py_ssize_t step) noexcept nogil:
    cdef vec factor = splat(1)
    cdef Py_ssize_t position
    cdef int lane
    if not roller.rows.clock:
        return splat(fading(roller.rows, 0, 1))
    for lane in range(LANES):
        position = roller.run[lane].first + step
        if position < roller.run[lane].stop:
            lanes_of(&factor)[lane] = fading(roller.rows, position - 1, position)
    return factor


cdef int roll(Roller* roller, Units* units, uint8_t* needs, Pulse* pulse) except -1 nogil:
    """Fit all windows of the lanes' runs, and note what each run still needs."""
    cdef const ModelView* model = roller.reducer.model
    cdef const OutputView* output = roller.answer.output
    cdef Lanes* lanes = &units.lanes
    cdef Summary suffix
    cdef Py_ssize_t step, steps
    cdef vec factor, faded = splat(1)
    cdef mask safe
    cdef int lane, ending, unsafe = 0
    build_suffixes(roller, lanes)
    for lane in range(LANES):
        lanes.start[lane] = roller.run[lane].first
        lanes.length[lane] = roller.run[lane].stop - roller.run[lane].first
    roller.reducer.block.rows = &roller.unfaded  # a prefix fades as a whole, step by step
    steps = longest(lanes)
    for step in range(steps):
        if step % BLOCK_ROWS == 0:
            pack(&roller.reducer.block, lanes, step, min(steps - step, BLOCK_ROWS))
        if roller.rows.decay and step:
            factor = fading_at(roller, step)
            faded *= factor
            fade(model, &roller.prefix, factor)
        append_row(roller, &roller.prefix, &roller.prefix, step % BLOCK_ROWS)
        ending = pick_suffixes(roller, step, units.used, &suffix)
        if not ending:
            continue
        if roller.rows.decay:
            fade(model, &suffix, faded)
        if is_small(&roller.answer, model):
            safe = answer_small(&roller.answer, model, &suffix, &roller.prefix)
        else:
            merge(&roller.reducer.merger, &roller.window, &suffix, &roller.prefix)
            solve(&roller.solver, &roller.window, splat(output.ridge), output.root != NULL)
            if DOUBLED:
                safe = ~(needs_residuals(&roller.solver) & has_real_residuals(&roller.solver))
            else:
                safe = is_accurate(&roller.solver)
            fill_answer(&roller.answer, &roller.solver, NULL)
        unsafe |= ending & lane_bits(~safe)
        if not DOUBLED and unsafe == (1 << units.used) - 1:
            break
        hand_out(roller, units, ending)
        beat(pulse, block_cost(model) * (8 + model.width) / BLOCK_ROWS)
    for lane in range(units.used):
        if (unsafe >> lane) & 1:
            needs[lane] = RESIDUALS if DOUBLED else DOUBLED_PRECISION
    return 0


def fit_runs(
    Rows rows not None, Model model not None, Output output not None, Runs runs not None, spans,
    const double[:, ::1] cores, const int64_t[::1] core_of,
):
    """Fit the windows of units whose problems are runs; as fit_units.

    `core_of` gives the record of each unit's core, or -1 where it has none.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Units units
    cdef Roller roller
    cdef Pulse pulse = Pulse(0)
    cdef Py_ssize_t i, first = 0, n_targets = rows.view.y.n_columns
    cdef int lane
    make_units(&units, spans, view, NULL, n_targets, NULL, runs.count)
    check_records(cores, view, cores.shape[0])
    if (
        runs.n_positions != rows.view.n_positions or rows.view.stacked or output.view.ridges
        or output.view.n_entries != rows.view.n_rows * n_targets
        or core_of.shape[0] != units.spans.count
    ):
        raise ValueError("the runs, the rows and the output do not belong together")
    for i in range(core_of.shape[0]):
        if core_of[i] >= cores.shape[0]:
            raise ValueError("a core does not exist")
    make_reducer(&roller.reducer, &rows.view, view, arena)
    make_solver(&roller.solver, view, arena)
    make_answer(&roller.answer, &output.view, view, arena)
    make_summary(&roller.row, view, arena)
    make_summary(&roller.prefix, view, arena)
    make_summary(&roller.picked, view, arena)
    make_summary(&roller.window, view, arena)
    roller.suffixes = <vec*>arena.take(
        (min(runs.reach, runs.length) + 1) * summary_size(view) * sizeof(vec)
    )
    roller.rows = &rows.view
    roller.unfaded = rows.view
    roller.unfaded.decay = 0
    roller.starts = runs.starts
    roller.length = runs.length
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, NULL, first)
            clear_summary(view, &roller.prefix)
            for lane in range(LANES):
                roller.run[lane] = runs.runs[units.problem[lane if lane < units.used else 0]]
                units.lanes.batch[lane] = 0
                if lane < units.used and core_of[first + lane] >= 0:
                    read_record(view, &roller.prefix, lane, &cores[core_of[first + lane], 0])
            roll(&roller, &units, needs + first, &pulse)
            first += LANES
    return result


def merge_ranges(
    Rows rows not None, Model model not None, double[:, ::1] segments, const int64_t[::1] times,
    const int64_t[::1] lows, const int64_t[::1] highs, double[:, ::1] out, Py_ssize_t n_tiles,
):
    """out[i] = segments lows[i] to highs[i] merged, for ranges that only move forward.

    Each range is a suffix, which overwrites `segments`, and a prefix, so a segment takes part in
    two merges however long the ranges are. Weights fade to the position `times` of a range's
    last segment. Every segment and range has `n_tiles` records, which go across the lanes.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Merger merger
    cdef Summary prefix, suffix, segment
    cdef Pulse pulse = Pulse(0)
    cdef Py_ssize_t i, j, pivot, reached, tile = 0
    cdef int used
    check_records(segments, view, times.shape[0] * n_tiles)
    check_records(out, view, lows.shape[0] * n_tiles)
    if highs.shape[0] != lows.shape[0]:
        raise ValueError("ranges need both their ends")
    for i in range(lows.shape[0]):
        if not (lows[i - 1] if i else 0) <= lows[i] < highs[i] <= times.shape[0] or (
            i and highs[i] < highs[i - 1]
        ):
            raise ValueError("ranges must move forward over the segments")
    for i in range(times.shape[0]):
        if not 0 <= times[i] < rows.view.n_positions:
            raise ValueError("a segment's time lies outside the data")
    make_merger(&merger, view, arena)
    make_summary(&prefix, view, arena)
    make_summary(&suffix, view, arena)
    make_summary(&segment, view, arena)
    with nogil:
        while tile < n_tiles:
            used = <int>min(LANES, n_tiles - tile)
            pivot = reached = 0
            for i in range(lows.shape[0]):
                if lows[i] >= pivot:
                    pivot = reached = highs[i]
                    clear_summary(view, &prefix)
                    clear_summary(view, &suffix)
                    for j in range(pivot - 1, lows[i] - 1, -1):
                        read_records(view, &segment, &segments[j * n_tiles + tile, 0], used)
                        fade_between(&rows.view, view, &segment, times[j], times[pivot - 1])
                        merge(&merger, &suffix, &suffix, &segment)
                        write_records(view, &segments[j * n_tiles + tile, 0], &suffix, used)
                for j in range(reached, highs[i]):
                    read_records(view, &segment, &segments[j * n_tiles + tile, 0], used)
                    fade_between(&rows.view, view, &prefix, times[j - 1], times[j])
                    merge(&merger, &prefix, &prefix, &segment)
                reached = highs[i]
                read_records(view, &segment, &segments[lows[i] * n_tiles + tile, 0], used)
                fade_between(&rows.view, view, &segment, times[pivot - 1], times[reached - 1])
                merge(&merger, &segment, &segment, &prefix)
                write_records(view, &out[i * n_tiles + tile, 0], &segment, used)
                beat(&pulse, block_cost(view))
            tile += LANES


cdef inline void fade_between(
    const RowsView* rows, const ModelView* model, const Summary* s, Py_ssize_t then, Py_ssize_t now
) noexcept nogil:
    if rows.decay:
        fade(model, s, splat(fading(rows, then, now)))
