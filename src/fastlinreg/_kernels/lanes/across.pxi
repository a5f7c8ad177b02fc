# The other way to summarise a block, in plain precision: one problem at a time, with vectors that
# run across its columns. It reads memory in one stream, needs no transposing for C order, and its
# block is LANES times smaller, so it stays in the first cache. It wins once a row is wide enough
# to fill a vector and a block is long enough to repay moving the sums into a lane.

from cpython.pyport cimport PY_SSIZE_T_MAX

cdef enum:
    ACROSS_BYTES = 32768
    MAX_HEIGHT = 12  # of a tile, which is one vector wide
    GATHER_AHEAD = 48  # rows

ctypedef struct Across:
    const RowsView* rows
    const ModelView* model
    Py_ssize_t least_rows  # for which this way is the quicker
    Py_ssize_t capacity
    Py_ssize_t n_vectors  # in a row
    Py_ssize_t n_tiles
    vec* block  # [row][vector]: the features, then the targets
    double* weight
    double* root
    vec* origin
    vec* sums
    vec* products  # [column][vector]
    const char** columns
    # What to fetch while multiplying:
    const char* ahead
    Py_ssize_t pace


cdef inline bint has_float_rows(const Source* X) noexcept nogil:
    return (
        not X.first_stretch and X.stretches.direct
        and (X.n_columns == 1 or X.columns.strides[0] == X.stretches.size)
    )


