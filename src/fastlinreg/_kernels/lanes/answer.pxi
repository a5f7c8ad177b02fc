# From a solver's lanes to the caller's units, and from there into the arrays of `Estimates`.
#
# There are two steps. `fill_answer` derives every figure of a fit from the `Solver` (solve.pxi) and
# from the sums of any second pass (residual_pass.pxi). It puts each figure in a *cell*, a vector
# with one problem in each lane. `write_target` then transposes the cells into the output, where
# each *entry* (one target of one problem) has its own row. Kernels that need no `Solver`, such as
# targets.pxi and dual.pxi, fill the cells themselves and share the second step.
#
# `OutputView` (model.pxd) points at the arrays, which _estimates.py describes. With k parameters, a
# target's cells are:
#
#     CELL_RESID_NORM ... CELL_TARGET_ORIGIN | params (k) | errors (k) | negligible (k) |
#     local (slots) | origin (features) | null test (2 * slots) | root (k * slots)
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double. A *slot* is the
# constant or one term.

from fastlinreg._estimates import NeedsOriginsError

from fastlinreg._kernels.model cimport (
    STATUS_NONFINITE, STATUS_NOT_CONVERGED, STATUS_RANK_DEFICIENT, STATUS_TOO_FEW_ROWS, Output,
    OutputView,
)

cdef enum:  # the cells of one target
    CELL_RESID_NORM
    CELL_UNEXPLAINED
    CELL_INFLATION
    CELL_COUNT
    CELL_RANK
    CELL_STATUS
    CELL_SCORE
    CELL_N_CELLS
    CELL_SPANS_CONSTANT
    CELL_DF_RESID
    CELL_EFFECTIVE_ROWS
    CELL_RSS_DIVISOR
    CELL_TARGET_ORIGIN
    CELL_PARAMS  # the first parameter; the `at_` fields of Answer locate the later cells

cdef enum:
    WRITE_AHEAD = 16  # entries of the output that are prefetched ahead of the writes

cdef extern from *:
    """
    /* An RSS measured on the rows that is under this share of its size is an exact 0. */
    #define ZERO_RSS 1e-54
    /* A parameter under this part of what rounding could explain is our own error on an exact 0. */
    #define ZERO_PARAMETER 1e-12
    """
    const double ZERO_RSS, ZERO_PARAMETER

ctypedef fused stored:
    double
    int8_t
    int32_t
    int64_t

ctypedef struct Answer:
    const OutputView* output
    bint extras  # the output keeps more than parameters, errors and statistics
    bint squares  # the cells of the residual norm and the errors are left squared; float64 only
    mask unmeasured  # the lanes whose RSS comes from the summary, and not from the rows
    Py_ssize_t n_cells  # for each target
    Py_ssize_t at_negligible, at_local, at_origin, at_null_test, at_root
    vec* cells
    num* spare  # room for a vector of slots
    vec* spare_meat  # room for a triangle of slots, if the errors are a sandwich


cdef int make_answer(
    Answer* answer, const OutputView* output, const ModelView* model, Arena arena
) except -1:
    """Check that the output suits the model, and allocate the cells."""
    cdef Py_ssize_t k = output.n_params, slots = model.n_terms + 1
    if (
        output.n_terms != model.n_terms or output.n_features != model.n_features
        or k != model.n_terms + model.intercept
        or ((output.root or output.null_test) and not output.local)
        or not (output.local != NULL) == (output.origin != NULL) == (output.target_origin != NULL)
        or model.tile > 1 and (
            output.ridges or output.lassos or (output.root and has_sandwich(model))
        )
        or model.errors == HAC and not (output.lags and output.n_cells)
        or (output.effective_rows != NULL) != (output.rss_divisor != NULL)
        or not (output.negligible and output.noise)
        or not (model.intercept or output.spans_constant)
        or model.decays and not (output.df_resid and output.effective_rows and output.rss_divisor)
    ):
        raise ValueError("the output was made for another model")
    answer.output = output
    answer.extras = output.local != NULL or output.score != NULL
    answer.squares, answer.unmeasured = False, no_lanes()
    answer.at_negligible = CELL_PARAMS + 2 * k
    answer.at_local = answer.at_negligible + k
    answer.at_origin = answer.at_local + slots
    answer.at_null_test = answer.at_origin + model.n_features
    answer.at_root = answer.at_null_test + 2 * slots
    answer.n_cells = answer.at_root + (k * slots if output.root else 0)
    answer.spare = <num*>arena.take(2 * slots * sizeof(num))
    answer.spare_meat = <vec*>arena.take(has_sandwich(model) * triangle(slots) * sizeof(vec))
    answer.cells = <vec*>arena.take(model.tile * answer.n_cells * sizeof(vec))
    for k in range(model.tile):
        answer.cells[k * answer.n_cells + CELL_N_CELLS] = splat(0)
    return 0


