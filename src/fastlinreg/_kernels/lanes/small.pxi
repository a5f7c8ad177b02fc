# Ordinary fits of a few features: merged, solved and checked in one unrolled step (sizes.pxi).

cdef inline bint is_small(const Answer* answer, const ModelView* model) noexcept nogil:
    return (
        not DOUBLED and 0 < model.n_terms <= MAX_SMALL and model.tile == 1 and not model.ranges
        and model.intercept and model.errors == CLASSICAL
        and not answer.extras and not answer.output.ridges and answer.output.ridge == 0
    )


cdef inline void answer_as(
    int size, const Answer* given, const ModelView* shared, vec* first, vec* second, mask* safe
) noexcept nogil:
    cdef ModelView model = shared[0]
    cdef Answer answer = given[0]
    cdef Solver solver
    cdef Merger merger
    cdef Summary a, b, merged
    cdef vec memory[6 * (MAX_SMALL + 2) * (MAX_SMALL + 2)]
    # What is_small() found, as constants for the compiler.
    model.n_features = model.n_terms = size
    model.tile, model.width, model.ranges, model.intercept = 1, size + 1, False, True
    answer.extras = False
    a, merged = summary_at(&model, first), summary_at(&model, memory)
    merger.model = &model
    merger.gap = <num*>(memory + summary_size(&model))
    lay_out_solver(&solver, &model, memory + summary_size(&model) + model.width)
    if second:
        b = summary_at(&model, second)
        merge_into(&merger, &merged, &a, &b, False)
    else:
        copy_moments(&model, &merged, &a)
    solve_inline(&solver, &merged, False, splat(0), False)
    safe[0] = is_accurate(&solver)
    fill_target(&answer, &solver, 0, NULL)


cdef mask answer_small(
    const Answer* answer, const ModelView* model, const Summary* s, const Summary* other
) noexcept nogil:
    """Fill the answer for a summary, or for two merged, and return the lanes that are accurate."""
    cdef mask safe = no_lanes()
    cdef vec* second = other.count if other else NULL
    if not DOUBLED:
        with_up_to_8(<int>model.n_terms, answer_as, answer, model, s.count, second, &safe)
    return safe
