# Ordinary rolling fits (`is_small` in small.pxi) in windows of a fixed number of rows.
#
# rolling.pxi builds each window from a suffix, a core and a prefix, and merges their summaries.
# With a few features those merges, each of which moves to a new origin, take most of the time. This
# file keeps the same three parts, but as plain *sums*: the count, the weight, and the sums and
# products of the rows less one fixed origin. Two sets of sums are joined by adding them.
#
# All windows of a run share that origin. It is the mean of the core, or else a row next to the run.
# Each window's sums are then centred into a summary, which cancels if the window lies far from the
# origin. The factor by which the squares shrink is measured, and the guards (guards.pxi) count it.
# A run that fails them goes to rolling.pxi in double-double.
#
# A *step* is one window in each lane. The work goes in batches of BATCH steps, so that each stage
# is a tight loop: `summarize_steps`, then `answer_small`, then `hand_out_batch`. `Roller` and `Run`
# are defined in rolling.pxi and runs.pxd.

cdef enum:
    BATCH = 32  # steps; a multiple of LANES that divides BLOCK_ROWS

cdef enum:  # the sums of a set of rows
    SUMS_COUNT
    SUMS_WEIGHT
    SUMS_COLUMNS  # one for each column, and then the triangle of their products

cdef enum:
    MOST_SUMS = SUMS_COLUMNS + (MAX_SMALL + 1) * (MAX_SMALL + 4) // 2

ctypedef struct PlainWindows:
    vec origin[MAX_SMALL + 1]
    mask has_origin
    vec depth  # the length of the chain of additions, as in a summary
    vec prefix[MOST_SUMS]  # the core and the rows after it
    vec* suffixes  # a set of sums for each row at which a window may start
    # For each step of a batch:
    vec* summaries
    vec cancellation[BATCH]  # the most by which centring shrank a column's squares
    vec* cells  # the answers (answer.pxi)
    int32_t places[BATCH * (MAX_SMALL + 2)]  # bytes into `cells`: of each step, then each parameter


cdef inline Py_ssize_t n_sums_of(Py_ssize_t width) noexcept nogil:
    """The number of sums for `width` columns."""
    return SUMS_COLUMNS + width + triangle(width)


