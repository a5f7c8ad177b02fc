# Copying rows into blocks of vectors, laid out [column][row], with one run of rows in each lane.
# Type, strides, nulls and weights are settled here, so that all later loops see one layout.

from fastlinreg._kernels.rows cimport (
    Rows, RowsView, Source, Stretch, fading, offset_of, read_column, row_at,
)

cdef enum:
    GATHER_AHEAD = 8  # rows of each lane that are on their way from memory

ctypedef struct Lanes:
    Py_ssize_t batch[LANES]
    Py_ssize_t target[LANES]  # the first of the lane's targets
    Py_ssize_t start[LANES]
    Py_ssize_t length[LANES]
    Py_ssize_t now[LANES]  # the position from which weights fade

ctypedef struct Ahead:  # the next block of X: a run for each lane, fetched during the arithmetic
    const char* at
    Py_ssize_t gap  # between the runs
    Py_ssize_t n_bytes  # in each
    Py_ssize_t pace  # bytes that a run advances when its turn comes
    unsigned int turn

ctypedef struct Block:
    const RowsView* rows
    Py_ssize_t n_features
    Py_ssize_t n_targets
    Py_ssize_t stride  # between columns; odd, so that they fall in different cache sets
    vec* values  # the features, then the targets; 0 in absent rows
    vec* weight  # 0 in absent rows; not written for a uniform block
    int32_t* places  # where each element of C-ordered rows goes, in bytes
    # What the last pack() found:
    Py_ssize_t following  # where the next problems' sorted rows begin, or 0 if unknown
    Py_ssize_t count
    Ahead ahead
    bint uniform  # every row is present in every lane, with weight 1
    Py_ssize_t first[LANES]
    Py_ssize_t left[LANES]
    bint brief  # the lanes hold whole problems of few rows, which others follow
    bint readable  # all lanes can read `count` rows, if only to ignore some


cdef int make_block(
    Block* block, const RowsView* rows, Py_ssize_t n_targets, Py_ssize_t capacity, Arena arena
) except -1:
    cdef Py_ssize_t n = rows.X.n_columns, row, column
    block.rows = rows
    block.n_features = n
    block.n_targets = n_targets
    block.stride = capacity | 1
    block.weight = <vec*>arena.take((1 + n + n_targets) * block.stride * sizeof(vec))
    block.values = block.weight + block.stride
    block.places = <int32_t*>arena.take(capacity * n * sizeof(int32_t))
    for row in range(capacity):
        for column in range(n):
            block.places[row * n + column] = <int32_t>((column * block.stride + row) * sizeof(vec))
    return 0


cdef inline vec load_sized(const char* at, int size) noexcept nogil:
    return load(at) if size == 8 else load_narrow(at)


cdef inline double read_sized(const char* at, int size) noexcept nogil:
    cdef double wide
    cdef float narrow
    if size == 8:
        memcpy(&wide, at, 8)
        return wide
    memcpy(&narrow, at, 4)
    return narrow


cdef inline Py_ssize_t gap_between(const char** runs) noexcept nogil:
    return (runs[LANES - 1] - runs[0]) // max(LANES - 1, 1)


cdef inline Py_ssize_t distance_ahead(
    const Block* block, const char** runs, Py_ssize_t n_bytes
) noexcept nogil:
    """To the runs that should come next: the next problems' or, in long ones, those behind."""
    return LANES * gap_between(runs) if block.brief and LANES > 1 else n_bytes


cdef inline void set_pace(Ahead* ahead, Py_ssize_t n_turns) noexcept nogil:
    ahead.pace = <Py_ssize_t>(<float>(ahead.n_bytes * LANES) / n_turns) + 1


cdef inline void look_ahead(Ahead* ahead, int n_lines) noexcept nogil:
    """Take one turn. Unaided, reading and arithmetic would wait for each other."""
    cdef int line
    for line in range(n_lines):
        prefetch(ahead.at + ahead.turn % LANES * ahead.gap + 64 * line)
    ahead.turn += 1
    ahead.at += ahead.pace if ahead.turn % LANES == 0 else 0


cdef inline void transpose_runs(
    const char** runs, Py_ssize_t count, int size, vec* out, const int32_t* places,
    Py_ssize_t ahead,
) noexcept nogil:
    """Turn one contiguous run for each lane, of LANES elements or more, into vectors.

    Without `places`, also fetch what lies so many bytes `ahead` of them.
    """
    cdef vec square[LANES]
    cdef const char* run[LANES]
    cdef Py_ssize_t done = 0
    cdef int lane
    for lane in range(LANES):
        run[lane] = runs[lane]
    while done < count:
        done = min(done, count - LANES)  # the last square overlaps the one before
        for lane in range(LANES):
            square[lane] = load_sized(run[lane] + done * size, size)
            if not places:
                prefetch(run[lane] + done * size + ahead)
        transpose(square)
        for lane in range(LANES):
            (<vec*>(<char*>out + places[done + lane]) if places else out + done + lane)[0] = (
                square[lane]
            )
        done += LANES


