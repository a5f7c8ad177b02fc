# Many targets on one design, with one target in each lane. Only the float64 build runs this file.
#
# Whatever depends on the design alone is computed once, and arrives as a *table* of columns. All
# the work on a target is then one product of the table with the target's values, which
# panel_product.pxi computes for a *panel* of targets at a time. There are two entry points.
#
# - `project_targets` takes complete targets. Its table is an orthonormal basis Q of the design
#   (orthonormalise.pxi). With z = Q'y, the parameters are a fixed matrix times z, and
#   RSS = y'y - z'z. A singular or polynomial design is as accurate and as quick as any other.
# - `fit_target_summaries` takes targets with gaps, weights of their own, a lasso or constraints.
#   Its table holds the features and their products, from which each target gets a summary
#   (summary.pxi) that is solved in the usual way.
#
# Both return a byte for each target that says whether it needs more precision.
# _solvers/lanes/targets.py prepares the tables.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one target. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

cdef extern from *:
    """
    /* The most by which centring may shrink a target's squares: beside an intercept, without one,
       and in a summary. A design's squares may shrink by the last factor. */
    #define MAX_CENTRING 1e3
    #define MAX_CENTRING_WITHOUT_INTERCEPT 1e5
    #define MAX_SUMMARY_CENTRING 30.0
    #define MAX_DESIGN_CENTRING 16.0
    """
    const double MAX_CENTRING, MAX_CENTRING_WITHOUT_INTERCEPT
    const double MAX_SUMMARY_CENTRING, MAX_DESIGN_CENTRING


cdef void write_lanes(
    const PanelProduct* panels, const Answer* answer, Py_ssize_t target, Py_ssize_t stop, mask safe,
    uint8_t* needs,
) noexcept nogil:
    """Store the answers of a vector of targets, and note which of them fell short."""
    cdef Py_ssize_t entries[LANES]
    cdef Py_ssize_t entry = panels.lanes.batch[0] * panels.block.rows.y.n_columns + target
    cdef int lane, used = <int>min(LANES, stop - target)
    for lane in range(LANES):
        entries[lane] = entry + lane if lane < used else -1
    write_target(answer, NULL, 0, entries)
    mark(needs + target, ~safe, used, MORE_PRECISION)


cdef inline vec map_row(const double* row, const vec* z, Py_ssize_t count) noexcept nogil:
    """The dot product of one row of a map with each lane's projections z."""
    cdef vec sums[4]  # independent, so that no addition waits for the last
    cdef Py_ssize_t at = 0
    cdef int i
    for i in range(4):
        sums[i] = splat(0)
    while at + 4 <= count:
        for i in range(4):
            sums[i] = fmadd(splat(row[at + i]), z[at + i], sums[i])
        at += 4
    while at < count:
        sums[0] = fmadd(splat(row[at]), z[at], sums[0])
        at += 1
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


ctypedef struct PanelMeat:  # Newey-West sums for each vector of a panel's targets
    Bartlett* bartlett
    num* orthonormal
    vec* spare  # room for one meat


