# Ordinary fits of up to MAX_SMALL features, merged, solved and checked without any loop.
#
# With so few features, the loops of the general solver cost more than their arithmetic. This file
# has no algorithm of its own. It calls the same inline functions (`merge_into`, `solve_inline`,
# `fill_target` and the guards) on a local copy of the model whose size and options are constants.
# `with_up_to_8` (sizes.pxi) does so once for each size, and the compiler then unrolls everything
# into registers. `finish` comes here whenever `is_small` holds, which is only in float64.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

cdef enum:
    SMALL_MEMORY = 6 * (MAX_SMALL + 2) * (MAX_SMALL + 2)  # vectors, for a summary and its solver


cdef inline bint is_small(const Answer* answer, const ModelView* model, vec ridge) noexcept nogil:
    """Whether the fit is ordinary: one target, an intercept, no penalty and classical errors."""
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


cdef inline void merge_as(
    int size, bint decays, const ModelView* shared, vec* out, const Parts* parts
) noexcept nogil:
    """Merge two parts into the summary at `out`, for a constant number of features."""
    cdef ModelView model = shared[0]
    cdef num gap[MAX_SMALL + 1]
    cdef Merger merger
    fix_constants(&model, size, decays)
    merger.model, merger.gap = &model, gap
    cdef Summary a = summary_at(&model, parts.first.count), merged = summary_at(&model, out)
    cdef Summary b = summary_at(&model, parts.second.count)
    merge_into(&merger, &merged, &a, &b, False, &parts.decay if decays else NULL)


cdef void merge_small(
    const ModelView* model, const Summary* out, const Parts* parts
) noexcept nogil:
    if not DOUBLE_DOUBLE:
        with_up_to_8(<int>model.n_terms, merge_as, False, model, out.count, parts)


cdef inline void solve_in(
    vec* memory, Solver* solver, const ModelView* model, const vec* given
) noexcept nogil:
    """Solve a summary with a solver that is laid out in `memory`, on the stack.

    The summary is first copied from `given` to the start of `memory`. Under a half-life it lies
    there already.
    """
    cdef Summary source = summary_at(model, <vec*>given), own = summary_at(model, memory)
    if not model.decays:
        copy_moments(model, &own, &source)
    lay_out_solver(solver, model, memory + summary_size(model))
    solve_inline(solver, &own, False, splat(0), model.decays)


cdef inline Answer answer_at(const Answer* given, Py_ssize_t at) noexcept nogil:
    """A copy of the answer that writes to set `at` of its cells, and leaves the errors squared."""
    cdef Answer answer = given[0]
    answer.extras, answer.squares = False, True
    answer.cells += at * answer.n_cells
    return answer


cdef inline void answer_decayed(
    int size, const Answer* given, const ModelView* shared, const Parts* rows,
    const Parts* recent_rows, mask* safe,
) noexcept nogil:
    """Merge, solve and check a window under a half-life."""
    cdef ModelView model = shared[0]
    cdef Answer answer = answer_at(given, 0)
    cdef Solver solver
    cdef vec memory[SMALL_MEMORY]
    cdef vec recent_memory[2 * (MAX_SMALL + 2) * (MAX_SMALL + 2)]
    cdef num scratch[2 * (MAX_SMALL + 1) * (MAX_SMALL + 1)]
    cdef vec sums[SUM_VARIANCES + MAX_SMALL + 1]
    fix_constants(&model, size, decays=True)
    merge_as(size, True, shared, memory, rows)
    solve_in(memory, &solver, &model, memory)
    merge_as(size, True, shared, recent_memory, recent_rows)
    cdef Summary recent = summary_at(&model, recent_memory)
    sum_decayed(&solver, &recent, sums, False, scratch, 1)
    fix_constants(&model, size, decays=True)  # again, since gcc has lost them by now
    fill_target(&answer, &solver, 0, sums)
    take_roots(answer.cells, size + 1)
    safe[0] = can_answer(&answer, &solver, splat(1)) & is_decay_accurate(&solver, &recent, sums)


cdef inline mask answer_plain(
    int size, const Answer* given, const ModelView* shared, const vec* summaries, Py_ssize_t at,
    const vec* cancellation,
) noexcept nogil:
    """Solve and check summary `at` of `summaries`, and return the lanes that are accurate."""
    cdef ModelView model = shared[0]
    cdef Answer answer = answer_at(given, at)
    cdef Solver solver
    cdef vec memory[SMALL_MEMORY]
    fix_constants(&model, size, decays=False)
    solve_in(memory, &solver, &model, summaries + at * summary_size(&model))
    fill_target(&answer, &solver, 0, NULL)
    if not cancellation:
        take_roots(answer.cells, size + 1)
    # The guards come last, to run beside those divisions and roots.
    return can_answer(&answer, &solver, cancellation[at] if cancellation else splat(1))


cdef inline void answer_each(
    int size, const Answer* answer, const ModelView* model, const vec* summaries,
    const vec* cancellation, Py_ssize_t count, mask* safe,
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):  # gcc loses the constants if they are set outside the loop
        safe[at] = answer_plain(size, answer, model, summaries, at, cancellation)


cdef void answer_small(
    const Answer* answer, const ModelView* model, const Parts* rows, const Parts* recent,
    const vec* cancellation, Py_ssize_t count, mask* safe,
) noexcept nogil:
    """Do what `finish` does, and write the accurate lanes to `safe`.

    `rows` may have two parts only if `recent` is given. For one summary, `cancellation` is NULL.
    Otherwise there are `count` summaries one after another, each with its own cancellation, cells
    and mask. The caller must then call `take_roots`, because here the next summary would wait for
    the square roots.
    """
    cdef int size = <int>model.n_terms
    if not DOUBLE_DOUBLE and recent:
        with_up_to_8(size, answer_decayed, answer, model, rows, recent, safe)
    elif not DOUBLE_DOUBLE:
        with_up_to_8(size, answer_each, answer, model, rows.first.count, cancellation, count, safe)
