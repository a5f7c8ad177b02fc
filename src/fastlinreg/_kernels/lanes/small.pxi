# Ordinary fits of a few features: merged, solved and checked in one unrolled step (sizes.pxi).

cdef inline bint is_small(const Answer* answer, const ModelView* model, vec ridge) noexcept nogil:
    return (
        not DOUBLE_DOUBLE and 0 < model.n_terms <= MAX_SMALL and model.tile == 1
        and not model.ranges and not model.constrained
        and model.intercept and model.errors == CLASSICAL
        and not answer.extras and not lane_bits(less(splat(0), ridge))
    )


cdef inline void fix_constants(ModelView* model, int size, bint decays) noexcept nogil:
    """Write what is_small() found into a copy of the model, where the compiler can see it."""
    model.n_features = model.n_terms = size
    model.tile, model.width, model.ranges, model.intercept = 1, size + 1, False, True
    model.errors, model.decays = CLASSICAL, decays


cdef inline void answer_as(
    int size, bint decays, const Answer* given, const ModelView* shared, const Parts* rows,
    const Parts* recent_rows, const vec* cancellation, Py_ssize_t at, mask* safe,
) noexcept nogil:
    cdef ModelView model = shared[0]
    cdef Answer answer = given[0]
    cdef Solver solver
    cdef Merger merger
    cdef Summary a, b, merged, recent
    cdef vec memory[6 * (MAX_SMALL + 2) * (MAX_SMALL + 2)]
    cdef vec recent_memory[2 * (MAX_SMALL + 2) * (MAX_SMALL + 2)]
    cdef num scratch[2 * (MAX_SMALL + 1) * (MAX_SMALL + 1)]
    cdef vec sums[SUM_VARIANCES + MAX_SMALL + 1]
    fix_constants(&model, size, decays)
    answer.extras = False
    answer.cells += at * answer.n_cells
    a = summary_at(&model, rows.first.count + at * summary_size(&model))
    merged = summary_at(&model, memory)
    merger.model = &model
    merger.gap = <num*>(memory + summary_size(&model))
    lay_out_solver(&solver, &model, memory + summary_size(&model) + model.width)
    if decays or rows.second:
        b = summary_at(&model, rows.second.count + at * summary_size(&model))
        merge_into(&merger, &merged, &a, &b, False, &rows.decay if decays else NULL)
    else:
        copy_moments(&model, &merged, &a)
    solve_inline(&solver, &merged, False, splat(0), decays)
    safe[at] = can_answer(&answer, &solver, cancellation[at] if cancellation else splat(1))
    if decays:
        a = summary_at(&model, recent_rows.first.count)
        b = summary_at(&model, recent_rows.second.count)
        recent = summary_at(&model, recent_memory)
        merge_into(&merger, &recent, &a, &b, False, &recent_rows.decay)
        sum_decayed(&solver, &recent, sums, False, scratch, 1)
        safe[at] &= is_decay_accurate(&solver, &recent, sums)
    fill_target(&answer, &solver, 0, &sums[0] if decays else NULL)


cdef inline void answer_each(
    int size, const Answer* answer, const ModelView* model, const Parts* rows,
    const vec* cancellation, Py_ssize_t count, mask* safe,
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):  # gcc loses the constants if they are set outside the loop
        answer_as(size, False, answer, model, rows, NULL, cancellation, at, safe)


cdef void answer_small(
    const Answer* answer, const ModelView* model, const Parts* rows, const Parts* recent,
    const vec* cancellation, Py_ssize_t count, mask* safe,
) noexcept nogil:
    """As finish(), and tell which lanes are accurate. Without `recent`, take `count` summaries
    that lie one after another, as their cells will. `cancellation` is NULL, or has each one's."""
    if not DOUBLE_DOUBLE and recent:
        with_up_to_8(
            <int>model.n_terms, answer_as, True, answer, model, rows, recent, NULL, 0, safe
        )
    elif not DOUBLE_DOUBLE:
        with_up_to_8(
            <int>model.n_terms, answer_each, answer, model, rows, cancellation, count, safe
        )
