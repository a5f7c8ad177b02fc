# Ordinary fits of a few features: merged, solved and checked in one unrolled step (sizes.pxi).

cdef inline bint is_small(const Answer* answer, const ModelView* model) noexcept nogil:
    return (
        small_size(model) != 0 and model.intercept and model.errors == CLASSICAL
        and not answer.extras and not answer.output.ridges and answer.output.ridge == 0
    )


cdef inline void answer_as(
    int size, const Answer* given, const ModelView* shared, vec* first, vec* second, mask* safe
) noexcept nogil:
    cdef ModelView model = with_size(shared, size)
    cdef Answer answer = given[0]
    cdef Solver solver
    cdef Merger merger
    cdef Summary a = summary_at(&model, first), b, merged
    cdef vec memory[6 * (MAX_SMALL + 2) * (MAX_SMALL + 2)]
    model.intercept = True
    answer.extras = False
    merged = summary_at(&model, memory)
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
    with_up_to_8(small_size(model), answer_as, answer, model, s.count, second, &safe)
    return safe