cdef inline mask can_answer(
    const Answer* answer, const Solver* solver, vec cancellation
) noexcept nogil:
    """The lanes whose answer in float64 may stand.

    Data far from zero may only be answered if the output keeps a local basis.
    """
    cdef mask safe = is_accurate_after(solver, cancellation)
    if answer.extras and answer.output.local:
        return safe
    return safe & ~(is_far_from_zero(solver) & solver.enough)


cdef inline int require_origins(const Answer* answer, const Solver* solver) except -1 nogil:
    """Raise NeedsOriginsError if a lane needs a local basis that the output does not keep."""
    if DOUBLE_DOUBLE and not answer.output.local and lane_bits(
        is_far_from_zero(solver) & solver.enough & solver.finite
    ):
        with gil:
            raise NeedsOriginsError
    return 0


cdef inline vec in_user_units(
    const Solver* solver, vec value, Py_ssize_t slot, vec y_unit
) noexcept nogil:
    """Undo the scales of a slot's parameter or error. `y_unit` is 1 / the target's scale."""
    if not DOUBLE_DOUBLE:
        return value
    return (value * solver.scale[slot - 1] if slot else value) * y_unit


cdef inline void fill_params(
    const Solver* solver, const num* slots, Py_ssize_t column, vec y_unit, mask solved, vec* out
) noexcept nogil:
    """Write raw parameters in the caller's units; NaN in the lanes that are not `solved`."""
    cdef Py_ssize_t slot, first = 1 - solver.model.intercept
    cdef vec value
    for slot in range(first, solver.n_slots):
        value = rounded(slots[slot] if slot else add(slots[0], widen(solver.origin[column])))
        out[slot - first] = blend(solved, in_user_units(solver, value, slot, y_unit), splat(NAN))


cdef void variances_from_meat(const Solver* solver, const vec* factor, vec* out) noexcept nogil:
    """Write the variance of each raw parameter to `out`, from the Cholesky factor of the meat."""
    cdef Py_ssize_t i, j, k, slots = solver.n_slots
    cdef num part
    for j in range(slots):
        out[j] = splat(0)
        for i in range(slots):
            part = constant(0)
            for k in range(i, slots):
                part = mul_add(
                    widen(factor[triangle(k) + i]), solver.raw_basis[k * slots + j], part
                )
            out[j] = fmadd(rounded(part), rounded(part), out[j])


