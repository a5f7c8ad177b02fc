# Rolling windows, with one *run* of consecutive windows in each lane (see runs.pyx).
#
# Sliding a window by subtracting its oldest row would let one spike spoil every later window. So
# rows are only ever added. The windows of a run all hold a common stretch of rows, the *core*. Each
# window is then the merge of three summaries (summary.pxi):
#
#     low          split          first          stop
#      |-- suffix --|--- core ----|-- prefix --|
#
# The suffixes are built backwards from `split`, and one is kept for each row at which a window may
# start. The prefix starts as the core, which Python has summarised, and grows by one row at each
# step. So a window costs about three merges, whatever its length. This is the two-stack method for
# sliding aggregates.
#
# A `Track` holds the suffixes and the prefix of one kind of summary. Ordinary windows of a few
# features take the quicker sums of plain_windows.pxi.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one run. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of some rows.

from fastlinreg._kernels.runs cimport Run, Runs, window_start

cdef extern from *:
    """
    /* Deviations are rounded to float64, so they give RSS only down to this share of their size. */
    #define MIN_DEVIATION_RSS 1e-14
    """
    const double MIN_DEVIATION_RSS

cdef enum:  # the summaries that slide along a run together
    ROWS
    RECENT  # the same at half the half-life (decay.pxi)
    DEVIATIONS  # with y less a reference fit, whose RSS does not cancel in a nearly perfect fit
    N_TRACKS

ctypedef struct Track:
    bint used
    RowsView rows
    RowsView undecayed  # the same rows without their half-life
    vec decayed  # what is left of the weights since the run's first window
    vec* suffixes  # summary r holds positions low + r to split
    Summary suffix  # of the window that ends now
    Summary prefix  # the core and the rows after it
    Summary picked  # room for a suffix whose lanes come from different indexes
    Reducer reducer

ctypedef struct Roller:
    const ModelView* model
    Track tracks[N_TRACKS]
    Finisher finisher
    Solver reference  # the fit of the core
    Solver of_deviations
    const int32_t* starts  # where the window that ends at each position starts; or NULL
    Py_ssize_t length  # the rows in a window, if `starts` is NULL
    Run run[LANES]
    Summary row  # of a single row
    Summary core
    Summary deviating  # the present window of the DEVIATIONS track
    vec* deviations
    PlainWindows* plain  # NULL unless plain_windows.pxi takes the runs


cdef inline Summary suffix_at(const Track* track, Py_ssize_t index) noexcept nogil:
    cdef const ModelView* model = track.reducer.model
    return summary_at(model, track.suffixes + index * summary_size(model))


