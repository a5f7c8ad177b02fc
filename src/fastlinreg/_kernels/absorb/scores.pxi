# One pass over the rows of a finished fit, which sums their scores by one or two keys of clusters.
# _cov/scores.py calls it, and turns the sums into covariances.
#
# A row of the design is z = (1, x - origin). Its *score* is z times its weight and its residual.
# A score is stored as a row of a table (see all.pxi), followed by a 1 if the row is in use. So in a
# sum of scores, the column after those of z counts the rows.
#
# all.pxi defines the helpers for tables, and rows.pxi the constants and the readers.

cdef enum:
    CELLS_AT_ONCE = 64  # whose products are summed in registers
    TERMS_AT_ONCE = 4  # the rows of the meat that those registers hold


ctypedef struct Scorer:
    const RowsView* rows
    const int32_t* order  # the row at each position, or NULL
    Py_ssize_t width
    Py_ssize_t height  # the most rows of a block
    const double* origin  # (width,): 0 for the constant, then the features' origins
    const double* local  # (width,): the parameters about that origin
    double target_origin
    double* squares  # (width,): the weighted sums of squares of z, and then of the residuals
    double* in_use  # (width,): 1 in the column that counts the rows
    double* design  # (height, width), before the origin is subtracted
    double* scores  # (height, width)
    double* residuals  # (height,)
    double* weights  # (height,)


