# `pack`: copy rows of the caller's arrays into a `Block` (block.pxi), one problem in each lane.
#
# Types, strides, nulls and weights are all settled here. `weigh_rows` is the kernels' one rule for
# which rows count: an absent row gets weight 0 and values of 0. _data/source/selection.py has the
# same rule for the Python solvers.
#
# Each lane's rows lie at their own address, so packing is a transposition. The quickest ways load
# whole vectors and transpose squares of LANES by LANES values. Anything else goes through
# `read_column` (rows.pyx), which converts one value at a time. A *run* is one lane's contiguous
# stretch of memory.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes.

cdef extern from *:
    """
    #define LEAST_DOUBLE 0x1p-1074 /* the least positive float64 */
    #define EXACT_INTEGERS 0x1p53  /* float64 holds every integer up to this */
    """
    const double LEAST_DOUBLE, EXACT_INTEGERS


cdef inline Py_ssize_t gap_between(const char** runs) noexcept nogil:
    """The average distance in bytes from one lane's run to the next lane's."""
    return (runs[LANES - 1] - runs[0]) // max(LANES - 1, 1)


cdef inline Py_ssize_t distance_ahead(
    const Block* block, const char** runs, Py_ssize_t n_bytes
) noexcept nogil:
    """The bytes from these runs to the runs that will be packed next.

    Those belong to the next problems if problems are short, and otherwise follow directly.
    """
    return LANES * gap_between(runs) if block.brief and LANES > 1 else n_bytes


cdef inline void transpose_square(
    const char** runs, Py_ssize_t first, int size, vec* out, const int32_t* places,
    Py_ssize_t distance, Ahead* ahead,
) noexcept nogil:
    """Transpose LANES values of each run, from element `first` on. See `transpose_runs`."""
    cdef vec square[LANES]
    cdef Py_ssize_t to[LANES]  # all found before the first store, for which later loads may wait
    cdef int lane
    for lane in range(LANES):
        to[lane] = places[first + lane] if ahead else (first + lane) * <Py_ssize_t>sizeof(vec)
        square[lane] = load_sized(runs[lane] + first * size, size)
        if not ahead:
            prefetch(runs[lane] + first * size + distance)
    for lane in range(LINES_IN_TURN if ahead else 0):
        look_ahead(ahead)
    transpose(square)
    for lane in range(LANES):
        (<vec*>(<char*>out + to[lane]))[0] = square[lane]


cdef inline void transpose_runs(
    const char** runs, Py_ssize_t count, int size, vec* out, const int32_t* places,
    Py_ssize_t distance, Ahead* ahead,
) noexcept nogil:
    """Turn `count` floats of each lane's run into `count` vectors. `count` is at least LANES.

    Given `ahead`, the runs hold whole rows: element i goes to the byte offset `places[i]` of `out`,
    and prefetching takes its turns. Otherwise the runs hold one column, which is stored in order,
    and the data `distance` bytes further on are prefetched.
    """
    cdef const char* own[LANES]
    cdef Py_ssize_t done = 0
    cdef int lane
    for lane in range(LANES):
        own[lane] = runs[lane]
    while done + LANES <= count:
        transpose_square(own, done, size, out, places, distance, ahead)
        done += LANES
    if done < count:  # the last square overlaps the one before
        transpose_square(own, count - LANES, size, out, places, distance, ahead)


cdef inline void pack_direct(
    const Block* block, const char** at, Py_ssize_t stride, int size, vec* out
) noexcept nogil:
    """Pack one column of floats, which starts at its own address in each lane."""
    cdef Py_ssize_t row, count = block.count
    cdef int lane
    cdef bint adjacent = True
    for lane in range(1, LANES):
        adjacent = adjacent and at[lane] == at[0] + lane * size
    if adjacent:
        for row in range(count):
            out[row] = load_sized(at[0] + row * stride, size)
            prefetch(at[0] + row * stride + 2 * CACHE_LINE)  # this row of the next problems
            if not block.brief:  # a long problem has pushed its lines out of the nearer caches
                prefetch(at[0] + (row + 8) * stride)
    elif stride == size and count >= LANES:
        transpose_runs(
            at, count, size, out, NULL, 2 * distance_ahead(block, at, count * size), NULL
        )
    else:
        for row in range(count):
            for lane in range(LANES):
                lanes_of(out + row)[lane] = read_sized(at[lane] + row * stride, size)


