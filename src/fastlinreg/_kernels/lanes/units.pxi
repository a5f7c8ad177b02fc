# The entry points for stacks, groups and stored summaries, which Python calls.
#
# They work on *units*, LANES at a time. A unit is one problem with one *tile* of its targets, and a
# *span* gives a unit its range of rows (`Spans` in _layouts/job.py). `fit_units` takes units from
# rows to results in one call. For a long problem, Python instead calls `summarize_units` on pieces
# of the rows in several threads, and then `merge_records` and `solve_records`. A *record* is a
# summary (summary.pxi) stored as a flat array.
#
# Most entry points return a byte for each unit that says what the unit still needs: nothing, more
# precision, or a pass over its residuals. Each checks its shapes, allocates from an `Arena`, and
# then releases the GIL. `Rows`, `Model` and `Output` come from rows.pyx and model.pyx.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one unit. A `mask`
# picks lanes.

from cpython.pyport cimport PY_SSIZE_T_MAX

from fastlinreg._kernels.model cimport SpansView, read_spans

cdef enum:  # what a unit still needs
    NOTHING = 0
    MORE_PRECISION = 1
    RESIDUALS = 2

ctypedef struct UnitLanes:
    SpansView spans
    Py_ssize_t n_targets
    Py_ssize_t n_tiles
    Py_ssize_t tile
    # The units that are now in the lanes. Idle lanes repeat the first, as problem -1.
    int used
    Py_ssize_t problem[LANES]
    Lanes lanes