cdef int make_across(
    Across* across, const RowsView* rows, const ModelView* model, Arena arena
) except -1:
    cdef Py_ssize_t j, vectors = (model.width + LANES - 1) // LANES
    cdef const Source* X = &rows.X
    across.least_rows = PY_SSIZE_T_MAX
    if DOUBLED or model.ranges or rows.decay or not model.n_features:
        return 0
    # Problems that lie side by side in memory are vectors as they are.
    if not X.first_stretch and 0 < X.batch.strides[0] < X.stretches.stride:
        return 0
    if rows.order and has_float_rows(X):
        across.least_rows = 8
    elif model.width > TILE:
        across.least_rows = 40
    else:
        return 0
    across.rows = rows
    across.model = model
    across.n_vectors = vectors
    across.capacity = min(max(ACROSS_BYTES // (vectors * 8 * LANES), 128), 256)
    across.n_tiles = 0
    for j in range(vectors):
        across.n_tiles += (model.width - j * LANES + MAX_HEIGHT - 1) // MAX_HEIGHT
    across.block = <vec*>arena.take(across.capacity * vectors * sizeof(vec))
    memset(across.block, 0, across.capacity * vectors * sizeof(vec))
    across.weight = <double*>arena.take(2 * (across.capacity + LANES) * sizeof(double))
    across.root = across.weight + across.capacity + LANES
    across.origin = <vec*>arena.take((2 + model.width) * vectors * sizeof(vec))
    across.sums = across.origin + vectors
    across.products = across.sums + vectors
    across.columns = <const char**>arena.take(model.width * sizeof(char*))
    return 0


cdef inline const char* column_address(
    const Source* source, Py_ssize_t batch, Py_ssize_t column, const Stretch** stretch
) noexcept nogil:
    if source.first_stretch:
        stretch[0] = source.stretches + source.first_stretch[column]
        return stretch[0].values
    stretch[0] = source.stretches
    return (
        source.stretches.values + offset_of(&source.batch, batch)
        + offset_of(&source.columns, column)
    )


cdef inline void copy_rows(
    Across* across, const char* X, Py_ssize_t start, Py_ssize_t count, int size
) noexcept nogil:
    cdef const RowsView* rows = across.rows
    cdef const int32_t* order = rows.order
    cdef Py_ssize_t row, j, n = rows.X.n_columns, stride = rows.X.stretches.stride
    cdef Py_ssize_t whole = n // LANES, rest = n % LANES, step = across.n_vectors
    cdef Py_ssize_t last = rows.n_positions - 1
    cdef vec* out = across.block
    cdef const char* at
    for row in range(start, start + count):
        if order:
            at = X + order[min(row + GATHER_AHEAD, last)] * stride
            for j in range(whole + 1):
                prefetch(at + j * LANES * size)
            prefetch(at + n * size - 1)
        at = X + (order[row] if order else row) * stride
        for j in range(whole):
            out[j] = load_sized(at + j * LANES * size, size)
        out[whole] = load_first(at + whole * LANES * size, rest, size)
        out += step
    if not order:
        across.ahead = X + (start + count) * stride
        across.pace = stride // across.n_tiles + 1


cdef inline void copy_floats(
    const RowsView* rows, const char* column, Py_ssize_t stride, Py_ssize_t start,
    Py_ssize_t count, int size, double* out, Py_ssize_t step,
) noexcept nogil:
    cdef const int32_t* order = rows.order
    cdef Py_ssize_t row, last = rows.n_positions - 1
    if order:
        for row in range(count):
            prefetch(column + order[min(start + row + count, last)] * stride)
            out[row * step] = read_sized(column + order[start + row] * stride, size)
    else:
        for row in range(count):
            if row % 8 == 0:
                prefetch(column + (start + row + count) * stride)
            out[row * step] = read_sized(column + (start + row) * stride, size)


cdef void copy_column(
    const RowsView* rows, const Source* source, Py_ssize_t batch, Py_ssize_t column,
    Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil:
    cdef const Stretch* stretch
    cdef const char* address = column_address(source, batch, column, &stretch)
    if not stretch.direct:
        read_column(source, batch, column, rows.order, start, count, out, step)
    elif stretch.size == 8:
        copy_floats(rows, address, stretch.stride, start, count, 8, out, step)
    else:
        copy_floats(rows, address, stretch.stride, start, count, 4, out, step)


cdef inline void transpose_columns(Across* across, Py_ssize_t count, int size) noexcept nogil:
    cdef vec square[LANES]
    cdef const char* run[LANES]
    cdef Py_ssize_t j, done, n = across.model.n_features, step = across.n_vectors
    cdef int lane
    for j in range((n + LANES - 1) // LANES):
        for lane in range(LANES):  # what lands past the features is overwritten or never read
            run[lane] = across.columns[min(j * LANES + lane, n - 1)]
        done = 0
        while done < count:
            done = min(done, count - LANES)
            for lane in range(LANES):
                square[lane] = load_sized(run[lane] + done * size, size)
                prefetch(run[lane] + (done + count) * size)
            transpose(square)
            for lane in range(LANES):
                across.block[(done + lane) * step + j] = square[lane]
            done += LANES


cdef void copy_features(
    Across* across, Py_ssize_t batch, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef const RowsView* rows = across.rows
    cdef const Source* X = &rows.X
    cdef const Stretch* stretch
    cdef Py_ssize_t j
    cdef int size = X.stretches.size
    cdef bint contiguous = count >= LANES and not rows.order
    across.ahead = <const char*>across.block
    across.pace = 0
    if has_float_rows(X):
        if size == 8:
            copy_rows(across, column_address(X, batch, 0, &stretch), start, count, 8)
        else:
            copy_rows(across, column_address(X, batch, 0, &stretch), start, count, 4)
        return
    for j in range(X.n_columns):
        across.columns[j] = column_address(X, batch, j, &stretch) + start * size
        contiguous &= stretch.direct and stretch.stride == stretch.size == size
    if contiguous and size == 8:
        transpose_columns(across, count, 8)
    elif contiguous:
        transpose_columns(across, count, 4)
    else:
        for j in range(X.n_columns):
            copy_column(
                rows, X, batch, j, start, count, lanes_of(across.block) + j,
                across.n_vectors * LANES,
            )


cdef Py_ssize_t weigh_across(Across* across, Py_ssize_t count, double* total) noexcept nogil:
    """Clear the absent rows and take the weights' roots. Return the rows present."""
    cdef Py_ssize_t row, j, step = across.n_vectors, present = 0
    cdef int in_last = (1 << (across.model.width - (step - 1) * LANES)) - 1, gaps
    cdef vec* values = across.block
    cdef vec weights, summed = splat(0)
    cdef double weight
    for row in range(count):
        weight = across.weight[row] if across.rows.weighted else 1
        if across.rows.drop:
            gaps = lane_bits(~equal(values[step - 1], values[step - 1])) & in_last
            for j in range(step - 1):
                gaps |= lane_bits(~equal(values[j], values[j]))
            if gaps or weight != weight:
                weight = 0
        across.weight[row] = weight
        if weight == 0:
            for j in range(step):
                values[j] = splat(0)
        else:
            present += 1
        values += step
    store(across.weight + count, splat(0))
    for j in range((count + LANES - 1) // LANES):
        weights = load(across.weight + j * LANES)
        summed += weights
        store(across.root + j * LANES, square_root(weights))
    total[0] = lane_sum(summed)
    return present


cdef inline void centre_across(
    Across* across, Py_ssize_t count, double total, bint weighted
) noexcept nogil:
    cdef Py_ssize_t j, row, step = across.n_vectors
    cdef vec reciprocal = splat(0 if total <= 0 else 1 / total), origin, value, root
    cdef vec sums[4]
    cdef vec* values
    cdef int i
    for j in range(step):
        values = across.block + j
        for i in range(4):
            sums[i] = splat(0)
        row = 0
        while row < count:
            for i in range(4):
                if row < count:
                    value = values[row * step]
                    sums[i] = (
                        fused(value, splat(across.weight[row]), sums[i])
                        if weighted else sums[i] + value
                    )
                    row += 1
        origin = across.origin[j] = ((sums[0] + sums[1]) + (sums[2] + sums[3])) * reciprocal
        for i in range(4):
            sums[i] = splat(0)
        row = 0
        while row < count:
            for i in range(4):
                if row < count:
                    value = values[row * step] - origin
                    if weighted:
                        root = splat(across.root[row])
                        value *= root
                    sums[i] = fused(value, root, sums[i]) if weighted else sums[i] + value
                    values[row * step] = value
                    row += 1
        across.sums[j] = (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void multiply_across_as(
    int height, Across* across, Py_ssize_t top, Py_ssize_t side, Py_ssize_t count
) noexcept nogil:
    """The products of `height` columns from `top` on with the columns of one vector."""
    cdef vec sums[MAX_HEIGHT]
    cdef Py_ssize_t row = 0, step = across.n_vectors, pace = across.pace
    cdef const vec* right = across.block + side
    cdef const double* left = lanes_of(across.block) + top
    cdef const char* ahead = across.ahead
    # A low tile keeps several sets of sums, so that no addition waits for the last.
    cdef int i, turn, turns = min(MAX_HEIGHT // height, 4)
    for i in range(height * turns):
        sums[i] = splat(0)
    while row < count:
        for turn in range(turns):
            if row < count:
                for i in range(height):
                    sums[turn * height + i] = fused(
                        splat(left[i]), right[0], sums[turn * height + i]
                    )
                prefetch(ahead)
                ahead += pace
                left += step * LANES
                right += step
                row += 1
    for i in range(height):
        for turn in range(1, turns):
            sums[i] += sums[turn * height + i]
        across.products[(top + i) * step + side] = sums[i]
    across.ahead = ahead


cdef void multiply_across(Across* across, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t side, top, width = across.model.width
    cdef int height
    for side in range(across.n_vectors):
        top = side * LANES
        while top < width:
            height = <int>next_block(width - top, MAX_HEIGHT)
            with_up_to_12(height, multiply_across_as, across, top, side, count)
            top += height


cdef void summarize_across(
    Across* across, const Lanes* lanes, int used, Py_ssize_t offset, Py_ssize_t most,
    const Summary* s,
) noexcept nogil:
    """Give each lane the sums and products of a block about its origin, for finish_centring."""
    cdef const RowsView* rows = across.rows
    cdef Py_ssize_t n = across.model.n_features, width = across.model.width
    cdef Py_ssize_t i, j, start, count, present, batch, step = across.n_vectors * LANES
    cdef const double* products
    cdef double* out
    cdef double total
    cdef int lane
    s.depth[0] = splat(0)
    for lane in range(LANES):
        present = count = max(min(lanes.length[lane] - offset, most), 0) if lane < used else 0
        total = count
        if count:
            start = lanes.start[lane] + offset
            batch = lanes.batch[lane]
            copy_features(across, batch, start, count)
            for j in range(across.model.tile):
                copy_column(
                    rows, &rows.y, batch, min(lanes.target[lane] + j, rows.y.n_columns - 1), start,
                    count, lanes_of(across.block) + n + j, step,
                )
            if rows.weighted:
                j = lanes.target[lane] if rows.weights.n_columns > 1 else 0
                copy_column(rows, &rows.weights, batch, j, start, count, across.weight, 1)
            if rows.weighted or rows.drop:
                present = weigh_across(across, count, &total)
            if rows.weighted or present < count:
                centre_across(across, count, total, True)
            else:
                centre_across(across, count, total, False)
            multiply_across(across, count)
        else:
            memset(across.origin, 0, (2 + width) * step * sizeof(double))
        lanes_of(s.count)[lane] = present
        lanes_of(s.weight)[lane] = total
        out = lanes_of(s.gram) + lane
        for i in range(width):
            lanes_of(s.origin + i)[lane] = lanes_of(across.origin)[i]
            lanes_of(s.mean + i)[lane] = lanes_of(across.sums)[i]
            products = lanes_of(across.products) + i * step
            for j in range(i + 1):
                out[j * LANES] = products[j]
            out += (i + 1) * LANES