cdef int make_scorer(
    Scorer* s, Rows source, const int32_t[::1] order, const double[:, ::1] fit,
    double target_origin, double[::1] squares, Arena arena,
) except -1:
    """Check the arguments that both entry points share, and allocate a block."""
    cdef Py_ssize_t i, slots = source.view.X.n_columns + 1
    s.rows, s.order, s.width = &source.view, NULL, squares.shape[0]
    require_table(fit, 2, s.width)
    require(slots < s.width and s.rows.y.n_columns == 1 and s.rows.n_batch == 1)
    if order is not None and order.shape[0]:
        require_below(order, s.rows.n_rows)
        s.order = &order[0]
    s.origin, s.local, s.target_origin = &fit[0, 0], &fit[1, 0], target_origin
    s.squares, s.height = &squares[0], max(BLOCK_VALUES // s.width, 8)
    s.in_use = <double*>zeros_from(arena, (2 * s.height + 1) * s.width + 2 * s.height)
    s.design = s.in_use + s.width
    s.scores = s.design + s.height * s.width
    s.residuals = s.scores + s.height * s.width
    s.weights = s.residuals + s.height
    s.in_use[slots] = 1
    for i in range(s.height):
        s.design[i * s.width] = s.weights[i] = 1
    return 0


cdef double* zeros_from(Arena arena, Py_ssize_t count) except NULL:
    return <double*>memset(arena.take(8 * count + 8), 0, 8 * count)


cdef void find_scores(const Scorer* scorer, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """Fill `scores` for a block of positions. A row without weight or with a NaN gets zeros."""
    cdef Scorer s = scorer[0]  # a copy, which no store can touch
    cdef Py_ssize_t i, j, v, n = s.rows.X.n_columns
    cdef vec z, total, origin, in_use
    cdef double rss = 0
    cdef bint is_complete = True
    read_features(s.rows, s.order, first, count, s.design + 1, s.width)
    read_column(&s.rows.y, 0, 0, s.order, first, count, s.residuals, 1)
    if s.rows.weighted:
        read_column(&s.rows.weights, 0, 0, s.order, first, count, s.weights, 1)
    for i in range(count):
        total = (load(s.design + i * s.width) - load(s.origin)) * load(s.local)
        for v in range(1, vectors_for(s.width)):
            j = v * LANES
            z = load(s.design + i * s.width + j) - load(s.origin + j)
            total = fmadd(z, load(s.local + j), total)
        s.residuals[i] = (s.residuals[i] - s.target_origin) - lane_sum(total)
        if s.weights[i] > 0 and s.residuals[i] == s.residuals[i]:
            rss += s.weights[i] * s.residuals[i] * s.residuals[i]
        else:
            s.residuals[i], is_complete = NAN, False
    for v in range(vectors_for(s.width)):
        j = v * LANES
        total, origin, in_use = splat(0), load(s.origin + j), load(s.in_use + j)
        for i in range(count):
            if is_complete or s.residuals[i] == s.residuals[i]:
                z = load(s.design + i * s.width + j) - origin
                total = fmadd(z * splat(s.weights[i]), z, total)
                z = fmadd(z, splat(s.weights[i] * s.residuals[i]), in_use)
            else:
                z = splat(0)
            store(s.scores + i * s.width + j, z)
        add_to(s.squares + j, total)
    s.squares[n + 1] += rss


cdef inline void add_row(double* target, const double* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(vectors_for(width)):
        add_to(target + v * LANES, load(row + v * LANES))


def sum_scores(
    Rows source not None, const int32_t[::1] order, const double[:, ::1] fit, double target_origin,
    double[::1] squares, Py_ssize_t start, const int32_t[::1] codes, double[:, ::1] table,
):
    """Add the scores of the positions from `start` on to the rows `codes` of a table.

    `order` lists the row at each position, or is None. `fit` holds the origin and the parameters,
    and `squares` is added to; ``Scorer`` describes them.
    """
    cdef Arena arena = Arena()
    cdef Scorer s
    cdef Py_ssize_t i, j, v, count, done = 0, m = codes.shape[0]
    cdef vec total
    cdef SignalTimer timer = SignalTimer(0)
    make_scorer(&s, source, order, fit, target_origin, squares, arena)
    require(0 <= start <= (s.rows.n_rows if order is None else order.shape[0]) - m)
    require_table(table, table.shape[0], s.width)
    require_below(codes, table.shape[0])
    with nogil:
        while done < m:
            count = min(s.height, m - done)
            find_scores(&s, start + done, count)
            for v in range(vectors_for(s.width)):
                j, total = v * LANES, splat(0)
                for i in range(done, done + count):  # neighbours of one code add up in a register
                    total += load(s.scores + (i - done) * s.width + j)
                    if i + 1 == done + count or codes[i + 1] != codes[i]:
                        prefetch(&table[codes[min(i + ROWS_AHEAD, m - 1)], j])
                        add_to(&table[codes[i], j], total)
                        total = splat(0)
            done += count
            check_signals(&timer, 4.0 * count * s.width)


cdef void add_products(
    double* meat, const double* cells, Py_ssize_t count, Py_ssize_t slots, Py_ssize_t width
) noexcept nogil:
    """Add cells.T @ cells to the lower triangle of `meat`, in its first `slots` rows.

    `cells` has the shape (count, width), and `meat` has `width` columns. Rows up to the next
    multiple of TERMS_AT_ONCE are written too, as are some places above the diagonal.
    """
    cdef vec sums[TERMS_AT_ONCE]
    cdef Py_ssize_t part, group, top, v, i
    cdef int j
    for part in range((count + CELLS_AT_ONCE - 1) // CELLS_AT_ONCE):
        for group in range((slots + TERMS_AT_ONCE - 1) // TERMS_AT_ONCE):
            top = group * TERMS_AT_ONCE
            for v in range(vectors_for(top + TERMS_AT_ONCE)):
                for j in range(TERMS_AT_ONCE):
                    sums[j] = splat(0)
                for i in range(part * CELLS_AT_ONCE, min((part + 1) * CELLS_AT_ONCE, count)):
                    for j in range(TERMS_AT_ONCE):
                        sums[j] = fmadd(
                            splat(cells[i * width + top + j]), load(cells + i * width + v * LANES),
                            sums[j],
                        )
                for j in range(TERMS_AT_ONCE):
                    add_to(meat + (top + j) * width + v * LANES, sums[j])


def sum_scores_by_pairs(
    Rows source not None, const int32_t[::1] order, const double[:, ::1] fit, double target_origin,
    double[::1] squares, const int64_t[::1] offsets, const int32_t[::1] codes,
    double[:, ::1] by_run, double[:, ::1] table, double[:, ::1] meat,
):
    """Sum the scores by two keys and by their pairs. Return the number of pairs that are in use.

    The positions are sorted by the first key, whose *runs* lie between the `offsets`. `codes` has
    the second key at those positions, from offsets[0] on. The scores are added to `by_run`, and to
    the rows `codes` of `table`. A *cell* is the sum for one pair, and `meat` receives the products
    of the cells in its lower triangle. The first five arguments are those of ``sum_scores``.
    """
    cdef Arena arena = Arena()
    cdef Scorer s
    cdef Py_ssize_t run, position, cell, longest = 0, n_runs = offsets.shape[0] - 1
    cdef SignalTimer timer = SignalTimer(0)
    make_scorer(&s, source, order, fit, target_origin, squares, arena)
    cdef Py_ssize_t width = s.width, slots = s.rows.X.n_columns + 1
    require_offsets(offsets, s.rows.n_rows if order is None else order.shape[0])
    cdef Py_ssize_t start = offsets[0], stop = offsets[n_runs]
    require(codes.shape[0] == stop - start and width % TERMS_AT_ONCE == 0)
    require_table(by_run, n_runs, width)
    require_table(table, table.shape[0], width)
    require_table(meat, width, width)
    require_below(codes, table.shape[0])
    for run in range(n_runs):
        longest = max(longest, offsets[run + 1] - offsets[run])
    cdef Py_ssize_t room = CELLS_AT_ONCE + min(longest, table.shape[0])
    cdef double* cells = zeros_from(arena, room * width)
    cdef int32_t* code_of = <int32_t*>arena.take(4 * room)
    # For each code, 1 + its cell in the current run, or 0 if it has none.
    cdef int32_t* cell_of = <int32_t*>zeros_from(arena, table.shape[0] // 2 + 1)
    cdef Py_ssize_t block_start = start, block_stop = start, n_cells = 0, n_pairs = 0, first_cell
    cdef int32_t code
    with nogil:
        for run in range(n_runs):
            first_cell = n_cells
            for position in range(offsets[run], offsets[run + 1]):
                if position == block_stop:
                    block_start, block_stop = position, min(position + s.height, stop)
                    find_scores(&s, position, block_stop - position)
                    check_signals(&timer, 8.0 * s.height * width)
                code = codes[position - start]
                # This is free of branches, since a pair is as likely to be new as not.
                code_of[n_cells] = code
                n_cells += cell_of[code] == 0
                cell = n_cells if cell_of[code] == 0 else cell_of[code]
                cell_of[code] = <int32_t>cell
                add_row(
                    cells + (cell - 1) * width, s.scores + (position - block_start) * width, width
                )
            for cell in range(first_cell, n_cells):
                cell_of[code_of[cell]] = 0
                n_pairs += cells[cell * width + slots] > 0
                add_row(&table[code_of[cell], 0], cells + cell * width, width)
                add_row(&by_run[run, 0], cells + cell * width, width)
            if n_cells >= CELLS_AT_ONCE or run == n_runs - 1:
                add_products(&meat[0, 0], cells, n_cells, slots, width)
                memset(cells, 0, 8 * n_cells * width)
                n_cells = 0
    return n_pairs