cdef void pack_track(
    Roller* roller, Track* track, const Lanes* lanes, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Pack a block of rows for a track.

    For DEVIATIONS, y is replaced by its residual from the fit of the core.
    """
    cdef Reducer* reducer = &track.reducer
    cdef const Solver* reference = &roller.reference
    cdef num* residual = roller.finisher.residuals.residual
    cdef Py_ssize_t row, target, n = roller.model.n_terms
    cdef vec root, unit
    pack(&reducer.block, lanes, offset, count)
    if not DOUBLE_DOUBLE or track != roller.tracks + DEVIATIONS:
        return
    centre_for(reducer, reference, roller.finisher.residuals.ignored)
    for target in range(roller.model.tile):
        find_residuals(residual, reducer, reference, target)
        unit = reference.given.scale[n + target]
        for row in range(count):
            root = rounded(reducer.slots[row])
            roller.deviations[target * STRIDE + row] = masked(
                less(splat(0), root), rounded(residual[row]) / root / unit
            )
    pack(&reducer.block, lanes, offset, count)  # centring scaled it
    memcpy(values_of(reducer, n), roller.deviations, roller.model.tile * STRIDE * sizeof(vec))
    if reducer.block.has_remainders:
        memset(remainders_of(reducer, n), 0, roller.model.tile * STRIDE * sizeof(vec))


cdef void append_row(
    Roller* roller, Reducer* reducer, const Summary* out, const Summary* s, const vec* decay,
    Py_ssize_t row,
) noexcept nogil:
    """Set `out` to the summary `s` plus one row of the block.

    Unless NULL, `decay` first multiplies `s`.
    """
    cdef const ModelView* model = reducer.model
    cdef Summary one = roller.row
    cdef const Product* product
    cdef mask present = is_present(&reducer.block, row)
    cdef vec value, weight = splat(1) if reducer.block.uniform else reducer.block.weight[row]
    cdef Py_ssize_t j
    one.count[0] = masked(present, splat(1))
    one.decayed_count[0] = reducer.block.decay[row] if reducer.block.rows.decay else one.count[0]
    if DOUBLE_DOUBLE:
        one.weight_scale[0] = unit_scale(weight)
        weight *= one.weight_scale[0]
    one.weight[0] = widen(weight)
    for j in range(model.width):
        if is_product(model, j):
            product = product_of(model, j)
            one.mean[j] = mul(one.mean[product.earlier], one.mean[product.feature])
            continue
        value = values_of(reducer, j)[row]
        if DOUBLE_DOUBLE:
            one.scale[j] = unit_scale(absolute(value))
            value *= one.scale[j]
            one.mean[j] = constant(0)
            if reducer.block.has_remainders:
                one.mean[j] = widen(remainders_of(reducer, j)[row] * one.scale[j])
        one.origin[j] = value
    if model.ranges:
        clear_ranges(model, &one)
        widen_ranges(reducer, &one, row, present)
    if decay:
        merge_into(&reducer.merger, out, s, &one, True, decay)
    else:
        merge_into(&reducer.merger, out, s, &one, True, NULL)


cdef Py_ssize_t point_at_suffixes(const Roller* roller, Lanes* lanes) noexcept nogil:
    """Give each lane the rows before its run's core, and return the most rows in a lane."""
    cdef int lane
    for lane in range(LANES):
        lanes.start[lane] = roller.run[lane].low
        lanes.length[lane] = roller.run[lane].split - roller.run[lane].low
        lanes.now[lane] = roller.run[lane].first
    return longest(lanes)


cdef Py_ssize_t point_at_prefixes(const Roller* roller, Lanes* lanes) noexcept nogil:
    """Give each lane the rows after its run's core, and return the most rows in a lane."""
    cdef int lane
    for lane in range(LANES):
        lanes.start[lane] = roller.run[lane].first
        lanes.length[lane] = roller.run[lane].stop - roller.run[lane].first
    return longest(lanes)


cdef int build_suffixes(
    Roller* roller, Track* track, Lanes* lanes, SignalTimer* timer
) except -1 nogil:
    """Summarise every suffix of the lanes' runs, from the shortest to the longest."""
    cdef Summary later, earlier
    cdef Py_ssize_t row, count, stop = point_at_suffixes(roller, lanes)
    track.reducer.block.rows = &track.rows
    later = suffix_at(track, stop)
    clear_summary(roller.model, &later)
    while stop:
        count = min(stop, BLOCK_ROWS)
        stop -= count
        pack_track(roller, track, lanes, stop, count)
        for row in range(count - 1, -1, -1):
            earlier = suffix_at(track, stop + row)
            append_row(roller, &track.reducer, &earlier, &later, NULL, row)
            later = earlier
            check_signals(timer, block_cost(roller.model))  # mostly the first touch of its memory
    return 0


cdef int summarize_core_deviations(
    Roller* roller, Lanes* lanes, SignalTimer* timer
) except -1 nogil:
    """Fit the core, and start the DEVIATIONS track with the core's rows less that fit."""
    cdef Track* track = roller.tracks + DEVIATIONS
    cdef Py_ssize_t count, done = 0
    cdef int lane
    copy_summary(roller.model, &roller.core, &roller.tracks[ROWS].prefix)
    solve(&roller.reference, &roller.core, splat(0), keep_basis=False)
    for lane in range(LANES):
        lanes.start[lane] = roller.run[lane].split
        lanes.length[lane] = roller.run[lane].first - roller.run[lane].split
        lanes.now[lane] = roller.run[lane].first
    track.reducer.block.rows = &track.rows
    while done < longest(lanes):
        count = min(longest(lanes) - done, BLOCK_ROWS)
        pack_track(roller, track, lanes, done, count)
        summarize_block(&track.reducer, &track.reducer.part)
        merge(&track.reducer.merger, &track.prefix, &track.prefix, &track.reducer.part)
        done += count
        check_signals(timer, 2 * block_cost(roller.model))
    return 0


cdef inline int pick_suffixes(Roller* roller, Py_ssize_t step, int used) noexcept nogil:
    """Give each track the suffix of the window that ends at this step.

    Return the lanes that have such a window, as bits.

    Usually all lanes need the suffix of the same index, which is then used in place. The lanes that
    stray from that index are copied in one by one.
    """
    cdef const ModelView* model = roller.model
    cdef Py_ssize_t index[LANES]
    cdef Py_ssize_t start, common = 0
    cdef const Run* run
    cdef Track* track
    cdef Summary other
    cdef int lane, at, ending = 0, straying = 0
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
            straying |= 1 << lane
    for at in range(N_TRACKS if ending else 0):
        track = roller.tracks + at
        if not track.used:
            continue
        track.suffix = suffix_at(track, common)
        if straying:
            copy_summary(model, &track.picked, &track.suffix)
            track.suffix = track.picked
            for lane in range(used):
                if (straying >> lane) & 1:
                    other = suffix_at(track, index[lane])
                    copy_lane(model, &track.picked, lane, &other, lane)
    return ending


cdef inline void hand_out(Roller* roller, const UnitLanes* units, int ending) noexcept nogil:
    """Write the window of each `ending` lane to all the rows that receive it.

    Rows of one time share a window.
    """
    cdef Py_ssize_t rows[LANES]
    cdef Run* run
    cdef int lane
    while ending:
        for lane in range(LANES):
            run = roller.run + lane
            rows[lane] = -1
            if (ending >> lane) & 1 and run.cursor < run.group_stop:
                rows[lane] = row_at(&roller.tracks[ROWS].rows, run.cursor)
                run.cursor += 1
                if roller.starts and roller.starts[run.cursor - 1] < 0:
                    continue
            ending &= ~(1 << lane)
        write_answer(
            &roller.finisher.answer, &roller.finisher.solver, units.tile, rows, units.lanes.target,
            units.n_targets,
        )


cdef vec decay_factor_at(const Roller* roller, Py_ssize_t step) noexcept nogil:
    """The factor by which weights decay from the previous step to this one."""
    cdef const RowsView* rows = &roller.tracks[ROWS].rows
    cdef vec factor = splat(1)
    cdef Py_ssize_t position
    cdef int lane
    if not rows.clock:
        return splat(decay_factor(rows, 0, 1))
    for lane in range(LANES):
        position = roller.run[lane].first + step
        if position < roller.run[lane].stop:
            lanes_of(&factor)[lane] = decay_factor(rows, position - 1, position)
    return factor


cdef inline Parts parts_of(const Track* track) noexcept nogil:
    return Parts(&track.suffix, &track.prefix, track.decayed)


cdef int measure_on_deviations(void* layout, Finisher* f) except -1 nogil:
    """The `SecondPass` of nearly perfect fits: take each RSS from the DEVIATIONS track.

    Subtracting a fixed fit from y leaves the residuals of every window unchanged, and removes the
    large squares that cancelled. A lane whose deviations cancel too keeps its `lacks_rss`.
    """
    cdef Roller* roller = <Roller*>layout
    cdef Solver* solver = &roller.of_deviations
    cdef Parts parts = parts_of(roller.tracks + DEVIATIONS)
    cdef Py_ssize_t target, column
    cdef vec* rss
    cdef vec ratio, size
    cdef mask known, all_known = ~no_lanes()
    solve(solver, merge_parts(f, &roller.deviating, &parts), splat(0), keep_basis=False)
    start_sums(f)
    for target in range(f.model.tile):
        column = f.model.n_terms + target
        rss = f.residuals.sums + target * f.residuals.n_sums + SUM_RSS
        ratio = f.solver.scale[column] / solver.scale[column]
        size = solver.size[target] + total_squares(&solver.summary, column)
        known = at_most(size * splat(MIN_DEVIATION_RSS), solver.rss[target])
        rss[0] = blend(known, solver.rss[target] * ratio * ratio, rss[0])
        all_known &= known
    f.lacks_rss &= ~all_known
    return 0


cdef int roll(Roller* roller, UnitLanes* units, uint8_t* needs, SignalTimer* timer) except -1 nogil:
    """Fit all windows of the lanes' runs, and note what each run still needs."""
    cdef const ModelView* model = roller.model
    cdef Lanes* lanes = &units.lanes
    cdef Track* track
    cdef Py_ssize_t step, steps
    cdef Finisher* finisher = &roller.finisher
    cdef Parts rows, recent
    cdef SecondPass second_pass = NULL
    cdef vec factor = splat(1), own
    cdef int at, ending, unsafe = 0
    if not DOUBLE_DOUBLE and roller.plain:
        mark_bits(needs, roll_plain(roller, units, timer), units.used, MORE_PRECISION)
        return 0
    if roller.tracks[DEVIATIONS].used:
        second_pass = measure_on_deviations
        summarize_core_deviations(roller, lanes, timer)
    for at in range(N_TRACKS):
        track = roller.tracks + at
        if track.used:
            build_suffixes(roller, track, lanes, timer)
            track.reducer.block.rows = &track.undecayed  # a prefix decays as a whole, step by step
            track.decayed = splat(1)
    steps = point_at_prefixes(roller, lanes)
    for step in range(steps):
        if model.decays and (step == 1 or (step > 0 and roller.tracks[ROWS].rows.clock != NULL)):
            factor = decay_factor_at(roller, step)
        for at in range(N_TRACKS):
            track = roller.tracks + at
            if not track.used:
                continue
            if step % BLOCK_ROWS == 0:
                pack_track(roller, track, lanes, step, min(steps - step, BLOCK_ROWS))
            own = factor * factor if at == RECENT else factor
            track.decayed *= own
            append_row(
                roller, &track.reducer, &track.prefix, &track.prefix,
                &own if model.decays else NULL, step % BLOCK_ROWS,
            )
        check_signals(timer, 8 * block_cost(model) / BLOCK_ROWS)
        ending = pick_suffixes(roller, step, units.used)
        if not ending:
            continue
        rows, recent = parts_of(roller.tracks + ROWS), parts_of(roller.tracks + RECENT)
        finish(
            finisher, &rows, &recent if model.decays else NULL,
            splat(finisher.answer.output.ridge), second_pass, roller,
        )
        unsafe |= ending & lane_bits(
            finisher.lacks_rss & has_real_residuals(&finisher.solver)
            if DOUBLE_DOUBLE else ~finisher.accurate
        )
        if not DOUBLE_DOUBLE and unsafe == (1 << units.used) - 1:
            break
        hand_out(roller, units, ending)
    mark_bits(needs, unsafe, units.used, RESIDUALS if DOUBLE_DOUBLE else MORE_PRECISION)
    return 0


cdef int make_track(
    Track* track, const RowsView* rows, double decay, const ModelView* model, Py_ssize_t n_suffixes,
    Arena arena,
) except -1:
    track.used = True
    track.rows = track.undecayed = rows[0]
    track.rows.decay, track.undecayed.decay = decay, 0
    make_reducer(&track.reducer, &track.rows, model, arena)
    make_summary(&track.prefix, model, arena)
    make_summary(&track.picked, model, arena)
    track.suffixes = <vec*>arena.take(n_suffixes * summary_size(model) * sizeof(vec))
    return 0


def fit_runs(
    Rows rows not None, Model model not None, Output output not None, Runs runs not None, spans,
    const double[:, :, ::1] cores, const int64_t[::1] core_of, bint nearly_perfect=False,
):
    """Fit all windows of some runs, and return what each (run, tile) unit still needs.

    `core_of` gives the index in `cores` of each unit's core, or -1 if it has none. With a
    half-life, `cores` has a second set of records, at half the half-life. For `nearly_perfect`
    fits, RSS is measured on the deviations from the fit of the core.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Roller* roller = <Roller*>memset(arena.take(sizeof(Roller)), 0, sizeof(Roller))
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t i, first = 0, n_targets = rows.view.y.n_columns
    cdef Py_ssize_t n_suffixes = min(runs.reach, runs.length) + 1
    cdef double decay = rows.view.decay
    cdef int lane, at
    make_units(&units, spans, view, NULL, n_targets, NULL, runs.count)
    if (
        runs.n_positions != rows.view.n_positions or rows.view.stacked
        or output.view.ridges != NULL or output.view.lassos != NULL or view.errors != CLASSICAL
        or output.view.n_entries != rows.view.n_rows * n_targets
        or core_of.shape[0] != units.spans.count or cores.shape[0] != 1 + view.decays
        or cores.shape[2] != record_size(view)
        or (nearly_perfect and (output.view.ridge > 0 or view.constrained or not DOUBLE_DOUBLE))
    ):
        raise ValueError("the runs, the rows and the output do not belong together")
    for i in range(core_of.shape[0]):
        if core_of[i] >= cores.shape[1]:
            raise ValueError("a core does not exist")
    roller.model = view
    make_track(roller.tracks + ROWS, &rows.view, decay, view, n_suffixes, arena)
    make_finisher(&roller.finisher, view, &output.view, arena)
    make_room_for_parts(&roller.finisher, arena)
    make_summary(&roller.row, view, arena)
    if view.decays:
        make_track(roller.tracks + RECENT, &rows.view, 2 * decay, view, n_suffixes, arena)
    if nearly_perfect:
        make_track(roller.tracks + DEVIATIONS, &rows.view, decay, view, n_suffixes, arena)
        make_solver(&roller.reference, view, arena)
        make_solver(&roller.of_deviations, view, arena)
        make_summary(&roller.core, view, arena)
        make_summary(&roller.deviating, view, arena)
        roller.deviations = <vec*>arena.take(view.tile * STRIDE * sizeof(vec))
    roller.starts = runs.starts
    roller.length = runs.length
    make_plain_windows(roller, arena)
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, NULL, first)
            for at in range(N_TRACKS):
                if roller.tracks[at].used:
                    clear_summary(view, &roller.tracks[at].prefix)
            for lane in range(LANES):
                roller.run[lane] = runs.runs[units.problem[lane if lane < units.used else 0]]
                units.lanes.batch[lane] = 0
                i = core_of[first + lane] if lane < units.used else -1
                for at in range(cores.shape[0] if i >= 0 else 0):
                    read_record(view, &roller.tracks[at].prefix, lane, &cores[at, i, 0])
            roll(roller, &units, needs + first, &timer)
            first += LANES
    return result


def merge_ranges(
    Rows rows not None, Model model not None, double[:, ::1] segments, const int64_t[::1] times,
    const int64_t[::1] lows, const int64_t[::1] highs, double[:, ::1] out, Py_ssize_t n_tiles,
):
    """Set out[i] to the merge of segments lows[i] to highs[i], for ranges that only move forward.

    Each range is split into a suffix and a prefix, so a segment takes part in two merges however
    long the ranges are. The suffixes overwrite `segments`. Weights decay to the position, in
    `times`, of a range's last segment. Every segment and every range has `n_tiles` records, which
    go across the lanes.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Merger merger
    cdef Summary prefix, suffix, segment
    cdef SignalTimer timer = SignalTimer(0)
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
                        decay_between(&rows.view, view, &segment, times[j], times[pivot - 1])
                        merge(&merger, &suffix, &suffix, &segment)
                        write_records(view, &segments[j * n_tiles + tile, 0], &suffix, used)
                for j in range(reached, highs[i]):
                    read_records(view, &segment, &segments[j * n_tiles + tile, 0], used)
                    decay_between(&rows.view, view, &prefix, times[j - 1], times[j])
                    merge(&merger, &prefix, &prefix, &segment)
                reached = highs[i]
                read_records(view, &segment, &segments[lows[i] * n_tiles + tile, 0], used)
                decay_between(&rows.view, view, &segment, times[pivot - 1], times[reached - 1])
                merge(&merger, &segment, &segment, &prefix)
                write_records(view, &out[i * n_tiles + tile, 0], &segment, used)
                check_signals(&timer, block_cost(view))
            tile += LANES


cdef inline void decay_between(
    const RowsView* rows, const ModelView* model, const Summary* s, Py_ssize_t then, Py_ssize_t now
) noexcept nogil:
    if rows.decay:
        decay_weights(model, s, splat(decay_factor(rows, then, now)))