cdef inline bint find_floats(
    const Block* block, const Source* source, const Lanes* lanes, const Py_ssize_t* columns,
    const Stretch** homes, const char** starts,
) noexcept nogil:
    """Find where the block starts in each lane's column, and the chunk (`homes`) that holds it.

    Return whether `pack_direct` can load the column: all lanes must have floats of one size and
    stride, and the block must not cross the end of a chunk.
    """
    cdef const Stretch* home = source.stretches
    cdef bint found = block.readable and not block.rows.order
    cdef int lane
    for lane in range(LANES if found else 0):
        if source.first_stretch:
            home = homes[lane] = stretch_at(source, columns[lane], block.first[lane])
            starts[lane] = home.values + (block.first[lane] - home.start) * home.stride
            if source.batch_of:
                starts[lane] += offset_of(source.batch_of + columns[lane], lanes.batch[lane])
            found &= home.floats & (block.first[lane] + block.count <= home.stop)
            found &= (home.size == homes[0].size) & (home.stride == homes[0].stride)
        else:
            homes[lane], found = home, home.direct
            starts[lane] = (
                home.values
                + offset_of(&source.batch, lanes.batch[lane])
                + offset_of(&source.columns, columns[lane])
                + block.first[lane] * home.stride
            )
    return found


cdef inline bint is_shared_field(
    const Block* block, const Source* source, Py_ssize_t column
) noexcept nogil:
    """Whether all lanes would read the same rows of a field that is broadcast over the problems."""
    cdef bint shared = source.batch_of != NULL and block.left[0] >= block.count
    cdef int lane
    for lane in range(LANES if shared else 0):
        shared &= block.first[lane] == block.first[0]
    return shared and source.batch_of[column].count < 2 and not source.batch_of[column].strides[0]


cdef void pack_column(
    const Block* block, const Source* source, const Lanes* lanes, const Py_ssize_t* columns,
    vec* out,
) noexcept nogil:
    """Pack column `columns[lane]` of `source` for each lane into `out`. Nulls become NaN."""
    cdef const char* starts[LANES]
    cdef const Stretch* homes[LANES]
    cdef Py_ssize_t row
    cdef bint alike = block.gather.picked != NULL
    cdef int lane
    if find_floats(block, source, lanes, columns, homes, starts):
        if homes[0].size == 8:
            pack_direct(block, starts, homes[0].stride, 8, out)
        else:
            pack_direct(block, starts, homes[0].stride, 4, out)
        for lane in range(LANES if source.first_stretch else 0):
            if homes[lane].validity or homes[lane].mask:
                blank_nulls(
                    homes[lane], NULL, block.first[lane], block.count, lanes_of(out) + lane, LANES
                )
        return
    if is_shared_field(block, source, columns[0]):
        read_column(
            source, 0, columns[0], block.rows.order, block.first[0], block.count, lanes_of(out),
            LANES,
        )
        for row in range(block.count):
            out[row] = splat(lanes_of(out + row)[0])
        return
    for lane in range(LANES):
        alike &= columns[lane] == columns[0]
    if alike:
        read_column(
            source, 0, columns[0], block.gather.picked, 0, block.count * LANES, lanes_of(out), 1
        )
        return
    for lane in range(LANES):
        read_column(
            source, lanes.batch[lane], columns[lane], block.rows.order, block.first[lane],
            min(block.count, block.left[lane]), lanes_of(out) + lane, LANES,
        )


