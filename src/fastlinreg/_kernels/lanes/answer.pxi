# From a solver's scaled lanes to the caller's units, and into the arrays of the result.

from fastlinreg._kernels.model cimport (
    STATUS_NONFINITE, STATUS_RANK_DEFICIENT, STATUS_TOO_FEW_ROWS, Output, OutputView,
)

cdef enum:  # the cells of one target
    CELL_RESID_NORM
    CELL_UNEXPLAINED
    CELL_INFLATION
    CELL_COUNT
    CELL_RANK
    CELL_STATUS
    CELL_SCORE
    CELL_PARAMS  # k of them; then k errors, and where they are kept k local, the origin, the root

cdef enum:
    WRITE_AHEAD = 16

ctypedef fused integer:
    int8_t
    int32_t
    int64_t

ctypedef struct Answer:
    const OutputView* output
    bint extras  # the output keeps more than parameters, errors and statistics
    Py_ssize_t n_cells  # for each target
    vec* cells


cdef int make_answer(
    Answer* answer, const OutputView* output, const ModelView* model, Arena arena
) except -1:
    cdef Py_ssize_t k = output.n_params
    if (
        output.n_terms != model.n_terms or output.n_features != model.n_features
        or k != model.n_terms + model.intercept or (output.root and not output.local)
        or (output.local != NULL) != (output.origin != NULL)
        or (output.ridges or (output.root and is_robust(model))) and model.tile > 1
    ):
        raise ValueError("the output was made for another model")
    answer.output = output
    answer.extras = output.local != NULL or output.score != NULL
    answer.n_cells = CELL_PARAMS + 3 * k + model.n_features + (k * k if output.root else 0)
    answer.cells = <vec*>arena.take(model.tile * answer.n_cells * sizeof(vec))
    return 0


cdef inline vec in_user_units(
    const Solver* solver, vec value, Py_ssize_t slot, vec y_unit
) noexcept nogil:
    if not DOUBLED:
        return value
    return (value * solver.scale[slot - 1] if slot else value) * y_unit


cdef inline void fill_params(
    const Solver* solver, const num* slots, Py_ssize_t column, vec y_unit, mask solved, vec* out
) noexcept nogil:
    cdef Py_ssize_t slot, first = 1 - solver.model.intercept
    cdef vec value
    for slot in range(first, solver.n_slots):
        value = rounded(slots[slot] if slot else add(slots[0], widen(solver.origin[column])))
        out[slot - first] = choose(solved, in_user_units(solver, value, slot, y_unit), splat(NAN))


cdef void factor_meat(vec* meat, Py_ssize_t slots) noexcept nogil:
    """Cholesky in place, for a matrix that may be singular."""
    cdef Py_ssize_t i, j, k
    cdef vec left, pivot
    for i in range(slots):
        for j in range(i + 1):
            left = meat[triangle(i) + j]
            for k in range(j):
                left -= meat[triangle(i) + k] * meat[triangle(j) + k]
            pivot = meat[triangle(j) + j]
            if j < i:
                meat[triangle(i) + j] = keep(less(splat(0), pivot), left / pivot)
            else:
                meat[triangle(i) + j] = keep(less(pivot * splat(1e-14), left), square_root(left))


cdef void fill_root(
    const Solver* solver, vec* meat, vec factor, vec y_unit, vec* out
) noexcept nogil:
    cdef Py_ssize_t i, j, k, slots = solver.n_slots, first = 1 - solver.model.intercept
    cdef vec value
    if meat:
        factor_meat(meat, slots)
    for i in range(first, slots):
        for j in range(first, slots):
            value = rounded(solver.local_basis[i * slots + j])
            if meat:
                value = splat(0)
                for k in range(i, slots):
                    value += meat[triangle(k) + i] * rounded(solver.local_basis[k * slots + j])
            out[0] = in_user_units(solver, value * factor, j, y_unit)
            out += 1


