# The entry points that fit several penalties to each problem: a whole path, the error of each
# candidate on held-out rows, and two helpers of cross-validation. _solvers/lanes/ calls them.
#
# Problems arrive as *records*: summaries (means and centred cross-products of the terms and one
# target) stored as rows of float64, as summary.pxi defines them. Each SIMD lane takes one record.
# The candidates are solved in turn, and a lasso starts from the solution of the one before.
#
# `penalties` has the shape (2, candidates, records), with the ridges first and then the lassos.
# `order` lists the candidates in the order of solving. An *entry* is a place in the Output.
# fit_path and score_path return a byte for each record, which is MORE_PRECISION if float64 was not
# accurate enough. The caller then repeats that record in the double-double build.
#
# Solver is defined in solve.pxi, Finisher in finish.pxi, and Model and Output in ../model.pxd.

ctypedef struct PenaltyPath:
    const double* penalties
    const int64_t* order
    Py_ssize_t n_candidates
    Py_ssize_t count  # of records


cdef int make_path(
    PenaltyPath* path, const ModelView* model, const double[:, ::1] records,
    const double[:, :, ::1] penalties, const int64_t[::1] order,
) except -1:
    """Check the shapes of the arguments, and point `path` at them."""
    path.n_candidates, path.count = order.shape[0], penalties.shape[2]
    check_records(records, model, path.count)
    if (
        model.tile != 1 or penalties.shape[0] != 2 or penalties.shape[1] != path.n_candidates
        or not path.count or sorted(order) != list(range(max(path.n_candidates, 1)))
    ):
        raise ValueError("the penalties belong to other records")
    path.penalties, path.order = &penalties[0, 0, 0], &order[0]
    return 0


cdef inline int read_path_records(
    const ModelView* model, const Summary* s, const double* records, Py_ssize_t left
) noexcept nogil:
    """Read one record into each lane, of which `left` remain. Return the number of lanes used.

    Spare lanes repeat the last record. They then free the same coefficients, and add no work.
    """
    cdef int lane, used = <int>min(LANES, left)
    for lane in range(LANES):
        read_record(model, s, lane, records + min(lane, used - 1) * record_size(model))
    return used


cdef inline vec take_candidate(
    Solver* solver, const PenaltyPath* path, Py_ssize_t step, Py_ssize_t first
) noexcept nogil:
    """Give the solver the lasso of this step, for the records from `first`, and return the ridge.
    """
    cdef const double* ridges = path.penalties + path.order[step] * path.count
    cdef Py_ssize_t at
    cdef vec ridge
    cdef int lane
    for lane in range(LANES):
        at = min(first + lane, path.count - 1)
        lanes_of(&ridge)[lane] = ridges[at]
        lanes_of(&solver.lasso)[lane] = ridges[path.n_candidates * path.count + at]
    if solver.constrained:
        solver.constrained.is_warm = step > 0
    return ridge


