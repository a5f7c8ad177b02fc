# Ordinary fits of a few features, where the loops of merging and solving cost more than their
# arithmetic. The same code is inlined once for each size: it unrolls, and works in registers.

cdef extern from *:
    """
    #define MAX_SMALL 8
    #define FLR_CASE(size, function, ...) case size: function(size, __VA_ARGS__); break;
    #define FLR_EXPAND(x) x
    #define call_with_size(size, ...) switch (size) { \\
        FLR_EXPAND(FLR_CASE(1, __VA_ARGS__)) FLR_EXPAND(FLR_CASE(2, __VA_ARGS__)) \\
        FLR_EXPAND(FLR_CASE(3, __VA_ARGS__)) FLR_EXPAND(FLR_CASE(4, __VA_ARGS__)) \\
        FLR_EXPAND(FLR_CASE(5, __VA_ARGS__)) FLR_EXPAND(FLR_CASE(6, __VA_ARGS__)) \\
        FLR_EXPAND(FLR_CASE(7, __VA_ARGS__)) FLR_EXPAND(FLR_CASE(8, __VA_ARGS__)) \\
        FLR_EXPAND(FLR_CASE(0, __VA_ARGS__)) }
    """
    enum: MAX_SMALL
    # function(size, ...), with the size as a constant
    void call_with_size(int size, ...) noexcept nogil


cdef inline int small_size(const ModelView* model) noexcept nogil:
    """The number of features of an ordinary small model, and 0 for any other."""
    if DOUBLED or model.tile > 1 or model.ranges or model.n_terms > MAX_SMALL:
        return 0
    return <int>model.n_terms


cdef inline ModelView with_size(const ModelView* model, int size) noexcept nogil:
    """The same model, in which the compiler sees what small_size() found."""
    cdef ModelView fixed = model[0]
    if size:
        fixed.n_features = fixed.n_terms = size
        fixed.tile = 1
        fixed.width = size + 1
        fixed.ranges = False
    return fixed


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
    if not size:
        return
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


cdef inline void copy_moments(
    const ModelView* model, const Summary* out, const Summary* s
) noexcept nogil:
    cdef Py_ssize_t i
    out.count[0] = s.count[0]
    out.depth[0] = s.depth[0]
    out.weight[0] = s.weight[0]
    for i in range(model.width):
        out.origin[i] = s.origin[i]
        out.mean[i] = s.mean[i]
    for i in range(triangle(model.width)):
        out.gram[i] = s.gram[i]


cdef mask answer_small(
    const Answer* answer, const ModelView* model, const Summary* s, const Summary* other
) noexcept nogil:
    """Fill the answer for a summary, or for two merged, and return the lanes that are accurate."""
    cdef mask safe = no_lanes()
    cdef vec* second = other.count if other else NULL
    call_with_size(small_size(model), answer_as, answer, model, s.count, second, &safe)
    return safe
