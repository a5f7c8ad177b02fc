# The entry points for several penalties on each summary: paths, and their errors on held-out rows.
# `penalties` is (2, candidates, records): ridges, then lassos. They are taken in `order`.

ctypedef struct Path:
    const double* penalties
    const int64_t* order
    Py_ssize_t n_candidates
    Py_ssize_t count


cdef int make_path(
    Path* path, const ModelView* model, const double[:, ::1] records,
    const double[:, :, ::1] penalties, const int64_t[::1] order,
) except -1:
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
    """Idle lanes repeat the last, and so add no coefficient to those that some lane has free."""
    cdef int lane, used = <int>min(LANES, left)
    for lane in range(LANES):
        read_record(model, s, lane, records + min(lane, used - 1) * record_size(model))
    return used


cdef inline vec take_candidate(
    Solver* solver, const Path* path, Py_ssize_t step, Py_ssize_t first
) noexcept nogil:
    """Give the solver its lasso, and return the ridge."""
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
    """Write each candidate's fit in its share of the output, at these entries; as fit_units."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Path path
    cdef Finisher f
    cdef Summary summary
    cdef Parts whole = Parts(&summary, NULL, splat(1))
    cdef Py_ssize_t places[LANES]
    cdef Py_ssize_t step, first = 0
    cdef mask accurate
    cdef int lane, used
    make_path(&path, view, records, penalties, order)
    cdef Py_ssize_t share = output.view.n_entries // path.n_candidates
    if entries.shape[0] != path.count or needs_leverage(view):
        raise ValueError("the entries belong to other records")
    for step in range(path.count):
        if not 0 <= entries[step] < share:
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
                        order[step] * share + entries[first + lane] if lane < used else -1
                    )
                write_target(&f.answer, &f.solver, 0, places)
            mark(needs + first, ~accurate, used, MORE_PRECISION)
            first += LANES
    return result


cdef vec held_out_error(const Solver* solver, const Summary* held, num* spare) noexcept nogil:
    """The root of the weighted mean squared error, for rows in the scales of the solver's own."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef Py_ssize_t j, n = model.n_terms
    cdef const num* local = over_given_terms(solver, solver.local, ~no_lanes(), spare)
    cdef num gap, level = sub(constant(0), local[0])
    cdef num* coef = spare + solver.n_slots
    for j in range(n + 1):
        gap = add(difference(held.origin[j], s.origin[j]), held.mean[j])
        if j == n:
            level = add(level, gap if model.intercept else centre_of(held, n))
        else:
            coef[j] = local[j + 1]
            level = mul_add(negated(coef[j]), gap, level)
    coef[n] = constant(-1)
    cdef vec squares = larger(rounded(quadratic_form(held.gram, coef, n + 1)), splat(0))
    squares = fmadd(rounded(level), rounded(level), squares / rounded(held.weight[0]))
    return square_root(squares) / solver.scale[n]


def score_path(
    Model model not None, const double[:, ::1] records, const double[:, :, ::1] penalties,
    const int64_t[::1] order, const double[:, ::1] held_out, double[:, ::1] errors,
):
    """errors[candidate, i] = that of the fit of records[i] on held_out[i]; as fit_units."""
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Path path
    cdef Solver solver
    cdef Merger merger
    cdef Summary training, held
    cdef const Summary* fitted = &merger.a if DOUBLE_DOUBLE else &training
    cdef const Summary* tested = &merger.b if DOUBLE_DOUBLE else &held
    cdef num* spare = <num*>arena.take(2 * (view.n_terms + 1) * sizeof(num))
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t step, first = 0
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
            if DOUBLE_DOUBLE:
                rescale(&merger, fitted, &training, &held)
                rescale(&merger, tested, &held, &training)
                if view.polynomial:
                    move_origin(view, tested, fitted.origin)
            accurate = ~no_lanes()
            for step in range(path.n_candidates):
                solve(&solver, fitted, take_candidate(&solver, &path, step, first), False)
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
    """Replace each span's ascending ranks among its usable rows by those rows' positions."""
    cdef Arena arena = Arena()
    cdef UnitLanes units
    cdef Block block
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t seen[LANES]
    cdef Py_ssize_t found[LANES]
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