cdef bint pack_whole_rows(Block* block, const Lanes* lanes) noexcept nogil:
    """Pack all of X in one pass, and return whether that was possible.

    X must be a C-ordered array of floats, or most of the columns of one.
    """
    cdef const Source* X = &block.rows.X
    cdef const Stretch* stretch = X.stretches
    cdef const char* runs[LANES]
    cdef Py_ssize_t count = (block.count - 1) * block.row_items + block.n_features
    cdef int lane
    if X.first_stretch or not stretch.direct or X.columns.strides[0] != stretch.size:
        return False
    if (
        count < LANES or block.rows.order or not block.readable
        or stretch.stride != block.row_items * stretch.size
    ):
        return False
    for lane in range(LANES):
        runs[lane] = (
            stretch.values
            + offset_of(&X.batch, lanes.batch[lane])
            + block.first[lane] * stretch.stride
        )
    cdef Py_ssize_t length = block.count * stretch.stride, gap = gap_between(runs)
    cdef const char* coming = runs[0] + distance_ahead(block, runs, length)
    if gap == length:  # they are one run
        length = gap = 2 * LANES * length
    cdef Ahead ahead = Ahead(
        coming, coming + length, <Py_ssize_t>(block.values_in_turn * stretch.size) + 1, length, gap
    )
    if stretch.size == 8:
        transpose_runs(runs, count, 8, block.values, block.places, 0, &ahead)
    else:
        transpose_runs(runs, count, 4, block.values, block.places, 0, &ahead)
    block.ahead = ahead
    return True


cdef void weigh_rows(Block* block, const Lanes* lanes) noexcept nogil:
    """Give each row its weight, and clear the rows that are absent.

    A row is absent if it lies past the end of its lane, has weight 0, or holds a NaN while missing
    values are dropped.
    """
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t row, column
    cdef Py_ssize_t n_columns = block.n_features + block.n_targets
    cdef vec left, weight, value
    cdef vec* values
    cdef mask present
    cdef int lane
    for lane in range(LANES):
        lanes_of(&left)[lane] = block.left[lane]
        columns[lane] = lanes.target[lane] if rows.weights.n_columns > 1 else 0
    if rows.weighted and not block.gather.covers[0]:
        pack_column(block, &rows.weights, lanes, columns, block.weight)
    for row in range(block.count):
        values = block.values + row
        weight = block.weight[row] if rows.weighted else splat(1)
        present = less(splat(row), left) & ~equal(weight, splat(0))
        if rows.drop:
            present &= equal(weight, weight)
            for column in range(n_columns):
                value = values[column * STRIDE]
                present &= equal(value, value)
        block.weight[row] = masked(present, weight)
        if lane_bits(~present):
            for column in range(n_columns):
                values[column * STRIDE] = masked(present, values[column * STRIDE])
    if rows.decay:
        measure_decay(block, lanes)
        for row in range(block.count):
            present = ~equal(block.weight[row], splat(0))
            block.decay[row] = masked(present, block.decay[row])
            # A decayed row still counts as present, so its weight stays above 0.
            block.weight[row] = masked(
                present, larger(splat(LEAST_DOUBLE), block.weight[row] * block.decay[row])
            )


cdef void measure_decay(Block* block, const Lanes* lanes) noexcept nogil:
    """Under a half-life, set the share of its weight that is left to each row of the block."""
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t row, last
    cdef double step = decay_factor(rows, 0, 1) if not rows.clock else 0, decay
    cdef int lane
    for lane in range(LANES):
        last = min(block.count, block.left[lane]) - 1
        for row in range(last, -1, -1):
            if row == last or rows.clock:
                decay = decay_factor(rows, block.first[lane] + row, lanes.now[lane])
            else:  # a product is far quicker than a power
                decay *= step
            lanes_of(block.decay + row)[lane] = decay