cdef int make_panel_meat(
    PanelMeat* meats, Py_ssize_t slots, Py_ssize_t lags, Arena arena
) except -1:
    if slots > MAX_SMALL:
        raise ValueError("a projection has HAC errors only for a few terms")
    cdef Py_ssize_t i
    meats.bartlett = <Bartlett*>arena.take(TARGET_PANEL // LANES * sizeof(Bartlett))
    meats.orthonormal = <num*>arena.take(slots * STRIDE * sizeof(num))
    meats.spare = <vec*>arena.take(triangle(slots) * sizeof(vec))
    for i in range(TARGET_PANEL // LANES):
        make_bartlett(meats.bartlett + i, slots, lags, arena)
        meats.bartlett[i].meat = <vec*>arena.take(triangle(slots) * sizeof(vec))
    return 0


cdef inline void add_step(
    int slots, Bartlett* b, const num* orthonormal, const vec* z, const vec* values,
    Py_ssize_t count
) noexcept nogil:
    """Add the scores of `count` rows to the Newey-West sums, given their projections z."""
    cdef num residual[STEP]
    cdef vec fitted
    cdef Py_ssize_t row
    cdef int j
    for row in range(count):
        fitted = splat(0)
        for j in range(slots):
            fitted = fmadd(rounded(orthonormal[j * STRIDE + row]), z[j], fitted)
        residual[row] = widen(values[row] - fitted)
    add_consecutive(slots, b, orthonormal, residual, count)


cdef inline void stage_again(
    PanelProduct* panels, Py_ssize_t target, Py_ssize_t top, bint plain, vec shift, vec* values
) noexcept nogil:
    """Load one step of a vector of complete targets, less `shift` and weighted, as `stage` does."""
    cdef const Source* y = &panels.block.rows.y
    cdef const char* at = <const char*>values
    cdef Py_ssize_t row, stride = sizeof(vec)
    cdef vec factor
    if is_adjacent(panels, target, top) and y.stretches.size == 8:
        stride = y.stretches.stride
        at = panels.adjacent + top * stride + target * 8
    else:
        read_scattered(panels, y, target, top, values)
    if plain:
        for row in range(STEP):
            values[row] = load(at + row * stride) - shift
            prefetch(at + row * stride + 192)
        return
    for row in range(STEP):
        factor = splat(panels.row_factors[top + row])
        values[row] = masked(~equal(factor, splat(0)), factor * (load(at + row * stride) - shift))


cdef int sum_panel_meat(
    PanelMeat* meats, PanelProduct* panels, Py_ssize_t first, Py_ssize_t count, SignalTimer* timer
) except -1 nogil:
    """Sum and factor the Newey-West meat of a panel.

    The panel has just been projected, and so is still in the cache.
    """
    cdef vec values[STEP]
    cdef Py_ssize_t i, j, row, step, height, slots = panels.n_slots
    cdef Py_ssize_t n_rows = panels.block.rows.n_rows, n_vectors = (count + LANES - 1) // LANES
    cdef const vec* own
    cdef bint plain
    for i in range(n_vectors):
        start_bartlett(meats.bartlett + i, splat(meats.bartlett[i].depth - 1))
        memset(meats.bartlett[i].meat, 0, triangle(slots) * sizeof(vec))
    for step in range((n_rows + STEP - 1) // STEP):
        height, plain = min(n_rows - step * STEP, STEP), is_plain_step(panels, step)
        for j in range(slots):  # without an intercept, the first column is no part of the basis
            for row in range(STEP):
                meats.orthonormal[j * STRIDE + row] = constant(
                    panels.table[(step * slots + j) * STEP + row] if j or panels.intercept else 0
                )
        for i in range(n_vectors):
            own = panels.sums + i * panels.n_sums
            stage_again(panels, first + i * LANES, step * STEP, plain, own[TARGET_SHIFT], values)
            with_up_to_8(
                <int>slots, add_step, meats.bartlett + i, meats.orthonormal, own + TARGET_PRODUCTS,
                values, height,
            )
        check_signals(timer, n_vectors * STEP * slots * slots)
    for i in range(n_vectors):
        end_bartlett(meats.bartlett + i, NULL, NULL)
        factor_meat(meats.bartlett[i].meat, slots, meats.spare)
    return 0


cdef inline vec error_from_meat(
    const vec* factor, const double* row, Py_ssize_t slots, vec classical_error
) noexcept nogil:
    """The Newey-West error of the parameter that is `row` times the projections.

    `factor` is the Cholesky factor of the meat.
    """
    cdef vec part, variance = splat(0), unit_variance = splat(0)
    cdef Py_ssize_t i, k
    for i in range(slots):
        part = splat(0)
        for k in range(i, slots):
            part = fmadd(factor[triangle(k) + i], splat(row[k]), part)
        variance = fmadd(part, part, variance)
        unit_variance += splat(row[i] * row[i])
    cdef vec sigma_squared = classical_error * classical_error / unit_variance
    return square_root(unless_rounding(variance, unit_variance, sigma_squared, factor, slots))


def project_targets(
    Rows rows not None, Model model not None, Output output not None, Py_ssize_t problem, targets,
    basis,
):
    """Fit a range of complete targets from the design's `Projection`, and return what each needs.
    """
    if DOUBLE_DOUBLE:
        raise TypeError("a projection needs only float64")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef const double[:, ::1] maps = basis.maps
    cdef const double[::1] unit_errors = basis.unit_errors
    cdef const double[::1] origin = basis.origin
    cdef double n_obs = basis.n_obs, rank = basis.rank, inflation = basis.inflation
    cdef double status = basis.status, least_weak = basis.least_weak_share, weight = basis.weight
    cdef double noise_share = view.noise_share[view.n_features]
    cdef double least_rss = MIN_FLOAT64_RSS * basis.rounding_growth
    cdef bint are_integers = view.rounding[view.n_features] == 0
    cdef Py_ssize_t k = view.n_terms + view.intercept, slots = view.n_terms + 1
    cdef Py_ssize_t j, done, count, first = targets.start, stop = targets.stop, start = first
    cdef double most_centring = MAX_CENTRING if view.intercept else MAX_CENTRING_WITHOUT_INTERCEPT
    cdef bint penalised = output.view.ridge > 0
    cdef PanelProduct panels
    cdef PanelMeat meats
    cdef Answer answer
    cdef SignalTimer timer = SignalTimer(0)
    cdef const vec* sums
    cdef const vec* z
    cdef vec squares, uncentred, tss, rss, part, shift, reach
    cdef mask safe
    make_panel_product(
        &panels, &rows.view, view, &output.view, problem, targets, basis.table, basis.roots, False,
        None, arena,
    )
    make_answer(&answer, &output.view, view, arena)
    if (
        maps.shape[0] != k + 2 * slots or maps.shape[1] != slots
        or output.view.root != NULL or output.view.null_test != NULL
        or output.view.ridges != NULL or view.constrained
        or unit_errors.shape[0] != k or origin.shape[0] != view.n_features
    ):
        raise ValueError("the basis belongs to another model")
    if view.errors == HAC:
        make_panel_meat(&meats, slots, output.view.most_lags, arena)
    # A regular design's map is a triangle, so each row starts with zeros.
    cdef Py_ssize_t* zeros = <Py_ssize_t*>arena.take(k * sizeof(Py_ssize_t))
    for j in range(k):
        zeros[j] = 0
        while zeros[j] < slots - 1 and maps[j, zeros[j]] == 0:
            zeros[j] += 1
    cdef vec* cells = answer.cells
    cells[CELL_COUNT] = splat(n_obs)
    cells[CELL_RANK] = splat(rank)
    cells[CELL_STATUS] = splat(status)
    cells[CELL_INFLATION] = splat(inflation)
    for j in range(view.n_features):
        cells[answer.at_origin + j] = splat(origin[j])
    cells[CELL_DF_RESID] = splat(basis.df_resid)
    cells[CELL_SPANS_CONSTANT] = splat(basis.spans_constant)
    result = bytearray(stop - start)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < stop:
            count = min(panels.panel, stop - first)
            multiply_panel(&panels, first, count, &timer)
            if view.errors == HAC:
                sum_panel_meat(&meats, &panels, first, count, &timer)
            done = 0
            while done < count:
                sums = panels.sums + done // LANES * panels.n_sums
                z = sums + TARGET_PRODUCTS
                squares = sums[TARGET_SQUARES]
                shift = sums[TARGET_SHIFT]
                uncentred = fmadd(shift * shift, splat(weight), squares)  # about as large
                tss = squares - z[0] * z[0]
                rss = tss if view.intercept else squares
                reach = absolute(z[0])
                for j in range(1, slots):
                    rss -= z[j] * z[j]
                    reach += absolute(z[j])
                for j in range(view.n_terms if penalised else 0):
                    part = map_row(&maps[k + slots + j, 0], z, slots)
                    rss -= part * part
                # The checks of guards.pxi, as they apply to a projection.
                safe = within(squares, 1 / MAX_SQUARES, MAX_SQUARES)
                safe &= less(squares, tss * splat(most_centring))
                if not output.view.local:
                    safe &= less(uncentred * splat(view.far_share), tss)
                if penalised or rank < n_obs:
                    safe &= less(squares * splat(least_rss), rss)
                    safe &= less(uncentred * splat(noise_share), rss)
                else:
                    rss = splat(0)
                part = map_row(&maps[k + slots + view.n_terms, 0], z, slots)
                safe &= at_most(squares * splat(least_weak), part * part)
                safe |= equal(squares, splat(0)) & equal(reach, splat(0))  # a constant target
                if are_integers:  # those above 2**53 were rounded
                    safe &= less(uncentred, splat(weight * EXACT_SQUARES)) | less(
                        uncentred * splat(inflation), tss * splat(MAX_ROUNDED_OFFSET)
                    )
                cells[CELL_UNEXPLAINED] = rss / tss
                cells[CELL_RESID_NORM] = square_root(rss)
                cells[CELL_TARGET_ORIGIN] = shift
                for j in range(slots if output.view.local else 0):
                    cells[answer.at_local + j] = map_row(&maps[k + j, 0], z, slots)
                for j in range(k):
                    part = map_row(&maps[j, zeros[j]], z + zeros[j], slots - zeros[j])
                    cells[CELL_PARAMS + j] = part + shift if view.intercept and j == 0 else part
                    cells[CELL_PARAMS + k + j] = cells[CELL_RESID_NORM] * splat(unit_errors[j])
                    if view.errors == HAC and unit_errors[j] == unit_errors[j]:
                        cells[CELL_PARAMS + k + j] = error_from_meat(
                            meats.bartlett[done // LANES].meat, &maps[j, 0], slots,
                            cells[CELL_PARAMS + k + j],
                        )
                write_lanes(&panels, &answer, first + done, stop, safe, needs - start)
                done += LANES
            first += count
    return result


cdef mask summarize_sums(
    const ModelView* model, const Summary* s, const PanelProduct* panels, Py_ssize_t target,
    const double* origin, vec* shared,
) noexcept nogil:
    """Turn the sums of a vector of targets into a summary. Return the lanes where little cancelled.

    Complete targets take the design's count and totals from `shared`, which is otherwise NULL.
    """
    cdef Py_ssize_t i, j, n = model.n_terms
    cdef const Downdate* downdate = &panels.downdate
    cdef vec* sums = panels.sums + target // LANES * panels.n_sums
    cdef vec* with_y = sums + TARGET_PRODUCTS
    # Of the weights, the features, and their triangle:
    cdef vec* totals = shared + 1 if shared else with_y + n + 1
    cdef vec reciprocal, total, product, loss = splat(1)
    if downdate.products:
        read_downdate(downdate, target, triangle(n + 1), totals)
        loss = splat(downdate.whole[0]) / absolute(totals[0])
    reciprocal = rounded(inverse_or_zero(widen(totals[0])))
    s.count[0] = shared[0] if shared else sums[TARGET_COUNT]
    s.weight[0] = widen(totals[0])
    for i in range(n + 1):
        total = totals[i + 1] if i < n else with_y[0]
        s.origin[i] = splat(origin[i]) if i < n else masked(less(splat(0), totals[0]), sums[0])
        s.mean[i] = widen(total * reciprocal)
        for j in range(i + 1):
            if i < n:
                product = totals[n + 1 + triangle(i) + j]
            else:
                product = with_y[j + 1] if j < n else sums[TARGET_SQUARES]
            s.gram[triangle(i) + j] = widen(product - total * rounded(s.mean[j]))
        if i < n:
            if downdate.products:
                product = splat(downdate.whole[n + 1 + triangle(i) + i])
            loss = larger(product / centred_squares(s, i), loss)
    # What has cancelled counts as rounding.
    s.depth[0] = splat(max(panels.block.rows.n_rows, USUAL_DEPTH)) * loss * loss
    return less(s.count[0], splat(model.min_rows)) | at_most(
        sums[TARGET_SQUARES], centred_squares(s, n) * splat(MAX_SUMMARY_CENTRING)
    ) & less(loss, splat(MAX_DESIGN_CENTRING))


def fit_target_summaries(
    Rows rows not None, Model model not None, Output output not None, Py_ssize_t problem, targets,
    const double[:, :, ::1] table, const double[::1] weights, const double[::1] origin,
    const double[:, ::1] products, design=None,
):
    """Fit a range of targets, each on its own rows, and return what each still needs.

    In general the columns of `table` are 1, the features less `origin`, and the triangle of their
    products. Two cases need no triangle. Targets with few gaps pass those columns row by row as
    `products` (downdate.pxi). Complete targets pass the `design`'s count and column sums; their
    `weights` are square roots, by which the table has been multiplied.
    """
    if DOUBLE_DOUBLE:
        raise TypeError("the table holds only float64")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef Py_ssize_t done, count, first = targets.start, stop = targets.stop, start = first
    cdef PanelProduct panels
    cdef Finisher finisher
    cdef Summary summary
    cdef Parts whole = Parts(&summary, NULL, splat(1))
    cdef SignalTimer timer = SignalTimer(0)
    cdef vec* shared = NULL
    cdef vec ridge = splat(output.view.ridge)
    cdef Py_ssize_t j, n_targets = rows.view.y.n_columns
    cdef mask safe
    cdef int lane
    if view.polynomial or view.ranges or view.decays or not 0 < origin.shape[0] == view.n_features:
        raise ValueError("a table holds features alone")
    make_panel_product(
        &panels, &rows.view, view, &output.view, problem, targets, table, weights, design is None,
        products, arena,
    )
    panels.intercept = True  # a summary is centred even without one
    if design is not None:
        figures = [design[0], *design[1]]
        if len(figures) != 1 + triangle(view.n_terms + 1) or products is not None:
            raise ValueError("the sums belong to another design")
        shared = <vec*>arena.take(len(figures) * sizeof(vec))
        for j in range(len(figures)):
            shared[j] = splat(figures[j])
    make_summary(&summary, view, arena)
    make_finisher(&finisher, view, &output.view, arena)
    result = bytearray(stop - start)
    cdef uint8_t* needs = <uint8_t*><char*>result
    with nogil:
        while first < stop:
            count = min(panels.panel, stop - first)
            multiply_panel(&panels, first, count, &timer)
            done = 0
            while done < count:
                safe = summarize_sums(view, &summary, &panels, done, &origin[0], shared)
                for lane in range(LANES if output.view.ridges or output.view.lassos else 0):
                    j = problem * n_targets + min(first + done + lane, stop - 1)
                    take_penalty(&finisher.solver, &ridge, lane, &output.view, j)
                finish(&finisher, &whole, NULL, ridge, NULL, NULL)
                safe &= finisher.accurate
                write_lanes(&panels, &finisher.answer, first + done, stop, safe, needs - start)
                done += LANES
            first += count
    return result