cdef inline void fill_target(
    const Answer* answer, const Solver* solver, Py_ssize_t target, vec* sums
) noexcept nogil:
    """`sums` are those of a second pass, or NULL."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, k = model.n_terms + model.intercept, column = model.n_terms + target
    cdef Py_ssize_t slots = solver.n_slots, first = 1 - model.intercept
    cdef vec* cells = answer.cells + target * answer.n_cells
    cdef vec* out = cells + CELL_PARAMS
    cdef vec nan = splat(NAN), tss = solver.spread[column], rss = solver.rss[target]
    cdef vec y_unit = splat(1) / solver.scale[column] if DOUBLED else splat(1)
    cdef vec freedom = s.count[0] - solver.rank, factor, error
    cdef const vec* variance = solver.variance
    cdef mask finite = solver.finite & is_finite(tss)
    cdef mask solved = finite & solver.enough
    cdef bint robust = sums and is_robust(model)
    if DOUBLED:  # the parameters may pass the range of a float
        fill_params(solver, solver.plain + target * slots, column, y_unit, solved, out)
        for j in range(k):
            finite &= is_finite(out[j]) | ~solved
        solved &= finite
    if DOUBLED and sums:
        rss = keep(less(solver.size[target] * splat(1e-54), sums[SUM_RSS]), sums[SUM_RSS])
    rss = keep(~interpolates(solver), smaller(larger(rss, splat(0)), tss))

    cells[CELL_RESID_NORM] = choose(
        solved,
        square_root(rss) / square_root(s.weight_scale[0]) * y_unit if DOUBLED else square_root(rss),
        nan,
    )
    cells[CELL_UNEXPLAINED] = choose(solved, rss / tss, nan)
    cells[CELL_INFLATION] = choose(
        solved, choose(solver.singular, splat(INFINITY), solver.inflation), nan
    )
    cells[CELL_COUNT] = s.count[0]
    cells[CELL_RANK] = keep(solved, solver.rank)
    cells[CELL_STATUS] = choose(
        solved,
        keep(solver.singular, splat(STATUS_RANK_DEFICIENT)),
        choose(finite, splat(STATUS_TOO_FEW_ROWS), splat(STATUS_NONFINITE)),
    )
    if sums and answer.output.score:
        error = square_root(sums[SUM_SCORE])
        cells[CELL_SCORE] = choose(
            solved & equal(sums[SUM_LEVERED], splat(0)),
            error / square_root(s.weight_scale[0]) * y_unit if DOUBLED else error,
            splat(INFINITY),
        )
    fill_params(solver, solver.plain + target * slots, column, y_unit, solved, out)

    factor = rss / freedom
    if robust:
        variance = sums + SUM_VARIANCES
        factor = s.count[0] / freedom if model.errors == HC1 else splat(1)
        factor = keep(less(splat(0), rss), factor)
    factor = choose(solved & ~solver.penalised & less(splat(0), freedom), factor, nan)
    for j in range(first, slots):
        error = in_user_units(solver, square_root(variance[j] * factor), j, y_unit)
        out[k + j - first] = choose(solver.aliased[j], nan, error) if DOUBLED else error

    if answer.extras and answer.output.local:
        fill_params(solver, solver.local + target * slots, column, y_unit, solved, out + 2 * k)
        for j in range(model.n_features):
            out[3 * k + j] = choose(solved, solver.origin[j] / solver.scale[j], nan)
    if answer.extras and answer.output.root:
        if robust:
            factor = choose(equal(sums[SUM_LEVERED], splat(0)), factor, nan)
        fill_root(
            solver, sums + SUM_VARIANCES + slots if robust else NULL, square_root(factor), y_unit,
            out + 3 * k + model.n_features,
        )


cdef void fill_answer(
    const Answer* answer, const Solver* solver, const Inspector* inspector
) noexcept nogil:
    cdef Py_ssize_t target
    for target in range(solver.model.tile):
        fill_target(
            answer, solver, target,
            inspector.sums + target * inspector.n_sums if inspector else NULL,
        )


cdef inline void store_as(integer* out, vec values) noexcept nogil:
    cdef integer converted[LANES]
    cdef int lane
    for lane in range(LANES):
        converted[lane] = <integer>lanes_of(&values)[lane]
    memcpy(out, converted, sizeof(converted))


cdef inline void scatter(
    double* out, const Py_ssize_t* entries, const vec* cells, Py_ssize_t count
) noexcept nogil:
    """out[entry, :count] = the cells of its lane."""
    cdef vec square[LANES]
    cdef Py_ssize_t done = 0, width
    cdef int lane
    while done < count:
        width = min(count - done, LANES)
        for lane in range(LANES):
            square[lane] = cells[done + min(lane, width - 1)]
        transpose(square)
        for lane in range(LANES):
            if entries[lane] >= 0:
                store_first(out + entries[lane] * count + done, square[lane], width)
                prefetch(out + (entries[lane] + WRITE_AHEAD) * count + done)
        done += LANES


cdef inline void write_figures(
    const OutputView* output, const vec* cells, const Py_ssize_t* entries
) noexcept nogil:
    cdef Py_ssize_t entry = entries[0]
    cdef bint in_order = entry >= 0
    cdef int lane
    for lane in range(LANES):
        in_order &= entries[lane] == entry + lane
    if in_order:
        prefetch(output.resid_norm + entry + WRITE_AHEAD)
        prefetch(output.unexplained + entry + WRITE_AHEAD)
        prefetch(output.inflation + entry + WRITE_AHEAD)
        prefetch(output.n_obs + entry + WRITE_AHEAD)
        prefetch(output.rank + entry + WRITE_AHEAD)
        store(output.resid_norm + entry, cells[CELL_RESID_NORM])
        store(output.unexplained + entry, cells[CELL_UNEXPLAINED])
        store(output.inflation + entry, cells[CELL_INFLATION])
        store_as(output.n_obs + entry, cells[CELL_COUNT])
        store_as(output.rank + entry, cells[CELL_RANK])
        store_as(output.status + entry, cells[CELL_STATUS])
        return
    for lane in range(LANES):
        entry = entries[lane]
        if entry >= 0:
            output.resid_norm[entry] = lanes_of(cells + CELL_RESID_NORM)[lane]
            output.unexplained[entry] = lanes_of(cells + CELL_UNEXPLAINED)[lane]
            output.inflation[entry] = lanes_of(cells + CELL_INFLATION)[lane]
            output.n_obs[entry] = <int64_t>lanes_of(cells + CELL_COUNT)[lane]
            output.rank[entry] = <int32_t>lanes_of(cells + CELL_RANK)[lane]
            output.status[entry] = <int8_t>lanes_of(cells + CELL_STATUS)[lane]


cdef void write_target(
    const Answer* answer, const Solver* solver, Py_ssize_t target, const Py_ssize_t* entries
) noexcept nogil:
    """Store a target's answer from each lane at its entry, unless that is negative."""
    cdef OutputView output = answer.output[0]  # a copy, which no store can touch
    cdef const vec* cells = answer.cells + target * answer.n_cells
    cdef const vec* vectors = cells + CELL_PARAMS
    cdef Py_ssize_t j, k = output.n_params, n = output.n_terms
    cdef int lane
    write_figures(&output, cells, entries)
    scatter(output.params, entries, vectors, k)
    scatter(output.errors, entries, vectors + k, k)
    if DOUBLED and solver.n_nulls:
        for lane in range(LANES):
            if entries[lane] >= 0 and output.status[entries[lane]] == STATUS_RANK_DEFICIENT:
                for j in range(n):
                    output.aliased[entries[lane] * n + j] = (
                        lane_bits(solver.aliased[j + 1]) >> lane
                    ) & 1
    if output.local:
        scatter(output.local, entries, vectors + 2 * k, k)
        scatter(output.origin, entries, vectors + 3 * k, output.n_features)
    if output.root:
        scatter(output.root, entries, vectors + 3 * k + output.n_features, k * k)
    if output.score:
        scatter(output.score, entries, cells + CELL_SCORE, 1)


cdef inline void write_answer(
    const Answer* answer, const Solver* solver, const Py_ssize_t* problems,
    const Py_ssize_t* first_targets, Py_ssize_t n_targets,
) noexcept nogil:
    """Store the answers of each lane whose problem is not negative."""
    cdef Py_ssize_t entries[LANES]
    cdef Py_ssize_t target, column
    cdef int lane
    for target in range(solver.model.tile):
        for lane in range(LANES):
            column = first_targets[lane] + target
            entries[lane] = (
                problems[lane] * n_targets + column
                if problems[lane] >= 0 and column < n_targets else -1
            )
        write_target(answer, solver, target, entries)