def largest_lassos(Model model not None, const double[:, ::1] records, double[::1] out):
    """Write for each record the lasso at which an automatic path starts (see largest_lasso)."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Solver solver
    cdef Summary summary
    cdef Py_ssize_t first = 0, count = out.shape[0]
    cdef vec largest
    cdef int used
    check_records(records, view, count)
    if view.tile != 1 or not view.constrained:
        raise ValueError("expected a lasso with one target in each summary")
    make_summary(&summary, view, arena)
    make_solver(&solver, view, arena)
    with nogil:
        while first < count:
            used = read_path_records(view, &summary, &records[first, 0], count - first)
            largest_lasso(&solver, &summary, &largest)
            store_first(&out[first], largest, used)
            first += LANES


def fit_path(
    Model model not None, Output output not None, const double[:, ::1] records,
    const double[:, :, ::1] penalties, const int64_t[::1] order, const int64_t[::1] entries,
):
    """Fit every candidate to every record.

    The output has one equal section for each candidate. Record i goes to `entries[i]` of a section.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef PenaltyPath path
    cdef Finisher f
    cdef Summary summary
    cdef Parts whole = Parts(&summary, NULL, splat(1))
    cdef Py_ssize_t places[LANES]
    cdef Py_ssize_t step, first = 0
    cdef mask accurate
    cdef int lane, used
    make_path(&path, view, records, penalties, order)
    cdef Py_ssize_t entries_each = output.view.n_entries // path.n_candidates
    if entries.shape[0] != path.count or needs_leverage(view):
        raise ValueError("the entries belong to other records")
    for step in range(path.count):
        if not 0 <= entries[step] < entries_each:
            raise ValueError("an entry lies outside the output")
    make_summary(&summary, view, arena)
    make_finisher(&f, view, &output.view, arena)
    result = bytearray(path.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < path.count:
            used = read_path_records(view, &summary, &records[first, 0], path.count - first)
            accurate = ~no_lanes()
            for step in range(path.n_candidates):
                finish(&f, &whole, NULL, take_candidate(&f.solver, &path, step, first), NULL, NULL)
                accurate &= f.accurate
                if not lane_bits(accurate):
                    break
                for lane in range(LANES):
                    places[lane] = (
                        order[step] * entries_each + entries[first + lane] if lane < used else -1
                    )
                write_target(&f.answer, &f.solver, 0, places)
            mark(needs + first, ~accurate, used, MORE_PRECISION)
            first += LANES
    return result


cdef vec held_out_error(const Solver* solver, const Summary* held, num* spare) noexcept nogil:
    """Return the root of the weighted mean squared error of the solver's fit on held-out rows.

    `held` is the summary of those rows, in the same scales as the solver's summary. `spare` is
    scratch for two vectors of slots.
    """
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef Py_ssize_t j, n = model.n_terms
    cdef const num* local = over_given_terms(solver, solver.local, ~no_lanes(), spare)
    # The mean squared error is the variance of the residuals plus the square of their mean.
    cdef num gap, mean_residual = sub(constant(0), local[0])
    cdef num* coef = spare + solver.n_slots
    for j in range(n + 1):
        gap = add(difference(held.origin[j], s.origin[j]), held.mean[j])
        if j == n:
            mean_residual = add(mean_residual, gap if model.intercept else centre_of(held, n))
        else:
            coef[j] = local[j + 1]
            mean_residual = mul_add(negated(coef[j]), gap, mean_residual)
    coef[n] = constant(-1)
    cdef vec squares = larger(rounded(quadratic_form(held.gram, coef, n + 1)), splat(0))
    squares /= rounded(held.weight[0])
    squares = fmadd(rounded(mean_residual), rounded(mean_residual), squares)
    return square_root(squares) / solver.scale[n]


def score_path(
    Model model not None, const double[:, ::1] records, const double[:, :, ::1] penalties,
    const int64_t[::1] order, const double[:, ::1] held_out, double[:, ::1] errors,
):
    """Set errors[candidate, i] to the error on held_out[i] of the fit to records[i]."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef PenaltyPath path
    cdef Solver solver
    cdef Merger merger
    cdef Summary training, held
    cdef const Summary* fitted = &merger.a if DOUBLE_DOUBLE else &training
    cdef const Summary* tested = &merger.b if DOUBLE_DOUBLE else &held
    cdef num* spare = <num*>arena.take(2 * (view.n_terms + 1) * sizeof(num))
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t step, first = 0
    cdef vec ridge
    cdef mask accurate
    cdef int used
    make_path(&path, view, records, penalties, order)
    check_records(held_out, view, path.count)
    if errors.shape[0] != path.n_candidates or errors.shape[1] != path.count:
        raise ValueError("the errors belong to other records")
    make_summary(&training, view, arena)
    make_summary(&held, view, arena)
    make_merger(&merger, view, arena)
    make_solver(&solver, view, arena)
    result = bytearray(path.count)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < path.count:
            used = read_path_records(view, &training, &records[first, 0], path.count - first)
            read_path_records(view, &held, &held_out[first, 0], path.count - first)
            if DOUBLE_DOUBLE:  # each summary has its own powers of two, so bring them to the same
                rescale(&merger, fitted, &training, &held)
                rescale(&merger, tested, &held, &training)
                if view.polynomial:
                    move_origin(view, tested, fitted.origin)
            accurate = ~no_lanes()
            for step in range(path.n_candidates):
                ridge = take_candidate(&solver, &path, step, first)
                solve(&solver, fitted, ridge, keep_basis=False)
                if not DOUBLE_DOUBLE:
                    accurate &= is_accurate(&solver)
                    if not lane_bits(accurate):
                        break
                store_first(
                    &errors[order[step], first], held_out_error(&solver, tested, spare), used
                )
                check_signals(&timer, block_cost(view) * view.width / BLOCK_ROWS)
            mark(needs + first, ~accurate, used, MORE_PRECISION)
            first += LANES
    return result


def locate_rows(Rows rows not None, Model model not None, spans, int64_t[:, ::1] ranks):
    """Find where folds begin when some rows are dropped as missing.

    Each span is a range of rows. `ranks` (spans, borders) holds ascending counts of usable rows,
    and each count k is replaced by the position of the span's usable row number k.
    """
    cdef Arena arena = Arena()
    cdef UnitLanes units
    cdef Block block
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t seen[LANES]  # usable rows
    cdef Py_ssize_t found[LANES]  # ranks that have been replaced
    cdef Py_ssize_t row, done, count, first = 0
    cdef int lane, present
    make_units(&units, spans, &model.view, &rows.view, rows.view.y.n_columns, NULL)
    if ranks.shape[0] != units.spans.count or model.view.tile != 1:
        raise ValueError("the ranks belong to other spans")
    make_block(&block, &rows.view, 1, arena)
    with nogil:
        while first < units.spans.count:
            take_units(&units, &rows.view, first)
            for lane in range(LANES):
                seen[lane] = found[lane] = 0
            done = 0
            while done < longest(&units.lanes):
                count = min(longest(&units.lanes) - done, BLOCK_ROWS)
                pack(&block, &units.lanes, done, count)
                for row in range(count):
                    present = lane_bits(is_present(&block, row))
                    for lane in range(units.used):
                        if (present >> lane) & 1 and found[lane] < ranks.shape[1]:
                            if ranks[first + lane, found[lane]] == seen[lane]:
                                ranks[first + lane, found[lane]] = block.first[lane] + row
                                found[lane] += 1
                            seen[lane] += 1
                done += count
                check_signals(&timer, 10.0 * count * model.view.width)
            first += LANES