cdef void fill_local(
    const Answer* answer, const Solver* solver, Py_ssize_t target, vec y_unit, mask solved,
    vec* cells,
) noexcept nogil:
    """Fill the cells of the local basis: the same fit about origins near the data."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef Py_ssize_t j, column = model.n_terms + target
    cdef mask shifted = has_origins(solver)
    cdef const num* local = over_given_terms(
        solver, solver.local + target * solver.n_slots, shifted, answer.spare
    )
    cdef vec nan = splat(NAN), y_origin = masked(shifted, s.origin[column]), value
    for j in range(solver.n_slots):
        value = rounded(local[j] if j or model.intercept else sub(local[0], widen(y_origin)))
        cells[answer.at_local + j] = blend(solved, in_user_units(solver, value, j, y_unit), nan)
    for j in range(model.n_features):
        value = masked(shifted, s.origin[j]) / solver.scale[j]
        cells[answer.at_origin + j] = blend(solved, value, nan)
    cells[CELL_TARGET_ORIGIN] = blend(solved, y_origin * y_unit, nan)
    if answer.output.null_test:
        fill_null_test(answer, solver, shifted, cells + answer.at_null_test)


cdef void fill_null_test(
    const Answer* answer, const Solver* solver, mask shifted, vec* out
) noexcept nogil:
    """Fill the two vectors by which `rank.is_undetermined` tests a new row.

    They are zeros if no lane is singular.
    """
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.given
    cdef Py_ssize_t j, slots = solver.n_slots
    memset(out, 0, 2 * slots * sizeof(vec))
    if not (DOUBLE_DOUBLE and solver.n_nulls):
        return
    cdef const num* mix = over_given_terms(solver, solver.null_mix, shifted, answer.spare)
    cdef const vec* noise = solver.carried_noise if has_changed_basis(solver) else solver.noise
    cdef vec squares, margin = splat(model.null_margin) * square_root(splat(slots) - solver.rank)
    out[slots] = margin
    for j in range(slots):
        out[j] = masked(solver.singular, in_user_units(solver, rounded(mix[j]), j, splat(1)))
    for j in range(model.n_terms):
        squares = blend(shifted, squares_about_origin(s, j), total_squares(s, j))
        out[slots + 1 + j] = masked(
            less(noise[j], squares),
            margin * square_root(rounded(s.weight[0]) / squares) * solver.scale[j],
        )


cdef inline mask has_origins(const Solver* solver) noexcept nogil:
    """The lanes whose local basis is not about zero."""
    if solver.model.intercept or has_changed_basis(solver):
        return ~no_lanes()
    return is_far_from_zero(solver)


cdef void fill_root(
    const Answer* answer, const Solver* solver, vec* meat, vec factor, vec y_unit, vec* out
) noexcept nogil:
    """Fill the root R of the local parameters' covariance, R'R.

    Its rows are the orthonormal basis, mixed by the Cholesky factor of `meat` unless that is NULL,
    and multiplied by `factor`.
    """
    cdef Py_ssize_t i, j, k, slots = solver.n_slots
    cdef mask shifted = has_origins(solver)
    cdef const num* row
    cdef num* mixed = answer.spare + slots
    if solver.constrained:
        for j in range(answer.output.n_params * slots):
            out[j] = splat(NAN)
        return
    if meat and solver.model.errors != HAC:
        factor_meat(meat, slots, answer.spare_meat)
    for i in range(1 - solver.model.intercept, slots):
        row = solver.local_basis + i * slots
        if meat:
            row = <num*>memset(mixed, 0, slots * sizeof(num))
            for k in range(i, slots):
                add_multiple(
                    mixed, widen(meat[triangle(k) + i]), solver.local_basis + k * slots, k + 1
                )
        if DOUBLE_DOUBLE and solver.n_nulls and not solver.model.polynomial:
            row = <num*>memmove(mixed, row, slots * sizeof(num))
            to_raw_basis(solver, mixed, answer.spare, slots - 1)
            shorten(solver, mixed, answer.spare)
        row = over_given_terms(solver, row, shifted, answer.spare)
        for j in range(slots):
            out[0] = in_user_units(solver, rounded(row[j]) * factor, j, y_unit)
            out += 1


cdef void mark_negligible(
    const Answer* answer, const Solver* solver, Py_ssize_t target, vec rss, vec y_unit,
    mask solved, vec* cells,
) noexcept nogil:
    """In a perfect fit, flag the parameters that the rounding of y could have moved from 0."""
    cdef Py_ssize_t j, first = 1 - solver.model.intercept
    cdef vec noise = rounding_of_fit(solver, target), reach, size
    cdef mask perfect = solved & ~solver.penalised & ~interpolates(solver) & at_most(rss, noise)
    cdef vec* param
    for j in range(first, solver.n_slots):
        param = cells + CELL_PARAMS + j - first
        size = absolute(param[0])
        reach = in_user_units(solver, square_root(noise * solver.variance[j]), j, y_unit)
        cells[answer.at_negligible + j - first] = masked(perfect & at_most(size, reach), splat(1))
        # What is left of an exact 0 by our own arithmetic would lie outside its interval.
        param[0] = masked(~(perfect & at_most(size, reach * splat(ZERO_PARAMETER))), param[0])


cdef inline const mask* aliased_of(const Solver* solver, Py_ssize_t target) noexcept nogil:
    """For each slot, the lanes in which the data do not determine this target's parameter."""
    if solver.constrained:
        return solver.constrained.aliased + target * solver.n_slots
    return solver.aliased


cdef inline vec root_for(const Answer* answer, vec square) noexcept nogil:
    return square if answer.squares else square_root(square)


cdef inline void take_roots(vec* cells, Py_ssize_t n_params) noexcept nogil:
    """Take the square roots of the cells that were left squared (see `Answer.squares`)."""
    cdef Py_ssize_t j
    cells[CELL_RESID_NORM] = square_root(cells[CELL_RESID_NORM])
    for j in range(CELL_PARAMS + n_params, CELL_PARAMS + 2 * n_params):
        cells[j] = square_root(cells[j])


