# `finish`: what every entry point does with a summary, whatever the layout of its problems.
#
# It solves the summary (solve.pxi), checks the solution (guards.pxi), lets the layout read the rows
# again if the errors need them (residual_pass.pxi), and fills the answer (answer.pxi). The caller
# then stores that answer with `write_answer`. `finish` is inlined into each layout's loop, since
# storing a million summaries between two kernels would cost more than solving them.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *summary*
# holds the count, means and centred cross-products of a problem's rows.

ctypedef struct Finisher:  # the memory that one thread needs to finish summaries
    const ModelView* model
    Solver solver
    Answer answer
    ResidualPass residuals
    Merger merger
    Summary merged
    # Under a half-life (decay.pxi):
    Summary recent
    Summary recent_over_basis
    num* scratch
    # What the last finish() found:
    bint has_sums  # whether `residuals` holds the sums of a second pass
    mask accurate  # the lanes whose answer needs no higher precision
    mask lacks_rss  # the lanes whose RSS has cancelled even in double-double

# A layout's own way to fill the residual sums, once the solver has the solution.
ctypedef int (*SecondPass)(void* layout, Finisher* finisher) except -1 nogil


cdef int make_finisher(
    Finisher* f, const ModelView* model, const OutputView* output, Arena arena
) except -1:
    """Allocate a solver, an answer and the sums of a second pass."""
    f.model = model
    make_solver(&f.solver, model, arena)
    f.solver.lasso = splat(output.lasso)
    make_answer(&f.answer, output, model, arena)
    make_residual_pass(&f.residuals, model, output.root != NULL, arena)
    if DOUBLE_DOUBLE and output.null_test:
        f.solver.null_mix = <num*>arena.take(f.solver.n_slots * sizeof(num))
    return 0


cdef int make_room_for_parts(Finisher* f, Arena arena) except -1:
    """Allocate what a layout needs if its summaries come in two parts, as windows do."""
    make_merger(&f.merger, f.model, arena)
    make_summary(&f.merged, f.model, arena)
    if f.model.decays:
        make_summary(&f.recent, f.model, arena)
        make_summary(&f.recent_over_basis, f.model, arena)
        f.scratch = <num*>arena.take(2 * f.solver.n_slots * f.solver.n_slots * sizeof(num))
    return 0


cdef inline const Summary* merge_parts(
    Finisher* f, const Summary* room, const Parts* parts
) noexcept nogil:
    """Return the summary of both parts: the first part itself, or their merge in `room`."""
    if not parts.second:
        return parts.first
    if f.model.decays:
        merge_decayed(&f.merger, room, parts.first, parts.decay, parts.second)
    else:
        merge(&f.merger, room, parts.first, parts.second)
    return room


cdef void start_sums(Finisher* f) noexcept nogil:
    """Copy the first target's sums to the others, and give each the RSS that the solver found."""
    cdef ResidualPass* residuals = &f.residuals
    cdef Py_ssize_t target
    for target in range(f.model.tile):
        if target:
            memcpy(
                residuals.sums + target * residuals.n_sums, residuals.sums,
                residuals.n_sums * sizeof(vec),
            )
        residuals.sums[target * residuals.n_sums + SUM_RSS] = f.solver.rss[target]
    f.has_sums = True


cdef void sum_from_recent(Finisher* f, const Summary* recent) noexcept nogil:
    """Under a half-life, fill the sums of a second pass from the `recent` summary (decay.pxi)."""
    cdef const Solver* solver = &f.solver
    cdef const Summary* aligned = recent
    if DOUBLE_DOUBLE and f.model.polynomial:
        move_origin(f.model, recent, solver.given.origin)
    if has_changed_basis(solver):
        aligned = &f.recent_over_basis
        rewrite_summary(solver, aligned, recent)
    sum_decayed(solver, aligned, f.residuals.sums, f.residuals.keep_meat, f.scratch, NUM_TILE)
    if not DOUBLE_DOUBLE:
        f.accurate &= is_decay_accurate(solver, recent, f.residuals.sums)
    start_sums(f)


cdef inline int finish(
    Finisher* f, const Parts* rows, const Parts* recent, vec ridge, SecondPass second_pass,
    void* layout,
) except -1 nogil:
    """Solve the summary of `rows` in each lane, and fill `f.answer` and the flags of `f`.

    Under a half-life, `recent` may summarise the same rows at half the half-life; otherwise it is
    NULL. Unless `second_pass` is NULL, it is called with `layout` once the solver has its solution.
    """
    cdef const ModelView* model = f.model
    cdef Solver* solver = &f.solver
    cdef Parts whole = Parts(&f.merged, NULL, splat(1))
    f.has_sums, f.lacks_rss = False, no_lanes()
    if is_small(&f.answer, model, ridge) and model.decays == (recent != NULL):
        if rows.second and not recent:
            merge_small(model, &f.merged, rows)
            rows = &whole
        answer_small(&f.answer, model, rows, recent, NULL, 1, &f.accurate)
        return 0
    cdef const Summary* summary = merge_parts(f, &f.merged, rows)
    cdef const Summary* recent_summary = merge_parts(f, &f.recent, recent) if recent else NULL
    if DOUBLE_DOUBLE and recent:
        clear_decayed(model, summary, recent_summary)
        solver.recent = recent_summary
    solve(solver, summary, ridge, needs_leverage(model) or f.answer.output.root != NULL)
    require_origins(&f.answer, solver)
    f.accurate = ~no_lanes() if DOUBLE_DOUBLE else can_answer(&f.answer, solver, splat(1))
    if DOUBLE_DOUBLE:
        f.lacks_rss = needs_residuals(solver)
    if recent:
        sum_from_recent(f, recent_summary)
    if second_pass:
        second_pass(layout, f)
    f.answer.unmeasured = f.lacks_rss
    fill_answer(&f.answer, solver, &f.residuals if f.has_sums else NULL)
    return check_signals(&solver.timer, block_cost(model) * model.width / BLOCK_ROWS)


cdef inline void take_sums(Finisher* f) noexcept nogil:
    """Note that a pass over the rows has filled the residual sums."""
    f.has_sums, f.lacks_rss = True, no_lanes()
    if not DOUBLE_DOUBLE:
        f.accurate &= are_residual_sums_accurate(&f.residuals, &f.solver)