cdef inline Py_ssize_t row_to_come(const Block* block, int lane, Py_ssize_t row) noexcept nogil:
    """Which of the caller's sorted rows to fetch while packing this one."""
    cdef Py_ssize_t position = (
        block.following + row * LANES + lane if block.following
        else block.first[lane] + row + GATHER_AHEAD
    )
    return block.rows.order[min(position, block.rows.n_positions - 1)]


cdef inline void pack_direct(
    const Block* block, const char** columns, Py_ssize_t stride, int size, vec* out
) noexcept nogil:
    """Pack one column of floats, which starts at its own address in each lane."""
    cdef const int32_t* order = block.rows.order
    cdef const char* at[LANES]
    cdef Py_ssize_t row, count = block.count
    cdef int lane
    cdef bint shared = True, adjacent = True
    if order:
        for lane in range(LANES):
            order = block.rows.order + block.first[lane]
            for row in range(min(count, block.left[lane])):
                prefetch(columns[lane] + row_to_come(block, lane, row) * stride)
                lanes_of(out + row)[lane] = read_sized(columns[lane] + order[row] * stride, size)
        return
    for lane in range(LANES):
        at[lane] = columns[lane] + block.first[lane] * stride
        shared &= at[lane] == at[0]
        adjacent &= at[lane] == at[0] + lane * size
    if shared:
        for row in range(count):
            out[row] = splat(read_sized(at[0] + row * stride, size))
    elif adjacent:
        for row in range(count):
            out[row] = load_sized(at[0] + row * stride, size)
            prefetch(at[0] + row * stride + 128)  # the next problems' share of this row
    elif stride == size and count >= LANES:
        transpose_runs(at, count, size, out, NULL, distance_ahead(block, at, count * size))
    else:
        for row in range(count):
            for lane in range(LANES):
                lanes_of(out + row)[lane] = read_sized(at[lane] + row * stride, size)


cdef void pack_column(
    const Block* block, const Source* source, const Lanes* lanes, const Py_ssize_t* columns,
    vec* out,
) noexcept nogil:
    cdef const char* starts[LANES]
    cdef const Stretch* stretch = source.stretches
    cdef bint direct = block.readable
    cdef int lane
    if source.first_stretch:
        stretch += source.first_stretch[columns[0]]
        for lane in range(LANES):
            starts[lane] = stretch.values
            direct &= columns[lane] == columns[0]
    else:
        for lane in range(LANES):
            starts[lane] = (
                stretch.values
                + offset_of(&source.batch, lanes.batch[lane])
                + offset_of(&source.columns, columns[lane])
            )
    if direct and stretch.direct and stretch.size == 8:
        pack_direct(block, starts, stretch.stride, 8, out)
    elif direct and stretch.direct:
        pack_direct(block, starts, stretch.stride, 4, out)
    else:
        for lane in range(LANES):
            read_column(
                source, lanes.batch[lane], columns[lane], block.rows.order, block.first[lane],
                min(block.count, block.left[lane]), lanes_of(out) + lane, LANES,
            )