cdef inline void fill_target(
    const Answer* answer, const Solver* solver, Py_ssize_t target, vec* sums
) noexcept nogil:
    """Fill the cells of one target. `sums` are those of a second pass, or NULL."""
    cdef const ModelView* model = solver.model
    cdef const Summary* s = &solver.summary
    cdef Py_ssize_t j, k = model.n_terms + model.intercept, column = model.n_terms + target
    cdef Py_ssize_t slots = solver.n_slots, first = 1 - model.intercept
    cdef vec* cells = answer.cells + target * answer.n_cells
    cdef vec* out = cells + CELL_PARAMS
    cdef vec nan = splat(NAN), tss = solver.spread[column], rss = solver.rss[target]
    cdef vec y_unit = splat(1) / solver.scale[column] if DOUBLE_DOUBLE else splat(1)
    cdef vec n_rows = s.count[0], df_resid, divisor, factor, error
    cdef const vec* variance = solver.variance
    cdef mask finite = solver.finite & is_finite(tss)
    cdef mask solved = finite & solver.enough
    cdef bint sandwich = sums and has_sandwich(model)
    if DOUBLE_DOUBLE:  # the parameters may pass the range of a float
        fill_params(solver, solver.raw + target * slots, column, y_unit, solved, out)
        for j in range(k):
            finite &= is_finite(out[j]) | ~solved
        solved &= finite
    cdef mask unresolved = no_lanes()
    if DOUBLE_DOUBLE and sums:
        rss = masked(less(solver.size[target] * splat(ZERO_RSS), sums[SUM_RSS]), sums[SUM_RSS])
    if DOUBLE_DOUBLE:
        unresolved = is_unresolved(solver, target) & answer.unmeasured
    if solver.constrained:  # a constraint may fit worse than the mean does
        rss, tss = larger(rss, splat(0)), blend(less(splat(0), tss), tss, nan)
    else:
        rss = masked(~interpolates(solver), smaller(larger(rss, splat(0)), tss))

    # The figures of the fit as a whole.
    cells[CELL_RESID_NORM] = blend(
        solved & ~unresolved,
        (square_root(rss) / square_root(s.weight_scale[0]) * y_unit if DOUBLE_DOUBLE
         else root_for(answer, rss)),
        nan,
    )
    if not model.intercept:
        cells[CELL_SPANS_CONSTANT] = masked(solved & solver.spans_constant, splat(1))
        tss = blend(
            solver.spans_constant,
            blend(is_constant(s, column, EXACTLY_CONSTANT), nan, centred_squares(s, column)), tss,
        )
    cells[CELL_UNEXPLAINED] = blend(solved, rss / tss, nan)
    cells[CELL_INFLATION] = blend(
        solved, blend(solver.singular, splat(INFINITY), solver.inflation), nan
    )
    cells[CELL_COUNT] = s.count[0]
    cells[CELL_RANK] = masked(solved, solver.rank)
    cells[CELL_STATUS] = blend(
        solved,
        masked(solver.singular, splat(STATUS_RANK_DEFICIENT)),
        blend(finite, splat(STATUS_TOO_FEW_ROWS), splat(STATUS_NONFINITE)),
    )
    if solver.constrained:
        cells[CELL_STATUS] = blend(
            solved & solver.constrained.figures[target].unverified, splat(STATUS_NOT_CONVERGED),
            cells[CELL_STATUS],
        )
    if sums and answer.output.score:
        error = square_root(sums[SUM_SCORE])
        cells[CELL_SCORE] = blend(
            solved & equal(sums[SUM_LEVERED], splat(0)),
            error / square_root(s.weight_scale[0]) * y_unit if DOUBLE_DOUBLE else error,
            splat(INFINITY),
        )
    fill_params(solver, solver.raw + target * slots, column, y_unit, solved, out)

    if DOUBLE_DOUBLE:
        mark_negligible(answer, solver, target, rss, y_unit, solved, cells)

    # The degrees of df_resid, and the factor that turns `variance` into squared standard errors.
    if model.decays and sums:
        n_rows = effective_rows_of(sums)
    divisor = df_resid = n_rows - solver.rank
    if solver.any_penalty:
        df_resid = blend(solver.penalised, larger(n_rows - solver.hat_trace, splat(0)), df_resid)
    if model.decays and sums:
        divisor = sums[SUM_DECAY] - sums[SUM_DECAYED_LEVERAGE]
        if solver.constrained:  # as if all rows had the same leverage
            divisor = sums[SUM_DECAY] * (splat(1) - solver.hat_trace / n_rows)
        cells[CELL_EFFECTIVE_ROWS] = blend(solved, n_rows, nan)
        cells[CELL_RSS_DIVISOR] = blend(solved, divisor, nan)
    cells[CELL_DF_RESID] = blend(solved, df_resid, nan)
    factor = rss / divisor
    if sandwich:
        variance = sums + SUM_VARIANCES
        if model.errors == HAC:  # its small-sample factor is applied later
            factor_meat(sums + SUM_VARIANCES + slots, slots, answer.spare_meat)
            variances_from_meat(solver, sums + SUM_VARIANCES + slots, sums + SUM_VARIANCES)
            cells[CELL_N_CELLS] = sums[SUM_CELLS]
        if is_robust(model):
            factor = n_rows / df_resid if model.errors == HC1 else splat(1)
            factor = masked(less(splat(0), rss), factor)
            for j in range(first, slots):
                sums[SUM_VARIANCES + j] = unless_rounding(
                    variance[j], solver.variance[j], rss / df_resid,
                    variance + slots if model.errors == HAC else NULL, slots,
                )
    factor = blend(
        solved & ~unresolved & ~solver.penalised & less(splat(0), df_resid)
        & less(solver.rank, s.count[0]),
        factor, nan,
    )
    for j in range(first, slots):
        error = in_user_units(solver, root_for(answer, variance[j] * factor), j, y_unit)
        out[k + j - first] = (
            blend(aliased_of(solver, target)[j], nan, error) if DOUBLE_DOUBLE else error
        )

    if answer.extras and answer.output.local:
        fill_local(answer, solver, target, y_unit, solved, cells)
    if answer.extras and answer.output.root:
        if sandwich:
            factor = blend(equal(sums[SUM_LEVERED], splat(0)), factor, nan)
        fill_root(
            answer, solver, sums + SUM_VARIANCES + slots if sandwich else NULL,
            square_root(factor), y_unit, cells + answer.at_root,
        )