cdef int make_plain_windows(Roller* roller, Arena arena) except -1:
    """Set `roller.plain` if these windows suit this file, and otherwise leave it NULL."""
    cdef const Answer* answer = &roller.finisher.answer
    cdef const ModelView* model = roller.model
    if roller.starts or model.decays or not is_small(answer, model, splat(answer.output.ridge)):
        return 0
    cdef Py_ssize_t at, k = model.width, n_bytes = BATCH * answer.n_cells * sizeof(vec)
    cdef PlainWindows* plain = <PlainWindows*>arena.take(sizeof(PlainWindows))
    plain.suffixes = roller.tracks[ROWS].suffixes
    plain.summaries = <vec*>arena.take(BATCH * summary_size(model) * sizeof(vec))
    plain.cells = <vec*>memset(arena.take(n_bytes), 0, n_bytes)
    for at in range(BATCH):
        plain.places[at] = <int32_t>(at * answer.n_cells * sizeof(vec))
    for at in range(BATCH * k):
        plain.places[BATCH + at] = <int32_t>((at // k * answer.n_cells + at % k) * sizeof(vec))
    roller.plain = plain
    roller.tracks[ROWS].reducer.block.most_brief = PY_SSIZE_T_MAX  # runs follow each other
    return 0


cdef void start_from_core(
    PlainWindows* plain, const Summary* core, Py_ssize_t width
) noexcept nogil:
    """Take the core's origin, and turn its summary into the first prefix of sums."""
    cdef vec* sums = plain.prefix + SUMS_COLUMNS
    cdef Py_ssize_t i, j
    plain.prefix[SUMS_COUNT], plain.prefix[SUMS_WEIGHT] = core.count[0], rounded(core.weight[0])
    plain.has_origin, plain.depth = less(splat(0), core.count[0]), core.depth[0]
    for i in range(width):
        plain.origin[i] = core.origin[i]
        sums[i] = rounded(mul(core.weight[0], core.mean[i]))
        for j in range(i + 1):
            sums[width + triangle(i) + j] = fmadd(
                sums[i], rounded(core.mean[j]), rounded(core.gram[triangle(i) + j])
            )


cdef void find_origins(PlainWindows* plain, const Block* block, bint backwards) noexcept nogil:
    """Give each lane that has no origin yet the first present row that it will meet in this block.
    """
    cdef Py_ssize_t at, row, j
    for at in range(block.count):
        if not lane_bits(~plain.has_origin):
            return
        row = block.count - 1 - at if backwards else at
        for j in range(block.n_features + 1):
            plain.origin[j] = blend(
                plain.has_origin, plain.origin[j], block.values[j * STRIDE + row]
            )
        plain.has_origin |= is_present(block, row)


cdef inline void add_to_sums(
    int width, vec* sums, const Block* block, Py_ssize_t row, const vec* origin
) noexcept nogil:
    """Add one row of the block to a set of sums."""
    cdef vec weight = splat(1) if block.uniform else block.weight[row], weighted
    cdef vec values[MAX_SMALL + 1]
    cdef vec* products = sums + SUMS_COLUMNS + width
    cdef int i, j
    sums[SUMS_COUNT] += masked(is_present(block, row), splat(1))
    sums[SUMS_WEIGHT] += weight
    for i in range(width):
        values[i] = block.values[i * STRIDE + row] - origin[i]
        weighted = weight * values[i]
        sums[SUMS_COLUMNS + i] += weighted
        for j in range(i + 1):
            products[triangle(i) + j] = fmadd(weighted, values[j], products[triangle(i) + j])


cdef inline void sum_backwards(
    int size, const PlainWindows* plain, const Block* block, vec* suffixes
) noexcept nogil:
    """Write the suffix that starts at each row of the block.

    Each is built from the suffix that follows the block.
    """
    cdef Py_ssize_t row, n_sums = n_sums_of(size + 1)
    cdef vec sums[MOST_SUMS]
    copy_vectors(sums, suffixes + block.count * n_sums, n_sums)
    for row in range(block.count - 1, -1, -1):
        add_to_sums(size + 1, sums, block, row, plain.origin)
        copy_vectors(suffixes + row * n_sums, sums, n_sums)


cdef inline void summarize_steps(
    int size, PlainWindows* plain, const ModelView* shared, const Block* block, Py_ssize_t step,
    Py_ssize_t count,
) noexcept nogil:
    """Write the summary and the cancellation of `count` windows, from `step` on.

    Each step adds a row to the prefix, adds that step's suffix, and centres the total.
    """
    cdef ModelView model = shared[0]
    cdef Py_ssize_t at, i, j, width = size + 1, n_sums = n_sums_of(size + 1)
    cdef vec prefix[MOST_SUMS]
    cdef vec sums[MOST_SUMS]
    cdef const vec* products = sums + SUMS_COLUMNS + width
    cdef vec cancellation
    cdef num reciprocal
    cdef Summary s
    fix_constants(&model, size, decays=False)
    copy_vectors(prefix, plain.prefix, n_sums)
    for at in range(count):
        add_to_sums(size + 1, prefix, block, step % BLOCK_ROWS + at, plain.origin)
        for i in range(n_sums):
            sums[i] = prefix[i] + plain.suffixes[(step + at) * n_sums + i]
        s = summary_at(&model, plain.summaries + at * summary_size(&model))
        s.count[0], s.weight[0] = sums[SUMS_COUNT], widen(sums[SUMS_WEIGHT])
        s.depth[0] = plain.depth
        reciprocal, cancellation = inverse_or_zero(widen(sums[SUMS_WEIGHT])), splat(1)
        for i in range(width):
            s.origin[i] = plain.origin[i]
            s.mean[i] = mul(widen(sums[SUMS_COLUMNS + i]), reciprocal)
            for j in range(i + 1):
                s.gram[triangle(i) + j] = mul_add(
                    widen(-sums[SUMS_COLUMNS + i]), s.mean[j], widen(products[triangle(i) + j])
                )
            cancellation = larger(products[triangle(i) + i] / centred_squares(&s, i), cancellation)
        plain.cancellation[at] = cancellation
    copy_vectors(plain.prefix, prefix, n_sums)


cdef void sum_suffixes(Roller* roller, Lanes* lanes) noexcept nogil:
    """Sum every suffix of the lanes' runs, from the shortest to the longest."""
    cdef PlainWindows* plain = roller.plain
    cdef Block* block = &roller.tracks[ROWS].reducer.block
    cdef Py_ssize_t count, stop = longest(lanes), n_sums = n_sums_of(roller.model.width)
    memset(plain.suffixes + stop * n_sums, 0, n_sums * sizeof(vec))
    while stop:
        count = min(stop, BLOCK_ROWS)
        stop -= count
        pack(block, lanes, stop, count)
        find_origins(plain, block, backwards=True)
        with_up_to_8(
            <int>roller.model.n_terms, sum_backwards, plain, block, plain.suffixes + stop * n_sums
        )


cdef void align_suffixes(
    const Roller* roller, int used, Py_ssize_t built, Py_ssize_t steps
) noexcept nogil:
    """Rearrange the suffixes so that suffix i belongs to the window that ends at step i.

    Full windows are in that order already. A window that is still filling keeps an earlier start,
    so its lane is copied from there.
    """
    cdef Py_ssize_t j, step, source, n_sums = n_sums_of(roller.model.width)
    cdef vec* suffixes = roller.plain.suffixes
    cdef const Run* run
    cdef int lane
    if steps > built:
        memset(suffixes + built * n_sums, 0, (steps - built) * n_sums * sizeof(vec))
    for lane in range(used):
        run = roller.run + lane
        if run.low == run.split or run.low == run.first + 1 - roller.length:
            continue
        for step in range(run.stop - run.first - 1, 0, -1):
            source = window_start(NULL, roller.length, run, run.first + step) - run.low
            for j in range(n_sums):
                lanes_of(suffixes + step * n_sums + j)[lane] = (
                    lanes_of(suffixes + source * n_sums + j)[lane]
                )


cdef inline void write_along(
    stored* out, const vec* cells, const int32_t* places, Py_ssize_t k, const Py_ssize_t* entries,
    size_t step, bint roots,
) noexcept nogil:
    """Store k cells, or their square roots, for LANES steps of every lane.

    A lane's steps are consecutive entries of the output, starting at `entries[lane]` for step 0. So
    a transposed square of cells gives each lane a whole vector to store.
    """
    cdef vec square[LANES]
    cdef Py_ssize_t at
    cdef int lane
    out, places = out + step * k, places + step * k
    for at in range(k):
        for lane in range(LANES):
            square[lane] = load(<const char*>cells + places[lane])
            square[lane] = square_root(square[lane]) if roots else square[lane]
        transpose(square)
        for lane in range(LANES):
            store_as(out + entries[lane] * k, square[lane])
        for lane in range(0 if (step * k + at * LANES) * sizeof(stored) % 64 else LANES):
            prefetch(out + (entries[lane] + BATCH) * k)
        out, places = out + LANES, places + LANES


cdef inline void write_neighbours(
    Py_ssize_t k, const PlainWindows* plain, const OutputView* output, const Py_ssize_t* firsts,
    Py_ssize_t count,
) noexcept nogil:
    """Do what `write_target` does for `count` steps, where each lane writes consecutive entries.

    `count` is a multiple of LANES.
    """
    cdef OutputView out = output[0]  # copies, which no store can touch
    cdef Py_ssize_t entries[LANES]
    cdef const vec* cells = plain.cells
    cdef const int32_t* places = &plain.places[0]
    cdef Py_ssize_t at
    for at in range(LANES):
        entries[at] = firsts[at]
    at = 0
    while at < count:  # the roots are taken while the other cells are stored
        write_along(out.errors, cells + CELL_PARAMS + k, places + BATCH, k, entries, at, True)
        write_along(out.params, cells + CELL_PARAMS, places + BATCH, k, entries, at, False)
        write_along(out.unexplained, cells + CELL_UNEXPLAINED, places, 1, entries, at, False)
        write_along(out.inflation, cells + CELL_INFLATION, places, 1, entries, at, False)
        write_along(out.resid_norm, cells + CELL_RESID_NORM, places, 1, entries, at, True)
        write_along(out.n_obs, cells + CELL_COUNT, places, 1, entries, at, False)
        write_along(out.rank, cells + CELL_RANK, places, 1, entries, at, False)
        write_along(out.status, cells + CELL_STATUS, places, 1, entries, at, False)
        at += LANES


cdef void hand_out_batch(
    Roller* roller, const UnitLanes* units, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Store a batch of answers.

    `write_neighbours` stores them while every lane allows it, and the rest go step by step.
    """
    cdef Answer answer = roller.finisher.answer
    cdef const RowsView* rows = &roller.tracks[ROWS].rows
    cdef Py_ssize_t firsts[LANES]
    cdef Py_ssize_t left[LANES]
    cdef Py_ssize_t entries[LANES]
    cdef Py_ssize_t at, in_step = count, most = 0
    cdef const Run* run
    cdef int lane
    for lane in range(LANES):
        run = roller.run + lane
        firsts[lane] = run.cursor + step
        at = min(run.stop - run.first, run.group_stop - run.cursor) if lane < units.used else 0
        left[lane] = min(count, max(at - step, 0))
        in_step, most = min(in_step, left[lane]), max(most, left[lane])
    in_step = 0 if rows.order or units.n_targets > 1 else in_step // LANES * LANES
    if answer.output.n_params == 2:
        write_neighbours(2, roller.plain, answer.output, firsts, in_step)
    else:
        write_neighbours(answer.output.n_params, roller.plain, answer.output, firsts, in_step)
    for at in range(in_step, most):
        for lane in range(LANES):
            entries[lane] = (
                row_at(rows, firsts[lane] + at) * units.n_targets + units.lanes.target[lane]
                if at < left[lane] else -1
            )
        answer.cells = roller.plain.cells + at * answer.n_cells
        take_roots(answer.cells, answer.output.n_params)
        write_target(&answer, NULL, 0, entries)


cdef int roll_plain(Roller* roller, UnitLanes* units, SignalTimer* timer) except -1 nogil:
    """Fit and store all windows of the lanes' runs.

    Return the lanes that need more precision, as bits.
    """
    cdef const ModelView* model = roller.model
    cdef PlainWindows* plain = roller.plain
    cdef Block* block = &roller.tracks[ROWS].reducer.block
    cdef Lanes* lanes = &units.lanes
    cdef Answer answer = roller.finisher.answer
    cdef Summary first = summary_at(model, plain.summaries)
    cdef Parts rows = Parts(&first, NULL, splat(1))
    cdef Py_ssize_t at, count, built, steps, step = 0
    cdef mask safe[BATCH]
    cdef mask unsafe = no_lanes()
    cdef vec lengths, left
    cdef int all_used = (1 << units.used) - 1
    start_from_core(plain, &roller.tracks[ROWS].prefix, model.width)
    built = point_at_suffixes(roller, lanes)
    sum_suffixes(roller, lanes)
    steps = point_at_prefixes(roller, lanes)
    align_suffixes(roller, units.used, built, steps)
    plain.depth += splat(steps)
    for at in range(LANES):
        lanes_of(&lengths)[at] = lanes.length[at]
    answer.cells = plain.cells
    while step < steps and lane_bits(unsafe) & all_used != all_used:
        if step % BLOCK_ROWS == 0:
            pack(block, lanes, step, min(steps - step, BLOCK_ROWS))
            find_origins(plain, block, backwards=False)
        count = min(steps - step, BATCH)
        with_up_to_8(<int>model.n_terms, summarize_steps, plain, model, block, step, count)
        left = lengths - splat(step)
        answer_small(&answer, model, &rows, NULL, plain.cancellation, count, safe)
        for at in range(count):
            unsafe |= ~safe[at] & less(splat(0), left)
            left -= splat(1)
        hand_out_batch(roller, units, step, count)
        step += count
    check_signals(timer, 8.0 * steps * block_cost(model) / BLOCK_ROWS)
    return lane_bits(unsafe)