cdef inline void gather_rows(const Block* block, int size) noexcept nogil:
    """Pack rows of X that lie anywhere in memory, but each in one piece."""
    cdef const char* X = block.rows.X.stretches.values
    cdef Py_ssize_t row, j, n = block.n_features, stride = block.rows.X.stretches.stride
    cdef Py_ssize_t position
    cdef const char* at[LANES]
    cdef const char* coming
    cdef vec square[LANES]
    cdef vec* out
    cdef int lane
    for row in range(block.count):
        for lane in range(LANES):
            position = block.first[lane] + min(row, max(block.left[lane] - 1, 0))
            at[lane] = X + block.rows.order[position] * stride
            coming = X + row_to_come(block, lane, row) * stride
            prefetch(coming)
            prefetch(coming + n * size - 1)
        out = block.values + row
        for j in range(n // LANES):
            for lane in range(LANES):
                square[lane] = load_sized(at[lane] + j * LANES * size, size)
            transpose(square)
            for lane in range(LANES):
                out[(j * LANES + lane) * block.stride] = square[lane]
        for j in range(n - n % LANES, n):  # a masked load would fetch a line too many
            for lane in range(LANES):
                lanes_of(out + j * block.stride)[lane] = read_sized(at[lane] + j * size, size)


cdef bint pack_whole_rows(Block* block, const Lanes* lanes) noexcept nogil:
    """Pack X in one sweep, if it is a C-ordered array of floats."""
    cdef const Source* X = &block.rows.X
    cdef const Stretch* stretch = X.stretches
    cdef const char* runs[LANES]
    cdef Py_ssize_t count = block.count * block.n_features
    cdef int lane
    if X.first_stretch or not stretch.direct or X.columns.strides[0] != stretch.size:
        return False
    if block.rows.order and not block.rows.stacked:
        if stretch.size == 8:
            gather_rows(block, 8)
        else:
            gather_rows(block, 4)
        return True
    if (
        count < LANES or block.rows.order or not block.readable
        or stretch.stride != block.n_features * stretch.size
    ):
        return False
    for lane in range(LANES):
        runs[lane] = (
            stretch.values
            + offset_of(&X.batch, lanes.batch[lane])
            + block.first[lane] * stretch.stride
        )
    block.ahead.n_bytes = count * stretch.size
    block.ahead.gap = gap_between(runs)
    block.ahead.at = runs[0] + distance_ahead(block, runs, block.ahead.n_bytes)
    if stretch.size == 8:
        transpose_runs(runs, count, 8, block.values, block.places, 0)
    else:
        transpose_runs(runs, count, 4, block.values, block.places, 0)
    return True


cdef void weigh_rows(Block* block, const Lanes* lanes) noexcept nogil:
    """Give each row its weight, and clear the rows that are absent."""
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t row, column, stride = block.stride
    cdef Py_ssize_t n_columns = block.n_features + block.n_targets
    cdef vec left, weight, value
    cdef vec* values
    cdef mask present
    cdef int lane
    for lane in range(LANES):
        lanes_of(&left)[lane] = block.left[lane]
        columns[lane] = lanes.target[lane] if rows.weights.n_columns > 1 else 0
    if rows.weighted:
        pack_column(block, &rows.weights, lanes, columns, block.weight)
    for row in range(block.count):
        values = block.values + row
        weight = block.weight[row] if rows.weighted else splat(1)
        present = less(splat(row), left) & ~equal(weight, splat(0))
        if rows.drop:
            present &= equal(weight, weight)
            for column in range(n_columns):
                value = values[column * stride]
                present &= equal(value, value)
        block.weight[row] = keep(present, weight)
        if lane_bits(~present):
            for column in range(n_columns):
                values[column * stride] = keep(present, values[column * stride])
    if rows.decay:
        for lane in range(LANES):
            for row in range(min(block.count, block.left[lane])):
                if lanes_of(block.weight + row)[lane] != 0:
                    # A faded row still counts as present, so its weight stays above 0.
                    lanes_of(block.weight + row)[lane] = max(
                        lanes_of(block.weight + row)[lane]
                        * fading(rows, block.first[lane] + row, lanes.now[lane]),
                        5e-324,
                    )


cdef void pack(
    Block* block, const Lanes* lanes, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Fill the block with rows offset to offset + count of each lane. Some lane has that many."""
    cdef const RowsView* rows = block.rows
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t column
    cdef int lane
    block.count = count
    block.ahead = Ahead(<const char*>block.values, 0, 0, 0, 0)
    block.readable = True
    block.brief = lanes.length[0] <= 128
    block.following = 0
    if rows.order and block.brief and lanes.start[1 % LANES] == lanes.start[0] + lanes.length[0]:
        block.following = lanes.start[LANES - 1] + lanes.length[LANES - 1] + LANES * offset
    block.uniform = not (rows.weighted or rows.drop or rows.decay)
    for lane in range(LANES):
        block.left[lane] = max(lanes.length[lane] - offset, 0)
        block.first[lane] = lanes.start[lane] + offset if block.left[lane] else 0
        block.readable &= block.first[lane] + count <= rows.n_positions
        block.uniform &= block.left[lane] >= count
    if not pack_whole_rows(block, lanes):
        for column in range(block.n_features):
            for lane in range(LANES):
                columns[lane] = column
            pack_column(block, &rows.X, lanes, columns, block.values + column * block.stride)
    for column in range(block.n_targets):
        for lane in range(LANES):
            # A last tile of targets that is not full repeats the final one.
            columns[lane] = min(lanes.target[lane] + column, rows.y.n_columns - 1)
        pack_column(
            block, &rows.y, lanes, columns,
            block.values + (block.n_features + column) * block.stride,
        )
    if not block.uniform:
        weigh_rows(block, lanes)


cdef inline Py_ssize_t longest(const Lanes* lanes) noexcept nogil:
    cdef Py_ssize_t most = 0
    cdef int lane
    for lane in range(LANES):
        most = max(most, lanes.length[lane])
    return most


cdef void spread_over_lanes(
    Lanes* parts, const Lanes* lanes, int lane, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Give each lane of `parts` an equal share of rows offset to offset + count of one lane."""
    cdef Py_ssize_t start, share = (count + LANES - 1) // LANES
    cdef int part
    for part in range(LANES):
        start = min(part * share, count)
        parts.batch[part] = lanes.batch[lane]
        parts.target[part] = lanes.target[lane]
        parts.now[part] = lanes.now[lane]
        parts.start[part] = lanes.start[lane] + offset + start
        parts.length[part] = min(share, count - start)