cdef int make_units(
    UnitLanes* units, spans, const ModelView* model, const RowsView* rows, Py_ssize_t n_targets,
    const OutputView* output, Py_ssize_t n_problems=PY_SSIZE_T_MAX,
) except -1:
    """Check the spans against the rows and the output, either of which may be NULL."""
    if rows and rows.stacked:
        n_problems = min(n_problems, rows.n_batch)
    if n_targets < 1:
        raise ValueError("units need a target")
    if output:
        n_problems = min(n_problems, output.n_entries // n_targets)
    units.n_targets = n_targets
    units.tile = model.tile
    units.n_tiles = (n_targets + model.tile - 1) // model.tile
    return read_spans(
        &units.spans, spans, min(n_problems, PY_SSIZE_T_MAX // units.n_tiles) * units.n_tiles,
        rows.n_positions if rows else 0,
    )


cdef inline void take_units(
    UnitLanes* units, const RowsView* rows, Py_ssize_t first
) noexcept nogil:
    """Put up to LANES units into the lanes, from span `first` on."""
    cdef SpansView spans = units.spans
    cdef Lanes* lanes = &units.lanes
    cdef Py_ssize_t at, problem, target
    cdef int lane, used = <int>min(LANES, spans.count - first)
    units.used = used
    for lane in range(LANES):
        at = first + lane if lane < used else first
        problem = spans.units[at] if spans.units else spans.first_unit + at
        target = 0
        if units.n_tiles > 1:
            target = problem % units.n_tiles * units.tile
            problem //= units.n_tiles
        units.problem[lane] = problem if lane < used else -1
        lanes.target[lane] = target
        if rows:
            lanes.batch[lane] = problem if rows.stacked else 0
            lanes.start[lane] = spans.starts[at] if spans.starts else 0
            lanes.length[lane] = (
                spans.stops[at] - spans.starts[at] if spans.starts else rows.n_positions
            )
            lanes.now[lane] = spans.nows[at] if spans.nows else rows.n_positions - 1


cdef inline vec take_penalties(
    Solver* solver, const UnitLanes* units, const OutputView* output
) noexcept nogil:
    """Give the solver each lane's lasso, and return each lane's ridge."""
    cdef vec ridge = splat(output.ridge)
    cdef Py_ssize_t entry
    cdef int lane
    solver.lasso = splat(output.lasso)
    for lane in range(LANES if output.ridges or output.lassos else 0):
        entry = units.problem[lane if lane < units.used else 0] * units.n_targets
        take_penalty(solver, &ridge, lane, output, entry + units.lanes.target[lane])
    return ridge


cdef inline void take_penalty(
    Solver* solver, vec* ridge, int lane, const OutputView* output, Py_ssize_t entry
) noexcept nogil:
    """Set one lane's penalties to those of an entry, if entries have their own."""
    if output.ridges:
        lanes_of(ridge)[lane] = output.ridges[entry]
    if output.lassos:
        lanes_of(&solver.lasso)[lane] = output.lassos[entry]


cdef inline void start_cells(
    ResidualPass* residuals, const UnitLanes* units, const OutputView* output
) noexcept nogil:
    """Start the clustered or Newey-West sums with each lane's lags.

    The targets of a tile share their rows, and so their lags.
    """
    cdef vec lags = splat(output.most_lags)
    cdef Py_ssize_t target
    cdef int lane
    for lane in range(units.used):
        lanes_of(&lags)[lane] = min(
            output.lags[units.problem[lane] * units.n_targets + units.lanes.target[lane]],
            output.most_lags,
        )
    for target in range(units.tile):
        start_bartlett(residuals.bartlett + target, lags)


cdef inline void mark(uint8_t* needs, mask lanes, int used, int need) noexcept nogil:
    """Set the bytes of these lanes to `need`."""
    mark_bits(needs, lane_bits(lanes), used, need)


cdef inline void mark_bits(uint8_t* needs, int bits, int used, int need) noexcept nogil:
    cdef int lane
    if bits:
        for lane in range(used):
            if (bits >> lane) & 1:
                needs[lane] = need


cdef int check_records(
    const double[:, ::1] records, const ModelView* model, Py_ssize_t count
) except -1:
    if records.shape[0] != count or records.shape[1] != record_size(model):
        raise ValueError(f"expected {count} records of {record_size(model)} numbers")
    return 0


cdef void read_records(
    const ModelView* model, const Summary* s, const double* records, int used
) noexcept nogil:
    """Load `used` consecutive records into the first lanes. The other lanes keep what they held."""
    cdef int lane
    for lane in range(used):
        read_record(model, s, lane, records + lane * record_size(model))


cdef void write_records(
    const ModelView* model, double* records, const Summary* s, int used
) noexcept nogil:
    cdef int lane
    for lane in range(used):
        write_record(model, records + lane * record_size(model), s, lane)


ctypedef struct RowPass:  # what a second pass over the units' rows needs
    Reducer reducer
    const UnitLanes* units
    SignalTimer timer


cdef int pass_over_rows(void* layout, Finisher* f) except -1 nogil:
    """The `SecondPass` of units whose rows are at hand.

    It reads them only if some figure needs that.
    """
    cdef RowPass* rows = <RowPass*>layout
    cdef const Lanes* lanes = &rows.units.lanes
    cdef Lanes parts
    cdef Py_ssize_t j
    if not (needs_leverage(f.model) or lane_bits(f.lacks_rss)):
        return 0
    if rows.units.used > 1 or f.residuals.bartlett or lanes.length[0] < SPREAD_COST:
        add_residual_sums(&f.residuals, &rows.reducer, &f.solver, lanes, &rows.timer)
    else:  # every lane has the one problem's solution, and takes a share of its rows
        spread_over_lanes(&parts, lanes, 0, 0, lanes.length[0])
        add_residual_sums(&f.residuals, &rows.reducer, &f.solver, &parts, &rows.timer)
        for j in range(f.model.tile * f.residuals.n_sums):
            f.residuals.sums[j] = splat(lane_sum(f.residuals.sums[j]))
    take_sums(f)
    return 0


cdef inline void write_units(
    const Finisher* f, const UnitLanes* units, uint8_t* needs
) noexcept nogil:
    """Store the answers of the units in the lanes, and note what each still needs."""
    mark(needs, f.lacks_rss, units.used, RESIDUALS)
    mark(needs, ~f.accurate, units.used, MORE_PRECISION)
    write_answer(
        &f.answer, &f.solver, units.tile, units.problem, units.lanes.target, units.n_targets
    )


def fit_units(Rows rows not None, Model model not None, Output output not None, spans):
    """Summarise, solve and store each unit. Return a byte for each: what the unit still needs."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef RowPass row_pass
    cdef vec ridge
    cdef Finisher finisher
    cdef Summary summary
    cdef Parts whole = Parts(&summary, NULL, splat(1))
    cdef Py_ssize_t first = 0
    make_units(&units, spans, view, &rows.view, rows.view.y.n_columns, &output.view)
    make_summary(&summary, view, arena)
    make_reducer(&row_pass.reducer, &rows.view, view, arena)
    make_finisher(&finisher, view, &output.view, arena)
    if rows.view.codes:
        raise ValueError("periods in any order need a table of cells")
    if view.errors == HAC:
        make_room_for_cells(&finisher.residuals, view, output.view.most_lags, arena)
    row_pass.units, row_pass.timer = &units, SignalTimer(0)
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, &rows.view, first)
            summarize_problems(
                &row_pass.reducer, &units.lanes, units.used, &summary, &row_pass.timer
            )
            if view.errors == HAC:
                start_cells(&finisher.residuals, &units, &output.view)
            ridge = take_penalties(&finisher.solver, &units, &output.view)
            finish(&finisher, &whole, NULL, ridge, pass_over_rows, &row_pass)
            write_units(&finisher, &units, needs + first)
            first += LANES
    return result


def summarize_units(
    Rows rows not None, Model model not None, spans, double[:, ::1] records, bint check=False
):
    """Write the record of each span.

    Return a byte for each: what it needs before any merge. The bytes are all 0 unless `check` is
    set.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Reducer reducer
    cdef Solver solver
    cdef Summary summary
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t first = 0
    make_units(&units, spans, view, &rows.view, rows.view.y.n_columns, NULL)
    check_records(records, view, units.spans.count)
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    if check and not DOUBLE_DOUBLE:
        make_solver(&solver, view, arena)
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, &rows.view, first)
            summarize_problems(&reducer, &units.lanes, units.used, &summary, &timer)
            write_records(view, &records[first, 0], &summary, units.used)
            if check and not DOUBLE_DOUBLE:
                solve(&solver, &summary, splat(0), keep_basis=False)
                mark(needs + first, ~is_mergeable(&solver), units.used, MORE_PRECISION)
            first += LANES
    return result


ctypedef struct StoredSums:  # of a second pass that was made in pieces: a row for each lane
    const double* first
    int used


cdef int read_stored_sums(void* layout, Finisher* f) except -1 nogil:
    """The `SecondPass` of units whose sums Python has added up from pieces."""
    cdef const StoredSums* sums = <StoredSums*>layout
    cdef Py_ssize_t j, count = f.model.tile * f.residuals.n_sums
    cdef int lane
    for lane in range(LANES):
        for j in range(count):
            lanes_of(f.residuals.sums + j)[lane] = sums.first[lane % sums.used * count + j]
    take_sums(f)
    return 0


cdef inline mask is_scaled(const ModelView* model, const Summary* s) noexcept nogil:
    """The lanes whose summary has scales, which only double-double reads."""
    cdef mask scaled = ~equal(s.weight_scale[0], splat(1))
    cdef Py_ssize_t j
    for j in range(model.width):
        scaled |= ~equal(s.scale[j], splat(1))
    return scaled


def solve_records(
    Model model not None, Output output not None, const double[:, ::1] records, spans,
    Py_ssize_t n_targets, const double[:, ::1] sums=None,
):
    """Solve and store each unit from its record, and return what each still needs.

    `sums` has a row for each unit, from `residual_sums`, if a second pass was made.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Finisher finisher
    cdef Summary summary
    cdef Parts whole = Parts(&summary, NULL, splat(1))
    cdef StoredSums stored
    cdef vec ridge
    cdef SecondPass second_pass = NULL
    cdef Py_ssize_t first = 0
    make_units(&units, spans, view, NULL, n_targets, &output.view)
    check_records(records, view, units.spans.count)
    make_summary(&summary, view, arena)
    make_finisher(&finisher, view, &output.view, arena)
    if sums is not None:
        second_pass = read_stored_sums
        if (sums.shape[0], sums.shape[1]) != (
            units.spans.count, view.tile * finisher.residuals.n_sums
        ):
            raise ValueError("the sums belong to other units")
    elif needs_leverage(view):
        raise ValueError("these errors need the sums of a second pass")
    result = bytearray(units.spans.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < units.spans.count:
            take_units(&units, NULL, first)
            read_records(view, &summary, &records[first, 0], units.used)
            if second_pass:
                stored = StoredSums(&sums[first, 0], units.used)
            ridge = take_penalties(&finisher.solver, &units, &output.view)
            finish(&finisher, &whole, NULL, ridge, second_pass, &stored)
            if not DOUBLE_DOUBLE:
                finisher.accurate &= ~is_scaled(view, &summary)
            write_units(&finisher, &units, needs + first)
            first += LANES
    return result


cells_in_sums = SUM_CELLS  # where a target's sums count its cells; they end with the meat


def residual_sums(
    Rows rows not None, Model model not None, Output output not None,
    const double[:, ::1] record, span, double[:, :, ::1] cells=None, Py_ssize_t lags=0,
    Py_ssize_t stop=0,
):
    """Return the sums of a second pass over one piece of a unit, given the whole unit's record.

    Clustered and HAC errors sum the rows' scores in a *cell* for each period, and come in three
    forms:

    - For rows sorted by period, the cells are listed in `cells`, of shape (tile, 1 + rows, 2 +
      terms).
    - For periods in any order, `cells` is a table with a row for each period, and is added to.
    - If each row is its own period, `cells` is None. The meat is then that of the pairs of rows
      whose first row lies in the piece, given the `lags` and the position where the unit's rows
      `stop`.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Lanes parts
    cdef Reducer reducer
    cdef Solver solver
    cdef ResidualPass residuals
    cdef Summary summary
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t j
    cdef int lane
    cdef vec* spare = NULL
    cdef bint overlaps = view.errors == HAC and cells is None
    make_units(&units, span, view, &rows.view, rows.view.y.n_columns, &output.view)
    if units.spans.count != 1:
        raise ValueError("expected one span")
    check_records(record, view, 1)
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    make_solver(&solver, view, arena)
    make_residual_pass(&residuals, view, output.view.root != NULL, arena)
    take_units(&units, &rows.view, 0)
    spread_over_lanes(&parts, &units.lanes, 0, 0, units.lanes.length[0])
    if overlaps:
        if rows.view.periods or rows.view.codes or lags < 0 or not (
            units.lanes.start[0] + units.lanes.length[0] <= stop <= rows.view.n_positions
        ):
            raise ValueError("these rows need a table of cells")
        make_room_for_cells(&residuals, view, lags, arena)
        spare = <vec*>arena.take(view.tile * residuals.n_sums * sizeof(vec))
    elif view.errors == HAC:
        shape = view.tile, units.lanes.length[0] + 1, view.n_terms + 2
        if rows.view.codes:
            shape = view.tile, rows.view.n_codes, scattered_width(view.n_terms + 1)
        if (cells.shape[0], cells.shape[1], cells.shape[2]) != shape:
            raise ValueError("the table of cells belongs to another span")
        make_room_for_cells(&residuals, view, 0, arena)
        for j in range(view.tile):
            start_bartlett(residuals.bartlett + j, splat(0))
            residuals.bartlett[j].table = &cells[j, 0, 0]
            for lane in range(LANES):
                residuals.bartlett[j].cursor[lane] = parts.start[lane] - parts.start[0]
    with nogil:
        for lane in range(LANES):
            read_record(view, &summary, lane, &record[0, 0])
        solve(&solver, &summary, take_penalties(&solver, &units, &output.view), keep_basis=True)
        if overlaps:
            sum_with_overlaps(&residuals, &reducer, &solver, &parts, lags, stop, spare, &timer)
        else:
            add_residual_sums(&residuals, &reducer, &solver, &parts, &timer)
        for j in range(view.tile if cells is not None and residuals.bartlett else 0):
            lanes_of(residuals.sums + j * residuals.n_sums + SUM_CELLS)[0] = join_lists(
                residuals.bartlett + j, &parts
            )
    return [lane_sum(residuals.sums[j]) for j in range(view.tile * residuals.n_sums)]


def merge_records(
    Model model not None, const double[:, ::1] a, const double[:, ::1] b, double[:, ::1] out
):
    """Set out[i] to the summary of the rows of a[i] and b[i]. `out` may be `a` or `b`."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Merger merger
    cdef Summary left, right
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t first = 0, count = a.shape[0]
    cdef int used
    check_records(a, view, count)
    check_records(b, view, count)
    check_records(out, view, count)
    make_merger(&merger, view, arena)
    make_summary(&left, view, arena)
    make_summary(&right, view, arena)
    with nogil:
        while first < count:
            used = <int>min(LANES, count - first)
            read_records(view, &left, &a[first, 0], used)
            read_records(view, &right, &b[first, 0], used)
            merge(&merger, &left, &left, &right)
            write_records(view, &out[first, 0], &left, used)
            check_signals(&timer, block_cost(view) / 8)
            first += LANES


def move_to_zero(Model model not None, double[:, ::1] records):
    """Rewrite summaries in place so that the features' origins are 0."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Summary summary, empty
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t first = 0, count = records.shape[0]
    cdef int used
    check_records(records, view, count)
    make_summary(&summary, view, arena)
    make_summary(&empty, view, arena)
    with nogil:
        while first < count:
            used = <int>min(LANES, count - first)
            read_records(view, &summary, &records[first, 0], used)
            move_origin(view, &summary, empty.origin)
            write_records(view, &records[first, 0], &summary, used)
            check_signals(&timer, 30.0 * view.n_shifts * view.width)
            first += LANES


def check_mergeable(Model model not None, const double[:, ::1] records):
    """Return a byte for each record made in this precision: what it needs before any merge."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Solver solver
    cdef Summary summary
    cdef Py_ssize_t first = 0, count = records.shape[0]
    cdef int used
    check_records(records, view, count)
    result = bytearray(count)
    if DOUBLE_DOUBLE:
        return result
    make_summary(&summary, view, arena)
    make_solver(&solver, view, arena)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < count:
            used = <int>min(LANES, count - first)
            read_records(view, &summary, &records[first, 0], used)
            solve(&solver, &summary, splat(0), keep_basis=False)
            mark(needs + first, ~is_mergeable(&solver), used, MORE_PRECISION)
            first += LANES
    return result