cdef void pack_remainders(Block* block, const Lanes* lanes) noexcept nogil:
    """Read the low bits that float64 lost from times and from integers above 2**53."""
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t row, column, n = block.n_features
    cdef const vec* values
    cdef vec* out
    cdef mask large
    cdef bint is_time
    cdef int lane
    block.has_remainders = False
    for column in range(n + block.n_targets):
        values, out = block.values + column * STRIDE, block.remainders + column * STRIDE
        large = no_lanes()
        for row in range(block.count):
            large |= at_most(splat(EXACT_INTEGERS), absolute(values[row]))
            out[row] = splat(0)
        is_time = column < n and (
            rows.X.stretches[rows.X.first_stretch[column] if rows.X.first_stretch else 0].kind
            == b"M"
        )
        if not (is_time or lane_bits(large)):
            continue
        block.has_remainders = True
        for lane in range(LANES):
            read_remainders(
                &rows.X if column < n else &rows.y, lanes.batch[lane],
                column if column < n else target_of(block, lanes, lane, column - n), rows.order,
                block.first[lane], min(block.count, block.left[lane]), lanes_of(out) + lane, LANES,
            )
        for row in range(block.count):  # absent rows were cleared
            out[row] = masked(~equal(values[row], splat(0)), out[row])


cdef inline Py_ssize_t target_of(
    const Block* block, const Lanes* lanes, int lane, Py_ssize_t column
) noexcept nogil:
    """The lane's target for this column of its tile.

    A last tile that is not full repeats the final target.
    """
    return min(lanes.target[lane] + column, block.rows.y.n_columns - 1)


cdef void pack(
    Block* block, const Lanes* lanes, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Fill the block with rows offset to offset + count of each lane. Some lane has that many."""
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t column
    cdef int lane
    block.count = count
    block.ahead = nothing_ahead(block.values)
    block.readable = True
    block.brief = lanes.length[0] <= block.most_brief
    block.uniform = not (rows.weighted or rows.drop or rows.decay)
    for lane in range(LANES):
        block.left[lane] = max(lanes.length[lane] - offset, 0)
        block.first[lane] = lanes.start[lane] + offset if block.left[lane] else 0
        block.readable &= block.first[lane] + count <= rows.n_positions
        block.uniform &= block.left[lane] >= count
    if block.gather.picked:
        gather_rows(block)
    for column in range(0 if pack_whole_rows(block, lanes) else block.n_features):
        if not block.gather.covers[1 + column]:
            for lane in range(LANES):
                columns[lane] = column
            pack_column(block, &rows.X, lanes, columns, block.values + column * STRIDE)
    for column in range(block.n_targets):
        if not block.gather.covers[1 + block.n_features + column]:
            for lane in range(LANES):
                columns[lane] = target_of(block, lanes, lane, column)
            pack_column(
                block, &rows.y, lanes, columns,
                block.values + (block.n_features + column) * STRIDE,
            )
    if not block.uniform:
        weigh_rows(block, lanes)
    if DOUBLE_DOUBLE and block.remainders:
        pack_remainders(block, lanes)


cdef inline Py_ssize_t longest(const Lanes* lanes) noexcept nogil:
    """The most rows that any lane has."""
    cdef Py_ssize_t most = 0
    cdef int lane
    for lane in range(LANES):
        most = max(most, lanes.length[lane])
    return most


cdef void spread_over_lanes(
    Lanes* parts, const Lanes* lanes, int lane, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Split rows `offset` to `offset + count` of one lane evenly over all the lanes of `parts`.

    A lone long problem then uses the whole vector.
    """
    cdef Py_ssize_t start, share = (count + LANES - 1) // LANES
    cdef int part
    for part in range(LANES):
        start = min(part * share, count)
        parts.batch[part] = lanes.batch[lane]
        parts.target[part] = lanes.target[lane]
        parts.now[part] = lanes.now[lane]
        parts.start[part] = lanes.start[lane] + offset + start
        parts.length[part] = min(share, count - start)
