# The orthonormal basis of one design, on which targets.pxi projects many targets.
#
# The design is summarised and solved like any problem, with a made-up target. Elimination
# (solve.pxi) yields combinations of the columns that are orthonormal under the weights. A second
# pass evaluates those combinations on every row. In double-double, the basis is orthonormal to the
# last bit of float64 even if the design is ill conditioned. In float64 it misses by about eps times
# the design's `inflation`, so that build takes only well-conditioned designs.
# _solvers/lanes/targets.py wraps the results in a `Projection`.
#
# `vec` and `num` are the SIMD types of ../vec.pxi and ../num.pxi. A *slot* is the constant or one
# term.

def orthonormalise(
    Rows rows not None, Model model not None, span, double ridge, double[:, ::1] columns,
    double[:, :, ::1] maps, double[::1] origin, uint8_t[::1] aliased,
):
    """Write the basis of the problem in `span`, and return the figures of its design.

    `columns` (slots + 1, rows) receives the basis vectors, and then the roots of the weights.
    `maps` (3, slots, slots) receives three matrices with a column for each basis vector: its raw
    parameters, its local parameters, and the roots of its penalties. `origin` and `aliased` receive
    those of the design.

    The result is (rows, rank, trace of the hat matrix, inflation, is singular, is far from zero,
    spans the constant). It is None if the targets must be fitted in another way.
    """
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef UnitLanes units
    cdef Lanes parts
    cdef Reducer reducer
    cdef Solver solver
    cdef ResidualPass residuals
    cdef Summary summary
    cdef SignalTimer timer = SignalTimer(0)
    cdef Py_ssize_t j, k, row, count, done = 0, slots = view.n_terms + 1
    cdef const num* local
    cdef vec unit, lift, largest
    cdef bint has_suspects = False
    cdef mask far
    cdef num* spare = <num*>arena.take(slots * sizeof(num))
    cdef num* basis = <num*>arena.take(slots * STRIDE * sizeof(num))  # on the rows of one block
    cdef int lane
    make_units(&units, span, view, &rows.view, rows.view.y.n_columns, NULL)
    if (
        units.spans.count != 1 or units.spans.starts or columns.shape[0] != slots + 1
        or columns.shape[1] < rows.view.n_positions or maps.shape[0] != 3
        or maps.shape[1] != slots or maps.shape[2] != slots or aliased.shape[0] != slots
        or origin.shape[0] != view.n_features
    ):
        raise ValueError("the arrays do not fit this design")
    make_summary(&summary, view, arena)
    make_reducer(&reducer, &rows.view, view, arena)
    make_solver(&solver, view, arena)
    make_residual_pass(&residuals, view, False, arena)
    with nogil:
        take_units(&units, &rows.view, 0)
        summarize_problems(&reducer, &units.lanes, 1, &summary, &timer)
        solve(&solver, &summary, splat(ridge), keep_basis=True)
        if not (DOUBLE_DOUBLE or lane_bits(is_mergeable(&solver)) & 1):
            with gil:
                return None
        lift = square_root(summary.weight_scale[0])
        spread_over_lanes(&parts, &units.lanes, 0, 0, units.lanes.length[0])
        while done < parts.length[0]:
            count = min(parts.length[0] - done, BLOCK_ROWS)
            pack(&reducer.block, &parts, done, count)
            centre_for(&reducer, &solver, residuals.ignored)
            apply_triangle(basis, solver.local_basis, False, reducer.slots, slots, count)
            for k in range(slots + 1):
                for row in range(count):
                    if k < slots:
                        unit = rounded(basis[k * STRIDE + row])
                    else:
                        unit = rounded(reducer.slots[row]) / lift
                    for lane in range(LANES):
                        if done + row < parts.length[lane]:
                            columns[k, parts.start[lane] + done + row] = lanes_of(&unit)[lane]
            done += count
            check_signals(&timer, block_cost(view))
        far = is_far_from_zero(&solver)
        largest = largest_squares(&solver)
        for k in range(slots):
            shorten(&solver, solver.local_basis + k * slots, solver.raw_basis + k * slots)
            local = over_given_terms(&solver, solver.local_basis + k * slots, far, spare)
            for j in range(slots):
                unit = in_user_units(&solver, lift, j, splat(1))
                maps[0, j, k] = first_lane(rounded(solver.raw_basis[k * slots + j]) * unit)
                maps[1, j, k] = first_lane(rounded(local[j]) * unit)
                unit = splat(0)
                if j and ridge and view.polynomial:
                    unit = solver.penalty_root[j - 1]
                elif j and ridge:
                    unit = square_root(solver.penalty[j - 1])
                maps[2, j, k] = first_lane(rounded(solver.raw_basis[k * slots + j]) * unit)
            aliased[k] = DOUBLE_DOUBLE and lane_bits(solver.aliased[k]) & 1
        for j in range(view.n_features):
            has_suspects |= first_lane(suspicion(&solver, j, largest)) != 0
            origin[j] = first_lane(
                masked(has_origins(&solver), summary.origin[j]) / solver.scale[j]
            )
    # A singular polynomial is made the smallest for each target apart: see shorten_solution.
    # Whether a suspect feature is noise depends on the target too.
    if (
        not lane_bits(solver.finite & solver.enough) & 1 or (view.polynomial and solver.n_nulls)
        or has_suspects
    ):
        return None
    return (
        int(first_lane(summary.count[0])), int(first_lane(solver.rank)),
        first_lane(solver.hat_trace if ridge else solver.rank), first_lane(solver.inflation),
        bool(lane_bits(solver.singular) & 1), bool(lane_bits(far) & 1),
        not view.intercept and bool(lane_bits(solver.spans_constant) & 1),
    )