cdef void fill_answer(
    const Answer* answer, Solver* solver, const ResidualPass* residuals
) noexcept nogil:
    """Fill the cells of every target. `residuals` is NULL if there was no second pass."""
    cdef Py_ssize_t target
    for target in range(solver.model.tile):
        if solver.constrained:
            take_figures(solver, target)
        fill_target(
            answer, solver, target,
            residuals.sums + target * residuals.n_sums if residuals else NULL,
        )


cdef inline void store_as(stored* out, vec values) noexcept nogil:
    """Store a vector of whole numbers, or of floats, in the type of `out`."""
    cdef int lane
    if stored is double:
        store(out, values)
    elif stored is int64_t:
        store(out, bits_of_count(values))
    elif stored is int8_t:
        store_bytes(out, values)
    else:
        for lane in range(LANES):
            out[lane] = <stored>lanes_of(&values)[lane]


cdef inline void scatter(
    double* out, const Py_ssize_t* entries, const vec* cells, Py_ssize_t count
) noexcept nogil:
    """Write each lane's `count` cells to row `entries[lane]` of `out`.

    A lane whose entry is negative is skipped.
    """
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


cdef inline void write_each(double* out, const Py_ssize_t* entries, vec values) noexcept nogil:
    """`scatter` for a single cell."""
    cdef int lane
    for lane in range(LANES):
        if entries[lane] >= 0:
            out[entries[lane]] = lanes_of(&values)[lane]


cdef inline void raise_flags(
    uint8_t* out, const Py_ssize_t* entries, const vec* cells, Py_ssize_t count
) noexcept nogil:
    """Set out[entry, :count] where the cells of its lane are not 0. Most pages stay untouched."""
    cdef Py_ssize_t j
    cdef int lane, bits
    for j in range(count):
        bits = lane_bits(~equal(cells[j], splat(0)))
        for lane in range(LANES if bits else 0):
            if entries[lane] >= 0 and (bits >> lane) & 1:
                out[entries[lane] * count + j] = True


cdef inline void write_figures(
    const OutputView* output, const vec* cells, const Py_ssize_t* entries
) noexcept nogil:
    """Write the figures that every fit has.

    Lanes of consecutive entries are stored as whole vectors.
    """
    cdef Py_ssize_t entry = entries[0]
    cdef bint in_order = entry >= 0
    cdef int lane
    for lane in range(1, LANES):  # one by one: a vector load would wait for the callers' stores
        in_order = in_order and entries[lane] == entry + lane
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


cdef void write_suspects(
    const OutputView* output, const Solver* solver, const Py_ssize_t* entries
) noexcept nogil:
    """Mark the features that might be rounding noise. Most pages of the output stay untouched."""
    cdef vec largest = largest_squares(solver), codes
    cdef Py_ssize_t j, n = output.n_features
    cdef int lane, bits
    for j in range(n):
        codes = suspicion(solver, j, largest)
        bits = lane_bits(less(splat(0), codes) & solver.enough & solver.finite)
        for lane in range(LANES if bits else 0):
            if entries[lane] >= 0 and (bits >> lane) & 1:
                output.noise[entries[lane] * n + j] = <int8_t>lanes_of(&codes)[lane]


cdef void write_target(
    const Answer* answer, const Solver* solver, Py_ssize_t target, const Py_ssize_t* entries
) noexcept nogil:
    """Write one target's cells from each lane to its entry, unless that entry is negative.

    Float64 does not read `solver`.
    """
    cdef OutputView output = answer.output[0]  # a copy, which no store can touch
    cdef const vec* cells = answer.cells + target * answer.n_cells
    cdef const vec* vectors = cells + CELL_PARAMS
    cdef Py_ssize_t j, k = output.n_params, n = output.n_terms
    cdef int lane
    write_figures(&output, cells, entries)
    scatter(output.params, entries, vectors, k)
    scatter(output.errors, entries, vectors + k, k)
    if DOUBLE_DOUBLE and solver.n_nulls:
        for lane in range(LANES):
            if entries[lane] >= 0 and output.status[entries[lane]] == STATUS_RANK_DEFICIENT:
                for j in range(n):
                    output.aliased[entries[lane] * n + j] = (
                        lane_bits(aliased_of(solver, target)[j + 1]) >> lane
                    ) & 1
    if DOUBLE_DOUBLE:
        raise_flags(output.negligible, entries, cells + answer.at_negligible, k)
        write_suspects(&output, solver, entries)
    for lane in range(LANES if output.spans_constant else 0):
        if entries[lane] >= 0:
            output.spans_constant[entries[lane]] = lanes_of(cells + CELL_SPANS_CONSTANT)[lane] != 0
    for lane in range(LANES if output.n_cells else 0):
        if entries[lane] >= 0:
            output.n_cells[entries[lane]] = <int64_t>lanes_of(cells + CELL_N_CELLS)[lane]
    if output.df_resid:
        write_each(output.df_resid, entries, cells[CELL_DF_RESID])
    if output.effective_rows:
        write_each(output.effective_rows, entries, cells[CELL_EFFECTIVE_ROWS])
        write_each(output.rss_divisor, entries, cells[CELL_RSS_DIVISOR])
    if output.local:
        scatter(output.local, entries, cells + answer.at_local, n + 1)
        scatter(output.origin, entries, cells + answer.at_origin, output.n_features)
        write_each(output.target_origin, entries, cells[CELL_TARGET_ORIGIN])
    if output.null_test:
        scatter(output.null_test, entries, cells + answer.at_null_test, 2 * (n + 1))
    if output.root:
        scatter(output.root, entries, cells + answer.at_root, k * (n + 1))
    if output.score:
        write_each(output.score, entries, cells[CELL_SCORE])


cdef inline void write_answer(
    const Answer* answer, const Solver* solver, Py_ssize_t tile, const Py_ssize_t* problems,
    const Py_ssize_t* first_targets, Py_ssize_t n_targets,
) noexcept nogil:
    """Write a tile of targets for each lane whose problem is not negative."""
    cdef Py_ssize_t entries[LANES]
    cdef Py_ssize_t target, column
    cdef int lane
    for target in range(tile):
        for lane in range(LANES):
            column = first_targets[lane] + target
            entries[lane] = (
                problems[lane] * n_targets + column
                if problems[lane] >= 0 and column < n_targets else -1
            )
        write_target(answer, solver, target, entries)
